// A real edge with named callers and operators, and an MCP client for it.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";

const POLICY = `
capabilities:
  default:
    tools: [{server: files, tool: "*", ttl: 3600}]
    resources: [{uri: "note://*", operations: [read], ttl: 3600}]
guards:
  tool_access: {require_confirmation: [deploy]}
  forbidden_path: {}
`;

const CHILD = [process.execPath, join(import.meta.dirname, "child.mjs")];

/** @param {string} name of a caller or an operator */
export const tokenOf = (name) => `${name}-0123456789abcdef`;

export class Edge {
  folder = mkdtempSync(join(tmpdir(), "chio-console-"));
  address = "127.0.0.1:0";
  serving = ["--policy", "policy.yaml", "--", ...CHILD];
  /** @type {import("node:child_process").ChildProcess | undefined} */
  process;

  constructor() {
    this.write("policy.yaml", POLICY);
    this.write("callers", ["alice", "bob"].map((name) => `${name} ${tokenOf(name)}`).join("\n"));
    this.setOperators({ ada: "admin", paul: "approve", rita: "read" });
  }

  /** @param {string} name @param {string} text */
  write(name, text) {
    writeFileSync(join(this.folder, name), text);
  }

  /** @param {Record<string, string>} roles */
  setOperators(roles) {
    this.write(
      "operators",
      Object.entries(roles)
        .map(([name, role]) => `${name} ${tokenOf(name)} ${role}`)
        .join("\n"),
    );
  }

  /** A second start is at the same address. */
  async start() {
    const flags = `mcp serve-http --listen ${this.address} --server-id files --state-dir state
      --auth-tokens-file callers --admin-tokens-file operators --approval-timeout 600 --mcp-rate-limit 0`;
    const edge = spawn(process.env.CHIO ?? "chio", [...flags.split(/\s+/), ...this.serving], {
      cwd: this.folder,
      env: {},
    });
    this.process = edge;
    let log = "";
    for await (const line of createInterface({ input: edge.stderr })) {
      log += `${line}\n`;
      const address = line.match(/listening on http:\/\/(.+)\/mcp/)?.[1];
      if (address) {
        this.address = address;
        break;
      }
    }
    edge.stderr.resume();
    if (!log.includes("listening on")) throw new Error(`the edge did not start:\n${log}`);
  }

  async restartWithPinnedServer() {
    await this.kill();
    const [command, ...args] = CHILD;
    const files = { command, args, cwd: this.folder, pin: true, access: [{ policy: "policy.yaml" }] };
    this.write("servers.json", JSON.stringify({ servers: { files } }));
    this.serving = ["--servers", "servers.json"];
    await this.start();
  }

  reload() {
    this.process?.kill("SIGHUP");
  }

  async kill() {
    if (this.process?.kill("SIGKILL")) await once(this.process, "exit");
  }

  async remove() {
    await this.kill();
    rmSync(this.folder, { recursive: true });
  }

  /** @param {string} path under `/admin/` @param {object} [body] makes it a POST */
  async admin(path, body) {
    const headers = { Authorization: `Bearer ${tokenOf("ada")}`, "Content-Type": "application/json" };
    const response = await fetch(`http://${this.address}/admin/${path}`, {
      headers,
      method: body ? "POST" : "GET",
      body: JSON.stringify(body),
    });
    if (!response.ok) throw new Error(`${path}: ${await response.text()}`);
    return response.json();
  }

  /** @param {string} caller */
  async connect(caller) {
    const headers = new Headers({
      Authorization: `Bearer ${tokenOf(caller)}`,
      "Content-Type": "application/json",
      Accept: "application/json",
    });
    let requests = 0;
    /** `params` is JSON text, since JavaScript cannot hold every number. @param {string} method @param {string} params */
    const request = async (method, params) => {
      const body = `{"jsonrpc": "2.0", "id": ${++requests}, "method": "${method}", "params": ${params}}`;
      const response = await fetch(`http://${this.address}/mcp`, { method: "POST", headers, body });
      const session = response.headers.get("mcp-session-id");
      if (session) headers.set("mcp-session-id", session);
      return `${response.status} ${await response.text()}`;
    };
    const opening = await request("initialize", '{"protocolVersion": "2025-11-25", "capabilities": {}}');
    /** @param {string} tool @param {object | string} given */
    const call = (tool, given) =>
      request(
        "tools/call",
        `{"name": ${JSON.stringify(tool)}, "arguments": ${typeof given === "string" ? given : JSON.stringify(given)}}`,
      );
    return { opening, request, call };
  }
}
