"""alerts.py CHIO: a real Prometheus, with the files of `deploy/`, watches edges that each have one trouble."""

import json
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from pathlib import Path

from rig import MAX_SESSIONS, Mode, Rig
from wire import Client, Failure, Patience, Peer, Unserved, settle, token_of

DEPLOY = Path(__file__).parents[2] / "deploy"
RULE_TESTS = Path(__file__).with_name("alerts.test.yml")
# No rig holds calls for approval, or exports traces.
ONLY_IN_RULE_TESTS = {"ChioWebhookFailing", "ChioSpansLost"}


def client(rig: Rig, name: str = "ada") -> Client:
    return Client(Peer(rig.edge.address, name), next(iter(rig.paths())))


def call(caller: Client, tool: str = "echo") -> None:
    with suppress(Unserved):
        caller.call(tool, "mark")


def nothing(_rig: Rig, _undo: ExitStack) -> None:
    pass


def dead_edge(rig: Rig, _undo: ExitStack) -> None:
    rig.edge.end()


def full_disk(rig: Rig, undo: ExitStack) -> None:
    undo.enter_context(rig.edge.full_disk())


def dead_plane(rig: Rig, _undo: ExitStack) -> None:
    assert rig.plane
    rig.plane.end()


def crashing_child(rig: Rig, _undo: ExitStack) -> None:
    for _ in range(4):
        call(client(rig), "crash")


def failing_calls(rig: Rig, _undo: ExitStack) -> None:
    """At the server that the regular caller does not use."""
    with closing(Client(Peer(rig.edge.address, "ada"), "/mcp/shared")) as caller:
        for _ in range(8):
            with suppress(Unserved):
                caller.call("echo", "mark", fails=True)


def missing_command(rig: Rig, _undo: ExitStack) -> None:
    servers = json.loads((rig.folder / "servers.json").read_text())
    servers["servers"]["shared"]["command"] = str(rig.folder / "gone")
    rig.replace("servers.json", json.dumps(servers))
    rig.edge.process.send_signal(signal.SIGHUP)


def changed_tools(rig: Rig, _undo: ExitStack) -> None:
    def description() -> str:
        with closing(client(rig)) as caller:
            caller.open()
            page = caller.peer.receive(caller.send("tools/list", {})).json()
        return str(page["result"]["tools"][0]["description"])

    first = description()
    servers = json.loads((rig.folder / "servers.json").read_text())
    servers["servers"]["own"]["args"].append("Another description.")
    rig.replace("servers.json", json.dumps(servers))
    rig.edge.process.send_signal(signal.SIGHUP)
    settle(lambda: "the tools are as before" if description() == first else None)


def broken_policy(rig: Rig, _undo: ExitStack) -> None:
    rig.replace("policy.yaml", "hushspec: [")
    rig.edge.process.send_signal(signal.SIGHUP)


def too_many_sessions(rig: Rig, _undo: ExitStack) -> None:
    for _ in range(MAX_SESSIONS):
        call(client(rig, "greedy"))


@dataclass
class Case:
    mode: Mode
    trouble: Callable[[Rig, ExitStack], None]
    alerts: set[str]
    # Who calls again and again, beside a caller whose session is older than the trouble.
    newcomer: str | None = None


CASES = {
    "a healthy edge": Case(Mode.FORWARDED, nothing, set()),
    "a dead edge": Case(Mode.OWN, dead_edge, {"ChioEdgeDown"}),
    "a full disk": Case(Mode.OWN, full_disk, {"ChioStoreFailing", "ChioReceiptsUnconfirmed"}),
    "a dead plane": Case(Mode.FORWARDED, dead_plane, {"ChioPlaneFailing", "ChioReceiptsUnconfirmed"}),
    "a crashing child": Case(Mode.OWN, crashing_child, {"ChioChildCrashing"}),
    "failing calls": Case(Mode.SERVERS, failing_calls, {"ChioCallsFailing"}),
    "a missing command": Case(Mode.SERVERS, missing_command, {"ChioServerCannotStart"}),
    "changed tools": Case(Mode.SERVERS, changed_tools, {"ChioToolChanged"}),
    "a broken policy": Case(Mode.OWN, broken_policy, {"ChioReloadFailed"}),
    "too many sessions": Case(Mode.SHARED, too_many_sessions, {"ChioEdgeFull"}, newcomer="greedy"),
    "a wrong token": Case(Mode.OWN, nothing, {"ChioTokensRefused"}, newcomer="stranger"),
}


class Prometheus:
    """Only the targets, which have no TLS, and the intervals differ from `deploy/`."""

    def __init__(self, folder: Path, targets: list[str]) -> None:
        settings = (DEPLOY / "prometheus.yml").read_text().replace('["127.0.0.1:8932"]', json.dumps(targets))
        settings = re.sub(r"(?m)^ *(scheme|tls_config): .*\n", "", settings)
        (folder / "prometheus.yml").write_text(settings.replace("_interval: 15s", "_interval: 2s"))
        (folder / "chio-read-token").write_text(token_of("reader"))
        shutil.copy(DEPLOY / "alerts.yml", folder)
        self.log = folder / "prometheus.log"
        words = ["--config.file=prometheus.yml", "--storage.tsdb.path=data", "--web.listen-address=127.0.0.1:0"]
        with self.log.open("w") as log:
            self.process = subprocess.Popen(["prometheus", *words], cwd=folder, stderr=log)

    def query(self, expression: str) -> list[dict[str, str]]:
        """The labels of each series. There are none until it has started."""
        log = self.log.read_text()
        if self.process.poll() is not None:
            raise Failure(f"Prometheus exited:\n{log}")
        port = re.search(r'msg="Listening on".* address=127.0.0.1:(\d+)', log)
        if not port or "Server is ready" not in log:
            return []
        answer = Peer(("127.0.0.1", int(port[1])), "nobody").ask("GET", f"/api/v1/query?query={expression}")
        return [series["metric"] for series in answer.json()["data"]["result"]]

    def close(self) -> None:
        with self.process:
            self.process.kill()


def main(chio: str, undo: ExitStack) -> None:
    folder = Path(undo.enter_context(tempfile.TemporaryDirectory())).resolve()
    rigs = {name: undo.enter_context(closing(Rig(chio, case.mode, folder / name))) for name, case in CASES.items()}
    names = {"{}:{}".format(*rig.edge.address): name for name, rig in rigs.items()}
    prometheus = undo.enter_context(closing(Prometheus(folder, list(names))))
    regulars = [client(rig) for rig in rigs.values()]
    for regular in regulars:
        regular.call("echo", "mark")
    settle(lambda: None if len(prometheus.query("chio_edge_sessions")) == len(rigs) else "an edge is not scraped")
    for name, case in CASES.items():
        case.trouble(rigs[name], undo)

    def mismatch() -> str:
        time.sleep(0.5)
        for regular in regulars:
            call(regular)
        for name, case in CASES.items():
            if case.newcomer:
                with suppress(Unserved), closing(client(rigs[name], case.newcomer)) as newcomer:
                    call(newcomer)
        firing: dict[str, set[str]] = {name: set() for name in CASES}
        for alert in prometheus.query("ALERTS"):
            name = names[alert["instance"]]
            if alert["alertstate"] == "firing":
                firing[name].add(alert["alertname"])
            if not CASES[name].alerts:
                raise Failure(f"{name} has {alert['alertname']} {alert['alertstate']}")
        return "; ".join(f"{name} fires {firing[name]}" for name, case in CASES.items() if firing[name] != case.alerts)

    Patience.for_a_change = 120
    settle(mismatch)
    for name, case in CASES.items():
        print(f"{name}: {', '.join(sorted(case.alerts)) or 'no alert'}")
    rules = set(re.findall(r"alert: (\w+)", (DEPLOY / "alerts.yml").read_text()))
    if untried := rules.difference(ONLY_IN_RULE_TESTS, *(case.alerts for case in CASES.values())):
        raise Failure(f"no case fires {untried}")
    if untried := rules.difference(re.findall(r'alertname="(\w+)"', RULE_TESTS.read_text())):
        raise Failure(f"{RULE_TESTS.name} does not fire {untried}")


if __name__ == "__main__":
    try:
        with ExitStack() as stack:
            main(sys.argv[1], stack)
    except Failure as failure:
        sys.exit(f"FAILED: {failure}")
