// The figures that say whether anything is wrong, each with the names of what is.

import { conditionOf } from "./agents.js";
import { ApiError } from "./api.js";
import { known, totals } from "./counts.js";
import { byId, duration, fact, figure, groupBy, h, plural, render, some, sum } from "./dom.js";
import { isSelf, isUp } from "./map.js";
import { FAILED, STUCK, UNFINISHED, countLink } from "./view.js";

/**
 * @import {Mesh, MeshNode, Replica, Stats} from "./api.js"
 * @import {Counted} from "./counts.js"
 * @import {Child} from "./dom.js"
 */

/** @param {string} title @param {Child} value @param {string} unit @param {Child[]} notes */
const tile = (title, value, unit, ...notes) => fact(title, h("b", {}, value), h("span", "quiet", ` ${unit}`), notes);

/** Counts each kind of trouble, and names the worst. @param {[tone: string, what: string, names: string[]][]} kinds @param {string} fine */
function worst(kinds, fine) {
  const found = kinds.filter(([, , names]) => names.length > 0);
  if (found.length === 0) return h("p", "quiet", fine);
  const parts = found.map(([, what, names], rank) => `${names.length}\u00a0${what}${rank === 0 ? `: ${some(names, 3)}` : ""}`);
  return h("p", found[0][0], parts.join(" · "));
}

/** @param {MeshNode[]} nodes */
function nodesTile(nodes) {
  /** @param {MeshNode["state"]} wanted */
  const named = (wanted) => nodes.filter((node) => node.state === wanted).map(({ name }) => name);
  const drained = nodes.filter((node) => isUp(node) && node.drained).map(({ name }) => name);
  const zones = new Set(nodes.map(({ zone }) => zone)).size;
  return tile("Nodes", `${nodes.filter(isUp).length}`, `of ${nodes.length} up`, worst(
    [["bad", "dead", named("dead")], ["bad", "left out", named("left-out")], ["warn", "suspect", named("suspect")], ["warn", "drained", drained], ["quiet", "left", named("left")]],
    nodes.length === 1 ? "no peers yet" : `in ${plural(zones, "zone")}`));
}

/** @param {Replica[]} replicas @param {Counted} counts */
function agentsTile(replicas, counts) {
  /** @param {Replica} replica */
  const isReady = (replica) => conditionOf(replica, counts).isReady;
  const agents = groupBy(replicas, (it) => it.name);
  const stranded = agents.filter(([, all]) => !all.some(isReady)).map(([name]) => name);
  const troubled = agents
    .filter(([, all]) => all.some(isReady) && all.some((it) => conditionOf(it, counts).tone !== "good"))
    .map(([name]) => name);
  return tile("Agents", `${agents.length - stranded.length}`, `of ${agents.length} ready`, worst(
    [["bad", "with no replica ready", stranded], ["warn", "with a replica in trouble", troubled]],
    agents.length > 0 ? "every replica is ready" : "none in the mesh"));
}

/** @param {Counted} counts @param {boolean} isCore An invited node can ask no other. */
function tasksTile(counts, isCore) {
  const title = isCore ? "Tasks in the mesh" : "Tasks at this node";
  const total = totals(counts);
  if (!total) return tile(title, "–", "", h("p", "quiet", counts instanceof ApiError ? `not counted: ${counts.message}` : "counting…"));
  const unanswered = known(counts)?.unanswered;
  return tile(title, countLink(total.stuck, STUCK, "bad"), "stuck",
    h("p", "quiet", countLink(total.unfinished, UNFINISHED, "", "unfinished"), ", ", countLink(total.failed, FAILED, "bad", "failed")),
    unanswered && h("p", "warn", `not counting ${unanswered}`));
}

/** Of the turns whose home or worker is this node. @param {Stats} stats */
function turnTiles(stats) {
  const minute = stats.points.slice(-60 / stats.stepSeconds);
  const [completed, failed, refused] = /** @type {const} */ (["completed", "failed", "refused"]).map((name) => sum(minute.map((point) => point[name])));
  // One step's figures would jump at every refresh. Each step's median weighs as much as it has turns.
  const steps = minute.filter((point) => point.p50Ms !== null).sort((a, b) => Number(a.p50Ms) - Number(b.p50Ms));
  let passed = 0;
  const typical = steps.find((point) => (passed += point.completed) >= completed / 2)?.p50Ms;
  const peak = Math.max(...minute.flatMap((point) => point.p99Ms ?? []));
  return [
    tile("This node's last minute", figure(completed), completed === 1 ? "turn completed" : "turns completed",
      h("p", failed + refused > 0 ? "bad" : "quiet", `${figure(failed)} failed, ${figure(refused)} refused`)),
    tile("This node's latency", duration(typical), typical === undefined ? "" : "typical",
      h("p", "quiet", typical === undefined ? "no turn completed in the last minute" : `p99 up to ${duration(peak)} in the last minute`)),
  ];
}

/** @param {Mesh} mesh @param {Counted} counts */
export function renderSummary({ nodes, replicas, stats }, counts) {
  render(byId("summary"),
    nodesTile(nodes), agentsTile(replicas, counts), tasksTile(counts, nodes.find(isSelf)?.role === "core"), turnTiles(stats));
}
