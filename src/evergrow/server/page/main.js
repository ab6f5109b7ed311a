// The page's frame: its heading, its views on a narrow screen, and the download.

import { send } from "./api.js";
import "./camera.js";
import "./classes.js";
import { byId, counted, element, percent } from "./dom.js";
import "./grid.js";
import "./history.js";
import { follow, model, onModel } from "./model.js";
import { notify } from "./notices.js";

function show(view) {
  document.body.dataset.view = view;
  for (const button of document.querySelectorAll("nav button")) button.ariaCurrent = button.dataset.view === view ? "page" : null;
}

async function download() {
  try {
    const file = await (await send("download")).blob();
    const href = URL.createObjectURL(file);
    element("a", { href, download: `${model.name}.${file.type === "application/zip" ? "zip" : "onnx"}` }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
  } catch (error) {
    notify(error.message, "failure");
  }
}

onModel(() => {
  const photos = model.classes.reduce((sum, row) => sum + row.images, 0);
  const facts = model.classes.length ? [counted(model.classes.length, "class", "classes"), counted(photos, "photo")] : ["Nothing learned yet"];
  if (model.estimated_accuracy !== null) facts.push(`about ${percent(model.estimated_accuracy)} right`);
  if (model.read_only) facts.push("read-only");
  document.title = `${model.name} · evergrow`;
  byId("name").textContent = model.name;
  byId("summary").textContent = facts.join(" · ");
  byId("download").hidden = !model.classes.length;
  document.body.classList.toggle("read-only", model.read_only);
  document.body.classList.remove("loading");
});
for (const button of document.querySelectorAll("nav button")) button.addEventListener("click", () => show(button.dataset.view));
for (const button of document.querySelectorAll("[data-close]")) button.addEventListener("click", () => button.closest("dialog").close());
byId("first-class").addEventListener("click", () => (show("classes"), byId("new-name").focus()));
byId("download").addEventListener("click", download);
follow();
