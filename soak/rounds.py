"""One mode's soak: rounds of traffic and events, each followed by a rest at which the accounts are checked."""

import signal
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from random import Random

import events
from good import GoodCaller, decide_held_calls, watch_admin_routes, watch_levels
from greedy import GreedyCaller
from levels import FIRST_RESTS, Levels, allowed_at_rest
from rig import GOOD, Mode
from scene import Scene
from wire import Failure, Unserved, settle

IDLE_GAUGES = ("sessions", "calls_in_flight", "bytes_in_flight", "held_calls", "unconfirmed_receipts")
Event = Callable[[Scene, Random], None]


@dataclass(frozen=True)
class Plan:
    """The edge is killed again and again, until `kills` or for half of `seconds`. Then one process runs on."""

    seed: int
    seconds: float
    kills: int | None


@contextmanager
def traffic(scene: Scene, random: Random, abandons_calls: bool) -> Iterator[None]:
    """The first thread to fail ends the round, and its failure is raised."""

    def fork() -> Random:
        return Random(random.getrandbits(64))

    has_servers, callers_have_left = scene.rig.mode is Mode.SERVERS, threading.Event()

    def approve(random: Random) -> None:
        while has_servers and not callers_have_left.wait(0.1):
            # If this fails for long, a good call is not served.
            with suppress(Unserved):
                decide_held_calls(scene, random)

    jobs = [GoodCaller(scene, fork(), name, has_servers and name == GOOD[1]).run for name in GOOD]
    jobs += [GreedyCaller(scene, fork(), abandons_calls).run for _ in range(2)]
    jobs += [lambda: watch_admin_routes(scene), lambda: watch_levels(scene)]
    scene.round_is_over.clear()
    with ThreadPoolExecutor(len(jobs) + 1) as pool:
        approver, threads = pool.submit(approve, fork()), [pool.submit(job) for job in jobs]
        for thread in threads:
            thread.add_done_callback(lambda _: scene.round_is_over.set())
        try:
            yield
        except BaseException:
            # Or the threads could wait long for an edge that hangs.
            scene.rig.edge.end()
            raise
        finally:
            scene.round_is_over.set()
            wait(threads)
            callers_have_left.set()
    for thread in [*threads, approver]:
        thread.result()


def rest(scene: Scene, earlier: list[Levels]) -> Levels:
    """With every session ended, the edge must come to hold nothing, and the record must be whole."""
    rig = scene.rig

    def busy() -> str:
        rig.shut_down_sessions()
        gauges = rig.gauges()
        return ", ".join(f"an edge at rest has {name} {gauges[name]:.0f}" for name in IDLE_GAUGES if gauges[name])

    def too_high() -> str:
        excess = Levels.of(rig).excess(allowed_at_rest(rig, earlier))
        return excess and f"an edge at rest has {excess}"

    settle(busy)
    settle(too_high)
    levels = Levels.of(rig)
    scene.accounts.check()
    return levels


def play(scene: Scene, plan: Plan) -> list[Levels]:
    """Returns the levels at the rests of the last process."""
    began, number = time.monotonic(), 0
    round_seconds = min(20, max(4, plan.seconds / 12))
    calm: list[Event] = [events.reload, events.rotate, events.break_a_store]

    def one_round(mix: list[Event], goes_on: Callable[[], bool], abandons_calls: bool) -> None:
        nonlocal number
        number += 1
        random, ends = Random(f"{plan.seed} {scene.rig.mode} {number}"), time.monotonic() + round_seconds
        with traffic(scene, random, abandons_calls):
            while scene.goes_on(random.uniform(0.2, 2)) and time.monotonic() < ends and goes_on():
                random.choice(mix)(scene, random)

    def wants_kills() -> bool:
        if plan.kills is None:
            return time.monotonic() - began < plan.seconds / 2
        return scene.counts["kills"] < plan.kills

    while wants_kills():
        one_round(calm + [events.kill] * 9, wants_kills, abandons_calls=number % 4 == 1)
        rest(scene, [])

    ends = began + (plan.seconds if plan.kills is None else 4 / 3 * (time.monotonic() - began))
    rests: list[Levels] = []
    while time.monotonic() < ends or len(rests) <= FIRST_RESTS:
        one_round(calm, lambda: True, abandons_calls=len(rests) % 4 == FIRST_RESTS)
        rests.append(rest(scene, rests))

    scene.accounts.verify()
    if not scene.counts["good calls served"]:
        raise Failure("no good call was served")
    if status := scene.rig.edge.end(signal.SIGTERM):
        raise Failure(f"after SIGTERM the edge exited with {status}")
    scene.rig.await_no_descendants()
    return rests
