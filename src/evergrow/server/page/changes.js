// Changes to the classes, which the server makes at once.

import { remember, tell } from "./actions.js";
import { Refusal, ask, send } from "./api.js";
import { pause } from "./dom.js";
import { look, model } from "./model.js";
import { announce, notify } from "./notices.js";

/** Makes a change and says so. Without `done`, it offers no undo. Throws a Refusal. */
export async function change(path, body, done) {
  const before = model.stamp;
  announce("Working…");
  const result = await finished(await send(path, { body }));
  await look().catch(() => {}); // the banner tells of a server that is gone
  if (done) tell(before && result.stamp !== before && remember({ stamp: result.stamp }), done);
  if (result.warnings.length) notify(result.warnings.join(" "), "note");
}

async function finished(response) {
  let job = await response.json();
  if (response.status === 200) return job;
  while (job.state === "waiting" || job.state === "running") {
    await pause(500);
    job = await ask(`jobs/${job.id}`);
  }
  if (job.state === "done") return job.result;
  throw new Refusal(400, job.result);
}

export function notifyFailure(error) {
  notify(error.status === 0 ? "The server went away. Look at the history to see whether the change was saved." : error.message, "failure");
}
