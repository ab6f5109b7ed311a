// The list of classes, and adding, renaming, describing, merging and removing them.

import { change, notifyDone, notifyFailure, reported } from "./changes.js";
import { byId, counted, element, onSubmit, percent, refill } from "./dom.js";
import { pickFor } from "./files.js";
import { classNames, model, onModel, setDrafts, spelled } from "./model.js";
import { notify } from "./notices.js";

const FILTER_FROM = 13;
const DRAFT = { images: 0, standing: "draft", advice: "It can only learn this class from photos." };
let edited = null;

function render() {
  const rows = [...model.classes, ...model.drafts.map((name) => ({ name, ...DRAFT }))];
  const isLong = rows.length >= FILTER_FROM;
  const wanted = isLong ? byId("class-filter").value.trim().toLowerCase() : "";
  const items = rows.map((row, index) => [row, index + 1]).filter(([row]) => row.name.toLowerCase().includes(wanted));
  // In a long list, a weak class would be out of sight.
  if (isLong) items.sort(([one], [other]) => (other.standing === "weak") - (one.standing === "weak"));
  refill(byId("class-list"), items.map(([row, number]) => item(row, number)));
  byId("class-names").replaceChildren(...rows.map(({ name }) => element("option", { value: name })));
  byId("class-filter").hidden = !isLong;
  byId("no-classes").hidden = rows.length > 0;
}

function item(row, number) {
  const { name } = row;
  const facts = [row.images ? counted(row.images, "photo") : row.standing === "draft" ? "No photos yet" : "By name alone"];
  if (row.accuracy != null) facts.push(`${percent(row.accuracy)} right`);
  const button = (text, label, onclick) => element("button", { class: "plain changes", "aria-label": label, "data-key": label, onclick }, text);
  return element(
    "li",
    { class: `class card ${row.standing}`, "data-class": name },
    element(
      "div",
      { class: "row" },
      number < 10 && element("kbd", { class: "changes", title: `Press ${number} on a photo to give it this class` }, `${number}`),
      element("div", { class: "about" }, element("b", {}, name), element("span", { class: "quiet" }, facts.join(" · "))),
      button("Teach", `Teach photos of ${name}`, () => pickFor(name)),
      row.standing === "draft"
        ? button("Remove", `Remove ${name}`, () => setDrafts(model.drafts.filter((draft) => draft !== name)))
        : button("Edit", `Edit ${name}`, () => edit(row)),
    ),
    row.advice && row.standing !== "named" && element("p", { class: "advice" }, row.advice),
  );
}

async function add() {
  const name = spelled(byId("new-name").value);
  byId("new-name").value = "";
  if (classNames().includes(name)) return notify(`It has ${name} already.`);
  if (!name) return;
  try {
    notifyDone(`Added ${name}.`, (await change(`Adding ${name}…`, "add", { classes: [name] })).stamp);
  } catch (error) {
    if (!error.needsPhotos) return notifyFailure(error);
    setDrafts([...model.drafts, name]);
    notify(`Teach it some photos of ${name}. The name alone is not enough.`);
  }
}

function edit(row) {
  edited = row.name;
  const others = model.classes.filter(({ name }) => name !== edited).map(({ name }) => element("option", { value: name }, name));
  byId("edit-title").textContent = byId("rename-to").value = edited;
  byId("looks-like").value = row.looks_like ?? "";
  byId("describe").hidden = !model.reads_names;
  byId("merge-into").replaceChildren(element("option", { value: "" }, "Choose a class"), ...others);
  byId("merge").hidden = byId("remove").hidden = !others.length;
  byId("edit").showModal();
  byId("rename-to").select();
}

function finish(...change) {
  byId("edit").close();
  reported(...change);
}

onSubmit("new-class", add);
onSubmit("rename", () => {
  const name = byId("rename-to").value.trim();
  if (name === edited) return byId("edit").close();
  finish("Renaming…", "rename", { old: edited, new: name }, `Renamed ${edited} to ${name}.`);
});
onSubmit("describe", () => finish("Describing…", "add", { classes: [edited], looks_like: byId("looks-like").value }, `Described ${edited}.`));
onSubmit("merge", () => {
  const into = byId("merge-into").value;
  finish("Merging…", "merge", { classes: [edited], into }, `Merged ${edited} into ${into}.`);
});
byId("remove").addEventListener("click", () => finish("Removing…", "remove", { classes: [edited] }, `Removed ${edited}.`));
byId("class-filter").addEventListener("input", render);
onModel(render);
