"""Showing a panel of `_views.panels`: drawing it when due, its pages, its charts and its clicks."""

from __future__ import annotations

import json
import operator
import time
from collections.abc import Callable, Mapping
from importlib.resources import files
from typing import Any

import ipywidgets
import traitlets

from kuberay_nb._core.records import State
from kuberay_nb._core.timing import Throttle
from kuberay_nb._views.chart_plotly import timeline_plotly
from kuberay_nb._views.chart_svg import legend, series_svg
from kuberay_nb._views.charts import timeline
from kuberay_nb._views.markup import Content, join, muted, tag
from kuberay_nb._views.panels import Panel
from kuberay_nb._views.selection import Selection
from kuberay_widgets._base import Banner, Component, Pane, controls, reveal, styled
from kuberay_widgets._browser import AnywidgetProbe, DataView

# So that a panel takes at most a fiftieth of a core, however large the cluster.
_DRAW_FACTOR = 50
_CHART_PIXELS = 800
# On the press, because a figure may be replaced before the button comes up again.
_CLICK_HANDLER = (
    "const hit = event.target.closest('[data-inspect],[data-filter],[data-open-job]');"
    "if (!hit || event.button) return;"
    "event.preventDefault();"
    "const box = this.closest('.krn-dashboard').querySelector('.krn-relay input');"
    "box.value = JSON.stringify({...hit.dataset, at: Date.now()});"
    "box.dispatchEvent(new Event('change', {bubbles: true}));"
)


class PanelView(Component):
    """One panel on show: its figure and its pager.

    Any thread may draw it. Each draws the latest state, so none can put back an older one.
    """

    def __init__(self, name: str, panel: Panel, latest: Callable[[], State]) -> None:
        super().__init__()
        self.selection = Selection(is_live=True)
        self._name, self._panel, self._latest = name, panel, latest
        self._drawn_from: list[object] | None = None
        self._throttle = Throttle(_DRAW_FACTOR, most=30)
        self._figure = styled(ClickablePane(), "krn-figure")
        self._page = Pane()
        back = self._button("Previous", "turn the page", lambda: self._turn(-1))
        forward = self._button("Next", "turn the page", lambda: self._turn(1))
        self._pager = styled(controls(self._page, back, forward), "krn-pager")
        self.children = (self._banner, self._figure, self._pager)
        self.add_class(f"krn-panel-{name}")

    def redraw(self) -> None:
        with self._lock, self._banner.catching(f"draw the {self._name} panel"):
            started, state = time.thread_time(), self._latest()
            self._drawn_from = self._inputs(state)
            self.selection.pages = 1
            self._draw(state)
            reveal(self._pager, self.selection.pages > 1)
            self._page.show(muted(f"{self.selection.page + 1:,} of {self.selection.pages:,}"))
            cpu_seconds = time.thread_time() - started
            self._throttle.record(max(cpu_seconds, self._least_interval() / _DRAW_FACTOR))

    def invalidate(self) -> None:
        """Make the next `update` draw, as after a change of the selection."""
        self._drawn_from = None

    def update(self) -> None:
        """Draw it if what it reads has changed."""
        with self._lock:
            inputs, before = self._inputs(self._latest()), self._drawn_from
            if before is None or any(map(operator.is_not, inputs, before)):
                self.redraw()

    def update_if_due(self) -> None:
        if self._throttle.is_due:
            self.update()

    def _turn(self, step: int) -> None:
        # Round the ends, since a button that was disabled there would drop the keyboard's focus.
        with self._lock:
            self.selection.page = (self.selection.page + step) % self.selection.pages
        self._in_background("draw the page", self.redraw)

    def _inputs(self, state: State) -> list[object]:
        return [getattr(state, field) for field in self._panel.reads]

    def _draw(self, state: State) -> None:
        self._figure.show(self._panel.draw(state, self.selection))

    def _least_interval(self) -> float:
        """The seconds to leave between two draws, however cheap they are."""
        return 0


class TimeSeries(PanelView):
    """The time charts: SVG at first, and plotly once the browser can run it."""

    _probe: AnywidgetProbe | None = None

    def __init__(self, name: str, panel: Panel, latest: Callable[[], State]) -> None:
        super().__init__(name, panel, latest)
        self._holder = ipywidgets.VBox()
        self.children = (*self.children[:-1], self._holder, self._pager)
        self._plot: Plot | None = None
        self._span = 0.0
        self._browser_runs_anywidget = self._is_upgrading = False

    def ask_browser(self) -> None:
        """Ask whether the browser can run plotly. Call it once there is a view."""
        self._probe = self._probe or self._own(AnywidgetProbe(self._probe_loaded))

    def close(self) -> None:
        if self.comm is not None:
            with self._lock:
                super().close()

    def _draw(self, state: State) -> None:
        drawn = timeline(state, self.selection)
        self._span = drawn.end - drawn.start
        is_plotted = self._plot is not None and bool(drawn.names)
        self._figure.show(join(legend(drawn), None if is_plotted else series_svg(drawn)))
        if self._plot is not None:
            reveal(self._holder, is_plotted)
            self._plot.data.figure = _without_repeats(timeline_plotly(drawn))
        self._start_upgrade()

    def _least_interval(self) -> float:
        # A chart of a week does not change visibly with each reading.
        return self._span / _CHART_PIXELS

    def _probe_loaded(self) -> None:
        with self._lock:
            self._browser_runs_anywidget = True
            self._start_upgrade()

    def _start_upgrade(self) -> None:
        """Move to plotly once, and only when there is something to plot: it costs 5 MB."""
        if self._browser_runs_anywidget and self._latest().history and not self._is_upgrading:
            self._is_upgrading = True
            self._in_background("load the interactive charts", self._upgrade)

    def _upgrade(self) -> None:
        with self._lock:
            if self.comm is not None:
                self._plot = Plot()
                self._holder.children = (self._plot,)
                self.redraw()


def _without_repeats(figure: dict[str, Any]) -> dict[str, Any]:
    """Leave out what a line shares with its first in another chart, chiefly its times.

    plot.js puts it back.
    """
    firsts: dict[str | None, dict[str, Any]] = {}
    data = []
    for trace in figure["data"]:
        first = firsts.setdefault(group := trace.get("legendgroup"), trace)
        shared = {} if group is None or first is trace else {**first, "legendgroup": None}
        data.append({key: value for key, value in trace.items() if shared.get(key) != value})
    return {**figure, "data": data}


class _PlotData(ipywidgets.Widget):
    figure = traitlets.Dict().tag(sync=True)


class Plot(DataView):
    """A plotly chart of `data.figure`. plotly's FigureWidget loses updates while it loads."""

    _esm = files("kuberay_widgets._dashboard").joinpath("plot.js").read_text(encoding="utf-8")
    _library = traitlets.Unicode().tag(sync=True)

    def __init__(self) -> None:
        data = _PlotData(figure={"data": [], "layout": {}})
        library = files("plotly").joinpath("package_data/plotly.min.js")
        super().__init__(data=data, _library=library.read_text(encoding="utf-8"))


class ClickablePane(Pane):
    """A pane whose clicks reach the dashboard's `ClickRelay`."""

    def show(self, content: Content) -> None:
        super().show(tag("div", content, onmousedown=_CLICK_HANDLER) if content else None)


class ClickRelay(Component):
    """Reports the data attributes of what is clicked in a `ClickablePane`, with core ipywidgets.

    An HTML widget reports no clicks. So a fixed handler writes what was clicked into a hidden text
    box, which does report. Names reach it as data attributes, never as script.
    """

    def __init__(self, on_click: Callable[[Mapping[str, str]], None], banner: Banner) -> None:
        super().__init__(banner=banner)
        box = styled(ipywidgets.Text(), "krn-relay", "krn-unseen")
        self.children = (box,)
        self._on_input([box], "follow the click", lambda: on_click(json.loads(box.value)))
