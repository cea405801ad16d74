// Agents and their replicas. A folded agent still shows its first replicas in trouble.

import { stuckAt, totals } from "./counts.js";
import { badge, byId, duration, empty, groupBy, h, matches, naturally, plural, render, sum } from "./dom.js";
import { FAILED, STUCK, UNFINISHED, countLink } from "./view.js";

/**
 * @import {Replica} from "./api.js"
 * @import {Counted} from "./counts.js"
 * @import {Tone} from "./dom.js"
 * @typedef {{isReady: boolean, tone: Tone, word: string, problem?: string}} Condition
 * @typedef {Replica & Condition} Judged
 */

/** If agents and replicas come to more rows than this, agents start folded. */
const MOST_UNFOLDED = 11;
const MOST_IN_TROUBLE = 3;
const MOST_PIPS = 8;

/** The agents that the user has folded or unfolded. @type {Map<string, boolean>} */
const unfolded = new Map();

/** Ready means that a new turn would be run, now or after turns that are making progress. @param {Replica} replica @param {Counted} counts @returns {Condition} */
export function conditionOf(replica, counts) {
  const { available, breaker, maxConcurrent, problem } = replica;
  const [silent, turnedAway] = ["agent-silent", "agent-busy"].map((reason) => stuckAt(counts, replica, reason));
  if (!available) return { isReady: false, tone: "off", word: "unavailable", problem };
  if (silent >= maxConcurrent) return { isReady: false, tone: "bad", word: "hung", problem: "every slot is held by a silent turn" };
  if (turnedAway > 0) return { isReady: false, tone: "bad", word: "busy", problem: `it keeps turning away ${plural(turnedAway, "turn")}` };
  if (breaker === "open") return { isReady: false, tone: "bad", word: "breaker open" };
  const held = silent > 0 ? `${silent} of its slots ${silent === 1 ? "is held by a silent turn" : "are held by silent turns"}` : undefined;
  return { isReady: true, tone: breaker === "closed" && !held ? "good" : "warn", word: breaker === "closed" ? "ready" : `breaker ${breaker}`, problem: held };
}

/** @param {Judged[]} replicas */
const worstFirst = (replicas) => ["bad", "warn", "off"].flatMap((tone) => replicas.filter((it) => it.tone === tone));

/** The turns that this node has sent to the replicas, or run. It knows of no others. @param {Replica[]} replicas */
function measures(replicas) {
  /** @param {Replica} replica */
  const successes = (replica) => Math.round(replica.successRate * replica.measuredTurns);
  const measured = sum(replicas.map((it) => it.measuredTurns));
  // Rounded down, so that 100% means no failure.
  const percent = Math.floor((100 * sum(replicas.map(successes))) / measured);
  const timed = replicas.filter((it) => it.latencyMs !== null && successes(it) > 0);
  const latency = sum(timed.map((it) => Number(it.latencyMs) * successes(it))) / sum(timed.map(successes));
  return [
    h("td", "number", `${sum(replicas.map((it) => it.turns))}`),
    h("td", `number success${percent < 80 ? " bad" : ""}`, measured > 0 ? [`${percent}%`, h("span", "quiet", ` of ${measured}`)] : "–"),
    h("td", "number", duration(timed.length > 0 ? latency : null)),
  ];
}

/** @param {string} agent @param {Counted} counts */
function taskCells(agent, counts) {
  const total = totals(counts, agent);
  return [
    h("td", "number unfinished", total ? countLink(total.unfinished, { ...UNFINISHED, agent }, "") : "–"),
    h("td", "number stuck", total ? countLink(total.stuck, { ...STUCK, agent }, "bad") : "–"),
    h("td", "number failures", total ? countLink(total.failed, { ...FAILED, agent }, "bad") : "–"),
  ];
}

/** One mark for each replica, or a bar of their shares. @param {Judged[]} replicas */
function pips(replicas) {
  const parts = replicas.length <= MOST_PIPS
    ? replicas.map((it) => h("i", { key: it.nodeId, class: it.tone, title: `${it.node}: ${it.word}` }))
    : groupBy(replicas, (it) => it.tone).map(([tone, all]) => h("i", { key: tone, class: tone, style: { flexGrow: all.length } }));
  return h("span", { class: replicas.length <= MOST_PIPS ? "pips" : "pips shares", "aria-hidden": true }, parts);
}

/** @param {Judged} replica */
function replicaRow(replica) {
  return h("tr", { key: replica.nodeId, class: "replica" },
    h("th", { scope: "row", class: "name" }, replica.node, replica.discovered && h("span", "quiet", " discovered")),
    h("td", {}, badge(replica.tone, replica.word)),
    h("td", "number", replica.available ? `${replica.maxConcurrent}` : "–"),
    h("td", { colspan: 3, class: "quiet problem" }, replica.problem),
    measures([replica]),
    h("td"));
}

/** @param {boolean} isCore */
function head(isCore) {
  /** @param {string} title @param {number} colspan */
  const group = (title, colspan) => h("th", { scope: "colgroup", colspan, class: "group" }, h("span", {}, title));
  const figures = ["Slots", "Unfinished", "Stuck", "Failed", "Now", "Success", "Latency"];
  return [
    h("colgroup", {}, ["", "w-replicas", "w-count", "w-rate", "w-rate", "w-rate", "w-count", "w-rate", "w-figure", "w-figure"].map((name) => h("col", name))),
    h("thead", {},
      h("tr", {}, h("td", { colspan: 3 }), group(isCore ? "Tasks in the mesh" : "Tasks at this node", 3), group("Turns that this node sent or ran", 3), h("td")),
      h("tr", {},
        ["Agent and skills", "Replicas ready"].map((title) => h("th", { scope: "col" }, title)),
        figures.map((title) => h("th", { scope: "col", class: "number" }, title)),
        h("th", { scope: "col", "aria-label": "Actions" }))),
  ];
}

/**
 * @param {Replica[]} all
 * @param {Counted} counts
 * @param {{filter: string, isCore: boolean, message: (agent: string) => void}} view
 */
export function renderAgents(all, counts, view) {
  const { filter, isCore, message } = view;
  const judged = all.map((it) => ({ ...it, ...conditionOf(it, counts) }));
  const agents = groupBy(judged.sort((a, b) => naturally(a.node, b.node)), (it) => it.name);

  const bodies = agents.flatMap(([name, replicas]) => {
    const found = replicas.filter((it) => matches(filter, [name, it.node, it.word, ...it.skills]));
    if (found.length === 0) return [];
    const isOpen = unfolded.get(name) ?? (filter !== "" || agents.length + all.length <= MOST_UNFOLDED);
    const troubled = worstFirst(found);
    const shown = isOpen ? found : troubled.slice(0, MOST_IN_TROUBLE);
    const hidden = isOpen ? 0 : troubled.length - shown.length;
    const ready = replicas.filter((it) => it.isReady).length;
    const skills = [...new Set(replicas.flatMap((it) => it.skills))].filter((skill) => skill !== name).join(", ");
    const onclick = () => {
      unfolded.set(name, !isOpen);
      renderAgents(all, counts, view);
    };
    return h("tbody", { key: name },
      h("tr", { key: "", class: "agent" },
        h("th", { scope: "rowgroup", class: "name" },
          h("button", { class: "fold", "aria-expanded": isOpen, onclick }, name),
          h("span", "quiet skills", skills)),
        h("td", {}, h("span", "replicas", h("span", ready === 0 ? "bad" : "", `${ready}/${replicas.length}`), pips(replicas))),
        h("td", "number", `${sum(replicas.filter((it) => it.available).map((it) => it.maxConcurrent))}`),
        taskCells(name, counts),
        measures(replicas),
        h("td", "number", h("button", { class: "link", "aria-label": `Message ${name}`, onclick: () => message(name) }, "Message"))),
      shown.map(replicaRow),
      hidden > 0 && h("tr", { key: " more", class: "replica" }, h("th", { colspan: 2, class: "quiet" }, `and ${hidden} more in trouble`)));
  });

  render(byId("agents-note"), all.length > 0 && (filter ? `${bodies.length} of ${agents.length} match` : plural(all.length, "replica")));
  render(byId("agent-list"),
    bodies.length > 0 ? h("table", {}, head(isCore), bodies)
    : all.length > 0 ? empty("No agent matches the filter")
    : empty("No agents yet", "Add an ", h("code", {}, "[[agents]]"), " entry to the config of any node."));
}
