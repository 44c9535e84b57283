"""One Ray resource inside a snapshot, with its Pods, their events and its operator."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import cached_property
from operator import attrgetter
from typing import TypeVar

from kuberay_nb._core import labels
from kuberay_nb._core.records import Pod
from kuberay_nb._core.wire import WirePod, trim_pod
from kuberay_nb._core.wording import counted
from kuberay_nb._doctor.field import Field
from kuberay_nb._doctor.operator import Operator, operators_in
from kuberay_nb._doctor.resource import RayGroup, Resource
from kuberay_nb._doctor.snapshot import (
    LiveEvent,
    Snapshot,
    condition,
    decoded,
    latest,
    name_of,
    namespace_of,
    seconds,
)
from kuberay_nb._spec.layout import is_child_name
from kuberay_nb._spec.scheduler import OF_THE_OPERATOR

Evidence = TypeVar("Evidence")

SUBMITTER = "ray-job-submitter"
# The random letters that end a Pod's name.
_SUFFIX = 5


class ResourceSnapshot:
    """What the live rules get: one RayCluster, RayJob or RayService, and the snapshot around it.

    `is_inferred` marks a cluster that the snapshot lacks, and that only its Pods' labels name.
    """

    def __init__(self, snapshot: Snapshot, top: Field, *, is_inferred: bool = False) -> None:
        self.snapshot, self.top, self.is_inferred = snapshot, top, is_inferred
        self.resource = Resource(top.root, [one.root for one in snapshot.of("ConfigMap")])
        self.name, self.namespace = name_of(top), namespace_of(top)
        self.status = top["status"]
        self.uid = top["metadata", "uid"].text
        self.is_cluster = self.resource.kind == "RayCluster"
        self.is_suspended = self.resource.spec["suspend"].is_true
        finished = self.status["jobDeploymentStatus"].text in ("Complete", "Failed")
        self.is_over = finished or bool(top["metadata", "deletionTimestamp"])
        self.wants_pods = self.is_cluster and not (self.is_suspended or self.is_over)
        self.is_of_a_service = top["metadata", "ownerReferences", 0, "kind"].text == "RayService"
        self._created = seconds(top["metadata", "creationTimestamp"].text) or 0

    @property
    def age(self) -> float:
        return self.snapshot.age(self.top["metadata", "creationTimestamp"])

    @cached_property
    def owner(self) -> Field | None:
        """The RayJob or RayService that made this cluster, if the snapshot has it."""
        owner = self.top["metadata", "ownerReferences", 0]
        if owner["kind"].text not in ("RayJob", "RayService"):
            return None
        return self.find(owner["kind"].text, owner["name"].text)

    @property
    def owner_state(self) -> str:
        """The `jobDeploymentStatus` of the RayJob that made this cluster, if one did."""
        return self.owner["status", "jobDeploymentStatus"].text if self.owner else ""

    @cached_property
    def all_pods(self) -> list[LivePod]:
        """The resource's Pods, the head first."""
        groups = {group.name: group for group in self.resource.groups} if self.is_cluster else {}
        pods = []
        for field in self.snapshot.pods_of(self.resource.kind, self.name, namespace=self.namespace):
            if self._is_own(field) and (wire := decoded(field.value, WirePod)):
                record = trim_pod(wire)
                events = self.events_of("Pod", record.name, uid=record.uid)
                pods.append(LivePod(field, record, groups.get(record.group), events))
        return sorted(pods, key=lambda pod: not pod.record.is_head)

    @cached_property
    def pods(self) -> list[LivePod]:
        """The resource's Pods that are not being deleted."""
        return [pod for pod in self.all_pods if not pod.field["metadata", "deletionTimestamp"]]

    @cached_property
    def head(self) -> LivePod | None:
        return next((pod for pod in self.pods[:1] if pod.record.is_head), None)

    @cached_property
    def slices(self) -> dict[tuple[str, int], list[LivePod]]:
        """The Pods of each multi-host slice, by group and index, where that can be told."""
        found = defaultdict(list)
        for pod in self.pods:
            is_only_slice = pod.group is not None and pod.group.replicas == 1
            if pod.is_slice_host and (pod.record.slice is not None or is_only_slice):
                found[pod.record.group, pod.record.slice or 0].append(pod)
        return dict(found)

    @cached_property
    def operators(self) -> list[Operator]:
        return operators_in(self.snapshot)

    @cached_property
    def operator(self) -> Operator | None:
        """The operator that serves it. None for a child cluster, whose owner reports on that."""
        serving = [operator for operator in self.operators if operator.watches(self.namespace)]
        return None if self.owner else max(serving, key=attrgetter("is_available"), default=None)

    @cached_property
    def own_events(self) -> list[LiveEvent]:
        return self.events_of(self.resource.kind, self.name, uid=self.uid)

    @cached_property
    def pod_events(self) -> list[LiveEvent]:
        """The events of its Pods, oldest first, including Pods that are gone."""
        if not (self.is_cluster and self.name):
            return []
        known = {pod.record.name for pod in self.all_pods}
        return self.events_named("Pod", lambda name: name in known or self._may_have_made(name))

    @property
    def job_log(self) -> str:
        """The end of a RayJob's log, from its newest submitter or the one in its head Pod."""
        cluster = self.top["status", "rayClusterName"].text
        heads = self.snapshot.pods_of("RayCluster", cluster, namespace=self.namespace)
        pods = [pod for pod in heads if pod["spec", "containers"].named(SUBMITTER)]
        pods += self.snapshot.pods_of("RayJob", self.name, namespace=self.namespace)
        pods.sort(key=lambda pod: pod["metadata", "creationTimestamp"].text)
        return pods[-1]["metadata", "annotations", labels.LOG_TAIL].text if pods else ""

    @property
    def lacks_pods(self) -> bool:
        wanted = sum(group.pod_count for group in self.resource.groups)
        return self.wants_pods and len(self.pods) < wanted

    def find(self, kind: str, name: str) -> Field | None:
        """Look an object up in the resource's namespace."""
        return self.snapshot.find(kind, name, namespace=self.namespace)

    def events_of(self, kind: str, name: str, *, uid: str = "") -> list[LiveEvent]:
        """List an object's events, without those of an earlier object of the same name."""
        events = self.snapshot.events_in(self.namespace).get((kind, name), [])
        return [e for e in events if e.time >= self._created and (not uid or e.uid in ("", uid))]

    def events_named(self, kind: str, is_own: Callable[[str], object]) -> list[LiveEvent]:
        """List the events of objects that may be gone, by a test of their names, oldest first."""
        about = self.snapshot.events_in(self.namespace)
        names = (name for each, name in about if each == kind and is_own(name))
        events = (event for name in names for event in self.events_of(kind, name))
        return sorted(events, key=attrgetter("time"))

    def children(self, kind: str) -> list[Field]:
        """List the Workloads or PodGroups that belong to it."""
        return list(filter(self._is_parent_of, self.snapshot.of(kind, namespace=self.namespace)))

    def since(self, event: LiveEvent) -> float:
        return self.snapshot.now - event.time

    def created_something_after(self, event: LiveEvent) -> bool:
        return any(e.reason.startswith("Created") and e.time > event.time for e in self.own_events)

    def is_young(self, pod: LivePod, grace_seconds: float) -> bool:
        return self.snapshot.is_recent(pod.field["metadata", "creationTimestamp"], grace_seconds)

    def per_group(
        self,
        evidence: Callable[[LivePod], Evidence | None],
        *,
        cause: Callable[[Evidence], Hashable] | None = None,
    ) -> Iterator[tuple[LivePod, str, Evidence]]:
        """Yield once for each group in which `evidence` is true of some Pods.

        Yields the first such Pod, a phrase that names them all, and the first Pod's evidence.
        With `cause`, Pods are gathered by its result instead of by group.
        """
        found: dict[Hashable, list[tuple[LivePod, Evidence]]] = defaultdict(list)
        for pod in self.pods:
            if item := evidence(pod):
                found[cause(item) if cause else pod.record.group].append((pod, item))
        for alike in found.values():
            first, item = alike[0]
            yield first, describe([pod for pod, _ in alike]), item

    def _may_have_made(self, pod: str) -> bool:
        if self.is_inferred:
            return pod.startswith(tuple(own.record.name[:-_SUFFIX] for own in self.all_pods))
        return is_child_name(self.top.root, pod)

    def _is_parent_of(self, child: Field) -> bool:
        owners = child["metadata", "ownerReferences"].items
        uids = [child["metadata", "labels", "kueue.x-k8s.io/job-uid"], *(o["uid"] for o in owners)]
        if self.uid and any(uids):
            return any(uid.text == self.uid for uid in uids)
        names = {name_of(child), *(owner["name"].text for owner in owners)}
        return self.name in names or f"ray-{self.name}-pg" in names

    def _is_own(self, pod: Field) -> bool:
        owner = pod["metadata", "ownerReferences", 0, "uid"].text
        return not (self.is_cluster and owner and self.uid) or owner == self.uid


class LivePod:
    """A Pod of the resource: its manifest, its parsed status, its group and its events."""

    def __init__(
        self, field: Field, record: Pod, group: RayGroup | None, events: Sequence[LiveEvent]
    ) -> None:
        self.field, self.record, self.events = field, record, events
        self.spec, self.status = field["spec"], field["status"]
        self.group = group
        """None for a job's submitter, and for a group that was removed from the spec."""
        self.template = group.pod if group else self.spec
        """The Pod spec that a user would edit."""
        self._is_pending = self.status["phase"].text in ("", "Pending")
        self.is_unscheduled = self._is_pending and record.node is None

    @cached_property
    def statuses(self) -> list[Field]:
        kinds = ("initContainerStatuses", "containerStatuses")
        return [status for kind in kinds for status in self.status[kind].items]

    @property
    def ray_status(self) -> Field:
        """The status of Ray's container, found by name, since the kubelet sorts statuses."""
        return self.status["containerStatuses"].named(self.spec["containers", 0, "name"].value)

    @property
    def batch_scheduler(self) -> str | None:
        name = self.spec["schedulerName"].text
        return name if name.startswith(OF_THE_OPERATOR) else None

    @property
    def is_slice_host(self) -> bool:
        host_index = self.field["metadata", "labels", labels.RAY_HOST_INDEX].text
        return bool(self.record.chips and (self.group.hosts > 1 if self.group else host_index))

    @cached_property
    def is_being_set_up(self) -> bool:
        """Whether it has a node, but still waits for its volumes or its network."""
        if self.record.node is None or not self._is_pending:
            return False
        reasons = {status["state", "waiting", "reason"].text for status in self.statuses}
        pulling = self.latest("Pulling", "Pulled")
        return reasons <= {"ContainerCreating", "PodInitializing"} and not pulling

    @property
    def ready_changed(self) -> Field:
        return condition(self.field, "Ready")["lastTransitionTime"]

    @property
    def log_tail(self) -> str:
        return self.field["metadata", "annotations", labels.LOG_TAIL].text

    def latest(self, *reasons: str) -> LiveEvent | None:
        return latest(self.events, *reasons)


def clusters_from_pods(snapshot: Snapshot) -> list[ResourceSnapshot]:
    """Infer RayClusters from the labels of Pods, for a file that has Pods and no RayCluster."""
    if snapshot.has_record or snapshot.of("RayCluster"):
        return []
    found = []
    for namespace, name in snapshot.clusters_with_pods:
        metadata: dict[str, object] = {"name": name, "namespace": namespace}
        pods = snapshot.pods_of("RayCluster", name, namespace=namespace)
        if any(pod["metadata", "labels", labels.RAY_SERVE] for pod in pods):
            metadata["ownerReferences"] = [{"kind": "RayService"}]
        top = Field.of({"kind": "RayCluster", "metadata": metadata})
        found.append(ResourceSnapshot(snapshot, top, is_inferred=True))
    return found


def describe(pods: Sequence[LivePod]) -> str:
    """Name Pods at the start of a sentence. Use a verb that suits one or many, such as "cannot"."""
    special = {labels.HEAD_GROUP: "the head Pod", "": "the job's submitter"}
    text = " and ".join(
        special.get(group, f"{counted(count, 'Pod')} of group {group!r}")
        for group, count in Counter(pod.record.group for pod in pods).items()
    )
    return text[:1].upper() + text[1:]
