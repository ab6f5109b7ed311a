// The page's copy of the model's description and of the server's status. Polling keeps both up to date.

import { requestJson } from "./api.js";
import { byId, counted, sleep } from "./dom.js";
import { notify } from "./notices.js";

export const NONE_OF_THESE = "(none of these)";
const IDLE_POLL_MILLISECONDS = 2000;
const BUSY_POLL_MILLISECONDS = 400;
const STATUS_TIMEOUT_SECONDS = 8;

/** The response of `page/overview`. `drafts` are classes that have been named, but need photos to join the model. */
export const model = { stamp: undefined, classes: [], history: [], drafts: [] };
/** The response of `page/status`. */
export const status = { waiting: 0 };

const modelListeners = [];
const statusListeners = [];
let digitClasses = Array(9).fill(null); // the class that each of the keys 1 to 9 stands for
let knownClassIds = new Set();
let seenWarningIds = null;
let latestRefresh = 0;
let endPause = () => {};

export const onModel = (listener) => modelListeners.push(listener);
export const onStatus = (listener) => statusListeners.push(listener);

export function classNames() {
  const names = [...model.classes.map((row) => row.name), ...model.drafts];
  return names.filter((name) => name !== NONE_OF_THESE);
}

/** Return the class name for each of the keys 1 to 9, or null for a key that has none. */
export const digitNames = () => digitClasses.map((row) => row?.name ?? null);

/** A class keeps its digit for as long as it exists. A digit that becomes free goes only to a new class. */
function assignDigits() {
  const drafts = model.drafts.map((name) => ({ name }));
  const rows = [...model.classes, ...drafts].filter(({ name }) => name !== NONE_OF_THESE);
  const isSameClass = (old, row) => (old.id === undefined ? old.name === row.name : old.id === row.id);
  const kept = digitClasses.map((old) => old && rows.find((row) => isSameClass(old, row)));
  const newRows = rows.filter((row) => !kept.includes(row) && !knownClassIds.has(row.id));
  digitClasses = kept.map((row) => row ?? newRows.shift() ?? null);
  knownClassIds = new Set(model.classes.map((row) => row.id));
}

/** Fetch the status, and also the model if it has changed or `withModel` is true. Then call the listeners. */
export async function refresh(withModel = false) {
  latestRefresh += 1;
  const thisRefresh = latestRefresh;
  const newStatus = await requestJson("page/status", { timeoutSeconds: STATUS_TIMEOUT_SECONDS });
  const needsModel = withModel || newStatus.stamp !== model.stamp;
  const overview = needsModel ? await requestJson("page/overview") : null;
  if (thisRefresh !== latestRefresh) return;

  const haveDraftsChanged = JSON.stringify(newStatus.drafts) !== JSON.stringify(model.drafts);
  Object.assign(model, overview, { drafts: newStatus.drafts });
  Object.assign(status, newStatus);
  if (overview || haveDraftsChanged) {
    assignDigits();
    for (const listener of modelListeners) listener();
  }
  for (const listener of statusListeners) listener();
  showActivity();
  showTrouble(status.trouble);
  showNewWarning();
}

/** Poll immediately, without waiting for the next regular time. */
export const pollNow = () => endPause();

export async function startPolling() {
  let hasFailed = false;
  while (true) {
    const interrupted = new Promise((resolve) => {
      endPause = resolve;
    });
    try {
      await refresh(hasFailed); // a server that has been restarted may have other options
      hasFailed = false;
    } catch (error) {
      showTrouble(error.message);
      hasFailed = true;
    }
    const isIdle = status.is_settled || hasFailed;
    await Promise.race([interrupted, sleep(isIdle ? IDLE_POLL_MILLISECONDS : BUSY_POLL_MILLISECONDS)]);
  }
}

function showActivity() {
  let text = "";
  if (status.to_learn) text = `Learning ${counted(status.to_learn, "photo")}…`;
  else if (status.is_encoding) text = "Looking at the new photos…";
  const mayBeDownloading = model.stamp === null && !status.is_settled && (status.to_learn || status.waiting);
  if (mayBeDownloading) text += " The first time, a download may take some minutes.";
  byId("work").textContent = text;
}

function showTrouble(text) {
  const banner = byId("trouble");
  // A screen reader would announce the same text again each time that it is set.
  if (banner.textContent !== (text ?? "")) banner.textContent = text;
  banner.hidden = !text;
}

/** Warnings from before the page was loaded are not shown. */
function showNewWarning() {
  const newWarnings = status.warnings.filter(({ id }) => seenWarningIds && !seenWarningIds.has(id));
  if (newWarnings.length) notify(newWarnings.at(-1).text, "note");
  seenWarningIds = new Set(status.warnings.map(({ id }) => id));
}
