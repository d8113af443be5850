// The edge's health and traffic, at a glance.

import { offer } from "./actions.js";
import { get, getActivity, post } from "./api.js";
import { address, counted, facts, h, live, moment, update } from "./dom.js";
import { health } from "./servers.js";
import { plain } from "./text.js";

/** @typedef {import("./api.js").Status} Status */
/** @typedef {import("./api.js").Minute} Minute */

/** @typedef {import("./api.js").Activity} Activity */

const VERDICTS = /** @type {const} */ (["allowed", "denied", "cancelled", "incomplete"]);

/** @returns {import("./dom.js").View} */
export function overview() {
  const state = live(h("section", { "aria-label": "State" }));
  const tiles = h("div", { class: "tiles" });
  const traffic = h("section", { class: "card" });
  const servers = h("section", { class: "card" });
  const [intake, buttons] = [h("div"), h("div", { class: "buttons" })];
  const controls = h("section", { class: "card" }, h("h2", {}, "This edge"), intake, buttons);
  return {
    element: h("div", { class: "stack" }, state, tiles, traffic, h("div", { class: "pair" }, servers, controls)),
    everySeconds: 0,
    async refresh(status) {
      update(state, [status.problems, status.draining, status.startedAt], () => [verdict(status)]);
      update(servers, status.servers, () => serverList(status));
      update(buttons, status.draining, () => edgeControls(status));
      update(intake, [status.draining, status.unconfirmedReceipts], () => [
        facts({
          "New sessions": status.draining ? "refused" : "accepted",
          "Receipts not yet stored": status.unconfirmedReceipts.toLocaleString(),
        }),
      ]);
      const { activeCount, callsInFlight } = await get("ext/drain");
      const draw = (/** @type {Figure[]} */ calls) => {
        /** @type {Figure[]} */
        const figures = [
          ["Active sessions", activeCount, `${counted(callsInFlight, "call")} in flight`, address("sessions")],
          ["Held calls", status.heldCalls, "waiting for approval", address("approvals")],
          ...calls,
          ["Refused tokens", status.refusedTokens, "since the start"],
        ];
        figures.forEach((figure, index) => tile(tiles, index, figure));
      };
      try {
        const activity = await getActivity();
        draw(activity ? lastHour(activity) : sinceTheStart(status));
        update(traffic, activity?.minutes, () => (activity ? chart(activity.minutes) : []));
      } catch (error) {
        draw(["Calls", "Denied"].map((label) => [label, "?", "the receipts cannot be read", address("receipts")]));
        update(traffic, null, () => []);
        throw error;
      }
    },
  };
}

/** Each links to the very receipts that it counts. @param {Activity} activity @returns {Figure[]} */
function lastHour({ minutes, fleet, partial }) {
  const note = `in the last hour${fleet ? ", across the fleet" : ""}${partial ? " (still counting)" : ""}`;
  const since = String(minutes[0].at);
  return [
    ["Calls", minutes.reduce((sum, minute) => sum + callsIn(minute), 0), note, address("receipts", { since })],
    ["Denied", total(minutes, "denied"), note, address("receipts", { decision: "deny", since })],
  ];
}

/** For an edge that keeps no receipts. @param {Status} status @returns {Figure[]} */
function sinceTheStart({ calls: { allowed, denied, failed } }) {
  return [
    ["Calls", allowed + denied + failed, "since the start"],
    ["Denied", denied, "since the start"],
  ];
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
    : h("div", { class: "notice good" }, h("h2", {}, "Healthy"), "Running since ", moment(startedAt), ".");
}

/** @typedef {[label: string, count: number | string, note: string, link?: string]} Figure */

/** The element stays, so that a tile keeps the focus. @param {Element} tiles @param {number} index @param {Figure} figure */
function tile(tiles, index, [label, count, note, link]) {
  const element = tiles.children[index] ?? tiles.appendChild(h(link ? "a" : "div", { class: "card tile", href: link }));
  if (link) element.setAttribute("href", link);
  update(element, [count, note], () => [
    h("span", {}, label),
    h("strong", {}, count.toLocaleString()),
    h("small", {}, note),
  ]);
}

/** @param {Minute} minute */
function callsIn(minute) {
  return VERDICTS.reduce((sum, verdict) => sum + minute[verdict], 0);
}

/** @param {Minute[]} minutes @param {typeof VERDICTS[number]} verdict */
function total(minutes, verdict) {
  return minutes.reduce((sum, minute) => sum + minute[verdict], 0);
}

/** @param {Minute[]} minutes */
function chart(minutes) {
  const peak = Math.max(...minutes.map(callsIn));
  const step = 2 * 10 ** Math.max(0, Math.floor(Math.log10(peak / 2)));
  const top = Math.max(step, Math.ceil(peak / step) * step);
  const clock = (/** @type {number} */ at) => new Date(at * 1000).toLocaleTimeString([], { timeStyle: "short" });
  const bar = (/** @type {string} */ kind, /** @type {number} */ count) => {
    const element = h("i", { class: kind });
    element.style.height = `${(100 * count) / top}%`;
    return count > 0 && element;
  };
  const columns = minutes.map((minute) =>
    h(
      "span",
      { title: `${clock(minute.at)}: ${VERDICTS.map((verdict) => `${minute[verdict]} ${verdict}`).join(", ")}` },
      bar("allowed", minute.allowed),
      bar("denied", minute.denied),
      bar("unfinished", minute.cancelled + minute.incomplete),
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
      h("div", { class: "legend" }, key("allowed"), key("denied"), key("unfinished")),
    ),
    h(
      "div",
      { class: "chart", role: "img", "aria-label": summary },
      labels(
        "counts",
        [top, top / 2, 0].map((count) => count.toLocaleString()),
      ),
      h("div", { class: "bars" }, ...columns),
      labels("times", [clock(minutes[0].at), clock(minutes[minutes.length / 2].at), "now"]),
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
      health({ name, problem, sessions }),
      problem && h("small", {}, plain(problem)),
    ),
  );
  return [h("h2", {}, "Servers"), h("ul", { class: "servers" }, ...rows)];
}

/** @param {Status} status */
function edgeControls({ draining }) {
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
  return [draining ? undrain : drain, rotate];
}
