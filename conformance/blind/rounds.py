"""Plays a round of blind faults against the suite, or of blind changes against the gate.

A round is a folder beside this file: a list, and a patch that plants each entry in the server behind the variable PLANT.
"""

import argparse
import json
import os
import shlex
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent.parent
# The patches apply to this commit, so a round can be played again whatever becomes of the server.
BASE = "9f8ba8f"
# A part of a run mostly waits.
PARTS_AT_ONCE = 4


@dataclass(frozen=True)
class Plant:
    name: str
    must_be_stopped: bool
    # The requirement that a fault was written against.
    requirement: str | None


@dataclass(frozen=True)
class Bench:
    suite: Path
    server: Path
    folder: Path
    flags: list[str]

    def within(self, name: str) -> "Bench":
        (self.folder / name).mkdir()
        return replace(self, folder=self.folder / name)

    def planted(self, names: list[str]) -> str:
        script = self.folder / ("new" if names else "old")
        script.write_text(
            f'#!/bin/sh\nPLANT={shlex.quote(",".join(names))} exec {shlex.quote(str(self.server))} "$@"\n'
        )
        script.chmod(0o755)
        return str(script)

    def exit_code(self, *arguments: str) -> int:
        with (self.folder / "log").open("w") as log:
            code = subprocess.run([self.suite, *arguments, *self.flags], stdout=log, stderr=log, check=False).returncode
        if code not in (0, 1):
            sys.exit(f"no verdict; see {self.folder}/log")
        return code

    def fails_a_run(self, plant: Plant, *flags: str) -> bool:
        """A blocked requirement is no catch. A missed SHOULD is one."""
        report = self.folder / "report.xml"
        server = self.planted([plant.name])
        self.exit_code("run", "--server", server, "--junit", str(report), *flags)
        return any(mark in report.read_text() for mark in ("<failure", "<system-out>warned"))

    def passes_a_run(self, names: list[str]) -> bool:
        report = self.folder / "report.json"
        code = self.exit_code("run", "--server", self.planted(names), "--json", str(report))
        outcomes = {each["outcome"] for each in json.loads(report.read_text())["requirements"]}
        return code == 0 and "warned" not in outcomes

    def passes_the_gate(self, names: list[str], *flags: str) -> bool:
        builds = ["--old", self.planted([]), "--new", self.planted(names)]
        return self.exit_code("gate", *builds, "--out", str(self.folder), *flags) == 0

    def catches(self, plant: Plant, in_part: bool) -> bool:
        """A part is made of plays of the default run or gate, so what it catches, they do."""
        if plant.requirement is None:
            survey = ["--scenario", "route/every_pair_*"]
            tries = [[*survey, "--mode", "plain"], survey] if in_part else [[]]
            return any(not self.passes_the_gate([plant.name], *flags) for flags in tries)
        return self.fails_a_run(plant, *(["--requirement", plant.requirement] if in_part else []))


def read(round_folder: Path) -> tuple[list[Plant], bool]:
    """The round's plants, and whether they are for the gate."""
    changes = round_folder / "changes.json"
    if changes.exists():
        return [Plant(each["name"], each["breaking"], None) for each in json.loads(changes.read_text())], True
    faults = json.loads((round_folder / "faults.json").read_text())
    return [Plant(each["name"], each["requirement"] is not None, each["requirement"]) for each in faults], False


def build(round_folder: Path, folder: Path) -> Path:
    source, target = folder / "source", Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target")) / "blind"
    source.mkdir()
    archive = subprocess.run(["git", "-C", ROOT, "archive", BASE], stdout=subprocess.PIPE, check=True).stdout
    subprocess.run(["tar", "-xm"], input=archive, cwd=source, check=True)
    subprocess.run(["git", "apply", round_folder / "plants.patch"], cwd=source, check=True)
    cargo = ["cargo", "build", "--locked", "--release", "--bin", "chio", "--target-dir", str(target.resolve())]
    subprocess.run(cargo, cwd=source, check=True)
    return target.resolve() / "release/chio"


def play(bench: Bench, plants: list[Plant], is_for_the_gate: bool) -> bool:
    harmful = [plant for plant in plants if plant.must_be_stopped]
    harmless = [plant.name for plant in plants if not plant.must_be_stopped]
    is_quiet = True
    if harmless:
        # This is the control too: a server that failed with no fault would seem to have each one caught.
        own = bench.within("harmless")
        is_quiet = own.passes_the_gate(harmless) if is_for_the_gate else own.passes_a_run(harmless)
        print(f"{len(harmless)} harmless, all at once: {'no alarm' if is_quiet else 'ALARM'}", flush=True)

    benches = [bench.within(plant.name) for plant in harmful]
    with ThreadPoolExecutor(PARTS_AT_ONCE) as pool:
        by_a_part = list(pool.map(lambda own, plant: own.catches(plant, in_part=True), benches, harmful))
    caught = 0
    for own, plant, is_caught in zip(benches, harmful, by_a_part, strict=True):
        how = "by a part" if is_caught else "by the whole" if own.catches(plant, in_part=False) else None
        caught += how is not None
        print(f"{plant.name}: {f'caught {how}' if how else 'MISSED'}", flush=True)
    print(f"caught {caught} of {len(harmful)}; each one's log is in {bench.folder}")
    return is_quiet and caught == len(harmful)


def main() -> int:
    parser = argparse.ArgumentParser(prog="ci/blind", description=__doc__, epilog="Other flags go to the suite.")
    parser.add_argument("round", choices=sorted(path.parent.name for path in HERE.glob("*/plants.patch")))
    parser.add_argument("--suite", type=Path, required=True, help="the chio-conformance to measure")
    parser.add_argument("--planted", type=Path, help="the round's server, if it is already built")
    parser.add_argument("--only", action="append", metavar="NAME", help="run just this fault or change")
    options, flags = parser.parse_known_args()
    plants, is_for_the_gate = read(HERE / options.round)
    if unknown := set(options.only or []) - {plant.name for plant in plants}:
        parser.error(f"{options.round} has no plant named {', '.join(sorted(unknown))}")
    folder = Path(tempfile.mkdtemp(prefix=f"chio-blind-{options.round}-"))
    server = options.planted.resolve() if options.planted else build(HERE / options.round, folder)
    chosen = [plant for plant in plants if not options.only or plant.name in options.only]
    return 0 if play(Bench(options.suite, server, folder, flags), chosen, is_for_the_gate) else 1


if __name__ == "__main__":
    sys.exit(main())
