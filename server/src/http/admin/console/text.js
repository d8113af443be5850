// A stranger's text, shown so that nothing in it can hide or pass for something else.

import { ExactNumber } from "./api.js";
import { counted, h } from "./dom.js";

/** Controls, direction marks, and whatever has no shape or looks like a space without being one. */
const UNSEEN = /(?:(?![\n\t ])[\p{C}\p{Z}\p{Default_Ignorable_Code_Point}\u2800])+/gu;
/** Past this many, they are still spelled out, but get no element each. */
const MAX_MARKS = 500;
const SHOWN_AT_FIRST = 200_000;
const MAX_NAMED_ARGUMENTS = 100;

/** @param {string} run */
function spelled(run) {
  return Array.from(run, (letter) => `\\u{${letter.codePointAt(0)?.toString(16).toUpperCase()}}`).join("");
}

/** `text`, with what cannot be seen spelled out and marked. @param {string} text */
export function plain(text) {
  const element = h("bdi", { dir: "ltr" });
  let end = 0;
  for (const { 0: run, index } of text.matchAll(UNSEEN)) {
    if (element.childElementCount === MAX_MARKS) break;
    element.append(text.slice(end, index), h("mark", { title: "Not visible otherwise" }, spelled(run)));
    end = index + run.length;
  }
  element.append(text.slice(end).replace(UNSEEN, spelled));
  return element;
}

/** A name or an id. @param {string | undefined} text */
export function code(text) {
  return text ? h("code", {}, plain(text)) : undefined;
}

/** The part of a principal that tells people apart. @param {string} principal */
export function who(principal) {
  const name = principal.replace(/^static-bearer:|^oidc:[^#]*#(sub:)?/, "");
  return h("span", { title: principal.replace(UNSEEN, spelled) }, plain(name));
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

/** A box that scrolls if `text` is long. @param {string} text */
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
export function argumentList(value) {
  const entries = named(value ?? {});
  if (entries?.length === 0) return h("p", { class: "quiet" }, "No arguments.");
  const fitsList = entries && entries.length <= MAX_NAMED_ARGUMENTS && !entries.some(([name]) => isLong(name));
  if (!fitsList) return block(json(value));
  const rows = entries.flatMap(([name, item]) => {
    const text = typeof item === "string" ? item : json(item);
    const lines = text.split("\n").length;
    const size = isLong(text)
      ? `, ${counted(text.length, "character")}${lines > 1 ? `, ${counted(lines, "line")}` : ""}`
      : "";
    const kind = h("small", {}, `${typeof item === "string" ? "text" : "JSON"}${size}`);
    return [h("dt", {}, code(name), kind), h("dd", {}, block(text))];
  });
  return h("dl", { class: "arguments" }, ...rows);
}

/** For a row: the short arguments, then how the long ones begin. @param {unknown} value */
export function argumentSummary(value) {
  const brief = (/** @type {unknown} */ item) => (typeof item === "string" ? item : json(item)).slice(0, 80);
  const parts = named(value ?? {})
    ?.slice(0, 20)
    .map(([name, item]) => `${brief(name)}: ${brief(item)}`);
  const isCut = (/** @type {string} */ part) => Number(part.length > 80);
  const summary = parts?.sort((a, b) => isCut(a) - isCut(b)).join(", ") ?? brief(value);
  return plain(summary.replace(/[\n\t ]+/g, " "));
}
