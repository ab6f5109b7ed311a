// Ignoring clicks and keys that the user cannot have meant for whatever receives them.

import { notify } from "./notices.js";

/** Nobody reacts faster than this to a change on the screen. It is also the longest gap in a double click. */
export const REACTION_MILLISECONDS = 500;
const TYPING_PAUSE_MILLISECONDS = 1500;
const RESTING_PIXELS = 20;

const isInField = (event) => event.target.matches?.("input");

// While the pointer rests, a click counts only if it does not follow closely on another click, or on a new control
// sliding under the pointer. So a double click never acts twice, whatever the first click has moved.

let restingAt = null;
let controlBelow = null;
let ignoreClicksUntil = 0;
let isPressIgnored = false;

/** A control that has been drawn again is still the same one if it has the same `data-key` or `data-id`. */
function controlAt({ x, y }) {
  const control = document.elementFromPoint(x, y)?.closest("button, summary, .photo");
  return control?.dataset.key ?? control?.dataset.id ?? control ?? null;
}

function followPointer({ clientX: x, clientY: y }) {
  if (!restingAt || Math.hypot(x - restingAt.x, y - restingAt.y) > RESTING_PIXELS) {
    restingAt = { x, y };
    controlBelow = controlAt(restingAt);
    ignoreClicksUntil = 0;
  }
}

function noticeNewControl() {
  const control = restingAt && controlAt(restingAt);
  if (control !== controlBelow) ignoreClicksUntil = performance.now() + REACTION_MILLISECONDS;
  controlBelow = control;
}

function stopIgnoredPress(event) {
  const isFromPointer = event.isTrusted && event.detail > 0;
  if (!isFromPointer || isInField(event)) return;
  if (event.type === "click") ignoreClicksUntil = performance.now() + REACTION_MILLISECONDS;
  if (!isPressIgnored) return;
  event.preventDefault(); // for `mousedown`, this keeps the focus where the first click has put it
  event.stopPropagation();
}

addEventListener("pointermove", followPointer, { capture: true });
addEventListener(
  "pointerdown",
  (event) => {
    followPointer(event);
    isPressIgnored = performance.now() < ignoreClicksUntil;
  },
  { capture: true },
);
addEventListener("mousedown", stopIgnoredPress, { capture: true });
addEventListener("click", stopIgnoredPress, { capture: true });
addEventListener(
  "scroll",
  () => {
    controlBelow = restingAt && controlAt(restingAt);
  },
  { capture: true },
);
new MutationObserver(noticeNewControl).observe(document.body, {
  subtree: true,
  childList: true,
  attributeFilter: ["hidden", "open"],
});

// A letter that is no shortcut shows that the user is typing a word outside any field. The rest of that word, and the
// Enter after it, must not act as shortcuts, and what its first letters have done is reverted. Every shortcut calls
// `preventDefault`, which is how it is told apart.

let ignoreTypingUntil = 0;
let reverts = []; // for the shortcuts that have followed closely on each other, the latest first
let lastShortcutAt = -Infinity;

const isInSameWord = () => performance.now() - lastShortcutAt < REACTION_MILLISECONDS;

/** A shortcut calls this with the function that reverts it, in case its key turns out to be the start of a word. */
export function revertIfWord(revert, { canOnlyStartWord = false } = {}) {
  reverts = isInSameWord() && !canOnlyStartWord ? [revert, ...reverts] : [revert];
  lastShortcutAt = performance.now();
}

function isTypedOutsideField(event) {
  const isText = event.key?.length === 1 || event.key === "Enter" || event.key === "Backspace";
  return isText && !isInField(event) && !event.ctrlKey && !event.metaKey && !event.altKey;
}

function stopRestOfWord(event) {
  if (!isTypedOutsideField(event) || performance.now() >= ignoreTypingUntil) return;
  ignoreTypingUntil = performance.now() + TYPING_PAUSE_MILLISECONDS;
  event.preventDefault();
  event.stopPropagation();
}

function noticeStrayLetter(event) {
  if (event.defaultPrevented || !isTypedOutsideField(event) || !/^\p{L}$/u.test(event.key)) return;
  ignoreTypingUntil = performance.now() + TYPING_PAUSE_MILLISECONDS;
  const isOnPhoto = event.target.closest(".photo, #viewer");
  if (isInSameWord()) for (const revert of reverts.splice(0)) revert();
  notify(isOnPhoto ? "To type a class, press L first." : "No field has the focus, so your typing was ignored.", "note");
}

addEventListener("keydown", stopRestOfWord, { capture: true });
addEventListener("keydown", noticeStrayLetter);
addEventListener("keydown", ({ key }) => {
  if (/^(Arrow|Escape|Tab|Home|End)/.test(key)) ignoreTypingUntil = 0;
});
addEventListener("pointerdown", () => {
  ignoreTypingUntil = 0;
});
