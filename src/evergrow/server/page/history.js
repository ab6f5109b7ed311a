// The list of changes.

import { change, notifyFailure } from "./changes.js";
import { byId, counted, element, refill } from "./dom.js";
import { reorder } from "./grid.js";
import { model, onModel } from "./model.js";
import { notify } from "./notices.js";
import { pictureOf } from "./pictures.js";

/** The server refuses if the model has changed since this list was shown, so nothing goes that was not named. */
async function goBack(entries, stamp) {
  const named = entries.map(({ description }) => description);
  if (named.length > 1 && !confirm(`This undoes ${named.length} changes, for good:\n\n${named.join("\n")}`)) return;
  try {
    await change("undo", { steps: named.length, stamp });
    notify(named.length > 1 ? `Undid ${named.length} changes.` : `Undone: ${named[0]}`);
    reorder();
  } catch (error) {
    notifyFailure(error);
  }
}

function item({ steps, date, description, photos }) {
  const { history, stamp } = model;
  const when = date && new Date(date).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" });
  const text = steps > 1 ? `Undo with ${counted(steps - 1, "later change")}` : "Undo";
  const onclick = () => goBack(history.slice(0, steps), stamp);
  return element(
    "li",
    { class: "row" },
    element("div", { class: "about" }, description, when && element("span", { class: "quiet" }, when)),
    photos.length > 0 && element("div", { class: "row strip" }, ...photos.map((id) => pictureOf(id))),
    steps && element("button", { class: "plain changes", "aria-label": `${text}: ${description}`, "data-key": steps, onclick }, text),
  );
}

onModel(() => {
  refill(byId("history-list"), model.history.map(item));
  byId("no-history").hidden = model.history.length > 0;
});
