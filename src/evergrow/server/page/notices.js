// Messages, for the eye and for a screen reader.

import { byId, element } from "./dom.js";

const SECONDS_SHOWN = 8;

export function announce(text) {
  byId("announcer").textContent = text;
}

/** `kind` is done, caution or failure. Only the latest of a kind is shown, and only `done` goes by itself. */
export function notify(text, kind = "done", undo = null) {
  const close = () => notice.remove();
  const notice = element(
    "div",
    { class: `card row ${kind}`, ...(kind === "done" ? {} : { role: "alert" }) },
    element("p", {}, text),
    undo && element("button", { onclick: () => (close(), undo()) }, "Undo"),
    element("button", { class: "plain", "aria-label": "Close this message", onclick: close }, "✕"),
  );
  byId("notices").querySelector(`.${kind}`)?.remove();
  byId("notices").append(notice);
  if (kind !== "done") return;
  announce(text);
  setTimeout(() => notice.matches(":hover, :focus-within") || close(), 1000 * SECONDS_SHOWN);
}
