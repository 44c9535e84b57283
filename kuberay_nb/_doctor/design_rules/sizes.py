"""CPU and memory: units, requests against limits, and Ray's object store."""

from __future__ import annotations

import difflib
import posixpath
import re
from collections.abc import Iterator

from kuberay_nb._core import labels
from kuberay_nb._core.quantities import GIB, MIB, format_bytes
from kuberay_nb._doctor.field import Field, Problems, whole_number
from kuberay_nb._doctor.resource import RayGroup, claim_template
from kuberay_nb._doctor.rule import group_rule
from kuberay_nb._spec.options.container import SMALLEST_STORE

_BYTE_RESOURCES = ("memory", "ephemeral-storage")
_NATIVE = ("cpu", *_BYTE_RESOURCES)
_MEANT = {"gpu": labels.GPU_RESOURCE, "tpu": labels.TPU_RESOURCE}
# Measured for an idle Ray 2.61 with two cores; more cores start more workers.
_IDLE_HEAD, _IDLE_WORKER = 880 * MIB, 335 * MIB
_ROOMY_HEAD = 2 * GIB
_STORE_IN_COMMAND = re.compile(r"--object-store-memory[= ]+([0-9]{1,30})\b")
_LARGEST_STORE_ON_DISK = 10**10
_SAFE_STORE_SHARE = 0.8


@group_rule("size-unit", "error", "Write the unit as Mi or Gi.")
def size_unit(group: RayGroup) -> Problems:
    """A size has a unit that makes it only a few bytes, or a CPU count has a unit of bytes."""
    for name, amount in _amounts(group):
        if name == "cpu" and amount.quantity and re.search("[kKMGTPE]i?$", amount.text):
            meant = re.sub("Mi?$", "m", amount.text)
            yield amount.problem(
                f"cpu of {group} is {amount.text}, which is {int(amount.quantity):,} CPUs.",
                "Write whole CPUs, or thousandths with a lower-case m.",
                edits=[amount.set_to(meant)] if meant != amount.text else [],
            )
    sizes = [amount for name, amount in _amounts(group) if name in _BYTE_RESOURCES]
    if group.is_head and group.resource.autoscaled:
        of_autoscaler = group.resource.cluster["autoscalerOptions", "resources"]
        sizes += [of_autoscaler[side, "memory"] for side in ("limits", "requests")]
    for volume in group.volumes.items:
        claim = claim_template(volume)
        sizes += [volume["emptyDir", "sizeLimit"], claim["resources", "requests", "storage"]]
    for size in sizes:
        milli, is_deliberate = size.text.endswith("m"), size.text.endswith(("Ki", "k"))
        if size.quantity and 0 < size.quantity < MIB and not is_deliberate:
            why = "a lower-case m means millibytes" if milli else "without a unit it counts bytes"
            yield size.problem(
                f"{size.key} of {group} is {size.value}, which is only {size.as_bytes}: {why}.",
                edits=[size.set_to(f"{size.text[:-1]}Mi")] if milli else [],
            )


@group_rule("invalid-resources", "error", "Correct the container's requests and limits.")
def invalid_resources(group: RayGroup) -> Problems:
    """A request is above its limit, or a resource's name or amount is invalid."""
    for name, amount in _amounts(group):
        quantity, limit = amount.quantity, amount.parent.parent["limits", name]
        is_device = "/" in name
        if not (is_device or name in _NATIVE or name.startswith("hugepages-")):
            close = difflib.get_close_matches(name.lower(), [*_NATIVE, *_MEANT], n=1)
            meant = _MEANT.get(close[0], close[0]) if close else None
            both = (amount.parent.parent[side, name] for side in ("limits", "requests"))
            yield amount.problem(
                f"Kubernetes has no resource {name!r}.",
                f"Write {meant}." if meant else "Ray's own resources go in rayStartParams.",
                edits=[e for f in both if f and meant for e in f.moved_to(f.parent[meant])],
            )
        elif quantity is None:
            continue
        elif quantity < 0 or (is_device and quantity.denominator != 1):
            yield amount.problem(
                f"{name} cannot be {amount.value}.", "Use a whole, positive amount."
            )
        elif is_device and quantity != limit.quantity:
            yield amount.problem(
                f"A request for {name} needs an equal limit.",
                "Set the request and the limit alike.",
                edits=[] if limit else [limit.set_to(amount.value)],
            )
        elif limit.quantity is not None and quantity > limit.quantity:
            yield amount.problem(
                f"The {name} request of {group}, {amount.value}, is above its limit of "
                f"{limit.value}.",
                "Set the request and the limit alike.",
            )


@group_rule("memory-too-small", "error", "Give the head 8Gi or more, and a worker at least 1Gi.")
def memory_too_small(group: RayGroup) -> Problems:
    """The memory limit is below what an idle Ray takes, or what Ray is told that it has."""
    limit = group.limits["memory"]
    idle = _IDLE_HEAD if group.is_head else _IDLE_WORKER
    if limit.quantity and limit.quantity < idle:
        yield limit.problem(
            f"The memory limit of {group} is {limit.as_bytes}, but an idle Ray takes about "
            f"{format_bytes(idle)} there, so it is killed as it starts."
        )
    elif limit.quantity and group.is_head and limit.quantity < _ROOMY_HEAD:
        yield limit.warning(
            f"The head's memory limit of {limit.as_bytes} leaves little beyond Ray's own services."
        )
    stated = whole_number(group.params["memory"].text)
    if stated and limit.quantity and stated > limit.quantity:
        yield group.params["memory"].warning(
            f"Ray is told of {format_bytes(stated)} of memory, but the limit of {group} is "
            f"{limit.as_bytes}, so it places more work there than fits.",
            "Remove memory from rayStartParams: Ray is told from the limit.",
        )


@group_rule("no-memory-limit", "warning", "Set a memory limit equal to the request.")
def no_memory_limit(group: RayGroup) -> Problems:
    """Ray's container has no memory limit, so Ray sizes itself for the whole node."""
    limit, request = group.limits["memory"], group.container["resources", "requests", "memory"]
    if group.container.entries and not limit:
        yield limit.problem(
            f"Ray's container in {group} has no memory limit, so Ray plans with the whole node's "
            "memory and risks eviction.",
            None if request else "Set a memory request, and a limit equal to it.",
            edits=[limit.set_to(request.value)] if (request.quantity or 0) >= _ROOMY_HEAD else [],
        )


@group_rule("object-store-size", "error", "Keep the object store to about a third of the memory.")
def object_store_size(group: RayGroup) -> Problems:
    """The object store does not fit in the Pod's memory, or is below Ray's minimum."""
    (store, size), limit = _store(group), group.limits["memory"]
    if size is None:
        return
    described = f"The object store of {group} is {format_bytes(size)}"
    if size < SMALLEST_STORE:
        fix = f"Raise it to at least {SMALLEST_STORE} bytes."
        yield store.problem(f"{described}; Ray's minimum is 75 MiB.", fix)
    elif not limit.quantity or group.params["plasma-directory"]:
        return
    elif size >= limit.quantity:
        yield store.problem(f"{described}, but its memory limit is only {limit.as_bytes}.")
    elif size > _SAFE_STORE_SHARE * limit.quantity:
        message = f"{described} of a {limit.as_bytes} limit, which leaves tasks almost nothing."
        yield store.warning(message)


@group_rule("shm-too-small", "error", "Remove the /dev/shm mount: the operator adds a fitting one.")
def shm_too_small(group: RayGroup) -> Problems:
    """The Pod's `/dev/shm` cannot hold the object store, or is not memory."""
    if group.params["plasma-directory"]:
        return
    mounts = group.mounts.items
    shm = next((m for m in mounts if posixpath.normpath(m["mountPath"].text) == "/dev/shm"), None)
    folder = group.volumes.named(shm["name"].text if shm else "shared-mem")["emptyDir"]
    # With no limit, the operator sizes its own by the request.
    limit, fix = folder["sizeLimit"], None
    if not (shm or folder or group.limits["memory"]):
        limit, fix = group.limit("memory"), "Set a memory limit above the store's size."
    elif not shm:
        fix = "Remove the volume shared-mem: the operator adds a fitting one."
    size = _store(group)[1]
    if folder and folder["medium"].text != "Memory":
        yield folder["medium"].warning(
            f"/dev/shm of {group} is on disk, which makes the object store slow.",
            "Set medium: Memory.",
            set_to="Memory",
        )
    elif size and limit.quantity and size > limit.quantity:
        start = f"/dev/shm of {group} is {limit.as_bytes}, less than its {format_bytes(size)} store"
        if size > _LARGEST_STORE_ON_DISK and not group.env("RAY_OBJECT_STORE_ALLOW_SLOW_STORAGE"):
            yield limit.problem(f"{start}, so Ray does not start.", fix)
        else:
            yield limit.warning(f"{start}, so Ray keeps objects on disk.", fix)


def _store(group: RayGroup) -> tuple[Field, int | None]:
    """The setting that sizes the object store, and its bytes."""
    for part in group.command_parts:
        if flag := _STORE_IN_COMMAND.search(part.text):
            return part.parent, int(flag[1])
    param = group.params["object-store-memory"]
    if param:
        size = whole_number(param.text)
        return param, int(param.quantity) if size is None and param.quantity else size
    share = group.env("RAY_DEFAULT_OBJECT_STORE_MEMORY_PROPORTION")["value"]
    memory = group.limits["memory"].quantity
    return share, int(share.quantity * memory) if share.quantity and memory else None


def _amounts(group: RayGroup) -> Iterator[tuple[str, Field]]:
    for container in group.containers:
        for side in ("limits", "requests"):
            yield from container["resources", side].entries.items()
