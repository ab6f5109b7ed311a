// The list of classes, and adding one.

import { send } from "./api.js";
import { change, notifyFailure } from "./changes.js";
import { byId, counted, element, onSubmit, percent, refill } from "./dom.js";
import { pickFor } from "./files.js";
import { release } from "./grid.js";
import { look, model, numberedNames, onModel } from "./model.js";
import { knownAs, matching } from "./names.js";
import { notify } from "./notices.js";
import { openClass } from "./taught.js";

const FILTER_FROM = 13;
const MOST_SHOWN = 100;
const DRAFT = { images: 0, standing: "draft", advice: "It can only learn this class from photos." };

function render() {
  const rows = [...model.classes, ...model.drafts.map((name) => ({ name, ...DRAFT }))];
  const isLong = rows.length >= FILTER_FROM;
  const fits = matching(isLong ? byId("class-filter").value : "");
  const found = rows.filter(({ name }) => fits(name));
  // In a long list, a weak class would be out of sight.
  const weakness = (row) => (row.standing === "weak" ? row.accuracy : 1);
  if (isLong) found.sort((one, other) => weakness(one) - weakness(other));
  const numbered = numberedNames();
  refill(byId("class-list"), found.slice(0, MOST_SHOWN).map((row) => item(row, numbered.indexOf(row.name) + 1)));
  byId("class-filter").hidden = !isLong;
  byId("more-classes").textContent = found.length > MOST_SHOWN ? `Type above to find the other ${(found.length - MOST_SHOWN).toLocaleString("en")}.` : found.length || !isLong ? "" : "No class has that in its name.";
  byId("no-classes").hidden = rows.length > 0;
}

export function factsOf(row) {
  const photos = row.images ? counted(row.images, "photo") : row.standing === "draft" ? "No photos yet" : "By name alone";
  return row.accuracy == null ? photos : `${photos} · ${percent(row.accuracy)} right`;
}

function item(row, number) {
  const { name } = row;
  const isDraft = row.standing === "draft";
  const button = (text, label, onclick) => element("button", { class: "plain changes", "aria-label": label, "data-key": label, onclick }, text);
  const about = [element("b", {}, name), element("span", { class: "quiet" }, factsOf(row))];
  return element(
    "li",
    { class: `class card ${row.standing}`, "data-class": name },
    element(
      "div",
      { class: "row" },
      number > 0 && element("kbd", { class: "changes", title: `Press ${number} on a photo to give it this class` }, `${number}`),
      isDraft ? element("div", { class: "about" }, ...about) : element("button", { class: "about", "data-key": `Open ${name}`, title: `Open ${name}`, onclick: () => openClass(name) }, ...about),
      button("Teach", `Teach photos of ${name}`, () => pickFor(name)),
      isDraft && button("Remove", `Remove ${name}`, () => setDraft(name, false).catch(notifyFailure)),
    ),
    row.advice && row.standing !== "named" && element("p", { class: "advice" }, row.advice),
  );
}

async function setDraft(name, keep) {
  await send("page/drafts", { body: { name, keep } });
  await look();
}

async function add() {
  const input = byId("new-name");
  const name = input.value.trim();
  input.value = "";
  if (knownAs(name)) return notify(`It has ${knownAs(name)} already.`);
  try {
    await change("add", { classes: [name] }, `Added ${name}.`).catch(async (error) => {
      if (!error.needsPhotos) throw error;
      await setDraft(name, true);
      notify(`Teach it some photos of ${name}. The name alone is not enough.`);
    });
    release();
  } catch (error) {
    input.value ||= name;
    notifyFailure(error);
  }
}

onSubmit("new-class", add);
byId("class-filter").addEventListener("input", render);
onModel(render);
