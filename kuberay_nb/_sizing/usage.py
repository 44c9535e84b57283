"""How much of some nodes is used and free, and by whom."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from fractions import Fraction
from typing import Literal, NamedTuple

from kuberay_nb._core.capacity import CORDON, Capacity, Node
from kuberay_nb._hardware import registry
from kuberay_nb._hardware.plugins import slice_of

NodeState = Literal["planned", "down", "cordoned", "unread", "open"]
_NOTHING = Fraction(0)
# DaemonSets take a little of every node.
_SYSTEM_SHARE = Fraction(1, 4)


class Hardware(NamedTuple):
    accelerator: str | None
    resource: str
    """What such nodes are for: their devices, or else `cpu`."""


@dataclass(frozen=True)
class ResourceUsage:
    """One resource on some nodes: total, used and free. Only an `open` node has any free."""

    total: Fraction
    used: Fraction
    free: Fraction
    is_known: bool
    """False where Pods could not all be read, so that `used` is only the least that it can be."""
    owners: Counter[str]
    """How much each `namespace/Kind/name` requests."""


def by_hardware(nodes: Iterable[Node]) -> dict[Hardware, list[Node]]:
    """Group nodes by their accelerator."""
    kinds = defaultdict(list)
    for node in nodes:
        if device := registry.device_of(node):
            kinds[Hardware(str(slice_of(device) or device.name), device.resource)].append(node)
        else:
            kinds[Hardware(None, "cpu")].append(node)
    return kinds


def state_of(node: Node, capacity: Capacity) -> NodeState:
    if node.is_planned:
        return "planned"
    if node.is_down:
        return "down"
    if CORDON in node.taints:
        return "cordoned"
    return "unread" if capacity.unread_pods else "open"


def usage_of(nodes: Iterable[Node], resource: str, capacity: Capacity) -> ResourceUsage:
    total = used = free = _NOTHING
    is_known = True
    owners: Counter[str] = Counter()
    for node in nodes:
        room, taken = node.allocatable.get(resource, _NOTHING), _NOTHING
        for pod in capacity.pods_on(node):
            if amount := pod.requests.get(resource):
                taken += amount
                owners[f"{pod.namespace}/{pod.owner}"] += amount  # type: ignore[assignment]
        total, used = total + room, used + taken
        is_known = is_known and (node.is_planned or not capacity.unread_pods)
        if state_of(node, capacity) == "open":
            free += max(room - taken, _NOTHING)
    return ResourceUsage(total, used, free, is_known, owners)


def crowding(node: Node, resource: str, capacity: Capacity) -> ResourceUsage | None:
    """What Pods with none of a node's devices take of its CPUs or memory, if that is much.

    Its devices then count as free, though a Pod that is sized for the whole node will not fit.
    """
    if resource == "cpu" or usage_of([node], resource, capacity).used:
        return None
    uses = (usage_of([node], name, capacity) for name in ("cpu", "memory"))
    return next((use for use in uses if use.used > use.total * _SYSTEM_SHARE), None)
