"""A model on a slice: one chip's HBM as a stacked bar, with the arithmetic."""

from __future__ import annotations

from kuberay_nb._core.quantities import format_bytes
from kuberay_nb._core.wording import counted
from kuberay_nb._hardware.slices import Slice
from kuberay_nb._sizing.memory import TASKS, MemoryPart, ModelRun
from kuberay_nb._sizing.models import Architecture, format_count
from kuberay_nb._views.markup import (
    Markup,
    badge,
    caption,
    join,
    muted,
    notice,
    section,
    svg,
    table,
    tag,
)

_NAMES = {
    "weights": "Weights",
    "gradients": "Gradients",
    "accumulated": "Summed gradients",
    "optimizer": "Optimizer",
    "activations": "Activations",
    "logits": "Logits",
    "gathered_layer": "Gathered layer",
    "kv_cache": "KV cache",
    "headroom": "Headroom",
}
_WIDTH, _TOP, _BAR = 760, 22, 46
_LETTER = 7


def model_summary(run: ModelRun) -> Markup:
    model = run.model
    return caption(
        tag("b", f"{format_count(model.parameters)} parameters", data_parameters=model.parameters),
        f" · {' · '.join(_dimensions(model))}",
    )


def chip_memory(run: ModelRun, tpu: Slice, slices: int = 1) -> Markup:
    """One chip's HBM as a stacked bar, with the arithmetic of each part."""
    layout = run.layout(tpu, slices)
    parts, needed, capacity = layout.parts, layout.needed_bytes, tpu.hbm_bytes_per_chip
    verdict = badge("fits", "good") if layout.fits else badge("does not fit", "bad")
    reading = f"about {format_bytes(needed)} of {format_bytes(capacity)}, with headroom"
    rows = (
        tag(
            "tr",
            tag("td.krn-tight", tag(f"span.krn-fit-key.krn-fit-{p.key}", n), _NAMES[p.key]),
            tag("td.krn-muted", p.arithmetic),
            tag("td.krn-number", format_bytes(p.bytes_per_chip)),
        )
        for n, p in enumerate(parts, 1)
    )
    warning = layout.obstacle or " ".join(layout.caveats)
    return section(
        f"Each chip of {f'{slices} × ' if slices > 1 else ''}{tpu}",
        notice(warning, tone="warn") if warning else None,
        notice(f"It needs {'; '.join(layout.needs)}.", tone="info") if layout.needs else None,
        _bar(parts, capacity, f"HBM on each chip of {tpu}: {reading}"),
        table(("Part", "Arithmetic", ">A chip"), rows),
        caption("An estimate. ", " ".join(run.assumptions())),
        aside=(verdict, muted(reading)),
    )


def nothing_fits(run: ModelRun, *, several_do: bool = False) -> Markup:
    if several_do:
        words = "No single slice holds this, but several together do. Choose them above."
        return notice(words, tone="warn", data_fits="several")
    ways = (
        "a lower precision or shorter sequences"
        if run.task == "serve"
        else "shorter sequences, remat, a lighter optimizer, or a larger batch on more chips"
    )
    return notice(f"No single slice holds this. Try {ways}.", tone="bad", data_fits="none")


def workload_caption(run: ModelRun) -> Markup:
    return caption(
        f"{TASKS[run.task]}: {run.model.name} in {run.precision}, with "
        f"{counted(run.batch, 'sequence')} of {counted(run.sequence_length, 'token')}."
    )


def _dimensions(model: Architecture) -> list[str]:
    heads = "latent attention" if model.latent else counted(model.kv_heads, "KV head")
    words = [counted(model.layers, "layer"), f"width {model.width:,}", heads]
    if model.experts:
        words.append(f"{model.experts.active} of {model.experts.count} experts for each token")
    return [*words, "shape guessed"] if model.stated_parameters else words


def _bar(parts: list[MemoryPart], capacity: int, label: str) -> Markup:
    needed = sum(part.bytes_per_chip for part in parts)
    scale = (_WIDTH - 2) / max(needed, capacity)
    segments, left = [], 1.0
    for number, part in enumerate(parts, 1):
        segments.append(_segment(number, part, left, part.bytes_per_chip * scale))
        left += part.bytes_per_chip * scale
    edge = 1 + capacity * scale
    free = None
    if edge - left > 8 * _LETTER:
        free = _lines((left + edge) / 2, "Free", format_bytes(capacity - needed))
    return tag(
        "div.krn-fit-bar",
        svg(
            _WIDTH,
            _TOP + _BAR + 6,
            label,
            tag("rect.krn-fit-chip", x=1, y=_TOP, width=edge - 1, height=_BAR),
            segments,
            tag("g.krn-fit-free", free),
            tag("path.krn-fit-limit", d=f"M{edge:.1f} 4V{_TOP + _BAR + 5}"),
            tag(
                "text.krn-strong",
                f"{format_bytes(capacity)} of HBM",
                x=edge - 7 if edge > 130 else edge + 7,
                y=14,
                text_anchor="end" if edge > 130 else "start",
            ),
        ),
    )


def _segment(number: int, part: MemoryPart, left: float, width: float) -> Markup:
    name, size = _NAMES[part.key], format_bytes(part.bytes_per_chip)
    if width >= _LETTER * (max(len(name), len(size)) + 1):
        text = _lines(left + width / 2, name, size)
    else:
        text = _lines(left + width / 2, str(number)) if width >= 1.3 * _LETTER else Markup()
    return tag(
        f"g.krn-fit-part.krn-fit-{part.key}",
        tag("title", f"{_NAMES[part.key]}: {size}"),
        tag("rect", x=left, y=_TOP, width=width, height=_BAR),
        text,
        data_part=part.key,
    )


def _lines(x: float, *lines: str) -> Markup:
    top = _TOP + _BAR / 2 + 4 - 7.5 * (len(lines) - 1)
    return join(tag("text", line, x=x, y=top + 15 * row) for row, line in enumerate(lines))
