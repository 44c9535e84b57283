"""A plotly figure that follows one synced value.

plotly's own FigureWidget sends changes as messages, and loses those that come while the browser
still loads its script or after the page is reloaded.
"""

from __future__ import annotations

from importlib.resources import files
from typing import Any

import anywidget
import traitlets


class Plot(anywidget.AnyWidget):
    # plotly.js stays out of this module: anywidget drops every update for a widget whose module
    # took over two seconds to load, as 5 MB do on a busy machine.
    _esm = files("kuberay_widgets").joinpath("plot.js").read_text(encoding="utf-8")
    _library = traitlets.Unicode().tag(sync=True)
    figure = traitlets.Dict().tag(sync=True)

    def __init__(self, figure: dict[str, Any]) -> None:
        library = files("plotly").joinpath("package_data/plotly.min.js")
        super().__init__(figure=figure, _library=library.read_text(encoding="utf-8"))
