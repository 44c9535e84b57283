"""Choosing a TPU slice by sight: the form, the picture and the 3-D canvas."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from importlib.resources import files
from typing import Any

import anywidget
import ipywidgets
import traitlets

from kuberay_nb import Connection, Error, InvalidSpec, Prices, Slice
from kuberay_nb._api.protocols import node_source
from kuberay_nb._core.arguments import count
from kuberay_nb._core.wording import counted
from kuberay_nb._hardware.prices import prices_or_list
from kuberay_nb._hardware.slices import Direction, counterpart, legal_slices, step
from kuberay_nb._hardware.tpus import GENERATIONS
from kuberay_nb._views.markup import Content, Markup, badge, muted, tag
from kuberay_nb._views.slices import (
    HEIGHT,
    MARGIN,
    MAX_UNIT,
    PITCH_RANGE,
    View,
    copy_names,
    describe,
    is_solid,
    nodes_verdict,
    slice_facts,
    slice_legend,
    slice_picture,
    slice_scene,
)
from kuberay_widgets._base import Banner, Component, Pane, form, refill, reveal, styled, title
from kuberay_widgets._browser import AnywidgetProbe

_MAX_SLICES = 2**31 - 1
_STEPS: dict[Direction, str] = {-1: "Shrink", 1: "Grow"}
_TURNS = {"Turn left": (30, 0), "Turn right": (-30, 0), "Tilt up": (0, -14), "Tilt down": (0, 14)}
_FRAME = {
    "pixels": HEIGHT,
    "margin": MARGIN,
    "maxUnit": MAX_UNIT,
    "pitches": PITCH_RANGE,
}


class SliceDesigner(Component):
    """Pick a TPU generation, then grow or shrink the slice. Only legal shapes can be reached.

    `value` is the chosen `Slice`, v6e 4x4 unless given, and `slices` is how many stand side by
    side. Observe them, or set them to move the form. With `k8s`, shapes that the cluster has nodes
    for are marked. `prices` replaces the list prices.

    Example:
        designer = kw.SliceDesigner("v5p 4x4x4", k8s=k8s)
        designer  # choose a shape; then, in the next cell:
        kn.WorkerGroup("tpu", accelerator=designer.value, replicas=designer.slices)
    """

    value: Slice = traitlets.Any()  # type: ignore[assignment]
    slices: int = traitlets.Any(1)  # type: ignore[assignment]

    def __init__(
        self,
        value: Slice | str | None = None,
        *,
        slices: int = 1,
        k8s: Connection | None = None,
        prices: Prices | None = None,
    ) -> None:
        first = Slice("v6e", "4x4") if value is None else _as_slice(value)
        slices = count(slices, "slices", least=1)
        nodes = node_source(k8s)
        prices = prices_or_list(prices)
        super().__init__()
        self.value, self.slices = first, slices
        self._source, self._prices = nodes, prices
        self._with_nodes: Mapping[Slice, int] = {}
        self._why_unknown: Content = muted("Looking at its nodes…")
        self._lay_out()
        self._show()
        self._watch(self, "value slices", "draw the slice", self._show)
        if k8s is not None:
            self._read_nodes()

    def __repr__(self) -> str:
        several = f", slices={self.slices}" if self.slices > 1 else ""
        return f"SliceDesigner({self.value!r}{several})"

    @traitlets.validate("value")
    def _check_value(self, proposal: Any) -> Slice:
        return _as_slice(proposal["value"])

    @traitlets.validate("slices")
    def _check_slices(self, proposal: Any) -> int:
        return count(proposal["value"], "slices", least=1)

    def _lay_out(self) -> None:
        self._generation = ipywidgets.Dropdown(description="Generation", options=[*GENERATIONS])
        self._shape = styled(ipywidgets.Dropdown(description="Shape"), "krn-widest")
        self._count = ipywidgets.BoundedIntText(1, min=1, max=_MAX_SLICES, description="Slices")
        fields = (self._generation, self._shape, self._count)
        for field in fields:
            self._on_input([field], "change the slice", partial(self._read, field))
        self._picture = _SliceFigure(self._banner, self.value, self._choose)
        self._facts, self._nodes = Pane(), Pane()
        self._picks = styled(ipywidgets.HBox(), "krn-tools", "krn-picks")
        if self._source is not None:
            self._picks.children = (ipywidgets.Button(description="Look again"),)
            self._on_click(self._picks.children[0], "look at the nodes", self._read_nodes)
        parts = (self._banner, self._picture, self._facts, self._nodes, self._picks)
        self._fill(Pane(title("TPU slice")), form(*fields), *parts)

    def _choose(self, tpu: Slice) -> None:
        self.value = tpu

    def _read(self, field: ipywidgets.Widget) -> None:
        entered = field.value
        if field is self._count:
            self.slices = entered
        else:
            self.value = entered if field is self._shape else counterpart(self.value, entered)

    def _show(self) -> None:
        with self._lock:
            self._show_form()
            self._picture.show(self.value, self.slices)
            self._facts.show(slice_facts(self.value, self.slices, self._prices))

    def _show_form(self) -> None:
        tpu = self.value
        # A shape that is legal but undocumented is listed only while it is the value.
        choices = dict.fromkeys([*legal_slices(tpu.generation), tpu])
        options = tuple((self._label(choice), choice) for choice in choices)
        with self._muted():
            self._generation.value = tpu.generation
            if options != self._shape.options:
                self._shape.options = options
            self._shape.value = tpu
            self._count.value = self.slices
        self._nodes.show(self._cluster_line())

    def _label(self, tpu: Slice) -> str:
        mark = " · ✓ has nodes" if self._with_nodes.get(tpu) else ""
        return (
            f"{tpu.topology} · {counted(tpu.chips, 'chip')} on {counted(tpu.hosts, 'host')}{mark}"
        )

    def _cluster_line(self) -> Markup | None:
        if self._source is None:
            return None
        available = self._with_nodes.get(self.value, 0)
        verdict = self._why_unknown or nodes_verdict(self.value, self.slices, available)
        return tag("div.krn-details", tag("div.krn-label", "Your cluster"), tag("div", verdict))

    def _read_nodes(self) -> None:
        self._in_background("look at the nodes", self._count_nodes)

    def _count_nodes(self) -> None:
        assert self._source is not None
        try:
            self._show_nodes(self._source.slices_with_nodes(), None)
        except Exception as error:
            reason = str(error) if isinstance(error, Error) else f"{type(error).__name__}: {error}"
            self._show_nodes({}, [badge("nodes unknown", "warn"), muted(" ", reason)])

    def _show_nodes(self, with_nodes: Mapping[Slice, int], why_unknown: Content) -> None:
        with self._lock:
            if self.comm is None:
                return
            self._with_nodes, self._why_unknown = with_nodes, why_unknown
            found = sorted(with_nodes, key=lambda tpu: (tpu.generation, tpu.chips, tpu.hosts))
            picks = [self._pick(tpu) for tpu in found if with_nodes[tpu]]
            refill(self._picks, [*picks, self._picks.children[-1]])
            self._show_form()

    def _pick(self, tpu: Slice) -> ipywidgets.Button:
        unusual = "" if tpu == Slice(tpu.generation, tpu.shape) else f" on {tpu.hosts} hosts"
        button = ipywidgets.Button(
            description=f"✓ {tpu}{unusual}",
            tooltip=f"The cluster has nodes for {counted(self._with_nodes[tpu], 'slice')}",
        )
        self._on_click(button, "change the slice", partial(self._choose, tpu))
        return button

    def _static(self) -> Markup:
        facts = slice_facts(self.value, self.slices, self._prices)
        return tag("div.krn-card", title(f"TPU slice {self.value}"), self._picture.static(), facts)


def _as_slice(value: object) -> Slice:
    if isinstance(value, str):
        return Slice.parse(value)
    if not isinstance(value, Slice):
        raise InvalidSpec(f"{value!r} is not a slice. Give one such as kn.Slice('v6e', '4x4').")
    return value


class _SliceFigure(Component):
    """The slice, with the buttons that resize and turn it. Errors go to the designer's `banner`.

    It is SVG at first. A 3-D slice moves to a canvas once the browser shows that it can run one.
    """

    _probe: AnywidgetProbe | None = None

    def __init__(self, banner: Banner, tpu: Slice, choose: Callable[[Slice], None]) -> None:
        super().__init__("krn-slice-stage")
        self._banner, self._choose = banner, choose
        self._tpu, self._slices, self._view = tpu, 1, View()
        self._canvas: _SliceCanvas | None = None
        self._svg, self._legend = Pane(), Pane()
        self._steppers = [self._stepper(axis) for axis in range(3)]
        self._turns = _group(
            *(self._tool(name, name, partial(self._turn, *by)) for name, by in _TURNS.items())
        )
        self._turns.add_class("krn-turns")
        self._tools = styled(ipywidgets.HBox([*self._steppers, self._turns]), "krn-tools")
        self.children: tuple[ipywidgets.Widget, ...] = (self._tools, self._svg, self._legend)
        # The browser counts views only once this is a number.
        self._view_count = 0
        self._watch(self, "_view_count", "ask for the canvas", self._ask_browser)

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
        reveal(self._svg, not on_canvas)
        self._svg.show(None if on_canvas else slice_picture(self._tpu, self._slices, self._view))

    def _ask_browser(self) -> None:
        if self._probe is None and self._view_count and is_solid(self._tpu):
            self._probe = self._own(AnywidgetProbe(self._upgrade))

    def _upgrade(self) -> None:
        # The probe reports again whenever the page is reloaded.
        if self._canvas is not None or self.comm is None:
            return
        with self._banner.catching("load the canvas"):
            canvas = self._canvas = _SliceCanvas()
            canvas.show(self._tpu, self._slices, self._view)
            canvas.observe(lambda change: setattr(self, "_view", View(*change["new"])), "view")
            self.children = (self._tools, self._svg, canvas, self._legend)
            self._draw()


def _group(*parts: ipywidgets.Widget) -> ipywidgets.Box:
    return styled(ipywidgets.HBox(parts), "krn-stepper")


class _SliceCanvas(anywidget.AnyWidget):
    """A 3-D slice on a canvas, which the browser turns without asking the kernel."""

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
