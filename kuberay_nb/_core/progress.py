"""One status line for a wait: rewritten in place in a notebook, logged elsewhere."""

from __future__ import annotations

import sys
import time
from typing import Any


class Progress:
    """Shows a wait's status with the elapsed time, unless `quiet`."""

    def __init__(self, *, quiet: bool) -> None:
        self._quiet = quiet
        self._started = time.monotonic()
        self._shown = ""
        self._display: Any = None

    def show(self, text: str) -> None:
        if self._quiet:
            return
        line = f"[{time.monotonic() - self._started:.0f} s] {text}"
        if _in_notebook():
            self._redraw(line)
        elif text != self._shown:
            self._shown = text
            print(line, file=sys.stderr, flush=True)

    def _redraw(self, line: str) -> None:
        from IPython.display import display

        if self._display is None:
            self._display = display({"text/plain": line}, raw=True, display_id=True)
        elif line != self._shown:
            self._display.update({"text/plain": line}, raw=True)
        self._shown = line


def _in_notebook() -> bool:
    ipython = sys.modules.get("IPython")
    return ipython is not None and hasattr(ipython.get_ipython(), "kernel")
