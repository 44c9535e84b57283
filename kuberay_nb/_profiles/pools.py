"""An inventory's pools, and the nodes that GKE would make of them."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from fractions import Fraction

from kuberay_nb._core import arguments, labels
from kuberay_nb._core.capacity import NO_POOL, Amounts, Node, Taint
from kuberay_nb._core.errors import InvalidSpec
from kuberay_nb._core.manifest import Tree, dig_texts
from kuberay_nb._core.quantities import GIB, KIB, parse_quantity, to_quantity
from kuberay_nb._hardware.disks import DEFAULT_BOOT_DISK_BYTES
from kuberay_nb._hardware.landing import FAMILY, MOST_PODS
from kuberay_nb._hardware.machines import ARM_FAMILIES, GPU, MachineType, family_of, machine_named
from kuberay_nb._hardware.slices import Slice
from kuberay_nb._hardware.tpus import MACHINES
from kuberay_nb._profiles.file import Entry
from kuberay_nb._spec.options import placement

_MAX_NODES = 100_000

_KEYS = (
    *("tpu", "slices", "machine_type", "nodes", "cpu", "memory", "gpu", "gpus_per_node"),
    *("boot_disk", "zone", "spot", "reservation", "allocatable", "labels", "taints"),
)
_EFFECTS = ("NoSchedule", "NoExecute", "PreferNoSchedule")
_NATIVE = ("cpu", "memory", "ephemeral-storage", "pods")
# The part of a boot disk that GKE's node image leaves to the kubelet's file system.
_FILE_SYSTEM_SHARE = 0.9425


@dataclass(frozen=True, kw_only=True)
class Pool:
    """Identical nodes. A node pool whose nodes differ is several of these, with one name."""

    name: str
    nodes: int
    labels: Mapping[str, str]
    taints: tuple[Taint, ...]
    allocatable: Amounts
    capacity: Amounts
    """Before the system takes its share."""


def read_pools(named: Mapping[str, Entry]) -> tuple[Pool, ...]:
    """Validate an inventory's entries, and expand them to pools."""
    pools: list[Pool] = []
    nodes = 0
    for name, entry in named.items():
        if name != NO_POOL and not (name and arguments.is_label(labels.NODE_POOL, name)):
            raise entry.error("a pool's name has only letters and digits, with '-' between them.")
        for part in entry.items() or [Entry(None, entry.path, entry.document)]:
            for pool in _read_part(name, part):
                if pool.name != name and pool.name in named:
                    raise part.error(f"a slice of it is the pool {pool.name!r}. Rename that pool.")
                if (nodes := nodes + pool.nodes) > _MAX_NODES:
                    raise part.error(f"an inventory holds at most {_MAX_NODES:,} nodes.")
                pools.append(pool)
    return tuple(pools)


def name_nodes(pools: Iterable[Pool], *, taken: Iterable[str] = ()) -> Iterator[tuple[Node, Pool]]:
    """Every node of the pools, under a name that is not `taken`."""
    used, counts = set(taken), Counter[str]()
    for pool in pools:
        stem = "node" if pool.name == NO_POOL else re.sub(r"[_.]", "-", pool.name.lower())[:56]
        own = {} if pool.name == NO_POOL else {labels.NODE_POOL: pool.name}
        for _ in range(pool.nodes):
            while (name := f"{stem}-{counts[stem]}") in used:
                counts[stem] += 1
            used.add(name)
            node = Node(
                name=name,
                labels={labels.HOSTNAME: name, **pool.labels, **own},
                taints=pool.taints,
                allocatable=pool.allocatable,
                is_planned=True,
            )
            yield node, pool


def exact_quantity(resource: str, amount: Fraction) -> str:
    """Write an amount of a resource as a Kubernetes quantity."""
    if amount.denominator != 1:
        return f"{math.ceil(amount * 1000)}m"
    return to_quantity(int(amount)) if amount and _is_bytes(resource) else str(amount)


def read_slice(entry: Entry) -> Slice:
    """Read a slice from the keys `tpu` and `machine_type`."""
    with entry["tpu"].blamed():
        tpu = Slice.parse(entry["tpu"].text())
    with entry["machine_type"].blamed():
        return Slice(tpu.generation, tpu.shape, machine_type=entry["machine_type"].value)


def check_gpu_type(entry: Entry, *, count_key: str) -> None:
    """Refuse `gpu: 2` and `gpu: no`, which would each give one GPU of a type that no node has."""
    value = entry.unquoted()
    if entry and (isinstance(value, int | float) or str(value).lower() == "none"):
        raise entry.error(
            f"name the GPU's type, such as nvidia-l4, and give how many as '{count_key}:'. For no "
            "GPU, leave this out."
        )


def _read_part(name: str, entry: Entry) -> Iterator[Pool]:
    entry.allow(_KEYS)
    tpu = read_slice(entry) if entry["tpu"] else None
    _refuse_contradictions(entry, tpu)
    machine_type = tpu.machine_type if tpu else _word(entry["machine_type"])
    size = _read_size(entry, machine_type)
    gpu = _read_gpu(entry, size)
    found = _implied_labels(entry, machine_type, tpu, gpu)
    taints = [Taint(labels.ARCH, "arm64", "NoSchedule")] if found[labels.ARCH] == "arm64" else []
    devices = {}
    if tpu:
        devices[labels.TPU_RESOURCE] = Fraction(tpu.chips_per_host)
    if gpu:
        devices[labels.GPU_RESOURCE] = Fraction(gpu.count)
    taints += [Taint(resource, "present", "NoSchedule") for resource in devices]
    taints += map(_read_taint, entry["taints"].items())
    capacity, allocatable = _resources(entry, size)
    allocatable |= devices | _read_allocatable(entry["allocatable"])
    pool = Pool(
        name=name,
        nodes=entry["nodes"].count(),
        labels=_with_own_labels(found, entry["labels"]),
        taints=tuple(t for t in dict.fromkeys(taints) if t.effect != "PreferNoSchedule"),
        allocatable={key: amount for key, amount in allocatable.items() if amount},
        capacity={key: max(n, capacity.get(key, n)) for key, n in allocatable.items() if n},
    )
    if tpu is None or entry["nodes"]:
        yield pool
    elif tpu.hosts == 1:
        yield replace(pool, nodes=entry["slices"].count())
    else:
        # GKE makes a node pool for each slice of several hosts.
        for number in range(1, entry["slices"].count() + 1):
            yield replace(pool, name=f"{name}-{number}" if number > 1 else name, nodes=tpu.hosts)


def _refuse_contradictions(entry: Entry, tpu: Slice | None) -> None:
    for count in (entry["nodes"], entry["slices"]):
        if count.unquoted() == 0:
            raise count.error("give the most that the pool can have, even if it has none now.")
    if tpu is None:
        if entry["slices"]:
            raise entry["slices"].error("only a pool with 'tpu:' has slices. Write 'nodes:'.")
        if _word(entry["machine_type"]) in MACHINES:
            raise entry["machine_type"].error("a TPU host needs its slice, like 'tpu: v6e 4x4'.")
        return
    for key in ("cpu", "memory", "gpu", "gpus_per_node"):
        if entry[key]:
            raise entry[key].error("'tpu:' already decides the machine. Leave this out.")
    if entry["nodes"] and entry["slices"]:
        raise entry["nodes"].error("give 'slices:' or 'nodes:', not both.")
    if entry["nodes"].count() > tpu.hosts > 1:
        raise entry["nodes"].error(
            f"a {tpu} slice has {tpu.hosts} nodes. For several slices, write 'slices:' instead."
        )


def _word(entry: Entry) -> str | None:
    if not entry:
        return None
    word = entry.text().strip().lower()
    if not (word and arguments.is_label("key", word)):
        raise entry.error("use only letters and digits, with '-' between them.")
    return word


def _read_size(entry: Entry, machine_type: str | None) -> MachineType | None:
    """Read a pool's machine size. None if only `allocatable` gives it."""
    known = machine_named(machine_type) if machine_type else None
    vcpus = entry["cpu"].count() if entry["cpu"] else known and known.vcpus
    given = entry["memory"]
    memory = given.read(arguments.capacity, "memory") if given else known and known.memory_bytes
    if vcpus and memory:
        return MachineType(machine_type or "", vcpus, memory, known.gpu if known else None)
    if entry["allocatable"]["cpu"] and entry["allocatable"]["memory"]:
        return None
    if machine_type:
        raise entry["machine_type"].error(
            f"the size of {machine_type!r} is not known. Check its spelling, or add 'cpu:' and "
            "'memory:'."
        )
    raise entry.error("a pool needs 'tpu:', or 'machine_type:', or 'cpu:' and 'memory:'.")


def _read_gpu(entry: Entry, size: MachineType | None) -> GPU | None:
    built_in = size.gpu if size else None
    if not (entry["gpu"] or entry["gpus_per_node"]):
        return built_in
    check_gpu_type(entry["gpu"], count_key="gpus_per_node")
    usual = built_in or GPU(None)
    count = entry["gpus_per_node"].count() if entry["gpus_per_node"] else usual.count
    gpu = GPU(_word(entry["gpu"]) or usual.type, count)
    if built_in and gpu != built_in:
        raise entry["machine_type"].error(
            f"this machine comes with {built_in.count} {built_in.type}. Choose another, or leave "
            "out 'gpu:' and 'gpus_per_node:'."
        )
    return gpu


def _implied_labels(
    entry: Entry, machine_type: str | None, tpu: Slice | None, gpu: GPU | None
) -> dict[str, str]:
    family = machine_type and family_of(machine_type)
    zone = _word(entry["zone"])
    if zone and re.fullmatch(r"[a-z]+-[a-z]+\d+", zone):
        raise entry["zone"].error(f"this is a region. Name one of its zones, such as {zone}-a.")
    if entry["spot"].flag() and entry["reservation"]:
        raise entry["spot"].error("Spot VMs cannot use a reservation. Keep one of the two.")
    selecting: Tree = {"template": {"spec": {}}}
    with entry["reservation"].blamed():
        placement.write_reservation(selecting, entry["reservation"].value)
    implied = {
        "kubernetes.io/os": "linux",
        labels.ARCH: "arm64" if family in ARM_FAMILIES else "amd64",
        FAMILY: family,
        labels.MACHINE_TYPE: machine_type,
        "topology.kubernetes.io/region": zone and zone.rpartition("-")[0],
        "topology.gke.io/zone": zone,
        labels.ZONE: zone,
        labels.SPOT: "true" if entry["spot"].flag() else None,
        labels.GPU_ACCELERATOR: gpu.type if gpu else None,
        **dig_texts(selecting, *placement.SELECTOR),
    }
    if tpu:
        implied[labels.TPU_ACCELERATOR] = tpu.gke_accelerator
        implied[labels.TPU_TOPOLOGY] = tpu.topology
        implied[labels.ACCELERATOR_COUNT] = str(tpu.chips_per_host)
    return {key: value for key, value in implied.items() if value}


def _with_own_labels(implied: dict[str, str], entry: Entry) -> dict[str, str]:
    """Merge the pool's `labels` into the implied ones. A null removes an implied label."""
    merged = dict(implied)
    for key, child in entry.entries().items():
        if key in (labels.HOSTNAME, labels.NODE_POOL):
            raise child.error("this label follows from the pool's name. Leave it out.")
        if child:
            with child.blamed():
                merged |= arguments.labels({key: child.text()}, "The pool")
        elif merged.pop(key, None) is None:
            raise child.error('this label has no value. For an empty one, write "".')
    return merged


def _read_taint(entry: Entry) -> Taint:
    if isinstance(entry.value, dict):
        entry.allow(("key", "value", "effect"))
        key, value, effect = (entry.texts().get(part, "") for part in ("key", "value", "effect"))
    else:
        pair, _, effect = entry.text().partition(":")
        key, _, value = (part.strip() for part in pair.partition("="))
    if not (effect and arguments.is_label(key, value)):
        raise entry.error("write a taint as key=value:NoSchedule, or key:NoSchedule.")
    with entry.blamed():
        return Taint(key, value, arguments.choice(effect, _EFFECTS, "effect"))


def _read_allocatable(entry: Entry) -> dict[str, Fraction]:
    amounts = {}
    for resource, child in entry.entries().items():
        is_native = resource in _NATIVE or resource.startswith(("hugepages-", "attachable-"))
        if not is_native and not ("/" in resource and arguments.is_label(resource, "")):
            raise child.error(
                f"there is no such resource. {arguments.suggestion(resource, _NATIVE)} "
                "A device's name has a domain, like example.com/fpga."
            )
        amounts[resource] = child.read(_amount, resource)
    return amounts


def _amount(value: object, resource: str) -> Fraction:
    if resource in ("memory", "ephemeral-storage") and str(value) != "0":
        return Fraction(arguments.capacity(value, resource))
    amount = parse_quantity(value)
    if amount < 0 or (resource != "cpu" and amount.denominator != 1):
        raise InvalidSpec(f"{value!r} must be a whole amount, and not negative.")
    return amount


def _is_bytes(resource: str) -> bool:
    return resource in ("memory", "ephemeral-storage") or resource.startswith("hugepages-")


def _resources(
    entry: Entry, size: MachineType | None
) -> tuple[dict[str, Fraction], dict[str, Fraction]]:
    """What the machine has, and what GKE leaves of it to Pods."""
    given = entry["boot_disk"]
    disk = given.read(arguments.capacity, "disk", least=GIB) if given else DEFAULT_BOOT_DISK_BYTES
    file_system = int(disk * _FILE_SYSTEM_SHARE)
    # GKE's reservation for the system, and the tenth at which the kubelet starts to evict.
    reserved = min(0.5 * disk, 0.35 * disk + 6 * GIB, 100 * GIB) + 0.1 * file_system
    capacity = {"ephemeral-storage": Fraction(file_system // KIB * KIB)}
    left = {"ephemeral-storage": Fraction(int(file_system - reserved)), "pods": Fraction(MOST_PODS)}
    if size:
        capacity |= {"cpu": Fraction(size.vcpus), "memory": Fraction(size.memory_bytes)}
        left |= size.allocatable
    return capacity, left
