"""The processes of an interoperability test: an edge on an official server, and an official client."""

import json
import os
import re
import select
import subprocess
import sys
import time
import urllib.request
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self, TypedDict, TypeVar, cast

HERE = Path(__file__).parent
PACKAGES = Path(os.environ["INTEROP_PACKAGES"])
MCP_TOKEN, ADMIN_TOKEN = "interop-mcp-token", "interop-admin-token"
STATIC_TOKEN = ["--auth-token", MCP_TOKEN]
PATIENCE_SECONDS = 60
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))

PYTHON = [sys.executable, str(HERE / "client.py")]
TYPESCRIPT_1 = ["node", str(PACKAGES / "client.mjs"), "1"]
TYPESCRIPT_2 = ["node", str(PACKAGES / "client.mjs"), "2"]

Found = TypeVar("Found")


class Result(TypedDict):
    isError: bool
    text: str
    progress: list[float]


def eventually(what: str, probe: Callable[[], Found | None], seconds: int = PATIENCE_SECONDS) -> Found:
    deadline = time.monotonic() + seconds
    while not (found := probe()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {seconds} s for {what}")
        time.sleep(0.05)
    return found


def environment(**variables: str) -> dict[str, str]:
    return {"PATH": os.environ["PATH"], **variables}


def official_server(name: str) -> str:
    return str(PACKAGES / f"node_modules/@modelcontextprotocol/server-{name}/dist/index.js")


class Edge:
    def __init__(
        self, folder: Path, words: Sequence[str | Path], listen: str = "127.0.0.1:0", **variables: str
    ) -> None:
        self.log = folder / "edge.log"
        command = [os.environ["CHIO"], "mcp", "serve-http", "--listen", listen, "--state-dir", str(folder / "state")]
        variables = environment(CHIO_ADMIN_TOKEN=ADMIN_TOKEN, HOME=str(folder), **variables)
        with self.log.open("w") as log:
            self.process = subprocess.Popen([*command, *words], env=variables, stderr=log)

    @classmethod
    def on_official_server(
        cls, folder: Path, name: str, argument: str | Path, flags: Sequence[str], listen: str = "127.0.0.1:0"
    ) -> Self:
        words = [*flags, "--policy", str(HERE / "policy.yaml"), "--server-id", name]
        return cls(folder, [*words, "--", "node", official_server(name), argument], listen)

    @classmethod
    def on_servers(cls, folder: Path, servers: Mapping[str, object], *flags: str) -> Self:
        (folder / "servers.json").write_text(json.dumps({"mcpServers": servers}))
        return cls(folder, [*STATIC_TOKEN, "--servers", folder / "servers.json", *flags])

    def url(self) -> str:
        def ready_line() -> re.Match[str] | None:
            if self.process.poll() is not None:
                raise RuntimeError(f"the edge exited:\n{self.log.read_text()}")
            return re.search(r"listening on (http://\S+)/mcp", self.log.read_text())

        return eventually("the ready line", ready_line)[1]

    def admin(self, path: str, method: str = "GET") -> dict[str, Any]:
        headers = {"Authorization": f"Bearer {ADMIN_TOKEN}"}
        request = urllib.request.Request(f"{self.url()}/admin/{path}", method=method, headers=headers)
        with DIRECT.open(request, timeout=PATIENCE_SECONDS) as response:
            return dict(json.load(response))

    def stop(self) -> None:
        self.process.terminate()
        try:
            self.process.wait(PATIENCE_SECONDS)
        finally:
            self.process.kill()


class Client:
    def __init__(
        self, program: Sequence[str], edge: Edge, root: Path, path: str = "/mcp", mode: str = "auto", **variables: str
    ) -> None:
        self.process = subprocess.Popen(
            [*program, f"{edge.url()}{path}", root.as_uri(), mode],
            env=environment(**variables or {"MCP_TOKEN": MCP_TOKEN}),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        assert self.process.stdin and self.process.stdout
        self.input, self.output = self.process.stdin, self.process.stdout

    def answer(self) -> dict[str, Any]:
        readable, _, _ = select.select([self.output], [], [], PATIENCE_SECONDS)
        if not readable or not (line := self.output.readline()):
            raise RuntimeError("the client gave no answer")
        return dict(json.loads(line))

    def ask(self, command: object) -> dict[str, Any]:
        print(json.dumps(command), file=self.input, flush=True)
        return self.answer()

    def tools(self) -> list[str]:
        return list(self.ask({})["tools"])

    def call(self, name: str, **arguments: object) -> Result:
        return cast(Result, self.ask({"name": name, "arguments": arguments}))

    def leave(self) -> int:
        """Ends the session as the client does by itself, and returns its exit status."""
        self.input.close()
        return self.process.wait(PATIENCE_SECONDS)

    def stop(self) -> None:
        with self.process:
            self.process.kill()
