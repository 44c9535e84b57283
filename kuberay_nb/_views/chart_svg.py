"""Draws a `Timeline` as a grid of small SVG charts, which need no Lab extension and no script.

In a dashboard, `pointer.js` adds zooming and reads values back from the paths.
"""

from __future__ import annotations

import time
from collections.abc import Iterator
from itertools import groupby

from kuberay_nb._core.records import State
from kuberay_nb._views.charts import PENS, Chart, Curve, Timeline, timeline
from kuberay_nb._views.markup import Attribute, Content, Markup, caption, clock, join, tag
from kuberay_nb._views.selection import Selection, idle_caption, short_name

_COLUMNS, _BAR_HEIGHT = 400, 14


def over_time_panel(state: State, selection: Selection) -> Markup:
    """The dashboard's charts, with their legend."""
    drawn = timeline(state, selection)
    if not drawn.names and (idle := idle_caption(state)):
        return idle
    return join(legend(drawn), series_svg(drawn))


def legend(drawn: Timeline) -> Markup:
    keys = (
        tag("span", tag("svg", _path("M0 4h24", pen), width=24, height=8), _short(name), title=name)
        for pen, name in enumerate(drawn.names)
    )
    return tag("div.krn-legend", keys, tag("span", drawn.note) if drawn.note else None)


def _short(name: str) -> str:
    return " ".join(map(short_name, name.split(" ")))


def series_svg(drawn: Timeline) -> Markup:
    """Each chart, and last the events and jobs, all over the same span of time."""
    if not drawn.names:
        return caption("No readings yet.")
    return tag(
        "div.krn-series",
        (_chart(chart, drawn) for chart in drawn.charts),
        _cell("Events and jobs" if drawn.bars else "Events", None, _lanes(drawn), drawn),
        data_start=round(drawn.start),
        data_end=round(drawn.end),
        data_utc_offset=time.localtime(drawn.end).tm_gmtoff,
    )


def _cell(
    title: str, scale: Content, picture: Content, drawn: Timeline, **attributes: Attribute
) -> Markup:
    pattern = "%H:%M:%S" if drawn.end - drawn.start < 86400 else "%m-%d %H:%M"
    times = drawn.start, (drawn.start + drawn.end) / 2, drawn.end
    return tag(
        "div.krn-chart",
        tag("div.krn-label", title),
        tag("div.krn-y", scale),
        tag("div.krn-plot", picture, role="img", aria_label=title, **attributes),
        tag("div.krn-x", (tag("span", clock(round(each), pattern)) for each in times)),
    )


def _chart(chart: Chart, drawn: Timeline) -> Markup:
    top = chart.top
    unit = 1024 ** ((int(top).bit_length() - 1) // 10) if chart.is_bytes else 1
    paths = [
        _path(strokes, pen, tag("title", line.name))
        for pen, line in enumerate(chart.lines)
        if (strokes := "".join(_strokes(line, drawn, unit)))
    ]
    # Heights are the readings themselves, in `unit`s.
    picture = tag(
        "svg",
        tag("g", paths, transform="scale(1,-1)"),
        viewBox=f"0 -{top / unit:g} {_COLUMNS} {top / unit:g}",
        preserveAspectRatio="none",
    )
    return _cell(
        chart.title,
        [tag("span", chart.label(top * part)) for part in (1, 0.5, 0)] if paths else None,
        picture if paths else caption("no readings"),
        drawn,
        data_series=chart.measure,
        data_unit=unit if chart.is_bytes else None,
        data_suffix=chart.suffix,
    )


def _path(strokes: str, pen: int, *content: Content) -> Markup:
    colour, dashes = PENS[pen]
    return tag("path.krn-line", content, d=strokes, stroke=colour, stroke_dasharray=dashes)


def _strokes(line: Curve, drawn: Timeline, unit: int) -> Iterator[str]:
    """One stroke for each run of readings, so that a missing reading leaves a gap."""
    samples = zip(line.times, line.values, strict=True)
    for _, run in groupby(samples, key=lambda sample: sample[1] is None):
        points = [
            (round(drawn.share(moment) * _COLUMNS), float(f"{value / unit:.3g}"))
            for moment, value in run
            if value is not None
        ]
        # Of points that share a column, the highest is kept, so that peaks survive.
        peaks = [max(column) for _, column in groupby(points, key=lambda point: point[0])]
        corners = []
        for _, level in groupby(peaks, key=lambda point: point[1]):
            first, *rest = level
            corners += [first, *rest[-1:]]
        if corners:
            yield "M" + " ".join(f"{x},{y:g}" for x, y in corners) + "h.1"


def _lanes(drawn: Timeline) -> Markup:
    marks = (
        tag(
            "text.krn-mark.krn-warn" if mark.is_warning else "text.krn-mark.krn-idle",
            tag("title", mark.text),
            "▲" if mark.is_warning else "●",
            x=f"{drawn.share(mark.time):.1%}",
            y=10,
        )
        for mark in drawn.marks
    )
    bars = (
        tag(
            "svg",
            tag("title", bar.text),
            tag("rect", width="100%", height="100%", rx=2, fill=bar.colour, fill_opacity=0.35),
            tag("text.krn-job", bar.label, x=3, y=10),
            x=f"{drawn.share(bar.start):.1%}",
            y=(bar.row + 1) * _BAR_HEIGHT,
            width=f"{drawn.share(bar.end) - drawn.share(bar.start):.1%}",
            height=_BAR_HEIGHT - 1,
        )
        for bar in drawn.bars
    )
    lanes = tag("g", marks, data_series="events"), tag("g", bars, data_series="jobs")
    rows = max((bar.row + 2 for bar in drawn.bars), default=1)
    return tag("svg.krn-lanes", lanes, style=f"min-height:{rows * _BAR_HEIGHT}px")
