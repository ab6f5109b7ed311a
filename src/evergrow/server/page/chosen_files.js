// Photos and folders that the user chooses or drops, up to the point where they are uploaded.
//
// An *item* is an object with a `file`, and with its `path` from the folder that was chosen.

import { whileWorking } from "./activity.js";
import { requestJson } from "./api.js";
import { byId, counted, onClick, shortList } from "./dom.js";
import { model } from "./model.js";
import { notify } from "./notices.js";
import { upload } from "./uploads.js";

const MAX_LABEL_BYTES = 150e6;
/** This much of a file shows whether it is an image. */
const SIGNATURE_BYTES = 16;

let classBeingChosenFor = null;
let previousChoice = Promise.resolve();

export function choosePhotosFor(className) {
  classBeingChosenFor = className;
  byId("class-files").click();
}

/** There is one dialog for questions, so each choice of files waits until the one before it has been answered. */
function addItems(items, className) {
  previousChoice = previousChoice
    .then(() => askAndUpload(items, className))
    .catch((error) => notify(`Those files were not added. ${error.message}`, "failure"));
}

/** Upload the photos among the items. With `className`, all are taught as that class, unless they have labels. */
async function askAndUpload(items, className) {
  const isFolder = items.some(({ path }) => path.includes("/"));
  if (!isFolder && (className || !items.some(mayHoldLabels))) {
    upload(items.map((item) => ({ ...item, label: className })));
    return;
  }
  const reading = await whileWorking("Reading the folder…", () => readFolder(items));
  const itemsByPath = new Map(items.map((item) => [item.path, item]));
  const photos = reading.photos.map(([path, label]) => ({ ...itemsByPath.get(path), label }));
  if (!photos.length) {
    const causes = reading.warnings.length ? reading.warnings : ["Choose JPEG, PNG, HEIC or other picture files."];
    notify(["No photos were found.", ...causes].join(" "), "caution");
    return;
  }

  const hasOtherLabels = photos.some(({ label }) => label && label !== className);
  const needsQuestion = !model.read_only && (hasOtherLabels || reading.doubt);
  if (!needsQuestion && reading.warnings.length) notify(reading.warnings.join("\n"), "caution");
  const choice = needsQuestion ? await askAboutLabels(photos, reading, className) : "other";
  if (choice === "teach") upload(photos);
  if (choice === "other") upload(photos.map((photo) => ({ ...photo, label: className })));
}

function mayHoldLabels({ path }) {
  return model.label_suffixes.some((suffix) => path.toLowerCase().endsWith(suffix));
}

/** Have the server read the folder as `learn` would. server/chosen_folder.py says what it needs of each file. */
async function readFolder(items) {
  const labelBytes = items.filter(mayHoldLabels).reduce((sum, { file }) => sum + (file?.size ?? 0), 0);
  if (labelBytes > MAX_LABEL_BYTES) {
    throw new Error("The files that may hold labels have more than 150 MB. Use the command `evergrow learn`.");
  }
  const contents = [];
  for (const item of items) {
    const isPhoto = item.file?.type === "image/jpeg" || item.file?.type === "image/png";
    const part = mayHoldLabels(item) ? item.file : !isPhoto && item.file?.slice(0, SIGNATURE_BYTES);
    contents.push(part ? await part.arrayBuffer() : new ArrayBuffer(0));
  }
  const sizes = items.map(({ path }, index) => [path, contents[index].byteLength]);
  const form = new FormData();
  form.append("files", new Blob([JSON.stringify(sizes)]), "files");
  form.append("contents", new Blob(contents), "contents");
  return requestJson("page/folder", { body: form });
}

/**
 * Ask whether to use the labels that were found.
 *
 * Return "teach" to use them, "other" to use `className` or no label instead, or "" to cancel.
 */
function askAboutLabels(photos, { doubt, warnings }, className) {
  const labels = photos.map(({ label }) => label);
  const hasLabels = labels.some(Boolean);
  const advice = "To teach the photos as they are sorted, choose the folder that holds the class folders.";
  const offer = hasLabels ? describeLabels(labels) : advice;
  byId("folders-title").textContent = doubt
    ? "The classes of these photos are unclear"
    : "Are these the right classes?";
  byId("folders-text").textContent = [doubt, offer, ...warnings].filter(Boolean).join("\n");
  byId("folders-other").textContent = className ? `Teach all as ${className}` : "Add them without labels";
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
  return unlabelledCount ? `${text} ${counted(unlabelledCount, "other photo")} will wait for a label.` : text;
}

// The file inputs

const itemOf = (file) => ({ file, path: file.webkitRelativePath || file.name });

for (const id of ["photo-files", "folder-files", "class-files", "camera-file"]) {
  byId(id).addEventListener("change", ({ target: input }) => {
    const items = [...input.files].map(itemOf);
    input.value = ""; // so that the same files can be chosen again
    if (items.length) addItems(items, id === "class-files" ? classBeingChosenFor : null);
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
