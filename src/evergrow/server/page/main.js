// The page's entry point. It also handles the header, switching between views, and the download.

import { sendPendingActions } from "./actions.js";
import { request } from "./api.js";
import "./camera.js";
import "./class_list.js";
import { byId, counted, element, formatPercent, onClick } from "./dom.js";
import "./history.js";
import { classNames, model, onModel, onStatus, startPolling } from "./model.js";
import { notify } from "./notices.js";
import "./selection.js";
import { showUsage } from "./usage.js";

const viewButtons = document.querySelectorAll("nav button");

function showView(view) {
  document.body.dataset.view = view;
  for (const button of viewButtons) button.ariaCurrent = button.dataset.view === view ? "page" : null;
  if (view === "usage") showUsage();
}

async function download() {
  try {
    const response = await request("download");
    const file = await response.blob();
    const suffix = file.type === "application/zip" ? "zip" : "onnx";
    const href = URL.createObjectURL(file);
    element("a", { href, download: `${model.name}.${suffix}` }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
    if (model.download_warning) notify(model.download_warning, "caution");
  } catch (error) {
    notify(error.message, "failure");
  }
}

function modelSummary() {
  const photoCount = model.classes.reduce((sum, row) => sum + row.images, 0);
  const classCount = classNames().length - model.drafts.length;
  const facts = [];
  if (model.classes.length) facts.push(counted(classCount, "class", "classes"), counted(photoCount, "photo"));
  else facts.push("Nothing learned yet");
  if (model.estimated_accuracy !== null) {
    const onSimilar = model.accuracy_on_similar;
    const detail = onSimilar ? ` on later photos, ${formatPercent(onSimilar)} within the same bursts or sessions` : "";
    facts.push(`about ${formatPercent(model.estimated_accuracy)} right${detail}`);
  }
  if (model.read_only) facts.push("read-only");
  return facts.join(" · ");
}

onModel(() => {
  document.title = `${model.name} · evergrow`;
  byId("name").textContent = model.name;
  byId("summary").textContent = modelSummary();
  byId("place").textContent = model.folder
    ? `Photos are kept on the server, in ${model.folder}`
    : "The server keeps photos only until it stops.";
  byId("download").hidden = !model.classes.length;
  document.body.classList.toggle("read-only", model.read_only);
  document.body.classList.remove("loading");
});
onStatus(() => {
  sendPendingActions(); // a tab that was closed may have left some
  if (document.body.dataset.view === "usage") showUsage();
});
for (const button of viewButtons) {
  button.addEventListener("click", () => showView(button.dataset.view));
}
for (const button of document.querySelectorAll("[data-close]")) {
  button.addEventListener("click", () => button.closest("dialog").close());
}
onClick("download", download);
startPolling();
