// The camera: a guess that follows what it sees, and teaching that.

import { ask } from "./api.js";
import { byId, onSubmit, pause, percent } from "./dom.js";
import { model } from "./model.js";
import { nameField } from "./names.js";
import { notify } from "./notices.js";
import { upload } from "./uploading.js";

const video = byId("video");
const takeName = nameField(byId("camera-label"));
let isOpening = false;

const hasPicture = () => video.srcObject?.active && video.readyState >= video.HAVE_CURRENT_DATA && video.videoWidth > 2;

async function open() {
  // A browser lends its camera only to a page on localhost or HTTPS. Elsewhere, a phone opens its own camera app.
  if (!navigator.mediaDevices) return byId("camera-file").click();
  if (isOpening || byId("camera").open) return;
  isOpening = true;
  let stream;
  try {
    stream = await navigator.mediaDevices.getUserMedia({ video: { facingMode: "environment" } });
  } catch (error) {
    const isRefused = error.name === "NotAllowedError";
    return notify(isRefused ? "The browser does not let this page use the camera. Allow it beside the address, and try again." : "No camera was found, or another program is using it.", "failure");
  } finally {
    isOpening = false;
  }
  byId("camera").addEventListener("close", () => stream.getTracks().forEach((track) => track.stop()), { once: true });
  byId("live-guess").textContent = "Looking…";
  byId("camera").showModal();
  video.srcObject = stream;
  await video.play().catch(() => {}); // it was closed again at once
  for (; stream.active; await pause(300)) if (hasPicture()) byId("live-guess").textContent = await guess().catch((error) => error.message);
  if (video.srcObject === stream) byId("live-guess").textContent = "The camera has stopped.";
}

async function guess() {
  if (!model.classes.length) return "Teach it what this is.";
  const form = new FormData();
  form.append("images", await frame());
  const [best] = (await ask("page/guess", { body: form })).predictions;
  return best.unknown ? "Unknown" : `${best.label} · ${percent(best.confidence)}`;
}

async function frame() {
  const canvas = Object.assign(document.createElement("canvas"), { width: video.videoWidth, height: video.videoHeight });
  canvas.getContext("2d").drawImage(video, 0, 0);
  const blob = await new Promise((resolve) => canvas.toBlob(resolve, "image/jpeg", 0.92));
  return new File([blob], `camera-${Date.now()}.jpg`, { type: "image/jpeg" });
}

async function keep(label) {
  if (!hasPicture()) return notify("The camera shows no picture yet.", "note");
  const file = await frame();
  upload([{ file, path: file.name, label }]);
}

byId("open-camera").addEventListener("click", open);
byId("snap").addEventListener("click", () => keep(null));
onSubmit("camera-teach", () => keep(takeName(true).labels?.[0]));
