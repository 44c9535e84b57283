"""The time charts: SVG at first, and plotly once the browser can run it."""

from __future__ import annotations

from collections.abc import Callable

import ipywidgets

from kuberay_nb._core.records import State
from kuberay_nb._views.charts import legend, series_svg, timeline, timeline_plotly
from kuberay_nb._views.markup import join
from kuberay_nb._views.panels import Panel
from kuberay_widgets._card import close_parts, reveal
from kuberay_widgets._dashboard.panel_view import PanelView
from kuberay_widgets._plot import Plot
from kuberay_widgets._probe import Probe

_PIXELS = 800


class TimeSeries(PanelView):
    _probe: Probe | None = None

    def __init__(self, name: str, panel: Panel, latest: Callable[[], State]) -> None:
        super().__init__(name, panel, latest)
        self._holder = ipywidgets.VBox()
        self.children = (*self.children[:-1], self._holder, self._pager)
        self._plot: Plot | None = None
        self._span = 0.0
        self._browser_runs_anywidget = self._is_upgrading = False

    def ask_browser(self) -> None:
        """Whether it can run plotly. Call it once there is a view."""
        self._probe = self._probe or Probe(self._probe_loaded)

    def close(self) -> None:
        if self.comm is None:
            return
        if self._probe is not None:
            close_parts(self._probe)
            self._probe.close()
        with self._lock:
            super().close()

    def _draw(self, state: State) -> None:
        drawn = timeline(state, self.selection)
        self._span = drawn.end - drawn.start
        is_plotted = self._plot is not None and bool(drawn.names)
        self._figure.show(join(legend(drawn), None if is_plotted else series_svg(drawn)))
        if self._plot is not None:
            reveal(self._holder, is_plotted)
            self._plot.figure = timeline_plotly(drawn)
        self._start_upgrade()

    def _least_rest(self) -> float:
        """A chart of a week does not change visibly with each reading."""
        return self._span / _PIXELS

    def _probe_loaded(self) -> None:
        with self._lock:
            self._browser_runs_anywidget = True
            self._start_upgrade()

    def _start_upgrade(self) -> None:
        """Once, and only when there is something to plot: the figure costs 5 MB."""
        if self._browser_runs_anywidget and self._latest().history and not self._is_upgrading:
            self._is_upgrading = True
            self._in_background("load the interactive charts", self._upgrade)

    def _upgrade(self) -> None:
        with self._lock:
            if self.comm is not None:
                self._plot = Plot(timeline_plotly(timeline(self._latest(), self.selection)))
                self._holder.children = (self._plot,)
                self.redraw()
