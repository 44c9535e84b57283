"""The answer to "will it fit?": yes, no, or cannot be known, and always why."""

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
    """One pool for one group."""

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
    """For the starting replicas. `requests` is by group, for Pods that admission adds to."""
    resource = Resource(manifest)
    if name := resource.borrowed.text:
        reason = f"It runs on the cluster {name}, and has no Ray Pods of its own."
        return Placement(
            fits=True, reason=reason, unplaced={}, layout={}, options=(), uses_planned=False
        )
    wants = [request_of(group, (requests or {}).get(group.name)) for group in resource.groups]
    capacity = without_own_pods(capacity, resource, namespace)
    fitting = Simulation(wants, capacity)
    failed = [doubt.want for doubt in fitting.doubts if doubt.verdict == Verdict.NEVER]
    unplaced = {want.group.name: _why_not(want, failed, fitting) for want in failed}
    fits, reason = _answer([want for want in wants if want.pods], fitting, capacity, unplaced)
    nodes = {node.name: node for node in capacity.nodes}
    laid: Counter[tuple[str, str]] = Counter()
    for node, groups in fitting.layout.items():
        laid.update({(name, nodes[node].pool or NO_POOL): pods for name, pods in groups.items()})
    return Placement(
        fits=fits,
        reason=reason,
        unplaced=unplaced,
        layout=fitting.layout,
        options=tuple(
            PoolOption(
                want.group.name, each.pool, each.room, laid[want.group.name, each.pool], each.reason
            )
            for want, surveys in fitting.surveys.items()
            for each in sorted(surveys, key=lambda each: (-each.stage, each.distance))
        ),
        uses_planned=any(nodes[node].is_planned for node in fitting.layout),
    )


def without_own_pods(capacity: Capacity, resource: Resource, namespace: str) -> Capacity:
    """A cluster that already runs under this name does not compete with itself."""

    def is_own(owner: str) -> bool:
        kind, _, name = owner.partition("/")
        if kind == "RayCluster":
            return resource.makes_cluster(name)
        return (kind, name) == (resource.kind, resource.name.text)

    others = tuple(t for t in capacity.pods if not (t.namespace == namespace and is_own(t.owner)))
    return capacity if len(others) == len(capacity.pods) else replace(capacity, pods=others)


@dataclass(frozen=True)
class Obstacle:
    """Why a group may not fit, or will not."""

    want: GroupRequest
    verdict: Verdict
    trap: PoolFit | None = None


class Simulation:
    def __init__(self, wants: Sequence[GroupRequest], capacity: Capacity) -> None:
        self._capacity = capacity
        self.surveys = {want: list(fit_by_pool(want, capacity)) for want in wants}
        self._slices = [want for want in wants if want.is_slice and want.pods]
        self._loose = [want for want in wants if not want.is_slice and want.pods]
        self._nodes = {node.name: node for node in capacity.nodes}
        self._resources = sorted({name for want in wants for name in want.requests})
        self._pool_items = [Item((1,), want.group.replicas) for want in self._slices]
        self._node_items = [Item(self._vector(want.requests), want.pods) for want in self._loose]

    @cached_property
    def doubts(self) -> list[Obstacle]:
        """The worst first. None at all means that it fits in any order."""
        verdicts = [
            *verdicts_for(self._pool_items, self._pool_bins.values()),
            *verdicts_for(self._node_items, self._node_bins.values()),
        ]
        wants = [*self._slices, *self._loose]
        found = [
            Obstacle(w, v) for w, v in zip(wants, verdicts, strict=True) if v != Verdict.ALWAYS
        ]
        for want in self._slices:
            if trap := next((each for each in self.surveys[want] if each.is_trap), None):
                found.append(Obstacle(want, Verdict.DEPENDS, trap))
            found += [Obstacle(each, Verdict.DEPENDS) for each in self._crowding(want)]
        return sorted(found, key=lambda doubt: -doubt.verdict)

    @property
    def verdict(self) -> Verdict:
        return self.doubts[0].verdict if self.doubts else Verdict.ALWAYS

    @cached_property
    def layout(self) -> dict[str, Counter[str]]:
        layout: dict[str, Counter[str]] = defaultdict(Counter)
        loads = arrange(self._pool_items, list(self._pool_bins.values()))
        for pool, load in zip(self._pool_bins, loads, strict=True):
            for want in (self._slices[index] for index in load):
                left = want.group.hosts
                for node, pods in self._by_pool[want][pool].open_nodes.items():
                    if taken := min(left, pods):
                        layout[node][want.group.name] = taken
                        left -= taken
        # Other Pods keep off the slices' nodes for as long as they can.
        nodes = sorted(self._node_bins, key=layout.__contains__)
        loads = arrange(self._node_items, [self._node_bins[node] for node in nodes])
        for node, load in zip(nodes, loads, strict=True):
            for index, pods in load.items():
                layout[node][self._loose[index].group.name] += pods
        return dict(layout)

    @cached_property
    def _by_pool(self) -> dict[GroupRequest, dict[str, PoolFit]]:
        return {want: {each.pool: each for each in self.surveys[want]} for want in self._slices}

    @cached_property
    def _pool_bins(self) -> dict[str, Bin]:
        takes = defaultdict(set)
        for index, want in enumerate(self._slices):
            for each in self.surveys[want]:
                if each.room:
                    takes[each.pool].add(index)
        pools = self._capacity.pools
        live_first = sorted(takes, key=lambda pool: any(node.is_planned for node in pools[pool]))
        return {pool: Bin((1,), frozenset(takes[pool])) for pool in live_first}

    @cached_property
    def _node_bins(self) -> dict[str, Bin]:
        takes = defaultdict(set)
        for index, want in enumerate(self._loose):
            for each in self.surveys[want]:
                for node in each.open_nodes:
                    takes[node].add(index)
        live_first = sorted(takes, key=lambda node: self._nodes[node].is_planned)
        return {node: Bin(self._room(node), frozenset(takes[node])) for node in live_first}

    def _crowding(self, tpu: GroupRequest) -> Iterator[GroupRequest]:
        """The slice and the groups that could use up the room that its hosts need, if any could."""
        host = self._vector(tpu.requests)
        for node in (name for each in self.surveys[tpu] if each.room for name in each.open_nodes):
            if holder := self._node_bins.get(node):
                items = [self._node_items[index] for index in holder.takes]
                worst = (
                    sum(item.size[axis] * item.count for item in items) for axis in range(len(host))
                )
                if any(
                    own and own + used > room
                    for own, used, room in zip(host, worst, holder.room, strict=True)
                ):
                    yield from (tpu, *(self._loose[index] for index in sorted(holder.takes)))
                    return

    def _room(self, node: str) -> Vector:
        return self._vector(self._capacity.free(self._nodes[node]))

    def _vector(self, amounts: Amounts) -> Vector:
        """In thousandths, which is as fine as the scheduler counts."""
        found = (amounts.get(name, 0) for name in self._resources)
        return tuple(-(-each.numerator * 1000 // each.denominator) for each in found)


def _answer(
    wants: Sequence[GroupRequest],
    fitting: Simulation,
    capacity: Capacity,
    unplaced: Mapping[str, str],
) -> tuple[bool | None, str]:
    if capacity.unread_nodes and not capacity.nodes:
        return None, capacity.unread_nodes
    if unplaced:
        found = " ".join(dict.fromkeys(unplaced.values()))
        hope = next(_hopes(wants, capacity), None)
        return (None, f"{found} {hope}") if hope else (False, found)
    if fitting.doubts:
        return None, _why_unsure(fitting.doubts)
    if fear := next(_fears(wants, capacity), None):
        return None, f"There is room, as far as can be seen. {fear}"
    pods = sum(want.pods for want in wants)
    return True, f"There is room for {_FEW.get(pods, f'all {pods:,} Pods')}."


def _hopes(wants: Sequence[GroupRequest], capacity: Capacity) -> Iterator[str]:
    """What may yet make room."""
    if capacity.autoscaler:
        yield f"{capacity.autoscaler} may add nodes."
    if capacity.unread_nodes:
        yield capacity.unread_nodes
    for want in wants:
        yield from (_not_modelled(want, what) for what in unmodelled_scheduling(want))
    staying = tuple(each for each in capacity.pods if not each.may_leave)
    if len(staying) < len(capacity.pods):
        later = Simulation(wants, replace(capacity, pods=staying))
        if later.verdict != Verdict.NEVER:
            yield "Pods that are ending, or that have a low priority, may make room."


def _fears(wants: Sequence[GroupRequest], capacity: Capacity) -> Iterator[str]:
    """What may yet take the room away."""
    yield from filter(None, [capacity.unread_nodes, capacity.unread_pods])
    for want in wants:
        for what in (*unmodelled_scheduling(want), *unmodelled_limits(want, capacity)):
            yield _not_modelled(want, what)


def _not_modelled(want: GroupRequest, what: str) -> str:
    return f"Placement does not model what {want.group} uses: {what}."


def _why_not(want: GroupRequest, failed: Sequence[GroupRequest], fitting: Simulation) -> str:
    surveys, group = fitting.surveys[want], want.group
    if not _is_short(want, fitting):
        rivals = _listed([each for each in failed if not _is_short(each, fitting)])
        return f"There is room for each of {rivals}, but not for them together."
    room, needed = _room(want, fitting), group.replicas if want.is_slice else want.pods
    unit = f"whole slice{'s' * (needed > 1)}" if want.is_slice else f"Pod{'s' * (needed > 1)}"
    said = f"There is room for {room or 'none'} of the {needed:,} {unit} of {group}."
    if needed == 1:
        said = f"There is no room for the {unit} of {group}."
    if not surveys:
        return f"{said} There are no nodes."
    # Beside a pool that takes some of the Pods, one that is kept for other work is no near miss.
    ruled_out = [each for each in surveys if each.reason and (each.stage > TAINT or not room)]
    if not ruled_out:
        roomiest = max(surveys, key=lambda each: each.room)
        return f"{said} The pool {roomiest.pool} has no room for more."
    nearest = max(ruled_out, key=lambda each: (each.stage, -each.distance))
    return f"{said} The nearest miss is the pool {nearest.pool}: {nearest.reason}."


def _why_unsure(doubts: Sequence[Obstacle]) -> str:
    first = doubts[0]
    if first.trap:
        return (
            f"There is room, but the scheduler may start a slice of {first.want.group} in the pool "
            f"{first.trap.pool}, where it can never be whole: {first.trap.reason}."
        )
    rivals = _listed([each.want for each in doubts if not each.trap])
    if first.verdict == Verdict.TOO_HARD:
        return f"The same nodes must hold {rivals}, too tightly to tell whether they all fit."
    return f"It depends on the order in which Pods are placed, since {rivals} compete for nodes."


def _room(want: GroupRequest, fitting: Simulation) -> int:
    surveys = fitting.surveys[want]
    return sum(each.room if want.is_slice else sum(each.open_nodes.values()) for each in surveys)


def _is_short(want: GroupRequest, fitting: Simulation) -> bool:
    return _room(want, fitting) < (want.group.replicas if want.is_slice else want.pods)


def _listed(wants: Sequence[GroupRequest]) -> str:
    *others, last = dict.fromkeys(str(want.group) for want in wants)
    return f"{', '.join(others)} and {last}" if others else last
