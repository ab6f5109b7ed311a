// Selecting photos in the inbox with the pointer or the keyboard, and acting on the selection.

import { cardAfterKey, guessOf, isSelected, setSelected } from "./cards.js";
import { classOfKey } from "./digits.js";
import { byId, counted, onClick, onSubmit } from "./dom.js";
import {
  actOnCards,
  cards,
  cardsChanged,
  confirmGuesses,
  enlarge,
  focusCard,
  hasJustReordered,
  isAside,
  isInView,
  onCardsChanged,
  selectedCards,
  showLatestOrder,
  teach,
} from "./inbox.js";
import { NONE_OF_THESE, classNames, model } from "./model.js";
import { NameField } from "./names.js";
import { topDialog } from "./navigation.js";
import { revertIfWord } from "./stray_input.js";
import { undoIfWord } from "./undo.js";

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

function askForName(chosenCards, key) {
  if (model.read_only) return;
  setSelected(chosenCards, true);
  cardsChanged();
  chosenCards[0].scrollIntoView({ block: "nearest" });
  nameField.focus(key);
}

function putAside(chosenCards) {
  const notYetAside = chosenCards.filter((card) => !isAside(card));
  actOnCards(notYetAside, { kind: "aside" });
}

function deleteSelected() {
  const question = `Delete ${counted(selectedCards().length, "photo")} from the server permanently?`;
  if (confirm(question)) actOnCards(selectedCards(), { kind: "delete" });
}

function enlargeCard(card) {
  const photos = cards().map(({ photo }) => photo);
  enlarge(photos, cards().indexOf(card));
}

/** Return the function that a key runs if it changes nothing yet, or null. `card` has the focus. */
function harmlessShortcut(key, card, targets) {
  if (key === "Escape") return selectNone;
  if (key === "e" || (key === "Enter" && targets.length === 1 && targets[0].photo.has_objects)) {
    return () => enlargeCard(key === "e" ? card : targets[0]);
  }
  const needsName = key === "l" || (key === "Enter" && !targets.every(({ photo }) => guessOf(photo)));
  return needsName ? () => askForName(targets, key) : null;
}

/** Return the function that a key runs on the `targets`, or null. The user must have seen those photos. */
function actingShortcut(key, card, targets) {
  switch (key) {
    case " ":
      return () => toggle([card]);
    case "a":
      return () => toggle([...card.parentNode.children]);
    case "Enter":
      return () => confirmGuesses(targets);
    case "Delete":
    case "Backspace":
      return () => putAside(targets);
    default:
      return classOfKey(key) ? () => teach(targets, { labels: [classOfKey(key)] }) : null;
  }
}

function onCardKey(event) {
  const card = event.target;
  const key = event.key.length === 1 ? event.key.toLowerCase() : event.key;
  const belongsToBrowser = event.altKey || ((event.ctrlKey || event.metaKey) && key !== "a");
  if (!card.photo || belongsToBrowser) return;

  const targets = selectedCards().length ? selectedCards() : [card];
  const nextCard = cardAfterKey(key, card, cards());
  const harmless = harmlessShortcut(key, card, targets);
  const acting = actingShortcut(key, card, targets);
  if (nextCard) {
    moveTo(nextCard, event.shiftKey);
  } else if (harmless) {
    if (key === "e") revertIfWord(() => byId("viewer").close());
    harmless(); // this must always work, or the name that is typed next would be lost
  } else if (!acting) {
    return;
  } else if (!targets.some(isInView)) {
    targets[0].scrollIntoView({ block: "center" });
  } else if (!event.repeat && !hasJustReordered()) {
    if (key === "a") revertIfWord(() => toggle([...card.parentNode.children]));
    if (classOfKey(key)) undoIfWord();
    acting(); // a key that is held down would label photos that nobody has seen
  }
  event.preventDefault();
}

function onInboxClick({ target, shiftKey }) {
  if (hasJustReordered() && !target.matches(".enlarge")) return;
  const card = target.closest(".photo");
  if (target.matches(".select-all")) {
    const groupCards = [...target.closest(".group").list.children];
    toggle(groupCards);
    focusCard(groupCards[0], false);
  } else if (card && target.matches(".enlarge")) {
    moveTo(card, false);
    enlargeCard(card);
  } else if (card) {
    moveTo(card, shiftKey);
    if (!shiftKey) toggle([card]);
  }
}

/** R shows the new order, wherever the focus is. */
function onPageKey(event) {
  const isForBrowser = event.altKey || event.ctrlKey || event.metaKey;
  if (event.key?.toLowerCase() !== "r" || isForBrowser || event.target.matches("input") || topDialog()) return;
  event.preventDefault();
  if (!event.repeat) showLatestOrder();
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

document.addEventListener("keydown", onPageKey);
byId("groups").addEventListener("keydown", onCardKey);
byId("groups").addEventListener("click", onInboxClick);
byId("selection").addEventListener("keydown", (event) => {
  if (event.key === "Escape") selectNone();
});
byId("label").addEventListener("input", showSelectionBar);
onClick("confirm", () => confirmGuesses(selectedCards()));
onClick("none", () => teach(selectedCards(), { labels: [NONE_OF_THESE], may_be_new: true }));
onClick("dismiss", () => putAside(selectedCards()));
onClick("bring-back", () => actOnCards(selectedCards(), { kind: "back" }));
onClick("delete", deleteSelected);
onClick("deselect", selectNone);
onSubmit("selection", () => teach(selectedCards(), nameField.take()));
onCardsChanged(showSelectionBar);
