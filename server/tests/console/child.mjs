// A stdio MCP server whose every tool answers "done".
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
  const { id, method } = JSON.parse(line);
  if (id !== undefined) console.log(JSON.stringify({ jsonrpc: "2.0", id, result: results[method] ?? {} }));
}
