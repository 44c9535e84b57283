"""The log of the Pod that is being inspected."""

from __future__ import annotations

import math
import threading
import time

import ipywidgets

from kuberay_nb import Error
from kuberay_nb._api.protocols import StateSource
from kuberay_nb._views.markup import caption, clock, join, notice, section
from kuberay_nb._views.panel_pods import log_text
from kuberay_widgets._card import Pane, form
from kuberay_widgets._dashboard.part import Part, tick

TAIL_LINES = 200
_FOLLOW_GAP_SECONDS = 2.0
_ACTION = "ask for the log"


class Logs(Part):
    """`cluster` is None in a replay."""

    def __init__(self, cluster: StateSource | None) -> None:
        super().__init__()
        self._cluster, self._pod = cluster, ""
        self._lock, self._request = threading.Lock(), object()
        self._follow, self._due = tick("Follow"), math.inf
        heading, self._text = Pane(), Pane()
        heading.show(section("Its log"))
        self.children = (heading, self._banner, self._text)
        if cluster is None:
            self._text.show(caption("A recording holds no logs to browse."))
            return
        self._container = ipywidgets.Text(
            description="Container", placeholder="Ray’s", continuous_update=False
        )
        runs = [("Current", False), ("Before the last restart", True)]
        self._previous = ipywidgets.Dropdown(description="Run", options=runs)
        fields = form(self._container, self._previous)
        fields.children += (self._follow, self._button("Reload", _ACTION, self._reload))
        self.children = (heading, fields, self._banner, self._text)
        for field in (self._container, self._previous):
            self._watch(field, "value", _ACTION, self._reload)

    def show(self, pod: str) -> None:
        self._pod = pod
        self._reload()

    def refresh(self) -> None:
        """Reads the tail again, which unlike a stream outlasts a restart of the container."""
        if self._follow.value and time.monotonic() >= self._due:
            self._reload(quietly=True)

    def _reload(self, *, quietly: bool = False) -> None:
        if (cluster := self._cluster) is None:
            return
        pod, previous = self._pod, self._previous.value
        container = self._container.value.strip() or None
        with self._lock:
            self._request = request = object()
            self._due = math.inf
            if not quietly:
                self._text.show(caption("Reading…"))

        def read() -> None:
            try:
                text = cluster.logs(pod, container=container, previous=previous, tail=TAIL_LINES)
                when = f"Up to the last {TAIL_LINES} lines, as of {clock(time.time())}."
                shown = join(log_text(text), caption(when, " cluster.logs() has all."))
            except Error as error:
                shown = notice(str(error), tone="warn")
            # A slow reply must not land under another Pod's name, and nor must a slow refusal.
            with self._lock:
                if request is self._request:
                    self._text.show(shown)
                    self._due = time.monotonic() + _FOLLOW_GAP_SECONDS

        self._in_background("read the log", read)
