// The map. A small mesh is drawn as cards with every known link. A large one, or any on a phone, is
// drawn as chips with the links of one node, which run in the gaps and so cross no name. A chip's
// underline gives its path from this node.
// Places depend on names, zones and roles alone: a node does not move when its state changes.

import { badge, byId, dateAndClock, duration, fact, groupBy, h, matches, naturally, plural, render, sum } from "./dom.js";
import { searchLink } from "./view.js";

/**
 * @import {MeshNode} from "./api.js"
 * @import {Tone} from "./dom.js"
 * @typedef {{x: number, y: number, width: number, height: number}} Box
 * @typedef {[name: string, nodes: MeshNode[]]} Zone
 * @typedef {{dense: boolean, height: number, zones: Map<string, Box>, nodes: Map<string, Box>}} Layout
 * @typedef {{from: MeshNode, to: MeshNode, kind: "direct" | "relayed" | "standby"}} Link
 */

const CARD = { minWidth: 172, padding: 40, height: 46, gap: 10, minGutter: 56, maxGutter: 190, mostInColumn: 7 };
const CHIP = { minWidth: 72, padding: 34, height: 22, gap: 5, rowGap: 10 };
const ZONE = { padding: 10, title: 32, gap: 10, minWidth: 150, count: 84 };
const FONTS = { card: "600 13px", note: "600 11px", hosts: "11px", chip: "500 12px", zone: "600 12px" };
/** The room left of the chips for the line that joins their rows. */
const TRUNK = 12;
/** More wires than this cannot be followed, so they wait until their node is selected. */
const MOST_WIRES = 8;
/** Less than this may be the network's delay. */
const NOTABLE_OFFSET_MS = 2000;

/** @type {Record<MeshNode["state"], Tone>} */
const TONES = { self: "good", alive: "good", suspect: "warn", dead: "bad", left: "off", "left-out": "bad" };

/** @param {MeshNode} node */
export const isUp = (node) => ["self", "alive", "suspect"].includes(node.state);
/** @param {MeshNode} node */
export const isSelf = (node) => node.state === "self";

/** @param {MeshNode} node */
const isDrained = (node) => node.drained && isUp(node);
/** @param {MeshNode} node */
const toneOf = (node) => (isDrained(node) ? "warn" : TONES[node.state]);
/** @param {MeshNode} node @param {string} own The word for the node that answers. */
const stateOf = (node, own) => `${isSelf(node) ? own : node.state.replace("-", " ")}${isDrained(node) ? ", drained" : ""}`;
/** The least width of a zone's frame that shows its name whole. @param {string} name */
const titleWidth = (name) => textWidth(name, FONTS.zone) + ZONE.count;

/** @param {MeshNode[]} nodes @returns {Zone[]} Those with core nodes first. */
function zonesOf(nodes) {
  const sorted = nodes.toSorted((a, b) => naturally(a.role, b.role) || naturally(a.name, b.name));
  return groupBy(sorted, (node) => node.zone).sort(([, a], [, b]) => naturally(a[0].role, b[0].role));
}

/**
 * Three columns. Most links end at a core node, so with those in the middle, few pass behind a card.
 * @param {Zone[]} zones @param {number} width @returns {Layout | undefined} Nothing if it does not fit.
 */
function cardLayout(zones, width) {
  const lone = zones.length === 1;
  const groups = lone ? zones[0][1].map((node) => [node]) : zones.map(([, nodes]) => nodes);
  const cores = groups.filter(([first]) => first.role === "core");
  const coresFit = cores.length < groups.length && cores.flat().length <= CARD.mostInColumn;
  const middle = coresFit ? cores : groups.filter((group) => group.some(isSelf));
  const [left, right] = /** @type {MeshNode[][][]} */ ([[], []]);
  for (const group of groups.filter((it) => !middle.includes(it))) {
    (left.flat().length < right.flat().length ? left : right).push(group);
  }
  const columns = [left, middle, right].filter((column) => column.length > 0);

  const cards = columns.map((column) => Math.max(CARD.minWidth, ...column.flat().flatMap((node) =>
    [titleWidth(node.zone) - 2 * ZONE.padding, textWidth(node.name, FONTS.card) + CARD.padding])));
  const outers = cards.map((card) => card + 2 * ZONE.padding);
  const spare = width - sum(outers) - 2 * ZONE.padding;
  const gutter = Math.min(CARD.maxGutter, spare / Math.max(1, columns.length - 1));
  if (gutter < CARD.minGutter || columns.some((column) => column.flat().length > CARD.mostInColumn)) return;

  const pitch = CARD.height + CARD.gap;
  const between = lone ? 0 : ZONE.title + ZONE.gap;
  const heights = columns.map((column) => column.flat().length * pitch + (column.length - 1) * between);
  const tallest = Math.max(...heights);
  const start = (width - sum(outers) - (columns.length - 1) * gutter) / 2 + ZONE.padding;
  const nodes = new Map();
  columns.forEach((column, index) => {
    const x = start + sum(outers.slice(0, index)) + index * gutter;
    let y = ZONE.title + (tallest - heights[index]) / 2;
    for (const group of column) {
      for (const { id } of group) {
        nodes.set(id, { x, y, width: cards[index], height: CARD.height });
        y += pitch;
      }
      y += between;
    }
  });
  const frames = zones.map(([name, members]) => /** @type {const} */ ([name, frame(members.map(({ id }) => nodes.get(id)))]));
  return { dense: false, height: ZONE.title + tallest, zones: new Map(frames), nodes };
}

/** @param {Box[]} boxes @returns {Box} */
function frame(boxes) {
  const x = Math.min(...boxes.map((box) => box.x)) - ZONE.padding;
  const y = Math.min(...boxes.map((box) => box.y)) - ZONE.title;
  const right = Math.max(...boxes.map((box) => box.x + box.width)) + ZONE.padding;
  const bottom = Math.max(...boxes.map((box) => box.y + box.height)) + ZONE.padding;
  return { x, y, width: right - x, height: bottom - y };
}

/** Zones side by side on shelves, with as many rows as make the map lowest. @param {Zone[]} zones @param {number} width */
function chipLayout(zones, width) {
  const longest = Math.max(...zones.flatMap(([, nodes]) => nodes.map((node) => textWidth(node.name, FONTS.chip))));
  const chip = Math.min(Math.max(longest + CHIP.padding, CHIP.minWidth), width - TRUNK - 2 * ZONE.padding);
  const tries = Array.from({ length: 12 }, (_, index) => shelve(zones, width, chip, index + 1));
  return tries.reduce((best, layout) => (layout.height < best.height ? layout : best));
}

const ruler = document.createElement("canvas").getContext("2d");

/** @param {string} text @param {string} font */
function textWidth(text, font) {
  if (!ruler) return text.length * 8;
  ruler.font = `${font} system-ui, sans-serif`;
  return Math.ceil(ruler.measureText(text).width);
}

/** @param {Zone[]} zones @param {number} width @param {number} chip @param {number} rows @returns {Layout} */
function shelve(zones, width, chip, rows) {
  const room = width - TRUNK;
  const margins = 2 * ZONE.padding - CHIP.gap;
  /** @param {number} outer */
  const columnsIn = (outer) => Math.max(1, Math.floor((outer - margins) / (chip + CHIP.gap) + 1e-6));

  /** @type {{zone: Zone, need: number}[][]} */
  const shelves = [];
  let free = 0;
  for (const zone of zones) {
    const columns = Math.min(Math.ceil(zone[1].length / rows), columnsIn(room));
    const need = Math.max(columns * (chip + CHIP.gap) + margins, ZONE.minWidth, titleWidth(zone[0]));
    if (need > free) {
      shelves.push([]);
      free = room;
    }
    shelves[shelves.length - 1].push({ zone, need });
    free -= need + ZONE.gap;
  }

  /** @type {Layout} */
  const layout = { dense: true, height: 0, zones: new Map(), nodes: new Map() };
  const pitch = CHIP.height + CHIP.rowGap;
  let y = 0;
  for (const shelf of shelves) {
    const stretch = (room - (shelf.length - 1) * ZONE.gap) / sum(shelf.map(({ need }) => need));
    const height = ZONE.title + pitch * Math.max(...shelf.map(({ zone, need }) => Math.ceil(zone[1].length / columnsIn(need * stretch))));
    let x = TRUNK;
    for (const { zone: [name, nodes], need } of shelf) {
      const outer = need * stretch;
      const columns = columnsIn(outer);
      const step = (outer - margins) / columns;
      layout.zones.set(name, { x, y, width: outer, height });
      nodes.forEach(({ id }, index) => layout.nodes.set(id, {
        x: Math.round(x + ZONE.padding + (index % columns) * step),
        y: y + ZONE.title + Math.floor(index / columns) * pitch,
        width: Math.round(step - CHIP.gap),
        height: CHIP.height,
      }));
      x += outer + ZONE.gap;
    }
    layout.height = y + height;
    y += height + ZONE.gap;
  }
  return layout;
}

/** A node knows its own connections, and the relays of every node. @param {MeshNode[]} nodes @param {MeshNode} self */
function linksOf(nodes, self) {
  /** @type {Map<string, Link>} */
  const links = new Map();
  /** @param {MeshNode | undefined} from @param {MeshNode} to @param {Link["kind"]} kind */
  const add = (from, to, kind) => {
    if (from && isUp(from) && isUp(to)) links.set([from.id, to.id].sort().join(), { from, to, kind });
  };
  const withId = new Map(nodes.map((node) => [node.id, node]));
  for (const node of nodes) for (const id of node.relays) add(withId.get(id), node, "standby");
  for (const node of nodes) if (node.path === "relayed") add(nodes.find(({ name }) => name === node.via) ?? self, node, "relayed");
  for (const node of nodes) if (node.path === "direct") add(self, node, "direct");
  const order = ["standby", "relayed", "direct"];
  return [...links.values()].sort((a, b) => order.indexOf(a.kind) - order.indexOf(b.kind));
}

/** @param {Box} a @param {Box} b */
function curve(a, b) {
  if (a.x > b.x) return curve(b, a);
  const [ay, by] = [a.y + a.height / 2, b.y + b.height / 2];
  if (a.x === b.x) {
    const bulge = a.x - Math.min(24 + Math.abs(ay - by) / 6, CARD.minGutter);
    return `M${a.x} ${ay}C${bulge} ${ay} ${bulge} ${by} ${b.x} ${by}`;
  }
  const half = (a.x + a.width + b.x) / 2;
  return `M${a.x + a.width} ${ay}C${half} ${ay} ${half} ${by} ${b.x} ${by}`;
}

/** Up into the gap above the row, and along the trunk to the other's row. @param {Box} a @param {Box} b */
function wire(a, b) {
  const lift = CHIP.rowGap / 2 + 0.5;
  const trunk = a.y === b.y ? "" : `H${TRUNK / 2 - 2.5}V${b.y - lift}`;
  return `M${a.x + 13.5} ${a.y}v${-lift}${trunk}H${b.x + 13.5}V${b.y}`;
}

/** @param {Box} box */
const place = ({ x, y, width, height }) => ({ left: `${x}px`, top: `${y}px`, width: `${width}px`, height: `${height}px` });

/** @param {MeshNode} node */
function pathOf(node) {
  if (isSelf(node)) return "this node";
  if (!isUp(node) || !node.path) return isUp(node) ? "no open connection" : "none";
  const path = node.path === "relayed" && node.via ? `relayed by ${node.via}` : node.path;
  return node.roundTripMs === null ? path : `${path}, ${duration(node.roundTripMs)}`;
}

/** The most pressing thing to say on a card. @param {MeshNode} node */
function noteOf(node) {
  if (!isSelf(node) && node.state !== "alive") return node.state.replace("-", " ");
  if (node.drained) return "drained";
  if (isSelf(node)) return "this node";
  return node.roundTripMs === null ? "" : duration(node.roundTripMs);
}

/** @type {Record<string, [number, number] | undefined>} */
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

/** The id of the nearest node that way, favouring one in line. @param {Layout} layout @param {Box} from @param {[number, number]} way */
function neighbour(layout, from, [dx, dy]) {
  let best = { id: "", distance: Infinity };
  for (const [id, box] of layout.nodes) {
    const [x, y] = [box.x - from.x, box.y - from.y];
    const ahead = x * dx + y * dy;
    const distance = ahead + Math.abs(x * dy) / 4 + Math.abs(y * dx) * 20;
    if (ahead > 0 && distance < best.distance) best = { id, distance };
  }
  return best.id;
}

/**
 * @param {MeshNode[]} nodes
 * @param {{filter: string, selected: string | null, select: (id: string | null) => void}} view
 */
export function renderMap(nodes, { filter, selected, select }) {
  const map = byId("map");
  const self = nodes.find(isSelf) ?? nodes[0];
  const chosen = nodes.find(({ id }) => id === selected);
  const subject = chosen ?? self;
  const zones = zonesOf(nodes);
  const layout = cardLayout(zones, map.clientWidth) ?? chipLayout(zones, map.clientWidth);
  /** @param {MeshNode} node */
  const boxOf = (node) => /** @type {Box} */ (layout.nodes.get(node.id));
  /** @param {Link} link */
  const isSubjects = ({ from, to, kind }) =>
    from === subject || to === subject || (subject === self ? kind === "relayed" : kind === "direct" && to.name === subject.via);
  const known = linksOf(nodes, self).filter((link) => !layout.dense || isSubjects(link));
  const links = layout.dense && !chosen && known.length > MOST_WIRES ? [] : known;

  /** @param {Link} link */
  const linkView = (link) => h("path", {
    key: link.from.id + link.to.id,
    class: `link ${link.kind}${chosen && !isSubjects(link) ? " faded" : ""}`,
    d: (layout.dense ? wire : curve)(boxOf(link.from), boxOf(link.to)),
  });

  /** @param {MeshNode} node */
  const nodeView = (node) => {
    const isMatch = matches(filter, [node.name, node.zone, node.role, stateOf(node, "self"), node.version, ...node.agents], [node.id]);
    const note = noteOf(node);
    const hosts = node.agents.join(", ") || "no agents";
    const room = boxOf(node).width - CARD.padding - CARD.gap - textWidth(note, FONTS.note);
    return h("button", {
      key: node.id,
      class: `node ${node.role} ${node.state}${isDrained(node) ? " drained" : ""}${isMatch ? "" : " faded"}`,
      style: place(boxOf(node)),
      title: `${node.name}: ${stateOf(node, "this node")}`,
      "aria-label": `${node.name}, ${stateOf(node, "this node")}`,
      "aria-pressed": node === chosen,
      "data-id": node.id,
      "data-path": (isUp(node) && node.path) || undefined,
      tabindex: node === subject ? 0 : -1,
      onclick: () => select(node === chosen ? null : node.id),
      onkeydown: (/** @type {KeyboardEvent} */ event) => {
        const way = ARROWS[event.key];
        if (!way || event.altKey || event.metaKey) return;
        event.preventDefault();
        const id = neighbour(layout, boxOf(node), way) || node.id;
        select(id);
        /** @type {HTMLElement} */ (map.querySelector(`[data-id="${CSS.escape(id)}"]`)).focus();
      },
    },
    h("i", `mark ${toneOf(node)}`),
    h("span", "name clip", node.name),
    !layout.dense && h("span", "hosts clip", node.state !== "left-out" && (textWidth(hosts, FONTS.hosts) <= room ? hosts : plural(node.agents.length, "agent"))),
    !layout.dense && h("span", "note", note));
  };

  /** @param {Zone} zone */
  const zoneView = ([name, members]) => {
    const up = members.filter(isUp).length;
    const tone = members.some(({ state }) => TONES[state] === "bad") ? "bad" : "quiet";
    return h("div", { key: name, role: "group", "aria-label": `Zone ${name}` },
      h("div", { class: "zone", style: place(/** @type {Box} */ (layout.zones.get(name))) },
        h("h3", { class: "clip", title: name }, name),
        h("span", tone, `${up}/${members.length} up`)),
      members.map(nodeView));
  };

  map.className = layout.dense ? "dense" : "";
  map.style.height = `${layout.height}px`;
  render(map, h("svg", { "aria-hidden": true }, links.map(linkView)), zones.map(zoneView));
  renderNode(subject, nodes);
}

/** @param {MeshNode} node @param {MeshNode[]} nodes */
function renderNode(node, nodes) {
  const relays = node.relays.map((id) => nodes.find((it) => it.id === id)?.name ?? id.slice(0, 12));
  const relayed = nodes.filter((it) => isUp(it) && it.relays.includes(node.id)).map(({ name }) => name);
  const offset = node.clockOffsetMs ?? 0;
  render(byId("node"),
    fact("Node", h("strong", {}, node.name)),
    fact("State", badge(toneOf(node), stateOf(node, "alive"))),
    node.lastSeen && fact("Last seen", dateAndClock(node.lastSeen)),
    node.oldSecret && fact("Mesh secret", h("span", "warn", node.state === "left-out" ? "missed its change" : "still the old one")),
    fact("Role", node.role),
    fact("Path", pathOf(node)),
    relays.length > 0 && fact("Relays", relays.join(", ")),
    relayed.length > 0 && isUp(node) && fact("Relay for", relayed.length > 2 ? `${relayed.length} nodes` : relayed.join(", ")),
    node.state !== "left-out" && fact("Agents", node.agents.join(", ") || "none"),
    node.notGranted.length > 0 && fact("Not granted", h("span", "warn", node.notGranted.join(", "))),
    Math.abs(offset) >= NOTABLE_OFFSET_MS && fact("Clock", h("span", "warn", `${duration(Math.abs(offset))} ${offset > 0 ? "ahead" : "behind"}`)),
    node.version && fact("Version", node.version),
    fact("Id", h("code", { title: node.id }, node.id.slice(0, 12))),
    fact("Tasks", searchLink({ node: node.name }, "show")));
}
