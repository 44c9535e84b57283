"""Storage classes and Compute Engine's disks: what attaches where, its speed and its price."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from kuberay_nb._core.manifest import dig
from kuberay_nb._core.quantities import GIB, MIB, TIB
from kuberay_nb._hardware.prices import Prices
from kuberay_nb._hardware.tpus import HYPERDISK, Machine

GKE_DISKS = "pd.csi.storage.gke.io"
_DEFAULT = "storageclass.kubernetes.io/is-default-class"

LARGEST_DISK_BYTES = 64 * TIB
DEFAULT_BOOT_DISK_BYTES = 100 * GIB

# Writes in MiB/s: at any size, for each GiB, and at most.
_THROUGHPUT = {
    "pd-standard": (0, 0.12, 400),
    "pd-balanced": (140, 0.28, 1200),
    "pd-ssd": (240, 0.48, 1200),
    HYPERDISK: (140, 1.5, 2400),
}
# In MiB/s. The other TPU machines that attach Hyperdisk keep up with one volume.
_SLOWER_MACHINES = {"ct4p-hightpu-4t": 1200, "ct6e-standard-1t": 1200}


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

    def suits(self, machine: Machine | None) -> bool:
        """Whether this machine can attach its disks, as far as is known."""
        # A `dynamic` class picks whichever type the node attaches.
        if machine is None or self.disk_type is None or self.disk_type == "dynamic":
            return True
        return machine.attaches(self.disk_type)


USUAL_CLASSES = (
    StorageClass("standard-rwo", "pd-balanced", is_default=True),
    StorageClass("premium-rwo", "pd-ssd"),
    StorageClass("standard", "pd-standard"),
    StorageClass(HYPERDISK, HYPERDISK),
)
"""GKE's own classes, and the one that manifests name for machines that need Hyperdisk."""


@dataclass(frozen=True, kw_only=True)
class Disk:
    """One Pod's disk. What is not known for its type is None."""

    type: str | None
    size_bytes: int
    bytes_per_second: float | None
    capped_by: str | None
    """The machine type, where that is slower than the disk."""
    usd_per_hour: float | None


def own_disk(
    size_bytes: int, storage_class: StorageClass | None, machine: Machine | None, prices: Prices
) -> Disk:
    """The disk that a storage class makes for one Pod."""
    disk_type = storage_class.disk_type if storage_class else None
    if disk_type == "dynamic" and machine:
        disk_type = HYPERDISK if machine.attaches(HYPERDISK) else "pd-balanced"
    # A class may bear its type's name, and then the two prices are one.
    priced_as = storage_class.name if storage_class else None
    if priced_as not in prices.disk:
        priced_as = disk_type
    usd = prices._disk_per_hour(priced_as, size_bytes) if priced_as else None
    return _disk(disk_type, size_bytes, machine, usd)


def boot_disk(size_bytes: int, machine: Machine | None, prices: Prices) -> Disk:
    """A boot disk with room for an emptyDir. Its price is what it adds to the default one's."""
    disk_type = HYPERDISK if machine and machine.needs_hyperdisk else "pd-balanced"
    needed = max(DEFAULT_BOOT_DISK_BYTES, boot_disk_bytes(size_bytes))
    larger, default = (
        prices._disk_per_hour(disk_type, size) for size in (needed, DEFAULT_BOOT_DISK_BYTES)
    )
    extra = None if larger is None or default is None else larger - default
    return _disk(disk_type, needed, machine, extra)


def implied_class(classes: Sequence[StorageClass], machine: Machine | None) -> str | None:
    """The class that a volume gets if it names none."""
    if machine and machine.needs_hyperdisk:
        return HYPERDISK
    return next((storage_class.name for storage_class in classes if storage_class.is_default), None)


def _disk(
    disk_type: str | None, size_bytes: int, machine: Machine | None, usd: float | None
) -> Disk:
    speed = capped_by = None
    if disk_type in _THROUGHPUT:
        base, per_gib, most = _THROUGHPUT[disk_type]
        speed = min(base + per_gib * size_bytes / GIB, most) * MIB
        if machine and (cap := _SLOWER_MACHINES.get(machine.name, math.inf) * MIB) < speed:
            speed, capped_by = cap, machine.name
    return Disk(
        type=disk_type,
        size_bytes=size_bytes,
        bytes_per_second=speed,
        capped_by=capped_by,
        usd_per_hour=usd,
    )


def boot_disk_bytes(allocatable_bytes: int) -> int:
    """The boot disk size that leaves this much ephemeral storage to Pods.

    GKE keeps the lesser of 35% + 6 GiB and 100 GiB, and a tenth against eviction. About another 6%
    goes to the file system and the node's image.
    """
    wanted = allocatable_bytes / GIB
    return math.ceil(min((wanted + 6) / (0.84 - 0.35), (wanted + 100) / 0.84)) * GIB
