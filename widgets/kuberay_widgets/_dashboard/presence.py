"""Whether any browser still shows a widget.

A browser reports a view that is cleared, but not a tab that is closed. So now and then an empty
widget is put on show, and a browser that is there counts its view of it.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping

import ipywidgets
from IPython.core.getipython import get_ipython

from kuberay_widgets._card import close_parts
from kuberay_widgets._dashboard.part import Part, styled

ASK_SECONDS = 60.0
PATIENCE_SECONDS = 120.0


class Presence(Part):
    """`on_answer` is called whenever a browser answers, however late."""

    def __init__(self, on_answer: Callable[[], None]) -> None:
        super().__init__()
        styled(self, "krn-unseen")
        self._on_answer = on_answer
        self._is_awaited = False
        self._since = time.monotonic()

    def is_gone(self) -> bool:
        """Call it every few seconds."""
        now = time.monotonic()
        if not self._is_awaited:
            if now - self._since >= ASK_SECONDS:
                self._ask()
            return False
        # An answer waits behind a running cell, so only an idle kernel's silence counts.
        if not kernel_is_idle():
            self._since = now
        return now - self._since > PATIENCE_SECONDS

    def note_view(self) -> None:
        self._is_awaited, self._since = False, time.monotonic()

    def close(self) -> None:
        if self.comm is not None:
            close_parts(self._banner)
            self._banner.close()
        super().close()

    def _ask(self) -> None:
        self._is_awaited, self._since = True, time.monotonic()
        beacon = ipywidgets.Box(_view_count=0)
        beacon.observe(self._counted, "_view_count")
        earlier, self.children = self.children, (beacon,)
        for each in earlier:
            close_parts(each)
            each.close()

    def _counted(self, change: Mapping[str, int]) -> None:
        if change["new"]:
            self.note_view()
            self._on_answer()


def kernel_is_idle() -> bool:
    """False outside IPython, where nothing can be told."""
    shell = get_ipython()
    # IPython holds a cell's result here for as long as the cell runs.
    return shell is not None and getattr(shell.displayhook, "exec_result", True) is None
