"""The designer's picture, with the buttons that resize and turn it."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import ipywidgets

from kuberay_nb import Slice
from kuberay_nb._hardware.slices import Direction, step
from kuberay_nb._views.markup import Markup, muted, tag
from kuberay_nb._views.slices import View, is_solid, slice_legend, slice_picture
from kuberay_widgets._card import Card, Pane, close_parts, reveal
from kuberay_widgets._probe import Probe
from kuberay_widgets._slice_canvas import SliceCanvas

_STEPS: dict[Direction, str] = {-1: "Shrink", 1: "Grow"}
_TURNS = {"Turn left": (30, 0), "Turn right": (-30, 0), "Tilt up": (0, -14), "Tilt down": (0, 14)}


class SliceStage(ipywidgets.VBox):
    """SVG at first. A solid moves to a canvas once the browser shows that it can run one."""

    _probe: Probe | None = None

    def __init__(self, card: Card, tpu: Slice, choose: Callable[[Slice], None]) -> None:
        super().__init__()
        self.add_class("krn-slice-stage")
        self._card, self._choose = card, choose
        self._tpu, self._slices, self._view = tpu, 1, View()
        self._canvas: SliceCanvas | None = None
        self._picture, self._legend = Pane(), Pane()
        self._steppers = [self._stepper(axis) for axis in range(3)]
        self._turns = _group(
            *(self._button(name, name, partial(self._turn, *by)) for name, by in _TURNS.items())
        )
        self._turns.add_class("krn-turns")
        self._tools = ipywidgets.HBox([*self._steppers, self._turns])
        self._tools.add_class("krn-tools")
        self.children: tuple[ipywidgets.Widget, ...] = (self._tools, self._picture, self._legend)
        # The browser counts views only once this is a number.
        self._view_count = 0
        card._watch(self, "_view_count", "ask for the canvas", self._ask_browser)

    def show(self, tpu: Slice, slices: int) -> None:
        self._tpu, self._slices = tpu, slices
        for axis, stepper in enumerate(self._steppers):
            reveal(stepper, axis < len(tpu.shape))
        for axis, length in enumerate(tpu.shape):
            shrink, reading, grow = self._steppers[axis].children
            reading.show([muted(f"{'xyz'[axis]} "), tag("b", length)])
            for button, direction in zip((shrink, grow), _STEPS, strict=True):
                target = step(tpu, axis, direction)
                button.disabled = target is None
                outcome = f"to {target.topology}" if target else "no further"
                button.tooltip = f"{_STEPS[direction]} {outcome}"
        reveal(self._turns, is_solid(tpu))
        self._legend.show(slice_legend(tpu, slices))
        self._draw()
        self._ask_browser()

    def static(self) -> Markup:
        picture = slice_picture(self._tpu, self._slices, self._view)
        return tag("div.krn-slice-stage", picture, slice_legend(self._tpu, self._slices))

    def close(self) -> None:
        if self._probe is not None:
            close_parts(self._probe)
            self._probe.close()
        super().close()

    def _stepper(self, axis: int) -> ipywidgets.Box:
        shrink, grow = (
            self._button(f"{verb} {'xyz'[axis]}", verb, partial(self._step, axis, direction))
            for direction, verb in _STEPS.items()
        )
        return _group(shrink, Pane(), grow)

    def _button(self, name: str, sign: str, callback: Callable[[], None]) -> ipywidgets.Button:
        button = ipywidgets.Button(description=name, tooltip=name)
        button.add_class(f"krn-{sign.lower().replace(' ', '-')}")
        self._card._on_click(button, "change the slice", callback)
        return button

    def _step(self, axis: int, direction: Direction) -> None:
        # A click can arrive late, when the slice has lost the axis or reached its end.
        if axis < len(self._tpu.shape) and (target := step(self._tpu, axis, direction)):
            self._choose(target)

    def _turn(self, yaw: float, pitch: float) -> None:
        self._view = self._view.turned(yaw, pitch)
        self._draw()

    def _draw(self) -> None:
        on_canvas = self._canvas is not None and is_solid(self._tpu)
        if self._canvas is not None:
            if on_canvas:
                self._canvas.show(self._tpu, self._slices, self._view)
            reveal(self._canvas, on_canvas)
        reveal(self._picture, not on_canvas)
        self._picture.show(
            None if on_canvas else slice_picture(self._tpu, self._slices, self._view)
        )

    def _ask_browser(self) -> None:
        if self._probe is None and self._view_count and is_solid(self._tpu):
            self._probe = Probe(self._upgrade)

    def _upgrade(self) -> None:
        # The probe reports again whenever the page is reloaded.
        if self._canvas is not None or self.comm is None:
            return
        with self._card._banner.catching("load the canvas"):
            canvas = self._canvas = SliceCanvas()
            canvas.show(self._tpu, self._slices, self._view)
            canvas.observe(lambda change: setattr(self, "_view", View(*change["new"])), "view")
            self.children = (self._tools, self._picture, canvas, self._legend)
            self._draw()


def _group(*parts: ipywidgets.Widget) -> ipywidgets.Box:
    group = ipywidgets.HBox(parts)
    group.add_class("krn-stepper")
    return group
