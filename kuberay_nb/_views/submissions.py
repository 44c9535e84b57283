"""The jobs of a running cluster, and who holds its slices."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from kuberay_nb._core.records import Pod, State
from kuberay_nb._core.wording import counted, duration
from kuberay_nb._views.change import some_of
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
from kuberay_nb._views.selection import job_link

if TYPE_CHECKING:
    from kuberay_nb._ray.jobs import Submitted

_MAX_ROWS = 10
_TONES: dict[str, Tone] = {"RUNNING": "busy", "SUCCEEDED": "good", "FAILED": "bad"}


def jobs_table(jobs: Sequence[Submitted], state: State, now: float) -> Markup:
    """Jobs and notebooks: first those that hold hosts, then others that run, then the ended."""
    if not jobs:
        none = "Ray lists no job now." if state.jobs else "No job yet."
        how = ' cluster.submit("python train.py", working_dir=".") starts one.'
        return join(_lost_notice(state), caption(none, how))
    pods = {pod.name: pod for pod in state.pods}
    shown = sorted(jobs, key=lambda job: (job.is_over, job.is_over or not job.pods))[:_MAX_ROWS]
    columns = ("Job", "Status", "Hosts", "Owner", f"Started\u00a0({clock(now, '%Z')})", ">Time")
    return join(
        _lost_notice(state),
        table(columns, (_row(job, pods, now) for job in shown)),
        caption(f"The Job menu under Logs has all {len(jobs):,}.") if jobs[_MAX_ROWS:] else None,
    )


def job_label(job: Submitted) -> str:
    """A job's id and the start of its command, or the notebook that it stands for, for a menu."""
    if job.notebook:
        return f"Notebook {_shortened(job.notebook, 40)} · group {job.group}"
    return f"{job.id} · {_shortened(job.command, 40)}"


def stop_question(job: Submitted) -> Markup:
    hosts = f" on {counted(job.hosts, 'host')}" if job.hosts else ""
    if job.notebook:
        return join(
            tag("div", tag("b", f"Release the hosts of notebook {_shortened(job.notebook, 80)}?")),
            caption(f"The variables of {job.owner or 'its owner'}{hosts} are lost."),
            caption("A cell that is running there ends."),
        )
    return join(
        tag("div", tag("b", f"Stop job {job.id}?")),
        tag("div.krn-mono", _shortened(job.command, 200)),
        caption(f"Its processes end{hosts}, and what they have not saved is lost."),
    )


def job_summary(job: Submitted) -> Markup:
    """A job's status and command, and why it failed, to go above its log."""
    command = tag("span.krn-mono", _shortened(job.command, 200)) if not job.notebook else None
    failure = notice(_shortened(job.message, 600), tone="bad") if job.status == "FAILED" else None
    return join(caption(_status(job), " ", command), failure)


def _lost_notice(state: State) -> Markup | None:
    """Names the jobs that Ray lost, until another one starts."""
    last = max((job.started for job in state.jobs), default=0)
    lost = [job.id for job in state.jobs if job.status == "LOST" and (job.ended or 0) >= last]
    words = f"Lost with Ray’s head, and so with no log or outcome: {some_of(lost)}."
    return notice(words, tone="warn") if lost else None


def _status(job: Submitted) -> Markup:
    if job.hosts and not job.is_over and not job.pods:
        return badge("Waiting", "idle")
    return badge(job.status.capitalize(), _TONES.get(job.status, "idle"))


def _place(job: Submitted, pods: Mapping[str, Pod]) -> str:
    slices = {pods[name].slice for name in job.pods if name in pods} - {None}
    if len(slices) == 1:
        return f"{job.group} › slice {slices.pop()}"
    size = counted(len(slices), "slice") if slices else counted(job.hosts or 0, "host")
    return f"{job.group}, {size}"


def _row(job: Submitted, pods: Mapping[str, Pod], now: float) -> Markup:
    started, end = job.started, job.ended if job.is_over else now
    name = f"Notebook {job.notebook}" if job.notebook else job.command
    return tag(
        "tr",
        tag(
            "td.krn-prose",
            job_link(job.id, tag("span.krn-mono", _shortened(name, 80))),
            None if job.notebook else tag("div.krn-label", job.id),
        ),
        tag("td.krn-tight", _status(job)),
        tag("td.krn-tight", _place(job, pods) if job.hosts else "head"),
        tag("td", _shortened(job.owner, 40) if job.owner else unknown()),
        tag("td.krn-muted.krn-tight", short_clock(started, now) if started else unknown()),
        tag("td.krn-number", duration(max(end - started, 0)) if started and end else unknown()),
        data_job=job.id,
        data_open_job=job.id,
        data_holds=bool(job.pods) and not job.is_over,
    )


def _shortened(text: str, most: int) -> str:
    text = " ".join(text.split())
    return text if len(text) <= most else f"{text[: most - 1]}…"
