// Making elements. Text only ever goes in as text, so a name can never become markup.

export const byId = (id) => document.getElementById(id);

export function element(tag, attributes = {}, ...children) {
  const made = document.createElement(tag);
  for (const [key, value] of Object.entries(attributes)) {
    if (key.startsWith("on")) made.addEventListener(key.slice(2), value);
    else made.setAttribute(key, value);
  }
  made.append(...children.filter(Boolean));
  return made;
}

/** Replaces a list's items. If the focus was in it, it goes to the control with the same `data-key`. */
export function refill(list, items) {
  const key = list.contains(document.activeElement) && document.activeElement.dataset.key;
  list.replaceChildren(...items);
  if (key) [...list.querySelectorAll("[data-key]")].find((control) => control.dataset.key === key)?.focus();
}

export function onSubmit(id, handle) {
  byId(id).addEventListener("submit", (event) => {
    event.preventDefault();
    handle();
  });
}

export const counted = (count, one, many = `${one}s`) => `${count.toLocaleString("en")} ${count === 1 ? one : many}`;

export const percent = (fraction) => `${Math.round(100 * fraction)}\u00a0%`;

export const some = (names, most = 3) =>
  names.slice(0, most).join(", ") + (names.length > most ? ` and ${names.length - most} more` : "");

export const pause = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));
