// Requests to the server. If the server wants a token, the user is asked for it and the request is repeated.

import { byId } from "./dom.js";

export const NO_RESPONSE = 0;
const NO_RESPONSE_MESSAGE =
  "The server does not answer. Your labels are kept, and this page continues as soon as the server is back.";

let pendingLogin = null;

export class RequestError extends Error {
  /** `status` is the HTTP status or NO_RESPONSE, and `body` is the server's JSON. */
  constructor(status, body) {
    super(body.detail);
    this.status = status;
    this.needsPhotos = Boolean(body.needs_photos);
    this.isTemporary = status === NO_RESPONSE || status >= 502;
  }
}

/**
 * Return the response, or throw a RequestError.
 *
 * `options` may have `headers`, `timeoutSeconds`, and a `body`, which is a FormData or a value to send as JSON.
 */
export async function request(path, options = {}) {
  const { body, timeoutSeconds } = options;
  const token = sessionStorage.getItem("token");
  const isJson = body && !(body instanceof FormData);
  const headers = { ...options.headers };
  if (isJson) headers["content-type"] = "application/json";
  if (token) headers.authorization = `Bearer ${token}`;

  let response;
  try {
    response = await fetch(`api/${path}`, {
      method: body ? "POST" : "GET",
      body: isJson ? JSON.stringify(body) : body,
      headers,
      signal: timeoutSeconds && AbortSignal.timeout(1000 * timeoutSeconds),
    });
  } catch {
    throw new RequestError(NO_RESPONSE, { detail: NO_RESPONSE_MESSAGE });
  }
  if (response.ok) return response;

  if (response.status === 401) {
    const hasNewToken = token !== sessionStorage.getItem("token"); // another request may have asked for it already
    if (!hasNewToken) await askForToken(Boolean(token));
    return request(path, options);
  }
  const fallback = { detail: `The server failed, with status ${response.status}.` };
  throw new RequestError(response.status, await response.json().catch(() => fallback));
}

export async function requestJson(path, options) {
  const response = await request(path, options);
  try {
    return await response.json();
  } catch {
    throw new RequestError(NO_RESPONSE, { detail: NO_RESPONSE_MESSAGE });
  }
}

function askForToken(wasWrong) {
  pendingLogin ??= new Promise((resolve) => {
    const prompt = "Enter the token that the server was started with.";
    byId("login-text").textContent = wasWrong ? `That token was not accepted. ${prompt}` : prompt;
    byId("login").onclose = () => {
      const printableAscii = byId("token").value.replace(/[^ -~]/g, ""); // a header can hold nothing else
      sessionStorage.setItem("token", printableAscii.trim());
      byId("token").value = "";
      pendingLogin = null;
      resolve();
    };
    byId("login").showModal();
  });
  return pendingLogin;
}
