// The views and dialogs, and their entries in the browser's history.
//
// The address names the view, so a reload keeps it. Each open dialog has an entry of its own, so Back closes it.

const viewButtons = [...document.querySelectorAll("nav button")];
const scrollByView = new Map();
const listeners = [];
let dialogs = []; // the open ones, the topmost last
let isGoingBack = false;

export const currentView = () => document.body.dataset.view;
export const topDialog = () => dialogs.findLast((dialog) => dialog.open) ?? null;

/** The listener is called whenever the view changes, or a dialog opens or closes. */
export const onNavigation = (listener) => listeners.push(listener);

function showView(view) {
  if (view === currentView()) return;
  scrollByView.set(currentView(), scrollY);
  document.body.dataset.view = view;
  for (const button of viewButtons) button.ariaCurrent = button.dataset.view === view ? "page" : null;
  scrollTo(0, scrollByView.get(view) ?? 0);
  navigated();
}

function viewInAddress() {
  const view = location.hash.slice(1);
  return viewButtons.some((button) => button.dataset.view === view) ? view : "photos";
}

const dialogsInHistory = () => history.state?.dialogs ?? 0;

/** The page cannot be used without the token, so Back does not close the dialog that asks for it. */
const closableDialogs = () => dialogs.filter((dialog) => dialog.id !== "login");

function navigated() {
  updateHistory();
  for (const listener of listeners) listener();
}

function updateHistory() {
  if (isGoingBack) return; // this runs again once the browser has gone back
  const openCount = closableDialogs().length;
  const keptCount = viewInAddress() === currentView() ? openCount : 0;
  if (dialogsInHistory() > keptCount) {
    isGoingBack = true;
    history.go(keptCount - dialogsInHistory());
    return;
  }
  if (viewInAddress() !== currentView()) history.pushState(null, "", `#${currentView()}`);
  while (dialogsInHistory() < openCount) history.pushState({ dialogs: dialogsInHistory() + 1 }, "");
}

function followBrowser() {
  const wasOurs = isGoingBack;
  isGoingBack = false;
  if (!wasOurs) {
    for (const dialog of closableDialogs().slice(dialogsInHistory()).reverse()) dialog.close();
    listOpenDialogs();
    showView(viewInAddress());
  }
  navigated();
}

function listOpenDialogs() {
  dialogs = [...new Set([...dialogs, ...document.querySelectorAll("dialog")].filter((dialog) => dialog.open))];
}

new MutationObserver(() => {
  listOpenDialogs();
  navigated();
}).observe(document.body, { subtree: true, attributeFilter: ["open"] });

for (const button of viewButtons) button.addEventListener("click", () => showView(button.dataset.view));
for (const button of document.querySelectorAll("[data-close]")) {
  button.addEventListener("click", () => button.closest("dialog").close());
}
addEventListener("popstate", followBrowser);
history.scrollRestoration = "manual";
followBrowser();
