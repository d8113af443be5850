// The principals that are kept out.

import { ask, may, offer } from "./actions.js";
import { get, post } from "./api.js";
import { address, counted, facts, field, h, moment, syncList, table } from "./dom.js";
import { code } from "./text.js";

const MAX_ROWS = 500;

/** @typedef {{principal: string, blockedAt: number}} Block */

/** @param {string} principal @returns {import("./actions.js").Action} */
export function blocking(principal) {
  return {
    label: "Block",
    needs: "restrict",
    tone: "danger",
    question: "Block this principal?",
    explain: () => [
      facts({ Principal: code(principal) }),
      h("p", {}, "Its sessions are revoked for good, and it can open no new one until it is unblocked."),
    ],
    async run() {
      const { newlyBlocked } = await post("ext/blocks", { principal });
      return newlyBlocked ? `Blocked ${principal}.` : `${principal} was blocked already.`;
    },
  };
}

/** @returns {import("./dom.js").View} */
export function blocks() {
  const { element, rows, empty } = table("blocks", ["Principal", "Blocked", ""]);
  const footer = h("p", { class: "quiet" });
  const input = h("input", {
    required: true,
    spellcheck: "false",
    autocomplete: "off",
    placeholder: "static-bearer:NAME or oidc:ISSUER#sub:ID",
  });
  const submit = (/** @type {SubmitEvent} */ event) => {
    event.preventDefault();
    ask(blocking(input.value.trim()));
  };
  const form =
    may("restrict") &&
    h("form", { class: "filters", submit }, field("Principal to block", input), h("button", {}, "Block"));
  return {
    element: h("div", { class: "stack" }, form, element, footer),
    everySeconds: 5,
    async refresh() {
      /** @type {Block[]} */
      const all = (await get("ext/blocks")).blocks;
      syncList(rows, all.slice(0, MAX_ROWS), (block) => `${block.blockedAt} ${block.principal}`, row);
      empty.textContent = "Nobody is blocked.";
      footer.textContent =
        all.length > MAX_ROWS ? `These are ${counted(MAX_ROWS, "block")}. “chio admin blocks” lists them all.` : "";
    },
  };
}

/** @param {Block} block */
function row({ principal, blockedAt }) {
  const unblock = offer({
    label: "Unblock",
    needs: "manage",
    question: "Unblock this principal?",
    explain: () => [
      facts({ Principal: code(principal) }),
      h("p", {}, "It can open new sessions again. What was revoked stays revoked."),
    ],
    run: () => post("ext/unblock", { principal }).then(() => `Unblocked ${principal}.`),
  });
  const link = h("a", { href: address("receipts", { principal }) }, code(principal));
  return h("li", { class: "row" }, h("span", {}, link), h("span", {}, moment(blockedAt)), h("span", {}, unblock));
}
