// The list of changes.

import { undo } from "./changes.js";
import { byId, element, refill } from "./dom.js";
import { model, onModel } from "./model.js";

function item({ steps, date, description, stamp }) {
  const when = date && new Date(date).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" });
  const text = steps > 1 ? `Undo ${steps}` : "Undo";
  const label = `${text}: ${description}${steps > 1 ? " All later changes are undone too." : ""}`;
  const onclick = () => (steps === 1 || confirm(`Undo the last ${steps} changes? They cannot be brought back.`)) && undo(stamp);
  return element(
    "li",
    { class: "row" },
    element("div", {}, description, when && element("span", { class: "quiet" }, when)),
    steps && element("button", { class: "plain changes", "aria-label": label, title: label, "data-key": steps, onclick }, text),
  );
}

onModel(() => {
  refill(byId("history-list"), model.history.map(item));
  byId("no-history").hidden = model.history.length > 0;
});
