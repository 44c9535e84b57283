"""A design as Kueue counts it, which flavors suit each part, and what keeps a slice together."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from fractions import Fraction
from typing import Any

from kuberay_nb._core import labels
from kuberay_nb._core.capacity import Amounts, Node, requests_of
from kuberay_nb._core.manifest import (
    dig,
    dig_int,
    dig_items,
    dig_mapping,
    dig_texts,
    hosts_per_replica,
    plain_copy,
    put,
)
from kuberay_nb._doctor.admission import container_defaults
from kuberay_nb._doctor.field import Field
from kuberay_nb._doctor.kueue.queues import Queues
from kuberay_nb._doctor.kueue.quota import quotas_of
from kuberay_nb._doctor.resource import RayGroup, Resource
from kuberay_nb._doctor.scheduling import REQUIRED_AFFINITY, Demand, hardware_of, taints_of
from kuberay_nb._spec import submitter
from kuberay_nb._spec.scheduler import QUEUE_LABELS

SLICE_LEVEL = "kueue.x-k8s.io/podset-slice-required-topology"
SLICE_SIZE = "kueue.x-k8s.io/podset-slice-size"
REQUIRED_LEVEL = "kueue.x-k8s.io/podset-required-topology"
_LEVELS = (SLICE_LEVEL, REQUIRED_LEVEL, "kueue.x-k8s.io/podset-preferred-topology")
_ANY_LEVEL = "kueue.x-k8s.io/podset-unconstrained-topology"
_AFFINITY = ("affinity", "nodeAffinity", REQUIRED_AFFINITY, "nodeSelectorTerms")


PodSets = Mapping[RayGroup, Amounts]
"""What all the Pods of each group request. They share a flavor for each resource."""


def pod_sets(resource: Resource, limit_ranges: Sequence[Field], *, counts_pods: bool) -> PodSets:
    """Count the templates, as Kueue does: the autoscaler and KubeRay's init container are free."""
    defaults = container_defaults(limit_ranges)
    sets = {}
    for group in (*resource.groups, *resource.submitters):
        pod = plain_copy(dig_mapping(group.pod.value))
        pod |= {key: dig_items(pod, key) for key in ("containers", "initContainers")}
        if group.is_head and resource.spec["submissionMode"].text == "SidecarMode":
            pod["containers"].append(plain_copy(submitter.CONTAINER))
        for container in (*pod["containers"], *pod["initContainers"]):
            # Unlike the API server, Kueue puts a default request before the container's own limit.
            sources = [
                *(dig_mapping(item, "default") for item in defaults),
                dig_mapping(container, "resources", "limits"),
                *(dig_mapping(item, "defaultRequest") for item in defaults),
                dig_mapping(container, "resources", "requests"),
            ]
            container["resources"] = {"requests": {k: v for s in sources for k, v in s.items()}}
        per_pod = requests_of(pod) | ({"pods": Fraction(1)} if counts_pods else {})
        count = pods_counted(group.spec.value)
        sets[group] = {name: amount * count for name, amount in per_pod.items()}
    return sets


def queue_name(resource: Resource, queues: Queues | None) -> str:
    """The LocalQueue that a design would go to. One named `default` takes those that name none."""
    if resource.borrowed:
        return ""
    has_default = queues and queues.local("default")
    return resource.labels[QUEUE_LABELS["kueue"]].text or ("default" if has_default else "")


def mismatch(group: RayGroup, flavor: Field) -> str:
    """Why a flavor's labels or taints bar a group, if they do. Other labels do not count."""
    spec, pod = flavor["spec"].value, group.pod.value
    offered = dig_texts(spec, "nodeLabels")
    taints = taints_of(flavor["spec", "nodeTaints"])
    node = Node(name="", labels=offered, taints=taints, allocatable={})
    asks = {
        "nodeSelector": {k: v for k, v in dig_texts(pod, "nodeSelector").items() if k in offered},
        "tolerations": [*dig_items(pod, "tolerations"), *dig_items(spec, "tolerations")],
    }
    terms = [
        [test for test in dig_items(term, "matchExpressions") if test.get("key") in offered]
        for term in dig_items(pod, *_AFFINITY)
    ]
    if terms and all(terms):
        put(asks, _AFFINITY, [{"matchExpressions": tests} for tests in terms])
    demand = Demand(Field.of(asks))
    if untolerated := demand.untolerated(node):
        return f"has the taint {untolerated[0]}, which it does not tolerate"
    if keys := demand.unmatched_labels(node):
        sides = offered, offered | demand.selector
        has, wanted = (hardware_of(found, requests_of(pod)) for found in sides)
        if has and wanted and has != wanted:
            return f"is for {has} nodes, not {wanted}"
        return f"has {keys[0]}={offered[keys[0]]}, not {demand.selector[keys[0]]}"
    return "" if demand.meets_affinity(node) else "does not meet its node affinity"


def topology_mismatch(group: RayGroup, flavor: Field, queue: Field, queues: Queues) -> str:
    """Why a group's topology annotations, or their absence, bar it from a flavor, if they do."""
    if not _asks_for_topology(group):
        is_implied = all(map(has_topology, flavors_of(queue, queues)))
        is_barred = has_topology(flavor) and not is_implied
        return f"takes only Pods with an annotation such as {_ANY_LEVEL}" if is_barred else ""
    if not has_topology(flavor):
        return "has no topology, which it asks for"
    levels = _levels(flavor, queues)
    lacking = [level for level in levels_asked(group) if levels and level not in levels]
    return f"has no topology level {lacking[0]}" if lacking else ""


def has_topology(flavor: Field) -> bool:
    """Whether Kueue itself chooses the nodes of this flavor's Pods."""
    return bool(flavor["spec", "topologyName"].text)


def levels_asked(group: RayGroup) -> list[str]:
    return [group.annotations[key].text for key in _LEVELS if group.annotations[key]]


def _asks_for_topology(group: RayGroup) -> bool:
    return bool(levels_asked(group) or group.annotations[_ANY_LEVEL])


def flavors_of(queue: Field, queues: Queues, resource: str | None = None) -> list[Field]:
    """A ClusterQueue's flavors in its order, or only those of one resource."""
    names = dict.fromkeys(name for name, each in quotas_of(queue) if resource in (None, each))
    return [flavor for name in names if (flavor := queues.named("ResourceFlavor", name))]


def slices_placed_by_kueue(resource: Resource, queues: Queues) -> Iterator[tuple[RayGroup, bool]]:
    """Yield each multi-host group that can only get a flavor with a topology.

    It comes with whether node pools are a level of that topology.
    """
    local = queues.local(queue_name(resource, queues))
    if not (queue := local and queues.named("ClusterQueue", local["spec", "clusterQueue"].text)):
        return
    for group in resource.workers:
        offered = flavors_of(queue, queues, labels.TPU_RESOURCE)
        suitable = [flavor for flavor in offered if not mismatch(group, flavor)]
        if group.is_multi_host_slice and suitable and all(map(has_topology, suitable)):
            yield group, any(labels.NODE_POOL in _levels(flavor, queues) for flavor in suitable)


def with_topology(manifest: Mapping[str, Any], queues: Queues) -> dict[str, Any]:
    """A copy that asks for one node pool to a slice. Kueue would otherwise scatter its hosts."""
    copy: dict[str, Any] = plain_copy(manifest)
    resource = Resource(manifest)
    for group, has_pools in slices_placed_by_kueue(resource, queues):
        # Kueue refuses a slice size above the number of Pods, to which an autoscaler may go.
        is_large_enough = pods_counted(group.spec.value) and not resource.autoscaled
        if has_pools and is_large_enough and not _asks_for_topology(group):
            put(copy, group.annotations[SLICE_LEVEL].path, labels.NODE_POOL)
            put(copy, group.annotations[SLICE_SIZE].path, str(group.hosts))
    return copy


def as_admitted(resource: Resource, flavors: Mapping[RayGroup, list[Field]]) -> dict[str, Any]:
    """The manifest out of its queue, with the selectors and tolerations of its groups' flavors."""
    copy: dict[str, Any] = plain_copy(resource.top.root)
    put(copy, (*resource.labels.path, QUEUE_LABELS["kueue"]), None)
    for group in resource.groups:
        for spec in (flavor["spec"].value for flavor in flavors.get(group, ())):
            for key, value in dig_texts(spec, "nodeLabels").items():
                put(copy, (*group.selector.path, key), value)
            path = (*group.pod.path, "tolerations")
            put(copy, path, [*dig_items(copy, *path), *dig_items(spec, "tolerations")] or None)
    return copy


def pods_counted(group: object) -> int:
    """Kueue takes a worker group's `replicas` as it is written, whatever the bounds."""
    if not dig(group, "groupName"):
        return 1
    return max(dig_int(group, "replicas", default=0), 0) * hosts_per_replica(group)


def _levels(flavor: Field, queues: Queues) -> list[str]:
    topology = queues.named("Topology", flavor["spec", "topologyName"].text)
    levels = topology["spec", "levels"].items if topology else []
    return [level["nodeLabel"].text for level in levels]
