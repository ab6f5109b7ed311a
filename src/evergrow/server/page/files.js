// Photos and folders that are chosen or dropped.

import { byId, counted, some } from "./dom.js";
import { addPhotos, photoOf, teach } from "./inbox.js";
import { model, spelled } from "./model.js";
import { notify } from "./notices.js";

const PHOTO = /\.(jpe?g|jfif|png|webp|gif|bmp|tiff?|heic|heif|avif)$/i;
let picking = null; // the class whose photos are being chosen

export function pickFor(name) {
  picking = name;
  byId("class-files").click();
}

/** Each of `found` is a file, with the names of the folders that lead to it. */
async function take(found, label) {
  const isHidden = (name) => name.startsWith(".") || name === "__MACOSX" || name === "@eaDir";
  const usable = found.filter(({ file, folders }) => (file.type.startsWith("image/") || PHOTO.test(file.name)) && ![...folders, file.name].some(isHidden));
  if (!usable.length) return notify("There are no photos in that. Choose JPEG, PNG, HEIC or other picture files.", "caution");
  const files = usable.map(({ file }) => file);
  let labels = label ? files.map(() => label) : null;
  if (!labels && !model.read_only) {
    const names = folderClasses(usable);
    const choice = names ? await askAbout(names) : "sort";
    if (!choice) return;
    if (choice === "teach") labels = names;
  }
  if (labels) teach(files.map(photoOf), labels);
  else addPhotos(files);
}

/** Gives each photo's class by the first level at which the folders differ, or null if some photo lies in none. */
function folderClasses(found) {
  const level = found[0].folders.findIndex((name, depth) => found.some(({ folders }) => folders[depth] !== name));
  const names = found.map(({ folders }) => (level < 0 ? (folders.length === found[0].folders.length ? folders.at(-1) : null) : folders[level]));
  return names.every(Boolean) ? names.map(spelled) : null;
}

function askAbout(names) {
  const classes = [...new Set(names)];
  const whose = classes.length === 1 ? "the class" : "a class for each folder:";
  byId("folders-text").textContent = `It can learn ${counted(names.length, "photo")} as ${whose} ${some(classes, 6)}.`;
  byId("folders").returnValue = "";
  byId("folders").showModal();
  return new Promise((resolve) => (byId("folders").onclose = () => resolve(byId("folders").returnValue)));
}

async function filesUnder(entry, folders) {
  if (entry.isFile) return [{ file: await new Promise((resolve, reject) => entry.file(resolve, reject)), folders }];
  const reader = entry.createReader();
  const found = [];
  for (let part; (part = await new Promise((resolve, reject) => reader.readEntries(resolve, reject))).length; ) {
    for (const inner of part) found.push(...(await filesUnder(inner, [...folders, entry.name])));
  }
  return found;
}

function markTarget(event) {
  const target = model.read_only ? null : event?.target.closest?.("[data-class]");
  for (const row of document.querySelectorAll(".class")) row.classList.toggle("target", row === target);
  document.body.classList.toggle("dropping", Boolean(event));
  return target?.dataset.class;
}

for (const id of ["photo-files", "folder-files", "class-files", "camera-file"]) {
  byId(id).addEventListener("change", ({ target }) => {
    const found = [...target.files].map((file) => ({ file, folders: file.webkitRelativePath.split("/").slice(0, -1) }));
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
  const reads = items.map((item) => (item.webkitGetAsEntry() ? filesUnder(item.webkitGetAsEntry(), []) : [{ file: item.getAsFile(), folders: [] }]));
  try {
    take((await Promise.all(reads)).flat(), label);
  } catch (error) {
    notify(`The browser could not read that: ${error.message}`, "failure");
  }
});
