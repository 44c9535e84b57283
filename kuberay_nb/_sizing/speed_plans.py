"""The ways to run a step on a slice, the work that each takes, and how long that work lasts."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from kuberay_nb._hardware.rates import RATES
from kuberay_nb._hardware.tpus import GENERATIONS, Shape
from kuberay_nb._sizing.architecture import Architecture
from kuberay_nb._sizing.memory import PRECISIONS, Layout, devices_per_chip
from kuberay_nb._sizing.speed_torus import Group, groups, lay

_USUAL_TENSOR = 16
_EXPERT_SIZES = (1, 4, 8, 16, 32, 64)
# Of a layer's matmuls, what full remat repeats: the backward pass never reads the last one's
# output. Attention's output is the dearest to make and small, so a tuned run keeps it.
_RECOMPUTED = 0.75
# Flash attention works in blocks, and pays for all of a block that a window's edge cuts.
_ATTENTION_BLOCK = 1024
# fp32 weights and gradients, and Adam's two moments.
_STATE_BYTES = 16
# The blocks between which each collective runs: tensor, expert and context parallelism, the
# gathering of dense weights, and that of experts.
_COLLECTIVES = ((0, 1), (1, 2), (2, 3), (1, 4), (2, 4))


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

    def seconds(self, reached: Efficiencies) -> float:
        """The step's time. It is plain arithmetic, so that the fit can pass arrays."""
        busy = self.busy(reached)
        at_once = (busy["compute"] + busy["hbm"], self.ici_ahead, self.dcn_ahead, self.pcie)
        # A roofline with a rounded knee: what can be sent ahead hides until it nearly rules.
        overlapped: float = sum(seconds**4 for seconds in at_once) ** 0.25
        return overlapped + self.ici + self.dcn


@dataclass(frozen=True)
class Plan:
    """One way to run a step."""

    mesh: dict[str, int]
    """Devices on each axis of one slice's mesh, the innermost first."""
    blocks: tuple[Shape, ...]
    """The chips that each axis reaches, with those inside it, after a block of one chip."""
    work: Work
    collectives: list[tuple[Group, float]]
    """With the seconds that each takes in a step."""
    remat: float = 0


def training_plans(layout: Layout) -> Iterator[Plan]:
    """A plan for every mesh that divides the model's heads and experts, and the batch."""
    step, moe = _Step(layout), layout.run.model.experts
    for tensor, context in _splits(layout, step.sequences):
        rest = layout.devices // tensor // context
        for expert in _EXPERT_SIZES if moe else (1,):
            if rest % expert == 0 and (not moe or moe.count % expert == 0):
                inner = {"tensor": tensor, "expert": expert, "context": context}
                yield step.plan({**inner, "fsdp": rest // expert})
                if rest // expert == layout.devices > 1 and step.copy_bytes < step.room:
                    yield step.plan({**inner, "data": rest})


def _splits(layout: Layout, sequences: int) -> list[tuple[int, int]]:
    """Tensor sizes, each with its context size. A run that no mesh divides is cut unevenly."""
    devices = layout.devices
    splits = layout.splits or [
        (tensor, devices // tensor // math.gcd(devices // tensor, sequences))
        for tensor in layout.run.tensor_sizes
        if devices % tensor == 0
    ]
    return [split for split in splits if split[0] <= _USUAL_TENSOR] or splits[:1]


class _Step:
    """A training step, with the sums that are the same on every mesh. Bytes are one chip's."""

    def __init__(self, layout: Layout) -> None:
        run, tpu, model = layout.run, layout.tpu, layout.run.model
        self.layout, self.rates = layout, RATES[tpu.generation]
        self.sequences = math.ceil(run.batch / layout.slices)
        self.tokens = self.sequences * run.sequence_length / tpu.chips
        self.active, self.routed = model.active_parameters, model.expert_parameters
        self.dense, self.values = _dense_parameters(model), model.activations_per_layer
        self.cached = sum(kind.layers * kind.cached for kind in model.attention)
        self.attention = _attention_flops(model, run.sequence_length, self.rates.matrix_unit)
        parts = {part.key: part for part in layout.parts}
        # HBM that can keep activations. Logits can be made in chunks, and offloading adds none.
        self.room = layout.spare_bytes + parts["logits"].size - layout.host_bytes
        again = (layout.accumulation - 1) * parts["activations"].host_bytes
        self.pcie = 2 * (layout.host_bytes + again) / self.rates.pcie
        each = _STATE_BYTES if run.task == "train" else run.weight_bytes
        # What plain data parallelism would keep.
        self.copy_bytes = devices_per_chip(tpu) * run.parameters * each

    def plan(self, mesh: dict[str, int]) -> Plan:
        layout, rates, tokens = self.layout, self.rates, self.tokens
        run, tpu, steps = layout.run, layout.tpu, layout.accumulation
        model, moe, size = run.model, run.model.experts, run.value_bytes
        tensor, expert, _, _ = mesh.values()
        copied, lora, spread = "data" in mesh, run.task == "lora", layout.state_slices > 1

        # Whatever HBM is spare keeps activations, and the rest are computed again.
        kept = tokens / steps * model.layers * (self.values - 3 * model.width) * size
        spare = max(0, self.room - copied * self.copy_bytes)
        remat = max(0, 1 - spare / kept) if run.remat else 0
        trips = 2 + _RECOMPUTED * remat  # of activations through the model
        passes = trips + (not lora)  # frozen weights need no gradients
        # Weights are gathered for each direction, and their gradients summed.
        moves = 2 * (not lora) if copied else (2 + (not lora)) * steps

        blocks = lay(tpu, tuple(mesh.values()))
        sorted_bytes = tokens * model.width * size * moe.active * moe.layers if moe else 0
        waited, ahead = self._collectives(blocks, trips, moves, sorted_bytes)
        crossing = run.parameters * size / tpu.chips * (1 - 1 / layout.slices) / rates.dcn

        multiplied: float = self.active
        if moe:  # experts are narrow, so padding them to the matrix unit matters
            unit = rates.matrix_unit
            padding = _padding(moe.width / tensor, unit) * _padding(model.width, unit)
            multiplied += self.routed * moe.active / moe.count * (padding - 1)
        peak = GENERATIONS[tpu.generation].bf16_flops
        matmul = passes * tokens * 2 * multiplied / peak
        saving = matmul / 2 if run.precision in rates.doubled and not lora else 0

        gathered = (self.dense + self.routed / expert) * size / tensor * devices_per_chip(tpu)
        state = self.copy_bytes if copied else _STATE_BYTES * run.parameters / tpu.chips
        # Under tensor parallelism, every device reads and writes a block's whole input and output.
        values = model.layers * (self.values + 4 * model.width * (tensor - 1)) + model.vocabulary
        work = Work(
            matmul=matmul,
            attention=3 * tokens * self.attention / peak,
            weights=((passes * steps + moves) * gathered + 2 * state * (not lora)) / rates.hbm,
            activations=2 * passes * tokens * values * size / rates.hbm,
            ici=sum(seconds for _, seconds in waited),
            dcn=0 if spread or lora else 2 * crossing,
            ici_ahead=sum(seconds for _, seconds in ahead),
            dcn_ahead=moves * crossing if spread else 0,
            pcie=self.pcie,
            routing=4 * trips * sorted_bytes * tensor / rates.hbm,
            fp8_saving=saving * (run.precision == "fp8"),
            int8_saving=saving * (run.precision == "int8"),
        )
        return Plan(mesh, blocks, work, waited + ahead, remat)

    def _collectives(
        self, blocks: tuple[Shape, ...], trips: float, moves: int, sorted_bytes: float
    ) -> tuple[list[tuple[Group, float]], list[tuple[Group, float]]]:
        """Those over ICI that the next matmul waits for, and those that can be sent ahead."""
        run, model = self.layout.run, self.layout.run.model
        tensor, expert, context, dense, routed = groups(self.layout.tpu, blocks, _COLLECTIVES)
        size, calls = run.value_bytes, model.layers * self.layout.accumulation
        stream = self.tokens * tensor.chips * model.width * size * model.layers
        cache = self.tokens * context.chips * self.cached * size
        weight = size / tensor.chips
        waited = [
            (tensor, 4 * trips * tensor.gather(stream, calls)),
            (expert, 2 * trips * expert.all_to_all(sorted_bytes * tensor.chips, calls)),
        ]
        ahead = [
            (context, 3 * context.gather(cache, calls)),
            (dense, moves * dense.gather(self.dense * weight, model.layers)),
            (routed, moves * routed.gather(self.routed * weight / expert.chips, 0)),
        ]
        return waited, ahead


def serving_plan(layout: Layout, *, decoding: bool) -> Plan:
    """One copy of the model making a token for each of its sequences, or reading one prompt."""
    run, tpu, chips = layout.run, layout.tpu, layout.tpu.chips
    model, rates, length = run.model, RATES[tpu.generation], run.sequence_length
    sequences = math.ceil(layout.sequences / layout.slices) if decoding else 1
    tokens = sequences if decoding else length
    read = float(_dense_parameters(model))
    if moe := model.experts:  # an expert that no token chose is not read
        read += model.expert_parameters * (1 - (1 - moe.active / moe.count) ** tokens)
    cache = sequences * model.cache_bytes(length, PRECISIONS[run.kv_precision])
    blocks = lay(tpu, (layout.devices,))
    (by_tensor,) = groups(tpu, blocks, ((0, 1),))
    ici = 4 * by_tensor.gather(tokens * model.width * 2 * model.layers, model.layers)
    peak = GENERATIONS[tpu.generation].bf16_flops * chips
    work = Work(
        matmul=tokens * 2 * model.active_parameters / peak,
        attention=tokens * model.attention_flops(length, decoding=decoding) / peak,
        weights=read * run.weight_bytes / chips / rates.hbm,
        activations=cache / min(chips, model.cached_heads) / rates.hbm,
        ici=ici,
    )
    return Plan({"tensor": layout.devices}, blocks, work, [(by_tensor, ici)])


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
