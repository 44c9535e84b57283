"""What each group needs of its nodes, and the machine types and zones that can give it."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property

from kuberay_nb._core import labels
from kuberay_nb._core.capacity import Amounts, Capacity, total
from kuberay_nb._core.errors import InvalidSpec, shown
from kuberay_nb._core.manifest import MAX_REPLICAS
from kuberay_nb._core.quantities import GIB, MIB
from kuberay_nb._doctor.placement.pool_capacity import GroupRequest, request_of
from kuberay_nb._doctor.resource import RayGroup, Resource
from kuberay_nb._hardware.machines import GPU, GPU_MACHINES, size_of
from kuberay_nb._hardware.plugins import QUEUED
from kuberay_nb._hardware.slices import Slice
from kuberay_nb._hardware.tpus import GENERATIONS, HYPERDISK, MACHINES
from kuberay_nb._kube.gke_name import GkeName
from kuberay_nb._spec.options import placement
from kuberay_nb.cloud._steps import Provisioning, region_of

POLICY_NAME = "cloud.google.com/placement-policy-name"
DISK = "ephemeral-storage"
_ZONE_KEYS = (labels.ZONE, "topology.gke.io/zone")

_REQUIRED = ("affinity", "nodeAffinity", "requiredDuringSchedulingIgnoredDuringExecution")
# What GKE adds to a Pod that mounts a bucket.
_FUSE_SIDECAR = {"cpu": Fraction(1, 4), "memory": Fraction(256 * MIB), DISK: Fraction(5 * GIB)}
_NOT_SOLD = {"spot": ("v3",), "flex-start": ("v3", "v4")}

_ANY_GPU = "nvidia-l4"

_FAMILY, _ARCH = "cloud.google.com/machine-family", "kubernetes.io/arch"
_KINDS = ("highcpu", "standard", "highmem")
_TO_48 = (2, 4, 8, 16, 32, 48)
_VCPUS = {
    "e2": (2, 4, 8, 16, 32),
    "n1": (2, 4, 8, 16, 32, 64, 96),
    "n2": (*_TO_48, 64, 80, 96, 128),
    "n2d": (*_TO_48, 64, 80, 96),
    "n4": (*_TO_48, 64, 80),
    "c2": (4, 8, 16, 30, 60),
    "c2d": (2, 4, 8, 16, 32, 56, 112),
    "c3": (4, 8, 22, 44, 88, 176),
    "c4": (*_TO_48, 96, 192),
    "c4a": (*_TO_48, 64, 72),
    "t2a": _TO_48,
    "t2d": (*_TO_48, 60),
}
_MACHINES_NOT_SOLD = ("e2-highmem-32", "n2-highcpu-128")
# GPUs that attach to N1 machines: for each count, the most vCPUs.
_ATTACHED = {
    "nvidia-tesla-t4": {1: 48, 2: 48, 4: 96},
    "nvidia-tesla-p4": {1: 24, 2: 48, 4: 96},
    "nvidia-tesla-p100": {1: 16, 2: 32, 4: 64},
    "nvidia-tesla-v100": {1: 12, 2: 24, 4: 48, 8: 96},
}
_ONLY_SPOT_OR_FLEX = ("a3-highgpu-1g", "a3-highgpu-2g", "a3-highgpu-4g")
_ONLY_HYPERDISK = ("n4-", "c4-", "c4a-", "a3-ultragpu-", "a4-")

_REGION = r"[a-z]+-[a-z]+[0-9]+"
RESOURCE_NAME = r"[a-z]([-a-z0-9]{0,61}[a-z0-9])?"
_PROJECT = r"([a-z0-9][-a-z0-9.]*:)?[a-z][-a-z0-9]{0,29}(?<!-)"
_FORMS = {
    "project": (_PROJECT, "my-project"),
    "gke_cluster": (r"[a-z][-a-z0-9]{0,39}(?<!-)", "ray"),
    "location": (rf"{_REGION}(-[a-z0-9]+)?", "us-east5"),
    "zone": (rf"{_REGION}-[a-z0-9]+", "us-east5-a"),
    "network": (rf"(projects/{_PROJECT}/global/networks/)?{RESOURCE_NAME}", "default"),
    "subnetwork": (
        rf"(projects/{_PROJECT}/regions/{_REGION}/subnetworks/)?{RESOURCE_NAME}",
        "default",
    ),
    "pod_range": (RESOURCE_NAME, "pods"),
}


@dataclass(frozen=True, eq=False)
class NodeRequirements:
    """What one group's Pods require of their nodes."""

    want: GroupRequest

    @property
    def group(self) -> RayGroup:
        return self.want.group

    def refusal(self, problem: str) -> InvalidSpec:
        return InvalidSpec(f"No node pool can be planned for {self.group}: {problem}")

    @cached_property
    def selector(self) -> Mapping[str, str]:
        """Its node selector, with one way to meet its node affinity."""
        chosen = {}
        if not self.want.is_slice:
            for test in self.group.pod[_REQUIRED]["nodeSelectorTerms", 0, "matchExpressions"].items:
                if test["operator"].text == "In":
                    chosen[test["key"].text] = test["values", 0].text
                elif test["operator"].text == "Exists":
                    chosen[test["key"].text] = "true"
        return {**chosen, **self.want.demand.selector}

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
            raise self.refusal("it asks for TPUs but selects no slice. kn.check(spec) has the fix.")
        try:
            tpu = Slice._from_labels(kind, topology, chips_per_host=math.ceil(chips))
        except InvalidSpec as error:
            raise self.refusal(str(error)) from None
        if tpu.hosts != self.group.hosts:
            raise self.refusal(f"set numOfHosts to {tpu.hosts}, the hosts of {tpu}.")
        return tpu

    @property
    def gpu(self) -> GPU | None:
        count = math.ceil(self.want.per_pod.get(labels.GPU_RESOURCE, 0))
        return GPU(self.selector.get(labels.GPU_ACCELERATOR), count) if count else None

    @property
    def reservation(self) -> str | None:
        return placement.reservation_in(self.selector)

    @cached_property
    def provisioning(self) -> Provisioning:
        get = self.selector.get
        if get(QUEUED):
            raise self.refusal(
                f"{QUEUED} needs a queue that makes ProvisioningRequests. Select "
                f"{labels.FLEX_START} instead, or make that pool yourself."
            )
        asked: dict[Provisioning, bool] = {
            "spot": get(labels.SPOT) == "true" or get(labels.PROVISIONING) == "spot",
            "flex-start": get(labels.FLEX_START) == "true",
            "reserved": bool(self.reservation),
        }
        ways = [way for way, is_asked in asked.items() if is_asked]
        if len(ways) > 1:
            raise self.refusal(f"nodes cannot be both {ways[0]} and {ways[1]}. Keep one.")
        way = ways[0] if ways else "on-demand"
        if self.tpu and self.tpu.generation in _NOT_SOLD.get(way, ()):
            raise self.refusal(f"{self.tpu.generation} is not sold as {way}. Leave that out.")
        return way

    @property
    def mounts_buckets(self) -> bool:
        return self.group.spec[placement.ANNOTATIONS][placement.FUSE_ANNOTATION].text == "true"

    @property
    def uses_hyperdisk(self) -> bool:
        name = ("ephemeral", "volumeClaimTemplate", "spec", "storageClassName")
        return any(volume[name].text == HYPERDISK for volume in self.group.pod["volumes"].items)

    @cached_property
    def footprint(self) -> Amounts:
        """What one Pod takes: its requests, its emptyDirs when full, and GKE's sidecar."""
        folders = [volume["emptyDir"] for volume in self.group.pod["volumes"].items]
        sizes = (
            folder["sizeLimit"].quantity or 0 for folder in folders if not folder["medium"].text
        )
        disk = max(self.want.per_pod.get(DISK, 0), sum(sizes))
        own = {**self.want.per_pod, DISK: Fraction(disk)}
        taken = total([own, _FUSE_SIDECAR if self.mounts_buckets else {}])
        return {name: amount for name, amount in taken.items() if amount > 0}


def requirements_of(resource: Resource) -> Iterator[NodeRequirements]:
    """Each group's requirements: TPU groups first, then GPU, so that they pick nodes first."""
    needs = [NodeRequirements(request_of(group, None)) for group in resource.groups_with_pods]
    yield from sorted(needs, key=lambda need: (not need.group.chips, not need.gpu))


def machines_for(need: NodeRequirements) -> Sequence[tuple[str, GPU | None]]:
    """The machine types that could serve a group, smallest first, each with its GPUs."""
    if need.tpu:
        return [(need.tpu.machine_type, None)]
    named = need.selector.get(labels.MACHINE_TYPE)
    size = size_of(named) if named else None
    if named and size is None:
        raise need.refusal(f"the size of {named!r} is not known. Select another machine type.")
    if named and size and (size.gpu or not need.gpu):
        return [(named, size.gpu)]
    if need.gpu:
        found = list(_with_gpus(need, need.gpu.type or _ANY_GPU, need.gpu.count))
        if not (found := [machine for machine in found if named in (None, machine[0])]):
            raise need.refusal(
                f"no known machine has {need.gpu.count} of {need.gpu.type or _ANY_GPU}. Ask for "
                "fewer or other GPUs, or make that pool yourself."
            )
        return found
    return [(name, None) for family in _families(need) for name in _of_family(family)]


def boot_disk_type(machine_type: str) -> str:
    """Balanced persistent disk, or Hyperdisk for a machine type that takes nothing else."""
    host = MACHINES.get(machine_type)
    only_hyperdisk = host.needs_hyperdisk if host else machine_type.startswith(_ONLY_HYPERDISK)
    return HYPERDISK if only_hyperdisk else "pd-balanced"


def _families(need: NodeRequirements) -> tuple[str, ...]:
    if family := need.selector.get(_FAMILY):
        if family not in _VCPUS:
            raise need.refusal(f"select one of the machine families {', '.join(_VCPUS)}.")
        return (family,)
    if need.selector.get(_ARCH) == "arm64":
        return ("c4a",) if need.uses_hyperdisk else ("t2a",)
    return ("n4",) if need.uses_hyperdisk else ("e2", "n2")


def _of_family(family: str) -> Iterator[str]:
    names = (f"{family}-{kind}-{vcpus}" for vcpus in _VCPUS[family] for kind in _KINDS)
    return (name for name in names if name not in _MACHINES_NOT_SOLD and size_of(name))


def _with_gpus(need: NodeRequirements, kind: str, least: int) -> Iterator[tuple[str, GPU]]:
    is_interruptible = need.provisioning in ("spot", "flex-start")
    for name, size in GPU_MACHINES.items():
        is_sold = is_interruptible or name not in _ONLY_SPOT_OR_FLEX
        if size.gpu and size.gpu.type == kind and size.gpu.count >= least and is_sold:
            yield name, size.gpu
    for count, most in _ATTACHED.get(kind, {}).items():
        for vcpus in _VCPUS["n1"]:
            if count >= least and vcpus <= most:
                yield from ((f"n1-{shape}-{vcpus}", GPU(kind, count)) for shape in _KINDS[1:])


def checked_argument(value: object, what: str) -> str:
    """Return `value` if it has the form of `what`, such as a zone. Else raise `InvalidSpec`."""
    pattern, example = _FORMS[what]
    if not (isinstance(value, str) and re.fullmatch(pattern, value)):
        raise InvalidSpec(
            f"{what} must be a name or ID as Google writes it, in lower case, such as "
            f"{what}={example!r}, not {shown(value)}."
        )
    return value


def _standard(zone: str) -> str:
    """The standard zone of an AI zone, which has only TPUs: us-south1-b for us-south1-ai1b."""
    return re.sub(r"(?<=\d-)ai\d+(?=[a-z]$)", "", zone)


def target_of(context: str | None, zone: str | None, **given: str | None) -> GkeName:
    """The cluster to plan for, from the arguments or from a context named as gcloud does."""
    gke = GkeName.of_context(context or "")
    named = (
        {"project": gke.project, "location": gke.location, "gke_cluster": gke.name} if gke else {}
    )
    for what, value in named.items():
        if given[what] not in (None, value):
            raise InvalidSpec(f"k8s is connected to {context}, so leave out {what}=.")
    found = {**given, "location": given["location"] or (zone and _standard(zone)), **named}
    if missing := [what.replace("location", "zone") for what in found if found[what] is None]:
        raise InvalidSpec(
            f"A plan needs {', '.join(f'{what}=' for what in missing)}, such as "
            f"{missing[0]}={_FORMS[missing[0]][1]!r}, or k8s= with a connection to a GKE cluster."
        )
    target = GkeName(
        *(checked_argument(found[key], key) for key in ("project", "location", "gke_cluster"))
    )
    if (standard := _standard(target.location)) != target.location:
        raise InvalidSpec(
            f"An AI zone cannot hold a control plane. Pass location={standard!r} and "
            f"zone={target.location!r}."
        )
    return target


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
            return _standard(self._within_region(self._given))
        pinned = next((need for need in self._needs if need.tpu or need.zone), None)
        if pinned:
            return _standard(self.of(pinned))
        if not self._near:
            raise InvalidSpec(f"Say which zone of {self._region} gets the nodes: zone=.")
        return _standard(self._near[0])

    def of_system_pool(self) -> str:
        """The first pool's zone. In a zonal cluster GKE requires the cluster's own."""
        location = self._target.location
        return self.usual() if location == self._region else location

    def of(self, need: NodeRequirements) -> str:
        if need.tpu is None:
            return self._within_region(need.zone) if need.zone else self.usual()
        zone = need.zone or self._given
        generation = GENERATIONS[need.tpu.generation]
        listed = f"It is listed in {', '.join(generation.zones)}."
        # Zones such as us-central1-ai1a must be enabled for a project first.
        local = sorted((z for z in generation.zones if region_of(z) == self._region), key=len)
        zone = zone or next(iter([z for z in self._near if z in local] or local), None)
        if zone is None:
            raise InvalidSpec(
                f"No zone of {self._region} is known to have {generation.name}. {listed} "
                "Choose one of those, or pass zone= if you know of another."
            )
        if zone not in generation.zones:
            self.notes.append(f"{zone} is not known to have {generation.name}. {listed}")
        return self._within_region(zone)

    def _within_region(self, zone: str) -> str:
        if region_of(checked_argument(zone, "zone")) != self._region:
            raise InvalidSpec(
                f"A cluster in {self._target.location} cannot have nodes in {zone}. Choose a zone "
                f"of {self._region}, or a cluster in {region_of(zone)}."
            )
        return zone
