"""The picture of a slice, as SVG or on a canvas, with the buttons that resize and turn it."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from importlib.resources import files

import ipywidgets
import traitlets

from kuberay_nb import Slice
from kuberay_nb._hardware.slices import Direction, step
from kuberay_nb._views.markup import Content, Markup, muted, tag
from kuberay_nb._views.slice_layers import NO_MESH, MeshOnSlice
from kuberay_nb._views.slice_solid import MARGIN, MAX_UNIT, PITCH_RANGE, View, describe, slice_scene
from kuberay_nb._views.slices import copy_names, is_solid, slice_legend, slice_picture
from kuberay_widgets._base import Banner, Component, Pane, reveal, styled
from kuberay_widgets._browser import AnywidgetProbe, DataView

_STEPS: dict[Direction, str] = {-1: "Shrink", 1: "Grow"}
_TURNS = {"Turn left": (30, 0), "Turn right": (-30, 0), "Tilt up": (0, -14), "Tilt down": (0, 14)}
_FRAME = {"margin": MARGIN, "maxUnit": MAX_UNIT, "pitches": PITCH_RANGE}


class SliceFigure(Component):
    """The slice, with the buttons that resize and turn it. Errors go to the designer's `banner`.

    It is SVG at first. A 3-D slice moves to a canvas once the browser shows that it can run one.
    Without `choose` it cannot be resized.
    """

    _probe: AnywidgetProbe | None = None

    def __init__(
        self,
        banner: Banner,
        tpu: Slice,
        choose: Callable[[Slice], None] | None = None,
        *,
        height: int = 210,
    ) -> None:
        super().__init__("krn-slice-stage", banner=banner)
        self._choose = choose
        self._tpu, self._slices, self._view = tpu, 1, View()
        self._mesh, self._height = NO_MESH, height
        self._canvas: _SliceCanvas | None = None
        self._svg, self._legend = Pane(), Pane()
        self._steppers = [self._stepper(axis) for axis in range(3) if choose]
        self._turns = _group(
            *(self._tool(name, name, partial(self._turn, *by)) for name, by in _TURNS.items())
        )
        self._turns.add_class("krn-turns")
        self._tools = styled(ipywidgets.HBox([*self._steppers, self._turns]), "krn-tools")
        self.children: tuple[ipywidgets.Widget, ...] = (self._tools, self._svg, self._legend)
        # The browser counts views only once this is a number.
        self._view_count = 0
        self._watch(self, "_view_count", "ask for the canvas", self._ask_browser)

    def show(
        self, tpu: Slice, slices: int, mesh: MeshOnSlice = NO_MESH, legend: Content = None
    ) -> None:
        self._tpu, self._slices, self._mesh = tpu, slices, mesh
        self._key = legend or slice_legend(tpu, slices)
        for axis, stepper in enumerate(self._steppers):
            reveal(stepper, axis < len(tpu.shape))
        for axis, (stepper, length) in enumerate(zip(self._steppers, tpu.shape, strict=False)):
            shrink, reading, grow = stepper.children
            reading.show([muted(f"{'xyz'[axis]} "), tag("b", length)])
            for button, direction in zip((shrink, grow), _STEPS, strict=True):
                target = step(tpu, axis, direction)
                button.disabled = target is None
                outcome = f"to {target.topology}" if target else "no further"
                button.tooltip = f"{_STEPS[direction]} {outcome}"
        reveal(self._turns, is_solid(tpu))
        self._legend.show(self._key)
        self._draw()
        self._ask_browser()

    def static(self) -> Markup:
        return tag("div.krn-slice-stage", slice_picture(*self._subject()), self._key)

    def _subject(self) -> tuple[Slice, int, View, MeshOnSlice, int]:
        return self._tpu, self._slices, self._view, self._mesh, self._height

    def _stepper(self, axis: int) -> ipywidgets.Box:
        shrink, grow = (
            self._tool(f"{verb} {'xyz'[axis]}", verb, partial(self._step, axis, direction))
            for direction, verb in _STEPS.items()
        )
        return _group(shrink, Pane(), grow)

    def _tool(self, name: str, sign: str, callback: Callable[[], None]) -> ipywidgets.Button:
        button = ipywidgets.Button(description=name, tooltip=name)
        button.add_class(f"krn-{sign.lower().replace(' ', '-')}")
        self._on_click(button, "change the slice", callback)
        return button

    def _step(self, axis: int, direction: Direction) -> None:
        # A click can arrive late, when the slice has lost the axis or reached its end.
        if (
            self._choose
            and axis < len(self._tpu.shape)
            and (target := step(self._tpu, axis, direction))
        ):
            self._choose(target)

    def _turn(self, yaw: float, pitch: float) -> None:
        self._view = self._view.turned(yaw, pitch)
        self._draw()

    def _draw(self) -> None:
        on_canvas = self._canvas is not None and is_solid(self._tpu)
        if self._canvas is not None:
            if on_canvas:
                self._canvas.data.show(*self._subject())
            reveal(self._canvas, on_canvas)
        reveal(self._svg, not on_canvas)
        self._svg.show(None if on_canvas else slice_picture(*self._subject()))

    def _ask_browser(self) -> None:
        if self._probe is None and self._view_count and is_solid(self._tpu):
            self._probe = self._own(AnywidgetProbe(self._upgrade))

    def _upgrade(self) -> None:
        # The probe reports again whenever the page is reloaded.
        if self._canvas is not None or self.comm is None:
            return
        with self._banner.catching("load the canvas"):
            data = _CanvasData()
            data.show(*self._subject())
            data.observe(lambda change: setattr(self, "_view", View(*change["new"])), "view")
            canvas = self._canvas = _SliceCanvas(data=data)
            self.children = (self._tools, self._svg, canvas, self._legend)
            self._draw()


def _group(*parts: ipywidgets.Widget) -> ipywidgets.Box:
    return styled(ipywidgets.HBox(parts), "krn-stepper")


class _SliceCanvas(DataView):
    """A 3-D slice on a canvas, which the browser turns without asking the kernel."""

    _esm = files("kuberay_widgets").joinpath("slice_canvas.js").read_text(encoding="utf-8")


class _CanvasData(ipywidgets.Widget):
    scene = traitlets.Dict().tag(sync=True)
    view = traitlets.List(traitlets.Float()).tag(sync=True)

    def show(self, tpu: Slice, slices: int, view: View, mesh: MeshOnSlice, height: int) -> None:
        scene = slice_scene(tpu, mesh)
        self.view = [*view]
        self.scene = {
            "pieces": [piece._asdict() for piece in scene.pieces],
            "rims": scene.rims,
            "names": copy_names(tpu, slices),
            "label": describe(tpu),
            "frame": {**_FRAME, "pixels": height},
        }
