// Input fields for a class name. They suggest existing classes, and say when a name would start a new class.

import { element } from "./dom.js";
import { classNames } from "./model.js";

const MAX_SUGGESTIONS = 5;
/** A hyphen counts as a space only between words, so the grades "A" and "A-" stay apart. */
const SEPARATORS = /[_\s]+|(?<=[\p{L}\p{N}])-(?=\p{L})|(?<=\p{L})-(?=\p{N})/gu;

const withoutCaseAndSpacing = (name) => name.normalize().toLowerCase().replace(SEPARATORS, " ").trim();
const withoutCaseAndAccents = (text) => text.normalize("NFKD").replace(/\p{M}/gu, "").toLowerCase();

/** Return the existing class that a typed name means, if any. Letter case, spacing and hyphens may differ. */
export function existingClass(typed, names = classNames()) {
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
  /**
   * Put a line of hints in the input's form. They go in its element `.hints` if it has one, and otherwise at its end.
   *
   * With the function `choices`, only the names that it returns are accepted, and they are offered from the start.
   */
  constructor(input, { choices = null } = {}) {
    const form = input.closest("form");
    this.input = input;
    this.choices = choices;
    this.hints = form.querySelector(".hints") ?? form.appendChild(element("div", { class: "hints" }));
    this.hints.ariaLive = "polite";
    this.mayHaveLostInitialL = false;
    input.addEventListener("input", () => this.showHints());
    input.addEventListener("blur", () => {
      this.mayHaveLostInitialL &&= Boolean(input.value);
    });
  }

  /** Start typing a name. If the `key` that asked for this is L, it may have been meant as the name's first letter. */
  focus(key = "") {
    this.input.focus();
    this.input.select();
    this.mayHaveLostInitialL = key.toLowerCase() === "l";
  }

  existing(typed) {
    const names = this.names();
    const exact = existingClass(typed, names);
    if (exact || !typed || !this.mayHaveLostInitialL) return exact;
    return existingClass(`l${typed}`, names);
  }

  names() {
    return this.choices ? this.choices() : classNames();
  }

  /** Return the typed name as the fields of an action, or null if nothing is typed. */
  read() {
    const typed = this.input.value.trim();
    if (!typed) return null;
    const existing = this.existing(typed);
    return { labels: [existing ?? typed], may_be_new: !existing };
  }

  /** Read the field, and clear it. */
  take() {
    const fields = this.read();
    this.setText("");
    return fields;
  }

  setText(text) {
    this.input.value = text;
    this.showHints();
  }

  showHints() {
    const typed = this.input.value.trim();
    const existing = this.existing(typed);
    const matches = typed || this.choices ? this.names().filter(searchFilter(typed)) : [];
    const suggestions = matches.filter((name) => name !== existing).slice(0, MAX_SUGGESTIONS);
    const remark = typed && this.remarkOn(typed, existing, suggestions.length > 0);
    const buttons = suggestions.map((name) => this.suggestionButton(name));
    this.hints.replaceChildren(...(remark ? [element("span", { class: "quiet" }, remark)] : []), ...buttons);
  }

  remarkOn(typed, existing, hasSuggestions) {
    if (existing) return existing === typed ? null : `That is ${existing}.`;
    if (this.choices) return hasSuggestions ? null : "No other class has that in its name.";
    return `“${typed}” will be a new class.${hasSuggestions ? " Or:" : ""}`;
  }

  suggestionButton(name) {
    const onclick = () => {
      this.input.value = name;
      this.input.dispatchEvent(new Event("input"));
      this.input.focus();
    };
    return element("button", { type: "button", "data-key": `suggestion ${name}`, onclick }, name);
  }
}
