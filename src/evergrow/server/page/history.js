// The History view, which lists the model's last changes and can undo them.

import { changeModel, notifyFailure } from "./class_changes.js";
import { byId, counted, element, replaceItems } from "./dom.js";
import { showLatestOrder } from "./inbox.js";
import { model, onModel } from "./model.js";
import { notify } from "./notices.js";
import { pictureOf } from "./pictures.js";

/** The server refuses if the model no longer has `stamp`, so no change is undone that the user has not seen. */
async function undoChanges(changes, stamp) {
  const descriptions = changes.map((change) => change.description);
  const steps = changes.length;
  if (steps > 1 && !confirm(`This permanently undoes ${steps} changes:\n\n${descriptions.join("\n")}`)) return;
  try {
    await changeModel("undo", { steps, stamp });
    notify(steps > 1 ? `Undid ${steps} changes.` : `Undone: ${descriptions[0]}`);
    showLatestOrder();
  } catch (error) {
    notifyFailure(error);
  }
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
    const onclick = () => undoChanges(history.slice(0, steps), stamp);
    const attributes = { class: "plain changes", "aria-label": `${text}: ${description}`, "data-key": steps, onclick };
    item.append(element("button", attributes, text));
  }
  return item;
}

onModel(() => {
  replaceItems(byId("history-list"), model.history.map(historyItem));
  byId("no-history").hidden = model.history.length > 0;
});
