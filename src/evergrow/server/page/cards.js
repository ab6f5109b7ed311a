// One photo's card. What it shows never changes, so a key always acts on what the card says.

import { element, percent } from "./dom.js";
import { noPicture, pictureOf } from "./pictures.js";

/** Gives the class that Enter confirms. The nearest class of an unknown photo is no guess. */
export const guessOf = (photo) => (photo.error ? photo.answered : (photo.taught ?? (photo.unknown ? null : photo.label)));

export const shortName = (name) => name.split("/").at(-1);

export function cardOf(photo) {
  const guess = guessOf(photo);
  const isGuessed = guess && !photo.error && !photo.taught;
  const title = guess ?? (photo.unknown ? "Unknown" : shortName(photo.name));
  const detail = photo.taught ? "taught already" : isGuessed ? percent(photo.confidence) : photo.unknown && `nearest: ${photo.label}`;
  const made = card(photo.id, photo.name, title, detail, true);
  made.style.setProperty("--confidence", isGuessed ? photo.confidence : 0);
  return Object.assign(made, { photo });
}

export function card(id, name, title, detail, hasPicture) {
  const label = `${name}: ${[title, detail].filter(Boolean).join(", ")}`;
  return element(
    "div",
    { class: "photo card", role: "option", tabindex: -1, "aria-selected": "false", title: label, "data-id": id },
    hasPicture ? pictureOf(id) : noPicture("No picture"),
    element("span", { class: "unseen" }, `${name}: `),
    element("span", { class: "enlarge", "aria-hidden": "true", title: "Enlarge (E)" }, "⤢"),
    element("div", { class: "meter" }),
    element("div", { class: "caption" }, element("b", {}, title), " ", detail && element("span", {}, detail)),
  );
}

export const isSelected = (each) => each.ariaSelected === "true";

export function select(cards, chosen) {
  for (const each of cards) each.ariaSelected = chosen;
}

/** Gives the card that an arrow, Home or End leads to, or undefined for any other key. */
export function cardAfter(key, from, cards) {
  const place = cards.indexOf(from);
  const inNextRow = (direction) => {
    const here = from.getBoundingClientRect();
    const gap = (other) => {
      const there = other.getBoundingClientRect();
      const down = direction * (there.top - here.top);
      return down > 1 ? 1000 * down + Math.abs(there.left - here.left) : Infinity;
    };
    return cards.slice(Math.max(0, place - 40), place + 40).reduce((best, other) => (gap(other) < gap(best) ? other : best), from);
  };
  const moves = { ArrowLeft: () => cards[place - 1], ArrowRight: () => cards[place + 1], ArrowUp: () => inNextRow(-1), ArrowDown: () => inNextRow(1), Home: () => cards[0], End: () => cards.at(-1) };
  return moves[key] && (moves[key]() ?? from);
}
