"""Draws a `Timeline` in SVG, which needs no Lab extension and no script."""

from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import groupby

from kuberay_nb._core.records import State
from kuberay_nb._views.charts import PENS, Chart, Curve, Timeline, timeline
from kuberay_nb._views.markup import Markup, caption, clock, join, tag
from kuberay_nb._views.selection import Selection

_WIDTH, _HEIGHT, _BAR_HEIGHT = 400, 48, 16
_TICK_SECONDS = (2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21600, 43200, 86400)


def over_time_panel(state: State, selection: Selection) -> Markup:
    """The dashboard's charts in SVG, with their legend."""
    drawn = timeline(state, selection)
    return join(legend(drawn), series_svg(drawn))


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
