"""The ways to run a step on a slice, the work that each takes, and how long that work lasts."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from kuberay_nb._hardware.rates import RATES
from kuberay_nb._hardware.slices import Slice
from kuberay_nb._hardware.tpus import GENERATIONS, Shape
from kuberay_nb._sizing.memory import PRECISIONS, Layout, ModelRun, devices_per_chip, splits_heads
from kuberay_nb._sizing.models import Architecture
from kuberay_nb._sizing.speed_torus import Group, group, lay

_TENSOR_SIZES = (1, 2, 4, 8, 16)
_EXPERT_SIZES = (1, 4, 8, 16, 32, 64)
# Of a layer's matmuls, what full remat repeats: the backward pass never reads the last one's
# output. Attention's output is the dearest to make and small, so a tuned run keeps it.
_RECOMPUTED = 0.75
# Flash attention works in blocks, and pays for all of a block that a window's edge cuts.
_ATTENTION_BLOCK = 1024
# fp32 weights and gradients, and Adam's two moments.
_STATE_BYTES = 16


class Efficiencies(NamedTuple):
    """What tuned runs reach. They are the same for every model and every generation of chip."""

    matmul: float
    """The share of peak FLOP/s that the matrix units sustain."""
    fp8: float
    """The share that a run gets of the time that fp8's doubled peak could save."""
    int8: float
    """The same for int8."""
    hbm: float
    """The share of HBM's rate at which activations are written and read between matmuls."""
    routing: float
    """The share of HBM's rate at which tokens are sorted to their experts and back."""
    overlap: float
    """The share that hides behind computation, of the traffic that can be sent ahead."""


class Work(NamedTuple):
    """One chip's part of a step, in seconds at peak rates."""

    matmul: float
    attention: float
    weights: float
    activations: float
    ici: float
    """Collectives that the next matmul waits for: those of tensor and expert parallelism."""
    dcn: float = 0
    """The sum of gradients over slices, which the optimizer waits for."""
    ici_ahead: float = 0
    dcn_ahead: float = 0
    pcie: float = 0
    routing: float = 0
    fp8_saving: float = 0
    int8_saving: float = 0

    def busy(self, reached: Efficiencies) -> dict[str, float]:
        """Seconds that each resource works."""
        saved = self.fp8_saving * reached.fp8 + self.int8_saving * reached.int8
        return {
            "compute": (self.matmul - saved + self.attention) / reached.matmul,
            "hbm": self.weights + self.activations / reached.hbm + self.routing / reached.routing,
            "ici": self.ici + self.ici_ahead,
            "dcn": self.dcn + self.dcn_ahead,
            "pcie": self.pcie,
        }

    def seconds(self, reached: Efficiencies, longest: Callable[..., float] = max) -> float:
        """The step's time. The fit passes arrays, with a `longest` that takes them."""
        busy = self.busy(reached)
        at_once = (busy["compute"] + busy["hbm"], self.ici_ahead, self.dcn_ahead, self.pcie)
        overlapped = reached.overlap * longest(at_once) + (1 - reached.overlap) * sum(at_once)
        return overlapped + self.ici + self.dcn


@dataclass(frozen=True)
class Plan:
    """One way to run a step."""

    mesh: dict[str, int]
    """Chips on each axis of a slice's mesh, the innermost first."""
    blocks: tuple[Shape, ...]
    work: Work
    collectives: list[tuple[Group, float]]
    """With the seconds that each takes in a step."""
    remat: float = 0


def training_plans(run: ModelRun, tpu: Slice, slices: int, layout: Layout) -> Iterator[Plan]:
    """Every mesh that divides the model's heads and experts, and the batch."""
    model, sequences = run.model, math.ceil(run.batch / slices)
    for tensor in _TENSOR_SIZES:
        if tpu.chips % tensor or not splits_heads(model, tensor):
            continue
        shards = tpu.chips // tensor
        # Where there are not whole sequences for all, each is split along its length.
        context = shards // math.gcd(shards, sequences)
        for expert in _EXPERT_SIZES if model.experts else (1,):
            if shards // context % expert or (model.experts and model.experts.count % expert):
                continue
            inner = {"tensor": tensor, "expert": expert, "context": context}
            outer = shards // context // expert
            yield _training(run, tpu, slices, layout, {**inner, "fsdp": outer})
            if outer == tpu.chips > 1 and layout.state_slices == 1 and _copy_bytes(run, tpu) < _room(layout):
                yield _training(run, tpu, slices, layout, {**inner, "data": outer})


def _training(run: ModelRun, tpu: Slice, slices: int, layout: Layout, mesh: dict[str, int]) -> Plan:
    model, rates, length = run.model, RATES[tpu.generation], run.sequence_length
    tensor, expert, context, _ = mesh.values()
    copied, lora = "data" in mesh, run.task == "lora"
    size = run.value_bytes
    tokens = math.ceil(run.batch / slices) * length / tpu.chips
    steps, layers, moe = layout.accumulation, model.layers, model.experts

    # Whatever HBM is spare keeps activations, and the rest are computed again.
    kept = tokens / steps * layers * (model.activations_per_layer - 3 * model.width) * size
    spare = max(0, _room(layout) - copied * _copy_bytes(run, tpu))
    remat = max(0, 1 - spare / kept) if run.remat else 0
    passes = (2 if lora else 3) + _RECOMPUTED * remat  # frozen weights need no gradients

    # One chip's share of the weights, once they are gathered, and the traffic between chips.
    dense_bytes = _dense_parameters(model) * size / tensor
    expert_bytes = model.expert_parameters * size / tensor / expert
    stream = tokens * tensor * model.width * size
    routed = stream * moe.active * moe.layers if moe else 0
    gathers = 0 if copied else 2 * steps
    moves = gathers + (0 if lora else 2 if copied else steps)  # with the gradients' sums
    cache = tokens * context * size * sum(kind.layers * kind.cached for kind in model.attention)
    exchanges = 2 + _RECOMPUTED * remat
    blocks = lay(tpu, (tensor, expert, context))
    by_tensor, by_expert, by_context, by_dense, by_experts = (
        group(tpu, blocks[i], blocks[j]) for i, j in ((0, 1), (1, 2), (2, 3), (1, 4), (2, 4))
    )
    calls = layers * steps
    collectives = [
        (by_tensor, 4 * exchanges * by_tensor.gather(stream * layers, calls)),
        (by_expert, 2 * exchanges * by_expert.all_to_all(routed, calls)),
        (by_context, 3 * by_context.gather(cache, calls)),
        (by_dense, moves * by_dense.gather(dense_bytes, layers)),
        (by_experts, moves * by_experts.gather(expert_bytes, moe.layers if moe else 0)),
    ]
    crossing = run.parameters * size / tpu.chips * (1 - 1 / slices) / rates.dcn
    spread = layout.state_slices > 1

    peak, unit = GENERATIONS[tpu.generation].bf16_flops, rates.matrix_unit
    multiplied: float = model.active_parameters
    if moe:  # experts are narrow, so padding them to the matrix unit matters
        padding = _padding(moe.width / tensor, unit) * _padding(model.width, unit)
        multiplied += model.expert_parameters * moe.active / moe.count * (padding - 1)
    matmul = passes * tokens * 2 * multiplied / peak
    saving = matmul / 2 if run.precision in rates.doubled and not lora else 0
    values = layers * (model.activations_per_layer + 4 * model.width * (tensor - 1))
    update = 0 if lora else 2 * _STATE_BYTES * model.parameters / (1 if copied else tpu.chips)
    read = (passes * steps + moves) * (dense_bytes + expert_bytes) * devices_per_chip(tpu)
    work = Work(
        matmul=matmul,
        attention=3 * tokens * _attention_flops(model, length, unit) / peak,
        weights=(read + update) / rates.hbm,
        activations=2 * passes * tokens * (values + model.vocabulary) * size / rates.hbm,
        ici=sum(seconds for _, seconds in collectives[:2]),
        dcn=0 if spread or lora else 2 * crossing,
        ici_ahead=sum(seconds for _, seconds in collectives[2:]),
        dcn_ahead=moves * crossing if spread else 0,
        pcie=2 * (layout.host_bytes + (steps - 1) * _on_host(layout, "activations")) / rates.pcie,
        routing=4 * exchanges * routed / rates.hbm,
        fp8_saving=saving * (run.precision == "fp8"),
        int8_saving=saving * (run.precision == "int8"),
    )
    return Plan(mesh, blocks, work, collectives, remat)


def serving_plan(run: ModelRun, tpu: Slice, layout: Layout, *, decoding: bool) -> Plan:
    """One copy of the model making a token for each of its sequences, or reading one prompt."""
    model, rates, length = run.model, RATES[tpu.generation], run.sequence_length
    chips = tpu.chips
    sequences = math.ceil(layout.sequences / layout.replicas) if decoding else 1
    tokens = sequences if decoding else length
    read = float(_dense_parameters(model))
    if moe := model.experts:  # an expert that no token chose is not read
        read += model.expert_parameters * (1 - (1 - moe.active / moe.count) ** tokens)
    cache = sequences * model.cache_bytes(length, PRECISIONS[run.kv_precision])
    blocks = lay(tpu, ())
    by_tensor = group(tpu, *blocks)
    ici = 4 * by_tensor.gather(tokens * model.width * 2 * model.layers, model.layers)
    peak = GENERATIONS[tpu.generation].bf16_flops * chips
    work = Work(
        matmul=tokens * 2 * model.active_parameters / peak,
        attention=tokens * model.attention_flops(length, decoding=decoding) / peak,
        weights=read * run.weight_bytes / chips / rates.hbm,
        activations=cache / min(chips, model.cached_heads) / rates.hbm,
        ici=ici,
    )
    return Plan({"tensor": chips}, blocks, work, [(by_tensor, ici)])


def _attention_flops(model: Architecture, length: int, unit: int) -> float:
    """Forward FLOPs for a token as the matrix unit does them, in whole blocks and whole tiles."""
    flops = 0.0
    for kind in model.attention:
        keys = min(length, kind.mean_span(length) + _ATTENTION_BLOCK / (1 if kind.window else 2))
        head = max(1, kind.score_width / model.heads / 2)
        flops += kind.layers * (2 * kind.score_width * _padding(head, unit) * keys + 6 * kind.state)
    return flops


def _padding(width: float, unit: int) -> float:
    return math.ceil(width / unit) * unit / width


def _dense_parameters(model: Architecture) -> int:
    return model.parameters - model.expert_parameters - model.tower_parameters


def _on_host(layout: Layout, key: str) -> float:
    return sum(part.host_bytes for part in layout.parts if part.key == key)


def _room(layout: Layout) -> float:
    """HBM that can keep activations. Logits can be made in chunks, and offloading adds none."""
    logits = sum(part.size for part in layout.parts if part.key == "logits")
    return layout.spare_bytes + logits - layout.host_bytes


def _copy_bytes(run: ModelRun, tpu: Slice) -> float:
    """What plain data parallelism keeps on every chip."""
    each = _STATE_BYTES if run.task == "train" else run.weight_bytes
    return devices_per_chip(tpu) * run.parameters * each
