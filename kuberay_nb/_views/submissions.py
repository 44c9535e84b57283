"""The jobs of a running cluster."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from kuberay_nb._core.wording import counted, duration
from kuberay_nb._views.markup import (
    Markup,
    Tone,
    badge,
    caption,
    clock,
    join,
    notice,
    short_clock,
    table,
    tag,
    unknown,
)

if TYPE_CHECKING:
    from kuberay_nb._ray.jobs import Submitted

_MAX_ROWS = 10
_TONES: dict[str, Tone] = {"RUNNING": "busy", "SUCCEEDED": "good", "FAILED": "bad"}


def submissions_table(jobs: Sequence[Submitted], now: float) -> Markup:
    """A table of Ray jobs, with those that still run first."""
    if not jobs:
        return caption('No job yet. cluster.submit("python train.py", working_dir=".") starts one.')
    shown = sorted(jobs, key=lambda job: job.is_over)[:_MAX_ROWS]
    columns = ("Job", "Status", "Command", "Where", f"Started\u00a0({clock(now, '%Z')})", ">Time")
    return join(
        table(columns, (_row(job, now) for job in shown)),
        caption(f"submissions() has all {len(jobs):,}.") if len(jobs) > _MAX_ROWS else None,
    )


def job_label(job: Submitted) -> str:
    """A job's id and the start of its command, for a menu."""
    return f"{job.id} · {_shortened(job.command, 40)}"


def stop_question(job: Submitted) -> Markup:
    hosts = f" on {counted(job.hosts, 'host')}" if job.hosts else ""
    return join(
        tag("div", tag("b", f"Stop job {job.id}?")),
        tag("div.krn-mono", _shortened(job.command, 200)),
        caption(f"Its processes end{hosts}, and what they have not saved is lost."),
    )


def failure_notice(job: Submitted) -> Markup | None:
    return notice(_shortened(job.message, 600), tone="bad") if job.status == "FAILED" else None


def _row(job: Submitted, now: float) -> Markup:
    started = job.started
    return tag(
        "tr",
        tag("td.krn-tight", tag("span.krn-mono", job.id)),
        tag("td.krn-tight", badge(job.status.capitalize(), _TONES.get(job.status, "idle"))),
        tag("td.krn-prose", tag("span.krn-mono", _shortened(job.command, 80))),
        tag("td.krn-tight", f"{job.group}, {counted(job.hosts, 'host')}" if job.hosts else "head"),
        tag("td.krn-muted.krn-tight", short_clock(started, now) if started else unknown()),
        tag("td.krn-number.krn-tight", _time(job, now)),
        data_job=job.id,
        data_status=job.status,
    )


def _time(job: Submitted, now: float) -> str:
    end = job.ended if job.is_over else now
    return duration(end - job.started) if job.started and end else unknown()


def _shortened(text: str, most: int) -> str:
    text = " ".join(text.split())
    return text if len(text) <= most else f"{text[: most - 1]}…"
