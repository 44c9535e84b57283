"""A 3-D slice on a canvas, which the browser turns without asking the kernel."""

from __future__ import annotations

from importlib.resources import files

import anywidget
import traitlets

from kuberay_nb import Slice
from kuberay_nb._views.slices import (
    HEIGHT,
    MARGIN,
    MAX_UNIT,
    PITCH_RANGE,
    View,
    copy_names,
    describe,
    slice_scene,
)

_FRAME = {
    "pixels": HEIGHT,
    "margin": MARGIN,
    "maxUnit": MAX_UNIT,
    "pitches": PITCH_RANGE,
}


class SliceCanvas(anywidget.AnyWidget):
    _esm = files("kuberay_widgets").joinpath("slice_canvas.js").read_text(encoding="utf-8")

    scene = traitlets.Dict().tag(sync=True)
    view = traitlets.List(traitlets.Float()).tag(sync=True)

    def show(self, tpu: Slice, slices: int, view: View) -> None:
        scene = slice_scene(tpu)
        self.view = [*view]
        self.scene = {
            "pieces": [piece._asdict() for piece in scene.pieces],
            "rims": scene.rims,
            "names": copy_names(tpu, slices),
            "label": describe(tpu),
            "frame": _FRAME,
        }
