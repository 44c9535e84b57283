"""Asking the browser whether it can run anywidget.

The kernel cannot tell: on Vertex AI Workbench the server has its own environment. The probe is
never displayed, so where the extension is missing there is no view in which to show an error.
"""

from __future__ import annotations

from collections.abc import Callable
from importlib.resources import files

import anywidget


class Probe(anywidget.AnyWidget):
    _esm = files("kuberay_widgets").joinpath("probe.js").read_text(encoding="utf-8")

    def __init__(self, on_loaded: Callable[[], None]) -> None:
        super().__init__()
        self.on_msg(lambda *_message: on_loaded())
