// Undoable actions, and this tab's undo stack. The stack is kept in sessionStorage, so it survives a reload.
//
// An entry of the stack has these fields:
//   key     its id
//   ids     the ids of the actions on photos that it undoes, or
//   stamp   the model's stamp after the change to the classes that it undoes
//   said    the message that reported the action
//   back    where the photos' cards were in the inbox, so that they can be put back

import { newId, storagePrefix, submitAction } from "./actions.js";
import { requestJson } from "./api.js";
import { notify } from "./notices.js";

const MAX_ENTRIES = 50;
const CONFLICT_MESSAGE =
  "The model has been changed again since then, so nothing was undone. Use History to undo all of those changes.";

const listeners = [];

const readStack = () => JSON.parse(sessionStorage.getItem(`${storagePrefix()}undo`) ?? "[]");
const findEntry = (key) => readStack().find((entry) => entry.key === key);

function writeStack(entries) {
  sessionStorage.setItem(`${storagePrefix()}undo`, JSON.stringify(entries.slice(-MAX_ENTRIES)));
}

function removeEntry(key) {
  writeStack(readStack().filter((entry) => entry.key !== key));
}

/** Add an entry to the stack, and return its key. */
export function pushUndo(fields) {
  const key = newId();
  writeStack([...readStack(), { key, ...fields }]);
  return key;
}

/** Report a success. If `key` names an entry of the stack, the message has an Undo button. */
export function reportDone(message, key = null) {
  if (!key) {
    notify(message);
    return;
  }
  writeStack(readStack().map((entry) => (entry.key === key ? { ...entry, said: message } : entry)));
  notify(message, "done", () => undo(findEntry(key)));
}

/**
 * Send an action on some photos, make it undoable, and return whether the server accepted it.
 *
 * `kind` is "teach", "forget", "aside", "back" or "delete". server/review/actions.py describes the options.
 */
export async function act(kind, photoIds, { labels = [], mayBeNew = false, onlyWaiting = false, back = null } = {}) {
  const id = newId();
  const key = kind === "delete" ? null : pushUndo({ ids: [id], back });
  const action = { id, kind, photos: photoIds, labels, may_be_new: mayBeNew, only_waiting: onlyWaiting };
  const response = await submitAction(action);
  if (!response) {
    removeEntry(key);
    return false;
  }
  const isUndoneAlready = key && !findEntry(key);
  if (!isUndoneAlready) reportDone(response.said ?? "Done.", key);
  return true;
}

/** A listener receives the entry, and a promise of whether it was undone completely. */
export const onUndo = (listener) => listeners.push(listener);

export const undoLast = () => undo(readStack().at(-1));

function undo(entry) {
  if (!entry) {
    notify("There is nothing to undo in this tab.");
    return;
  }
  removeEntry(entry.key);
  const isComplete = entry.stamp ? undoClassChange(entry) : undoActions(entry);
  for (const listener of listeners) listener(entry, isComplete);
}

async function undoActions({ ids, said = "the last label." }) {
  const response = await submitAction({ id: newId(), kind: "undo", undone: ids });
  if (!response) return false;
  // The server has a message only if it could not undo everything.
  notify(response.said ? `Undone: ${said} ${response.said}` : `Undone: ${said}`);
  return !response.said;
}

async function undoClassChange({ key, stamp, said }) {
  try {
    await requestJson("undo", { body: { stamp } });
    notify(`Undone: ${said}`);
    return true;
  } catch (error) {
    // Drop the older entries too. Otherwise the next undo would skip this change and take back an earlier one.
    writeStack(readStack().filter((entry) => entry.key > key));
    notify(error.status === 409 ? CONFLICT_MESSAGE : error.message, "failure");
    return false;
  }
}
