// Input fields for a class name. They suggest existing classes, and say when a name would start a new class.

import { element } from "./dom.js";
import { classNames } from "./model.js";

const MAX_SUGGESTIONS = 5;

const withoutCaseAndSpacing = (name) => name.normalize().toLowerCase().replace(/[_\s]+/g, " ").trim();
const withoutCaseAndAccents = (text) => text.normalize("NFKD").replace(/\p{M}/gu, "").toLowerCase();

/** Return the existing class that a typed name means, if any. Letter case and spacing may differ. */
export function existingClass(typed) {
  const names = classNames();
  if (names.includes(typed)) return typed;
  return names.find((name) => withoutCaseAndSpacing(name) === withoutCaseAndSpacing(typed));
}

/** Return a function that tests whether a name contains all the typed words, in any order. */
export function searchFilter(typed) {
  const text = withoutCaseAndAccents(typed.trim());
  const words = text.match(/[\p{L}\p{N}]+/gu) ?? [text];
  return (name) => words.every((word) => withoutCaseAndAccents(name).includes(word));
}

export class NameField {
  /** Add a line of hints to the end of the input's form. */
  constructor(input) {
    this.input = input;
    this.hints = element("div", { class: "hints", "aria-live": "polite", hidden: "" });
    input.closest("form").append(this.hints);
    input.addEventListener("input", () => this.showHints());
  }

  /** Return the typed name as the options for `act`, or null if the field is empty. */
  read() {
    const typed = this.input.value.trim();
    if (!typed) return null;
    const existing = existingClass(typed);
    return { labels: [existing ?? typed], mayBeNew: !existing };
  }

  /** Read the field, and clear it. */
  take() {
    const options = this.read();
    this.setText("");
    return options;
  }

  setText(text) {
    this.input.value = text;
    this.showHints();
  }

  showHints() {
    const typed = this.input.value.trim();
    const hints = [];
    if (typed) {
      const existing = existingClass(typed);
      const matches = classNames().filter(searchFilter(typed));
      const suggestions = matches.filter((name) => name !== existing).slice(0, MAX_SUGGESTIONS);
      if (!existing) {
        const text = `“${typed}” will be a new class.`;
        hints.push(element("span", { class: "quiet" }, suggestions.length ? `${text} Or:` : text));
      }
      hints.push(...suggestions.map((name) => this.suggestionButton(name)));
    }
    this.hints.replaceChildren(...hints);
    this.hints.hidden = !hints.length;
  }

  suggestionButton(name) {
    const onclick = () => {
      this.setText(name);
      this.input.focus();
    };
    return element("button", { type: "button", onclick }, name);
  }
}
