// Typing a class's name: finding the classes that may be meant, and saying when it is a new one.

import { element } from "./dom.js";
import { classNames } from "./model.js";

const MOST_SUGGESTIONS = 5;
const loose = (name) => name.normalize().toLowerCase().replace(/[_\s]+/g, " ").trim();
const plain = (text) => text.normalize("NFKD").replace(/\p{M}/gu, "").toLowerCase();

/** A name that differs from a class's only in letter case or spacing means that class. */
export const knownAs = (typed) => classNames().find((name) => name === typed) ?? classNames().find((name) => loose(name) === loose(typed));

/** Gives a test of whether a name has all the typed words, in any order. */
export function matching(typed) {
  const words = plain(typed).split(/[^\p{L}\p{N}]+/u).filter(Boolean);
  return (name) => (words.length ? words : [plain(typed.trim())]).every((word) => plain(name).includes(word));
}

/** Puts a line of hints after a field's row. Gives a function that takes the name out of the field, as `act` needs it. */
export function nameField(input) {
  const hints = element("div", { class: "hints", "aria-live": "polite", hidden: "" });
  function show() {
    const typed = input.value.trim();
    const exact = typed && knownAs(typed);
    const near = typed ? classNames().filter(matching(typed)).filter((name) => name !== exact).slice(0, MOST_SUGGESTIONS) : [];
    const choose = (name) => ((input.value = name), show(), input.focus());
    const buttons = near.map((name) => element("button", { type: "button", onclick: () => choose(name) }, name));
    const note = typed && !exact && element("span", { class: "quiet" }, `“${typed}” will be a new class.${near.length ? " Or:" : ""}`);
    hints.replaceChildren(...[note, ...buttons].filter(Boolean));
    hints.hidden = !hints.children.length;
  }
  input.addEventListener("input", show);
  input.closest("form").append(hints);
  return (keep = false) => {
    const typed = input.value.trim();
    if (!keep) input.value = "";
    show();
    return typed && { labels: [knownAs(typed) ?? typed], mayBeNew: !knownAs(typed) };
  };
}
