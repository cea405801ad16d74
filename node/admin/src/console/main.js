// Owns the page's state: polls the node, keeps the last good answers, and draws every view from them.

import { renderAgents } from "./agents.js";
import * as api from "./api.js";
import { cancelMatching, cancelTask } from "./cancel.js";
import { renderCharts } from "./charts.js";
import { badge, byId, clock, duration, h, render } from "./dom.js";
import { lock, locked, onToken, renderLogin, useToken } from "./login.js";
import { isSelf, renderMap } from "./map.js";
import { Poll } from "./poll.js";
import { fillSearch, onSearch, renderSearch } from "./search.js";
import { closeSend, openSend, startOver } from "./send.js";
import { renderSummary } from "./summary.js";
import { renderTask } from "./task.js";
import { PAGE, focusTask, releaseTasks, renderTasks } from "./tasks.js";
import { linkTo, linkedToken, query, readView, writeView } from "./view.js";

/** @import {View} from "./view.js" */

const filter = /** @type {HTMLInputElement} */ (byId("filter"));

const state = {
  /** @type {api.Mesh | undefined} */
  mesh: undefined,
  /** When `mesh` arrived. */
  updated: 0,
  /** Why the last poll of the mesh failed. @type {api.ApiError | undefined} */
  outage: undefined,
  /** @type {import("./counts.js").Counted} */
  counts: undefined,
  /** @type {api.Gathered<api.Task[]> | api.ApiError | undefined} */
  tasks: undefined,
  /** @type {api.TaskDetail | api.ApiError | undefined} */
  task: undefined,
  isPaused: false,
};
let view = readView();
/** The polls whose last question got no answer. @type {Set<string>} */
const missed = new Set();

const isWatched = () => !state.isPaused && !document.hidden;

// Nothing that is locked is asked for, which would only fill the node's logs with refusals.
const polls = {
  mesh: new Poll((signal) => locked !== "all" && api.mesh(signal), takeMesh, isWatched),
  counts: new Poll((signal) => locked !== "all" && api.counts(signal), (answer) => take("counts", answer), isWatched),
  tasks: new Poll((signal) => !locked && api.tasks(view.search, PAGE + 1, signal), (answer) => take("tasks", answer), isWatched),
  task: new Poll((signal) => !locked && view.taskId !== null && api.task(view.taskId, signal), (answer) => take("task", answer), isWatched),
};

function pollAll() {
  for (const poll of Object.values(polls)) poll.start();
}

/** @param {api.Mesh | api.ApiError} mesh */
function takeMesh(mesh) {
  if (!(mesh instanceof api.ApiError)) {
    Object.assign(state, { mesh, outage: undefined, updated: Date.now() });
  } else if (mesh.status === 401) {
    lock("all");
    Object.assign(state, { mesh: undefined, outage: undefined });
  } else {
    state.outage = mesh;
  }
  draw();
}

/** @template {"counts" | "tasks" | "task"} Name @param {Name} name @param {typeof state[Name]} answer */
function take(name, answer) {
  const status = answer instanceof api.ApiError ? answer.status : undefined;
  if (status === 401) {
    lock("tasks");
    state.tasks = new api.ApiError(status, "");
  }
  // While the node is out of reach the page keeps what it has, and says how old that is.
  // The first miss may come before the poll of the mesh has found that out.
  const isKept = status === 0 && state[name] && (state.outage || !missed.has(name));
  if (!isKept) state[name] = answer;
  if (status === 0) missed.add(name);
  else missed.delete(name);
  draw();
}

/** @param {Partial<View>} changes */
function change(changes) {
  const before = view;
  view = { ...view, ...changes };
  writeView(view);
  if (query(view.search) !== query(before.search)) {
    state.tasks = locked && state.tasks;
    releaseTasks();
    polls.tasks.start();
  }
  if (view.taskId !== before.taskId) {
    state.task = undefined;
    polls.task.start();
  }
  draw();
}

function followAddress() {
  const token = linkedToken();
  const next = readView();
  filter.value = next.filter;
  fillSearch(next.search);
  change(next);
  if (token !== null) useToken(token);
}

/** Unlike other changes, a search can be undone with the browser's Back. @param {string} link */
function goTo(link) {
  if (link !== linkTo(view)) history.pushState(null, "", link);
  followAddress();
}

/** @param {string} taskId */
function openTask(taskId) {
  change({ taskId });
  byId("task").focus();
}

function closeTask() {
  if (!byId("send").hidden) byId("send-text").focus();
  else if (view.taskId !== null) focusTask(view.taskId);
  change({ taskId: null });
}

/** @param {string} [agent] */
function compose(agent) {
  change({ taskId: null });
  openSend(openTask, agent);
}

function afterCancel() {
  state.tasks = locked && state.tasks;
  pollAll();
  draw();
}

/** @param {api.MeshNode | undefined} self */
function renderStatus(self) {
  const { mesh, outage, isPaused, updated } = state;
  const dead = mesh?.nodes.filter((node) => node.state === "dead").length;
  document.title = [outage ? "No answer" : dead && `${dead} dead`, self?.name, "a2a-mesh"].filter(Boolean).join(" · ");
  document.body.classList.toggle("stale", outage !== undefined);
  render(byId("viewpoint"), self && ["as ", h("strong", {}, self.name), " sees it"]);
  render(byId("status"),
    outage ? badge("bad", mesh ? "Stale" : "Offline")
    : locked === "all" ? badge("off", "Locked")
    : !mesh ? badge("busy", "Connecting")
    : isPaused ? badge("warn", `Paused at ${clock(updated)}`)
    : badge("good", "Live"));
  render(byId("pause"), isPaused ? "Resume" : "Pause");
  for (const id of ["compose", "pause", "search", "main"]) byId(id).hidden = !mesh;

  byId("outage").hidden = !outage;
  render(byId("outage-what"), outage && `${self?.name ?? "The node"} ${outage.status === 0 ? "is out of reach" : "answers with an error"}: ${outage.message}.`);
  render(byId("outage-age"),
    mesh && `This is what it said at ${clock(updated)}, ${duration(Math.round((Date.now() - updated) / 1000) * 1000)} ago. `,
    !isPaused && "The console keeps trying.");
}

function draw() {
  const { mesh, counts, tasks, task } = state;
  const { search, nodeId, taskId } = view;
  const self = mesh?.nodes.find(isSelf);
  const words = view.filter.trim();
  renderStatus(self);
  renderLogin();
  renderTasks(mesh && tasks, { search, filter: words, selected: taskId, select: openTask, cancelAll: () => cancelMatching(search, afterCancel) });
  byId("task").hidden = !mesh || taskId === null || locked !== undefined;
  if (byId("task").hidden) render(byId("task"));
  if (!mesh) return;
  renderSummary(mesh, counts);
  renderMap(mesh.nodes, { filter: words, selected: nodeId, select: (id) => change({ nodeId: id }) });
  renderCharts(mesh.stats);
  renderAgents(mesh.replicas, counts, { filter: words, isCore: self?.role === "core", message: compose });
  renderSearch(search, mesh, counts);
  if (taskId !== null && !locked) renderTask(taskId, task, mesh.nodes, { close: closeTask, cancel: (it) => cancelTask(it, afterCancel) });
}

onToken(() => {
  Object.assign(state, { tasks: undefined, task: undefined });
  pollAll();
  draw();
});
onSearch((search) => {
  goTo(linkTo({ ...view, search }));
  polls.tasks.start();
});
filter.addEventListener("input", () => change({ filter: filter.value }));
byId("search").addEventListener("submit", (event) => {
  event.preventDefault();
  if (filter.value.trim()) openTask(filter.value.trim());
});
byId("compose").addEventListener("click", () => compose());
byId("forget").addEventListener("click", () => {
  state.mesh = undefined;
  startOver();
  closeSend();
  useToken(null);
});
byId("pause").addEventListener("click", () => {
  state.isPaused = !state.isPaused;
  if (state.isPaused) for (const poll of Object.values(polls)) poll.stop();
  else pollAll();
  draw();
});
document.addEventListener("click", (event) => {
  const link = event.target instanceof Element && event.target.closest("a.search");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  goTo(link.getAttribute("href") ?? "#");
  closeSend();
  byId("tasks").scrollIntoView({ block: "nearest" });
  byId("tasks-title").focus({ preventScroll: true });
});
document.addEventListener("keydown", (event) => {
  if (document.querySelector("dialog[open]")) return;
  const isTyping = event.target instanceof HTMLInputElement || event.target instanceof HTMLTextAreaElement;
  if (event.key === "Escape" && view.taskId !== null) closeTask();
  else if (event.key === "Escape" && !byId("send").hidden) closeSend();
  else if (event.key === "Escape" && view.nodeId !== null) change({ nodeId: null });
  else if (event.key === "/" && !isTyping) {
    event.preventDefault();
    filter.focus();
  }
});
document.addEventListener("visibilitychange", () => isWatched() && pollAll());
addEventListener("hashchange", followAddress);
addEventListener("resize", draw);

followAddress();
pollAll();
