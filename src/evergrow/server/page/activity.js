// The line that says what the server is working on.

import { counted } from "./dom.js";
import { model, onStatus, status } from "./model.js";
import { showLine } from "./notices.js";

const SECONDS_UNTIL_SLOW = 4;
const DOWNLOAD_HINT = "The first time, a download may take some minutes.";

const tasks = new Set();

/**
 * Show `text` until the promise that `work` returns has settled.
 *
 * `work` gets a function to call with its progress, such as "3 of 30".
 */
export async function whileWorking(text, work) {
  const task = { text, progress: null, startedAt: performance.now() };
  tasks.add(task);
  showActivity();
  try {
    return await work((progress) => {
      task.progress = progress;
      showActivity();
    });
  } finally {
    tasks.delete(task);
    showActivity();
  }
}

function describeTask({ text, progress, startedAt }) {
  const isSlow = performance.now() - startedAt > 1000 * SECONDS_UNTIL_SLOW;
  return [text, progress ?? (isSlow && DOWNLOAD_HINT)].filter(Boolean).join(" ");
}

function describeBackgroundWork() {
  const parts = [];
  if (status.to_learn) parts.push(`Learning ${counted(status.to_learn, "label")}…`);
  else if (status.is_guessing) parts.push("Looking at the waiting photos…");
  const mayBeDownloading = model.stamp === null && !status.is_settled && (status.to_learn || status.waiting);
  if (mayBeDownloading) parts.push(DOWNLOAD_HINT);
  return parts.join(" ");
}

function showActivity() {
  showLine("work", tasks.size ? [...tasks].map(describeTask).join(" ") : describeBackgroundWork());
}

onStatus(showActivity);
