"""Decide whether a design fits on the nodes: yes, no or unknown, and always why."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from kuberay_nb._core.capacity import NO_POOL, Amounts, Capacity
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
from kuberay_nb._doctor.resource import Resource

_FEW = {1: "the head", 2: "both Pods"}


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
    unplaced: Mapping[str, str]
    """The groups that the known nodes cannot hold, and why."""
    layout: Mapping[str, Mapping[str, int]]
    """Pods by node and group, in one possible arrangement."""
    options: tuple[PoolOption, ...]
    uses_planned: bool


def place(
    manifest: Mapping[str, Any],
    capacity: Capacity,
    *,
    namespace: str,
    requests: Mapping[str, Amounts] | None = None,
) -> Placement:
    """Place a design's starting replicas. `requests` has each group's, as admission left them."""
    resource = Resource(manifest)
    if name := resource.borrowed.text:
        reason = f"It runs on the cluster {name}, and has no Ray Pods of its own."
        return Placement(
            fits=True, reason=reason, unplaced={}, layout={}, options=(), uses_planned=False
        )
    asked = [request_of(group, (requests or {}).get(group.name)) for group in resource.groups]
    capacity = without_own_pods(capacity, resource, namespace)
    simulation = Simulation(asked, capacity)
    failed = [o.request for o in simulation.obstacles if o.verdict == Verdict.NEVER]
    unplaced = {request.group.name: _why_not(request, failed, simulation) for request in failed}
    fits, reason = _answer(
        [request for request in asked if request.pods], simulation, capacity, unplaced
    )
    nodes = {node.name: node for node in capacity.nodes}
    pods_in_pool: Counter[tuple[str, str]] = Counter()
    for node, groups in simulation.layout.items():
        for name, pods in groups.items():
            pods_in_pool[name, nodes[node].pool or NO_POOL] += pods
    options = []
    for request, pool_fits in simulation.fits.items():
        name = request.group.name
        for fit in sorted(pool_fits, key=lambda fit: (-fit.reached, fit.distance)):
            pods = pods_in_pool[name, fit.pool]
            options.append(PoolOption(name, fit.pool, fit.room, pods, fit.reason))
    return Placement(
        fits=fits,
        reason=reason,
        unplaced=unplaced,
        layout=simulation.layout,
        options=tuple(options),
        uses_planned=any(nodes[node].is_planned for node in simulation.layout),
    )


def without_own_pods(capacity: Capacity, resource: Resource, namespace: str) -> Capacity:
    """Leave out the resource's own Pods, so that a running cluster does not compete with itself."""

    def is_own(owner: str) -> bool:
        kind, _, name = owner.partition("/")
        if kind == "RayCluster":
            return resource.makes_cluster(name)
        return (kind, name) == (resource.kind, resource.name.text)

    others = tuple(p for p in capacity.pods if not (p.namespace == namespace and is_own(p.owner)))
    return capacity if len(others) == len(capacity.pods) else replace(capacity, pods=others)


@dataclass(frozen=True)
class Obstacle:
    """Why a group may not fit, or will not."""

    request: GroupRequest
    verdict: Verdict
    trap: PoolFit | None = None


class Simulation:
    """Place all of a design's groups together: slices on whole pools, and other Pods on nodes."""

    def __init__(self, requests: Sequence[GroupRequest], capacity: Capacity) -> None:
        self._capacity = capacity
        self.fits = {request: list(fit_by_pool(request, capacity)) for request in requests}
        self._slices = [request for request in requests if request.is_slice and request.pods]
        self._others = [request for request in requests if not request.is_slice and request.pods]
        self._nodes = {node.name: node for node in capacity.nodes}
        self._resources = sorted({name for request in requests for name in request.per_pod})
        self._pool_items = [Item((1,), request.group.replicas) for request in self._slices]
        self._node_items = [Item(self._vector(r.per_pod), r.pods) for r in self._others]

    @cached_property
    def obstacles(self) -> list[Obstacle]:
        """Why groups may not fit, the worst first. Empty if they fit in any order."""
        verdicts = [
            *verdicts_for(self._pool_items, self._pool_bins.values()),
            *verdicts_for(self._node_items, self._node_bins.values()),
        ]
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
        pools = self._capacity.pools
        live_first = sorted(takes, key=lambda pool: any(node.is_planned for node in pools[pool]))
        return {pool: Bin((1,), frozenset(takes[pool])) for pool in live_first}

    @cached_property
    def _node_bins(self) -> dict[str, Bin]:
        takes = defaultdict(set)
        for index, request in enumerate(self._others):
            for fit in self.fits[request]:
                for node in fit.open_nodes:
                    takes[node].add(index)
        live_first = sorted(takes, key=lambda node: self._nodes[node].is_planned)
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
        return self._vector(self._capacity.free(self._nodes[node]))

    def _vector(self, amounts: Amounts) -> Vector:
        """Convert amounts to thousandths, which is as fine as the scheduler counts."""
        found = (amounts.get(name, 0) for name in self._resources)
        return tuple(-(-amount.numerator * 1000 // amount.denominator) for amount in found)


def _answer(
    requests: Sequence[GroupRequest],
    simulation: Simulation,
    capacity: Capacity,
    unplaced: Mapping[str, str],
) -> tuple[bool | None, str]:
    if capacity.unread_nodes and not capacity.nodes:
        return None, capacity.unread_nodes
    if unplaced:
        found = " ".join(dict.fromkeys(unplaced.values()))
        caveat = next(_may_add_room(requests, capacity), None)
        return (None, f"{found} {caveat}") if caveat else (False, found)
    if simulation.obstacles:
        return None, _why_unsure(simulation.obstacles)
    if caveat := next(_may_remove_room(requests, capacity), None):
        return None, f"There is room, as far as can be seen. {caveat}"
    pods = sum(request.pods for request in requests)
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


def _may_remove_room(requests: Sequence[GroupRequest], capacity: Capacity) -> Iterator[str]:
    """Yield what placement cannot see that could take the room away."""
    yield from filter(None, [capacity.unread_nodes, capacity.unread_pods])
    for request in requests:
        for what in (*unmodelled_scheduling(request), *unmodelled_limits(request, capacity)):
            yield _not_modelled(request, what)


def _not_modelled(request: GroupRequest, what: str) -> str:
    return f"Placement does not model what {request.group} uses: {what}."


def _why_not(request: GroupRequest, failed: Sequence[GroupRequest], simulation: Simulation) -> str:
    fits, group = simulation.fits[request], request.group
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
    *others, last = dict.fromkeys(str(request.group) for request in requests)
    return f"{', '.join(others)} and {last}" if others else last
