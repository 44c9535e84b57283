"""The least change to a design that makes it fit on the nodes that are known."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from fractions import Fraction
from itertools import islice
from typing import Any

from kuberay_nb._core import labels
from kuberay_nb._core.capacity import Capacity
from kuberay_nb._core.errors import InvalidSpec
from kuberay_nb._core.quantities import GIB
from kuberay_nb._doctor.diagnose import check_manifest
from kuberay_nb._doctor.placement.place import Admit, Simulation, without_own_pods
from kuberay_nb._doctor.placement.pool_capacity import GroupRequest, request_of
from kuberay_nb._doctor.resource import Resource
from kuberay_nb._hardware.slices import Slice, slice_of_node
from kuberay_nb._spec.cluster import ClusterSpec
from kuberay_nb._spec.groups import GroupSpec

# Each try tests every node.
_MOST_TRIES = 24
_MOST_SHAPES = 6

_Change = tuple[str, dict[str, Any]]
"""A change in words, and as keywords for the group's `replace`."""
_Adapt = Callable[[GroupSpec], GroupSpec | None]


@dataclass(frozen=True)
class Alternative:
    """A design that fits, and the changes that lead to it."""

    spec: ClusterSpec
    changes: tuple[str, ...]


def nearest(
    spec: ClusterSpec,
    capacity: Capacity,
    *,
    namespace: str,
    adapt: _Adapt = lambda group: group,
    admit: Admit = lambda group: None,
) -> Alternative | None:
    """Find a small change that makes a design fit. None if it fits already, or if none does.

    `adapt` sees each changed group. It returns what to try in its place, or None to rule it out.
    """
    capacity = without_own_pods(capacity, Resource(spec.to_manifest()), namespace)
    simulation, changes = _simulate(spec, capacity, admit), []
    while simulation.obstacles:
        if (step := _improved(spec, simulation, capacity, adapt, admit)) is None:
            return None
        words, spec, simulation = step
        changes.append(words)
    return Alternative(spec, tuple(changes)) if changes else None


def _simulate(spec: ClusterSpec, capacity: Capacity, admit: Admit) -> Simulation:
    groups = Resource(spec.to_manifest()).groups
    return Simulation([request_of(group, admit(group)) for group in groups], capacity)


def _badness(simulation: Simulation) -> int:
    worst = {obstacle.request: obstacle.verdict for obstacle in reversed(simulation.obstacles)}
    return sum(worst.values())


def _errors(spec: ClusterSpec) -> int:
    return sum(finding.severity == "error" for finding in check_manifest(spec.to_manifest()))


def _improved(
    spec: ClusterSpec, simulation: Simulation, capacity: Capacity, adapt: _Adapt, admit: Admit
) -> tuple[str, ClusterSpec, Simulation] | None:
    """Make the first change with which its group fits, or else the first that helps at all."""
    helpful, errors = None, _errors(spec)
    # The head last: shrinking it is the likeliest to hurt.
    blocked = dict.fromkeys(obstacle.request for obstacle in simulation.obstacles)
    for request in sorted(blocked, key=lambda request: request.group.is_head):
        group = spec.head if request.group.is_head else spec.group(request.group.name)
        for words, keywords in islice(_changes(group, request, simulation, capacity), _MOST_TRIES):
            try:
                if (adapted := adapt(group.replace(**keywords))) is None:
                    continue
                changed = _swapped(spec, group, adapted)
            except InvalidSpec:
                continue
            after = _simulate(changed, capacity, admit)
            if _badness(after) < _badness(simulation) and _errors(changed) <= errors:
                step = f"For {request.group}: {words}.", changed, after
                if request.group.name not in {o.request.group.name for o in after.obstacles}:
                    return step
                helpful = helpful or step
    return helpful


def _swapped(spec: ClusterSpec, old: GroupSpec, new: GroupSpec) -> ClusterSpec:
    if old == spec.head:
        return spec.replace(head=new)
    return spec.replace(workers=[new if group == old else group for group in spec.workers])


def _changes(
    group: GroupSpec, request: GroupRequest, simulation: Simulation, capacity: Capacity
) -> Iterator[_Change]:
    """Yield the changes to try on a group, the mildest first."""
    candidates = [fit for fit in simulation.fits[request] if fit.room]
    if request.is_slice and request.group.replicas == 1 and candidates:
        selector = {**group.node_selector, labels.NODE_POOL: candidates[0].pool}
        yield f"only in the pool {candidates[0].pool}", {"node_selector": selector}
    if group.spot:
        yield "on demand instead of Spot", {"spot": False}
    if group.reservation:
        yield f"without the reservation {group.reservation}", {"reservation": None}
    for key in group.node_selector:
        others = {name: value for name, value in group.node_selector.items() if name != key}
        yield f"without the selector {key}", {"node_selector": others}
    replicas = request.group.replicas
    for fewer in _fewer(min(replicas - 1, sum(fit.room for fit in candidates))):
        yield f"{fewer:,} replica{'s' * (fewer > 1)} instead of {replicas:,}", {"replicas": fewer}
    yield from _smaller_pods(request, capacity)
    if isinstance(tpu := getattr(group, "accelerator", None), Slice):
        yield from _other_slices(tpu, replicas, capacity)


def _fewer(most: int) -> list[int]:
    counts = (most, most - 1, most - 2, most * 3 // 4, most // 2, most // 4, min(most, 1))
    return sorted({count for count in counts if count > 0}, reverse=True)


def _smaller_pods(request: GroupRequest, capacity: Capacity) -> Iterator[_Change]:
    rooms = [capacity.free(node) for node in filter(request.demand.allows, capacity.nodes)]
    asked = {name: request.per_pod.get(name, Fraction(0)) for name in ("cpu", "memory")}
    for share in (1, 2, 4) if rooms else ():
        keywords: dict[str, Any] = {}
        cpus = math.floor(max(room.get("cpu", 0) for room in rooms) / share)
        gibibytes = math.floor(max(room.get("memory", 0) for room in rooms) / share / GIB)
        if 0 < cpus < asked["cpu"]:
            keywords["cpu"] = cpus
        if 0 < gibibytes < asked["memory"] / GIB:
            keywords["memory"] = f"{gibibytes}Gi"
        if keywords:
            sizes = " and ".join(f"{name} {value}" for name, value in keywords.items())
            yield f"{sizes} for each Pod", keywords


def _other_slices(tpu: Slice, replicas: int, capacity: Capacity) -> Iterator[_Change]:
    def distance(other: Slice) -> float:
        # Another generation counts as much as half or twice the chips.
        return abs(math.log2(other.chips / tpu.chips)) + 1.01 * (other.generation != tpu.generation)

    of_pools = dict.fromkeys(slice_of_node(nodes[0]) for nodes in capacity.pools.values())
    shapes = [shape for shape in of_pools if shape and shape != tpu]
    for other in sorted(shapes, key=distance)[:_MOST_SHAPES]:
        for count in dict.fromkeys((replicas, max(replicas // 2, 1), 1)):
            keywords = {"accelerator": other, **({"replicas": count} if count != replicas else {})}
            yield f"{count} × {other} instead of {replicas} × {tpu}", keywords
