"""The node pools that a design needs beyond those that exist, each on its smallest machine."""

from __future__ import annotations

import hashlib
import itertools
import json
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from kuberay_nb._core import labels
from kuberay_nb._core.capacity import (
    BoundPod,
    Capacity,
    Node,
    Taint,
    beside_daemons,
    pods_in,
    total,
)
from kuberay_nb._core.errors import InvalidSpec
from kuberay_nb._core.quantities import GIB
from kuberay_nb._doctor.placement.pool_capacity import fit_by_pool
from kuberay_nb._hardware.disks import DEFAULT_BOOT_DISK_BYTES, LARGEST_DISK_BYTES, boot_disk_bytes
from kuberay_nb._hardware.landing import SCRATCH
from kuberay_nb.cloud._node_requirements import GPUS_IN_RACK, NodeRequirements
from kuberay_nb.cloud._steps import NodePool

_SET_BY_GKE = re.compile(r"(^|\.)(kubernetes\.io|k8s\.io|gke\.io|cloud\.google\.com)/")
_SPOT_TAINT = Taint(labels.SPOT, "true", "NoSchedule")
_POOL_NAME = r"[a-z]([-a-z0-9]{0,38}[a-z0-9])?"

# Room for the DaemonSets and a Pod on each of 16 GPUs, in a quarter of the default's addresses.
_ACCELERATOR_MAX_PODS = 32
_MOST_IN_POOL = 1000
_MOST_NODES = 15_000


class PoolPlanner:
    """Gives each group what room there is, and then new pools for the rest."""

    def __init__(
        self,
        needs: Sequence[NodeRequirements],
        capacity: Capacity,
        taken: Iterable[str],
        *,
        from_zero: bool,
    ) -> None:
        self._needs, self._capacity, self._from_zero = needs, capacity, from_zero
        self._taken = {*taken, *capacity.pools}
        self._selected: set[str] = set()
        self._head: NodeRequirements | None = None
        self.pools: list[NodePool] = []
        self.reused: list[str] = []

    def claim(self, need: NodeRequirements) -> int:
        """Take room on the nodes that exist. Returns how many slices, or else Pods, found none."""
        want, group = need.want, need.group
        left, bound = need.units, []
        pod: dict[str, Any] = {"namespace": "", "name": group.name, "owner": group.name}
        pod.update(requests=want.per_pod, in_slice=want.is_slice)
        for pool in fit_by_pool(want, self._capacity):
            if not (left and pool.room and need.is_served_by(self._capacity.pools[pool.pool][0])):
                continue
            pods = group.hosts if want.is_slice else min(left, sum(pool.open_nodes.values()))
            left -= 1 if want.is_slice else pods
            self.reused.append(pool.pool)
            places = (node for node, room in pool.open_nodes.items() for _ in range(room))
            bound += [BoundPod(node=node, **pod) for node in itertools.islice(places, pods)]
        self._capacity = replace(self._capacity, pods=(*self._capacity.pods, *bound))
        return left

    def add(self, need: NodeRequirements, missing: int, zone: str) -> None:
        """Plan pools for the slices, or else Pods, that `claim` left over."""
        pool, pods_per_node = _node_for(need, zone)
        hosts = need.group.hosts
        later = need.replicas - need.group.replicas
        starts_empty = self._from_zero or need.provisioning == "flex-start"
        identical, spare = None, self._head_spare(need, pool)
        if need.want.is_slice:
            most, starting, size = missing * hosts, (missing - later) * hosts, hosts
        else:
            identical = self._take_identical(need, pool)
            most = math.ceil(missing / pods_per_node)
            if not (identical and labels.HEAD_GROUP in identical.groups):
                most += self._spare(need, pool, pods_per_node)
            starting = math.ceil((missing - later * hosts) / pods_per_node)
            size = GPUS_IN_RACK // pool.gpu.count if pool.gpu and pool.policy else _MOST_IN_POOL
        starting = 0 if starts_empty else max(0, starting)
        if identical:
            pool, spare = replace(pool, groups=identical.groups + pool.groups), identical.head_spare
            most, starting = most + identical.essential.max_nodes, starting + identical.min_nodes
        if most + sum(planned.max_nodes for planned in self.pools) > _MOST_NODES:
            raise need.refusal(f"a plan has at most {_MOST_NODES:,} nodes. Lower max_replicas.")
        for first in range(0, most, size):
            least = max(0, min(size, starting - first))
            nodes, room = min(size, most - first), min(size, most - first + spare)
            sized = replace(pool, min_nodes=least, max_nodes=room, head_spare=room - nodes)
            self.pools.append(replace(sized, name=self._name(need, sized)))
        if need.group.is_head:
            self._head = need

    def _take_identical(self, need: NodeRequirements, pool: NodePool) -> NodePool | None:
        """Withdraw a planned pool of the very same nodes, so that one pool serves both groups."""
        for planned in self.pools:
            is_named = labels.NODE_POOL in need.selector or planned.name in self._selected
            name = planned.name if is_named else pool.name
            one = replace(planned.essential, min_nodes=0, max_nodes=1)
            if replace(one, name=name, groups=pool.groups) == pool:
                self.pools.remove(planned)
                self._taken.remove(planned.name)
                return planned
        return None

    def _head_spare(self, need: NodeRequirements, pool: NodePool) -> int:
        """One more node, if workers could take a head's place while it waits for its disk."""
        others = self._needs if need.group.is_head and need.storage_classes else ()
        return int(any(_may_crowd_out(need, other, pool) for other in others))

    def _spare(self, need: NodeRequirements, pool: NodePool, pods_per_node: int) -> int:
        """One more node, if the head could land in this pool and crowd a worker out."""
        if self._head is None or need.tpu:
            return 0
        node, demand = pool.node(), self._head.want.demand
        room, head = beside_daemons(node.allocatable), self._head.footprint
        repels = demand.unmatched_labels(node) or demand.untolerated(node)
        if repels or not pods_in(node.allocatable, self._head.want.per_pod):
            return 0
        return int(not pods_in(room, total([head, *[need.footprint] * pods_per_node])))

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


def _may_crowd_out(head: NodeRequirements, other: NodeRequirements, pool: NodePool) -> bool:
    """Whether a group whose own nodes differ could fill the head's node before the head comes."""
    node = pool.node()
    held = other.want.demand.allows(node) and pods_in(node.allocatable, other.want.per_pod)
    if other is head or not (held and other.has_disks_on(node)):
        return False
    taken = total([head.footprint, *[other.footprint] * min(held, other.units)])
    is_full = not pods_in(beside_daemons(node.allocatable), taken)
    return is_full and other.machine_in(pool.zone).name != pool.machine_type


def _node_for(need: NodeRequirements, zone: str) -> tuple[NodePool, int]:
    """A pool of one node, and how many of the group's Pods that node holds."""
    pod = {name: amount for name, amount in need.footprint.items() if name != SCRATCH}
    pool = _pool(need, zone)
    try:
        node = pool.node()
    except InvalidSpec as error:
        raise need.refusal(str(error)) from None
    room = beside_daemons(node.allocatable)
    if lacking := [name for name, amount in pod.items() if amount > room.get(name, 0)]:
        raise need.refusal(f"no known machine has its {lacking[0]}. Make that pool yourself.")
    _require_schedulable(need, node)
    pods = min(pods_in(room, pod), need.replicas * need.group.hosts)
    return replace(pool, disk_gib=_disk_gib(need, pods)), pods


def _pool(need: NodeRequirements, zone: str) -> NodePool:
    provisioning, machine = need.provisioning, need.machine_in(zone)
    pool = NodePool(
        name=need.selected_name(labels.NODE_POOL, _POOL_NAME) or "unnamed",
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
        policy=need.policy,
        node_labels={k: v for k, v in sorted(need.selector.items()) if not _SET_BY_GKE.search(k)},
        workload_identity=need.needs_identity,
    )
    if pool.tpu or pool.gpu:
        pool = replace(pool, max_pods=_ACCELERATOR_MAX_PODS)
    # The taint keeps Pods that did not ask for Spot VMs, above all a head, off them.
    tainted = Node(name="", labels={}, taints=(_SPOT_TAINT,), allocatable={})
    if need.provisioning == "spot" and not need.want.demand.untolerated(tainted):
        return replace(pool, taints=tainted.taints)
    return pool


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
    needed = boot_disk_bytes(need.footprint.get(SCRATCH, 0) * pods)
    if needed > LARGEST_DISK_BYTES:
        raise need.refusal("no boot disk is large enough for its emptyDirs. Ask for less.")
    return needed // GIB


def _names(pool: NodePool) -> Iterator[str]:
    """Names for a pool, from a hash of its settings, so that every plan gives it the same."""
    kind = f"{pool.tpu.generation}-{pool.tpu.topology}" if pool.tpu else pool.machine_type
    digest = hashlib.sha256(json.dumps(pool.settings, sort_keys=True).encode()).hexdigest()[:5]
    return (f"ray-{kind[:24].rstrip('-')}-{digest}-{number}" for number in itertools.count(1))
