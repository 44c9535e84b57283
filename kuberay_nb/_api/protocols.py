"""What widgets need of the handles beyond their public names.

Widgets read no private attribute. They depend on the protocols and adapters here, so a handle's
insides can change without them, and the handles gain no public name.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, NamedTuple, Protocol, runtime_checkable

from kuberay_nb._actions.edit import Change, ClusterPlan, design_of, owner_of
from kuberay_nb._actions.preflight import Preflight, preflight
from kuberay_nb._actions.resize import with_stores
from kuberay_nb._actions.scale import plan_removal, plan_restart, plan_scale, plan_suspension
from kuberay_nb._actions.wait import Obstacles
from kuberay_nb._api.cluster import Cluster
from kuberay_nb._api.connection import Connection
from kuberay_nb._api.interactive import DashboardLink
from kuberay_nb._api.job import Job
from kuberay_nb._api.recording import Recording
from kuberay_nb._api.service import Service
from kuberay_nb._api.submission import Submission
from kuberay_nb._core.capacity import Capacity
from kuberay_nb._core.errors import Conflict, Error, Forbidden, InvalidSpec, NotFound
from kuberay_nb._core.findings import Finding
from kuberay_nb._core.manifest import dig
from kuberay_nb._core.records import State
from kuberay_nb._doctor.kueue.forecast import forecast
from kuberay_nb._doctor.placement.place import place
from kuberay_nb._doctor.resource import Resource
from kuberay_nb._hardware.disks import StorageClass
from kuberay_nb._hardware.prices import Prices, prices_or_list
from kuberay_nb._hardware.slices import Slice
from kuberay_nb._kube.capacity import read_capacity
from kuberay_nb._kube.client import Object
from kuberay_nb._kube.resource_ref import ResourceRef
from kuberay_nb._monitor.listing import Listed, list_resources
from kuberay_nb._monitor.queues import read_queues
from kuberay_nb._profiles.inventory import Inventory
from kuberay_nb._ray.jobs import Submitted, list_submissions
from kuberay_nb._ray.serve import Call, RequestRun
from kuberay_nb._ray.spill import read_spill
from kuberay_nb._sizing.cost import Cost, cost_of
from kuberay_nb._sizing.spill_owners import Spilling, Store
from kuberay_nb._spec.cluster import ClusterSpec
from kuberay_nb._spec.job import JobSpec
from kuberay_nb._spec.job_status import job_status, queue_of
from kuberay_nb._spec.kinds import Spec
from kuberay_nb._spec.layout import groups_of
from kuberay_nb._spec.service_status import service_status
from kuberay_nb._views.capacity import capacity_figure
from kuberay_nb._views.findings import widget_advice
from kuberay_nb._views.markup import Markup
from kuberay_nb._views.preflight import pools_table
from kuberay_nb._views.workloads import job_panel, service_panel

if TYPE_CHECKING:
    from kuberay_nb.cloud._apply import Outcome, OutcomeRow
    from kuberay_nb.cloud._plan import Plan


@runtime_checkable
class StateSource(Protocol):
    """A running cluster, as a dashboard follows it."""

    @property
    def state(self) -> State:
        """The latest state. Sends no request."""

    @property
    def controls(self) -> ClusterControls:
        """The ways to change the cluster."""

    def subscribe(self, callback: Callable[[State], None]) -> Callable[[], None]:
        """Call `callback` with each new state, on another thread. Returns the way to stop."""

    def logs(self, pod: str, *, container: str | None, previous: bool, tail: int) -> str:
        """A Pod's log, as from `Cluster.logs`."""


@runtime_checkable
class NodeSource(Protocol):
    """What a Kubernetes cluster's nodes offer, as the designers mark it."""

    def slices_with_nodes(self) -> Mapping[Slice, int]:
        """How many slices of each shape there are nodes for."""

    def storage_classes(self) -> tuple[StorageClass, ...]:
        """The cluster's storage classes."""


def node_source(k8s: object) -> NodeSource | None:
    """Check a widget's `k8s=` argument, and return it as a `NodeSource`."""
    if isinstance(k8s, Connection):
        return ConnectionAdapter(k8s)
    if k8s is None or isinstance(k8s, NodeSource):
        return k8s
    raise InvalidSpec(f"k8s must be what kn.connect() returns, not a {type(k8s).__name__}.")


class ClusterAdapter:
    """A `Cluster` as a `StateSource`."""

    def __init__(self, cluster: Cluster) -> None:
        self._monitor = cluster._monitor
        self.controls = ClusterControls(cluster)
        self.subscribe, self.logs = cluster._monitor.subscribe, cluster.logs

    @property
    def state(self) -> State:
        return self._monitor.state


class Fit(NamedTuple):
    """Whether the nodes have room for a cluster after an edit, and why. None is unknown."""

    fits: bool | None
    reason: str


class Proposal:
    """A planned edit of a cluster, to show and then make. It is false if it changes nothing."""

    def __init__(self, cluster: Cluster, change: Change) -> None:
        self._cluster, self._change = cluster, change
        self.title, self.figure = change._title, change._html(widget_advice)
        self.evicts: bool = change._plan.evicts
        self.fit = _fit(cluster._ref, change._plan)
        """None if the edit asks for no more room."""

    def __bool__(self) -> bool:
        return bool(self._change)

    @property
    def optional_restarts(self) -> int:
        """How many Pods keep their old settings unless they are restarted."""
        plan = self._change._plan
        return len(plan.to_delete(restart=True).keys() - plan.to_delete(restart=False).keys())

    def apply(self, *, restart: bool, allow_eviction: bool) -> None:
        self._cluster.apply(self._change, restart=restart, allow_eviction=allow_eviction)


class ClusterControls:
    """What a dashboard's buttons do to a running cluster."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster

    @property
    def is_owned(self) -> bool:
        """Whether a RayJob or a RayService owns it, and would undo an edit. Sends no request."""
        return owner_of(self._cluster._monitor.store.resource) is not None

    @property
    def is_queued(self) -> bool:
        """Whether Kueue decides when it runs. Sends no request."""
        return queue_of(self._cluster._monitor.store.resource) is not None

    def read_spec(self) -> ClusterSpec:
        return self._cluster.spec

    def plan_scale(self, group: str, counts: Mapping[str, int]) -> Proposal:
        return Proposal(self._cluster, plan_scale(self._cluster._editor.live(), group, **counts))

    def plan_suspension(self, *, suspend: bool) -> Proposal:
        change = plan_suspension(self._cluster._editor.live(), suspend=suspend)
        return Proposal(self._cluster, change)

    def plan_restart(self) -> Proposal:
        """Plan to restart the outdated Pods, each with its whole slice."""
        return Proposal(self._cluster, plan_restart(self._cluster._editor.live()))

    def plan_removal(self, pod: str) -> Proposal:
        return Proposal(self._cluster, plan_removal(self._cluster._editor.live(), pod))

    def plan_edit(self, edited: ClusterSpec, *, original: ClusterSpec) -> Proposal:
        """Plan the edits that lead from `original`, which `read_spec` gave, to `edited`."""
        change = self._cluster.diff(original._with_manifest(edited.to_manifest()))
        return Proposal(self._cluster, change)

    def plan_stores(self, stores: Iterable[Store]) -> Proposal:
        return Proposal(self._cluster, self._cluster.diff(with_stores(self._cluster.spec, stores)))

    def spilling(self) -> Spilling:
        return read_spill(self._cluster._monitor.current_ray())

    def delete(self) -> str | None:
        """Delete the cluster, and return what still bills. Raises if it has gone already."""
        self._cluster._editor.live()
        return _delete(self._cluster)

    def open_link(self) -> tuple[DashboardLink, Markup]:
        """A new link to Ray's own dashboard, which the caller closes, and its figure."""
        link = self._cluster._interactive.new_link()
        return link, link._figure()

    def submissions(self) -> list[Submitted]:
        """List the jobs. If the state counts others as running, bring it up to date too."""
        monitor = self._cluster._monitor
        jobs = list_submissions(monitor.current_ray())
        running = {job.id for job in jobs if job.started and not job.ended}
        if running != {job.id for job in monitor.state.jobs if not job.ended}:
            monitor.with_jobs()
        return jobs

    def submission(self, job_id: str) -> Submission:
        """The handle of a listed job. Sends no request."""
        return Submission(self._cluster._monitor, job_id)


class WorkloadAdapter:
    """A RayJob or a RayService, as of the last `refresh`."""

    def __init__(self, workload: Job | Service) -> None:
        self._workload, self._ref = workload, workload._ref
        self._obstacles = Obstacles(self._ref)
        self.kind, self.name = self._ref.kind, workload.name
        self.context, self.namespace = self._ref.client.context, workload.namespace
        self.job = workload if isinstance(workload, Job) else None
        self.is_deleted = False

    def refresh(self) -> None:
        self.is_deleted = self._ref.find() is None

    @property
    def can_suspend_or_resume(self) -> bool:
        return self.job is not None and not self.job._why_not_switchable(self._ref.latest)

    @property
    def is_suspended(self) -> bool:
        return bool(dig(self._ref.latest, "spec", "suspend"))

    @property
    def job_status(self) -> str | None:
        """Ray's word for a RayJob's command, as KubeRay last heard it."""
        return dig(self._ref.latest, "status", "jobStatus") or None

    @property
    def cluster_name(self) -> str | None:
        return self._workload._cluster_name(self._ref.latest)

    def find_cluster(self) -> Cluster | None:
        return self._workload._cluster_named(self.cluster_name)

    def cost(self) -> Cost | None:
        """What a job's own cluster costs while it runs. Sends no request."""
        cluster = JobSpec.from_manifest(self._ref.latest).cluster if self.job else None
        return cost_of(cluster, prices_or_list(None, self.context)) if cluster else None

    def figure(self) -> Markup:
        """Its progress. Sends no request."""
        resource = self._ref.latest
        if self.job is None:
            return service_panel(service_status(resource))
        return job_panel(
            job_status(resource),
            retries=dig(resource, "spec", "backoffLimit", default=0),
            deadline=dig(resource, "spec", "activeDeadlineSeconds"),
            queue=bool(queue_of(resource)),
        )

    def obstacles(self, cluster: Cluster | None) -> list[Finding]:
        """What holds it back. It is diagnosed anew when its status or its `cluster` changes."""
        resource = self._ref.latest
        fields = ("jobDeploymentStatus", "jobStatus", "serviceStatus")
        statuses = [dig(resource, "status", field) for field in fields]
        return self._obstacles.at([cluster, *statuses, dig(resource, "metadata", "generation")])

    def delete(self) -> str | None:
        """Delete it, and return what still bills. Raises if it has gone already."""
        self._ref.read()
        return _delete(self._workload)


class RecordingAdapter:
    """A `Recording` as states over time. Times are seconds since the epoch."""

    def __init__(self, recording: Recording) -> None:
        self.start, self.end = recording._times[0], recording._times[-1]
        self.time, self.gaps = recording._time, recording._gaps
        self.state_at = recording._state_at


class ConnectionAdapter:
    """A `Connection` as a `NodeSource`, and what the Studio lists and deletes through it."""

    def __init__(self, k8s: Connection) -> None:
        self._k8s = k8s
        self.client, self.gke = k8s._client, k8s._gke

    def slices_with_nodes(self) -> Mapping[Slice, int]:
        return self._k8s._slices_with_nodes()

    def storage_classes(self) -> tuple[StorageClass, ...]:
        return self._k8s._storage_classes()

    def list_resources(self, prices: Prices) -> tuple[list[Listed], list[str]]:
        """Jobs, services and the clusters that are part of neither; and the kinds not listed."""
        read = partial(list_resources, self.client, self._k8s.namespace, prices=prices)
        clusters, workloads, unlisted = read("RayCluster"), list[Listed](), []
        for noun, kind in (("jobs", "RayJob"), ("services", "RayService")):
            try:
                workloads += read(kind)
            except (Forbidden, NotFound):
                unlisted.append(noun)
        owners = {f"{workload.kind}/{workload.name}" for workload in workloads}
        standalone = [cluster for cluster in clusters if cluster.part_of not in owners]
        return workloads + standalone, unlisted

    def read_cluster(self, name: str, uid: str) -> Object:
        """The RayCluster that is to be deleted. Raises if it has gone or been replaced."""
        try:
            resource = self._k8s._resource(name)
        except NotFound:
            raise NotFound(f"{name} has gone already, so nothing was deleted.") from None
        if uid != resource["metadata"]["uid"]:
            raise Conflict(
                f"The name {name} now belongs to another cluster, so nothing was deleted. "
                "Look at that one under Clusters."
            )
        return resource

    def delete_cluster(self, name: str, uid: str) -> str | None:
        """Delete that very cluster, and return what still bills."""
        return _delete(self._k8s._handle(self.read_cluster(name, uid)))


@dataclass(frozen=True)
class CapacitySource:
    """Nodes from a connection, an inventory or both. It is false if it has neither."""

    k8s: Connection | None
    inventory: Inventory | None

    def __bool__(self) -> bool:
        return self.k8s is not None or self.inventory is not None

    def capacity(self) -> Capacity:
        if self.k8s is not None:
            return self.k8s._capacity(inventory=self.inventory)
        return Capacity(nodes=() if self.inventory is None else self.inventory._nodes())

    def preflight(self, spec: Spec) -> Preflight:
        if self.k8s is not None:
            return self.k8s.preflight(spec, inventory=self.inventory)
        assert self.inventory is not None
        return preflight(spec, self.inventory)


class PreflightAdapter:
    """The parts of a `Preflight` that widgets draw."""

    def __init__(self, report: Preflight) -> None:
        self._report = report
        self.lacks_nodes = bool(report._placement.unplaced)
        self.is_running = report._is_running

    def pools(self) -> Markup:
        return pools_table(self._report._placement)

    def capacity_figure(self) -> Markup:
        return capacity_figure(self._report._capacity, layout=self._report._placement.layout)


class PlanAdapter:
    """The steps of a cloud `Plan`, its prices and its figure."""

    def __init__(self, plan: Plan) -> None:
        self.target, self.steps = plan._target, plan._steps
        self.figure = partial(plan._html, widget_advice)
        self.apply, self.price_per_hour = plan._apply, plan.price_per_hour
        self.idle_price_per_hour = plan.idle_price_per_hour


def outcome_items(outcome: Outcome) -> Iterable[OutcomeRow]:
    """What a cloud apply or teardown did to each resource."""
    return [item._replace(reason=widget_advice(item.reason)) for item in outcome._items]


def prepare_requests(
    service: Service, calls: Sequence[Call], *, count: int, concurrency: int
) -> RequestRun:
    """Requests to a service, which are sent at their `run`."""
    return service._request_run(calls, count, concurrency)


def _fit(ref: ResourceRef, plan: ClusterPlan) -> Fit | None:
    had = {group.name: group.pods for group in groups_of(ref.latest)}
    grows = any(group.pods > had.get(group.name, 0) for group in groups_of(plan.after))
    was_suspended = dig(ref.latest, "spec", "suspend")
    if (grows or plan.evicts or was_suspended) and (barrier := _barrier_in_queue(ref, plan.after)):
        return Fit(False, barrier)
    if dig(plan.after, "spec", "suspend") or not (grows or plan.retemplated or was_suspended):
        return None
    try:
        capacity = read_capacity(ref.client, ref.namespace)
    except Error as error:
        return Fit(None, f"The nodes could not be read. {error}")
    placement = place(design_of(plan.after), capacity, namespace=ref.namespace)
    return Fit(placement.fits, placement.reason)


def _barrier_in_queue(ref: ResourceRef, after: Object) -> str | None:
    """Why Kueue would never admit the edited cluster, even with all of its quota free."""
    if not queue_of(after) or owner_of(after):
        return None
    try:
        queues = read_queues(ref.client, ref.namespace)
    except Forbidden:
        return None
    # Its present Workload would make it seem admitted already.
    queued = forecast(Resource(design_of(after)), replace(queues, workloads=())) if queues else None
    if queued and queued.verdict == "never":
        return f"Kueue's queue {queued.queue!r} would never admit it after this. {queued.reason}"
    return None


def _delete(handle: Cluster | Job | Service) -> str | None:
    """Delete it, and return what still bills. A widget's thread would print into another cell."""
    reminders: list[str] = []
    handle._delete(reminders.append, wait=True)
    return next(iter(reminders), None)
