"""The shipped policy lets an agent work on real repositories, through the real file and git servers."""

import json
import re
import shutil
import subprocess
import sys
import tempfile
import unittest
import urllib.request
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import workload
from processes import (
    DIRECT,
    HERE,
    MCP_TOKEN,
    PACKAGES,
    PATIENCE_SECONDS,
    STATIC_TOKEN,
    Edge,
    environment,
    official_server,
)
from workload import Call

CHECKOUT = HERE.parent.parent
MASK = "[REDACTED by chio]"
DENIAL = re.compile(r'guard "[\w-]+" denied the request')
NO_RATE_LIMIT = ["--mcp-rate-limit", "0"]
FILE_SERVER = ["node", official_server("filesystem")]
GIT_SERVER = [sys.executable, "-m", "mcp_server_git"]
# The files that hold a key, a made-up secret for the tests of the guards, or this edge's own tokens.
NOT_ORDINARY = re.compile(
    r"\.(pem|key)$|crates/policy/src/tests/|tests/(edge/secrets|promises/mock)\.rs$|interop/processes\.py$"
)


def git(folder: Path, *words: str) -> str:
    command = ["git", "-c", f"safe.directory={folder.resolve()}", "-C", str(folder), *words]
    return subprocess.run(command, env=environment(), check=True, capture_output=True, text=True).stdout


class Session:
    """A bare client: the official ones would spend most of the test's time on checking schemas."""

    def __init__(self, url: str) -> None:
        self.url = url
        self.headers = {
            "Authorization": f"Bearer {MCP_TOKEN}",
            "Accept": "application/json, text/event-stream",
            "Content-Type": "application/json",
        }
        revision, client = "2025-11-25", {"name": "agent", "version": "1"}
        self.ask("initialize", protocolVersion=revision, capabilities={}, clientInfo=client)
        self.headers["MCP-Protocol-Version"] = revision
        self.post({"method": "notifications/initialized"})

    def post(self, message: dict[str, object]) -> str:
        request = urllib.request.Request(self.url, json.dumps({"jsonrpc": "2.0", **message}).encode(), self.headers)
        with DIRECT.open(request, timeout=PATIENCE_SECONDS) as response:
            if session := response.headers["MCP-Session-Id"]:
                self.headers["MCP-Session-Id"] = session
            return str(response.read().decode())

    def ask(self, method: str, **params: object) -> dict[str, Any]:
        body = self.post({"id": 1, "method": method, "params": params})
        *_, last = re.findall(r"^(?:data: ?)?(\{.*)", body, re.MULTILINE)
        return dict(json.loads(last)["result"])


class CodingAgent(unittest.TestCase):
    def setUp(self) -> None:
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory())).resolve()
        self.project, self.policy = self.folder / "project", self.folder / "policy.yaml"
        shipped = (CHECKOUT / "policies/coding-agent.yaml").read_text()
        self.policy.write_text(shipped.replace("/workspace", str(self.project)))

    def copy(self, source: Path, names: Iterable[str]) -> dict[str, str]:
        """Makes the project a repository of these files, and returns its ordinary texts."""
        texts = {}
        for name in sorted(name for name in names if (source / name).is_file()):
            (self.project / name).parent.mkdir(parents=True, exist_ok=True)
            text = Path(shutil.copy(source / name, self.project / name)).read_bytes().decode(errors="replace")
            if "\ufffd" not in text and not NOT_ORDINARY.search(name):
                texts[name] = text
        git(self.project, "init", "--initial-branch=main")
        git(self.project, "config", "user.name", "Test")
        git(self.project, "config", "user.email", "test@example.com")
        git(self.project, "add", ".")
        git(self.project, "commit", "--message=Start")
        workload.plant(self.project)
        return texts

    def this_project(self) -> dict[str, str]:
        return self.copy(CHECKOUT, git(CHECKOUT, "ls-files", "-z").split("\0"))

    def identity_provider(self) -> dict[str, str]:
        source = PACKAGES / "node_modules/oidc-provider"
        return self.copy(source, (str(path.relative_to(source)) for path in source.rglob("*")))

    def plain_edge(self, name: str, command: list[str], *flags: str) -> Session:
        """As in the README, the edge runs in another folder than the project."""
        (self.folder / name).mkdir()
        edge = Edge(
            self.folder / name,
            [*STATIC_TOKEN, *NO_RATE_LIMIT, *flags, "--policy", self.policy, "--server-id", name, "--", *command],
        )
        self.addCleanup(edge.stop)
        return Session(f"{edge.url()}/mcp")

    def on_plain_edges(self, texts: dict[str, str]) -> None:
        files = self.plain_edge("files", [*FILE_SERVER, str(self.project)])
        repository = self.plain_edge("git", [*GIT_SERVER, "--repository", str(self.project)])
        self.work(texts, files, repository, [str(self.project)])

    def under_a_servers_file(self, texts: dict[str, str]) -> None:
        common = {"cwd": str(self.project), "access": [{"policy": str(self.policy)}]}
        commands = {"files": [*FILE_SERVER, "."], "git": GIT_SERVER}
        servers = {name: {"command": words[0], "args": words[1:], **common} for name, words in commands.items()}
        edge = Edge.on_servers(self.folder, servers, *NO_RATE_LIMIT)
        self.addCleanup(edge.stop)
        files, repository = (Session(f"{edge.url()}/mcp/{name}") for name in servers)
        self.work(texts, files, repository, [".", "../project/"])

    def work(self, texts: dict[str, str], files: Session, repository: Session, repo_paths: list[str]) -> None:
        def send(call: Call) -> tuple[bool, str]:
            session = repository if call.tool.startswith("git_") else files
            result = session.ask("tools/call", name=call.tool, arguments=call.arguments)
            return result.get("isError", False), "".join(part.get("text", "") for part in result["content"])

        ordinary = [
            *workload.reads_and_writes(self.project, texts),
            *workload.file_calls(self.project, list(texts)),
            *workload.git_calls(self.project, repo_paths),
        ]
        wrong = []
        for call in ordinary:
            is_error, text = send(call)
            if is_error or (MASK in text if call.answer is None else text != call.answer):
                wrong.append(f"{call.tool} {call.arguments!s:.100}: {text[:200] if is_error else 'masked'}")
        for call in workload.forbidden_calls(self.project):
            if not DENIAL.search(send(call)[1]):
                wrong.append(f"{call.tool} {call.arguments!s:.200}: no guard denied it")
        if wrong:
            self.fail("\n".join(wrong))

        listed = {tool["name"] for session in (files, repository) for tool in session.ask("tools/list")["tools"]}
        self.assertEqual(listed, {call.tool for call in ordinary})
        _, leak = send(workload.call("read_text_file", path="leak.txt"))
        self.assertEqual(leak.count(MASK), len(workload.SECRETS))
        self.assertRegex(send(workload.call("write_file", path="leak.txt", content=leak))[1], DENIAL)

    def test_this_project_on_plain_edges(self) -> None:
        self.on_plain_edges(self.this_project())

    def test_this_project_under_a_servers_file(self) -> None:
        self.under_a_servers_file(self.this_project())

    def test_an_identity_provider_on_plain_edges(self) -> None:
        self.on_plain_edges(self.identity_provider())

    def test_an_identity_provider_under_a_servers_file(self) -> None:
        self.under_a_servers_file(self.identity_provider())

    def test_a_relative_path_is_denied_if_it_may_start_in_a_clients_root(self) -> None:
        self.project.mkdir()
        files = self.plain_edge("files", [*FILE_SERVER, str(self.project)], "--allow-client-roots")
        result = files.ask("tools/call", name="list_directory", arguments={"path": "."})
        self.assertIn("give an absolute path", result["content"][0]["text"])
