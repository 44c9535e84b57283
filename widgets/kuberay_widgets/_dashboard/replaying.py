"""Moving through a recording: the time slider, and playing."""

from __future__ import annotations

import math
import threading
from collections.abc import Callable

import ipywidgets

from kuberay_nb._api.protocols import RecordingAdapter
from kuberay_nb._core.records import State
from kuberay_nb._views.panels import gap_track, moment
from kuberay_widgets._card import Pane
from kuberay_widgets._dashboard.part import Part, controls, styled

_FRAMES = 100
_FRAME_SECONDS = 0.4
_KEY_STEPS = 1000


class Replaying(Part):
    """The slider counts seconds from the recording's start."""

    def __init__(
        self, recording: RecordingAdapter, on_moment: Callable[[State, float], None]
    ) -> None:
        super().__init__()
        self._recording, self._on_moment = recording, on_moment
        self._start, self._end = recording.start, recording.end
        self._loading = threading.Lock()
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
        self._moment, track = Pane(), Pane()
        self._moment.show(moment(self._loaded, recording.gaps))
        track.show(gap_track(self._start, self._end, recording.gaps))
        rail = styled(ipywidgets.VBox([self._slider, track]), "krn-grow")
        self.children = (controls(self._play, rail), self._moment, self._banner)
        styled(self, "krn-replay")
        self._watch(self._slider, "value", "move in time", self._moved)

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
        """Whatever the slider says by now, so that a drag skips the moments that it passed."""
        with self._loading:
            time = min(self._start + self._slider.value, self._end)
            if time != self._loaded:
                self._on_moment(self._recording.state_at(time), time)
                self._moment.show(moment(time, self._recording.gaps))
                self._loaded = time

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
