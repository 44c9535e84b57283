"""One job's report: how it ended and why, its readings, and where the time and money went."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from kuberay_nb._core.findings import Finding
from kuberay_nb._core.quantities import format_bytes
from kuberay_nb._core.records import State
from kuberay_nb._core.wording import duration
from kuberay_nb._hardware.prices import money
from kuberay_nb._ray.run_record import Loss, RunRecord
from kuberay_nb._views.chart_svg import legend, series_svg
from kuberay_nb._views.charts import timeline
from kuberay_nb._views.findings import findings_list
from kuberay_nb._views.markup import (
    Content,
    Markup,
    Tone,
    badge,
    caption,
    clock,
    context_and_namespace,
    join,
    muted,
    notice,
    section,
    simulated_label,
    table,
    tag,
    title_bar,
    unknown,
)
from kuberay_nb._views.panel_events import events_panel
from kuberay_nb._views.report import page_html
from kuberay_nb._views.workloads import JOB_TONES

_TONES: dict[str, Tone] = {**JOB_TONES, "lost": "bad", "unknown": "warn"}
_MOMENT = "%b %d %H:%M:%S"
_NO_CHIP_READINGS = (
    "Ray gave no readings of the chips. For TPUs it needs Ray 2.48 or later, with "
    "TPU_DEVICE_PLUGIN_ADDR set."
)


@dataclass(frozen=True)
class Span:
    """A phase of a run."""

    name: str
    seconds: float | None
    pods: Mapping[str, float] | None = None
    """How many Pods of each group it held, on average. None if that is not known."""
    note: str | None = None


@dataclass(kw_only=True)
class Run:
    """All that a job's report shows, already masked."""

    name: str
    state: State
    """Its cluster's name and groups, with the run's events and history."""
    outcome: str
    message: str
    command: str | None = None
    started: float | None = None
    ended: float | None = None
    findings: Sequence[Finding] = ()
    log_title: str = "Its last lines"
    log: str = ""
    spans: Sequence[Span] = ()
    prices: Mapping[str, float] = field(default_factory=dict)
    """An hour of one Pod, for each group that has a price."""
    accelerated: Sequence[str] = ()
    """The groups with TPUs or GPUs that it held."""
    records: Sequence[RunRecord] = ()
    losses: Sequence[Loss] = ()
    is_simulated: bool = False
    own_spill: Markup | None = None
    """On a shared cluster, what is known to be this job's."""
    notes: dict[str, str] = field(default_factory=dict)
    """By section: why it is missing, or what to know of it."""


def run_report_html(run: Run) -> str:
    tone, state = _TONES.get(run.outcome, "busy"), run.state
    warned = replace(state, events=tuple(e for e in state.events if e.type == "Warning"))
    times = [
        f"{word} {clock(time, _MOMENT)}"
        for word, time in (("started", run.started), ("ended", run.ended))
        if time
    ]
    card = tag(
        "div.krn-card",
        title_bar(
            run.name,
            badge(run.outcome.title(), tone),
            muted(context_and_namespace(state.context, state.namespace)),
            data_outcome=run.outcome,
        ),
        caption(" · ".join(filter(None, [state.name and f"cluster {state.name}", *times]))),
        tag("pre", run.command) if run.command else None,
        notice(run.message, tone=tone),
        _section(run, "why", "Why", findings_list(run.findings)),
        _section(run, "log", run.log_title, run.log and tag("pre", run.log)),
        _section(run, "time", "Time and money", _time_and_money(run)),
        _section(run, "lost", "Pods lost", _losses(run)),
        _section(run, "spill", "What spilled", join(run.own_spill, _spills(run))),
        _section(run, "readings", "Over the whole run", _charts(run)),
        _section(run, "events", "Warnings", events_panel(warned) if warned.events else None),
    )
    return page_html(f"Report of {run.name}", card)


def _section(run: Run, key: str, title: str, body: Content) -> Markup:
    note = run.notes.get(key)
    if not body:
        return section(title, notice(note or "Nothing was recorded.", tone="idle", data_empty=key))
    return section(title, tag("div", body, data_part=key), caption(note) if note else None)


def _time_and_money(run: Run) -> Markup | None:
    if not run.spans:
        return None
    whole = sum(span.seconds or 0 for span in run.spans)
    costs = [_cost(run, span) for span in run.spans]
    rows = [_row(span, cost, whole) for span, cost in zip(run.spans, costs, strict=True)]
    if run.accelerated and run.records:
        idle = _idle(run)
        label = simulated_label() if run.is_simulated and idle.seconds is not None else None
        rows.append(_row(idle, _cost(run, idle), whole, label))
    known = [cost for cost in costs if cost is not None]
    partly = "Without what is missing above." if len(known) < len(costs) else None
    rows.append(_row(Span("In all", whole, note=partly), sum(known) if known else None, 0))
    return table(("", ">Time", ">Share", ">Cost", ""), rows)


def _idle(run: Run) -> Span:
    name = "of which chips idle"
    uses = [(g, use) for r in run.records for g, use in r.groups.items() if g in run.accelerated]
    read, held = sum(use.read for _, use in uses), sum(use.pods for _, use in uses)
    if not read:
        return Span(name, None, note=_NO_CHIP_READINGS if held else "It ran too briefly to tell.")
    idle = sum(use.idle for _, use in uses)
    seconds = idle / held * sum(record.seconds for record in run.records)
    pods = dict.fromkeys(dict(uses), 0.0)
    for group, use in uses:
        pods[group] += use.idle / seconds if seconds else 0
    unread = f" Chips were read for {read / held:.0%} of the time." if read < 0.95 * held else ""
    return Span(name, seconds, pods, f"Under 5% use, averaged over the chips.{unread}")


def _cost(run: Run, span: Span) -> float | None:
    if span.seconds is None or span.pods is None:
        return None
    if span.pods and not span.pods.keys() & run.prices.keys():
        return None
    hourly = sum(run.prices.get(group, 0) * pods for group, pods in span.pods.items())
    return hourly * span.seconds / 3600


def _row(span: Span, cost: float | None, whole: float, label: Content = None) -> Markup:
    seconds = span.seconds
    return tag(
        "tr",
        tag("td.krn-tight", span.name if whole else tag("b", span.name), " ", label),
        tag("td.krn-number", unknown() if seconds is None else _took(seconds)),
        tag("td.krn-number", f"{seconds / whole:.0%}" if whole and seconds is not None else None),
        tag("td.krn-number", unknown() if cost is None else money(cost)),
        tag("td.krn-muted.krn-prose", span.note),
        data_phase=span.name,
        data_seconds=None if seconds is None else round(seconds),
    )


def _took(seconds: float) -> str:
    return duration(seconds) if seconds >= 0.5 else "0 s"


def _losses(run: Run) -> Markup | None:
    if not run.losses:
        return caption("None, as far as Ray saw.") if _are_read(run) else None
    rows = (
        tag(
            "tr",
            tag("td.krn-tight", clock(loss.time, _MOMENT) if loss.time else unknown()),
            tag("td.krn-mono", loss.pod),
            tag("td.krn-prose", loss.reason),
            data_lost=loss.pod,
        )
        for loss in run.losses
    )
    return table(("Time", "Pod", "What Ray said"), rows)


def _spills(run: Run) -> Markup | None:
    spills = [spill for record in run.records for spill in record.spills]
    if not spills:
        points = (p for record in run.records for line in record.lines.values() for p in line)
        if _are_read(run) and all(point.store_used_bytes is None for point in points):
            return caption("Not known: Ray gave no readings of the object stores.")
        return caption("Nothing, up to the last reading.") if _are_read(run) else None
    rows = (
        tag(
            "tr",
            tag("td.krn-mono", spill.pod),
            (
                tag("td.krn-number", unknown() if size is None else format_bytes(size))
                for size in (spill.spilled_bytes, spill.restored_bytes, spill.store_bytes)
            ),
            tag("td.krn-number", _took(spill.milliseconds / 1000)),
        )
        for spill in spills
    )
    total = sum(spill.spilled_bytes for spill in spills)
    amount = tag("b", format_bytes(total), data_spilled_bytes=total)
    columns = ("Pod", ">Spilled", ">Restored", ">Object store", ">Writing and reading")
    return join(
        tag("p", "Its Pods spilled ", amount, " in all during the run."),
        table(columns, rows),
    )


def _are_read(run: Run) -> bool:
    return any(record.lines for record in run.records)


def _charts(run: Run) -> Markup | None:
    if not run.state.history:
        return None
    drawn = timeline(run.state)
    charts = [chart for chart in drawn.charts if chart.measure != "volume_used_bytes"]
    note = "A point is its span’s peak; for rates and chips, its mean. Disks are not recorded."
    if any(record.by_group for record in run.records):
        note += " A line is a group: its highest Pod, the sum of its rates, the mean of its chips."
    drawn = replace(drawn, charts=charts, note=note)
    return join(legend(drawn), series_svg(drawn))
