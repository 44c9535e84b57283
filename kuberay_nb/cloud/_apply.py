"""Carry out a plan. Each step looks first, so a second run makes only what is missing."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from kuberay_nb._core.columns import columns_of, frame_of
from kuberay_nb._core.errors import Conflict, Error, NotFound
from kuberay_nb._core.manifest import dig
from kuberay_nb._kube.client import Client
from kuberay_nb._kube.gke_name import GkeName
from kuberay_nb.cloud._errors import StockOut, with_advice
from kuberay_nb.cloud._gke import Gke, InClusterResources, Operation, OperationWaiter, Report
from kuberay_nb.cloud._pools import (
    FAILED,
    MAY_BILL_LATER,
    error_text,
    pool_is_ours,
    provisioning_of,
    state_of,
)
from kuberay_nb.cloud._steps import (
    OUR_DESCRIPTION,
    SYSTEM_POOL,
    ClusterFeature,
    GkeCluster,
    NodePool,
    SpillClass,
    Step,
    WorkloadPolicy,
    is_ours,
)

if TYPE_CHECKING:
    import pandas as pd

Result = Literal[
    "created", "enabled", "already there", "deleted", "would be deleted", "left", "not there"
]


class OutcomeRow(NamedTuple):
    kind: str
    name: str
    result: Result
    reason: str = ""

    def __str__(self) -> str:
        return f"{self.kind} {self.name}: {self.result}. {self.reason}".rstrip()


class Outcome:
    """What an apply or a teardown made, found, deleted or left, and why."""

    def __init__(self, items: Iterable[OutcomeRow]) -> None:
        self._items = tuple(items)

    def to_frame(self) -> pd.DataFrame:
        """One row for each thing: `kind`, `name`, `result` and `reason`."""
        return frame_of(columns_of(self._items, dict.fromkeys(OutcomeRow._fields, "string")))

    def __repr__(self) -> str:
        return "\n".join(map(str, self._items)) or "There was nothing to do."


Made = GkeCluster | NodePool | WorkloadPolicy | SpillClass


def _raise_on_conflict(step: Made, found: Any) -> None:
    """Raises `Conflict` if `found`, which may be None, differs or is someone else's hardware."""
    if found is None:
        return
    if isinstance(step, GkeCluster | NodePool) and not _is_ours(step, found):
        raise Conflict(
            f"The {step.kind} {step.name} exists, and kuberay-nb did not make it. It was not "
            "touched. Connect to the cluster and plan with k8s=, which builds on what is there."
        )
    differences = [
        f"its {what} is {has or 'none'}, not {wanted or 'none'}"
        for what, has, wanted in _compared(step, found)
        if (has or None) != (wanted or None)
    ]
    if differences:
        fix = (
            "Tear it down first, or plan with k8s=, which builds on what is there."
            if _is_ours(step, found)
            else "kuberay-nb did not make it, so use another name in the design."
        )
        raise Conflict(
            f"The {step.kind} {step.name} exists, but {'; '.join(differences)}. It was not "
            f"touched. {fix}"
        )


def _is_ours(step: Made, found: Any) -> bool:
    if isinstance(step, GkeCluster):
        return is_ours(found.resource_labels)
    if isinstance(step, NodePool):
        return pool_is_ours(found, in_our_cluster=False)
    if isinstance(step, WorkloadPolicy):
        return bool(found.description == OUR_DESCRIPTION)
    return is_ours(dig(found, "metadata", "labels", default={}))


def _compared(step: Made, found: Any) -> Iterator[tuple[str, object, object]]:
    if isinstance(step, GkeCluster):
        yield "mode", "Autopilot" if found.autopilot.enabled else "Standard", "Standard"
        for what in ("network", "subnetwork"):
            if wanted := getattr(step, what):
                yield what, _last(getattr(found, what)), _last(wanted)
    elif isinstance(step, NodePool):
        yield from _compared_pool(step, found)
    elif isinstance(step, WorkloadPolicy):
        yield "topology", found.workload_policy.accelerator_topology, step.topology
    else:
        yield "disk type", dig(found, "parameters", "type"), step.body["parameters"]["type"]


def _compared_pool(step: NodePool, found: Any) -> Iterator[tuple[str, object, object]]:
    config, placement, scaling = found.config, found.placement_policy, found.autoscaling
    yield "machine type", config.machine_type, step.machine_type
    yield "zone", ", ".join(found.locations), step.zone
    yield "workload policy", _last(placement.policy_name), step.policy
    if step.tpu and step.is_slice and not step.policy:
        yield "topology", placement.tpu_topology, step.tpu.topology
    yield "capacity", provisioning_of(config), step.provisioning
    yield "reservation", ", ".join(config.reservation_affinity.values), step.reservation
    yield "boot disk type", config.disk_type, step.disk_type
    yield "boot disk size in GiB", config.disk_size_gb, step.disk_gib
    if step.gpu:
        gpus = [f"{gpu.accelerator_count} {gpu.accelerator_type}" for gpu in config.accelerators]
        yield "GPU", ", ".join(gpus), f"{step.gpu.count} {step.gpu.type}"
    for key, value in step.node_labels.items():
        yield f"label {key}", config.labels.get(key), value
    least, most = scaling.min_node_count, scaling.max_node_count
    has = f"{least} to {most}" if scaling.enabled else f"{found.initial_node_count}"
    wanted = f"{step.min_nodes} to {step.max_nodes}" if step.autoscales else f"{step.min_nodes}"
    yield "number of nodes", has, wanted


def _last(path: str) -> str:
    return path.rpartition("/")[2]


_IN_PROGRESS = ("provisioning", "stopping")
_IF_LATE = (
    "Google carries on, and what it makes will bill. Apply again to go on waiting, or tear down."
)


def apply_steps(
    steps: Sequence[Step],
    *,
    target: GkeName,
    kube: Client | None = None,
    timeout: float | None = 3600,
    progress: Report | None = None,
) -> Outcome:
    """Raising from `progress` stops it. Without `kube`, it logs in to the cluster if it must."""
    patience = OperationWaiter(timeout=timeout, progress=progress, if_late=_IF_LATE)
    items: list[OutcomeRow] = []
    with contextlib.closing(InClusterResources(target, kube)) as inside:
        work = _Applier(Gke(target), inside, patience)
        patience.say("Looking at what is there")
        before = work.read_cluster()
        work.refuse_clashes(steps, before)
        for step in steps:
            try:
                items.append(OutcomeRow(step.kind, step.name, work.ensure(step)))
            except Error as error:
                if made := [f"{i.kind} {i.name}" for i in items if i.result == "created"]:
                    with_advice(error, f"Made before that, and still there: {', '.join(made)}.")
                raise
    patience.say("Applied")
    return Outcome([*items, *_earlier_pools(steps, before)])


def _earlier_pools(steps: Sequence[Step], cluster: Any) -> Iterator[OutcomeRow]:
    """A plan for a new cluster saw none of them, and an edited design gets pools of other names."""
    if cluster is None or not any(isinstance(step, GkeCluster) for step in steps):
        return
    planned = {SYSTEM_POOL, *(step.name for step in steps if isinstance(step, NodePool))}
    for pool in cluster.node_pools:
        if pool.name not in planned and pool_is_ours(pool, in_our_cluster=False):
            reason = "It is from another plan, and bills while it has nodes."
            yield OutcomeRow(NodePool.kind, pool.name, "left", reason)


class _Applier:
    def __init__(self, gke: Gke, inside: InClusterResources, patience: OperationWaiter) -> None:
        self._gke, self._inside, self._patience = gke, inside, patience

    def read_cluster(self) -> Any:
        return self._patience.call("Reading the cluster", self._gke.cluster)

    def refuse_clashes(self, steps: Sequence[Step], cluster: Any) -> None:
        for step in steps:
            if isinstance(step, WorkloadPolicy):
                _raise_on_conflict(
                    step, self._patience.call("Reading policies", self._finder(step))
                )
            elif cluster is None:
                continue
            elif isinstance(step, GkeCluster):
                _raise_on_conflict(step, cluster)
            elif isinstance(step, NodePool):
                _raise_on_conflict(step, _pool_in(cluster, step.name))
            elif isinstance(step, SpillClass) and state_of(cluster) not in (*_IN_PROGRESS, "error"):
                _raise_on_conflict(step, self._inside.storage_class(step.name))

    def ensure(self, step: Step) -> Result:
        if isinstance(step, ClusterFeature):
            return self._enable(step)
        if isinstance(step, SpillClass):
            self._patience.say(f"Creating {step.kind} {step.name}")
            is_new = self._inside.create_storage_class(step.body)
            _raise_on_conflict(step, self._inside.storage_class(step.name))
            return "created" if is_new else "already there"
        result = self._create(step)
        if isinstance(step, GkeCluster) and step.bucket_mounts:  # another plan may have made it
            self._enable(ClusterFeature(target=step.target, name="bucket-mounts"))
        return result

    def _create(self, step: GkeCluster | NodePool | WorkloadPolicy) -> Result:
        title = f"{step.kind} {step.name}"
        result: Result = "already there"
        found = self._settled(step)
        if found is None:
            try:
                failure = self._patience.change(f"Creating {title}", self._starter(step))
            except Conflict:  # an earlier request, whose answer was lost, got there first
                if (found := self._settled(step)) is None:
                    raise
            else:
                if failure:
                    raise self._failed(step, failure)
                # An operation can end well and leave a pool that lacks its machines.
                result = "created"
                found = self._patience.call(f"Reading {title}", self._finder(step))
        if found and not isinstance(step, WorkloadPolicy) and state_of(found) in FAILED:
            raise self._failed(step, self._gke.failure(f"create {title}", error_text(found)))
        return result

    def _settled(self, step: GkeCluster | NodePool | WorkloadPolicy) -> Any:
        def is_settled(found: Any) -> bool:
            _raise_on_conflict(step, found)
            if found is None:
                return True
            if isinstance(step, WorkloadPolicy):
                return found.status not in ("CREATING", "DELETING")
            return state_of(found) not in _IN_PROGRESS

        doing = f"Waiting for {step.kind} {step.name}, on which Google is still at work"
        return self._patience.until(doing, self._finder(step), is_settled)

    def _enable(self, step: ClusterFeature) -> Result:
        doing, is_new = f"Turning on {step.name}", False

        def start() -> Operation | None:
            nonlocal is_new
            if step.is_on(self._cluster()):
                return None
            operation, is_new = self._gke.update_cluster(step.body), True
            return operation

        if failure := self._patience.change(doing, start):
            raise failure
        return "enabled" if is_new else "already there"

    def _finder(self, step: GkeCluster | NodePool | WorkloadPolicy) -> Callable[[], Any]:
        if isinstance(step, GkeCluster):
            return self._gke.cluster
        if isinstance(step, NodePool):
            return lambda: _pool_in(self._cluster(), step.name)
        return lambda: self._gke.policy(step.name)

    def _starter(self, step: GkeCluster | NodePool | WorkloadPolicy) -> Callable[[], Operation]:
        if isinstance(step, GkeCluster):
            return lambda: self._gke.create_cluster(step.body)
        if isinstance(step, NodePool):
            return lambda: self._gke.create_pool(step.body)
        return lambda: self._gke.create_policy(step.body)

    def _cluster(self) -> Any:
        if (cluster := self._gke.cluster()) is None:
            target = self._gke.target
            raise NotFound(
                f"{target.project} has no GKE cluster {target.name} in {target.location}. See "
                "cloud.clusters(), or plan without k8s= to have one made."
            )
        return cluster

    def _failed(self, step: Step, failure: Error) -> Error:
        if isinstance(step, WorkloadPolicy):
            return failure
        if isinstance(failure, StockOut) and isinstance(step, NodePool):
            return with_advice(failure, MAY_BILL_LATER)
        again = f"Tear the failed {step.kind} down before you apply again: part of it may bill."
        return with_advice(failure, again)


def _pool_in(cluster: Any, name: str) -> Any:
    return next((pool for pool in cluster.node_pools if pool.name == name), None)
