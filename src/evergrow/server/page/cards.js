// A card shows one photo. Its text never changes once it is shown, so a key always acts on what the user has seen.

import { counted, element, formatPercent } from "./dom.js";
import { boxElement, frameAround } from "./frames.js";
import { pictureOf } from "./pictures.js";

/** The search for the card above or below looks at this number of cards on each side. No row is longer. */
const MAX_CARDS_PER_ROW = 40;

/** Return the class that Enter would confirm for a photo of the inbox, or null if there is none. */
export function guessOf(photo) {
  if (photo.error) return photo.answered; // the label that could not be learned
  if (photo.taught) return photo.taught;
  return photo.unknown || photo.has_objects ? null : photo.label;
}

/** Return a file's name without its folders. The name of a box ends with its edges, which are left out too. */
export const baseName = (path) =>
  path
    .split("/")
    .at(-1)
    .replace(/#([\d.]+,){3}[\d.]+$/, " (box)");

/** Create the card for a photo of the inbox. The card's property `photo` is that photo. */
export function inboxCard(photo) {
  const isPredicted = guessOf(photo) && !photo.error && !photo.taught;
  const card = createCard({ ...photo, ...captionOf(photo) });
  card.style.setProperty("--confidence", isPredicted ? photo.confidence : 0);
  card.photo = photo;
  return card;
}

function captionOf(photo) {
  const guess = guessOf(photo);
  const count = photo.boxes.length;
  if (photo.error) return { title: guess ?? baseName(photo.name) };
  if (photo.taught) return { title: guess, detail: "taught already" };
  if (photo.has_taught_boxes) return { title: counted(count, "box", "boxes"), detail: "taught already" };
  if (photo.has_objects) return { title: counted(count, "object"), detail: "found" };
  if (guess) return { title: guess, detail: formatPercent(photo.confidence) };
  if (!photo.unknown) return { title: baseName(photo.name) };
  return { title: "Unknown", detail: photo.label && `nearest: ${photo.label}` };
}

export function createCard({ id, name, title, detail, boxes = [] }) {
  const tooltip = detail ? `${name}: ${title}, ${detail}` : `${name}: ${title}`;
  return element(
    "div",
    { class: "photo card", role: "option", tabindex: -1, "aria-selected": "false", title: tooltip, "data-id": id },
    boxes.length ? pictureWithBoxes(id, boxes) : pictureOf(id),
    element("span", { class: "unseen" }, `${name}: `),
    element("span", { class: "enlarge", "aria-hidden": "true", title: "Enlarge (E)" }, "⤢"),
    element("div", { class: "meter" }),
    element("div", { class: "caption" }, element("b", {}, title), " ", detail && element("span", {}, detail)),
  );
}

function pictureWithBoxes(id, boxes) {
  const frame = frameAround(pictureOf(id));
  frame.append(...boxes.map((box) => boxElement(box)));
  return element("div", { class: "stage" }, frame);
}

export const isSelected = (card) => card.ariaSelected === "true";

export function setSelected(cards, selected) {
  for (const card of cards) card.ariaSelected = selected;
}

/** Only one card of a list can be reached with the Tab key. The arrow keys lead to the others. */
export function setTabStop(cards, tabStop) {
  for (const card of cards) card.tabIndex = card === tabStop ? 0 : -1;
}

export function ensureTabStop(cards) {
  if (!cards.some((card) => card.tabIndex === 0)) setTabStop(cards, cards[0]);
}

/** Return the card that an arrow key, Home or End leads to. For any other key, return null. */
export function cardAfterKey(key, from, cards) {
  const index = cards.indexOf(from);
  switch (key) {
    case "ArrowLeft":
      return cards[index - 1] ?? from;
    case "ArrowRight":
      return cards[index + 1] ?? from;
    case "ArrowUp":
      return nearestInNextRow(from, cards, -1);
    case "ArrowDown":
      return nearestInNextRow(from, cards, 1);
    case "Home":
      return cards[0];
    case "End":
      return cards.at(-1);
    default:
      return null;
  }
}

/** `direction` is 1 for the row below, and -1 for the row above. */
function nearestInNextRow(from, cards, direction) {
  const origin = from.getBoundingClientRect();
  const index = cards.indexOf(from);
  let nearest = from;
  let nearestDistance = Infinity;
  for (const card of cards.slice(Math.max(0, index - MAX_CARDS_PER_ROW), index + MAX_CARDS_PER_ROW)) {
    const { top, left } = card.getBoundingClientRect();
    const vertical = direction * (top - origin.top);
    const distance = 1000 * vertical + Math.abs(left - origin.left); // a nearer row always wins
    if (vertical > 1 && distance < nearestDistance) {
      nearest = card;
      nearestDistance = distance;
    }
  }
  return nearest;
}
