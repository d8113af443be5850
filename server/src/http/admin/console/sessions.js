// Who is connected, and who was.

import { offer } from "./actions.js";
import { get, post } from "./api.js";
import { blocking } from "./blocks.js";
import { address, badge, counted, facts, field, h, moment, openingRow, syncList, table, update } from "./dom.js";
import { code, plain, who } from "./text.js";

const MAX_ROWS = 200;

/**
 * @typedef {object} Session
 * @property {string} sessionId
 * @property {{origin?: string, method: {principal: string, federatedClaims?: {clientId?: string, groups?: string[]}}}} authContext
 * @property {{state: string, createdAt: number, lastSeenAt: number, protocolVersion: string}} lifecycle
 */

/** @param {Record<string, string>} query @returns {import("./dom.js").View} */
export function sessions(query) {
  const { element, rows, empty } = table("sessions", ["Caller", "State", "Server", "Session", "Last seen"]);
  const footer = h("p", { class: "quiet" });
  const find = h("input", { type: "search", value: query.find, spellcheck: "false", input: refilter });
  const ended = h("input", { type: "checkbox", checked: Boolean(query.ended), input: refilter });
  /** @type {{activeSessions: Session[], terminalSessions: Session[]}} */
  let listing = { activeSessions: [], terminalSessions: [] };
  /** The server of each active session. @type {Map<string, string>} */
  let servers = new Map();

  function refilter() {
    history.replaceState(null, "", address("sessions", { find: find.value, ended: ended.checked ? "yes" : "" }));
    draw();
  }

  function draw() {
    const text = find.value.trim().toLowerCase();
    const fits = (/** @type {Session} */ session) =>
      session.sessionId.startsWith(text) || session.authContext.method.principal.toLowerCase().includes(text);
    const groups = [listing.activeSessions, ended.checked ? listing.terminalSessions : []];
    const found = groups.flatMap((group) =>
      group.filter(fits).sort((a, b) => b.lifecycle.createdAt - a.lifecycle.createdAt),
    );
    syncList(rows, found.slice(0, MAX_ROWS), (session) => `${session.sessionId} ${session.lifecycle.state}`, row);
    rows.querySelectorAll("summary").forEach(({ children: [, , serverCell, , lastSeenCell] }, index) => {
      const [server, { lastSeenAt }] = [servers.get(found[index].sessionId), found[index].lifecycle];
      update(serverCell, server, () => [server && plain(server)]);
      update(lastSeenCell, lastSeenAt, () => [moment(lastSeenAt / 1000)]);
    });
    empty.textContent = text ? "No session fits." : "No session is open.";
    const cut =
      found.length > MAX_ROWS
        ? ` These are the newest ${MAX_ROWS} of ${found.length.toLocaleString()}: search for the others.`
        : "";
    footer.textContent = `${counted(listing.activeSessions.length, "active session")}, ${listing.terminalSessions.length.toLocaleString()} ended.${cut}`;
  }

  const filters = h(
    "div",
    { class: "filters" },
    field("Caller or session id", find),
    h("label", { class: "check" }, ended, "Show ended sessions"),
  );
  return {
    element: h("div", { class: "stack" }, filters, element, footer),
    everySeconds: 3,
    async refresh(status) {
      listing = await get("sessions");
      servers = new Map(status.servers.flatMap(({ name, sessions }) => sessions.map((id) => [id, name])));
      draw();
    },
  };
}

/** @param {Session} session */
function row(session) {
  const { sessionId, lifecycle, authContext } = session;
  const tone = lifecycle.state === "ready" ? "good" : lifecycle.state === "draining" ? "warn" : "plain";
  const cells = [who(authContext.method.principal), badge(lifecycle.state, tone), "", code(sessionId.slice(0, 12)), ""];
  return openingRow(cells, () => details(session));
}

/** @param {{capabilities: {revoked: boolean}[]}} trust */
function revokedOf({ capabilities }) {
  return capabilities.filter((capability) => capability.revoked).length;
}

/** @param {Session} session */
function details({ sessionId, lifecycle, authContext }) {
  const { principal, federatedClaims } = authContext.method;
  const path = `sessions/${encodeURIComponent(sessionId)}`;
  const capabilities = h("span", {}, "…");
  const showTrust = (/** @type {Parameters<typeof revokedOf>[0]} */ trust) => {
    const [revoked, all] = [revokedOf(trust), trust.capabilities.length];
    capabilities.replaceChildren(revoked ? badge(`${revoked} of ${all} revoked`, "bad") : `${all}, none revoked`);
  };
  get(`${path}/trust`).then(showTrust, (error) => capabilities.replaceChildren(plain(error.message)));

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
      "Each further call in it is denied, for good. The caller can open another session, unless it is blocked.",
    ),
    async run() {
      const trust = await post(`${path}/trust`);
      showTrust(trust);
      // The route answers 200 also when a revocation was not stored.
      if (revokedOf(trust) < trust.capabilities.length)
        throw new Error("Not every capability was revoked. The edge’s log says why.");
      return "The session’s capabilities are revoked.";
    },
  });
  const isLive = ["ready", "draining"].includes(lifecycle.state);
  return [
    facts({
      Principal: code(principal),
      Session: code(sessionId),
      Opened: moment(lifecycle.createdAt / 1000),
      Client: code(federatedClaims?.clientId),
      Groups: code(federatedClaims?.groups?.join(", ")),
      Origin: code(authContext.origin),
      "MCP revision": plain(lifecycle.protocolVersion),
      Capabilities: capabilities,
    }),
    h(
      "div",
      { class: "buttons" },
      h("a", { class: "button", href: address("receipts", { session: sessionId }) }, "Its receipts"),
      lifecycle.state === "ready" && drain,
      isLive && shutDown,
      isLive && revoke,
      offer(blocking(principal)),
    ),
  ];
}
