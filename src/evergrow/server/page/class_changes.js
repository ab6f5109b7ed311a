// Changes to the model as a whole, such as a rename. Unlike labels, these are not queued: the page waits for each.

import { allActionsSent } from "./actions.js";
import { whileWorking } from "./activity.js";
import { NO_RESPONSE, RequestError, request, requestJson } from "./api.js";
import { formatNumber, sleep } from "./dom.js";
import { refresh } from "./model.js";
import { dismiss, notify } from "./notices.js";

const FAILURE_TOPIC = "change";

/** Make a change, and return the server's result. `doing` is shown meanwhile. Throws a RequestError. */
export function changeModel(path, body, doing) {
  dismiss(FAILURE_TOPIC);
  return whileWorking(doing, async (showProgress) => {
    await allActionsSent(); // the labels that were given earlier must not arrive later
    const response = await request(path, { body, headers: { prefer: "respond-async" } });
    const result = await resultOf(response, showProgress);
    await refresh().catch(() => {}); // polling reports it if the server has gone
    return result;
  });
}

/** A slow change answers with a job, which is polled until it ends. */
async function resultOf(response, showProgress) {
  if (response.status === 200) return response.json();
  let job = await response.json();
  while (job.state === "waiting" || job.state === "running") {
    showProgress(job.total > 1 ? `${formatNumber(job.done)} of ${formatNumber(job.total)}` : null);
    await sleep(200);
    job = await requestJson(`jobs/${job.id}`);
  }
  if (job.state !== "done") throw new RequestError(400, job.result);
  return job.result;
}

/** The message stays until it is closed, or until the next change is tried. */
export function notifyFailure({ status, message }) {
  const unknownOutcome = "The server stopped answering. Look at History to see whether the change was saved.";
  notify(status === NO_RESPONSE ? unknownOutcome : message, "failure", { topic: FAILURE_TOPIC });
}
