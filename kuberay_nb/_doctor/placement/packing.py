"""Bin packing in which the scheduler, not we, chooses the order and the bins.

kube-scheduler places one Pod at a time and never moves one. So a design fits for certain only if
no sequence of choices strands a Pod, and fails for certain only if no arrangement holds them all.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum
from itertools import islice
from operator import add, le

Vector = tuple[int, ...]

# Steps of the exact search for one set of competing items: about a fifth of a second.
_BUDGET = 200_000


class Verdict(IntEnum):
    """Whether items fit in any order, in some, or in none. The worst of several is the maximum."""

    ALWAYS = 0
    DEPENDS = 1
    TOO_HARD = 2
    NEVER = 3


@dataclass(frozen=True)
class Item:
    size: Vector
    count: int
    turn: int = 0
    """Items of a later turn come only once it is placed, so they cannot take its room."""


@dataclass(frozen=True)
class Bin:
    room: Vector
    takes: frozenset[int]
    """The positions of the items that may go in."""


def verdicts_for(items: Sequence[Item], bins: Iterable[Bin]) -> list[Verdict]:
    """Return a verdict for each item. Items that compete for bins share theirs."""
    kinds = Counter(bins)
    verdicts = [Verdict.ALWAYS] * len(items)
    for rivals in _competing_sets(len(items), kinds):
        contest = _Contest(items, rivals, kinds)
        short = [index for index in rivals if contest.capacity(index) < items[index].count]
        verdict = Verdict.NEVER if short else contest.verdict()
        for index in short or rivals:
            verdicts[index] = verdict
    return verdicts


def arrange(items: Sequence[Item], bins: Sequence[Bin]) -> list[Counter[int]]:
    """Pack as many items as one greedy pass can. Returns how many of each item each bin holds."""
    rooms, loads = [holder.room for holder in bins], [Counter[int]() for _ in bins]

    def spare(index: int) -> float:
        open_bins = (holder for holder in bins if index in holder.takes)
        slots = sum(_slots(holder.room, items[index].size) for holder in open_bins)
        return slots / max(items[index].count, 1)

    for index in sorted(range(len(items)), key=spare):
        size, left = items[index].size, items[index].count
        for position, holder in enumerate(bins):
            is_open = left and index in holder.takes
            if is_open and (taken := min(left, _slots(rooms[position], size))):
                rooms[position] = _less(rooms[position], size, taken)
                loads[position][index] = taken
                left -= taken
    return loads


class _OutOfBudget(Exception):
    pass


class _Contest:
    """Items that compete for bins. Bounds decide most contests, and an exact search the rest."""

    def __init__(self, items: Sequence[Item], rivals: list[int], kinds: Counter[Bin]) -> None:
        self._items, self._rivals = items, rivals
        self._kinds = {
            holder: n for holder, n in kinds.items() if holder.takes.intersection(rivals)
        }
        self._steps = 0

    def capacity(self, index: int) -> int:
        size = self._items[index].size
        return sum(
            n * _slots(holder.room, size)
            for holder, n in self._kinds.items()
            if index in holder.takes
        )

    def verdict(self) -> Verdict:
        exposed = [index for index in self._rivals if not self._is_safe(index)]
        if not exposed:
            return Verdict.ALWAYS
        if self._exceeds_all_room():
            return Verdict.NEVER
        try:
            if not any(map(self._can_be_stranded, exposed)):
                return Verdict.ALWAYS
            return Verdict.DEPENDS if self._can_all_fit() else Verdict.NEVER
        except _OutOfBudget:
            return Verdict.TOO_HARD

    def _is_safe(self, index: int) -> bool:
        """Whether an item fits even if each rival takes as many of its slots as it can."""
        size, lost = self._items[index].size, 0
        shared = [kind for kind in self._kinds if index in kind.takes and len(kind.takes) > 1]
        for rival in self._rivals:
            other = self._items[rival]
            most = max(
                -(-theirs // own) for theirs, own in zip(other.size, size, strict=True) if own
            )
            there = (_slots(kind.room, size) for kind in shared if rival in kind.takes)
            if rival != index:
                lost += self._ahead_of(index, rival) * min(most, max(there, default=0))
        at_stake = sum(self._kinds[kind] * _slots(kind.room, size) for kind in shared)
        return self.capacity(index) - min(lost, at_stake) >= self._items[index].count

    def _ahead_of(self, index: int, rival: int) -> int:
        """How many of a rival may be placed before an item's last."""
        other = self._items[rival]
        return 0 if other.turn > self._items[index].turn else other.count - (rival == index)

    def _exceeds_all_room(self) -> bool:
        items = [self._items[index] for index in self._rivals]
        return any(
            sum(item.size[axis] * item.count for item in items)
            > sum(max(holder.room[axis], 0) * n for holder, n in self._kinds.items())
            for axis in range(len(items[0].size))
        )

    def _can_be_stranded(self, index: int) -> bool:
        """Whether the others, with all but one of its own, can leave it no slot."""
        size = self._items[index].size
        limits = tuple(self._ahead_of(index, rival) for rival in self._rivals)
        totals = {(0,) * len(limits)}
        for holder, copies in self._kinds.items():
            if index in holder.takes:
                blocking = [
                    load for load, left in self._loads(holder, limits) if not _slots(left, size)
                ]
                for _ in range(copies):
                    if not (totals := self._sums(totals, blocking, limits)):
                        return False
        return True

    def _can_all_fit(self) -> bool:
        counts = tuple(self._items[index].count for index in self._rivals)
        totals = {(0,) * len(counts)}
        for holder, copies in self._kinds.items():
            loads = [load for load, _ in self._loads(holder, counts)]
            for _ in islice(range(copies), sum(counts)):
                totals = self._sums(totals, loads, counts)
                if counts in totals:
                    return True
        return False

    def _loads(self, holder: Bin, limits: Vector) -> Iterator[tuple[Vector, Vector]]:
        """List every load that the bin can hold, with the room that it leaves."""
        loads: list[tuple[Vector, Vector]] = [((), holder.room)]
        for index, limit in zip(self._rivals, limits, strict=True):
            size, grown = self._items[index].size, []
            for load, room in loads:
                most = min(limit, _slots(room, size)) if index in holder.takes else 0
                self._spend(most + 1)
                grown += [((*load, n), _less(room, size, n)) for n in range(most + 1)]
            loads = grown
        return iter(loads)

    def _sums(self, totals: set[Vector], loads: list[Vector], limits: Vector) -> set[Vector]:
        self._spend(len(totals) * len(loads))
        sums = {tuple(map(add, total, load)) for total in totals for load in loads}
        return {load for load in sums if all(map(le, load, limits))}

    def _spend(self, steps: int) -> None:
        self._steps += steps
        if self._steps > _BUDGET:
            raise _OutOfBudget


def _slots(room: Vector, size: Vector) -> int:
    return max(0, min(free // needed for free, needed in zip(room, size, strict=True) if needed))


def _competing_sets(count: int, bins: Iterable[Bin]) -> list[list[int]]:
    sets = [{index} for index in range(count)]
    for takes in {holder.takes for holder in bins if holder.takes}:
        joined = set().union(*(rivals for rivals in sets if rivals & takes))
        sets = [*(rivals for rivals in sets if not rivals & takes), joined]
    return [sorted(rivals) for rivals in sets]


def _less(room: Vector, size: Vector, times: int) -> Vector:
    return tuple(free - needed * times for free, needed in zip(room, size, strict=True))
