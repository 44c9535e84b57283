"""The node pools that a design needs beyond those that exist, each on its smallest machine."""

from __future__ import annotations

import hashlib
import itertools
import json
import math
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from kuberay_nb._core import labels
from kuberay_nb._core.capacity import DAEMONS, Amounts, BoundPod, Capacity, Node, Taint, total
from kuberay_nb._core.errors import InvalidSpec
from kuberay_nb._core.quantities import GIB
from kuberay_nb._doctor.placement.pool_capacity import fit_by_pool
from kuberay_nb._hardware.disks import DEFAULT_BOOT_DISK_BYTES, LARGEST_DISK_BYTES, boot_disk_bytes
from kuberay_nb._profiles.inventory import Inventory
from kuberay_nb.cloud._node_requirements import (
    DISK,
    GPUS_IN_RACK,
    POLICY_NAME,
    RESOURCE_NAME,
    NodeRequirements,
)
from kuberay_nb.cloud._pools import LivePool
from kuberay_nb.cloud._steps import DEFAULT_MAX_PODS, NodePool

Entry = dict[str, Any]

_PROVISIONING_VALUES = {"spot": "spot", "on-demand": "standard", "reserved": "standard"}

_SET_BY_GKE = re.compile(r"(^|\.)(kubernetes\.io|k8s\.io|gke\.io|cloud\.google\.com)/")
_SPOT_TAINT = Taint(labels.SPOT, "true", "NoSchedule")
_POOL_NAME = r"[a-z]([-a-z0-9]{0,38}[a-z0-9])?"

_MOST_NODES_IN_POOL = 1000
_MOST_NODES = 15_000


class PoolPlanner:
    """Gives each group what room there is, and then new pools for the rest."""

    def __init__(self, capacity: Capacity, taken: Iterable[str], *, from_zero: bool) -> None:
        self._capacity, self._from_zero = capacity, from_zero
        self._taken = {*taken, *capacity.pools}
        self._selected: set[str] = set()
        self._head: NodeRequirements | None = None
        self.pools: list[NodePool] = []
        self.reused: list[str] = []

    def claim(self, need: NodeRequirements) -> int:
        """Take room on the nodes that exist. Returns how many slices, or else Pods, found none."""
        want, group = need.want, need.group
        left = need.units
        bound = []
        for pool in fit_by_pool(want, self._capacity):
            if not (left and pool.room and need.has_disks_on(self._capacity.pools[pool.pool][0])):
                continue
            pods = group.hosts if want.is_slice else min(left, sum(pool.open_nodes.values()))
            left -= 1 if want.is_slice else pods
            self.reused.append(pool.pool)
            places = (node for node, room in pool.open_nodes.items() for _ in range(room))
            bound += [_bound_pod(need, node) for node in itertools.islice(places, pods)]
        self._capacity = replace(self._capacity, pods=(*self._capacity.pods, *bound))
        return left

    def add(self, need: NodeRequirements, missing: int, zone: str) -> None:
        """Plan pools for the slices, or else Pods, that `claim` left over."""
        pool, pods_per_node = _node_for(need, zone)
        hosts = need.group.hosts
        later = need.replicas - need.group.replicas
        starts_empty = self._from_zero or need.provisioning == "flex-start"
        identical = None
        if need.want.is_slice:
            most, starting, size = missing * hosts, (missing - later) * hosts, hosts
        else:
            identical = self._take_identical(need, pool)
            most = math.ceil(missing / pods_per_node)
            if not (identical and labels.HEAD_GROUP in identical.groups):
                most += self._spare(need, pool, pods_per_node)
            starting = math.ceil((missing - later * hosts) / pods_per_node)
            size = (
                GPUS_IN_RACK // pool.gpu.count if pool.gpu and pool.policy else _MOST_NODES_IN_POOL
            )
        starting = 0 if starts_empty else max(0, starting)
        if identical:
            pool = replace(pool, groups=identical.groups + pool.groups)
            most, starting = most + identical.max_nodes, starting + identical.min_nodes
        if most + sum(planned.max_nodes for planned in self.pools) > _MOST_NODES:
            raise need.refusal(f"a plan has at most {_MOST_NODES:,} nodes. Lower max_replicas.")
        for first in range(0, most, size):
            least = max(0, min(size, starting - first))
            sized = replace(pool, min_nodes=least, max_nodes=min(size, most - first))
            self.pools.append(replace(sized, name=self._name(need, sized)))
        if need.group.is_head:
            self._head = need

    def _take_identical(self, need: NodeRequirements, pool: NodePool) -> NodePool | None:
        """Withdraw a planned pool of the very same nodes, so that one pool serves both groups."""
        for planned in self.pools:
            is_named = labels.NODE_POOL in need.selector or planned.name in self._selected
            name = planned.name if is_named else pool.name
            if replace(planned, name=name, groups=pool.groups, min_nodes=0, max_nodes=1) == pool:
                self.pools.remove(planned)
                self._taken.remove(planned.name)
                return planned
        return None

    def _spare(self, need: NodeRequirements, pool: NodePool, pods_per_node: int) -> int:
        """One more node, if the head could land in this pool and crowd a worker out."""
        if self._head is None or need.tpu:
            return 0
        node, demand = node_of(pool.name, entry_of(pool)), self._head.want.demand
        room, head = _beside_daemons(node), self._head.footprint
        repels = demand.unmatched_labels(node) or demand.untolerated(node)
        if repels or not _pods_on(node.allocatable, self._head.want.per_pod):
            return 0
        return int(not _pods_on(room, total([head, *[need.footprint] * pods_per_node])))

    def _name(self, need: NodeRequirements, pool: NodePool) -> str:
        if labels.NODE_POOL in need.selector:
            if pool.name in self._taken:
                raise need.refusal(
                    f"it selects the pool {pool.name!r}, which cannot hold all of its Pods. "
                    "Remove that selector, or ask for less."
                )
            name = pool.name
            self._selected.add(name)
        else:
            name = next(name for name in _names(pool) if name not in self._taken)
        self._taken.add(name)
        return name


def entry_of(pool: NodePool) -> Entry:
    """A planned pool at its full size, as an entry of an `Inventory`."""
    return _entry(pool, pool.provisioning, pool.zone, pool.max_nodes)


def live_entry(pool: LivePool) -> Entry | None:
    """An existing pool as an entry of an `Inventory`. None if it will never have nodes."""
    nodes = pool.max_nodes or pool.nodes
    if not nodes or pool.state in ("stopping", "error"):
        return None
    return _entry(pool, pool.capacity, next(iter(pool.zones), None), nodes)


def node_of(name: str, entry: Mapping[str, Any]) -> Node:
    """One Node of such an entry."""
    return Inventory({name: {**entry, "nodes": 1}})._nodes()[0]


def node_in(pool: LivePool) -> Node:
    """A Node as an existing pool makes them."""
    return node_of(pool.name, _entry(pool, pool.capacity, next(iter(pool.zones), None), 1))


def policy_for(need: NodeRequirements) -> str | None:
    """The name of the workload policy that the group needs, if it needs one."""
    if not (topology := need.policy_topology):
        return None
    kind = need.tpu.generation if need.tpu else "a4x"
    return _selected_name(need, POLICY_NAME, RESOURCE_NAME) or f"ray-{kind}-{topology}"


def _entry(pool: NodePool | LivePool, provisioning: str, zone: str | None, nodes: int) -> Entry:
    implied = {
        labels.PROVISIONING: _PROVISIONING_VALUES.get(provisioning),
        labels.FLEX_START: "true" if provisioning == "flex-start" else None,
        POLICY_NAME: pool.policy,
    }
    entry = {
        "tpu": pool.tpu and f"{pool.tpu.generation} {pool.tpu.topology}",
        "machine_type": pool.machine_type,
        "nodes": nodes,
        "zone": zone,
        "boot_disk": pool.disk_gib and f"{pool.disk_gib}Gi",
        "spot": provisioning == "spot",
        "reservation": pool.reservation,
        "labels": {**{k: v for k, v in implied.items() if v}, **pool.node_labels},
        "allocatable": pool.max_pods != DEFAULT_MAX_PODS and {"pods": pool.max_pods},
        "taints": [str(taint) for taint in pool.taints],
        "gpu": pool.gpu and pool.gpu.type,
        "gpus_per_node": pool.gpu and pool.gpu.count,
    }
    return {key: value for key, value in entry.items() if value}


def _pods_on(room: Amounts, pod: Amounts) -> int:
    return max(0, min(room.get(name, 0) // amount for name, amount in pod.items()))


def _beside_daemons(node: Node) -> Amounts:
    return {name: amount - DAEMONS.get(name, 0) for name, amount in node.allocatable.items()}


def _node_for(need: NodeRequirements, zone: str) -> tuple[NodePool, int]:
    """A pool of one node, and how many of the group's Pods that node holds."""
    pod = {name: amount for name, amount in need.footprint.items() if name != DISK}
    pool = _pool(need, zone)
    try:
        node = node_of(pool.name, entry_of(pool))
    except InvalidSpec as error:
        raise need.refusal(str(error)) from None
    room = _beside_daemons(node)
    if lacking := [name for name, amount in pod.items() if amount > room.get(name, 0)]:
        raise need.refusal(f"no known machine has its {lacking[0]}. Make that pool yourself.")
    _require_schedulable(need, node)
    pods = min(_pods_on(room, pod), need.replicas * need.group.hosts)
    return replace(pool, disk_gib=_disk_gib(need, pods)), pods


def _pool(need: NodeRequirements, zone: str) -> NodePool:
    provisioning, machine = need.provisioning, need.machine_in(zone)
    pool = NodePool(
        name=_selected_name(need, labels.NODE_POOL, _POOL_NAME) or "unnamed",
        zone=zone,
        machine_type=machine.name,
        min_nodes=0,
        max_nodes=1,
        disk_type=machine.boot_disk_type,
        disk_gib=DEFAULT_BOOT_DISK_BYTES // GIB,
        groups=(need.group.name,),
        tpu=need.tpu,
        gpu=machine.gpu,
        provisioning=provisioning,
        reservation=need.reservation,
        policy=policy_for(need),
        node_labels={k: v for k, v in sorted(need.selector.items()) if not _SET_BY_GKE.search(k)},
        workload_identity=need.mounts_buckets,
    )
    # The taint keeps Pods that did not ask for Spot VMs, above all a head, off them.
    tainted = Node(name="", labels={}, taints=(_SPOT_TAINT,), allocatable={})
    if need.provisioning == "spot" and not need.want.demand.untolerated(tainted):
        return replace(pool, taints=tainted.taints)
    return pool


def _selected_name(need: NodeRequirements, key: str, pattern: str) -> str | None:
    name = need.selector.get(key)
    if name is not None and not re.fullmatch(pattern, name):
        raise need.refusal(
            f"Google would refuse the name {name!r} that {key} selects. Use a short one of "
            "lower-case letters, digits and '-'."
        )
    return name


def _require_schedulable(need: NodeRequirements, node: Node) -> None:
    demand = need.want.demand
    if missed := demand.unmatched_labels(node):
        raise need.refusal(
            f"its nodes would not have the label {missed[0]}={demand.selector[missed[0]]}. "
            "Remove that selector, or make that pool yourself."
        )
    if not demand.meets_affinity(node):
        raise need.refusal("its nodes would not meet its node affinity. Use a node selector.")
    if taints := demand.untolerated(node):
        raise need.refusal(f"its nodes would have the taint {taints[0]}. Add a toleration.")


def _disk_gib(need: NodeRequirements, pods: int) -> int:
    needed = boot_disk_bytes(math.ceil(need.footprint.get(DISK, 0) * pods))
    if needed > LARGEST_DISK_BYTES:
        raise need.refusal("no boot disk is large enough for its emptyDirs. Ask for less.")
    return max(needed, DEFAULT_BOOT_DISK_BYTES) // GIB


def _names(pool: NodePool) -> Iterator[str]:
    """Names for a pool, from a hash of its settings, so that every plan gives it the same."""
    kind = f"{pool.tpu.generation}-{pool.tpu.topology}" if pool.tpu else pool.machine_type
    digest = hashlib.sha256(json.dumps(pool.settings, sort_keys=True).encode()).hexdigest()[:5]
    return (f"ray-{kind[:24].rstrip('-')}-{digest}-{number}" for number in itertools.count(1))


def _bound_pod(need: NodeRequirements, node: str) -> BoundPod:
    return BoundPod(
        namespace="",
        name=need.group.name,
        node=node,
        owner=need.group.name,
        requests=need.want.per_pod,
        in_slice=need.want.is_slice,
    )
