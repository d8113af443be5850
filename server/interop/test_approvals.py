"""An approval outlives each official client's own timeout. Run by `ci/interop`."""

import tempfile
import unittest
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from processes import PYTHON, STATIC_TOKEN, TYPESCRIPT_1, TYPESCRIPT_2, Client, Edge, eventually, official_server

POLICY = "hushspec: '0.1.0'\nrules: {tool_access: {require_confirmation: [echo]}}\n"
CLIENTS = [
    (TYPESCRIPT_1, "legacy"),
    (TYPESCRIPT_2, "legacy"),
    (TYPESCRIPT_2, "auto"),
    (PYTHON, "legacy"),
    (PYTHON, "auto"),
]


class Approvals(unittest.TestCase):
    def test_a_retry_runs_once_if_its_call_was_approved_after_the_client_gave_up(self) -> None:
        """The clients wait side by side, since the TypeScript ones take their default of 60 seconds."""
        folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        (folder / "policy.yaml").write_text(POLICY)
        flags = [*STATIC_TOKEN, "--sessionless", "--approval-timeout", "300", "--server-id", "everything"]
        command = ["node", official_server("everything"), "stdio"]
        edge = Edge(folder, [*flags, "--policy", folder / "policy.yaml", "--", *command])
        self.addCleanup(edge.stop)
        with ThreadPoolExecutor(len(CLIENTS)) as pool:
            list(pool.map(lambda number: self.give_up_and_retry(edge, folder, number), range(len(CLIENTS))))
        self.assertEqual(edge.admin("receipts/tools?decision=allow")["count"], len(CLIENTS))

    def give_up_and_retry(self, edge: Edge, folder: Path, number: int) -> None:
        program, mode = CLIENTS[number]
        client = Client(program, edge, folder, mode=mode)
        self.addCleanup(client.stop)
        client.answer()
        arguments = {"message": f"from client {number}"}

        def held(*, is_gone: bool) -> dict[str, Any] | None:
            listed = edge.admin("ext/approvals")["approvals"]
            return next((it for it in listed if it["arguments"] == arguments and it["clientGone"] == is_gone), None)

        client.ask({"start": {"name": "echo", "arguments": arguments}})
        first = eventually("the held call", lambda: held(is_gone=False))
        if program == PYTHON:
            # It has no timeout of its own, so a caller's deadline cancels the call.
            client.ask({"cancel": True})
        left = eventually("the client to give up", lambda: held(is_gone=True), seconds=120)
        self.assertEqual(left["id"], first["id"])
        edge.admin(f"ext/approvals/{left['id']}/approve", "POST")
        self.assertEqual(client.call("echo", **arguments)["text"], f"Echo: from client {number}")
