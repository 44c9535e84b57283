"""What each group needs of its nodes, and the machine types and zones that can give it."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from kuberay_nb._core import labels
from kuberay_nb._core.capacity import Amounts, Capacity, Node
from kuberay_nb._core.errors import InvalidSpec
from kuberay_nb._core.manifest import MAX_REPLICAS
from kuberay_nb._doctor.placement.pool_capacity import GroupRequest, request_of
from kuberay_nb._doctor.resource import RayGroup, Resource
from kuberay_nb._hardware.disks import StorageClass
from kuberay_nb._hardware.landing import (
    CLASS_TYPES,
    QUEUED,
    ClassTypes,
    Needs,
    NoMachine,
    claims_of,
    footprint,
    land,
    selected,
    ways_bought,
)
from kuberay_nb._hardware.machines import MachineType, Provisioning, machine_named
from kuberay_nb._hardware.slices import Slice
from kuberay_nb._hardware.tpus import GENERATIONS, HYPERDISK
from kuberay_nb._kube.gke_name import GkeName
from kuberay_nb._spec.options import placement
from kuberay_nb.cloud._names import RESOURCE_NAME, checked, standard_zone
from kuberay_nb.cloud._steps import POLICY_NAME, region_of

GPUS_IN_RACK = 72
_ZONE_KEYS = (labels.ZONE, "topology.gke.io/zone")


@dataclass(frozen=True, eq=False)
class NodeRequirements:
    """What one group's Pods require of their nodes."""

    want: GroupRequest
    class_types: ClassTypes
    """The disk type of each storage class that is known."""

    @property
    def group(self) -> RayGroup:
        return self.want.group

    def refusal(self, problem: str) -> InvalidSpec:
        return InvalidSpec(f"No node pool can be planned for {self.group}: {problem}")

    @cached_property
    def selector(self) -> Mapping[str, str]:
        """Its node selector, with one way to meet its node affinity."""
        own = self.want.demand.selector
        return own if self.want.is_slice else {**self._needs.selector, **own}

    @property
    def zone(self) -> str | None:
        return next((self.selector[key] for key in _ZONE_KEYS if key in self.selector), None)

    @property
    def is_unbounded(self) -> bool:
        return self.group.most_replicas >= MAX_REPLICAS

    @property
    def replicas(self) -> int:
        """How many to plan for."""
        return max(self.group.replicas, 1) if self.is_unbounded else self.group.most_replicas

    @property
    def units(self) -> int:
        """Multi-host slices, or else Pods."""
        return self.replicas * (1 if self.want.is_slice else self.group.hosts)

    @cached_property
    def tpu(self) -> Slice | None:
        if not (chips := self.group.chips):
            return None
        kind, topology = map(self.selector.get, (labels.TPU_ACCELERATOR, labels.TPU_TOPOLOGY))
        if not (kind and topology):
            raise self.refusal(
                "it asks for TPUs but selects no slice. In Python, kn.check(spec) has the fix."
            )
        try:
            tpu = Slice._from_labels(kind, topology, chips_per_host=math.ceil(chips))
        except InvalidSpec as error:
            raise self.refusal(str(error)) from None
        if tpu.hosts != self.group.hosts:
            raise self.refusal(f"set numOfHosts to {tpu.hosts}, the hosts of {tpu}.")
        return tpu

    @property
    def has_gpus(self) -> bool:
        return bool(self.want.per_pod.get(labels.GPU_RESOURCE))

    @property
    def policy_topology(self) -> str | None:
        """That of its workload policy. Only multi-host tpu7x and a rack of GB200s have one."""
        if tpu := self.tpu:
            return tpu.topology if tpu.generation == "tpu7x" and tpu.hosts > 1 else None
        is_rack = any(machine.family == "a4x" for machine in selected(self.selector))
        return f"1x{GPUS_IN_RACK}" if is_rack else None

    @property
    def policy(self) -> str | None:
        """The name of its workload policy, if it needs one."""
        if not (topology := self.policy_topology):
            return None
        kind = self.tpu.generation if self.tpu else "a4x"
        return self.selected_name(POLICY_NAME, RESOURCE_NAME) or f"ray-{kind}-{topology}"

    def selected_name(self, key: str, pattern: str) -> str | None:
        """The name that its selector gives to something that a plan would make."""
        name = self.selector.get(key)
        if name is not None and not re.fullmatch(pattern, name):
            raise self.refusal(
                f"Google would refuse the name {name!r} that {key} selects. Use a short one of "
                "lower-case letters, digits and '-'."
            )
        return name

    @property
    def reservation(self) -> str | None:
        return placement.reservation_in(self.selector)

    @cached_property
    def provisioning(self) -> Provisioning:
        if self.selector.get(QUEUED):
            raise self.refusal(
                f"{QUEUED} needs a queue that makes ProvisioningRequests. Select "
                f"{labels.FLEX_START} instead, or make that pool yourself."
            )
        ways = ways_bought(self.selector)
        if len(ways) > 1:
            raise self.refusal(f"nodes cannot be both {ways[0]} and {ways[1]}. Keep one.")
        return ways[0]

    @property
    def mounts_buckets(self) -> bool:
        return self.group.annotations[placement.FUSE_ANNOTATION].text == "true"

    @property
    def needs_identity(self) -> bool:
        """Whether its nodes must have Workload Identity."""
        return self.mounts_buckets or self.selector.get(labels.METADATA_SERVER) == "true"

    @cached_property
    def storage_classes(self) -> list[str | None]:
        """Those of the disks that come and go with its Pods. None is the cluster's default."""
        return [name for name, _ in claims_of(self.group.spec.value)]

    @property
    def uses_hyperdisk(self) -> bool:
        return HYPERDISK in self.storage_classes

    @property
    def disk_types(self) -> tuple[str, ...]:
        return self._needs.disk_types

    def has_disks_on(self, node: Node) -> bool:
        """False if the node is known not to attach one of its disks."""
        machine = machine_named(node.labels.get(labels.MACHINE_TYPE, ""))
        return machine is None or all(map(machine.attaches, self.disk_types))

    def is_served_by(self, node: Node) -> bool:
        """Whether a node that its Pods may land on also gives them their disks and buckets."""
        # Turning Workload Identity on does not reach the pools that exist.
        has_identity = labels.METADATA_SERVER in node.labels
        return self.has_disks_on(node) and (has_identity or not self.needs_identity)

    def machine_in(self, zone: str) -> MachineType:
        """The smallest machine that Google sells for one of its Pods."""
        named = {labels.MACHINE_TYPE: self.tpu.machine_type} if self.tpu else {}
        needs = Needs({**self.selector, **named}, self.footprint, self.disk_types)
        try:
            return land(needs, zone=zone).machine
        except NoMachine as error:
            raise self.refusal(str(error)) from None

    @cached_property
    def footprint(self) -> Amounts:
        return footprint(self.group.spec.value, self.want.per_pod)

    @cached_property
    def _needs(self) -> Needs:
        return Needs.of(self.group.spec.value, self.class_types)


def requirements_of(
    resource: Resource, classes: Sequence[StorageClass] = ()
) -> list[NodeRequirements]:
    """Each group's requirements: TPU groups first, then GPU, so that they pick nodes first."""
    types: dict[str | None, str | None] = {**CLASS_TYPES, **{c.name: c.disk_type for c in classes}}
    types[None] = next((c.disk_type for c in classes if c.is_default), types[None])
    needs = [NodeRequirements(request_of(g, None), types) for g in resource.groups_with_pods]
    return sorted(needs, key=lambda need: (not need.group.chips, not need.has_gpus))


class Zones:
    """Chooses zones: by a group's selector, then `zone`, then the cluster's and its TPUs' zones."""

    def __init__(
        self,
        target: GkeName,
        zone: str | None,
        needs: Sequence[NodeRequirements],
        capacity: Capacity,
    ) -> None:
        self._target, self._given, self._needs = target, zone, needs
        self._region = region_of(target.location)
        used = Counter(node.labels.get(labels.ZONE, "") for node in capacity.nodes)
        near = [target.location, *(place for place, _ in used.most_common())]
        self._near = [place for place in near if region_of(place) == self._region != place]
        self.notes: list[str] = []

    def usual(self) -> str:
        """The zone of groups that select none: beside the TPUs, as traffic between zones costs."""
        if self._given:
            return standard_zone(self._within_region(self._given))
        pinned = next((need for need in self._needs if need.tpu or need.zone), None)
        if pinned:
            return standard_zone(self.of(pinned))
        if not self._near:
            raise InvalidSpec(
                f"Say which zone of {self._region} gets the nodes. In Python, pass zone=."
            )
        return standard_zone(self._near[0])

    def of_system_pool(self) -> str:
        """The first pool's zone. In a zonal cluster GKE requires the cluster's own."""
        location = self._target.location
        return self.usual() if location == self._region else location

    def of(self, need: NodeRequirements) -> str:
        if need.tpu is None:
            return self._within_region(need.zone) if need.zone else self.usual()
        zone = need.zone or self._given
        generation = GENERATIONS[need.tpu.generation]
        # TPUs are found in more zones than Google lists, but not as flex-start.
        is_flex = need.provisioning == "flex-start" and bool(generation.flex_start_zones)
        sold_in = generation.flex_start_zones if is_flex else generation.zones
        if is_flex and not (zone in sold_in if zone else self._region in map(region_of, sold_in)):
            raise need.refusal(
                f"{generation.name} is sold as flex-start only in {', '.join(sold_in)}. Plan for "
                f"that zone, or leave out {labels.FLEX_START}."
            )
        listed = f"It is listed in {', '.join(sold_in)}."
        # Zones such as us-central1-ai1a must be enabled for a project first.
        local = sorted((z for z in sold_in if region_of(z) == self._region), key=len)
        zone = zone or next(iter([z for z in self._near if z in local] or local), None)
        if zone is None:
            raise InvalidSpec(
                f"No zone of {self._region} is known to have {generation.name}. {listed} Choose "
                "one of those. In Python, pass zone= if you know of another."
            )
        if zone not in sold_in:
            self.notes.append(f"{zone} is not known to have {generation.name}. {listed}")
        return self._within_region(zone)

    def _within_region(self, zone: str) -> str:
        if region_of(checked(zone, "zone")) != self._region:
            raise InvalidSpec(
                f"A cluster in {self._target.location} cannot have nodes in {zone}. Choose a zone "
                f"of {self._region}, or a cluster in {region_of(zone)}."
            )
        return zone
