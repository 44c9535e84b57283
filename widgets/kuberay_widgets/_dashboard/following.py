"""Following a running cluster for as long as someone is looking."""

from __future__ import annotations

import threading
from collections.abc import Callable

from kuberay_nb._views.markup import notice
from kuberay_widgets._card import Pane
from kuberay_widgets._dashboard.part import Part
from kuberay_widgets._dashboard.presence import Presence

Subscribe = Callable[[], Callable[[], None]]

_TICK_SECONDS = 0.25
_PAUSED = "Paused, as no browser seemed to show this dashboard. To resume, display it again."


class Following(Part):
    """`subscribe` returns the way to stop. `on_tick` runs on a thread of its own."""

    def __init__(
        self, *, on_tick: Callable[[], None], subscribe: Subscribe = lambda: lambda: None
    ) -> None:
        super().__init__()
        self._subscribe, self._on_tick = subscribe, on_tick
        self._lock = threading.RLock()
        self._spell: tuple[Callable[[], None], threading.Event] | None = None
        self._notice, self._presence = Pane(), Presence(on_answer=self.resume)
        self.children = (self._notice, self._banner, self._presence)

    def resume(self) -> None:
        with self._lock:
            if self.comm is None:
                return
            self._presence.note_view()
            if self._spell is None:
                stopped = threading.Event()
                self._spell = self._subscribe(), stopped
                self._notice.show(None)
                self._in_background("follow the cluster", lambda: self._tick_until(stopped))

    def pause(self) -> None:
        with self._lock:
            if self._spell is not None:
                (unsubscribe, stopped), self._spell = self._spell, None
                stopped.set()
                unsubscribe()

    def close(self) -> None:
        if self.comm is not None:
            with self._lock:
                self.pause()
                super().close()

    def _tick_until(self, stopped: threading.Event) -> None:
        while not stopped.wait(_TICK_SECONDS):
            with self._banner.catching("refresh the dashboard"):
                self._on_tick()
            with self._lock:
                if not stopped.is_set() and self._presence.is_gone():
                    self.pause()
                    self._notice.show(notice(_PAUSED, tone="warn", data_paused=True))
