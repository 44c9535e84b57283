"""TPU generations and their machine types on GKE, and what GKE leaves of a node to Pods."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction
from types import MappingProxyType
from typing import Any

from kuberay_nb._core.quantities import GIB, MIB
from kuberay_nb._hardware import catalog

Shape = tuple[int, ...]

HYPERDISK = "hyperdisk-balanced"
_TERA = 10**12

# What GKE keeps for itself, like tax brackets: (width of the bracket, percent of it).
_CPU_BRACKETS = ((1, "6"), (1, "1"), (2, "0.5"), (None, "0.25"))
_MEMORY_BRACKETS = (
    (4 * GIB, "25"),
    (4 * GIB, "20"),
    (8 * GIB, "10"),
    (112 * GIB, "6"),
    (None, "2"),
)
_SMALL_NODE_RESERVE = 255 * MIB
_EVICTION_THRESHOLD = 100 * MIB


@dataclass(frozen=True, kw_only=True)
class Generation:
    """One generation of TPU chip. Memory and FLOPs are per chip."""

    name: str
    aliases: tuple[str, ...] = ()
    type_prefix: str
    """Starts an accelerator type, as in `v5litepod-16`."""
    cores_per_chip: int
    devices_per_chip: int = 1
    """As JAX sees it. They share the HBM equally."""
    hbm_bytes: int
    bf16_flops: int
    listed_shapes: tuple[Shape, ...]
    """Every shape of a 2-D generation; those smaller than a 4x4x4 cube of a 3-D one."""
    undocumented_shapes: tuple[Shape, ...] = ()
    """Those that only Google's tools know."""
    largest_shape: Shape
    """The largest that GKE documents."""
    pod_chips: int
    longest_axis: int | None = None
    """Where set, shapes of any proportions are confirmed up to this length."""
    zones: tuple[str, ...]
    """A hint: Google adds zones, and capacity varies."""
    flex_start_zones: tuple[str, ...] = ()
    quota: str
    """What to filter for on Google's page of quotas."""
    preemptible_quota: str | None = None
    """The same for Spot and flex-start."""

    @property
    def dimensions(self) -> int:
        return len(self.largest_shape)

    @property
    def machines(self) -> tuple[Machine, ...]:
        return tuple(machine for machine in MACHINES.values() if machine.generation == self.name)

    @property
    def gke_accelerators(self) -> tuple[str, ...]:
        """Values of the node label. Only v3 has more than one."""
        return tuple(dict.fromkeys(machine.gke_accelerator for machine in self.machines))


@dataclass(frozen=True)
class Machine:
    """A TPU machine type: one host of a slice, and one node."""

    name: str
    generation: str
    gke_accelerator: str
    chips: int
    vcpus: int
    memory_bytes: int


def _generation(name: str, row: Mapping[str, Any]) -> Generation:
    fields: dict[str, Any] = {k: tuple(v) if isinstance(v, list) else v for k, v in row.items()}

    def shapes(key: str) -> tuple[Shape, ...]:
        return tuple(tuple(map(int, text.split("x"))) for text in fields.pop(key, "").split())

    return Generation(
        name=name,
        hbm_bytes=fields.pop("hbm_gib") * GIB,
        bf16_flops=fields.pop("bf16_teraflops") * _TERA,
        listed_shapes=shapes("shapes"),
        undocumented_shapes=shapes("undocumented_shapes"),
        largest_shape=shapes("largest")[0],
        **fields,
    )


GENERATIONS: Mapping[str, Generation] = MappingProxyType(
    {name: _generation(name, row) for name, row in catalog.table("tpu_generations").items()}
)
MACHINES: Mapping[str, Machine] = MappingProxyType(
    {
        name: Machine(name, m["generation"], m["label"], m["chips"], m["vcpus"], m["gib"] * GIB)
        for name, m in catalog.table("tpu_machines").items()
    }
)


def allocatable_cpu(vcpus: int) -> Fraction:
    """The CPUs that GKE leaves to Pods on a node of this size."""
    return vcpus - _reserved(vcpus, _CPU_BRACKETS)


def allocatable_memory(memory_bytes: int) -> int:
    """The bytes that GKE leaves to Pods on a node with this much memory."""
    small = memory_bytes < GIB
    reserved = _SMALL_NODE_RESERVE if small else _reserved(memory_bytes, _MEMORY_BRACKETS)
    return max(0, math.floor(memory_bytes - reserved - _EVICTION_THRESHOLD))


def _reserved(amount: int, brackets: tuple[tuple[int | None, str], ...]) -> Fraction:
    reserved = Fraction(0)
    for width, percent in brackets:
        part = amount if width is None else min(amount, width)
        reserved += part * Fraction(percent) / 100
        amount -= part
    return reserved
