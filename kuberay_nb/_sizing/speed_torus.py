"""A mesh laid on a slice's torus, and the time of its collectives."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import lru_cache

from kuberay_nb._hardware.rates import HOP_SECONDS, LINK_SHARE, RATES, wraparound
from kuberay_nb._hardware.slices import Slice
from kuberay_nb._hardware.tpus import Shape


@dataclass(frozen=True)
class Group:
    """Chips that take part in one collective."""

    sizes: Shape
    """How many lie along each axis of the torus."""
    rates: tuple[float, ...]
    """Bytes a second along each axis: twice a link's on a ring, and shared by groups that
    interleave. Zero where the group does not reach."""
    latency: float
    chips: int

    def gather(self, size_bytes: float, count: float) -> float:
        """Seconds for `count` all-gathers or reduce-scatters, of so many bytes together."""
        if self.chips == 1:
            return 0
        return size_bytes * (1 - 1 / self.chips) / sum(self.rates) + count * self.latency

    def all_to_all(self, bytes_per_chip: float, count: float) -> float:
        """Seconds for `count` exchanges, which the narrowest cut through the group limits."""
        cuts = (size / 4 / rate for size, rate in zip(self.sizes, self.rates, strict=True) if rate)
        return bytes_per_chip * max(cuts, default=0) + count * self.latency


@lru_cache(maxsize=4096)
def lay(tpu: Slice, mesh: tuple[int, ...]) -> tuple[Shape, ...]:
    """Nested blocks of chips, from one chip to the slice: one for each mesh axis, innermost first.

    The first axis that can takes both devices of a chip that has two. A mesh axis then takes one
    whole axis of the torus if one has its size, since only that keeps a ring. Otherwise it fills
    the shortest axes first.
    """
    blocks, on_chip = [(1,) * len(tpu.shape)], math.prod(mesh) // tpu.chips
    for devices in mesh:
        size = devices // math.gcd(devices, on_chip)
        on_chip //= devices // size
        block = list(blocks[-1])
        room = [length // taken for length, taken in zip(tpu.shape, block, strict=True)]
        for _, _, axis in sorted((left != size, left, axis) for axis, left in enumerate(room)):
            share = math.gcd(size, room[axis])
            block[axis] *= share
            size //= share
        blocks.append(tuple(block))
    return tuple(blocks)


@lru_cache(maxsize=4096)
def groups(
    tpu: Slice, blocks: tuple[Shape, ...], between: tuple[tuple[int, int], ...]
) -> tuple[Group, ...]:
    """For each pair of blocks, the group with one chip of every inner block in an outer one."""
    return tuple(_group(tpu, blocks[inner], blocks[outer]) for inner, outer in between)


@lru_cache(maxsize=4096)
def _group(tpu: Slice, inner: Shape, outer: Shape) -> Group:
    link, rates, hops = LINK_SHARE * RATES[tpu.generation].ici, [], 0.0
    for stride, reach, length, wraps in zip(inner, outer, tpu.shape, wraparound(tpu), strict=True):
        ways = 2 if wraps and reach == length else 1
        rates.append(ways * link / stride if reach > stride else 0)
        hops += (reach - stride) / ways
    sizes = tuple(reach // stride for stride, reach in zip(inner, outer, strict=True))
    return Group(sizes, tuple(rates), hops * HOP_SECONDS, math.prod(sizes))
