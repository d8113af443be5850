"""An edge's memory, descriptors and processes, and whether they level off."""

import os
import re
from dataclasses import dataclass, fields
from functools import reduce
from pathlib import Path
from typing import Self

from rig import MAX_CALLS, MAX_SESSIONS, Rig


@dataclass(frozen=True)
class Levels:
    megabytes: int = 0
    descriptors: int = 0
    processes: int = 0

    @classmethod
    def of(cls, rig: Rig) -> Self:
        folder = Path(f"/proc/{rig.edge.process.pid}")
        resident = re.search(r"VmRSS:\s*(\d+)", (folder / "status").read_text())
        # Only root may list an edge's descriptors. Since Linux 6.2 the folder's size is their number.
        descriptors = (folder / "fd").stat().st_size or len(os.listdir(folder / "fd"))
        return cls(int(resident[1]) * 1024 // 10**6 if resident else 0, descriptors, len(rig.descendants()))

    def values(self) -> dict[str, int]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def highest(self, other: "Levels") -> "Levels":
        return Levels(**{name: max(value, other.values()[name]) for name, value in self.values().items()})

    def plus(self, other: "Levels") -> "Levels":
        return Levels(**{name: value + other.values()[name] for name, value in self.values().items()})

    def excess(self, limits: "Levels") -> str:
        """Empty if there is none."""
        pairs = [(name, value, limits.values()[name]) for name, value in self.values().items()]
        return ", ".join(f"{value} {name}, over {limit}" for name, value, limit in pairs if value > limit)

    def __str__(self) -> str:
        return f"{self.megabytes} MB, {self.descriptors} descriptors, {self.processes} processes"


# At any moment. A call can keep an ended session's child for a while; each has a supervisor and may spawn once.
CEILING = Levels(megabytes=400, descriptors=1000, processes=3 * (MAX_SESSIONS + MAX_CALLS))
# What an edge at rest may have gained over the first half of its rests: caches, and pools of connections.
GROWTH = Levels(megabytes=64, descriptors=48)
FIRST_RESTS = 2


def allowed_at_rest(rig: Rig, earlier: list[Levels]) -> Levels:
    """`earlier` are the levels at this process's rests so far."""
    limits = CEILING
    if len(earlier) >= FIRST_RESTS:
        limits = reduce(Levels.highest, earlier[: max(FIRST_RESTS, len(earlier) // 2)]).plus(GROWTH)
    shared_children = sum(rig.paths().values())
    return Levels(limits.megabytes, limits.descriptors, processes=2 * shared_children)
