"""How fast each TPU chip multiplies, reads its HBM and talks to other chips.

HBM rates and 8-bit peaks are from Google's page for each generation (docs.cloud.google.com/tpu).
ICI, DCN, PCIe, wraparound and v3's HBM are from "How to Scale Your Model" (jax-ml/scaling-book,
`tpus.md` at 54e2c43), and matrix units from MaxText's `custom_model.md`. Where the book is silent,
v3 has its typical DCN and PCIe and a ring only along a whole pod, and tpu7x has v6e's PCIe.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from types import MappingProxyType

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
        "v3": Rates(900e9, 100e9, 6.25e9, 16e9, 128),
        "v4": Rates(1200e9, 45e9, 6.25e9, 16e9, 128),
        "v5e": Rates(819e9, 45e9, 3.125e9, 16e9, 128, ("int8",)),
        "v5p": Rates(2765e9, 90e9, 6.25e9, 16e9, 128, ("int8",)),
        "v6e": Rates(1638e9, 90e9, 12.5e9, 32e9, 256, ("int8",)),
        "tpu7x": Rates(7380e9, 90e9, 12.5e9, 32e9, 256, ("fp8",)),
    }
)


def wraparound(tpu: Slice) -> tuple[bool, ...]:
    """Whether each axis is a ring: in 3-D if the slice is whole cubes, in 2-D if it spans a pod."""
    if len(tpu.shape) == 3:
        return (all(length % _CUBE_EDGE == 0 for length in tpu.shape),) * 3
    return tuple(length == max(GENERATIONS[tpu.generation].largest_shape) for length in tpu.shape)
