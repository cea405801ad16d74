// The list of recent tasks, and one task with its route and timeline.

import { ApiError, now } from "./api.js";
import { badge, byId, clock, duration, empty, fact, h, matches, render, tableHead } from "./dom.js";

/**
 * @import {MeshNode, Step, Task, TaskDetail} from "./api.js"
 * @import {Tone} from "./dom.js"
 */

/** A pointer that has rested this long was left there, and no longer holds the list. */
const POINTER_HOLD_MS = 10_000;
const DAY_MS = 86_400_000;

/** @type {Record<string, Tone | undefined>} */
const TONES = {
  completed: "good", failed: "bad", rejected: "bad", canceled: "off",
  submitted: "busy", working: "busy", "input-required": "warn", "auth-required": "warn",
};

/** @param {string | null} state */
const toneOf = (state) => TONES[state ?? ""] ?? "off";

const list = byId("task-list");
/** @type {Task[]} */
let rows = [];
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

/** @param {Task} task */
function took(task) {
  const time = Date.parse(task.updated) - Date.parse(task.created);
  if (toneOf(task.state) !== "busy") return duration(Math.max(0, time));
  const seconds = Math.floor(Math.max(time, now() - Date.parse(task.created)) / 1000);
  return seconds < 1 ? "< 1 s" : duration(seconds * 1000);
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

/**
 * @param {Task[] | ApiError} tasks
 * @param {{filter: string, selected: string | null, select: (id: string) => void}} view
 */
export function renderTasks(tasks, view) {
  const note = byId("tasks-note");
  if (tasks instanceof ApiError) {
    rows = [];
    render(note);
    render(list, tasks.status !== 401 && empty("Tasks cannot be read", tasks.message));
    return;
  }

  const { filter, selected, select } = view;
  const fresh = new Map(tasks.map((task) => [task.id, task]));
  const isHeld = rows.length > 0 && (selected !== null || isInUse());
  rows = isHeld ? rows.map((task) => fresh.get(task.id) ?? task) : tasks;
  const newer = tasks.filter((task) => !rows.includes(task)).length;
  const found = rows.filter((it) => matches(filter, [it.agent, it.caller, it.state, it.home, it.worker, it.text], [it.id, it.contextId]));
  const tabStop = found.find(({ id }) => id === selected) ?? found[0];

  /** @param {Task} task */
  const row = (task) => {
    const route = task.worker === task.home ? task.home : `${task.home} → ${task.worker ?? "…"}`;
    return h("tr", {
      key: task.id,
      class: task.id === selected ? "selected" : "",
      onclick: (/** @type {Event} */ event) => {
        if (event.target instanceof HTMLButtonElement || getSelection()?.isCollapsed) select(task.id);
      },
    },
    h("td", "quiet minor", began(task.created)),
    h("td", "clip", badge(toneOf(task.state), task.state)),
    h("td", { class: "clip", title: task.agent }, task.agent),
    h("td", {}, h("button", { class: "open clip", "data-id": task.id, tabindex: task === tabStop ? 0 : -1 }, task.text.trim() || "(no text)")),
    h("td", { class: "clip quiet minor", title: route }, route),
    // A held row that has dropped out of the newest tasks may have ended since.
    h("td", "number minor", fresh.has(task.id) || toneOf(task.state) !== "busy" ? took(task) : "–"));
  };

  const catchUp = () => {
    rows = [];
    list.scrollTop = 0;
    byId("tasks-title").focus();
    renderTasks(tasks, view);
  };
  render(note, newer > 0
    ? h("button", { class: "newer", onclick: catchUp }, `Show ${newer}${newer === tasks.length ? "+" : ""} newer`)
    : rows.length > 0 && (filter ? `${found.length} of the last ${rows.length} match` : "with this node as home or worker"));

  const head = tableHead([["Began", "minor w-time"], ["State", "w-state"], ["Agent", "w-agent"], ["Message", ""], ["Route", "minor w-route"], ["Took", "number minor w-figure"]]);
  render(list,
    found.length > 0 ? h("table", {}, head, h("tbody", { onkeydown: walk }, found.map(row)))
    : rows.length > 0 ? empty("No recent task matches the filter", "Press Enter to look it up as a task id.")
    : empty("No tasks yet", "Send one with ", h("code", {}, "a2a-mesh send AGENT hello"), "."));
}

/** Gives the focus back to the list. @param {string} id */
export function focusTask(id) {
  const button = list.querySelector(`[data-id="${CSS.escape(id)}"]`);
  (button instanceof HTMLElement ? button : byId("tasks-title")).focus({ preventScroll: true });
}

/** @param {Task} task @param {MeshNode[]} nodes */
function routeView(task, nodes) {
  /** @param {string} role @param {string} name @param {string} [note] */
  const stop = (role, name, note) => h("li", {}, h("span", "quiet", role), h("strong", {}, name), h("span", "quiet", note));
  /** @param {string | null} name */
  const zone = (name) => nodes.find((node) => node.name === name)?.zone;
  const noWorker = toneOf(task.state) === "busy" ? "none yet" : "none";
  return h("ol", "route",
    stop("Caller", task.caller),
    stop("Home", task.home, zone(task.home)),
    stop("Worker", task.worker ?? noWorker, zone(task.worker)),
    stop("Agent", task.agent));
}

/** @param {Step} step @param {Task} task */
function stepView(step, task) {
  const title = step.kind === "status" ? step.state : step.kind === "turn" ? "message" : "output";
  return h("li", {},
    h("time", { class: "quiet", datetime: step.time, title: step.time }, `+${duration(Math.max(0, Date.parse(step.time) - Date.parse(task.created)))}`),
    h("i", `mark ${step.kind === "status" ? toneOf(step.state) : "off"}`),
    h("div", {}, h("strong", {}, title), step.cause && h("code", "cause", step.cause), step.text && h("pre", {}, step.text)));
}

/**
 * @param {string} id
 * @param {TaskDetail | ApiError | undefined} task Nothing while it loads.
 * @param {MeshNode[]} nodes
 * @param {() => void} close
 */
export function renderTask(id, task, nodes, close) {
  const header = h("header", {},
    h("h2", {}, "Task"),
    task && !(task instanceof ApiError) && badge(toneOf(task.state), task.state),
    h("button", { onclick: close, "aria-keyshortcuts": "Escape" }, "Close"));
  if (!task || task instanceof ApiError) {
    const problem = task?.status === 404
      ? empty("No such task here", "This node is neither home nor worker of ", h("code", {}, id), ", or the task has expired.")
      : empty(task ? "The task cannot be read" : "Loading…", task?.message);
    render(byId("task"), header, problem);
    return;
  }
  render(byId("task"), header, h("div", { key: id, class: "scroll" },
    h("dl", "facts",
      fact("Id", h("code", {}, task.id)),
      fact("Context", h("code", {}, task.contextId)),
      fact("Began", `${new Date(task.created).toDateString()}, ${clock(task.created)}`),
      fact(toneOf(task.state) === "busy" ? "So far" : "Took", took(task))),
    h("h3", {}, "Route"),
    routeView(task, nodes),
    h("h3", {}, "Timeline"),
    h("ol", "timeline", task.timeline.map((step) => stepView(step, task)))));
}
