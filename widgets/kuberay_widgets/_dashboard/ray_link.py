"""The button that opens a link to Ray's own dashboard."""

from __future__ import annotations

import threading

from kuberay_nb import DashboardLink
from kuberay_nb._api.protocols import ClusterControls
from kuberay_widgets._card import Pane
from kuberay_widgets._dashboard.part import Part

_OPEN, _CLOSE = "Ray dashboard", "Close Ray link"
_ACTION = "open Ray's dashboard"


class RayLink(Part):
    """Shows the link and its errors. Its `button` goes in a row elsewhere."""

    def __init__(self, cluster: ClusterControls) -> None:
        self._lock = threading.Lock()
        self._link: DashboardLink | None = None
        super().__init__()
        self._cluster, self._pane = cluster, Pane()
        self.button = self._button(_OPEN, _ACTION, self._clicked)
        self.children = (self._pane, self._banner)

    def close(self) -> None:
        super().close()
        if link := self._link:
            link.close()

    def _clicked(self) -> None:
        # Held until the work is done, so that a double click does not close what it opened.
        if self.comm is not None and self._lock.acquire(blocking=False):
            self._in_background(_ACTION, self._toggle)

    def _toggle(self) -> None:
        try:
            if link := self._link:
                self._link = None
                link.close()
                self._pane.show(None)
            else:
                self._link, figure = self._cluster.open_link()
                self._pane.show(figure)
                if self.comm is None:
                    self._link.close()
            self.button.description = _CLOSE if self._link else _OPEN
        finally:
            self._lock.release()
