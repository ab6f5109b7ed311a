// The dialog that shows one photo enlarged, beside the most similar taught photos.

import { requestJson } from "./api.js";
import { byId, element } from "./dom.js";
import { missingPicture, pictureOf } from "./pictures.js";

let shownId = null;

export async function enlarge(id, name) {
  shownId = id;
  byId("viewer-title").textContent = name;
  byId("large").replaceChildren(pictureOf(id, { large: true, alt: name }));
  byId("nearest").hidden = true;
  byId("viewer").showModal();

  const { examples } = await requestJson(`page/nearest/${id}`).catch(() => ({ examples: [] }));
  if (shownId !== id) return;
  byId("nearest-list").replaceChildren(...examples.map(figureOf));
  byId("nearest").hidden = !examples.length;
}

function figureOf({ example, name, label, has_picture: hasPicture }) {
  const picture = hasPicture ? pictureOf(example) : missingPicture(name);
  return element("figure", {}, picture, element("figcaption", {}, label));
}
