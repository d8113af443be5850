// Signing in, choosing the view from the address, and keeping it current.

import { closeDialog, permit, reviewDialog } from "./actions.js";
import { adminLog } from "./admin-log.js";
import { Refused, Unreachable, get, isNotConfigured, messageOf, useToken } from "./api.js";
import { approvals } from "./approvals.js";
import { blocks } from "./blocks.js";
import { addressed, badge, counted, h, moment, update } from "./dom.js";
import { overview } from "./overview.js";
import { policy } from "./policy.js";
import { receipts } from "./receipts.js";
import { servers } from "./servers.js";
import { sessions } from "./sessions.js";
import { plain } from "./text.js";

const POLL_MILLIS = 1000;
const OUTCOME_MILLIS = 8000;

/** @type {Map<string, [string, (query: Record<string, string>) => import("./dom.js").View]>} */
const VIEWS = new Map([
  ["", ["Overview", overview]],
  ["approvals", ["Approvals", approvals]],
  ["servers", ["Servers", servers]],
  ["sessions", ["Sessions", sessions]],
  ["receipts", ["Receipts", receipts]],
  ["blocks", ["Blocks", blocks]],
  ["operators", ["Admin log", adminLog]],
  ["policy", ["Policy", policy]],
]);

const part = (/** @type {string} */ id) => /** @type {HTMLElement} */ (document.getElementById(id));
const tokenInput = /** @type {HTMLInputElement} */ (part("token"));

/** @type {import("./api.js").Operator | undefined} */
let operator;
/** @type {import("./api.js").Status | undefined} */
let status;
/** @type {{view: import("./dom.js").View, due: number, busy: boolean, loadedAt?: number} | undefined} */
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
  closeDialog();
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
  permit(current.permissions);
  part("edge-name").textContent = current.edge;
  part("operator").replaceChildren(plain(current.name), badge(current.role, "plain"));
  show();
}

function show() {
  const { view: name, query } = addressed();
  const [heading, create] = VIEWS.get(name) ?? ["No such page", noSuchPage];
  closeDialog();
  const focused = document.activeElement?.id;
  shown = { view: create(query), due: 0, busy: false };
  part("view").replaceChildren(shown.view.element);
  part("view").className = "loading";
  update(part("view-error"), "", () => []);
  part("heading").textContent = heading;
  for (const link of document.querySelectorAll("nav a")) {
    link.ariaCurrent = link.getAttribute("href") === `#/${name}` ? "page" : null;
  }
  // A search draws its form anew, and the same control goes on.
  (document.getElementById(focused ?? "") ?? part("heading")).focus();
  refreshView();
}

/** @returns {import("./dom.js").View} */
function noSuchPage() {
  const element = h("p", {}, "This link leads to no view. ", h("a", { href: "#/" }, "Go to the overview."));
  return { element, everySeconds: Infinity, refresh: async () => {} };
}

async function refreshView() {
  const asked = shown;
  if (!asked || !status || asked.busy || performance.now() < asked.due) return;
  asked.busy = true;
  let failure;
  try {
    asked.due = performance.now() + asked.view.everySeconds * 1000;
    await asked.view.refresh(status);
    asked.loadedAt = Date.now() / 1000;
  } catch (error) {
    failure = error;
    asked.due = performance.now() + 3 * POLL_MILLIS;
  }
  asked.busy = false;
  if (asked !== shown) return;
  showViewState(failure, asked.loadedAt);
  reviewDialog();
  // An action came during this refresh, which may have read the state before it.
  if (asked.due === 0) refreshView();
}

/** @param {unknown} failure @param {number} [loadedAt] */
function showViewState(failure, loadedAt) {
  const { classList } = part("view");
  classList.toggle("loading", !loadedAt);
  classList.toggle("failed", Boolean(failure));
  classList.toggle("not-configured", isNotConfigured(failure));
  part("view-error").className = `notice ${isNotConfigured(failure) ? "plain" : "bad"}`;
  const message = failure ? messageOf(failure) : "";
  const lead = failure instanceof Refused && failure.status < 500 ? "" : "This view could not be updated: ";
  const age = loadedAt ? [" What you see is from ", moment(loadedAt), "."] : [];
  update(part("view-error"), message, () => (message ? [lead, plain(message), ...age] : []));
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
  else showState("Healthy", "good");
  part("held-count").textContent = current.heldCalls ? String(current.heldCalls) : "";
  document.title = `${current.heldCalls ? `(${current.heldCalls}) ` : ""}${part("heading").textContent} · ${operator?.edge}`;
  if (!document.hidden) refreshView();
}

/** @param {unknown} error */
function showFailure(error) {
  const what =
    error instanceof Unreachable ? "The edge is out of reach." : `The edge gives no status: ${messageOf(error)}`;
  part("console").classList.add("stale");
  part("held-count").textContent = "";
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

tokenInput.form?.addEventListener("submit", signIn);
part("sign-out").addEventListener("click", () => signOut(""));
document.addEventListener("acted", tellOutcome);
addEventListener("hashchange", () => operator && show());
