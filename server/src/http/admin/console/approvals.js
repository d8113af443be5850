// The calls that wait for an operator.

import { may, offer } from "./actions.js";
import { get, now, post } from "./api.js";
import { facts, field, h, moment, syncList, update } from "./dom.js";
import { argumentList, code, plain, who, wholeBlock } from "./text.js";

/**
 * @typedef {object} HeldCall
 * @property {string} id
 * @property {string} principal
 * @property {string} server
 * @property {string} tool
 * @property {unknown} arguments
 * @property {number} heldAt
 * @property {number} expiresAt
 * @property {boolean} [clientGone]
 * @property {string} [approvedBy] while its approval waits for a retry
 * @property {string} [email]
 * @property {string} [reason] why the policy holds it
 * @property {string[]} [approvers]
 * @property {string} [refusal] why this operator may not decide it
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
      const { approvals, approved } = await get("ext/approvals");
      /** @type {HeldCall[]} */
      const calls = [...approvals, ...approved];
      syncList(list, calls, (call) => JSON.stringify([call.id, call.refusal, call.approvers, call.approvedBy]), card);
      showClientStates(calls);
      empty.textContent = "No call is waiting. One that needs approval shows here at once.";
      list.querySelectorAll(".time-left").forEach((label, index) => {
        const left = Math.max(0, Math.round(calls[index].expiresAt - now()));
        label.textContent = `${Math.floor(left / 60)}:${String(left % 60).padStart(2, "0")} left`;
      });
    },
  };
}

const CLIENT_GONE =
  "Its client has stopped waiting. If you approve, the call runs only when the client retries it, and only once.";

/** On the cards and in an open dialog. @param {HeldCall[]} calls */
function showClientStates(calls) {
  for (const notice of document.querySelectorAll("[data-call]")) {
    const isGone = calls.some((call) => call.clientGone && call.id === notice.getAttribute("data-call"));
    update(notice, isGone, () => [isGone && CLIENT_GONE]);
  }
}

/** The dialogs repeat the call, since the list may have moved under the pointer. @param {HeldCall} call */
function card(call) {
  const path = `ext/approvals/${encodeURIComponent(call.id)}`;
  const clientState = (/** @type {string | null} */ text) =>
    h("p", { class: "notice warn", "data-call": call.id }, text);
  const notice = call.approvedBy
    ? h(
        "p",
        { class: "notice plain" },
        "Approved by ",
        plain(call.approvedBy),
        ". It runs once, when its client retries.",
      )
    : clientState("");
  const because = () => call.reason && plain(call.reason);
  const described = () => [
    !call.approvedBy && clientState(notice.textContent),
    facts({
      Caller: code(call.principal),
      "Verified email": code(call.email),
      Server: code(call.server),
      Tool: code(call.tool),
      "Held because": because(),
    }),
    argumentList(call.arguments, wholeBlock),
  ];
  const gone = `The call of ${call.tool} no longer waits: it was decided, cancelled or timed out.`;
  const approve = offer({
    label: "Approve",
    needs: "decide",
    tone: "primary",
    question: "Let this call run?",
    gone,
    explain: () => [h("p", {}, "It runs once, with exactly these arguments."), ...described()],
    async run() {
      await post(`${path}/approve`);
      return `Approved ${call.tool}.${notice.textContent ? " It runs when its client retries." : ""}`;
    },
  });
  const deny = offer({
    label: "Deny",
    needs: "decide",
    tone: "danger",
    question: call.approvedBy ? "Take the approval back, and deny this call?" : "Deny this call?",
    gone,
    explain: () => [
      field(
        "Reason, for the caller and the receipt (optional)",
        h("input", { name: "reason", maxlength: "300", autocomplete: "off" }),
      ),
      ...described(),
    ],
    run: (form) => post(`${path}/deny`, { reason: form.get("reason") || undefined }).then(() => `Denied ${call.tool}.`),
  });
  return h(
    "li",
    { class: "card stack" },
    h("div", { class: "title" }, h("h2", {}, plain(call.tool)), h("span", { class: "badge warn time-left live" })),
    notice,
    facts({
      Caller: who(call.principal),
      "Verified email": code(call.email),
      Server: plain(call.server),
      "Held since": moment(call.heldAt),
      "Held because": because(),
      Approvers: code(call.approvers?.join(", ")),
    }),
    argumentList(call.arguments),
    call.refusal
      ? h("p", { class: "notice plain" }, "You cannot decide this call: ", plain(call.refusal))
      : h("div", { class: "buttons" }, !call.approvedBy && approve, deny),
  );
}
