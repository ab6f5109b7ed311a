// Messages to the user. They are shown at the bottom of the page, and announced by screen readers.

import { byId, element } from "./dom.js";
import { onNavigation, topDialog } from "./navigation.js";

/** Messages of these kinds disappear after this number of seconds. The others stay until they are closed. */
const SECONDS_SHOWN = { done: 8, note: 12 };

function announce(text) {
  byId("announcer").textContent = text;
}

/**
 * Show a message. `kind` is "done", "note", "caution" or "failure".
 *
 * `buttons` has a function for each button's text. The message replaces any other with the same `topic`. By default
 * that is the kind of a message that disappears, and the text of one that stays, so that no problem hides another.
 */
export function notify(text, kind = "done", { buttons = {}, topic = SECONDS_SHOWN[kind] ? kind : text } = {}) {
  const notice = element("div", { class: `card row ${kind}` }, element("p", { tabindex: 0 }, text));
  const close = () => notice.remove();
  for (const [label, run] of Object.entries(buttons)) {
    const onclick = () => {
      close();
      run();
    };
    notice.append(element("button", { onclick }, label));
  }
  notice.append(element("button", { class: "plain", "aria-label": "Close this message", onclick: close }, "✕"));

  if (SECONDS_SHOWN[kind]) {
    announce(text);
    setTimeout(() => {
      if (!notice.matches(":hover, :focus-within")) close();
    }, 1000 * SECONDS_SHOWN[kind]);
  } else {
    notice.setAttribute("role", "alert");
  }

  dismiss(topic);
  if (kind === "done") dismiss("note");
  notice.topic = topic;
  byId("notices").append(notice);
  byId("notices").scrollTop = byId("notices").scrollHeight;
}

export function dismiss(topic) {
  for (const notice of [...byId("notices").children]) {
    if (notice.topic === topic) notice.remove();
  }
}

/** Show a line that stays, or hide it if `text` is empty. A screen reader announces it only when it changes. */
export function showLine(id, text) {
  const line = byId(id);
  if (line.textContent !== (text ?? "")) line.textContent = text;
  line.hidden = !text;
}

// An open dialog covers the rest of the page and makes it inert, so the messages have to move into it.
onNavigation(() => {
  const place = topDialog()?.querySelector(".dock") ?? byId("dock");
  if (byId("messages").parentNode !== place) place.prepend(byId("messages"));
});
