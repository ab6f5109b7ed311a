// The grid of taught photos in the class dialog: those of one class, or the suspects of all classes.

import { requestJson } from "./api.js";
import { baseName, cardAfterKey, createCard, ensureTabStop, isSelected, setSelected, setTabStop } from "./cards.js";
import { notifyFailure } from "./class_changes.js";
import { classOfKey } from "./digits.js";
import { byId, counted, element, onClick, onSubmit } from "./dom.js";
import { model, onModel } from "./model.js";
import { NameField } from "./names.js";
import { showLine } from "./notices.js";
import { revertIfWord } from "./stray_input.js";
import { act, onRedo, onUndo, undoIfWord } from "./undo.js";
import { openViewer } from "./viewer.js";

const PHOTOS_PER_PAGE = 100;

const list = byId("examples");
const nameField = new NameField(byId("move-to"));
let className = null;
let isTouched = false; // once the user works with the photos, they keep their order
let latestLoad = 0;

const cards = () => [...list.children];
const selectedCards = () => cards().filter(isSelected);
const cardWithId = (id) => cards().find((card) => card.photo.id === id);

/** Show the photos of a class. With null, show the suspects of all classes. */
export function showExamples(name) {
  className = name;
  isTouched = false;
  list.replaceChildren();
  byId("more-examples").hidden = true;
  showLine("no-examples", "Loading the photos…");
  showSelectionBar();
  loadPhotos();
}

/** Replace the photos by as many as there are now. With `more`, keep them and add another page. */
async function loadPhotos({ more = false } = {}) {
  latestLoad += 1;
  const thisLoad = latestLoad;
  const limit = more ? cards().length + PHOTOS_PER_PAGE : Math.max(cards().length + 1, PHOTOS_PER_PAGE);
  const query = new URLSearchParams(className === null ? { limit } : { limit, class: className });
  let page;
  try {
    page = await requestJson(`page/examples?${query}`);
  } catch (error) {
    const isShownElsewhere = error.status === 400 || error.isTemporary; // the class is gone, or the server is
    showLine("no-examples", null);
    if (!isShownElsewhere) notifyFailure(error);
    return;
  }
  if (thisLoad !== latestLoad) return;
  const focusedId = document.activeElement.photo?.id;
  if (more) list.append(...page.photos.filter(({ id }) => !cardWithId(id)).map(exampleCard));
  else list.replaceChildren(...page.photos.map(exampleCard));
  byId("more-examples").hidden = cards().length >= page.total;
  showLine("no-examples", className === null && !page.total ? "No label looks wrong." : null);
  showSelectionBar();
  cardWithId(focusedId)?.focus({ preventScroll: true });
}

function exampleCard(photo) {
  const { id, name, taught, likely } = photo;
  const title = className === null ? `taught as ${taught}` : baseName(name);
  const card = createCard({ id, name, title, detail: likely && `looks like ${likely}` });
  card.classList.toggle("suspect", Boolean(likely));
  if (likely) card.append(element("span", { class: "accept changes", title: "Enter" }, `Move to ${likely}`));
  card.photo = photo;
  return card;
}

function showSelectionBar() {
  const selected = selectedCards();
  ensureTabStop(cards());
  if (!selected.length) nameField.setText("");
  list.hidden = !cards().length;
  byId("examples-selection").hidden = !selected.length;
  byId("examples-count").textContent = counted(selected.length, "photo");
  byId("accept").hidden = !selected.every((card) => card.photo.likely);
}

function toggleCard(card) {
  setTabStop(cards(), card);
  if (!model.read_only) setSelected([card], !isSelected(card));
  showSelectionBar();
}

function focusCard(card) {
  setTabStop(cards(), card);
  (card ?? byId("class-title")).focus({ preventScroll: true });
}

function enlarge(card) {
  const focus = (id) => cardWithId(id) && focusCard(cardWithId(id));
  const photos = cards().map(({ photo }) => photo);
  openViewer(photos, cards().indexOf(card), { act: perform, focus, isInbox: false });
}

/** The cards disappear immediately, and the focus moves to the one that takes their place. */
async function perform(action) {
  const leaving = action.photos.map(cardWithId).filter(Boolean);
  const firstIndex = cards().indexOf(leaving[0]);
  for (const card of leaving) card.remove();
  showSelectionBar();
  if (leaving.length) focusCard(cards()[firstIndex] ?? cards().at(-1));
  const isAccepted = await act(action);
  const mayHaveStayed = action.kind === "boxes" || action.labels?.includes(className);
  if (action.kind === "boxes") isTouched = false; // the new boxes appear once the model has learned them
  if (!isAccepted || mayHaveStayed) loadPhotos();
}

function performOn(chosenCards, action) {
  if (!model.read_only) perform({ ...action, photos: chosenCards.map((card) => card.photo.id) });
}

function moveToLikelyClasses(chosenCards) {
  performOn(chosenCards, { kind: "teach", labels: chosenCards.map((card) => card.photo.likely) });
}

function askForName(chosenCards, key) {
  if (model.read_only) return;
  setSelected(chosenCards, true);
  showSelectionBar();
  nameField.focus(key);
}

/** Return the function that a key runs, or null. `card` has the focus. */
function shortcutFor(key, card) {
  const targets = selectedCards().length ? selectedCards() : [card];
  const name = classOfKey(key);
  if (name) return () => performOn(targets, { kind: "teach", labels: [name] });
  if (key === " ") return () => toggleCard(card);
  if (key === "e") return () => enlarge(card);
  if (key !== "l" && key !== "enter") return null;
  const areSuspects = targets.every((target) => target.photo.likely);
  return key === "enter" && areSuspects ? () => moveToLikelyClasses(targets) : () => askForName(targets, key);
}

list.addEventListener("click", ({ target }) => {
  const card = target.closest(".photo");
  if (!card) return;
  isTouched = true;
  if (target.matches(".enlarge")) enlarge(card);
  else if (target.matches(".accept")) moveToLikelyClasses([card]);
  else toggleCard(card);
});
list.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  isTouched = true;
  const key = event.key.toLowerCase();
  const nextCard = cardAfterKey(event.key, event.target, cards());
  const shortcut = shortcutFor(key, event.target);
  if (nextCard) {
    nextCard.focus();
  } else if (!shortcut) {
    return;
  } else if (!event.repeat) {
    if (key === "e") revertIfWord(() => byId("viewer").close());
    if (classOfKey(key)) undoIfWord();
    shortcut();
  }
  event.preventDefault();
});
onSubmit("examples-selection", () => {
  if (nameField.read()) performOn(selectedCards(), { kind: "teach", ...nameField.take() });
});
onClick("accept", () => moveToLikelyClasses(selectedCards()));
onClick("forget", () => performOn(selectedCards(), { kind: "forget" }));
onClick("more-examples", () => {
  isTouched = true;
  loadPhotos({ more: true });
});

/** A photo that returns is listed only once the model has learned it again, so the list follows the model again. */
async function reloadAfter(_entry, isComplete) {
  await isComplete;
  isTouched = false;
  if (byId("class").open) loadPhotos();
}

onUndo(reloadAfter);
onRedo(reloadAfter);
onModel(() => {
  if (byId("class").open && !isTouched) loadPhotos();
});
