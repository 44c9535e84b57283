"""Delete a RayCluster, RayJob or RayService, wait until it has gone, and say what still bills."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import Any

from kuberay_nb._actions.edit import owner_of, refuse_if_owned
from kuberay_nb._actions.wait import WaitStatus, wait_for
from kuberay_nb._core import labels
from kuberay_nb._core.capacity import Node
from kuberay_nb._core.errors import Error, Forbidden, NotFound
from kuberay_nb._core.manifest import dig, dig_items
from kuberay_nb._core.progress import Progress
from kuberay_nb._core.timing import Deadline
from kuberay_nb._core.wording import counted
from kuberay_nb._hardware.prices import LIST_PRICES, money
from kuberay_nb._hardware.slices import slice_of_node
from kuberay_nb._kube import paths
from kuberay_nb._kube.capacity import decode_nodes
from kuberay_nb._kube.client import CONNECT_SECONDS, Client, Object
from kuberay_nb._kube.resource_ref import ResourceRef
from kuberay_nb._monitor.monitor import ClusterMonitor
from kuberay_nb._monitor.snapshots import owned_by
from kuberay_nb._spec.job_status import job_status

_DELETE_SECONDS = 300
_READ_SECONDS = 5
_NAMES_AT_ONCE = 100
_NAMED_POOLS = 8
_ACCELERATORS = (labels.TPU_ACCELERATOR, labels.GPU_ACCELERATOR)
_ADVICE = (
    "A pool with the autoscaler drops idle nodes after about 10 minutes, down to its minimum; "
    "any other bills until it is deleted. In Python, see cloud.pools() and cloud.teardown()."
)


def delete_resource(ref: ResourceRef, remind: Callable[[str], None]) -> None:
    """Ask for a resource's deletion, and tell `remind` which node pools still bill, if any do."""
    if owner_of(ref.latest):
        _refuse_if_remade(ref)
    reminder = billing_reminder(ref)
    if ref.delete() and reminder:
        remind(reminder)


def wait_until_gone(
    ref: ResourceRef, *, monitor: ClusterMonitor | None = None, clusters: Iterable[str] = ()
) -> None:
    """Wait until a deleted resource and its Pods have gone.

    A RayCluster has its `monitor`. A RayJob or RayService has the `clusters` that it owned before
    its deletion, whose Pods outlast them.
    """
    owned = set(clusters)

    def check(is_last: bool) -> WaitStatus:
        leftovers = _left_of_cluster(monitor) if monitor else _left_of_workload(ref, owned)
        return WaitStatus(leftovers is None, leftovers or "")

    try:
        wait_for(
            ref,
            check,
            deadline=Deadline(_DELETE_SECONDS),
            progress=Progress(quiet=True),
            monitor=monitor,
            advice=(
                f"{ref.name} was deleted, but has not been seen to go. A finalizer or a lost node "
                "may hold it. Delete it again."
            ),
        )
    except Forbidden as error:
        raise Forbidden(
            f"{ref.name} was deleted, but whether its Pods have gone cannot be seen. In Python, "
            f"use delete(wait=False). {error}"
        ) from None


def owned_clusters(ref: ResourceRef) -> set[str]:
    """The names of the RayClusters that a RayJob or RayService owns."""
    selector = f"{labels.RAY_ORIGIN_NAME}={ref.name}"
    listing = ref.client.get(paths.ray(ref.namespace, "rayclusters"), labelSelector=selector)
    return {cluster["metadata"]["name"] for cluster in owned_by([ref.latest], listing["items"])}


def billing_reminder(ref: ResourceRef) -> str | None:
    """Which GKE node pools go on billing after this resource is deleted. Never raises.

    Read it before the deletion, while the Pods still name their nodes.
    """
    with contextlib.suppress(Error):
        resource = ref.read()
        hosts = _hosts(ref)
        try:
            nodes = {node.name: node for node in _nodes(ref.client, resource, hosts)}
        except Forbidden:
            if any(host.startswith("gke-") for host in hosts):
                return f"The node pools that it ran on still bill. {_ADVICE}"
            return None
        return _sentence([node for node in nodes.values() if _is_billed(node)])
    return None


def _refuse_if_remade(ref: ResourceRef) -> None:
    """Refuse to delete a cluster that KubeRay would make again: a service's, or a live job's."""
    resource = ref.find()
    if not (owner := owner_of(resource)) or dig(resource, "metadata", "deletionTimestamp"):
        return
    kind, name = owner
    if kind == "RayJob":
        try:
            status = job_status(ref.client.get(paths.ray(ref.namespace, "rayjobs", name)))
        except (Forbidden, NotFound):
            return
        if status.cluster != ref.name or status.state not in ("starting", "running"):
            return
    refuse_if_owned(ref.latest, "delete")


def _left_of_cluster(monitor: ClusterMonitor) -> str | None:
    state = monitor.current(timeout=CONNECT_SECONDS)
    if state.pods:
        return f"{len(state.pods)} of its Pods are still there. In Python, see pods()."
    return None if state.phase == "deleted" else "It is still there."


def _left_of_workload(ref: ResourceRef, clusters: set[str]) -> str | None:
    is_there, remaining = ref.find(), owned_clusters(ref)
    clusters |= remaining  # the operator may have made one at the last moment
    if is_there or remaining:
        return "It is still there." if is_there else "Its cluster is still there."
    return "Some of its Pods are still there." if _pods_of(ref, clusters, limit="1") else None


def _pods_of(ref: ResourceRef, clusters: Collection[str], **params: str) -> list[Object]:
    if not clusters:
        return []
    selector = f"{labels.RAY_CLUSTER} in ({','.join(sorted(clusters))})"
    path = paths.core(ref.namespace, "pods")
    listing = ref.client.get(path, labelSelector=selector, timeout=_READ_SECONDS, **params)
    return list(listing["items"])


def _hosts(ref: ResourceRef) -> list[str]:
    """The names of the nodes that its Pods run on."""
    status = dig(ref.latest, "status")
    sides = (status, dig(status, "activeServiceStatus"), dig(status, "pendingServiceStatus"))
    owned = [name for side in sides if (name := dig(side, "rayClusterName"))]
    pods = _pods_of(ref, [ref.name] if ref.kind == "RayCluster" else owned)
    return sorted({host for pod in pods if (host := dig(pod, "spec", "nodeName"))})


def _nodes(client: Client, resource: Object, hosts: list[str]) -> Iterator[Node]:
    """The nodes that it runs on, and those of its accelerators: a finished job has no Pods left."""
    selectors = {
        f"{labels.HOSTNAME} in ({','.join(hosts[start : start + _NAMES_AT_ONCE])})"
        for start in range(0, len(hosts), _NAMES_AT_ONCE)
    }
    for selector in sorted(selectors or set(_accelerator_selectors(resource["spec"]))):
        query = {"labelSelector": selector, "resourceVersion": "0"}
        yield from decode_nodes(client.read(paths.NODES, query, timeout=_READ_SECONDS))


def _accelerator_selectors(spec: Mapping[str, Any]) -> Iterator[str]:
    design = spec.get("rayClusterSpec") or spec.get("rayClusterConfig") or spec
    for group in dig_items(design, "workerGroupSpecs"):
        wanted = dig(group, "template", "spec", "nodeSelector") or {}
        if any(key in wanted for key in _ACCELERATORS):
            yield ",".join(f"{key}={value}" for key, value in wanted.items())


def _is_billed(node: Node) -> bool:
    # Autopilot takes its nodes away by itself.
    return node.in_cloud and labels.NODE_POOL in node.labels and not node.is_autopilot


def _sentence(nodes: list[Node]) -> str | None:
    if not nodes:
        return None
    counts, prices, models = Counter[str](), dict[str, float](), dict[str, str]()
    for node in nodes:
        pool, tpu = node.labels[labels.NODE_POOL], slice_of_node(node)
        counts[pool] += 1
        rates = LIST_PRICES._for(node.labels)
        if tpu and (price := rates.slice_per_hour(tpu)):
            models[pool] = "on demand" if rates._model == "on-demand" else f"as {rates._model}"
            prices[pool] = prices.get(pool, 0) + price / tpu.hosts
    dearest = sorted(counts, key=lambda pool: (-prices.get(pool, 0), pool))
    named = [
        f"{pool} ({counted(counts[pool], 'node')}"
        + (f", {money(prices[pool])} an hour {models[pool]})" if pool in prices else ")")
        for pool in dearest[:_NAMED_POOLS]
    ]
    more = f" and {len(dearest) - len(named)} more" if len(dearest) > len(named) else ""
    return f"These node pools still bill: {', '.join(named)}{more}. {_ADVICE}"
