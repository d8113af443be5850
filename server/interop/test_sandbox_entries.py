"""The sandbox entries of `docs/server/servers-file.md`, with real `npx`, `uvx` and Python. Run by `ci/interop`."""

import functools
import http.server
import json
import os
import re
import shutil
import sys
import tarfile
import tempfile
import threading
import unittest
import urllib.error
import urllib.request
import zipfile
from pathlib import Path

from processes import DIRECT, HERE, MCP_TOKEN, PATIENCE_SECONDS, STATIC_TOKEN, Edge

SERVER = HERE / "pool_server.py"
WHEEL = "small-1-py3-none-any.whl"
STARTED = "It has started."
NODE_SERVER = """#!/usr/bin/env node
const result = { protocolVersion: "2025-11-25", capabilities: {}, instructions: "It has started." };
require("readline").createInterface({ input: process.stdin }).on("line", (line) => {
  const { id } = JSON.parse(line);
  if (id) console.log(JSON.stringify({ jsonrpc: "2.0", id, result }));
});
"""


def pack(folder: Path) -> None:
    (folder / "package.json").write_text(json.dumps({"name": "small", "version": "1.0.0", "bin": "server.js"}))
    (folder / "server.js").write_text(NODE_SERVER)
    with tarfile.open(folder / "small.tgz", "w:gz") as package:
        package.add(folder / "package.json", "package/package.json")
        package.add(folder / "server.js", "package/server.js")
    with zipfile.ZipFile(folder / WHEEL, "w") as wheel:
        wheel.write(SERVER, "small.py")
        for name, text in {
            "METADATA": "Metadata-Version: 2.1\nName: small\nVersion: 1\n",
            "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
            "entry_points.txt": "[console_scripts]\nsmall = small:main\n",
            "RECORD": "",
        }.items():
            wheel.writestr(f"small-1.dist-info/{name}", text)


class Quiet(http.server.SimpleHTTPRequestHandler):
    def log_message(self, format: str, *args: object) -> None:
        pass


class DocumentedEntries(unittest.TestCase):
    def setUp(self) -> None:
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory())).resolve()
        pack(self.folder)
        handler = functools.partial(Quiet, directory=str(self.folder))
        registry = self.enterContext(http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler))
        threading.Thread(target=registry.serve_forever).start()
        self.addCleanup(registry.shutdown)
        url = f"http://127.0.0.1:{registry.server_port}"

        section = (HERE / "../../docs/server/servers-file.md").read_text().split("## The sandbox")[1]
        [self.entries] = re.findall(r"```yaml\n(.*?)```", section, re.DOTALL)
        [caches] = re.findall(r"mkdir -p cache/\{(.*?)\}", section)
        for name in caches.split(","):
            (self.folder / "cache" / name).mkdir(parents=True)
        # The user's own settings and Pythons exist, and stay closed.
        (self.folder / ".npmrc").write_text("fund=false")
        (self.folder / ".local/share/uv/python").mkdir(parents=True)
        shutil.copy(SERVER, self.folder / "server.py")
        (self.folder / "open.yaml").write_text('{hushspec: "0.1.0", rules: {}}')
        # Only what is run changes: the packages come from loopback.
        self.change('"@modelcontextprotocol/server-memory"', f'"--registry={url}", "{url}/small.tgz"')
        self.change("mcp-server-time", f'--from, "{url}/{WHEEL}", small')
        self.change(r"server\.py(?=\]\n +sandbox)", "server.py, fork, spawn")
        self.change(r"server\.py(?=\]\n +env)", "server.py, forkserver")
        self.change("    command:", "    access: [{policy: open.yaml}]\n    command:")

    def change(self, pattern: str, replacement: str) -> None:
        self.entries, count = re.subn(pattern, replacement, self.entries)
        self.assertTrue(count, pattern)

    def start(self, *names: str) -> list[str]:
        """Each server's reply to `initialize`."""
        (self.folder / "servers.yaml").write_text(self.entries)
        path = f"{Path(sys.prefix) / 'bin'}:{os.environ['PATH']}"
        edge = Edge(self.folder, [*STATIC_TOKEN, "--servers", self.folder / "servers.yaml"], PATH=path)
        self.addCleanup(edge.stop)
        params = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "a", "version": "1"}}
        body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": params}).encode()
        headers = {
            "Authorization": f"Bearer {MCP_TOKEN}",
            "Content-Type": "application/json",
            "Accept": "application/json, text/event-stream",
        }

        def reply(name: str) -> str:
            request = urllib.request.Request(f"{edge.url()}/mcp/{name}", body, headers)
            try:
                response = DIRECT.open(request, timeout=2 * PATIENCE_SECONDS)
            except urllib.error.HTTPError as refusal:
                response = refusal
            with response:
                return str(response.read().decode())

        return [reply(name) for name in names]

    def test_each_starts(self) -> None:
        for reply in self.start(*re.findall(r"^  (\w+):", self.entries, re.MULTILINE)):
            self.assertIn(STARTED, reply, (self.folder / "edge.log").read_text())

    def test_each_says_what_to_list_in_an_empty_sandbox(self) -> None:
        self.change(r" +env: .*\n", "")
        self.change(r"sandbox: \{write: \[/dev/shm, .*", "sandbox:  {write: [/dev/shm]}")
        self.change(r"sandbox: \{.*", "sandbox: {}")
        npx, uvx, pool, forkserver = self.start("npx", "uvx", "pool", "forkserver")
        self.assertRegex(npx, rf"sandboxed, and was denied .{self.folder}/\.npm.*npm_config_cache.*Ignore its advice")
        self.assertNotIn("chown", npx)
        self.assertRegex(uvx, rf"sandboxed, and was denied .{self.folder}/\.cache/uv.*UV_CACHE_DIR.*UV_TOOL_DIR")
        self.assertRegex(pool, "sandboxed.*list /dev/shm")
        self.assertRegex(forkserver, "sandboxed.*network: true")
