// What the page knows of the model. It follows the server, whoever makes the change.

import { ask, showTrouble } from "./api.js";
import { pause } from "./dom.js";

const SECONDS_BETWEEN_LOOKS = 2;
const listeners = [];
let latest = 0;

/** `drafts` are classes that were named here, and that the model can only have once they get photos. */
export const model = { stamp: undefined, classes: [], history: [], drafts: [] };

export const classNames = () => [...model.classes.map((row) => row.name), ...model.drafts];

/** A name that differs from a class's only in letter case or spacing means that class. */
export function spelled(typed) {
  const loose = (name) => name.normalize().toLowerCase().replace(/[_\s]+/g, " ").trim();
  return classNames().find((name) => loose(name) === loose(typed)) ?? typed.trim();
}

export const onModel = (listener) => listeners.push(listener);

export function setDrafts(names) {
  model.drafts = [...new Set(names)].filter((name) => !model.classes.some((row) => row.name === name));
  for (const listener of listeners) listener();
}

export async function refresh() {
  const mine = ++latest;
  const overview = await ask("page/overview");
  if (mine !== latest) return;
  Object.assign(model, overview);
  setDrafts(model.drafts);
}

export async function follow() {
  for (let wasGone = false; ; await pause(1000 * SECONDS_BETWEEN_LOOKS)) {
    try {
      if ((await ask("page/stamp")).stamp !== model.stamp || wasGone) await refresh();
      showTrouble("");
      wasGone = false;
    } catch (error) {
      showTrouble(error.message);
      wasGone = true;
    }
  }
}
