"""Give each part of a design a flavor, as Kueue's scheduler does, preempting where it may."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from fractions import Fraction

from kuberay_nb._doctor.field import Field
from kuberay_nb._doctor.kueue.pod_sets import PodSets, flavors_of, mismatch, topology_mismatch
from kuberay_nb._doctor.kueue.queues import Queues, Workload, fault_of, is_held
from kuberay_nb._doctor.kueue.quota import Key, Usage, changed
from kuberay_nb._doctor.resource import RayGroup
from kuberay_nb._doctor.scheduling import format_amount
from kuberay_nb._doctor.snapshot import name_of

_Starts = dict[tuple[int, int], int]
"""By pod set and resource group, the flavor at which the next attempt starts."""


class _Mode(IntEnum):
    """How a flavor could be had, from worst to best."""

    NO_FIT, WAIT, PREEMPT, RECLAIM, FIT = range(5)


@dataclass
class Assignment:
    """The flavors that a design would get, or why it gets none."""

    flavors: dict[RayGroup, list[Field]] = field(default_factory=dict)
    usage: Usage = field(default_factory=dict)
    victims: Sequence[Workload] = ()
    obstacles: list[str] = field(default_factory=list)


class Assigner:
    """Assigns one ClusterQueue's flavors, given every ClusterQueue's use."""

    def __init__(
        self, queues: Queues, queue: Field, used: Mapping[str, Usage], priority: int
    ) -> None:
        self._queues, self._queue, self._used, self._priority = queues, queue, used, priority
        self._node = queues.tree.queues[name_of(queue)]
        self._preemption = queue["spec", "preemption"]
        self._fungibility = queue["spec", "flavorFungibility"]
        self._groups = [
            group["coveredResources"].texts for group in queue["spec", "resourceGroups"].items
        ]

    def assign(self, sets: PodSets) -> Assignment:
        """The first attempt that works, or else the first. Each starts past the last's flavors."""
        attempts, tried, starts = [], [], _Starts()
        while starts not in tried:
            tried.append(starts)
            attempt, starts = self._attempt(sets, starts)
            if not attempt.obstacles:
                return attempt
            attempts.append(attempt)
        return attempts[0]

    def _attempt(self, sets: PodSets, starts: _Starts) -> tuple[Assignment, _Starts]:
        result, following = Assignment(), _Starts()
        for index, (group, requests) in enumerate(sets.items()):
            own = _Starts()
            for name, amount in requests.items():
                if amount and not any(name in covered for covered in self._groups):
                    why = f"It has no quota for {name}, which {group} requests."
                    return Assignment(obstacles=[why]), following
            for part, covered in enumerate(self._groups):
                if not (asked := {k: n for k, n in requests.items() if k in covered}):
                    continue
                start = starts.get((index, part), 0)
                mode, own[index, part], why = self._choose(group, asked, start, result)
                if mode == _Mode.NO_FIT:
                    return Assignment(obstacles=[why]), following
                if mode < _Mode.FIT:
                    result.obstacles.append(why)
            following |= {key: start for key, start in own.items() if start}
        if result.obstacles and (victims := self._victims(result.usage)):
            result.victims, result.obstacles = victims, []
        return result, following

    def _choose(
        self, group: RayGroup, asked: Mapping[str, Fraction], start: int, result: Assignment
    ) -> tuple[_Mode, int, str]:
        """Add the best flavor to `result`. Returns its mode, the next start, and the obstacles."""
        flavors = flavors_of(self._queue, self._queues, next(iter(asked)))
        options, reasons, index = [], [], 0
        for index, flavor in list(enumerate(flavors))[start:]:  # noqa: B007
            name = name_of(flavor)
            why = mismatch(group, flavor)
            if why := why or topology_mismatch(group, flavor, self._queue, self._queues):
                reasons.append(f"flavor {name} {why}")
                continue
            need = {(name, k): result.usage.get((name, k), 0) + n for k, n in asked.items()}
            fits = {key: self._fit(key, amount) for key, amount in need.items()}
            worst = min(fits, key=lambda key: self._rank(*fits[key]))
            mode, height = fits[worst]
            options.append((self._rank(mode, height), mode, flavor, need))
            if mode < _Mode.FIT:
                reasons.append(self._shortfall(worst, need[worst]))
            if self._ends_search(mode, height):
                break
        why = f"For {group}, {'; '.join(reasons)}."
        if not options:
            return _Mode.NO_FIT, 0, why
        _, mode, flavor, need = max(options, key=lambda option: option[0])
        result.flavors.setdefault(group, []).append(flavor)
        result.usage |= need
        return mode, (index + 1) % len(flavors), why

    def _rank(self, mode: _Mode, height: int) -> tuple[int, ...]:
        if self._fungibility["preference"].text == "PreemptionOverBorrowing":
            return mode > _Mode.NO_FIT, -height, mode
        return mode > _Mode.NO_FIT, mode, -height

    def _ends_search(self, mode: _Mode, height: int) -> bool:
        if height and self._fungibility["whenCanBorrow"].text == "TryNextFlavor":
            return False
        stops_to_preempt = self._fungibility["whenCanPreempt"].text not in ("", "TryNextFlavor")
        return mode == _Mode.FIT or (mode > _Mode.WAIT and stops_to_preempt)

    def _fit(self, key: Key, amount: Fraction) -> tuple[_Mode, int]:
        """How an amount could be had, and from how many cohorts up it would be borrowed."""
        node, need = self._node, {key: amount}
        height = self._height(need, self._used)
        if amount > node.most(key):
            return _Mode.NO_FIT, 0
        if amount <= node.free(key, self._used):
            return _Mode.FIT, height
        may_reclaim = height < len(node.path) - 1
        if not (amount <= node.quota(key) or may_reclaim or self._preempts_to_borrow()):
            return _Mode.NO_FIT, height
        if not (victims := self._victims(need)):
            return _Mode.WAIT, height
        used = self._used
        for victim in victims:
            used = changed(used, victim.reserved_in, victim.usage, -1)
        is_within = any(victim.reserved_in == node.name for victim in victims)
        return _Mode.PREEMPT if is_within else _Mode.RECLAIM, self._height(need, used)

    def _height(self, need: Usage, used: Mapping[str, Usage]) -> int:
        path, after = self._node.path, changed(used, self._node.name, need)
        within = (i for i, node in enumerate(path) if not node.is_borrowing(need, after))
        return next(within, len(path) - 1)

    def _preempts_to_borrow(self, victim: Workload | None = None) -> bool:
        policy = self._preemption["borrowWithinCohort"]
        if policy["policy"].text in ("", "Never"):
            return False
        highest = policy["maxPriorityThreshold"].integer
        return victim is None or (
            victim.priority < self._priority and (highest is None or victim.priority <= highest)
        )

    def _victims(self, need: Usage) -> list[Workload]:
        """The Workloads whose preemption makes room, or none if that cannot be done."""
        node = self._node
        short = [key for key, n in need.items() if n > node.free(key, self._used)]
        candidates = [w for w in self._queues.workloads if self._may_preempt(w, short)]
        candidates.sort(key=lambda w: w.since, reverse=True)
        candidates.sort(key=lambda w: (w.reserved_in == node.name, w.priority))
        for borrows in (False, True):
            used, victims = self._used, []
            for candidate in candidates:
                if self._must_yield(candidate, need, short, used, borrows=borrows):
                    used = changed(used, candidate.reserved_in, candidate.usage, -1)
                    victims.append(candidate)
                    fits = all(n <= node.free(key, used) for key, n in need.items())
                    if fits and (borrows or not self._height(need, used)):
                        return victims
        return []

    def _may_preempt(self, other: Workload, short: Sequence[Key]) -> bool:
        if other.reserved_in not in self._used or other.usage.keys().isdisjoint(short):
            return False
        queue = self._queues.named("ClusterQueue", other.reserved_in)
        if other.reserved_in == self._node.name:
            policy = self._preemption["withinClusterQueue"].text
        elif not queue or is_held(queue) or fault_of(queue):
            return False
        else:
            policy = self._preemption["reclaimWithinCohort"].text
        return policy == "Any" or (policy.startswith("Lower") and other.priority < self._priority)

    def _must_yield(
        self,
        other: Workload,
        need: Usage,
        short: list[Key],
        used: Mapping[str, Usage],
        *,
        borrows: bool,
    ) -> bool:
        """Whether a candidate may still be preempted: in another queue, only while that borrows."""
        ours, theirs = self._node.path, self._queues.tree.queues[other.reserved_in].path
        if ours[-1] is not theirs[-1]:
            return False
        apart = [node for node in theirs if node not in ours]
        has_claim = self._height(need, self._used) < sum(node not in theirs for node in ours)
        if apart and borrows and not (has_claim or self._preempts_to_borrow(other)):
            return False
        return all(node.is_borrowing(short, used) for node in apart)

    def _shortfall(self, key: Key, amount: Fraction) -> str:
        (flavor, name), node = key, self._node
        free = format_amount(name, node.free(key, self._used))
        borrowing = ", borrowing included" if node.parent else ""
        has = f"has {free} free" if self._used else f"allows at most {free}"
        needs = f"the design needs {format_amount(name, amount)} of {name}"
        return f"{needs} in flavor {flavor}, which {has}{borrowing}"
