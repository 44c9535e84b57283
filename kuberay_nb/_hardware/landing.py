"""The machine type that a group lands on, and how many of its Pods share one.

A design's cost, the spill planner and a cloud plan all ask `land`, so that they agree.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from typing import NamedTuple

from kuberay_nb._core import labels
from kuberay_nb._core.capacity import (
    Amounts,
    amounts_in,
    beside_daemons,
    pods_in,
    requests_of,
    total,
)
from kuberay_nb._core.errors import InvalidSpec
from kuberay_nb._core.manifest import POD, dig, dig_items, dig_text, dig_texts
from kuberay_nb._core.quantities import GIB, MIB, format_bytes, quantity_or_none
from kuberay_nb._hardware.machines import (
    CPU_FAMILIES,
    GPUS,
    MachineType,
    Provisioning,
    machine_named,
    machine_types,
    with_gpus,
)
from kuberay_nb._hardware.tpus import HYPERDISK, MACHINES

FAMILY = "cloud.google.com/machine-family"
PREEMPTIBLE, QUEUED = "cloud.google.com/gke-preemptible", "cloud.google.com/gke-queued"

ClassTypes = Mapping[str | None, str | None]
CLASS_TYPES: ClassTypes = {
    None: "pd-balanced",
    "standard-rwo": "pd-balanced",
    "premium-rwo": "pd-ssd",
    "standard": "pd-standard",
    HYPERDISK: HYPERDISK,
}
"""The disk types of GKE's own storage classes, and of the one that we name. None is the default."""
SCRATCH = "ephemeral-storage"
_FUSE_SIDECAR = {"cpu": Fraction(1, 4), "memory": Fraction(256 * MIB), SCRATCH: Fraction(5 * GIB)}
"""What GKE adds to a Pod that mounts a bucket."""
_PROVISIONING_LABELS: Mapping[Provisioning, Mapping[str, str]] = {
    # Preemptible VMs are Spot's forerunner, and vanish alike.
    "spot": {labels.SPOT: "true", PREEMPTIBLE: "true", labels.PROVISIONING: "spot"},
    "flex-start": {labels.FLEX_START: "true", QUEUED: "true"},
}

_ANY_GPUS = ("nvidia-l4", "nvidia-tesla-t4")
# For a Pod that selects no machine: the first of these that suits its disks and its zone.
_USUAL_FAMILIES = {"amd64": (("e2", "n2"), ("n4",)), "arm64": (("t2a", "c4a"),)}
MOST_PODS = 110
_RESOURCES = ("cpu", "memory", labels.GPU_RESOURCE, labels.TPU_RESOURCE)
_SELECTIVE = (labels.TPU_ACCELERATOR, labels.GPU_ACCELERATOR, labels.MACHINE_TYPE, FAMILY)
_REQUIRED = ("affinity", "nodeAffinity", "requiredDuringSchedulingIgnoredDuringExecution")


@dataclass(frozen=True)
class Needs:
    """What one Pod needs of its machine."""

    selector: Mapping[str, str] = field(default_factory=dict)
    requests: Amounts = field(default_factory=dict)
    disk_types: tuple[str, ...] = ()
    """Those of the disks that it must attach."""

    @classmethod
    def of(cls, group: object, class_types: ClassTypes = CLASS_TYPES) -> Needs:
        """Read a group's manifest. Of several ways to meet a node affinity, it takes the first."""
        pod = dig(group, *POD)
        tests = dig_items(pod, *_REQUIRED, "nodeSelectorTerms", 0, "matchExpressions")
        chosen = {
            key: dig_text(test, "values", 0) or "true"
            for test in tests
            if (key := str(test.get("key"))) and test.get("operator") in ("In", "Exists")
            if test["operator"] == "In" or key not in (*_SELECTIVE, labels.ZONE)  # any will do
        }
        # A `dynamic` class picks whichever type the node attaches.
        types = (class_types.get(name) for name, _ in claims_of(group))
        disks = dict.fromkeys(kind for kind in types if kind and kind != "dynamic")
        selector = {**chosen, **dig_texts(pod, "nodeSelector")}
        return cls(selector, footprint(group, requests_of(pod)), tuple(disks))

    @property
    def provisioning(self) -> Provisioning:
        """How its selector asks for the machine to be bought."""
        return ways_bought(self.selector)[0]


def ways_bought(found: Mapping[str, str]) -> list[Provisioning]:
    """How a node's labels, or a selector, say that it is bought. More than one is a mistake."""
    ways = [way for way, marks in _PROVISIONING_LABELS.items() if marks.items() & found.items()]
    if found.get(labels.RESERVATION_NAME):
        ways.append("reserved")
    return ways or ["on-demand"]


def claims_of(group: object) -> Iterator[tuple[str | None, int]]:
    """The storage class and bytes of each disk that comes and goes with a group's Pod."""
    for volume in dig_items(group, *POD, "volumes"):
        if (claim := dig(volume, "ephemeral", "volumeClaimTemplate", "spec")) is not None:
            size = amounts_in(claim, "resources", "requests").get("storage", 0)
            yield dig_text(claim, "storageClassName") or None, int(size)


def footprint(group: object, requests: Amounts) -> Amounts:
    """What a group's Pod takes: its requests, its emptyDirs when full, and GKE's sidecar."""
    folders = (dig(volume, "emptyDir") for volume in dig_items(group, *POD, "volumes"))
    sizes = (quantity_or_none(dig(f, "sizeLimit")) for f in folders if not dig(f, "medium"))
    scratch = Fraction(max(requests.get(SCRATCH, 0), sum(filter(None, sizes))))
    has_bucket = dig(group, "template", "metadata", "annotations", "gke-gcsfuse/volumes") == "true"
    taken = total([{**requests, SCRATCH: scratch}, _FUSE_SIDECAR if has_bucket else {}])
    return {name: amount for name, amount in taken.items() if amount > 0}


class Landing(NamedTuple):
    machine: MachineType
    pods: int
    """How many of the group's Pods one machine holds."""


class NoMachine(InvalidSpec):
    """No known machine suits a Pod. The message is a sentence on why, then one on what to do."""

    def __init__(self, message: str, lacks: str = "machine") -> None:
        super().__init__(message)
        self.lacks = lacks
        """`machine` if the catalog has none, else `gpus`, `provisioning`, `disk` or `room`."""


def land(needs: Needs, *, pods: int = 1, zone: str | None = None) -> Landing:
    """The smallest machine that Google sells for one of a group's `pods`, beside GKE's own Pods.

    Raises:
        NoMachine: There is none.
    """
    asked = {name: needs.requests[name] for name in _RESOURCES if needs.requests.get(name, 0) > 0}
    asked["pods"] = Fraction(1)
    for machine in candidates(needs, zone or needs.selector.get(labels.ZONE)):
        room = room_on(machine)
        if held := pods_in(room, asked):
            return Landing(machine, min(held, max(pods, 1)))
    short = next(name for name, amount in asked.items() if amount > room[name])
    want, has = (
        format_bytes(int(amount)) if short == "memory" else f"{float(amount):g}"
        for amount in (asked[short], max(room[short], Fraction(0)))
    )
    raise NoMachine(
        f"a Pod asks for {want} of {short}, and {machine.name} has {has} beside GKE's own Pods. "
        "Ask for less, or make that pool yourself.",
        "room",
    )


def likely(needs: Needs, *, pods: int = 1) -> Landing | None:
    """As `land`, for an estimate: it forgives a missing reservation and too large a Pod."""
    try:
        return land(needs, pods=pods)
    except NoMachine as error:
        if error.lacks == "room":
            return Landing(candidates(needs)[-1], 1)
        if error.lacks == "provisioning" and needs.provisioning == "on-demand":
            selector = {**needs.selector, labels.RESERVATION_NAME: "any"}
            return likely(replace(needs, selector=selector), pods=pods)
        return None


def candidates(needs: Needs, zone: str | None = None) -> Sequence[MachineType]:
    """The machines that suit a Pod in all but CPU and memory, smallest first. Never empty."""
    selector, way = needs.selector, needs.provisioning
    gpus = math.ceil(needs.requests.get(labels.GPU_RESOURCE, 0))
    if gpus and not selector.get(labels.GPU_ACCELERATOR):
        with_gpu = [machine for machine in selected(selector) if machine.gpu]
        choices = [selected({**selector, labels.GPU_ACCELERATOR: gpu}) for gpu in _ANY_GPUS]
        found = with_gpu or _attaching(choices, needs)[0]
    elif is_selective(selector):
        found = selected(selector)
    else:
        found = _usual(needs, zone)
    if not found:
        raise NoMachine(_why_unknown(selector, gpus))
    found = _with_its_chips(needs, found)
    has_gpu, last = found[-1].gpu, found[-1].name
    found = _those(
        found,
        lambda machine: (machine.gpu.count if machine.gpu else 0) >= gpus,
        f"no known machine has {gpus} of {has_gpu.type if has_gpu else 'a GPU'}. Ask for fewer or "
        "other GPUs, or make that pool yourself.",
        "gpus",
    )
    ways = dict.fromkeys(other for machine in found for other in machine.sold_as)
    what = found[0].name if len(found) == 1 or found[0].chips else found[0].family.upper()
    found = _those(
        found,
        lambda machine: way in machine.sold_as,
        f"{what} is not sold as {way}, only as {' or '.join(ways)}. Choose one of those."
        if ways
        else f"Google has no machine type {last}. Select another.",
        "provisioning",
    )
    for disk_type in needs.disk_types:
        found = _those(
            found,
            lambda machine: machine.attaches(disk_type),  # noqa: B023 - called at once
            f"{what} cannot attach a {disk_type} disk. Use a storage class of type "
            f"{found[0].boot_disk_type}.",
            "disk",
        )
    return found


def pinned(needs: Needs) -> MachineType | None:
    """The first machine that a Pod's selector allows, if it names GKE's hardware.

    Unlike `land`, this holds on any cluster. The others attach no more types of disk.
    """
    return next(iter(_with_its_chips(needs, selected(needs.selector))), None)


def is_selective(selector: Mapping[str, str]) -> bool:
    """Whether a node selector says anything of the machine type."""
    return any(map(selector.get, _SELECTIVE))


def selected(selector: Mapping[str, str]) -> list[MachineType]:
    """The known machines that a node selector allows. Empty if it says nothing of them."""
    if not is_selective(selector):
        return []
    tpu, gpu, family = map(selector.get, (labels.TPU_ACCELERATOR, labels.GPU_ACCELERATOR, FAMILY))
    found: Sequence[MachineType] = machine_types()
    if name := selector.get(labels.MACHINE_TYPE):
        found = list(filter(None, [machine_named(name)]))
        found += with_gpus(found[:], gpu or "")
    if tpu:
        found = [m for m in found if m.chips and MACHINES[m.name].gke_accelerator == tpu]
    if gpu:
        found = [machine for machine in found if machine.gpu and machine.gpu.type == gpu]
    else:
        found = [machine for machine in found if not (machine.gpu and machine.family == "n1")]
    return [machine for machine in found if family in (None, machine.family)]


def room_on(machine: MachineType) -> Amounts:
    """What a machine has for a design's Pods, beside GKE's own."""
    allocatable = {
        **machine.allocatable,
        "pods": Fraction(MOST_PODS),
        labels.GPU_RESOURCE: Fraction(machine.gpu.count if machine.gpu else 0),
        labels.TPU_RESOURCE: Fraction(machine.chips),
    }
    return beside_daemons(allocatable)


def _with_its_chips(needs: Needs, machines: list[MachineType]) -> list[MachineType]:
    chips = needs.requests.get(labels.TPU_RESOURCE)
    return [machine for machine in machines if machine.chips == chips] or machines


def _usual(needs: Needs, zone: str | None) -> list[MachineType]:
    arch = "arm64" if needs.selector.get(labels.ARCH) == "arm64" else "amd64"
    choices = [
        [machine for family in families for machine in selected({FAMILY: family})]
        for families in _USUAL_FAMILIES[arch]
    ]
    suited = _attaching(choices, needs)
    local = ([machine for machine in choice if machine.may_be_in(zone)] for choice in suited)
    return next(filter(None, local), suited[0])


def _attaching(choices: list[list[MachineType]], needs: Needs) -> list[list[MachineType]]:
    """The choices that attach a Pod's disks, or all of them if none does."""
    attaching = ([m for m in c if all(map(m.attaches, needs.disk_types))] for c in choices)
    return list(filter(None, attaching)) or choices


def _those(
    machines: Sequence[MachineType], suits: Callable[[MachineType], bool], why: str, lacks: str
) -> list[MachineType]:
    if found := list(filter(suits, machines)):
        return found
    raise NoMachine(why, lacks)


def _why_unknown(selector: Mapping[str, str], gpus: int) -> str:
    gpu, name, family = map(selector.get, (labels.GPU_ACCELERATOR, labels.MACHINE_TYPE, FAMILY))
    if ended := GPUS.get(gpu or "", {}).get("ended"):
        return (
            f"Google's support for {gpu} ended on {ended}. Choose another GPU, such as nvidia-l4."
        )
    if name and not machine_named(name):
        return f"the size of {name!r} is not known. Select another machine type."
    if gpu or gpus:
        where = f" as {name or family}" if name or family else ""
        return (
            f"no known machine has {gpus or 'any'} of {gpu or _ANY_GPUS[0]}{where}. Ask for other "
            "GPUs, or make that pool yourself."
        )
    if family and not selected({FAMILY: family}):
        return f"select one of the machine families {', '.join(CPU_FAMILIES)}."
    return "no known machine has all the labels that it selects. Remove one."
