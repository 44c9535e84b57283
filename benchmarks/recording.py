"""The size of a week's recording, and how long it takes to open and to seek.

The real writer records a stretch on a fast clock. Its rows are then repeated to fill a week.
"""

from __future__ import annotations

import argparse
import contextlib
import random
import sqlite3
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import median

from kuberay_nb._api.recording import replay
from kuberay_nb._core.quantities import GIB
from kuberay_nb._core.records import ChipReading, Group, Pod, SpillReading, State
from kuberay_nb._monitor import history
from kuberay_nb._monitor.recording import writer
from kuberay_nb._monitor.recording.tables import FAN

WEEK = 7 * 24 * 3600
START = 1_790_000_000.0
ROUNDS = FAN**2


def _pods(hosts: int, rng: random.Random) -> tuple[Pod, ...]:
    return tuple(
        Pod(
            name=f"run-tpu-worker-{rng.getrandbits(28):07x}",
            uid=f"{rng.getrandbits(128):032x}",
            group="tpu",
            is_head=False,
            status="Running",
            ready=True,
            slice=number // 4,
            host=number % 4,
            node=f"gke-tpu-{rng.getrandbits(48):012x}",
            chips=4,
            volume_capacity_bytes=500 * GIB,
        )
        for number in range(hosts)
    )


def _read(state: State, now: float, rng: random.Random, *, busy: bool) -> State:
    """When busy, every chip and object store reads anew each time, and every host spills."""

    def noise(top: int) -> int:
        return rng.randrange(top) if busy else 0

    spill, chips = {}, {}
    for pod in state.pods:
        before = state.spill.get(pod.name)
        spilled = ((before and before.spilled_total_bytes) or 0) + noise(GIB)
        live = noise(100 * GIB)
        spill[pod.name] = SpillReading(
            time=now,
            node_id=pod.uid,
            store_used_bytes=noise(60 * GIB),
            store_capacity_bytes=60 * GIB,
            spilled_total_bytes=spilled,
            restored_total_bytes=((before and before.restored_total_bytes) or 0) + noise(GIB // 4),
            spilled_live_bytes=live,
            volume_used_bytes=live,
        )
        chips[pod.name] = tuple(
            ChipReading(
                time=now,
                chip=chip,
                tensorcore_pct=60 * busy + noise(2000) / 100,
                duty_cycle_pct=90 * busy + noise(10),
                hbm_bandwidth_pct=30 * busy + noise(2000) / 100,
                hbm_used_bytes=21 * GIB,
                hbm_total_bytes=32 * GIB,
            )
            for chip in range(pod.chips)
        )
    past = history.with_readings(state.history, spill, chips)
    return replace(state, time=now, spill=spill, chips=chips, history=past)


def _record(file: Path, hosts: int, interval: float, *, busy: bool) -> float:
    """Returns the writer's share of a core."""
    rng, spent = random.Random(0), 0.0
    group = Group(name="tpu", replicas=hosts // 4, hosts=4, chips_per_host=4)
    state = State(name="run", namespace="ml", context="gke", time=START, phase="ready")
    state = replace(state, groups=(group,), pods=_pods(hosts, rng))
    beats = max(1, int(interval // writer.HEARTBEAT_SECONDS))
    with contextlib.closing(writer.Writer(file, state, uid="u")) as out:
        for number in range(ROUNDS):
            state = _read(state, START + number * interval, rng, busy=busy)
            started = time.process_time()
            for beat in range(beats):
                out.write(state, state.time + beat * writer.HEARTBEAT_SECONDS)
            spent += time.process_time() - started
    return spent / (ROUNDS * interval)


def _repeat_for_a_week(file: Path, interval: float) -> None:
    copies = round(WEEK / (ROUNDS * interval))
    with contextlib.closing(sqlite3.connect(file)) as db, db:
        (ticks,) = db.execute("SELECT max(tick) FROM ticks").fetchone()
        for copy in range(1, copies):
            db.execute(
                "INSERT INTO ticks SELECT tick + ?, time + ?, 0, is_key, changes FROM ticks "
                "WHERE tick <= ?",
                (copy * ticks, copy * ROUNDS * interval, ticks),
            )
            for level in range(3):
                rows = ROUNDS // FAN**level
                db.execute(
                    "INSERT INTO samples SELECT level, number + ?, tick + ?, columns FROM samples "
                    "WHERE level = ? AND number < ?",
                    (copy * rows, copy * ticks, level, rows),
                )
        for level in range(3, 8):
            db.execute(
                "INSERT INTO samples SELECT level + 1, number / ?1, tick, columns FROM samples "
                "WHERE level = ?2 AND (number + 1) % ?1 = 0",
                (FAN, level - 1),
            )


def _seconds(work: Callable[[], object]) -> float:
    started = time.process_time()
    work()
    return time.process_time() - started


def measure(hosts: int, *, busy: bool) -> str:
    interval = writer.reading_seconds(hosts, age=WEEK)
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "week.sqlite")
        share = _record(file, hosts, interval, busy=busy)
        _repeat_for_a_week(file, interval)
        opening = median(_seconds(partial(replay, file)) for _ in range(3))
        recording, rng = replay(file), random.Random(0)
        times = [START + rng.random() * WEEK for _ in range(9)]
        seek = median(_seconds(partial(recording._state_at, moment)) for moment in times)
        return (
            f"| {hosts:,} hosts, {'busy' if busy else 'idle'} | {file.stat().st_size / 1e6:,.0f} MB"
            f" | {share:.1%} | {opening:.2f} s | {seek:.2f} s |"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hosts", type=int, nargs="+", default=[1000, 16])
    print("| A week of | File | Writing, of a core | Open | Seek |\n|---|---|---|---|---|")
    for hosts in parser.parse_args().hosts:
        for busy in (True, False):
            print(measure(hosts, busy=busy), flush=True)


if __name__ == "__main__":
    main()
