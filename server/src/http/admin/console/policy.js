// The text of the policy that a receipt names.

import { Refused, get } from "./api.js";
import { facts, h } from "./dom.js";
import { code, plain, wholeBlock } from "./text.js";

/** @param {Record<string, string>} query @returns {import("./dom.js").View} */
export function policy({ hash = "" }) {
  const files = h("div", { class: "stack" }, h("p", { class: "card empty" }, "Loading…"));
  return {
    element: h("div", { class: "stack" }, facts({ Hash: code(hash) }), files),
    everySeconds: Infinity,
    async refresh() {
      if (!/^[0-9a-f]+$/.test(hash)) throw new Refused(400, "This link is not valid: it names no policy’s hash.");
      /** @type {{name: string, text: string}[]} */
      const found = (await get(`ext/policies/${hash}`)).files;
      files.replaceChildren(
        ...found.map(({ name, text }) => h("section", { class: "card" }, h("h2", {}, plain(name)), wholeBlock(text))),
      );
    },
  };
}
