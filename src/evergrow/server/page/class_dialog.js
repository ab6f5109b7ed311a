// The dialog for one class. It can move or forget the class's photos, and rename, describe, merge or remove the class.

import { requestJson } from "./api.js";
import { baseName, cardAfterKey, createCard, ensureTabStop, isSelected, setSelected, setTabStop } from "./cards.js";
import { changeModel, notifyFailure } from "./class_changes.js";
import { byId, counted, element, formatPercent, onClick, onSubmit } from "./dom.js";
import { showLatestOrder } from "./inbox.js";
import { model, onModel } from "./model.js";
import { NameField } from "./names.js";
import { act, onUndo } from "./undo.js";
import { enlarge } from "./viewer.js";

const PHOTOS_PER_PAGE = 100;

const dialog = byId("class");
const list = byId("examples");
const nameField = new NameField(byId("move-to"));
let className = null;
let latestLoad = 0;

const cards = () => [...list.children];
const classRow = () => model.classes.find((row) => row.name === className);

/** Return text such as "12 photos · 92 % right". */
export function classSummary(row) {
  let photos = counted(row.images, "photo");
  if (!row.images) photos = row.standing === "draft" ? "No photos yet" : "By name alone";
  return row.accuracy == null ? photos : `${photos} · ${formatPercent(row.accuracy)} right`;
}

export function openClass(name) {
  className = name;
  const row = classRow();
  const otherNames = model.classes.map((other) => other.name).filter((other) => other !== name);
  const options = otherNames.map((other) => element("option", { value: other }, other));
  byId("class-title").textContent = name;
  byId("rename-to").value = name;
  byId("looks-like").value = row.looks_like ?? "";
  byId("describe").hidden = !model.reads_names;
  byId("merge-into").replaceChildren(element("option", { value: "" }, "Choose a class"), ...options);
  byId("merge").hidden = !otherNames.length;
  byId("remove").hidden = !otherNames.length;
  byId("class-edit").open = !row.images;
  list.replaceChildren();
  showSummary();
  showSelectionBar();
  dialog.showModal();
  loadPhotos();
}

function showSummary() {
  const row = classRow();
  const text = row ? `${classSummary(row)}. ${row.advice ?? ""}` : "The model no longer has this class.";
  byId("class-facts").textContent = text.trim();
}

// The class's photos

/** Append the next page of photos, or with `restart` replace them all by the first page. */
async function loadPhotos({ restart = false } = {}) {
  latestLoad += 1;
  const thisLoad = latestLoad;
  const query = new URLSearchParams({ class: className, offset: restart ? 0 : cards().length, limit: PHOTOS_PER_PAGE });
  let page;
  try {
    page = await requestJson(`examples?${query}`);
  } catch (error) {
    const isClassGone = error.status === 400; // the summary says so already
    if (!isClassGone) notifyFailure(error);
    return;
  }
  if (thisLoad !== latestLoad) return;
  if (restart) list.replaceChildren();
  list.append(...page.examples.map(exampleCard));
  byId("more-examples").hidden = page.next === null;
  showSelectionBar();
}

function exampleCard({ example: id, name, predicted, has_picture: hasPicture }) {
  const detail = predicted && `looks like ${predicted}`;
  const card = createCard({ id, name, title: baseName(name), detail, hasPicture });
  card.classList.toggle("suspect", Boolean(predicted));
  card.example = { id, name, hasPicture };
  return card;
}

function showSelectionBar() {
  const count = cards().filter(isSelected).length;
  ensureTabStop(cards());
  list.hidden = !cards().length;
  byId("no-pictures").hidden = cards().every((card) => card.example.hasPicture);
  byId("examples-selection").hidden = !count;
  byId("examples-count").textContent = counted(count, "photo");
}

function toggleCard(card) {
  setTabStop(cards(), card);
  if (!model.read_only) setSelected([card], !isSelected(card));
  showSelectionBar();
}

function enlargeCard(card) {
  setTabStop(cards(), card);
  if (card.example.hasPicture) enlarge(card.example.id, card.example.name);
}

async function actOnSelected(kind, options = {}) {
  const selected = cards().filter(isSelected);
  for (const card of selected) card.remove();
  showSelectionBar();
  (cards()[0] ?? byId("class-title")).focus();
  const photoIds = selected.map((card) => card.example.id);
  const isAccepted = await act(kind, photoIds, options);
  const stayInClass = options.labels?.[0] === className;
  if (!isAccepted || stayInClass) loadPhotos({ restart: true });
}

list.addEventListener("click", ({ target }) => {
  const card = target.closest(".photo");
  if (!card) return;
  if (target.matches(".enlarge")) enlargeCard(card);
  else toggleCard(card);
});
list.addEventListener("keydown", (event) => {
  const nextCard = cardAfterKey(event.key, event.target, cards());
  if (nextCard) nextCard.focus();
  else if (event.key === " ") toggleCard(event.target);
  else if (event.key.toLowerCase() === "e") enlargeCard(event.target);
  else return;
  event.preventDefault();
});
onSubmit("examples-selection", () => {
  if (nameField.read()) actOnSelected("teach", nameField.take());
});
onClick("forget", () => actOnSelected("forget"));
onClick("more-examples", loadPhotos);
onUndo(async (entry, isComplete) => {
  await isComplete;
  if (dialog.open) loadPhotos({ restart: true });
});
onModel(() => {
  if (!dialog.open) return;
  showSummary();
  const hasLoadedMore = cards().length >= PHOTOS_PER_PAGE;
  const isUserBusy = cards().some(isSelected) || hasLoadedMore || list.contains(document.activeElement);
  if (!isUserBusy) loadPhotos({ restart: true });
});

// Changes to the class itself

/** Make a change, close the dialog, and focus the class `nameAfter`. If the change is refused, the dialog stays. */
async function changeAndClose(path, body, doneMessage, nameAfter = className) {
  try {
    await changeModel(path, body, doneMessage);
  } catch (error) {
    notifyFailure(error);
    return;
  }
  dialog.close();
  showLatestOrder();
  const item = [...document.querySelectorAll(".class")].find((row) => row.dataset.class === nameAfter);
  (item?.querySelector(".about") ?? byId("new-name")).focus();
}

onSubmit("rename", () => {
  const name = byId("rename-to").value.trim();
  if (name === className) return;
  changeAndClose("rename", { old: className, new: name }, `Renamed ${className} to ${name}.`, name);
});
onSubmit("describe", () => {
  const description = byId("looks-like").value.trim();
  const message = description ? `Described ${className}.` : `Removed the description of ${className}.`;
  changeAndClose("page/describe", { name: className, looks_like: description }, message);
});
onSubmit("merge", () => {
  const into = byId("merge-into").value;
  changeAndClose("merge", { classes: [className], into }, `Merged ${className} into ${into}.`, into);
});
onClick("remove", () => changeAndClose("remove", { classes: [className] }, `Removed ${className}.`));
