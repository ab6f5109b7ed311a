// Requests to the server, its token, and what is shown while it is gone.

import { byId } from "./dom.js";

export class Refusal extends Error {
  /** `status` is 0 where the server gave no answer. */
  constructor(status, body) {
    super(body.detail);
    this.status = status;
    this.needsPhotos = Boolean(body.needs_photos);
  }
}

const GONE = "The server does not answer. All that was saved is safe, and this page goes on as soon as it is back.";
let login = null;

export function showTrouble(text) {
  if (byId("offline").textContent !== text) byId("offline").textContent = text;
  byId("offline").hidden = !text;
  document.body.classList.toggle("offline", Boolean(text));
}

/** `body` is a FormData, or a value to send as JSON. Gives the response, or throws a Refusal. */
export async function send(path, { method, body, headers = {} } = {}) {
  const token = sessionStorage.getItem("token");
  const isJson = body && !(body instanceof FormData);
  let response;
  try {
    response = await fetch(`api/${path}`, {
      method: method ?? (body ? "POST" : "GET"),
      body: isJson ? JSON.stringify(body) : body,
      headers: { ...headers, ...(isJson && { "content-type": "application/json" }), ...(token && { authorization: `Bearer ${token}` }) },
    });
  } catch {
    throw new Refusal(0, { detail: GONE });
  }
  if (response.status === 401) {
    await askForToken(Boolean(token));
    return send(path, { method, body, headers });
  }
  if (response.ok) return response;
  throw new Refusal(response.status, await response.json().catch(() => ({ detail: `The server failed, with status ${response.status}.` })));
}

export const ask = async (path, options) => (await send(path, options)).json();

export function formOf(files, labels = []) {
  const form = new FormData();
  for (const file of files) form.append("images", file, file.name);
  for (const label of labels) form.append("label", label);
  return form;
}

function askForToken(wasWrong) {
  login ??= new Promise((resolve) => {
    byId("login-text").textContent = `${wasWrong ? "That token was not accepted. " : ""}Enter the token that the server was started with.`;
    byId("login").onclose = () => {
      sessionStorage.setItem("token", byId("token").value.replace(/[^ -~]/g, "").trim());
      byId("token").value = "";
      login = null;
      resolve();
    };
    byId("login").showModal();
  });
  return login;
}
