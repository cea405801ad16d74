// The fields and the ready-made views by which the node is asked for tasks.

import { known, totals } from "./counts.js";
import { byId, figure, h, naturally, render } from "./dom.js";
import { FAILED, STUCK, UNFINISHED, linkTo, query } from "./view.js";

/**
 * @import {Mesh} from "./api.js"
 * @import {Counted} from "./counts.js"
 * @import {Search} from "./view.js"
 */

const STATES = ["unfinished", "submitted", "working", "input-required", "auth-required", "completed", "canceled", "failed,rejected", "failed", "rejected"];

const form = /** @type {HTMLFormElement} */ (byId("task-search"));

/** @param {(search: Search) => void} listener */
export function onSearch(listener) {
  /** @param {Event} event */
  const submit = (event) => {
    event.preventDefault();
    listener(Object.fromEntries([...new FormData(form)].map(([key, value]) => [key, String(value).trim()]).filter(([, value]) => value)));
  };
  form.addEventListener("submit", submit);
  // A text field changes as it loses the focus, and a search then would move what is about to be clicked.
  form.addEventListener("change", (event) => event.target instanceof HTMLInputElement && event.target.type === "text" || submit(event));
}

/** Overwrites what the user has typed, so it is not for every refresh. @param {Search} search */
export function fillSearch(search) {
  const states = [...new Set([...STATES, search.state ?? STATES[0]])];
  render(byId("task-state"),
    h("option", { value: "" }, "any"),
    states.map((state) => h("option", { value: state }, state.replaceAll(",", " or "))));
  for (const field of /** @type {NodeListOf<HTMLInputElement>} */ (form.querySelectorAll("[name]"))) {
    const value = search[/** @type {keyof Search} */ (field.name)];
    if (field.type === "checkbox") field.checked = value === field.value;
    else field.value = value ?? "";
  }
}

/** @param {string[]} names */
const options = (names) => [...new Set(names)].sort(naturally).map((name) => h("option", { key: name, value: name }));

/** @param {Search} search @param {Mesh} mesh @param {Counted} counts */
export function renderSearch(search, mesh, counts) {
  const total = totals(counts);
  const more = known(counts)?.unanswered ? "+" : "";
  /** @param {string} name @param {Search} own @param {number} [count] */
  const view = (name, own, count) => h("a",
    { href: linkTo({ search: own }), class: "search", "aria-current": query(own) === query({ ...search, before: "" }) },
    name, count !== undefined && h("b", {}, ` ${figure(count)}${more}`));
  render(byId("task-views"),
    view("All", {}, total?.all), view("Unfinished", UNFINISHED, total?.unfinished), view("Stuck", STUCK, total?.stuck), view("Failed", FAILED, total?.failed));
  render(byId("agent-names"), options(mesh.replicas.map(({ name }) => name)));
  render(byId("node-names"), options(mesh.nodes.map(({ name }) => name)));
}
