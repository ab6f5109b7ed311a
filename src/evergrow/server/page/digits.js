// The class that each of the keys 1 to 9 stands for. The browser remembers that across reloads.

import { NONE_OF_THESE, model, onModel } from "./model.js";

let digitClasses = [];

const storageKey = () => `evergrow-digits ${location.pathname} ${model.name}`;

/** Return the class name for each of the keys 1 to 9, or null for a key that has none. */
export const digitNames = () => digitClasses.map((row) => row?.name ?? null);

/** Return the class that a key stands for, or null. */
export const classOfKey = (key) => (/^[1-9]$/.test(key) ? digitNames()[key - 1] : null);

/** A class keeps its digit for as long as it exists. A digit that becomes free goes only to a new class. */
function assignDigits() {
  const stored = JSON.parse(localStorage.getItem(storageKey())) ?? { classes: Array(9).fill(null), withoutDigit: [] };
  const drafts = model.drafts.map((name) => ({ name }));
  const rows = [...model.classes.map(({ id, name }) => ({ id, name })), ...drafts].filter(
    ({ name }) => name !== NONE_OF_THESE,
  );
  const isSameClass = (old, row) => (old.id === undefined ? old.name === row.name : old.id === row.id);
  const kept = stored.classes.map((old) => old && rows.find((row) => isSameClass(old, row)));
  const withoutDigit = new Set(stored.withoutDigit);
  const newRows = rows.filter((row) => !kept.includes(row) && !withoutDigit.has(row.id));
  digitClasses = kept.map((row) => row ?? newRows.shift() ?? null);

  const others = rows.filter((row) => !digitClasses.includes(row) && row.id !== undefined);
  localStorage.setItem(
    storageKey(),
    JSON.stringify({ classes: digitClasses, withoutDigit: others.map(({ id }) => id) }),
  );
}

onModel(assignDigits);
