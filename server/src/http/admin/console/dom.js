// The parts that views are made of. Strings only ever become text nodes.

/** @typedef {Node | string | false | null | undefined} Child */
/** @typedef {Record<string, string | boolean | undefined | ((event: any) => unknown)>} Attributes */
/**
 * @typedef {object} View
 * @property {Node} element
 * @property {(status: import("./api.js").Status) => Promise<void>} refresh
 * @property {number} everySeconds
 */

/**
 * An element. A function among the attributes listens for the event of that name.
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag @param {Attributes} [attributes] @param {Child[]} children
 */
export function h(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else if (value === true) element.setAttribute(name, "");
    else if (value) element.setAttribute(name, value);
  }
  element.append(...children.map((child) => child || ""));
  return element;
}

/** @type {WeakMap<Element, string>} */
const drawnFrom = new WeakMap();

/**
 * Draws `element` anew only if `data` has changed, so that focus and selections last.
 * @param {Element} element @param {unknown} data @param {() => Child[]} draw
 */
export function update(element, data, draw) {
  const state = JSON.stringify([data]);
  if (drawnFrom.get(element) === state) return;
  drawnFrom.set(element, state);
  element.replaceChildren(...draw().map((child) => child || ""));
}

/**
 * Makes the children of `list` those of `items`. An item keeps its element for as long as it is
 * listed, and with it the focus, what is open and how far it is scrolled.
 * @template Item
 * @param {HTMLElement} list @param {Item[]} items
 * @param {(item: Item) => string} keyOf @param {(item: Item) => HTMLElement} draw
 */
export function syncList(list, items, keyOf, draw) {
  const wanted = new Set(items.map(keyOf));
  const kept = new Map();
  for (const child of [...list.children]) {
    const key = child.getAttribute("data-key") ?? "";
    if (wanted.has(key)) kept.set(key, child);
    else child.remove();
  }
  let next = list.firstElementChild;
  for (const item of items) {
    const element = kept.get(keyOf(item)) ?? draw(item);
    element.setAttribute("data-key", keyOf(item));
    if (element === next) next = element.nextElementSibling;
    else list.insertBefore(element, next);
  }
}

/**
 * A list of rows under column headings, with a line in their place while there are none.
 * @param {string} kind its class, which sets the columns @param {string[]} headings
 */
export function table(kind, headings) {
  const head = h("div", { class: "head", "aria-hidden": "true" }, ...headings.map((name) => h("span", {}, name)));
  const rows = h("ul");
  const empty = h("p", { class: "empty" }, "Loading…");
  return { element: h("div", { class: `card table ${kind}` }, head, rows, empty), rows, empty };
}

/**
 * A row that opens. What is inside is drawn when it first does. The address names the open row, as `open=ID`.
 * @param {string} id @param {Child[]} cells @param {() => Child[]} inside
 */
export function openingRow(id, cells, inside) {
  const body = h("div", { class: "inside" });
  const summary = h("summary", { class: "row" }, ...cells.map((cell) => h("span", {}, cell)));
  const toggle = () => {
    if (!details.isConnected) return;
    if (details.open) update(body, null, inside);
    if (details.open || addressed().query.open === id) amendAddress({ open: details.open ? id : "" });
  };
  const details = h("details", { open: addressed().query.open === id, toggle }, summary, body);
  return h("li", {}, details);
}

/** The view and the query of the page's address. */
export function addressed() {
  const [, view = "", query] = location.hash.match(/^#\/([^?]*)\??(.*)/) ?? [];
  return { view, query: Object.fromEntries(new URLSearchParams(query)) };
}

/** Changes the address, without drawing the view anew. @param {Record<string, string>} changes */
export function amendAddress(changes) {
  const { view, query } = addressed();
  history.replaceState(null, "", address(view, { ...query, ...changes }));
}

/** @param {string} view @param {Record<string, string>} query @param {Child} label */
export function link(view, query, label) {
  return label ? h("a", { href: address(view, query) }, label) : undefined;
}

/** Names and their values. Those with no value are left out. @param {Record<string, Child>} pairs */
export function facts(pairs) {
  const rows = Object.entries(pairs).filter(([, value]) => value);
  return h("dl", { class: "facts" }, ...rows.flatMap(([name, value]) => [h("dt", {}, name), h("dd", {}, value)]));
}

/** @param {string} label @param {HTMLElement} control */
export function field(label, control) {
  return h("label", { class: "field" }, h("span", {}, label), control);
}

/** @param {string} word @param {"good" | "bad" | "warn" | "plain"} tone */
export function badge(word, tone) {
  return h("span", { class: `badge ${tone}` }, word);
}

/** A state that holds only now, and so is hidden while the edge is out of reach. @param {HTMLElement} element */
export function live(element) {
  element.classList.add("live");
  return element;
}

/** The address of a view. @param {string} view @param {Record<string, string>} [query] */
export function address(view, query = {}) {
  const given = new URLSearchParams(Object.entries(query).filter(([, value]) => value));
  return `#/${view}${given.size ? `?${given}` : ""}`;
}

/** In the reader's time zone, with the date unless it is today's. @param {number} unixSeconds */
export function moment(unixSeconds) {
  const date = new Date(unixSeconds * 1000);
  const isToday = date.toDateString() === new Date().toDateString();
  const shown = date.toLocaleString([], { dateStyle: isToday ? undefined : "medium", timeStyle: "medium" });
  return h("time", { datetime: date.toISOString(), title: date.toISOString() }, shown);
}

/** @param {number} count @param {string} noun */
export function counted(count, noun) {
  return `${count.toLocaleString()} ${noun}${count === 1 ? "" : "s"}`;
}
