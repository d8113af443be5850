"""What the children saw and the callers got, held against the signed record."""

import itertools
import json

from rig import Rig
from wire import Failure

# The tools that the policy lets no call reach by itself.
NEED_APPROVAL = ("forbidden", "confirm")


class Accounts:
    """Each call carries a mark of its own, `CALLER/TOOL/NUMBER`."""

    def __init__(self, rig: Rig) -> None:
        self.rig = rig
        self.numbers = itertools.count()
        self.answered: set[str] = set()
        self.approved: set[str] = set()
        self.seen: set[str] = set()
        self.verdicts: dict[str, str] = {}
        self.seen_bytes = 0
        self.export = rig.folder / "tools.jsonl"

    def mark(self, caller: str, tool: str) -> str:
        return f"{caller}/{tool}/{next(self.numbers)}"

    def check(self) -> None:
        """Takes in what is new since the last check. The edge must be at rest."""
        lines = self.rig.run_chio("admin", "receipts", "export", "--after", str(len(self.verdicts)), at_plane=True)
        with self.export.open("ab") as export:
            export.write(lines)
        allowed = set()
        for receipt in map(json.loads, lines.splitlines()):
            mark, verdict = receipt["action"]["parameters"].get("mark"), receipt["decision"]["verdict"]
            if not isinstance(mark, str):
                raise Failure(f"the receipt {receipt['id']} has lost its call's mark")
            if mark in self.verdicts:
                raise Failure(f"the call {mark} has two receipts: {self.verdicts[mark]} and {verdict}")
            self.verdicts[mark] = verdict
            if verdict == "allow":
                allowed.add(mark)

        with self.rig.seen.open("rb") as seen:
            seen.seek(self.seen_bytes)
            marks = seen.read().decode().splitlines()
            self.seen_bytes = seen.tell()
        for mark in marks:
            if mark in self.seen:
                raise Failure(f"a child saw the call {mark} twice")
            if mark not in self.verdicts:
                raise Failure(f"a child saw the call {mark}, which has no receipt")
            if self.verdicts[mark] == "deny":
                raise Failure(f"a child saw the call {mark}, which was denied")
            if mark.split("/")[1] in NEED_APPROVAL and mark not in self.approved:
                raise Failure(f"a child saw the call {mark}, which nobody approved")
            self.seen.add(mark)

        if unseen := allowed - self.seen:
            raise Failure(f"no child saw the allowed call {min(unseen)}")
        if unrecorded := self.answered - allowed:
            raise Failure(f"the call {min(unrecorded)} was answered, but has no receipt that allows it")
        self.answered.clear()

    def verify(self) -> None:
        """The joined exports are one whole chain up to the edge's head, and so are the operator's acts."""
        operators = self.rig.folder / "operators.jsonl"
        operators.write_bytes(self.rig.run_chio("admin", "receipts", "export", "--operators"))
        chains = self.rig.admin("ext/chains")
        for kind, file in [("tools", self.export), ("operators", operators)]:
            self.rig.run_chio("receipts", "verify", str(file), "--key", chains["signer"], "--head", chains[kind]["id"])
