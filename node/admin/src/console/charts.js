// Rate and latency of the turns whose home or worker is this node. Both charts share one cursor.

import { byId, clock, duration, figure, h, render, sum } from "./dom.js";

/**
 * @import {Point, Stats} from "./api.js"
 * @import {View} from "./dom.js"
 * @typedef {{x: (index: number) => number, y: (share: number) => number, step: number}} Frame
 */

/**
 * @typedef {object} Chart
 * @property {string} title
 * @property {string | false} blank What to say in place of data.
 * @property {[share: number, label: string][]} ticks
 * @property {(frame: Frame) => View[]} draw
 * @property {(point: Point | undefined) => [name: string, value: string][]} legend
 */

const MARGIN = { left: 58, right: 14, top: 8, bottom: 22 };
const MINUTE = 60_000;
const OUTCOMES = /** @type {const} */ (["completed", "failed", "refused"]);
const QUANTILES = /** @type {const} */ ([["p50", "p50Ms"], ["p99", "p99Ms"]]);

/** The time under the cursor, so that it stays on its point as the chart moves. @type {number | undefined} */
let cursor;

/** @param {Stats} stats @returns {Chart} */
function rateChart({ points, stepSeconds }) {
  const peak = Math.max(0, ...points.map((point) => sum(OUTCOMES.map((name) => point[name])) / stepSeconds));
  const decade = 10 ** Math.floor(Math.log10(Math.max(peak, 1)));
  const top = decade * ([1, 2, 3, 4, 6, 8].find((it) => it * decade >= peak) ?? 10);
  return {
    title: "This node's turns a second",
    blank: peak === 0 && "None in the last 5 minutes",
    ticks: [0, 0.5, 1].map((share) => [share, figure(share * top)]),
    legend: (point) => OUTCOMES.map((name) => [name, point ? figure(point[name] / stepSeconds) : ""]),
    // Each band is drawn from the axis, and the lower ones cover it. Failures are lowest, where a few still show.
    draw: ({ x, y, step }) => OUTCOMES.map((name, band) => {
      const tops = points.map((point, index) =>
        `V${y(sum(OUTCOMES.slice(band).map((it) => point[it])) / stepSeconds / top)}H${x(index) + step / 2}`);
      return h("path", { class: `band ${name}`, d: `M${x(0) - step / 2} ${y(0)}${tops.join("")}V${y(0)}Z` });
    }),
  };
}

/** On a log scale, since turns take from a millisecond to an hour. @param {Stats} stats @returns {Chart} */
function latencyChart({ points }) {
  /** @param {number} ms */
  const log = (ms) => Math.log10(Math.max(ms, 0.1));
  const logs = points.flatMap((point) => QUANTILES.flatMap(([, field]) => point[field] ?? [])).map(log);
  const low = logs.length > 0 ? Math.floor(Math.min(...logs)) : 0;
  const decades = logs.length > 0 ? Math.max(1, Math.ceil(Math.max(...logs)) - low) : 2;
  /** @type {Chart["ticks"]} */
  const ticks = Array.from({ length: decades + 1 }, (_, index) => [index / decades, duration(10 ** (low + index))]);
  return {
    title: "Latency of those completed",
    blank: logs.length === 0 && "None in the last 5 minutes",
    ticks: ticks.filter((_, index) => decades < 6 || index % 2 === 0),
    legend: (point) => QUANTILES.map(([name, field]) => [name, point ? duration(point[field]) : ""]),
    draw: ({ x, y }) => QUANTILES.toReversed().map(([name, field]) => {
      // A step with no turns breaks the line, and `h0` leaves a dot for a point that stands alone.
      const moves = points.map(({ [field]: ms }, index) =>
        ms === null ? "" : `${(points[index - 1]?.[field] ?? null) === null ? "M" : "L"}${x(index)} ${y((log(ms) - low) / decades)}h0`);
      return h("path", { class: `trace ${name}`, d: moves.join("") });
    }),
  };
}

/** @param {HTMLElement} panel @param {Chart} chart @param {Stats} stats */
function renderChart(panel, chart, stats) {
  const { points, stepSeconds } = stats;
  const { clientWidth: width = 0, clientHeight: height = 0 } = panel.querySelector(".plot") ?? {};
  const step = (width - MARGIN.left - MARGIN.right) / Math.max(1, points.length);
  /** @type {Frame} */
  const frame = {
    step,
    x: (index) => MARGIN.left + (index + 0.5) * step,
    y: (share) => height - MARGIN.bottom - share * (height - MARGIN.top - MARGIN.bottom),
  };
  const { x, y } = frame;
  const at = points.findIndex(({ time }) => time === cursor);
  const legend = chart.legend(points[at]);

  /** @param {number} [index] */
  const pointAt = (index) => {
    cursor = index === undefined ? undefined : points[Math.min(Math.max(index, 0), points.length - 1)]?.time;
    renderCharts(stats);
  };
  /** @param {PointerEvent} event */
  const follow = (event) => pointAt(Math.floor((event.offsetX - MARGIN.left) / step));
  const position = at < 0 ? points.length - 1 : at;
  /** @param {KeyboardEvent} event */
  const onkeydown = (event) => {
    const index = { ArrowLeft: position - 1, ArrowRight: position + 1, Home: 0, End: points.length }[event.key];
    if (index === undefined || event.altKey || event.metaKey) return;
    event.preventDefault();
    pointAt(index);
  };

  const grid = chart.ticks.map(([share, label]) => h("g", {},
    h("line", { x1: MARGIN.left, x2: width - MARGIN.right, y1: Math.round(y(share)) + 0.5, y2: Math.round(y(share)) + 0.5 }),
    !chart.blank && h("text", { x: MARGIN.left - 6, y: y(share) + 4, "text-anchor": "end" }, label)));
  const minutes = points.map(({ time }, index) => time % MINUTE < stepSeconds * 1000
    && h("text", { key: time, x: Math.min(x(index), width - 18), y: height - 6, "text-anchor": "middle" }, clock(time).slice(0, 5)));

  render(panel,
    h("header", {},
      h("h2", {}, at < 0 ? chart.title : clock(points[at].time)),
      h("ul", "legend", legend.map(([name, value]) => h("li", {}, h("i", `swatch ${name}`), name, value && h("b", {}, value))))),
    h("div", {
      class: "plot",
      tabindex: 0,
      role: "slider",
      "aria-label": chart.title,
      "aria-valuemax": points.length - 1,
      "aria-valuenow": position,
      "aria-valuetext": at < 0 ? chart.blank || "now" : `${clock(points[at].time)}: ${legend.map((it) => it.join(" ")).join(", ")}`,
      onpointermove: follow,
      onpointerdown: follow,
      onpointerleave: () => pointAt(),
      onblur: () => pointAt(),
      onkeydown,
    },
    height > 0 && h("svg", { "aria-hidden": true },
      h("g", {}, grid), h("g", {}, minutes), h("g", {}, chart.draw(frame)),
      at >= 0 && h("line", { class: "cursor", x1: x(at), x2: x(at), y1: y(0), y2: y(1) })),
    chart.blank && h("p", "blank", h("span", {}, chart.blank))));

  // The first pass only makes the element that is measured.
  if (height === 0 && panel.querySelector(".plot")?.clientHeight) renderChart(panel, chart, stats);
}

/** @param {Stats} stats */
export function renderCharts(stats) {
  renderChart(byId("rate"), rateChart(stats), stats);
  renderChart(byId("latency"), latencyChart(stats), stats);
}
