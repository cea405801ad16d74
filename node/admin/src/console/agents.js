// Agents and their replicas. A folded agent still shows its first replicas in trouble.

import { badge, byId, duration, empty, groupBy, h, matches, naturally, plural, render, sum, tableHead } from "./dom.js";

/**
 * @import {Replica} from "./api.js"
 * @import {Tone} from "./dom.js"
 */

/** If agents and replicas come to more rows than this, agents start folded. */
const MOST_UNFOLDED = 11;
const MOST_IN_TROUBLE = 3;
const MOST_PIPS = 8;

/** @type {Record<Replica["breaker"], Tone>} */
const TONES = { closed: "good", desensitized: "warn", recovering: "warn", open: "bad" };

/** The agents that the user has folded or unfolded. @type {Map<string, boolean>} */
const unfolded = new Map();

/** @param {Replica} replica */
export const takesTurns = (replica) => replica.available && replica.breaker !== "open";
/** @param {Replica} replica */
const toneOf = (replica) => (replica.available ? TONES[replica.breaker] : "off");
/** @param {Replica} replica */
const stateOf = (replica) => (!replica.available ? "unavailable" : replica.breaker === "closed" ? "ready" : `breaker ${replica.breaker}`);
/** @param {Replica[]} replicas */
const worstFirst = (replicas) => ["bad", "warn", "off"].flatMap((tone) => replicas.filter((it) => toneOf(it) === tone));

/** Load, success and latency, over the replicas that are available. @param {Replica[]} replicas */
function measures(replicas) {
  const available = replicas.filter((it) => it.available);
  const turns = sum(available.map((it) => it.turns));
  const slots = sum(available.map((it) => it.maxConcurrent));
  // A replica that has had no turn has a success rate of 1, which measures nothing.
  const rates = available.filter((it) => it.latencyMs !== null || it.successRate < 1).map((it) => it.successRate);
  const latencies = available.flatMap((it) => it.latencyMs ?? []);
  const success = sum(rates) / rates.length;
  const load = slots > 0 && h("span", { class: "load", title: `${plural(turns, "turn")} running or queued, ${plural(slots, "slot")}` },
    h("span", "meter", h("i", { class: turns >= slots ? "full" : "", style: { width: `${Math.min(100, (100 * turns) / slots)}%` } })),
    `${turns}/${slots}`);
  return [
    h("td", {}, load || "–"),
    h("td", `number minor${success < 0.8 ? " bad" : ""}`, rates.length > 0 ? `${Math.round(100 * success)}%` : "–"),
    h("td", "number minor", duration(latencies.length > 0 ? sum(latencies) / latencies.length : null)),
  ];
}

/** One mark for each replica, or a bar of their shares. @param {Replica[]} replicas */
function pips(replicas) {
  const tones = replicas.map(toneOf);
  const parts = replicas.length <= MOST_PIPS
    ? replicas.map((it) => h("i", { key: it.nodeId, class: toneOf(it), title: `${it.node}: ${stateOf(it)}` }))
    : groupBy(tones, String).map(([tone, all]) => h("i", { key: tone, class: tone, style: { flexGrow: all.length } }));
  return h("span", { class: replicas.length <= MOST_PIPS ? "pips" : "pips shares", "aria-hidden": true }, parts);
}

/** @param {Replica} replica */
function replicaRow(replica) {
  return h("tr", { key: replica.nodeId, class: "replica" },
    h("th", { scope: "row", class: "clip", title: replica.node }, replica.node, replica.discovered && h("span", "quiet", " discovered")),
    h("td", "clip", badge(toneOf(replica), stateOf(replica))),
    replica.available ? measures([replica]) : h("td", { key: "problem", colspan: 3, class: "quiet problem" }, replica.problem));
}

/** @param {Replica[]} all @param {string} filter */
export function renderAgents(all, filter) {
  const agents = groupBy(all.toSorted((a, b) => naturally(a.node, b.node)), (it) => it.name);

  const bodies = agents.flatMap(([name, replicas]) => {
    const found = replicas.filter((it) => matches(filter, [name, it.node, stateOf(it), ...it.skills]));
    if (found.length === 0) return [];
    const isOpen = unfolded.get(name) ?? (filter !== "" || agents.length + all.length <= MOST_UNFOLDED);
    const troubled = worstFirst(found);
    const shown = isOpen ? found : troubled.slice(0, MOST_IN_TROUBLE);
    const hidden = isOpen ? 0 : troubled.length - shown.length;
    const ready = replicas.filter(takesTurns).length;
    const skills = [...new Set(replicas.flatMap((it) => it.skills))].filter((skill) => skill !== name).join(", ");
    const onclick = () => {
      unfolded.set(name, !isOpen);
      renderAgents(all, filter);
    };
    return h("tbody", { key: name },
      h("tr", { key: "", class: "agent" },
        h("th", { scope: "rowgroup", class: "clip", title: skills ? `${name}\nSkills: ${skills}` : name },
          h("button", { class: "fold", "aria-expanded": isOpen, onclick }, name),
          h("span", "quiet skills", skills)),
        h("td", {}, h("span", "replicas", h("span", ready === 0 ? "bad" : "", `${ready}/${replicas.length}`), pips(replicas))),
        measures(replicas)),
      shown.map(replicaRow),
      hidden > 0 && h("tr", { key: " more", class: "replica" }, h("th", { colspan: 2, class: "quiet" }, `and ${hidden} more in trouble`)));
  });

  const head = tableHead([["Agent and skills", ""], ["Replicas ready", "w-replicas"], ["Load", "w-load"], ["Success", "number minor w-figure"], ["Latency", "number minor w-figure"]]);
  render(byId("agents-note"), all.length > 0 && (filter ? `${bodies.length} of ${agents.length} match` : plural(all.length, "replica")));
  render(byId("agent-list"),
    bodies.length > 0 ? h("table", {}, head, bodies)
    : all.length > 0 ? empty("No agent matches the filter")
    : empty("No agents yet", "Add an ", h("code", {}, "[[agents]]"), " entry to the config of any node."));
}
