"""Every slice and number of slices that a model runs on, by speed and by cost for a token."""

from __future__ import annotations

import itertools
import math
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from kuberay_nb._hardware.prices import Prices
from kuberay_nb._hardware.slices import Slice, legal_slices
from kuberay_nb._hardware.tpus import GENERATIONS
from kuberay_nb._sizing.memory import Layout, ModelRun
from kuberay_nb._sizing.speed import Estimate, estimate_run

SLICE_COUNTS = (1, 2, 4, 8, 16)
# Published runs go no lower, so a speed beyond this would be a guess.
_FEWEST_TOKENS_A_CHIP = 512


@dataclass(frozen=True)
class Choice:
    """Slices on which a run fits, with its speed and cost there."""

    tpu: Slice
    slices: int
    layout: Layout
    estimate: Estimate
    price_per_hour: float | None
    caveats: tuple[str, ...]
    """Why it may not work, or not be had."""
    on_front: bool = False
    """Whether no other choice is both faster and cheaper for a token."""


def generations(run: ModelRun, prices: Prices) -> list[str]:
    """Those that the prices' region sells, or all of them if none of those holds the run."""
    sold = list(filter(prices._sells, GENERATIONS))
    if any(_runs(run, tpu, 1) for name in sold for tpu in legal_slices(name)):
        return sold
    return list(GENERATIONS)


def choices(
    run: ModelRun,
    prices: Prices,
    also: Iterable[tuple[Slice, int]] = (),
    counts: Iterable[int] = SLICE_COUNTS,
) -> tuple[Choice, ...]:
    """The slices that fit, in these numbers, with those of `also` that do. The fastest is first.

    `also` is what a cluster has, which proves that its region sells it.
    """
    present = [pair for pair in also if _runs(run, *pair)]
    found = []
    for tpu, slices in dict.fromkeys([*_worth_showing(run, prices, counts), *present]):
        layout, hourly = run.layout(tpu, slices), prices.slice_per_hour(tpu)
        caveats = layout.caveats
        if not (prices._sells(tpu.generation) or (tpu, slices) in present):
            caveats += (f"Google lists no {tpu.generation} in {prices.region}.",)
        estimate = estimate_run(run, tpu, slices, prices)
        found.append(Choice(tpu, slices, layout, estimate, hourly and hourly * slices, caveats))
    marked, least = [], math.inf
    for one in sorted(found, key=_by_speed):
        marked.append(replace(one, on_front=True) if _token_price(one) < least else one)
        least = min(least, _token_price(one))
    return tuple(marked)


def best_value(among: Collection[Choice]) -> Choice | None:
    """The cheapest for a token, and of equals the fastest."""
    return min(_proven(among), key=lambda one: _by_speed(one)[::-1], default=None)


def fastest(among: Collection[Choice]) -> Choice | None:
    return min(_proven(among), key=_by_speed, default=None)


def roomiest(run: ModelRun) -> Slice:
    """The slice that comes nearest to holding a run."""

    def strain(tpu: Slice) -> tuple[bool, float]:
        layout = run.layout(tpu)
        return not layout.splits, layout.needed_bytes / tpu.hbm_bytes_per_chip

    return min((tpu for name in GENERATIONS for tpu in legal_slices(name)), key=strain)


def _worth_showing(
    run: ModelRun, prices: Prices, counts: Iterable[int]
) -> Iterator[tuple[Slice, int]]:
    """Those that fit, from each generation's smallest until the batch is spread too thin.

    Several slices are for training, in the shape nearest a cube: more servers cost the same.
    """
    serving = run.task == "serve"
    most_chips = math.inf if serving else run.batch * run.sequence_length / _FEWEST_TOKENS_A_CHIP
    for name, slices in itertools.product(generations(run, prices), [1] if serving else counts):
        sizes: set[int] = set()
        for tpu in legal_slices(name):
            if slices * tpu.chips > most_chips and (sizes or slices > 1):
                break
            if (slices == 1 or tpu.chips not in sizes) and _runs(run, tpu, slices):
                sizes.add(tpu.chips)
                yield tpu, slices


def _runs(run: ModelRun, tpu: Slice, slices: int) -> bool:
    return slices <= run.batch and run.layout(tpu, slices).fits


def _proven(among: Collection[Choice]) -> Sequence[Choice]:
    """Those with the fewest doubts on whether they work."""
    fewest = min((len(one.caveats) for one in among), default=0)
    return [one for one in among if len(one.caveats) == fewest]


def _token_price(one: Choice) -> float:
    price = one.estimate.price_per_million_tokens
    return math.inf if price is None else price


def _by_speed(one: Choice) -> tuple[float, float]:
    return -one.estimate.tokens_per_second, _token_price(one)
