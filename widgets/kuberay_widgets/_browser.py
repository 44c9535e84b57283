"""Asking the browser whether it is there and runs anywidget, and drawing with that safely."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping
from importlib.resources import files

import anywidget
import ipywidgets
import traitlets
from IPython.core.getipython import get_ipython

from kuberay_widgets._base import Component, refill

ASK_SECONDS = 60.0
ANSWER_TIMEOUT = 120.0


class AnywidgetProbe(anywidget.AnyWidget):
    """Calls `on_loaded` if the browser can run anywidget, and again at each reload of the page.

    The kernel cannot tell: on Vertex AI Workbench the server has its own environment. The probe is
    never displayed, so where the extension is missing there is no view in which to show an error.
    """

    _esm = files("kuberay_widgets").joinpath("probe.js").read_text(encoding="utf-8")

    def __init__(self, on_loaded: Callable[[], None]) -> None:
        super().__init__()
        self.on_msg(lambda *_message: on_loaded())


class DataView(anywidget.AnyWidget):
    """An anywidget that draws the traits of a core widget, `data`, and closes it with itself.

    anywidget drops every update for a widget that took over two seconds to load, as on a busy
    machine. So nothing that changes may be a trait of its own.
    """

    data = traitlets.Instance(ipywidgets.Widget).tag(sync=True, **ipywidgets.widget_serialization)

    def close(self) -> None:
        super().close()
        self.data.close()


class Presence(Component):
    """Finds out whether any browser still shows a widget.

    A browser reports a view that is cleared, but not a tab that is closed. So now and then an empty
    widget is put on show, and a browser that is there counts its view of it. `on_answer` is called
    at each such answer, however late.
    """

    def __init__(self, on_answer: Callable[[], None]) -> None:
        super().__init__("krn-unseen")
        self._on_answer = on_answer
        self._is_awaited = False
        self._since = time.monotonic()

    def is_gone(self) -> bool:
        """Whether no browser answered in time. It also asks, so call it every few seconds."""
        now = time.monotonic()
        if not self._is_awaited:
            if now - self._since >= ASK_SECONDS:
                self._ask()
            return False
        # An answer waits behind a running cell, so only an idle kernel's silence counts.
        if cell_is_running() is not False:
            self._since = now
        return now - self._since > ANSWER_TIMEOUT

    def note_view(self) -> None:
        self._is_awaited, self._since = False, time.monotonic()

    def _ask(self) -> None:
        self._is_awaited, self._since = True, time.monotonic()
        beacon = ipywidgets.Box(_view_count=0)
        beacon.observe(self._counted, "_view_count")
        refill(self, [beacon])

    def _counted(self, change: Mapping[str, int]) -> None:
        if change["new"]:
            self.note_view()
            self._on_answer()


def cell_is_running() -> bool | None:
    """None outside IPython."""
    if (shell := get_ipython()) is None:
        return None
    # IPython holds a cell's result here for as long as the cell runs.
    return getattr(shell.displayhook, "exec_result", True) is not None
