// Sending the user's actions on photos to the server.
//
// Each action stays in localStorage until the server has received it, so neither a closed tab nor a stopped server
// loses a label. An action has an id, and the server performs it only once, however often it is sent.

import { NO_RESPONSE, requestJson } from "./api.js";
import { sleep } from "./dom.js";
import { model, pollNow } from "./model.js";
import { dismiss, notify } from "./notices.js";

const FAULT_TOPIC = "unsent labels";

const resolvers = new Map(); // for each action of this tab, by id: the function that receives the server's response
let isSending = false;
let lastFault = null; // why the last try to send has failed, if it is going to be repeated
let lastIdTime = 0;

/** The start of this model's keys in localStorage and sessionStorage. */
export const storagePrefix = () => `evergrow ${location.pathname} ${model.name} `;

/** Return a unique id. Ids sort in the order in which they were created. */
export function newId() {
  lastIdTime = Math.max(Date.now(), lastIdTime + 1);
  const [random] = crypto.getRandomValues(new Uint32Array(1));
  return `${lastIdTime}-${random}`;
}

/** Return the actions of all tabs that the server has not received yet, oldest first. */
export function pendingActions() {
  const keys = Object.keys(localStorage).filter((key) => key.startsWith(storagePrefix()));
  const actions = keys.sort().map((key) => JSON.parse(localStorage.getItem(key)));
  return actions.filter(Boolean); // another tab may have just removed one
}

/** Queue an action. The promise resolves to the server's response, or to null if the server refuses the action. */
export function submitAction(action) {
  localStorage.setItem(storagePrefix() + action.id, JSON.stringify(action));
  const response = new Promise((resolve) => resolvers.set(action.id, resolve));
  sendPendingActions();
  return response;
}

/** Resolve once the server has received all actions. Throws a RequestError if the server cannot take them now. */
export async function allActionsSent() {
  while (pendingActions().length) {
    if (lastFault) throw lastFault;
    await sleep(50);
  }
}

export async function sendPendingActions() {
  if (isSending) return;
  isSending = true;
  while (true) {
    const [action] = pendingActions();
    if (!action) break;
    let response = null;
    try {
      response = await requestJson("page/act", { body: action, timeoutSeconds: 20 });
    } catch (error) {
      if (error.isTemporary) {
        showFault(error);
        await sleep(1000);
        continue;
      }
      notify(error.message, "failure");
    }
    clearFault();
    localStorage.removeItem(storagePrefix() + action.id);
    resolvers.get(action.id)?.(response);
    resolvers.delete(action.id);
    pollNow();
  }
  // Any actions that are still unresolved have been sent by another tab.
  for (const resolve of resolvers.values()) resolve({});
  resolvers.clear();
  clearFault();
  isSending = false;
}

function clearFault() {
  lastFault = null;
  dismiss(FAULT_TOPIC);
}

/** If the server does not answer at all, the banner says so already. */
function showFault(error) {
  if (error.status !== NO_RESPONSE && error.message !== lastFault?.message) {
    notify(`Your labels are kept, but cannot be saved yet. ${error.message}`, "failure", { topic: FAULT_TOPIC });
  }
  lastFault = error;
}
