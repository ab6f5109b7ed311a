// One photo, enlarged, beside the taught ones that are nearest to it.

import { ask } from "./api.js";
import { byId, element } from "./dom.js";
import { noPicture, pictureOf } from "./pictures.js";

let shown = null;

export async function enlarge(id, name) {
  shown = id;
  byId("viewer-title").textContent = name;
  byId("large").replaceChildren(pictureOf(id, { large: true, alt: name }));
  byId("nearest").hidden = true;
  byId("viewer").showModal();
  const { examples } = await ask(`page/nearest/${id}`).catch(() => ({ examples: [] }));
  if (shown !== id) return;
  const figure = (each) => element("figure", {}, each.has_picture ? pictureOf(each.example) : noPicture(each.name), element("figcaption", {}, each.label));
  byId("nearest-list").replaceChildren(...examples.map(figure));
  byId("nearest").hidden = !examples.length;
}
