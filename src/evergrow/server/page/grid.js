// The photos that wait, in the server's groups.
//
// The server ranks them again after every answer. The page shows that only when nobody is in the middle of something:
// after loading or adding photos, and once a group is finished. At other times it offers the new order.

import { act, newId, onUndo, unsent } from "./actions.js";
import { ask } from "./api.js";
import { cardOf, guessOf, isSelected } from "./cards.js";
import { byId, counted, element } from "./dom.js";
import { classNames, lookSoon, model, onModel, onStatus, status } from "./model.js";
import { nameField } from "./names.js";

const PHOTOS_A_PAGE = 200;
const MILLISECONDS_TO_NOTICE = 500;
const KINDS = {
  failed: { title: "Not learned" },
  alike: { title: "Unknown, and alike", hint: "Is this a new class?" },
  unknown: { title: "Unknown", hint: "Select photos, and say what they show." },
  doubtful: { title: "Doubtful", hint: "Your answers here teach it the most." },
  sure: { title: "Sure", hint: "The least sure come first." },
  unguessed: { title: "No guess yet", hint: "You can answer without waiting." },
  taught: { title: "Taught already", hint: "Another answer moves a photo." },
  aside: { title: "Put aside", hint: "These stay until you delete them." },
  back: { title: "Brought back" },
};

const listeners = [];
let wanted = PHOTOS_A_PAGE;
let isFree = true; // the order may change
export let shownVersion = null; // of the server's order that has been shown or offered
let changedAt = -Infinity;
let touches = 0;
let isFetching = false;
let additions = 0;

export const cards = () => [...byId("groups").querySelectorAll(".photo")];
export const selected = () => cards().filter(isSelected);
export const onCards = (listener) => listeners.push(listener);

/** Says whether the photos have only just changed places, so that a key or a click was meant for the old ones. */
export const hasJustChanged = () => performance.now() - changedAt < MILLISECONDS_TO_NOTICE;

/** Keeps the order as it is, since someone is working with it. */
export function hold() {
  isFree = false;
  touches += 1;
}

export function release() {
  isFree = true;
  touches += 1;
  shownVersion = null;
  lookSoon();
}

/** The order follows the photos as they arrive, until someone starts to work with them. */
export async function whileAdding(work) {
  additions += 1;
  release();
  const result = await work.finally(() => (additions -= 1));
  touches += 1;
  return result;
}

const isInUse = () => selected().length || [...byId("photos").querySelectorAll("input")].some((input) => input.value) || document.querySelector("dialog[open]");

async function follow() {
  if (isFetching || status.version === shownVersion) return;
  const touchesBefore = touches;
  isFetching = true;
  const view = await ask(`page/groups?photos=${wanted}`).catch(() => null);
  isFetching = false;
  if (!view || touches !== touchesBefore || unsent().length) return;
  const isNew = layoutOf(view.groups) !== layoutOf(shownGroups());
  const isEmpty = !byId("groups").querySelector(".group:not(.aside)");
  // While an answer is being learned, the guesses are about to change again.
  const isReady = view.is_settled || !status.to_learn || isEmpty;
  const mayShow = (isFree || isEmpty) && !isInUse();
  if (mayShow && isNew && isReady) show(view);
  if (mayShow && (additions || !view.is_settled)) return;
  if (!(isFree && isInUse())) shownVersion = view.version;
  byId("reorder").hidden = mayShow || !isNew;
  isFree &&= !mayShow;
}

const layoutOf = (groups) => JSON.stringify(groups.map(({ kind, photos }) => [kind, photos.map((photo) => [photo.id, guessOf(photo)])]));
const shownGroups = () => [...byId("groups").children].map((each) => ({ ...each.group, photos: [...each.list.children].map(({ photo }) => photo) }));

function show(view) {
  const hadFocus = document.activeElement.closest("#groups, #reorder");
  const wasNaming = hadFocus && document.activeElement.matches("input");
  changedAt = cards().length ? performance.now() : changedAt;
  byId("groups").replaceChildren(...view.groups.map(sectionOf));
  byId("more").hidden = !view.more;
  byId("more").textContent = `Show more of ${counted(view.more, "further group")}`;
  byId("reorder").hidden = true;
  changed();
  if (wasNaming) focusOnName();
  else if (hadFocus) focusOn(cards()[0]);
}

function sectionOf(group) {
  const { title, hint = group.photos[0]?.error } = KINDS[group.kind];
  const heading = element("h3", { id: `group-${newId()}` });
  const list = element("div", { class: "grid", role: "listbox", "aria-multiselectable": "true", "aria-labelledby": heading.id }, ...group.photos.map(cardOf));
  const all = element("button", { class: "plain select-all", type: "button", "aria-describedby": heading.id }, "Select all");
  const head = element("form", { class: "row head" }, heading, element("p", { class: "quiet hint changes" }, hint), all);
  const section = element("section", { class: `group ${group.kind}` }, head, list);
  Object.assign(section, { group, list, heading, name: group.label ?? title, rest: group.total - group.photos.length });
  addAnswer(section, head);
  return section;
}

/** A group of one class is answered as a whole. */
function addAnswer(section, head) {
  const { kind } = section.group;
  if (model.read_only || !["alike", "sure", "doubtful", "failed"].includes(kind)) return;
  const input = kind === "alike" && element("input", { "aria-label": "Class of this group", placeholder: "Name this group", maxlength: 200, autocomplete: "off", required: "" });
  section.button = element("button", { class: kind === "doubtful" ? "" : "primary", "aria-describedby": section.heading.id });
  head.append(element("span", { class: "row whole" }, input, section.button));
  const takeName = input && nameField(input);
  head.addEventListener("submit", (event) => {
    event.preventDefault();
    if (hasJustChanged()) return;
    const own = [...section.list.children];
    if (!input) return confirm(own);
    const answer = takeName();
    teach(own, answer && { ...answer, onlyWaiting: true });
    focusOnName();
  });
}

/** Whoever names groups goes on typing, and on a card those letters would be commands. */
const focusOnName = () => (byId("groups").querySelector("input") ?? byId("photos")).focus();

export function confirm(chosen) {
  const guessed = chosen.filter(({ photo }) => guessOf(photo));
  teach(guessed, { labels: guessed.map(({ photo }) => guessOf(photo)), mayBeNew: guessed.some(({ photo }) => photo.error), onlyWaiting: true });
}

export const teach = (chosen, answer) => answer && !model.read_only && settle("teach", chosen, answer);

/** The cards go at once. They come back if the server refuses, or with an undo. */
export async function settle(kind, chosen, answer = {}) {
  if (!chosen.length) return;
  const back = chosen.map((each) => ({ photo: each.photo, group: each.closest(".group").heading.id, place: [...each.parentNode.children].indexOf(each) }));
  const every = cards();
  const left = every.filter((each) => !chosen.includes(each));
  const next = left.find((each) => every.indexOf(each) > every.indexOf(chosen[0])) ?? left.at(-1);
  const own = new Set(chosen.map((each) => each.closest(".group")));
  for (const each of chosen) each.remove();
  hold();
  const isFinished = [...own].some((section) => !section.list.children.length || section.group.kind === "aside");
  changed();
  focusOn(next);
  if (isFinished) release();
  if (!(await act(kind, back.map(({ photo }) => photo.id), { ...answer, back }))) bringBack(back);
  shownVersion = null;
}

function bringBack(back) {
  hold();
  const restored = back.map(({ photo, group, place }) => {
    cards().find((each) => each.photo.id === photo.id)?.remove();
    let section = byId(group)?.closest(".group") ?? byId("groups").querySelector(".back");
    if (!section) byId("groups").prepend((section = sectionOf({ kind: "back", photos: [], total: 0 })));
    return section.list.insertBefore(cardOf(photo), section.list.children[place] ?? null);
  });
  for (const each of cards()) each.ariaSelected = restored.length > 1 && restored.includes(each);
  changed();
  focusOn(restored[0]);
}

export function focusOn(card) {
  for (const each of cards()) each.tabIndex = each === card ? 0 : -1;
  (card ?? byId("photos")).focus({ preventScroll: true });
  card?.scrollIntoView({ block: "nearest" });
}

export function changed() {
  const isSelecting = selected().length > 0;
  for (const section of [...byId("groups").children]) {
    const count = section.list.children.length;
    if (!count) section.remove();
    section.heading.textContent = `${section.name} · ${count}${section.rest ? ` of ${(count + section.rest).toLocaleString("en")}` : ""}`;
    section.querySelector(".whole")?.toggleAttribute("inert", isSelecting);
    if (section.button) section.button.textContent = `${section.group.kind === "alike" ? "Teach" : "Confirm"} ${count === 1 ? "it" : `these ${count}`}`;
  }
  if (!cards().some((each) => each.tabIndex === 0)) cards()[0]?.setAttribute("tabindex", 0);
  showFrame();
  for (const listener of listeners) listener();
}

function showFrame() {
  const isNew = !classNames().length;
  byId("photo-count").textContent = status.waiting ? status.waiting.toLocaleString("en") : "";
  byId("empty").hidden = cards().length > 0 || status.waiting > 0;
  byId("keys").hidden = !cards().length || model.read_only;
  byId("empty-title").textContent = isNew ? "Teach it to recognise your photos" : "Add photos to see what it makes of them";
  byId("first-steps").hidden = !isNew;
}

export function reorder() {
  for (const each of selected()) each.ariaSelected = false;
  for (const input of byId("photos").querySelectorAll("input")) input.value = "";
  changed();
  release();
}

byId("reorder").addEventListener("click", reorder);
byId("more").addEventListener("click", () => ((wanted = Math.min(5000, wanted + PHOTOS_A_PAGE)), reorder()));
for (const type of ["pointerdown", "keydown"]) byId("groups").addEventListener(type, hold, true);
onUndo(({ back }, outcome) => {
  if (back) bringBack(back);
  outcome.then((isWhole) => (back && isWhole) || reorder());
});
onModel(showFrame);
onStatus(() => (showFrame(), follow()));
