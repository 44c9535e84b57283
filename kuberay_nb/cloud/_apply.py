"""Apply a plan. Each step reads first, so a second run creates only what is missing."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from kuberay_nb._core.columns import columns_of, frame_of
from kuberay_nb._core.errors import Conflict, Error, NotFound, Unreachable, WaitTimeout
from kuberay_nb._core.manifest import dig
from kuberay_nb._kube.client import Client
from kuberay_nb._kube.gke_name import GkeName
from kuberay_nb.cloud._client import Pending, Report, on_interrupt, state_of
from kuberay_nb.cloud._errors import QuotaExceeded, StockOut, with_advice
from kuberay_nb.cloud._gke import ClusterChange, Operation
from kuberay_nb.cloud._network import Headroom
from kuberay_nb.cloud._ownership import PlanIdentity, Usage, made_in
from kuberay_nb.cloud._pools import FAILED, MAY_BILL_LATER, error_text, provisioning_of
from kuberay_nb.cloud._steps import (
    ClusterFeature,
    GkeCluster,
    NodePool,
    SpillClass,
    Step,
    WorkloadPolicy,
    features_of,
    made_by,
    pool_of,
    region_of,
)

if TYPE_CHECKING:
    import pandas as pd


Result = Literal[
    "created", "enabled", "already there", "deleted", "would be deleted", "left", "not there"
]

_InGoogle = GkeCluster | NodePool | WorkloadPolicy

HANDED_OVER = "It goes when the last of its users tears down."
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

    @property
    def goes(self) -> bool:
        return self.result == "would be deleted"

    @property
    def is_handed_over(self) -> bool:
        """Whether a teardown gives it up, and leaves it to the other plans that use it."""
        return self.reason.endswith(HANDED_OVER)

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
    plan: PlanIdentity,
    kube: Client | None,
    timeout: float | None,
    progress: Report,
) -> Outcome:
    """Create or enable each step in order."""
    items: list[OutcomeRow] = []
    with ClusterChange(target, kube, timeout, progress, _IF_LATE) as change:
        applier = _Applier(change, plan)
        before = change.call("Reading the cluster", change.gke.cluster)
        change.call("Checking names", partial(applier.check_conflicts, steps, before))
        # Before the steps, so that no teardown takes what they skip; after, for what came since.
        applier.record_use()
        try:
            with on_interrupt(progress, _IF_LATE):
                for step in steps:
                    items.append(OutcomeRow(step.kind, step.name, applier.ensure(step)))
                applier.record_use()
        except Error as error:
            if made := [f"{i.kind} {i.name}" for i in items if i.result == "created"]:
                with_advice(error, f"Made before that, and still there: {', '.join(made)}.")
            raise
    progress("Applied")
    if any(isinstance(step, GkeCluster) for step in steps):  # it may exist, from an earlier plan
        reason = "It is from another plan, and bills while it has nodes."
        planned = {(step.kind, step.name) for step in steps}
        earlier = [key for key in made_in(target, before) if key not in planned]
        items += [OutcomeRow(*key, "left", reason) for key in earlier]
    return Outcome(items)


class _Applier:
    def __init__(self, change: ClusterChange, plan: PlanIdentity) -> None:
        self._change, self._gke, self._in_cluster = change, change.gke, change.in_cluster
        self._plan_id, self._needs = plan.id_for(change.users[0]), plan.needs

    def check_conflicts(self, steps: Sequence[Step], cluster: Any) -> None:
        """Raise before anything is made, if a name is taken or the cluster lacks the room."""
        is_up = cluster is not None and state_of(cluster) not in (*_IN_PROGRESS, "error")
        for step in steps:
            can_exist = {NodePool: cluster is not None, SpillClass: is_up}.get(type(step), True)
            if can_exist and not isinstance(step, ClusterFeature):
                self._read(step)
        if cluster is not None:  # it may have been made for a smaller design
            pools = [step for step in steps if isinstance(step, NodePool)]
            Headroom.of(cluster).require([p for p in pools if not _pool_in(cluster, p.name)])

    def record_use(self) -> None:
        """Record this plan as a user of what it needs and another plan made."""

        def start() -> Operation | None:
            if (cluster := self._gke.cluster()) is None or state_of(cluster) == "stopping":
                return None
            kinds, policies, classes = {kind for kind, _ in self._needs}, [], {}
            with contextlib.suppress(Error):  # they are free, and an apply makes them again
                policies = self._gke.policies() if WorkloadPolicy.kind in kinds else []
                classes = self._in_cluster.storage_classes() if SpillClass.kind in kinds else {}
            usage = Usage(cluster)
            for thing in made_in(self._gke.target, cluster, policies, classes.values()).values():
                if thing.key in self._needs or thing.kind == GkeCluster.kind:
                    usage.join(self._plan_id, thing)
            labels = usage.changed_labels()
            return None if labels is None else self._gke.set_labels(cluster, labels)

        self._carry_out("Recording who uses what", start)

    def ensure(self, step: Step) -> Result:
        step = made_by(step, self._plan_id)
        if isinstance(step, ClusterFeature):
            return self._enable(step)
        if isinstance(step, SpillClass):
            self._change.report(doing := f"Creating {step.kind} {step.name}")
            create = partial(self._in_cluster.create_storage_class, step.body)
            is_new = self._change.call(doing, create)
            self._change.call(doing, partial(self._read, step))
            return "created" if is_new else "already there"
        try:
            result = self._create(step)
        except QuotaExceeded as error:
            if pool := pool_of(step):  # GKE's error often does not say which quota is short
                takes = f"In {region_of(pool.zone)} this pool takes {pool.quota}, and for each node"
                disk = f"{pool.disk_gib:,} GiB of {pool.disk_type}"
                with_advice(error, f"{takes} an in-use IP address and {disk}.")
            raise
        if isinstance(step, GkeCluster) and step.bucket_mounts:  # another plan may have made it
            self._enable(ClusterFeature(target=step.target, name="bucket-mounts"))
        return result

    def _create(self, step: _InGoogle) -> Result:
        title = f"{step.kind} {step.name}"
        result: Result = "already there"
        found = self._read_when_idle(step)
        if found is None:
            self._change.report(doing := f"Creating {title}")
            try:
                operation = self._change.call(doing, partial(self._gke.create, step))
            except WaitTimeout:
                raise
            except Error as error:
                found = self._find_after(error, step)
            else:
                if failure := self._change.follow(doing, operation):
                    raise _failed(step, failure)
                # An operation can end well and leave a pool that lacks its machines.
                found = self._find_after(None, step)
            result = "created"
        if found and not isinstance(step, WorkloadPolicy) and state_of(found) in FAILED:
            raise _failed(step, self._gke.failure(f"create {title}", error_text(found)))
        return result

    def _find_after(self, error: Error | None, step: _InGoogle) -> Any:
        """Read it after a request. A refusal may answer a retry, when the first try had arrived."""
        what = f"{step.kind} {step.name}"
        doubt = f"The {what} may have been made, and bill. Apply again, or tear down."
        try:
            found = self._read_when_idle(step)
        except (Conflict, WaitTimeout):
            raise
        except Error as unread:
            raise with_advice(error or unread, doubt) from None
        if error and found is None:
            raise with_advice(error, doubt) if isinstance(error, Unreachable) else error
        return found

    def _read_when_idle(self, step: _InGoogle) -> Any:
        """Read it once Google is neither creating nor deleting it. None if it does not exist."""

        def read() -> Any:
            found = self._read(step)
            if found is not None and _is_in_progress(step, found):
                raise Pending
            return found

        doing = f"Waiting for {step.kind} {step.name}, on which Google is still at work"
        return self._change.call(doing, read)

    def _enable(self, step: ClusterFeature) -> Result:
        def start() -> Operation | None:
            return None if step.name in features_of(self._cluster()) else self._gke.enable(step)

        return "enabled" if self._carry_out(f"Turning on {step.name}", start) else "already there"

    def _carry_out(self, doing: str, start: Callable[[], Operation | None]) -> bool:
        """Start an operation and wait for it. Returns False if `start` found none needed."""
        operation = self._change.call(doing, start)
        if operation and (failure := self._change.follow(doing, operation)):
            raise failure
        return operation is not None

    def _read(self, step: _InGoogle | SpillClass) -> Any:
        """What has the step's name, or None. Raises `Conflict` if it cannot serve."""
        target = self._gke.target
        if isinstance(step, WorkloadPolicy):
            found = self._gke.policy(step.name)
            made = made_in(target, None, policies=filter(None, [found]))
        elif isinstance(step, SpillClass):
            found = self._in_cluster.storage_classes().get(step.name)
            made = made_in(target, None, classes=filter(None, [found]))
        else:
            cluster = self._gke.cluster() if isinstance(step, GkeCluster) else self._cluster()
            found = cluster if isinstance(step, GkeCluster) else _pool_in(cluster, step.name)
            made = made_in(target, cluster)
        if found is not None:
            _raise_on_conflict(step, found, is_ours=(step.kind, step.name) in made)
        return found

    def _cluster(self) -> Any:
        if (cluster := self._gke.cluster()) is None:
            target = self._gke.target
            raise NotFound(
                f"{target.project} has no GKE cluster {target.name} in {target.location}. See "
                "cloud.clusters(), or plan without k8s= to have one made."
            )
        return cluster


def _failed(step: _InGoogle, failure: Error) -> Error:
    """Add to the failure of a creation what may bill."""
    if isinstance(step, WorkloadPolicy):
        return failure
    if isinstance(failure, StockOut) and isinstance(step, NodePool):
        return with_advice(failure, MAY_BILL_LATER)
    again = f"Tear the failed {step.kind} down before you apply again: part of it may bill."
    return with_advice(failure, again)


def _raise_on_conflict(step: _InGoogle | SpillClass, found: Any, *, is_ours: bool) -> None:
    """Raise `Conflict` if `found` differs from the step, or is someone else's cluster or pool."""
    if isinstance(step, GkeCluster | NodePool) and not is_ours:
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
            if is_ours
            else "kuberay-nb did not make it, so use another name in the design."
        )
        raise Conflict(
            f"The {step.kind} {step.name} exists, but {'; '.join(differences)}. It was not "
            f"touched. {fix}"
        )


def _compared(step: _InGoogle | SpillClass, found: Any) -> Iterator[tuple[str, object, object]]:
    """Each setting that must match: its name, its value and the planned value."""
    if isinstance(step, GkeCluster):
        yield "mode", "Autopilot" if found.autopilot.enabled else "Standard", "Standard"
        for what in ("network", "subnetwork"):
            if wanted := step.network.body.get(what):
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


def _is_in_progress(step: Step, found: Any) -> bool:
    if isinstance(step, WorkloadPolicy):
        return found.status in ("CREATING", "DELETING")
    return state_of(found) in _IN_PROGRESS


def _pool_in(cluster: Any, name: str) -> Any:
    return next((pool for pool in cluster.node_pools if pool.name == name), None)
