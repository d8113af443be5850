// The receipts of calls and reads.

import { blockControl } from "./blocks.js";
import { badge, h, link } from "./dom.js";
import { listing } from "./listing.js";
import { choice, input, searchForm } from "./search.js";
import { argumentSummary, code, plain, who } from "./text.js";

/** @typedef {Record<string, string>} Query */

/** @param {Query} query */
export function receipts(query) {
  const reads = query.kind === "reads";
  const verdicts = ["allow", "deny", "cancelled", "incomplete"].map((verdict) => [verdict, verdict]);
  const usual = [
    input(query, "search", "Caller, session, tool or arguments", "search"),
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
    headings: ["Time", "Verdict", "Caller", "Server", reads ? "Request" : "Tool", "Arguments"],
    summarise,
    none: "No receipts.",
    noMatch: "No matching receipts",
  });
}

/** @param {string} verdict @param {boolean} isError */
function verdictBadge(verdict, isError) {
  if (isError) return badge("tool error", "warn");
  return badge(verdict, verdict === "allow" ? "good" : verdict === "deny" ? "bad" : "warn");
}

/** @param {any} receipt @returns {import("./listing.js").Summary} */
function summarise({ decision, metadata = {}, action, tool_name, tool_server, policy_hash }) {
  const { approval, principal, trial } = metadata;
  const filter = (/** @type {string} */ key, /** @type {string} */ value) =>
    link("receipts", { [key]: value }, code(value));
  return {
    outcome: h(
      "span",
      { class: "badges" },
      verdictBadge(decision.verdict, metadata.is_error),
      trial && badge(`trial: ${trial.verdict}`, "warn"),
    ),
    names: [who(principal ?? ""), plain(tool_server ?? ""), code(tool_name)],
    details: argumentSummary(action?.parameters),
    facts: () => ({
      Reason: decision.reason && plain(decision.reason),
      Guard: code(decision.guard),
      Trial: trial && plain(`Would ${trial.verdict}. ${trial.reason ?? ""}`),
      Result: metadata.is_error && "The call was allowed, and the tool answered with an error.",
      Arguments: metadata.parameters_replaced && "Secret or large values are replaced by their size and a hash.",
      "Decided by": approval?.by && link("operators", { search: approval.id }, plain(approval.by)),
      Principal: filter("principal", principal),
      Client: code(metadata.client),
      Address: code(metadata.address),
      Server: filter("server", tool_server),
      Tool: filter("tool", tool_name),
      Session: filter("session", metadata.session_id),
      Trace: filter("search", metadata.trace_id),
      Policy: link("policy", { hash: policy_hash }, code(policy_hash)),
    }),
    actions: () => principal && h("div", { class: "buttons" }, blockControl(principal)),
  };
}
