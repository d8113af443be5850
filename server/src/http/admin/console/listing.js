// A chain of receipts as a list, in pages, that keeps itself current.

import { Refused, get } from "./api.js";
import { address, counted, facts, h, link, moment, openingRow, syncList, table, update } from "./dom.js";
import { argumentList, block, json } from "./text.js";

const PAGE = 50;
const MAX_REQUESTS_A_PAGE = 10;
/** In characters. A longer name wraps. */
const MAX_NAME_WIDTH = 24;

/** @typedef {Record<string, string>} Query */
/** @typedef {{number: number, receipt: any}} Entry */
/** @typedef {import("./dom.js").Child} Child */
/**
 * What a row shows of a receipt.
 * @typedef {object} Summary
 * @property {HTMLElement} outcome
 * @property {Child[]} names a cell each
 * @property {Child} details
 * @property {() => Record<string, Child>} facts
 * @property {() => Child} [actions]
 */
/**
 * @typedef {object} Chain
 * @property {string} view
 * @property {string} path
 * @property {string[]} headings
 * @property {(receipt: any, later: Entry[]) => Summary} summarise `later` is what follows it on the page, newest first
 * @property {string} none what to say when it is empty
 * @property {string} noMatch
 */

/** @param {Query} query @param {HTMLFormElement} form @param {Chain} chain @returns {import("./dom.js").View} */
export function listing(query, form, chain) {
  const { element, rows, empty } = table("receipts", chain.headings);
  const [state, pages] = [h("p", { class: "quiet list-state live" }), h("div", { class: "buttons" })];
  const { number, before } = query;
  // Only what the form shows may narrow the list.
  const names = [...new FormData(form).keys(), "before"].filter((name) => name !== "kind" && query[name]);
  const filters = Object.fromEntries(names.map((name) => [name, query[name]]));
  const selection = number ? { before: justAbove(number), after: String(Number(number) - 1) } : filters;
  // A search for a text reads the whole chain, and an older page does not change.
  const isLive = !query.search && !before && !number;
  let [linked, newer, unstored] = [query.open, 0, 0];

  const isPaused = () => Boolean(rows.querySelector(":scope > li > [open]"));
  const pageLink = (/** @type {string} */ label, /** @type {string} */ before) =>
    h("a", { class: "button", href: address(chain.view, { ...query, number: "", open: "", before }) }, label);

  function showState() {
    const waiting = newer ? `: ${newer}${newer === PAGE ? " or more" : ""} newer` : "";
    const current = isPaused() ? `Paused while a row is open${waiting}. Close it to resume.` : "Updating live.";
    const lacking = unstored ? ` Not listed: ${counted(unstored, "receipt")} not yet stored.` : "";
    state.textContent = (isLive ? current : "This page does not update by itself.") + lacking;
  }
  rows.addEventListener("toggle", showState, { capture: true });

  return {
    element: h("div", { class: "stack" }, form, state, element, pages),
    everySeconds: isLive ? 2 : Infinity,
    async refresh(status) {
      let { found, older } = await readPage(chain.path, selection);
      unstored = status.unconfirmedReceipts;
      // On a busy edge, a row that is being read would be pushed off the page.
      if (isPaused()) {
        const newest = Number(rows.firstElementChild?.getAttribute("data-number"));
        newer = found.filter((entry) => entry.number > newest).length;
        return showState();
      }
      const holdsLinked = () => found.some((entry) => String(entry.number) === linked);
      const isOlder = linked && !holdsLinked();
      if (isOlder) {
        ({ found, older } = await readPage(chain.path, { ...selection, before: justAbove(linked) }));
        if (!holdsLinked())
          throw new Refused(404, `The linked receipt, number ${linked}, is not here. It may have been pruned.`);
      }
      [linked, newer] = ["", 0];
      const listed = found.map((entry, index) => ({
        entry,
        summary: chain.summarise(entry.receipt, found.slice(0, index)),
      }));
      const keyOf = (/** @type {typeof listed[0]} */ { entry, summary }) =>
        `${entry.number} ${summary.outcome.textContent}`;
      syncList(rows, listed, keyOf, ({ entry, summary }) => row(entry, summary, chain, query));
      if (number) rows.querySelector("details")?.setAttribute("open", "");
      fitColumns(element, rows);
      const rest = older ? " so far, but there are older ones to search" : "";
      empty.textContent = Object.keys(selection).length ? `${chain.noMatch}${rest}.` : chain.none;
      update(pages, [older, isOlder], () => [
        (before || number || isOlder) && pageLink("Newest", ""),
        older && pageLink("Older", older),
      ]);
      showState();
    },
  };
}

/** @param {string} number */
function justAbove(number) {
  return String(Number(number) + 1);
}

/** Makes each column of names as wide as its longest, and leaves the rest to the details. @param {HTMLElement} table @param {HTMLElement} rows */
function fitColumns(table, rows) {
  const headings = [...(table.firstElementChild?.children ?? [])].slice(2, -1);
  const widths = headings.map((heading, index) => {
    const names = [heading, ...rows.querySelectorAll(`summary.row > :nth-child(${index + 3}) bdi`)];
    const longest = Math.max(
      ...names.map((name) => (name.textContent?.length ?? 0) * (name.closest("small") ? 0.8 : 1)),
    );
    return `minmax(0, ${Math.min(longest, MAX_NAME_WIDTH)}ch)`;
  });
  table.style.setProperty("--names", widths.join(" "));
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

/** @param {Entry} entry @param {Summary} summary @param {Chain} chain @param {Query} query */
function row({ number, receipt }, summary, chain, query) {
  const cells = [
    moment(receipt.timestamp),
    summary.outcome,
    ...summary.names,
    h("span", { class: "quiet" }, summary.details),
  ];
  const inside = () => [
    facts({
      ...summary.facts(),
      Receipt: link(chain.view, { kind: query.kind, number: String(number) }, `Number ${number}`),
    }),
    argumentList(receipt.action?.parameters),
    h("details", { class: "whole" }, h("summary", {}, "The whole receipt"), block(json(receipt))),
    summary.actions?.(),
  ];
  const element = openingRow(String(number), cells, inside);
  element.setAttribute("data-number", String(number));
  return element;
}
