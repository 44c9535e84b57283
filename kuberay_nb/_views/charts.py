"""The time charts: build a `Timeline` from a state's history, and draw it in SVG or in plotly."""

from __future__ import annotations

import html
import math
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from operator import attrgetter
from typing import Any

from kuberay_nb._core.quantities import MIB, format_bytes
from kuberay_nb._core.records import Event, JobSpan, Sample, State
from kuberay_nb._core.wording import duration
from kuberay_nb._views.markup import Markup, caption, clock, join, tag
from kuberay_nb._views.selection import Selection, by_slice_or_group

# Colours that read on white and on black, each with its own dashes.
PENS = (
    ("#2f7de1", None),
    ("#e8830c", "7,3"),
    ("#12a17b", "2,3"),
    ("#c45ab3", "10,3,2,3"),
    ("#8a8f98", "4,4"),
    ("#e0524d", "13,4"),
    ("#1fa9c9", "2,2,2,6"),
    ("#a89a16", "6,2,2,2,2,2"),
)
MAX_POINTS = 280
_EVENT_COLUMNS = 60
_TENSORCORE, CPUS = "tensorcore_pct", "cpus_used"
_MEASURES = {
    "store_used_bytes": "Object store in use",
    "volume_used_bytes": "Spill volume in use",
    "spill_bytes_per_second": "Spill rate",
    "restore_bytes_per_second": "Restore rate",
    CPUS: "CPUs in use",
    "memory_used_bytes": "Memory in use",
    "gpu_pct": "GPU use, mean of a Pod’s GPUs",
    _TENSORCORE: "TensorCore use, mean of a Pod’s chips",
}
# These have a chart only where they were read.
_USAGE = (CPUS, "memory_used_bytes", "gpu_pct")
_JOB_ROWS, _MAX_BARS = 3, 40
_JOB_MARKS = {
    "RUNNING": ("#2f7de1", "◔"),
    "SUCCEEDED": ("#12a17b", "✓"),
    "FAILED": ("#e0524d", "✕"),
}
_TIME = attrgetter("time")

_Histories = Sequence[Sequence[Sample]]

_WIDTH, _HEIGHT = 400, 48
_TICK_SECONDS = (2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21600, 43200, 86400)

GREY, _GRID = "#80868b", "rgba(128,134,139,.25)"
_ROW_HEIGHT, _LANE_HEIGHT, _BAR_HEIGHT = 84, 44, 16


@dataclass(frozen=True)
class Curve:
    name: str
    times: Sequence[float]
    values: Sequence[float | None]
    """None breaks the line."""


@dataclass(frozen=True)
class Chart:
    measure: str
    title: str
    lines: Sequence[Curve]
    """In the order of `PENS`."""

    @property
    def is_percent(self) -> bool:
        return self.measure.endswith("_pct")

    @property
    def per(self) -> str:
        return "/s" if self.measure.endswith("_per_second") else ""

    @property
    def top(self) -> float:
        """A round number at or above every value, whose half is round too."""
        if self.is_percent:
            return 100
        peak = max((value or 0 for line in self.lines for value in line.values), default=0)
        if self.measure == CPUS:
            return float(2 ** math.ceil(math.log2(max(peak, 1))))
        unit = 1024 ** max(2, int(math.log(max(peak, 1), 1024)))
        steps = (1, 2, 4, 6, 10, 20, 40, 60, 100, 200, 400, 600, 800, 1024)
        return float(next(step * unit for step in steps if step * unit >= peak))

    def label(self, value: float) -> str:
        if self.measure == CPUS:
            return f"{value:g}"
        return f"{value:.0f}%" if self.is_percent else format_bytes(value) + self.per


@dataclass(frozen=True)
class EventMark:
    """Events of one type that are too close in time to be drawn apart."""

    time: float
    is_warning: bool
    text: str


@dataclass(frozen=True)
class JobBar:
    """The part of a job that is within the time axis."""

    start: float
    end: float
    row: int
    colour: str
    label: str
    """As much of its status and command as fits on the bar."""
    text: str


@dataclass(frozen=True)
class Timeline:
    """Charts that share one time axis, and the events and jobs along it."""

    start: float
    end: float
    charts: Sequence[Chart]
    marks: Sequence[EventMark]
    note: str | None = None
    bars: Sequence[JobBar] = ()

    @property
    def job_rows(self) -> int:
        return max((bar.row + 1 for bar in self.bars), default=0)

    @property
    def names(self) -> list[str]:
        return [line.name for line in self.charts[0].lines]


def over_time_panel(state: State, selection: Selection) -> Markup:
    """The dashboard's charts in SVG, with their legend."""
    drawn = timeline(state, selection)
    return join(legend(drawn), series_svg(drawn))


def timeline(state: State, selection: Selection | None = None) -> Timeline:
    """A line for each Pod, or for each slice if there are more Pods than line styles."""
    selection = selection or Selection()
    candidates = _candidates(state, selection)
    ranked = sorted(candidates, key=lambda name: -_spilled(candidates[name]))
    shown = set(selection.cut(ranked, len(PENS)))
    lines = {name: histories for name, histories in candidates.items() if name in shown}
    is_shared = any(len(histories) > 1 for histories in lines.values())
    notes = [
        "A line for several Pods is the highest; for TensorCore use, their mean." * is_shared,
        f"These {len(shown)} of {len(ranked):,}, by most spilled." if selection.pages > 1 else "",
        state.missing.get("jobs"),
    ]
    events = state.events
    if selection.terms:
        names = {pod.name for pod in selection.pods(state)}
        events = tuple(event for event in events if event.name in names)
    return timeline_of(
        state,
        lines,
        events,
        has_tpus=any(group.chips_per_host for group in state.groups),
        seconds=selection.seconds,
        note=" ".join(filter(None, notes)) or None,
    )


def timeline_of(
    state: State,
    lines: Mapping[str, _Histories],
    events: Sequence[Event],
    *,
    has_tpus: bool,
    seconds: float | None = None,
    note: str | None = None,
) -> Timeline:
    """A `Timeline` with these lines, each of which sums up the histories of some Pods."""
    histories = [history for line in lines.values() for history in line]
    end = max([state.time, *(history[-1].time for history in histories)])
    start = min((history[0].time for history in histories), default=end)
    start = max(start, end - seconds) if seconds else start
    end = max(end, start + 10)
    columns = {name: _columns(line, start, end) for name, line in lines.items()}
    drawn = [s for points in columns.values() for _, samples in points for s in samples]
    unread = {name for name in _USAGE if {*map(attrgetter(name), drawn)} <= {None}}
    remarks = {
        "volume_used_bytes": " (at least)" * any(s.volume_used_is_lower_bound for s in drawn),
        _TENSORCORE: " (simulated)" * _is_simulated(state, histories),
    }
    charts = [
        Chart(
            measure,
            title + remarks.get(measure, ""),
            [_line(name, points, measure) for name, points in columns.items()],
        )
        for measure, title in _MEASURES.items()
        if measure not in unread and (has_tpus or measure != _TENSORCORE)
    ]
    jobs = [job for job in state.jobs if (job.ended or end) >= start and job.started <= end]
    if len(jobs) > _MAX_BARS:
        note = f"{note or ''} The longest {_MAX_BARS} of {len(jobs)} jobs are marked.".strip()
        jobs = sorted(jobs, key=lambda job: job.started - (job.ended or end))[:_MAX_BARS]
    return Timeline(start, end, charts, _marks(events, start, end), note, _bars(jobs, start, end))


def legend(drawn: Timeline) -> Markup:
    keys = (
        tag(
            "span",
            tag(
                "svg",
                tag("path", d="M0 4h24", stroke=colour, stroke_width=2, stroke_dasharray=dashes),
                width=24,
                height=8,
            ),
            name,
        )
        for name, (colour, dashes) in zip(drawn.names, PENS, strict=False)
    )
    return tag("div", tag("div.krn-legend", keys), caption(drawn.note) if drawn.note else None)


def _candidates(state: State, selection: Selection) -> dict[str, _Histories]:
    history = state.history
    pods = [pod for pod in selection.pods(state) if history.get(pod.name)]
    names, gone = [pod.name for pod in pods], selection.departed(state)
    slices = by_slice_or_group(state, pods)
    if len(names) + len(gone) <= len(PENS) or (selection.terms and len(slices) <= 1):
        names, gone = [*names, *gone], []
    elif len(names) + bool(gone) > len(PENS):
        names = []
    lines: dict[str, _Histories] = {
        name.removeprefix(f"{state.name}-"): [history[name]] for name in names
    } or {unit.title: [history[pod.name] for pod in unit.pods] for unit in slices}
    if gone:
        lines["Pods that have gone"] = [history[name] for name in gone]
    return lines


def _spilled(histories: _Histories) -> int:
    return max(history[-1].spilled_total_bytes or 0 for history in histories)


def _is_simulated(state: State, histories: _Histories) -> bool:
    return any(pod.simulated and pod.chips for pod in state.pods) or any(
        sample.simulated for history in histories for sample in history
    )


def _columns(histories: _Histories, start: float, end: float) -> list[tuple[float, list[Sample]]]:
    """The samples behind each point of a line. A point with none is a gap."""
    by_time: dict[float, list[Sample]] = defaultdict(list)
    spans = []
    for history in histories:
        samples = list(history)
        del samples[: bisect_left(samples, start, key=_TIME)]
        if not samples:
            continue
        since = last = samples[0].time
        for sample in samples:
            if sample.after_gap:
                spans.append((since, last))
                since = sample.time
            last = sample.time
            by_time[last].append(sample)
        spans.append((since, last))
    resumed = _resumptions(spans)
    width = (end - start) / MAX_POINTS if len(by_time) > MAX_POINTS else 0
    columns: list[tuple[float, list[Sample]]] = []
    for _, span_times in groupby(sorted(by_time), key=lambda time: bisect_right(resumed, time)):
        if columns:
            columns.append((columns[-1][0], []))
        for _, column in groupby(
            span_times, key=lambda time: (time - start) // width if width else time
        ):
            times = list(column)
            columns.append((times[-1], [sample for time in times for sample in by_time[time]]))
    return columns


def _resumptions(spans: Iterable[tuple[float, float]]) -> list[float]:
    """When readings began again, after a time in which no Pod had any."""
    times, read_until = [], -math.inf
    for since, until in sorted(spans):
        if since > read_until:
            times.append(since)
        read_until = max(read_until, until)
    return times


def _line(name: str, columns: Sequence[tuple[float, list[Sample]]], measure: str) -> Curve:
    read = attrgetter(measure)
    values: list[float | None] = []
    for _, samples in columns:
        known = [value for value in map(read, samples) if value is not None]
        if not known:
            values.append(None)
        else:
            values.append(sum(known) / len(known) if measure == _TENSORCORE else max(known))
    return Curve(name, [time for time, _ in columns], values)


def _marks(events: Iterable[Event], start: float, end: float) -> list[EventMark]:
    close: dict[tuple[bool, float], list[Event]] = defaultdict(list)
    for event in events:
        if start <= event.time <= end:
            column = (event.time - start) * _EVENT_COLUMNS // (end - start)
            close[event.type == "Warning", column].append(event)
    marks = []
    for (is_warning, _), (*earlier, last) in sorted(close.items()):
        more = f" (and {len(earlier):,} more)" if earlier else ""
        text = f"{clock(last.time)} {last.reason}, {last.name}: {last.message[:100]}{more}"
        marks.append(EventMark(last.time, is_warning, text))
    return marks


def _bars(jobs: Iterable[JobSpan], start: float, end: float) -> list[JobBar]:
    """Each job in the first row that is free, or else in the one that is free soonest."""
    bars, free_at = [], [start] * _JOB_ROWS
    for job in sorted(jobs, key=attrgetter("started")):
        since = max(job.started, start)
        # Wide enough to see and to point at.
        until = min(max(job.ended or end, since + (end - start) / 200), end)
        row = min(range(_JOB_ROWS), key=lambda row: max(free_at[row], since))
        free_at[row] = max(free_at[row], until)
        colour, glyph = _JOB_MARKS.get(job.status, (GREY, "○"))
        command = " ".join(job.command.split())
        name, room = f"{glyph} {command}", int(90 * (until - since) / (end - start))
        label = name if len(name) <= room else f"{name[: room - 1]}…" * (room > 5)
        took = f", for {duration(job.ended - job.started)}" if job.ended else ""
        text = f"{job.id}, from {clock(job.started)}{took}, {job.status.lower()}: {command[:80]}"
        bars.append(JobBar(since, until, row, colour, label, text))
    return bars


def series_svg(drawn: Timeline) -> Markup:
    """Draw a `Timeline` in SVG."""
    if not drawn.names:
        return caption("No readings yet.")
    start, span = drawn.start, drawn.end - drawn.start
    charts = (_chart(chart, start, span) for chart in drawn.charts)
    return tag("div.krn-series", _events(drawn), _jobs(drawn), charts, _axis(start, span))


def _events(drawn: Timeline) -> Markup:
    marks = (
        tag(
            "text.krn-mark.krn-warn" if mark.is_warning else "text.krn-mark.krn-idle",
            tag("title", mark.text),
            "▲" if mark.is_warning else "●",
            x=f"{(mark.time - drawn.start) / (drawn.end - drawn.start):.1%}",
            y=11,
        )
        for mark in drawn.marks
    )
    lane = tag("line.krn-grid", x1=0, x2="100%", y1=7, y2=7)
    return join(
        tag("div.krn-label", "Events"),
        tag("svg.krn-lane", lane, marks, role="img", aria_label="Events", data_series="events"),
    )


def _jobs(drawn: Timeline) -> Markup | None:
    if not drawn.bars:
        return None
    span = drawn.end - drawn.start
    bars = (
        tag(
            "svg",
            tag("title", bar.text),
            tag("rect", width="100%", height="100%", rx=2, fill=bar.colour, fill_opacity=0.35),
            tag("text.krn-job", bar.label, x=4, y=10.5),
            style="overflow:hidden",
            x=f"{(bar.start - drawn.start) / span:.1%}",
            y=bar.row * _BAR_HEIGHT,
            width=f"{(bar.end - bar.start) / span:.1%}",
            height=_BAR_HEIGHT - 2,
        )
        for bar in drawn.bars
    )
    height = f"height:{drawn.job_rows * _BAR_HEIGHT}px"
    return join(
        tag("div.krn-label", "Jobs"),
        tag("svg", bars, style=height, role="img", aria_label="Jobs", data_series="jobs"),
    )


def _chart(chart: Chart, start: float, span: float) -> Markup:
    top = chart.top
    grid = (
        (
            tag("line.krn-grid", x1=0, x2="100%", y1=y, y2=y),
            tag("text", chart.label(top * (1 - y / _HEIGHT)), x=-8, y=y + 3, text_anchor="end"),
        )
        for y in (0, _HEIGHT // 2, _HEIGHT)
    )
    paths = [
        tag(
            "path.krn-line", tag("title", line.name), d=path, stroke=colour, stroke_dasharray=dashes
        )
        for line, (colour, dashes) in zip(chart.lines, PENS, strict=False)
        if (path := "".join(_strokes(line, start, span, top)))
    ]
    plot = (
        tag("svg", paths, viewBox=f"0 0 {_WIDTH} {_HEIGHT}", preserveAspectRatio="none")
        if paths
        else tag("text", "no readings", x="50%", y=20, text_anchor="middle")
    )
    return join(
        tag("div.krn-label", chart.title),
        tag(
            "svg",
            grid,
            plot,
            height=_HEIGHT,
            role="img",
            aria_label=chart.title,
            data_series=chart.measure,
        ),
    )


def _strokes(line: Curve, start: float, span: float, top: float) -> Iterator[str]:
    """One stroke for each run of readings, so that a missing reading leaves a gap."""
    samples = zip(line.times, line.values, strict=True)
    for _, run in groupby(samples, key=lambda sample: sample[1] is None):
        points = [
            (round((time - start) / span * _WIDTH), round(_HEIGHT * (1 - value / top), 1))
            for time, value in run
            if value is not None
        ]
        # Of points that share a column, the highest is kept, so that peaks survive.
        peaks = [min(column) for _, column in groupby(points, key=lambda point: point[0])]
        corners = []
        for _, level in groupby(peaks, key=lambda point: point[1]):
            first, *rest = level
            corners += [first, *rest[-1:]]
        if corners:
            yield "M" + " ".join(f"{x},{y:g}" for x, y in corners) + "h.1"


def _axis(start: float, span: float) -> Markup:
    step = next((step for step in _TICK_SECONDS if span / step <= 6), span / 6)
    pattern = "%H:%M:%S" if step < 60 else "%H:%M" if span < 86400 else "%b %d %H:%M"
    ticks = range(math.ceil(start / step), math.floor((start + span) / step) + 1)
    labels = (
        tag("text", clock(tick * step, pattern), x=f"{(tick * step - start) / span:.1%}", y=10)
        for tick in ticks
    )
    return tag("svg", labels, height=14, text_anchor="middle", aria_hidden=True)


def series_plotly(state: State) -> dict[str, Any]:
    """A state's charts, as the dict that `plotly.graph_objects.Figure` takes."""
    return timeline_plotly(timeline(state))


def timeline_plotly(shown: Timeline) -> dict[str, Any]:
    """Draw a `Timeline` as a plotly figure's dict. The last two traces are the events."""
    drawn = shown.charts
    jobs_height = shown.job_rows * _BAR_HEIGHT + 28 if shown.bars else 0
    height = _ROW_HEIGHT * len(drawn) + jobs_height + _LANE_HEIGHT
    layout: dict[str, Any] = {
        "template": {},
        "height": height + 34,
        "margin": {"l": 72, "r": 24, "t": 0, "b": 34},
        "paper_bgcolor": "rgba(0,0,0,0)",
        "plot_bgcolor": "rgba(0,0,0,0)",
        "font": {"color": GREY, "size": 10.5, "family": "system-ui, sans-serif"},
        "showlegend": False,
        "uirevision": "keep the user's zoom",
        "xaxis": {
            "type": "date",
            "anchor": _plotly_axis("y", len(drawn) - 1),
            "showgrid": False,
            "showspikes": True,
            "spikemode": "across",
            "spikethickness": 1,
            "spikecolor": GREY,
        },
        "annotations": [],
    }
    data = []
    for row, chart in enumerate(drawn):
        bottom = (len(drawn) - row - 1) * _ROW_HEIGHT / height
        top = bottom + 0.68 * _ROW_HEIGHT / height
        ceiling = chart.top / _unit(chart)
        layout[_plotly_axis("yaxis", row)] = {
            "domain": [bottom, top],
            "range": [-0.04 * ceiling, 1.04 * ceiling],
            "tickvals": [0, ceiling / 2, ceiling],
            "ticktext": [f"{chart.label(chart.top * part)} " for part in (0, 0.5, 1)],
            "gridcolor": _GRID,
            "zeroline": False,
            "fixedrange": True,
        }
        layout["annotations"].append(_title(chart.title, top))
        data += [_trace(chart, row, pen) for pen in range(len(chart.lines))]
    if shown.bars:
        bottom = (_ROW_HEIGHT * len(drawn) + 4) / height
        top = bottom + shown.job_rows * _BAR_HEIGHT / height
        layout[_plotly_axis("yaxis", len(drawn) + 1)] = {
            "domain": [bottom, top],
            "range": [shown.job_rows - 0.5, -0.5],
            "visible": False,
            "fixedrange": True,
        }
        layout["annotations"].append(_title("Jobs", top))
        data.append(_plotly_jobs(shown))
    lane = [1 - _LANE_HEIGHT / height, 1 - 0.45 * _LANE_HEIGHT / height]
    layout[_plotly_axis("yaxis", len(drawn))] = {
        "domain": lane,
        "range": [-1, 1],
        "showticklabels": False,
        "showgrid": False,
        "zerolinecolor": _GRID,
        "fixedrange": True,
    }
    layout["annotations"].append(_title("Events", lane[1]))
    data += [_plotly_events(shown, warnings=False), _plotly_events(shown, warnings=True)]
    return {"data": data, "layout": layout}


def _local(seconds: float) -> str:
    """Local time as text: a live figure that is given numbers makes its axis numeric."""
    return clock(seconds, "%Y-%m-%d %H:%M:%S")


def _plotly_events(shown: Timeline, *, warnings: bool) -> dict[str, Any]:
    marks = [mark for mark in shown.marks if mark.is_warning == warnings]
    return {
        "type": "scatter",
        "mode": "markers",
        "name": "Warnings" if warnings else "Other events",
        "yaxis": _plotly_axis("y", len(shown.charts)),
        "marker": {"symbol": "triangle-up", "size": 10, "color": "#e8830c"}
        if warnings
        else {"size": 6, "color": GREY},
        "hoverinfo": "text",
        "x": [_local(mark.time) for mark in marks],
        "y": [0] * len(marks),
        "text": [html.escape(mark.text, quote=False) for mark in marks],
    }


def _plotly_jobs(shown: Timeline) -> dict[str, Any]:
    bars = shown.bars
    return {
        "type": "bar",
        "orientation": "h",
        "name": "Jobs",
        "showlegend": False,
        "yaxis": _plotly_axis("y", len(shown.charts) + 1),
        "marker": {"color": [bar.colour for bar in bars], "line": {"width": 0}},
        "width": 0.88,
        "base": [_local(bar.start) for bar in bars],
        "x": [round(1000 * (bar.end - bar.start)) for bar in bars],
        "y": [bar.row for bar in bars],
        "text": [html.escape(bar.label, quote=False) for bar in bars],
        "textposition": "inside",
        "insidetextanchor": "start",
        "textangle": 0,
        "constraintext": "none",
        "textfont": {"color": "#fff"},
        "hoverinfo": "text",
        "hovertext": [html.escape(bar.text, quote=False) for bar in bars],
    }


def _plotly_axis(prefix: str, row: int) -> str:
    return f"{prefix}{row + 1}" if row else prefix


def _unit(chart: Chart) -> int:
    return MIB if "_bytes" in chart.measure else 1


def _title(text: str, y: float) -> dict[str, Any]:
    place = {
        "xref": "paper",
        "yref": "paper",
        "x": 0,
        "y": y,
        "xanchor": "left",
        "yanchor": "bottom",
    }
    return {"text": text, "showarrow": False, "font": {"size": 11}, **place}


def _trace(chart: Chart, row: int, pen: int) -> dict[str, Any]:
    colour, dashes = PENS[pen]
    dash = dashes.replace(",", "px,") + "px" if dashes else "solid"
    line, unit = chart.lines[pen], _unit(chart)
    digits = 2 if chart.measure == CPUS else 1
    amount = "%{y:,.1f} MiB" + chart.per if unit == MIB else "%{y:.2f} CPUs"
    return {
        "type": "scatter",
        "mode": "lines",
        "yaxis": _plotly_axis("y", row),
        "line": {"color": colour, "width": 1.75, "dash": dash},
        "hovertemplate": "%{y:.0f}%" if chart.is_percent else amount,
        "hoverlabel": {"namelength": -1},
        "legendgroup": str(pen),
        "showlegend": row == 0,
        "name": html.escape(line.name),
        "x": [*map(_local, line.times)],
        "y": [None if value is None else round(value / unit, digits) for value in line.values],
    }
