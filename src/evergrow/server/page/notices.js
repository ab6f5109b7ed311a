// Messages to the user. They are shown at the bottom of the page, and announced by screen readers.

import { byId, element } from "./dom.js";

/** Messages of these kinds disappear after this number of seconds. The others stay until they are closed. */
const SECONDS_SHOWN = { done: 8, note: 12 };

export function announce(text) {
  byId("announcer").textContent = text;
}

/**
 * Show a message. `kind` is "done", "note", "caution" or "failure". With the function `undo`, it has an Undo button.
 *
 * The message replaces any other of its kind. A "done" message also replaces notes and failures.
 */
export function notify(text, kind = "done", undo = null) {
  const notice = element("div", { class: `card row ${kind}` }, element("p", {}, text));
  if (undo) {
    const closeAndUndo = () => {
      notice.remove();
      undo();
    };
    notice.append(element("button", { onclick: closeAndUndo }, "Undo"));
  }
  const close = () => notice.remove();
  notice.append(element("button", { class: "plain", "aria-label": "Close this message", onclick: close }, "✕"));

  if (SECONDS_SHOWN[kind]) {
    announce(text);
    setTimeout(() => {
      if (!notice.matches(":hover, :focus-within")) notice.remove();
    }, 1000 * SECONDS_SHOWN[kind]);
  } else {
    notice.setAttribute("role", "alert");
  }

  const replaced = kind === "done" ? ".done, .note, .failure" : `.${kind}`;
  for (const old of byId("notices").querySelectorAll(replaced)) old.remove();
  byId("notices").append(notice);
}

/** An open dialog makes the rest of the page inert, so the messages have to move into it. */
function moveToTopDialog() {
  const notices = byId("notices");
  const dialog = [...document.querySelectorAll("dialog[open]")].at(-1);
  if (notices.parentNode === (dialog ?? byId("dock"))) return;
  if (dialog) dialog.append(notices);
  else byId("dock").prepend(notices);
}

new MutationObserver(moveToTopDialog).observe(document.body, { subtree: true, attributeFilter: ["open"] });
