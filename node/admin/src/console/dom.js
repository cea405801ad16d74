// Views describe the page with `h`, and `render` changes only what differs, so that focus, selected
// text and scrolling outlive a refresh. A string only ever becomes a text node or an attribute's
// value: nothing in the console parses markup.

/**
 * @typedef {object} View
 * @property {string} tag
 * @property {Record<string, any>} props Attributes, and also `key`, `style` and `on<event>`.
 * @property {Child[]} children
 *
 * @typedef {View | string | false | null | undefined} Child
 */

const SVG_TAGS = new Set(["svg", "g", "path", "line", "text"]);

/** @type {WeakMap<Node, {key: string, props: View["props"]}>} */
const rendered = new WeakMap();

/**
 * @param {string} tag
 * @param {View["props"] | string} [props] A string is the class.
 * @param {(Child | Child[])[]} children
 * @returns {View}
 */
export function h(tag, props = {}, ...children) {
  return { tag, props: typeof props === "string" ? { class: props } : props, children: children.flat() };
}

/**
 * A child keeps its element as long as it keeps its `key`, or, with none, its place.
 * @param {Element} parent
 * @param {(Child | Child[])[]} children
 */
export function render(parent, ...children) {
  const old = new Map([...parent.childNodes].map((node) => [rendered.get(node)?.key, node]));
  const nodes = children.flat().flatMap((child, place) => {
    if (!child) return [];
    const key = typeof child === "string" ? `${place}` : `${child.tag} ${child.props.key ?? place}`;
    const node = patch(old.get(key) ?? create(child), child);
    old.delete(key);
    rendered.set(node, { key, props: typeof child === "string" ? {} : child.props });
    return [node];
  });

  const kept = new Set(nodes);
  for (const node of [...parent.childNodes]) if (!kept.has(node)) node.remove();
  const focused = document.activeElement;
  let next = parent.firstChild;
  for (const node of nodes) {
    if (node === next) next = node.nextSibling;
    else parent.insertBefore(node, next);
  }
  // Moving an element blurs it.
  if (focused !== document.activeElement && focused instanceof HTMLElement) focused.focus({ preventScroll: true });
}

/** @param {View | string} view @returns {ChildNode} */
function create(view) {
  if (typeof view === "string") return document.createTextNode("");
  return SVG_TAGS.has(view.tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", view.tag)
    : document.createElement(view.tag);
}

/** @param {ChildNode} node @param {View | string} view */
function patch(node, view) {
  if (typeof view === "string") {
    if (node.textContent !== view) node.textContent = view;
    return node;
  }
  const element = /** @type {HTMLElement} */ (node);
  const before = rendered.get(node)?.props ?? {};
  for (const name of Object.keys({ ...before, ...view.props })) {
    const value = view.props[name];
    if (name === "key" || value === before[name]) continue;
    // The content security policy forbids the style attribute, but not the object.
    if (name === "style") Object.assign(element.style, value);
    else if (name.startsWith("on")) Object.assign(element, { [name]: value });
    else if (value === undefined) element.removeAttribute(name);
    else element.setAttribute(name, value);
  }
  render(element, view.children);
  return node;
}

/** @param {string} id */
export function byId(id) {
  const element = document.getElementById(id);
  if (!element) throw new Error(`the page has no #${id}`);
  return element;
}

/** @typedef {"good" | "warn" | "bad" | "busy" | "off"} Tone */

/** A word with a mark whose shape, not only its colour, gives the tone. @param {Tone} tone @param {string} text */
export const badge = (tone, text) => h("span", `badge ${tone}`, h("i", `mark ${tone}`), text);

/** @param {string} title @param {(Child | Child[])[]} hint */
export const empty = (title, ...hint) => h("div", "empty", h("strong", {}, title), h("p", {}, ...hint));

/** @param {string} term @param {(Child | Child[])[]} value */
export const fact = (term, ...value) => h("div", { key: term }, h("dt", {}, term), h("dd", {}, ...value));

/** @param {[title: string, className: string][]} columns */
export const tableHead = (columns) =>
  h("thead", {}, h("tr", {}, columns.map(([title, name]) => h("th", { scope: "col", class: name }, title))));

/** A shorter word is in many a random id by chance. */
const SHORTEST_ID = 6;

/**
 * Whether each word of the filter is in one of the fields or ids.
 * @param {string} filter @param {(string | null)[]} fields @param {string[]} [ids]
 */
export function matches(filter, fields, ids = []) {
  const [text, idText] = [fields, ids].map((all) => all.join("\n").toLowerCase());
  return filter.toLowerCase().split(/\s+/).every((word) => text.includes(word) || (word.length >= SHORTEST_ID && idText.includes(word)));
}

/** @template T @param {T[]} items @param {(item: T) => string} nameOf @returns {[string, T[]][]} */
export function groupBy(items, nameOf) {
  /** @type {Map<string, T[]>} */
  const groups = new Map();
  for (const item of items) {
    const group = groups.get(nameOf(item)) ?? [];
    group.push(item);
    groups.set(nameOf(item), group);
  }
  return [...groups].sort(([a], [b]) => naturally(a, b));
}

/** Puts `edge-2` before `edge-10`. */
export const naturally = new Intl.Collator("en", { numeric: true }).compare;

/** @param {number[]} values */
export const sum = (values) => values.reduce((total, value) => total + value, 0);

/** @param {number} count @param {string} noun */
export const plural = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;

/** @param {string[]} names @param {number} most */
export const some = (names, most) =>
  names.slice(0, most).join(", ") + (names.length > most ? ` and ${names.length - most} more` : "");

/** @param {number} value */
export const figure = (value) =>
  value.toLocaleString("en", { maximumFractionDigits: value < 1 ? 2 : value < 10 ? 1 : 0 });

/** @param {number | null | undefined} ms */
export function duration(ms) {
  if (ms === null || ms === undefined) return "–";
  if (ms < 999.5) return `${figure(ms)} ms`;
  if (ms < 120_000) return `${figure(ms / 1000)} s`;
  return ms < 7_200_000 ? `${figure(ms / 60_000)} min` : `${figure(ms / 3_600_000)} h`;
}

/** The time of day, in the browser's zone. @param {number | string} time */
export const clock = (time) => new Date(time).toTimeString().slice(0, 8);

/** @param {string} time */
export const dateAndClock = (time) => `${new Date(time).toDateString()}, ${clock(time)}`;
