"""Hardware requested by what it can do, and the nodes that meet such a request."""

from __future__ import annotations

import difflib
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

from kuberay_nb._core import arguments, labels
from kuberay_nb._core.capacity import NO_POOL, Node, Taint
from kuberay_nb._core.errors import InvalidSpec
from kuberay_nb._core.pod_template import bare_group
from kuberay_nb._core.quantities import GIB, Size, to_quantity
from kuberay_nb._hardware import landing, plugins, registry
from kuberay_nb._hardware.plugins import PURCHASES, TRAIT_WORD, Device
from kuberay_nb._spec.base import refuse_unknown
from kuberay_nb._spec.options.container import read_cpu, write_cpu

REQUEST_KEYWORDS = ("chips", "hbm", "cpu", "memory", "require", "forbid")
_COMMON_TRAITS = (*PURCHASES, "tpu", "gpu")

# Taints that tell of a node's state. They come and go, and are not ours to tolerate.
_STATE_TAINTS = ("node.kubernetes.io/", "node.cloudprovider.kubernetes.io/", "ToBeDeleted")
_PURCHASE_LABELS = (
    *(labels.SPOT, landing.PREEMPTIBLE, labels.FLEX_START, landing.QUEUED),
    *(labels.RESERVATION_NAME, labels.RESERVATION_PROJECT, labels.RESERVATION_AFFINITY),
    *(labels.RESERVATION_BLOCK, labels.RESERVATION_SUB_BLOCK),
)
_LABELS_BEHIND = {
    plugins.ZONE: (labels.ZONE,),
    plugins.FAMILY: (landing.FAMILY, labels.MACHINE_TYPE),
    **dict.fromkeys((plugins.SPOT, plugins.ON_DEMAND), (labels.PROVISIONING,)),
}
# What tells kinds of node apart, from the least confining to the most.
_KIND_LABELS = (labels.PROVISIONING, labels.MACHINE_TYPE, labels.ACCELERATOR_COUNT)


@dataclass(frozen=True, init=False, repr=False)
class Request:
    """What a group needs, such as `Request(chips=16, hbm="32Gi", forbid=["spot"])`.

    `chips` is the least for the whole group, and `hbm` the least on each chip. `cpu` and `memory`
    are for each Pod. A trait is a word such as `tpu`, `v6e` or `spot`, or `zone=ZONE`,
    `machine-family=FAMILY`, or any node label as `key=value`.

    Example:
        request = kn.Request(chips=16, hbm="32Gi", forbid=["spot"])
        k8s.candidates(request)
    """

    chips: int | None
    hbm: str | None
    cpu: float | None
    memory: str | None
    require: tuple[str, ...]
    forbid: tuple[str, ...]

    def __init__(
        self,
        *,
        chips: int | None = None,
        hbm: Size | None = None,
        cpu: float | str | None = None,
        memory: Size | None = None,
        require: Iterable[str] = (),
        forbid: Iterable[str] = (),
        **unknown: object,
    ) -> None:
        refuse_unknown(Request, unknown, REQUEST_KEYWORDS)
        vars(self).update(
            chips=None if chips is None else arguments.count(chips, "chips", least=1),
            hbm=None if hbm is None else to_quantity(arguments.capacity(hbm, "hbm")),
            cpu=None if cpu is None else _cpus(cpu),
            memory=None if memory is None else to_quantity(arguments.capacity(memory, "memory")),
            require=_traits(require, "require"),
            forbid=_traits(forbid, "forbid"),
        )
        for trait in self.require:
            if trait in self.forbid:
                raise InvalidSpec(f"{trait!r} is both required and forbidden. Drop one of them.")

    def replace(self, **changes: Any) -> Request:
        """A copy with these keywords changed."""
        return Request(**{**vars(self), **changes})

    def __repr__(self) -> str:
        given = {key: list(v) if isinstance(v, tuple) else v for key, v in vars(self).items() if v}
        return f"Request({', '.join(f'{key}={value!r}' for key, value in given.items())})"


def known_traits() -> frozenset[str]:
    """The words that mean something even where no node has them."""
    return _traits_of_catalog(registry.catalog())


@cache
def _traits_of_catalog(devices: tuple[Device, ...]) -> frozenset[str]:
    found = (
        registry.plugin_traits(device.selector, registry.amounts_of(device)) for device in devices
    )
    return frozenset(PURCHASES).union(*found)


def _cpus(value: object) -> float | None:
    group = bare_group()
    write_cpu(group, value)
    return read_cpu(group)


def _traits(value: object, what: str) -> tuple[str, ...]:
    given = [value] if isinstance(value, str) else () if value is None else value
    if not isinstance(given, Iterable) or isinstance(given, Mapping):
        raise InvalidSpec(f"{what} must be a list of traits, such as ['spot'], not {value!r}.")
    return tuple(sorted({_trait(trait) for trait in given}))


def _trait(value: object) -> str:
    key, equals, text = (part.strip() for part in str(value).partition("="))
    is_valid = arguments.is_label(key, text) if equals else re.fullmatch(TRAIT_WORD, key.lower())
    if not (isinstance(value, str) and is_valid):
        raise InvalidSpec(
            f"{value!r} is not a trait. Write one word, such as 'spot', or a node label as "
            "'key=value'."
        )
    if equals:
        return f"{key}={text}"
    word = key.lower()
    # Any other word may be a plugin's, and is judged when there are nodes to compare it with.
    close = difflib.get_close_matches(word, _COMMON_TRAITS, n=1, cutoff=0.75)
    if close and word != close[0] and word not in known_traits():
        raise InvalidSpec(f"The trait {value!r} is not known. Did you mean {close[0]!r}?")
    return word


@dataclass(frozen=True, eq=False)
class NodeInfo:
    """A node with what the plugins see in it."""

    node: Node
    device: Device | None
    traits: frozenset[str]

    @classmethod
    def of(cls, node: Node) -> NodeInfo:
        return cls(node, registry.device_of(node), registry.traits_of(node))

    @property
    def pool(self) -> str:
        return self.node.pool or NO_POOL

    @property
    def lasting_taints(self) -> tuple[Taint, ...]:
        return tuple(taint for taint in self.node.taints if not taint.key.startswith(_STATE_TAINTS))

    @property
    def is_open(self) -> bool:
        return not self.node.is_down and self.lasting_taints == self.node.taints

    def has(self, trait: str) -> bool:
        key, equals, value = trait.partition("=")
        return trait in self.traits or (bool(equals) and self.node.labels.get(key) == value)


@dataclass(frozen=True)
class Offer:
    """Nodes of one kind, and a node selector that picks them."""

    hosts: Sequence[NodeInfo]
    selector: dict[str, str]


def refuse_unknown_traits(request: Request, hosts: Sequence[NodeInfo]) -> None:
    """Raise for a misspelt trait, which, if forbidden, would silently forbid nothing."""
    known = known_traits().union(*(host.traits for host in hosts))
    keys = {plugins.ZONE, plugins.FAMILY, *_PURCHASE_LABELS, *_KIND_LABELS, labels.NODE_POOL}
    keys = keys.union(*(host.node.labels for host in hosts))
    for trait in (*request.require, *request.forbid):
        key, equals, value = trait.partition("=")
        if trait in known:
            continue
        if equals and key in keys:  # any value may be meant, but for capitals or a zone's region
            close = [name for name in sorted(known) if f"{name}-".startswith(f"{trait.lower()}-")]
        elif equals:
            close = [name for name in sorted(keys) if name.endswith(f"/{key}")]
            close += difflib.get_close_matches(key, keys, n=1, cutoff=0.9 if "/" in key else 0.75)
            close = [f"{name}={value}" for name in close]
        else:
            close = [name for name in sorted(known) if name.endswith(f"={trait}")]
            close += difflib.get_close_matches(trait, known, n=1, cutoff=0.75)
        if close:
            raise InvalidSpec(f"The trait {trait!r} is not known. Did you mean {close[0]!r}?")
        # A third party's plugin may know a word that none of these nodes has.
        if not equals and not registry.has_third_party():
            raise InvalidSpec(
                f"The trait {trait!r} is not known. Choose from {', '.join(sorted(known))}; or "
                "write a node label as 'key=value'; or install the plugin that knows it."
            )


def offers(
    request: Request, matching: Sequence[NodeInfo], all_hosts: Sequence[NodeInfo], *, may_grow: bool
) -> Iterator[Offer]:
    """Group the matching nodes by kind, each with its selector.

    `may_grow` says that an autoscaler may add nodes of kinds that are not here.
    """
    asked = [key for trait in (*request.require, *request.forbid) for key in _keys_behind(trait)]
    keys = (*_PURCHASE_LABELS, *asked)

    def kind(host: NodeInfo) -> Hashable:
        found = host.node.labels
        words = frozenset(trait for trait in host.traits if "=" not in trait)
        # Nodes of one machine type differ by a few bytes of memory.
        size = found.get(labels.MACHINE_TYPE) or _rough_size(host.node)
        return host.device, words, size, frozenset(host.lasting_taints), *map(found.get, keys)

    wanted = set(matching)
    for hosts in _grouped(matching, kind):
        first = hosts[0]
        selector = first.device.selector if first.device else {}
        selector |= {key: first.node.labels[key] for key in keys if key in first.node.labels}
        unsure = (
            may_grow
            and not first.node.is_autopilot
            and not _selector_decides(selector, request, first)
        )
        yield from _offers_with_selector(hosts, selector, all_hosts, wanted, pin=unsure)


def _offers_with_selector(
    hosts: Sequence[NodeInfo],
    selector: dict[str, str],
    all_hosts: Sequence[NodeInfo],
    wanted: set[NodeInfo],
    *,
    pin: bool,
) -> Iterator[Offer]:
    """Narrow the selector until it matches no unwanted node, splitting the hosts if need be.

    Affinity is no help: the TPU webhook replaces a multi-host Pod's.
    """
    shared = dict(sorted(set.intersection(*(set(host.node.labels.items()) for host in hosts))))
    own, device = set(hosts), hosts[0].device
    others = [
        host
        for host in all_hosts
        if host not in own
        and selector.items() <= host.node.labels.items()
        and (device is None or host.node.allocatable.get(device.resource))
    ]

    def narrowed(keys: Iterable[str], outsiders: list[NodeInfo]) -> list[NodeInfo]:
        for key in keys:
            left = [host for host in outsiders if host.node.labels.get(key) == shared.get(key)]
            if key in shared and len(left) < len(outsiders):
                selector[key], outsiders = shared[key], left
        return outsiders

    outsiders = narrowed(_KIND_LABELS, others)
    if outsiders or pin:
        if pools := _split(hosts, labels.NODE_POOL):
            # Once the selector names a pool, only that pool's nodes can match it.
            near = {part[0].node.pool: part for part in _grouped(all_hosts, lambda h: h.node.pool)}
            for pool in pools:
                name = pool[0].node.pool
                rivals = near[name] if name else all_hosts
                yield from _offers_with_selector(pool, dict(selector), rivals, wanted, pin=True)
            return
        if pool_name := hosts[0].node.pool:
            selector[labels.NODE_POOL] = pool_name
            outsiders = [host for host in outsiders if host.node.pool == pool_name]
    # Within one pool, only nodes that fail the request are worth a narrower selector.
    if not narrowed(shared, [host for host in outsiders if host not in wanted]):
        yield Offer(hosts, selector)
        return
    for part in _split(hosts, labels.ZONE) or _split(hosts, labels.HOSTNAME):
        yield from _offers_with_selector(part, dict(selector), all_hosts, wanted, pin=pin)


def _split(hosts: Sequence[NodeInfo], label: str) -> list[list[NodeInfo]]:
    """The hosts by their value of a label. Nothing if they all agree."""
    parts = _grouped(hosts, lambda host: host.node.labels.get(label))
    return parts if len(parts) > 1 else []


def _selector_decides(selector: dict[str, str], request: Request, host: NodeInfo) -> bool:
    """Whether the selector also decides each trait for nodes that do not exist yet."""

    def decides(trait: str) -> bool:
        if trait in plugins.PURCHASES and trait != plugins.ON_DEMAND and trait in host.traits:
            return True
        follows_from_device = trait in known_traits() and trait not in plugins.PURCHASES
        return follows_from_device or any(key in selector for key in _keys_behind(trait))

    return all(map(decides, (*request.require, *request.forbid)))


def _keys_behind(trait: str) -> tuple[str, ...]:
    key, equals, _ = trait.partition("=")
    return (*_LABELS_BEHIND.get(key, ()), *([key] if equals else []))


def _rough_size(node: Node) -> tuple[int, int]:
    return round(node.allocatable.get("cpu", 0)), round(node.allocatable.get("memory", 0) / GIB)


def _grouped(
    hosts: Iterable[NodeInfo], key: Callable[[NodeInfo], Hashable]
) -> list[list[NodeInfo]]:
    groups = defaultdict(list)
    for host in hosts:
        groups[key(host)].append(host)
    return list(groups.values())
