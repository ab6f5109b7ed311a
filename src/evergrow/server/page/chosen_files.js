// Photos and folders that the user chooses or drops, up to the point where they are uploaded.
//
// An *item* is an object with a `file`, and with its `path` from the folder that was chosen.

import { requestJson } from "./api.js";
import { byId, counted, onClick, shortList } from "./dom.js";
import { model } from "./model.js";
import { notify } from "./notices.js";
import { upload } from "./uploads.js";

const LABEL_FILE = /\.(csv|tsv|txt|jsonl?|ndjson|xml|xlsx|ya?ml|names)$/i;
const SYSTEM_FILE = /(^|\/)(thumbs\.db|desktop\.ini)$/i;
const MAX_LABEL_FILES = 900;
const MAX_LABEL_FILE_BYTES = 20e6;
const NO_LABELS = { labels: {}, hidden: [], warnings: [] };

let classBeingChosenFor = null;

export function choosePhotosFor(className) {
  classBeingChosenFor = className;
  byId("class-files").click();
}

/** Upload the photos among the items. With `className`, all are taught as that class. */
async function addItems(items, className) {
  const isFolder = items.some(({ path }) => path.includes("/"));
  const labelFiles = className ? [] : items.filter(({ path }) => LABEL_FILE.test(path));
  const folder = isFolder || labelFiles.length ? await readFolder(items, labelFiles) : NO_LABELS;
  const labelOf = ({ path }) => (Object.hasOwn(folder.labels, path) ? folder.labels[path] : null);
  const hasLabels = items.some(labelOf);

  const hidden = new Set(folder.hidden);
  // A text file that was chosen on its own is uploaded, so that the user is told that it is no photo.
  const isLabelFile = (path) => (isFolder || hasLabels) && LABEL_FILE.test(path);
  const photos = items.filter(({ path }) => !hidden.has(path) && !SYSTEM_FILE.test(path) && !isLabelFile(path));
  if (!photos.length) {
    notify("No photos were found. Choose JPEG, PNG, HEIC or other picture files.", "caution");
    return;
  }

  if (className || model.read_only || !(hasLabels || folder.doubt)) {
    upload(photos.map((photo) => ({ ...photo, label: className })));
    return;
  }
  const choice = await askAboutLabels(photos.map(labelOf), folder);
  if (choice) upload(photos.map((photo) => ({ ...photo, label: choice === "teach" ? labelOf(photo) : null })));
}

/** Have the server read the folder as `learn` would. It needs only the paths, and the files that may hold labels. */
async function readFolder(items, labelFiles) {
  const form = new FormData();
  const paths = items.map(({ path }) => path);
  form.append("names", new Blob([paths.join("\n")]), "names");
  const smallFiles = labelFiles.filter(({ file }) => file.size <= MAX_LABEL_FILE_BYTES);
  for (const { file, path } of smallFiles.slice(0, MAX_LABEL_FILES)) form.append("files", file, path);
  try {
    return await requestJson("page/folder", { body: form });
  } catch (error) {
    return { ...NO_LABELS, doubt: error.message };
  }
}

/** Ask whether to use the labels that were found. Return "teach", "sort" (without labels), or "" to cancel. */
function askAboutLabels(labels, { doubt, warnings }) {
  const hasLabels = labels.some(Boolean);
  const advice = "To teach the photos as they are sorted, choose the folder that holds the class folders.";
  const offer = hasLabels ? describeLabels(labels) : advice;
  const summary = doubt ? `${doubt} ${offer}` : offer;
  const firstSentence = (text) => text.split(". ")[0].replace(/\.?$/, ".");
  byId("folders-title").textContent = doubt
    ? "The classes of these photos are unclear"
    : "Are these the right classes?";
  byId("folders-text").textContent = [summary, ...warnings.map(firstSentence)].join("\n");
  byId("folders-teach").hidden = !hasLabels;

  const dialog = byId("folders");
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => resolve(dialog.returnValue);
  });
}

function describeLabels(labels) {
  const found = labels.filter(Boolean);
  const names = [...new Set(found)];
  const classes = `${counted(names.length, "class", "classes")}: ${shortList(names, 8)}`;
  const text = `${counted(found.length, "photo")} can be taught as ${classes}.`;
  const unlabelledCount = labels.length - found.length;
  return unlabelledCount ? `${text} ${counted(unlabelledCount, "other file")} will wait for a label.` : text;
}

// The file inputs

const itemOf = (file) => ({ file, path: file.webkitRelativePath || file.name });

for (const id of ["photo-files", "folder-files", "class-files", "camera-file"]) {
  byId(id).addEventListener("change", ({ target: input }) => {
    const items = [...input.files].map(itemOf);
    input.value = ""; // so that the same files can be chosen again
    addItems(items, id === "class-files" ? classBeingChosenFor : null);
  });
}
onClick("pick-photos", () => byId("photo-files").click());
onClick("pick-folder", () => byId("folder-files").click());

// Drag and drop

/** Return the items in a dropped file or folder. A file that cannot be read gets `file: null`. */
async function itemsUnder(entry, parentPath) {
  const path = parentPath + entry.name;
  if (entry.isFile) {
    const file = await new Promise((resolve) => entry.file(resolve, () => resolve(null)));
    return [{ file, path }];
  }
  const reader = entry.createReader();
  const items = [];
  while (true) {
    // Each call returns only some of the entries.
    const children = await new Promise((resolve, reject) => reader.readEntries(resolve, reject));
    if (!children.length) return items;
    for (const child of children) items.push(...(await itemsUnder(child, `${path}/`)));
  }
}

async function droppedItems(dataTransfer) {
  const dropped = [...dataTransfer.items].filter(({ kind }) => kind === "file");
  const lists = dropped.map((transferItem) => {
    const entry = transferItem.webkitGetAsEntry();
    return entry ? itemsUnder(entry, "") : [itemOf(transferItem.getAsFile())];
  });
  return (await Promise.all(lists)).flat();
}

const isDraggingFiles = (event) => event.dataTransfer.types.includes("Files");
const classItemUnder = (event) => (model.read_only ? null : event.target.closest?.("[data-class]"));

function highlightDrop(isDragging, classItem = null) {
  document.body.classList.toggle("dropping", isDragging);
  for (const item of document.querySelectorAll(".class")) item.classList.toggle("target", item === classItem);
}

addEventListener("dragover", (event) => {
  if (!isDraggingFiles(event)) return;
  event.preventDefault();
  highlightDrop(true, classItemUnder(event));
});
addEventListener("dragleave", (event) => {
  const hasLeftWindow = !event.relatedTarget;
  if (hasLeftWindow) highlightDrop(false);
});
addEventListener("drop", async (event) => {
  if (!isDraggingFiles(event)) return;
  event.preventDefault();
  const className = classItemUnder(event)?.dataset.class;
  highlightDrop(false);
  try {
    addItems(await droppedItems(event.dataTransfer), className);
  } catch (error) {
    notify(`The browser could not read those files: ${error.message}`, "failure");
  }
});
