"""What a design costs for each hour that it runs: the nodes that a plan gives it, and its disks."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from fractions import Fraction

from kuberay_nb._core import labels
from kuberay_nb._core.capacity import requests_of, total
from kuberay_nb._core.manifest import (
    MAX_REPLICAS,
    Tree,
    dig,
    hosts_per_replica,
    replica_bounds,
    wanted_replicas,
)
from kuberay_nb._core.quantities import format_bytes
from kuberay_nb._hardware.disks import boot_disk_bytes
from kuberay_nb._hardware.landing import (
    CLASS_TYPES,
    SCRATCH,
    ClassTypes,
    Landing,
    Needs,
    NoMachine,
    claims_of,
    land,
)
from kuberay_nb._hardware.machines import GPU, MachineType, machine_named
from kuberay_nb._hardware.plugins import Device
from kuberay_nb._hardware.prices import (
    LIST_PRICES,
    SPOT_AT_FULL_PRICE,
    Prices,
    Quote,
    how_to_price,
    location_of,
    sum_of,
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
    class_types = dict([*CLASS_TYPES.items(), *(disk_types or {}).items()])
    groups = _groups(spec, prices, zone, class_types)
    lines = tuple(line for group in groups for line in group.lines(class_types))
    models = " and ".join(sorted({group.prices._model for group in groups}, key=str.lower))
    prices = groups[0].prices
    return Cost(lines, prices._source(f"{models} "), f"{prices.region or 'US'} {models}")


def pod_prices(spec: ClusterSpec, prices: Prices = LIST_PRICES) -> dict[str, float]:
    """An hour of a Pod's share of its group's nodes and disks, where the nodes have a price."""
    hourly = {}
    for at, group in enumerate(_groups(spec, prices, None, CLASS_TYPES)):
        count = max(group.replicas.count, 1)
        group = replace(group, replicas=Scale(count, count, count))
        if group.pods.count and group.machines_per_hour() is not None:
            per_hour = sum(line.per_hour or 0 for line in group.lines(CLASS_TYPES))
            hourly[group.name if at else labels.HEAD_GROUP] = per_hour / group.pods.count
    return hourly


def machines_per_hour(
    group: WorkerGroup, prices: Prices, node_labels: Mapping[str, str]
) -> float | None:
    """An hour of the nodes with these labels that a group starts on. None if not all is priced."""
    manifest = group.to_manifest()
    needs = replace(Needs.of(manifest), selector=node_labels)
    replicas = _replicas(manifest, autoscaling=False)
    rates = prices._for(node_labels)
    return _Group(group.name, manifest, needs, replicas, rates).machines_per_hour()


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

    def lines(self, class_types: ClassTypes) -> Iterator[CostLine]:
        machines, landing = self._machines()
        yield from (
            map(_at_full_size, machines) if self.needs.provisioning == "reserved" else machines
        )
        if landing:
            yield self._boot_disk(*landing)
        # Claims and buckets are left out, since they are billed without the Pods too.
        for name, size in claims_of(self.manifest):
            known = class_types.get(name)
            disk_type = str(known if known and name not in self.prices.disk else name)
            if size > 0:
                quote = self.prices._disk(disk_type, size)
                yield self._line(f"{format_bytes(size)} {disk_type} disk", quote)
            else:
                yield self._line(f"{disk_type} disk", Quote(None, ("It has no size.",)))

    def machines_per_hour(self) -> float | None:
        return sum_of(line.per_hour for line in self._machines()[0])

    def _line(self, item: str, quote: Quote, for_a_pod: Fraction | int = 1) -> CostLine:
        note = " ".join(quote.notes) or None
        return CostLine(self.name, item, self.pods.times(for_a_pod), quote.per_hour, note)

    def _machines(self) -> tuple[list[CostLine], Landing | None]:
        """What its Pods run on, and the machine if that is known."""
        accelerator, requests = read_accelerator(self.manifest), self.needs.requests
        if isinstance(accelerator, Slice):
            # With too high a numOfHosts, a replica takes the hosts of several slices.
            slices = math.ceil(hosts_per_replica(self.manifest) / accelerator.hosts)
            line = self._line(f"{accelerator} slice", self.prices._slice(accelerator))
            host = machine_named(accelerator.machine_type)
            line = replace(line, scale=self.replicas.times(slices))
            return [line], Landing(host, 1) if host else None
        if requests.get(labels.TPU_RESOURCE):
            unknown = Quote(None, ("Its selectors name no known slice.",))
            return [self._line("TPU host", unknown)], None
        is_known_gpu = isinstance(accelerator, GPU) and accelerator.type
        if not (is_known_gpu if accelerator else requests.get("cpu") and requests.get("memory")):
            return [*self._as_asked(accelerator)], None
        most = self.pods.count if self.pods.most is None else self.pods.most
        try:
            landing = land(self.needs, pods=most, zone=self.zone)
        except NoMachine as error:
            return [*self._as_asked(accelerator, f"No node can be planned: {error}")], None
        return [self._nodes(*landing)], landing

    def _nodes(self, machine: MachineType, pods: int) -> CostLine:
        gpu, item = machine.gpu, f"{machine.name} node"
        quote = self.prices._machine(machine.name, gpu)
        used = pods * self.needs.requests.get(labels.GPU_RESOURCE, 0)
        if gpu and used < gpu.count:
            quote = quote.noting(f"Its Pods fill {used} of the node's {gpu.count} GPUs.")
        item = f"{gpu.count} × {gpu.type} {item}" if gpu else item
        return self._line(item, quote, Fraction(1, pods))

    def _as_asked(self, accelerator: GPU | Device | None, *why: str) -> Iterator[CostLine]:
        """What the Pods ask for, where the machine that they get is not known."""
        prices = self.prices
        if isinstance(accelerator, Device):
            price = prices.gpu.get(accelerator.name.lower(), accelerator.price_per_hour)
            quote = how_to_price("gpu", accelerator.name) if price is None else Quote(price)
            yield self._line(f"{accelerator.name} device", prices._bought(quote), accelerator.count)
        elif accelerator:
            name = accelerator.type
            quote = prices._gpu(name) if name else Quote(None, ("It names no type.",))
            yield self._line(f"{name or 'NVIDIA'} GPU", prices._bought(quote), accelerator.count)
        cpus, memory = (float(self.needs.requests.get(name, 0)) for name in ("cpu", "memory"))
        if cpus and memory:
            quote = prices._bought(prices._host("e2", cpus, memory))
            quote = quote.noting("Priced by what it asks for, as its node is not known.", *why)
            yield self._line(f"Pod of {cpus:g} vCPU, {format_bytes(memory)}", quote)
        else:
            reason = "It does not say how much CPU and memory it needs."
            yield self._line("Pod", Quote(None, (reason,)))

    def _boot_disk(self, machine: MachineType, pods: int) -> CostLine:
        """One for each node, large enough for its Pods' emptyDirs."""
        size = boot_disk_bytes(self.needs.requests.get(SCRATCH, 0) * pods)
        quote = self.prices._disk(kind := machine.boot_disk_type, size)
        return self._line(f"{format_bytes(size)} {kind} boot disk", quote, Fraction(1, pods))


def _groups(spec: ClusterSpec, prices: Prices, zone: str | None, types: ClassTypes) -> list[_Group]:
    """The head and the worker groups. One group's zone puts the others in its region too."""
    head = spec.head.to_manifest()
    needs = Needs.of(head, types)
    if spec.autoscaling and needs.requests:
        sidecar = requests_of({"containers": [autoscaler.container(spec.to_manifest()["spec"])]})
        needs = replace(needs, requests=total([needs.requests, sidecar]))
    found = [("head", head, needs, Scale(1, 1, 1))]
    for group in spec.workers:
        manifest = group.to_manifest()
        replicas = _replicas(manifest, spec.autoscaling)
        found.append((group.name, manifest, Needs.of(manifest, types), replicas))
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


def _at_full_size(line: CostLine) -> CostLine:
    """A reservation is taken to hold all that its group may grow to, and bills while idle."""
    size = line.scale.count if line.scale.most is None else line.scale.most
    return replace(line, scale=Scale(size, size, line.scale.most))
