"""Draw the time charts, in SVG or in plotly."""

from __future__ import annotations

import html
import math
from collections.abc import Iterator
from itertools import groupby
from typing import Any

from kuberay_nb._core.quantities import MIB
from kuberay_nb._core.records import State
from kuberay_nb._views.markup import Markup, caption, clock, join, tag
from kuberay_nb._views.series import PENS, Chart, Line, Timeline, timeline

_WIDTH, _HEIGHT = 400, 48
_TICK_SECONDS = (2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21600, 43200, 86400)


def series_svg(drawn: Timeline) -> Markup:
    if not drawn.names:
        return caption("No readings yet.")
    start, span = drawn.start, drawn.end - drawn.start
    charts = (_chart(chart, start, span) for chart in drawn.charts)
    return tag("div.krn-series", _events(drawn), charts, _axis(start, span))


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


def _strokes(line: Line, start: float, span: float, top: float) -> Iterator[str]:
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


_GREY, _GRID = "#80868b", "rgba(128,134,139,.25)"
_ROW_HEIGHT, _LANE_HEIGHT = 84, 44


def series_plotly(state: State) -> dict[str, Any]:
    """What `plotly.graph_objects.Figure` takes."""
    return timeline_plotly(timeline(state))


def timeline_plotly(shown: Timeline) -> dict[str, Any]:
    """The last two traces are the events."""
    drawn = shown.charts
    height = _ROW_HEIGHT * len(drawn) + _LANE_HEIGHT
    layout: dict[str, Any] = {
        "template": {},
        "height": height + 34,
        "margin": {"l": 72, "r": 24, "t": 0, "b": 34},
        "paper_bgcolor": "rgba(0,0,0,0)",
        "plot_bgcolor": "rgba(0,0,0,0)",
        "font": {"color": _GREY, "size": 10.5, "family": "system-ui, sans-serif"},
        "showlegend": False,
        "uirevision": "keep the user's zoom",
        "xaxis": {
            "type": "date",
            "anchor": _plotly_axis("y", len(drawn) - 1),
            "showgrid": False,
            "showspikes": True,
            "spikemode": "across",
            "spikethickness": 1,
            "spikecolor": _GREY,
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
    """Text, since a live figure that is given numbers turns its axis into a numeric one."""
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
        else {"size": 6, "color": _GREY},
        "hoverinfo": "text",
        "x": [_local(mark.time) for mark in marks],
        "y": [0] * len(marks),
        "text": [html.escape(mark.text, quote=False) for mark in marks],
    }


def _plotly_axis(prefix: str, row: int) -> str:
    return f"{prefix}{row + 1}" if row else prefix


def _unit(chart: Chart) -> int:
    return 1 if chart.is_percent else MIB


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
    line = chart.lines[pen]
    return {
        "type": "scatter",
        "mode": "lines",
        "yaxis": _plotly_axis("y", row),
        "line": {"color": colour, "width": 1.75, "dash": dash},
        "hovertemplate": "%{y:.0f}%" if chart.is_percent else "%{y:,.1f} MiB" + chart.per,
        "hoverlabel": {"namelength": -1},
        "legendgroup": str(pen),
        "showlegend": row == 0,
        "name": html.escape(line.name),
        "x": [*map(_local, line.times)],
        "y": [None if value is None else round(value / _unit(chart), 1) for value in line.values],
    }
