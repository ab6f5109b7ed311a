// One class: its photos, moving and forgetting them, and renaming, describing, merging and removing it.

import { act, onUndo } from "./actions.js";
import { ask } from "./api.js";
import { card, cardAfter, isSelected, select, shortName } from "./cards.js";
import { change, notifyFailure } from "./changes.js";
import { factsOf } from "./classes.js";
import { byId, counted, element, onSubmit } from "./dom.js";
import { reorder } from "./grid.js";
import { model, onModel } from "./model.js";
import { nameField } from "./names.js";
import { enlarge } from "./viewer.js";

const PHOTOS_A_PAGE = 100;
const list = byId("examples");
const takeName = nameField(byId("move-to"));
let opened = null;
let loads = 0;

const cards = () => [...list.children];

export function openClass(name) {
  opened = name;
  const row = model.classes.find((each) => each.name === name);
  const others = model.classes.filter((each) => each !== row).map((each) => element("option", { value: each.name }, each.name));
  byId("class-title").textContent = byId("rename-to").value = name;
  byId("looks-like").value = row.looks_like ?? "";
  byId("describe").hidden = !model.reads_names;
  byId("merge-into").replaceChildren(element("option", { value: "" }, "Choose a class"), ...others);
  byId("merge").hidden = byId("remove").hidden = !others.length;
  byId("class-edit").open = !row.images;
  list.replaceChildren();
  showFacts();
  showSelection();
  byId("class").showModal();
  load();
}

function showFacts() {
  const row = model.classes.find((each) => each.name === opened);
  byId("class-facts").textContent = row ? [`${factsOf(row)}.`, row.advice].filter(Boolean).join(" ") : "The model no longer has this class.";
}

async function load(isFromStart = false) {
  const mine = ++loads;
  const query = new URLSearchParams({ class: opened, offset: isFromStart ? 0 : cards().length, limit: PHOTOS_A_PAGE });
  const page = await ask(`examples?${query}`).catch((error) => (error.status === 400 ? null : notifyFailure(error)));
  if (!page || mine !== loads) return;
  if (isFromStart) list.replaceChildren();
  for (const each of page.examples) {
    const made = card(each.example, each.name, shortName(each.name), each.predicted && `looks like ${each.predicted}`, each.has_picture);
    made.classList.toggle("suspect", Boolean(each.predicted));
    list.append(Object.assign(made, { example: each }));
  }
  byId("more-examples").hidden = page.next === null;
  showSelection();
}

function showSelection() {
  const count = cards().filter(isSelected).length;
  if (!cards().some((each) => each.tabIndex === 0)) cards()[0]?.setAttribute("tabindex", 0);
  list.hidden = !cards().length;
  byId("no-pictures").hidden = cards().every(({ example }) => example.has_picture);
  byId("examples-selection").hidden = !count;
  byId("examples-count").textContent = counted(count, "photo");
}

async function settle(kind, answer) {
  const chosen = cards().filter(isSelected);
  for (const each of chosen) each.remove();
  showSelection();
  (cards()[0] ?? byId("class-title")).focus();
  const isTaken = await act(kind, chosen.map(({ example }) => example.example), answer);
  if (!isTaken || answer.labels?.[0] === opened) load(true);
}

/** The dialog stays open if the change is refused, with all that was typed. */
async function finish(path, body, done, name = opened) {
  try {
    await change(path, body, done);
  } catch (error) {
    return notifyFailure(error);
  }
  byId("class").close();
  reorder();
  ([...document.querySelectorAll(".class")].find((row) => row.dataset.class === name)?.querySelector(".about") ?? byId("new-name")).focus();
}

function choose(each, enlarging) {
  for (const other of cards()) other.tabIndex = other === each ? 0 : -1;
  if (enlarging) each.example.has_picture && enlarge(each.example.example, each.example.name);
  else if (!model.read_only) select([each], !isSelected(each));
  showSelection();
}

list.addEventListener("click", ({ target }) => target.closest(".photo") && choose(target.closest(".photo"), target.matches(".enlarge")));
list.addEventListener("keydown", (event) => {
  const next = cardAfter(event.key, event.target, cards());
  if (next) next.focus();
  else if (event.key === " " || event.key.toLowerCase() === "e") choose(event.target, event.key !== " ");
  else return;
  event.preventDefault();
});
onSubmit("examples-selection", () => byId("move-to").value.trim() && settle("teach", takeName()));
byId("forget").addEventListener("click", () => settle("forget", {}));
byId("more-examples").addEventListener("click", () => load());
onSubmit("rename", () => {
  const name = byId("rename-to").value.trim();
  if (name !== opened) finish("rename", { old: opened, new: name }, `Renamed ${opened} to ${name}.`, name);
});
onSubmit("describe", () => {
  const words = byId("looks-like").value.trim();
  finish("page/describe", { name: opened, looks_like: words }, words ? `Described ${opened}.` : `Took the description of ${opened} away.`);
});
onSubmit("merge", () => {
  const into = byId("merge-into").value;
  finish("merge", { classes: [opened], into }, `Merged ${opened} into ${into}.`, into);
});
byId("remove").addEventListener("click", () => finish("remove", { classes: [opened] }, `Removed ${opened}.`));
onUndo((_, outcome) => outcome.then(() => byId("class").open && load(true)));
onModel(() => {
  if (!byId("class").open) return;
  showFacts();
  if (!cards().some(isSelected) && cards().length < PHOTOS_A_PAGE && !list.contains(document.activeElement)) load(true);
});
