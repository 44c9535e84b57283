"""Whether a model runs on a slice: the HBM that it needs on each chip, and what it takes to fit."""

from __future__ import annotations

import bisect
import itertools
import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property, lru_cache
from typing import Any

from kuberay_nb._core import arguments
from kuberay_nb._core.errors import InvalidSpec
from kuberay_nb._core.quantities import format_bytes
from kuberay_nb._core.wording import counted
from kuberay_nb._hardware.slices import Slice
from kuberay_nb._hardware.tpus import GENERATIONS, MACHINES
from kuberay_nb._sizing.architecture import Architecture
from kuberay_nb._sizing.models import Model, find_model, format_count

TASKS = {"train": "Training", "lora": "LoRA fine-tuning", "serve": "Serving"}
PRECISIONS = {"fp32": 4, "bf16": 2, "fp8": 1, "int8": 1, "int4": 0.5}
"""Bytes for each value."""
OPTIMIZERS = {"adamw": 8, "adamw-8bit": 2, "lion": 4, "sgd": 4, "adafactor": 0}
"""Bytes of state for each parameter. SGD has momentum; Adafactor's factors are negligible."""
LORA_RANK = 16
HEADROOM = 0.10
HOST_SHARE = 0.6
"""Of a host's memory, what offloading may take. Ray's object store and GKE need the rest."""

_FP32 = 4
_LOGITS_CHUNK, _PREFILL_CHUNK = 1024, 8192
_ATTENTION_BLOCK = 128
_WIDEST_TENSOR = 16
# From the README of vllm-project/tpu-inference, August 2026.
_EXPERIMENTAL_IN_VLLM = ("v3", "v4", "v5p")

_SYNONYMS = {
    **{"training": "train", "serving": "serve", "inference": "serve", "adam": "adamw"},
    **{"bfloat16": "bf16", "float16": "bf16", "fp16": "bf16", "float32": "fp32"},
}


def model_run(model: Model | Architecture, **settings: Any) -> ModelRun:
    return ModelRun(model=find_model(model), **settings)


def run_in(keywords: Mapping[str, Any]) -> ModelRun:
    """The run that a public call's arguments describe. It may have others too."""
    names = (field.name for field in fields(ModelRun))
    return model_run(**{name: keywords[name] for name in names if name in keywords})


def devices_per_chip(tpu: Slice) -> int:
    return GENERATIONS[tpu.generation].devices_per_chip


def splits_heads(model: Architecture, tensor: int) -> bool:
    """Whether tensor parallelism over so many devices can run.

    Each device takes whole heads. KV heads are shared out too, or else copied evenly, which those
    of linear attention cannot be.
    """
    if model.stated_parameters:  # the heads are a guess, and real ones mostly come in such numbers
        return tensor <= model.heads and tensor.bit_count() == 1
    return model.heads % tensor == 0 and all(
        kind.kv_heads % tensor == 0 or (tensor % kind.kv_heads == 0 and not kind.state)
        for kind in model.attention
    )


@dataclass(frozen=True, kw_only=True)
class ModelRun:
    """A model with the task and settings that decide its memory."""

    model: Architecture
    task: str = "train"
    precision: str = "bf16"
    batch: int = 32
    sequence_length: int = 4096
    optimizer: str = "adamw"
    remat: bool = True
    kv_precision: str = "bf16"

    def __post_init__(self) -> None:
        vars(self).update(
            task=_choice(self.task, TASKS, "task"),
            precision=_choice(self.precision, PRECISIONS, "precision"),
            batch=arguments.count(self.batch, "The batch", least=1),
            sequence_length=arguments.count(self.sequence_length, "The sequence length", least=1),
            optimizer=_choice(self.optimizer, OPTIMIZERS, "optimizer"),
            remat=arguments.flag(self.remat, "remat"),
            kv_precision=_choice(self.kv_precision, PRECISIONS, "KV cache precision"),
        )
        if self.task == "train" and self.precision == "int4":
            raise InvalidSpec(
                "Weights that are being trained cannot be kept in int4. "
                "Use bf16, or LoRA, which leaves them frozen."
            )

    def layout(self, tpu: Slice, slices: int = 1) -> Layout:
        """The plainest way to run on these slices or, with its obstacle, the run as asked."""
        if (tpu, slices) not in self._layouts:
            kind = _Serving if self.task == "serve" else _Training
            layout = kind(run=self, tpu=tpu, slices=slices).settled()
            if kind is _Training and slices > 1 and tpu.hosts == 1:
                layout = replace(
                    layout, obstacle="Multislice needs slices of several hosts. Take a larger one."
                )
            self._layouts[tpu, slices] = layout
        return self._layouts[tpu, slices]

    def assumptions(self) -> list[str]:
        model = self.model
        own = ["Weights, gradients and optimizer state are fully sharded (FSDP, ZeRO-3)."]
        if self.task == "serve":
            sizes = ", ".join(map(str, self.tensor_sizes))
            own = [
                "One server takes the whole slice and, like vLLM, gives its cache what is left.",
                "Check that the model's real heads divide among the devices."
                if model.stated_parameters
                else f"Its heads allow tensor-parallel sizes of {sizes}.",
            ]
        return [*own, "Attention is flash attention, which stores no scores.", *model.notes]

    @cached_property
    def tensor_sizes(self) -> list[int]:
        return [n for n in range(1, self.model.heads + 1) if splits_heads(self.model, n)]

    @cached_property
    def parameters(self) -> int:
        return self.model.parameters

    @cached_property
    def trained_parameters(self) -> int:
        return self.model.adapter_parameters(LORA_RANK) if self.task == "lora" else self.parameters

    @property
    def value_bytes(self) -> int:
        """Bytes for each activation. Quantized weights still use bf16 activations."""
        return _FP32 if self.precision == "fp32" else 2

    @property
    def weight_bytes(self) -> float:
        """Training in fp8 or int8 multiplies in those, and still keeps its weights in bf16."""
        return self.value_bytes if self.task == "train" else PRECISIONS[self.precision]

    @cached_property
    def _layouts(self) -> dict[tuple[Slice, int], Layout]:
        return {}


@dataclass(frozen=True)
class MemoryPart:
    """One use of a chip's HBM, such as weights. Most are only added up, so the words wait."""

    key: str
    size: float
    words: Callable[[], str]
    host_bytes: float = 0

    @property
    def bytes_per_chip(self) -> int:
        return math.ceil(self.size)

    @property
    def arithmetic(self) -> str:
        moved = f", less {format_bytes(self.host_bytes)} on the host" if self.host_bytes else ""
        return self.words() + moved


@dataclass(frozen=True, kw_only=True)
class Layout:
    """How a run lies on some slices. Bytes are one chip's."""

    run: ModelRun
    tpu: Slice
    slices: int
    obstacle: str | None = None
    """Why it cannot run, if it cannot."""
    chunked_logits: bool = False
    offloaded: tuple[str, ...] = ()
    """The parts that wait in the host's memory."""
    accumulation: int = 1
    state_slices: int = 1
    """Over how many slices weights and optimizer state are sharded."""
    least_tensor: int = 1
    """Among how many devices a layer must be split, where a whole one is too large."""
    queued: int = 0
    """Of a server's share of the batch, the sequences that its cache has no room for."""

    @property
    def fits(self) -> bool:
        return self.obstacle is None

    @property
    def devices(self) -> int:
        """JAX's devices in one slice."""
        return self.tpu.chips * devices_per_chip(self.tpu)

    @cached_property
    def splits(self) -> list[tuple[int, int]]:
        """The tensor-parallel sizes that can run, each with the context-parallel size it takes.

        Context parallelism cuts sequences into whole blocks where they do not go round.
        """
        run, length = self.run, self.run.sequence_length
        if run.task == "serve":
            return [(self.devices, 1)] if splits_heads(run.model, self.devices) else []
        sequences, left_over = divmod(run.batch, self.slices)
        pairs = (
            (tensor, self.devices // tensor // math.gcd(self.devices // tensor, sequences))
            for tensor in run.tensor_sizes
            if not left_over and self.devices % tensor == tensor % self.least_tensor == 0
        )
        return [
            (tensor, context)
            for tensor, context in pairs
            if context == 1 or (length % context == 0 and length >= context * _ATTENTION_BLOCK)
        ]

    @property
    def sequences(self) -> int:
        """Those that all the servers hold at once, at full length."""
        return min(self.run.batch, self.slices * self._served)

    @cached_property
    def parts(self) -> list[MemoryPart]:
        headroom = MemoryPart(
            "headroom",
            HEADROOM * self.tpu.hbm_bytes_per_chip,
            lambda: f"{HEADROOM:.0%} of HBM, for the runtime, XLA's buffers and fragmentation",
        )
        return [*self._parts(), headroom]

    @cached_property
    def needed_bytes(self) -> int:
        return sum(part.bytes_per_chip for part in self.parts)

    @property
    def spare_bytes(self) -> int:
        return self.tpu.hbm_bytes_per_chip - self.needed_bytes

    @property
    def host_bytes(self) -> float:
        return sum(part.host_bytes for part in self.parts)

    @property
    def needs(self) -> tuple[str, ...]:
        """What the program must do, beyond the plainest way, to fit."""
        return tuple(self._needs()) if self.fits else ()

    @property
    def caveats(self) -> tuple[str, ...]:
        """Why it may not work although it fits."""
        if self.run.task != "serve":
            return ()
        applies = {
            f"vLLM calls {self.tpu.generation} experimental.": (
                self.tpu.generation in _EXPERIMENTAL_IN_VLLM
            ),
            "vLLM lists serving on several hosts as failing or untested.": self.tpu.hosts > 1,
        }
        return tuple(caveat for caveat, holds in applies.items() if holds)

    def _parts(self) -> Iterator[MemoryPart]:
        raise NotImplementedError

    def _needs(self) -> Iterator[str]:
        raise NotImplementedError

    @property
    def _served(self) -> int:
        return math.ceil(self.run.batch / self.slices) - self.queued

    @property
    def _host_limit(self) -> float:
        machine = MACHINES[self.tpu.machine_type]
        return HOST_SHARE * machine.memory_bytes / machine.chips

    @property
    def _has_room(self) -> bool:
        return self.spare_bytes >= 0 and self.host_bytes <= self._host_limit

    def _shortage(self) -> str:
        if self.spare_bytes < 0:
            return (
                f"each chip needs {format_bytes(self.needed_bytes)} of HBM and has "
                f"{format_bytes(self.tpu.hbm_bytes_per_chip)}"
            )
        chips = self.tpu.chips_per_host
        return (
            f"each host would hold {format_bytes(self.host_bytes * chips)} and can spare "
            f"{format_bytes(self._host_limit * chips)}"
        )

    def _sharded(self, key: str, total: float, words: Callable[[], str]) -> MemoryPart:
        chips = self.tpu.chips * self.state_slices

        def with_total() -> str:
            return words() + (f" = {format_bytes(total)} over {chips:,} chips" if chips > 1 else "")

        return MemoryPart(key, total / chips, with_total)

    def _weights(self, copied: int = 0) -> MemoryPart:
        count, size = self.run.parameters, self.run.weight_bytes

        def words() -> str:
            own = f"{format_count(count)} parameters"
            both = f"({own} + {format_count(copied)} in copied KV heads)" if copied else own
            return f"{both} × {_bytes(size)}"

        return self._sharded("weights", (count + copied) * size, words)


class _Serving(Layout):
    """One server on each slice. Like vLLM, it starts if one sequence of full length fits."""

    def settled(self) -> Layout:
        model, share = self.run.model, self._served
        if not self.splits:
            return replace(
                self,
                obstacle=f"Its {model.heads} heads and {counted(model.cached_heads, 'KV head')} "
                f"cannot be split over {self.devices:,} devices.",
            )
        if self._has_room:
            return self
        if not (least := replace(self, queued=share - 1))._has_room:
            return replace(self, obstacle=f"Even for one sequence, {least._shortage()}.")
        return _first_with_room(range(1, share), lambda n: replace(self, queued=n))

    def _needs(self) -> Iterator[str]:
        if self.devices > 1:
            yield f"tensor parallelism over {self.devices:,} devices"
        if self.tpu.hosts > 1:
            yield f"TPU_MULTIHOST_BACKEND=ray, for its {self.tpu.hosts:,} hosts"
        if self.queued:
            yield (
                f"a queue, since the cache holds {self.sequences:,} of the {self.run.batch:,} "
                "sequences at full length"
            )

    def _parts(self) -> Iterator[MemoryPart]:
        run, model, held = self.run, self.run.model, self._served
        length, size = run.sequence_length, run.value_bytes
        one, projections = 0.0, 0.0
        for kind in model.attention:
            copies = max(1, self.devices // kind.kv_heads)
            alone = replace(model, mixed_attention=(kind,))
            one += copies * alone.cache_bytes(length, PRECISIONS[run.kv_precision])
            projections += (copies - 1) * kind.layers * model.width * kind.cached
        yield self._weights(round(projections))
        copied = ", with KV heads copied to fill the devices" if projections else ""
        yield self._sharded(
            "kv_cache",
            held * one,
            lambda: f"{held:,} × {format_bytes(one)} for a sequence of {length:,} tokens{copied}",
        )
        prefilled, values = min(length, _PREFILL_CHUNK), model.activations_per_layer
        yield self._sharded(
            "activations",
            prefilled * values * size + held * model.vocabulary * _FP32,
            lambda: (
                f"{prefilled:,} tokens × {values:,} values × {_bytes(size)} + "
                f"{held:,} × {model.vocabulary:,} logits × {_bytes(_FP32)}"
            ),
        )


class _Training(Layout):
    """FSDP, with as few of the ways to save memory as will do."""

    def settled(self) -> Layout:
        if not self.splits:
            return replace(
                self,
                obstacle=f"A batch of {self.run.batch:,} cannot be spread over "
                f"{self.devices * self.slices:,} devices. Make it a multiple of that.",
            )
        if self._has_room:
            return self
        # What slows a step least comes first.
        activations = [(), ("activations",)] if self.run.remat else [()]
        tensors = sorted({1, *(tensor for tensor, _ in self.splits if tensor <= _WIDEST_TENSOR)})
        efforts = [*itertools.product(tensors, sorted({1, self.slices}), [(), ("optimizer",)])]

        def ways(tensor: int, state_slices: int, optimizer: tuple[str, ...]) -> list[_Training]:
            base = replace(self, chunked_logits=True, least_tensor=tensor)
            return [
                replace(base, state_slices=state_slices, offloaded=moved + optimizer)
                for moved in activations
            ]

        if (least := ways(*efforts[-1])[-1]._one_at_a_time()).spare_bytes >= 0:
            for effort in itertools.starmap(ways, efforts):
                if found := next((way for way in effort if way._has_room), None):
                    return found
                if found := next((way for way in effort if way._one_at_a_time()._has_room), None):
                    return found._accumulating()
        return replace(
            self, obstacle=f"Even with offloading and gradient accumulation, {least._shortage()}."
        )

    def _one_at_a_time(self) -> Layout:
        return replace(self, accumulation=self._sequences_a_step)

    def _accumulating(self) -> Layout:
        steps = _divisors(self._sequences_a_step)[1:]
        return _first_with_room(steps, lambda n: replace(self, accumulation=n))

    @property
    def _groups(self) -> int:
        """Sets of devices that each take an equal number of whole sequences."""
        return math.gcd(self.run.batch, self.devices * self.slices // self.least_tensor)

    @property
    def _split(self) -> int:
        return self.devices * self.slices // self._groups

    @property
    def _sequences_a_step(self) -> int:
        return self.run.batch // self._groups

    def _needs(self) -> Iterator[str]:
        if self.least_tensor > 1:
            yield f"tensor parallelism over {self.least_tensor} devices or more"
        if self._split > self.least_tensor:
            yield f"context or tensor parallelism as well, {self._split:,} devices to a sequence"
        if self.chunked_logits and self._tokens > _LOGITS_CHUNK:
            yield "chunked logits"
        if self.offloaded:
            moved = " and ".join(self.offloaded).replace("optimizer", "optimizer state")
            size = format_bytes(self.host_bytes * self.tpu.chips_per_host)
            yield f"host offloading of {moved} ({size} a host)"
        if self.accumulation > 1:
            yield f"gradient accumulation over {self.accumulation:,} steps"
        if self.state_slices > 1:
            yield "FSDP across the slices"

    @cached_property
    def _tokens(self) -> int:
        """Those on one device at once."""
        sequences = self._sequences_a_step // self.accumulation
        return math.ceil(sequences * self.run.sequence_length / self._split)

    def _parts(self) -> Iterator[MemoryPart]:
        yield self._weights()
        yield from self._state()
        yield self._activations()
        run, devices = self.run, devices_per_chip(self.tpu)
        tokens = devices * min(self._tokens, _LOGITS_CHUNK if self.chunked_logits else math.inf)
        yield MemoryPart(
            "logits",
            tokens * run.model.vocabulary * _FP32,
            lambda: f"{tokens:,} tokens at once × {run.model.vocabulary:,} × {_bytes(_FP32)}",
        )
        if self.devices * self.state_slices > 1:
            # FSDP puts one whole layer on every device, with its gradient or the next layer.
            count = run.model.layer_parameters // self.least_tensor
            size, copies = run.value_bytes, 2 * devices
            yield MemoryPart(
                "gathered_layer",
                copies * count * size,
                lambda: f"{copies} copies × {format_count(count)} × {_bytes(size)}, on every chip",
            )

    def _state(self) -> Iterator[MemoryPart]:
        run, lora = self.run, self.run.task == "lora"
        count, size, state = run.trained_parameters, run.value_bytes, OPTIMIZERS[run.optimizer]
        master = _FP32 if lora or run.precision != "fp32" else 0

        def trained(each: str) -> str:
            return f"{format_count(count)}{f' of rank-{LORA_RANK} adapters' * lora} × {each}"

        def optimizer_words() -> str:
            own = f"{_bytes(state)} of {run.optimizer} state"
            return trained(f"({own} + {master} of fp32 copy)" if master else own)

        for key in ("gradients", "accumulated")[: min(2, self.accumulation)]:
            yield self._sharded(key, count * size, lambda: trained(_bytes(size)))
        part = self._sharded("optimizer", count * (state + master), optimizer_words)
        yield self._offloading(part, part.size)

    def _activations(self) -> MemoryPart:
        model, size, remat = self.run.model, self.run.value_bytes, self.run.remat
        tokens, layer = self._tokens * devices_per_chip(self.tpu), model.activations_per_layer
        saved = model.layers * (model.width if remat else layer)

        def words() -> str:
            values = f"{model.layers} layers × {saved // model.layers:,}"
            values = f"({values} + {layer:,} recomputed)" if remat else values
            return f"{tokens:,} tokens a chip × {values} × {_bytes(size)}"

        part = MemoryPart("activations", tokens * (saved + layer * remat) * size, words)
        return self._offloading(part, tokens * saved * size)

    def _offloading(self, part: MemoryPart, movable: float) -> MemoryPart:
        """Two layers' worth stays on the chip: the one in use and the one on its way."""
        if part.key not in self.offloaded:
            return part
        moved = movable * max(0, 1 - 2 / self.run.model.layers)
        return MemoryPart(part.key, part.size - moved, part.words, moved)


def _first_with_room(efforts: Sequence[int], layout: Callable[[int], Layout]) -> Layout:
    """The last of `efforts` has room, and so has each after the first that has."""
    return layout(efforts[bisect.bisect_left(efforts, True, key=lambda n: layout(n)._has_room)])


@lru_cache(maxsize=1024)
def _divisors(number: int) -> tuple[int, ...]:
    small = [n for n in range(1, math.isqrt(number) + 1) if number % n == 0]
    return tuple(sorted({*small, *(number // n for n in small)}))


def _bytes(size: float) -> str:
    return f"{size:g} byte{'' if size == 1 else 's'}"


def _choice(value: object, known: Collection[str], what: str) -> str:
    return arguments.choice(_SYNONYMS.get(str(value).strip().lower(), value), known, what)
