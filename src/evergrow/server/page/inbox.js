// The photos that wait for an answer: guessing their classes, guessing again after each change, and teaching them.

import { ask, formOf } from "./api.js";
import { change, notifyDone, notifyFailure, onUndo } from "./changes.js";
import { counted, pause, some } from "./dom.js";
import { model, onModel } from "./model.js";
import { announce, notify } from "./notices.js";

const SURE_FROM = 0.8;
const MOST_PHOTOS = 3000;
const PHOTOS_TO_GUESS = 4;
const PHOTOS_TO_TEACH = 200;
const MOST_BYTES = 50e6;

/** Each photo has its `file`, and then a `guess` or an `error`. */
export const photos = new Set();
const listeners = [];
const taught = new Map(); // photos by the stamp of the change that took them, for an undo to bring back
let isGuessing = false;

export const onPhotos = (listener) => listeners.push(listener);

export function groupOf({ guess, error }) {
  if (error) return "failed";
  if (!guess) return model.classes.length ? "busy" : "unlabelled";
  return guess.unknown ? "unknown" : guess.confidence < SURE_FROM || model.classes.length < 2 ? "doubtful" : "sure";
}

export function addPhotos(files) {
  const identity = (file) => `${file.name} ${file.size} ${file.lastModified}`;
  const present = new Set([...photos].map(({ file }) => identity(file)));
  const fresh = files.filter((file) => !present.has(identity(file)));
  const taken = fresh.slice(0, Math.max(0, MOST_PHOTOS - photos.size));
  if (taken.length < fresh.length) notify(`The page holds ${counted(MOST_PHOTOS, "photo")}. Add the others once these are done.`, "caution");
  announce(`Added ${counted(taken.length, "photo")}.`);
  restore(taken.map(photoOf));
}

export const photoOf = (file) => ({ file, error: file.size > MOST_BYTES ? "It is larger than 50 MB." : null });

export function putAside(chosen) {
  take(chosen);
  notify(`Put ${counted(chosen.length, "photo")} aside.`, "done", () => restore(chosen));
}

/** `labels` has a class for each photo. They leave the page at once, and any that are not taught come back. */
export async function teach(chosen, labels) {
  take(chosen);
  const labelOf = new Map(chosen.map((photo, index) => [photo, labels[index]]));
  const parts = inParts(chosen.filter((photo) => !photo.error), PHOTOS_TO_TEACH);
  restore(chosen.filter((photo) => photo.error));
  const outcomes = await Promise.allSettled(parts.map((part) => teachPart(part, part.map((photo) => labelOf.get(photo)))));
  const results = outcomes.filter((each) => each.status === "fulfilled").map((each) => each.value);
  const failure = outcomes.find((each) => each.status === "rejected");
  if (results.length) report(results, [...new Set(labels)]);
  if (failure) notifyFailure(failure.reason);
  return !failure;
}

async function teachPart(part, labels) {
  try {
    const isOneClass = new Set(labels).size === 1;
    const form = formOf(part.map(({ file }) => file), isOneClass ? [labels[0]] : labels);
    const result = await change(`Learning ${counted(part.length, "photo")}…`, "learn", form);
    if (result.images) taught.set(result.stamp, part);
    if (taught.size > 20) taught.delete(taught.keys().next().value);
    return result;
  } catch (error) {
    restore(part);
    throw error;
  }
}

function report(results, names) {
  const learned = results.filter((result) => result.images);
  const count = learned.reduce((sum, result) => sum + result.images, 0);
  if (!count) return notify("It has learned all of that already.");
  notifyDone(`Learned ${counted(count, "photo")} of ${some(names)}.`, learned[0].stamp);
  // A few photos are most often corrections, which are meant to disagree with the model.
  const suspects = count < 20 ? [] : results.flatMap((result) => result.suspects);
  const lines = suspects.slice(0, 3).map((each) => `${each.path} was taught as ${each.label}, and looks like ${each.predicted}.`);
  if (lines.length) notify([...lines, "If a class was wrong, teach that photo again under the right one."].join("\n"), "caution");
}

function inParts(all, most) {
  const parts = [];
  let bytes = 0;
  for (const photo of all) {
    if (!parts.length || parts.at(-1).length === most || bytes + photo.file.size > 2 * MOST_BYTES) {
      parts.push([]);
      bytes = 0;
    }
    parts.at(-1).push(photo);
    bytes += photo.file.size;
  }
  return parts;
}

function take(chosen) {
  for (const photo of chosen) photos.delete(photo);
  changed();
}

function restore(chosen) {
  for (const photo of chosen) photos.add(photo);
  changed();
  keepGuessing();
}

function changed() {
  for (const listener of listeners) listener();
}

async function keepGuessing() {
  if (isGuessing) return;
  isGuessing = true;
  while (model.classes.length) {
    const due = [...photos].filter((photo) => !photo.error && photo.stamp !== model.stamp);
    if (!due.length) break;
    const known = due.filter((photo) => photo.ticket);
    try {
      await (known.length ? guessAgain(known) : guessFirst(inParts(due, PHOTOS_TO_GUESS)[0]));
    } catch {
      await pause(2000); // the server is busy or gone, and the banner tells of that
    }
    changed();
  }
  isGuessing = false;
}

async function guessFirst(part) {
  const { stamp } = model;
  // A file that was moved or deleted after it was chosen would fail like a server that is gone.
  for (const photo of part) await photo.file.slice(0, 1).arrayBuffer().catch(() => (photo.error = "The file is gone."));
  const readable = part.filter((photo) => !photo.error);
  if (!readable.length) return;
  const { predictions } = await ask("page/inbox", { body: formOf(readable.map(({ file }) => file)) });
  for (const [index, line] of predictions.entries()) {
    Object.assign(readable[index], line.error ? { error: `It cannot be read: ${line.error}.` } : { guess: line, ticket: line.ticket, stamp });
  }
}

async function guessAgain(known) {
  const { stamp } = model;
  const { predictions } = await ask("page/again", { body: { tickets: known.map((photo) => photo.ticket) } });
  for (const [index, guess] of predictions.entries()) Object.assign(known[index], guess ? { guess, stamp } : { ticket: null });
}

onModel(() => {
  if (!model.classes.length) for (const photo of photos) Object.assign(photo, { guess: null, stamp: undefined });
  changed();
  keepGuessing();
});
onUndo((stamps) => restore(stamps.flatMap((stamp) => taught.get(stamp) ?? [])));
