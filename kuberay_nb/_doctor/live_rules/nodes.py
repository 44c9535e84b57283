"""Why Pods get no node, from kube-scheduler, the cluster autoscaler or a batch scheduler."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import partial
from operator import attrgetter
from weakref import WeakKeyDictionary

from kuberay_nb._core import labels
from kuberay_nb._core.capacity import CORDON, Node
from kuberay_nb._core.findings import Severity
from kuberay_nb._core.wording import counted
from kuberay_nb._doctor.field import Field, Problem, Problems
from kuberay_nb._doctor.resource_snapshot import LivePod, ResourceSnapshot, describe
from kuberay_nb._doctor.rule import fix_for, rule
from kuberay_nb._doctor.scheduling import Demand, format_amount, hardware_of, missing_hardware
from kuberay_nb._doctor.snapshot import LiveEvent, condition, latest, name_of, sentence
from kuberay_nb._spec.scheduler import APP_ID_LABEL, QUEUE_LABELS

_SCALE_UP = ("TriggeredScaleUp", "NotTriggerScaleUp", "FailedScaleUp")
ABOUT_CLAIMS = re.compile(r"persistentvolumeclaim|ephemeral volume|VolumeBinding", re.IGNORECASE)
_ON_DEMAND = (labels.COMPUTE_CLASS, labels.FLEX_START, "cloud.google.com/gke-queued")
_AUTOSCALER_GRACE_SECONDS = 180
# The cluster autoscaler gives a node this long to appear.
_PROVISION_SECONDS = 900

_PENDING_CACHE: WeakKeyDictionary[ResourceSnapshot, list[_PendingGroup]] = WeakKeyDictionary()

_QUOTA_FIX = "Request more Compute Engine quota for this machine type and region."
_SCALE_UP_CAUSES = (
    ("quota", "the project's quota", _QUOTA_FIX),
    ("out of resources|stock.?out|POOL_EXHAUSTED|capacity", "a stock-out", None),
    ("IP.space", "a lack of IP addresses", "Add an address range to the cluster's subnet."),
    ("reservation", "the reservation", "Check the reservation's name, zone and free capacity."),
    ("", "a failed scale-up", "See the cluster autoscaler's log: quota or a stock-out is usual."),
)
_NO_ROOM = re.compile("Insufficient|Too many pods")
_MOST_LISTED = 6
# The scheduler's words, with the field of the Pod spec that they are about and its fix.
_OTHER_REFUSALS = (
    ("anti-affinity|pod affinity", "affinity", "Loosen the Pod affinity, or add nodes."),
    ("topology spread", "topologySpreadConstraints", "Loosen the constraints, or add nodes."),
    ("free ports", "hostNetwork", "Pods that use their node's ports need a node each: add nodes."),
    (
        "volume node affinity|PersistentVolume's node affinity|volume zone",
        "volumes",
        "The disk is in another zone than the nodes: use a class with WaitForFirstConsumer.",
    ),
)
# Where the Nodes cannot be read. Of those that match, the last got furthest through the scheduler.
_WITHOUT_NODES = (
    ("node affinity/selector", "nodeSelector", "Select labels that nodes have, or add such nodes."),
    ("untolerated taint|didn't tolerate", "tolerations", "Add a toleration, or add other nodes."),
    (
        "(?=.*node affinity/selector).*taint",
        "nodeSelector",
        "If the tainted nodes are the ones meant, add a toleration. If not, correct the selector.",
    ),
    (
        _NO_ROOM.pattern,
        "resources",
        "Request no more than one node can allocate, ask for fewer replicas, or add nodes.",
    ),
)

_GRACE_SECONDS = 120
# Where Volcano and KAI note a Pod's gang.
_GANG_NAMES = ("scheduling.k8s.io/group-name", "pod-group-name")
_GANG_FIXES = {
    r"(?i)queue.{0,60}(not exist|not found)": "Create that queue, or correct the queue's label.",
    "resource gap": "The nodes have no room for the whole gang at once: add some, or ask for less.",
}


@dataclass(frozen=True)
class _ScaleUp:
    """What the cluster autoscaler's events add up to."""

    under_way: LiveEvent | None = None
    failed: LiveEvent | None = None
    declined: LiveEvent | None = None


class _PendingGroup:
    """One group's unscheduled Pods, and the nodes that pass each of the scheduler's filters.

    The scheduler's message names neither the label nor the taint at fault, but the Nodes do.
    """

    def __init__(self, live: ResourceSnapshot, pods: Sequence[LivePod], scale_up: _ScaleUp) -> None:
        self.pod, self.who, self.declined = pods[0], describe(pods), scale_up.declined
        self.reason = _scheduler_message(self.pod)
        self.demand = demand = Demand(self.pod.spec)
        self.known = list(live.snapshot.nodes.values())
        self.selected = [node for node in self.known if demand.selects(node)]
        self.tolerated = [node for node in self.selected if not demand.untolerated(node)]
        self.large_enough = [n for n in self.tolerated if not demand.shortfalls(n.allocatable)]
        self.severity = None if self.declined else self._while_nodes_may_come(live)

    @property
    def lacks_room(self) -> bool:
        return bool(_NO_ROOM.search(self.reason) and (self.large_enough or not self.known))

    @property
    def tainted(self) -> list[Node]:
        """The nodes that only a taint rules out, if no tolerated one is large enough."""
        if not self.tolerated:
            return self.selected
        return [node for node in self.selected if not self.demand.shortfalls(node.allocatable)]

    def _while_nodes_may_come(self, live: ResourceSnapshot) -> Severity | None:
        """A lower severity, if an autoscaler that has reported nothing may yet add nodes."""
        is_on_demand = any(key in self.demand.selector for key in _ON_DEMAND)
        if is_on_demand or any(node.is_autopilot for node in self.known):
            waited = live.snapshot.age(self.pod.field["metadata", "creationTimestamp"])
            return "note" if waited < _PROVISION_SECONDS else "warning"
        may_grow = not self.known or any(node.in_cloud for node in self.known)
        return "note" if may_grow and live.is_young(self.pod, _AUTOSCALER_GRACE_SECONDS) else None

    def problem(self, at: Field, message: str, fix: str | None = None) -> Problem:
        message = f"{missing_hardware(self.demand, self.known)} {message}".lstrip()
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


@rule("scale-up-failed", "error", "Try another zone, Spot or flex-start, or a reservation.")
def scale_up_failed(live: ResourceSnapshot) -> Problems:
    """GKE tried to add nodes, and ran into a quota or a stock-out."""
    scale_ups = _scale_ups(live)
    failures = {pod: scale_up.failed for pod, scale_up in scale_ups.items()}
    for pod, who, event in live.per_group(failures.get):
        detail = event.message
        _, cause, fix = next(row for row in _SCALE_UP_CAUSES if re.search(row[0], detail, re.I))
        message = f"{who} cannot get {_nodes_for(pod)}, because of {cause}: {detail}"
        if scale_ups[pod].under_way:
            yield pod.field.warning(f"{message} It is being tried again.", fix)
        else:
            yield pod.field.problem(message, fix)


@rule("scale-up-under-way", "note", "Wait: new nodes take a few minutes, and TPU slices longer.")
def scale_up_under_way(live: ResourceSnapshot) -> Problems:
    """GKE is adding nodes for Pending Pods. If they are overdue, this is a warning."""
    coming = {
        pod: scale_up.under_way for pod, scale_up in _scale_ups(live).items() if not scale_up.failed
    }
    for pod, who, event in live.per_group(coming.get):
        if (waited := live.since(event)) < 2 * _PROVISION_SECONDS:
            message = f"{who} must wait while {_nodes_for(pod)} are added: {event.message}"
            yield pod.field.problem(message)
        else:
            yield pod.field.warning(
                f"{who} got no node from a scale-up {waited / 60:.0f} min ago: {event.message}",
                "See the node pool's status: it may be waiting for capacity.",
            )


@rule("no-matching-node", "error", "Select what the cluster has, or add a node pool that matches.")
def no_matching_node(live: ResourceSnapshot) -> Problems:
    """No node has the labels that a group selects."""
    for group in _pending_groups(live):
        if group.selected or not group.known:
            continue
        start, spec = f"{group.who} cannot be scheduled", group.pod.template
        key, nearest = _unmatched_label(group)
        if key is None:
            message = f"{start}: no node meets the node affinity."
            yield group.problem(spec["affinity", "nodeAffinity"], message)
            continue
        others = sorted({node.labels[key] for node in nearest if key in node.labels})
        instead = f"have {', '.join(others[:_MOST_LISTED])}" if others else "lack that label"
        yield group.problem(
            spec["nodeSelector", key],
            f"{start}: no suitable node has {key}={group.demand.selector[key]}; the nearest nodes "
            f"{instead}. The scheduler says: {group.reason}",
        )


@rule("taint-not-tolerated", "error", "Add a toleration for it, or select other nodes.")
def taint_not_tolerated(live: ResourceSnapshot) -> Problems:
    """The only nodes that would do are tainted, cordoned or unhealthy."""
    for group in _pending_groups(live):
        if group.selected and not group.large_enough and group.tainted:
            taints = Counter(group.demand.untolerated(node)[0] for node in group.tainted)
            taint = taints.most_common(1)[0][0]
            state = "cordoned" if taint == CORDON else f"tainted, as with {taint}"
            fix = None
            if taint.key.startswith("node.kubernetes.io/"):
                fix = "Uncordon or repair the nodes, or add others."
            elif group.pod.template["tolerations"].named(taint.key, key="key"):
                fix = f"The toleration for {taint.key} has another value or effect: match {taint}."
            yield group.problem(
                group.pod.template["tolerations"],
                f"{group.who} cannot be scheduled: every node that would do is {state}.",
                fix,
            )


@rule("pod-too-large", "error", "Request less, or add nodes of a larger machine type.")
def pod_too_large(live: ResourceSnapshot) -> Problems:
    """A Pod requests more than any matching node can allocate, even when empty."""
    for group in _pending_groups(live):
        if not group.tolerated or group.large_enough or group.tainted:
            continue
        wanted = group.demand.requests
        room = min((node.allocatable for node in group.tolerated), key=group.demand.share_lacking)
        short = group.demand.shortfalls(room)
        gaps = " and ".join(
            f"{format_amount(name, wanted[name])} of {name} against "
            f"{format_amount(name, room.get(name, Fraction(0)))}"
            for name in short
        )
        devices = [name for name in short if "/" in name and not room.get(name)]
        fix = f"Add nodes that offer {', '.join(devices)}, or check their device plugin."
        yield group.problem(
            group.pod.template["containers", 0, "resources", "requests"],
            f"{group.who} would fit on no node, even an empty one: the request is more than the "
            f"best one's allocatable, {gaps}.",
            fix if devices else None,
        )


@rule(
    "slice-incomplete", "error", "Each slice needs a whole node pool of its own: add or free nodes."
)
def slice_incomplete(live: ResourceSnapshot) -> Problems:
    """Some of a slice's hosts are placed and hold their chips, while the rest cannot be."""
    for group in _pending_groups(live):
        for index, members in _partial_slices(live, group):
            placed = [pod.record.node for pod in members if pod.record.node]
            hosts = group.pod.group.hosts if group.pod.group else len(members)
            waiting = next(pod for pod in members if pod.is_unscheduled)
            yield group.problem(
                condition(waiting.field, "PodScheduled"),
                f"{len(placed)} of the {hosts} hosts of slice {index} of group "
                f"{waiting.record.group!r} are placed; "
                f"{_why_incomplete(group, live.snapshot.nodes.get(placed[0]), hosts)}",
            )


@rule("upgrade-needs-room", "error", "Add that much room, or set upgradeStrategy.type to None.")
def upgrade_needs_room(live: ResourceSnapshot) -> Problems:
    """A RayService upgrades by starting a second whole cluster, and there is no room for it."""
    for group in _pending_groups(live):
        if live.owner and _is_upgrade(live) and group.lacks_room:
            yield group.problem(
                live.owner["spec", "upgradeStrategy"],
                f"{group.who} cannot be scheduled. They belong to {live.name}, a second cluster "
                "that must be ready before the old one goes, so the upgrade needs twice the "
                f"resources, TPUs and GPUs included. The scheduler says: {group.reason}",
            )


@rule("unschedulable", "error", "Wait for room, ask for fewer replicas, or add nodes.")
def unschedulable(live: ResourceSnapshot) -> Problems:
    """The scheduler finds no node with room, or refuses the Pods for another reason."""
    for group in _pending_groups(live):
        explained = _partial_slices(live, group) or (_is_upgrade(live) and group.lacks_room)
        if explained or group.pod.batch_scheduler or (group.known and not group.large_enough):
            continue
        why = ""
        if group.large_enough and group.lacks_room:
            why = f": no room is left on {counted(len(group.large_enough), 'matching node')}"
        at, fix = condition(group.pod.field, "PodScheduled"), None
        refusals = _OTHER_REFUSALS if group.known else (*_WITHOUT_NODES, *_OTHER_REFUSALS)
        for words, key, advice in () if why else refusals:
            if re.search(words, group.reason):
                at, fix = group.pod.template[key] or at, advice
        if not group.known and (needed := _nodes_for(group.pod)) != "nodes":
            why = f" on {needed}"
        message = f"{group.who} cannot be scheduled{why}. The scheduler says: {group.reason}"
        yield group.problem(at, message, fix)


@rule("gang-waiting", "error", "Wait for room, ask for less, or have the queue's capacity raised.")
def gang_waiting(live: ResourceSnapshot) -> Problems:
    """A batch scheduler cannot place the whole gang. At first, this is a note."""
    if live.is_over or live.is_suspended:
        return
    if any(scale_up.under_way or scale_up.failed for scale_up in _scale_ups(live).values()):
        return
    for gang in filter(_is_held, live.children("PodGroup")):
        stuck, phase = condition(gang, "Unschedulable"), gang["status", "phase"]
        events = live.events_of("PodGroup", name_of(gang))[-2:]
        words = [sentence(stuck["message"].text), *(event.message for event in events)]
        detail = " ".join(filter(None, dict.fromkeys(words)))
        size, queue = gang["spec", "minMember"].value, gang["spec", "queue"].text or "default"
        is_early = live.snapshot.is_recent(gang["metadata", "creationTimestamp"], _GRACE_SECONDS)
        yield (stuck or phase).problem(
            f"The gang (PodGroup) of {size} Pods is {phase.text} in queue {queue!r}. {detail}",
            fix_for(detail, _GANG_FIXES),
            severity="note" if is_early or not detail else None,
        )
    if any(map(_is_held, _gangs(live))):
        return
    if late := [p for p in live.pods if p.status["reason"].text == "ResourceReservationTimeout"]:
        reason = late[0].status["reason"]
        yield reason.problem(
            f"{describe(late)} failed, as YuniKorn timed out while it reserved room for the whole "
            "gang. It does not take that application again.",
            f"Make room or ask for less, then launch it again with a new {APP_ID_LABEL}.",
        )
    # Without a PodGroup's status, only events and the Pods say why.
    for pod, who, detail in live.per_group(partial(_batch_scheduler_message, live), cause=bool):
        queue = live.resource.labels[QUEUE_LABELS.get(pod.batch_scheduler or "", "")].text
        where = f" in queue {queue!r}" if queue else ""
        yield pod.spec["schedulerName"].problem(
            f"{who} cannot be placed{where} by {pod.batch_scheduler}, which says: {detail}",
            fix_for(detail, _GANG_FIXES),
            severity="note" if live.is_young(pod, _GRACE_SECONDS) else None,
        )


@rule("scheduler-absent", "error", "Install or restart that scheduler, or stop asking for it.")
def scheduler_absent(live: ResourceSnapshot) -> Problems:
    """Pods name a scheduler that has not looked at them."""
    if any(gang["status", "phase"] for gang in _gangs(live)):
        return
    for pod, who, name in live.per_group(partial(_unanswered, live), cause=str):
        if not live.is_young(pod, _GRACE_SECONDS):
            message = f"{who} went to the scheduler {name!r}, which has not answered."
            yield pod.spec["schedulerName"].problem(message)


def _pending_groups(live: ResourceSnapshot) -> list[_PendingGroup]:
    """List the Pending groups that the autoscaler is not acting on. Cached, as many rules ask."""
    if live not in _PENDING_CACHE:
        scale_ups, found = _scale_ups(live), defaultdict(list)
        for pod, scale_up in scale_ups.items():
            if _scheduler_message(pod) and not (scale_up.under_way or scale_up.failed):
                found[pod.record.group].append(pod)
        _PENDING_CACHE[live] = [
            _PendingGroup(live, pods, scale_ups[pods[0]]) for pods in found.values()
        ]
    return _PENDING_CACHE[live]


def _scale_ups(live: ResourceSnapshot) -> dict[LivePod, _ScaleUp]:
    """Map each unscheduled Pod to its scale-up. A Pod without events takes its group's."""
    own = {
        pod: [event for event in pod.events if event.reason in _SCALE_UP]
        for pod in live.pods
        if pod.is_unscheduled
    }
    of_group: dict[str, list[LiveEvent]] = defaultdict(list)
    for pod, events in own.items():
        of_group[pod.record.group] += events
    shared = {group: _scale_up(live, events) for group, events in of_group.items()}
    return {
        pod: _scale_up(live, events) if events else shared[pod.record.group]
        for pod, events in own.items()
    }


def _scale_up(live: ResourceSnapshot, events: Sequence[LiveEvent]) -> _ScaleUp:
    if not (events := sorted(events, key=attrgetter("time"))):
        return _ScaleUp()
    last, failed = events[-1], latest(events, "FailedScaleUp")
    attempt = latest(events, "TriggeredScaleUp", "FailedScaleUp")
    if last.reason == "TriggeredScaleUp":
        is_retry = failed is not None and live.since(failed) < _PROVISION_SECONDS
        return _ScaleUp(under_way=last, failed=failed if is_retry else None)
    # After a failure it backs off, and then only says that it will add nothing.
    if attempt is failed and failed:
        return _ScaleUp(failed=failed)
    if re.search("backoff after failed|quota exceeded", last.message):
        return _ScaleUp(failed=failed or last)
    # A pool that is growing to its maximum counts as full already.
    if attempt and "max node group size" in last.message:
        growing = live.since(attempt) < _PROVISION_SECONDS
        return _ScaleUp(under_way=attempt) if growing else _ScaleUp(declined=last)
    return _ScaleUp(declined=last)


def _nodes_for(pod: LivePod) -> str:
    """Such as `v6e 8x8 nodes`, or just `nodes`."""
    demand = Demand(pod.spec)
    return f"{hardware_of(demand.required_labels, demand.requests)} nodes".lstrip()


def _scheduler_message(pod: LivePod) -> str:
    event = pod.latest("FailedScheduling")
    detail = pod.record.message or (event.message if event else "")
    if pod.spec["schedulingGates"].items or ABOUT_CLAIMS.search(detail):
        return ""
    return sentence(re.split(r" (no new claims|preemption:)", detail)[0])


def _unmatched_label(group: _PendingGroup) -> tuple[str | None, list[Node]]:
    """The selector most likely to be wrong, and the nodes that come closest but for it."""
    misses = [(node, group.demand.unmatched_labels(node)) for node in group.known]
    fewest = min(len(keys) for _, keys in misses)
    nearest = [(node, keys) for node, keys in misses if len(keys) == fewest]
    keys = list(dict.fromkeys(key for _, keys in nearest for key in keys))
    # The topology is the likeliest slip, unless the accelerator is wrong as well.
    if labels.TPU_TOPOLOGY in keys:
        keys.remove(labels.TPU_TOPOLOGY)
        keys.insert(0 if fewest == 1 else len(keys), labels.TPU_TOPOLOGY)
    key = next(iter(keys), None)
    return key, [node for node, keys in nearest if key in keys]


def _partial_slices(
    live: ResourceSnapshot, group: _PendingGroup
) -> list[tuple[int, list[LivePod]]]:
    return [
        (index, members)
        for (name, index), members in live.slices.items()
        if name == group.pod.record.group
        and any(pod.is_unscheduled for pod in members)
        and any(pod.record.node for pod in members)
    ]


def _why_incomplete(group: _PendingGroup, member: Node | None, hosts: int) -> str:
    if member is None or member.pool is None:
        return f"the scheduler says: {group.reason}"
    size = sum(node.pool == member.pool for node in group.known)
    usable = sum(node.pool == member.pool for node in group.large_enough)
    if size < hosts:
        return f"the pool {member.pool} has {counted(size, 'node')}."
    if usable < hosts:
        return f"the pool {member.pool} has {counted(size - usable, 'cordoned or unhealthy node')}."
    return f"other Pods hold the rest of the pool {member.pool}. The scheduler says: {group.reason}"


def _is_upgrade(live: ResourceSnapshot) -> bool:
    if live.owner is None:
        return False
    status = live.owner["status"]
    is_new = status["pendingServiceStatus", "rayClusterName"].text == live.name
    return is_new and bool(status["activeServiceStatus", "rayClusterName"].text)


def _gangs(live: ResourceSnapshot) -> list[Field]:
    """List the resource's PodGroups and its owner's, since a RayJob's gang includes its cluster."""
    holders = [live, ResourceSnapshot(live.snapshot, live.owner)] if live.owner else [live]
    return [gang for holder in holders for gang in holder.children("PodGroup")]


def _is_held(gang: Field) -> bool:
    return gang["status", "phase"].text in ("Pending", "Inqueue", "Unschedulable", "Unknown")


def _gang_events(live: ResourceSnapshot, pod: LivePod) -> list[LiveEvent]:
    """List the events of a Pod's PodGroup by its name, since the snapshot may lack the object."""
    if not pod.batch_scheduler:
        return []
    noted = [pod.field["metadata", "annotations", key].text for key in _GANG_NAMES]
    usual = [f"ray-{name_of(top)}-pg" for top in (live.top, live.owner) if top]
    return next(filter(None, (live.events_of("PodGroup", name) for name in (*noted, *usual))), [])


def _batch_scheduler_message(live: ResourceSnapshot, pod: LivePod) -> str:
    if not (pod.is_unscheduled and pod.batch_scheduler) or pod.spec["schedulingGates"]:
        return ""
    events = [*_gang_events(live, pod)[-2:], *pod.events[-2:]]
    words = [sentence(pod.record.message or ""), *(event.message for event in events)]
    return " ".join(w for w in dict.fromkeys(words) if w and not ABOUT_CLAIMS.search(w))


def _unanswered(live: ResourceSnapshot, pod: LivePod) -> str:
    answered = condition(pod.field, "PodScheduled") or pod.events or _gang_events(live, pod)
    if not pod.is_unscheduled or answered or pod.spec["schedulingGates"]:
        return ""
    return pod.spec["schedulerName"].text or "default-scheduler"
