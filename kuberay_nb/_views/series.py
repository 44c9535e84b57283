"""What the time charts show. The SVG and plotly charts both draw a `Timeline`."""

from __future__ import annotations

import math
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from operator import attrgetter

from kuberay_nb._core.quantities import format_bytes
from kuberay_nb._core.records import Event, Sample, State
from kuberay_nb._views.markup import Markup, caption, clock, tag
from kuberay_nb._views.selection import Selection, units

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
_MAX_PODS_A_LINE = 32
"""Bounds the work of a drawing, whatever the size of a slice."""
_EVENT_COLUMNS = 60
_TENSORCORE = "tensorcore_pct"
_MEASURES = {
    "store_used_bytes": "Object store in use",
    "volume_used_bytes": "Spill volume in use",
    "spill_bytes_per_second": "Spill rate",
    "restore_bytes_per_second": "Restore rate",
    _TENSORCORE: "TensorCore use, mean of a Pod’s chips",
}
_TIME = attrgetter("time")

Histories = Sequence[Sequence[Sample]]


@dataclass(frozen=True)
class Line:
    name: str
    times: Sequence[float]
    values: Sequence[float | None]
    """None breaks the line."""


@dataclass(frozen=True)
class Chart:
    measure: str
    title: str
    lines: Sequence[Line]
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
        unit = 1024 ** max(2, int(math.log(max(peak, 1), 1024)))
        steps = (1, 2, 4, 6, 10, 20, 40, 60, 100, 200, 400, 600, 800, 1024)
        return float(next(step * unit for step in steps if step * unit >= peak))

    def label(self, value: float) -> str:
        return f"{value:.0f}%" if self.is_percent else format_bytes(value) + self.per


@dataclass(frozen=True)
class Mark:
    """Events of one type that are too close in time to be drawn apart."""

    time: float
    is_warning: bool
    text: str


@dataclass(frozen=True)
class Timeline:
    start: float
    end: float
    charts: Sequence[Chart]
    marks: Sequence[Mark]
    note: str | None = None

    @property
    def names(self) -> list[str]:
        return [line.name for line in self.charts[0].lines]


def timeline(state: State, selection: Selection | None = None) -> Timeline:
    """A line for each Pod, or for each slice where the Pods outnumber the pens."""
    selection = selection or Selection()
    candidates, by_slice = _candidates(state, selection)
    ranked = sorted(candidates, key=lambda name: -_spilled(candidates[name]))
    shown = set(selection.cut(ranked, len(PENS)))
    lines = {
        name: sorted(histories, key=lambda each: -_spilled([each]))[:_MAX_PODS_A_LINE]
        for name, histories in candidates.items()
        if name in shown
    }
    is_partial = any(len(candidates[name]) > _MAX_PODS_A_LINE for name in shown)
    notes = [
        "A slice’s line is its highest Pod; for TensorCore use, its mean." if by_slice else "",
        f"It covers the {_MAX_PODS_A_LINE} Pods that spilled most." if is_partial else "",
        f"These {len(shown)} of {len(ranked):,}, by most spilled." if selection.pages > 1 else "",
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
    lines: Mapping[str, Histories],
    events: Sequence[Event],
    *,
    has_tpus: bool,
    seconds: float | None = None,
    note: str | None = None,
) -> Timeline:
    histories = [history for each in lines.values() for history in each]
    end = max([state.time, *(history[-1].time for history in histories)])
    start = min((history[0].time for history in histories), default=end)
    start = max(start, end - seconds) if seconds else start
    end = max(end, start + 10)
    columns = {name: _columns(each, start, end) for name, each in lines.items()}
    latest = [history[-1] for history in histories]
    remarks = {
        "volume_used_bytes": " (at least)" * any(s.volume_used_is_lower_bound for s in latest),
        _TENSORCORE: " (simulated)" * _is_simulated(state, histories),
    }
    charts = [
        Chart(
            measure,
            title + remarks.get(measure, ""),
            [_line(name, each, measure) for name, each in columns.items()],
        )
        for measure, title in _MEASURES.items()
        if has_tpus or measure != _TENSORCORE
    ]
    return Timeline(start, end, charts, _marks(events, start, end), note)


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


def _candidates(state: State, selection: Selection) -> tuple[dict[str, Histories], bool]:
    history = state.history
    pods = [pod for pod in selection.pods(state) if history.get(pod.name)]
    gone = selection.departed(state)
    slices = units(state, pods)
    if len(pods) <= len(PENS) or (selection.terms and len(slices) == 1):
        names = [*(pod.name for pod in pods), *gone]
        return {name.removeprefix(f"{state.name}-"): [history[name]] for name in names}, False
    lines: dict[str, Histories] = {
        unit.title: [history[pod.name] for pod in unit.pods] for unit in slices
    }
    if gone:
        lines["Pods that have gone"] = [history[name] for name in gone]
    return lines, True


def _spilled(histories: Histories) -> int:
    return max(history[-1].spilled_total_bytes or 0 for history in histories)


def _is_simulated(state: State, histories: Histories) -> bool:
    return any(pod.simulated and pod.chips for pod in state.pods) or any(
        sample.simulated for history in histories for sample in history
    )


def _columns(histories: Histories, start: float, end: float) -> list[tuple[float, list[Sample]]]:
    """The samples behind each point of a line. A point with none is a gap."""
    by_time: dict[float, list[Sample]] = defaultdict(list)
    spells = []
    for history in histories:
        samples = list(history)
        del samples[: bisect_left(samples, start, key=_TIME)]
        if not samples:
            continue
        since = last = samples[0].time
        for sample in samples:
            if sample.after_gap:
                spells.append((since, last))
                since = sample.time
            last = sample.time
            by_time[last].append(sample)
        spells.append((since, last))
    resumed = _resumptions(spells)
    width = (end - start) / MAX_POINTS if len(by_time) > MAX_POINTS else 0
    columns: list[tuple[float, list[Sample]]] = []
    for _, spell in groupby(sorted(by_time), key=lambda time: bisect_right(resumed, time)):
        if columns:
            columns.append((columns[-1][0], []))
        for _, column in groupby(
            spell, key=lambda time: (time - start) // width if width else time
        ):
            times = list(column)
            columns.append((times[-1], [sample for time in times for sample in by_time[time]]))
    return columns


def _resumptions(spells: Iterable[tuple[float, float]]) -> list[float]:
    """When readings began again, after a time in which no Pod had any."""
    times, read_until = [], -math.inf
    for since, until in sorted(spells):
        if since > read_until:
            times.append(since)
        read_until = max(read_until, until)
    return times


def _line(name: str, columns: Sequence[tuple[float, list[Sample]]], measure: str) -> Line:
    read = attrgetter(measure)
    values: list[float | None] = []
    for _, samples in columns:
        known = [value for value in map(read, samples) if value is not None]
        if not known:
            values.append(None)
        else:
            values.append(sum(known) / len(known) if measure == _TENSORCORE else max(known))
    return Line(name, [time for time, _ in columns], values)


def _marks(events: Iterable[Event], start: float, end: float) -> list[Mark]:
    close: dict[tuple[bool, float], list[Event]] = defaultdict(list)
    for event in events:
        if start <= event.time <= end:
            column = (event.time - start) * _EVENT_COLUMNS // (end - start)
            close[event.type == "Warning", column].append(event)
    marks = []
    for (is_warning, _), (*earlier, last) in sorted(close.items()):
        more = f" (and {len(earlier):,} more)" if earlier else ""
        text = f"{clock(last.time)} {last.reason}, {last.name}: {last.message[:100]}{more}"
        marks.append(Mark(last.time, is_warning, text))
    return marks
