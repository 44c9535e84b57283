"""The solver against trying every order and every choice."""

import random
from collections import Counter
from functools import cache

from kuberay_nb._doctor.placement import packing
from kuberay_nb._doctor.placement.packing import Bin, Item, Verdict, arrange, verdicts_for


def by_brute_force(items, bins):
    @cache
    def endings(rooms, left):
        found = set() if any(left) else {"all placed"}
        for index, item in enumerate(items):
            is_early = any(
                n and other.turn < item.turn for other, n in zip(items, left, strict=True)
            )
            if is_early or not left[index]:
                continue
            fewer = (*left[:index], left[index] - 1, *left[index + 1 :])
            after = [
                (*rooms[:at], rest, *rooms[at + 1 :])
                for at, room in enumerate(rooms)
                for rest in [tuple(a - b for a, b in zip(room, item.size, strict=True))]
                if index in bins[at].takes and min(rest) >= 0
            ]
            found |= set().union(*(endings(verdict, fewer) for verdict in after)) or {"stranded"}
        return found

    found = endings(tuple(holder.room for holder in bins), tuple(item.count for item in items))
    return (
        Verdict.DEPENDS
        if len(found) == 2
        else Verdict.NEVER
        if "stranded" in found
        else Verdict.ALWAYS
    )


def test_it_agrees_with_brute_force():
    rng, seen = random.Random(0), Counter()
    for _ in range(500):
        items = [Item((rng.randint(1, 4), rng.randint(0, 3)), rng.randint(1, 2)) for _ in range(3)]
        bins = [
            Bin(
                (rng.randint(3, 9), rng.randint(3, 9)),
                frozenset(rng.sample(range(3), rng.randint(1, 3))),
            )
            for _ in range(rng.randint(2, 4))
        ]
        expected = by_brute_force(items, bins)
        assert max(verdicts_for(items, bins)) == expected, (items, bins)
        if expected == Verdict.ALWAYS:
            assert sum(arrange(items, bins), Counter()) == {i: x.count for i, x in enumerate(items)}
        seen[expected] += 1
    assert min(seen[verdict] for verdict in (Verdict.ALWAYS, Verdict.DEPENDS, Verdict.NEVER)) > 50


def test_with_turns_it_promises_no_more_than_brute_force():
    rng, gained = random.Random(1), 0
    for _ in range(300):
        items = [Item((rng.randint(1, 5),), 1 if turn else 2, turn) for turn in (-1, 0, 1)]
        bins = [Bin((rng.randint(2, 8),), frozenset(range(3))) for _ in range(3)]
        verdict = max(verdicts_for(items, bins))
        assert verdict in (Verdict.DEPENDS, by_brute_force(items, bins)), (items, bins)
        gained += verdict < max(verdicts_for([Item(x.size, x.count) for x in items], bins))
    assert gained > 5


def test_large_easy_contests_need_no_search(monkeypatch):
    monkeypatch.setattr(packing, "_BUDGET", 0)
    bins = [Bin((16,), frozenset({0, 1}))] * 1000
    assert verdicts_for([Item((2,), 1), Item((4,), 3999)], bins) == [Verdict.ALWAYS] * 2
    assert verdicts_for([Item((2,), 1), Item((4,), 4000)], bins) == [Verdict.NEVER] * 2
    assert verdicts_for([Item((3,), 2600), Item((5,), 1600)], bins) == [Verdict.TOO_HARD] * 2
