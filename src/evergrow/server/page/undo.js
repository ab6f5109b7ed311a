// Everything that the user can undo and redo in this tab. Both stacks are in sessionStorage, so they survive a reload.
//
// An entry has these fields:
//   key     its id
//   said    the message that reported it
//   back    where the photos' cards were in the inbox, so that they can be put back
// An entry for actions on photos also has:
//   ids     the ids of those actions
//   action  the action that does the same again
// An entry for a change to a class has instead:
//   stamp   the model's stamp after the change
//   change  the argument of `changeClass`

import { newId, storagePrefix, submitAction } from "./actions.js";
import { changeModel, notifyFailure } from "./class_changes.js";
import { model } from "./model.js";
import { notify } from "./notices.js";
import { revertIfWord } from "./stray_input.js";

const MAX_ENTRIES = 50;
const MAX_STACK_CHARACTERS = 1e6;

const undoListeners = [];
const redoListeners = [];
let previousClassChange = Promise.resolve();

const readStack = (name) => JSON.parse(sessionStorage.getItem(storagePrefix() + name) ?? "[]");
const findEntry = (name, key) => readStack(name).find((entry) => entry.key === key);

function editStack(name, edit) {
  const entries = edit(readStack(name)).slice(-MAX_ENTRIES);
  while (JSON.stringify(entries).length > MAX_STACK_CHARACTERS) entries.shift();
  sessionStorage.setItem(storagePrefix() + name, JSON.stringify(entries));
}

function addEntry(name, entry) {
  editStack(name, (entries) => [...entries, entry]);
}

function removeEntry(name, key) {
  editStack(name, (entries) => entries.filter((entry) => entry.key !== key));
}

/** Add an entry to the undo stack, and return its key. Anything new ends the chance to redo. */
export function pushUndo(fields, { isRedo = false } = {}) {
  const key = newId();
  addEntry("undo", { ...fields, key });
  if (!isRedo) editStack("redo", () => []);
  return key;
}

/** Report a success. If `key` names an entry, that gets the `fields`, and the message has an Undo button. */
export function reportDone(message, key, { fields = {}, buttons = {} } = {}) {
  const completed = (entry) => (entry.key === key ? { ...entry, ...fields, said: message } : entry);
  editStack("undo", (entries) => entries.map(completed));
  const undoButton = key ? { Undo: () => undo(findEntry("undo", key)) } : {};
  notify(message, "done", { buttons: { ...buttons, ...undoButton } });
}

// Doing

/**
 * Send an action on some photos, make it undoable, and return whether the server accepted it.
 *
 * The class `Action` in server/routes/inbox.py lists the kinds and the other fields.
 */
export async function act(action, { back = null, isRedo = false } = {}) {
  const id = newId();
  if (action.kind === "delete") dropDeletedPhotos(action.photos);
  const key = action.kind === "delete" ? null : pushUndo({ ids: [id], action, back }, { isRedo });
  const response = await submitAction({ ...action, id });
  if (!response) {
    removeEntry("undo", key);
    return false;
  }
  const isUndoneAlready = key && !findEntry("undo", key);
  if (!isUndoneAlready) reportDone(response.said ?? "Done.", key);
  return true;
}

/** Nothing can bring a deleted photo back, so undo and redo must not show its card again. */
function dropDeletedPhotos(photoIds) {
  const isKept = (id) => !photoIds.includes(id);
  const trimmed = (entry) => ({ ...entry, back: entry.back?.filter(({ photo }) => isKept(photo.id)) });
  for (const name of ["undo", "redo"]) {
    editStack(name, (entries) => entries.filter(({ action }) => !action || action.photos.some(isKept)).map(trimmed));
  }
}

/**
 * Change a class, and make that undoable. Throws a RequestError.
 *
 * `change` has the request's `path` and `body`, and the messages `doing` and `done`.
 */
export async function changeClass(change, { isRedo = false } = {}) {
  const stampBefore = model.stamp;
  const { stamp, warnings } = await changeModel(change.path, change.body, change.doing);
  const canUndo = stampBefore && stamp !== stampBefore;
  reportDone(change.done, canUndo ? pushUndo({ stamp, change }, { isRedo }) : null);
  if (warnings.length) notify(warnings.join(" "), "note");
}

// Undoing and redoing

/** A listener receives the entry, and a promise of whether that has worked completely. */
export const onUndo = (listener) => undoListeners.push(listener);
export const onRedo = (listener) => redoListeners.push(listener);

const undoLast = () => undo(readStack("undo").at(-1));
const redoLast = () => redo(readStack("redo").at(-1));

/** A digit that gives a label calls this, so that the label is undone if the digit starts a word, such as "7up". */
export function undoIfWord() {
  if (!model.read_only) revertIfWord(undoLast, { canOnlyStartWord: true });
}

function undo(entry) {
  if (!entry) {
    notify("There is nothing to undo in this tab. History lists all changes.");
    return;
  }
  removeEntry("undo", entry.key);
  const canRedo = Boolean(entry.action ?? entry.change);
  if (canRedo) addEntry("redo", entry);
  const isComplete = entry.stamp ? afterClassChanges(() => undoClassChange(entry)) : undoActions(entry);
  for (const listener of undoListeners) listener(entry, isComplete);
}

function redo(entry) {
  if (!entry) {
    notify("There is nothing to redo in this tab.");
    return;
  }
  removeEntry("redo", entry.key);
  const { action, back, change } = entry;
  const isComplete = change ? afterClassChanges(() => redoClassChange(change)) : act(action, { back, isRedo: true });
  for (const listener of redoListeners) listener(entry, isComplete);
}

/** Keys can be pressed faster than the server undoes, so these changes wait for each other. */
function afterClassChanges(work) {
  previousClassChange = previousClassChange.then(work);
  return previousClassChange;
}

function reportUndone({ key, said = "the last label." }, remark = null) {
  const buttons = findEntry("redo", key) ? { Redo: () => redo(findEntry("redo", key)) } : {};
  notify(remark ? `Undone: ${said} ${remark}` : `Undone: ${said}`, "done", { buttons });
}

async function undoActions(entry) {
  const response = await submitAction({ id: newId(), kind: "undo", undone: entry.ids });
  if (!response) {
    removeEntry("redo", entry.key);
    return false;
  }
  reportUndone(entry, response.said); // the server has a message only if it could not undo everything
  return !response.said;
}

async function undoClassChange(entry) {
  try {
    await changeModel("page/undo", { stamp: entry.stamp }, "Undoing…");
  } catch (error) {
    removeEntry("redo", entry.key);
    const advice = "History can undo it together with the later changes. U goes on with what you did before.";
    notifyFailure({ status: error.status, message: `“${entry.said}” ${error.message} ${advice}` });
    return false;
  }
  reportUndone(entry);
  return true;
}

async function redoClassChange(change) {
  try {
    await changeClass(change, { isRedo: true });
    return true;
  } catch (error) {
    notifyFailure(error);
    return false;
  }
}

/** Return -1 for a key that undoes, which is U or Ctrl-Z. Return 1 for those with Shift and for Ctrl-Y, or else 0. */
export function undoDirection(event) {
  const key = event.key?.toLowerCase();
  if (event.altKey) return 0;
  if (key === (event.ctrlKey || event.metaKey ? "z" : "u")) return event.shiftKey ? 1 : -1;
  return event.ctrlKey && key === "y" ? 1 : 0;
}

document.addEventListener("keydown", (event) => {
  const direction = undoDirection(event);
  const isForOthers = event.target.matches("input") || document.querySelector("#folders[open], #login[open]");
  if (!direction || event.defaultPrevented || isForOthers) return;
  event.preventDefault();
  if (event.repeat) return;
  const [stack, step, opposite] = direction < 0 ? ["undo", undoLast, redoLast] : ["redo", redoLast, undoLast];
  if (event.key.toLowerCase() === "u" && readStack(stack).length) revertIfWord(opposite);
  step();
});
