// The dialog for one class, which can rename, describe, merge or remove it, or mark it as normal.
//
// Without a class, the same dialog shows the suspects of all classes. examples.js fills it with photos.

import { notifyFailure } from "./class_changes.js";
import { byId, counted, formatPercent, onClick, onSubmit } from "./dom.js";
import { showExamples } from "./examples.js";
import { showLatestOrder } from "./inbox.js";
import { NONE_OF_THESE, model, onModel, onSuspects, suspectCounts } from "./model.js";
import { NameField } from "./names.js";
import { notify } from "./notices.js";
import { changeClass } from "./undo.js";

const dialog = byId("class");
const mergeField = new NameField(byId("merge-into"), { choices: otherNames });
let className = null;

const classRow = () => model.classes.find((row) => row.name === className);

function otherNames() {
  return model.classes.map((row) => row.name).filter((name) => name !== className);
}

/** Return text such as "12 photos · 92 % right". */
export function classSummary(row) {
  let photos = counted(row.images, "photo");
  if (!row.images) photos = row.standing === "draft" ? "No photos yet" : "By name alone";
  const accuracy = row.accuracy != null && `${formatPercent(row.accuracy)} right`;
  return [photos, accuracy, row.is_normal && "normal"].filter(Boolean).join(" · ");
}

/** More photos would not help a class whose photos have wrong labels, so those come first. */
export function adviceFor(row) {
  const count = suspectCounts.get(row.name);
  if (!count) return row.advice;
  const advice = `${counted(count, "photo")} may belong to another class. Check the labels.`;
  const explainsWeakness = row.standing !== "weak" || 2 * count >= row.images * (1 - row.accuracy);
  return explainsWeakness ? advice : `${advice} ${row.advice}`;
}

export function openClass(name) {
  className = name;
  const row = classRow();
  byId("class-title").textContent = name;
  byId("class-name").value = name;
  byId("looks-like").value = row.looks_like ?? "";
  mergeField.setText("");
  byId("description").hidden = !model.reads_names;
  byId("merge").hidden = !otherNames().length;
  byId("remove").hidden = !otherNames().length;
  byId("class-edit").open = !row.images;
  openDialog();
}

export function openSuspects() {
  className = null;
  byId("class-title").textContent = "Photos that may be mislabelled";
  openDialog();
}

function openDialog() {
  byId("class-edit").hidden = className === null;
  showFacts();
  dialog.showModal();
  dialog.scrollTop = 0;
  showExamples(className);
}

function showFacts() {
  const row = classRow();
  let text = "Each of these fits another class better than its own. If its label is right, just leave it.";
  if (row) text = `${classSummary(row)}. ${adviceFor(row) ?? ""}`;
  else if (className !== null) text = "The model no longer has this class.";
  byId("class-facts").textContent = text.trim();
  byId("normal").hidden = !(row?.images && model.can_locate) || row.is_normal || className === NONE_OF_THESE;
}

/** Make a change, close the dialog, and focus the class `nameAfter`. If the change is refused, the dialog stays. */
async function changeAndClose(change, nameAfter = className) {
  const nameBefore = className;
  if (dialog.matches(".changing")) return;
  dialog.classList.add("changing");
  try {
    await changeClass(change);
  } catch (error) {
    notifyFailure(error);
    return;
  } finally {
    dialog.classList.remove("changing");
  }
  showLatestOrder();
  if (!dialog.open || className !== nameBefore) return; // the user has moved on meanwhile
  dialog.close();
  const item = [...document.querySelectorAll(".class")].find((row) => row.dataset.class === nameAfter);
  (item?.querySelector(".about") ?? byId("new-name")).focus();
}

onSubmit("class-form", () => {
  const name = byId("class-name").value.trim();
  const description = byId("looks-like").value.trim();
  const sentences = [];
  if (name !== className) sentences.push(`Renamed ${className} to ${name}.`);
  if (description !== (classRow()?.looks_like ?? "")) {
    sentences.push(description ? `Described ${name}.` : `Removed the description of ${name}.`);
  }
  if (!sentences.length) return;
  const body = { name: className, new_name: name, looks_like: description };
  changeAndClose({ path: "page/edit", body, doing: `Saving ${name}…`, done: sentences.join(" ") }, name);
});
onSubmit("merge", () => {
  const [into] = mergeField.read()?.labels ?? [];
  if (!otherNames().includes(into)) {
    notify("Choose one of the other classes to merge into.", "note");
    return;
  }
  const body = { classes: [className], into };
  changeAndClose(
    { path: "merge", body, doing: `Merging ${className}…`, done: `Merged ${className} into ${into}.` },
    into,
  );
});
onClick("remove", () => {
  const body = { classes: [className] };
  changeAndClose({ path: "remove", body, doing: `Removing ${className}…`, done: `Removed ${className}.` });
});
onClick("mark-normal", () => {
  const done = `Marked ${className} as normal. Add photos, and enlarge one to see where it differs.`;
  changeAndClose({ path: "page/normal", body: { name: className }, doing: "Learning what is normal…", done });
});
onModel(() => dialog.open && showFacts());
onSuspects(() => dialog.open && showFacts());
