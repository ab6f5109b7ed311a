// The History view, which lists the model's last changes, and can undo and redo them.

import { changeModel, notifyFailure } from "./class_changes.js";
import { byId, counted, element, replaceItems } from "./dom.js";
import { showLatestOrder } from "./inbox.js";
import { model, onModel } from "./model.js";
import { notify } from "./notices.js";
import { pictureOf } from "./pictures.js";

/** The server refuses if the model no longer has the `stamp` in `body`, so only what the user has seen is changed. */
async function restore(path, body, doing, done) {
  try {
    await changeModel(path, body, doing);
    notify(done);
    showLatestOrder();
  } catch (error) {
    notifyFailure(error);
  }
}

function undoChanges(changes, stamp) {
  const descriptions = changes.map((change) => change.description);
  const steps = changes.length;
  if (steps > 1 && !confirm(`This undoes ${steps} changes:\n\n${descriptions.join("\n")}`)) return;
  restore("undo", { steps, stamp }, "Undoing…", steps > 1 ? `Undid ${steps} changes.` : `Undone: ${descriptions[0]}`);
}

/** The key differs for each change, so the focus never passes to the button of another one. */
function changeButton(text, description, onclick) {
  const key = `${text} ${model.stamp}`;
  const attributes = { class: "plain changes", "aria-label": `${text}: ${description}`, "data-key": key, onclick };
  return element("button", attributes, text);
}

/** `steps` is the number of changes to undo in order to take this one back. It is null if that is impossible. */
function historyItem({ steps, date, description, photos }) {
  const about = element("div", { class: "about" }, description);
  if (date) {
    const time = new Date(date).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" });
    about.append(element("span", { class: "quiet" }, time));
  }
  const item = element("li", { class: "row" }, about);
  if (photos.length) item.append(element("div", { class: "row strip" }, ...photos.map((id) => pictureOf(id))));
  if (steps) {
    const { history, stamp } = model;
    const text = steps > 1 ? `Undo with ${counted(steps - 1, "later change")}` : "Undo";
    item.append(changeButton(text, description, () => undoChanges(history.slice(0, steps), stamp)));
  }
  return item;
}

function undoneItem({ undone: description, stamp }) {
  const remark = element("span", { class: "quiet" }, "Undone. It can be redone until the model changes again.");
  const about = element("div", { class: "about" }, element("s", {}, description), remark);
  const redo = () => restore("redo", { stamp }, "Redoing…", `Redone: ${description}`);
  return element("li", { class: "row" }, about, changeButton("Redo", description, redo));
}

onModel(() => {
  const hadFocus = byId("history-list").contains(document.activeElement);
  const items = model.history.map(historyItem);
  replaceItems(byId("history-list"), model.undone ? [undoneItem(model), ...items] : items);
  if (hadFocus && !byId("history-list").contains(document.activeElement))
    byId("history").focus({ preventScroll: true });
  byId("no-history").hidden = model.history.length > 0;
});
