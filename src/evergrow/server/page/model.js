// What the page knows of the model and of the server's work. It follows the server, whoever makes the change.

import { ask } from "./api.js";
import { byId, counted, pause } from "./dom.js";
import { notify } from "./notices.js";

export const NONE_OF_THESE = "(none of these)";
const SECONDS_IDLE = 2;
const SECONDS_BUSY = 0.4;
const SECONDS_UNTIL_HUNG = 8;
const modelListeners = [];
const statusListeners = [];
let digits = Array(9).fill(null);
let seenIds = new Set();
let latest = 0;
let seenWarnings = null;
let wakeUp = () => {};

/** `drafts` are classes that were named, and that the model can only have once they get photos. */
export const model = { stamp: undefined, classes: [], history: [], drafts: [] };
export const status = { waiting: 0 };

export const classNames = () => [...model.classes.map((row) => row.name), ...model.drafts].filter((name) => name !== NONE_OF_THESE);

/** Gives the class of each digit, or null. One that goes leaves its digit free, so no other class changes its own. */
export const numberedNames = () => digits.map((row) => row?.name ?? null);

function renumber() {
  const rows = [...model.classes, ...model.drafts.map((name) => ({ name }))].filter(({ name }) => name !== NONE_OF_THESE);
  const isSame = (old, row) => (old.id === undefined ? old.name === row.name : old.id === row.id);
  const kept = digits.map((old) => old && rows.find((row) => isSame(old, row)));
  const fresh = rows.filter((row) => !kept.includes(row) && !seenIds.has(row.id));
  digits = kept.map((row) => row ?? fresh.shift() ?? null);
  seenIds = new Set(model.classes.map((row) => row.id));
}

export const onModel = (listener) => modelListeners.push(listener);
export const onStatus = (listener) => statusListeners.push(listener);

/** Asks the server now, and not only at the next regular time. */
export const lookSoon = () => wakeUp();

export async function look(always = false) {
  const mine = ++latest;
  const now = await ask("page/status", { seconds: SECONDS_UNTIL_HUNG });
  const isStale = always || now.stamp !== model.stamp;
  const overview = isStale && (await ask("page/overview"));
  if (mine !== latest) return;
  const hasChanged = overview || `${now.drafts}` !== `${model.drafts}`;
  Object.assign(model, overview, { drafts: now.drafts });
  Object.assign(status, now);
  if (hasChanged) renumber();
  if (hasChanged) for (const listener of modelListeners) listener();
  for (const listener of statusListeners) listener();
  showWork();
  showTrouble(now.trouble);
  const fresh = now.warnings.filter(({ id }) => seenWarnings && !seenWarnings.has(id));
  if (fresh.length) notify(fresh.at(-1).text, "note");
  seenWarnings = new Set(now.warnings.map(({ id }) => id));
}

export async function follow() {
  for (let wasGone = false; ; ) {
    const woken = new Promise((resolve) => (wakeUp = resolve));
    try {
      await look(wasGone);
      wasGone = false;
    } catch (error) {
      showTrouble(error.message);
      wasGone = true;
    }
    await Promise.race([woken, pause(1000 * (status.is_settled || wasGone ? SECONDS_IDLE : SECONDS_BUSY))]);
  }
}

function showWork() {
  const learning = status.to_learn && `Learning ${counted(status.to_learn, "photo")}…`;
  const looking = status.is_encoding && "Looking at the new photos…";
  const first = model.stamp === null && !status.is_settled && (learning || status.waiting) ? " The first time, a download may take some minutes." : "";
  byId("work").textContent = (learning || looking || "") + first;
}

function showTrouble(text) {
  if (byId("trouble").textContent !== (text ?? "")) byId("trouble").textContent = text;
  byId("trouble").hidden = !text;
}
