// Boxes and heat maps on top of a picture or a video.
//
// A *frame* is an element with exactly the picture's shape. A box is its left, top, right and bottom, as fractions.

import { counted, element, formatPercent } from "./dom.js";

const COLOUR_COUNT = 8;

/** Return a frame around an <img> or a <video>. It is as large as its parent, a `.stage`, allows. */
export function frameAround(picture) {
  const frame = element("div", { class: "frame" }, picture);
  const takeShape = () => {
    const ratio = picture.naturalWidth / picture.naturalHeight || picture.videoWidth / picture.videoHeight;
    if (!ratio) return;
    frame.style.setProperty("--ratio", ratio);
    frame.classList.add("loaded");
  };
  picture.addEventListener("load", takeShape);
  picture.addEventListener("resize", takeShape);
  return frame;
}

/** Return the element for a box. A box without a `label` is drawn in the colour for unknown things. */
export function boxElement(box, label = null, caption = null) {
  const created = element("div", { class: "box" }, element("span", { class: "tag" }));
  updateBoxElement(created, box, label, caption);
  return created;
}

export function updateBoxElement(target, box, label, caption) {
  for (const [index, edge] of ["--left", "--top", "--right", "--bottom"].entries()) {
    target.style.setProperty(edge, box[index]);
  }
  target.dataset.colour = label ? colourOf(label) : "unknown";
  target.classList.toggle("at-top", box[1] < 0.06);
  target.classList.toggle("at-right", box[0] > 0.6);
  target.firstChild.textContent = caption;
}

/** A class has the same colour in every photo. */
function colourOf(label) {
  return [...label].reduce((hash, letter) => (31 * hash + letter.codePointAt(0)) % 1009, 0) % COLOUR_COUNT;
}

/** Return text such as "crack 92 %". A region that has been taught has no confidence. */
export function captionOf({ label, confidence, unknown }) {
  if (unknown) return "Unknown";
  return confidence === undefined ? label : `${label} ${formatPercent(confidence)}`;
}

/** Return a line of text about the server's guess for a photo. */
export function describeGuess({ label, confidence, unknown, regions, has_objects: hasObjects }) {
  if (hasObjects) return `${counted(regions.length, "object")} found`;
  if (!unknown) return `${label} · ${formatPercent(confidence)}`;
  const title = regions.length ? "Unknown region" : "Unknown";
  return label ? `${title} · nearest: ${label}` : title;
}

/**
 * Replace what a frame shows of a guess: the heat map and the regions. Either may be left out.
 *
 * With `marksFirst`, all regions but the first are dashed.
 */
export function showFindings(frame, { heat_map: heatMap = null, regions = [] }, { marksFirst = false } = {}) {
  for (const old of frame.querySelectorAll(".finding")) old.remove();
  const boxes = regions.map((region) => boxElement(region.box, !region.unknown && region.label, captionOf(region)));
  if (marksFirst) for (const box of boxes.slice(1)) box.classList.add("minor");
  const heat = heatMap ? [element("img", { class: "heat", src: heatMap, alt: "" })] : [];
  for (const finding of [...heat, ...boxes.reverse()]) {
    finding.classList.add("finding");
    frame.append(finding);
  }
}
