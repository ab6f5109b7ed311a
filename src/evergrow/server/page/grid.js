// The photos in their groups, the most useful to answer first, and choosing among them by pointer or keyboard.

import { cardOf, updateCard } from "./cards.js";
import { undo } from "./changes.js";
import { byId, counted, element, onSubmit } from "./dom.js";
import { groupOf, onPhotos, photos, putAside, teach } from "./inbox.js";
import { classNames, model, spelled } from "./model.js";

const NONE_OF_THESE = "(none of these)";
const byConfidence = (one, other) => one.guess.confidence - other.guess.confidence;
const byClass = (one, other) => one.guess.label.localeCompare(other.guess.label) || byConfidence(other, one);
const GROUPS = [
  { key: "unknown", title: "Unknown", hint: "These are like nothing it has learned. Is there a new class?", order: (one, other) => other.guess.novelty - one.guess.novelty },
  { key: "doubtful", title: "Doubtful", hint: "Your answers here teach it the most.", order: byConfidence },
  { key: "sure", title: "Sure", hint: "Look them over, and confirm many at once.", order: byClass },
  { key: "unlabelled", title: "No guess yet", hint: "Name a class, or select photos and say what they show." },
  { key: "busy", title: "Looking", hint: "Guesses are on their way." },
  { key: "failed", title: "Unreadable", hint: "These cannot be used." },
];

const selected = new Set();
let shown = []; // the photos in the order of the page
let current = null; // the one that Tab leads to, and that a range starts from

for (const group of GROUPS) {
  group.heading = element("h3", { id: `${group.key}-title` });
  group.list = element("div", { class: "grid", role: "listbox", "aria-multiselectable": "true", "aria-labelledby": group.heading.id });
  const all = element("button", { class: "plain", "aria-label": `Select all: ${group.title}`, onclick: () => toggle(group.photos) }, "Select all");
  const head = element("div", { class: "row" }, group.heading, element("p", { class: "quiet wide-only" }, group.hint), all);
  group.section = element("section", { class: `group ${group.key}`, hidden: "" }, head, group.list);
  byId("groups").append(group.section);
}

function render() {
  const hadFocus = byId("groups").contains(document.activeElement) && document.activeElement.photo;
  const place = shown.indexOf(current);
  for (const photo of selected) if (!photos.has(photo)) selected.delete(photo);
  for (const group of GROUPS) {
    group.photos = [...photos].filter((photo) => groupOf(photo) === group.key).sort(group.order ?? (() => 0));
    const cards = group.photos.map((photo) => updateCard(photo, selected.has(photo)));
    const present = group.list.children;
    if (cards.length !== present.length || cards.some((card, index) => card !== present[index])) group.list.replaceChildren(...cards);
    group.heading.textContent = `${group.title} · ${cards.length}`;
    group.section.hidden = !cards.length;
  }
  shown = GROUPS.flatMap((group) => group.photos);
  if (!photos.has(current)) current = shown[Math.min(Math.max(0, place), shown.length - 1)];
  const start = hadFocus || selected.size ? current : shown[0];
  for (const photo of shown) cardOf(photo).tabIndex = photo === start ? 0 : -1;
  if (hadFocus) (current ? cardOf(current) : byId("photos")).focus({ preventScroll: true });
  renderFrame();
}

function renderFrame() {
  const isNew = !classNames().length;
  byId("photo-count").textContent = photos.size || "";
  byId("empty").hidden = photos.size > 0;
  byId("keys").hidden = !photos.size || model.read_only;
  byId("empty-title").textContent = isNew ? "Teach it to recognise your photos" : "Add photos to see what it makes of them";
  byId("first-steps").hidden = byId("first-class").hidden = !isNew;

  const guesses = new Set([...selected].filter(hasGuess).map((photo) => photo.guess.label));
  byId("selection").hidden = !selected.size;
  byId("selected-count").textContent = counted(selected.size, "photo");
  byId("none").hidden = !model.classes.length;
  byId("confirm").hidden = !guesses.size;
  byId("confirm").textContent = guesses.size === 1 ? `Confirm ${[...guesses][0]}` : "Confirm the guesses";
  byId("label").placeholder = guesses.size ? "Another class…" : "Their class…";
}

const hasGuess = (photo) => photo.guess && !photo.error;

function toggle(chosen) {
  const allAre = chosen.every((photo) => selected.has(photo));
  for (const photo of chosen) selected[allAre ? "delete" : "add"](photo);
  render();
}

function moveTo(photo, extending) {
  if (extending && current) {
    const ends = [shown.indexOf(current), shown.indexOf(photo)];
    for (const each of shown.slice(Math.min(...ends), Math.max(...ends) + 1)) selected.add(each);
  }
  cardOf(photo).focus();
  current = photo;
  render();
}

/** A command is for the selected photos, or else for the one that has the focus. */
const targets = () => (selected.size ? [...selected] : current ? [current] : []);

function answer(labelOf, chosen = targets()) {
  if (model.read_only || !chosen.length) return;
  if (current) cardOf(current).focus({ preventScroll: true });
  teach(chosen, chosen.map(labelOf));
}

const confirm = () => answer((photo) => photo.guess.label, targets().filter(hasGuess));

/** Gives the photo in the nearest row above or below, across groups. */
function nextRow(direction) {
  const here = cardOf(current).getBoundingClientRect();
  const gap = (photo) => {
    const there = cardOf(photo).getBoundingClientRect();
    const down = direction * (there.top - here.top);
    return down > 1 ? 1000 * down + Math.abs(there.left - here.left) : Infinity;
  };
  const near = shown.slice(Math.max(0, shown.indexOf(current) - 40), shown.indexOf(current) + 40);
  return near.reduce((best, photo) => (gap(photo) < gap(best) ? photo : best), current);
}

function onKey(event) {
  if (!event.target.photo || event.altKey) return;
  current = event.target.photo;
  const step = (by) => shown[shown.indexOf(current) + by] ?? current;
  const moves = { ArrowLeft: () => step(-1), ArrowRight: () => step(1), ArrowUp: () => nextRow(-1), ArrowDown: () => nextRow(1), Home: () => shown[0], End: () => shown.at(-1) };
  const commands = {
    " ": () => toggle([current]),
    a: () => toggle(GROUPS.find((group) => group.photos.includes(current)).photos),
    Enter: confirm,
    l: () => (selected.size || toggle([current]), byId("label").focus()),
    Delete: () => putAside(targets()),
    Backspace: () => putAside(targets()),
    Escape: () => toggle([...selected]),
    u: () => model.read_only || undo(),
  };
  const key = event.key.length === 1 ? event.key.toLowerCase() : event.key;
  const numbered = /^[1-9]$/.test(key) && classNames()[key - 1];
  if (event.ctrlKey || event.metaKey) {
    if (key !== "a" && key !== "z") return;
    commands[key === "z" ? "u" : "a"]();
  } else if (moves[key]) moveTo(moves[key](), event.shiftKey);
  else if (event.repeat) return; // a key that is held would answer for photos that nobody has looked at
  else if (commands[key]) commands[key]();
  else if (numbered) answer(() => numbered);
  else return;
  event.preventDefault();
}

byId("groups").addEventListener("keydown", onKey);
byId("groups").addEventListener("click", (event) => {
  const photo = event.target.closest(".photo")?.photo;
  if (!photo) return;
  moveTo(photo, event.shiftKey);
  if (!event.shiftKey) toggle([photo]);
});
byId("confirm").addEventListener("click", confirm);
byId("none").addEventListener("click", () => answer(() => NONE_OF_THESE));
byId("dismiss").addEventListener("click", () => putAside(targets()));
byId("deselect").addEventListener("click", () => (cardOf(current).focus({ preventScroll: true }), toggle([...selected])));
byId("label").addEventListener("keydown", (event) => event.key === "Escape" && cardOf(current).focus());
onSubmit("selection", () => {
  const name = spelled(byId("label").value);
  byId("label").value = "";
  if (name) answer(() => name);
});
onPhotos(render);
