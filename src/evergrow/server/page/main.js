// The page's frame: its heading, its views, and the download.

import { sendAll } from "./actions.js";
import "./answering.js";
import { send } from "./api.js";
import "./camera.js";
import "./classes.js";
import { byId, counted, element, percent } from "./dom.js";
import "./history.js";
import { classNames, follow, model, onModel, onStatus } from "./model.js";
import { notify } from "./notices.js";
import { showUsage } from "./usage.js";

function show(view) {
  document.body.dataset.view = view;
  for (const button of document.querySelectorAll("nav button")) button.ariaCurrent = button.dataset.view === view ? "page" : null;
  if (view === "usage") showUsage();
}

async function download() {
  try {
    const file = await (await send("download")).blob();
    const href = URL.createObjectURL(file);
    element("a", { href, download: `${model.name}.${file.type === "application/zip" ? "zip" : "onnx"}` }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
    if (model.download_warning) notify(model.download_warning, "caution");
  } catch (error) {
    notify(error.message, "failure");
  }
}

onModel(() => {
  const photos = model.classes.reduce((sum, row) => sum + row.images, 0);
  const classes = classNames().length - model.drafts.length;
  const facts = model.classes.length ? [counted(classes, "class", "classes"), counted(photos, "photo")] : ["Nothing learned yet"];
  if (model.estimated_accuracy !== null) facts.push(`about ${percent(model.estimated_accuracy)} right`);
  if (model.read_only) facts.push("read-only");
  document.title = `${model.name} · evergrow`;
  byId("name").textContent = model.name;
  byId("summary").textContent = facts.join(" · ");
  byId("place").textContent = model.folder ? `Photos are kept on the server, in ${model.folder}` : "The server keeps photos only until it ends.";
  byId("download").hidden = !model.classes.length;
  document.body.classList.toggle("read-only", model.read_only);
  document.body.classList.remove("loading");
});
onStatus(() => {
  sendAll(); // an earlier page may have left some actions
  if (document.body.dataset.view === "usage") showUsage();
});
for (const button of document.querySelectorAll("nav button")) button.addEventListener("click", () => show(button.dataset.view));
for (const button of document.querySelectorAll("[data-close]")) button.addEventListener("click", () => button.closest("dialog").close());
byId("download").addEventListener("click", download);
follow();
