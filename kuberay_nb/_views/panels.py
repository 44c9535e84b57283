"""The dashboard's panels, in the order that the dashboard, replays and reports show them.

To add a panel:

1. In a new `panel_NAME.py`, write a pure function of a `State` and a `Selection` that returns
   `Markup`. Build it with `markup.tag`, which escapes text. Empty markup hides the panel.
   `panel_usage.py` is a short example.
2. Add it to `PANELS` below. A new `tab` gives the dashboard a new tab.
3. Put its styles, if any, in `css/`, and test it on the states in `tests/views/states.py`.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from kuberay_nb._core.records import State, Topic
from kuberay_nb._views.chart_svg import over_time_panel
from kuberay_nb._views.header import (
    findings_panel,
    outdated_notice,
    sources_line,
    title_line,
    totals_panel,
)
from kuberay_nb._views.markup import Markup, section, tag
from kuberay_nb._views.panel_events import events_panel
from kuberay_nb._views.panel_pods import pods_panel
from kuberay_nb._views.panel_spill import spill_panel
from kuberay_nb._views.panel_tpu import tpu_panel
from kuberay_nb._views.panel_usage import usage_panel
from kuberay_nb._views.selection import Selection

_PODS = ("phase", "groups", "pods")
_READINGS = (*_PODS, "spill", "chips", "usage", "history", "missing")


@dataclass(frozen=True)
class Panel:
    """How to draw one panel, where, and when to draw it again."""

    draw: Callable[[State, Selection], Markup]
    reads: tuple[str, ...]
    """The fields of `State` that it shows. It is redrawn only when one of them changes."""
    title: str | None = None
    """Its heading in a report."""
    tab: str | None = None
    """Its place in the dashboard. None is above the tabs."""
    topics: tuple[Topic, ...] = ()
    """It is dimmed while one of these is stale."""


PANELS = {
    "totals": Panel(totals_panel, (*_READINGS, "jobs")),
    "findings": Panel(findings_panel, (*_READINGS, "findings", "outdated")),
    "pods": Panel(pods_panel, (*_READINGS, "outdated"), "Pods", "Overview"),
    "tpu": Panel(tpu_panel, (*_PODS, "chips", "missing"), "TPU use", "Overview", ("tpu",)),
    "usage": Panel(usage_panel, _READINGS, "Usage", "Usage", ("spill", "tpu")),
    "spill": Panel(spill_panel, _READINGS, "Object store and spilling", "Spilling", ("spill",)),
    "series": Panel(over_time_panel, (*_PODS, "history", "events", "jobs"), "Over time", "Charts"),
    "events": Panel(events_panel, (*_PODS, "events"), "Events", "Events", ("events",)),
}


def overview(state: State) -> Markup:
    """Every panel, one under another, for where there is no kernel."""
    panels = (
        section(panel.title, body) if panel.title else body
        for panel in PANELS.values()
        if (body := panel.draw(state, Selection()))
    )
    sources = sources_line(state, state.time, live=False)
    return tag("div.krn-card", title_line(state), outdated_notice(state), panels, sources)
