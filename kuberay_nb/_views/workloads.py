"""A RayJob's or RayService's progress, and the questions that the dashboard's buttons ask."""

from __future__ import annotations

import time
from collections.abc import Iterator
from typing import TYPE_CHECKING

from kuberay_nb._core.wording import duration
from kuberay_nb._views.markup import (
    Content,
    Markup,
    Tone,
    badge,
    caption,
    context_and_namespace,
    introduction,
    muted,
    notice,
    section,
    stat,
    table,
    tag,
    title_bar,
    unknown,
)

if TYPE_CHECKING:
    from kuberay_nb._spec.job_status import JobStatus
    from kuberay_nb._spec.service_status import Deployment, ServiceStatus


_CONSEQUENCES = {
    "Delete": "Whatever it runs is ended, and its own clusters, files and logs are deleted.",
    "Suspend": "Its command is ended, and its cluster and log are deleted. Resuming starts afresh.",
    "Resume": "It runs from the start on a new cluster, which costs money.",
}

JOB_TONES: dict[str, Tone] = {
    "succeeded": "good",
    "failed": "bad",
    "stopped": "warn",
    "retrying": "warn",
    "suspended": "idle",
}
_STEPS = {"queued": "Queue", "starting": "Cluster", "running": "Command", "succeeded": "Done"}

_MOST_CHARACTERS = 3000
_SERVICE_TONES: dict[str, Tone] = {
    "running": "good",
    "healthy": "good",
    "unhealthy": "warn",
    "failed": "bad",
    "deploy_failed": "bad",
    "suspended": "idle",
    "not_started": "idle",
}


def change_question(title: str, context: str, namespace: str, change: Content) -> Markup:
    """Asks whether to make a change, and says in which namespace."""
    where = muted("In ", context_and_namespace(context, namespace))
    return tag("div", introduction(f"{title}?", where), change, role="alert", data_question=title)


def accepted_notice(title: str) -> Markup:
    return notice(
        f"{title}: accepted. The Pods below show its progress.", tone="good", role="status"
    )


def deleted_notice(name: str) -> Markup:
    words = f"Deleted {name}, with its Pods. Node pools bill until they scale down."
    return notice(words, tone="good", role="status")


def workload_title(kind: str, name: str, context: str, namespace: str, *, deleted: bool) -> Markup:
    return title_bar(
        name,
        tag("span", badge("Deleted", "bad"), data_deleted=True) if deleted else None,
        muted(kind, " · ", context_and_namespace(context, namespace)),
    )


def workload_question(verb: str, kind: str, name: str, context: str, namespace: str) -> Markup:
    """Asks whether to `Delete`, `Suspend` or `Resume` a RayJob or RayService."""
    consequence = tag("div", _CONSEQUENCES[verb])
    return change_question(f"{verb} the {kind} {name}", context, namespace, consequence)


def job_panel(status: JobStatus, *, retries: int, deadline: int | None, queue: bool) -> Markup:
    """A RayJob's steps, time, attempt and message."""
    tone = JOB_TONES.get(status.state, "busy")
    message = (f"{status.reason}: " if status.reason else None, status.message)
    return section(
        "Progress",
        tag("div.krn-stats", _steps(status, queue), _stats(status, retries, deadline)),
        notice(message, tone=tone) if tone in ("bad", "warn") else caption(message),
        aside=tag("span", badge(status.state.title(), tone), data_job_state=status.state),
    )


def service_panel(status: ServiceStatus) -> Markup:
    """A RayService's state, and a row for each Serve deployment."""
    tone = _tone(status.state)
    is_doubled = status.active_cluster and status.pending_cluster
    doubled = " Two clusters hold their chips until the switch." if is_doubled else None
    rows = [_rows(deployment) for deployment in status._deployments]
    return section(
        "Service",
        None if status.state == "running" else notice(status.message, doubled, tone=tone),
        table(["Application", "", "Deployment", "", "Cluster"], rows) if rows else None,
        aside=tag("span", badge(status.state, tone), data_service_state=status.state),
    )


def _steps(status: JobStatus, queue: bool) -> Markup | None:
    states = [state for state in _STEPS if queue or state != "queued"]
    if status.state not in states:
        return None
    reached = len(states) if status.state == "succeeded" else states.index(status.state)
    badges = (
        (
            muted(" → ") if place else None,
            badge(
                _STEPS[state], "good" if place < reached else "idle" if place > reached else "busy"
            ),
        )
        for place, state in enumerate(states)
    )
    return tag("div.krn-stat", tag("div.krn-label", "Steps"), tag("div", badges))


def _stats(status: JobStatus, retries: int, deadline: int | None) -> Iterator[Markup]:
    if status.started:
        end = status.ended.timestamp() if status.ended else time.time()
        limit = f"of {duration(deadline)} at most" if deadline else None
        label = "Took" if status.ended else "Elapsed"
        yield stat(label, duration(end - status.started.timestamp()), limit)
    if retries:
        yield stat("Attempt", status.attempt, f"of {retries + 1}")


def _tone(word: str) -> Tone:
    return _SERVICE_TONES.get(word.lower(), "busy")


def _badge(word: str | None) -> Content:
    return badge(word.lower().replace("_", " "), _tone(word)) if word else None


def _rows(deployment: Deployment) -> Content:
    cells = (
        deployment.application,
        _badge(deployment.status),
        deployment.deployment or unknown(),
        _badge(deployment.deployment_status),
        [deployment.cluster, " ", muted(deployment.role)],
    )
    row = tag("tr", (tag("td", cell) for cell in cells), data_application=deployment.application)
    if not deployment.message:
        return row
    reason = tag("div.krn-mono.krn-reply-text", deployment.message[-_MOST_CHARACTERS:], tabindex=0)
    return [row, tag("tr.krn-reason", tag("td", reason, colspan=len(cells)))]
