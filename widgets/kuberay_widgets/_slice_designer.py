"""Choosing a TPU slice by sight: the form, the picture and the 3-D canvas."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import Any

import ipywidgets
import traitlets

from kuberay_nb import Connection, Error, InvalidSpec, Prices, Slice
from kuberay_nb._api.protocols import node_source
from kuberay_nb._core.arguments import count
from kuberay_nb._core.manifest import MAX_REPLICAS
from kuberay_nb._core.wording import counted
from kuberay_nb._hardware.prices import prices_or_list
from kuberay_nb._hardware.slices import counterpart, legal_slices
from kuberay_nb._hardware.tpus import GENERATIONS
from kuberay_nb._views.markup import Content, Markup, badge, muted, tag
from kuberay_nb._views.slice_solid import HEIGHT
from kuberay_nb._views.slices import (
    nodes_verdict,
    slice_facts,
    slices_name,
)
from kuberay_widgets._base import Component, Pane, form, refill, styled, title
from kuberay_widgets._slice_figure import SliceFigure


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
    _height, _shows_price = HEIGHT, True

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
        prices = prices_or_list(prices, k8s.context if isinstance(k8s, Connection) else "")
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
        self._count = ipywidgets.BoundedIntText(1, min=1, max=MAX_REPLICAS, description="Slices")
        fields = (self._generation, self._shape, self._count)
        for field in fields:
            self._on_input([field], "change the slice", partial(self._read, field))
        self._form = form(*fields)
        self._picture = SliceFigure(self._banner, self.value, self._choose, height=self._height)
        self._facts, self._nodes = styled(Pane(), "krn-slice-facts"), Pane()
        self._picks = styled(ipywidgets.HBox(), "krn-tools", "krn-picks")
        if self._source is not None:
            self._picks.children = (ipywidgets.Button(description="Look again"),)
            self._on_click(self._picks.children[0], "look at the nodes", self._read_nodes)
        parts = (self._banner, self._picture, self._facts, self._nodes, self._picks)
        self._fill(Pane(title("TPU slice")), self._form, *parts)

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
            prices = self._prices if self._shows_price else None
            self._facts.show(slice_facts(self.value, self.slices, prices))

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
        button = ipywidgets.Button(
            description=f"✓ {slices_name(tpu)}",
            tooltip=f"The cluster has nodes for {counted(self._with_nodes[tpu], 'slice')}",
        )
        self._on_click(button, "change the slice", partial(self._choose, tpu))
        return button

    def _static(self) -> Markup:
        facts = slice_facts(self.value, self.slices, self._prices)
        return tag("div.krn-card", title(f"TPU slice {self.value}"), self._picture.static(), facts)


class GroupDesigner(SliceDesigner):
    """A designer for a group in the Studio, which has the price, and whose `count` it shows."""

    _height, _shows_price = 230, False

    def __init__(self, value: Slice, count: ipywidgets.Widget, **options: Any) -> None:
        super().__init__(value, **options)
        self.add_class("krn-group-slice")
        self._own(self._count)
        self._form.children = (self._generation, self._shape, count)


def _as_slice(value: object) -> Slice:
    if isinstance(value, str):
        return Slice.parse(value)
    if not isinstance(value, Slice):
        raise InvalidSpec(f"{value!r} is not a slice. Give one such as kn.Slice('v6e', '4x4').")
    return value
