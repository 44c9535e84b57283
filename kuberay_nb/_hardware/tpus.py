"""TPU generations and their machine types on GKE, from Google's documentation of October 2026."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction
from types import MappingProxyType

from kuberay_nb._core.quantities import GIB, MIB

Shape = tuple[int, ...]

HYPERDISK = "hyperdisk-balanced"
_TERA = 10**12

_FLAT = ((2, 2), (2, 4), (4, 4), (4, 8), (8, 8), (8, 16), (16, 16))
_SUB_CUBE = ((2, 2, 1), (2, 2, 2), (2, 2, 4), (2, 4, 4))

_PD = ("pd-balanced", "pd-ssd")
_ALL_PD = ("pd-standard", *_PD)
_HYPERDISKS = (HYPERDISK, "hyperdisk-ml")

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
    hbm_bytes: int
    bf16_flops: int
    listed_shapes: tuple[Shape, ...]
    """Every shape of a 2-D generation; those smaller than a 4x4x4 cube of a 3-D one."""
    largest_shape: Shape
    """The largest that GKE documents."""
    pod_chips: int
    longest_axis: int | None = None
    """Where set, shapes of any proportions are confirmed up to this length."""
    zones: tuple[str, ...]
    """A hint: Google adds zones, and capacity varies."""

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
    disk_types: tuple[str, ...]

    def attaches(self, disk_type: str) -> bool:
        """Whether it can attach a Compute Engine disk of this type, such as `pd-balanced`."""
        return disk_type in self.disk_types

    @property
    def needs_hyperdisk(self) -> bool:
        """True where GKE's default storage class, which is `pd-balanced`, cannot serve it."""
        return not self.attaches("pd-balanced")


_GENERATIONS = (
    Generation(
        name="v3",
        type_prefix="v3",
        cores_per_chip=2,
        hbm_bytes=32 * GIB,
        bf16_flops=123 * _TERA,
        listed_shapes=((2, 2), (4, 4), (4, 8), (8, 8), (8, 16), (16, 16), (16, 32), (32, 32)),
        largest_shape=(32, 32),
        pod_chips=1024,
        zones=("europe-west4-a", "us-central1-a", "us-central1-b"),
    ),
    Generation(
        name="v4",
        type_prefix="v4",
        cores_per_chip=2,
        hbm_bytes=32 * GIB,
        bf16_flops=275 * _TERA,
        listed_shapes=_SUB_CUBE,
        largest_shape=(12, 16, 16),
        pod_chips=4096,
        zones=("us-central2-b",),
    ),
    Generation(
        name="v5e",
        aliases=("v5lite",),
        type_prefix="v5litepod",
        cores_per_chip=1,
        hbm_bytes=16 * GIB,
        bf16_flops=197 * _TERA,
        listed_shapes=((1, 1), *_FLAT),
        largest_shape=(16, 16),
        pod_chips=256,
        zones=("europe-west4-b", "us-central1-a", "us-south1-a", "us-west1-c", "us-west4-a"),
    ),
    Generation(
        name="v5p",
        type_prefix="v5p",
        cores_per_chip=2,
        hbm_bytes=95 * GIB,
        bf16_flops=459 * _TERA,
        listed_shapes=_SUB_CUBE,
        largest_shape=(16, 16, 24),
        pod_chips=8960,
        zones=("europe-west4-b", "us-central1-a", "us-east5-a"),
    ),
    Generation(
        name="v6e",
        aliases=("trillium",),
        type_prefix="v6e",
        cores_per_chip=1,
        hbm_bytes=32 * GIB,
        bf16_flops=918 * _TERA,
        listed_shapes=((1, 1), *_FLAT),
        largest_shape=(16, 16),
        pod_chips=256,
        zones=(
            "asia-northeast1-b",
            "europe-west4-a",
            "southamerica-west1-a",
            "us-central1-b",
            "us-east1-d",
            "us-east5-a",
            "us-east5-b",
            "us-south1-ai1b",
        ),
    ),
    Generation(
        name="tpu7x",
        aliases=("v7x", "ironwood"),
        type_prefix="tpu7x",
        cores_per_chip=2,
        hbm_bytes=192 * GIB,
        bf16_flops=2307 * _TERA,
        listed_shapes=_SUB_CUBE,
        largest_shape=(8, 16, 16),
        pod_chips=9216,
        longest_axis=32,
        zones=("us-central1-ai1a", "us-central1-c"),
    ),
)

_MACHINES = (
    Machine("ct3-hightpu-4t", "v3", "tpu-v3-device", 4, 96, 340 * GIB, _ALL_PD),
    Machine("ct3p-hightpu-4t", "v3", "tpu-v3-slice", 4, 48, 340 * GIB, _ALL_PD),
    Machine("ct4p-hightpu-4t", "v4", "tpu-v4-podslice", 4, 240, 407 * GIB, (*_ALL_PD, HYPERDISK)),
    Machine("ct5lp-hightpu-1t", "v5e", "tpu-v5-lite-podslice", 1, 24, 48 * GIB, _PD),
    Machine("ct5lp-hightpu-4t", "v5e", "tpu-v5-lite-podslice", 4, 112, 192 * GIB, _PD),
    Machine("ct5lp-hightpu-8t", "v5e", "tpu-v5-lite-podslice", 8, 224, 384 * GIB, _PD),
    Machine("ct5p-hightpu-4t", "v5p", "tpu-v5p-slice", 4, 208, 448 * GIB, _PD),
    Machine("ct6e-standard-1t", "v6e", "tpu-v6e-slice", 1, 44, 176 * GIB, _HYPERDISKS),
    Machine("ct6e-standard-4t", "v6e", "tpu-v6e-slice", 4, 180, 720 * GIB, _HYPERDISKS),
    # GKE runs this one with a single thread per core, so with half its Compute Engine vCPUs.
    Machine("ct6e-standard-8t", "v6e", "tpu-v6e-slice", 8, 180, 1440 * GIB, _HYPERDISKS),
    Machine("tpu7x-standard-4t", "tpu7x", "tpu7x", 4, 224, 960 * GIB, _HYPERDISKS),
)

GENERATIONS: Mapping[str, Generation] = MappingProxyType({g.name: g for g in _GENERATIONS})
MACHINES: Mapping[str, Machine] = MappingProxyType({m.name: m for m in _MACHINES})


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
