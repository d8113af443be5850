// Who is connected, and who was.

import { offer } from "./actions.js";
import { get, post } from "./api.js";
import { blocking } from "./blocks.js";
import {
  address,
  amendAddress,
  badge,
  counted,
  facts,
  field,
  h,
  live,
  moment,
  openingRow,
  syncList,
  table,
  update,
} from "./dom.js";
import { code, plain, who } from "./text.js";

const MAX_ROWS = 200;
const FIRST_SESSIONLESS_REVISION = "2026-07-28";

/**
 * @typedef {object} Session
 * @property {string} sessionId
 * @property {unknown[]} capabilities
 * @property {{origin?: string, method: {principal: string, federatedClaims?: {clientId?: string, groups?: string[]}}}} authContext
 * @property {{state: string, createdAt: number, lastSeenAt: number, protocolVersion: string}} lifecycle
 */

/** @typedef {{blocked: string[], configured: boolean, revoked: Record<string, number>}} Restrictions */
/** @typedef {{isBlocked: boolean, revoked: number, canRestrict: boolean}} Standing */

/** @param {Record<string, string>} query @returns {import("./dom.js").View} */
export function sessions(query) {
  const { element, rows, empty } = table("sessions", ["Caller", "State", "Server", "Session", "Last seen"]);
  const footer = h("p", { class: "quiet" });
  const find = h("input", { type: "search", value: query.find, spellcheck: "false", input: refilter });
  const ended = h("input", { type: "checkbox", checked: Boolean(query.ended), input: refilter });
  /** @type {{activeSessions: Session[], terminalSessions: Session[]}} */
  let listing = { activeSessions: [], terminalSessions: [] };
  /** It is undefined while it cannot be read. @type {Restrictions | undefined} */
  let restrictions;
  /** The servers of each active session. @type {Map<string, string[]>} */
  let servers = new Map();

  let linked = query.open;

  function refilter() {
    amendAddress({ find: find.value, ended: ended.checked ? "yes" : "" });
    draw();
  }

  function draw() {
    const text = find.value.trim().toLowerCase();
    const fits = (/** @type {Session} */ { sessionId, authContext }) =>
      (!query.server || servers.get(sessionId)?.includes(query.server)) &&
      (sessionId.startsWith(text) ||
        [authContext.method.principal, ...(servers.get(sessionId) ?? [])].some((name) =>
          name.toLowerCase().includes(text),
        ));
    const standingOf = (/** @type {Session} */ { sessionId, authContext }) =>
      restrictions && {
        isBlocked: restrictions.blocked.includes(authContext.method.principal),
        revoked: restrictions.revoked[sessionId] ?? 0,
        canRestrict: restrictions.configured,
      };
    const keyOf = (/** @type {Session} */ session) =>
      JSON.stringify([session.sessionId, session.lifecycle.state, session.capabilities.length, standingOf(session)]);
    const groups = [listing.activeSessions, ended.checked ? listing.terminalSessions : []];
    const found = groups.flatMap((group) =>
      group.filter(fits).sort((a, b) => b.lifecycle.createdAt - a.lifecycle.createdAt),
    );
    syncList(rows, found.slice(0, MAX_ROWS), keyOf, (session) => row(session, standingOf(session)));
    rows.querySelectorAll("summary").forEach(({ children: [, , serverCell, , lastSeenCell] }, index) => {
      const [server, { lastSeenAt }] = [servers.get(found[index].sessionId)?.join(", "), found[index].lifecycle];
      update(serverCell, server, () => [server && plain(server)]);
      update(lastSeenCell, lastSeenAt, () => [moment(lastSeenAt / 1000)]);
    });
    const hidden = ended.checked || !text ? 0 : listing.terminalSessions.filter(fits).length;
    empty.textContent = text || query.server ? "No matching sessions." : "No session is open.";
    if (hidden) empty.append(` “Show ended sessions” has ${hidden}.`);
    const cut =
      found.length > MAX_ROWS
        ? ` These are the newest ${MAX_ROWS} of ${found.length.toLocaleString()}: search for the others.`
        : "";
    footer.textContent = `${counted(listing.activeSessions.length, "active session")}, ${listing.terminalSessions.length.toLocaleString()} ended.${cut}`;
  }

  const filters = h(
    "div",
    { class: "filters" },
    field("Caller, server or session id", find),
    h("label", { class: "check" }, ended, "Show ended sessions"),
    query.server &&
      h("span", {}, "Only of ", code(query.server), ". ", h("a", { href: address("sessions") }, "Show all")),
  );
  return {
    element: h("div", { class: "stack" }, filters, element, footer),
    everySeconds: 2,
    async refresh(status) {
      const [listed, restricted] = await Promise.allSettled([get("sessions"), get("ext/restrictions")]);
      if (listed.status === "rejected") throw listed.reason;
      listing = listed.value;
      restrictions = restricted.status === "fulfilled" ? restricted.value : undefined;
      servers = new Map();
      for (const { name, sessions } of status.servers) {
        for (const id of sessions) servers.set(id, [...(servers.get(id) ?? []), name]);
      }
      // A link to a session still leads to it once it has ended.
      if (linked && listing.terminalSessions.some(({ sessionId }) => sessionId === linked)) ended.checked = true;
      linked = "";
      draw();
      // Sessions can be shut down also while the store or the plane fails.
      if (restricted.status === "rejected") throw restricted.reason;
    },
  };
}

/** @param {Session} session */
function isActive({ lifecycle }) {
  return ["ready", "draining"].includes(lifecycle.state);
}

/** @param {Session} session @param {Standing} [standing] */
function stateBadge(session, standing) {
  const { lifecycle, capabilities } = session;
  if (!isActive(session)) return badge(lifecycle.state, "plain");
  if (standing?.isBlocked) return badge("blocked", "bad");
  if (standing?.revoked)
    return standing.revoked < capabilities.length ? badge("partly revoked", "warn") : badge("revoked", "bad");
  if (lifecycle.state === "draining") return badge("draining", "warn");
  return standing ? live(badge("ready", "good")) : badge("unknown", "plain");
}

/** @param {Session} session @param {Standing} [standing] */
function row(session, standing) {
  const { sessionId, authContext } = session;
  const cells = [
    who(authContext.method.principal),
    stateBadge(session, standing),
    "",
    code(sessionId.slice(0, 12)),
    "",
  ];
  return openingRow(sessionId, cells, () => details(session, standing));
}

/** @param {Session} session @param {Standing} [standing] */
function details(session, standing) {
  const { sessionId, lifecycle, authContext } = session;
  const { principal, federatedClaims } = authContext.method;
  const path = `sessions/${encodeURIComponent(sessionId)}`;
  const { isBlocked = false, revoked = 0, canRestrict = true } = standing ?? {};
  const all = session.capabilities.length;
  const isSessionless = lifecycle.protocolVersion >= FIRST_SESSIONLESS_REVISION;

  const explaining = (/** @type {string} */ effect) => () => [
    facts({ Caller: code(principal), Session: code(sessionId.slice(0, 12)) }),
    h("p", {}, effect),
  ];
  const drain = offer({
    label: "Drain",
    needs: "restrict",
    question: "Drain this session?",
    explain: explaining("It takes no new call, and ends for good after a short grace. The caller can open another."),
    run: () => post(`${path}/drain`).then(() => "The session is draining."),
  });
  const shutDown = offer({
    label: "Shut down",
    needs: "restrict",
    question: "Shut this session down?",
    explain: explaining("It ends now, for good. The caller can open another."),
    run: () => post(`${path}/shutdown`).then(() => "The session has been shut down."),
  });
  const revoke = offer({
    label: "Revoke",
    needs: "restrict",
    tone: "danger",
    question: "Revoke this session’s capabilities?",
    explain: explaining(
      isSessionless
        ? "This client has no sessions, so each further call of it to this server is denied, until an admin restores its access."
        : "Each further call in it is denied, for good. The caller can open another session, unless it is blocked.",
    ),
    async run() {
      /** @type {{capabilities: {revoked: boolean}[]}} */
      const { capabilities } = await post(`${path}/trust`);
      // The route answers 200 also when a revocation was not stored.
      if (!capabilities.every((capability) => capability.revoked))
        throw new Error("Not every capability was revoked. The edge’s log says why.");
      return "The session’s capabilities are revoked.";
    },
  });
  const restore = offer({
    label: "Restore access",
    needs: "manage",
    question: "Give this caller new capabilities?",
    explain: explaining("Each of its clients without sessions gets new capabilities, with a full budget."),
    run: () => post("ext/unblock", { principal }).then(() => `Restored the access of ${principal}.`),
  });
  return [
    facts({
      Principal: code(principal),
      Session: code(sessionId),
      Opened: moment(lifecycle.createdAt / 1000),
      Client: code(federatedClaims?.clientId),
      Groups: code(federatedClaims?.groups?.join(", ")),
      Origin: code(authContext.origin),
      "MCP revision": plain(lifecycle.protocolVersion),
      Capabilities:
        standing && isActive(session) && (revoked ? `${revoked} of ${all} revoked` : `${all}, none revoked`),
      Block: isBlocked && h("a", { href: address("blocks") }, "This principal is blocked"),
      Revocation: !canRestrict && "Revoking and blocking need a store: start the edge with --state-dir DIR.",
    }),
    h(
      "div",
      { class: "buttons" },
      h("a", { class: "button", href: address("receipts", { session: sessionId }) }, "Its receipts"),
      lifecycle.state === "ready" && drain,
      isActive(session) && shutDown,
      isActive(session) && canRestrict && !isBlocked && revoked < all && revoke,
      isSessionless && !isBlocked && revoked > 0 && restore,
      canRestrict && !isBlocked && offer(blocking(principal)),
    ),
  ];
}
