"""Read a GKE cluster and its node pools, with their sizes, ages and prices."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal

from kuberay_nb._core.capacity import Taint
from kuberay_nb._core.columns import TIME, columns_of, frame_of
from kuberay_nb._core.errors import Error, InvalidSpec, NotFound
from kuberay_nb._core.timing import parse_time
from kuberay_nb._core.wording import counted
from kuberay_nb._hardware.machines import GPU, Provisioning
from kuberay_nb._hardware.prices import Prices, money, prices_or_list
from kuberay_nb._hardware.slices import Slice, legal_slices
from kuberay_nb._hardware.tpus import MACHINES
from kuberay_nb.cloud._client import state_of
from kuberay_nb.cloud._errors import Problem, problem_of
from kuberay_nb.cloud._gke import Gke, conditions_text
from kuberay_nb.cloud._names import checked_target
from kuberay_nb.cloud._network import Headroom
from kuberay_nb.cloud._ownership import pool_is_ours
from kuberay_nb.cloud._steps import PoolNodes, features_of

if TYPE_CHECKING:
    import pandas as pd


# GKE leaves a pool that did not get its machines in either state.
FAILED = ("error", "running_with_error")
MAY_BILL_LATER = (
    "The pool may stay queued, and start billing by itself when Google finds the machines. Tear it "
    "down to cancel the request."
)
_PROBLEMS = {"quota": "Out of quota", "stockout": "The zone is out of stock", "other": "GKE says"}

CLUSTER_FEE = 0.10
"""What GKE charges for an hour of any cluster."""

_EFFECTS = {"NO_SCHEDULE": "NoSchedule", "NO_EXECUTE": "NoExecute"}
_COLUMNS = {
    **dict.fromkeys(("name", "state", "machine_type", "tpu", "zones", "capacity"), "string"),
    **dict.fromkeys(("nodes", "max_nodes"), "Int64"),
    "created": TIME,
    **dict.fromkeys(("price_per_hour", "full_price_per_hour"), "Float64"),
    **dict.fromkeys(("billing", "problem", "message"), "string"),
    "ours": "bool",
}


@dataclass(frozen=True, kw_only=True)
class LivePool(PoolNodes):
    """A node pool that exists, as GKE and Compute Engine report it. `zone` is its first."""

    state: str
    zones: tuple[str, ...]
    nodes: int | None
    """How many its instance groups ask for now."""
    running: int | None
    max_nodes: int | None
    """None without the autoscaler."""
    created: float | None
    ours: bool
    problem: Problem | None
    message: str
    prices: Prices

    @property
    def capacity(self) -> str:
        return self.provisioning

    @property
    def price_per_hour(self) -> float | None:
        return self.price_of(self.running, self.prices)

    @property
    def full_price_per_hour(self) -> float | None:
        return self.price_of(self.nodes if self.max_nodes is None else self.max_nodes, self.prices)

    @property
    def billing(self) -> Literal["now", "later", "idle", "unknown"]:
        """`later`: queued, and may start by itself. `idle`: no nodes until a Pod asks for one."""
        if self.running:
            return "now"
        # An instance group goes on trying for the machines that it lacks.
        if self.state != "stopping" and (self.nodes or self.problem == "stockout"):
            return "later"
        return "unknown" if self.nodes is None else "idle"

    def entries(self, nodes: int) -> Any:
        """So many nodes, shared among its zones, as an `Inventory` takes a pool."""
        zones = self.zones[:nodes] or (self.zone,)
        shares = [(zone, len(range(at, nodes, len(zones)))) for at, zone in enumerate(zones)]
        parts = [replace(self, zone=zone).entry(share) for zone, share in shares]
        return parts if parts[1:] else parts[0]

    def __str__(self) -> str:
        size = "" if self.nodes is None else f", {counted(self.nodes, 'node')}"
        price = f", {money(self.price_per_hour)} an hour" if self.price_per_hour else ""
        what = self.tpu or self.machine_type
        parts = [f"{self.name} ({what}): {self.state.replace('_', ' ')}{size}{price}."]
        if self.problem:
            parts.append(f"{_PROBLEMS[self.problem]}: {self.message.rstrip('.')}.")
        if self.billing == "later":
            parts.append(MAY_BILL_LATER)
        return " ".join(parts)


@dataclass(frozen=True, kw_only=True)
class LiveCluster:
    """A GKE cluster that exists, with its node pools."""

    autopilot: bool
    features: set[str]
    pools: tuple[LivePool, ...]
    headroom: Headroom


def pools(
    *, project: str, gke_cluster: str, location: str, prices: Prices | None = None
) -> pd.DataFrame:
    """Every node pool of a GKE cluster, with its state, age and price, and whether it is ours."""
    import pandas as pd

    cluster = read_cluster(project, location, gke_cluster, prices=prices)
    if cluster is None:
        raise NotFound(
            f"{project} has no GKE cluster {gke_cluster} in {location}. In Python, "
            "cloud.clusters() lists those that exist."
        )
    columns = columns_of(cluster.pools, _COLUMNS)
    columns["tpu"] = [pool.tpu and str(pool.tpu) for pool in cluster.pools], "string"
    columns["zones"] = [", ".join(pool.zones) for pool in cluster.pools], "string"
    frame = frame_of(columns)
    age = pd.Timestamp(int(time.time()), unit="s", tz="UTC") - frame["created"]
    frame.insert(list(frame.columns).index("created") + 1, "age", age)
    return frame


def read_cluster(
    project: str, location: str, name: str, *, prices: Prices | None = None
) -> LiveCluster | None:
    """Read a GKE cluster and its pools. None if there is no such cluster."""
    prices = prices_or_list(prices)
    gke = Gke(checked_target(project, location, name))
    found = gke.cluster()
    return None if found is None else describe_cluster(gke, found, prices)


def describe_cluster(gke: Gke, cluster: Any, prices: Prices) -> LiveCluster:
    """Describe a `container_v1.Cluster`. Sizes that cannot be read are None, with the reason."""
    unread = ""
    # Autopilot's machines are hidden from Compute Engine, and it bills by Pod.
    found = [] if cluster.autopilot.enabled else list(cluster.node_pools)
    try:
        groups = gke.instance_groups([url for pool in found for url in pool.instance_group_urls])
    except Error as error:
        groups, unread = {}, f"Its size was not read. {error}"
    topologies = {}
    for policy in {pool.placement_policy.policy_name for pool in found} - {""}:
        with contextlib.suppress(Error):
            if read := gke.policy(policy):
                topologies[policy] = read.workload_policy.accelerator_topology
    listed = (_pool(pool, cluster, groups, topologies, prices) for pool in found)
    return LiveCluster(
        autopilot=cluster.autopilot.enabled,
        features=features_of(cluster),
        pools=tuple(replace(pool, message=f"{pool.message} {unread}".strip()) for pool in listed),
        headroom=Headroom.of(cluster),
    )


def error_text(found: Any) -> str:
    """What GKE says is wrong with a cluster or a pool."""
    failed = state_of(found) in (*FAILED, "degraded")
    return conditions_text(found.conditions) or (found.status_message if failed else "")


def provisioning_of(config: Any) -> Provisioning:
    """How the nodes of a `container_v1.NodeConfig` are bought."""
    if config.spot or config.preemptible:
        return "spot"
    if config.flex_start:
        return "flex-start"
    return "reserved" if config.reservation_affinity.values else "on-demand"


def _pool(
    pool: Any,
    cluster: Any,
    groups: Mapping[str, Any],
    topologies: Mapping[str, str],
    prices: Prices,
) -> LivePool:
    """Describe a pool, given instance groups by URL, and workload policies' topologies by name."""
    config, placement, scaling = pool.config, pool.placement_policy, pool.autoscaling
    topology = placement.tpu_topology or topologies.get(placement.policy_name) or None
    most = scaling.total_max_node_count or scaling.max_node_count * (len(pool.locations) or 1)
    gpus = (gpu for gpu in config.accelerators if gpu.accelerator_count)
    nodes, running, created = _totals([groups.get(url) for url in pool.instance_group_urls])
    message = error_text(pool)
    return LivePool(
        name=pool.name,
        state=state_of(pool),
        zone=next(iter(pool.locations), ""),
        zones=tuple(pool.locations),
        machine_type=config.machine_type,
        disk_type=config.disk_type or "pd-balanced",
        disk_gib=config.disk_size_gb or 100,
        tpu=None if placement.policy_name and not topology else _tpu(config.machine_type, topology),
        gpu=next((GPU(gpu.accelerator_type, gpu.accelerator_count) for gpu in gpus), None),
        provisioning=provisioning_of(config),
        reservation=next(iter(config.reservation_affinity.values), None),
        policy=placement.policy_name or None,
        node_labels=dict(config.labels),
        taints=tuple(
            Taint(taint.key, taint.value, effect)
            for taint in config.taints
            if (effect := _EFFECTS.get(getattr(taint.effect, "name", "")))
        ),
        max_pods=pool.max_pods_constraint.max_pods_per_node or PoolNodes.max_pods,
        workload_identity=getattr(config.workload_metadata_config.mode, "name", "")
        == "GKE_METADATA",
        nodes=nodes,
        running=running,
        max_nodes=most if scaling.enabled else None,
        created=created,
        ours=pool_is_ours(pool, cluster),
        problem=problem_of(message) if message else None,
        message=message,
        prices=prices,
    )


def _totals(groups: Sequence[Any]) -> tuple[int | None, int | None, float | None]:
    """How many nodes some instance groups want and have, and since when. None if one is unread."""
    if not groups or any(group is None for group in groups):
        return None, None, None
    wanted = sum(group.target_size for group in groups)
    actions = [group.current_actions for group in groups]
    unmade = sum(action.creating + action.creating_without_retries for action in actions)
    dates = (parse_time(date).timestamp() for group in groups if (date := group.creation_timestamp))
    return wanted, max(wanted - unmade, 0), min(dates, default=None)


def _tpu(machine_type: str, topology: str | None) -> Slice | None:
    if (machine := MACHINES.get(machine_type)) is None:
        return None
    whole_host = (s.topology for s in legal_slices(machine.generation) if s.chips == machine.chips)
    try:
        shape = topology or next(whole_host, "")
        return Slice(machine.generation, shape, machine_type=machine_type)
    except InvalidSpec:
        return None
