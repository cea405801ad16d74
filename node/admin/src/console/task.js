// One task: why it waits or failed, its route and its timeline.

import { ApiError, now } from "./api.js";
import { hasEnded, hasFailed, toneOfState } from "./counts.js";
import { badge, byId, clock, dateAndClock, duration, empty, fact, h, render } from "./dom.js";
import { searchLink } from "./view.js";

/**
 * @import {MeshNode, Step, Task, TaskDetail} from "./api.js"
 * @import {Child} from "./dom.js"
 */

/** The node's clock is known to about a second. @param {string} time */
export function since(time) {
  const seconds = Math.floor((now() - Date.parse(time)) / 1000);
  return seconds < 1 ? "< 1 s" : duration(seconds * 1000);
}

/** From its start to its end, or to now. @param {Task} task */
export const lifetime = (task) =>
  hasEnded(task.state) ? duration(Math.max(0, Date.parse(task.updated) - Date.parse(task.created))) : since(task.created);

/** @param {Task} task */
export const stateBadge = (task) => badge(task.stuck ? "warn" : toneOfState(task.state), task.state);

/** Why it waits and for how long, in one line. @param {Task} task */
export function whyItWaits({ waiting, stuck, canceling }) {
  const wait = waiting && `${stuck ? "Stuck" : "Waiting"} ${since(waiting.since)}: ${waiting.text}`;
  return [wait, canceling && "Its cancel is not confirmed"].filter(Boolean).join(". ");
}

/** @param {TaskDetail} task */
function notices(task) {
  const reason = task.timeline.findLast((step) => hasFailed(step.state))?.text || task.failure;
  return [
    (task.waiting !== null || task.canceling) && h("div", `notice ${task.stuck ? "warn" : ""}`,
      h("strong", {}, whyItWaits(task)),
      task.waiting && h("p", {}, `Since ${dateAndClock(task.waiting.since)}`)),
    hasFailed(task.state) && h("div", "notice bad", h("strong", {}, `Why it ${task.state === "failed" ? "failed" : "was rejected"}`), h("pre", {}, reason || "No reason was given.")),
    task.fromWorker && h("p", "notice", `This is its worker's copy. Its home ${task.home} has not answered, or cannot be asked from here.`),
  ];
}

/** @param {TaskDetail} task @param {MeshNode[]} nodes */
function routeView(task, nodes) {
  /** @param {string} role @param {Child} name @param {string} [note] */
  const stop = (role, name, note) => h("li", {}, h("span", "quiet", role), h("strong", {}, name), h("span", "quiet", note));
  /** @param {string} name */
  const zone = (name) => nodes.find((node) => node.name === name)?.zone;
  const workers = task.workers.map((name, index) => stop(
    task.workers.length > 1 ? `Worker ${index + 1}` : "Worker",
    searchLink({ node: name }, name),
    index < task.workers.length - 1 || task.worker === null ? "taken back" : zone(name)));
  return h("ol", "route",
    stop("Caller", searchLink({ caller: task.caller }, task.caller)),
    stop("Home", searchLink({ node: task.home }, task.home), zone(task.home)),
    workers.length > 0 ? workers : stop("Worker", hasEnded(task.state) ? "none" : "none yet"),
    stop("Agent", searchLink({ agent: task.agent }, task.agent)));
}

/** @param {Step} step @param {Task} task @param {boolean} isLast */
function stepView(step, task, isLast) {
  const title = step.kind === "status" ? step.state : step.kind === "turn" ? "message" : "output";
  const isShownAbove = isLast && hasFailed(step.state);
  return h("li", {},
    h("time", { class: "quiet", datetime: step.time, title: clock(step.time) }, `+${duration(Math.max(0, Date.parse(step.time) - Date.parse(task.created)))}`),
    h("i", `mark ${step.kind === "status" ? toneOfState(step.state) : "off"}`),
    h("div", {},
      h("strong", {}, title),
      step.cause && h("code", "cause", step.cause),
      step.worker && h("span", "quiet", ` taken back from ${step.worker}`),
      !isShownAbove && step.text && h("pre", {}, step.text)));
}

/**
 * @param {string} id
 * @param {TaskDetail | ApiError | undefined} task Nothing while it loads.
 * @param {MeshNode[]} nodes
 * @param {{close: () => void, cancel: (task: Task) => void}} actions
 */
export function renderTask(id, task, nodes, { close, cancel }) {
  const shown = task instanceof ApiError ? undefined : task;
  const header = h("header", {},
    h("h2", {}, "Task"),
    h("span", "grow", shown && stateBadge(shown)),
    shown && !hasEnded(shown.state) && h("button", { class: "danger", onclick: () => cancel(shown) }, "Cancel task…"),
    h("button", { onclick: close, "aria-keyshortcuts": "Escape" }, "Close"));
  if (!shown) {
    render(byId("task"), header, task instanceof ApiError
      ? empty(task.status === 404 ? "No such task" : "The task cannot be read", h("code", {}, id), `: ${task.message}.`)
      : empty("Loading…"));
    return;
  }
  render(byId("task"), header, h("div", { key: id, class: "scroll" },
    notices(shown),
    h("dl", "facts",
      fact("Id", h("code", {}, shown.id)),
      fact("Context", h("code", {}, searchLink({ context: shown.contextId }, shown.contextId))),
      fact("Began", dateAndClock(shown.created)),
      fact(hasEnded(shown.state) ? "Took" : "So far", lifetime(shown))),
    h("h3", {}, "Route"),
    routeView(shown, nodes),
    h("h3", {}, "Timeline"),
    h("ol", "timeline", shown.timeline.map((step, index) => stepView(step, shown, index === shown.timeline.length - 1)))));
}
