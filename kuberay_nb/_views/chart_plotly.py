"""Draws a state's history as a plotly figure, for `figure()`."""

from __future__ import annotations

import html
from typing import TYPE_CHECKING, Any

from kuberay_nb._core.quantities import MIB
from kuberay_nb._core.records import State
from kuberay_nb._views.charts import GREY, PENS, Chart, Timeline, timeline
from kuberay_nb._views.markup import clock

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

_ROW_HEIGHT = 100


def series_plotly(state: State) -> Figure:
    """A row for each chart, then the jobs and the events, over one time axis."""
    from plotly.subplots import make_subplots

    drawn = timeline(state)
    rows = {chart.title: _lines(chart) for chart in drawn.charts}
    if drawn.bars:
        rows["Jobs"] = [_jobs(drawn)]
    rows["Events"] = [_events(drawn, warnings=False), _events(drawn, warnings=True)]
    figure = make_subplots(rows=len(rows), shared_xaxes=True, subplot_titles=list(rows))
    for row, traces in enumerate(rows.values(), 1):
        figure.add_traces([{**trace, "showlegend": row == 1} for trace in traces], row, 1)
    figure.update_xaxes(type="date").update_yaxes(visible=False, fixedrange=True)
    for row, chart in enumerate(drawn.charts, 1):
        top = chart.top / _unit(chart)
        figure.get_subplot(row, 1).yaxis.update(
            visible=True,
            range=[-0.04 * top, 1.04 * top],
            tickvals=[0, top / 2, top],
            ticktext=[chart.label(chart.top * part) for part in (0, 0.5, 1)],
        )
    figure.update_annotations(x=0, xanchor="left", font_size=12)
    return figure.update_layout(height=_ROW_HEIGHT * len(rows), margin={"t": 30, "b": 30})


def _unit(chart: Chart) -> int:
    return MIB if chart.is_bytes else 1


def _local(seconds: float) -> str:
    return clock(seconds, "%Y-%m-%d %H:%M:%S")


def _lines(chart: Chart) -> list[dict[str, Any]]:
    unit, traces = _unit(chart), []
    for line, (colour, dashes) in zip(chart.lines, PENS, strict=False):
        # A line needs two points, so a reading between two gaps gets a dot.
        padded = [None, *line.values, None]
        dots = [4 * (padded[at] is padded[at + 2] is None) for at in range(len(line.values))]
        traces.append(
            {
                "mode": "lines+markers",
                "marker": {"size": dots, "opacity": 1, "line": {"width": 0}},
                "line": {"color": colour, "dash": dashes and dashes.replace(",", "px,") + "px"},
                "hovertemplate": "%{y:,.2~f}" + " MiB" * chart.is_bytes + chart.suffix,
                "hoverlabel": {"namelength": -1},
                "legendgroup": colour,
                "name": html.escape(line.name),
                "x": [*map(_local, line.times)],
                "y": [None if value is None else value / unit for value in line.values],
            }
        )
    return traces


def _events(drawn: Timeline, *, warnings: bool) -> dict[str, Any]:
    marks = [mark for mark in drawn.marks if mark.is_warning == warnings]
    triangle = {"symbol": "triangle-up", "size": 10, "color": "#e8830c"}
    return {
        "mode": "markers",
        "name": "Warnings" if warnings else "Other events",
        "marker": triangle if warnings else {"size": 6, "color": GREY},
        "hoverinfo": "text",
        "x": [_local(mark.time) for mark in marks],
        "y": [0] * len(marks),
        "text": [html.escape(mark.text, quote=False) for mark in marks],
    }


def _jobs(drawn: Timeline) -> dict[str, Any]:
    bars = drawn.bars
    return {
        "type": "bar",
        "orientation": "h",
        "name": "Jobs",
        "marker": {"color": [bar.colour for bar in bars]},
        "base": [_local(bar.start) for bar in bars],
        "x": [round(1000 * (bar.end - bar.start)) for bar in bars],
        "y": [-bar.row for bar in bars],
        "text": [html.escape(bar.label, quote=False) for bar in bars],
        "textposition": "inside",
        "insidetextanchor": "start",
        "hoverinfo": "text",
        "hovertext": [html.escape(bar.text, quote=False) for bar in bars],
    }
