// The principals that are kept out.

import { ask, may, offer } from "./actions.js";
import { get, isNotConfigured, messageOf, post } from "./api.js";
import { address, badge, counted, facts, field, h, moment, syncList, table } from "./dom.js";
import { code, plain } from "./text.js";

const MAX_ROWS = 500;
const FORMS = "static-bearer:NAME or oidc:ISSUER#sub:ID";

/** @typedef {{principal: string, blockedAt: number}} Block */
/** @typedef {{principal: string, activeSessions: number, blocked: boolean}} Known */

/** @param {string} name a principal, or the name that it ends with @returns {Promise<Known[]>} */
async function knownAs(name) {
  return (await get("ext/principals", { name })).principals;
}

/** @param {number} count */
function sessionsHere(count) {
  return `${counted(count, "active session")} on this edge`;
}

/** @param {string} principal @returns {import("./actions.js").Action} */
export function blocking(principal, isUnknown = false) {
  return {
    label: isUnknown ? "Block anyway" : "Block",
    needs: "restrict",
    tone: "danger",
    question: isUnknown ? "Nobody of that name is known" : "Block this principal?",
    explain() {
      const sessions = h("span", {}, "Counting…");
      knownAs(principal).then(
        ([known]) => (sessions.textContent = sessionsHere(known?.activeSessions ?? 0)),
        () => (sessions.textContent = "Unknown"),
      );
      return [
        isUnknown &&
          h(
            "p",
            { class: "notice warn" },
            "No session, token or receipt has this name. Check its spelling and letter case.",
          ),
        facts({ Principal: code(principal), Sessions: sessions }),
        h("p", {}, "Its sessions are revoked for good, and it can open no new one until it is unblocked."),
      ];
    },
    async run() {
      const { newlyBlocked, activeSessions } = await post("ext/blocks", { principal });
      if (!newlyBlocked) return `${principal} was blocked already.`;
      if (isUnknown) return `Nobody known was affected. ${principal} is refused if it ever connects.`;
      return `Blocked ${principal}. That hit ${sessionsHere(activeSessions)}.`;
    },
  };
}

/** A button that blocks `principal`, or a badge if it is blocked. @param {string} principal */
export function blockControl(principal) {
  const control = h("span");
  const action = blocking(principal);
  const run = (/** @type {FormData} */ form) => action.run(form).finally(draw);
  async function draw() {
    const [known] = await knownAs(principal).catch(() => []);
    control.replaceChildren(known?.blocked ? badge("caller is blocked", "bad") : offer({ ...action, run }) || "");
  }
  draw();
  return control;
}

/** Finds whom a typed name means before it asks. */
function blockForm() {
  const input = h("input", { required: true, spellcheck: "false", autocomplete: "off", placeholder: `NAME, ${FORMS}` });
  const answer = h("div", { class: "stack", role: "status" });

  /** @param {SubmitEvent} event */
  async function submit(event) {
    event.preventDefault();
    const name = input.value.trim();
    const isWhole = /^(static-bearer|oidc):./.test(name);
    answer.replaceChildren();
    let known;
    try {
      known = await knownAs(name);
    } catch (error) {
      // A lookup that fails must not keep an operator from blocking.
      if (isWhole && !isNotConfigured(error)) return ask(blocking(name));
      return answer.append(h("p", { class: "error" }, plain(messageOf(error))));
    }
    if (known.length === 1) return ask(blocking(known[0].principal));
    if (isWhole) return ask(blocking(name, true));
    const lead = known.length
      ? "Several principals have that name. Choose one."
      : `Nobody of that name is known, so nobody was blocked. To block someone who has yet to connect, give ${FORMS}.`;
    const choices = known.map(({ principal }) =>
      h("div", { class: "title" }, code(principal), blockControl(principal)),
    );
    answer.append(h("p", { class: "notice warn" }, lead), ...choices);
  }

  const controls = h("div", { class: "filters" }, field("Principal to block", input), h("button", {}, "Block"));
  return h("form", { class: "stack", submit }, controls, answer);
}

/** @returns {import("./dom.js").View} */
export function blocks() {
  const { element, rows, empty } = table("blocks", ["Principal", "Blocked", ""]);
  const footer = h("p", { class: "quiet" });
  const form = may("restrict") && blockForm();
  return {
    element: h("div", { class: "stack" }, form, element, footer),
    everySeconds: 2,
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
    async run() {
      const { wasBlocked } = await post("ext/unblock", { principal });
      return wasBlocked ? `Unblocked ${principal}.` : `${principal} was not blocked.`;
    },
  });
  const link = h("a", { href: address("receipts", { principal }) }, code(principal));
  return h("li", { class: "row" }, h("span", {}, link), h("span", {}, moment(blockedAt)), h("span", {}, unblock));
}
