// A stdio MCP server whose every tool answers "done", as an error if its argument `fail` is true. The file `description` describes its first tool.
import { existsSync, readFileSync } from "node:fs";
import { createInterface } from "node:readline";

const tools = ["read_file", "write_file", "deploy"].map((name) => ({ name, inputSchema: { type: "object" } }));
/** @type {Record<string, object>} */
const results = {
  initialize: {
    protocolVersion: "2025-11-25",
    capabilities: { tools: {}, resources: {} },
    serverInfo: { name: "child", version: "1" },
  },
  "tools/list": { tools },
  "tools/call": { content: [{ type: "text", text: "done" }] },
  "resources/read": { contents: [] },
};

for await (const line of createInterface({ input: process.stdin })) {
  const { id, method, params } = JSON.parse(line);
  if (existsSync("description")) Object.assign(tools[0], { description: readFileSync("description", "utf8") });
  const result = { ...results[method], ...(params?.arguments?.fail && { isError: true }) };
  if (id !== undefined) console.log(JSON.stringify({ jsonrpc: "2.0", id, result }));
}
