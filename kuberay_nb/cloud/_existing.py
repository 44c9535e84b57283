"""Read what a GKE cluster already has, so that a plan can leave it out."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Protocol

from kuberay_nb._core import labels
from kuberay_nb._core.capacity import Capacity
from kuberay_nb._core.errors import Error, Forbidden, InvalidSpec, NotFound
from kuberay_nb._hardware.disks import StorageClass
from kuberay_nb._kube.client import Client
from kuberay_nb._kube.gke_name import GkeName
from kuberay_nb._profiles.inventory import Inventory
from kuberay_nb.cloud._network import Headroom
from kuberay_nb.cloud._pools import FAILED, LiveCluster, LivePool, read_cluster
from kuberay_nb.cloud._steps import SYSTEM_POOL


class Connected(Protocol):
    """A `kn.Connection`."""

    _client: Client

    @property
    def context(self) -> str: ...
    @property
    def namespace(self) -> str: ...
    def _capacity(self) -> Capacity: ...
    def _storage_classes(self) -> tuple[StorageClass, ...]: ...


@dataclass(kw_only=True)
class Existing:
    """What the cluster already has. By default, nothing."""

    has_cluster: bool = False
    autopilot: bool = False
    has_own_kuberay: bool = False
    features: set[str] = field(default_factory=set)
    capacity: Capacity = field(default_factory=Capacity)
    """With every pool at its full size."""
    headroom: Headroom = field(default_factory=Headroom)
    pools: tuple[LivePool, ...] = ()
    entries: dict[str, Any] = field(default_factory=dict)
    """The pools that will have nodes, as an `Inventory` takes them."""
    storage_classes: tuple[StorageClass, ...] = ()
    notes: list[str] = field(default_factory=list)

    def add_kubernetes(self, k8s: Connected) -> None:
        self.capacity = k8s._capacity()
        self.autopilot = any(node.is_autopilot for node in self.capacity.nodes)
        # A connection exists only where KubeRay does, and the add-on would clash with another copy.
        self.features.add("ray-operator")
        if any(labels.METADATA_SERVER in node.labels for node in self.capacity.nodes):
            self.features.add("workload-identity")
        try:
            self.storage_classes = k8s._storage_classes()
        except Forbidden:
            self.notes.append("You may not list storage classes, so any that is planned may exist.")

    def add_google(self, cluster: LiveCluster) -> None:
        self.has_own_kuberay = "ray-operator" in self.features - cluster.features
        self.features |= cluster.features
        self.autopilot, self.headroom = cluster.autopilot, cluster.headroom
        self.pools = cluster.pools
        for pool in cluster.pools:
            # Ours is there for GKE's own Pods, and only Kubernetes can show what they leave.
            if self.capacity.nodes or not (pool.ours and pool.name == SYSTEM_POOL):
                self._add_pool(pool)
        if self.entries:
            self.capacity = Inventory(self.entries)._beside(self.capacity)

    def _add_pool(self, pool: LivePool) -> None:
        as_seen = f"pool {pool.name} counts only for the Nodes that can be seen"
        if pool.state in FAILED:
            self.notes.append(f"There is already the pool {pool}")
        elif pool.nodes is None and pool.max_nodes is None:
            self.notes.append(f"The {as_seen}, so it may be planned again. {pool.message}".rstrip())
        if not (nodes := pool.max_nodes or pool.nodes) or pool.state in ("stopping", "error"):
            return
        try:
            pool.node()
        except InvalidSpec:
            self.notes.append(f"The size of {pool.machine_type} is not known, so the {as_seen}.")
        else:
            self.entries[pool.name] = pool.entries(nodes)


def read_existing(target: GkeName, k8s: Connected | None) -> Existing:
    """Read what the cluster has from Google's API and, given a connection, from Kubernetes."""
    found = Existing(has_cluster=True)
    if k8s:
        found.add_kubernetes(k8s)
    try:
        cluster = read_cluster(target.project, target.location, target.name)
    except Error as error:
        if k8s is None:
            raise
        if unread := found.capacity.unread_nodes:
            raise Forbidden(f"What the cluster has cannot be seen. {unread} {error}") from None
        found.notes.append(
            "Google's API could not be read, so only today's Nodes count, and a pool that is "
            f"scaled to zero may be planned again. {error}"
        )
        return found
    if cluster is None:
        raise NotFound(
            f"There is no GKE cluster {target.path}. Check the names. In Python, plan a new "
            "cluster by leaving out k8s= and existing=."
        )
    found.add_google(cluster)
    return found
