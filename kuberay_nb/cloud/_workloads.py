"""Find the workloads and claims in a GKE cluster, and those that would lose their node pool."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from kuberay_nb._core import labels
from kuberay_nb._core.capacity import Node
from kuberay_nb._core.errors import InvalidSpec, NotFound
from kuberay_nb._core.manifest import dig
from kuberay_nb._doctor.field import Field
from kuberay_nb._doctor.scheduling import REQUIRED_AFFINITY, Demand
from kuberay_nb._hardware.disks import GKE_DISKS
from kuberay_nb._kube import paths
from kuberay_nb._kube.client import Object
from kuberay_nb.cloud._gke import VOLUMES, InClusterResources
from kuberay_nb.cloud._pools import LivePool

_CLAIM = "PersistentVolumeClaim"
_KINDS = {
    paths.RAY_API: ("RayCluster", "RayJob", "RayService", "RayCronJob"),
    "/apis/apps/v1": ("Deployment", "StatefulSet", "DaemonSet", "ReplicaSet"),
    "/apis/batch/v1": ("Job", "CronJob"),
    "/api/v1": ("Pod", "ReplicationController", _CLAIM),
}
_SYSTEM_NAMESPACES = ("kube-system", "gmp-system", "gke-gmp-system", "gke-system")


@dataclass(frozen=True)
class Workload:
    """An object that runs Pods, or will, or a claim."""

    title: str
    pods: Sequence[Object]
    """The specs of its Pods. For a claim, of a Pod that could mount it, if not all can."""
    is_waiting: bool
    """Whether it is in line for any node that suits it."""
    storage_classes: frozenset[str]

    def selects(self, key: str, value: str) -> bool:
        return any(dig(pod, "nodeSelector", key) == value for pod in self.pods)


def read_workloads(in_cluster: InClusterResources) -> list[Workload]:
    """Those of every namespace, except the system's and those that have ended."""
    volumes = {volume["metadata"]["name"]: volume for volume in in_cluster.items(VOLUMES)}
    found: list[tuple[str, Object]] = []
    for api, kinds in _KINDS.items():
        for kind in kinds:
            with contextlib.suppress(NotFound):  # KubeRay may be absent, or older
                found += [(kind, one) for one in in_cluster.items(f"{api}/{kind.lower()}s")]
    staying = {one["metadata"]["uid"] for _, one in found if not _is_terminating(one)}
    return [_workload(kind, one, volumes) for kind, one in found if _counts(kind, one, staying)]


def is_reclaimed(volume: Object) -> bool:
    """Whether its cluster will delete a volume's disk, given that no workload's claim is left."""
    namespace = dig(volume, "spec", "claimRef", "namespace")
    return (
        bool(namespace and not _is_system(namespace))
        and volume["spec"].get("persistentVolumeReclaimPolicy") == "Delete"
        and dig(volume, "status", "phase") != "Failed"
    )


def stranded(
    workloads: Sequence[Workload],
    nodes: Sequence[Node],
    pools: Sequence[LivePool],
    going: set[str],
) -> Iterator[str]:
    """Name each workload that runs on a `going` pool, waits for one, or fits nowhere else."""
    nodes = list(nodes)
    for pool in pools:  # one that is scaled to zero has no Node to show
        with contextlib.suppress(InvalidSpec):
            nodes.append(pool.node())
    pool_of = {node.name: node.labels.get(labels.NODE_POOL, "") for node in nodes}
    for workload in workloads:
        for pod in workload.pods:
            if bound := pod.get("nodeName"):
                places = {pool_of.get(bound, "")}
            else:
                demand = Demand(Field.of(pod))
                allowed = filter(demand.allows, nodes)
                places = {pool_of[n.name] for n in allowed if not demand.shortfalls(n.allocatable)}
            if places & going and (workload.is_waiting or places <= going):
                yield f"{workload.title} on {min(places & going)}"


def _is_system(namespace: str) -> bool:
    return namespace in _SYSTEM_NAMESPACES or namespace.startswith("gke-managed-")


def _is_terminating(found: Object) -> bool:
    return "deletionTimestamp" in found["metadata"]


def _counts(kind: str, found: Object, staying: set[str]) -> bool:
    metadata, status = found["metadata"], found.get("status") or {}
    if _is_system(metadata["namespace"]) or _is_terminating(found):
        return False
    for owner in metadata.get("ownerReferences", ()):
        if (kind, owner["kind"]) in (("Pod", "DaemonSet"), ("ReplicaSet", "Deployment")):
            return False  # the owner speaks for it
        if (kind, owner["kind"]) == (_CLAIM, "Pod") and owner["uid"] not in staying:
            return False  # it goes with its Pod
    ends = {status.get("phase"), status.get("jobDeploymentStatus")}
    if kind == "Job":
        ends = {c["type"] for c in status.get("conditions", ()) if c["status"] == "True"}
    return not ends & {"Succeeded", "Complete", "Failed"}


def _workload(kind: str, found: Object, volumes: dict[str, Object]) -> Workload:
    metadata, spec = found["metadata"], found.get("spec") or {}
    title = f"{kind} {metadata['namespace']}/{metadata['name']}"
    if kind == "Pod" and (cluster := dig(metadata, "labels", labels.RAY_CLUSTER)):
        title = f"RayCluster {metadata['namespace']}/{cluster}"
    pods = [] if kind == "DaemonSet" else list(_with_key(spec, "containers"))
    volume = dig(volumes, spec.get("volumeName", ""), "spec", default={})
    if "nodeAffinity" in volume and dig(volume, "csi", "driver") != GKE_DISKS:  # a node's own disk
        affinity = {"nodeAffinity": {REQUIRED_AFFINITY: volume["nodeAffinity"].get("required")}}
        pods = [{"affinity": affinity, "tolerations": [{"operator": "Exists"}]}]
    is_waiting = kind == "Pod" or (kind.startswith("Ray") and bool(spec.get("suspend")))
    classes = frozenset(claim["storageClassName"] for claim in _with_key(spec, "storageClassName"))
    return Workload(title, pods, is_waiting, classes)


def _with_key(tree: Any, key: str) -> Iterator[Object]:
    """The mappings that have this key, at any depth, since each kind nests its templates anew."""
    if isinstance(tree, dict) and key in tree:
        yield tree
    elif isinstance(tree, dict | list):
        for branch in tree.values() if isinstance(tree, dict) else tree:
            yield from _with_key(branch, key)
