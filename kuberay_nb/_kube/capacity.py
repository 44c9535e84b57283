"""Read a cluster's Nodes, Pods and storage classes, decoding only what scheduling looks at."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import lru_cache
from typing import Any

import msgspec

from kuberay_nb._core import labels
from kuberay_nb._core.capacity import (
    Amounts,
    BoundPod,
    Capacity,
    LabelTerm,
    Node,
    PendingPod,
    Taint,
    hard_taints,
    pod_requests,
)
from kuberay_nb._core.errors import Forbidden, NotFound
from kuberay_nb._core.quantities import parse_quantity
from kuberay_nb._core.timing import pass_on_deadline
from kuberay_nb._core.wire import Condition, Reference
from kuberay_nb._hardware.disks import StorageClass
from kuberay_nb._hardware.slices import Slice, slice_of_node
from kuberay_nb._kube import paths
from kuberay_nb._kube.client import Client

_LIVE_PODS = {"fieldSelector": "status.phase!=Succeeded,status.phase!=Failed"}
_AUTOSCALER_STATUS = paths.core("kube-system", "configmaps", "cluster-autoscaler-status")
_NO_FIELDS = msgspec.Raw(b"{}")


class _Camel(msgspec.Struct, rename="camel", gc=False):
    pass


class _NodeMetadata(_Camel):
    name: str
    labels: dict[str, str] = {}


class _Taint(_Camel):
    key: str
    effect: str
    value: str = ""


class _NodeSpec(_Camel):
    taints: tuple[_Taint, ...] = ()
    unschedulable: bool = False
    provider_id: str = msgspec.field(name="providerID", default="")


class _NodeStatus(_Camel):
    allocatable: msgspec.Raw = _NO_FIELDS
    conditions: tuple[Condition, ...] = ()


class _Node(_Camel):
    metadata: _NodeMetadata
    spec: _NodeSpec
    status: _NodeStatus


class _SliceLabels(_Camel):
    replica: str = msgspec.field(name=labels.RAY_REPLICA_NAME, default="")
    webhook_replica: str = msgspec.field(name=labels.WEBHOOK_REPLICA, default="")


class _PodMetadata(_Camel):
    name: str
    namespace: str
    labels: _SliceLabels | None = None
    owner_references: tuple[Reference, ...] = ()
    deletion_timestamp: str | None = None


class _Resources(_Camel):
    requests: msgspec.Raw = _NO_FIELDS


class _Container(_Camel):
    resources: _Resources = msgspec.field(default_factory=_Resources)
    restart_policy: str = ""


class _AntiAffinity(_Camel):
    required: list[dict[str, Any]] = msgspec.field(
        name="requiredDuringSchedulingIgnoredDuringExecution", default=[]
    )


class _Affinity(_Camel):
    pod_anti_affinity: _AntiAffinity | None = None
    node_affinity: msgspec.Raw = _NO_FIELDS


class _PodSpec(_Camel):
    containers: tuple[_Container, ...]
    init_containers: tuple[_Container, ...] = ()
    resources: _Resources = msgspec.field(default_factory=_Resources)
    overhead: msgspec.Raw = _NO_FIELDS
    affinity: _Affinity | None = None
    node_selector: msgspec.Raw = _NO_FIELDS
    tolerations: msgspec.Raw = msgspec.Raw(b"[]")
    node_name: str = ""
    priority: int = 0


class _Pod(_Camel):
    metadata: _PodMetadata
    spec: _PodSpec


class _Nodes(_Camel):
    items: list[_Node]


class _Pods(_Camel):
    items: list[_Pod]


def read_capacity(client: Client, namespace: str) -> Capacity:
    """Read the Nodes and the Pods that use or await them. A missing right is noted, not raised."""
    with ThreadPoolExecutor(2, "kuberay-nb capacity", pass_on_deadline()) as pool:
        listing_nodes = pool.submit(_read, client, paths.NODES, {})
        listing_pods = pool.submit(_read, client, paths.ALL_PODS, _LIVE_PODS)
        node_list, all_pods = listing_nodes.result(), listing_pods.result()
    pod_list = all_pods or _read(client, paths.core(namespace, "pods"), _LIVE_PODS)
    found = decode_capacity(node_list, pod_list)
    lacks = f"Context {client.context!r} may not list"
    return replace(
        found,
        unread_nodes=None if node_list else f"{lacks} Nodes.",
        unread_pods=None if all_pods else f"{lacks} the Pods of other namespaces.",
        autoscaler=_autoscaler(client, found.nodes) if node_list else None,
    )


def decode_nodes(listing: bytes) -> tuple[Node, ...]:
    return tuple(map(_node, msgspec.json.decode(listing, type=_Nodes).items))


def decode_capacity(node_list: bytes | None, pod_list: bytes | None) -> Capacity:
    pods = msgspec.json.decode(pod_list, type=_Pods).items if pod_list else []
    return Capacity(
        nodes=decode_nodes(node_list) if node_list else (),
        pods=tuple(_bound_pod(pod) for pod in pods if pod.spec.node_name),
        pending=tuple(_pending_pod(pod) for pod in pods if not pod.spec.node_name),
    )


def _read(client: Client, path: str, params: Mapping[str, str]) -> bytes | None:
    try:
        return client.read(path, params)
    except Forbidden:
        return None


def _autoscaler(client: Client, nodes: tuple[Node, ...]) -> str | None:
    if any(node.is_autopilot for node in nodes):
        return "GKE Autopilot"
    if any(key.startswith("karpenter.sh/") for node in nodes[:50] for key in node.labels):
        return "Karpenter"
    try:
        client.get(_AUTOSCALER_STATUS)
    except NotFound:
        return None
    except Forbidden:
        return "A cluster autoscaler, if there is one," if any(n.in_cloud for n in nodes) else None
    return "The cluster autoscaler"


def _node(node: _Node) -> Node:
    taints = (Taint(taint.key, taint.value, taint.effect) for taint in node.spec.taints)
    return Node(
        name=node.metadata.name,
        labels=node.metadata.labels,
        taints=hard_taints(taints, cordoned=node.spec.unschedulable),
        allocatable=_amounts(bytes(node.status.allocatable)),
        in_cloud=bool(node.spec.provider_id),
        is_down=any(c.type == "Ready" and c.status != "True" for c in node.status.conditions),
    )


def _bound_pod(pod: _Pod) -> BoundPod:
    metadata, spec = pod.metadata, pod.spec
    owner = metadata.owner_references[0] if metadata.owner_references else None
    found = metadata.labels
    in_slice = found is not None and bool(found.replica or found.webhook_replica)
    apart = spec.affinity.pod_anti_affinity if spec.affinity and not in_slice else None
    return BoundPod(
        namespace=metadata.namespace,
        name=metadata.name,
        node=spec.node_name,
        owner=f"{owner.kind}/{owner.name}" if owner else f"Pod/{metadata.name}",
        requests=_requests(
            tuple(bytes(container.resources.requests) for container in spec.containers),
            tuple(
                (bytes(c.resources.requests), c.restart_policy == "Always")
                for c in spec.init_containers
            ),
            bytes(spec.overhead),
            bytes(spec.resources.requests),
        ),
        in_slice=in_slice,
        may_leave=metadata.deletion_timestamp is not None or spec.priority < 0,
        repels=tuple(map(_label_term, apart.required)) if apart else (),
    )


def _pending_pod(pod: _Pod) -> PendingPod:
    spec = pod.spec
    constraints = {
        "nodeSelector": spec.node_selector,
        "affinity": spec.affinity,
        "tolerations": spec.tolerations,
    }
    return PendingPod(_bound_pod(pod), msgspec.json.encode(constraints))


def _label_term(term: Mapping[str, Any]) -> LabelTerm:
    """Keep only the labels that a Pod must have to match, which errs towards matching."""
    selector = term.get("labelSelector") or {}
    wanted = {key: (value,) for key, value in selector.get("matchLabels", {}).items()}
    for expression in selector.get("matchExpressions", ()):
        if expression["operator"] in ("In", "Exists"):
            wanted[expression["key"]] = tuple(expression.get("values", ()))
    return tuple(wanted.items())


# Thousands of Pods share a few sizes, so each size is parsed once, by its JSON text.
@lru_cache(maxsize=4096)
def _requests(
    containers: tuple[bytes, ...],
    inits: tuple[tuple[bytes, bool], ...],
    overhead: bytes,
    whole_pod: bytes,
) -> Amounts:
    steps = ((_amounts(requests), is_sidecar) for requests, is_sidecar in inits)
    summed = pod_requests(map(_amounts, containers), steps, _amounts(overhead))
    return {**summed, **_amounts(whole_pod)}


@lru_cache(maxsize=4096)
def _amounts(text: bytes) -> Amounts:
    return {
        name: parse_quantity(value) for name, value in (msgspec.json.decode(text) or {}).items()
    }


def storage_classes(client: Client) -> tuple[StorageClass, ...]:
    return tuple(map(StorageClass.of, client.get(paths.STORAGE_CLASSES)["items"]))


def slices_with_nodes(client: Client) -> dict[Slice, int]:
    """How many whole slices of each shape there are nodes for, in use or not."""
    nodes = decode_nodes(client.read(paths.NODES, {"labelSelector": labels.TPU_TOPOLOGY}))
    hosts = Counter((tpu, node.pool) for node in nodes if (tpu := slice_of_node(node)))
    slices: Counter[Slice] = Counter()
    for (tpu, _), count in hosts.items():
        slices[tpu] += count // tpu.hosts
    return dict(+slices)
