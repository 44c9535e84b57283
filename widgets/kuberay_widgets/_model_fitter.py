"""Choosing the slices for a model, by speed and cost."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import fields
from fractions import Fraction
from functools import lru_cache
from importlib.resources import files
from typing import Any

import anywidget
import ipywidgets
import traitlets

from kuberay_nb import Connection, InvalidSpec, ModelFit, Prices, Slice
from kuberay_nb._api.protocols import NodeSource, node_source
from kuberay_nb._hardware.prices import prices_or_list
from kuberay_nb._sizing.fit import Choice, best_value, choices, roomiest
from kuberay_nb._sizing.memory import OPTIMIZERS, PRECISIONS, TASKS, ModelRun, run_in
from kuberay_nb._sizing.models import (
    PRESETS,
    Architecture,
    Model,
    find_model,
    format_count,
    parse_config,
)
from kuberay_nb._spec.files.text import decode
from kuberay_nb._studio.design import ModelIntent
from kuberay_nb._views import model_fit as figures
from kuberay_nb._views.markup import Markup, notice, tag
from kuberay_nb._views.slices import mesh_legend
from kuberay_nb._views.trade_offs import (
    TradeOffs,
    choice_name,
    mesh_on_slice,
    mesh_table,
    prediction_note,
)
from kuberay_widgets._base import (
    Banner,
    Component,
    Pane,
    checkbox,
    form,
    reveal,
    set_class,
    styled,
    text_input,
    title,
    uploaded_files,
)
from kuberay_widgets._browser import AnywidgetProbe
from kuberay_widgets._planner import OnEntry, Planner
from kuberay_widgets._slice_figure import SliceFigure

_TITLE = "Model fit"
_CHOOSE = "choose the slice"
_BATCH_DOUBLINGS = 14
_SUFFIXES = {"": 1, "k": 10**3, "m": 10**6, "b": 10**9, "t": 10**12}

# Every stop of the slider is kept, so that only the first visit computes.
_choices = lru_cache(maxsize=_BATCH_DOUBLINGS + 2)(choices)


class ModelFitter(Planner):
    """Choose the TPU slices for a model on a chart of time against cost.

    The chart shows what `tokens`, such as `"1.5T"`, take on everything that fits. With `k8s`, it
    marks what the cluster has nodes for. The other arguments are `fit_model`'s.

    `value` is the chosen `Slice` and `slices` is how many. They start as the single slice of the
    best value, or None if no single slice fits, and can be observed but not set. While an input is
    wrong, the widget says why and keeps the last good value.

    Example:
        fitter = kw.ModelFitter("llama-3-70b", batch=512, tokens="100B")
        fitter  # click a point; then, in the next cell:
        kn.WorkerGroup(
            "tpu", accelerator=fitter.value, replicas=fitter.slices, multislice=fitter.slices > 1
        )
    """

    value: Slice | None = traitlets.Any(read_only=True)  # type: ignore[assignment]
    slices: int = traitlets.Any(1, read_only=True)  # type: ignore[assignment]

    def __init__(
        self,
        model: Model = "llama-3-70b",
        *,
        task: str = "train",
        precision: str = "bf16",
        batch: int = 32,
        sequence_length: int = 4096,
        optimizer: str = "adamw",
        remat: bool = True,
        kv_precision: str = "bf16",
        tokens: float | str = "10B",
        k8s: Connection | None = None,
        prices: Prices | None = None,
    ) -> None:
        run, nodes, count = run_in(locals()), node_source(k8s), _token_count(tokens)
        prices = prices_or_list(prices, k8s.context if isinstance(k8s, Connection) else "")
        super().__init__()
        self._run, self._prices = run, prices
        self._chosen: Choice | None = None
        self._with_nodes: Mapping[Slice, int] = {}
        self._tokens, self._tokens_text = count, _as_typed(tokens)
        self._chart = _Chart(self._banner, self._choose)
        self._torus = SliceFigure(self._banner, Slice("v6e", "1x1"))
        self._summary, self._notes, self._memory = Pane(), Pane(), Pane()
        self._figures = styled(Pane(), "krn-trade-figures")
        chosen = self._figures, self._chart, self._torus
        pictures = styled(ipywidgets.HBox(chosen), "krn-trade-row")
        self._results = self._summary, pictures, self._notes, self._memory
        heading, sums = Pane(title(_TITLE)), checkbox("Show the arithmetic", "krn-fit-sums")
        self._memory.add_class("krn-fit-brief")
        self._on_input(
            [sums], "fold", lambda: set_class(self._memory, "krn-fit-brief", not sums.value)
        )
        self._fill(
            *(heading, self._model_form(), self._options_form(), self._banner, self._summary),
            *(self._run_form(), pictures, self._notes, self._memory, sums),
        )
        self._compare_slices()
        if nodes is not None:
            self._in_background("list the cluster's TPU nodes", lambda: self._read_nodes(nodes))

    @property
    def fit(self) -> ModelFit:
        """The estimate behind `value`."""
        return ModelFit(self._run, self._prices)

    def __repr__(self) -> str:
        several = f", slices={self.slices}" if self.slices > 1 else ""
        return f"ModelFitter(value={self.value!r}{several})"

    def _model_form(self) -> ipywidgets.Box:
        model = self._run.model
        self._models = {**PRESETS, model.name: model}
        self._model = ipywidgets.Dropdown(
            description="Model", options=[*self._models], value=model.name
        )
        self._other = text_input("Or a parameter count or config.json", "13B", wide=True)
        self._upload = ipywidgets.FileUpload(description="Upload config.json", accept=".json")
        self._upload.add_class("krn-fit-upload")
        self._on_input([self._model], self._ACTION, self._take_listed)
        self._on_input([self._upload], self._ACTION, self._take_upload)
        self._read_at_input(self._other)
        return form(self._model, self._other, self._upload)

    def _options_form(self) -> ipywidgets.Box:
        work = self._run

        def menu(label: str, options: object, value: object) -> ipywidgets.Dropdown:
            return ipywidgets.Dropdown(description=label, options=options, value=value)

        self._inputs = {
            "task": menu("Task", [(label, task) for task, label in TASKS.items()], work.task),
            "precision": menu("Precision", [*PRECISIONS], work.precision),
            "optimizer": menu("Optimizer", [*OPTIMIZERS], work.optimizer),
            "remat": menu("Remat", [("each layer", True), ("none", False)], work.remat),
            "kv_precision": menu("KV cache", [*PRECISIONS], work.kv_precision),
            "batch": ipywidgets.IntText(work.batch, description="Batch"),
            "sequence_length": ipywidgets.IntText(
                work.sequence_length, description="Sequence length"
            ),
        }
        self._read_at_input(*self._inputs.values())
        self._show_relevant_inputs()
        return styled(form(*self._inputs.values()), "krn-fit-options")

    def _run_form(self) -> ipywidgets.Box:
        self._menu = styled(ipywidgets.Dropdown(description="Slices"), "krn-wide", "krn-fit-choice")
        self._slider = ipywidgets.IntSlider(
            description="Halve or double the batch", max=_BATCH_DOUBLINGS, readout=False
        )
        self._length = text_input("Tokens in all", "10B")
        self._length.value = self._tokens_text
        self._on_input([self._menu], _CHOOSE, lambda: self._choose(self._menu.value))
        self._on_input([self._slider], "change the batch", self._slide)
        self._read_at_input(self._length)
        return form(self._menu, self._length, self._slider)

    def _slide(self) -> None:
        self._inputs["batch"].value = 2**self._slider.value

    def _show_relevant_inputs(self) -> None:
        serving = self._inputs["task"].value == "serve"
        shown = {"optimizer": not serving, "remat": not serving, "kv_precision": serving}
        for name, relevant in shown.items():
            reveal(self._inputs[name], relevant)

    def _take_listed(self) -> None:
        with self._muted():
            self._other.value = ""
        self._entered()

    def _take_upload(self) -> None:
        for name, content in uploaded_files(self._upload):
            self._list(parse_config(decode(content, name=name), name))
            self._take_listed()

    def _list(self, model: Architecture) -> None:
        """List a model and select it. One of the same name is replaced."""
        self._models[model.name] = model
        with self._muted():
            self._model.options = [*self._models]
            self._model.value = model.name

    def _read_form(self) -> None:
        self._show_relevant_inputs()
        if self._other.value.strip():
            self._list(find_model(self._other.value))
        tokens = _token_count(self._length.value)
        options = {name: field.value for name, field in self._inputs.items()}
        self._run = ModelRun(model=self._models[self._model.value], **options)
        self._tokens, self._tokens_text = tokens, self._length.value
        self._compare_slices()

    def _read_nodes(self, nodes: NodeSource) -> None:
        self._with_nodes = nodes.slices_with_nodes()
        self._compare_slices()

    def _compare_slices(self) -> None:
        with self._lock:
            present = tuple(
                (s, n) for s, most in self._with_nodes.items() if most for n in (1, most)
            )
            found = _choices(self._run, self._prices, present)
            self._choices = {choice_name(one): one for one in found}
            self._draw()

    def _choose(self, name: str) -> None:
        with self._lock:
            # A click can arrive late, when its point has gone.
            self._chosen = self._choices.get(name, self._chosen)
            self._draw()

    def _selected(self) -> Choice | None:
        """What was chosen if it still fits, else the best single slice, first of its generation."""
        chosen, every = self._chosen, self._choices.values()
        if chosen and choice_name(chosen) in self._choices:
            return self._choices[choice_name(chosen)]
        single = [one for one in every if one.slices == 1]
        alike = [one for one in single if chosen and one.tpu.generation == chosen.tpu.generation]
        return best_value(alike or single)

    def _draw(self) -> None:
        with self._lock:
            work, selected = self._run, self._selected()
            compared = TradeOffs([*self._choices.values()], self._tokens, self._with_nodes)
            with self._muted():
                self._slider.value = round(math.log2(work.batch))
                options = tuple((label, name) for name, label in compared.labels.items())
                if options != self._menu.options:
                    self._menu.options = options
                self._menu.value = selected and choice_name(selected)
            self._summary.show(figures.model_summary(work))
            self._chart.picture.show(compared.chart(selected) if self._choices else None)
            reveal(self._torus, selected is not None)
            if selected:
                mesh = mesh_on_slice(selected.estimate)
                key = mesh_legend(selected.tpu, mesh), mesh_table(selected.estimate)
                self._torus.show(selected.tpu, 1, mesh, key)
                note = prediction_note(work.task, selected.tpu, self._prices)
                # The memory bar has those of the layout.
                caveats = [it for it in selected.caveats if it not in selected.layout.caveats]
                warnings = [notice(caveat, tone="warn") for caveat in caveats]
                self._figures.show(compared.figures(selected))
                self._notes.show([warnings, note])  # below, so that no click moves the chart
                self._memory.show(figures.chip_memory(work, selected.tpu, selected.slices))
            else:
                self._figures.show(figures.nothing_fits(work, several_do=bool(self._choices)))
                self._notes.show(None)
                self._memory.show(figures.chip_memory(work, roomiest(work)))
            with self.hold_trait_notifications():
                self.set_trait("value", selected and selected.tpu)
                self.set_trait("slices", selected.slices if selected else 1)

    def _static(self) -> Markup:
        parts = self._summary, self._figures, self._chart.picture, self._notes, self._memory
        summary, chosen, chart, *rest = (Markup(pane.value) for pane in parts)
        torus = self._torus.static() if self.value else None
        pictures = tag("div.krn-trade-row", tag("div.krn-trade-chart", chart), torus)
        caption = figures.workload_caption(self._run)
        return tag("div.krn-card", title(_TITLE), caption, summary, chosen, pictures, rest)


class GroupFitter(ModelFitter):
    """A fitter for a group in the Studio. It calls `on_choice` when the user chooses slices."""

    def __init__(
        self,
        intent: ModelIntent | None,
        on_entry: OnEntry,
        on_choice: Callable[[], None],
        **options: Any,
    ) -> None:
        if intent is not None:
            options |= {field.name: getattr(intent.run, field.name) for field in fields(intent.run)}
            options["tokens"] = intent.tokens
        super().__init__(**options)
        self._on_entry, self._on_choice = on_entry, on_choice
        self._held: str | None = None
        reveal(self._slider, False)  # the batch has its field

    @property
    def intent(self) -> ModelIntent:
        return ModelIntent(self._run, self._tokens_text)

    def hold(self, name: str | None) -> None:
        """Select the slices that the group has, when those change."""
        if name and name != self._held:
            self._held = name
            super()._choose(name)

    def _choose(self, name: str) -> None:
        super()._choose(name)
        self._on_choice()


def _token_count(tokens: object) -> int:
    pattern = r"(\d{1,3}(?:[,_]\d{3}){2,}|\d*\.?\d+(?:e\+?\d\d?)?) ?([kmbt]?)"
    match = re.fullmatch(pattern, str(tokens).strip().lower().removesuffix(" tokens"))
    count = round(Fraction(re.sub("[,_]", "", match[1])) * _SUFFIXES[match[2]]) if match else 0
    if not 10**6 <= count <= 10**15:
        raise InvalidSpec(
            f"{tokens!r} is not a count of tokens from 1M to 1000T. Write it like '300B' or '1.5T'."
        )
    return count


def _as_typed(tokens: float | str) -> str:
    """A number as `100B`, or in full where that would round it."""
    if isinstance(tokens, str):
        return tokens
    count = _token_count(tokens)
    return short if _token_count(short := format_count(count)) == count else f"{count:,}"


class _Chart(Component):
    """The chart, whose points can be clicked once the browser shows that it can run anywidget."""

    _probe: AnywidgetProbe | None = None

    def __init__(self, banner: Banner, choose: Callable[[str], None]) -> None:
        super().__init__("krn-trade-chart", banner=banner)
        self._choose, self.picture = choose, Pane()
        self.children: tuple[ipywidgets.Widget, ...] = (self.picture,)
        # The browser counts views only once this is a number.
        self._view_count = 0
        self._watch(self, "_view_count", "ask for the pointer", self._ask_browser)

    def _ask_browser(self) -> None:
        self._probe = self._probe or self._own(AnywidgetProbe(self._add_pointer))

    def _add_pointer(self) -> None:
        # The probe reports again whenever the page is reloaded.
        if len(self.children) == 1 and self.comm is not None:
            pointer = _Pointer()
            pointer.on_msg(self._clicked)
            self.children = (self.picture, pointer)

    def _clicked(self, _pointer: object, name: str, _buffers: object) -> None:
        with self._banner.catching(_CHOOSE):
            self._choose(name)


class _Pointer(anywidget.AnyWidget):
    """Names the point nearest the pointer, and sends that name on a click."""

    _esm = files("kuberay_widgets").joinpath("chart_pointer.js").read_text(encoding="utf-8")
