// The form that searches a chain. A search is all in the address, so it can be linked.

import { address, field, h } from "./dom.js";

/** @typedef {Record<string, string>} Query */
/** @typedef {import("./dom.js").Child} Child */

/** @param {string} view @param {Query} query @param {Child[]} usual @param {Child[]} rarer */
export function searchForm(view, query, usual, rarer) {
  const more = h("div", { class: "filters" }, ...rarer, time(query, "since", "Since"), time(query, "until", "Until"));
  const open = [...more.querySelectorAll("input")].some((control) => control.value);

  /** @param {SubmitEvent} event */
  function submit(event) {
    event.preventDefault();
    /** @type {Query} */
    const asked = {};
    for (const [name, value] of new FormData(form)) {
      const isTime = value && ["since", "until"].includes(name);
      asked[name] = isTime ? String(new Date(String(value)).getTime() / 1000) : String(value).trim();
    }
    if (asked.kind === "reads") asked.tool = "";
    // The same search again is a wish to see what has come since.
    if (location.hash === address(view, asked)) dispatchEvent(new HashChangeEvent("hashchange"));
    else location.hash = address(view, asked);
  }

  const clear = Object.keys(query).length > 0 && h("a", { class: "button", href: address(view) }, "Clear");
  const form = h(
    "form",
    { class: "stack", role: "search", submit },
    h("div", { class: "filters" }, ...usual, h("button", { id: "filter" }, "Search"), clear),
    h("details", { class: "more-filters", open }, h("summary", {}, "More filters"), more),
  );
  return form;
}

/** @param {Query} query @param {string} name @param {string} label */
export function input(query, name, label, type = "text") {
  return field(
    label,
    h("input", { id: `filter-${name}`, name, type, value: query[name], spellcheck: "false", autocomplete: "off" }),
  );
}

/** @param {Query} query @param {string} name @param {string} label @param {string[][]} options values and their labels */
export function choice(query, name, label, options) {
  const select = h("select", { id: `filter-${name}`, name });
  select.addEventListener("change", () => select.form?.requestSubmit());
  // A link can hold a value that is no option, and the control must not say "any" then.
  const isStray = query[name] && !options.some(([value]) => value === query[name]);
  for (const [value, text] of isStray ? [...options, [query[name], query[name]]] : options)
    select.add(new Option(text, value, false, value === (query[name] ?? "")));
  return field(label, select);
}

/** The address has Unix seconds, and the control has local time. @param {Query} query @param {string} name @param {string} label */
function time(query, name, label) {
  const date = new Date(Number(query[name]) * 1000);
  const value = new Date(date.getTime() - date.getTimezoneOffset() * 60_000).toJSON()?.slice(0, 19);
  return field(label, h("input", { id: `filter-${name}`, name, type: "datetime-local", step: "1", value }));
}
