"""Draws a `Timeline` as the dict of a plotly figure."""

from __future__ import annotations

import html
from typing import Any

from kuberay_nb._core.quantities import MIB
from kuberay_nb._core.records import State
from kuberay_nb._views.charts import CPUS, GREY, PENS, Chart, Timeline, timeline
from kuberay_nb._views.markup import clock

_GRID = "rgba(128,134,139,.25)"
_ROW_HEIGHT, _LANE_HEIGHT, _BAR_HEIGHT = 72, 44, 16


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
    # A line needs two points, so a reading between two gaps gets a dot.
    padded = [None, *line.values, None]
    dots = [
        4 * (before is after is None) for before, after in zip(padded, padded[2:], strict=False)
    ]
    has_dots = any(
        size and value is not None for size, value in zip(dots, line.values, strict=True)
    )
    return {
        "type": "scatter",
        "mode": "lines+markers" if has_dots else "lines",
        "marker": {"size": dots if has_dots else 0, "opacity": 1, "line": {"width": 0}},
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
