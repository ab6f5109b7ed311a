// What is done with photos, and undoing it. Each action is kept in the browser until the server has it, so neither a
// closed tab nor a server that is away loses an answer. The server counts an action once, however often it is sent.

import { ask } from "./api.js";
import { pause } from "./dom.js";
import { lookSoon, model } from "./model.js";
import { notify } from "./notices.js";

const MOST_TO_UNDO = 50;
const undoListeners = [];
const answered = new Map(); // by an action's id: what to do with the server's answer
let isSending = false;
let lastTime = 0;

const prefix = () => `evergrow ${location.pathname} ${model.name} `;
const unsentKeys = () => Object.keys(localStorage).filter((key) => key.startsWith(prefix())).sort();
export const unsent = () => unsentKeys().map((key) => JSON.parse(localStorage.getItem(key))).filter(Boolean);

export function newId() {
  lastTime = Math.max(Date.now(), lastTime + 1);
  return `${lastTime}-${crypto.getRandomValues(new Uint32Array(1))[0]}`;
}

/** Gives the server's answer once it has one, or null if it refused. */
function submit(action) {
  localStorage.setItem(prefix() + action.id, JSON.stringify(action));
  const outcome = new Promise((resolve) => answered.set(action.id, resolve));
  sendAll();
  return outcome;
}

export async function sendAll() {
  if (isSending) return;
  isSending = true;
  for (let action; (action = unsent()[0]); ) {
    let result = null;
    try {
      result = await ask("page/act", { body: action, seconds: 20 });
    } catch (error) {
      if (error.mayPass) {
        await pause(1000);
        continue;
      }
      notify(error.message, "failure");
    }
    localStorage.removeItem(prefix() + action.id);
    answered.get(action.id)?.(result);
    answered.delete(action.id);
    lookSoon();
  }
  for (const resolve of answered.values()) resolve({}); // another tab has sent those
  answered.clear();
  isSending = false;
}

/**
 * `kind` is teach, forget, aside, back or delete. `back` says how an undo brings the photos' cards back.
 * Gives whether the server took it.
 */
export async function act(kind, ids, { labels = [], mayBeNew = false, onlyWaiting = false, back = null } = {}) {
  const id = newId();
  const entry = kind !== "delete" && remember({ ids: [id], back });
  const result = await submit({ id, kind, photos: ids, labels, may_be_new: mayBeNew, only_waiting: onlyWaiting });
  if (!result) drop(entry);
  else if (!entry || stack().some(isSame(entry))) tell(entry, result.said ?? "Done.");
  return Boolean(result);
}

// Each tab undoes only what was done in it, also after a reload.
const stack = () => JSON.parse(sessionStorage.getItem(`${prefix()}undo`) ?? "[]");
const keep = (entries) => sessionStorage.setItem(`${prefix()}undo`, JSON.stringify(entries.slice(-MOST_TO_UNDO)));
const isSame = (entry) => (other) => other.key === entry.key;
const drop = (entry) => keep(stack().filter((other) => !isSame(entry)(other)));

/** An entry has the `ids` of actions, or the `stamp` of a change to the classes. */
export function remember(facts) {
  const entry = { key: newId(), ...facts };
  keep([...stack(), entry]);
  return entry;
}

export function tell(entry, said) {
  if (entry) keep(stack().map((other) => (isSame(entry)(other) ? { ...other, said } : other)));
  notify(said, "done", entry && (() => undo(stack().find(isSame(entry)))));
}

/** A listener gets the entry, and a promise of whether all of it was undone. */
export const onUndo = (listener) => undoListeners.push(listener);

async function undo(entry) {
  if (!entry) return notify("There is nothing to undo in this tab.");
  drop(entry);
  const outcome = entry.stamp ? undoChange(entry) : undoActions(entry);
  for (const listener of undoListeners) listener(entry, outcome);
}

async function undoActions({ ids, said = "the last answer." }) {
  const result = await submit({ id: newId(), kind: "undo", undone: ids });
  if (result) notify([`Undone: ${said}`, result.said].filter(Boolean).join(" "));
  return Boolean(result) && !result.said;
}

async function undoChange({ key, stamp, said }) {
  try {
    await ask("undo", { body: { stamp } });
    notify(`Undone: ${said}`);
    return true;
  } catch (error) {
    keep(stack().filter((other) => other.key > key)); // or the next U would jump over this one
    notify(error.status === 409 ? "Other changes have followed that one, so nothing was undone. The history can go back over them all." : error.message, "failure");
    return false;
  }
}

export const undoLast = () => undo(stack().at(-1));
