"""Other people's tools, given only docs/openapi.json, against the reference server. Run by ci/contract."""

import os
import subprocess
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import httpx
import pytest
from admin_api import AuthenticatedClient, models
from admin_api.api.default import (
    drain_session,
    get_authority,
    get_health,
    get_metrics,
    get_session_trust,
    list_budgets,
    list_child_receipts,
    list_revocations,
    list_sessions,
    list_tool_receipts,
    revoke_capability,
    revoke_session,
    rotate_authority,
    shut_down_session,
)

ROOT = Path(__file__).parents[2]
ADMIN_TOKEN = "admin-token-of-the-test"
MCP_TOKEN = "mcp-token-of-the-test"


@dataclass
class Edge:
    url: str
    session: str


def open_session_and_call(url: str) -> str:
    headers = {"authorization": f"Bearer {MCP_TOKEN}", "accept": "application/json, text/event-stream"}
    with httpx.Client(base_url=url, headers=headers, trust_env=False, timeout=60) as client:

        def post(**message: object) -> httpx.Response:
            return client.post("/mcp", json={"jsonrpc": "2.0", **message}).raise_for_status()

        hello = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}
        session: str = post(id=1, method="initialize", params=hello).headers["mcp-session-id"]
        client.headers["mcp-session-id"] = session
        post(method="notifications/initialized")
        post(id=2, method="tools/call", params={"name": "echo", "arguments": {"message": "hi"}})
        return session


@pytest.fixture
def edge(tmp_path: Path) -> Iterator[Edge]:
    """An edge with every store, and one session that has made a call."""
    chio, log = Path(os.environ["CHIO"]), tmp_path / "log"
    command: list[str | Path] = [chio, "mcp", "serve-http", "--listen", "127.0.0.1:0", "--server-id", "contract"]
    command += ["--policy", ROOT / "fixtures/policies/standard.yaml", "--state-dir", tmp_path / "state"]
    command += ["--", chio.with_name("chio-conformance"), "mock-child"]
    tokens = {"CHIO_ADMIN_TOKEN": ADMIN_TOKEN, "CHIO_AUTH_TOKEN": MCP_TOKEN}
    with log.open("w") as output, subprocess.Popen(command, env=tokens, stdout=output, stderr=output) as process:
        try:
            deadline = time.monotonic() + 60
            while "/mcp" not in (ready := log.read_text().partition("listening on ")[2]):
                assert process.poll() is None and time.monotonic() < deadline, log.read_text()
                time.sleep(0.05)
            url = ready.partition("/mcp")[0]
            yield Edge(url, open_session_and_call(url))
        finally:
            process.terminate()


def test_a_generated_client_works_every_operation(edge: Edge) -> None:
    settings = {"trust_env": False}
    client = AuthenticatedClient(edge.url, token=ADMIN_TOKEN, raise_on_unexpected_status=True, httpx_args=settings)

    health = get_health.sync(client=client)
    assert isinstance(health, models.Health) and health.sessions.active_count == 1
    rotation, authority = rotate_authority.sync(client=client), get_authority.sync(client=client)
    assert isinstance(rotation, models.Rotation) and isinstance(authority, models.Authority)
    assert health.authority.public_key != rotation.public_key == authority.public_key

    tools = list_tool_receipts.sync(client=client, tool_name="echo", limit=1)
    assert isinstance(tools, models.ToolReceiptPage) and tools.receipts[0].decision.verdict.value == "allow"
    children = list_child_receipts.sync(client=client, operation_kind="list_roots")
    assert isinstance(children, models.ChildReceiptPage) and children.filters.operation_kind == "list_roots"
    capability = tools.receipts[0].capability_id
    budgets = list_budgets.sync(client=client, capability_id=capability)
    assert isinstance(budgets, models.BudgetPage) and budgets.usages[0].invocation_count == 1

    revoked = revoke_capability.sync(client=client, body=models.RevokeRequest(capability))
    assert isinstance(revoked, models.RevokeResult) and revoked.newly_revoked
    revocations = list_revocations.sync(client=client, capability_id=capability)
    assert isinstance(revocations, models.RevocationPage) and revocations.revoked is True
    trust = get_session_trust.sync(edge.session, client=client)
    assert isinstance(trust, models.Trust) and sum(each.revoked for each in trust.capabilities) == 1
    rest = revoke_session.sync(edge.session, client=client)
    assert isinstance(rest, models.RevokedTrust) and rest.newly_revoked_count == len(trust.capabilities) - 1

    drained = drain_session.sync(edge.session, client=client)
    assert isinstance(drained, models.Drained) and drained.lifecycle.drain_deadline_at is not None
    assert isinstance(shut_down_session.sync(edge.session, client=client), models.ShutDown)
    sessions = list_sessions.sync(client=client)
    assert isinstance(sessions, models.SessionList) and sessions.terminal_sessions[0].session_id == edge.session
    assert "# TYPE" in str(get_metrics.sync(client=client))

    assert drain_session.sync_detailed("nobody", client=client).status_code == 404
    stranger = AuthenticatedClient(edge.url, token=MCP_TOKEN, httpx_args=settings)
    assert get_health.sync_detailed(client=stranger).status_code == 401


@pytest.mark.parametrize("with_a_real_session", [False, True])
def test_schemathesis_finds_nothing(edge: Edge, tmp_path: Path, with_a_real_session: bool) -> None:
    command: list[str | Path] = ["schemathesis", "run", ROOT / "docs/openapi.json", "--url", edge.url]
    command += ["--header", f"Authorization: Bearer {ADMIN_TOKEN}", "--checks", "all", "--seed", "1"]
    command += ["--max-examples", "20", "--request-timeout", "60", "--suppress-health-check", "too_slow"]
    if with_a_real_session:
        (tmp_path / "schemathesis.toml").write_text(f'[parameters]\n"path.session_id" = "{edge.session}"\n')
        command += ["--include-path-regex", "session_id", "--mode", "positive"]
    subprocess.run(command, cwd=tmp_path, env={**os.environ, "no_proxy": "*"}, check=True)
