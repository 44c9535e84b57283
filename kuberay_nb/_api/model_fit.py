"""`fit_model` and its result."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

from kuberay_nb._hardware.prices import Prices, prices_or_list
from kuberay_nb._hardware.slices import Slice, checked_slice, legal_slices
from kuberay_nb._sizing import fit
from kuberay_nb._sizing.memory import ModelRun, run_in
from kuberay_nb._sizing.models import Architecture, Model
from kuberay_nb._views.fit_result import Rows, fit_html, fit_text


def fit_model(
    model: Model | Architecture,
    *,
    task: str = "train",
    precision: str = "bf16",
    batch: int = 32,
    sequence_length: int = 4096,
    optimizer: str = "adamw",
    remat: bool = True,
    kv_precision: str = "bf16",
    prices: Prices | None = None,
) -> ModelFit:
    """Find the slices that a model runs on: the best value, the fastest and the cheapest.

    `model` is a preset (`"llama-3-70b"`), a parameter count (`"70B"`), or a Hugging Face
    `config.json` as a path or a dict. `task` is `train`, `lora` or `serve`. `precision` is the
    weights': `fp32`, `bf16`, `fp8`, `int8` or, unless they are trained, `int4`. `batch` counts the
    sequences in a training step, or the most that a server takes at once.

    `optimizer` (`adamw`, `adamw-8bit`, `lion`, `sgd`, `adafactor`) and `remat`, which recomputes
    each layer in the backward pass, apply to training. `kv_precision` applies to serving.
    With a region in `prices`, only the generations that are sold there count, unless none fits.

    Example:
        fit = kn.fit_model("llama-3-70b", batch=256, sequence_length=8192)
        fit.best_value, fit.needs(fit.best_value)
    """
    return ModelFit(run_in(locals()), prices_or_list(prices))


@dataclass(frozen=True, repr=False)
class ModelFit:
    """The slices that a model runs on, estimated by `fit_model`. Its repr shows the sums."""

    _workload: ModelRun
    _prices: Prices

    @property
    def parameters(self) -> int:
        """The model's parameters, with every expert."""
        return self._workload.parameters

    @property
    def slices(self) -> tuple[Slice, ...]:
        """The smallest slice that fits in each generation that has one, the cheapest first."""
        names = fit.generations(self._workload, self._prices)
        smallest = (next(filter(self.fits, legal_slices(name)), None) for name in names)
        return tuple(sorted(filter(None, smallest), key=self._price_rank))

    @property
    def cheapest(self) -> Slice | None:
        """The slice that fits and costs least for an hour, or None if no single slice fits."""
        return next(iter(self.slices), None)

    @property
    def best_value(self) -> Slice | None:
        """The slice that fits and costs least for a token, or None if no single slice fits.

        For serving, this and `fastest` prefer one host of a generation that vLLM recommends.
        """
        return best.tpu if (best := fit.best_value(self._single)) else None

    @property
    def fastest(self) -> Slice | None:
        """The slice that fits and does most tokens a second, or None if no single slice fits."""
        return best.tpu if (best := fit.fastest(self._single)) else None

    def fits(self, tpu: Slice) -> bool:
        """Whether the work divides among this slice's devices and fits their HBM, given `needs`."""
        return self._workload.layout(checked_slice(tpu)).fits

    def needs(self, tpu: Slice) -> tuple[str, ...]:
        """What the program must do to fit this slice, such as accumulate gradients, in words."""
        return self._workload.layout(checked_slice(tpu)).needs

    def hbm_per_chip(self, tpu: Slice) -> dict[str, int]:
        """Bytes on each chip of this slice, by part: given `needs`, or unaided if it does not fit.

        Always `weights`, `activations` and `headroom`. Serving adds `kv_cache`. Training adds
        `gradients`, `optimizer`, `logits`, `gathered_layer` on several devices, and `accumulated`
        with gradient accumulation.
        """
        parts = self._workload.layout(checked_slice(tpu)).parts
        return {part.key: part.bytes_per_chip for part in parts}

    def __repr__(self) -> str:
        return fit_text(self._workload, self._rows(), self._leading(), self._prices)

    def _repr_html_(self) -> str:
        return fit_html(self._workload, self._rows(), self._leading(), self._prices)

    @cached_property
    def _single(self) -> tuple[fit.Choice, ...]:
        return fit.choices(self._workload, self._prices, counts=[1])

    def _leading(self) -> Slice:
        return self.best_value or fit.roomiest(self._workload)

    def _rows(self) -> Rows:
        named = {"best value": self.best_value, "fastest": self.fastest, "cheapest": self.cheapest}
        by_slice = {one.tpu: one for one in self._single}
        return {
            tpu: (by_slice[tpu], [mark for mark, its in named.items() if its == tpu])
            for tpu in filter(None, [*named.values(), *self.slices])
        }

    def _price_rank(self, tpu: Slice) -> tuple[float, int, int]:
        price = self._prices.slice_per_hour(tpu)
        return math.inf if price is None else price, tpu.chips, tpu.hosts
