"""A cluster's nodes, and the Pods that take up room on them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property

from kuberay_nb._core import labels
from kuberay_nb._core.manifest import dig, dig_items, dig_mapping
from kuberay_nb._core.quantities import GIB, quantity_or_none

Amounts = Mapping[str, Fraction]
LabelTerm = tuple[tuple[str, tuple[str, ...]], ...]
"""Keys that a Pod must have, each with one of these values, or with any if there are none."""
NO_POOL = "(no pool)"
DAEMONS: Amounts = {"cpu": Fraction(1, 2), "memory": Fraction(GIB), "pods": Fraction(16)}
"""An allowance for GKE's DaemonSets: logging, metrics, networking and device plugins."""


@dataclass(frozen=True)
class Taint:
    key: str
    value: str
    effect: str

    def __str__(self) -> str:
        return f"{self.key}{'=' if self.value else ''}{self.value}:{self.effect}"


CORDON = Taint("node.kubernetes.io/unschedulable", "", "NoSchedule")


def hard_taints(taints: Iterable[Taint], *, cordoned: bool) -> tuple[Taint, ...]:
    """Of a Node's taints, those that keep Pods away, once each and a cordon first."""
    hard = [taint for taint in taints if taint.effect != "PreferNoSchedule"]
    return tuple(dict.fromkeys([CORDON, *hard] if cordoned else hard))


@dataclass(frozen=True, kw_only=True)
class Node:
    """What the scheduler needs to know of a Kubernetes Node."""

    name: str
    labels: Mapping[str, str]
    taints: tuple[Taint, ...]
    """Those that keep Pods away. A cordon counts as one."""
    allocatable: Amounts
    in_cloud: bool = False
    """Whether a cloud provider made it, so that an autoscaler may make more."""
    is_down: bool = False
    is_planned: bool = False
    """Whether it is only listed in an inventory."""
    may_repeat: str = ""
    """For a planned node, the live pool that the inventory may mean under another name."""

    @property
    def pool(self) -> str | None:
        return self.labels.get(labels.NODE_POOL)

    @property
    def is_autopilot(self) -> bool:
        return self.name.startswith("gk3-")


@dataclass(frozen=True, kw_only=True, slots=True)
class BoundPod:
    """A Pod that has a node and has not ended."""

    namespace: str
    name: str
    node: str
    owner: str
    """`Kind/name` of its controller, or of itself."""
    requests: Amounts
    in_slice: bool = False
    """Whether it is a host of a multi-host slice, which keeps other slices out of its pool."""
    may_leave: bool = False
    """Whether it is being deleted, or has so low a priority that any Pod preempts it."""
    repels: tuple[LabelTerm, ...] = ()
    """The Pods that its anti-affinity keeps away."""


@dataclass(frozen=True)
class PendingPod:
    """A Pod that waits for a node."""

    pod: BoundPod
    """What it will be once it has one."""
    constraints: bytes
    """Its spec's selector, affinity and tolerations, as JSON."""


@dataclass(frozen=True, kw_only=True)
class Capacity:
    """A cluster's Nodes and the Pods on them, as far as they could be read."""

    nodes: tuple[Node, ...] = ()
    pods: tuple[BoundPod, ...] = ()
    pending: tuple[PendingPod, ...] = ()
    unread_nodes: str | None = None
    """Why live Nodes are missing from `nodes`."""
    unread_pods: str | None = None
    """Why Pods of other namespaces are missing from `pods`."""
    autoscaler: str | None = None
    """What may add nodes, such as `GKE Autopilot`."""

    @cached_property
    def pools(self) -> Mapping[str, tuple[Node, ...]]:
        pools = defaultdict(list)
        for node in self.nodes:
            pools[node.pool or NO_POOL].append(node)
        return {name: tuple(nodes) for name, nodes in sorted(pools.items())}

    def pods_on(self, node: Node) -> list[BoundPod]:
        return self._pods_by_node.get(node.name, [])

    def free(self, node: Node) -> Amounts:
        """What is left of each resource, `pods` included. It may be negative."""
        if node.name not in self._free:
            pods = self.pods_on(node)
            used = {**total(pod.requests for pod in pods), "pods": Fraction(len(pods))}
            room = node.allocatable.items()
            self._free[node.name] = {name: amount - used.get(name, 0) for name, amount in room}
        return self._free[node.name]

    @cached_property
    def _free(self) -> dict[str, Amounts]:
        return {}

    @cached_property
    def _pods_by_node(self) -> Mapping[str, list[BoundPod]]:
        by_node = defaultdict(list)
        for pod in self.pods:
            by_node[pod.node].append(pod)
        return by_node


def total(amounts: Iterable[Amounts]) -> dict[str, Fraction]:
    """Add up amounts, resource by resource."""
    summed: dict[str, Fraction] = {}
    for requests in amounts:
        for name, amount in requests.items():
            summed[name] = summed[name] + amount if name in summed else amount
    return summed


def pods_in(room: Amounts, pod: Amounts) -> int:
    """How many Pods of this size there is room for."""
    return max(0, min(room.get(name, 0) // amount for name, amount in pod.items() if amount))


def beside_daemons(allocatable: Amounts) -> Amounts:
    """What a node has for a design's Pods, beside GKE's own."""
    return {name: amount - DAEMONS.get(name, 0) for name, amount in allocatable.items()}


def amounts_in(mapping: object, *path: str | int) -> dict[str, Fraction]:
    """The quantities in the mapping at a path, without any that is malformed."""
    parsed = {str(name): quantity_or_none(n) for name, n in dig_mapping(mapping, *path).items()}
    return {name: amount for name, amount in parsed.items() if amount is not None}


def requests_of(pod: object) -> dict[str, Fraction]:
    """What the scheduler counts for a Pod's spec. A limit stands in for a missing request."""
    return pod_total(pod, "limits", "requests")


def pod_total(pod: object, *sides: str) -> dict[str, Fraction]:
    """Add up a Pod spec's `requests` or `limits`. Of several sides, the later overrides."""

    def of(container: object) -> Amounts:
        stated = (amounts_in(container, "resources", side) for side in sides)
        return {name: amount for amounts in stated for name, amount in amounts.items()}

    inits = ((of(c), dig(c, "restartPolicy") == "Always") for c in dig_items(pod, "initContainers"))
    return pod_requests(map(of, dig_items(pod, "containers")), inits, amounts_in(pod, "overhead"))


def pod_requests(
    containers: Iterable[Amounts], inits: Iterable[tuple[Amounts, bool]], overhead: Amounts
) -> dict[str, Fraction]:
    """What a Pod requests: its containers and sidecars, or its largest init step if more.

    Each of `inits` comes with whether it is a sidecar, which keeps running.
    """
    sidecars: Amounts = {}
    steps = []
    for requests, is_sidecar in inits:
        steps.append(total([sidecars, requests]))
        if is_sidecar:
            sidecars = steps[-1]
    peak = total([*containers, sidecars])
    for step in steps:
        peak.update({name: n for name, n in step.items() if n > peak.get(name, 0)})
    return {name: amount for name, amount in total([peak, overhead]).items() if amount > 0}
