// Owns the page's state: polls the node, keeps the last good answers, and draws every view from them.
// The filter and the selections are in the URL's fragment, so a link to a task can be passed on.

import { renderAgents, takesTurns } from "./agents.js";
import * as api from "./api.js";
import { renderCharts } from "./charts.js";
import { badge, byId, clock, duration, fact, figure, groupBy, h, plural, render, some, sum } from "./dom.js";
import { isSelf, isUp, renderMap } from "./map.js";
import { focusTask, renderTask, renderTasks } from "./tasks.js";

/** The step of the node's statistics. */
const POLL_MS = 2000;

const filter = /** @type {HTMLInputElement} */ (byId("filter"));
const tokenField = /** @type {HTMLInputElement} */ (byId("token"));

const state = {
  /** @type {api.Mesh | undefined} */
  mesh: undefined,
  /** When `mesh` arrived. */
  updated: 0,
  /** Why the last poll failed. @type {api.ApiError | undefined} */
  outage: undefined,
  /** @type {api.Task[] | api.ApiError} */
  tasks: [],
  /** @type {api.TaskDetail | api.ApiError | undefined} */
  task: undefined,
  /** What the node will not show without a token. @type {"all" | "tasks" | undefined} */
  locked: undefined,
  isTokenRefused: false,
  isPaused: false,
  /** @type {string | null} */
  nodeId: null,
  /** @type {string | null} */
  taskId: null,
};

let polls = 0;
let timer = 0;

/** Polls now, and again after each answer. A newer call voids an older one's answers. */
async function poll() {
  const mine = ++polls;
  clearTimeout(timer);
  // Asking again with no token would only fill the node's logs with refusals.
  if (state.locked === "all") return draw();
  const [mesh, tasks, task] = await Promise.all([
    api.mesh(),
    state.locked ? state.tasks : api.tasks(),
    state.taskId === null || state.locked ? undefined : api.task(state.taskId),
  ]);
  if (mine !== polls) return;

  if (!(mesh instanceof api.ApiError)) {
    Object.assign(state, { mesh, tasks, task, outage: undefined, updated: Date.now() });
    if (tasks instanceof api.ApiError && tasks.status === 401) lock("tasks");
  } else if (mesh.status === 401) {
    lock("all");
  } else {
    state.outage = mesh;
    state.task ??= mesh;
  }
  timer = setTimeout(() => state.isPaused || document.hidden || poll(), POLL_MS);
  draw();
}

/** @param {"all" | "tasks"} what */
function lock(what) {
  state.locked = what;
  state.isTokenRefused ||= api.hasToken();
  api.setToken(null);
  if (what === "all") Object.assign(state, { mesh: undefined, outage: undefined });
}

/** @param {string | null} token */
function useToken(token) {
  api.setToken(token);
  Object.assign(state, { locked: undefined, isTokenRefused: false, task: undefined });
  poll();
}

function readFragment() {
  const fragment = new URLSearchParams(location.hash.slice(1));
  filter.value = fragment.get("filter") ?? "";
  Object.assign(state, { nodeId: fragment.get("node"), taskId: fragment.get("task") || null, task: undefined });
}

/** @param {Partial<typeof state>} changes */
function change(changes) {
  Object.assign(state, changes);
  draw();
  const parts = { filter: filter.value, node: state.nodeId ?? "", task: state.taskId ?? "" };
  const url = new URL(location.href);
  url.hash = String(new URLSearchParams(Object.entries(parts).filter(([, value]) => value)));
  history.replaceState(null, "", url);
}

/** @param {string} taskId */
function openTask(taskId) {
  if (taskId !== state.taskId) change({ taskId, task: undefined });
  byId("task").focus();
  poll();
}

function closeTask() {
  if (state.taskId !== null) focusTask(state.taskId);
  change({ taskId: null });
}

/** The figures that say whether anything is wrong, each with the names of what is. @param {api.Mesh} mesh */
function renderSummary({ nodes, replicas, stats }) {
  /** @param {string} title @param {string} value @param {string} unit @param {[string, string]} note */
  const tile = (title, value, unit, [tone, text]) =>
    fact(title, h("b", {}, value), h("span", "quiet", ` ${unit}`), h("p", { class: tone, title: text }, text));
  /** Counts each kind of trouble, and names the worst. @param {[tone: string, what: string, names: string[]][]} kinds @param {string} fine @returns {[string, string]} */
  const worst = (kinds, fine) => {
    const found = kinds.filter(([, , names]) => names.length > 0);
    if (found.length === 0) return ["quiet", fine];
    return [found[0][0], found.map(([, what, names], rank) => rank === 0 ? `${names.length} ${what}: ${some(names, 3)}` : `${names.length}\u00a0${what}`).join(" · ")];
  };
  /** @param {api.MeshNode["state"]} wanted */
  const named = (wanted) => nodes.filter((node) => node.state === wanted).map(({ name }) => name);
  /** @param {api.Replica["breaker"]} wanted */
  const breakers = (wanted) => replicas.filter((it) => it.breaker === wanted).map((it) => `${it.name} on ${it.node}`);

  const agents = groupBy(replicas, (it) => it.name);
  const stranded = agents.filter(([, all]) => !all.some(takesTurns)).map(([name]) => name);
  const minute = stats.points.slice(-60 / stats.stepSeconds);
  const [completed, failed, refused] = /** @type {const} */ (["completed", "failed", "refused"]).map((name) => sum(minute.map((point) => point[name])));
  // One step's figures would jump at every refresh.
  const medians = minute.flatMap((point) => point.p50Ms ?? []).sort((a, b) => a - b);
  const typical = medians.at(medians.length / 2);
  const peak = Math.max(...minute.flatMap((point) => point.p99Ms ?? []));
  const zones = new Set(nodes.map(({ zone }) => zone)).size;

  render(byId("summary"),
    tile("Nodes", `${nodes.filter(isUp).length}`, `of ${nodes.length} up`, worst(
      [["bad", "dead", named("dead")], ["warn", "suspect", named("suspect")], ["quiet", "left", named("left")]],
      nodes.length === 1 ? "no peers yet" : `in ${plural(zones, "zone")}`)),
    tile("Agents", `${agents.length - stranded.length}`, `of ${agents.length} ready`, worst(
      [["bad", "with no replica ready", stranded], ["bad", "with an open breaker", breakers("open")], ["warn", "desensitized", breakers("desensitized")], ["warn", "recovering", breakers("recovering")]],
      agents.length > 0 ? "all breakers closed" : "none in the mesh")),
    tile("Last minute", figure(completed), completed === 1 ? "turn completed" : "turns completed", [failed + refused > 0 ? "bad" : "quiet", `${figure(failed)} failed, ${figure(refused)} refused`]),
    tile("Latency", duration(typical), typical === undefined ? "" : "typical", ["quiet", typical === undefined ? "no turns in the last minute" : `p99 up to ${duration(peak)} in the last minute`]));
}

/** @param {api.MeshNode | undefined} self */
function renderStatus(self) {
  const { mesh, outage, locked, isPaused, updated } = state;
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
  byId("pause").hidden = byId("search").hidden = byId("main").hidden = !mesh;
  byId("forget").hidden = !api.hasToken();

  byId("outage").hidden = !outage;
  render(byId("outage-what"), outage && `${self?.name ?? "The node"} ${outage.status === 0 ? "is out of reach" : "answers with an error"}: ${outage.message}.`);
  render(byId("outage-age"),
    mesh && `This is what it said at ${clock(updated)}, ${duration(Math.round((Date.now() - updated) / 1000) * 1000)} ago. `,
    !isPaused && "The console keeps trying.");
}

function renderLogin() {
  const { locked, isTokenRefused } = state;
  const login = byId("login");
  const slot = byId(locked === "tasks" ? "task-gate" : "gate");
  const appears = login.hidden && locked === "all";
  if (login.parentElement !== slot) slot.append(login);
  login.hidden = !locked;
  render(byId("login-title"), locked === "tasks" ? "Tasks hold callers' text, and need the admin token" : "This node needs its admin token");
  render(byId("login-error"), isTokenRefused && "The node refused that token.");
  if (appears) tokenField.focus();
}

function draw() {
  const { mesh, tasks, task, nodeId, taskId, locked } = state;
  renderStatus(mesh?.nodes.find(isSelf));
  renderLogin();
  byId("task").hidden = !mesh || taskId === null || locked !== undefined;
  if (byId("task").hidden) render(byId("task"));
  if (!mesh) return renderTasks([], { filter: "", selected: null, select: openTask });
  const words = filter.value.trim();
  renderSummary(mesh);
  renderMap(mesh.nodes, { filter: words, selected: nodeId, select: (id) => change({ nodeId: id }) });
  renderCharts(mesh.stats);
  renderAgents(mesh.replicas, words);
  renderTasks(tasks, { filter: words, selected: taskId, select: openTask });
  if (taskId !== null && !locked) renderTask(taskId, task, mesh.nodes, closeTask);
}

filter.addEventListener("input", () => change({}));
byId("search").addEventListener("submit", (event) => {
  event.preventDefault();
  if (filter.value.trim()) openTask(filter.value.trim());
});
byId("login").addEventListener("submit", (event) => {
  event.preventDefault();
  useToken(tokenField.value.trim());
  tokenField.value = "";
});
byId("forget").addEventListener("click", () => {
  state.mesh = undefined;
  useToken(null);
  draw();
});
byId("pause").addEventListener("click", () => {
  state.isPaused = !state.isPaused;
  if (state.isPaused) polls++;
  else poll();
  draw();
});
document.addEventListener("keydown", (event) => {
  if (event.key === "Escape" && state.taskId !== null) closeTask();
  else if (event.key === "Escape" && state.nodeId !== null) change({ nodeId: null });
  else if (event.key === "/" && !(event.target instanceof HTMLInputElement)) {
    event.preventDefault();
    filter.focus();
  }
});
document.addEventListener("visibilitychange", () => state.isPaused || document.hidden || poll());
addEventListener("hashchange", () => {
  readFragment();
  poll();
});
addEventListener("resize", draw);

readFragment();
draw();
poll();
