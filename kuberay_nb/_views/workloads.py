"""A RayJob's or RayService's progress, and the questions that the dashboard's buttons ask."""

from __future__ import annotations

import time
from collections.abc import Iterator
from typing import TYPE_CHECKING

from kuberay_nb._core.wording import duration
from kuberay_nb._views.change import cost_phrase
from kuberay_nb._views.markup import (
    Content,
    Markup,
    Tone,
    badge,
    caption,
    context_and_namespace,
    introduction,
    join,
    muted,
    notice,
    table,
    tag,
    title_bar,
    unknown,
)

if TYPE_CHECKING:
    from kuberay_nb._sizing.cost import Cost
    from kuberay_nb._spec.job_status import JobStatus
    from kuberay_nb._spec.service_status import Deployment, ServiceStatus


_CONSEQUENCES = {
    "Delete": "Whatever it runs is ended, and its own clusters, files and logs are deleted.",
    "Suspend": "Its command is ended, and its cluster and log are deleted. Resuming starts afresh.",
    "Resume": "It runs from the start on a new cluster.",
}
_FIT_VERDICTS: dict[bool | None, tuple[str, Tone]] = {
    True: ("It fits.", "good"),
    False: ("It does not fit.", "bad"),
    None: ("It may not fit.", "warn"),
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


def fit_notice(fits: bool | None, reason: str) -> Markup:
    """Whether the nodes have room for an edit."""
    words, tone = _FIT_VERDICTS[fits]
    return notice(tag("b", words), " ", reason, tone=tone, data_fits=str(fits).lower())


def deleted_notice(name: str) -> Markup:
    words = f"Deleted {name}, with its Pods. Node pools bill until they scale down."
    return notice(words, tone="good", role="status")


def namesake_caption(kind: str, name: str) -> Markup:
    """Says that a deleted cluster's, job's or service's dashboard does not follow its name."""
    noun = kind.removeprefix("Ray").lower()
    call = tag("code", f"kw.Dashboard(k8s.{noun}({name!r}))")
    return caption(f"This is the deleted {noun}. To see a later one of its name, run ", call, ".")


def workload_title(kind: str, name: str, context: str, namespace: str, *marks: Content) -> Markup:
    return title_bar(name, marks, muted(kind, " · ", context_and_namespace(context, namespace)))


def workload_question(
    verb: str, kind: str, name: str, context: str, namespace: str, cost: Cost | None
) -> Markup:
    """Asks whether to `Delete`, `Suspend` or `Resume` a RayJob or RayService, at this `cost`."""
    price = tag("b", f" That costs {cost_phrase(cost)}.", data_price=True) if cost else None
    consequence = tag("div", _CONSEQUENCES[verb], price)
    return change_question(f"{verb} the {kind} {name}", context, namespace, consequence)


def job_panel(status: JobStatus, *, retries: int, deadline: int | None, queue: bool) -> Markup:
    """A RayJob's steps, time, attempt and message."""
    tone = JOB_TONES.get(status.state, "busy")
    message = (f"{status.reason}: " if status.reason else None, status.message)
    state = tag("span.krn-live", badge(status.state.title(), tone), data_job_state=status.state)
    is_grave = tone in ("bad", "warn")
    facts = _steps(status, queue), _stats(status, retries, deadline)
    return join(
        tag("div.krn-progress", state, facts, None if is_grave else muted(message)),
        notice(message, tone=tone) if is_grave else None,
    )


def service_panel(status: ServiceStatus) -> Markup:
    """A RayService's state, and a row for each Serve deployment."""
    tone = _tone(status.state)
    is_doubled = status.active_cluster and status.pending_cluster
    doubled = " Two clusters hold their chips until the switch." if is_doubled else None
    rows = [_rows(deployment) for deployment in status._deployments]
    state = tag("span.krn-live", badge(status.state.title(), tone), data_service_state=status.state)
    message = None if status.state == "running" else muted(status.message, doubled)
    return join(
        tag("div.krn-progress", state, message),
        table(["Application", "", "Deployment", "", "Cluster"], rows) if rows else None,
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
    return tag("span", badges)


def _stats(status: JobStatus, retries: int, deadline: int | None) -> Iterator[Markup]:
    if status.started:
        end = status.ended.timestamp() if status.ended else time.time()
        limit = f" of {duration(deadline)} at most" if deadline else None
        label = "Took" if status.ended else "Elapsed"
        yield muted(label, " ", tag("b", duration(end - status.started.timestamp())), limit)
    if retries:
        yield muted("Attempt ", tag("b", status.attempt), f" of {retries + 1}")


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
