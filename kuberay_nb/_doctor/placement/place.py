"""Decide whether a design fits on the nodes: yes, no or unknown, and always why."""

from __future__ import annotations

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import cached_property
from typing import Any

from kuberay_nb._core.capacity import DAEMONS, NO_POOL, Amounts, BoundPod, Capacity, Node, pods_in
from kuberay_nb._core.wording import listed
from kuberay_nb._doctor.field import Field
from kuberay_nb._doctor.placement.packing import Bin, Item, Vector, Verdict, arrange, verdicts_for
from kuberay_nb._doctor.placement.pool_capacity import (
    TAINT,
    GroupRequest,
    PoolFit,
    fit_by_pool,
    request_of,
    unmodelled_limits,
    unmodelled_scheduling,
)
from kuberay_nb._doctor.resource import RayGroup, Resource, Submitter
from kuberay_nb._doctor.scheduling import Demand, missing_hardware

_FEW = {1: "the head", 2: "both Pods"}
# Compute Engine's shared-core machines attach 16 disks, of which one is the boot disk.
_SURE_DISKS = 15

Admit = Callable[[RayGroup], Field | None]
"""Gives the spec of a group's Pod as admission would leave it, if that is known."""


@dataclass(frozen=True)
class PoolOption:
    """What one node pool offers one group."""

    group: str
    pool: str
    room: int
    """Replicas that it could take, if no other group of the design were there."""
    pods: int
    """Pods that the layout puts there."""
    reason: str | None
    """Why it is ruled out; None for a candidate."""


@dataclass(frozen=True, kw_only=True)
class Placement:
    """Whether a design fits, why, and where its Pods could go. `fits` is None if unknown."""

    fits: bool | None
    reason: str
    unplaced: Mapping[str, str] = field(default_factory=dict)
    """The groups that the known nodes cannot hold, and why."""
    layout: Mapping[str, Mapping[str, int]] = field(default_factory=dict)
    """Pods by node and group, in one possible arrangement."""
    options: tuple[PoolOption, ...] = ()
    uses_planned: bool = False


def place(
    manifest: Mapping[str, Any],
    capacity: Capacity,
    *,
    namespace: str,
    admit: Admit = lambda group: None,
) -> Placement:
    """Place a design's starting replicas."""
    resource = Resource(manifest)
    if (name := resource.borrowed.text) and not resource.has_submitter:
        reason = f"It runs on the cluster {name}, and has no Ray Pods of its own."
        return Placement(fits=True, reason=reason)
    groups = [*(() if resource.borrowed.text else resource.groups), *resource.submitters]
    asked = [request_of(group, admit(group)) for group in groups]
    simulation = Simulation(asked, without_own_pods(capacity, resource, namespace))
    failed = [o.request for o in simulation.obstacles if o.verdict == Verdict.NEVER]
    unplaced = {request.group.name: _why_not(request, failed, simulation) for request in failed}
    fits, reason = _answer(simulation, unplaced)
    pods: Counter[tuple[str, str]] = Counter()
    for node, held in simulation.layout.items():
        pods.update({(name, simulation.nodes[node].pool or NO_POOL): n for name, n in held.items()})
    options = (
        PoolOption(group.name, fit.pool, fit.room, pods[group.name, fit.pool], fit.reason)
        for group, pool_fits in zip(groups, simulation.fits.values(), strict=True)
        for fit in sorted(pool_fits, key=lambda fit: (-fit.reached, fit.distance))
    )
    return Placement(
        fits=fits,
        reason=reason,
        unplaced=unplaced,
        layout=simulation.layout,
        options=tuple(options),
        uses_planned=any(simulation.nodes[node].is_planned for node in simulation.layout),
    )


def without_own_pods(capacity: Capacity, resource: Resource, namespace: str) -> Capacity:
    """Leave out the resource's own Pods, so that a running cluster does not compete with itself."""

    def is_own(pod: BoundPod) -> bool:
        kind, _, name = pod.owner.partition("/")
        if pod.namespace != namespace:
            return False
        if kind == "RayCluster":
            return resource.makes_cluster(name)
        is_submitter = kind == "Job" and resource.has_submitter
        return name == resource.name.text and (kind == resource.kind or is_submitter)

    pods = tuple(pod for pod in capacity.pods if not is_own(pod))
    pending = tuple(other for other in capacity.pending if not is_own(other.pod))
    is_same = len(pods) + len(pending) == len(capacity.pods) + len(capacity.pending)
    return capacity if is_same else replace(capacity, pods=pods, pending=pending)


def at_worst(capacity: Capacity) -> Capacity:
    """Leave out the room that may be counted twice, or go to system Pods or Pending ones."""
    for worsen in _DOUBTS:
        if worse := worsen(capacity, capacity.nodes):
            capacity, _ = worse
    return capacity


@dataclass(frozen=True)
class Obstacle:
    """Why a group may not fit, or will not."""

    request: GroupRequest
    verdict: Verdict
    trap: PoolFit | None = None


class Simulation:
    """Place all of a design's groups together: slices on whole pools, and other Pods on nodes."""

    def __init__(self, requests: Sequence[GroupRequest], capacity: Capacity) -> None:
        self.capacity, self.requests = capacity, [request for request in requests if request.pods]
        self.fits = {request: list(fit_by_pool(request, capacity)) for request in requests}
        self._slices = [request for request in self.requests if request.is_slice]
        self._others = [request for request in self.requests if not request.is_slice]
        self.nodes = {node.name: node for node in capacity.nodes}
        self._resources = sorted({name for request in requests for name in request.per_pod})
        self._pool_items = [Item((1,), request.group.replicas) for request in self._slices]
        self._node_items = [Item(self._vector(r.per_pod), r.pods, r.turn) for r in self._others]

    @cached_property
    def obstacles(self) -> list[Obstacle]:
        """Why groups may not fit, the worst first. Empty if they fit in any order."""
        verdicts = verdicts_for(self._pool_items, self._pool_bins.values())
        verdicts += verdicts_for(self._node_items, self._node_bins.values())
        requests = [*self._slices, *self._others]
        found = [
            Obstacle(w, v) for w, v in zip(requests, verdicts, strict=True) if v != Verdict.ALWAYS
        ]
        for request in self._slices:
            if trap := next((fit for fit in self.fits[request] if fit.is_trap), None):
                found.append(Obstacle(request, Verdict.DEPENDS, trap))
            found += [Obstacle(other, Verdict.DEPENDS) for other in self._crowding(request)]
        return sorted(found, key=lambda obstacle: -obstacle.verdict)

    @property
    def verdict(self) -> Verdict:
        return self.obstacles[0].verdict if self.obstacles else Verdict.ALWAYS

    @cached_property
    def layout(self) -> dict[str, Counter[str]]:
        """One possible arrangement: for each node, how many Pods of each group."""
        layout: dict[str, Counter[str]] = defaultdict(Counter)
        loads = arrange(self._pool_items, list(self._pool_bins.values()))
        for pool, load in zip(self._pool_bins, loads, strict=True):
            for request in (self._slices[index] for index in load):
                left = request.group.hosts
                for node, pods in self._by_pool[request][pool].open_nodes.items():
                    if taken := min(left, pods):
                        layout[node][request.group.name] = taken
                        left -= taken
        # Other Pods keep off the slices' nodes for as long as they can.
        nodes = sorted(self._node_bins, key=layout.__contains__)
        loads = arrange(self._node_items, [self._node_bins[node] for node in nodes])
        for node, load in zip(nodes, loads, strict=True):
            for index, pods in load.items():
                layout[node][self._others[index].group.name] += pods
        return dict(layout)

    def may_split_a_slice(self, before: Simulation) -> bool:
        """Whether Pods that were added since `before` fill hosts of a pool that a slice could use.

        They may get only some of those hosts, and leave the slice to start on the rest.
        """
        return any(
            old.room and not (new.room or new.holds_slice)
            for request in self._slices
            for old, new in zip(before.fits[request], self.fits[request], strict=True)
        )

    @cached_property
    def _by_pool(self) -> dict[GroupRequest, dict[str, PoolFit]]:
        return {request: {fit.pool: fit for fit in self.fits[request]} for request in self._slices}

    @cached_property
    def _pool_bins(self) -> dict[str, Bin]:
        takes = defaultdict(set)
        for index, request in enumerate(self._slices):
            for fit in self.fits[request]:
                if fit.room:
                    takes[fit.pool].add(index)
        pools = self.capacity.pools
        live_first = sorted(takes, key=lambda pool: any(node.is_planned for node in pools[pool]))
        return {pool: Bin((1,), frozenset(takes[pool])) for pool in live_first}

    @cached_property
    def _node_bins(self) -> dict[str, Bin]:
        takes = defaultdict(set)
        for index, request in enumerate(self._others):
            for fit in self.fits[request]:
                for node in fit.open_nodes:
                    takes[node].add(index)
        live_first = sorted(takes, key=lambda node: self.nodes[node].is_planned)
        return {node: Bin(self._room(node), frozenset(takes[node])) for node in live_first}

    def _crowding(self, tpu: GroupRequest) -> Iterator[GroupRequest]:
        """Yield a slice and the groups that could take the room on its hosts, if any could."""
        host = self._vector(tpu.per_pod)
        for node in (name for fit in self.fits[tpu] if fit.room for name in fit.open_nodes):
            if holder := self._node_bins.get(node):
                items = [self._node_items[index] for index in holder.takes]
                worst = (
                    sum(item.size[axis] * item.count for item in items) for axis in range(len(host))
                )
                if any(
                    own and own + used > room
                    for own, used, room in zip(host, worst, holder.room, strict=True)
                ):
                    yield from (tpu, *(self._others[index] for index in sorted(holder.takes)))
                    return

    def _room(self, node: str) -> Vector:
        return self._vector(self.capacity.free(self.nodes[node]))

    def _vector(self, amounts: Amounts) -> Vector:
        """Convert amounts to thousandths, which is as fine as the scheduler counts."""
        found = (amounts.get(name, 0) for name in self._resources)
        return tuple(-(-amount.numerator * 1000 // amount.denominator) for amount in found)


def _answer(simulation: Simulation, unplaced: Mapping[str, str]) -> tuple[bool | None, str]:
    requests, capacity = simulation.requests, simulation.capacity
    if capacity.unread_nodes and not capacity.nodes:
        return None, capacity.unread_nodes
    if unplaced:
        found = " ".join(dict.fromkeys(unplaced.values()))
        caveat = next(_may_add_room(requests, capacity), None)
        return (None, f"{found} {caveat}") if caveat else (False, found)
    if simulation.obstacles:
        return None, _why_unsure(simulation.obstacles)
    if caveat := next(_may_remove_room(simulation), None):
        return None, f"There is room, as far as can be seen. {caveat}"
    pods = sum(request.pods for request in requests)
    if pods == 1 and isinstance(requests[0].group, Submitter):
        return True, "There is room for the submitter."
    return True, f"There is room for {_FEW.get(pods, f'all {pods:,} Pods')}."


def _may_add_room(requests: Sequence[GroupRequest], capacity: Capacity) -> Iterator[str]:
    """Yield what placement cannot see that could make room."""
    if capacity.autoscaler:
        yield f"{capacity.autoscaler} may add nodes."
    if capacity.unread_nodes:
        yield capacity.unread_nodes
    for request in requests:
        yield from (_not_modelled(request, what) for what in unmodelled_scheduling(request))
    staying = tuple(pod for pod in capacity.pods if not pod.may_leave)
    if len(staying) < len(capacity.pods):
        later = Simulation(requests, replace(capacity, pods=staying))
        if later.verdict != Verdict.NEVER:
            yield "Pods that are ending, or that have a low priority, may make room."


def _may_remove_room(simulation: Simulation) -> Iterator[str]:
    """Yield what placement cannot see that could take the room away."""
    requests, capacity = simulation.requests, simulation.capacity
    yield from filter(None, [capacity.unread_nodes, capacity.unread_pods])
    for request in requests:
        for what in (*unmodelled_scheduling(request), *unmodelled_limits(request, capacity)):
            yield _not_modelled(request, what)
    disks: Counter[str] = Counter()
    for request in requests:
        own = sum(bool(volume["ephemeral"]) for volume in request.group.volumes.items)
        for fit in simulation.fits[request]:
            disks.update({name: own * min(n, request.pods) for name, n in fit.open_nodes.items()})
    if (most := max(disks.values(), default=0)) > _SURE_DISKS:
        yield f"But one node may be asked to attach {most} disks, and its limit is not known."
    wanted = set(disks)
    for worsen in _DOUBTS:
        if worse := worsen(capacity, [node for node in capacity.nodes if node.name in wanted]):
            capacity, why = worse
            before, simulation = simulation, Simulation(requests, capacity)
            may_split = worsen is _with_pending and simulation.may_split_a_slice(before)
            if simulation.obstacles or may_split:
                yield why


def _without_repeats(capacity: Capacity, wanted: Sequence[Node]) -> tuple[Capacity, str] | None:
    if (node := next((node for node in wanted if node.may_repeat), None)) is None:
        return None
    return replace(capacity, nodes=tuple(n for n in capacity.nodes if not n.may_repeat)), (
        f"But the inventory's pool {node.pool} may be the live pool {node.may_repeat}. Give it "
        "that name or, if they are two, list both."
    )


def _with_daemons(capacity: Capacity, wanted: Sequence[Node]) -> tuple[Capacity, str] | None:
    daemons = [
        BoundPod(namespace="kube-system", name="", node=node.name, owner="", requests=DAEMONS)
        for node in wanted
        if node.is_planned
    ]
    why = "But an inventory does not show system Pods, and too little is left for them."
    return (replace(capacity, pods=(*capacity.pods, *daemons)), why) if daemons else None


def _with_pending(capacity: Capacity, wanted: Sequence[Node]) -> tuple[Capacity, str] | None:
    """Assume the worst of Pending Pods: that each node gets all that it could take."""
    alike = defaultdict(list)
    for other in capacity.pending:
        if not other.pod.may_leave:
            alike[other.constraints, frozenset(other.pod.requests.items())].append(other.pod)
    ahead = []
    for (constraints, needs), pods in alike.items():
        demand = Demand(Field.of(json.loads(constraints)))
        for node in filter(demand.allows, wanted):
            room = pods_in(capacity.free(node), {**dict(needs), "pods": Fraction(1)})
            ahead += [replace(pod, node=node.name) for pod in pods[:room]]
    if not ahead:
        return None
    owners = Counter(f"{pod.owner} in {pod.namespace}" for pod in ahead)
    whose = f"{owners.most_common(1)[0][0]}{' and others' * (len(owners) > 1)}"
    why = f"But Pending Pods of {whose} may take it first."
    return replace(capacity, pods=(*capacity.pods, *ahead)), why


_DOUBTS = (_without_repeats, _with_daemons, _with_pending)


def _not_modelled(request: GroupRequest, what: str) -> str:
    return f"Placement does not model what {request.group} uses: {what}."


def _why_not(request: GroupRequest, failed: Sequence[GroupRequest], simulation: Simulation) -> str:
    fits, group = simulation.fits[request], request.group
    if missing := missing_hardware(request.demand, simulation.capacity.nodes):
        return f"{missing} So there is no room for {group}."
    room, needed = _room(request, simulation), request.units
    if room >= needed:
        rivals = _listed([other for other in failed if _room(other, simulation) >= other.units])
        return f"There is room for each of {rivals}, but not for them together."
    unit = "whole slice" if request.is_slice else "Pod"
    summary = f"There is room for {room or 'none'} of the {needed:,} {unit}s of {group}."
    if needed == 1:
        summary = f"There is no room for the {unit} of {group}."
    if not fits:
        return f"{summary} There are no nodes."
    # Beside a pool that takes some of the Pods, one that is kept for other work is no near miss.
    ruled_out = [fit for fit in fits if fit.reason and (fit.reached > TAINT or not room)]
    if not ruled_out:
        roomiest = max(fits, key=lambda fit: fit.room)
        return f"{summary} The pool {roomiest.pool} has no room for more."
    nearest = max(ruled_out, key=lambda fit: (fit.reached, -fit.distance))
    return f"{summary} The nearest miss is the pool {nearest.pool}: {nearest.reason}."


def _why_unsure(obstacles: Sequence[Obstacle]) -> str:
    first = obstacles[0]
    if first.trap:
        group = first.request.group
        return (
            f"There is room, but the scheduler may start a slice of {group} in the pool "
            f"{first.trap.pool}, where it can never be whole: {first.trap.reason}."
        )
    rivals = _listed([obstacle.request for obstacle in obstacles if not obstacle.trap])
    if first.verdict == Verdict.TOO_HARD:
        return f"The same nodes must hold {rivals}, too tightly to tell whether they all fit."
    return f"It depends on the order in which Pods are placed, since {rivals} compete for nodes."


def _room(request: GroupRequest, simulation: Simulation) -> int:
    fits = simulation.fits[request]
    return sum(fit.room if request.is_slice else sum(fit.open_nodes.values()) for fit in fits)


def _listed(requests: Sequence[GroupRequest]) -> str:
    return listed(dict.fromkeys(str(request.group) for request in requests))
