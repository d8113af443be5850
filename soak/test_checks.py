"""Each check of the soak fails when what it watches goes wrong. Run by `ci/soak`."""

import os
import signal
import tempfile
import unittest
from contextlib import AbstractContextManager, closing
from dataclasses import replace
from pathlib import Path
from random import Random
from unittest.mock import patch

from good import GoodCaller, read_admin_route, watch_levels
from levels import GROWTH, Levels, allowed_at_rest
from rig import Mode, Rig
from rounds import rest, traffic
from scene import Scene
from wire import Client, Failure, Patience, Peer, settle


def impatience() -> AbstractContextManager[object]:
    return patch.object(Patience, "for_a_change", 0)


class Checks(unittest.TestCase):
    def setUp(self) -> None:
        folder = Path(self.enterContext(tempfile.TemporaryDirectory())).resolve()
        self.rig = self.enterContext(closing(Rig(os.environ["CHIO"], Mode.OWN, folder / "rig")))
        self.scene = Scene(self.rig)
        self.accounts = self.scene.accounts
        self.client = Client(Peer(self.rig.edge.address, "ben"), "/mcp")

    def fails(self, complaint: str) -> AbstractContextManager[object]:
        return self.assertRaisesRegex(Failure, complaint)

    def pretend_a_child_saw(self, mark: str) -> None:
        with self.rig.seen.open("a") as seen:
            print(mark, file=seen)

    def test_a_call_with_no_receipt(self) -> None:
        self.pretend_a_child_saw("ben/echo/1")
        with self.fails("which has no receipt"):
            rest(self.scene, [])

    def test_a_call_with_two_receipts(self) -> None:
        self.client.call("echo", "ben/echo/1")
        self.accounts.check()
        self.client.call("echo", "ben/echo/1")
        with self.fails("two receipts"):
            self.accounts.check()

    def test_a_call_that_ran_twice(self) -> None:
        self.client.call("echo", "ben/echo/1")
        self.pretend_a_child_saw("ben/echo/1")
        with self.fails("twice"):
            self.accounts.check()

    def test_a_denied_call_that_ran(self) -> None:
        self.client.peer.receive(self.client.begin("forbidden", "ben/forbidden/1"))
        self.pretend_a_child_saw("ben/forbidden/1")
        with self.fails("which was denied"):
            self.accounts.check()

    def test_a_call_that_ran_unapproved(self) -> None:
        self.client.call("echo", "ben/confirm/1")
        with self.fails("nobody approved"):
            self.accounts.check()

    def test_an_allowed_call_that_never_ran(self) -> None:
        self.client.call("echo", "ben/echo/1")
        self.rig.seen.write_text("")
        with self.fails("no child saw"):
            self.accounts.check()

    def test_an_answer_with_no_receipt(self) -> None:
        self.accounts.answered.add("ben/echo/1")
        with self.fails("was answered"):
            self.accounts.check()

    def test_an_export_with_a_cut_tail(self) -> None:
        for mark in ("ben/echo/1", "ben/echo/2"):
            self.client.call("echo", mark)
        rest(self.scene, [])
        self.accounts.verify()
        self.accounts.export.write_text(self.accounts.export.read_text().splitlines()[0])
        with self.fails("chio receipts verify"):
            self.accounts.verify()

    def test_a_refusal_that_no_fault_excuses(self) -> None:
        self.rig.admin("ext/drain", "POST")
        with self.scene.faults.one():
            GoodCaller(self.scene, Random(1), "ada", sessionless=False).step()
        with self.fails("was not served: 503"), traffic(self.scene, Random(1), abandons_calls=False):
            self.scene.round_is_over.wait(Patience.for_a_change)

    def test_an_admin_route_that_hangs_even_in_a_fault(self) -> None:
        self.rig.edge.process.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, self.rig.edge.process.pid, os.WSTOPPED)
        with self.fails("hung"), patch.object(Patience, "for_an_answer", 0.2), self.scene.faults.one():
            read_admin_route(self.scene, "health")

    def test_an_edge_that_dies_by_itself(self) -> None:
        self.rig.edge.end()
        with self.fails("did not answer"), self.scene.faults.one():
            read_admin_route(self.scene, "health")

    def test_a_process_that_stays(self) -> None:
        self.client.call("spawn", "ben/spawn/1")
        settle(lambda: None if len(self.rig.descendants()) == 3 else "the child's own process is not found")
        with self.fails("outlive"), impatience():
            self.rig.await_no_descendants()
        self.assertEqual(Levels.of(self.rig).excess(allowed_at_rest(self.rig, [])), "3 processes, over 0")

    def test_a_session_that_stays(self) -> None:
        self.client.open()
        with self.fails("has sessions 1"), impatience(), patch.object(self.rig, "shut_down_sessions"):
            rest(self.scene, [])

    def test_descriptors_that_pile_up(self) -> None:
        first = rest(self.scene, [])
        for _ in range(GROWTH.descriptors + 16):
            self.enterContext(closing(self.client.peer.connect()))
        with self.fails(r"\d+ descriptors, over"), impatience():
            rest(self.scene, [first, first])

    def test_memory_that_grows(self) -> None:
        first = replace(rest(self.scene, []), megabytes=1 - GROWTH.megabytes)
        with self.fails(r"\d+ megabytes, over 1$"), impatience():
            rest(self.scene, [first, first])

    def test_a_level_over_its_ceiling(self) -> None:
        with self.fails("megabytes, over 1"), patch("good.CEILING", Levels(1, 1000, 1000)):
            watch_levels(self.scene)
