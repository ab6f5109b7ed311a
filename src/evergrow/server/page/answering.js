// Choosing among the photos by pointer or keyboard, and answering for those.

import { undoLast } from "./actions.js";
import { cardAfter, guessOf, isSelected, select } from "./cards.js";
import { byId, counted, onSubmit } from "./dom.js";
import { cards, changed, confirm, focusOn, hasJustChanged, onCards, reorder, selected, settle, teach } from "./grid.js";
import { NONE_OF_THESE, classNames, model, numberedNames } from "./model.js";
import { nameField } from "./names.js";
import { enlarge } from "./viewer.js";

const takeName = nameField(byId("label"));
let range = null; // while Shift is used: the card that it starts from, and what was selected before

const current = () => cards().find((each) => each.tabIndex === 0);
const isAside = (each) => Boolean(each.closest(".aside"));

function toggle(chosen) {
  range = null;
  select(chosen, !chosen.every(isSelected));
  changed();
}

function moveTo(card, extending) {
  const every = cards();
  if (extending && !range?.start.isConnected) range = { start: current(), before: selected() };
  if (extending) {
    const ends = [every.indexOf(range.start), every.indexOf(card)];
    select(every, false);
    select([...range.before, ...every.slice(Math.min(...ends), Math.max(...ends) + 1)], true);
  } else range = null;
  changed();
  focusOn(card);
}

function selectNone() {
  range = null;
  select(selected(), false);
  changed();
  focusOn(current());
}

/** Says whether the middle of a card is on the screen, and not under the tabs or the messages. */
function isInView(card) {
  const { left, right, top, bottom } = card.getBoundingClientRect();
  return document.elementFromPoint((left + right) / 2, (top + bottom) / 2)?.closest(".photo") === card;
}

function typeName(chosen) {
  if (model.read_only) return;
  select(chosen, true);
  changed();
  chosen[0].scrollIntoView({ block: "nearest" });
  byId("label").focus();
}

function onKey(event) {
  const card = event.target;
  if (!card.photo || event.altKey) return;
  const key = event.key.length === 1 ? event.key.toLowerCase() : event.key;
  // A command is for the selected photos, or else for the one that has the focus.
  const targets = selected().length ? selected() : [card];
  const numbered = /^[1-9]$/.test(key) && numberedNames()[key - 1];
  const putAside = () => settle("aside", targets.filter((each) => !isAside(each)));
  const commands = {
    " ": () => toggle([card]),
    a: () => toggle([...card.parentNode.children]),
    e: () => enlarge(card.photo.id, card.photo.name),
    l: () => typeName(targets),
    Enter: () => (targets.every(({ photo }) => guessOf(photo)) ? confirm(targets) : typeName(targets)),
    Delete: putAside,
    Backspace: putAside,
    ...(numbered && { [key]: () => teach(targets, { labels: [numbered] }) }),
  };
  const next = cardAfter(key, card, cards());
  if ((event.ctrlKey || event.metaKey) && key !== "a") return;
  if (next) moveTo(next, event.shiftKey);
  else if (key === "Escape") selectNone();
  else if (!commands[key]) return;
  else if (key !== "l" && !targets.some(isInView)) targets[0].scrollIntoView({ block: "center" });
  // A held key would answer for photos that nobody has seen. L always works, or the name after it would act as keys.
  else if (key === "l" || !(event.repeat || hasJustChanged())) commands[key]();
  event.preventDefault();
}

function showSelection() {
  const chosen = selected();
  if (!chosen.length) takeName();
  const guesses = new Set(chosen.map(({ photo }) => guessOf(photo)));
  const areAside = chosen.length > 0 && chosen.every(isAside);
  byId("selection").hidden = !chosen.length;
  byId("selected-count").textContent = counted(chosen.length, "photo");
  byId("confirm").hidden = [...guesses].some((guess) => !guess) || Boolean(byId("label").value);
  byId("confirm").textContent = guesses.size === 1 ? `Confirm ${[...guesses][0]}` : "Confirm the guesses";
  byId("teach").classList.toggle("primary", byId("confirm").hidden);
  byId("label").placeholder = byId("confirm").hidden ? "Their class…" : "Another class…";
  byId("none").hidden = !classNames().length;
  byId("dismiss").hidden = areAside;
  byId("bring-back").hidden = byId("delete").hidden = !areAside;
}

byId("groups").addEventListener("keydown", onKey);
byId("groups").addEventListener("click", ({ target, shiftKey }) => {
  const card = target.closest(".photo");
  if (hasJustChanged()) return;
  if (target.matches(".select-all")) toggle([...target.closest(".group").list.children]);
  else if (card && target.matches(".enlarge")) (moveTo(card, false), enlarge(card.photo.id, card.photo.name));
  else if (card) (moveTo(card, shiftKey), shiftKey || toggle([card]));
});
addEventListener("keydown", (event) => {
  const key = event.key?.toLowerCase();
  const withControl = event.ctrlKey || event.metaKey;
  if (event.target.matches("input, select") || event.repeat || event.altKey || document.querySelector("dialog[open]:not(#class)")) return;
  if (key === (withControl ? "z" : "u")) undoLast();
  else if (key === "r" && !withControl) reorder();
});
byId("confirm").addEventListener("click", () => confirm(selected()));
byId("none").addEventListener("click", () => teach(selected(), { labels: [NONE_OF_THESE], mayBeNew: true }));
byId("dismiss").addEventListener("click", () => settle("aside", selected().filter((each) => !isAside(each))));
byId("bring-back").addEventListener("click", () => settle("back", selected()));
byId("delete").addEventListener("click", () => window.confirm(`Delete ${counted(selected().length, "photo")} from the server for good?`) && settle("delete", selected()));
byId("deselect").addEventListener("click", selectNone);
byId("selection").addEventListener("keydown", (event) => event.key === "Escape" && selectNone());
byId("label").addEventListener("input", showSelection);
onSubmit("selection", () => teach(selected(), takeName()));
onCards(showSelection);
