// The page's entry point. It also handles the header and the download.

import { sendPendingActions } from "./actions.js";
import { request } from "./api.js";
import "./camera.js";
import "./class_list.js";
import { byId, counted, element, formatPercent, onClick } from "./dom.js";
import "./history.js";
import { classNames, model, onModel, onStatus, startPolling, status } from "./model.js";
import { notify } from "./notices.js";
import "./selection.js";
import "./stray_input.js";
import "./usage.js";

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
  if (model.estimated_accuracy !== null) facts.push(`about ${formatPercent(model.estimated_accuracy)} right`);
  if (model.read_only) facts.push("read-only");
  return facts.join(" · ");
}

function estimateDetail() {
  if (model.estimated_accuracy === null || !model.accuracy_on_similar) return "";
  const onSimilar = formatPercent(model.accuracy_on_similar);
  return `That is for later photos. Within the same photos, bursts or sessions, it is ${onSimilar}.`;
}

onModel(() => {
  document.title = `${model.name} · evergrow`;
  byId("name").textContent = model.name;
  byId("summary").textContent = modelSummary();
  byId("estimate-detail").textContent = estimateDetail();
  byId("place").textContent = model.folder
    ? `Photos are kept on the server, in ${model.folder}`
    : "The server keeps photos only until it stops.";
  byId("download").hidden = !model.classes.length;
  document.body.classList.toggle("read-only", model.read_only);
  document.body.classList.remove("loading");
});
onStatus(() => {
  sendPendingActions(); // a tab that was closed may have left some
  byId("conditions").hidden = !status.many_unknown;
});
onClick("download", download);
startPolling();
