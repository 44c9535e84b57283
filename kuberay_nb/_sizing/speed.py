"""How long a step takes on a slice, what its tokens cost, and the mesh to use."""

from __future__ import annotations

import html
from dataclasses import dataclass

from kuberay_nb._core import arguments
from kuberay_nb._core.errors import InvalidSpec
from kuberay_nb._core.wording import counted
from kuberay_nb._hardware.prices import Prices, money, prices_or_list
from kuberay_nb._hardware.rates import RATES, wraparound
from kuberay_nb._hardware.slices import Slice, checked_slice
from kuberay_nb._sizing.memory import TASKS, Layout, ModelRun, run_in
from kuberay_nb._sizing.models import Architecture, Model
from kuberay_nb._sizing.speed_fitted import FITTED, HIGH, LOW
from kuberay_nb._sizing.speed_plans import Efficiencies, Plan, serving_plan, training_plans

_PEAK = Efficiencies(*(1.0 for _ in Efficiencies._fields))
_RESOURCES = {"compute": "compute", "hbm": "HBM", "ici": "ICI", "dcn": "DCN", "pcie": "PCIe"}


def estimate(
    model: Model | Architecture,
    tpu: Slice,
    *,
    slices: int = 1,
    task: str = "train",
    batch: int = 32,
    sequence_length: int = 4096,
    precision: str = "bf16",
    optimizer: str = "adamw",
    kv_precision: str = "bf16",
    prices: Prices | None = None,
) -> Estimate:
    """Predict a well-tuned run's step time and cost on a slice, and choose its mesh.

    `batch` counts the sequences in a step, over all `slices`. In training, `fp8` and `int8` are the
    precision of the matmuls. The other arguments are those of `fit_model`. A run that does not fit
    in HBM is still estimated, with `fits` False. Only `task="train"` has been checked against
    published runs: see docs/speed.md.

    Example:
        e = kn.estimate("llama-3-70b", kn.Slice("v6e", "16x16"), batch=512)
        e.step_seconds, e.price_per_million_tokens, e.mesh
    """
    run = run_in(locals())
    slices = arguments.count(slices, "The number of slices", least=1)
    if run.batch < slices:
        raise InvalidSpec(
            f"A batch of {run.batch:,} leaves some of {slices:,} slices with no sequence. The "
            f"batch counts sequences over all slices: make it at least {slices:,}."
        )
    return estimate_run(run, checked_slice(tpu), slices, prices_or_list(prices))


@dataclass(frozen=True)
class TorusAxis:
    """One axis of a slice's torus, with the part of the mesh that lies along it."""

    length: int
    wraps: bool
    mesh: dict[str, int]
    """Chips of each mesh axis, the innermost first. They multiply to `length`."""
    busy_seconds: float
    """How long its links carry collectives in a step."""


@dataclass(frozen=True, kw_only=True, repr=False)
class Estimate:
    """The speed and cost of a well-tuned run, made by `estimate`.

    In serving, a step makes one token for each sequence, and `prefill_seconds` reads one prompt.
    """

    tpu: Slice
    slices: int
    step_seconds: float
    low_seconds: float
    high_seconds: float
    tokens_per_second: float
    price_per_million_tokens: float | None
    """In US dollars, or None if the slice has no price."""
    bound: str
    """What rules the step: `compute`, `hbm`, `ici` or `dcn`. Offloading counts as `hbm`."""
    busy_seconds: dict[str, float]
    """How long each of those, and `pcie`, works in a step. They partly overlap."""
    mesh: dict[str, int]
    """JAX devices on each axis, the outermost first. An axis named `dcn_` spans slices."""
    axes: tuple[TorusAxis, ...]
    remat: float
    """The share of activations that are recomputed because HBM cannot keep them."""
    fits: bool
    prefill_seconds: float | None
    _run: ModelRun
    _layout: Layout
    _prices: Prices

    @property
    def bottleneck_axis(self) -> int | None:
        """The index of the busiest of `axes`, or None on a single chip."""
        busy = [axis.busy_seconds for axis in self.axes]
        return busy.index(max(busy)) if any(busy) else None

    @property
    def validated(self) -> bool:
        """Whether published runs of this task back the figures. Only full training has them."""
        return self._run.task == "train"

    def __repr__(self) -> str:
        rows = [f"  {name:<9}{value}" for name, value in self._rows()]
        return "\n".join([self._title(), *rows, *self._notes()])

    def _repr_html_(self) -> str:
        cell = 'style="text-align: left"'
        rows = "".join(
            f"<tr><th {cell}>{name}</th><td {cell}>{html.escape(value)}</td></tr>"
            for name, value in self._rows()
        )
        notes = "<br>".join(map(html.escape, self._notes()))
        title = html.escape(self._title())
        # JupyterLab would set the text between two dollar signs as mathematics.
        return (
            f'<div class="tex2jax_ignore mathjax_ignore"><p><b>{title}</b></p>'
            f"<table>{rows}</table><p>{notes}</p></div>"
        )

    def _title(self) -> str:
        run, several = self._run, f"{self.slices:,} × " if self.slices > 1 else ""
        return (
            f"{TASKS[run.task]} {run.model.name} in {run.precision} on {several}{self.tpu}, "
            f"{counted(run.batch, 'sequence')} of {counted(run.sequence_length, 'token')}"
        )

    def _rows(self) -> list[tuple[str, str]]:
        price, layout, prefill = self.price_per_million_tokens, self._layout, self.prefill_seconds
        busy = (f"{_RESOURCES[k]} {_time(t)}" for k, t in self.busy_seconds.items() if t)
        memory = [f"recompute {self.remat:.0%} of activations"] if self.remat else []
        memory += [f"offload {part} to the host" for part in layout.offloaded]
        if layout.accumulation > 1:
            memory.append(f"accumulate gradients over {layout.accumulation:,} steps")
        if layout.queued:
            memory.append(f"the cache holds {counted(layout.sequences, 'sequence')}; others queue")
        rows = {
            "Warning": None if self.fits else f"This cannot run. {layout.obstacle}",
            "Prefill": prefill and f"{_time(prefill)} for one prompt",
            "Decode" if prefill else "Step": (
                f"{_time(self.step_seconds)} ({_time(self.low_seconds)} to "
                f"{_time(self.high_seconds)})"
            ),
            "Speed": f"{self.tokens_per_second:,.0f} tokens a second",
            "Cost": "not priced" if price is None else f"{money(price)} for a million tokens",
            "Bound": f"{_RESOURCES[self.bound]} (busy: {', '.join(busy)})",
            "Mesh": _mesh(self.mesh),
            "Torus": "; ".join(
                f"{'ring' if axis.wraps else 'line'} of {axis.length}: {_mesh(axis.mesh)}"
                for axis in self.axes
                if axis.mesh
            ),
            "Memory": ", ".join(memory),
        }
        return [(name, value) for name, value in rows.items() if value]

    def _notes(self) -> list[str]:
        run, generation = self._run, self.tpu.generation
        notes = [
            {
                "train": "This predicts a well-tuned run; untuned code is slower. The range is "
                "set to hold 8 of 10 published runs.",
                "lora": "Not validated: this predicts a well-tuned run from the efficiencies of "
                "full training.",
                "serve": "Not validated: a roofline for a well-tuned server, with every sequence "
                "at full length. Speed and cost count output tokens, and leave prefill out.",
            }[run.task]
        ]
        if self.validated and (self.bound in ("ici", "dcn") or generation == "v3"):
            case = "on v3" if generation == "v3" else "that the network bounds"
            notes.append(f"Published runs hardly cover a step {case}, so trust this less.")
        narrow = self.validated and run.precision in ("fp8", "int8")
        if narrow and run.precision not in RATES[generation].doubled:
            notes.append(f"{generation} is not known to multiply {run.precision} faster than bf16.")
        priced = self._prices._source_for(self.tpu)
        return [*notes, *self._layout.caveats, *run.model.notes, priced]


def estimate_run(run: ModelRun, tpu: Slice, slices: int, prices: Prices) -> Estimate:
    """`estimate`, for arguments that have been checked."""
    layout, prefill = run.layout(tpu, slices), None
    if run.task == "serve":
        plan = serving_plan(layout, decoding=True)
        busy, tokens = plan.work.busy(_PEAK), layout.sequences
        step, low = _roofline(plan) / FITTED.matmul, _roofline(plan)
        prefill = _roofline(serving_plan(layout, decoding=False)) / FITTED.matmul
        high = 2 * step
    else:
        plan = min(training_plans(layout), key=lambda plan: plan.work.seconds(FITTED))
        busy, tokens = plan.work.busy(FITTED), run.batch * run.sequence_length
        step = plan.work.seconds(FITTED)
        low, high = LOW * step, HIGH * step
    mesh = {**plan.mesh, "dcn_fsdp" if layout.state_slices > 1 else "dcn_data": slices}
    hourly = prices.slice_per_hour(tpu)
    return Estimate(
        tpu=tpu,
        slices=slices,
        step_seconds=step,
        low_seconds=low,
        high_seconds=high,
        tokens_per_second=tokens / step,
        price_per_million_tokens=hourly and hourly * slices / 3600 * step / tokens * 1e6,
        bound=_bound(busy),
        busy_seconds=busy,
        mesh={name: size for name, size in reversed(mesh.items()) if size > 1} or {"data": 1},
        axes=_axes(plan, tpu),
        remat=plan.remat,
        fits=layout.fits,
        prefill_seconds=prefill,
        _run=run,
        _layout=layout,
        _prices=prices,
    )


def _bound(busy: dict[str, float]) -> str:
    """A link rules only if it outlasts the chip's own work, which is compute and HBM together."""
    link = max(("ici", "dcn", "pcie"), key=busy.__getitem__)
    if busy[link] > busy["compute"] + busy["hbm"]:
        return link.replace("pcie", "hbm")
    return max(("compute", "hbm"), key=busy.__getitem__)


def _roofline(plan: Plan) -> float:
    """Matmuls overlap the reading of their weights, and attention that of the cache."""
    work = plan.work
    return max(work.matmul, work.weights) + max(work.attention, work.activations) + work.ici


def _axes(plan: Plan, tpu: Slice) -> tuple[TorusAxis, ...]:
    axes = []
    for axis, (length, wraps) in enumerate(zip(tpu.shape, wraparound(tpu), strict=True)):
        reach = [block[axis] for block in plan.blocks]
        mesh = {name: reach[i + 1] // reach[i] for i, name in enumerate(plan.mesh)}
        busy = sum(seconds for group, seconds in plan.collectives if group.rates[axis])
        axes.append(TorusAxis(length, wraps, {k: n for k, n in mesh.items() if n > 1}, busy))
    return tuple(axes)


def _mesh(mesh: dict[str, int]) -> str:
    return " × ".join(f"{name} {size:,}" for name, size in mesh.items())


def _time(seconds: float) -> str:
    value, unit = (seconds, "s") if seconds >= 0.9995 else (seconds * 1000, "ms")
    return f"{float(f'{value:.3g}'):,.12g} {unit}"
