// Whether the edge is well, at a glance.

import { offer } from "./actions.js";
import { get, now, post } from "./api.js";
import { address, badge, counted, facts, h, moment, update } from "./dom.js";
import { plain } from "./text.js";

/** @typedef {import("./api.js").Status} Status */
/** @typedef {import("./api.js").Minute} Minute */

const MINUTES = 60;

/** @returns {import("./dom.js").View} */
export function overview() {
  const state = h("section", { "aria-label": "State" });
  const tiles = h("div", { class: "tiles" });
  const traffic = h("section", { class: "card" });
  const servers = h("section", { class: "card" });
  const controls = h("section", { class: "card" });
  return {
    element: h("div", { class: "stack" }, state, tiles, traffic, h("div", { class: "pair" }, servers, controls)),
    everySeconds: 0,
    async refresh(status) {
      const minutes = lastHour(status.minutes);
      update(state, [status.problems, status.draining, status.startedAt], () => [verdict(status)]);
      update(traffic, minutes, () => chart(minutes));
      update(servers, status.servers, () => serverList(status));
      update(controls, [status.draining, status.unconfirmedReceipts], () => edgeControls(status));
      const { activeCount, callsInFlight } = await get("ext/drain");
      const [allowed, denied] = [total(minutes, "allowed"), total(minutes, "denied")];
      /** @type {Figure[]} */
      const figures = [
        ["Active sessions", activeCount, `${counted(callsInFlight, "call")} running`, address("sessions")],
        ["Held calls", status.heldCalls, "waiting for approval", address("approvals")],
        ["Calls", allowed + denied + total(minutes, "failed"), "in the last hour", address("receipts")],
        ["Denied", denied, "in the last hour", address("receipts", { decision: "deny" })],
        ["Refused tokens", status.refusedTokens, "since the start"],
      ];
      figures.forEach((figure, index) => tile(tiles, index, figure));
    },
  };
}

/** @param {Status} status */
function verdict({ problems, draining, startedAt }) {
  if (problems.length) {
    const list = h("ul", {}, ...problems.map((problem) => h("li", {}, plain(problem))));
    return h("div", { class: "notice bad" }, h("h2", {}, "The edge needs attention"), list);
  }
  return draining
    ? h(
        "div",
        { class: "notice warn" },
        h("h2", {}, "The edge is draining"),
        "It takes no new session until it is undrained.",
      )
    : h("div", { class: "notice good" }, h("h2", {}, "The edge is well"), "Running since ", moment(startedAt), ".");
}

/** @typedef {[label: string, count: number, note: string, link?: string]} Figure */

/** The element stays, so that a tile keeps the focus. @param {Element} tiles @param {number} index @param {Figure} figure */
function tile(tiles, index, [label, count, note, link]) {
  const element = tiles.children[index] ?? tiles.appendChild(h(link ? "a" : "div", { class: "card tile", href: link }));
  update(element, [count, note], () => [
    h("span", {}, label),
    h("strong", {}, count.toLocaleString()),
    h("small", {}, note),
  ]);
}

/** Every minute of the last hour, also those with no call. @param {Minute[]} minutes */
function lastHour(minutes) {
  const latest = Math.max(Math.floor(now() / 60) * 60, minutes.at(-1)?.at ?? 0);
  return Array.from({ length: MINUTES }, (_, index) => {
    const at = latest - (MINUTES - 1 - index) * 60;
    return minutes.find((minute) => minute.at === at) ?? { at, allowed: 0, denied: 0, failed: 0 };
  });
}

/** @param {Minute[]} minutes @param {"allowed" | "denied" | "failed"} verdict */
function total(minutes, verdict) {
  return minutes.reduce((sum, minute) => sum + minute[verdict], 0);
}

/** @param {Minute[]} minutes */
function chart(minutes) {
  const peak = Math.max(...minutes.map(({ allowed, denied }) => allowed + denied));
  const step = 2 * 10 ** Math.max(0, Math.floor(Math.log10(peak / 2)));
  const top = Math.max(step, Math.ceil(peak / step) * step);
  const clock = (/** @type {number} */ at) => new Date(at * 1000).toLocaleTimeString([], { timeStyle: "short" });
  const bar = (/** @type {string} */ kind, /** @type {number} */ count) => {
    const element = h("i", { class: kind });
    element.style.height = `${(100 * count) / top}%`;
    return count > 0 && element;
  };
  const columns = minutes.map(({ at, allowed, denied }) =>
    h(
      "span",
      { title: `${clock(at)}: ${allowed} allowed, ${denied} denied` },
      bar("allowed", allowed),
      bar("denied", denied),
    ),
  );
  const summary = `${total(minutes, "allowed")} calls allowed and ${total(minutes, "denied")} denied in the last hour, at most ${peak} in a minute`;
  const key = (/** @type {string} */ kind) => h("span", {}, h("i", { class: kind }), kind);
  const labels = (/** @type {string} */ axis, /** @type {string[]} */ words) =>
    h("div", { class: axis }, ...words.map((word) => h("small", {}, word)));
  return [
    h(
      "div",
      { class: "title" },
      h("h2", {}, "Calls a minute"),
      h("div", { class: "legend" }, key("allowed"), key("denied")),
    ),
    h(
      "div",
      { class: "chart", role: "img", "aria-label": summary },
      labels(
        "counts",
        [top, top / 2, 0].map((count) => count.toLocaleString()),
      ),
      h("div", { class: "bars" }, ...columns),
      labels("times", [clock(minutes[0].at), clock(minutes[MINUTES / 2].at), "now"]),
    ),
  ];
}

/** @param {Status} status */
function serverList({ servers }) {
  const rows = servers.map(({ name, problem, sessions }) =>
    h(
      "li",
      {},
      h("a", { href: address("receipts", { server: name }) }, plain(name)),
      h("span", { class: "quiet" }, counted(sessions.length, "session")),
      problem ? badge("failing", "bad") : badge("ready", "good"),
      problem && h("small", {}, plain(problem)),
    ),
  );
  return [h("h2", {}, "Servers"), h("ul", { class: "servers" }, ...rows)];
}

/** @param {Status} status */
function edgeControls({ draining, unconfirmedReceipts }) {
  const drain = offer({
    label: "Drain the edge",
    needs: "restrict",
    question: "Drain the whole edge?",
    explain: () => [
      "Every session ends for good once its running calls have, and no new one opens until the edge is undrained.",
    ],
    run: () => post("ext/drain").then(() => "The edge is draining."),
  });
  const undrain = offer({
    label: "Undrain the edge",
    needs: "manage",
    tone: "primary",
    question: "Take new sessions again?",
    explain: () => ["Clients can connect again. The sessions that were drained do not come back."],
    run: () => post("ext/undrain").then(() => "The edge takes new sessions again."),
  });
  const rotate = offer({
    label: "Rotate the key",
    needs: "restrict",
    question: "Rotate the authority’s key?",
    explain: () => ["New sessions get their capabilities from a new key. The old key cannot be brought back."],
    run: () => post("authority").then(() => "The authority has a new key."),
  });
  return [
    h("h2", {}, "This edge"),
    facts({
      "New sessions": draining ? "refused" : "accepted",
      "Receipts not yet stored": unconfirmedReceipts.toLocaleString(),
    }),
    h("div", { class: "buttons" }, draining ? undrain : drain, rotate),
  ];
}
