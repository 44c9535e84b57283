"""The hardware that meets a request, cheapest first."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any

from kuberay_nb._core import labels
from kuberay_nb._core.capacity import Amounts, Capacity, pods_in
from kuberay_nb._core.errors import InvalidSpec
from kuberay_nb._core.manifest import dig_items
from kuberay_nb._core.quantities import GIB, MIB, format_bytes, parse_quantity, to_quantity
from kuberay_nb._core.wording import first_few
from kuberay_nb._hardware import registry
from kuberay_nb._hardware.plugins import SPOT
from kuberay_nb._hardware.prices import Prices, money, prices_or_list
from kuberay_nb._hardware.slices import Slice
from kuberay_nb._sizing.cost import machines_per_hour
from kuberay_nb._sizing.request import NodeInfo, Offer, Request, offers, refuse_unknown_traits
from kuberay_nb._spec.groups import WorkerGroup
from kuberay_nb._spec.options.accelerator import (
    HOST_CPU_SHARE,
    HOST_MEMORY_SHARE,
    Accelerator,
    accelerator_of,
    default_size,
)

_CONTROL_PLANE_TAINTS = ("node-role.kubernetes.io/", "CriticalAddonsOnly", "components.gke.io/")
_MOST_POOLS = 3


@dataclass(frozen=True, kw_only=True, repr=False)
class Candidate:
    """One kind of node that meets a `Request`. `group` turns it into a worker group.

    `replicas` is how many the request takes, and `price_per_hour` their price in US dollars, or
    None without one. `free` is how many would fit now, or None if that cannot be known.
    """

    accelerator: Accelerator
    pools: tuple[str, ...]
    traits: frozenset[str]
    replicas: int
    free: int | None
    price_per_hour: float | None
    _request: Request
    _group: WorkerGroup
    _offer: Offer = field(compare=False)

    def group(self, name: str, **options: Any) -> WorkerGroup:
        """A new group on these nodes. Selectors and tolerations in `options` add to its own.

        Example:
            group = k8s.candidates(kn.Request(chips=16))[0].group("train")
        """
        if fixed := options.keys() & {"accelerator", "spot", "reservation"}:
            raise InvalidSpec(
                f"The candidate already decides {min(fixed)}. Change the request instead."
            )
        group = self._group.replace(name=name, **options)
        return _placed(group, self._offer) if options else group

    def apply_to(self, group: WorkerGroup) -> WorkerGroup:
        """A copy of the group, moved to these nodes. What the request leaves open is kept."""
        if not isinstance(group, WorkerGroup):
            raise InvalidSpec(f"apply_to takes a WorkerGroup, not a {type(group).__name__}.")
        nodes = [host.node for host in self._offer.hosts]
        changes: dict[str, Any] = {"accelerator": self.accelerator}
        for name, usual in zip(("cpu", "memory"), default_size(group.accelerator), strict=True):
            own = getattr(group, name)
            is_chosen = own not in (None, usual) and getattr(self._request, name) is None
            if not (is_chosen and parse_quantity(own) <= _least(self._offer.hosts, name)):
                changes[name] = getattr(self._group, name)
        if self._request.chips and not (group.multislice and self._group.hosts > 1):
            changes["replicas"] = self.replicas
        kept = {
            key: value
            for key, value in group.node_selector.items()
            if all(node.labels.get(key) == value for node in nodes)
        }
        unplaced = group.replace(spot=False, reservation=None, node_selector=kept)
        if self._group.hosts == 1:
            unplaced = unplaced.replace(multislice=False)
        return _placed(unplaced.replace(**changes), self._offer)

    def __repr__(self) -> str:
        price, pools = self.price_per_hour, first_few(self.pools, _MOST_POOLS)
        parts = [
            f"{self.replicas} × {self.accelerator or 'CPU Pod'} in {pools}",
            "not priced" if price is None else f"{money(price)} an hour",
            "free unknown" if self.free is None else f"{self.free} free",
            " ".join(sorted(self.traits)),
        ]
        return f"<Candidate: {'; '.join(parts)}>"


class Candidates(list[Candidate]):
    """A list, cheapest first. `reason` says why other pools were ruled out."""

    reason = ""

    def __repr__(self) -> str:
        return "\n".join(map(repr, self)) or f"No candidates. {self.reason}"

    def __getitem__(self, index: Any) -> Any:
        if not self and not isinstance(index, slice):
            raise IndexError(repr(self))
        return super().__getitem__(index)


def candidates(request: Request, capacity: Capacity, *, prices: Prices | None = None) -> Candidates:
    """The kinds of node in `capacity` that meet a request, cheapest first."""
    if not isinstance(request, Request):
        raise InvalidSpec(f"Give a request, such as kn.Request(chips=16), not {request!r}.")
    prices = prices_or_list(prices)
    all_hosts = [NodeInfo.of(node) for node in capacity.nodes]
    if all_hosts:
        refuse_unknown_traits(request, all_hosts)
    mismatches = {host: _mismatch(request, host) for host in all_hosts}
    matching = [host for host, mismatch in mismatches.items() if mismatch is None]
    found = Candidates()
    may_grow = capacity.autoscaler is not None
    mismatches.update(dict.fromkeys(matching, "no selector tells it from nodes that do not match"))
    for offer in offers(request, matching, all_hosts, may_grow=may_grow):
        try:
            found.append(_candidate(request, offer, capacity, prices))
            mismatch = None
        except InvalidSpec as error:
            mismatch = str(error).rstrip(".")
        mismatches.update(dict.fromkeys(offer.hosts, mismatch))
    found.sort(key=_rank)
    found.reason = _reason(mismatches, capacity)
    return found


def _mismatch(request: Request, host: NodeInfo) -> str | None:
    room = host.node.allocatable
    if any(taint.key.startswith(_CONTROL_PLANE_TAINTS) for taint in host.lasting_taints):
        return "kept for the cluster's own Pods"
    if missing := [trait for trait in request.require if not host.has(trait)]:
        return f"without {', '.join(missing)}"
    if banned := [trait for trait in request.forbid if host.has(trait)]:
        return f"{', '.join(banned)}, which is forbidden"
    if mismatch := _device_mismatch(request, host):
        return mismatch
    if request.cpu and room.get("cpu", 0) < parse_quantity(request.cpu):
        return f"only {float(room.get('cpu', 0)):g} CPUs on a node"
    if request.memory and room.get("memory", 0) < parse_quantity(request.memory):
        return f"only {format_bytes(float(room.get('memory', 0)))} of memory on a node"
    return None


def _device_mismatch(request: Request, host: NodeInfo) -> str | None:
    device, node, wants_chips = host.device, host.node, request.chips or request.hbm
    if device is None:
        resources = (labels.TPU_RESOURCE, labels.GPU_RESOURCE, *node.allocatable)
        if any(taint.key in resources for taint in host.lasting_taints):
            return "kept for a device that no plugin recognizes"
        return "no accelerator" if wants_chips else None
    if not wants_chips:
        own = {f"{key}={value}" for key, value in device.selector.items()}
        if own.union(registry.plugin_traits(node.labels, node.allocatable)).isdisjoint(
            request.require
        ):
            return "kept for accelerators, and the request asks for none"
    accelerator = accelerator_of(device)
    if accelerator is None:
        return "TPU labels that name no known slice"
    if isinstance(accelerator, Slice) and accelerator.chips < (request.chips or 0):
        return f"slices of {accelerator.chips}, not {request.chips} chips"
    if request.hbm and parse_quantity(device.hbm or 0) < parse_quantity(request.hbm):
        return f"only {device.hbm} of HBM on a chip" if device.hbm else "HBM of unknown size"
    return None


def _candidate(request: Request, offer: Offer, capacity: Capacity, prices: Prices) -> Candidate:
    hosts, device = offer.hosts, offer.hosts[0].device
    accelerator, replicas, share = device and accelerator_of(device), 1, Fraction(1)
    if device and not isinstance(accelerator, Slice):
        chips = request.chips or 1
        if device.count * len(hosts) < chips and capacity.autoscaler is None:
            raise InvalidSpec(f"only {device.count * len(hosts)} of {chips} chips")
        replicas = math.ceil(chips / device.count)
        share = Fraction(math.ceil(chips / replicas), device.count)
        device = device.with_count(math.ceil(chips / replicas))
        accelerator = accelerator_of(device)
    cpu, memory = _size(request, accelerator, hosts, share)
    group = WorkerGroup("group", accelerator=accelerator, replicas=replicas, cpu=cpu, memory=memory)
    group = _placed(group, offer)
    needs = {"cpu": parse_quantity(cpu), "memory": parse_quantity(memory), "pods": Fraction(1)}
    needs.update(registry.amounts_of(device) if device else {})
    return Candidate(
        accelerator=accelerator,
        pools=tuple(sorted({host.pool for host in hosts})),
        traits=frozenset.intersection(*(host.traits for host in hosts)),
        replicas=replicas,
        free=_free(hosts, needs, group.hosts, capacity),
        price_per_hour=machines_per_hour(group, prices, hosts[0].node.labels),
        _request=request,
        _group=group,
        _offer=offer,
    )


def _size(
    request: Request, accelerator: Accelerator, hosts: Sequence[NodeInfo], share: Fraction
) -> tuple[float, str]:
    """A Pod's CPUs and memory: as requested, or else the default cut to its share of the node."""
    usual_cpu, usual_memory = default_size(accelerator)
    cpus = float(_least(hosts, "cpu") * share) * HOST_CPU_SHARE
    size_bytes = float(_least(hosts, "memory") * share) * HOST_MEMORY_SHARE
    unit = GIB if size_bytes >= GIB else MIB
    fitting_memory = min(int(parse_quantity(usual_memory)), int(size_bytes // unit) * unit)
    fitting_cpu = min(usual_cpu, math.floor(cpus) or math.floor(cpus * 1000) / 1000)
    if not ((request.cpu or fitting_cpu) and (request.memory or fitting_memory)):
        raise InvalidSpec("no CPU or memory for Pods")
    return request.cpu or fitting_cpu, request.memory or to_quantity(fitting_memory)


def _least(hosts: Iterable[NodeInfo], resource: str) -> Fraction:
    return min(host.node.allocatable.get(resource, Fraction(0)) for host in hosts)


def _placed(group: WorkerGroup, offer: Offer) -> WorkerGroup:
    if offer.selector.get(labels.SPOT) == "true":
        group = group.replace(spot=True)
    present = dig_items(group.pod_template, "spec", "tolerations")
    covered = [(t.get("key"), t.get("effect")) for t in present if t.get("operator") == "Exists"]
    tolerations = list(group.tolerations)
    for taint in offer.hosts[0].lasting_taints:
        value = {"value": taint.value} if taint.value else {}
        toleration = {"key": taint.key, "operator": "Equal", **value, "effect": taint.effect}
        if (taint.key, taint.effect) not in covered and toleration not in tolerations:
            tolerations.append(toleration)
    selector = {**group.node_selector, **offer.selector}
    return group.replace(node_selector=selector, tolerations=tolerations)


def _free(hosts: Sequence[NodeInfo], needs: Amounts, size: int, capacity: Capacity) -> int | None:
    """How many replicas of `size` Pods fit now. A pool holds one multi-host slice, or none."""
    if capacity.unread_pods and not all(host.node.is_planned for host in hosts):
        return None
    if any(host.node.may_repeat for host in hosts):
        return None
    room: Counter[str | None] = Counter()
    for host in hosts:
        if host.is_open:
            room[host.node.pool] += pods_in(capacity.free(host.node), needs)
    if size == 1:
        return sum(room.values())
    pods_by_pool = ((host.node.pool, pod) for host in hosts for pod in capacity.pods_on(host.node))
    taken = {None, *(pool for pool, pod in pods_by_pool if pod.in_slice)}
    return sum(pods >= size for pool, pods in room.items() if pool not in taken)


def _rank(candidate: Candidate) -> tuple[object, ...]:
    price, is_full = candidate.price_per_hour, (candidate.free or 0) < candidate.replicas
    # With no discount given, Spot is priced on demand, though it costs less.
    return price is None, price or 0, is_full, SPOT not in candidate.traits, candidate.pools


def _reason(mismatches: Mapping[NodeInfo, str | None], capacity: Capacity) -> str:
    pools = defaultdict(set)
    for host, mismatch in mismatches.items():
        if mismatch:
            pools[mismatch].add(host.pool)
    sentences = sorted(f"{first_few(sorted(of), _MOST_POOLS)}: {why}." for why, of in pools.items())
    if capacity.unread_nodes:
        sentences.append(f"{capacity.unread_nodes.rstrip('.')}. An inventory can list the nodes.")
    elif capacity.autoscaler:
        sentences.append("Pools scaled to zero do not show; an inventory can list them.")
    elif not mismatches:
        sentences.append("There are no nodes.")
    return " ".join([*sentences, *registry.broken()])
