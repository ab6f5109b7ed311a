// Pictures from the server. They are fetched by script, since an <img> cannot send the token, and only once they are near.

import { send } from "./api.js";
import { element, pause } from "./dom.js";

const MOST_KEPT = 1500;
const AT_ONCE = 3; // a browser has six connections, and answers must not wait behind pictures
const addresses = new Map();
const queue = [];
let running = 0;

const watcher = new IntersectionObserver(
  (entries) => {
    for (const { target } of entries.filter((entry) => entry.isIntersecting)) {
      watcher.unobserve(target);
      queue.push(target);
    }
    work();
  },
  { rootMargin: "400px" },
);

export function pictureOf(id, { large = false, alt = "" } = {}) {
  const image = Object.assign(element("img", { alt, class: "picture", draggable: "false" }), { path: `photos/${id}${large ? "?large=true" : ""}` });
  if (addresses.has(image.path)) image.src = addresses.get(image.path);
  else watcher.observe(image);
  return image;
}

export const noPicture = (name) => element("div", { class: "picture none quiet" }, name);

async function work() {
  if (running === AT_ONCE || !queue.length) return;
  running += 1;
  work();
  for (let image; (image = queue.shift()); ) if (image.isConnected) await load(image);
  running -= 1;
}

async function load(image) {
  try {
    if (!addresses.has(image.path)) addresses.set(image.path, URL.createObjectURL(await (await send(image.path)).blob()));
    image.src = addresses.get(image.path);
  } catch (error) {
    if (error.status && !error.mayPass) return image.replaceWith(noPicture("No picture"));
    pause(2000).then(() => watcher.observe(image));
  }
  if (addresses.size <= MOST_KEPT) return;
  const [[path, address]] = addresses;
  URL.revokeObjectURL(address);
  addresses.delete(path);
}
