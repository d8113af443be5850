// Signing in, choosing the view from the address, and keeping it current.

import { permit } from "./actions.js";
import { Refused, Unreachable, get, useToken } from "./api.js";
import { approvals } from "./approvals.js";
import { blocks } from "./blocks.js";
import { badge, counted, moment, update } from "./dom.js";
import { overview } from "./overview.js";
import { operatorActs, receipts } from "./receipts.js";
import { servers } from "./servers.js";
import { sessions } from "./sessions.js";
import { plain } from "./text.js";

const POLL_MILLIS = 1000;
const OUTCOME_MILLIS = 8000;
/** The admin routes refuse a write from any other origin. */
const IS_LOOPBACK = ["localhost", "127.0.0.1", "[::1]"].includes(location.hostname);

/** @type {Map<string, [string, (query: Record<string, string>) => import("./dom.js").View]>} */
const VIEWS = new Map([
  ["approvals", ["Approvals", approvals]],
  ["servers", ["Servers", servers]],
  ["sessions", ["Sessions", sessions]],
  ["receipts", ["Receipts", receipts]],
  ["blocks", ["Blocks", blocks]],
  ["operators", ["Operators’ acts", operatorActs]],
]);

const part = (/** @type {string} */ id) => /** @type {HTMLElement} */ (document.getElementById(id));
const tokenInput = /** @type {HTMLInputElement} */ (part("token"));

/** @type {import("./api.js").Operator | undefined} */
let operator;
/** @type {import("./api.js").Status | undefined} */
let status;
/** @type {{view: import("./dom.js").View, due: number, busy: boolean} | undefined} */
let shown;
let lastAnswerSeconds = 0;
let pollTimer = 0;
let outcomeTimer = 0;

/** @param {SubmitEvent} event */
async function signIn(event) {
  event.preventDefault();
  // People paste a token with the space around it, or with its scheme.
  const token = tokenInput.value.trim().replace(/^Bearer +/i, "");
  try {
    if (!/^[ -~]+$/.test(token)) throw new Refused(401, "");
    useToken(token);
    adopt(await get("ext/whoami"));
  } catch (error) {
    return signOut(isUnauthorized(error) ? "That is no operator’s token on this edge." : messageOf(error));
  }
  tokenInput.value = "";
  part("sign-in").hidden = true;
  part("console").hidden = false;
  part("heading").focus();
  poll();
}

/** @param {string} reason */
function signOut(reason) {
  useToken("");
  operator = status = shown = undefined;
  clearTimeout(pollTimer);
  document.querySelector("dialog")?.close();
  part("view").replaceChildren();
  part("outcome").replaceChildren();
  part("console").hidden = true;
  part("sign-in").hidden = false;
  part("sign-in-error").replaceChildren(plain(reason));
  document.title = "Chio console";
  tokenInput.focus();
  tokenInput.select();
}

/** A reload of the edge can change the token's role. @param {import("./api.js").Operator} current */
function adopt(current) {
  if (JSON.stringify(current) === JSON.stringify(operator)) return;
  operator = current;
  permit(IS_LOOPBACK ? current.permissions : []);
  part("not-loopback").hidden = IS_LOOPBACK || current.role === "read";
  part("edge-name").textContent = current.edge;
  part("operator").replaceChildren(plain(current.name), badge(current.role, "plain"));
  show();
}

function show() {
  const [, name = "", query] = location.hash.match(/^#\/([^?]*)\??(.*)/) ?? [];
  const [heading, create] = VIEWS.get(name) ?? ["Overview", overview];
  const focused = document.activeElement?.id;
  shown = { view: create(Object.fromEntries(new URLSearchParams(query))), due: 0, busy: false };
  part("view").replaceChildren(shown.view.element);
  update(part("view-error"), "", () => []);
  part("heading").textContent = heading;
  for (const link of document.querySelectorAll("nav a")) {
    link.ariaCurrent = link.getAttribute("href") === `#/${VIEWS.has(name) ? name : ""}` ? "page" : null;
  }
  // A search draws its form anew, and the same control goes on.
  (document.getElementById(focused ?? "") ?? part("heading")).focus();
  refreshView();
}

async function refreshView() {
  const asked = shown;
  if (!asked || !status || asked.busy || performance.now() < asked.due) return;
  asked.busy = true;
  let failure = "";
  try {
    asked.due = performance.now() + asked.view.everySeconds * 1000;
    await asked.view.refresh(status);
  } catch (error) {
    failure = messageOf(error);
    asked.due = performance.now() + 3 * POLL_MILLIS;
  }
  asked.busy = false;
  if (asked === shown) update(part("view-error"), failure, () => [failure && plain(failure)]);
}

async function poll() {
  const asker = operator;
  const [whoami, answer] = await Promise.allSettled([get("ext/whoami"), get("ext/status")]);
  if (asker !== operator) return;
  if (whoami.status === "fulfilled") adopt(whoami.value);
  else if (isUnauthorized(whoami.reason)) return signOut("The edge no longer takes that token.");
  if (answer.status === "fulfilled") showStatus(answer.value);
  else showFailure(answer.reason);
  clearTimeout(pollTimer);
  pollTimer = window.setTimeout(poll, POLL_MILLIS);
}

/** @param {import("./api.js").Status} current */
function showStatus(current) {
  if (shown && part("console").classList.contains("stale")) shown.due = 0;
  status = current;
  lastAnswerSeconds = Date.now() / 1000;
  part("console").classList.remove("stale");
  update(part("unreachable"), null, () => []);
  if (current.problems.length) showState(counted(current.problems.length, "problem"), "bad");
  else if (current.draining) showState("Draining", "warn");
  else showState("Well", "good");
  part("held-count").textContent = current.heldCalls ? String(current.heldCalls) : "";
  document.title = `${current.heldCalls ? `(${current.heldCalls}) ` : ""}${part("heading").textContent} · ${operator?.edge}`;
  if (!document.hidden) refreshView();
}

/** @param {unknown} error */
function showFailure(error) {
  const what =
    error instanceof Unreachable ? "The edge is out of reach." : `The edge gives no status: ${messageOf(error)}`;
  part("console").classList.add("stale");
  showState("Out of reach", "bad");
  document.title = "Out of reach · Chio console";
  const age = lastAnswerSeconds ? [" What you see is from ", moment(lastAnswerSeconds), "."] : [];
  update(part("unreachable"), what, () => [plain(what), ...age, " Trying again…"]);
}

/** @param {string} word @param {"good" | "bad" | "warn"} tone */
function showState(word, tone) {
  update(part("edge-state"), word, () => [badge(word, tone)]);
}

/** @param {Event} event */
function tellOutcome(event) {
  part("outcome").replaceChildren(plain(/** @type {CustomEvent<string>} */ (event).detail));
  clearTimeout(outcomeTimer);
  outcomeTimer = window.setTimeout(() => part("outcome").replaceChildren(), OUTCOME_MILLIS);
  // The button that had the focus is about to go with its row.
  part("heading").focus({ preventScroll: true });
  if (shown) shown.due = 0;
  poll();
}

/** @param {unknown} error */
function isUnauthorized(error) {
  return error instanceof Refused && error.status === 401;
}

/** @param {unknown} error */
function messageOf(error) {
  return error instanceof Error ? error.message : String(error);
}

tokenInput.form?.addEventListener("submit", signIn);
part("sign-out").addEventListener("click", () => signOut(""));
document.addEventListener("acted", tellOutcome);
addEventListener("hashchange", () => operator && show());
