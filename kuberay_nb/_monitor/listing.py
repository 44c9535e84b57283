"""One line about each cluster, job and service of a namespace."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import msgspec

from kuberay_nb._core import labels
from kuberay_nb._core.errors import Forbidden
from kuberay_nb._core.manifest import dig, dig_items, dig_text
from kuberay_nb._core.records import Pod
from kuberay_nb._core.wire import Metadata, WirePod, trim_pod
from kuberay_nb._hardware.prices import LIST_PRICES, Prices
from kuberay_nb._kube import paths
from kuberay_nb._kube.client import Client, Object
from kuberay_nb._monitor.queues import LINES, read_queues
from kuberay_nb._sizing.cost import cost_of
from kuberay_nb._spec.cluster import ClusterSpec
from kuberay_nb._spec.job_status import job_status
from kuberay_nb._spec.layout import groups_of, phase_of
from kuberay_nb._spec.scheduler import is_queued
from kuberay_nb._spec.service_status import service_status


@dataclass(frozen=True, kw_only=True)
class Listed:
    """A row of `clusters()`, `jobs()` or `services()`."""

    kind: str
    name: str
    uid: str
    status: str | None
    """None where it cannot be known without a right that is missing."""
    owner: str | None
    created: float | None
    chips: int
    price_per_hour: float | None
    """Of what it asks for now. None if a part has no price."""
    part_of: str | None = None
    """The job or service that made this cluster, as `Kind/name`."""
    ready_pods: int | None = None
    wanted_pods: int | None = None
    ray_version: str | None = None
    cluster: str | None = None
    """The one that a job or service runs on."""
    message: str | None = None
    position: int | None = None
    """In its queue, from 1. None unless it is queued and all who wait can be seen."""


class _Pods(msgspec.Struct):
    items: list[WirePod]


def list_resources(
    client: Client, namespace: str, kind: str, prices: Prices = LIST_PRICES
) -> list[Listed]:
    """A row for each resource of a kind. Jobs and services are priced by their present clusters."""
    resources = client.get(paths.ray(namespace, f"{kind.lower()}s"))["items"]
    prices = prices._in_context(client.context)
    if not resources:
        return []
    if kind == "RayCluster":
        pods = _pods_by_owner(client, namespace)
        rows = [_cluster(resource, pods, prices) for resource in resources]
    else:
        made = defaultdict(list)
        for cluster in client.get(paths.ray(namespace, "rayclusters"))["items"]:
            made[dig(_controller(cluster), "uid")].append(cluster)
        rows = [_workload(each, made[each["metadata"]["uid"]], prices) for each in resources]
    return _with_standing(client, namespace, rows)


def _with_standing(client: Client, namespace: str, rows: list[Listed]) -> list[Listed]:
    """Give the queued rows their position, and Kueue's reason."""
    is_any_queued = any(row.status == "queued" for row in rows)
    queues = read_queues(client, namespace, LINES) if is_any_queued else None

    def placed(row: Listed) -> Listed:
        if not (standing := queues and row.status == "queued" and queues.standing(row.uid)):
            return row
        message = f"{standing.place} {standing.reason}".strip()
        return replace(row, position=standing.position, message=message or row.message)

    return [placed(row) for row in rows]


def _pods_by_owner(client: Client, namespace: str) -> dict[str, list[Pod]] | None:
    try:
        body = client.read(paths.core(namespace, "pods"), {"labelSelector": labels.RAY_CLUSTER})
    except Forbidden:
        return None
    pods = defaultdict(list)
    for pod in msgspec.json.decode(body, type=_Pods).items:
        for owner in pod.metadata.owner_references:
            pods[owner.uid].append(trim_pod(pod))
    return pods


def _cluster(resource: Object, by_owner: dict[str, list[Pod]] | None, prices: Prices) -> Listed:
    pods = None if by_owner is None else by_owner[resource["metadata"]["uid"]]
    groups, owner = groups_of(resource), _controller(resource)
    phase = None if pods is None else phase_of(resource, groups, pods)
    return _listed(
        resource,
        [resource],
        prices,
        status="queued" if is_queued(resource) else phase,
        message="It waits for its turn in Kueue's queue." if is_queued(resource) else None,
        part_of=f"{owner['kind']}/{owner['name']}" if owner else None,
        ready_pods=None if pods is None else sum(pod.ready for pod in pods),
        wanted_pods=sum(group.pods for group in groups),
        ray_version=dig_text(resource, "spec", "rayVersion"),
    )


def _workload(resource: Object, clusters: Sequence[Object], prices: Prices) -> Listed:
    if resource["kind"] == "RayJob":
        job = job_status(resource)
        state, cluster, message = str(job.state), job.cluster, job.message
    else:
        service = service_status(resource)
        state, message = service.state, service.message
        cluster = service.active_cluster or service.pending_cluster
    return _listed(resource, clusters, prices, status=state, cluster=cluster, message=message)


def _listed(
    resource: Object,
    clusters: Sequence[Object],
    prices: Prices,
    *,
    status: str | None,
    **fields: Any,
) -> Listed:
    metadata = msgspec.convert(resource["metadata"], Metadata)
    running = [cluster for cluster in clusters if dig(cluster, "spec", "suspend") is not True]
    costs = [cost_of(ClusterSpec.from_manifest(cluster), prices) for cluster in running]
    is_priced = not any(line.scale.count for cost in costs for line in cost.not_priced)
    return Listed(
        kind=resource["kind"],
        name=metadata.name,
        uid=metadata.uid,
        status="deleting" if metadata.deletion_timestamp else status,
        owner=dig_text(resource, "metadata", "annotations", labels.OWNER),
        created=metadata.created,
        chips=sum(g.pods * g.chips_per_host for cluster in running for g in groups_of(cluster)),
        price_per_hour=sum(cost.per_hour for cost in costs) if is_priced else None,
        **fields,
    )


def _controller(cluster: Object) -> Mapping[str, Any] | None:
    owners = dig_items(cluster, "metadata", "ownerReferences")
    return next((owner for owner in owners if owner.get("controller")), None)
