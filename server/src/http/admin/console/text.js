// A stranger's text, shown so that nothing in it can hide or pass for something else.

import { ExactNumber } from "./api.js";
import { counted, h } from "./dom.js";

/** Controls, direction marks, and whatever has no shape or looks like a space without being one. */
const UNSEEN = /(?:(?![\n\t ])[\p{C}\p{Z}\p{Default_Ignorable_Code_Point}\u2800])+/gu;
const UNSEEN_OR_BLANK = new RegExp(`${UNSEEN.source}|[\\n\\t ]{2,}`, "gu");
/** The widest white space that is shown as it is: at the start of a line, and within one. */
const MAX_INDENT = 24;
const MAX_GAP = 8;
/** Past this many, they are still spelled out, but get no element each. */
const MAX_MARKS = 500;
const SHOWN_AT_FIRST = 200_000;
const MAX_NAMED_ARGUMENTS = 100;
const BRIEF = 120;

/** @param {string} run */
function spelled(run) {
  return Array.from(run, (letter) => `\\u{${letter.codePointAt(0)?.toString(16).toUpperCase()}}`).join("");
}

/** Keeps indentation and one blank line as they are, and counts any longer run. @param {string} run */
function whiteSpace(run) {
  const count = (/** @type {string} */ letter) => run.split(letter).length - 1;
  const [breaks, tabs, spaces] = ["\n", "\t", " "].map(count);
  if (breaks <= 2 && spaces + 4 * tabs <= (breaks ? MAX_INDENT : MAX_GAP)) return run;
  const parts = [
    breaks && counted(breaks, "line break"),
    tabs && counted(tabs, "tab"),
    spaces && counted(spaces, "space"),
  ];
  return `[${parts.filter(Boolean).join(", ")}]`;
}

/** `text`, with what cannot be seen spelled out and marked. @param {string} text */
export function plain(text) {
  const element = h("bdi", { dir: "ltr" });
  const shownAs = (/** @type {string} */ run) => (/^[\n\t ]/.test(run) ? whiteSpace(run) : spelled(run));
  let [end, marks] = [0, 0];
  for (const { 0: run, index } of text.matchAll(UNSEEN_OR_BLANK)) {
    const shown = shownAs(run);
    if (shown === run) continue;
    if (marks++ === MAX_MARKS) break;
    const mark = h("mark", { title: "Not visible otherwise" }, shown);
    element.append(text.slice(end, index), mark, run.includes("\n") ? "\n" : "");
    end = index + run.length;
  }
  element.append(text.slice(end).replace(UNSEEN_OR_BLANK, shownAs));
  return element;
}

/** A name or an id. @param {string | undefined} text */
export function code(text) {
  return text ? h("code", {}, plain(text)) : undefined;
}

/** A principal's name. One of an identity provider has its issuer below it. @param {string} principal */
export function who(principal) {
  const [, issuer, subject] = principal.match(/^oidc:(?:https:\/\/)?([^#]*)#(?:sub:)?(.*)/s) ?? [];
  const name = plain(subject ?? principal.replace(/^static-bearer:/, ""));
  const title = principal.replace(UNSEEN, spelled);
  return h("span", { class: "who", title }, name, issuer && " ", issuer && h("small", {}, plain(issuer)));
}

/** As `JSON.stringify`, with each number as it was written. @param {unknown} value @returns {string} */
export function json(value, indent = "") {
  if (value instanceof ExactNumber) return value.source;
  if (value === null || typeof value !== "object") return JSON.stringify(value) ?? "null";
  const inner = `${indent}  `;
  const isList = Array.isArray(value);
  const lines = Object.entries(value).map(
    ([key, item]) => `\n${inner}${isList ? "" : `${JSON.stringify(key)}: `}${json(item, inner)}`,
  );
  const body = lines.length ? `${lines.join(",")}\n${indent}` : "";
  return isList ? `[${body}]` : `{${body}}`;
}

/** A box that scrolls if `text` is long. @param {string} text @returns {HTMLElement} */
export function block(text) {
  const box = h("pre", { tabindex: isLong(text) && "0" }, plain(text.slice(0, SHOWN_AT_FIRST)));
  if (text.length <= SHOWN_AT_FIRST) return box;
  const showAll = () => {
    box.replaceChildren(plain(text));
    box.focus();
    more.remove();
  };
  const more = h(
    "button",
    { type: "button", click: showAll },
    `Show the other ${counted(text.length - SHOWN_AT_FIRST, "character")}`,
  );
  return h("div", {}, box, more);
}

/** A box that neither scrolls nor leaves anything out. @param {string} text */
export function wholeBlock(text) {
  return h("pre", { class: "unclipped" }, plain(text));
}

/** @param {string} text */
function isLong(text) {
  return text.length > 200 || text.split("\n").length > 8;
}

/** @param {unknown} value @returns {[string, unknown][] | undefined} */
function named(value) {
  const isObject = typeof value === "object" && value !== null && Object.getPrototypeOf(value) === Object.prototype;
  return isObject ? Object.entries(value) : undefined;
}

/** Each argument has a box of its own, so that a long one cannot push another out of sight. @param {unknown} value */
export function argumentList(value, box = block) {
  const entries = named(value ?? {});
  if (entries?.length === 0) return h("p", { class: "quiet" }, "No arguments.");
  const fitsList = entries && entries.length <= MAX_NAMED_ARGUMENTS && !entries.some(([name]) => isLong(name));
  if (!fitsList) return box(json(value));
  const rows = entries.flatMap(([name, item]) => {
    const text = typeof item === "string" ? item : json(item);
    const lines = text.split("\n").length;
    const size = isLong(text)
      ? `, ${counted(text.length, "character")}${lines > 1 ? `, ${counted(lines, "line")}` : ""}`
      : "";
    const kind = h("small", {}, `${typeof item === "string" ? "text" : "JSON"}${size}`);
    return [h("dt", {}, code(name), kind), h("dd", {}, box(text))];
  });
  return h("dl", { class: "arguments" }, ...rows);
}

/** A long text loses its middle, since a path ends with the file's name. @param {unknown} value */
function brief(value) {
  const text = (typeof value === "string" ? value : json(value)).replace(/[\n\t ]+/g, " ");
  return text.length > BRIEF ? `${text.slice(0, BRIEF / 3)}…${text.slice((-2 * BRIEF) / 3)}` : text;
}

/** For a row: the shortest arguments first, and how many did not fit. @param {unknown} value */
export function argumentSummary(value) {
  const parts = named(value ?? {})?.map(([name, item]) => `${brief(name)}: ${brief(item)}`) ?? [brief(value)];
  parts.sort((a, b) => Number(a.length > BRIEF) - Number(b.length > BRIEF));
  let room = 2 * BRIEF;
  const shown = parts.filter((part, index) => (room -= part.length) >= 0 || index === 0);
  const rest = parts.length - shown.length;
  return plain(`${shown.join(", ")}${rest ? `, and ${rest} more` : ""}`);
}
