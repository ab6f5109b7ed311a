// Photos and folders that are chosen or dropped.

import { ask } from "./api.js";
import { byId, counted, some } from "./dom.js";
import { model } from "./model.js";
import { notify } from "./notices.js";
import { upload } from "./uploading.js";

const LABELS = /\.(csv|tsv|txt|jsonl?|ndjson|xml|xlsx|ya?ml|names)$/i;
const OF_THE_SYSTEM = /(^|\/)(thumbs\.db|desktop\.ini)$/i;
const MOST_LABEL_FILES = 900;
const MOST_LABEL_BYTES = 20e6;
let picking = null; // the class whose photos are being chosen

export function pickFor(name) {
  picking = name;
  byId("class-files").click();
}

/** Each of `found` is a `file`, with its `path` from the folder that was chosen. */
async function take(found, label) {
  let reading = { labels: {}, hidden: [], warnings: [] };
  const texts = found.filter(({ path }) => LABELS.test(path));
  const isFolder = found.some(({ path }) => path.includes("/"));
  if (isFolder || (texts.length && !label)) reading = await read(found, label ? [] : texts);
  const hidden = new Set(reading.hidden);
  const labelOf = ({ path }) => (Object.hasOwn(reading.labels, path) ? reading.labels[path] : null);
  const hasLabels = found.some(labelOf);
  const photos = found.filter(({ path }) => !(hidden.has(path) || OF_THE_SYSTEM.test(path) || ((isFolder || hasLabels) && LABELS.test(path))));
  if (!photos.length) return notify("There are no photos in that. Choose JPEG, PNG, HEIC or other picture files.", "caution");
  let choice = "sort";
  if (!label && !model.read_only && (hasLabels || reading.doubt)) choice = await askAbout(photos.map(labelOf), reading);
  if (choice) upload(photos.map((each) => ({ ...each, label: label || (choice === "teach" ? labelOf(each) : null) })));
}

/** The server reads the folder as the command would, from the names of its files and the files of labels. */
async function read(found, texts) {
  const form = new FormData();
  form.append("names", new Blob([found.map(({ path }) => path).join("\n")]), "names");
  for (const { file, path } of texts.filter((each) => each.file.size <= MOST_LABEL_BYTES).slice(0, MOST_LABEL_FILES)) form.append("files", file, path);
  return ask("page/folder", { body: form }).catch((error) => ({ labels: {}, hidden: [], warnings: [], doubt: error.message }));
}

function askAbout(labels, { doubt, warnings }) {
  const classes = [...new Set(labels)].filter(Boolean);
  const loose = labels.filter((label) => !label).length;
  const text = doubt
    ? `${doubt} To teach it as it is sorted, choose the folder that holds the class folders.`
    : `${counted(labels.length - loose, "photo")} can be taught as ${counted(classes.length, "class", "classes")}: ${some(classes, 8)}.${loose ? ` ${counted(loose, "other file")} will wait for an answer.` : ""}`;
  byId("folders-title").textContent = doubt ? "The classes of these photos are unclear" : "Are these the right classes?";
  byId("folders-text").textContent = [text, ...warnings.map((each) => each.split(". ")[0].replace(/\.?$/, "."))].join("\n");
  byId("folders-teach").hidden = Boolean(doubt);
  byId("folders").returnValue = "";
  byId("folders").showModal();
  return new Promise((resolve) => (byId("folders").onclose = () => resolve(byId("folders").returnValue)));
}

async function filesUnder(entry, folder) {
  const path = folder + entry.name;
  if (entry.isFile) return [{ file: await new Promise((resolve) => entry.file(resolve, () => resolve(null))), path }];
  const reader = entry.createReader();
  const found = [];
  for (let part; (part = await new Promise((resolve, reject) => reader.readEntries(resolve, reject))).length; ) {
    for (const inner of part) found.push(...(await filesUnder(inner, `${path}/`)));
  }
  return found;
}

function markTarget(event) {
  const target = model.read_only ? null : event?.target.closest?.("[data-class]");
  for (const row of document.querySelectorAll(".class")) row.classList.toggle("target", row === target);
  document.body.classList.toggle("dropping", Boolean(event));
  return target?.dataset.class;
}

const chosen = (file) => ({ file, path: file.webkitRelativePath || file.name });

for (const id of ["photo-files", "folder-files", "class-files", "camera-file"]) {
  byId(id).addEventListener("change", ({ target }) => {
    const found = [...target.files].map(chosen);
    target.value = "";
    take(found, id === "class-files" && picking);
  });
}
byId("pick-photos").addEventListener("click", () => byId("photo-files").click());
byId("pick-folder").addEventListener("click", () => byId("folder-files").click());
addEventListener("dragover", (event) => event.dataTransfer.types.includes("Files") && (event.preventDefault(), markTarget(event)));
addEventListener("dragleave", (event) => event.relatedTarget || markTarget(null));
addEventListener("drop", async (event) => {
  if (!event.dataTransfer.types.includes("Files")) return;
  event.preventDefault();
  const label = markTarget(event);
  markTarget(null);
  const items = [...event.dataTransfer.items].filter((item) => item.kind === "file");
  const reads = items.map((item) => (item.webkitGetAsEntry() ? filesUnder(item.webkitGetAsEntry(), "") : [chosen(item.getAsFile())]));
  try {
    take((await Promise.all(reads)).flat(), label);
  } catch (error) {
    notify(`The browser could not read that: ${error.message}`, "failure");
  }
});
