// The camera: a guess that follows what it sees, and teaching that.

import { ask, formOf } from "./api.js";
import { byId, onSubmit, pause, percent } from "./dom.js";
import { addPhotos, photoOf, teach } from "./inbox.js";
import { model, spelled } from "./model.js";
import { notify } from "./notices.js";

const video = byId("video");

async function open() {
  // A browser lends its camera only to a page on localhost or HTTPS. Elsewhere, a phone opens its own camera app.
  if (!navigator.mediaDevices) return byId("camera-file").click();
  let stream;
  try {
    stream = await navigator.mediaDevices.getUserMedia({ video: { facingMode: "environment" } });
  } catch (error) {
    const isRefused = error.name === "NotAllowedError";
    return notify(isRefused ? "The browser does not let this page use the camera. Allow it beside the address, and try again." : "No camera was found, or another program is using it.", "failure");
  }
  byId("camera").onclose = () => stream.getTracks().forEach((track) => track.stop());
  byId("live-guess").textContent = "Looking…";
  byId("camera-status").textContent = "";
  byId("camera").showModal();
  video.srcObject = stream;
  await video.play().catch(() => {}); // it was closed again at once
  while (stream.active) {
    byId("live-guess").textContent = await guess().catch((error) => error.message);
    await pause(300);
  }
}

async function guess() {
  if (!model.classes.length) return "Teach it what this is.";
  const [best] = (await ask("predict", { body: formOf([await frame()]) })).predictions;
  return best.unknown ? "Unknown" : `${best.label} · ${percent(best.confidence)}`;
}

async function frame() {
  const canvas = Object.assign(document.createElement("canvas"), { width: video.videoWidth || 1, height: video.videoHeight || 1 });
  canvas.getContext("2d").drawImage(video, 0, 0);
  const blob = await new Promise((resolve) => canvas.toBlob(resolve, "image/jpeg", 0.92));
  return new File([blob], `camera-${Date.now()}.jpg`, { type: "image/jpeg" });
}

byId("open-camera").addEventListener("click", open);
byId("snap").addEventListener("click", async () => {
  addPhotos([await frame()]);
  byId("camera-status").textContent = "The photo is with the others.";
});
onSubmit("camera-teach", async () => {
  const name = spelled(byId("camera-label").value);
  byId("camera-status").textContent = `Learning ${name}…`;
  if (await teach([photoOf(await frame())], [name])) byId("camera-status").textContent = `Learned ${name}. Show it from another side too.`;
  else byId("camera").close(); // the reason is shown behind it
});
