// A real edge with named callers and operators, and an MCP client for it.
import { spawn } from "node:child_process";
import { generateKeyPairSync, sign } from "node:crypto";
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

/** Runs `chio` until it listens. @param {string[]} flags @param {string} cwd @param {Record<string, string>} env */
async function launch(flags, cwd, env) {
  const started = spawn(process.env.CHIO ?? "chio", flags, { cwd, env });
  let [log, address] = ["", ""];
  for await (const line of createInterface({ input: started.stderr })) {
    log += `${line}\n`;
    address = line.match(/listening on http:\/\/([^/\s]+)/)?.[1] ?? "";
    if (address) break;
  }
  started.stderr.resume();
  if (!address) throw new Error(`chio did not start:\n${log}`);
  return { process: started, address };
}

/** @param {import("node:child_process").ChildProcess} [running] */
export async function kill(running) {
  if (running?.kill("SIGKILL")) await once(running, "exit");
}

export class Edge {
  folder = mkdtempSync(join(tmpdir(), "chio-console-"));
  address = "127.0.0.1:0";
  serving = ["--policy", "policy.yaml", "--", ...CHILD];
  /** @type {import("node:child_process").ChildProcess | undefined} */
  process;
  stores = ["--state-dir", "state"];
  /** @type {string[]} */
  flags = [];
  /** @type {Record<string, string>} */
  env = {};
  /** @type {Awaited<ReturnType<typeof launch>> | undefined} */
  plane;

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
    const flags = `mcp serve-http --listen ${this.address} --server-id files --auth-tokens-file callers
      --admin-tokens-file operators --approval-timeout 600 --mcp-rate-limit 0`;
    const all = [...flags.split(/\s+/), ...this.stores, ...this.flags, ...this.serving];
    ({ process: this.process, address: this.address } = await launch(all, this.folder, this.env));
  }

  /** Starts a control plane, and restarts this edge as a new member of its fleet. */
  async joinNewFleet() {
    const flags = "trust serve --listen 127.0.0.1:0 --state-dir plane".split(" ");
    this.plane = await launch(flags, this.folder, { CHIO_SERVICE_TOKEN: tokenOf("service") });
    await this.join(this.plane.address);
  }

  /** @param {string} plane its address */
  async join(plane) {
    await this.kill();
    this.stores = ["--state-dir", "member", "--control-url", `http://${plane}`];
    this.env = { CHIO_CONTROL_TOKEN: tokenOf("service") };
    await this.start();
  }

  /** Restarts the edge so that it takes this issuer's JWTs. It gives a function that signs one. @param {string} issuer */
  async trustIssuer(issuer) {
    await this.kill();
    const { publicKey, privateKey } = generateKeyPairSync("ed25519");
    const key = Buffer.from(publicKey.export({ format: "jwk" }).x ?? "", "base64url").toString("hex");
    this.flags = ["--auth-jwt-public-key", key, "--auth-jwt-issuer", issuer, "--auth-jwt-audience", "edge"];
    await this.start();
    return (/** @type {string} */ sub) => {
      const parts = [
        { alg: "EdDSA", typ: "JWT" },
        { iss: issuer, aud: "edge", sub, exp: Math.floor(Date.now() / 1000) + 3600 },
      ];
      const signed = parts.map((part) => Buffer.from(JSON.stringify(part)).toString("base64url")).join(".");
      return `${signed}.${sign(null, Buffer.from(signed), privateKey).toString("base64url")}`;
    };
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
    await kill(this.process);
  }

  async remove() {
    await this.kill();
    await kill(this.plane?.process);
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
  async connect(caller, token = tokenOf(caller)) {
    const headers = new Headers({
      Authorization: `Bearer ${token}`,
      "Content-Type": "application/json",
      Accept: "application/json",
    });
    let requests = 0;
    const hangUp = new AbortController();
    /** `params` is JSON text, since JavaScript cannot hold every number. @param {string} method @param {string} params */
    const request = async (method, params) => {
      const body = `{"jsonrpc": "2.0", "id": ${++requests}, "method": "${method}", "params": ${params}}`;
      const response = await fetch(`http://${this.address}/mcp`, {
        method: "POST",
        headers,
        body,
        signal: hangUp.signal,
      });
      const session = response.headers.get("mcp-session-id");
      if (session) headers.set("mcp-session-id", session);
      return `${response.status} ${await response.text()}`;
    };
    const opening = await request(
      "initialize",
      '{"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "editor", "version": "1"}}',
    );
    /** @param {string} tool @param {object | string} given */
    const call = (tool, given) =>
      request(
        "tools/call",
        `{"name": ${JSON.stringify(tool)}, "arguments": ${typeof given === "string" ? given : JSON.stringify(given)}}`,
      );
    return { opening, request, call, session: headers.get("mcp-session-id") ?? "", hangUp: () => hangUp.abort() };
  }
}
