"""Where a dashboard's next state comes from: a running cluster, or a recording's slider."""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Callable
from functools import partial
from typing import Generic, TypeVar

import ipywidgets

from kuberay_nb import Error
from kuberay_nb._api.protocols import RecordingAdapter
from kuberay_nb._core.records import State
from kuberay_nb._core.timing import Throttle
from kuberay_nb._views.header import gap_track, moment
from kuberay_widgets._base import Component, Pane, controls, styled
from kuberay_widgets._browser import Presence

T = TypeVar("T")
_Subscribe = Callable[[], Callable[[], None]]

_TICK_SECONDS = 0.25
_BEAT_SECONDS = 4
_FRAMES = 100
_FRAME_SECONDS = 0.4
_KEY_STEPS = 1000


class Poll(Generic[T]):
    """Repeats a slow read in the background: one at a time, and for at most a fifth of the time.

    `show` is given the result or the refusal, with `lock` held.
    """

    def __init__(
        self,
        in_background: Callable[[str, Callable[[], None]], None],
        action: str,
        show: Callable[[T | Error], None],
        *,
        least: float = 2,
    ) -> None:
        self.lock = threading.RLock()
        self._start, self._show = partial(in_background, action), show
        self._throttle = Throttle(4, least=least, most=60)
        self._request: object | None = None

    def reset(self) -> None:
        """Be due at once, and drop the reply that is awaited: it is about something else."""
        with self.lock:
            self._request = None
            self._throttle.reset()

    def run_if_due(self, read: Callable[[], T]) -> None:
        with self.lock:
            if self._request is None and self._throttle.is_due:
                self._request = request = object()
                self._start(lambda: self._run(read, request))

    def _run(self, read: Callable[[], T], request: object) -> None:
        started = time.monotonic()
        try:
            result: T | Error
            try:
                result = read()
            except Error as error:
                result = error
            with self.lock:
                if request is self._request:
                    self._show(result)
        finally:
            with self.lock:
                if request is self._request:
                    self._request = None
                    self._throttle.record(time.monotonic() - started)


class LiveUpdates(Component):
    """Follows a running cluster for as long as a browser shows it.

    `on_tick` run on a thread of their own. It also beats for `kernel.css`, which takes the
    dashboard for dead when the beats stop.
    """

    def __init__(self, *on_tick: Callable[[], None]) -> None:
        super().__init__()
        self._subscribe: _Subscribe = lambda: lambda: None
        self._running: tuple[Callable[[], None], threading.Event] | None = None
        self._on_tick, self._presence = on_tick, Presence(on_answer=self.resume)
        self.children = (self._banner, self._presence)

    def follow(self, subscribe: _Subscribe) -> None:
        """Take another cluster's states from now on. `subscribe` returns the way to stop."""
        with self._lock:
            self._subscribe = subscribe
            if self._running is not None:
                self.pause()
                self.resume()

    def resume(self) -> None:
        with self._lock:
            if self.comm is None:
                return
            self._presence.note_view()
            if self._running is None:
                stopped = threading.Event()
                self._running = self._subscribe(), stopped
                self._in_background("follow the cluster", lambda: self._tick_until(stopped))

    def pause(self) -> None:
        with self._lock:
            if self._running is not None:
                (unsubscribe, stopped), self._running = self._running, None
                stopped.set()
                unsubscribe()

    def close(self) -> None:
        if self.comm is not None:
            with self._lock:
                self.pause()
                super().close()

    def _tick_until(self, stopped: threading.Event) -> None:
        while not stopped.wait(_TICK_SECONDS):
            self._dom_classes = (f"krn-beat-{int(time.monotonic() / _BEAT_SECONDS) % 2}",)
            with self._banner.catching("refresh the dashboard"):
                for tick in self._on_tick:
                    tick()
            with self._lock:
                if not stopped.is_set() and self._presence.is_gone():
                    self.pause()


class ReplayControls(Component):
    """A recording's Play button and time slider, which counts seconds from its start."""

    def __init__(
        self, recording: RecordingAdapter, on_moment: Callable[[State, float], None]
    ) -> None:
        super().__init__("krn-replay")
        self._recording, self._on_moment = recording, on_moment
        self._start, self._end = recording.start, recording.end
        self._loaded = recording.time
        self._stopped: threading.Event | None = None
        seconds = max(math.ceil(self._end - self._start), 1)
        step = math.ceil(seconds / _KEY_STEPS)
        last = math.ceil(seconds / step) * step
        at = last if self._loaded >= self._end else round(self._loaded - self._start)
        self._slider = ipywidgets.IntSlider(
            at, max=last, step=step, readout=False, description="Time"
        )
        self._play = self._button("Play", "start or pause", self._toggle)
        self._moment = Pane(moment(self._loaded, recording.gaps))
        track = Pane(gap_track(self._start, self._end, recording.gaps))
        rail = styled(ipywidgets.VBox([self._slider, track]), "krn-grow")
        self.children = (controls(self._play, rail, self._moment), self._banner)
        self._on_input([self._slider], "move in time", self._moved)

    def pause(self) -> None:
        stopped, self._stopped = self._stopped, None
        if stopped is not None:
            stopped.set()
            self._play.description = "Play"

    def close(self) -> None:
        if self.comm is not None:
            self.pause()
        super().close()

    def _moved(self) -> None:
        self._in_background("read the recording", self._load)

    def _load(self) -> None:
        """Show the moment that the slider is at by now, so a drag skips those that it passed."""
        with self._lock:
            at = min(self._start + self._slider.value, self._end)
            if at != self._loaded:
                self._on_moment(self._recording.state_at(at), at)
                self._moment.show(moment(at, self._recording.gaps))
                self._loaded = at

    def _toggle(self) -> None:
        if self._stopped is not None:
            self.pause()
            return
        self._stopped = stopped = threading.Event()
        self._play.description = "Pause"
        if self._slider.value == self._slider.max:
            self._slider.value = 0
        self._in_background("play the recording", lambda: self._advance_until(stopped))

    def _advance_until(self, stopped: threading.Event) -> None:
        slider = self._slider
        stride = math.ceil(slider.max / _FRAMES / slider.step) * slider.step
        try:
            while slider.value < slider.max and not stopped.wait(_FRAME_SECONDS):
                slider.value += stride
                self._load()
        finally:
            if self._stopped is stopped:
                self.pause()
