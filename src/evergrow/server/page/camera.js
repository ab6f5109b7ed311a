// The camera dialog. It shows a live guess with its boxes, and can teach the current frame or put it in the inbox.

import { requestJson } from "./api.js";
import { byId, onClick, onSubmit, sleep } from "./dom.js";
import { describeGuess, frameAround, showFindings } from "./frames.js";
import { NONE_OF_THESE, classNames, model, onModel } from "./model.js";
import { NameField } from "./names.js";
import { notify } from "./notices.js";
import { upload } from "./uploads.js";

const dialog = byId("camera");
const video = byId("video");
const frame = frameAround(video);
const liveGuess = byId("live-guess");
const nameField = new NameField(byId("camera-label"));
let isOpening = false;

const hasFrame = () => video.srcObject?.active && video.readyState >= video.HAVE_CURRENT_DATA && video.videoWidth > 2;

async function openCamera() {
  if (!navigator.mediaDevices) {
    // Browsers allow a live camera only on localhost or HTTPS. This input makes a phone open its camera app.
    byId("camera-file").click();
    return;
  }
  if (isOpening || dialog.open) return;
  isOpening = true;
  const stream = await requestStream();
  isOpening = false;
  if (!stream) return;

  const stopStream = () => stream.getTracks().forEach((track) => track.stop());
  dialog.addEventListener("close", stopStream, { once: true });
  liveGuess.textContent = "Looking…";
  showFindings(frame, {});
  dialog.showModal();
  video.srcObject = stream;
  await video.play().catch(() => {}); // this fails if the dialog is closed immediately
  while (stream.active) {
    if (hasFrame()) await showGuess();
    await sleep(300);
  }
  if (video.srcObject === stream) liveGuess.textContent = "The camera has stopped.";
}

/** Return the camera's stream. If there is none, tell the user why and return null. */
async function requestStream() {
  try {
    return await navigator.mediaDevices.getUserMedia({ video: { facingMode: "environment" } });
  } catch (error) {
    if (error.name === "NotAllowedError") {
      notify("The browser does not let this page use the camera. Allow it in the address bar, and retry.", "failure");
    } else {
      notify("No camera was found, or another program is using it.", "failure");
    }
    return null;
  }
}

async function showGuess() {
  let guess = {};
  let text = "Teach it what this is.";
  try {
    if (model.classes.length) {
      const form = new FormData();
      form.append("images", await captureFrame());
      guess = await requestJson("page/guess", { body: form });
      text = describeGuess(guess);
    }
  } catch (error) {
    text = error.message;
  }
  liveGuess.textContent = text;
  showFindings(frame, guess);
}

async function captureFrame() {
  const canvas = document.createElement("canvas");
  canvas.width = video.videoWidth;
  canvas.height = video.videoHeight;
  canvas.getContext("2d").drawImage(video, 0, 0);
  const blob = await new Promise((resolve) => canvas.toBlob(resolve, "image/jpeg", 0.92));
  return new File([blob], `camera-${Date.now()}.jpg`, { type: "image/jpeg" });
}

async function uploadFrame(label) {
  if (!hasFrame()) {
    notify("The camera shows no picture yet.", "note");
    return;
  }
  const file = await captureFrame();
  upload([{ file, path: file.name, label }]);
}

byId("camera-stage").prepend(frame);
onModel(() => {
  nameField.showHints();
  byId("camera-none").disabled = !classNames().length;
});
onClick("camera-none", () => uploadFrame(NONE_OF_THESE));
onClick("open-camera", openCamera);
onClick("snap", () => uploadFrame(null));
onSubmit("camera-teach", () => uploadFrame(nameField.read()?.labels[0]));
