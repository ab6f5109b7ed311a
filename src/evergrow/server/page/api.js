// Requests to the server, and its token.

import { byId } from "./dom.js";

export class Refusal extends Error {
  /** `status` is 0 where the server gave no answer. */
  constructor(status, body) {
    super(body.detail);
    this.status = status;
    this.needsPhotos = Boolean(body.needs_photos);
    this.mayPass = status === 0 || status >= 502;
  }
}

const GONE = "The server does not answer. Your answers are kept, and this page goes on as soon as it is back.";
let login = null;

/** `body` is a FormData, or a value to send as JSON. Gives the response, or throws a Refusal, also after `seconds`. */
export async function send(path, { body, seconds } = {}) {
  const token = sessionStorage.getItem("token");
  const isJson = body && !(body instanceof FormData);
  let response;
  try {
    response = await fetch(`api/${path}`, {
      method: body ? "POST" : "GET",
      body: isJson ? JSON.stringify(body) : body,
      headers: { ...(isJson && { "content-type": "application/json" }), ...(token && { authorization: `Bearer ${token}` }) },
      signal: seconds && AbortSignal.timeout(1000 * seconds),
    });
  } catch {
    throw new Refusal(0, { detail: GONE });
  }
  if (response.status === 401) {
    if (token === sessionStorage.getItem("token")) await askForToken(Boolean(token));
    return send(path, { body, seconds });
  }
  if (response.ok) return response;
  throw new Refusal(response.status, await response.json().catch(() => ({ detail: `The server failed, with status ${response.status}.` })));
}

export async function ask(path, options) {
  const response = await send(path, options);
  return response.json().catch(() => Promise.reject(new Refusal(0, { detail: GONE })));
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
