"""What a GKE cluster has already, and what applying and teardown need from inside it."""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

from kuberay_nb._core import labels
from kuberay_nb._core.capacity import Capacity
from kuberay_nb._core.errors import Conflict, Error, Forbidden, InvalidSpec, NotFound
from kuberay_nb._core.manifest import dig
from kuberay_nb._hardware.disks import GKE_DISKS, StorageClass
from kuberay_nb._kube import paths
from kuberay_nb._kube.capacity import RUNNING_PODS, decode_nodes
from kuberay_nb._kube.client import Client, Object
from kuberay_nb._kube.gke_name import GkeName
from kuberay_nb._profiles.inventory import Inventory
from kuberay_nb.cloud._new_pools import Entry, live_entry, node_of
from kuberay_nb.cloud._pools import FAILED, SYSTEM_POOL, LiveCluster, read_cluster
from kuberay_nb.cloud._steps import Feature, Target

_METADATA_SERVER = "iam.gke.io/gke-metadata-server-enabled"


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
    """By default, nothing."""

    has_cluster: bool = False
    autopilot: bool = False
    has_own_kuberay: bool = False
    features: set[Feature] = field(default_factory=set)
    capacity: Capacity = field(default_factory=Capacity)
    """With every pool at its full size."""
    pool_names: tuple[str, ...] = ()
    entries: dict[str, Entry] = field(default_factory=dict)
    policies: set[str] = field(default_factory=set)
    storage_classes: tuple[str, ...] = ()
    notes: list[str] = field(default_factory=list)


def read_existing(target: Target, k8s: Connected | None) -> Existing:
    found = Existing(has_cluster=True)
    if k8s:
        _add_kubernetes(found, k8s)
    try:
        cluster = read_cluster(target.project, target.location, target.cluster)
    except Error as error:
        if k8s is None:
            raise
        if found.capacity.unread_nodes:
            raise Forbidden(
                f"What the cluster has cannot be seen. {found.capacity.unread_nodes} {error}"
            ) from None
        found.notes.append(
            "Google's API could not be read, so only today's Nodes count, and a pool that is "
            f"scaled to zero may be planned again. {error}"
        )
        return found
    if cluster is None:
        raise NotFound(
            f"There is no GKE cluster {target.path}. Check the names, or plan a new cluster by "
            "leaving out k8s= and existing=."
        )
    _add_google(found, cluster)
    return found


def _add_kubernetes(found: Existing, k8s: Connected) -> None:
    found.capacity = k8s._capacity()
    nodes = found.capacity.nodes
    found.autopilot = any(node.is_autopilot for node in nodes)
    # A connection exists only where KubeRay does, and the add-on would clash with another copy.
    found.features.add("ray-operator")
    if any(_METADATA_SERVER in node.labels for node in nodes):
        found.features.add("workload-identity")
    try:
        found.storage_classes = tuple(each.name for each in k8s._storage_classes())
    except Forbidden:
        found.notes.append("You may not list storage classes, so any that is planned may exist.")


def _add_google(found: Existing, cluster: LiveCluster) -> None:
    found.has_own_kuberay = "ray-operator" in found.features and not cluster.ray_operator
    flags: dict[Feature, bool] = {
        "ray-operator": cluster.ray_operator,
        "workload-identity": cluster.workload_identity,
        "bucket-mounts": cluster.bucket_mounts,
    }
    found.features |= {feature for feature, is_on in flags.items() if is_on}
    found.autopilot = cluster.autopilot
    found.pool_names = tuple(pool.name for pool in cluster.pools)
    found.policies = {pool.policy for pool in cluster.pools if pool.policy}
    if cluster.autopilot:
        return
    for pool in cluster.pools:
        if pool.state in FAILED:
            found.notes.append(f"There is already the pool {pool}")
        elif pool.nodes is None and pool.max_nodes is None:
            found.notes.append(
                f"The pool {pool.name} counts only for the Nodes that can be seen, so it may be "
                f"planned again. {pool.message}".rstrip()
            )
        if entry := live_entry(pool):
            try:
                node_of(pool.name, entry)
            except InvalidSpec:
                found.notes.append(
                    f"The size of {pool.machine_type} is not known, so the pool {pool.name} "
                    "counts only for the Nodes that can be seen."
                )
            else:
                found.entries[pool.name] = entry
    if found.entries:
        found.capacity = Inventory(found.entries)._beside(found.capacity)


class InClusterResources:
    """Without a client it logs in at first need, since the cluster may be yet to be made."""

    def __init__(self, target: Target, client: Client | None) -> None:
        self._name = GkeName(target.project, target.location, target.cluster)
        self._target, self._given = target, client
        self._own: Client | None = None
        if client and GkeName.of_context(client.context) not in (None, self._name):
            raise InvalidSpec(
                f"k8s is connected to {client.context}, not to {self._name}. Leave it out, or use "
                f"kn.connect(gke='{self._name}')."
            )

    def close(self) -> None:
        if self._own:
            self._own.close()

    def storage_classes(self) -> list[Object]:
        return self._list(paths.STORAGE_CLASSES)

    def storage_class(self, name: str) -> Object | None:
        return next((c for c in self.storage_classes() if c["metadata"]["name"] == name), None)

    def create_storage_class(self, manifest: Mapping[str, Any]) -> bool:
        """False if one of that name is there."""
        if self.storage_class(manifest["metadata"]["name"]):
            return False
        try:
            self._client().create(paths.STORAGE_CLASSES, manifest)
        except Conflict:
            return False
        return True

    def delete_storage_class(self, found: Object) -> None:
        name, uid = found["metadata"]["name"], found["metadata"]["uid"]
        with contextlib.suppress(NotFound):
            self._client().delete(f"{paths.STORAGE_CLASSES}/{name}", uid=uid)

    def claims_of(self, storage_class: str) -> list[str]:
        return [
            f"{claim['metadata']['namespace']}/{claim['metadata']['name']}"
            for claim in self._list("/api/v1/persistentvolumeclaims")
            if dig(claim, "spec", "storageClassName") == storage_class and _stays(claim)
        ]

    def disks(self) -> list[str]:
        """The Compute Engine disks behind its persistent volumes."""
        sources = [dig(volume, "spec", "csi") for volume in self._list("/api/v1/persistentvolumes")]
        handles = [each["volumeHandle"] for each in sources if dig(each, "driver") == GKE_DISKS]
        return [handle.rpartition("/")[2] for handle in handles]

    def ray_clusters_on(self, pools: Collection[str]) -> dict[str, set[str]]:
        """For each pool that runs Ray Pods, their clusters as `namespace/name`."""
        selector = {"labelSelector": f"{labels.NODE_POOL} in ({','.join(pools)})"}
        nodes = decode_nodes(self._client().read(paths.NODES, selector))
        pool_of = {node.name: node.labels[labels.NODE_POOL] for node in nodes}
        if self._given and GkeName.of_context(self._given.context) is None:
            # A renamed context may be any cluster's. Pools' names repeat, above all the first's.
            try:
                with contextlib.closing(InClusterResources(self._target, None)) as logged_in:
                    return logged_in.ray_clusters_on(pools)
            except Error:
                if set(pool_of.values()) <= {SYSTEM_POOL}:
                    raise
        if not pool_of:
            return {}
        users: dict[str, set[str]] = {}
        for pod in self._list(paths.ALL_PODS, labelSelector=labels.RAY_CLUSTER, **RUNNING_PODS):
            if (pool := pool_of.get(pod["spec"]["nodeName"])) and _stays(pod):
                metadata = pod["metadata"]
                cluster = f"{metadata['namespace']}/{metadata['labels'][labels.RAY_CLUSTER]}"
                users.setdefault(pool, set()).add(cluster)
        return users

    def _list(self, path: str, **params: Any) -> list[Object]:
        return list(self._client().get(path, **params)["items"])

    def _client(self) -> Client:
        from kuberay_nb.cloud._login import gke_target

        if self._given:
            return self._given
        self._own = self._own or Client(gke_target(self._name))
        return self._own


def _stays(found: Object) -> bool:
    return "deletionTimestamp" not in found["metadata"]
