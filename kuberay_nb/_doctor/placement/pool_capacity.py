"""What each group asks for, and how much of that each node pool could take by itself."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction

from kuberay_nb._core import labels
from kuberay_nb._core.capacity import CORDON, NO_POOL, Amounts, Capacity, LabelTerm, Node
from kuberay_nb._doctor.admission import first_pod
from kuberay_nb._doctor.field import Field
from kuberay_nb._doctor.resource import RayGroup
from kuberay_nb._doctor.scheduling import Demand, format_amount, requests_of
from kuberay_nb._spec.scheduler import scheduler_in

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_POD_FIELDS = ("nodeName", "runtimeClassName", "schedulingGates", "resourceClaims", "resources")

_MOST_OWNERS = 2
# The scheduler's tests, in order. A pool that passes more of them is a nearer miss.
SELECTOR, AFFINITY, TAINT, SIZE, IN_USE, PARTIAL, OPEN = range(7)


@dataclass(frozen=True, eq=False)
class GroupRequest:
    group: RayGroup
    demand: Demand
    requests: Amounts
    """Of one Pod, with one of the node's `pods`."""

    @property
    def is_slice(self) -> bool:
        return self.group.is_multi_host_slice

    @property
    def pods(self) -> int:
        return self.group.replicas * self.group.hosts


@dataclass(frozen=True)
class PoolFit:
    pool: str
    open_nodes: Mapping[str, int]
    """For each node that has room, the Pods that it could take."""
    room: int
    """Whole replicas."""
    stage: int
    reason: str | None
    distance: int = 0
    """Selectors that it misses."""

    @property
    def is_trap(self) -> bool:
        """A slice could start here, and then never be whole."""
        return bool(self.open_nodes) and not self.room


class _Surveyor:
    def __init__(self, want: GroupRequest, capacity: Capacity) -> None:
        self._want, self._capacity = want, capacity

    def pool(self, name: str, nodes: Sequence[Node]) -> PoolFit:
        want = self._want
        tested = [(node, *self._test(node)) for node in nodes]
        stage = max(reached for _, reached, _ in tested)
        open_nodes = {node.name: pods for node, _, pods in tested if pods}
        nearest = next(node for node, reached, _ in tested if reached == stage)
        if stage < IN_USE:
            distance = len(want.demand.unmatched_labels(nearest))
            return PoolFit(name, {}, 0, stage, self._why_closed(nearest, stage), distance)
        if want.is_slice and (holders := self._owners(nodes, only_slices=True)):
            return PoolFit(name, {}, 0, IN_USE, f"it holds a slice of {holders}")
        if stage == IN_USE:
            return PoolFit(name, {}, 0, stage, self._why_full(nodes, nearest))
        pods, hosts = sum(open_nodes.values()), want.group.hosts
        if not want.is_slice:
            return PoolFit(name, open_nodes, -(-pods // hosts), OPEN, None)
        if name == NO_POOL:
            return PoolFit(name, {}, 0, PARTIAL, "a slice needs nodes with a node pool label")
        if pods >= hosts:
            return PoolFit(name, open_nodes, 1, OPEN, None)
        closed = [(node, reached) for node, reached, _ in tested if reached != OPEN]
        why = f"it has only {len(nodes)} of the {hosts} nodes of a slice"
        if closed and len(nodes) >= hosts:
            node, reached = closed[0]
            cause = (
                self._why_full([node], node)
                if reached == IN_USE
                else self._why_closed(node, reached)
            )
            why = f"only {pods} of a slice's {hosts} hosts are open; on {node.name}, {cause}"
        return PoolFit(name, open_nodes, 0, PARTIAL, why)

    def _test(self, node: Node) -> tuple[int, int]:
        """The stage that it reaches, and how many Pods it has room for."""
        demand = self._want.demand
        if demand.unmatched_labels(node):
            return SELECTOR, 0
        if not demand.meets_affinity(node):
            return AFFINITY, 0
        if demand.untolerated(node):
            return TAINT, 0
        free = self._capacity.free(node)
        pods = min(free.get(name, 0) // amount for name, amount in self._want.requests.items())
        if pods > 0:
            return OPEN, pods
        return SIZE if self._short(node.allocatable) else IN_USE, 0

    def _why_closed(self, node: Node, stage: int) -> str:
        demand = self._want.demand
        if stage == SELECTOR:
            key = demand.unmatched_labels(node)[0]
            has = f"is {node.labels[key]}" if key in node.labels else "is absent"
            return f"its label {key} {has}, not {demand.selector[key]}"
        if stage == AFFINITY:
            return "it does not meet the node affinity"
        if stage == SIZE:
            return f"a Pod needs {self._gap(node.allocatable)} even when empty"
        taint = demand.untolerated(node)[0]
        return "it is cordoned" if taint == CORDON else f"its taint {taint} is not tolerated"

    def _why_full(self, nodes: Sequence[Node], nearest: Node) -> str:
        gap = self._gap(self._capacity.free(nearest))
        return f"it is in use by {self._owners(nodes)}: a Pod needs {gap} left"

    def _short(self, room: Amounts) -> list[str]:
        return [name for name, amount in self._want.requests.items() if amount > room.get(name, 0)]

    def _gap(self, room: Amounts) -> str:
        name = max(self._short(room), key=lambda name: "/" in name)
        has = format_amount(name, max(room.get(name, Fraction(0)), Fraction(0)))
        return f"{format_amount(name, self._want.requests[name])} of {name}, and a node has {has}"

    def _owners(self, nodes: Sequence[Node], *, only_slices: bool = False) -> str:
        owners = Counter(
            f"{tenant.owner} in {tenant.namespace}"
            for node in nodes
            for tenant in self._capacity.pods_on(node)
            if tenant.in_slice or not (only_slices or tenant.owner.startswith("DaemonSet/"))
        )
        named = " and ".join(owner for owner, _ in owners.most_common(_MOST_OWNERS))
        if len(owners) > _MOST_OWNERS:
            return f"{named} among others"
        return named or ("" if only_slices else "DaemonSets")


def request_of(group: RayGroup, requests: Amounts | None) -> GroupRequest:
    spec = {key: each.value for key, each in group.pod.entries.items()}
    if group.is_multi_host_slice:
        spec.pop("affinity", None)  # the TPU webhook replaces it with its own
    demand = Demand(Field.of(spec))
    asked = requests_of(Field.of(first_pod(group))["spec"]) if requests is None else requests
    return GroupRequest(
        group, demand, {**{k: v for k, v in asked.items() if v > 0}, "pods": Fraction(1)}
    )


def unmodelled_limits(want: GroupRequest, capacity: Capacity) -> Iterator[str]:
    """What could keep its Pods off nodes that we take to be open to them."""
    group, pod = want.group, want.group.pod
    yield from (name for name in _POD_FIELDS if pod[name].value)
    for name in ("podAffinity", "podAntiAffinity"):
        if pod["affinity", name, _REQUIRED].items and not want.is_slice:
            yield name
    spreads = pod["topologySpreadConstraints"].items
    if any(each["whenUnsatisfiable"].text != "ScheduleAnyway" for each in spreads):
        yield "topologySpreadConstraints"
    ports = (port for container in group.containers for port in container["ports"].items)
    if pod["hostNetwork"].is_true or any(port["hostPort"].integer for port in ports):
        yield "host ports"
    if any(volume["persistentVolumeClaim"] for volume in pod["volumes"].items) and (
        len({node.labels.get(labels.ZONE) for node in capacity.nodes}) > 1
    ):
        yield "a claim, which may be tied to one zone"
    own = first_pod(group)["metadata"]["labels"]
    terms = {term for tenant in capacity.pods for term in tenant.repels}
    if any(_matches(term, own) for term in terms):
        yield "labels that another Pod's anti-affinity repels"


def unmodelled_scheduling(want: GroupRequest) -> Iterator[str]:
    """What could win its Pods room that we do not see, as well as deny it."""
    group = want.group
    if group.pod["priorityClassName"].text:
        yield "a priority, with which it may preempt other Pods"
    if group.selector[labels.COMPUTE_CLASS]:
        yield "a compute class, for which GKE makes nodes"
    asked = scheduler_in({key: each.text for key, each in group.resource.labels.entries.items()})
    name = asked.name if asked else group.pod["schedulerName"].text
    if name not in ("", "default-scheduler"):
        yield f"the scheduler {name}"


def fit_by_pool(want: GroupRequest, capacity: Capacity) -> Iterator[PoolFit]:
    surveyor = _Surveyor(want, capacity)
    return (surveyor.pool(name, nodes) for name, nodes in capacity.pools.items())


def _matches(term: LabelTerm, own: Mapping[str, str]) -> bool:
    return all(
        (not values or own[key] in values) if key in own else key.startswith("ray.io/")
        for key, values in term
    )
