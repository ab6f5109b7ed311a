// Changes to the classes, such as a rename. Unlike labels, these are not queued: the page waits until they are saved.

import { NO_RESPONSE, RequestError, request, requestJson } from "./api.js";
import { sleep } from "./dom.js";
import { model, refresh } from "./model.js";
import { announce, notify } from "./notices.js";
import { pushUndo, reportDone } from "./undo.js";

/** Make a change, or throw a RequestError. With `doneMessage`, the change is reported and can be undone. */
export async function changeModel(path, body, doneMessage) {
  const stampBefore = model.stamp;
  announce("Working…");
  const result = await resultOf(await request(path, { body }));
  await refresh().catch(() => {}); // polling reports it if the server has gone
  if (doneMessage) {
    const canUndo = stampBefore && result.stamp !== stampBefore;
    reportDone(doneMessage, canUndo ? pushUndo({ stamp: result.stamp }) : null);
  }
  if (result.warnings.length) notify(result.warnings.join(" "), "note");
}

/** A slow change answers with a job, which is polled until it ends. */
async function resultOf(response) {
  if (response.status === 200) return response.json();
  let job = await response.json();
  while (job.state === "waiting" || job.state === "running") {
    await sleep(500);
    job = await requestJson(`jobs/${job.id}`);
  }
  if (job.state !== "done") throw new RequestError(400, job.result);
  return job.result;
}

export function notifyFailure(error) {
  if (error.status === NO_RESPONSE) {
    notify("The server stopped answering. Look at History to see whether the change was saved.", "failure");
  } else {
    notify(error.message, "failure");
  }
}
