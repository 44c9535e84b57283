"""Notes, in a job's driver, which of its objects spill, in a file among Ray's logs.

Only an object's owner knows that, and Ray keeps no trace of it once the object is freed.
`watcher.py` starts this at `ray.init`.
"""

from __future__ import annotations

import atexit
import contextlib
import json
import os
import threading
import time
from pathlib import Path
from typing import Any

import ray

MOST_TASKS = 10_000  # as many as Ray's state API will name
LEAST_REST_SECONDS = 0.2
REST_FACTOR = 50  # so that it takes at most 2% of the driver's time
TASK_DIGITS = 48  # an object's id starts with its task's
LOOK_AT_ONCE = 1000
# A store gives up a freed object about a second late. A run that does not spill is faster than
# this one, so more falls within that second: freed objects count until a pause, or for a while.
PAUSE_SECONDS, LINGER_SECONDS = 1.5, 5
SMALLEST_STORED = 100 * 1024  # what is smaller stays in its owner's memory


class Ledger:
    """What one driver's objects have done so far."""

    def __init__(self, worker: Any) -> None:
        self.worker, self.job = worker, worker.current_job_id
        self.path = Path(worker.node.get_logs_dir_path(), f"kuberay-nb-spill-{self.job.hex()}.json")
        self.record: dict[str, Any] = {
            "id": self.job.hex(),
            "submission": worker.core_worker.get_job_config().metadata.get("job_submission_id"),
            "parent": os.environ.get("RAY_JOB_ID"),  # the job that holds this host
            "started": time.time(),
            "nodes": {},
            "tasks": {},
            "shuffles": [],
        }
        self.written = ""
        self.homes: dict[str, tuple[str, int]] = {}  # each stored object's first node, and size
        self.freed: list[tuple[float, str, int]] = []  # when, on which node, and the size
        self.last_made = 0.0
        self.settled: set[str] = set()  # spilled, or too small for the store
        self.busy, self.pid, self.is_over = threading.Lock(), os.getpid(), False
        # An older Ray has no such lock, and so gets no ledger.
        self.alive = ray._private.worker._connect_or_shutdown_lock

    def follow(self) -> None:
        while not self.is_over:
            started = time.thread_time()
            self.update()
            time.sleep(max(LEAST_REST_SECONDS, REST_FACTOR * (time.thread_time() - started)))

    def update(self) -> None:
        """Every call into Ray is made under its lock: one during its shutdown ends the process."""
        with self.busy:
            if self.pid == os.getpid() and self.alive.acquire(blocking=False):
                try:
                    worker = self.worker
                    self.is_over = not worker.connected or worker.current_job_id != self.job
                    if not self.is_over:
                        self.look()
                except Exception as error:  # the job matters more than its ledger
                    self.record["error"] = repr(error)[:200]
                finally:
                    self.alive.release()
                with contextlib.suppress(OSError):
                    self.write()

    def look(self) -> None:
        core, nodes = self.worker.core_worker, self.record["nodes"]
        counts = core.get_all_reference_counts()
        live = {os.fsdecode(key) for key, count in counts.items() if any(count.values())}
        now = time.monotonic()
        self.freed = [
            one
            for one in self.freed
            if now - max(one[0], self.last_made) < PAUSE_SECONDS and now - one[0] < LINGER_SECONDS
        ]
        self.freed += [(now, *self.homes.pop(key)) for key in self.homes.keys() - live]
        self.settled &= live
        unsettled = list(live - self.settled)
        for at in range(0, len(unsettled), LOOK_AT_ONCE):
            refs = [ray.ObjectRef(bytes.fromhex(key)) for key in unsettled[at : at + LOOK_AT_ONCE]]
            for ref, place in core.get_local_object_locations(refs).items():
                self.note(ref.hex(), place)
        held: dict[str, int] = {}
        for node, size in [*self.homes.values(), *(one[1:] for one in self.freed)]:
            held[node] = held.get(node, 0) + size
        for node, size in held.items():
            nodes[node]["peak"] = max(nodes[node]["peak"], size)
        # Ray Data's shuffles run as tasks called "map" and "reduce".
        for thread in threading.enumerate():
            for step in list(getattr(thread, "_topology", None) or ()):
                is_shuffle = type(step).__name__ == "AllToAllOperator"
                if is_shuffle and step.name not in self.record["shuffles"]:
                    self.record["shuffles"].append(step.name)

    def note(self, key: str, place: dict[str, Any]) -> None:
        size, nodes, tasks = place["object_size"], self.record["nodes"], self.record["tasks"]
        if (size or 0) > 0 and key not in self.homes:
            if place["node_ids"]:
                node = place["node_ids"][0]
                self.homes[key], self.last_made = (node, size), time.monotonic()
                nodes.setdefault(node, {"made": 0, "peak": 0, "spilled": 0})["made"] += size
            elif size < SMALLEST_STORED:
                self.settled.add(key)
        if place["did_spill"] and key in self.homes:
            self.settled.add(key)
            nodes[self.homes[key][0]]["spilled"] += size
            task = key[:TASK_DIGITS]
            if task in tasks or len(tasks) < MOST_TASKS:
                tasks[task] = tasks.get(task, 0) + size

    def write(self) -> None:
        text = json.dumps(self.record)
        if (self.record["nodes"] or "error" in self.record) and text != self.written:
            draft = self.path.with_name(f".draft-{self.pid}")
            draft.write_text(text + "\n")
            draft.replace(self.path)
            self.written = text


def start() -> None:
    ledger = Ledger(ray._private.worker.global_worker)
    # A child must not be born while Ray's lock is held.
    take, release = ledger.busy.acquire, ledger.busy.release
    os.register_at_fork(before=take, after_in_parent=release, after_in_child=release)
    atexit.register(ledger.update)  # runs before Ray's own, which was registered first
    threading.Thread(target=ledger.follow, name="kuberay-nb ledger", daemon=True).start()
