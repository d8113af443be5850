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
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent.parent
# The patches apply to this commit, so a round can be played again whatever becomes of the server.
BASE = "9f8ba8f"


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

    def planted(self, names: list[str]) -> str:
        script = self.folder / ("old" if not names else "new")
        script.write_text(f'#!/bin/sh\nPLANT={shlex.quote(",".join(names))} exec {shlex.quote(str(self.server))} "$@"\n')
        script.chmod(0o755)
        return str(script)

    def exit_code(self, label: str, *arguments: str) -> int:
        with (self.folder / f"{label}.log").open("w") as log:
            code = subprocess.run([self.suite, *arguments, *self.flags], stdout=log, stderr=log, check=False).returncode
        if code not in (0, 1):
            sys.exit(f"{label}: no verdict; see {self.folder / label}.log")
        return code

    def fails_a_run(self, plant: Plant, *flags: str) -> bool:
        """A blocked requirement is no catch."""
        report = self.folder / "report.xml"
        server = self.planted([plant.name])
        self.exit_code(plant.name, "run", "--strict", "--server", server, "--junit", str(report), *flags)
        return "<failure" in report.read_text()

    def catches(self, plant: Plant) -> bool:
        # Its requirement's plays are a part of the default run, and much quicker.
        return self.fails_a_run(plant, "--requirement", plant.requirement or "") or self.fails_a_run(plant)

    def passes_a_run(self, names: list[str]) -> bool:
        report = self.folder / "report.json"
        code = self.exit_code("harmless", "run", "--server", self.planted(names), "--json", str(report))
        outcomes = {each["outcome"] for each in json.loads(report.read_text())["requirements"]}
        return code == 0 and "warned" not in outcomes

    def passes_the_gate(self, label: str, names: list[str], *flags: str) -> bool:
        builds = ["--old", self.planted([]), "--new", self.planted(names)]
        return self.exit_code(label, "gate", *builds, "--out", str(self.folder / "gate"), *flags) == 0

    def stops(self, plant: Plant) -> bool:
        # The survey and one scenario are a part of the default gate, and much quicker.
        narrow = ["--scenario", "route/every*", "--mode", "plain"]
        return any(not self.passes_the_gate(plant.name, [plant.name], *flags) for flags in (narrow, []))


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
    # A server that failed with no fault would seem to have each one caught. For the gate, the harmless ones show that.
    if not is_for_the_gate and bench.exit_code("control", "run", "--strict", "--server", bench.planted([])):
        sys.exit(f"the server falls short with no plant on; see {bench.folder}/control.log")
    is_quiet = True
    if harmless:
        is_quiet = bench.passes_the_gate("harmless", harmless) if is_for_the_gate else bench.passes_a_run(harmless)
        print(f"{len(harmless)} harmless, all at once: {'no alarm' if is_quiet else 'ALARM'}", flush=True)
    caught = 0
    for plant in harmful:
        is_caught = bench.stops(plant) if is_for_the_gate else bench.catches(plant)
        caught += is_caught
        print(f"{'caught' if is_caught else 'MISSED'} {plant.name}", flush=True)
    print(f"caught {caught} of {len(harmful)}; the logs are in {bench.folder}")
    return is_quiet and caught == len(harmful)


def main() -> int:
    parser = argparse.ArgumentParser(prog="ci/blind", description=__doc__, epilog="Other flags go to the suite.")
    parser.add_argument("round", choices=sorted(path.parent.name for path in HERE.glob("*/plants.patch")))
    parser.add_argument("--suite", type=Path, required=True, help="the chio-conformance to measure")
    parser.add_argument("--planted", type=Path, help="the round's server, if it is already built")
    parser.add_argument("--only", action="append", metavar="NAME", help="play just this plant")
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
