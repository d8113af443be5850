// Requests to the admin routes. The token is in this module's memory and nowhere else.

const TIMEOUT_MILLIS = 10_000;
/** What a proxy answers when the edge behind it is gone. */
const PROXY_FAILURES = [502, 503, 504];

let token = "";
let clockOffsetMillis = 0;

/** @typedef {"read" | "decide" | "restrict" | "manage"} Permission */
/** @typedef {{edge: string, name: string, role: string, permissions: Permission[]}} Operator */
/** @typedef {{allowed: number, denied: number, cancelled: number, incomplete: number, errors: number}} Outcomes */
/** @typedef {Outcomes & {at: number}} Minute */
/** @typedef {{minutes: Minute[], servers: Record<string, Outcomes>, fleet: boolean, partial: boolean}} Activity */
/**
 * @typedef {object} Status
 * @property {string[]} problems
 * @property {boolean} draining
 * @property {number} startedAt
 * @property {{name: string, problem: string | null, sessions: string[]}[]} servers
 * @property {{allowed: number, denied: number, failed: number}} calls since the start
 * @property {number} heldCalls
 * @property {number} refusedTokens
 * @property {number} unconfirmedReceipts
 */

export class Unreachable extends Error {}

export class Refused extends Error {
  /** @param {number} status @param {string} message */
  constructor(status, message) {
    super(inPlainWords(status, message));
    this.status = status;
  }
}

/** The refusals of the admin routes that name no next step. @param {number} status @param {string} message */
function inPlainWords(status, message) {
  const advice = "Start it with --state-dir DIR.";
  if (status === 403 && message === "origin not allowed")
    return `The edge takes no action from this address. Start it with --admin-origin ${location.origin}, or use an SSH tunnel.`;
  if (status === 409 && message.includes("requires --receipt-db")) return `This edge keeps no receipts. ${advice}`;
  if (status === 409 && message.includes("requires durable revocation state"))
    return `This edge keeps no revocations or blocks. ${advice}`;
  return message.replace(/^Failed to deserialize query string/, "This link is not valid");
}

/** Whether the edge is set up without what was asked for. @param {unknown} error */
export function isNotConfigured(error) {
  return error instanceof Refused && error.status === 409;
}

/** @param {unknown} error */
export function messageOf(error) {
  return error instanceof Error ? error.message : String(error);
}

/** A number that JavaScript would round, kept as the caller wrote it. */
export class ExactNumber {
  /** @param {string} source */
  constructor(source) {
    this.source = source;
  }

  toString() {
    return this.source;
  }
}

/** @param {string} value */
export function useToken(value) {
  token = value;
}

/** The edge's time in Unix seconds. This machine's clock may differ. */
export function now() {
  return (Date.now() + clockOffsetMillis) / 1000;
}

/** @param {string} path under `/admin/` @param {Record<string, string>} [query] */
export function get(path, query) {
  return send(query ? `${path}?${new URLSearchParams(query)}` : path, {});
}

/** The last hour, or nothing if the edge keeps no receipts. @returns {Promise<Activity | undefined>} */
export function getActivity() {
  return get("ext/activity").catch((error) => (isNotConfigured(error) ? undefined : Promise.reject(error)));
}

/** @param {string} path under `/admin/` @param {object} [body] */
export function post(path, body = {}) {
  return send(path, { method: "POST", body: JSON.stringify(body) });
}

/** @param {string} path @param {RequestInit} request @returns {Promise<any>} */
async function send(path, request) {
  let response, body;
  try {
    response = await fetch(`../${path}`, {
      ...request,
      headers: { Authorization: `Bearer ${token}`, "Content-Type": "application/json" },
      cache: "no-store",
      redirect: "error",
      signal: AbortSignal.timeout(TIMEOUT_MILLIS),
    });
    body = await response.text();
  } catch (cause) {
    throw new Unreachable("The edge did not answer.", { cause });
  }
  if (PROXY_FAILURES.includes(response.status)) throw new Unreachable("The edge did not answer.");
  if (!response.ok) throw new Refused(response.status, body.slice(0, 500) || `The edge answered ${response.status}.`);
  // The header has whole seconds, so a small difference is only its rounding.
  const offset = Date.parse(response.headers.get("date") ?? "") - Date.now();
  clockOffsetMillis = Math.abs(offset) > 2000 ? offset : 0;
  return JSON.parse(body, keepExact);
}

/** @param {string} _key @param {unknown} value @param {{source?: string}} [context] */
function keepExact(_key, value, context) {
  const source = context?.source;
  return typeof value === "number" && source && source !== String(value) ? new ExactNumber(source) : value;
}
