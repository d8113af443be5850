// The calls that wait for an operator.

import { may, offer } from "./actions.js";
import { get, now, post } from "./api.js";
import { facts, field, h, moment, syncList } from "./dom.js";
import { argumentList, code, plain, who } from "./text.js";

/**
 * @typedef {object} HeldCall
 * @property {string} id
 * @property {string} principal
 * @property {string} server
 * @property {string} tool
 * @property {unknown} arguments
 * @property {number} heldAt
 * @property {number} expiresAt
 */

/** @returns {import("./dom.js").View} */
export function approvals() {
  const list = h("ul", { class: "stack" });
  const empty = h("p", { class: "card empty" }, "Loading…");
  const hint = !may("decide") && h("p", { class: "quiet" }, "You can see these calls, but not decide them.");
  return {
    element: h("div", { class: "stack held" }, hint, list, empty),
    everySeconds: 0,
    async refresh() {
      /** @type {HeldCall[]} */
      const calls = (await get("ext/approvals")).approvals;
      syncList(list, calls, (call) => call.id, card);
      empty.textContent = "No call is waiting. One that needs approval shows here at once.";
      list.querySelectorAll(".time-left").forEach((label, index) => {
        const left = Math.max(0, Math.round(calls[index].expiresAt - now()));
        label.textContent = `${Math.floor(left / 60)}:${String(left % 60).padStart(2, "0")} left`;
      });
    },
  };
}

/** The dialogs repeat the call, since the list may have moved under the pointer. @param {HeldCall} call */
function card(call) {
  const path = `ext/approvals/${encodeURIComponent(call.id)}`;
  const identity = () => facts({ Caller: code(call.principal), Server: code(call.server), Tool: code(call.tool) });
  const approve = offer({
    label: "Approve",
    needs: "decide",
    tone: "primary",
    question: "Let this call run?",
    explain: () => [
      h("p", {}, "It runs once, with exactly these arguments."),
      identity(),
      argumentList(call.arguments),
    ],
    run: () => post(`${path}/approve`).then(() => `Approved ${call.tool}.`),
  });
  const deny = offer({
    label: "Deny",
    needs: "decide",
    tone: "danger",
    question: "Deny this call?",
    explain: () => [
      identity(),
      field(
        "Reason, for the caller and the receipt (optional)",
        h("input", { name: "reason", maxlength: "300", autocomplete: "off" }),
      ),
    ],
    run: (form) => post(`${path}/deny`, { reason: form.get("reason") || undefined }).then(() => `Denied ${call.tool}.`),
  });
  return h(
    "li",
    { class: "card stack" },
    h(
      "div",
      {},
      h("div", { class: "title" }, h("h2", {}, plain(call.tool)), h("span", { class: "badge warn time-left" })),
      h(
        "p",
        { class: "quiet" },
        h("strong", {}, who(call.principal)),
        " on ",
        plain(call.server),
        ", since ",
        moment(call.heldAt),
      ),
    ),
    argumentList(call.arguments),
    h("div", { class: "buttons" }, approve, deny),
  );
}
