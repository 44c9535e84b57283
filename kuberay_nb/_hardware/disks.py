"""Storage classes and Compute Engine's disks: what attaches where, its speed and its price."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any

from kuberay_nb._core.manifest import dig
from kuberay_nb._core.quantities import GIB, MIB, TIB
from kuberay_nb._hardware import catalog
from kuberay_nb._hardware.landing import CLASS_TYPES, Needs, likely, pinned
from kuberay_nb._hardware.machines import MachineType
from kuberay_nb._hardware.prices import Prices
from kuberay_nb._hardware.tpus import HYPERDISK

GKE_DISKS = "pd.csi.storage.gke.io"
_DEFAULT = "storageclass.kubernetes.io/is-default-class"

LARGEST_DISK_BYTES = 64 * TIB
DEFAULT_BOOT_DISK_BYTES = 100 * GIB

DISK_TYPES = catalog.table("disk_types")


@dataclass(frozen=True)
class StorageClass:
    """A Kubernetes StorageClass, and the type of disk that it makes."""

    name: str
    disk_type: str | None
    """Such as `pd-balanced`; None if it makes something other than Compute Engine disks."""
    is_default: bool = False

    @classmethod
    def of(cls, resource: Mapping[str, Any]) -> StorageClass:
        makes_disks = resource.get("provisioner") in (GKE_DISKS, "kubernetes.io/gce-pd")
        disk_type = str(dig(resource, "parameters", "type", default="pd-standard"))
        return cls(
            str(dig(resource, "metadata", "name")),
            disk_type if makes_disks else None,
            dig(resource, "metadata", "annotations", _DEFAULT) == "true",
        )

    def suits(self, machine: MachineType | None) -> bool:
        """Whether this machine can attach its disks, as far as is known."""
        # A `dynamic` class picks whichever type the node attaches.
        if machine is None or self.disk_type is None or self.disk_type == "dynamic":
            return True
        return machine.attaches(self.disk_type)

    def is_listed_for(self, machine: MachineType | None) -> bool:
        """As `suits`, but without the benefit of the doubt."""
        if machine and self.disk_type in DISK_TYPES:
            return self.disk_type in machine.disk_types
        return self.suits(machine)


USUAL_CLASSES = tuple(
    StorageClass(name, disk_type, is_default=name == "standard-rwo")
    for name, disk_type in CLASS_TYPES.items()
    if name
)
"""GKE's own classes, and the one that manifests name for machines that need Hyperdisk."""


@dataclass(frozen=True, kw_only=True)
class Disk:
    """One Pod's disk. What is not known for its type is None."""

    type: str | None
    size_bytes: int
    bytes_per_second: float | None
    """For this Pod, while the others on its machine write too."""
    capped_by: str | None
    """The machine type, where that is slower than the disk."""
    machine: str | None
    """The machine type that the Pod is taken to land on."""
    pods_on_machine: int
    usd_per_hour: float | None


def own_disk(
    size_bytes: int, storage_class: StorageClass | None, needs: Needs, pods: int, prices: Prices
) -> Disk:
    """The disk that a storage class makes for one of a group's `pods`."""
    disk_type = storage_class.disk_type if storage_class else None
    if disk_type == "dynamic" and (host := pinned(needs)):
        disk_type = HYPERDISK if host.attaches(HYPERDISK) else "pd-balanced"
    # A class may bear its type's name, and then the two prices are one.
    priced_as = storage_class.name if storage_class else None
    if priced_as not in prices.disk:
        priced_as = disk_type
    usd = prices._disk(priced_as, size_bytes).per_hour if priced_as else None
    needs = replace(needs, disk_types=(disk_type,) if disk_type else ())
    machine, sharing = likely(needs, pods=pods) or (None, 1)
    # Each Hyperdisk has a speed of its own. A machine's Persistent Disks perform as one.
    pooled = 1 if disk_type == HYPERDISK else sharing
    return _disk(disk_type, size_bytes, machine, sharing, usd, (size_bytes * pooled, pooled))


def boot_disk(size_bytes: int, needs: Needs, pods: int, prices: Prices) -> Disk:
    """A boot disk with room for its Pods' emptyDirs. Its price is a Pod's part of the extra."""
    machine, sharing = likely(replace(needs, disk_types=()), pods=pods) or (None, 1)
    disk_type = machine.boot_disk_type if machine else "pd-balanced"
    needed = boot_disk_bytes(size_bytes * sharing)
    larger, default = (
        prices._disk(disk_type, size).per_hour for size in (needed, DEFAULT_BOOT_DISK_BYTES)
    )
    extra = None if larger is None or default is None else (larger - default) / sharing
    return _disk(disk_type, needed, machine, sharing, extra, (needed, sharing))


def implied_class(classes: Sequence[StorageClass], machine: MachineType | None) -> str | None:
    """The class that a volume gets if it names none."""
    if machine and machine.needs_hyperdisk:
        return HYPERDISK
    return next((storage_class.name for storage_class in classes if storage_class.is_default), None)


def _disk(
    disk_type: str | None,
    size_bytes: int,
    machine: MachineType | None,
    sharing: int,
    usd: float | None,
    pool: tuple[int, int],
) -> Disk:
    """`pool` is the size from which its speed follows, and how many Pods share that speed."""
    speed = capped_by = None
    if disk_type and (row := DISK_TYPES.get(disk_type)):
        speed = min(row["base"] + row["per_gib"] * pool[0] / GIB, row["most"]) * MIB / pool[1]
        if machine and (cap := (machine.write_limit(disk_type) or math.inf) / sharing) < speed:
            speed, capped_by = cap, machine.name
    return Disk(
        type=disk_type,
        size_bytes=size_bytes,
        bytes_per_second=speed,
        capped_by=capped_by,
        machine=machine.name if machine else None,
        pods_on_machine=sharing,
        usd_per_hour=usd,
    )


def boot_disk_bytes(allocatable_bytes: int | Fraction) -> int:
    """The default boot disk, or one of whole GiB that leaves this much ephemeral storage to Pods.

    GKE keeps the lesser of 35% + 6 GiB and 100 GiB, and a tenth against eviction. About another 6%
    goes to the file system and the node's image.
    """
    wanted = math.ceil(allocatable_bytes) / GIB
    needed = math.ceil(min((wanted + 6) / (0.84 - 0.35), (wanted + 100) / 0.84)) * GIB
    return max(needed, DEFAULT_BOOT_DISK_BYTES)
