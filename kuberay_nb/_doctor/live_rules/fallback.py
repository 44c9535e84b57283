"""What is wrong when no other rule can say why, and what could not be checked."""

from __future__ import annotations

from collections import Counter

from kuberay_nb._doctor.field import Problems
from kuberay_nb._doctor.resource_snapshot import LivePod, ResourceSnapshot
from kuberay_nb._doctor.rule import rule
from kuberay_nb._doctor.snapshot import condition, seconds, sentence

_HEAD_FAULT = ("BackOff", "Err", "OOMKilled", "Invalid")
_QUIET_SECONDS = 300
# Large images take many minutes to pull.
_START_SECONDS = 900


@rule("not-ready", "warning", "See the Pods' events and logs, and the operator's log.")
def not_ready(live: ResourceSnapshot) -> Problems:
    """Pods are missing or have long been unready, and nothing else says why."""
    if live.is_over or live.is_suspended:
        return
    if not live.pods:
        yield from _head_by_status(live)
    if live.wants_pods and live.pods and _is_quiet(live):
        yield from _missing_pods(live)
    yield from _no_endpoints(live)

    def is_late(pod: LivePod) -> bool:
        in_service = pod.group and not (pod.record.ready or pod.is_unscheduled)
        return bool(in_service) and live.snapshot.age(pod.ready_changed) > _START_SECONDS

    if not live.is_of_a_service:
        for pod, who, _ in live.per_group(is_late, cause=bool):
            last = f" Its last event: {pod.events[-1].message}" if pod.events else ""
            yield condition(pod.field, "Ready").problem(
                f"{who} did not get ready in {_START_SECONDS // 60} min. {pod.record.name} is "
                f"{pod.record.status}.{last}"
            )


@rule("not-checked", "note", "Ask for the right to read them, or for someone else's snapshot.")
def not_checked(live: ResourceSnapshot) -> Problems:
    """Some objects could not be read, so the rules that need them did not run."""
    snapshot = live.snapshot
    if snapshot.unread and not live.owner:
        kinds = ", ".join(f"{kind} ({reason})" for kind, reason in snapshot.unread.items())
        yield live.top.problem(f"Not checked, as they could not be read: {kinds}.")
    elif live.wants_pods and not snapshot.has_record:
        needed = [] if snapshot.knows("Pod") else ["Pod", "Event"]
        if any(pod.is_unscheduled for pod in live.pods):
            needed = ["Node", "Event"]
        if absent := [kind for kind in needed if not snapshot.knows(kind)]:
            yield live.top.problem(
                f"Not checked, as the file has none: {', '.join(absent)}.",
                f"Save them too: kuberay-nb doctor {live.name} --save FILE",
            )


def _head_by_status(live: ResourceSnapshot) -> Problems:
    """Report a failed head from the resource's status, for when its Pods cannot be seen."""
    top, child = live.top, live.status["rayClusterName"].text
    if child and live.find("RayCluster", child):
        return
    status = top["status", "rayClusterStatus"] or top["status"]
    head = status["conditions"].named("HeadPodReady", key="type")
    if head["status"].text == "False" and any(w in head["reason"].text for w in _HEAD_FAULT):
        detail = sentence(head["message"].text)
        message = f"The head Pod is not ready ({head['reason'].text}). {detail}"
        yield head.problem(message, severity="error")
    elif status["state"].text == "failed":
        detail = sentence(status["reason"].text)
        yield status["state"].problem(f"The operator reports failure. {detail}", severity="error")


def _no_endpoints(live: ResourceSnapshot) -> Problems:
    status, ready = live.status, condition(live.top, "Ready")
    states = {
        application["status"].text
        for side in ("pendingServiceStatus", "activeServiceStatus")
        for application in status[side, "applicationStatuses"].entries.values()
    }
    # The condition dates from the launch, so a slow start needs time since the last change too.
    since = (ready["lastTransitionTime"], status["lastUpdateTime"])
    is_late = min(map(live.snapshot.age, since)) > _QUIET_SECONDS
    if states == {"RUNNING"} and ready["status"].text == "False" and is_late:
        yield ready.problem(
            "Its applications are RUNNING, but the operator finds no endpoint that serves them.",
            "Check that a ready Pod has the label ray.io/serve=true, and see the operator's log.",
        )


def _is_quiet(live: ResourceSnapshot) -> bool:
    """Whether the operator has had time to make what is missing."""
    stamps = [live.status["lastUpdateTime"].text]
    stamps += [pod.field["metadata", "deletionTimestamp"].text for pod in live.all_pods]
    times = [*map(seconds, stamps), *(pod.record.created for pod in live.all_pods)]
    seen = live.status["observedGeneration"].integer
    has_seen_spec = seen in (None, live.top["metadata", "generation"].integer)
    last = max(filter(None, times), default=live.snapshot.now)
    return has_seen_spec and live.snapshot.now - last > _QUIET_SECONDS


def _missing_pods(live: ResourceSnapshot) -> Problems:
    counts = Counter(pod.record.group for pod in live.all_pods)
    for group in live.resource.groups:
        found, wanted = counts[group.name], group.pod_count
        if found < wanted:
            message = f"The operator has made {found} of the {wanted} Pods of {group}."
            if is_broken := found % group.hosts != 0:
                message += " A slice with a missing host cannot run."
            yield group.spec.problem(message, severity="error" if is_broken else None)
