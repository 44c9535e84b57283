"""The HBM that a model needs on each chip, and the cheapest slices that hold it."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable
from dataclasses import dataclass

from kuberay_nb._core import arguments
from kuberay_nb._core.errors import InvalidSpec
from kuberay_nb._core.quantities import format_bytes
from kuberay_nb._hardware.prices import Prices, money, prices_or_list
from kuberay_nb._hardware.slices import Slice, checked_slice, legal_slices
from kuberay_nb._hardware.tpus import GENERATIONS
from kuberay_nb._sizing.models import Architecture, Model, find_model, format_count

TASKS = {"train": "Training", "lora": "LoRA fine-tuning", "serve": "Serving"}
PRECISIONS = {"fp32": 4, "bf16": 2, "fp8": 1, "int8": 1, "int4": 0.5}
"""Bytes for each value."""
TRAINING_PRECISIONS = ("fp32", "bf16")
OPTIMIZERS = {"adamw": 8, "adamw-8bit": 2, "lion": 4, "sgd": 4, "adafactor": 0}
"""Bytes of state for each parameter. SGD has momentum; Adafactor's factors are negligible."""
LORA_RANK = 16
HEADROOM = 0.10

_FP32 = 4
# JAX sees these chips as two devices, each with half of the HBM.
_TWO_DEVICES = ("v3", "tpu7x")

_SYNONYMS = {
    **{"training": "train", "serving": "serve", "inference": "serve", "adam": "adamw"},
    **{"bfloat16": "bf16", "float16": "bf16", "fp16": "bf16", "float32": "fp32"},
}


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
    """Estimate a model's HBM on each chip, and find the cheapest slices that hold it.

    `model` is a preset (`"llama-3-70b"`), a parameter count (`"70B"`), or a Hugging Face
    `config.json` as a path or a dict. `task` is `train`, `lora` or `serve`. `precision` is the
    weights': `fp32`, `bf16` or, unless they are trained, `fp8`, `int8` or `int4`. `batch` counts
    the sequences that the whole slice holds at once.

    `optimizer` (`adamw`, `adamw-8bit`, `lion`, `sgd`, `adafactor`) and `remat`, which recomputes
    each layer in the backward pass, apply to training. `kv_precision` applies to serving.

    Example:
        fit = kn.fit_model("llama-3-70b", task="serve", batch=16)
        fit.hbm_per_chip(fit.cheapest)
    """
    workload = ModelRun(
        model=find_model(model),
        task=_choice(task, TASKS, "task"),
        precision=_choice(precision, PRECISIONS, "precision"),
        batch=arguments.count(batch, "The batch", least=1),
        sequence_length=arguments.count(sequence_length, "The sequence length", least=1),
        optimizer=_choice(optimizer, OPTIMIZERS, "optimizer"),
        remat=arguments.flag(remat, "remat"),
        kv_precision=_choice(kv_precision, PRECISIONS, "KV cache precision"),
    )
    if workload.task == "train" and workload.precision not in TRAINING_PRECISIONS:
        raise InvalidSpec(
            f"Weights that are being trained cannot be kept in {workload.precision}. "
            "Use bf16, or LoRA, which leaves them frozen."
        )
    return ModelFit(workload, prices_or_list(prices))


@dataclass(frozen=True, repr=False)
class ModelFit:
    """An estimate of the HBM that a model needs, made by `fit_model`. Its repr shows the sums."""

    _workload: ModelRun
    _prices: Prices

    @property
    def parameters(self) -> int:
        """The model's parameters, with every expert."""
        return self._workload.model.parameters

    @property
    def slices(self) -> tuple[Slice, ...]:
        """The smallest slice that fits in each generation that has one, the cheapest first."""
        smallest = (next(filter(self.fits, legal_slices(name)), None) for name in GENERATIONS)
        return self._by_price(filter(None, smallest))

    @property
    def cheapest(self) -> Slice | None:
        """The slice that fits and costs least for an hour, or None if no single slice fits."""
        return next(iter(self.slices), None)

    def fits(self, tpu: Slice) -> bool:
        """Whether the parts, with headroom, fit each chip of this slice."""
        return self._workload.fits(checked_slice(tpu))

    def hbm_per_chip(self, tpu: Slice) -> dict[str, int]:
        """Bytes on each chip of this slice, by part.

        Always `weights`, `activations` and `headroom`. Serving adds `kv_cache`. Training adds
        `gradients`, `optimizer`, `logits` and, on several devices, `gathered_layer`.
        """
        return {part.key: part.bytes_per_chip for part in self._workload.parts(checked_slice(tpu))}

    def __repr__(self) -> str:
        work, slices = self._workload, self.slices
        lines = [
            f"An estimate for {work.model.name} ({format_count(self.parameters)} parameters), "
            f"task={work.task!r}, precision={work.precision!r}"
        ]
        for tpu in slices:
            price = self._prices.slice_per_hour(tpu)
            lines.append(
                f"  {tpu!s:<14}{format_bytes(work.needed(tpu)):>9} of "
                f"{format_bytes(tpu.hbm_bytes_per_chip):>7} a chip  "
                + ("not priced" if price is None else f"{money(price)} an hour")
            )
        shown = slices[0] if slices else self._roomiest()
        lines.append(f"On each chip of {shown}:" if slices else f"No slice fits, not even {shown}:")
        lines += [
            f"  {part.key:<15}{format_bytes(part.bytes_per_chip):>9}  {part.arithmetic}"
            for part in work.parts(shown)
        ]
        return "\n".join(filter(None, [*lines, work.caveat(shown), *work.assumptions()]))

    def _by_price(self, slices: Iterable[Slice]) -> tuple[Slice, ...]:
        def rank(tpu: Slice) -> tuple[float, int, int]:
            price = self._prices.slice_per_hour(tpu)
            return math.inf if price is None else price, tpu.chips, tpu.hosts

        return tuple(sorted(slices, key=rank))

    def _roomiest(self) -> Slice:
        largest = (legal_slices(name)[-1] for name in GENERATIONS)
        return min(largest, key=lambda tpu: self._workload.needed(tpu) / tpu.hbm_bytes_per_chip)


@dataclass(frozen=True, kw_only=True)
class ModelRun:
    """A model with the task and settings that decide its memory."""

    model: Architecture
    task: str
    precision: str
    batch: int
    sequence_length: int
    optimizer: str
    remat: bool
    kv_precision: str

    def parts(self, tpu: Slice) -> list[MemoryPart]:
        count, size = self.model.parameters, PRECISIONS[self.precision]
        weights = f"{format_count(count)} parameters × {_bytes(size)}"
        share = f"{HEADROOM:.0%} of HBM, for the runtime, XLA's buffers and fragmentation"
        return [
            _split("weights", weights, count * size, tpu.chips),
            *(self._serving(tpu) if self.task == "serve" else self._training(tpu)),
            MemoryPart("headroom", share, math.ceil(HEADROOM * tpu.hbm_bytes_per_chip)),
        ]

    def needed(self, tpu: Slice) -> int:
        return sum(part.bytes_per_chip for part in self.parts(tpu))

    def fits(self, tpu: Slice) -> bool:
        return self.needed(tpu) <= tpu.hbm_bytes_per_chip

    def assumptions(self) -> list[str]:
        if self.task == "serve":
            own = [
                "One copy of the model is split over the slice by tensor parallelism.",
                "Every sequence in the batch is at full length, and one at a time is prefilled.",
            ]
        else:
            own = [
                "Weights, gradients and optimizer state are fully sharded (FSDP, ZeRO-3).",
                "The batch is what the whole slice holds at once, before gradient accumulation.",
            ]
        return [*own, "Attention is flash attention, which stores no scores.", *self.model.notes]

    def caveat(self, tpu: Slice) -> str | None:
        """A warning, if the usual way to run it would need more than this estimate."""
        if self.task != "serve":
            devices = _devices(tpu) * tpu.chips
            if self.batch >= devices:
                return None
            return (
                f"A batch of {self.batch:,} is less than one sequence for each of {devices:,} "
                "devices, so this needs sequence or tensor parallelism as well as FSDP."
            )
        heads = self.model.cached_heads
        extra = self._cache_bytes / min(tpu.chips, heads) - self._cache(tpu).bytes_per_chip
        if self.fits(tpu) and self.needed(tpu) + extra > tpu.hbm_bytes_per_chip:
            return (
                f"This fits only if the KV cache is split by sequence as well as by head. A server "
                f"that copies heads to fill {tpu.chips:,} chips needs {format_bytes(extra)} more "
                "on each."
            )
        return None

    @property
    def _value_bytes(self) -> int:
        """Bytes for each activation. Quantized weights still use bf16 activations."""
        return _FP32 if self.precision == "fp32" else 2

    @property
    def _tokens(self) -> str:
        return f"{self.batch:,} × {self.sequence_length:,} tokens"

    @property
    def _cache_bytes(self) -> float:
        values = self.batch * self.sequence_length * self.model.layers * self.model.cached_per_layer
        return values * PRECISIONS[self.kv_precision]

    def _cache(self, tpu: Slice) -> MemoryPart:
        model = self.model
        arithmetic = (
            f"{self._tokens} × {model.layers} layers × {model.cached_per_layer:,} values × "
            f"{_bytes(PRECISIONS[self.kv_precision])}"
        )
        chips = min(tpu.chips, model.cached_heads * self.batch)
        return _split("kv_cache", arithmetic, self._cache_bytes, chips)

    def _serving(self, tpu: Slice) -> list[MemoryPart]:
        model, size, length = self.model, self._value_bytes, self.sequence_length
        arithmetic = (
            f"{length:,} tokens × {model.activations_per_layer:,} values × {_bytes(size)} + "
            f"{self.batch:,} × {model.vocabulary:,} logits × {_bytes(_FP32)}"
        )
        total = length * model.activations_per_layer * size + self.batch * model.vocabulary * _FP32
        return [self._cache(tpu), _split("activations", arithmetic, total, tpu.chips)]

    def _training(self, tpu: Slice) -> list[MemoryPart]:
        model, size, lora = self.model, self._value_bytes, self.task == "lora"
        count = model.adapter_parameters(LORA_RANK) if lora else model.parameters
        trained = format_count(count) + (f" of rank-{LORA_RANK} adapters" if lora else "")
        state = OPTIMIZERS[self.optimizer]
        per_parameter, master = f"{_bytes(state)} of {self.optimizer} state", 0
        if lora or self.precision != "fp32":
            per_parameter, master = f"({per_parameter} + {_FP32} of fp32 copy)", _FP32
        logits = f"{self._tokens} × {model.vocabulary:,} × {_bytes(_FP32)}"
        tokens = self.batch * self.sequence_length
        return [
            _split("gradients", f"{trained} × {_bytes(size)}", count * size, tpu.chips),
            _split(
                "optimizer", f"{trained} × {per_parameter}", count * (state + master), tpu.chips
            ),
            self._saved_activations(tpu),
            _split("logits", logits, tokens * model.vocabulary * _FP32, tpu.chips),
            *self._gathered(tpu),
        ]

    def _saved_activations(self, tpu: Slice) -> MemoryPart:
        model, layer = self.model, self.model.activations_per_layer
        if self.remat:
            values = model.layers * model.width + layer
            words = f"({model.layers} layers × {model.width:,} + {layer:,} recomputed)"
        else:
            values, words = model.layers * layer, f"{model.layers} layers × {layer:,}"
        total = self.batch * self.sequence_length * values * self._value_bytes
        arithmetic = f"{self._tokens} × {words} × {_bytes(self._value_bytes)}"
        return _split("activations", arithmetic, total, tpu.chips)

    def _gathered(self, tpu: Slice) -> list[MemoryPart]:
        """FSDP puts one whole layer on every device, with its gradient or the next layer."""
        if tpu.chips * _devices(tpu) == 1:
            return []
        count, size, copies = self.model.layer_parameters, self._value_bytes, 2 * _devices(tpu)
        arithmetic = f"{copies} copies × {format_count(count)} × {_bytes(size)}, on every chip"
        return [MemoryPart("gathered_layer", arithmetic, copies * count * size)]


@dataclass(frozen=True)
class MemoryPart:
    """One use of HBM, such as weights, with the arithmetic behind its size."""

    key: str
    arithmetic: str
    bytes_per_chip: int


def _devices(tpu: Slice) -> int:
    return 2 if tpu.generation in _TWO_DEVICES else 1


def _split(key: str, arithmetic: str, total: float, chips: int) -> MemoryPart:
    shared = f" = {format_bytes(total)} over {chips:,} chips" if chips > 1 else ""
    return MemoryPart(key, arithmetic + shared, math.ceil(total / chips))


def _bytes(size: float) -> str:
    return f"{size:g} byte{'' if size == 1 else 's'}"


def _choice(value: object, known: Collection[str], what: str) -> str:
    return arguments.choice(_SYNONYMS.get(str(value).strip().lower(), value), known, what)
