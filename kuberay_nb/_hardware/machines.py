"""NVIDIA GPUs and Compute Engine's machine types: their sizes, disks and ways of being sold."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cache
from typing import Any, Literal

from kuberay_nb._core import arguments, labels
from kuberay_nb._core.quantities import GIB, KIB, MIB
from kuberay_nb._hardware import catalog
from kuberay_nb._hardware.tpus import HYPERDISK, MACHINES, allocatable_cpu, allocatable_memory

Provisioning = Literal["on-demand", "spot", "flex-start", "reserved"]

GPUS = catalog.table("gpus")
"""Each GPU's row of the catalog, by its node label."""
CPU_FAMILIES = catalog.table("cpu_families")
ARM_FAMILIES = tuple(catalog.table("architectures")["arm64"])

_CUSTOM = r"(?:(?:e2|n1|n2|n2d|n4)-)?custom-([1-9]\d{0,2})-([1-9]\d{2,6})(?:-ext)?"


@dataclass(frozen=True, repr=False)
class GPU:
    """GPUs for each Pod of a group, such as `GPU("nvidia-l4", 2)`.

    `type` is the value of the node label `cloud.google.com/gke-accelerator`. None takes any NVIDIA
    GPU, which also suits clusters other than GKE.
    """

    type: str | None
    count: int = 1

    def __post_init__(self) -> None:
        vars(self)["count"] = arguments.count(self.count, "The GPU count", least=1)
        if self.type is not None:
            label = arguments.word(self.type, "GPU type").lower()
            arguments.labels({labels.GPU_ACCELERATOR: label}, "The GPU's selector")
            vars(self)["type"] = label

    def __repr__(self) -> str:
        return f"GPU({self.type!r}, {self.count})"


@dataclass(frozen=True)
class MachineType:
    """A Compute Engine machine type, with the GPUs that are built in or attached."""

    name: str
    vcpus: int
    memory_bytes: int
    gpu: GPU | None = None
    exists: bool = True
    """False for a name such as `e2-standard-3`, which has the right form and no more."""

    @property
    def family(self) -> str:
        """The value of the node label `cloud.google.com/machine-family`."""
        return family_of(self.name)

    @property
    def is_arm(self) -> bool:
        return self.family in ARM_FAMILIES

    @property
    def chips(self) -> int:
        """Its TPU chips."""
        return MACHINES[self.name].chips if self.name in MACHINES else 0

    @property
    def allocatable(self) -> dict[str, Fraction]:
        """The CPUs and memory that GKE leaves to Pods, rounded as a node reports them."""
        return {
            "cpu": Fraction(int(allocatable_cpu(self.vcpus) * 1000), 1000),
            "memory": Fraction(allocatable_memory(self.memory_bytes) // KIB * KIB),
        }

    @property
    def sold_as(self) -> tuple[Provisioning, ...]:
        if not self.exists:
            return ()
        flex: tuple[Provisioning, ...] = ("flex-start",) if self.gpu or self.chips else ()
        return self._row("sold_as") or ("on-demand", "spot", *flex, "reserved")

    @property
    def disk_types(self) -> tuple[str, ...]:
        """The types of disk that Google lists for it."""
        return self._row("disks_attached")

    def attaches(self, disk_type: str) -> bool:
        """False if it is known not to attach a disk of this type, such as `pd-balanced`."""
        # Only for TPUs does the catalog list the rarer types too.
        is_judged = self.chips or disk_type in catalog.table("disk_types")
        return not is_judged or disk_type in (*self.disk_types, *self._row("disks_in_doubt"))

    @property
    def needs_hyperdisk(self) -> bool:
        """True where GKE's default storage class, which is `pd-balanced`, cannot serve it."""
        return not self.attaches("pd-balanced")

    @property
    def boot_disk_type(self) -> str:
        return HYPERDISK if self.needs_hyperdisk else "pd-balanced"

    def write_limit(self, disk_type: str) -> int | None:
        """The bytes a second that it writes to all its disks of this type, if that is known."""
        table = "hyperdisk_limits" if disk_type == HYPERDISK else "pd_limits"
        steps = catalog.row_for(table, self._key) or {}
        reached = [limit for vcpus, limit in steps.items() if int(vcpus) <= self.vcpus]
        return reached[-1] * MIB if reached else None

    def may_be_in(self, zone: str | None) -> bool:
        """False if an old list of Google's does not have its family in that zone."""
        return zone not in self._row("zones_without")

    @property
    def _key(self) -> str:
        return self.family if "custom" in self.name else self.name

    def _row(self, table: str) -> tuple[Any, ...]:
        return tuple(catalog.row_for(table, self._key) or ())


def family_of(machine_type: str) -> str:
    return machine_type.partition("-")[0].replace("custom", "n1")


def machine_named(name: str) -> MachineType | None:
    """The machine type of this name, or None if its size is not known."""
    if tpu := MACHINES.get(name):
        return MachineType(name, tpu.vcpus, tpu.memory_bytes)
    if row := catalog.table("gpu_machines").get(name):
        return MachineType(name, row["vcpus"], row["gib"] * GIB, GPU(row["gpu"], row["gpus"]))
    if match := re.fullmatch(_CUSTOM, name):
        return MachineType(name, int(match[1]), int(match[2]) * MIB)
    match = re.fullmatch(r"(\w+)-(\w+)-([1-9]\d{0,2})(?:-lssd)?", name)
    if not (match and (family := CPU_FAMILIES.get(match[1])) and match[2] in family["gib"]):
        return None
    vcpus, exceptions = int(match[3]), catalog.table("cpu_exceptions")
    gibibytes = exceptions["gib"].get(name, vcpus * family["gib"][match[2]])
    memory = int(gibibytes * GIB) if family.get("exact") else math.floor(gibibytes) * GIB
    exists = vcpus in family["vcpus"] and name not in exceptions["not_sold"]
    return MachineType(name, vcpus, memory, exists=exists)


@cache
def machine_types() -> tuple[MachineType, ...]:
    """All that Google sells, but for custom sizes. Those of a family or a GPU go smallest first."""
    names = [*MACHINES, *catalog.table("gpu_machines")]
    for name, family in CPU_FAMILIES.items():
        names += [f"{name}-{kind}-{vcpus}" for vcpus in family["vcpus"] for kind in family["gib"]]
    plain = [machine for machine in map(machine_named, names) if machine and machine.exists]
    hosts = [machine for machine in plain if "highcpu" not in machine.name]
    return (*plain, *(machine for gpu in GPUS for machine in with_gpus(hosts, gpu)))


def with_gpus(hosts: Sequence[MachineType], gpu: str) -> Iterator[MachineType]:
    """Those of the machines to which this GPU attaches, with each count of it, fewest first."""
    for count, most_vcpus in GPUS.get(gpu, {}).get("on_n1", {}).items():
        for host in hosts:
            if host.family == "n1" and host.vcpus <= most_vcpus:
                yield replace(host, gpu=GPU(gpu, int(count)))
