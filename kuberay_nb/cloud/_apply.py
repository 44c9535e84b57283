"""Apply a plan. Each step reads first, so a second run creates only what is missing."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from kuberay_nb._core.columns import columns_of, frame_of
from kuberay_nb._core.errors import Conflict, Error, NotFound
from kuberay_nb._core.manifest import dig
from kuberay_nb._kube.client import Client
from kuberay_nb._kube.gke_name import GkeName
from kuberay_nb.cloud._client import Operation, Pending, Report, state_of
from kuberay_nb.cloud._errors import QuotaExceeded, StockOut, with_advice
from kuberay_nb.cloud._gke import ClusterChange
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
    region_of,
)

if TYPE_CHECKING:
    import pandas as pd


Result = Literal[
    "created", "enabled", "already there", "deleted", "would be deleted", "left", "not there"
]

HANDED_OVER = "It goes when the last of its users tears down."
_NODES = "number of nodes"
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
            for step in steps:
                items.append(OutcomeRow(*step.key, applier.ensure(step)))
            applier.record_use()
        except Error as error:
            if made := [f"{i.kind} {i.name}" for i in items if i.result == "created"]:
                with_advice(error, f"Made before that, and still there: {', '.join(made)}.")
            raise
    progress("Applied")
    if any(isinstance(step, GkeCluster) for step in steps):  # it may exist, from an earlier plan
        reason = "It is from another plan, and bills while it has nodes."
        planned = {step.key for step in steps}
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
        can_exist = {NodePool: cluster is not None, SpillClass: is_up, ClusterFeature: False}
        for step in steps:
            if can_exist.get(type(step), True):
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

        doing = "Recording who uses what"
        if failure := self._change.follow(doing, self._change.call(doing, start)):
            raise failure

    def ensure(self, step: Step) -> Result:
        """Make a step's thing unless it is there, and raise if it has failed."""
        try:
            result = self._ensure(replace(step, maker=self._plan_id))
        except QuotaExceeded as error:
            if pool := step.pool:  # GKE's error often does not say which quota is short
                takes = f"In {region_of(pool.zone)} this pool takes {pool.quota}, and for each node"
                disk = f"{pool.disk_gib:,} GiB of {pool.disk_type}"
                with_advice(error, f"{takes} an in-use IP address and {disk}.")
            raise
        if isinstance(step, GkeCluster) and step.bucket_mounts:  # another plan may have made it
            self._ensure(ClusterFeature(target=step.target, name="bucket-mounts"))
        return result

    def _ensure(self, step: Step) -> Result:
        def read_when_idle() -> Any:
            found = self._read(step)
            if found is not None and _is_in_progress(step, found):
                raise Pending("Google is still at work on it")
            return found

        result: Result = "already there"
        if (found := self._change.call(f"Reading {step}", read_when_idle)) is None:
            is_feature, bills = isinstance(step, ClusterFeature), ", and bill" * bool(step.pool)
            api = self._in_cluster if isinstance(step, SpillClass) else self._gke
            found = self._change.create(
                f"Turning on {step.name}" if is_feature else f"Creating {step}",
                lambda: api.create(step),
                read_when_idle,
                doubt=f"The {step} may have been made{bills}. Apply again, or tear down.",
                explain=partial(_failed, step),
            )
            result = "enabled" if is_feature else "created"
        # An operation can end well and leave a pool that lacks its machines.
        if found and step.pool and state_of(found) in FAILED:
            raise _failed(step, self._gke.failure(f"create {step}", error_text(found)))
        return result

    def _read(self, step: Step) -> Any:
        """What has the step's name, or None. Raises `Conflict` if it cannot serve."""
        target = self._gke.target
        if isinstance(step, ClusterFeature):
            return step.name in features_of(self._cluster()) or None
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
            _raise_on_conflict(step, found, is_ours=step.key in made)
        return found

    def _cluster(self) -> Any:
        if (cluster := self._gke.cluster()) is None:
            target = self._gke.target
            raise NotFound(
                f"{target.project} has no GKE cluster {target.name} in {target.location}. Check "
                "the names. In Python, see cloud.clusters(), or plan without k8s= to have one "
                "made."
            )
        return cluster


def _failed(step: Step, failure: Error) -> Error:
    """Add to the failure of a creation what may bill."""
    if not step.pool:
        return failure
    if isinstance(failure, StockOut) and isinstance(step, NodePool):
        return with_advice(failure, MAY_BILL_LATER)
    again = f"Tear the failed {step.kind} down before you apply again: part of it may bill."
    return with_advice(failure, again)


def _raise_on_conflict(step: Step, found: Any, *, is_ours: bool) -> None:
    """Raise `Conflict` if `found` differs from the step, or is someone else's cluster or pool."""
    if step.pool and not is_ours:
        raise Conflict(
            f"The {step} exists, and kuberay-nb did not make it. It was not touched. Connect to "
            "the cluster and plan again, which builds on what is there. In Python, plan with "
            "k8s=."
        )
    alike: list[Step] = [step]
    if isinstance(step, NodePool):  # which has one name with and without a head's spare node
        alike += [step.essential, replace(step, max_nodes=step.essential.max_nodes + 1)]
    has = dict(_essentials(step, found))
    plans = [dict(_essentials(step, type(found)(one.body))) for one in alike]
    planned = next((one for one in plans if one.get(_NODES) == has.get(_NODES)), plans[0])
    differences = [
        f"its {what} is {has.get(what) or 'none'}, not {wanted or 'none'}"
        for what, wanted in planned.items()
        if has.get(what, "") != wanted
    ]
    if differences:
        fix = (
            "Tear it down first, or connect to it and plan again, which builds on what is there. "
            "In Python, plan with k8s=."
            if is_ours
            else "kuberay-nb did not make it, so use another name in the design."
        )
        differs = f"The {step} exists, but {'; '.join(differences)}."
        raise Conflict(f"{differs} It was not touched. {fix}")


def _essentials(step: Step, thing: Any) -> Iterator[tuple[str, object]]:
    """The settings that must match, of a step's body or of what has its name."""
    if isinstance(step, GkeCluster):
        yield "mode", "Autopilot" if thing.autopilot.enabled else "Standard"
        paths = {"network": thing.network, "subnetwork": thing.subnetwork}
        yield from ((what, _last(path)) for what, path in paths.items() if path)
    elif isinstance(step, WorkloadPolicy):
        yield "topology", thing.workload_policy.accelerator_topology
    elif isinstance(step, SpillClass):
        yield "disk type", dig(thing, "parameters", "type")
    else:
        config, placement, scaling = thing.config, thing.placement_policy, thing.autoscaling
        yield "machine type", config.machine_type
        yield "zone", ", ".join(thing.locations)
        yield "workload policy", _last(placement.policy_name)
        if placement.tpu_topology:
            yield "topology", placement.tpu_topology
        yield "capacity", provisioning_of(config)
        yield "reservation", ", ".join(config.reservation_affinity.values)
        yield "boot disk type", config.disk_type
        yield "boot disk size in GiB", config.disk_size_gb
        if gpus := [f"{g.accelerator_count} {g.accelerator_type}" for g in config.accelerators]:
            yield "GPU", ", ".join(gpus)
        yield from ((f"label {key}", value) for key, value in config.labels.items())
        scale = f"{scaling.min_node_count} to {scaling.max_node_count}"
        yield _NODES, scale if scaling.enabled else str(thing.initial_node_count)


def _last(path: str) -> str:
    return path.rpartition("/")[2]


def _is_in_progress(step: Step, found: Any) -> bool:
    if isinstance(step, WorkloadPolicy):
        return found.status in ("CREATING", "DELETING")
    return bool(step.pool) and state_of(found) in _IN_PROGRESS


def _pool_in(cluster: Any, name: str) -> Any:
    return next((pool for pool in cluster.node_pools if pool.name == name), None)
