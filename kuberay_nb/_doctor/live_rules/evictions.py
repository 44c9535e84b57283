"""Evicted and lost Pods. The operator deletes them at once, so often only events remain."""

from __future__ import annotations

import re
from dataclasses import dataclass

from kuberay_nb._core.wording import counted
from kuberay_nb._doctor.field import Field, Problems
from kuberay_nb._doctor.resource_snapshot import LivePod, ResourceSnapshot
from kuberay_nb._doctor.rule import rule
from kuberay_nb._doctor.snapshot import sentence

_DISK = re.compile(r"ephemeral.(local.)?storage|emptydir|DiskPressure", re.IGNORECASE)
_FULL_VOLUME = re.compile(r'EmptyDir volume "([^"]+)" exceeds')
_PLAN = "In Python, kn.plan_spill sizes spills."
_EVICTED = re.compile("Evicted")
_TAKEN = re.compile(
    r"Preempt(ed|ing)|Evict|NodeNotReady|NodeLost|TaintManagerEviction|(Node)?Shutdown|Terminated"
    r"|ScaleDown|Drained|OutOf\S+|UnexpectedAdmissionError|NodeAffinity"
)
_LOSS_FIXES = {
    "UnexpectedAdmissionError": "The node could not hand over a device: restart its device "
    "plugin, or cordon it and have it repaired.",
    "ScaleDown": "The cluster autoscaler emptied its node. To forbid that, annotate the Pod "
    'template with cluster-autoscaler.kubernetes.io/safe-to-evict: "false".',
    "Evicted": "Karpenter emptied its node. To forbid that, unless a Spot node is reclaimed, "
    'annotate the Pod template with karpenter.sh/do-not-disrupt: "true".',
}
# Karpenter's event has the kubelet's reason, but is not about what the Pod used.
_DRAINED = re.compile(r"Evicted pod[:.]")
_FIRST_TO_REPLACE_EVICTED = (1, 2)
_FRESH_SECONDS, _KEPT_SECONDS = 1800, 3600
# The job's time is by a node's clock, and the Pod's by the API server's.
_SKEW_SECONDS = 30


@dataclass(frozen=True)
class _Loss:
    pod: str
    reason: Field
    message: str
    age: float


@rule("evicted", "error", "Request as much as the Pod uses, so that it is not the first to go.")
def evicted(live: ResourceSnapshot) -> Problems:
    """The kubelet evicted a Pod, often for a full disk. After 30 minutes, this is a warning."""
    if losses := _losses(live, _EVICTED):
        last, cause, fix = losses[-1], "", None
        if '"shared-mem"' in last.message:
            cause = " It filled /dev/shm, which holds the object store."
            fix = "Raise the memory limit or that volume's sizeLimit, or shrink the object store."
        elif _DISK.search(last.message):
            cause = " Spilling is the usual cause."
            fix = f"Give the group a spill volume that is large enough. {_PLAN}"
            if full := _FULL_VOLUME.search(last.message):
                fix = f"Raise the sizeLimit of the volume {full[1]!r}. {_PLAN}"
        is_head = live.head and live.head.status["reason"].text == "Evicted"
        if is_head and live.operator and live.operator.is_before(_FIRST_TO_REPLACE_EVICTED):
            cause += " KubeRay before 1.2 may leave an evicted head as it is."
            fix = f"Delete the head Pod, or upgrade KubeRay. {fix or evicted.fix}"
        yield last.reason.problem(
            f"Pod {last.pod} was evicted{_others(losses)}, and its objects were lost.{cause} "
            f"The kubelet says: {last.message}",
            fix,
            severity="warning" if last.age > _FRESH_SECONDS else None,
        )


@rule("pod-lost", "warning", "Checkpoint often, or use on-demand nodes and a higher priority.")
def pod_lost(live: ResourceSnapshot) -> Problems:
    """A Pod was preempted, or its node refused it or went away. A node that is down is an error."""

    def is_stranded(pod: LivePod) -> bool:
        node = live.snapshot.nodes.get(pod.record.node or "")
        return node is not None and node.is_down

    unready = not all(pod.record.ready for pod in live.pods)
    stranded = list(live.per_group(is_stranded, cause=bool)) if unready else []
    for pod, who, _ in stranded:
        yield pod.spec["nodeName"].problem(
            f"{who} cannot run: the node {pod.record.node} is not ready.",
            "Wait for the node to be repaired, or delete the Pod so that it is placed anew.",
            severity="error",
        )
    if not stranded and (losses := _losses(live, _TAKEN)):
        last = losses[-1]
        message = f"Pod {last.pod} was lost ({last.reason.text}){_others(losses)}: {last.message}"
        if any(g.hosts > 1 and f"-{g.name}-" in last.pod for g in live.resource.workers):
            message += " One lost host takes its whole slice down."
        yield last.reason.problem(message, _LOSS_FIXES.get(last.reason.text))
    if live.head and _is_newer_than_its_job(live, live.head):
        yield live.head.field["metadata", "creationTimestamp"].problem(
            "The head Pod was replaced after the job started. A driver dies with its head, so the "
            "job is probably lost, although the RayJob says RUNNING.",
            "If Ray no longer lists the job as running, delete the RayJob and submit it again.",
        )


def _is_newer_than_its_job(live: ResourceSnapshot, head: LivePod) -> bool:
    if live.owner is None or live.owner_state != "Running":
        return False
    status = live.owner["status"]
    job_age = live.snapshot.age(status["rayJobInfo", "startTime"])
    head_age = live.snapshot.age(head.field["metadata", "creationTimestamp"])
    return status["jobStatus"].text == "RUNNING" and job_age > head_age + _SKEW_SECONDS


def _losses(live: ResourceSnapshot, reasons: re.Pattern[str]) -> list[_Loss]:
    """List each Pod that was lost for one of these reasons, the latest last."""
    recovered = {pod.record.name for pod in live.pods if pod.record.ready}
    found: dict[str, _Loss] = {}
    for event in live.pod_events:
        reason = "Drained" if _DRAINED.match(event.message) else event.reason
        if not reasons.fullmatch(reason) or live.since(event) > _KEPT_SECONDS:
            continue
        found.pop(event.name, None)
        is_over = event.reason == "NodeNotReady" and event.name in recovered
        if not (is_over or event.message.startswith("Cancelling")):
            loss = _Loss(event.name, event.field["reason"], event.message, live.since(event))
            found[event.name] = loss
    for pod in live.pods:
        status, name = pod.status, pod.record.name
        if reasons.fullmatch(status["reason"].text):
            found[name] = _Loss(name, status["reason"], sentence(status["message"].text), 0)
    return list(found.values())


def _others(losses: list[_Loss]) -> str:
    return f", like {counted(len(losses) - 1, 'other')}" if len(losses) > 1 else ""
