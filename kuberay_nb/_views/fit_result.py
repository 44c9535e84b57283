"""What `fit_model` shows, as text and as HTML: the slices on offer, and the first one's sums."""

from __future__ import annotations

from collections.abc import Mapping

from kuberay_nb._core.quantities import format_bytes
from kuberay_nb._hardware.prices import Prices, money
from kuberay_nb._hardware.slices import Slice
from kuberay_nb._sizing.fit import Choice
from kuberay_nb._sizing.memory import ModelRun
from kuberay_nb._sizing.models import format_count
from kuberay_nb._views import model_fit
from kuberay_nb._views.markup import badge, caption, standalone, table, tag

Rows = Mapping[Slice, tuple[Choice, list[str]]]
"""Slices in the order to show them, each with its marks, such as `best value`."""

_COLUMNS = ("Tokens a second", "A million tokens", "An hour", "HBM")


def fit_text(run: ModelRun, rows: Rows, shown: Slice, prices: Prices) -> str:
    lines = [
        f"An estimate for {run.model.name} ({format_count(run.parameters)} parameters), "
        f"task={run.task!r}, precision={run.precision!r}"
    ]
    if rows:
        lines.append(f"  {'':<16}" + "".join(f"{title:>18}" for title in _COLUMNS))
    for tpu, (one, marks) in rows.items():
        cells = "".join(f"{cell:>18}" for cell in _cells(one))
        lines.append(f"  {tpu!s:<16}{cells}  {', '.join(marks)}".rstrip())
        lines += [f"      {remark}" for remark in _remarks(one)]
    layout = run.layout(shown)
    lines.append(
        f"On each chip of {shown}:" if rows else f"No slice fits. On {shown}: {layout.obstacle}"
    )
    lines += [
        f"  {part.key:<15}{format_bytes(part.bytes_per_chip):>9}  {part.arithmetic}"
        for part in layout.parts
    ]
    return "\n".join([*lines, *run.assumptions(), *([_basis(rows, prices)] if rows else [])])


def fit_html(run: ModelRun, rows: Rows, shown: Slice, prices: Prices) -> str:
    lines = (
        tag(
            "tr",
            tag(
                "td",
                tag("b", str(tpu)),
                [(" ", badge(mark, "good")) for mark in marks],
                tag("div.krn-label", " ".join(_remarks(one))),
            ),
            (tag("td.krn-number", cell) for cell in _cells(one)),
            data_slice=str(tpu),
        )
        for tpu, (one, marks) in rows.items()
    )
    columns = ("Slice", *(f">{title}" for title in _COLUMNS))
    return standalone(
        tag(
            "div.krn-card",
            model_fit.workload_caption(run),
            model_fit.model_summary(run),
            [table(columns, lines), caption(_basis(rows, prices))]
            if rows
            else model_fit.nothing_fits(run),
            model_fit.chip_memory(run, shown),
        )
    )


def _cells(one: Choice) -> list[str]:
    prices = (one.estimate.price_per_million_tokens, one.price_per_hour)
    capacity = one.tpu.hbm_bytes_per_chip
    return [
        f"{one.estimate.tokens_per_second:,.0f}",
        *("not priced" if price is None else money(price) for price in prices),
        f"{one.layout.needed_bytes / capacity:.0%} of {format_bytes(capacity)}",
    ]


def _remarks(one: Choice) -> list[str]:
    needs = one.layout.needs
    return [*([f"Needs {'; '.join(needs)}."] if needs else []), *one.caveats]


def _basis(rows: Rows, prices: Prices) -> str:
    shown = [one for one, _ in rows.values()]
    checked = "" if shown[0].estimate.validated else ", and is not validated for this task"
    doubted = any(one.layout.caveats for one in shown)
    return (
        f"Speed is that of a well-tuned run{checked}. "
        + "The best value and the fastest avoid what vLLM doubts, where they can. " * doubted
        + prices._source_for(*(one.tpu for one in shown))
    )
