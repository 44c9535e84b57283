"""What a design costs for each hour that it runs: the nodes that a plan gives it, and its disks."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import NamedTuple

from kuberay_nb._core import labels
from kuberay_nb._core.capacity import amounts_in, requests_of, total
from kuberay_nb._core.manifest import (
    MAX_REPLICAS,
    POD,
    Tree,
    dig,
    dig_items,
    dig_text,
    hosts_per_replica,
    replica_bounds,
    wanted_replicas,
)
from kuberay_nb._core.quantities import GIB, format_bytes
from kuberay_nb._hardware.disks import DEFAULT_BOOT_DISK_BYTES, boot_disk_bytes
from kuberay_nb._hardware.landing import CLASS_TYPES, SCRATCH, Needs, NoMachine, land
from kuberay_nb._hardware.machines import GPU, MachineType, machine_named
from kuberay_nb._hardware.plugins import Device
from kuberay_nb._hardware.prices import (
    LIST_PRICES,
    SPOT_AT_FULL_PRICE,
    Prices,
    Quote,
    how_to_price,
    location_of,
)
from kuberay_nb._hardware.slices import Slice
from kuberay_nb._spec.cluster import ClusterSpec
from kuberay_nb._spec.groups import WorkerGroup
from kuberay_nb._spec.options import autoscaler
from kuberay_nb._spec.options.accelerator import read_accelerator


@dataclass(frozen=True)
class Scale:
    """How many there are at the start, and how few and many the autoscaler may make."""

    count: int
    least: int
    most: int | None
    """None where nothing limits it."""

    def times(self, factor: Fraction | int) -> Scale:
        """Rounded up, as a part of a node is a node."""
        most = None if self.most is None else math.ceil(self.most * factor)
        return Scale(math.ceil(self.count * factor), math.ceil(self.least * factor), most)


@dataclass(frozen=True)
class CostLine:
    """Some identical things that one group pays for."""

    group: str
    item: str
    scale: Scale
    each_per_hour: float | None
    """None where there is no price. The note then says why."""
    note: str | None = None

    @property
    def spot_at_full_price(self) -> bool:
        return SPOT_AT_FULL_PRICE in (self.note or "")

    @property
    def per_hour(self) -> float | None:
        return None if self.each_per_hour is None else self.each_per_hour * self.scale.count


@dataclass(frozen=True)
class Cost:
    """A design's hourly cost. Sums cover the lines that have a price; `not_priced` has the rest."""

    lines: tuple[CostLine, ...]
    source: str
    basis: str
    """The region and the provisioning models, such as `us-east5 flex-start and on-demand`."""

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
    spec: ClusterSpec,
    prices: Prices = LIST_PRICES,
    *,
    zone: str | None = None,
    disk_types: Mapping[str, str] | None = None,
) -> Cost:
    """Price a cluster, in the zone that a group selects, else in `zone`, else in `prices`' region.

    `disk_types` gives the disk type of storage classes other than GKE's own.
    """
    groups = _groups(spec, prices, zone)
    lines = tuple(line for group in groups for line in group.lines(disk_types or {}))
    models = " and ".join(sorted({group.prices._model for group in groups}, key=str.lower))
    prices = groups[0].prices
    return Cost(lines, prices._source(f"{models} "), f"{prices.region or 'US'} {models}")


def pod_prices(spec: ClusterSpec, prices: Prices = LIST_PRICES) -> dict[str, float]:
    """An hour of a Pod's share of its group's nodes and disks, where the nodes have a price."""
    hourly = {}
    for at, group in enumerate(_groups(spec, prices, None)):
        count = max(group.replicas.count, 1)
        group = replace(group, replicas=Scale(count, count, count))
        if group.pods.count and all(part.quote.per_hour is not None for part in group.machines()):
            per_hour = sum(line.per_hour or 0 for line in group.lines({}))
            hourly[group.name if at else labels.HEAD_GROUP] = per_hour / group.pods.count
    return hourly


def machines_per_hour(
    group: WorkerGroup, prices: Prices, node_labels: Mapping[str, str]
) -> float | None:
    """An hour of the nodes with these labels that a group starts on. None if not all is priced."""
    manifest = group.to_manifest()
    needs = replace(Needs.of(manifest), selector=node_labels)
    replicas = _replicas(manifest, autoscaling=False)
    parts = _Group(group.name, manifest, needs, replicas, prices._for(node_labels)).machines()
    quotes = (part.quote.times(part.scale.count) for part in parts)
    return functools.reduce(Quote.plus, quotes).per_hour


class _Part(NamedTuple):
    item: str
    scale: Scale
    quote: Quote
    machine: MachineType | None = None
    pods: int = 1
    """How many Pods one such machine holds."""


@dataclass(frozen=True)
class _Group:
    name: str
    manifest: Tree
    needs: Needs
    replicas: Scale
    prices: Prices
    zone: str | None = None

    @property
    def pods(self) -> Scale:
        return self.replicas.times(hosts_per_replica(self.manifest))

    def lines(self, disk_types: Mapping[str, str]) -> Iterator[CostLine]:
        machines = list(self.machines())
        boot = [self._boot_disk(part.machine, part.pods) for part in machines if part.machine]
        if self.needs.provisioning == "reserved":
            machines = [_at_full_size(part) for part in machines]
        for item, scale, quote, *_ in (*machines, *boot, *self._volumes(disk_types)):
            yield CostLine(self.name, item, scale, quote.per_hour, " ".join(quote.notes) or None)

    def machines(self) -> Iterator[_Part]:
        accelerator, requests = read_accelerator(self.manifest), self.needs.requests
        if isinstance(accelerator, Slice):
            # With too high a numOfHosts, a replica takes the hosts of several slices.
            slices = math.ceil(hosts_per_replica(self.manifest) / accelerator.hosts)
            quote, host = self.prices._slice(accelerator), machine_named(accelerator.machine_type)
            yield _Part(f"{accelerator} slice", self.replicas.times(slices), quote, host)
        elif requests.get(labels.TPU_RESOURCE):
            yield _Part("TPU host", self.pods, Quote(None, ("Its selectors name no known slice.",)))
        elif isinstance(accelerator, Device) or (accelerator and not accelerator.type):
            yield from self._as_asked(accelerator)
        elif not (accelerator or (requests.get("cpu") and requests.get("memory"))):
            yield from self._as_asked(None)
        else:
            try:
                yield self._nodes()
            except NoMachine as error:
                yield from self._as_asked(accelerator, f"No node can be planned: {error}")

    def _nodes(self) -> _Part:
        most = self.pods.count if self.pods.most is None else self.pods.most
        machine, pods = land(self.needs, pods=most, zone=self.zone)
        gpu, item = machine.gpu, f"{machine.name} node"
        quote = self.prices._machine(machine.name, gpu)
        used = pods * self.needs.requests.get(labels.GPU_RESOURCE, 0)
        if gpu and used < gpu.count:
            quote = quote.noting(f"Its Pods fill {used} of the node's {gpu.count} GPUs.")
        item = f"{gpu.count} × {gpu.type} {item}" if gpu else item
        return _Part(item, self.pods.times(Fraction(1, pods)), quote, machine, pods)

    def _as_asked(self, accelerator: GPU | Device | None, *why: str) -> Iterator[_Part]:
        """What the Pods ask for, where the machine that they get is not known."""
        prices = self.prices
        if isinstance(accelerator, Device):
            price = prices.gpu.get(accelerator.name.lower(), accelerator.price_per_hour)
            quote = how_to_price("gpu", accelerator.name) if price is None else Quote(price)
            item = f"{accelerator.name} device"
            yield _Part(item, self.pods.times(accelerator.count), prices._bought(quote))
        elif accelerator:
            name = accelerator.type
            quote = prices._gpu(name) if name else Quote(None, ("It names no type.",))
            item = f"{name or 'NVIDIA'} GPU"
            yield _Part(item, self.pods.times(accelerator.count), prices._bought(quote))
        cpus, memory = (float(self.needs.requests.get(name, 0)) for name in ("cpu", "memory"))
        if cpus and memory:
            quote = prices._bought(prices._host("e2", cpus, memory))
            quote = quote.noting("Priced by what it asks for, as its node is not known.", *why)
            yield _Part(f"Pod of {cpus:g} vCPU, {format_bytes(memory)}", self.pods, quote)
        else:
            reason = "It does not say how much CPU and memory it needs."
            yield _Part("Pod", self.pods, Quote(None, (reason,)))

    def _boot_disk(self, machine: MachineType, pods: int) -> _Part:
        """One for each node, large enough for its Pods' emptyDirs."""
        scratch = self.needs.requests.get(SCRATCH, 0)
        size = max(boot_disk_bytes(math.ceil(scratch * pods)), DEFAULT_BOOT_DISK_BYTES) // GIB * GIB
        return _Part(
            f"{format_bytes(size)} {machine.boot_disk_type} boot disk",
            self.pods.times(Fraction(1, pods)),
            self.prices._disk(machine.boot_disk_type, size),
        )

    def _volumes(self, disk_types: Mapping[str, str]) -> Iterator[_Part]:
        """The disks that come and go with Pods. Claims and buckets are billed without them too."""
        for volume in dig_items(self.manifest, *POD, "volumes"):
            claim = dig(volume, "ephemeral", "volumeClaimTemplate", "spec")
            if claim is None:
                continue
            name = dig_text(claim, "storageClassName")
            known = disk_types.get(name or "") or CLASS_TYPES.get(name)
            disk_type = str(known if known and name not in self.prices.disk else name)
            if (size := int(amounts_in(claim, "resources", "requests").get("storage", 0))) > 0:
                quote = self.prices._disk(disk_type, size)
                yield _Part(f"{format_bytes(size)} {disk_type} disk", self.pods, quote)
            else:
                yield _Part(f"{disk_type} disk", self.pods, Quote(None, ("It has no size.",)))


def _groups(spec: ClusterSpec, prices: Prices, zone: str | None) -> list[_Group]:
    """The head and the worker groups. One group's zone puts the others in its region too."""
    head = spec.head.to_manifest()
    needs = Needs.of(head)
    if spec.autoscaling and needs.requests:
        sidecar = requests_of({"containers": [autoscaler.container(spec.to_manifest()["spec"])]})
        needs = replace(needs, requests=total([needs.requests, sidecar]))
    found = [("head", head, needs, Scale(1, 1, 1))]
    for group in spec.workers:
        manifest = group.to_manifest()
        replicas = _replicas(manifest, spec.autoscaling)
        found.append((group.name, manifest, Needs.of(manifest), replicas))
    zones = [location_of(needs.selector) for _, _, needs, _ in found]
    usual = next(filter(None, zones), zone)
    return [
        _Group(*group, prices._at(usual)._for(group[2].selector), own or zone or usual)
        for group, own in zip(found, zones, strict=True)
    ]


def _replicas(group: Tree, autoscaling: bool) -> Scale:
    count = wanted_replicas(group)
    if not autoscaling or dig(group, "suspend") is True:
        return Scale(count, count, count)
    least, most = replica_bounds(group)
    return Scale(count, min(least, count), None if most >= MAX_REPLICAS else max(most, count))


def _at_full_size(part: _Part) -> _Part:
    """A reservation is taken to hold all that its group may grow to, and bills while idle."""
    size = part.scale.count if part.scale.most is None else part.scale.most
    return part._replace(scale=Scale(size, size, part.scale.most))
