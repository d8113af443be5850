// The signed record: calls, reads and operators' acts. A search is all in the address, so it can be linked.

import { get } from "./api.js";
import { address, badge, facts, field, h, moment, openingRow, syncList, table, update } from "./dom.js";
import { argumentList, argumentSummary, block, code, json, plain, who } from "./text.js";

const PAGE = 50;
const MAX_REQUESTS_A_PAGE = 10;

/** @typedef {Record<string, string>} Query */
/** @typedef {{number: number, receipt: any}} Entry */
/** @typedef {import("./dom.js").Child} Child */
/**
 * What a row shows of a receipt.
 * @typedef {object} Summary
 * @property {string} outcome
 * @property {string} [trial] what a trial policy would have decided
 * @property {Child} actor
 * @property {string} subject
 * @property {unknown} arguments
 * @property {() => Record<string, Child>} facts
 */
/**
 * @typedef {object} Chain
 * @property {string} view
 * @property {string} path
 * @property {string[]} headings
 * @property {(receipt: any) => Summary} summarise
 * @property {string} none what to say when it is empty
 */

/** @type {Record<string, "good" | "bad">} */
const TONES = { allow: "good", done: "good", accepted: "good", deny: "bad", failed: "bad" };

/** @param {Query} query */
export function receipts(query) {
  const reads = query.kind === "reads";
  const verdicts = ["allow", "deny", "cancelled", "incomplete"].map((verdict) => [verdict, verdict]);
  const usual = [
    input(query, "search", "Text in the arguments", "search"),
    choice(query, "decision", "Verdict", [["", "any"], ...verdicts]),
    choice(query, "trial", "Trial", [
      ["", "any"],
      ["true", "would decide otherwise"],
    ]),
    choice(query, "kind", "Kind", [
      ["", "tool calls"],
      ["reads", "resources and prompts"],
    ]),
  ];
  const exact = [
    input(query, "principal", "Principal"),
    input(query, "server", "Server"),
    !reads && input(query, "tool", "Tool"),
    input(query, "session", "Session"),
  ];
  return listing(query, searchForm("receipts", query, usual, exact), {
    view: "receipts",
    path: reads ? "reads" : "tools",
    headings: ["Time", "Verdict", "Caller", reads ? "Request" : "Tool", "Arguments"],
    summarise: summariseCall,
    none: "There is no receipt yet.",
  });
}

/** @param {Query} query */
export function operatorActs(query) {
  const usual = [
    input(query, "search", "Text in the details", "search"),
    input(query, "principal", "Operator"),
    input(query, "operation", "Act"),
  ];
  return listing(query, searchForm("operators", query, usual, []), {
    view: "operators",
    path: "operators",
    headings: ["Time", "Outcome", "Operator", "Act", "Details"],
    summarise: summariseAct,
    none: "No operator has acted yet.",
  });
}

/** @param {any} receipt @returns {Summary} */
function summariseCall({ decision, metadata, action, tool_name, tool_server }) {
  const link = (/** @type {string} */ key, /** @type {string | undefined} */ value) =>
    value && h("a", { href: address("receipts", { [key]: value }) }, code(value));
  return {
    outcome: decision.verdict,
    trial: metadata?.trial?.verdict,
    actor: who(metadata?.principal ?? ""),
    subject: tool_name,
    arguments: action?.parameters,
    facts: () => ({
      Reason: decision.reason && plain(decision.reason),
      Guard: code(decision.guard),
      Trial: metadata?.trial && plain(`Would ${metadata.trial.verdict}. ${metadata.trial.reason ?? ""}`),
      Result: metadata?.is_error && "The tool answered with an error.",
      Arguments: metadata?.parameters_replaced && "Secret or large values are replaced by their size and a hash.",
      "Decided by": metadata?.approval?.by && plain(metadata.approval.by),
      Principal: link("principal", metadata?.principal),
      Server: link("server", tool_server),
      Tool: link("tool", tool_name),
      Session: link("session", metadata?.session_id),
    }),
  };
}

/** @param {any} receipt @returns {Summary} */
function summariseAct({ operator, operation, outcome, action }) {
  return {
    outcome: outcome.state,
    actor: plain(operator.name),
    subject: operation,
    arguments: action.parameters,
    facts: () => ({
      Reason: outcome.reason && plain(outcome.reason),
      Operator: plain(operator.name),
      Role: plain(operator.role),
    }),
  };
}

/** @param {Query} query @param {HTMLElement} form @param {Chain} chain @returns {import("./dom.js").View} */
function listing(query, form, chain) {
  const { element, rows, empty } = table("receipts", chain.headings);
  const pages = h("div", { class: "buttons" });
  const { number, ...filters } = query;
  delete filters.kind;
  const selection = number ? { before: String(Number(number) + 1), after: String(Number(number) - 1) } : filters;
  const pageLink = (/** @type {string} */ label, /** @type {string} */ before) =>
    h("a", { class: "button", href: address(chain.view, { ...query, number: "", before }) }, label);
  return {
    element: h("div", { class: "stack" }, form, element, pages),
    // A search for a text reads the whole chain, and an older page does not change.
    everySeconds: query.search || query.before || number ? Infinity : 3,
    async refresh() {
      const { found, older } = await readPage(chain.path, selection);
      // On a busy edge, a row that is being read would be pushed off the page.
      if (rows.querySelector("[open]")) return;
      syncList(
        rows,
        found,
        (entry) => String(entry.number),
        (entry) => row(entry, chain, query),
      );
      empty.textContent = Object.keys(selection).length
        ? `No receipt fits${older ? " so far, but there are older ones to search" : ""}.`
        : chain.none;
      update(pages, older, () => [
        (query.before || number) && pageLink("Newest", ""),
        older && pageLink("Older", older),
      ]);
    },
  };
}

/**
 * The edge stops a long search early, and says where to go on.
 * @param {string} path @param {Query} selection
 * @returns {Promise<{found: Entry[], older: string}>} `older` is the `before` of the next page, if there is one
 */
async function readPage(path, selection) {
  /** @type {Entry[]} */
  const found = [];
  let older = "";
  for (let requests = 0; requests < MAX_REQUESTS_A_PAGE; requests++) {
    const page = await get(`ext/receipts/${path}`, {
      ...selection,
      ...(older && { before: older }),
      limit: String(PAGE + 1),
    });
    found.push(...page.receipts);
    if (found.length > PAGE) return { found: found.slice(0, PAGE), older: String(found[PAGE - 1].number) };
    older = String(page.next ?? "");
    if (!older) break;
  }
  return { found, older };
}

/** @param {Entry} entry @param {Chain} chain @param {Query} query */
function row({ number, receipt }, chain, query) {
  const summary = chain.summarise(receipt);
  const cells = [
    moment(receipt.timestamp),
    h(
      "span",
      {},
      badge(summary.outcome, TONES[summary.outcome] ?? "warn"),
      summary.trial && badge(`trial: ${summary.trial}`, "warn"),
    ),
    summary.actor,
    code(summary.subject),
    h("span", { class: "quiet" }, argumentSummary(summary.arguments)),
  ];
  const inside = () => {
    const link = h(
      "a",
      { href: address(chain.view, { kind: query.kind, number: String(number) }) },
      `Number ${number}`,
    );
    const whole = h("details", { class: "whole" }, h("summary", {}, "The whole receipt"), block(json(receipt)));
    return [facts({ ...summary.facts(), Receipt: link }), argumentList(summary.arguments), whole];
  };
  return openingRow(cells, inside, Boolean(query.number));
}

/** @param {string} view @param {Query} query @param {Child[]} usual @param {Child[]} rarer */
function searchForm(view, query, usual, rarer) {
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
function input(query, name, label, type = "text") {
  return field(
    label,
    h("input", { id: `filter-${name}`, name, type, value: query[name], spellcheck: "false", autocomplete: "off" }),
  );
}

/** @param {Query} query @param {string} name @param {string} label @param {string[][]} options values and their labels */
function choice(query, name, label, options) {
  const select = h("select", { id: `filter-${name}`, name });
  select.addEventListener("change", () => select.form?.requestSubmit());
  for (const [value, text] of options) select.add(new Option(text, value, false, value === (query[name] ?? "")));
  return field(label, select);
}

/** The address has Unix seconds, and the control has local time. @param {Query} query @param {string} name @param {string} label */
function time(query, name, label) {
  const date = new Date(Number(query[name]) * 1000);
  const value = new Date(date.getTime() - date.getTimezoneOffset() * 60_000).toJSON()?.slice(0, 19);
  return field(label, h("input", { id: `filter-${name}`, name, type: "datetime-local", step: "1", value }));
}
