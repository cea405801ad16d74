// One page of the tasks that fit the search.

import { ApiError, now } from "./api.js";
import { hasEnded } from "./counts.js";
import { badge, byId, clock, empty, h, matches, plural, render, tableHead } from "./dom.js";
import { lifetime, stateBadge, whyItWaits } from "./task.js";
import { query, searchLink } from "./view.js";

/**
 * @import {Gathered, Task} from "./api.js"
 * @import {Search} from "./view.js"
 *
 * @typedef {object} ListView
 * @property {Search} search
 * @property {string} filter
 * @property {string | null} selected
 * @property {(id: string) => void} select
 * @property {() => void} cancelAll
 */

/** The node is asked for one more, which tells whether there is another page. */
export const PAGE = 50;
/** A pointer that has rested this long was left there, and no longer holds the list. */
const POINTER_HOLD_MS = 10_000;
const DAY_MS = 86_400_000;

const list = byId("task-list");
/** @type {Task[]} */
let rows = [];
let hasOlder = false;
let pointerMoved = -Infinity;
list.addEventListener("pointermove", () => (pointerMoved = performance.now()));
list.addEventListener("pointerleave", () => (pointerMoved = -Infinity));

/** On a busy node every row is new at each refresh, and one could never be read or clicked. */
function isInUse() {
  const selection = getSelection();
  return performance.now() - pointerMoved < POINTER_HOLD_MS
    || list.scrollTop > 0
    || list.querySelector(":focus-visible") !== null
    || (selection?.isCollapsed === false && list.contains(selection.anchorNode));
}

/** Lets the next answer replace the rows, even if they are being read. */
export function releaseTasks() {
  rows = [];
  list.scrollTop = 0;
}

/** @param {string} time */
const began = (time) =>
  now() - Date.parse(time) < DAY_MS ? clock(time) : new Date(time).toLocaleDateString("en", { month: "short", day: "numeric" });

/** @param {KeyboardEvent} event */
function walk(event) {
  const buttons = [...list.querySelectorAll("button")];
  const at = buttons.findIndex((button) => button === event.target);
  const to = { ArrowUp: at - 1, ArrowDown: at + 1, Home: 0, End: buttons.length - 1 }[event.key];
  if (to === undefined) return;
  event.preventDefault();
  buttons[to]?.focus();
}

/** @param {Task} task @param {{isCurrent: boolean, isTabStop: boolean}} place @param {ListView} view */
function row(task, { isCurrent, isTabStop }, { selected, select }) {
  const route = task.worker === task.home || task.worker === null ? task.home : `${task.home} → ${task.worker}`;
  // A held row that has dropped out of the page may have ended since.
  const isKnown = isCurrent || hasEnded(task.state);
  const why = isKnown && (task.failure || whyItWaits(task));
  return h("tr", {
    key: task.id,
    class: task.id === selected ? "selected" : "",
    onclick: (/** @type {Event} */ event) => {
      if (event.target instanceof HTMLButtonElement || getSelection()?.isCollapsed) select(task.id);
    },
  },
  h("td", "quiet minor", began(task.created)),
  h("td", {}, isKnown ? stateBadge(task) : badge("off", `was ${task.state}`)),
  h("td", "name", task.agent),
  h("td", {},
    h("button", { class: "open clip", "data-id": task.id, tabindex: isTabStop ? 0 : -1 }, task.text.trim() || "(no text)"),
    why && h("p", `why ${task.failure ? "bad" : task.stuck ? "warn" : "quiet"}`, why)),
  h("td", "name quiet minor", task.caller),
  h("td", "name quiet minor", route),
  h("td", "number minor", isKnown ? lifetime(task) : "–"));
}

/** @param {Search} search @param {boolean} isWhole Whether every node has answered. */
function nothingFound(search, isWhole) {
  if (!isWhole) return empty("None found at the nodes that answered");
  if (query(search) === "") return empty("No tasks yet", "Send one with ", h("code", {}, "a2a-mesh send AGENT hello"), ".");
  return empty(query(search) === "stuck=true" ? "No task is stuck" : "No task matches the search");
}

/** @param {Gathered<Task[]> | ApiError | undefined} answer Nothing while it loads. @param {ListView} view */
export function renderTasks(answer, view) {
  if (!answer || answer instanceof ApiError) {
    rows = [];
    for (const id of ["tasks-note", "tasks-lacking", "task-pages"]) render(byId(id));
    const isMistake = answer !== undefined && answer.status >= 400 && answer.status < 500;
    render(list, !answer ? empty("Searching…") : answer.status !== 401 && empty(isMistake ? "The search was refused" : "Tasks cannot be read", answer.message));
    return;
  }

  const { search, filter, selected, cancelAll } = view;
  const tasks = answer.body.slice(0, PAGE);
  const fresh = new Map(answer.body.map((task) => [task.id, task]));
  const isHeld = rows.length > 0 && (selected !== null || isInUse());
  rows = isHeld ? rows.map((task) => fresh.get(task.id) ?? task) : tasks;
  if (!isHeld) hasOlder = answer.body.length > PAGE;
  const unseen = tasks.filter((task) => !rows.includes(task)).length;
  const isOutdated = unseen > 0 || rows.some((task) => !fresh.has(task.id));
  const found = rows.filter((it) => matches(filter, [it.agent, it.caller, it.state, it.home, it.worker, it.text], [it.id, it.contextId]));
  const tabStop = found.find(({ id }) => id === selected) ?? found[0];

  const catchUp = () => {
    releaseTasks();
    byId("tasks-title").focus();
    renderTasks(answer, view);
  };
  // The node knows nothing of the filter's words, so with them the button would cancel more than is shown.
  const mayCancel = filter === "" && query({ ...search, before: "" }) !== "" && rows.some((task) => !hasEnded(task.state));
  render(byId("tasks-note"),
    isOutdated && h("button", { class: "newer", onclick: catchUp }, unseen > 0 ? `Show ${unseen}${unseen === PAGE ? "+" : ""} newer` : "Refresh"),
    mayCancel && h("button", { class: "danger", onclick: cancelAll }, "Cancel all that match…"));
  render(byId("tasks-lacking"), answer.unanswered && h("p", "notice warn", `No answer from ${answer.unanswered}. Tasks there may be missing.`));

  const head = tableHead([
    ["Began", "minor w-time"], ["State", "w-state"], ["Agent", "w-agent"], ["Message", ""],
    ["Caller", "minor w-caller"], ["Home → worker", "minor w-route"], ["Duration", "number minor w-figure"],
  ]);
  const rowOf = (/** @type {Task} */ task) => row(task, { isCurrent: fresh.has(task.id), isTabStop: task === tabStop }, view);
  render(list,
    found.length > 0 ? h("table", {}, head, h("tbody", { onkeydown: walk }, found.map(rowOf)))
    : rows.length > 0 ? empty("No task on this page matches the filter", "Press Enter to look it up as a task id, or search with the fields above.")
    : nothingFound(search, !answer.unanswered));
  render(byId("task-pages"),
    h("span", "quiet grow", rows.length > 0 && (filter ? `${found.length} of this page's ${rows.length} match` : `${plural(rows.length, "task")} on this page, the newest first`)),
    search.before && searchLink({ ...search, before: "" }, "Newest"),
    hasOlder && searchLink({ ...search, before: rows.at(-1)?.id }, "Older"));
}

/** Gives the focus back to the list. @param {string} id */
export function focusTask(id) {
  const button = list.querySelector(`[data-id="${CSS.escape(id)}"]`);
  (button instanceof HTMLElement ? button : byId("tasks-title")).focus({ preventScroll: true });
}
