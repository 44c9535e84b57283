"""Finding the slice that holds a model."""

from __future__ import annotations

from collections.abc import Callable, Mapping

import ipywidgets
import traitlets

from kuberay_nb import Connection, ModelFit, Prices, Slice, fit_model
from kuberay_nb._api.protocols import ModelFitAdapter, NodeSource, node_source
from kuberay_nb._sizing.memory import OPTIMIZERS, PRECISIONS, TASKS
from kuberay_nb._sizing.models import PRESETS, Architecture, Model, find_model, parse_config
from kuberay_nb._spec.files.text import decode
from kuberay_nb._views import model_fit as figures
from kuberay_nb._views.markup import Markup, tag
from kuberay_widgets._base import (
    Component,
    Pane,
    form,
    reveal,
    set_class,
    styled,
    text_input,
    title,
    uploaded_files,
)

_TITLE = "Model fit"
_READ, _ESTIMATE = "read the model", "estimate the memory"


class ModelFitter(Component):
    """See which TPU slices hold a model, and choose one. The arguments are `fit_model`'s.

    `value` is the chosen `Slice`: the cheapest until another is chosen, and None if none fits. It
    can be observed but not set. With `k8s`, the slices that the cluster has nodes for are offered
    and marked. While an input is wrong, the widget says why and keeps the last good value.

    Example:
        fitter = kw.ModelFitter("llama-3-70b", task="serve", precision="int8")
        fitter  # choose a slice; then, in the next cell:
        kn.WorkerGroup("tpu", accelerator=fitter.value)
    """

    value: Slice | None = traitlets.Any(read_only=True)  # type: ignore[assignment]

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
        k8s: Connection | None = None,
        prices: Prices | None = None,
    ) -> None:
        nodes = node_source(k8s)
        fit = fit_model(
            model,
            task=task,
            precision=precision,
            batch=batch,
            sequence_length=sequence_length,
            optimizer=optimizer,
            remat=remat,
            kv_precision=kv_precision,
            prices=prices,
        )
        super().__init__()
        self._fit = ModelFitAdapter(fit)
        self._chosen: Slice | None = None
        self._with_nodes: Mapping[Slice, int] = {}
        self._rows: list[_Row] = []
        self._summary, self._top, self._bottom = Pane(), Pane(), Pane()
        self._table = ipywidgets.VBox()
        self._results = ipywidgets.VBox([self._summary, self._top, self._table, self._bottom])
        heading = Pane(title(_TITLE))
        self._fill(heading, self._model_form(), self._options_form(), self._banner, self._results)
        self._draw()
        if nodes is not None:
            self._in_background("list the cluster's TPU nodes", lambda: self._read_nodes(nodes))

    @property
    def fit(self) -> ModelFit:
        """The estimate behind `value`."""
        return self._fit.fit

    def __repr__(self) -> str:
        return f"ModelFitter(value={self.value!r})"

    def _model_form(self) -> ipywidgets.Box:
        model = self._fit.workload.model
        self._models = {**PRESETS, model.name: model}
        self._model = ipywidgets.Dropdown(
            description="Model", options=[*self._models], value=model.name
        )
        self._other = text_input("Or a parameter count, or a path to config.json", "13B", wide=True)
        self._upload = ipywidgets.FileUpload(description="Upload config.json", accept=".json")
        self._upload.add_class("krn-fit-upload")
        self._on_input([self._model], _ESTIMATE, self._take_listed)
        self._on_input([self._other], _READ, self._take_typed)
        self._on_input([self._upload], _READ, self._take_upload)
        return form(self._model, self._other, self._upload)

    def _options_form(self) -> ipywidgets.Box:
        work = self._fit.workload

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
        self._on_input(self._inputs.values(), _ESTIMATE, self._refit)
        self._show_relevant_inputs()
        return styled(form(*self._inputs.values()), "krn-fit-options")

    def _show_relevant_inputs(self) -> None:
        serving = self._inputs["task"].value == "serve"
        shown = {"optimizer": not serving, "remat": not serving, "kv_precision": serving}
        for name, relevant in shown.items():
            reveal(self._inputs[name], relevant)

    def _take_listed(self) -> None:
        self._other.value = ""
        self._banner.report(_READ, None)
        self._refit()

    def _take_typed(self) -> None:
        if self._other.value.strip():
            self._take(find_model(self._other.value))

    def _take_upload(self) -> None:
        for name, content in uploaded_files(self._upload):
            self._other.value = ""
            self._take(parse_config(decode(content, name=name), name))

    def _take(self, model: Architecture) -> None:
        """List a model and select it. One of the same name is replaced."""
        self._models[model.name] = model
        # New options select the first of them, which observers of `value` should not see.
        with self._muted():
            self._model.options = [*self._models]
            self._model.value = model.name
        with self._banner.catching(_ESTIMATE):
            self._refit()

    def _refit(self) -> None:
        self._show_relevant_inputs()
        self._results.add_class("krn-stale")
        options = {name: field.value for name, field in self._inputs.items()}
        fit = fit_model(self._models[self._model.value], prices=self._fit.prices, **options)
        self._fit = ModelFitAdapter(fit)
        self._results.remove_class("krn-stale")
        self._draw()

    def _read_nodes(self, nodes: NodeSource) -> None:
        self._with_nodes = nodes.slices_with_nodes()
        self._draw()

    def _choose(self, tpu: Slice) -> None:
        self._chosen = tpu
        self._draw()

    def _offers(self) -> dict[Slice, list[str]]:
        """The slices on offer, cheapest first, each with its marks."""
        fit, prices = self._fit.fit, self._fit.prices
        present = list(filter(fit.fits, self._with_nodes))
        slices = self._fit.by_price(dict.fromkeys([*fit.slices, *present]))
        cheapest = next((s for s in slices if prices.slice_per_hour(s) is not None), None)
        return {
            tpu: ["cheapest"] * (tpu == cheapest) + ["has nodes"] * (tpu in present)
            for tpu in slices
        }

    def _selected(self, offers: list[Slice]) -> Slice | None:
        """The chosen slice if it is on offer, else one of its generation, else the cheapest."""
        chosen = self._chosen
        if chosen in offers:
            return chosen
        same_generation = [tpu for tpu in offers if chosen and tpu.generation == chosen.generation]
        return next(iter(same_generation or offers), None)

    def _draw(self) -> None:
        with self._lock:
            work, prices, offers = self._fit.workload, self._fit.prices, self._offers()
            selected = self._selected([*offers])
            # Rows are reused, so that a button keeps the keyboard's focus.
            while len(self._rows) < len(offers):
                self._rows.append(_Row(self._on_click, self._choose))
            for line, (tpu, marks) in zip(self._rows, offers.items(), strict=False):
                line.offer(tpu, figures.offer_row(work, tpu, prices, marks), chosen=tpu == selected)
            for line in self._rows[len(offers) :]:
                line.withdraw()
            self._table.children = tuple(self._rows)
            self._summary.show(figures.model_summary(work))
            self._top.show(figures.offers_heading() if offers else figures.nothing_fits(work))
            self._bottom.show(self._detail(offers, selected))
            self.set_trait("value", selected)

    def _detail(self, offers: Mapping[Slice, object], selected: Slice | None) -> list[Markup]:
        chip = figures.chip_memory(self._fit.workload, selected or self._fit.roomiest())
        return [figures.offers_caption(offers, self._fit.prices), chip] if offers else [chip]

    def _static(self) -> Markup:
        work, offers = self._fit.workload, self._offers()
        table = figures.offers_table(work, offers, self._fit.prices)
        return tag(
            "div.krn-card",
            title(_TITLE),
            figures.workload_caption(work),
            figures.model_summary(work),
            table if offers else figures.nothing_fits(work),
            self._detail(offers, self.value),
        )


class _Row(ipywidgets.HBox):
    """A slice on offer: the button that chooses it, and its figures."""

    def __init__(self, on_click: Callable[..., None], choose: Callable[[Slice], None]) -> None:
        self._button, self._cells = ipywidgets.Button(), Pane()
        super().__init__([self._button, self._cells])
        self.add_class("krn-fit-row")
        on_click(self._button, "choose the slice", lambda: choose(self._tpu))

    def offer(self, tpu: Slice, cells: Markup, *, chosen: bool) -> None:
        self._tpu = tpu
        self._button.description = f"{'✓' if chosen else 'Use'} {tpu}"
        self._cells.show(cells)
        set_class(self, "krn-fit-chosen", chosen)
        self.layout.display = None

    def withdraw(self) -> None:
        self._button.description = ""
        self._cells.show(None)
        self.layout.display = "none"
