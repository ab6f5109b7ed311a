// Changes to the model. They go one after another in the background, so that nobody has to wait for one.

import { Refusal, ask, send } from "./api.js";
import { byId, pause } from "./dom.js";
import { model, refresh } from "./model.js";
import { announce, notify } from "./notices.js";

let last = Promise.resolve();
let waiting = 0;
let cancellations = 0;
const undoListeners = [];

/** Gives the server's answer, or throws a Refusal. */
export function change(title, path, body) {
  const cancellationsBefore = cancellations;
  waiting += 1;
  announce(title);
  const mine = last.then(async () => {
    const isCancelled = () => cancellations !== cancellationsBefore;
    try {
      if (isCancelled()) throw cancelled();
      showWork(title, {});
      return await finished(title, path, body, isCancelled);
    } finally {
      await refresh().catch(() => {}); // the banner tells of a server that is gone
      waiting -= 1;
      byId("work").hidden = !waiting;
    }
  });
  last = mine.catch(() => {});
  return mine;
}

/** Makes a change and says how it went. Gives the answer, or null after a failure. */
export async function reported(title, path, body, done) {
  try {
    const result = await change(title, path, body);
    notifyDone(done, result.stamp);
    return result;
  } catch (error) {
    notifyFailure(error);
    return null;
  }
}

export function notifyDone(text, stamp) {
  const entry = model.history.find((each) => each.stamp === stamp);
  notify(text, "done", entry && (() => undo(stamp)));
}

export function notifyFailure(error) {
  if (error.isCancellation) notify("Cancelled.");
  else notify(error.status ? error.message : "The server went away. Look at the history to see whether the change was saved.", "failure");
}

/** Takes back the change that gave this stamp, and all after it. With no stamp, it takes back the last. */
export async function undo(stamp) {
  await last;
  const steps = stamp ? model.history.findIndex((entry) => entry.stamp === stamp) + 1 : 1;
  const undone = model.history.slice(0, steps).filter((entry) => entry.stamp);
  if (!undone.length) return notify("There is nothing to undo.");
  try {
    await change("Undoing…", "undo", { steps, stamp: model.stamp });
  } catch (error) {
    return notifyFailure(error);
  }
  for (const listener of undoListeners) listener(undone.map((entry) => entry.stamp));
  notify(steps > 1 ? `Undid ${steps} changes.` : `Undone: ${undone[0].description}`);
}

export const onUndo = (listener) => undoListeners.push(listener);

async function finished(title, path, body, isCancelled) {
  const response = await send(path, { body, headers: { prefer: "respond-async" } });
  if (response.status === 200) return response.json();
  let job = await response.json();
  while (job.state === "waiting" || job.state === "running") {
    showWork(title, job);
    await pause(200);
    job = await ask(`jobs/${job.id}`, { method: isCancelled() ? "DELETE" : "GET" });
  }
  if (job.state === "done") return job.result;
  throw job.state === "cancelled" ? cancelled() : new Refusal(400, job.result);
}

const cancelled = () => Object.assign(new Error("Cancelled."), { isCancellation: true });

function showWork(title, { stage, done, total }) {
  const more = waiting > 1 ? ` ${waiting - 1} more waiting.` : "";
  const first = model.stamp === null ? " The first time, a download may take some minutes." : "";
  byId("work-title").textContent = (stage?.includes("training") ? "Adapting to these photos…" : title) + more + first;
  if (total && done < total) Object.assign(byId("work-progress"), { max: total, value: done });
  else byId("work-progress").removeAttribute("value");
  byId("work").hidden = false;
}

byId("work-cancel").addEventListener("click", () => (cancellations += 1));
addEventListener("beforeunload", (event) => waiting && event.preventDefault());
