"""Those who must be served: well-behaved callers, and the operator."""

import itertools
import time
from contextlib import suppress
from random import Random

from levels import CEILING, Levels
from rig import GREEDY, Mode
from scene import Scene
from wire import Client, Failure, Peer, Unserved

ADMIN_READS = ("health", "sessions", "metrics", "ext/status", "receipts/tools?limit=5", "budgets", "authority")


class GoodCaller:
    """One call at a time. Only a fault excuses a refusal, and its session must outlast every fault."""

    def __init__(self, scene: Scene, random: Random, name: str, sessionless: bool) -> None:
        self.scene, self.random, self.name = scene, random, name
        path = random.choice(list(scene.rig.paths()))
        self.client = Client(Peer(scene.rig.edge.address, name), path, sessionless)
        self.may_have_lost_a_session = False

    def run(self) -> None:
        while self.scene.goes_on(self.random.uniform(0, 0.15)):
            self.step()

    def step(self) -> None:
        scene, client, random = self.scene, self.client, self.random
        was_faulty = scene.faults.watch()
        tool = "confirm" if scene.rig.mode is Mode.SERVERS and random.random() < 0.1 else "echo"
        mark = scene.accounts.mark(self.name, tool)
        try:
            if self.may_have_lost_a_session:
                scene.rig.shut_down_sessions(of=f":{self.name}")
                self.may_have_lost_a_session = False
            if random.random() < 0.03:
                client.close()
            client.call(tool, mark, bytes=random.choice([0, 0, 0, 50_000]))
        except Unserved as refusal:
            if not was_faulty():
                raise Failure(f"the good call {mark} was not served: {refusal}") from refusal
            # An `initialize` or a DELETE may have been cut off half way.
            self.may_have_lost_a_session = not (client.session or client.sessionless)
            scene.count("good calls lost to a fault")
        else:
            scene.accounts.answered.add(mark)
            scene.count("good calls served")


def read_admin_route(scene: Scene, route: str) -> None:
    """While a store fails, any status will do."""
    was_faulty, was_dead, began = scene.faults.watch(), scene.deaths.watch(), time.monotonic()
    try:
        reply = scene.rig.operator.ask("GET", f"/admin/{route}")
        if not was_faulty():
            reply.expect(200)
    except Unserved as refusal:
        if not was_dead():
            raise Failure(f"/admin/{route} did not answer: {refusal}") from refusal
    else:
        slowest = scene.slowest_admin_in_a_fault if was_faulty() else scene.slowest_admin
        slowest.note(time.monotonic() - began, route)
        scene.count("admin answers")


def watch_admin_routes(scene: Scene, pause: float = 0.1) -> None:
    routes = itertools.cycle(ADMIN_READS)
    while scene.goes_on(pause):
        read_admin_route(scene, next(routes))


def watch_levels(scene: Scene) -> None:
    while scene.goes_on(1):
        # The edge may be dead just now.
        with suppress(FileNotFoundError, ProcessLookupError):
            scene.peak = scene.peak.highest(Levels.of(scene.rig))
        if excess := scene.peak.excess(CEILING):
            raise Failure(f"the edge has {excess}")


def decide_held_calls(scene: Scene, random: Random) -> None:
    """Approves the good callers' calls, and now and then denies one of the others."""
    for held in scene.rig.admin("ext/approvals")["approvals"]:
        mark = held["arguments"]["mark"]
        if not mark.startswith(GREEDY):
            scene.accounts.approved.add(mark)
            scene.rig.operator.ask("POST", f"/admin/ext/approvals/{held['id']}/approve", {})
        elif random.random() < 0.1:
            scene.rig.operator.ask("POST", f"/admin/ext/approvals/{held['id']}/deny", {})
