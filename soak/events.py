"""What happens to an edge while it is in use. Each event returns once the edge says that it is well."""

import signal
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from random import Random

from scene import Scene
from wire import Failure, settle


def reload(scene: Scene, random: Random) -> None:
    """A broken file, then a good one. Neither excuses a refusal."""
    rig = scene.rig
    rig.replace("policy.yaml", "hushspec: [")
    rig.edge.process.send_signal(signal.SIGHUP)
    settle(lambda: None if rig.gauges()["reload_failing"] else "a broken policy does not show")
    rig.write_files(random.randrange(1000))
    rig.edge.process.send_signal(signal.SIGHUP)
    rig.await_health()
    scene.count("reloads")


def rotate(scene: Scene, _random: Random) -> None:
    before = scene.rig.admin("authority")["publicKey"]
    if scene.rig.admin("authority", "POST")["publicKey"] == before:
        raise Failure("a rotation kept the key")
    scene.count("rotations")


@contextmanager
def store_fault(scene: Scene, random: Random) -> Iterator[None]:
    """A locked file, a full disk, or a dead plane."""
    rig = scene.rig
    daemon = random.choice([rig.edge, rig.plane or rig.edge])
    scene.count("store faults")
    if daemon is rig.plane and random.random() < 0.5:
        daemon.require_alive()
        daemon.end()
        yield
        daemon.spawn()
        daemon.await_start()
    elif random.random() < 0.5:
        with daemon.full_disk():
            yield
    else:
        file = random.choice(sorted((rig.folder / daemon.log.stem).glob("*.db")))
        with closing(sqlite3.connect(file, timeout=30, isolation_level=None)) as database:
            database.execute("BEGIN IMMEDIATE")
            yield


def break_a_store(scene: Scene, random: Random) -> None:
    with scene.faults.one():
        with store_fault(scene, random):
            # The edge waits 2 seconds for a lock.
            time.sleep(random.choice([0.2, 0.5, 2.5]))
        scene.rig.await_health()


def kill(scene: Scene, random: Random) -> None:
    """Sometimes while a store fails, and sometimes once more during the start."""
    edge = scene.rig.edge

    def once() -> None:
        edge.require_alive()
        edge.end()
        scene.count("kills")

    with scene.faults.one(), scene.deaths.one():
        if random.random() < 0.15:
            with store_fault(scene, random):
                time.sleep(random.uniform(0, 0.3))
                once()
        else:
            once()
        scene.rig.await_no_descendants()
        edge.spawn()
        if random.random() < 0.1:
            time.sleep(random.uniform(0, 0.03))
            once()
            edge.spawn()
        edge.await_start()
        scene.rig.await_health()
