"""Apply a plan. Each step reads first, so a second run creates only what is missing."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from kuberay_nb._core.columns import columns_of, frame_of
from kuberay_nb._core.errors import Conflict, Error, NotFound
from kuberay_nb._core.manifest import dig
from kuberay_nb._kube.client import Client
from kuberay_nb._kube.gke_name import GkeName
from kuberay_nb.cloud._client import Pending, Report, state_of
from kuberay_nb.cloud._errors import StockOut, with_advice
from kuberay_nb.cloud._gke import Gke, InClusterResources, Operation, OperationWaiter
from kuberay_nb.cloud._pools import (
    FAILED,
    MAY_BILL_LATER,
    error_text,
    pool_is_ours,
    provisioning_of,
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

_Created = GkeCluster | NodePool | WorkloadPolicy | SpillClass

_IN_PROGRESS = ("provisioning", "stopping")
_IF_LATE = (
    "Google carries on, and what it makes will bill. Apply again to go on waiting, or tear down."
)


class OutcomeRow(NamedTuple):
    """What became of one cluster, pool, policy, feature or storage class."""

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


def apply_steps(
    steps: Sequence[Step],
    *,
    target: GkeName,
    kube: Client | None = None,
    timeout: float | None = 3600,
    progress: Report | None = None,
) -> Outcome:
    """Create or enable each step in order. Raising from `progress` stops it.

    Without `kube`, it logs in to the cluster if a step needs that.
    """
    waiter = OperationWaiter(timeout=timeout, progress=progress, if_late=_IF_LATE)
    items: list[OutcomeRow] = []
    with contextlib.closing(InClusterResources(target, kube)) as in_cluster:
        gke = Gke(target)
        applier = _Applier(gke, in_cluster, waiter)
        waiter.report("Reading what exists")
        before = waiter.call("Reading the cluster", gke.cluster)
        applier.check_conflicts(steps, before)
        for step in steps:
            try:
                items.append(OutcomeRow(step.kind, step.name, applier.ensure(step)))
            except Error as error:
                if made := [f"{i.kind} {i.name}" for i in items if i.result == "created"]:
                    with_advice(error, f"Made before that, and still there: {', '.join(made)}.")
                raise
    waiter.report("Applied")
    return Outcome([*items, *_earlier_pools(steps, before)])


class _Applier:
    def __init__(self, gke: Gke, in_cluster: InClusterResources, waiter: OperationWaiter) -> None:
        self._gke, self._in_cluster, self._waiter = gke, in_cluster, waiter

    def check_conflicts(self, steps: Sequence[Step], cluster: Any) -> None:
        """Raise `Conflict` before anything is made, if a name is taken by something else."""
        for step in steps:
            if isinstance(step, WorkloadPolicy):
                _raise_on_conflict(
                    step, self._waiter.call("Reading policies", partial(self._read, step))
                )
            elif cluster is None:
                continue
            elif isinstance(step, GkeCluster):
                _raise_on_conflict(step, cluster)
            elif isinstance(step, NodePool):
                _raise_on_conflict(step, _pool_in(cluster, step.name))
            elif isinstance(step, SpillClass) and state_of(cluster) not in (*_IN_PROGRESS, "error"):
                _raise_on_conflict(step, self._in_cluster.storage_class(step.name))

    def ensure(self, step: Step) -> Result:
        if isinstance(step, ClusterFeature):
            return self._enable(step)
        if isinstance(step, SpillClass):
            self._waiter.report(f"Creating {step.kind} {step.name}")
            is_new = self._in_cluster.create_storage_class(step.body)
            _raise_on_conflict(step, self._in_cluster.storage_class(step.name))
            return "created" if is_new else "already there"
        result = self._create(step)
        if isinstance(step, GkeCluster) and step.bucket_mounts:  # another plan may have made it
            self._enable(ClusterFeature(target=step.target, name="bucket-mounts"))
        return result

    def _create(self, step: GkeCluster | NodePool | WorkloadPolicy) -> Result:
        title = f"{step.kind} {step.name}"
        result: Result = "already there"
        found = self._read_when_idle(step)
        if found is None:
            try:
                failure = self._waiter.change(f"Creating {title}", partial(self._start, step))
            except Conflict:  # an earlier request, whose answer was lost, got there first
                if (found := self._read_when_idle(step)) is None:
                    raise
            else:
                if failure:
                    raise self._failed(step, failure)
                # An operation can end well and leave a pool that lacks its machines.
                result = "created"
                found = self._waiter.call(f"Reading {title}", partial(self._read, step))
        if found and not isinstance(step, WorkloadPolicy) and state_of(found) in FAILED:
            raise self._failed(step, self._gke.failure(f"create {title}", error_text(found)))
        return result

    def _read_when_idle(self, step: GkeCluster | NodePool | WorkloadPolicy) -> Any:
        """Read it once Google is neither creating nor deleting it. None if it does not exist."""

        def read() -> Any:
            found = self._read(step)
            _raise_on_conflict(step, found)
            if found is not None and _is_in_progress(step, found):
                raise Pending
            return found

        doing = f"Waiting for {step.kind} {step.name}, on which Google is still at work"
        return self._waiter.call(doing, read)

    def _enable(self, step: ClusterFeature) -> Result:
        doing, is_new = f"Turning on {step.name}", False

        def start() -> Operation | None:
            nonlocal is_new
            if step.is_on(self._cluster()):
                return None
            operation, is_new = self._gke.update_cluster(step.body), True
            return operation

        if failure := self._waiter.change(doing, start):
            raise failure
        return "enabled" if is_new else "already there"

    def _read(self, step: GkeCluster | NodePool | WorkloadPolicy) -> Any:
        if isinstance(step, GkeCluster):
            return self._gke.cluster()
        if isinstance(step, NodePool):
            return _pool_in(self._cluster(), step.name)
        return self._gke.policy(step.name)

    def _start(self, step: GkeCluster | NodePool | WorkloadPolicy) -> Operation:
        if isinstance(step, GkeCluster):
            return self._gke.create_cluster(step.body)
        if isinstance(step, NodePool):
            return self._gke.create_pool(step.body)
        return self._gke.create_policy(step.body)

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


def _raise_on_conflict(step: _Created, found: Any) -> None:
    """Raise `Conflict` if `found` differs from the step, or is someone else's cluster or pool."""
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


def _is_ours(step: _Created, found: Any) -> bool:
    if isinstance(step, GkeCluster):
        return is_ours(found.resource_labels)
    if isinstance(step, NodePool):
        return pool_is_ours(found, in_our_cluster=False)
    if isinstance(step, WorkloadPolicy):
        return bool(found.description == OUR_DESCRIPTION)
    return is_ours(dig(found, "metadata", "labels", default={}))


def _compared(step: _Created, found: Any) -> Iterator[tuple[str, object, object]]:
    """Each setting that must match: its name, its value and the planned value."""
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


def _earlier_pools(steps: Sequence[Step], cluster: Any) -> Iterator[OutcomeRow]:
    """Our pools that an earlier plan made, and that this plan for a new cluster does not name."""
    if cluster is None or not any(isinstance(step, GkeCluster) for step in steps):
        return
    planned = {SYSTEM_POOL, *(step.name for step in steps if isinstance(step, NodePool))}
    for pool in cluster.node_pools:
        if pool.name not in planned and pool_is_ours(pool, in_our_cluster=False):
            reason = "It is from another plan, and bills while it has nodes."
            yield OutcomeRow(NodePool.kind, pool.name, "left", reason)


def _is_in_progress(step: Step, found: Any) -> bool:
    if isinstance(step, WorkloadPolicy):
        return found.status in ("CREATING", "DELETING")
    return state_of(found) in _IN_PROGRESS


def _pool_in(cluster: Any, name: str) -> Any:
    return next((pool for pool in cluster.node_pools if pool.name == name), None)
