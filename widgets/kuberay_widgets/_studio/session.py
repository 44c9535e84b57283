"""The state that the Studio's steps share, and references to the groups of its design."""

from __future__ import annotations

import itertools
import threading
from collections import Counter, deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import traitlets

from kuberay_nb import (
    Cluster,
    ClusterSpec,
    Connection,
    InvalidSpec,
    Inventory,
    JobSpec,
    Preflight,
    Prices,
    ServiceSpec,
    WorkerGroup,
)
from kuberay_nb._api.protocols import CapacitySource
from kuberay_nb._hardware.prices import prices_or_list
from kuberay_nb._kube.gke_name import GkeName
from kuberay_nb._sizing.cost import Cost, cost_of
from kuberay_nb._spec.groups import GroupSpec
from kuberay_nb.cloud._billable import BillableResources

_UNDO_DEPTH = 100
GroupKey = tuple[str, int] | None
"""A worker group's name and which of that name it is, since a file may repeat one; or the head."""
_LONGEST_STEM = 48


def as_cluster_spec(value: object) -> ClusterSpec:
    """Check for a `ClusterSpec`. A job or a service would lose its command and files here."""
    if isinstance(value, JobSpec | ServiceSpec):
        kind = "RayJob" if isinstance(value, JobSpec) else "RayService"
        raise InvalidSpec(
            f"{value.name} is a {kind}, and the Studio designs only clusters. To edit its "
            "cluster here, run spec = kn.load(path) and studio.value = spec.cluster. "
            "Then spec.replace(cluster=studio.value).save(path) keeps the rest of it."
        )
    if not isinstance(value, ClusterSpec):
        raise InvalidSpec(
            f"The Studio's value is a ClusterSpec, not a {type(value).__name__}. "
            "Read a file with kn.load(path), or a manifest with kn.ClusterSpec.from_manifest."
        )
    return value


@dataclass(frozen=True, eq=False)
class Review:
    """One run of preflight. With neither a report nor a failure, it is still under way."""

    time: float | None = None
    report: Preflight | None = None
    failure: str | None = None


@dataclass(frozen=True)
class Destination:
    """Where, and how, the Cloud step would get nodes."""

    gke: GkeName
    zone: str
    from_zero: bool
    k8s: Connection | None
    """The connection, if it is to this cluster."""


class Session(traitlets.HasTraits):
    """What the steps share: the design, the connection and the cluster on show.

    Clicks, cells and threads all change it, so its traits are set only under `lock`.
    """

    spec: ClusterSpec = traitlets.Any()  # type: ignore[assignment]
    k8s: Connection | None = traitlets.Any()  # type: ignore[assignment]
    cluster: Cluster | None = traitlets.Any()  # type: ignore[assignment]
    step: str = traitlets.Unicode()  # type: ignore[assignment]
    review: Review | None = traitlets.Any()  # type: ignore[assignment]
    """The preflight of the present design and connection."""
    disk_types: Mapping[str, str] | None = traitlets.Any()  # type: ignore[assignment]
    """The disk type of each of the connection's storage classes, once they are read."""
    target: Destination | None = traitlets.Any()  # type: ignore[assignment]
    teardowns: int = traitlets.Int()  # type: ignore[assignment]
    """How many teardowns have run. Each outdates the plan and the outcome on show."""
    billable: Mapping[GkeName, BillableResources] = traitlets.Any({})  # type: ignore[assignment]
    """The pools and requests of the GKE clusters that the user asked about, and no other."""

    def __init__(
        self, spec: ClusterSpec, k8s: Connection | None, prices: Prices, inventory: Inventory | None
    ) -> None:
        super().__init__(spec=spec, k8s=k8s, step="Connect" if k8s is None else "Design")
        self._prices, self.inventory = prices, inventory
        self.lock = threading.RLock()
        self.outdated = threading.Event()
        """Set to have `billable` read again at once."""
        self.unread: set[GkeName] = set()
        """GKE clusters to read once on any step, as an apply may end after the user moves on."""
        self.refused: dict[object, str] = {}
        """For each field whose entry the design did not take, the reason."""
        self._earlier: deque[ClusterSpec] = deque(maxlen=_UNDO_DEPTH)
        self._opened: Connection | None = None
        self._closed = False
        # The first observer, so that no other sees a review of what was there before.
        self.observe(self._forget, ["spec", "k8s"])

    @property
    def nodes(self) -> CapacitySource:
        return CapacitySource(self.k8s, self.inventory)

    @property
    def prices(self) -> Prices:
        """The user's prices, in the connection's region."""
        return prices_or_list(self._prices, self.k8s.context if self.k8s else "")

    def cost(self, spec: ClusterSpec) -> Cost:
        return cost_of(spec, self.prices, disk_types=self.disk_types)

    @property
    def can_undo(self) -> bool:
        return bool(self._earlier)

    def edit(self, change: Callable[[ClusterSpec], ClusterSpec]) -> None:
        with self.lock:
            if (spec := change(self.spec)) != self.spec:
                self._earlier.append(self.spec)
            self.spec = spec  # an equal one may know the file that it came from

    def undo(self) -> None:
        with self.lock:
            if self._earlier:
                self.spec = self._earlier.pop()

    def go(self, step: str) -> None:
        with self.lock:
            self.step = step

    def follow(self, k8s: Connection, cluster: Cluster) -> bool:
        """Show a cluster's dashboard, unless the session has left its connection."""
        with self.lock:
            if k8s is self.k8s:
                self.cluster, self.step = cluster, "Dashboard"
            return k8s is self.k8s

    def track(self, gke: GkeName) -> None:
        """Start to read a GKE cluster's pools and requests."""
        with self.lock:
            self.billable = {gke: BillableResources(gke), **self.billable}
            self.unread.add(gke)
        self.outdated.set()

    def followed(self, *, on_show: bool) -> list[BillableResources]:
        """What to keep fresh: all that may start to bill and, if `on_show`, the target's."""
        chosen = self.target.gke if on_show and self.target else None
        tracked = self.billable.values()
        return [found for found in tracked if found.pending or found.target == chosen]

    def adopt(self, k8s: Connection) -> None:
        """Move to a connection that the Studio opened, and so must close."""
        with self.lock:
            if self._closed:
                finished: Connection | None = k8s
            else:
                finished, self._opened = self._opened, k8s
                self.cluster, self.k8s = None, k8s
        if finished is not None:
            finished.close()

    def _forget(self, change: Mapping[str, object]) -> None:
        self.review = None
        if change["name"] == "k8s":
            self.disk_types = None

    def close(self) -> None:
        with self.lock:
            self._closed = True
            self.unobserve_all()
            finished, self._opened = self._opened, None
        if finished is not None:
            finished.close()


def groups_by_key(spec: ClusterSpec) -> dict[GroupKey, GroupSpec]:
    """The head and the worker groups, in order."""
    groups: dict[GroupKey, GroupSpec] = {None: spec.head}
    seen: Counter[str] = Counter()
    for group in spec.workers:
        groups[group.name, seen[group.name]] = group
        seen[group.name] += 1
    return groups


def free_name(spec: ClusterSpec, stem: str) -> str:
    """`stem`, with a number added if a group has that name."""
    taken = {group.name for group in spec.workers}
    numbered = (f"{stem[:_LONGEST_STEM]}-{number}" for number in itertools.count(2))
    return next(name for name in itertools.chain([stem], numbered) if name not in taken)


class GroupRef:
    """One group of the session's design. It follows the group when its own form renames it."""

    def __init__(self, session: Session, key: GroupKey) -> None:
        self._session, self.key = session, key

    @property
    def group(self) -> GroupSpec:
        group = groups_by_key(self._session.spec).get(self.key)
        if group is None:
            raise InvalidSpec("That group is no longer in the design. Choose another.")
        return group

    @property
    def worker_group(self) -> WorkerGroup:
        group = self.group
        assert isinstance(group, WorkerGroup)
        return group

    def replace(self, **changes: Any) -> None:
        def changed(spec: ClusterSpec) -> ClusterSpec:
            group = self.group.replace(**changes)
            if not isinstance(group, WorkerGroup):
                return spec.replace(head=group)
            spec = self._spliced(spec, group)
            if "name" in changes:
                self.key = group.name, 0
            return spec

        self._session.edit(changed)

    def change(self, change: Callable[[WorkerGroup], WorkerGroup]) -> None:
        self._session.edit(lambda spec: self._spliced(spec, change(self.worker_group)))

    def copy(self) -> GroupKey:
        group = self.worker_group
        name = free_name(self._session.spec, group.name or "workers")
        self._session.edit(lambda spec: self._spliced(spec, group, group.replace(name=name)))
        return name, 0

    def remove(self) -> None:
        self._session.edit(self._spliced)

    def _spliced(self, spec: ClusterSpec, *groups: WorkerGroup) -> ClusterSpec:
        """The spec with `groups` in place of this one."""
        keys = [key for key in groups_by_key(spec) if key is not None]
        workers = [
            group
            for key, old in zip(keys, spec.workers, strict=True)
            for group in (groups if key == self.key else [old])
        ]
        return spec.replace(workers=workers)
