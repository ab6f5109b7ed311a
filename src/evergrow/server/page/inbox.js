// The inbox: the photos that wait for a label, in the groups that the server has sorted them into.
//
// The server sorts them again after every label. Photos must not move while someone works with them, so the page takes
// up a new order only after loading, after adding photos, and when a group is finished. At other times it shows a
// button that offers the new order.

import { allActionsSent, newId, pendingActions } from "./actions.js";
import { requestJson } from "./api.js";
import { ensureTabStop, guessOf, inboxCard, isSelected, setSelected, setTabStop } from "./cards.js";
import { byId, counted, element, formatNumber, onClick } from "./dom.js";
import { classNames, model, onModel, onStatus, pollNow, status } from "./model.js";
import { NameField } from "./names.js";
import { notify } from "./notices.js";
import { REACTION_MILLISECONDS } from "./stray_input.js";
import { act, onRedo, onUndo } from "./undo.js";
import { openViewer } from "./viewer.js";

const PHOTOS_PER_PAGE = 200;
const GROUP_KINDS = {
  suggested: { title: "Worth labelling", hint: "These teach the model the most, so label them first." },
  failed: { title: "Not learned" },
  found: { title: "Objects found", hint: "Enlarge a photo to correct its boxes, and to teach them." },
  alike: { title: "Unknown, and alike", hint: "Is this a new class?" },
  unknown: { title: "Unknown", hint: "Select photos, and say what they show." },
  doubtful: { title: "Doubtful", hint: "Confirm or correct these guesses." },
  sure: { title: "Sure", hint: "The least sure come first." },
  unguessed: { title: "No guess yet", hint: "You can label these without waiting." },
  taught: { title: "Taught already", hint: "Choose another class to move a photo." },
  aside: { title: "Put aside", hint: "These stay until you delete them." },
  back: { title: "Brought back" },
};
const KINDS_WITH_BUTTON = ["alike", "sure", "doubtful", "failed"];

/** The version of the server's order that the page has last shown or offered. */
export let handledVersion = null;

const listeners = [];
let photoLimit = PHOTOS_PER_PAGE;
const expandedGroups = []; // the key of a group, once for each time that more of its photos were asked for
let mayReorder = true;
let reorderedAt = -Infinity;
let interactionCount = 0; // an order that was requested before the latest interaction is outdated
let runningUploads = 0;
let isFetching = false;

export const cards = () => [...byId("groups").querySelectorAll(".photo")];
export const selectedCards = () => cards().filter(isSelected);
export const cardWithId = (id) => cards().find((card) => card.photo.id === id);
export const isAside = (card) => Boolean(card.closest(".aside"));
export const onCardsChanged = (listener) => listeners.push(listener);

const sections = () => [...byId("groups").children];
const cardsOf = (section) => [...section.list.children];
const nameInputs = () => [...byId("photos").querySelectorAll("input")];

// When the order may change

/** Return whether the photos have moved so recently that a key or click must have been meant for the old order. */
export const hasJustReordered = () => performance.now() - reorderedAt < REACTION_MILLISECONDS;

function freezeOrder() {
  mayReorder = false;
  interactionCount += 1;
}

export function unfreezeOrder() {
  mayReorder = true;
  interactionCount += 1;
  handledVersion = null;
  pollNow();
}

/** Drop the selection and any typed names, and show the server's latest order. */
export function showLatestOrder() {
  setSelected(selectedCards(), false);
  for (const input of nameInputs()) input.value = "";
  cardsChanged();
  unfreezeOrder();
}

/** While the promise `upload` is pending, the order follows the arriving photos, until someone works with them. */
export async function followUpload(upload) {
  runningUploads += 1;
  unfreezeOrder();
  try {
    await upload;
  } finally {
    runningUploads -= 1;
  }
  interactionCount += 1;
}

function isUserBusy() {
  const isTyping = nameInputs().some((input) => input.value);
  return selectedCards().length > 0 || isTyping || Boolean(document.querySelector("dialog[open]"));
}

function fetchOrder() {
  const query = new URLSearchParams([["photos", photoLimit], ...expandedGroups.map((key) => ["more", key])]);
  return requestJson(`page/groups?${query}`);
}

/** Fetch the server's order if it is new, and either show it or offer it. */
async function updateOrder() {
  if (isFetching || status.version === handledVersion) return;
  const interactionsBefore = interactionCount;
  isFetching = true;
  const order = await fetchOrder().catch(() => null);
  isFetching = false;
  if (!order || interactionCount !== interactionsBefore || pendingActions().length) return;

  const differs = layoutOf(order.groups) !== layoutOf(shownGroups());
  const isEmpty = !byId("groups").querySelector(".group:not(.aside)");
  const mayShow = (mayReorder || isEmpty) && !isUserBusy();
  const guessesWillChange = !order.is_settled && status.to_learn > 0;
  if (mayShow && differs && (isEmpty || !guessesWillChange)) showOrder(order);

  const isStillChanging = runningUploads > 0 || !order.is_settled;
  if (mayShow && isStillChanging) return; // the next poll fetches the order again
  const isPostponed = mayReorder && isUserBusy();
  if (!isPostponed) handledVersion = order.version;
  byId("reorder").hidden = mayShow || !differs;
  if (mayShow) mayReorder = false;
}

/** Return a string that is equal for two lists of groups if they show the same photos with the same guesses. */
function layoutOf(groups) {
  const layout = groups.map(({ kind, photos }) => [
    kind,
    photos.map((photo) => [photo.id, guessOf(photo), photo.boxes.length]),
  ]);
  return JSON.stringify(layout);
}

function shownGroups() {
  return sections().map((section) => ({ kind: section.kind, photos: cardsOf(section).map((card) => card.photo) }));
}

// Showing the groups

/** Replace all groups. The view stays where it is, and so do the selection and the focus as far as possible. */
function showOrder(order) {
  const focused = document.activeElement;
  const hadFocus = focused.closest("#groups, #reorder, #more");
  const selectedIds = selectedCards().map((card) => card.photo.id);
  const restorePlace = rememberPlace();
  if (cards().length) reorderedAt = performance.now();
  byId("groups").replaceChildren(...order.groups.map(createSection));
  byId("many-unknown").hidden = !order.many_unknown;
  byId("more").hidden = !order.more;
  byId("more").textContent = `Show ${counted(order.more, "more group")}`;
  byId("reorder").hidden = true;
  setSelected(selectedIds.map(cardWithId).filter(Boolean), true);
  cardsChanged();
  restorePlace();
  if (!hadFocus) return;
  const sameCard = cardWithId(focused.photo?.id);
  if (focused.matches("input")) focusNameInput();
  else focusCard(sameCard && isInView(sameCard) ? sameCard : (cards().find(isInView) ?? cards().at(-1)), false);
}

/** Return whether the middle of a card is on the screen, and not hidden under the tabs or the messages. */
export function isInView(card) {
  const { left, right, top, bottom } = card.getBoundingClientRect();
  const topElement = document.elementFromPoint((left + right) / 2, (top + bottom) / 2);
  return topElement?.closest(".photo") === card;
}

/** Return a function that scrolls the first visible photo back to where it is now, if it stays in its group. */
function rememberPlace() {
  const scrollBefore = scrollY;
  const anchor = cards().find(isInView);
  const topBefore = anchor?.getBoundingClientRect().top;
  const groupKey = anchor?.closest(".group").key;
  const isAtStart = anchor === cards()[0];
  return () => {
    const card = anchor && !isAtStart && cardWithId(anchor.photo.id);
    if (card && card.closest(".group").key === groupKey) scrollBy(0, card.getBoundingClientRect().top - topBefore);
    else scrollTo(0, scrollBefore);
  };
}

/** Call `askForMore`, which raises one of the limits, and show the order that results. */
async function showMore(askForMore) {
  askForMore();
  freezeOrder();
  const interactionsBefore = interactionCount;
  try {
    await allActionsSent();
    const order = await fetchOrder();
    if (interactionCount === interactionsBefore) showOrder(order);
  } catch (error) {
    notify(error.message, "failure");
  }
}

/** Create the element for a group. Its parts and facts are stored as properties of that element. */
function createSection(group) {
  const { title, hint = group.photos[0]?.error } = GROUP_KINDS[group.kind];
  const heading = element("h3", { id: `group-${newId()}` });
  const head = element(
    "form",
    { class: "row head" },
    heading,
    element("p", { class: "quiet hint changes" }, hint),
    element("button", { class: "plain select-all", type: "button", "aria-describedby": heading.id }, "Select all"),
  );
  const list = element(
    "div",
    { class: "grid", role: "listbox", "aria-multiselectable": "true", "aria-labelledby": heading.id },
    ...group.photos.map(inboxCard),
  );
  const section = element("section", { class: `group ${group.kind}` }, head, list);
  if (group.total > group.photos.length) {
    const onclick = () => showMore(() => expandedGroups.push(group.key));
    section.append(element("button", { class: "more", "aria-describedby": heading.id, onclick }, "Show more of these"));
  }
  section.key = group.key;
  section.kind = group.kind;
  section.name = group.label ?? title;
  section.hiddenCount = group.total - group.photos.length;
  section.heading = heading;
  section.list = list;
  const canBeLabelled = group.kind === "alike" || group.photos.some(guessOf);
  if (!model.read_only && KINDS_WITH_BUTTON.includes(group.kind) && canBeLabelled) addGroupButton(section, head);
  return section;
}

/** Add the button that labels a whole group. A group of unknown photos also gets a field for its name. */
function addGroupButton(section, form) {
  let input = null;
  if (section.kind === "alike") {
    const texts = { "aria-label": "Class of this group", placeholder: "Name this group" };
    input = element("input", { ...texts, maxlength: 200, autocomplete: "off", required: "" });
  }
  const style = section.kind === "doubtful" ? "" : "primary";
  section.button = element("button", { class: style, "aria-describedby": section.heading.id });
  form.append(element("span", { class: "row whole" }, input, section.button));
  const nameField = input && new NameField(input);

  form.addEventListener("submit", (event) => {
    event.preventDefault();
    if (hasJustReordered()) return;
    if (!nameField) {
      confirmGuesses(cardsOf(section));
      return;
    }
    const fields = nameField.take();
    if (fields) teach(cardsOf(section), { ...fields, only_waiting: true });
    focusNameInput();
  });
}

/** Update everything that depends on the cards or on the selection. */
export function cardsChanged() {
  const hasSelection = selectedCards().length > 0;
  for (const section of sections()) {
    const count = cardsOf(section).length;
    if (!count) {
      section.remove();
      continue;
    }
    const total = section.hiddenCount ? ` of ${formatNumber(count + section.hiddenCount)}` : "";
    section.heading.textContent = `${section.name} · ${count}${total}`;
    section.querySelector(".select-all").textContent = cardsOf(section).every(isSelected) ? "Deselect" : "Select all";
    if (section.button) {
      const verb = section.kind === "alike" ? "Teach" : "Confirm";
      section.button.textContent = count === 1 ? `${verb} it` : `${verb} these ${count}`;
      section.querySelector(".whole").inert = hasSelection;
    }
  }
  ensureTabStop(cards());
  showCountAndHelp();
  for (const listener of listeners) listener();
}

function showCountAndHelp() {
  const hasClasses = classNames().length > 0;
  const hasCards = cards().length > 0;
  byId("photo-count").textContent = status.waiting ? formatNumber(status.waiting) : "";
  byId("empty").hidden = hasCards || status.waiting > 0;
  byId("keys").hidden = !hasCards || model.read_only;
  if (!hasCards) byId("many-unknown").hidden = true;
  byId("empty-title").textContent = hasClasses
    ? "Add photos to see the model's guesses"
    : "Teach it to recognise your photos";
  byId("first-steps").hidden = hasClasses;
  byId("finding-steps").hidden = hasClasses || !model.can_locate;
}

export function focusCard(card, scrollsToIt = true) {
  setTabStop(cards(), card);
  (card ?? byId("photos")).focus({ preventScroll: true });
  if (scrollsToIt) card?.scrollIntoView({ block: "nearest" });
}

/** Someone who is naming groups keeps typing, and on a card those letters would be shortcuts. */
function focusNameInput() {
  const inputs = nameInputs();
  const input = inputs.find((candidate) => candidate.getBoundingClientRect().top > 0) ?? inputs[0];
  if (input) input.focus();
  else byId("photos").focus({ preventScroll: true });
}

// Acting on cards

export function confirmGuesses(chosenCards) {
  const guessedCards = chosenCards.filter((card) => guessOf(card.photo));
  const photos = guessedCards.map((card) => card.photo);
  // A label that could not be learned may name a class that does not exist yet.
  const mayBeNew = photos.some((photo) => photo.error);
  teach(guessedCards, { labels: photos.map(guessOf), may_be_new: mayBeNew, only_waiting: true });
}

export function teach(chosenCards, fields) {
  if (fields && !model.read_only) actOnCards(chosenCards, { kind: "teach", ...fields });
}

/** The cards disappear immediately. They return if the server refuses the action, or if it is undone. */
export async function actOnCards(chosenCards, action) {
  if (!chosenCards.length) return;
  const positions = takeAway(chosenCards);
  const isAccepted = await act({ ...action, photos: positions.map(({ photo }) => photo.id) }, { back: positions });
  if (!isAccepted) restoreCards(positions);
  handledVersion = null;
}

/** Enlarge one of some waiting photos. They need not have cards. */
export function enlarge(photos, index) {
  const actOnPhoto = (action) => {
    const card = cardWithId(action.photos[0]);
    return card ? actOnCards([card], action) : act(action);
  };
  const focus = (id) => focusCard(cardWithId(id) ?? cards().find((card) => card.tabIndex === 0));
  openViewer(photos, index, { act: actOnPhoto, focus, isInbox: true });
}

/** Remove cards, and return where they were. The focus moves to the card that takes their place. */
function takeAway(chosenCards) {
  const positions = chosenCards.map((card) => {
    const section = card.closest(".group");
    return { photo: card.photo, group: section.heading.id, place: cardsOf(section).indexOf(card) };
  });
  const affectedSections = chosenCards.map((card) => card.closest(".group"));
  const firstIndex = cards().indexOf(chosenCards[0]);

  for (const card of chosenCards) card.remove();
  freezeOrder();
  const isGroupFinished = affectedSections.some((section) => !cardsOf(section).length || section.kind === "aside");
  cardsChanged();
  focusCard(cards()[firstIndex] ?? cards().at(-1));
  if (isGroupFinished) unfreezeOrder();
  return positions;
}

function restoreCards(positions) {
  freezeOrder();
  const restored = positions.map(({ photo, group, place }) => {
    cardWithId(photo.id)?.remove();
    const section = byId(group)?.closest(".group") ?? broughtBackSection();
    return section.list.insertBefore(inboxCard(photo), cardsOf(section)[place] ?? null);
  });
  setSelected(cards(), false);
  if (restored.length > 1) setSelected(restored, true);
  cardsChanged();
  focusCard(restored[0]);
}

/** Return the group for restored photos whose own group is gone. */
function broughtBackSection() {
  if (!byId("groups").querySelector(".back")) {
    byId("groups").prepend(createSection({ kind: "back", photos: [], total: 0 }));
  }
  return byId("groups").querySelector(".back");
}

onClick("reorder", showLatestOrder);
onClick("more", () =>
  showMore(() => {
    photoLimit += PHOTOS_PER_PAGE;
  }),
);
byId("groups").addEventListener("pointerdown", freezeOrder, { capture: true });
byId("groups").addEventListener("keydown", freezeOrder, { capture: true });
onUndo(async ({ back: positions }, isComplete) => {
  if (positions?.length) restoreCards(positions);
  const showsTrueState = (await isComplete) && positions;
  if (!showsTrueState) showLatestOrder();
});
onRedo(async ({ action }, isComplete) => {
  const redoneCards = action?.photos.map(cardWithId).filter(Boolean) ?? [];
  if (redoneCards.length) takeAway(redoneCards);
  if (!(await isComplete) || !redoneCards.length) showLatestOrder();
  handledVersion = null;
});
onModel(showCountAndHelp);
onStatus(() => {
  showCountAndHelp();
  updateOrder();
});
