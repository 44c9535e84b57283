"""What each group asks for, and how much of that each node pool could take by itself."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction

from kuberay_nb._core import labels
from kuberay_nb._core.capacity import (
    CORDON,
    NO_POOL,
    Amounts,
    Capacity,
    LabelTerm,
    Node,
    pods_in,
    requests_of,
)
from kuberay_nb._core.manifest import dig_texts
from kuberay_nb._doctor.admission import first_pod
from kuberay_nb._doctor.field import Field
from kuberay_nb._doctor.resource import RayGroup, Submitter
from kuberay_nb._doctor.scheduling import (
    REQUIRED_AFFINITY,
    Demand,
    format_amount,
    instead_of_wanted,
)
from kuberay_nb._spec.scheduler import scheduler_in

_POD_FIELDS = ("nodeName", "runtimeClassName", "schedulingGates", "resourceClaims", "resources")

_MOST_OWNERS = 2
# The scheduler's filters, in order. A pool that passes more of them is a nearer miss.
SELECTOR, AFFINITY, TAINT, SIZE, IN_USE, PARTIAL, OPEN = range(7)


@dataclass(frozen=True, eq=False)
class GroupRequest:
    """What one group asks of the scheduler."""

    group: RayGroup
    demand: Demand

    @property
    def per_pod(self) -> Amounts:
        """One Pod's requests, including one of its node's `pods`."""
        return self.demand.requests

    @property
    def is_slice(self) -> bool:
        return self.group.is_multi_host_slice

    @property
    def pods(self) -> int:
        return self.group.pod_count

    @property
    def turn(self) -> int:
        """When its Pods reach the scheduler: the head first, and the submitter when all are up."""
        if isinstance(self.group, Submitter):
            return 1
        # A Pod is set aside until its claim is made, and the workers then pass it.
        waits = any(v["ephemeral"] or v["persistentVolumeClaim"] for v in self.group.volumes.items)
        return -1 if self.group.is_head and not waits else 0

    @property
    def units(self) -> int:
        """How many things must be placed: whole slices, or else Pods."""
        return self.group.replicas if self.is_slice else self.pods


@dataclass(frozen=True)
class PoolFit:
    """How much of one group a node pool could take, or why it can take none."""

    pool: str
    open_nodes: Mapping[str, int]
    """For each node that has room, the Pods that it could take."""
    room: int
    """How many whole replicas it could take."""
    reached: int
    """The first of the scheduler's filters that its best node fails, or OPEN."""
    reason: str | None
    distance: int = 0
    """How many node selectors it fails."""
    holds_slice: bool = False

    @property
    def is_trap(self) -> bool:
        """Whether the scheduler could start a slice here, but never complete it."""
        return bool(self.open_nodes) and not self.room


def request_of(group: RayGroup, admitted: Field | None = None) -> GroupRequest:
    """Work out a group's request, with what admission added to the spec of one of its Pods."""
    own, admitted = group.pod, admitted or Field.of(first_pod(group))["spec"]
    # Kueue's flavors add to the template, and are not in a dry run of a Pod.
    spec = {
        "nodeSelector": admitted["nodeSelector"].text_entries | own["nodeSelector"].text_entries,
        "tolerations": [each.value for pod in (admitted, own) for each in pod["tolerations"].items],
        # The TPU webhook replaces a slice's affinity with its own.
        "affinity": None if group.is_multi_host_slice else admitted["affinity"].value,
    }
    requests = {**requests_of(admitted.value), "pods": Fraction(1)}
    return GroupRequest(group, Demand(Field.of(spec), requests))


def unmodelled_limits(request: GroupRequest, capacity: Capacity) -> Iterator[str]:
    """Yield the settings, ignored by placement, that could keep the Pods off a node."""
    group, pod = request.group, request.group.pod
    yield from (name for name in _POD_FIELDS if pod[name].value)
    for name in ("podAffinity", "podAntiAffinity"):
        if pod["affinity", name, REQUIRED_AFFINITY].items and not request.is_slice:
            yield name
    spreads = pod["topologySpreadConstraints"].items
    if any(spread["whenUnsatisfiable"].text != "ScheduleAnyway" for spread in spreads):
        yield "topologySpreadConstraints"
    ports = (port for container in group.containers for port in container["ports"].items)
    if pod["hostNetwork"].is_true or any(port["hostPort"].integer for port in ports):
        yield "host ports"
    has_claim = any(volume["persistentVolumeClaim"] for volume in pod["volumes"].items)
    if has_claim and len({node.labels.get(labels.ZONE) for node in capacity.nodes}) > 1:
        yield "a claim, which may be tied to one zone"
    own = dig_texts(first_pod(group), "metadata", "labels")
    terms = {term for other in capacity.pods for term in other.repels}
    if any(_matches(term, own) for term in terms):
        yield "labels that another Pod's anti-affinity repels"


def unmodelled_scheduling(request: GroupRequest) -> Iterator[str]:
    """Yield the settings, ignored by placement, that could give the Pods more room or less."""
    group = request.group
    if group.pod["priorityClassName"].text:
        yield "a priority, with which it may preempt other Pods"
    if group.selector[labels.COMPUTE_CLASS]:
        yield "a compute class, for which GKE makes nodes"
    asked = scheduler_in(group.resource.labels.text_entries)
    name = asked.name if asked else group.pod["schedulerName"].text
    if name not in ("", "default-scheduler"):
        yield f"the scheduler {name}"


def fit_by_pool(request: GroupRequest, capacity: Capacity) -> Iterator[PoolFit]:
    """Test a group against each node pool, as if no other group of the design were there."""
    checker = _PoolChecker(request, capacity)
    return (checker.pool(name, nodes) for name, nodes in capacity.pools.items())


class _PoolChecker:
    def __init__(self, request: GroupRequest, capacity: Capacity) -> None:
        self._request, self._capacity = request, capacity

    def pool(self, name: str, nodes: Sequence[Node]) -> PoolFit:
        request = self._request
        tested = [(node, *self._test(node)) for node in nodes]
        furthest = max(reached for _, reached, _ in tested)
        open_nodes = {node.name: pods for node, _, pods in tested if pods}
        nearest = next(node for node, reached, _ in tested if reached == furthest)
        if furthest < IN_USE:
            distance = len(request.demand.unmatched_labels(nearest))
            return PoolFit(name, {}, 0, furthest, self._why_closed(nearest, furthest), distance)
        if request.is_slice and (holders := self._owners(nodes, only_slices=True)):
            return PoolFit(name, {}, 0, IN_USE, f"it holds a slice of {holders}", holds_slice=True)
        if furthest == IN_USE:
            return PoolFit(name, {}, 0, IN_USE, self._why_full(nodes, nearest))
        pods, hosts = sum(open_nodes.values()), request.group.hosts
        if not request.is_slice:
            return PoolFit(name, open_nodes, -(-pods // hosts), OPEN, None)
        if name == NO_POOL:
            return PoolFit(name, {}, 0, PARTIAL, "a slice needs nodes with a node pool label")
        if pods >= hosts:
            return PoolFit(name, open_nodes, 1, OPEN, None)
        closed = [(node, reached) for node, reached, _ in tested if reached != OPEN]
        why = f"it has only {len(nodes)} of the {hosts} nodes of a slice"
        if closed and len(nodes) >= hosts:
            node, reached = closed[0]
            is_full = reached == IN_USE
            cause = self._why_full([node], node) if is_full else self._why_closed(node, reached)
            why = f"only {pods} of a slice's {hosts} hosts are open; on {node.name}, {cause}"
        return PoolFit(name, open_nodes, 0, PARTIAL, why)

    def _test(self, node: Node) -> tuple[int, int]:
        """Return the first filter that a node fails, or OPEN, and how many Pods it has room for."""
        demand = self._request.demand
        if demand.unmatched_labels(node):
            return SELECTOR, 0
        if not demand.meets_affinity(node):
            return AFFINITY, 0
        if demand.untolerated(node):
            return TAINT, 0
        if pods := pods_in(self._capacity.free(node), demand.requests):
            return OPEN, pods
        return SIZE if demand.shortfalls(node.allocatable) else IN_USE, 0

    def _why_closed(self, node: Node, reached: int) -> str:
        demand = self._request.demand
        if lack := instead_of_wanted(demand, [node]):
            return f"it has {lack[1]} nodes, not {lack[0]}"
        if reached == SELECTOR:
            key = demand.unmatched_labels(node)[0]
            has = f"is {node.labels[key]}" if key in node.labels else "is absent"
            return f"its label {key} {has}, not {demand.selector[key]}"
        if reached == AFFINITY:
            return "it does not meet the node affinity"
        if reached == SIZE:
            return f"a Pod needs {self._gap(node.allocatable)} even when empty"
        taint = demand.untolerated(node)[0]
        return "it is cordoned" if taint == CORDON else f"its taint {taint} is not tolerated"

    def _why_full(self, nodes: Sequence[Node], nearest: Node) -> str:
        gap = self._gap(self._capacity.free(nearest))
        return f"it is in use by {self._owners(nodes)}: a Pod needs {gap} left"

    def _gap(self, room: Amounts) -> str:
        name = max(self._request.demand.shortfalls(room), key=lambda name: "/" in name)
        has = format_amount(name, max(room.get(name, Fraction(0)), Fraction(0)))
        return f"{format_amount(name, self._request.per_pod[name])} of {name}, and a node has {has}"

    def _owners(self, nodes: Sequence[Node], *, only_slices: bool = False) -> str:
        owners = Counter(
            f"{other.owner} in {other.namespace}"
            for node in nodes
            for other in self._capacity.pods_on(node)
            if other.in_slice or not (only_slices or other.owner.startswith("DaemonSet/"))
        )
        named = " and ".join(owner for owner, _ in owners.most_common(_MOST_OWNERS))
        if len(owners) > _MOST_OWNERS:
            return f"{named} among others"
        return named or ("" if only_slices else "DaemonSets")


def _matches(term: LabelTerm, own: Mapping[str, str]) -> bool:
    return all(
        (not values or own[key] in values) if key in own else key.startswith("ray.io/")
        for key, values in term
    )
