"""What the threads of one mode share."""

import threading
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from accounts import Accounts
from levels import Levels
from rig import Rig


class Outages:
    """The times in which the soak itself has broken something."""

    def __init__(self) -> None:
        self.begun = self.ended = 0

    @contextmanager
    def one(self) -> Iterator[None]:
        self.begun += 1
        yield
        self.ended += 1

    def watch(self) -> Callable[[], bool]:
        """Tells later whether there has been one at any moment since now."""
        ended = self.ended
        return lambda: self.begun > ended


@dataclass
class Slowest:
    seconds: float = 0
    route: str = "none"

    def note(self, seconds: float, route: str) -> None:
        if seconds > self.seconds:
            self.seconds, self.route = seconds, route

    def __str__(self) -> str:
        return f"{self.seconds:.3f} s ({self.route})"


class Scene:
    def __init__(self, rig: Rig) -> None:
        self.rig, self.accounts = rig, Accounts(rig)
        # A death of the edge is a fault too.
        self.faults, self.deaths = Outages(), Outages()
        self.counts: Counter[str] = Counter()
        self.peak = Levels()
        self.slowest_admin, self.slowest_admin_in_a_fault = Slowest(), Slowest()
        self.round_is_over = threading.Event()
        self.lock = threading.Lock()

    def count(self, what: str) -> None:
        with self.lock:
            self.counts[what] += 1

    def goes_on(self, pause: float) -> bool:
        return not self.round_is_over.wait(pause)
