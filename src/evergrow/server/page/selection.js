// Selecting photos in the inbox with the pointer or the keyboard, and acting on the selection.

import { cardAfterKey, guessOf, isSelected, setSelected } from "./cards.js";
import { byId, counted, onClick, onSubmit } from "./dom.js";
import {
  actOnCards,
  cards,
  cardsChanged,
  confirmGuesses,
  focusCard,
  hasJustReordered,
  isAside,
  onCardsChanged,
  selectedCards,
  showLatestOrder,
  teach,
} from "./inbox.js";
import { NONE_OF_THESE, classNames, digitNames, model } from "./model.js";
import { NameField } from "./names.js";
import { undoLast } from "./undo.js";
import { enlarge } from "./viewer.js";

const nameField = new NameField(byId("label"));
/** While a range is selected with Shift: its first card, and the cards that were selected before. */
let range = null;

const currentCard = () => cards().find((card) => card.tabIndex === 0);

function toggle(chosenCards) {
  range = null;
  setSelected(chosenCards, !chosenCards.every(isSelected));
  cardsChanged();
}

function moveTo(card, extendsRange) {
  if (extendsRange) selectRangeTo(card);
  else range = null;
  cardsChanged();
  focusCard(card);
}

function selectRangeTo(card) {
  if (!range?.start.isConnected) range = { start: currentCard(), selectedBefore: selectedCards() };
  const allCards = cards();
  const ends = [allCards.indexOf(range.start), allCards.indexOf(card)];
  setSelected(allCards, false);
  setSelected(range.selectedBefore, true);
  setSelected(allCards.slice(Math.min(...ends), Math.max(...ends) + 1), true);
}

function selectNone() {
  range = null;
  setSelected(selectedCards(), false);
  cardsChanged();
  focusCard(currentCard());
}

function askForName(chosenCards) {
  if (model.read_only) return;
  setSelected(chosenCards, true);
  cardsChanged();
  chosenCards[0].scrollIntoView({ block: "nearest" });
  byId("label").focus();
}

function putAside(chosenCards) {
  const notYetAside = chosenCards.filter((card) => !isAside(card));
  actOnCards("aside", notYetAside);
}

function deleteSelected() {
  const question = `Delete ${counted(selectedCards().length, "photo")} from the server permanently?`;
  if (confirm(question)) actOnCards("delete", selectedCards());
}

/** Return whether the middle of a card is on the screen, and not hidden under the tabs or the messages. */
function isInView(card) {
  const { left, right, top, bottom } = card.getBoundingClientRect();
  const topElement = document.elementFromPoint((left + right) / 2, (top + bottom) / 2);
  return topElement?.closest(".photo") === card;
}

/** Return the function that a key runs, or null. `card` has the focus, and `targets` are the cards to act on. */
function shortcutFor(key, card, targets) {
  switch (key) {
    case " ":
      return () => toggle([card]);
    case "a":
      return () => toggle([...card.parentNode.children]);
    case "e":
      return () => enlarge(card.photo.id, card.photo.name);
    case "Enter":
      return targets.every(({ photo }) => guessOf(photo)) ? () => confirmGuesses(targets) : () => askForName(targets);
    case "Delete":
    case "Backspace":
      return () => putAside(targets);
    default: {
      const name = /^[1-9]$/.test(key) && digitNames()[key - 1];
      return name ? () => teach(targets, { labels: [name] }) : null;
    }
  }
}

function onCardKey(event) {
  const card = event.target;
  const key = event.key.length === 1 ? event.key.toLowerCase() : event.key;
  const belongsToBrowser = event.altKey || ((event.ctrlKey || event.metaKey) && key !== "a");
  if (!card.photo || belongsToBrowser) return;

  const targets = selectedCards().length ? selectedCards() : [card];
  const nextCard = cardAfterKey(key, card, cards());
  const shortcut = shortcutFor(key, card, targets);
  if (nextCard) {
    moveTo(nextCard, event.shiftKey);
  } else if (key === "Escape") {
    selectNone();
  } else if (key === "l") {
    askForName(targets); // this must always work, or the name that is typed next would act as shortcuts
  } else if (!shortcut) {
    return;
  } else if (!targets.some(isInView)) {
    targets[0].scrollIntoView({ block: "center" });
  } else if (!event.repeat && !hasJustReordered()) {
    shortcut(); // a key that is held down would label photos that nobody has seen
  }
  event.preventDefault();
}

function onInboxClick({ target, shiftKey }) {
  if (hasJustReordered()) return;
  const card = target.closest(".photo");
  if (target.matches(".select-all")) {
    toggle([...target.closest(".group").list.children]);
  } else if (card && target.matches(".enlarge")) {
    moveTo(card, false);
    enlarge(card.photo.id, card.photo.name);
  } else if (card) {
    moveTo(card, shiftKey);
    if (!shiftKey) toggle([card]);
  }
}

/** Handle the keys that work anywhere on the page: U or Ctrl-Z to undo, and R for the new order. */
function onPageKey(event) {
  const isTyping = event.target.matches("input, select");
  const isInDialog = document.querySelector("dialog[open]:not(#class)");
  if (isTyping || isInDialog || event.repeat || event.altKey) return;
  const key = event.key?.toLowerCase();
  const withControl = event.ctrlKey || event.metaKey;
  if (key === (withControl ? "z" : "u")) undoLast();
  else if (key === "r" && !withControl) showLatestOrder();
}

function showSelectionBar() {
  const selected = selectedCards();
  if (!selected.length) nameField.setText("");
  const guesses = [...new Set(selected.map((card) => guessOf(card.photo)))];
  const canConfirm = guesses.every(Boolean) && !byId("label").value;
  const areAside = selected.length > 0 && selected.every(isAside);

  byId("selection").hidden = !selected.length;
  byId("selected-count").textContent = counted(selected.length, "photo");
  byId("confirm").hidden = !canConfirm;
  byId("confirm").textContent = guesses.length === 1 ? `Confirm ${guesses[0]}` : "Confirm the guesses";
  byId("teach").classList.toggle("primary", !canConfirm);
  byId("label").placeholder = canConfirm ? "Another class…" : "Their class…";
  byId("none").hidden = !classNames().length;
  byId("dismiss").hidden = areAside;
  byId("bring-back").hidden = !areAside;
  byId("delete").hidden = !areAside;
}

addEventListener("keydown", onPageKey);
byId("groups").addEventListener("keydown", onCardKey);
byId("groups").addEventListener("click", onInboxClick);
byId("selection").addEventListener("keydown", (event) => {
  if (event.key === "Escape") selectNone();
});
byId("label").addEventListener("input", showSelectionBar);
onClick("confirm", () => confirmGuesses(selectedCards()));
onClick("none", () => teach(selectedCards(), { labels: [NONE_OF_THESE], mayBeNew: true }));
onClick("dismiss", () => putAside(selectedCards()));
onClick("bring-back", () => actOnCards("back", selectedCards()));
onClick("delete", deleteSelected);
onClick("deselect", selectNone);
onSubmit("selection", () => teach(selectedCards(), nameField.take()));
onCardsChanged(showSelectionBar);
