// Loading pictures from the server as they scroll into view. A script fetches them, as an <img> cannot send the token.

import { request } from "./api.js";
import { element, sleep } from "./dom.js";

const MAX_CACHED = 1500;
const MAX_LOADERS = 3; // a browser opens six connections, and labels must not wait behind pictures

const objectUrls = new Map(); // by the path on the server, oldest first
const waitingImages = [];
let loaderCount = 0;

const observer = new IntersectionObserver(queueVisible, { rootMargin: "400px" });

export function pictureOf(id, { large = false, alt = "" } = {}) {
  const image = element("img", { alt, class: "picture", draggable: "false" });
  image.path = large ? `photos/${id}?large=true` : `photos/${id}`;
  if (objectUrls.has(image.path)) image.src = objectUrls.get(image.path);
  else observer.observe(image);
  return image;
}

const missingPicture = (text) => element("div", { class: "picture none quiet", title: text }, text);

function queueVisible(entries) {
  for (const { target, isIntersecting } of entries) {
    if (!isIntersecting) continue;
    observer.unobserve(target);
    waitingImages.push(target);
  }
  while (loaderCount < MAX_LOADERS && waitingImages.length) runLoader();
}

async function runLoader() {
  loaderCount += 1;
  while (waitingImages.length) {
    const image = waitingImages.shift();
    if (image.isConnected) await load(image);
  }
  loaderCount -= 1;
}

async function load(image) {
  try {
    if (!objectUrls.has(image.path)) {
      const response = await request(image.path);
      objectUrls.set(image.path, URL.createObjectURL(await response.blob()));
    }
    image.src = objectUrls.get(image.path);
  } catch (error) {
    if (error.status && !error.isTemporary) image.replaceWith(missingPicture(error.message));
    else sleep(2000).then(() => observer.observe(image));
  }
  if (objectUrls.size > MAX_CACHED) {
    const [oldestPath] = objectUrls.keys();
    URL.revokeObjectURL(objectUrls.get(oldestPath));
    objectUrls.delete(oldestPath);
  }
}
