"""One principal who takes all that it can. It may be refused anything."""

import time
from contextlib import ExitStack, closing, suppress
from http.client import HTTPConnection
from random import Random

from rig import GREEDY, MAX_CALLS, MAX_SESSIONS, Mode
from scene import Scene
from wire import Client, Peer, Unserved

MEGABYTE = 1_000_000


class GreedyCaller:
    def __init__(self, scene: Scene, random: Random, abandons_calls: bool) -> None:
        """An abandoned call lasts for some seconds after its session, and so delays the next rest."""
        self.scene, self.random, self.abandons_calls = scene, random, abandons_calls
        # Connections are shared out by address.
        self.peer = Peer(scene.rig.edge.address, GREEDY, source="127.0.0.2")
        self.held = ExitStack()

    def run(self) -> None:
        acts = [
            self.hanging_calls,
            self.hang_ups,
            self.large_bodies,
            self.unread_results,
            self.session_flood,
            self.idle_connections,
            self.refused_calls,
            self.unruly_child,
        ]
        while self.scene.goes_on(self.random.uniform(0.2, 2)):
            act = self.random.choice(acts)
            self.scene.count("greedy acts")
            with suppress(Unserved), self.held:
                act()
                self.scene.goes_on(self.random.uniform(0, 1))

    def client(self, path: str | None = None) -> Client:
        sessionless = self.scene.rig.mode is Mode.SERVERS and self.random.random() < 0.5
        client = Client(self.peer, path or self.random.choice(list(self.scene.rig.paths())), sessionless)
        self.held.callback(client.close)
        return client

    def begin(self, client: Client, tool: str, **arguments: object) -> HTTPConnection:
        mark = self.scene.accounts.mark(GREEDY, tool)
        return self.held.enter_context(closing(client.begin(tool, mark, **arguments)))

    def call(self, client: Client, tool: str, **arguments: object) -> None:
        mark = self.scene.accounts.mark(GREEDY, tool)
        client.call(tool, mark, **arguments)
        self.scene.accounts.answered.add(mark)

    def hanging_calls(self) -> None:
        client = self.client()
        for _ in range(MAX_CALLS + 4):
            self.begin(client, "hang")
            if client.session and not self.abandons_calls:
                self.held.callback(client.notify, "notifications/cancelled", {"requestId": client.last_id})

    def hang_ups(self) -> None:
        client = self.client()
        for _ in range(20):
            connection = self.begin(client, "echo")
            time.sleep(self.random.uniform(0, 0.003))
            connection.close()

    def large_bodies(self) -> None:
        client = self.client()
        match self.random.randrange(5):
            case 0:
                for _ in range(6):
                    self.begin(client, "echo", text="x" * 2 * MEGABYTE)
            case 1:
                self.call(client, "echo", objects=[{}] * 100_000)
            case 2:
                self.call(client, "echo", keys={f"k{number}": 0 for number in range(30_000)})
            case 3:
                self.call(client, "echo", repo_path="/" + "a" * 100_000, files=[f"f{number}" for number in range(4000)])
            case _:
                self.call(client, "echo", text="x" * 5 * MEGABYTE)

    def unread_results(self) -> None:
        client = self.client()
        for _ in range(4):
            self.begin(client, "echo", bytes=3 * MEGABYTE)

    def session_flood(self) -> None:
        for _ in range(MAX_SESSIONS + 1):
            self.client().open()

    def idle_connections(self) -> None:
        for _ in range(120):
            self.held.enter_context(closing(self.peer.connect()))

    def refused_calls(self) -> None:
        client = self.client()
        for _ in range(10):
            self.begin(client, "forbidden")
            self.begin(client, "confirm")

    def unruly_child(self) -> None:
        """Only a child of its own: a shared one is trusted by all who use it."""
        for path in (path for path, is_shared in self.scene.rig.paths().items() if not is_shared):
            client = self.client(path)
            if not client.sessionless:
                self.call(client, "spawn")
            if self.random.random() < 0.5:
                self.call(client, "crash")
