"""Ask Ray who spilled: its nodes' totals and logs, its jobs and tasks, and the drivers' ledgers."""

from __future__ import annotations

import dataclasses
import functools
import math
import re
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timezone
from typing import TypeVar

import msgspec

from kuberay_nb._core.errors import Error
from kuberay_nb._core.manifest import dig
from kuberay_nb._core.quantities import KIB, MIB
from kuberay_nb._core.redaction import Masker
from kuberay_nb._core.timing import pass_on_deadline
from kuberay_nb._core.wording import counted
from kuberay_nb._kube.client import Object
from kuberay_nb._ray import state
from kuberay_nb._ray.client import RayApi
from kuberay_nb._ray.jobs import list_drivers
from kuberay_nb._ray.metrics import nodes_by_pod, read_summary
from kuberay_nb._sizing.spill_owners import Burst, Driver, Held, Node, Spilling

T = TypeVar("T")
K = TypeVar("K")

_LOG_LINES = 1_000_000  # over all nodes; an idle raylet writes about 200 a minute
_AT_ONCE = 8
_SMALLEST_STORED = 100 * KIB
_SHUFFLE_TASKS = ("map", "reduce", "merge")
_TIME = re.compile(rb"(\d{4}-\d\d-\d\d \d\d:\d\d:\d\d),(\d{3})")
_TOTAL = re.compile(
    _TIME.pattern + rb".*?Spilled (\d+) MiB, (\d+) objects|cumulative spill requests: (\d+)"
)


class _Ledger(msgspec.Struct):
    """The file that `remote/ledger.py` writes."""

    id: str
    submission: str | None
    started: float
    nodes: dict[str, Held]
    tasks: dict[str, int]
    shuffles: list[str]
    parent: str | None = None
    error: str | None = None


def read_spill(ray: RayApi) -> Spilling:
    """Everything that the cluster's Pods have spilled, shared out among its jobs."""
    return _Reader(ray).read()


class _Reader:
    """One reading. A part that cannot be read leaves bytes unattributed, and says why."""

    def __init__(self, ray: RayApi) -> None:
        self._ray, self._gaps = ray, dict[str, str]()
        self._mask = Masker(secrets=ray.secrets()).mask

    def read(self) -> Spilling:
        pods, summary = self._ray.cluster.state.pods, read_summary(self._ray)
        live = nodes_by_pod(summary, pods)
        nodes = {
            node.raylet.node_id: Node(
                id=node.raylet.node_id,
                pod=pod.name,
                group=pod.group,
                store_bytes=store.object_store_bytes_avail,
                spilled_bytes=store.spilled_bytes_total,
                disk_seconds=store.spill_time_total_s + store.restore_time_total_s,
            )
            for pod in pods
            if (node := live.get(pod.name)) and (store := node.raylet.store_stats)
        }
        if gone := len(summary) - len(live):
            self._gaps["gone"] = f"{counted(gone, 'node')} went, and Ray's totals with them."
        jobs = list_drivers(self._ray)
        spilled = [key for key, node in nodes.items() if node.spilled_bytes]
        heads = [live[pod.name].raylet.node_id for pod in pods if pod.is_head and pod.name in live]
        ledgers = self._ledgers({*heads, *spilled})
        lines = _LOG_LINES // max(len(spilled), 1)
        logs = self._each(
            "A raylet's log", spilled, lambda key: self._log(key, "raylet.out", lines)
        )
        for key, log in logs.items():
            bursts = bursts_in(log, total=nodes[key].spilled_bytes, now=time.time())
            nodes[key] = dataclasses.replace(nodes[key], bursts=bursts)
        drivers = self._drivers(jobs, ledgers, [nodes[key] for key in spilled])
        return Spilling(nodes.values(), drivers, self._gaps.values())

    def _drivers(
        self, jobs: list[Object], ledgers: Mapping[str, _Ledger], spilled: list[Node]
    ) -> list[Driver]:
        known = {job["job_id"] or job["submission_id"]: job for job in jobs}
        # Ray lists only the last driver of a submission, but each has a ledger.
        drivers = {key: self._driver(key, known, ledgers.get(key)) for key in {*known, *ledgers}}
        bursts = [burst for node in spilled for burst in node.bursts or [Burst(0)]]
        suspects = [
            key
            for key, driver in drivers.items()
            if any(held.spilled for held in driver.ledger.values())
            or (driver.nodes is None and any(map(driver.ran_during, bursts)))
        ]
        unlisted: Counter[str] = Counter()
        if any(drivers[key].ended == math.inf for key in suspects):
            try:
                unlisted = self._live(ledgers)
            except Error as error:
                self._gaps["objects"] = f"Ray's objects could not be read: {error}"
        listed = self._each("A job's tasks", suspects, lambda key: self._rows("tasks", job_id=key))
        for key, (tasks, is_all) in listed.items():
            drivers[key] = dataclasses.replace(
                drivers[key],
                nodes=self._places(known.get(key), tasks, spilled) if is_all else None,
                operators=self._operators(ledgers[key], tasks) if key in ledgers else {},
                unlisted_bytes=unlisted[key],
            )
        return list(drivers.values())

    def _driver(self, key: str, known: Mapping[str, Object], ledger: _Ledger | None) -> Driver:
        job = known.get(key, {})
        if ledger is None:
            name, started = job["submission_id"], (job["start_time"] or 0) / 1000
        else:
            own = [
                one for one in known.values() if one["submission_id"] == (ledger.submission or "")
            ]
            job = own[0] if own else known.get(ledger.parent or key, job)
            name, started = job.get("submission_id") or ledger.submission, ledger.started
            if ledger.error:
                self._gaps["ledger"] = f"A driver's ledger failed: {self._mask(ledger.error)}."
        return Driver(
            job=self._mask(name or key),
            started=started,
            ended=(job.get("end_time") or math.inf) / 1000,
            nodes=None if ledger or job["job_id"] else frozenset(),
            ledger=ledger.nodes if ledger else {},
        )

    def _places(self, job: Object | None, tasks: list[Object], nodes: list[Node]) -> frozenset[str]:
        """The nodes of a job's tasks, and of its driver."""
        address = dig(job, "driver_info", "node_ip_address")
        pods = {pod.name for pod in self._ray.cluster.state.pods if pod.ip == address}
        home = dig(job, "driver_node_id")
        homes = [home] if home else [node.id for node in nodes if node.pod in pods or not pods]
        return frozenset([*homes, *(task["node_id"] for task in tasks)])

    def _operators(self, ledger: _Ledger, tasks: Iterable[Object]) -> Counter[str]:
        names = {task["task_id"]: task["name"] for task in tasks}
        names["f" * 40 + ledger.id] = "ray.put in the driver"
        sizes: Counter[str] = Counter()
        for task, size in ledger.tasks.items():
            if name := names.get(task):
                is_shuffle = ledger.shuffles and name in _SHUFFLE_TASKS
                sizes[self._mask(" or ".join(ledger.shuffles) if is_shuffle else name)] += size
        return sizes

    def _live(self, ledgers: Collection[str]) -> Counter[str]:
        """The bytes in use that no ledger follows, by job. An object's id holds its job's."""
        rows, _ = self._rows("objects")
        sizes = {row["object_id"]: row["object_size"] for row in rows}
        followed = {row["object_id"] for row in rows if str(row["type"]).upper() == "DRIVER"}
        live: Counter[str] = Counter()
        for key, size in sizes.items():
            if size >= _SMALLEST_STORED and not (key in followed and key[40:48] in ledgers):
                live[key[40:48]] += size
        return live

    def _ledgers(self, nodes: Iterable[str]) -> dict[str, _Ledger]:
        def read(file: tuple[str, str]) -> _Ledger:
            return msgspec.json.decode(self._log(*file, 2), type=_Ledger)

        names = functools.partial(state.log_names, self._ray, glob="kuberay-nb-spill-*.json")
        listed = self._each("A node's logs", nodes, names)
        files = [(node, name) for node, found in listed.items() for name in found]
        return {ledger.id: ledger for ledger in self._each("A ledger", files, read).values()}

    def _log(self, node: str, file: str, lines: int) -> bytes:
        # Older versions of Ray start each piece with a digit, for success.
        return state.log_file(self._ray, node, file, lines).removeprefix(b"1")

    def _rows(self, kind: str, **equal: str) -> tuple[list[Object], bool]:
        return state.rows(self._ray, kind, equal, detail=False)  # detail repeats runtime envs

    def _each(self, what: str, keys: Iterable[K], read: Callable[[K], T]) -> dict[K, T]:
        found = {}
        with ThreadPoolExecutor(_AT_ONCE, "kuberay-nb spill", pass_on_deadline()) as pool:
            for key, future in [(key, pool.submit(read, key)) for key in keys]:
                try:
                    found[key] = future.result()
                except (Error, msgspec.DecodeError) as error:
                    self._gaps[what] = f"{what} could not be read: {error}"
        return found


def bursts_in(log: bytes, *, total: int, now: float) -> list[Burst]:
    """When a node spilled, from the end of its raylet's log, and its `total` so far.

    A raylet logs its totals after a write, but at most once a second. So a line also counts what
    was written just after the line before, however long ago that was. The count of objects in
    the state that it dumps each minute tells the two apart.
    """
    stamps = _TIME.findall(log[-MIB:])
    # The log is in the node's time zone, and its last line is at most a minute old.
    zone = round((_seconds(*stamps[-1]) - now) / 900) * 900 if stamps else 0
    bursts: list[Burst] = []
    before: tuple[float, ...] = ()
    size = count = dumped = 0
    for clock, milliseconds, mib, objects, in_dump in _TOTAL.findall(log):
        if in_dump:
            dumped = int(in_dump)
            continue
        at, new = _seconds(clock, milliseconds) - zone, int(mib) * MIB - size
        if dumped and int(objects) > dumped >= count:
            bursts.append(Burst(new * (dumped - count) // (int(objects) - count), before))
            bursts.append(Burst(new - bursts[-1].size, (at,)))
        else:
            bursts.append(Burst(new, (*before, at)))
        before, size, count, dumped = (at,), size + new, int(objects), 0
    return [burst for burst in (*bursts, Burst(total - size, before)) if burst.size > 0]


def _seconds(clock: bytes, milliseconds: bytes) -> float:
    moment = datetime.fromisoformat(clock.decode()).replace(tzinfo=timezone.utc)
    return moment.timestamp() + int(milliseconds) / 1000
