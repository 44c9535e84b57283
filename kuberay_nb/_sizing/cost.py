"""What a design costs for each hour that it runs."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from kuberay_nb._core import labels
from kuberay_nb._core.manifest import (
    MAX_REPLICAS,
    POD,
    Tree,
    dig,
    dig_items,
    dig_text,
    hosts_per_replica,
    replica_bounds,
    resource_of,
    wanted_replicas,
)
from kuberay_nb._core.quantities import GIB, format_bytes
from kuberay_nb._hardware.disks import USUAL_CLASSES
from kuberay_nb._hardware.machines import GPU
from kuberay_nb._hardware.plugins import Device
from kuberay_nb._hardware.prices import LIST_PRICES, Prices
from kuberay_nb._hardware.slices import Slice
from kuberay_nb._spec.cluster import ClusterSpec
from kuberay_nb._spec.groups import GroupSpec, WorkerGroup
from kuberay_nb._spec.options.accelerator import read_accelerator

# None is a claim that names no class.
_GKE_DISK_TYPES: dict[str | None, str | None] = {
    name: usual.disk_type
    for usual in USUAL_CLASSES
    for name in ([usual.name, None] if usual.is_default else [usual.name])
}


@dataclass(frozen=True)
class Scale:
    """How many there are at the start, and how few and many the autoscaler may make."""

    count: int
    least: int
    most: int | None
    """None where nothing limits it."""

    def times(self, factor: int) -> Scale:
        most = None if self.most is None else self.most * factor
        return Scale(self.count * factor, self.least * factor, most)


@dataclass(frozen=True)
class CostLine:
    """Some identical things that one group pays for."""

    group: str
    item: str
    scale: Scale
    each_per_hour: float | None
    """None where there is no price. The note then says why."""
    note: str | None = None
    spot_at_full_price: bool = False

    @property
    def per_hour(self) -> float | None:
        return None if self.each_per_hour is None else self.each_per_hour * self.scale.count


@dataclass(frozen=True)
class Cost:
    """A design's hourly cost. Sums cover the lines that have a price; `not_priced` has the rest."""

    lines: tuple[CostLine, ...]
    source: str

    @property
    def per_hour(self) -> float:
        return sum(line.per_hour or 0 for line in self.lines)

    @property
    def least_per_hour(self) -> float:
        return sum((line.each_per_hour or 0) * line.scale.least for line in self.lines)

    @property
    def most_per_hour(self) -> float | None:
        """None where the autoscaler has no limit."""
        if any(line.scale.most is None for line in self.lines):
            return None
        return sum((line.each_per_hour or 0) * (line.scale.most or 0) for line in self.lines)

    @property
    def not_priced(self) -> tuple[CostLine, ...]:
        """Lines without a price, of which there may come to be at least one."""
        return tuple(x for x in self.lines if x.each_per_hour is None and x.scale.most != 0)


def cost_of(
    spec: ClusterSpec, prices: Prices = LIST_PRICES, *, disk_types: Mapping[str, str] | None = None
) -> Cost:
    """Price a cluster. `disk_types` gives the disk type of storage classes other than GKE's own."""
    types = dict([*_GKE_DISK_TYPES.items(), *(disk_types or {}).items()])
    groups: list[tuple[str, GroupSpec, Scale]] = [("head", spec.head, Scale(1, 1, 1))]
    groups += [(g.name, g, _replicas(g.to_manifest(), spec.autoscaling)) for g in spec.workers]
    lines: list[CostLine] = []
    for name, group, replicas in groups:
        manifest = group.to_manifest()
        pods = replicas.times(hosts_per_replica(manifest))
        for item, scale, price, note in _machines(manifest, replicas, pods, prices):
            full_price = group.spot and price is not None and prices.spot_discount is None
            if price is not None and group.spot:
                price *= 1 - (prices.spot_discount or 0)
                note = _spot_note(prices)
            elif price is not None and group.reservation:
                note = "Reserved: billed whether or not it runs, at your reservation's rate."
            lines.append(CostLine(name, item, scale, price, note, full_price))
        lines += _disks(name, manifest, pods, prices, types)
    return Cost(tuple(lines), prices.source)


def pod_prices(spec: ClusterSpec, prices: Prices = LIST_PRICES) -> dict[str, float]:
    """An hour of one Pod with its disks, on demand, for each group whose machines have a price."""
    hourly, one = {}, Scale(1, 1, 1)
    for name, group in [(labels.HEAD_GROUP, spec.head), *((g.name, g) for g in spec.workers)]:
        manifest = group.to_manifest()
        pods = one.times(hosts_per_replica(manifest))
        parts = [CostLine(name, *part) for part in _machines(manifest, one, pods, prices)]
        if pods.count and all(part.per_hour is not None for part in parts):
            parts += _disks(name, manifest, pods, prices, _GKE_DISK_TYPES)
            hourly[name] = Cost(tuple(parts), prices.source).per_hour / pods.count
    return hourly


def machines_per_hour(group: WorkerGroup, prices: Prices) -> float | None:
    """An hour of a group's starting replicas without disks, or None if a part has no price."""
    manifest = group.to_manifest()
    replicas = _replicas(manifest, autoscaling=False)
    per_hour = 0.0
    for _, scale, price, _ in _machines(manifest, replicas, replicas.times(group.hosts), prices):
        if price is None:
            return None
        per_hour += price * scale.count
    return per_hour * (1 - (prices.spot_discount or 0)) if group.spot else per_hour


def _replicas(group: Tree, autoscaling: bool) -> Scale:
    count = wanted_replicas(group)
    if not autoscaling or dig(group, "suspend") is True:
        return Scale(count, count, count)
    least, most = replica_bounds(group)
    return Scale(count, min(least, count), None if most >= MAX_REPLICAS else max(most, count))


def _spot_note(prices: Prices) -> str:
    if prices.spot_discount is None:
        return "Spot, priced on demand: it will cost less."
    return f"Spot, at your discount of {prices.spot_discount:.0%}."


def _machines(
    group: Tree, replicas: Scale, pods: Scale, prices: Prices
) -> Iterator[tuple[str, Scale, float | None, str | None]]:
    containers = dig_items(group, *POD, "containers")
    chips, cpus, memory = (
        float(sum(resource_of(container, resource) or 0 for container in containers))
        for resource in (labels.TPU_RESOURCE, "cpu", "memory")
    )
    accelerator = read_accelerator(group)
    if isinstance(accelerator, Slice):
        price = prices.slice_per_hour(accelerator)
        hint = _how_to_price("tpu", accelerator.generation) if price is None else None
        # With too high a numOfHosts, a replica takes the hosts of several slices.
        slices = math.ceil(hosts_per_replica(group) / accelerator.hosts)
        yield f"{accelerator} slice", replicas.times(slices), price, hint
        return
    if chips:
        yield "TPU host", pods, None, "Its selectors name no known slice."
        return
    if isinstance(accelerator, GPU):
        price = prices.gpu.get(accelerator.type or "")
        hint = _how_to_price("gpu", accelerator.type) if accelerator.type else "It names no type."
        item = f"{accelerator.type or 'NVIDIA'} GPU"
        yield item, pods.times(accelerator.count), price, hint if price is None else None
    if isinstance(accelerator, Device):
        price = prices.gpu.get(accelerator.name.lower(), accelerator.price_per_hour)
        note = _how_to_price("gpu", accelerator.name) if price is None else None
        yield f"{accelerator.name} device", pods.times(accelerator.count), price, note
    if cpus and memory:
        price = cpus * prices.cpu + memory / GIB * prices.memory
        yield f"Pod of {cpus:g} vCPU, {format_bytes(memory)}", pods, price, None
    else:
        yield "Pod", pods, None, "It does not say how much CPU and memory it needs."


def _disks(
    name: str, group: Tree, pods: Scale, prices: Prices, types: Mapping[str | None, str | None]
) -> Iterator[CostLine]:
    """The disks that come and go with Pods. Claims and buckets are billed with or without them."""
    for volume in dig_items(group, *POD, "volumes"):
        claim = dig(volume, "ephemeral", "volumeClaimTemplate", "spec")
        if claim is None:
            continue
        storage_class = dig_text(claim, "storageClassName")
        own_price = storage_class is not None and storage_class in prices.disk
        disk_type = str(storage_class if own_price else types.get(storage_class, storage_class))
        size = int(resource_of(claim, "storage") or 0)
        if size <= 0:
            yield CostLine(name, f"{disk_type} disk", pods, None, "It has no size.")
            continue
        price = prices._disk_per_hour(disk_type, size)
        note = _how_to_price("disk", disk_type) if price is None else None
        yield CostLine(name, f"{format_bytes(size)} {disk_type} disk", pods, price, note)


def _how_to_price(keyword: str, name: str) -> str:
    return f"Give its price with kn.Prices({keyword}={{{name!r}: ...}})."
