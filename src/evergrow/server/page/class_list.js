// The list of classes, and the form that adds a class by its name.

import { request } from "./api.js";
import { choosePhotosFor } from "./chosen_files.js";
import { notifyFailure } from "./class_changes.js";
import { adviceFor, classSummary, openClass, openSuspects } from "./class_dialog.js";
import { digitNames } from "./digits.js";
import { byId, counted, element, formatNumber, onClick, onSubmit, replaceItems } from "./dom.js";
import { unfreezeOrder } from "./inbox.js";
import { model, onModel, onSuspects, refresh, suspectCounts } from "./model.js";
import { existingClass, searchFilter } from "./names.js";
import { notify } from "./notices.js";
import { changeClass } from "./undo.js";

const MIN_CLASSES_FOR_SEARCH = 13;
const MAX_CLASSES_SHOWN = 100;
const DRAFT_FIELDS = { images: 0, standing: "draft", advice: "The model can only learn this class from photos." };

function showClasses() {
  const rows = [...model.classes, ...model.drafts.map((name) => ({ name, ...DRAFT_FIELDS }))];
  const isLong = rows.length >= MIN_CLASSES_FOR_SEARCH;
  const matches = searchFilter(isLong ? byId("class-filter").value : "");
  const found = rows.filter(({ name }) => matches(name));
  if (isLong) found.sort((first, second) => sortKey(first) - sortKey(second));
  replaceItems(byId("class-list"), found.slice(0, MAX_CLASSES_SHOWN).map(classItem));

  let footer = "";
  if (found.length > MAX_CLASSES_SHOWN) {
    footer = `Type above to find the other ${formatNumber(found.length - MAX_CLASSES_SHOWN)}.`;
  } else if (isLong && !found.length) {
    footer = "No class has that in its name.";
  }
  byId("more-classes").textContent = footer;
  byId("class-filter").hidden = !isLong;
  byId("no-classes").hidden = rows.length > 0;

  const suspectCount = rows.reduce((sum, { name }) => sum + (suspectCounts.get(name) ?? 0), 0);
  byId("suspects").hidden = !suspectCount;
  byId("suspects").textContent = `Check ${counted(suspectCount, "suspect photo")}`;
}

/** In a long list, the classes that need attention come first: the weakest, and then those with suspect photos. */
function sortKey(row) {
  if (row.standing === "weak") return row.accuracy;
  return suspectCounts.has(row.name) ? 1 : 2;
}

function classItem(row) {
  const { name } = row;
  const isDraft = row.standing === "draft";
  const line = element("div", { class: "row" });

  const digit = digitNames().indexOf(name) + 1;
  if (digit) {
    const title = `Press ${digit} on a photo to give it this class`;
    line.append(element("kbd", { class: "changes", title }, String(digit)));
  }
  const about = [element("b", {}, name), element("span", { class: "quiet" }, classSummary(row))];
  if (isDraft) {
    line.append(element("div", { class: "about" }, ...about));
  } else {
    const title = `Open ${name}`;
    const onclick = () => openClass(name);
    line.append(element("button", { class: "about", "data-key": title, title, onclick }, ...about));
  }
  line.append(smallButton("Teach", `Teach photos of ${name}`, () => choosePhotosFor(name)));
  if (isDraft) line.append(smallButton("Remove", `Remove ${name}`, () => setDraft(name, false).catch(notifyFailure)));

  const advice = adviceFor(row) && row.standing !== "named" && element("p", { class: "advice" }, adviceFor(row));
  const standing = suspectCounts.has(name) ? "weak" : row.standing;
  return element("li", { class: `class card ${standing}`, "data-class": name }, line, advice);
}

function smallButton(text, label, onclick) {
  return element(
    "button",
    { class: "plain changes", "aria-label": label, title: label, "data-key": label, onclick },
    text,
  );
}

async function setDraft(name, keep) {
  await request("page/drafts", { body: { name, keep } });
  await refresh();
}

/** A class that the model cannot learn from its name alone becomes a draft, which waits for photos. */
async function addClass(name) {
  try {
    await changeClass({ path: "add", body: { classes: [name] }, doing: `Adding ${name}…`, done: `Added ${name}.` });
  } catch (error) {
    if (!error.needsPhotos) throw error;
    await setDraft(name, true);
    notify(`Teach it some photos of ${name}. The name alone is not enough.`);
  }
}

onSubmit("new-class", async () => {
  const input = byId("new-name");
  const name = input.value.trim();
  input.value = "";
  if (existingClass(name)) {
    notify(`The model has a class named ${existingClass(name)} already.`);
    return;
  }
  try {
    await addClass(name);
    unfreezeOrder();
  } catch (error) {
    input.value ||= name; // unless the user has started to type another name
    notifyFailure(error);
  }
});
byId("class-filter").addEventListener("input", showClasses);
onClick("suspects", openSuspects);
onModel(showClasses);
onSuspects(showClasses);
