// Sending photos to the server, a few at a time. A file that cannot be used is named, and hinders no other.

import { newId, onUndo, remember, tell } from "./actions.js";
import { ask } from "./api.js";
import { byId, counted, pause, some } from "./dom.js";
import { whileAdding } from "./grid.js";
import { classNames, lookSoon } from "./model.js";
import { notify } from "./notices.js";

const MOST_BYTES = 50e6;
const PHOTOS_A_REQUEST = 25;
const undone = new Set();
let last = Promise.resolve();
let left = 0;
let stops = 0;

/** Each of `photos` has a `file`, a `path`, and a `label` or null. */
export function upload(photos) {
  left += photos.length;
  const [stopsBefore, parts] = [stops, inParts(photos)];
  const entry = photos.some(({ label }) => label) && remember({ ids: parts.map(newId), said: "teaching those photos." });
  const isStopped = () => stops !== stopsBefore || undone.has(entry.key);
  last = last.then(() => whileAdding(sendAll(parts, entry, isStopped))).finally(() => showProgress(0));
}

async function sendAll(parts, entry, isStopped) {
  const known = new Set(classNames());
  const [faults, taken] = [[], []];
  for (const [number, part] of parts.entries()) {
    showProgress(0);
    const readable = isStopped() ? [] : (await Promise.all(part.map((photo) => withContent(photo, faults)))).filter(Boolean);
    try {
      const id = entry ? entry.ids[number] : newId();
      const lines = readable.length ? await sendPart(readable, id, Boolean(parts[number + 1]?.[0].label), isStopped) : [];
      for (const [index, line] of lines.entries()) {
        if (line.id) taken.push({ ...readable[index], ...line, given: readable[index].label });
        else faults.push(`${readable[index].path}: ${line.error}`);
      }
    } catch (error) {
      faults.push(...readable.map(({ path }) => `${path}: ${error.message}`));
    }
    showProgress(part.length);
    lookSoon();
  }
  if (!undone.has(entry.key)) report(taken, known, entry);
  if (faults.length) notify(`${counted(faults.length, "file")} could not be used:\n${faults.join("\n")}`, "caution");
}

/** A file that was moved after it was chosen would fail like a server that is gone, so it is read first. */
async function withContent(photo, faults) {
  const { file, path } = photo;
  const fault = file?.type.startsWith("video/") ? "it is a video" : file?.size > MOST_BYTES && "it is larger than 50 MB";
  const content = !fault && (await file?.arrayBuffer().catch(() => null));
  if (content) return { ...photo, content };
  faults.push(`${path}: ${fault || "it has been moved or changed since it was chosen"}`);
  return null;
}

async function sendPart(part, id, moreFollow, isStopped) {
  const form = new FormData();
  form.append("action", id);
  form.append("more_follow", moreFollow);
  for (const { content, path, label } of part) {
    form.append("images", new Blob([content]), path);
    if (label) form.append("label", label);
  }
  for (; !isStopped(); await pause(1000)) {
    try {
      return (await ask("inbox", { body: form })).photos;
    } catch (error) {
      if (!error.mayPass) throw error;
    }
  }
  return [];
}

/** The photos of a part either all have a label, or none has. */
function inParts(photos) {
  const parts = [];
  let bytes = 0;
  for (const photo of [...photos].sort((one, other) => !one.label - !other.label)) {
    const size = photo.file?.size ?? 0;
    const part = parts.at(-1);
    if (!part || part.length === PHOTOS_A_REQUEST || bytes + size > MOST_BYTES || !part[0].label !== !photo.label) {
      parts.push([]);
      bytes = 0;
    }
    parts.at(-1).push(photo);
    bytes += size;
  }
  return parts;
}

function report(taken, known, entry) {
  if (!taken.length) return;
  const taught = taken.filter(({ given }) => given).map((each) => ({ ...each, label: each.answered ?? each.given }));
  const names = [...new Set(taught.map(({ label }) => label))].sort();
  const fresh = names.filter((name) => !known.has(name));
  const moved = taught.filter((each) => each.taught && each.taught !== each.label);
  const same = taken.filter((each) => each.taught).length - moved.length;
  const said = [
    taught.length && `Taught ${counted(taught.length, "photo")} as ${some(names)}.`,
    fresh.length && `${some(fresh)} ${fresh.length > 1 ? "are new classes" : "is a new class"}.`,
    moved.length && `${moved.length} moved from ${some([...new Set(moved.map((each) => each.taught))])}.`,
    taken.length > taught.length && `Added ${counted(taken.length - taught.length, "photo")}.`,
    same && `${same} had been taught already.`,
  ];
  tell(entry, said.filter(Boolean).join(" "));
}

function showProgress(sent) {
  left -= sent;
  byId("uploading").hidden = !left;
  byId("uploading-title").textContent = `Sending photos: ${left.toLocaleString("en")} left. Keep this page open until they are there.`;
}

onUndo(({ key }) => undone.add(key));
byId("stop-uploading").addEventListener("click", () => (stops += 1));
addEventListener("beforeunload", (event) => left && event.preventDefault());
