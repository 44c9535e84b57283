"""How far a RayJob has come, in one word, from what KubeRay reports of it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal

from kuberay_nb._core import labels
from kuberay_nb._core.manifest import dig, dig_int, dig_text
from kuberay_nb._core.redaction import Masker
from kuberay_nb._core.timing import parse_time
from kuberay_nb._core.wording import abridged
from kuberay_nb._spec.scheduler import QUEUE_LABELS

JobState = Literal[
    "queued",
    "starting",
    "running",
    "retrying",
    "suspending",
    "suspended",
    "succeeded",
    "failed",
    "stopped",
    "deleting",
]
ENDED = ("succeeded", "failed", "stopped")
# Ray's message goes on with the end of the log.
LOG_IN_MESSAGE = ", last available logs"

_MESSAGES: dict[JobState, str] = {
    "retrying": "The attempt failed. Its cluster is being removed, and a new one follows.",
    "suspending": "Its cluster is being removed.",
    "suspended": "It has no cluster. Resume it to run it again from the start.",
    "succeeded": "Its command ended with exit code 0.",
    "stopped": "Someone stopped it in Ray before it had finished.",
    "deleting": "It is being deleted.",
}
_WHILE_RUNNING = {
    None: "Its cluster is ready, and the command is being handed to Ray.",
    "PENDING": "Ray is setting up its runtime env, or waits for resources.",
    "RUNNING": "Its command is running.",
}


@dataclass(frozen=True, kw_only=True)
class JobStatus:
    """A RayJob at one moment, from `Job.status`."""

    state: JobState
    """`queued`, `starting`, `running`, `retrying`, `suspending`, `suspended` or `deleting`; at
    the end `succeeded`, `failed` or `stopped`."""
    message: str
    """What it is doing, or why it failed."""
    reason: str | None
    """KubeRay's word for a failure, such as `AppFailed` or `DeadlineExceeded`."""
    attempt: int
    """1, and one more for each retry."""
    cluster: str | None
    """The name of this attempt's cluster, also after its removal."""
    started: datetime | None
    """When this attempt began, before it had a cluster."""
    ended: datetime | None


def job_status(resource: Mapping[str, Any]) -> JobStatus:
    """A RayJob's status, from the resource."""
    state, failures = _state(resource), dig_int(resource, "status", "failed", default=0)
    is_counted = state in ("failed", "retrying")
    is_under_way = state not in ("queued", "suspended")
    return JobStatus(
        state=state,
        message=_message(resource, state),
        reason=_field(resource, "reason") if is_counted else None,
        attempt=max(failures if is_counted else failures + 1, 1),
        cluster=_field(resource, "rayClusterName"),
        started=_time(_field(resource, "startTime")) if is_under_way else None,
        ended=_time(_field(resource, "endTime")) if state in ENDED else None,
    )


def queue_of(resource: Mapping[str, Any]) -> str | None:
    """Kueue's queue, whose jobs Kueue suspends and resumes."""
    return dig_text(resource, "metadata", "labels", QUEUE_LABELS["kueue"])


def has_own_cluster(resource: Mapping[str, Any]) -> bool:
    """Whether the RayJob makes a cluster, instead of using one that exists."""
    return not dig(resource, "spec", "clusterSelector", labels.RAY_CLUSTER)


def _state(resource: Mapping[str, Any]) -> JobState:
    phase = _field(resource, "jobDeploymentStatus")
    if phase in ("Failed", "ValidationFailed"):
        return "failed"
    if phase == "Complete":
        # KubeRay also calls a stopped job complete, and before v1.1 a failed one.
        outcomes: dict[str | None, JobState] = {"SUCCEEDED": "succeeded", "STOPPED": "stopped"}
        return outcomes.get(_field(resource, "jobStatus"), "failed")
    if dig(resource, "metadata", "deletionTimestamp"):
        return "deleting"
    if dig(resource, "spec", "suspend"):
        held: JobState = "suspended" if phase == "Suspended" else "suspending"
        return "queued" if queue_of(resource) else held
    states: dict[str | None, JobState] = {"Running": "running", "Retrying": "retrying"}
    return states.get(phase, "starting")


def _message(resource: Mapping[str, Any], state: JobState) -> str:
    if state == "failed":
        whole = Masker(resource).mask(_field(resource, "message") or "")
        message = abridged(whole.partition(LOG_IN_MESSAGE)[0].strip())
        return f"{message.rstrip('.')}." if message else "KubeRay does not say why."
    if state == "queued":
        return f"It waits for its turn in Kueue's queue {queue_of(resource)!r}."
    if state == "running":
        ended = "Its command has ended, and KubeRay is collecting the result."
        return _WHILE_RUNNING.get(_field(resource, "jobStatus"), ended)
    if state != "starting":
        return _MESSAGES[state]
    phase = _field(resource, "jobDeploymentStatus")
    if phase == "Waiting":
        return "Its cluster is ready. Submit a job to it, and put that job's id in spec.jobId."
    if phase == "Initializing":
        return f"It waits for the cluster {_field(resource, 'rayClusterName')}."
    return "It waits for KubeRay's operator."


def _field(resource: Mapping[str, Any], name: str) -> str | None:
    return dig_text(resource, "status", name) or None


def _time(text: str | None) -> datetime | None:
    return parse_time(text) if text else None
