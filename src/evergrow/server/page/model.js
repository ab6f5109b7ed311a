// The page's copy of the model's description and of the server's status. Polling keeps both up to date.

import { requestJson } from "./api.js";
import { sleep } from "./dom.js";
import { notify, showLine } from "./notices.js";

export const NONE_OF_THESE = "(none of these)";
const IDLE_POLL_MILLISECONDS = 2000;
const BUSY_POLL_MILLISECONDS = 400;
const STATUS_TIMEOUT_SECONDS = 8;

/** The response of `page/overview`. `drafts` are classes that have been named, but need photos to join the model. */
export const model = { stamp: undefined, classes: [], history: [], drafts: [] };
/** The response of `page/status`. */
export const status = { waiting: 0 };
/** For each class that has any, the number of photos whose label is probably wrong. */
export const suspectCounts = new Map();

const modelListeners = [];
const statusListeners = [];
const suspectListeners = [];
let suspectsStamp;
let seenWarningIds = null;
let latestRefresh = 0;
let endPause = () => {};

export const onModel = (listener) => modelListeners.push(listener);
export const onStatus = (listener) => statusListeners.push(listener);
export const onSuspects = (listener) => suspectListeners.push(listener);

export function classNames() {
  const names = [...model.classes.map((row) => row.name), ...model.drafts];
  return names.filter((name) => name !== NONE_OF_THESE);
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
    for (const listener of modelListeners) listener();
  }
  for (const listener of statusListeners) listener();
  showLine("trouble", status.trouble);
  showNewWarning();
  refreshSuspects();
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
      showLine("trouble", error.message);
      showLine("work", null);
      hasFailed = true;
    }
    const isIdle = status.is_settled || hasFailed;
    await Promise.race([interrupted, sleep(isIdle ? IDLE_POLL_MILLISECONDS : BUSY_POLL_MILLISECONDS)]);
  }
}

/** Checking every label takes a while in a large model, so this waits until the server has nothing else to do. */
async function refreshSuspects() {
  if (!status.is_settled || suspectsStamp === model.stamp) return;
  suspectsStamp = model.stamp;
  const response = await requestJson("page/suspects").catch(() => null);
  if (!response) suspectsStamp = undefined;
  if (response?.stamp !== model.stamp) return;
  suspectCounts.clear();
  for (const [name, count] of response.counts) suspectCounts.set(name, count);
  for (const listener of suspectListeners) listener();
}

/** Warnings from before the page was loaded are not shown. */
function showNewWarning() {
  const newWarnings = status.warnings.filter(({ id }) => seenWarningIds && !seenWarningIds.has(id));
  if (newWarnings.length) notify(newWarnings.at(-1).text, "note");
  seenWarningIds = new Set(status.warnings.map(({ id }) => id));
}
