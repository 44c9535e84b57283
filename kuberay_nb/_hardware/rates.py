"""How fast each TPU chip multiplies, reads its HBM and talks to other chips.

The figures and their sources are in catalog.toml. Wraparound is from "How to Scale Your Model"
(jax-ml/scaling-book, `tpus.md` at 54e2c43), which is silent on v3's. Its typical DCN and PCIe
stand in for v3's, and v6e's PCIe for tpu7x's.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from types import MappingProxyType

from kuberay_nb._hardware import catalog
from kuberay_nb._hardware.slices import Slice
from kuberay_nb._hardware.tpus import GENERATIONS

HOP_SECONDS = 1e-6
LINK_SHARE = 560 / 680
"""Of a link's peak, what a collective reaches: the book's all-gather on v5e, in microseconds."""
_CUBE_EDGE = 4


@dataclass(frozen=True)
class Rates:
    """One chip's peak rates, in bytes a second."""

    hbm: float
    ici: float
    """One link, one way."""
    dcn: float
    pcie: float
    matrix_unit: int
    """Its width. A narrower matrix is padded to it."""
    doubled: tuple[str, ...] = ()
    """The precisions that it multiplies twice as fast as bf16."""


RATES: Mapping[str, Rates] = MappingProxyType(
    {
        name: Rates(**{**row, "doubled": tuple(row["doubled"])})
        for name, row in catalog.table("tpu_rates").items()
    }
)


def wraparound(tpu: Slice) -> tuple[bool, ...]:
    """Whether each axis is a ring: in 3-D if the slice is whole cubes, in 2-D if it spans a pod."""
    if len(tpu.shape) == 3:
        return (all(length % _CUBE_EDGE == 0 for length in tpu.shape),) * 3
    return tuple(length == max(GENERATIONS[tpu.generation].largest_shape) for length in tpu.shape)
