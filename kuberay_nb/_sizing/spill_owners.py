"""Whose objects a cluster's Pods spilled, and the object stores that would have held them.

Ray counts spilled bytes by node alone. Those that a driver's ledger saw are that job's. The rest
go, by the time at which they were written, to the only job that can have made them, or to none.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from kuberay_nb._core.quantities import GIB, MIB, to_quantity
from kuberay_nb._core.wording import abridged

SPILL_THRESHOLD = 0.8
"""Ray starts to spill when the objects made on a node fill this much of its store."""
STORE_MARGIN = 1.3
"""For copies of other Pods' objects, and for a next run that is spread less evenly."""
_CLOCK_SECONDS = 2  # how far a node's clock, or a write's end, may be from a job's own times
_NOISE_BYTES = 2 * MIB  # a raylet's log rounds to MiB
_NO_TIME = "The time is not known: its Pods have gone, or have yet to report it."


@dataclass(frozen=True)
class Burst:
    """Bytes that a node wrote at one or more of these times. With no time, it is not known when."""

    size: int
    times: tuple[float, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Node:
    """A Pod's Ray node, with its totals since it started."""

    id: str
    pod: str
    group: str
    store_bytes: int
    spilled_bytes: int
    disk_seconds: float
    """Spent on writing spilled objects and on reading them back."""
    bursts: Sequence[Burst] = ()


@dataclass(frozen=True)
class Held:
    """The bytes that a ledger saw on one node: in all, at one time, and spilled."""

    made: int = 0
    peak: int = 0
    spilled: int = 0


@dataclass(frozen=True, kw_only=True)
class Driver:
    """One of Ray's jobs. A submission has one for each `ray.init`."""

    job: str
    """Its submission's id, or else Ray's own id."""
    started: float
    ended: float = math.inf
    nodes: frozenset[str] | None = None
    """Where it or its tasks ran. None if that may be anywhere."""
    ledger: Mapping[str, Held] = field(default_factory=dict)
    operators: Mapping[str, int] = field(default_factory=dict)
    """The ledger's spilled bytes, by the name of the task that made them."""
    unlisted_bytes: int = 0
    """Of its objects that are in use now, those that no ledger follows."""

    def ran_during(self, burst: Burst) -> bool:
        return any(map(self._ran_at, burst.times or (self.started,)))

    def ran_throughout(self, burst: Burst) -> bool:
        return all(map(self._ran_at, burst.times))

    def _ran_at(self, time: float) -> bool:
        return self.started - _CLOCK_SECONDS <= time <= self.ended + _CLOCK_SECONDS


@dataclass(frozen=True, kw_only=True)
class Share:
    """What one job, or one of its operators, spilled. `job` is None for what is unattributed."""

    job: str | None
    operator: str | None = None
    spilled_bytes: int
    estimated_bytes: int
    """The part of `spilled_bytes` that was inferred, not seen."""
    lost_seconds: float | None
    """An estimate: its share of the disk's time, on the Pod where that is longest."""
    missing: str | None = None


@dataclass(frozen=True, kw_only=True)
class Store:
    """The object store that would have spared a group its spilling."""

    group: str
    pod: str
    """The one that held most."""
    now_bytes: int
    peak_bytes: int
    is_upper_bound: bool

    @property
    def size_bytes(self) -> int:
        size = max(self.peak_bytes, self.now_bytes * SPILL_THRESHOLD) * STORE_MARGIN
        step = GIB if size > 10 * GIB else 16 * MIB
        return math.ceil(size / SPILL_THRESHOLD / step) * step

    @property
    def size(self) -> str:
        return to_quantity(self.size_bytes)


@dataclass(frozen=True)
class _Part:
    node: str
    driver: Driver | None
    size: int
    is_seen: bool = False
    suspects: frozenset[str] = frozenset()


class Spilling:
    """A cluster's spilled bytes, shared out among its jobs. `gaps` say what could not be read."""

    def __init__(
        self, nodes: Iterable[Node], drivers: Iterable[Driver], gaps: Iterable[str] = ()
    ) -> None:
        self.nodes = {node.id: node for node in nodes}
        self.drivers = sorted(drivers, key=lambda driver: driver.started)
        self.gaps = list(gaps)
        self._parts = [
            _Part(node, driver, held.spilled, is_seen=True)
            for driver in self.drivers
            for node, held in driver.ledger.items()
            if held.spilled
        ]
        unlisted = [driver.unlisted_bytes for driver in self.drivers]
        for node in self.nodes.values():
            self._parts += self._unseen(node, unlisted)

    def by_job(self) -> list[Share]:
        """Every job, the largest first, and last what is unattributed."""
        parts: dict[str | None, list[_Part]] = {driver.job: [] for driver in self.drivers}
        for part in self._parts:
            parts.setdefault(part.driver.job if part.driver else None, []).append(part)
        suspects = sorted({job for part in parts.get(None, ()) for job in part.suspects})
        why = "No job is known to have run on those Pods at the time."
        if suspects:
            why = (
                f"One or more of {abridged(', '.join(suspects))}. Ray does not keep whose objects "
                "they were: only those that a job's driver owns are noted, and only if "
                "kuberay-nb submitted the job."
            )
        shares = []
        for job, own in parts.items():
            doubt = "Some of the unattributed bytes may be its own." if job in suspects else None
            if (lost := self._lost(own)) is None:
                doubt = doubt or _NO_TIME
            shares.append(
                Share(
                    job=job,
                    spilled_bytes=sum(part.size for part in own),
                    estimated_bytes=sum(part.size for part in own if job and not part.is_seen),
                    lost_seconds=lost,
                    missing=doubt if job else " ".join([why, *self.gaps]),
                )
            )
        return sorted(shares, key=lambda share: (share.job is None, -share.spilled_bytes))

    def by_operator(self) -> list[Share]:
        """Each job's bytes by the operator, or other task, that made the objects."""
        shares = []
        for job in self.by_job():
            own = [driver for driver in self.drivers if driver.job == job.job]
            named = _sums(item for driver in own for item in driver.operators.items())
            rest = job.spilled_bytes - named.total()
            why = job.missing if job.job is None else "The task that made them is not known."
            for operator, size in [*named.most_common(), *[(None, rest)] * (rest > 0)]:
                lost = job.lost_seconds and job.lost_seconds * size / job.spilled_bytes
                shares.append(
                    Share(
                        job=job.job,
                        operator=operator,
                        spilled_bytes=size,
                        estimated_bytes=0 if operator else job.estimated_bytes,
                        lost_seconds=lost,
                        missing=(_NO_TIME if lost is None else None) if operator else why,
                    )
                )
        return shares

    def stores(self, job: str | None = None) -> list[Store]:
        """A store for each group in which anything spilled, or in which this job did."""
        found: dict[str, Store] = {}
        parts = defaultdict(list)
        for part in self._parts:
            if job is None or job in part.suspects or (part.driver and part.driver.job == job):
                parts[part.node].append(part)
        for node in (self.nodes[key] for key in parts if key in self.nodes):
            store = max(
                (self._store(node, part, parts[node.id]) for part in parts[node.id]), key=_peak
            )
            found[node.group] = max(found.get(node.group, store), store, key=_peak)
        return list(found.values())

    def _store(self, node: Node, part: _Part, parts: Sequence[_Part]) -> Store:
        """What the node held at most while one job ran, with those that ran beside it."""
        driver = part.driver
        beside = [
            other.ledger.get(node.id, Held()).peak
            for other in self.drivers
            if driver and other.started <= driver.ended and driver.started <= other.ended
        ]
        peak = sum(beside)
        own = [other for other in parts if other.driver is driver]
        unseen = sum(other.size for other in own if not other.is_seen)
        # A ledger's peak includes the objects that spilled too late for it to see.
        is_bound = unseen > (self._room(driver, node) if driver else 0) + _NOISE_BYTES
        if is_bound:
            peak = max(peak, int(node.store_bytes * SPILL_THRESHOLD)) + unseen
        return Store(
            group=node.group,
            pod=node.pod,
            now_bytes=node.store_bytes,
            peak_bytes=peak,
            is_upper_bound=is_bound,
        )

    def _unseen(self, node: Node, unlisted: list[int]) -> list[_Part]:
        """Share out what no ledger saw. Takes what it uses from each driver's `unlisted`."""
        bursts = node.bursts or [Burst(node.spilled_bytes)]
        left = [burst.size for burst in bursts]
        for driver in self.drivers:
            seen = driver.ledger.get(node.id, Held()).spilled
            during = [at for at, burst in enumerate(bursts) if seen and driver.ran_during(burst)]
            # A burst that reaches beyond its run may be another job's, so that one comes last.
            for at in sorted(during, key=lambda at: not driver.ran_throughout(bursts[at])):
                taken = min(seen, left[at])
                seen, left[at] = seen - taken, left[at] - taken
        there = {
            index: driver
            for index, driver in enumerate(self.drivers)
            if driver.nodes is None or node.id in driver.nodes or node.id in driver.ledger
        }
        rooms = {index: self._room(driver, node) for index, driver in there.items()}
        parts = []
        for burst, size in zip(bursts, left, strict=True):
            if size < _NOISE_BYTES:
                continue
            running = [index for index, driver in there.items() if driver.ran_during(burst)]
            suspects = frozenset(there[index].job for index in running)
            # Only a job with enough objects to fill much of the store is taken for the cause.
            able = [
                i for i in running if rooms[i] or there[i].unlisted_bytes > node.store_bytes / 2
            ]
            taken = 0
            if len(suspects) == 1:
                index, taken = (able or running)[-1], size
            elif len(able) == 1:
                index = able[0]
                taken = min(size, rooms[index] + unlisted[index])
                unlisted[index] -= max(0, taken - rooms[index])
                rooms[index] = max(0, rooms[index] - taken)
            if taken:
                parts.append(_Part(node.id, there[index], taken))
            if size - taken >= _NOISE_BYTES:
                parts.append(_Part(node.id, None, size - taken, suspects=suspects))
        return parts

    @staticmethod
    def _room(driver: Driver, node: Node) -> int:
        """How much more of a ledger's objects may have spilled, just before they were freed."""
        held = driver.ledger.get(node.id, Held())
        return min(held.made - held.spilled, held.peak) if held.peak > node.store_bytes / 2 else 0

    def _lost(self, parts: Iterable[_Part]) -> float | None:
        sizes = _sums((part.node, part.size) for part in parts)
        # As a rate, since the totals can be some seconds behind the logs.
        seconds = [
            node.disk_seconds * size / node.spilled_bytes
            for key, size in sizes.items()
            if (node := self.nodes.get(key)) and node.spilled_bytes
        ]
        return max(seconds, default=None) if sizes else 0


def _peak(store: Store) -> int:
    return store.peak_bytes


def _sums(items: Iterable[tuple[str, int]]) -> Counter[str]:
    sums: Counter[str] = Counter()
    for key, size in items:
        sums[key] += size
    return sums
