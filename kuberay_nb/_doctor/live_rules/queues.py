"""What Kueue, a scheduling gate or a suspension holds back, and why."""

from __future__ import annotations

import re

from kuberay_nb._core import labels
from kuberay_nb._doctor.field import Field, Problem, Problems
from kuberay_nb._doctor.resource_snapshot import LivePod, ResourceSnapshot
from kuberay_nb._doctor.rule import fix_for, rule
from kuberay_nb._doctor.snapshot import LiveEvent, condition, latest, sentence
from kuberay_nb._spec.scheduler import QUEUE_LABELS, is_queued

_QUEUE = QUEUE_LABELS["kueue"]
_NEVER_ADMITTED = re.compile(
    "maximum capacity|n't exist|is inactive|is stopped|unavailable in|n't match|untolerated"
)
# One flavor that is merely busy is enough, whatever is wrong with the others.
_BUSY = re.compile("insufficient unused quota|Pending the preemption")
_FIXES = {
    "unavailable in": "Have that resource added to the ClusterQueue's coveredResources, with a "
    "quota, or stop requesting it.",
    "n't exist": "Have that queue created, or correct the queue's label.",
    "is inactive": "See the ClusterQueue's Active condition: it may lack a flavor or a check.",
}
_GRACE_SECONDS = 60
_GATE_SECONDS = 300


@rule("kueue-waiting", "error", "Ask for less, choose another queue, or have its quota raised.")
def kueue_waiting(live: ResourceSnapshot) -> Problems:
    """Kueue has not admitted the resource. An ordinary wait for its turn is a warning."""
    queue = live.resource.labels[_QUEUE]
    is_job_admitted = live.owner and not live.owner["spec", "suspend"].is_true
    is_left = is_job_admitted and live.owner_state == "Initializing" and live.age > _GRACE_SECONDS
    if queue and live.is_suspended and is_left:
        yield queue.problem(
            "Its RayJob was admitted, but Kueue holds the job's cluster too, by this label.",
            "Upgrade Kueue, which then leaves a job's cluster alone.",
        )
    is_held = live.is_suspended or is_queued(live.top.value)  # a service's switch is elsewhere
    if live.owner or live.is_over or not (is_held or any(map(_gates, live.pods))):
        return
    if workload := _workload(live):
        yield from _kueue_reason(live, workload)
    elif not (queue and is_held):
        return
    elif not live.snapshot.knows("Workload") and (event := _last_refusal(live)):
        yield _unreserved(queue, queue.text, event.message)
    elif not live.snapshot.knows("Workload"):
        message = f"It waits in Kueue's queue {queue.text!r}. Only its Workload says why."
        yield queue.warning(message, "See: kubectl describe workloads")
    elif live.age > _GRACE_SECONDS and not _is_being_requeued(live):
        fix = "Check that Kueue runs, with its Ray integration on."
        yield queue.problem("It waits for Kueue, but Kueue has made no Workload for it.", fix)


@rule("scheduling-gated", "error", "Check the controller that the gate names: only it lifts it.")
def scheduling_gated(live: ResourceSnapshot) -> Problems:
    """A scheduling gate keeps Pods from the scheduler. At first this is a note."""
    for pod, who, gates in live.per_group(_gates, cause=str):
        is_waiting = "kueue" in gates and any(kueue_waiting.find(live))
        yield pod.spec["schedulingGates"].problem(
            f"{who} cannot be scheduled until the scheduling gate {gates} is lifted.",
            severity="note" if is_waiting or live.is_young(pod, _GATE_SECONDS) else None,
        )


@rule("suspended", "note", "Resume it.")
def suspended(live: ResourceSnapshot) -> Problems:
    """The resource is suspended, so it has no Pods."""
    switch = live.resource.spec["suspend"]
    if live.is_suspended and not (live.resource.labels[_QUEUE] or _workload(live)):
        yield switch.problem("It is suspended, so it has no Pods.")
    elif not switch and condition(live.top, "RayClusterSuspended")["status"].text == "True":
        message = "suspend was removed, which leaves it suspended."
        yield switch.problem(message, "Resume it, which sets suspend to false.", severity="error")


def _gates(pod: LivePod) -> str:
    return ", ".join(gate["name"].text for gate in pod.spec["schedulingGates"].items)


def _workload(live: ResourceSnapshot) -> Field | None:
    """Return the newest unfinished Workload. An elastic job gets one for each change of size."""
    workloads = live.children("Workload")
    current = [w for w in workloads if condition(w, "Finished")["status"].text != "True"]
    return max(current, key=lambda w: w["metadata", "creationTimestamp"].text, default=None)


def _is_being_requeued(live: ResourceSnapshot) -> bool:
    """After an edit Kueue deletes the Workload, and makes the next only when the Pods have gone."""
    deleted = latest(live.own_events, "DeletedWorkload")
    return bool(deleted and (live.all_pods or live.snapshot.now - deleted.time < _GRACE_SECONDS))


def _last_refusal(live: ResourceSnapshot) -> LiveEvent | None:
    """Find Kueue's last refusal in the events of the Workload that it names after the resource."""
    own = re.compile(rf"{live.resource.kind.lower()}-{re.escape(live.name)}-\w{{5}}")
    events = live.events_named("Workload", own.fullmatch)
    return latest(events[-1:], "Pending", "Inadmissible")


def _unreserved(at: Field, queue: str, detail: str) -> Problem:
    place = at.top["metadata", "annotations", labels.PLACE_IN_LINE].text
    reason = sentence(detail[:1].upper() + detail[1:])
    parts = (f"Kueue has reserved no quota for it in queue {queue!r}.", place, reason)
    message = " ".join(filter(None, parts))
    if _NEVER_ADMITTED.search(detail) and not _BUSY.search(detail):
        return at.problem(message, fix_for(detail, _FIXES))
    fix = "Wait for its turn, or ask for less."
    return at.problem(message, fix, severity="warning" if detail else "note")


def _kueue_reason(live: ResourceSnapshot, workload: Field) -> Problems:
    reserved, active = condition(workload, "QuotaReserved"), workload["spec", "active"]
    admitted, evicted = condition(workload, "Admitted"), condition(workload, "Evicted")
    checks = [c for c in workload["status", "admissionChecks"].items if c["state"].text != "Ready"]
    if active.value is False:
        detail = sentence(evicted["message"].text)
        fix = "Set the Workload's spec.active to true."
        yield active.problem(f"Kueue has deactivated it. {detail}".strip(), fix)
    elif evicted["status"].text == "True" and evicted["reason"].text == "PodsReadyTimeout":
        detail = sentence(reserved["message"].text)
        yield evicted.warning(
            f"Kueue admitted it, then queued it again as its Pods were not ready in time. {detail}",
            "Fix what the Pods' events name. If nodes or images are only slow, have Kueue's "
            "waitForPodsReady.timeout raised.",
        )
    elif reserved["status"].text != "True":
        yield _unreserved(reserved, workload["spec", "queueName"].text, reserved["message"].text)
    elif checks:
        check, detail = checks[0], sentence(checks[0]["message"].text)
        yield check.problem(
            f"Kueue has reserved quota, and waits for the check {check['name'].text}. {detail}",
            "Wait; such a check usually ends when nodes have been provisioned.",
            severity=None if check["state"].text == "Rejected" else "warning",
        )
    elif live.is_suspended and live.snapshot.age(admitted["lastTransitionTime"]) > _GATE_SECONDS:
        fix = "See Kueue's log: a webhook may refuse its update."
        yield admitted.problem("Kueue admitted it minutes ago, but has not resumed it.", fix)
