// The dialog that shows one photo of a list enlarged, with its guess, its boxes and the most similar taught photos.
//
// A label there is either for the whole photo or, while the photo has boxes, for the selected box. Boxes are taught
// only once the user says that they are complete. Until then they are kept as a draft, even across a reload.

import { storagePrefix } from "./actions.js";
import { requestJson } from "./api.js";
import { BoxEditor } from "./box_editor.js";
import { baseName } from "./cards.js";
import { classOfKey } from "./digits.js";
import { byId, counted, element, onClick, onSubmit } from "./dom.js";
import { captionOf, describeGuess, frameAround, showFindings } from "./frames.js";
import { NONE_OF_THESE, classNames, model, onModel } from "./model.js";
import { NameField } from "./names.js";
import { notify } from "./notices.js";
import { pictureOf } from "./pictures.js";
import { REACTION_MILLISECONDS } from "./stray_input.js";
import { onRedo, onUndo, undoDirection, undoIfWord } from "./undo.js";

const dialog = byId("viewer");
const stage = byId("large");
const input = byId("viewer-label");
const nameField = new NameField(input);

let photos = [];
let host = null;
let handledIds = new Set();
let hasTypedName = false; // whether anything has been typed since a box was selected
/**
 * The photo on the screen. It has its `index` in `photos`, its `frame`, and its `editor` if it takes boxes. It also has
 * the server's `facts` and `guess` once they have arrived, and `hasBoxes` while labels are for its boxes.
 * `hidesFoundBoxes` is set once the user has discarded those. `renewedAt` is when a later guess replaced the first.
 */
let shown = null;

/**
 * Show one of `photoList`, whose items have an `id` and a `name`.
 *
 * `listHost` stands for the list that they are in. Its `act(action)` performs an action on one photo, its `focus(id)`
 * moves the focus to a photo afterwards, and its `isInbox` says whether a photo can be put aside.
 */
export function openViewer(photoList, index, listHost) {
  photos = photoList;
  host = listHost;
  handledIds = new Set();
  if (!dialog.open) dialog.showModal();
  show(index);
}

// Showing a photo

async function show(index) {
  const photo = photos[index];
  const state = {
    index,
    frame: null,
    editor: null,
    facts: null,
    guess: undefined,
    renewedAt: -Infinity,
    hasBoxes: false,
  };
  const nextLabel = shown?.editor?.nextLabel ?? null;
  warnOfDraft();
  shown = state;
  byId("viewer-title").textContent = baseName(photo.name);
  byId("viewer-position").textContent = `${index + 1} of ${photos.length}`;
  byId("previous").ariaDisabled = index === 0;
  byId("next").ariaDisabled = index === photos.length - 1;
  nameField.setText("");
  stage.replaceChildren();
  stage.focus({ preventScroll: true });
  showNearest([]);
  showControls();
  try {
    state.facts = await requestJson(`page/photos/${photo.id}`);
    if (shown !== state) return;
    showPicture(photo.name, nextLabel);
    await loadGuess();
  } catch (error) {
    if (shown === state) byId("verdict").textContent = error.message;
  }
}

function showPicture(name, nextLabel) {
  const { id, boxes, nearest, takes_boxes: takesBoxes } = shown.facts;
  shown.frame = frameAround(pictureOf(id, { large: true, alt: name }));
  stage.replaceChildren(shown.frame);
  showNearest(nearest);
  if (takesBoxes) {
    shown.editor = new BoxEditor(shown.frame, { onChange: onBoxesChanged, onSelect: onBoxSelected });
    shown.editor.nextLabel = nextLabel;
    const draft = readDraft();
    if (draft || boxes.length) startBoxes(draft ?? boxes);
  }
  showGuess();
}

async function loadGuess() {
  const state = shown;
  const guess = state.facts.boxes.length ? null : await requestJson(`page/photos/${state.facts.id}/guess`);
  if (shown !== state) return;
  const isRenewal = state.guess !== undefined;
  if (isRenewal && (proposedClass() || !isUntouched())) return;
  if (isRenewal) state.renewedAt = performance.now();
  state.guess = guess;
  // Boxes that arrive later are only shown. Otherwise a drag that was meant to draw could move one of them.
  if (!isRenewal && hasFoundBoxes() && isUntouched()) takeFoundBoxes();
  else showGuess();
}

const hasFoundBoxes = () => Boolean(shown.guess?.has_objects && shown.editor && !shown.facts.taught);

function takeFoundBoxes() {
  startBoxes(shown.guess.regions.map(proposedBox));
  stage.focus({ preventScroll: true });
  showGuess();
}

const isUntouched = () => !shown.hasBoxes && !nameField.read() && !shown.editor?.items.length;

/** The last label may be what the model needed for this photo. A guess that the user could confirm never changes. */
function renewMissingGuess() {
  if (!shown?.facts) return;
  showControls();
  if (!shown.facts.taught && !proposedClass() && isUntouched()) loadGuess().catch(() => {});
}

function proposedBox(region) {
  return { box: region.box, label: region.unknown ? null : region.label, caption: captionOf(region) };
}

function showGuess() {
  const { frame, facts, guess, hasBoxes } = shown;
  const taughtRegion = facts.taught_region && { box: facts.taught_region, label: facts.taught };
  const taughtBoxes = taughtRegion ? [taughtRegion] : facts.boxes;
  const regions = taughtBoxes.length ? taughtBoxes : guess?.regions;
  const marksFirst = !taughtBoxes.length && !guess?.has_objects;
  showFindings(
    frame,
    { heat_map: guess?.heat_map, regions: hasBoxes || (shown.hidesFoundBoxes && guess?.has_objects) ? [] : regions },
    { marksFirst },
  );
  showControls();
}

function showNearest(examples) {
  const figures = examples.map(({ id, taught }) =>
    element("figure", {}, pictureOf(id), element("figcaption", {}, taught)),
  );
  byId("nearest-list").replaceChildren(...figures);
  byId("nearest").hidden = !examples.length;
}

/** Return the class that Enter would give to the whole photo, or null. */
function proposedClass() {
  const { facts, guess } = shown;
  if (facts?.taught) return facts.likely;
  return guess && !guess.unknown && !guess.has_objects ? guess.label : null;
}

function verdict() {
  const { facts, guess } = shown;
  if (facts?.boxes.length) return `Taught with ${counted(facts.boxes.length, "box", "boxes")}`;
  if (facts?.taught) return `Taught as ${facts.taught}${facts.likely ? `, but looks like ${facts.likely}` : ""}`;
  if (guess === undefined) return "Looking…";
  return guess ? describeGuess(guess) : "No guess yet";
}

const labelsRegion = () => model.judges_by_region && shown.guess?.regions.length > 0 && !shown.guess.has_objects;

function hint() {
  if (!shown.editor) return "";
  if (shown.hasBoxes && model.boxes_teach_finder)
    return "Draw a box around every object, because the rest is learned as background. Click a box to name or resize it.";
  if (shown.hasBoxes) return "Each box is learned as an example of its class.";
  if (labelsRegion()) return "The label is for the solid box. If that is wrong, drag to draw another.";
  return "Drag on the photo to draw a box around an object.";
}

function showControls() {
  const { facts, editor, hasBoxes } = shown;
  const proposed = input.value ? null : proposedClass();
  const boxCount = editor?.items.length ?? 0;
  byId("verdict").textContent = verdict();
  byId("viewer-hint").textContent = hint();
  byId("heat-choice").hidden = !shown.guess?.heat_map;
  byId("add-box").hidden = !editor;
  dialog.classList.toggle("with-boxes", hasBoxes);
  input.disabled = hasBoxes && !editor.selected;
  input.placeholder = placeholder();
  byId("viewer-confirm").disabled = !proposed && !hasFoundBoxes();
  byId("viewer-confirm").textContent = confirmText(proposed);
  byId("viewer-none").disabled = !classNames().length;
  byId("viewer-aside").hidden = !host.isInbox;
  byId("delete-box").disabled = !editor?.selected;
  byId("discard-boxes").textContent = facts?.boxes.length ? "Discard changes" : "Discard the boxes";
  byId("discard-boxes").disabled = Boolean(facts?.boxes.length) && !readDraft();
  byId("teach-boxes").disabled = !boxCount && !facts?.boxes.length;
  byId("teach-boxes").textContent = boxCount ? `Teach ${counted(boxCount, "box", "boxes")}` : "Keep no boxes";
}

function confirmText(proposed) {
  if (hasFoundBoxes()) return "Edit the found boxes";
  return proposed ? `${shown.facts.taught ? "Move to" : "Confirm"} ${proposed}` : "Confirm";
}

function placeholder() {
  if (!shown.hasBoxes) return labelsRegion() ? "Class of the solid box…" : "Class of the photo…";
  return shown.editor.selected ? "Class of this box…" : "Select a box to name it";
}

// Boxes

const draftKey = (id = shown.facts.id) => `${storagePrefix()}boxes ${id}`;
const readDraft = () => JSON.parse(sessionStorage.getItem(draftKey()));

function startBoxes(boxes) {
  shown.editor.load(boxes);
  shown.hasBoxes = true;
}

function onBoxesChanged(how) {
  const { editor, facts } = shown;
  shown.hasBoxes = editor.items.length > 0 || facts.boxes.length > 0;
  if (shown.hasBoxes) sessionStorage.setItem(draftKey(), JSON.stringify(editor.boxes));
  else sessionStorage.removeItem(draftKey());
  showGuess();
  // On a phone, the keyboard would cover the photo after every box.
  const keepsName = editor.selected?.label && matchMedia("(pointer: coarse)").matches;
  if (how === "drawn" && !keepsName) nameField.focus();
}

function onBoxSelected() {
  const { selected } = shown.editor;
  hasTypedName = false;
  if (selected || shown.hasBoxes) nameField.setText(selected?.label ?? "");
  if (!selected) stage.focus({ preventScroll: true });
  showControls();
}

/** Go back to what has been taught. If that has no boxes, labels are for the whole photo again. */
function discardBoxes() {
  const { editor, facts } = shown;
  sessionStorage.removeItem(draftKey());
  editor.load(facts.boxes);
  shown.hasBoxes = facts.boxes.length > 0;
  shown.hidesFoundBoxes = true;
  nameField.setText("");
  stage.focus({ preventScroll: true });
  showGuess();
}

function teachBoxes() {
  const { editor, facts } = shown;
  const unnamed = editor.items.filter((item) => !item.label);
  if (unnamed.length) {
    notify(`Name every box, or delete it. ${counted(unnamed.length, "box has", "boxes have")} no class yet.`, "note");
    editor.select(unnamed[0]);
    nameField.focus();
    return;
  }
  const boxes = editor.items.map((item) => item.box);
  const labels = editor.items.map((item) => item.label);
  sessionStorage.removeItem(draftKey());
  actAndGoOn({ kind: "boxes", photos: [facts.id], boxes, labels });
}

function warnOfDraft() {
  if (!shown?.facts || !readDraft()) return;
  const name = byId("viewer-title").textContent;
  notify(`The boxes on ${name} are not taught yet. Enlarge that photo again to finish them.`, "note");
}

// Acting

function actAndGoOn(action) {
  if (!shown.facts || model.read_only) return; // nothing is on the screen yet
  const { id } = photos[shown.index];
  handledIds.add(id);
  host.act({ photos: [id], ...action });
  const next = photos.findIndex((photo, index) => index > shown.index && !handledIds.has(photo.id));
  if (next >= 0) show(next);
  else dialog.close();
}

function step(direction) {
  if (photos[shown.index + direction]) show(shown.index + direction);
}

function giveLabel(name) {
  if (!shown.hasBoxes) {
    actAndGoOn({ kind: "teach", labels: [name] });
  } else if (shown.editor.selected) {
    nameField.setText(name);
    shown.editor.labelSelected(name);
    shown.editor.selected.element.focus({ preventScroll: true });
  }
}

function giveLabelByDigit(name) {
  const teachesPhoto = shown.facts && !shown.hasBoxes;
  if (teachesPhoto) undoIfWord();
  giveLabel(name);
}

function confirmProposal() {
  const isWaitingForGuess = !shown.facts || (shown.guess === undefined && !shown.facts.taught);
  const isUnseen = performance.now() - shown.renewedAt < REACTION_MILLISECONDS;
  if (shown.hasBoxes) teachBoxes();
  else if (hasFoundBoxes()) takeFoundBoxes();
  else if (proposedClass() && !isUnseen) giveLabel(proposedClass());
  else if (!isWaitingForGuess) nameField.focus();
}

function deleteOrPutAside() {
  if (shown.editor?.selected) shown.editor.deleteSelected();
  else if (host.isInbox && !shown.hasBoxes) actAndGoOn({ kind: "aside" });
}

/** Return the function that a key runs, or null. */
function shortcutFor({ key, target }) {
  const name = classOfKey(key);
  if (target === input) {
    // A new box has the focus in the field, so that its name can be typed at once. Until then, these keys still work.
    if (!shown.hasBoxes || hasTypedName) return null;
    return (name && (() => giveLabel(name))) || (key === "Delete" ? deleteOrPutAside : null);
  }
  if (name) return () => giveLabelByDigit(name);
  if (key === "l" || key === "L") return () => nameField.focus(key);
  if (key === "Delete" || key === "Backspace") return deleteOrPutAside;
  return key === "Enter" && !target.matches("button") ? confirmProposal : null;
}

/** Undo and redo go through the edits of the boxes on the screen, before they reach anything that has been taught. */
function stepThroughEdits(event) {
  const isLetterForBox = shown.editor?.selected && !event.ctrlKey && !event.metaKey;
  const direction = undoDirection(event);
  return Boolean(
    direction && !isLetterForBox && (event.target !== input || shown.hasBoxes) && shown.editor?.step(direction),
  );
}

dialog.addEventListener("keydown", (event) => {
  if (event.defaultPrevented || !shown) return;
  if (stepThroughEdits(event)) event.preventDefault();
  if (event.defaultPrevented || event.altKey || event.ctrlKey || event.metaKey) return;

  const direction = event.target !== input && { ArrowLeft: -1, ArrowUp: -1, ArrowRight: 1, ArrowDown: 1 }[event.key];
  const shortcut = shortcutFor(event);
  if (direction || shortcut) {
    event.preventDefault();
    if (direction) step(direction);
    else if (!event.repeat) shortcut();
  } else if (shown.editor?.selected && event.target !== input && /^\p{L}$/u.test(event.key)) {
    event.stopPropagation();
    nameField.focus(); // the letter then starts the box's name
  }
});
dialog.addEventListener("close", () => {
  if (dialog.open || !shown) return; // this event comes late, so the dialog may have been opened again since
  warnOfDraft();
  host.focus(photos[shown.index].id);
  shown = null;
});
input.addEventListener("click", () => shown.hasBoxes && !hasTypedName && input.select());
input.addEventListener("input", () => {
  hasTypedName = true;
  if (shown.hasBoxes) shown.editor.labelSelected(nameField.read()?.labels[0] ?? null);
  else showControls();
});
byId("show-heat").addEventListener("change", ({ target }) => stage.classList.toggle("without-heat", !target.checked));
onSubmit("viewer-form", () => {
  if (shown.hasBoxes) shown.editor.selected.element.focus({ preventScroll: true });
  else if (nameField.read()) actAndGoOn({ kind: "teach", ...nameField.read() });
  else nameField.focus();
});
onClick("previous", () => step(-1));
onClick("next", () => step(1));
onClick("viewer-confirm", confirmProposal);
onClick("viewer-none", () => actAndGoOn({ kind: "teach", labels: [NONE_OF_THESE], may_be_new: true }));
onClick("viewer-aside", deleteOrPutAside);
onClick("add-box", () => shown.editor.addInMiddle());
onClick("delete-box", deleteOrPutAside);
onClick("discard-boxes", discardBoxes);
onClick("teach-boxes", teachBoxes);
onModel(renewMissingGuess);

/** Show the photo that an undo or a redo has changed. Boxes that are undone return as a draft. */
async function showChangedPhoto({ action }, isComplete, isUndo) {
  if (action?.kind === "boxes") {
    const key = draftKey(action.photos[0]);
    const boxes = action.boxes.map((box, index) => ({ box, label: action.labels[index] }));
    if (isUndo && boxes.length) sessionStorage.setItem(key, JSON.stringify(boxes));
    else sessionStorage.removeItem(key);
  }
  await isComplete;
  if (!shown) return;
  const index = photos.findIndex(({ id }) => action?.photos.includes(id));
  if (index >= 0 && isUndo) handledIds.delete(photos[index].id);
  show(index >= 0 ? index : shown.index);
}

onUndo((entry, isComplete) => showChangedPhoto(entry, isComplete, true));
onRedo((entry, isComplete) => showChangedPhoto(entry, isComplete, false));
