"""Pods without a node. The scheduler names neither the label nor the taint; the Nodes do."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from operator import attrgetter
from weakref import WeakKeyDictionary

from kuberay_nb._core import labels
from kuberay_nb._core.capacity import Node
from kuberay_nb._core.findings import Severity
from kuberay_nb._doctor.field import Field, Problem
from kuberay_nb._doctor.resource_snapshot import LivePod, ResourceSnapshot, describe
from kuberay_nb._doctor.scheduling import Demand
from kuberay_nb._doctor.snapshot import Event, latest, sentence

_SCALE_UP = ("TriggeredScaleUp", "NotTriggerScaleUp", "FailedScaleUp")
ABOUT_CLAIMS = re.compile(r"persistentvolumeclaim|ephemeral volume|VolumeBinding", re.IGNORECASE)
_ON_DEMAND = (labels.COMPUTE_CLASS, labels.FLEX_START, "cloud.google.com/gke-queued")
_FIRST_WORD_SECONDS = 180
# The cluster autoscaler gives a node this long to appear.
PROVISION_SECONDS = 900


@dataclass(frozen=True)
class ScaleUp:
    """What the cluster autoscaler's events add up to."""

    under_way: Event | None = None
    failed: Event | None = None
    declined: Event | None = None


@dataclass(frozen=True, kw_only=True)
class Pending:
    """One group's unscheduled Pods, and how far each of the scheduler's tests narrows the nodes."""

    pod: LivePod
    who: str
    said: str
    demand: Demand
    known: Sequence[Node]
    selected: Sequence[Node]
    tolerated: Sequence[Node]
    large_enough: Sequence[Node]
    declined: Event | None
    severity: Severity | None
    """Lower than an error while an autoscaler may still act."""

    def problem(self, at: Field, message: str, fix: str | None = None) -> Problem:
        if not self.pod.record.group:
            message += " It takes only its image from the head: see submitterPodTemplate."
        if self.declined:
            message += f" The cluster autoscaler will add no node: {self.declined.message}"
            is_full = "max node group size" in self.declined.message
            if is_full and self.large_enough:
                fix = "Raise the node pool's maximum size, or ask for fewer replicas."
            elif is_full and not self.known:
                fix = f"If the Pod suits the full pool, raise its maximum size. {fix or ''}".strip()
        elif self.severity:
            message += " An autoscaler may still add nodes."
        return at.problem(message, fix, severity=self.severity)


_FOUND: WeakKeyDictionary[ResourceSnapshot, list[Pending]] = WeakKeyDictionary()


def pending_groups(live: ResourceSnapshot) -> list[Pending]:
    """Those that the autoscaler is not acting on. Several rules ask, so the answer is kept."""
    if live not in _FOUND:
        found: dict[str, list[tuple[LivePod, ScaleUp]]] = defaultdict(list)
        for pod, scale_up in scale_ups(live).items():
            if _scheduler_message(pod) and not (scale_up.under_way or scale_up.failed):
                found[pod.record.group].append((pod, scale_up))
        _FOUND[live] = [_pending(live, *zip(*each, strict=True)) for each in found.values()]
    return _FOUND[live]


def scale_ups(live: ResourceSnapshot) -> dict[LivePod, ScaleUp]:
    """For each unscheduled Pod. The autoscaler may write on only some Pods of a group."""
    own = {
        pod: [event for event in pod.events if event.reason in _SCALE_UP]
        for pod in live.pods
        if pod.is_unscheduled
    }
    of_group: dict[str, list[Event]] = defaultdict(list)
    for pod, events in own.items():
        of_group[pod.record.group] += events
    shared = {group: _verdict(live, events) for group, events in of_group.items()}
    return {
        pod: _verdict(live, events) if events else shared[pod.record.group]
        for pod, events in own.items()
    }


def _verdict(live: ResourceSnapshot, events: Sequence[Event]) -> ScaleUp:
    if not (events := sorted(events, key=attrgetter("time"))):
        return ScaleUp()
    last, failed = events[-1], latest(events, "FailedScaleUp")
    attempt = latest(events, "TriggeredScaleUp", "FailedScaleUp")
    if last.reason == "TriggeredScaleUp":
        is_retry = failed is not None and live.since(failed) < PROVISION_SECONDS
        return ScaleUp(under_way=last, failed=failed if is_retry else None)
    # After a failure it backs off, and then only says that it will add nothing.
    if attempt is failed and failed:
        return ScaleUp(failed=failed)
    if re.search("backoff after failed|quota exceeded", last.message):
        return ScaleUp(failed=failed or last)
    # A pool that is growing to its maximum counts as full already.
    if attempt and "max node group size" in last.message:
        growing = live.since(attempt) < PROVISION_SECONDS
        return ScaleUp(under_way=attempt) if growing else ScaleUp(declined=last)
    return ScaleUp(declined=last)


def _pending(
    live: ResourceSnapshot, pods: Sequence[LivePod], scale_ups: Sequence[ScaleUp]
) -> Pending:
    pod, declined = pods[0], scale_ups[0].declined
    demand, known = Demand(pod.field["spec"]), list(live.snapshot.nodes.values())
    selected = [n for n in known if not demand.unmatched_labels(n) and demand.meets_affinity(n)]
    tolerated = [node for node in selected if not demand.untolerated(node)]
    return Pending(
        pod=pod,
        who=describe(pods),
        said=_scheduler_message(pod),
        demand=demand,
        known=known,
        selected=selected,
        tolerated=tolerated,
        large_enough=[node for node in tolerated if not demand.shortfalls(node.allocatable)],
        declined=declined,
        severity=None if declined else _severity(live, pod, demand, known),
    )


def _severity(
    live: ResourceSnapshot, pod: LivePod, demand: Demand, known: Sequence[Node]
) -> Severity | None:
    """While no autoscaler has spoken."""
    if any(key in demand.selector for key in _ON_DEMAND) or any(n.is_autopilot for n in known):
        waited = live.snapshot.age(pod.field["metadata", "creationTimestamp"])
        return "note" if waited < PROVISION_SECONDS else "warning"
    may_grow = not known or any(node.in_cloud for node in known)
    return "note" if may_grow and live.is_young(pod, _FIRST_WORD_SECONDS) else None


def _scheduler_message(pod: LivePod) -> str:
    event = pod.latest("FailedScheduling")
    said = pod.record.message or (event.message if event else "")
    if pod.field["spec", "schedulingGates"].items or ABOUT_CLAIMS.search(said):
        return ""
    return sentence(re.split(r" (no new claims|preemption:)", said)[0])
