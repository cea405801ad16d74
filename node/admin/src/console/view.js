// What the user looks at. It lives in the URL's fragment, so a search or a task can be passed on as a link.

import { figure, h } from "./dom.js";

/** The admin API's names for them. */
export const SEARCH_KEYS = /** @type {const} */ (["state", "stuck", "agent", "caller", "node", "context", "olderThan", "newerThan", "before"]);

/**
 * @typedef {Partial<Record<typeof SEARCH_KEYS[number], string>>} Search
 *
 * @typedef {object} View
 * @property {Search} search
 * @property {string} filter Words that hide what is on the page and lacks them.
 * @property {string | null} nodeId
 * @property {string | null} taskId
 */

/** @type {Search} */
export const UNFINISHED = { state: "unfinished" };
/** @type {Search} */
export const STUCK = { stuck: "true" };
/** @type {Search} */
export const FAILED = { state: "failed,rejected" };

/** Leaves out what is empty. @param {Record<string, string | null | undefined>} parts */
export const query = (parts) =>
  String(new URLSearchParams(Object.entries(parts).flatMap(([key, value]) => (value ? [[key, value]] : [])).sort()));

/** @returns {View} */
export function readView() {
  const fragment = new URLSearchParams(location.hash.slice(1));
  return {
    search: Object.fromEntries(SEARCH_KEYS.flatMap((key) => (fragment.get(key) ? [[key, fragment.get(key)]] : []))),
    filter: fragment.get("filter") ?? "",
    nodeId: fragment.get("member") || null,
    taskId: fragment.get("task") || null,
  };
}

/** @param {Partial<View>} view */
export const linkTo = ({ search, filter, nodeId, taskId }) => `#${query({ ...search, filter, member: nodeId, task: taskId })}`;

/** Adds no entry to the history. @param {View} view */
export function writeView(view) {
  const url = new URL(location.href);
  url.hash = linkTo(view).slice(1);
  history.replaceState(null, "", url);
}

/** The token of a link such as the one that `a2a-mesh demo` prints. `writeView` removes it from the address. */
export function linkedToken() {
  // A token may have a plus, which in a query would stand for a space.
  const token = new URLSearchParams(location.hash.slice(1).replaceAll("+", "%2B")).get("token");
  return token !== null && /^[ -~]+$/.test(token) ? token : null;
}

/** A link that shows the tasks that fit. @param {Search} search @param {string} text @param {string} [className] */
export const searchLink = (search, text, className = "") =>
  h("a", { href: linkTo({ search }), class: `search ${className}` }, text);

/** A count that leads to its tasks. @param {number} count @param {Search} search @param {string} tone Unless it is 0. @param {string} [noun] */
export const countLink = (count, search, tone, noun) =>
  searchLink(search, noun ? `${figure(count)} ${noun}` : figure(count), count > 0 ? tone : "quiet");
