// The operators' chain: what each operator did.

import { badge, counted, h, link } from "./dom.js";
import { listing } from "./listing.js";
import { input, searchForm } from "./search.js";
import { argumentSummary, code, plain, who } from "./text.js";

const MAX_NAMED_CHANGES = 3;

/** @param {Record<string, string>} query */
export function adminLog(query) {
  const usual = [
    input(query, "search", "Text in the details", "search"),
    input(query, "principal", "Operator"),
    input(query, "operation", "Action"),
  ];
  return listing(query, searchForm("operators", query, usual, []), {
    view: "operators",
    path: "operators",
    headings: ["Time", "Outcome", "Operator", "Action", "Details"],
    summarise,
    none: "No entries.",
    noMatch: "No matching entries",
  });
}

/**
 * What widens access is recorded beforehand, as "accepted", and once more if it then fails.
 * @param {any} receipt @param {import("./listing.js").Entry[]} later
 * @returns {{state: string, reason?: string}}
 */
function outcomeOf(receipt, later) {
  if (receipt.outcome.state !== "accepted") return receipt.outcome;
  const what = (/** @type {any} */ { operator, operation, action }) =>
    `${operator.name} ${operation} ${action.parameter_hash}`;
  const next = later.findLast((entry) => what(entry.receipt) === what(receipt))?.receipt.outcome;
  return next?.state === "failed" ? next : { state: "done" };
}

/** What a start or a reload has changed. The open row has each setting. @param {unknown} changes */
function changesInBrief(changes) {
  if (!Array.isArray(changes) || !changes.every((it) => it?.change)) return "";
  const named = changes.slice(0, MAX_NAMED_CHANGES).map(({ change, kind, name, old, new: now, replaced = [] }) => {
    const settings = new Set([...Object.keys({ ...old, ...now }), ...replaced]);
    return `${change} ${kind} ${name}${change === "changed" ? ` (${[...settings].join(", ")})` : ""}`;
  });
  const rest = changes.length - named.length;
  return [...named, ...(rest ? [counted(rest, "other change")] : [])].join("; ") || "no change";
}

/** @param {any} receipt @param {import("./listing.js").Entry[]} later @returns {import("./listing.js").Summary} */
function summarise(receipt, later) {
  const { operator, operation, action } = receipt;
  const outcome = outcomeOf(receipt, later);
  const { changes, id, principal, reason, server, tool, session_id: session } = action.parameters ?? {};
  const text = (/** @type {unknown} */ value) => (typeof value === "string" ? value : "");
  const isDecision = ["approve", "deny"].includes(operation);
  const details = [
    changesInBrief(changes) && plain(changesInBrief(changes)),
    isDecision && h("span", {}, code(text(tool)), " on ", plain(text(server)), ", called by "),
    text(session) && h("span", {}, "session ", code(session.slice(0, 12)), principal && " of "),
    text(principal) && who(principal),
    text(reason) && plain(`: “${reason}”`),
  ];
  return {
    outcome: badge(outcome.state, outcome.state === "done" ? "good" : "bad"),
    names: [plain(operator.name), code(operation)],
    details: details.some(Boolean) ? h("span", { class: "sentence" }, ...details) : argumentSummary(action.parameters),
    facts: () => ({
      [outcome.state === "failed" ? "Failed because" : "Note"]: outcome.reason && plain(outcome.reason),
      Operator: plain(operator.name),
      Role: plain(operator.role),
      Call: isDecision && link("receipts", { search: text(id) }, "Its receipts, once it has ended"),
      Principal: link("receipts", { principal }, code(text(principal))),
      Session: link("receipts", { session }, code(text(session))),
    }),
  };
}
