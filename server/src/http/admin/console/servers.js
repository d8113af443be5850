// The servers: each one's state, sessions and errors, and the tools whose definitions have changed.

import { offer } from "./actions.js";
import { get, getActivity, post } from "./api.js";
import { badge, counted, facts, h, link, live, moment, syncList, update } from "./dom.js";
import { code, plain } from "./text.js";

/** @typedef {{tool: string, hash: string, isNew: boolean, seenAt: number, diff: string[]}} ToolChange */
/** @typedef {{name: string, pinned: boolean, accepted: number, unaccepted: number, changes: ToolChange[]}} Tools */
/** @typedef {import("./api.js").Status["servers"][number]} Server */

const DIFF_CLASSES = new Map([
  ["+", "good"],
  ["-", "bad"],
]);

/** @returns {import("./dom.js").View} */
export function servers() {
  const element = h("ul", { class: "stack" });
  return {
    element,
    everySeconds: 3,
    async refresh(status) {
      syncList(element, status.servers, (server) => server.name, card);
      const cards = status.servers.map((server, index) => ({ server, parts: element.children[index].children }));
      // The states come first, so that they show even if the stores cannot be read.
      for (const { server, parts } of cards)
        update(parts[0], [server.problem, server.sessions.length], () => state(server));
      const activity = await getActivity();
      for (const { server, parts } of cards) {
        const shown = [activity?.servers[server.name], activity?.minutes[0].at, activity?.partial];
        update(parts[1], shown, () => [activity && lastHour(server.name, activity)]);
      }
      /** @type {Tools[]} */
      const report = (await get("ext/tools")).servers;
      for (const { server, parts } of cards) {
        const tools = report.find(({ name }) => name === server.name);
        if (!tools) continue;
        update(parts[2], summary(tools), () => [summary(tools)]);
        const keyOf = (/** @type {ToolChange} */ change) => `${tools.pinned} ${JSON.stringify(change)}`;
        syncList(/** @type {HTMLElement} */ (parts[3]), tools.changes, keyOf, (change) => changeItem(tools, change));
      }
    },
  };
}

function card() {
  return h("li", { class: "card stack" }, h("div"), h("div"), h("p", { class: "quiet" }), h("ul", { class: "stack" }));
}

/** @param {Server} server */
export function health({ problem, sessions }) {
  if (problem) return badge("failing", "bad");
  // The edge learns how a server is only by using it.
  return live(badge(sessions.length ? "in use" : "not in use", "plain"));
}

/** @param {Server} server */
function state(server) {
  const { name, problem, sessions } = server;
  return [
    h("div", { class: "title" }, h("h2", {}, plain(name)), health(server)),
    h(
      "p",
      {},
      link("sessions", { server: name }, counted(sessions.length, "active session")),
      " · ",
      link("receipts", { server: name }, "Its receipts"),
    ),
    problem && h("p", { class: "error" }, plain(`The server ${problem}`)),
  ];
}

/** @param {string} server @param {import("./api.js").Activity} activity */
function lastHour(server, { servers, minutes, fleet, partial }) {
  const counts = Object.hasOwn(servers, server) ? servers[server] : undefined;
  const { allowed = 0, denied = 0, cancelled = 0, incomplete = 0, errors = 0 } = counts ?? {};
  const since = String(minutes[0].at);
  const calls = (/** @type {number} */ count, decision = "") =>
    link("receipts", { server, decision, since }, count.toLocaleString());
  const alarm = (/** @type {number} */ count, /** @type {number} */ all, /** @type {string} */ things) =>
    count > 0 && badge(`${count.toLocaleString()} of ${all.toLocaleString()} ${things}`, "warn");
  return h(
    "div",
    {},
    h(
      "p",
      { class: "quiet" },
      `In the last hour${fleet ? ", across the fleet" : ""}${partial ? " (still counting)" : ""}`,
    ),
    facts({
      Calls: calls(allowed + denied + cancelled + incomplete),
      Denied: calls(denied, "deny"),
      "Tool errors": link("receipts", { server, decision: "allow", since }, alarm(errors, allowed, "results")) ?? "0",
      "Failed or timed out": link(
        "receipts",
        { server, decision: "incomplete", since },
        alarm(incomplete, allowed + incomplete, "calls") || "0",
      ),
    }),
  );
}

/** @param {Tools} tools */
function summary({ pinned, accepted, unaccepted, changes }) {
  const rule = pinned ? "Pinned: a new or changed tool waits to be accepted." : "Not pinned: changed tools are served.";
  const rest = unaccepted > changes.length ? ` These are the newest ${changes.length}.` : "";
  return `${rule} ${counted(accepted, "accepted definition")}, ${counted(unaccepted, "change")}.${rest}`;
}

/** @param {Tools} tools @param {ToolChange} change */
function changeItem({ name, pinned }, { tool, hash, isNew, seenAt, diff }) {
  const accept = offer({
    label: "Accept",
    needs: "manage",
    tone: "primary",
    question: "Accept this definition?",
    explain: () => [
      facts({ Server: code(name), Tool: code(tool), Hash: code(hash) }),
      diffBox(diff),
      h("p", {}, "Only this very definition is accepted, for every caller. It cannot be taken back."),
    ],
    run: () => post("ext/tools/accept", { server: name, hashes: [hash] }).then(() => `Accepted ${tool} of ${name}.`),
  });
  const what = badge(`${isNew ? "new" : "changed"}, ${pinned ? "withheld" : "served"}`, pinned ? "bad" : "warn");
  return h(
    "li",
    { class: "stack" },
    h("div", { class: "title" }, h("span", {}, code(tool), " ", what), moment(seenAt)),
    diffBox(diff),
    h("div", { class: "buttons" }, accept),
  );
}

/** It never scrolls, so that no line is out of sight. @param {string[]} diff */
function diffBox(diff) {
  if (!diff.length) return h("p", {}, "It differs only in text that is masked, or too long to be kept.");
  const box = h("pre", { class: "diff" });
  for (const line of diff) box.append(h("span", { class: DIFF_CLASSES.get(line[0]) }, plain(line)));
  return box;
}
