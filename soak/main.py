"""Plays good and greedy callers, reloads, rotations, store faults and SIGKILLs against an edge in each mode."""

import argparse
import math
import random
import shutil
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from pathlib import Path

from rig import Mode, Rig
from rounds import Plan, play
from scene import Scene
from wire import Failure, Unserved


def soak(chio: str, mode: Mode, folder: Path, plan: Plan) -> bool:
    began = time.monotonic()
    try:
        with closing(Rig(chio, mode, folder / mode)) as rig:
            scene = Scene(rig)
            rests = play(scene, plan)
    except (Failure, Unserved) as failure:
        print(f"{mode}: FAILED after {time.monotonic() - began:.0f} s: {failure}", flush=True)
        return False
    lines = [
        f"{mode}: passed in {time.monotonic() - began:.0f} s",
        ", ".join(f"{count:,} {what}" for what, count in sorted(scene.counts.items())),
        f"children saw {len(scene.accounts.seen):,} calls; {len(scene.accounts.verdicts):,} receipts verify",
        f"slowest admin answer: {scene.slowest_admin}; in a fault, {scene.slowest_admin_in_a_fault}",
        f"highest sample: {scene.peak}",
        f"first of {len(rests)} rests of one process: {rests[0]}; last: {rests[-1]}",
    ]
    print("\n  ".join(lines), flush=True)
    return True


def positive(text: str) -> int:
    if (number := int(text)) < 1:
        raise ValueError(text)
    return number


def main() -> int:
    parser = argparse.ArgumentParser(prog="ci/soak", description=__doc__)
    length = parser.add_mutually_exclusive_group()
    length.add_argument("--seconds", type=positive, default=60, metavar="N", help="about how long (60)")
    length.add_argument("--kills", type=positive, metavar="N", help="until so many kills, over all modes")
    parser.add_argument("--seed", type=int, default=random.randrange(10**6), help="fixes the choices, not their timing")
    parser.add_argument("--mode", type=Mode, choices=list(Mode), action="append", help="by default all, side by side")
    parser.add_argument("--chio", required=True, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    modes = sorted(set(arguments.mode or Mode))
    kills = arguments.kills and math.ceil(arguments.kills / len(modes))
    plan = Plan(arguments.seed, 3 * kills if kills else arguments.seconds, kills)

    folder = Path(tempfile.mkdtemp(prefix="chio-soak-")).resolve()
    print(f"seed {plan.seed}", flush=True)
    with ProcessPoolExecutor(len(modes)) as pool:
        runs = [pool.submit(soak, arguments.chio, mode, folder, plan) for mode in modes]
    if all(run.result() for run in runs):
        shutil.rmtree(folder)
        return 0
    print(f"the stores and logs are in {folder}")
    return 1


if __name__ == "__main__":
    sys.exit(main())
