"""The time charts: a `Timeline` of a state's history, for `chart_svg` or `chart_plotly`."""

from __future__ import annotations

import math
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from operator import attrgetter

from kuberay_nb._core.quantities import format_bytes
from kuberay_nb._core.records import Event, JobSpan, Sample, State
from kuberay_nb._core.wording import duration
from kuberay_nb._views.markup import clock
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
_TENSORCORE = "tensorcore_pct"
_MEASURES = {
    "store_used_bytes": "Object store in use",
    "volume_used_bytes": "Spill volume in use",
    "spill_bytes_per_second": "Spill rate",
    "restore_bytes_per_second": "Restore rate",
    "cpus_used": "CPUs in use",
    "memory_used_bytes": "Memory in use",
    "gpu_pct": "GPU use, mean of a Pod’s GPUs",
    _TENSORCORE: "TensorCore use, mean of a Pod’s chips",
}
# These have a chart only where they were read.
_USAGE = ("cpus_used", "memory_used_bytes", "gpu_pct")
_JOB_ROWS, _MAX_BARS = 3, 40
_JOB_MARKS = {
    "RUNNING": ("#2f7de1", "◔"),
    "SUCCEEDED": ("#12a17b", "✓"),
    "FAILED": ("#e0524d", "✕"),
}
_TIME = attrgetter("time")

_Histories = Sequence[Sequence[Sample]]

GREY = "#80868b"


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
    def is_bytes(self) -> bool:
        return "_bytes" in self.measure

    @property
    def suffix(self) -> str:
        return "%" if self.measure.endswith("_pct") else "/s" * self.measure.endswith("_second")

    @property
    def top(self) -> float:
        """A round number at or above every value, whose half is round too."""
        if self.suffix == "%":
            return 100
        peak = max((value or 0 for line in self.lines for value in line.values), default=0)
        if not self.is_bytes:
            return float(2 ** math.ceil(math.log2(max(peak, 1))))
        unit = 1024 ** max(2, int(math.log(max(peak, 1), 1024)))
        steps = (1, 2, 4, 6, 10, 20, 40, 60, 100, 200, 400, 600, 800, 1024)
        return float(next(step * unit for step in steps if step * unit >= peak))

    def label(self, value: float) -> str:
        return (format_bytes(value) if self.is_bytes else f"{value:g}") + self.suffix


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

    def share(self, time: float) -> float:
        """How far along the time axis a time is, from 0 to 1."""
        return (time - self.start) / (self.end - self.start)

    @property
    def names(self) -> list[str]:
        return [line.name for line in self.charts[0].lines]


def timeline(state: State, selection: Selection | None = None) -> Timeline:
    """A line for each Pod, or for each slice if there are more Pods than line styles.

    With no `selection` it stands alone, and so has to say itself why it lacks the jobs.
    """
    unlisted = None if selection else state.missing.get("jobs")
    selection = selection or Selection()
    candidates = _candidates(state, selection)
    ranked = sorted(candidates, key=lambda name: -_spilled(candidates[name]))
    shown = set(selection.cut(ranked, len(PENS)))
    lines = {name: histories for name, histories in candidates.items() if name in shown}
    is_shared = any(len(histories) > 1 for histories in lines.values())
    notes = [
        "A line for several Pods is the highest; for TensorCore use, their mean." * is_shared,
        f"These {len(shown)} of {len(ranked):,}, by most spilled." if selection.pages > 1 else "",
        unlisted,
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
    return Timeline(
        start, end, charts, _marks(state, events, start, end), note, _bars(jobs, start, end)
    )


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


def _marks(state: State, events: Iterable[Event], start: float, end: float) -> list[EventMark]:
    close: dict[tuple[bool, float], list[Event]] = defaultdict(list)
    for event in events:
        if start <= event.time <= end:
            column = (event.time - start) * _EVENT_COLUMNS // (end - start)
            is_warning = event.type == "Warning" and event.uid not in state.superseded
            close[is_warning, column].append(event)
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
        command = " ".join(job.command.split())[:80]
        took = f", for {duration(job.ended - job.started)}" if job.ended else ""
        text = f"{job.id}, from {clock(job.started)}{took}, {job.status.lower()}: {command}"
        bars.append(JobBar(since, until, row, colour, f"{glyph} {command}", text))
    return bars
