// Uploading photos, a batch at a time. A file that cannot be used is reported, and does not stop the others.

import { newId, submitAction } from "./actions.js";
import { NO_RESPONSE, requestJson } from "./api.js";
import { byId, counted, formatNumber, onClick, shortList, sleep } from "./dom.js";
import { enlarge, followUpload } from "./inbox.js";
import { NONE_OF_THESE, classNames, pollNow } from "./model.js";
import { notify } from "./notices.js";
import { onUndo, pushUndo, reportDone } from "./undo.js";

const MAX_BYTES = 50e6; // for one photo, and for one request
const PHOTOS_PER_REQUEST = 25;

const openUploads = new Set();
let previousUpload = Promise.resolve();
let photosLeft = 0;

/** Upload photos after any earlier uploads. Each photo has a `file`, a `path`, and optionally a `label`. */
export function upload(photos) {
  const job = new Upload(photos);
  photosLeft += photos.length;
  openUploads.add(job);
  previousUpload = previousUpload.then(() => followUpload(job.run())).finally(() => openUploads.delete(job));
}

class Upload {
  constructor(photos) {
    this.batches = inBatches(photos);
    this.actionIds = this.batches.map(newId);
    this.takeBackId = newId();
    const hasLabels = photos.some((photo) => photo.label);
    const ids = [...this.actionIds, this.takeBackId];
    this.undoKey = hasLabels ? pushUndo({ ids, said: "teaching those photos." }) : null;
    this.isStopped = false;
    this.isUndone = false;
    // For each photo that the server has: its `id`, `name`, `label`, the label `sentAs`, and its former class `taught`.
    this.received = [];
    this.skipped = []; // the paths of the photos that were not sent, because the upload was stopped
    this.errors = [];
  }

  async run() {
    const classesBefore = new Set([...classNames(), NONE_OF_THESE]);
    for (const [index, batch] of this.batches.entries()) {
      showProgress();
      if (this.isStopped) this.skipped.push(...batch.map(({ path }) => path));
      else await this.sendBatch(index);
      photosLeft -= batch.length;
      showProgress();
      pollNow();
    }
    if (this.isUndone) return;
    await this.takeBackConflicts();
    if (this.received.length) this.reportReceived(classesBefore);
    reportList(this.errors, `${counted(this.errors.length, "file")} could not be used:`);
    reportList(this.skipped, `Stopped. ${counted(this.skipped.length, "photo was", "photos were")} not sent:`);
  }

  /** A photo that came with two labels keeps neither, because only the user knows which is right. */
  async takeBackConflicts() {
    const copiesById = new Map();
    for (const photo of this.received.filter(({ label }) => label)) {
      copiesById.set(photo.id, [...(copiesById.get(photo.id) ?? []), photo]);
    }
    const conflicts = [...copiesById.values()].filter((copies) =>
      copies.some(({ sentAs }) => sentAs !== copies[0].sentAs),
    );
    if (!conflicts.length) return;
    const photos = conflicts.map(([{ id }]) => id);
    await submitAction({ id: this.takeBackId, kind: "take back", photos });
    this.received = this.received.filter(({ id }) => !photos.includes(id));
    const lines = conflicts.map((copies) => copies.map(({ name }) => name).join(" and "));
    reportList(lines, `Two classes share ${counted(conflicts.length, "photo")}. Choose the right class under Photos:`);
  }

  reportReceived(classesBefore) {
    const labelled = this.received.filter(({ label }) => label);
    const waiting = this.received.filter(({ label }) => !label);
    const photos = labelled.map(({ id }) => id);
    const action = { kind: "teach", photos, labels: labelled.map(({ label }) => label), may_be_new: true };
    // The inbox sorts new photos in among the others, where they may be far down.
    const buttons = waiting.length ? { [waiting.length > 1 ? "Show them" : "Show it"]: () => enlarge(waiting, 0) } : {};
    reportDone(summaryOf(this.received, classesBefore), this.undoKey, { fields: { action }, buttons });
  }

  async sendBatch(index) {
    // The files are read first, because one that has been moved would make `fetch` fail as if the server were gone.
    const photos = [];
    for (const photo of await Promise.all(this.batches[index].map(readPhoto))) {
      if (photo.error) this.errors.push(`${photo.path}: ${photo.error}`);
      else photos.push(photo);
    }
    if (!photos.length) return;

    const form = new FormData();
    form.append("action", this.actionIds[index]);
    form.append("more_follow", Boolean(this.batches[index + 1]?.[0].label));
    for (const { content, path, label } of photos) {
      form.append("images", new Blob([content]), path);
      if (label) form.append("label", label);
    }
    try {
      const results = await this.post(form);
      if (!results) this.skipped.push(...photos.map(({ path }) => path));
      for (const [position, result] of results?.entries() ?? []) this.record(photos[position], result);
    } catch (error) {
      this.errors.push(...photos.map(({ path }) => `${path}: ${error.message}`));
    }
  }

  /** Return the server's result for each photo. While it cannot take them, keep trying. If stopped, return null. */
  async post(form) {
    while (!this.isStopped) {
      try {
        const response = await requestJson("inbox", { body: form });
        return response.photos;
      } catch (error) {
        if (!error.isTemporary) throw error;
        showProgress(error);
      }
      await sleep(1000);
    }
    return null;
  }

  record(photo, result) {
    if (!result.id) {
      this.errors.push(`${photo.path}: ${result.error}`);
      return;
    }
    // If the label is a class's former name, `answered` has its present name.
    const label = photo.label ? (result.answered ?? photo.label) : null;
    this.received.push({ id: result.id, name: photo.path, label, sentAs: photo.label, taught: result.taught });
  }
}

/** Return the photo with either its `content` or an `error`. */
async function readPhoto(photo) {
  const { file } = photo;
  if (file?.type.startsWith("video/")) return { ...photo, error: "it is a video" };
  if (file?.size > MAX_BYTES) return { ...photo, error: "it is larger than 50 MB" };
  const content = await file?.arrayBuffer().catch(() => null);
  if (!content) return { ...photo, error: "it has been moved or changed since it was chosen" };
  return { ...photo, content };
}

/** Photos with labels come first. In one request, either all photos have a label or none has. */
function inBatches(photos) {
  const batches = [];
  for (const group of [photos.filter((photo) => photo.label), photos.filter((photo) => !photo.label)]) {
    let batch = null;
    let batchBytes = 0;
    for (const photo of group) {
      const bytes = photo.file?.size ?? 0;
      if (!batch || batch.length === PHOTOS_PER_REQUEST || batchBytes + bytes > MAX_BYTES) {
        batch = [];
        batchBytes = 0;
        batches.push(batch);
      }
      batch.push(photo);
      batchBytes += bytes;
    }
  }
  return batches;
}

function summaryOf(received, classesBefore) {
  const labelled = received.filter((photo) => photo.label);
  const names = [...new Set(labelled.map((photo) => photo.label))].sort();
  const newNames = names.filter((name) => !classesBefore.has(name));
  const moved = labelled.filter((photo) => photo.taught && photo.taught !== photo.label);
  const formerClasses = [...new Set(moved.map((photo) => photo.taught))];
  const unlabelledCount = received.length - labelled.length;
  const unchangedCount = received.filter((photo) => photo.taught).length - moved.length;

  const sentences = [];
  if (labelled.length) sentences.push(`Taught ${counted(labelled.length, "photo")} as ${shortList(names)}.`);
  if (newNames.length === 1) sentences.push(`${newNames[0]} is a new class.`);
  if (newNames.length > 1) sentences.push(`${shortList(newNames)} are new classes.`);
  if (moved.length) sentences.push(`${moved.length} moved from ${shortList(formerClasses)}.`);
  if (unlabelledCount) sentences.push(`Added ${counted(unlabelledCount, "photo")}.`);
  if (unchangedCount) sentences.push(`${unchangedCount} had been taught already.`);
  return sentences.join(" ");
}

function reportList(lines, title) {
  if (lines.length) notify([title, ...lines].join("\n"), "caution");
}

/** `fault` is the error that keeps the server from taking the photos, if there is one. */
function showProgress(fault = null) {
  let text = `Sending photos: ${formatNumber(photosLeft)} left. Keep this page open until they have all been sent.`;
  if (fault) {
    const cause = fault.status === NO_RESPONSE ? "" : ` ${fault.message}`; // the banner says so otherwise
    text = `${counted(photosLeft, "photo")} cannot be sent yet.${cause} This page keeps trying.`;
  }
  byId("uploading").hidden = !photosLeft;
  byId("uploading").classList.toggle("failure", Boolean(fault));
  byId("uploading-title").textContent = text;
}

onUndo(({ key }) => {
  const job = [...openUploads].find(({ undoKey }) => undoKey === key);
  if (!job) return;
  job.isStopped = true;
  job.isUndone = true;
});
onClick("stop-uploading", () => {
  for (const job of openUploads) job.isStopped = true;
});
addEventListener("beforeunload", (event) => {
  if (photosLeft) event.preventDefault();
});
