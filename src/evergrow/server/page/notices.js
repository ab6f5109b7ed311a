// Messages, for the eye and for a screen reader.

import { byId, element } from "./dom.js";

const SECONDS_SHOWN = { done: 8, note: 12 };

export function announce(text) {
  byId("announcer").textContent = text;
}

/**
 * `kind` is done, note, caution or failure. Only the latest of a kind is shown. The first two go by themselves.
 * A note and a failure go with the next success.
 */
export function notify(text, kind = "done", undo = null) {
  const close = () => notice.remove();
  const notice = element(
    "div",
    { class: `card row ${kind}`, ...(SECONDS_SHOWN[kind] ? {} : { role: "alert" }) },
    element("p", {}, text),
    undo && element("button", { onclick: () => (close(), undo()) }, "Undo"),
    element("button", { class: "plain", "aria-label": "Close this message", onclick: close }, "✕"),
  );
  for (const old of byId("notices").querySelectorAll(kind === "done" ? ".done, .note, .failure" : `.${kind}`)) old.remove();
  byId("notices").append(notice);
  if (!SECONDS_SHOWN[kind]) return;
  announce(text);
  setTimeout(() => notice.matches(":hover, :focus-within") || close(), 1000 * SECONDS_SHOWN[kind]);
}

// An open dialog makes the rest of the page inert, so the messages go along into it.
new MutationObserver(() => {
  const home = [...document.querySelectorAll("dialog[open]")].at(-1) ?? byId("dock");
  if (byId("notices").parentNode !== home) home[home.id === "dock" ? "prepend" : "append"](byId("notices"));
}).observe(document.body, { subtree: true, attributeFilter: ["open"] });
