// Helpers for creating elements and formatting text. Text is only ever inserted as text, so it cannot become markup.

export const byId = (id) => document.getElementById(id);

/** Create an element. An attribute such as `onclick` adds a listener, and children that are falsy are skipped. */
export function element(tag, attributes = {}, ...children) {
  const created = document.createElement(tag);
  for (const [key, value] of Object.entries(attributes)) {
    if (key.startsWith("on")) created.addEventListener(key.slice(2), value);
    else created.setAttribute(key, value);
  }
  created.append(...children.filter(Boolean));
  return created;
}

/** Replace a list's items. If the focus was in the list, it moves to the new control with the same `data-key`. */
export function replaceItems(list, items) {
  const focusedKey = list.contains(document.activeElement) && document.activeElement.dataset.key;
  list.replaceChildren(...items);
  if (!focusedKey) return;
  const controls = [...list.querySelectorAll("[data-key]")];
  controls.find((control) => control.dataset.key === focusedKey)?.focus();
}

export function onClick(id, handle) {
  byId(id).addEventListener("click", () => handle());
}

export function onSubmit(id, handle) {
  byId(id).addEventListener("submit", (event) => {
    event.preventDefault();
    handle();
  });
}

export const formatNumber = (number) => number.toLocaleString("en");

export const formatPercent = (fraction) => `${Math.round(100 * fraction)}\u00a0%`;

/** Return text such as "1 photo" or "2 photos". */
export function counted(count, singular, plural = `${singular}s`) {
  return `${formatNumber(count)} ${count === 1 ? singular : plural}`;
}

/** Return text such as "apple, pear, plum and 4 more". */
export function shortList(names, limit = 3) {
  const shown = names.slice(0, limit).join(", ");
  return names.length > limit ? `${shown} and ${names.length - limit} more` : shown;
}

export const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));
