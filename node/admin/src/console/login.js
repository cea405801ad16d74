// Asks for the admin token: in place of what the node will not show without it, or in a dialog before an action.

import { ApiError, hasToken, setToken } from "./api.js";
import { byId, render } from "./dom.js";

const TITLES = { all: "This node needs its admin token", tasks: "Tasks hold callers' text, and need the admin token" };

const form = byId("login");
const field = /** @type {HTMLInputElement} */ (byId("token"));
const dialog = /** @type {HTMLDialogElement} */ (byId("unlock"));

/** What the node will not show without a token. @type {"all" | "tasks" | undefined} */
export let locked;
let isRefused = false;
/** The action that waits for the token, such as "Sending". */
let action = "";
let changed = () => {};

/** @param {() => void} listener Called when a token is given or forgotten. */
export function onToken(listener) {
  changed = listener;
}

/** @param {string | null} token */
export function useToken(token) {
  setToken(token);
  locked = undefined;
  isRefused = false;
  changed();
}

function dropToken() {
  isRefused ||= hasToken();
  setToken(null);
}

/** @param {"all" | "tasks"} what */
export function lock(what) {
  if (locked !== "all") locked = what;
  dropToken();
}

/**
 * Asks for the token if there is none, and again if the node refuses it.
 * @template T @param {string} name @param {() => Promise<T>} act
 * @returns {Promise<T | undefined>} Nothing if the user gives no token.
 */
export async function withToken(name, act) {
  for (;;) {
    if (!hasToken()) {
      action = name;
      dialog.showModal();
      renderLogin();
      field.focus();
      await new Promise((resolve) => dialog.addEventListener("close", resolve, { once: true }));
      renderLogin();
      if (!hasToken()) return undefined;
    }
    const answer = await act();
    if (!(answer instanceof ApiError && answer.status === 401)) return answer;
    dropToken();
  }
}

export function renderLogin() {
  const slot = dialog.open ? dialog : byId(locked === "tasks" ? "task-gate" : "gate");
  // The tasks may have been refused first, which has shown the form in their place.
  const appears = locked === "all" && (form.hidden || form.parentElement !== slot);
  if (form.parentElement !== slot) slot.prepend(form);
  form.hidden = !locked && !dialog.open;
  byId("forget").hidden = !hasToken();
  render(byId("login-title"), dialog.open ? `${action} needs the admin token` : locked && TITLES[locked]);
  render(byId("login-error"), isRefused && "The node refused that token.");
  if (appears) field.focus();
}

form.addEventListener("submit", (event) => {
  event.preventDefault();
  const token = field.value.trim();
  field.value = "";
  dialog.close();
  useToken(token);
});
