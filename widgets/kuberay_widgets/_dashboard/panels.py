"""Showing a panel of `_views.panels`: drawing it when due, its pages and its clicks."""

from __future__ import annotations

import json
import math
import operator
import time
from collections.abc import Callable, Mapping
from importlib.resources import files

import ipywidgets

from kuberay_nb._core.records import State
from kuberay_nb._core.timing import Throttle
from kuberay_nb._views.markup import muted, tag
from kuberay_nb._views.panels import Panel
from kuberay_nb._views.selection import Selection
from kuberay_widgets._base import Banner, Component, Pane, controls, reveal, styled

# So that a panel takes at most a fiftieth of a core, however large the cluster.
_DRAW_FACTOR = 50
_POINTER = files("kuberay_widgets._dashboard").joinpath("pointer.js").read_text(encoding="utf-8")


class PanelView(Component):
    """One panel on show: its figure and its pager.

    Any thread may draw it. Each draws the latest state, so none can put back an older one.
    """

    def __init__(self, name: str, panel: Panel, latest: Callable[[], State]) -> None:
        super().__init__()
        self.selection = Selection(is_live=True)
        self._name, self._panel, self._latest = name, panel, latest
        self._drawn_from: list[object] | None = None
        self._drawn_at = -math.inf
        self._throttle = Throttle(_DRAW_FACTOR, most=30)
        self._figure = styled(Pane(), "krn-figure")
        self._page = Pane()
        back = self._button("Previous", "turn the page", lambda: self._turn(-1))
        forward = self._button("Next", "turn the page", lambda: self._turn(1))
        self._pager = styled(controls(self._page, back, forward), "krn-pager")
        self.children = (self._banner, self._figure, self._pager)
        self.add_class(f"krn-panel-{name}")

    def redraw(self) -> None:
        with self._lock, self._banner.catching(f"draw the {self._name} panel"):
            started, state = time.thread_time(), self._latest()
            self._drawn_from, self._drawn_at = self._inputs(state), time.monotonic()
            self.selection.pages = 1
            self._figure.show(self._panel.draw(state, self.selection))
            reveal(self._pager, self.selection.pages > 1)
            self._page.show(muted(f"{self.selection.page + 1:,} of {self.selection.pages:,}"))
            self._throttle.record(time.thread_time() - started)

    def invalidate(self) -> None:
        """Make the next `update` draw, as after a change of the selection."""
        self._drawn_from = None

    def update(self) -> None:
        """Draw it if what it reads has changed."""
        with self._lock:
            inputs, before = self._inputs(self._latest()), self._drawn_from
            if before is None or any(map(operator.is_not, inputs, before)):
                self.redraw()

    def update_if_due(self, rest: float) -> None:
        """`rest` is the seconds to leave after a draw, however cheap it was."""
        if self._throttle.is_due and time.monotonic() - self._drawn_at >= rest:
            self.update()

    def _turn(self, step: int) -> None:
        # Round the ends, since a button that was disabled there would drop the keyboard's focus.
        with self._lock:
            self.selection.page = (self.selection.page + step) % self.selection.pages
        self._in_background("draw the page", self.redraw)

    def _inputs(self, state: State) -> list[object]:
        return [getattr(state, field) for field in self._panel.reads]


class Pointer(Component):
    """Runs `pointer.js` in the page, and reports the data attributes of what is clicked."""

    def __init__(self, on_click: Callable[[Mapping[str, str]], None], banner: Banner) -> None:
        super().__init__("krn-unseen", banner=banner)
        box = styled(ipywidgets.Text(), "krn-relay")
        # An HTML widget runs no <script>, but a <style> does get its load event.
        self.children = (box, ipywidgets.HTML(tag("style", "/**/", onload=_POINTER)))
        self._on_input([box], "follow the click", lambda: on_click(json.loads(box.value)))


def tabs(pages: Mapping[str, list[ipywidgets.Widget]]) -> ipywidgets.Tab:
    """Tabs with these titles, which the browser switches by itself."""
    widget = ipywidgets.Tab([ipywidgets.VBox(page) for page in pages.values()])
    for index, title in enumerate(pages):
        widget.set_title(index, title)
    return widget


def charts_page(charts: PanelView, *choices: ipywidgets.Dropdown) -> list[ipywidgets.Widget]:
    page = ipywidgets.VBox([styled(controls(*choices), "krn-choice"), charts])
    return [styled(page, "krn-charts")]
