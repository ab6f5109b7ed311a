// One photo's card.

import { element, percent } from "./dom.js";

const SIDE = 280;
const cards = new WeakMap();
let drawing = Promise.resolve();

/** A photo keeps its card, so the focus and the picture stay as its guess changes. */
export function cardOf(photo) {
  if (!cards.has(photo)) {
    const canvas = element("canvas", { width: 1, height: 1, "aria-hidden": "true" });
    const caption = element("div", { class: "caption" }, element("b"), element("span"));
    const card = element("div", { class: "photo card", role: "option", tabindex: -1 }, canvas, element("div", { class: "meter" }), caption);
    card.addEventListener("animationend", () => card.classList.remove("changed"));
    cards.set(photo, Object.assign(card, { photo }));
    drawing = drawing.then(() => draw(photo.file, canvas)); // one at a time, since a phone's photo takes 50 MB
  }
  return cards.get(photo);
}

export function updateCard(photo, isSelected) {
  const card = cardOf(photo);
  card.setAttribute("aria-selected", isSelected);
  const { file, error } = photo;
  const guess = error ? null : photo.guess;
  if (card.shown === (guess ?? error ?? file)) return card;
  if (guess && card.shown?.label && card.shown.label !== guess.label) card.classList.add("changed");
  card.shown = guess ?? error ?? file;
  const [name, figure] = card.querySelector(".caption").children;
  name.textContent = guess ? (guess.unknown ? "Unknown" : guess.label) : (error ?? file.name);
  figure.textContent = guess ? (guess.unknown ? `nearest: ${guess.label}` : percent(guess.confidence)) : "";
  card.style.setProperty("--confidence", guess && !guess.unknown ? guess.confidence : 0);
  const ranking = guess?.top.map((each) => `${each.label} ${percent(each.confidence)}`) ?? [];
  card.title = [file.name, ...ranking].join("\n");
  card.setAttribute("aria-label", `${file.name}: ${error ?? (guess?.unknown ? `unknown, nearest ${guess.label}` : (ranking[0] ?? "no guess yet"))}`);
  return card;
}

async function draw(file, canvas) {
  try {
    const bitmap = await createImageBitmap(file);
    const scale = SIDE / Math.max(bitmap.width, bitmap.height);
    Object.assign(canvas, { width: Math.ceil(scale * bitmap.width), height: Math.ceil(scale * bitmap.height) });
    Object.assign(canvas.getContext("2d"), { imageSmoothingQuality: "high" }).drawImage(bitmap, 0, 0, canvas.width, canvas.height);
    bitmap.close();
  } catch {
    canvas.replaceWith(element("div", { class: "no-preview quiet" }, file.name)); // the server reads more formats than a browser
  }
}
