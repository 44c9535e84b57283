"""An inventory: node pools that are written down, or exported from a live cluster."""

from __future__ import annotations

import contextlib
import math
import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from fractions import Fraction
from typing import Any

from kuberay_nb._core import arguments, labels
from kuberay_nb._core.capacity import NO_POOL, Capacity, Node, Taint
from kuberay_nb._core.errors import Forbidden, InvalidSpec, NotFound
from kuberay_nb._core.manifest import Tree, plain_copy
from kuberay_nb._core.wording import counted, first_few
from kuberay_nb._hardware.prices import Prices
from kuberay_nb._hardware.slices import Slice, slice_of_node
from kuberay_nb._profiles.file import INVENTORY, VERSION, Entry, read_section, save_at
from kuberay_nb._profiles.pools import Pool, exact_quantity, name_nodes, read_pools
from kuberay_nb._sizing.candidates import Candidates, candidates
from kuberay_nb._sizing.request import Request
from kuberay_nb._spec.files import yaml_text
from kuberay_nb._spec.files.text import FilePath
from kuberay_nb._spec.options.placement import reservation_in

# A label with more values than this in one pool tells hosts apart, as the hostname does.
_MOST_VALUES = 8
_NOT_READY = Taint("node.kubernetes.io/not-ready", "", "NoSchedule")


class Inventory:
    """Node pools by name, as in a file: `Inventory({"train": {"tpu": "v6e 4x4", "slices": 2}})`.

    It describes what a cluster does not show: pools scaled to zero, reservations, planned hardware.

    Example:
        inventory = kn.Inventory({"train": {"tpu": "v6e 4x4", "slices": 2}})
        inventory.candidates(kn.Request(chips=16))
    """

    def __init__(self, pools: Mapping[str, Any]) -> None:
        self._read(Entry(plain_copy(arguments.mapping(pools, "pools")), (INVENTORY,)).entries())

    @classmethod
    def load(cls, path: FilePath) -> Inventory:
        """Read the `inventory` section of a file."""
        if not (named := read_section(path, INVENTORY)):
            raise InvalidSpec(
                f"{os.fspath(path)} has no pools under '{INVENTORY}:'. Add some, or export a "
                "cluster's with `kuberay-nb inventory FILE`."
            )
        inventory = cls.__new__(cls)
        inventory._read(named)
        return inventory

    def save(self, path: FilePath, *, replace: bool = False) -> None:
        """Make this the `inventory` section of a file. The file's profiles stay.

        If it has another inventory, raises `Conflict` unless `replace`: no export brings back
        the pools that were added by hand.
        """
        save_at(path, (INVENTORY,), self._section, replace=arguments.flag(replace, "replace"))

    def to_yaml(self) -> str:
        """The text of a file that holds only this inventory."""
        return yaml_text.dump({"version": VERSION, INVENTORY: self._section})

    def candidates(self, request: Request, *, prices: Prices | None = None) -> Candidates:
        """A list of the hardware here that meets a request, cheapest first."""
        return candidates(request, Capacity(nodes=self._nodes()), prices=prices)

    def __eq__(self, other: object) -> bool:
        """Whether both describe the same nodes, in whatever words."""
        return isinstance(other, Inventory) and self._node_kinds() == other._node_kinds()

    def __hash__(self) -> int:
        return hash(frozenset(self._node_kinds().items()))

    def __repr__(self) -> str:
        return f"<Inventory of {self._summary()}>"

    def _summary(self) -> str:
        counts = Counter[str]()
        for pool in self._pools:
            counts[pool.name] += pool.nodes
        pools = [f"{name} ({counted(n, 'node')})" for name, n in counts.items()]
        return first_few(pools)

    @classmethod
    def _of(cls, capacity: Capacity) -> Inventory:
        if capacity.unread_nodes:
            raise Forbidden(
                f"There is nothing to export. {capacity.unread_nodes} Ask someone who may list "
                "Nodes to run `kuberay-nb inventory FILE`."
            )
        if not capacity.nodes:
            raise NotFound("The cluster has no nodes now. Write its pools in a file by hand.")
        return cls(_describe_pools(capacity))

    def _read(self, named: Mapping[str, Entry]) -> None:
        if not named:
            raise InvalidSpec("An inventory needs a pool, such as {'train': {'tpu': 'v6e 4x4'}}.")
        self._pools = read_pools(named)
        self._section: Tree = {name: entry.as_typed() for name, entry in named.items()}

    def _node_kinds(self) -> Counter[object]:
        kinds = Counter[object]()
        for pool in self._pools:
            parts = (pool.labels.items(), pool.taints, pool.allocatable.items())
            kinds[(pool.name, *map(frozenset, parts))] += pool.nodes
        return kinds

    def _nodes(self) -> tuple[Node, ...]:
        return tuple(node for node, _ in name_nodes(self._pools))

    def _beside(self, capacity: Capacity) -> Capacity:
        """Adds the nodes by which each pool is larger here than the live pool of its name."""
        lacking = [pool.nodes for pool in self._pools]
        parts: dict[str, list[int]] = {}
        for at, pool in enumerate(self._pools):
            parts.setdefault(pool.name, []).append(at)
        for name, live in capacity.pools.items():
            for node in live:
                if left := [at for at in parts.get(name, ()) if lacking[at]]:
                    lacking[max(left, key=lambda at: self._similarity(at, node))] -= 1
        pools = [replace(pool, nodes=lacking[at]) for at, pool in enumerate(self._pools)]
        added = name_nodes(pools, taken=(node.name for node in capacity.nodes))
        unlisted = [live[0] for name, live in capacity.pools.items() if name not in parts]
        twins = {
            id(pool): next((n.pool or NO_POOL for n in unlisted if _may_describe(pool, n)), "")
            for pool in pools
            if pool.name not in capacity.pools
        }
        planned = (replace(node, may_repeat=twins.get(id(pool), "")) for node, pool in added)
        return replace(capacity, nodes=(*capacity.nodes, *planned))

    def _similarity(self, at: int, node: Node) -> tuple[bool, int, bool]:
        pool = self._pools[at]
        return (
            pool.labels.get(labels.ZONE) == node.labels.get(labels.ZONE),
            len(pool.labels.items() & node.labels.items()),
            set(pool.taints) == set(node.taints),
        )


def as_inventory(value: Inventory | FilePath) -> Inventory:
    """The value of an `inventory=` argument, loaded if it is a path."""
    if isinstance(value, Inventory):
        return value
    if not isinstance(value, str | os.PathLike):
        raise InvalidSpec(
            f"inventory must be a kn.Inventory or the path of its file, not {type(value).__name__}."
        )
    return Inventory.load(value)


def _may_describe(pool: Pool, node: Node) -> bool:
    """Whether nothing but its name tells an inventory's pool from a live node's."""
    # A pool written by hand implies some labels that a real node lacks, and has a rounded size.
    known = {labels.SPOT, labels.RESERVATION_NAME, *node.labels}
    sized = ("cpu", "memory", labels.TPU_RESOURCE, labels.GPU_RESOURCE)
    return all(
        node.labels.get(key) == value for key, value in pool.labels.items() if key in known
    ) and all(
        math.isclose(pool.allocatable.get(name, 0), node.allocatable.get(name, 0), rel_tol=0.2)
        for name in sized
    )


def _describe_pools(capacity: Capacity) -> Tree:
    described: Tree = {}
    for name, nodes in capacity.pools.items():
        parts = [_describe(name, node, count) for node, count in _node_kinds(nodes)]
        described[name] = parts if parts[1:] else parts[0]
    return described


def _node_kinds(nodes: Sequence[Node]) -> Iterator[tuple[Node, int]]:
    """One of each kind of node in a pool, less what is its own, and how many there are."""
    values = Counter(key for key, _ in {pair for node in nodes for pair in node.labels.items()})
    dropped = {
        labels.HOSTNAME,
        labels.NODE_POOL,
        *(k for k, n in values.items() if n > _MOST_VALUES),
    }
    kinds = defaultdict(list)
    for node in sorted(nodes, key=lambda node: node.name):
        kept = {key: value for key, value in sorted(node.labels.items()) if key not in dropped}
        taints = tuple(dict.fromkeys([*node.taints, *[_NOT_READY] * node.is_down]))
        key = (*kept.items(), frozenset(taints), frozenset(node.allocatable.items()))
        kinds[key].append(replace(node, labels=kept, taints=taints))
    return ((same[0], len(same)) for same in kinds.values())


def _describe(name: str, node: Node, count: int) -> Tree:
    for machine in _machines(node, count):
        with contextlib.suppress(InvalidSpec):
            short = {**machine, **_zone_and_purchase(node)}
            if set((implied := _implied(name, short, node)).taints) <= set(node.taints):
                return short | _differences(node, implied)
    plain = {"nodes": count}
    return plain | _differences(node, _implied(name, plain, node))


def _machines(node: Node, count: int) -> Iterator[Tree]:
    """Ways to name its machine, the best first."""
    found = node.labels
    if node.allocatable.get(labels.TPU_RESOURCE) and (tpu := slice_of_node(node)):
        is_whole = tpu.hosts in (1, count)
        yield slice_keys(tpu) | ({"slices": count // tpu.hosts} if is_whole else {"nodes": count})
    machine: Tree = {"nodes": count}
    if labels.MACHINE_TYPE in found:
        machine = {"machine_type": found[labels.MACHINE_TYPE], **machine}
    gpus = int(node.allocatable.get(labels.GPU_RESOURCE, 0))
    if gpus and labels.GPU_ACCELERATOR in found:
        yield machine | {"gpu": found[labels.GPU_ACCELERATOR], "gpus_per_node": gpus}
    yield machine


def slice_keys(tpu: Slice) -> Tree:
    """The `tpu` key, and `machine_type` if it is not the default, that describe a slice."""
    is_usual = tpu == Slice(tpu.generation, tpu.shape)
    return {"tpu": str(tpu)} | ({} if is_usual else {"machine_type": tpu.machine_type})


def _zone_and_purchase(node: Node) -> Tree:
    place: Tree = {"zone": node.labels.get(labels.ZONE)}
    if node.labels.get(labels.SPOT) == "true":
        place["spot"] = True
    else:
        place["reservation"] = reservation_in(node.labels)
    return {key: value for key, value in place.items() if value}


def _implied(name: str, keys: Tree, node: Node) -> Pool:
    """The pool that these keys describe, given the node's CPUs and memory."""
    return read_pools({name: Entry({**keys, "allocatable": _amounts(node, ["cpu", "memory"])})})[0]


def _differences(node: Node, implied: Pool) -> Tree:
    resources = sorted({*node.allocatable, *implied.allocatable})
    other = [r for r in resources if node.allocatable.get(r, 0) != implied.allocatable.get(r, 0)]
    differences: dict[str, Any] = {
        "allocatable": _amounts(node, ["cpu", "memory", *other]),
        "labels": {
            key: node.labels.get(key)
            for key in sorted({*node.labels, *implied.labels})
            if node.labels.get(key) != implied.labels.get(key)
        },
        "taints": [str(taint) for taint in node.taints if taint not in implied.taints],
    }
    return {key: value for key, value in differences.items() if value}


def _amounts(node: Node, resources: Sequence[str]) -> dict[str, str]:
    return {r: exact_quantity(r, node.allocatable.get(r, Fraction(0))) for r in resources}
