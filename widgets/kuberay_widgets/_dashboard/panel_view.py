"""One panel on show: its heading, its figure and its pager."""

from __future__ import annotations

import operator
import threading
import time
from collections.abc import Callable

from kuberay_nb._core.records import State
from kuberay_nb._views.panels import Panel, is_stale
from kuberay_nb._views.selection import Selection
from kuberay_widgets._card import Pane
from kuberay_widgets._dashboard.clicks import ClickablePane
from kuberay_widgets._dashboard.part import Pager, Part

# So that a panel takes at most a fiftieth of a core, however large the cluster.
_REST_PER_SECOND_OF_WORK = 50
_LONGEST_REST_SECONDS = 30.0


class PanelView(Part):
    """Any thread may draw it. Each draws the latest state, so none can put back an older one."""

    def __init__(self, name: str, panel: Panel, latest: Callable[[], State]) -> None:
        super().__init__()
        self.selection = Selection()
        self._name, self._panel, self._latest = name, panel, latest
        self._lock = threading.RLock()
        self._drawn_from: list[object] | None = None
        self._rested_at = 0.0
        self._is_empty = False
        self._heading, self._figure = Pane(), ClickablePane()
        self._pager = Pager(self.selection, self.redraw)
        self.children = (self._heading, self._banner, self._figure, self._pager)

    def redraw(self) -> None:
        with self._lock, self._banner.catching(f"draw the {self._name} panel"):
            started, state = time.thread_time(), self._latest()
            self._drawn_from = self._inputs(state)
            self._draw(state)
            self._pager.refresh()
            rest = max(
                (time.thread_time() - started) * _REST_PER_SECOND_OF_WORK, self._least_rest()
            )
            self._rested_at = time.monotonic() + min(rest, _LONGEST_REST_SECONDS)

    def invalidate(self) -> None:
        """The selection has changed, so the next `update` draws."""
        self._drawn_from = None

    def update(self) -> None:
        """Draw it if what it reads has changed."""
        with self._lock:
            inputs, before = self._inputs(self._latest()), self._drawn_from
            if before is None or any(map(operator.is_not, inputs, before)):
                self.redraw()

    def update_if_rested(self) -> None:
        if time.monotonic() >= self._rested_at:
            self.update()

    def show_age(self, now: float, *, live: bool) -> None:
        state, panel = self._latest(), self._panel
        self._heading.show(None if self._is_empty else panel.heading(state, now, live=live))
        is_dimmed = len(panel.topics) == 1 and is_stale(state, panel.topics, now)
        (self._figure.add_class if is_dimmed else self._figure.remove_class)("krn-stale")

    def _inputs(self, state: State) -> list[object]:
        return [getattr(state, field) for field in self._panel.reads]

    def _draw(self, state: State) -> None:
        figure = self._panel.draw(state, self.selection)
        self._is_empty = not figure
        self._figure.show(figure)

    def _least_rest(self) -> float:
        return 0
