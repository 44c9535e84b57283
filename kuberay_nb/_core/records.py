"""Immutable records of Pods, events and readings, and the `State` that holds one moment's."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from msgspec import Struct

from kuberay_nb._core.findings import Finding

Phase = Literal["queued", "starting", "ready", "suspended", "deleted"]
Topic = Literal["cluster", "pods", "events", "spill", "tpu", "jobs"]

# What keeps a Pod from being ready. An eviction is not among them: it stays a fact.
_UNTIL_READY = {
    *("BackOff", "Failed", "FailedAttachVolume", "FailedBinding", "FailedCreatePodSandBox"),
    *("FailedMount", "NetworkNotReady", "ProvisioningFailed", "Unhealthy"),
}


class Pod(Struct, frozen=True, kw_only=True, gc=False):
    """One Ray Pod, trimmed to what is shown and diagnosed."""

    name: str
    uid: str
    group: str
    is_head: bool
    status: str
    """The word that `kubectl get pods` prints."""
    ready: bool
    restarts: int = 0
    created: float | None = None
    slice: int | None = None
    """Which replica of its group; TPU Pods only."""
    host: int | None = None
    """Which host of its slice; TPU Pods only."""
    node: str | None = None
    ip: str | None = None
    message: str | None = None
    """Why it is not running, in the scheduler's or kubelet's words."""
    chips: int = 0
    tpu_accelerator: str | None = None
    tpu_topology: str | None = None
    cpu_limit: float | None = None
    memory_limit_bytes: int | None = None
    gpus: int = 0
    privileged: bool = False
    """This, `gpus` and the two limits are those of Ray's container."""
    volume_capacity_bytes: int | None = None
    """Size of the volume that takes its spill."""
    volume_claim: str | None = None
    """The existing claim that takes its spill, whose size the Pod does not state."""
    simulated: bool = False
    note: str | None = None


class Event(Struct, frozen=True, kw_only=True, gc=False):
    """One Kubernetes event."""

    uid: str
    time: float
    """When it was last seen."""
    type: str
    """`Normal` or `Warning`."""
    reason: str
    kind: str
    name: str
    """With `kind`, the object that it is about."""
    message: str
    count: int = 1


class SpillReading(Struct, frozen=True, kw_only=True, gc=False):
    """One Pod's object store and spilling at one time."""

    time: float
    node_id: str
    """Ray's id for the node. The totals start again when it changes."""
    store_used_bytes: int | None = None
    store_capacity_bytes: int | None = None
    spilled_total_bytes: int | None = None
    """Written since the node started, including what has been deleted since."""
    restored_total_bytes: int | None = None
    spilled_live_bytes: int | None = None
    """Spilled objects that are still referenced."""
    volume_used_bytes: int | None = None
    volume_used_is_lower_bound: bool = False
    """True when `volume_used_bytes` is only the live objects, so the disk holds at least that."""


class ChipReading(Struct, frozen=True, kw_only=True, gc=False):
    """One TPU chip at one time."""

    time: float
    chip: int
    """Index on its host, from 0."""
    tensorcore_pct: float | None = None
    duty_cycle_pct: float | None = None
    hbm_bandwidth_pct: float | None = None
    hbm_used_bytes: int | None = None
    hbm_total_bytes: int | None = None
    source: str = "ray"
    """`ray`, `device plugin` or an added source's name; `simulated` where the Pod says so."""


class UsageReading(Struct, frozen=True, kw_only=True, gc=False):
    """What one Pod's Ray container uses at one time."""

    time: float
    cpus_used: float | None = None
    cpus_used_is_lower_bound: bool = False
    """Ray counts no further than the whole CPUs of the limit."""
    memory_used_bytes: int | None = None
    """With the object store, and without the page cache."""
    gpu_pct: float | None = None
    """Mean over the Pod's GPUs."""
    gpu_memory_used_bytes: int | None = None
    gpu_memory_total_bytes: int | None = None
    """Both of the Pod's fullest GPU."""
    missing: str | None = None
    """Why it lacks a figure that the Pod should have."""


class JobSpan(Struct, frozen=True, kw_only=True, gc=False):
    """When one Ray job ran."""

    id: str
    command: str
    status: str
    """Ray's word. If it was not seen to end, `UNKNOWN`, and `LOST` once Ray answers without it."""
    started: float
    ended: float | None = None


class Sample(Struct, frozen=True, kw_only=True, gc=False):
    """One point of a Pod's history. Where old points were merged, each value is their peak."""

    time: float
    after_gap: bool = False
    """Nothing was read for a while before this point, so no line leads to it."""
    store_used_bytes: int | None = None
    spilled_total_bytes: int | None = None
    restored_total_bytes: int | None = None
    spill_bytes_per_second: float | None = None
    """Since the point before. None after a gap, or when the totals started again."""
    restore_bytes_per_second: float | None = None
    volume_used_bytes: int | None = None
    volume_used_is_lower_bound: bool = False
    tensorcore_pct: float | None = None
    """Mean over the Pod's chips."""
    chip_tensorcore_pct: tuple[float | None, ...] = ()
    """By chip."""
    hbm_used_bytes: int | None = None
    """On the Pod's fullest chip."""
    simulated: bool = False
    """Whether the TPU readings are."""
    cpus_used: float | None = None
    memory_used_bytes: int | None = None
    gpu_pct: float | None = None


@dataclass(frozen=True, kw_only=True)
class Group:
    """What the manifest asks of the head or of one worker group."""

    name: str
    replicas: int
    hosts: int = 1
    """Pods per replica."""
    chips_per_host: int = 0
    tpu_accelerator: str | None = None
    tpu_topology: str | None = None
    price_per_chip_hour: float | None = None
    """In US dollars, at the list price for its region and provisioning model. Spot is on demand."""

    @property
    def pods(self) -> int:
        return self.replicas * self.hosts


@dataclass(frozen=True, kw_only=True)
class Source:
    """Where a topic's data came from."""

    name: str
    """Such as `Kubernetes watch` or `Ray's node summary`."""
    time: float | None = None
    """When it was last known to be current. None while a watch keeps it so."""


@dataclass(frozen=True, kw_only=True)
class State:
    """Everything known about a cluster at one moment.

    A part that has not changed is the same object as in the state before, so `is` compares.
    """

    name: str
    namespace: str
    context: str
    time: float
    phase: Phase = "starting"
    """Judged from the Pods: `ready` means that every wanted Pod is ready now."""
    groups: tuple[Group, ...] = ()
    """The head first."""
    pods: tuple[Pod, ...] = ()
    """The head first, then by group, slice, host and name."""
    outdated: tuple[str, ...] = ()
    """The names of the Pods that an edit of their template has yet to reach."""
    events: tuple[Event, ...] = ()
    """Oldest first."""
    spill: Mapping[str, SpillReading] = field(default_factory=dict)
    """The latest reading, by Pod name."""
    chips: Mapping[str, tuple[ChipReading, ...]] = field(default_factory=dict)
    """The latest readings, by Pod name."""
    usage: Mapping[str, UsageReading] = field(default_factory=dict)
    """The latest reading, by Pod name. It comes with `spill`, and shares that topic."""
    jobs: tuple[JobSpan, ...] = ()
    """Oldest first, bounded in number. Those of an earlier head are still in it."""
    history: Mapping[str, Sequence[Sample]] = field(default_factory=dict)
    """By Pod name, oldest first, bounded in length. Pods that have gone are still in it."""
    missing: Mapping[Topic, str] = field(default_factory=dict)
    """Why a topic is absent or stale, with the fix."""
    sources: Mapping[Topic, Source] = field(default_factory=dict)
    findings: tuple[Finding, ...] = ()
    """What is in the cluster's way, the root cause first."""

    @property
    def wanted_pods(self) -> int:
        return sum(group.pods for group in self.groups)

    @property
    def ready_pods(self) -> int:
        return sum(pod.ready for pod in self.pods)

    @property
    def current_at(self) -> float | None:
        """When the cluster and its Pods were last known to be so. None while they still are."""
        sources = (self.sources.get("pods"), self.sources.get("cluster"))
        return min((source.time for source in sources if source and source.time), default=None)

    @property
    def outage(self) -> str | None:
        """Why the cluster and its Pods are not current, such as an API server that is down."""
        if self.current_at is None:
            return None
        return self.missing.get("pods") or self.missing.get("cluster")

    @cached_property
    def superseded(self) -> frozenset[str]:
        """The uids of the warnings whose cause is over, as a `FailedScheduling` once scheduled."""
        warnings = [event for event in self.events if event.type == "Warning"]
        pods = {pod.name: pod for pod in self.pods} if warnings else {}

        def is_over(event: Event) -> bool:
            if event.kind not in ("Pod", "PersistentVolumeClaim"):
                return event.reason.startswith("FailedToCreate") and self.phase == "ready"
            name = event.name
            while event.kind != "Pod" and name and name not in pods:
                name = name.rpartition("-")[0]  # a Pod's own claim adds its volume's name
            pod = pods.get(name)
            if event.reason == "FailedScheduling":
                return pod is None or pod.node is not None
            return event.reason in _UNTIL_READY and (pod is None or pod.ready)

        return frozenset(event.uid for event in warnings if is_over(event))
