"""What the Studio's steps share: the design, the connection and the cluster on show."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

import traitlets

from kuberay_nb import Cluster, ClusterSpec, Connection, InvalidSpec, JobSpec, Prices, ServiceSpec
from kuberay_nb._api.protocols import CapacitySource
from kuberay_nb._kube.gke_name import GkeName
from kuberay_nb._sizing.cost import Cost, cost_of
from kuberay_nb.cloud._billable import BillableResources

if TYPE_CHECKING:
    from kuberay_nb import Inventory, Preflight

_UNDO_DEPTH = 100


def as_cluster_spec(value: object) -> ClusterSpec:
    """Taking only a job's cluster would drop its command and files, so the user does that."""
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
    """Clicks, cells and threads all change it, so its traits are set only under `lock`."""

    spec: ClusterSpec = traitlets.Any()  # type: ignore[assignment]
    k8s: Connection | None = traitlets.Any()  # type: ignore[assignment]
    cluster: Cluster | None = traitlets.Any()  # type: ignore[assignment]
    step: str = traitlets.Unicode()  # type: ignore[assignment]
    review: Review | None = traitlets.Any()  # type: ignore[assignment]
    """Always of the present design and connection."""
    disk_types: Mapping[str, str] | None = traitlets.Any()  # type: ignore[assignment]
    """Of the connection's storage classes, once they are read."""
    target: Destination | None = traitlets.Any()  # type: ignore[assignment]
    teardowns: int = traitlets.Int()  # type: ignore[assignment]
    """Counted, since each outdates what a plan or an apply has said."""
    holdings: Mapping[GkeName, BillableResources] = traitlets.Any({})  # type: ignore[assignment]
    """Of every GKE cluster that the user has asked about. Google hears of no other."""

    def __init__(
        self, spec: ClusterSpec, k8s: Connection | None, prices: Prices, inventory: Inventory | None
    ) -> None:
        super().__init__(spec=spec, k8s=k8s, step="Connect" if k8s is None else "Design")
        self.prices, self.inventory = prices, inventory
        self.lock = threading.RLock()
        self.outdated = threading.Event()
        """Set to have `holdings` read again at once."""
        self.unread: set[GkeName] = set()
        """To be read once on any step, since an apply may end after the user has moved on."""
        self.refused: dict[object, str] = {}
        """For each field whose entry the design did not take, the reason."""
        self._earlier: deque[ClusterSpec] = deque(maxlen=_UNDO_DEPTH)
        self._opened: Connection | None = None
        self._closed = False
        # The first observer, so that no other sees a review of what was there before.
        self.observe(self._forget, ["spec", "k8s"])

    @property
    def sources(self) -> CapacitySource:
        return CapacitySource(self.k8s, self.inventory)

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

    def look_at(self, gke: GkeName) -> None:
        with self.lock:
            self.holdings = {gke: BillableResources(gke), **self.holdings}
            self.unread.add(gke)
        self.outdated.set()

    def followed(self, *, on_show: bool) -> list[BillableResources]:
        """Those that may start to bill and, while the Cloud step is on show, its target's."""
        chosen = self.target.gke if on_show and self.target else None
        return [held for held in self.holdings.values() if held.pending or held.target == chosen]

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
