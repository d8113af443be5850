"""The processes of an interoperability test: an edge on an official server, and an official client."""

import json
import os
import re
import select
import subprocess
import time
import urllib.request
from pathlib import Path

HERE = Path(__file__).parent
PACKAGES = Path(os.environ["INTEROP_PACKAGES"])
MCP_TOKEN, ADMIN_TOKEN = "interop-mcp-token", "interop-admin-token"
PATIENCE_SECONDS = 60

PYTHON = [PACKAGES / "python/bin/python", HERE / "client.py"]
TYPESCRIPT_1 = ["node", PACKAGES / "client.mjs", "1"]
TYPESCRIPT_2 = ["node", PACKAGES / "client.mjs", "2"]


def eventually(what, probe):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (found := probe()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {PATIENCE_SECONDS} s for {what}")
        time.sleep(0.05)
    return found


def environment(**variables):
    return {"PATH": os.environ["PATH"], **variables}


class Edge:
    def __init__(self, folder, server, arguments, flags=(), auth=("--auth-token", MCP_TOKEN), listen="127.0.0.1:0"):
        self.log = folder / "edge.log"
        script = PACKAGES / f"node_modules/@modelcontextprotocol/server-{server}/dist/index.js"
        command = [os.environ["CHIO"], "mcp", "serve-http", "--listen", listen, *flags, *auth]
        command += ["--policy", HERE / "policy.yaml", "--server-id", server, "--state-dir", folder / "state"]
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                [*command, "--", "node", script, *arguments],
                env=environment(CHIO_ADMIN_TOKEN=ADMIN_TOKEN),
                stderr=log,
            )

    def url(self):
        def ready_line():
            if self.process.poll() is not None:
                raise RuntimeError(f"the edge exited:\n{self.log.read_text()}")
            return re.search(r"listening on (http://\S+)/mcp", self.log.read_text())

        return eventually("the ready line", ready_line)[1]

    def admin(self, path, method="GET"):
        headers = {"Authorization": f"Bearer {ADMIN_TOKEN}"}
        request = urllib.request.Request(f"{self.url()}/admin/{path}", method=method, headers=headers)
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(request, timeout=PATIENCE_SECONDS) as response:
            return json.load(response)

    def stop(self):
        self.process.terminate()
        try:
            self.process.wait(PATIENCE_SECONDS)
        finally:
            self.process.kill()


class Client:
    def __init__(self, program, edge, root, path="/mcp", **variables):
        self.process = subprocess.Popen(
            [*program, f"{edge.url()}{path}", root.as_uri()],
            env=environment(**variables or {"MCP_TOKEN": MCP_TOKEN}),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def answer(self):
        readable, _, _ = select.select([self.process.stdout], [], [], PATIENCE_SECONDS)
        if not readable or not (line := self.process.stdout.readline()):
            raise RuntimeError("the client gave no answer")
        return json.loads(line)

    def ask(self, command):
        print(json.dumps(command), file=self.process.stdin, flush=True)
        return self.answer()

    def tools(self):
        return self.ask({})

    def call(self, name, **arguments):
        return self.ask({"name": name, "arguments": arguments})

    def leave(self):
        """Ends the session as the client does by itself, and returns its exit status."""
        self.process.stdin.close()
        return self.process.wait(PATIENCE_SECONDS)

    def stop(self):
        with self.process:
            self.process.kill()
