"""A design's cost, and an edit's difference, Pods and price."""

from __future__ import annotations

import re
from collections.abc import Sequence

from kuberay_nb._core.quantities import format_bytes
from kuberay_nb._core.wording import counted
from kuberay_nb._hardware.prices import HOURS_PER_MONTH, money
from kuberay_nb._sizing.cost import Cost, CostLine
from kuberay_nb._spec.diff import Difference
from kuberay_nb._views.findings import widget_advice
from kuberay_nb._views.markup import Markup, badge, caption, join, muted, notice, table, tag

_PODS_NAMED = 6
_DIFF_TAGS = {"-": "div.krn-change-old", "+": "div.krn-change-new"}
# A whole key, since a program's own `--max-memory 16000` may be in any unit.
_SIZE_IN_BYTES = re.compile(
    r"(?<![\w-])(?:(?:object-store-)?memory|storage|sizeLimit)(?::|\W* [+-]) '?(\d{4,20})'?$"
)


def cost_phrase(cost: Cost) -> str:
    """A cost in words, such as `about $43.60 an hour at US on-demand prices`, with caveats."""
    unpriced = " and ".join(
        dict.fromkeys(f"{line.item}s of {line.group}" for line in cost.not_priced)
    )
    if all(line.each_per_hour is None for line in cost.lines):
        return f"an unknown amount (not priced: {unpriced})"
    phrase = f"about {money(cost.per_hour)} an hour at {cost.basis} prices"
    if any(line.spot_at_full_price for line in cost.lines):
        phrase += " before the Spot discount"
    if scaling := _scaling(cost):
        phrase += f" ({scaling})"
    return f"{phrase}, plus what is not priced: {unpriced}" if unpriced else phrase


def cost_table(cost: Cost) -> Markup:
    priced = any(line.each_per_hour is not None for line in cost.lines)
    month = f"{money(cost.per_hour * HOURS_PER_MONTH)} a month if left running"
    total = tag(
        "tr.krn-band",
        tag("td", tag("b", "Total of what is priced" if cost.not_priced else "Total")),
        tag("td", muted("; ".join(filter(None, [_scaling(cost), month]))), colspan=3),
        tag("td.krn-number", tag("b", money(cost.per_hour))),
        data_cost="total",
    )
    return join(
        table(
            ["Group", "Item", ">Count", ">Each", ">An hour"],
            [*map(_row, cost.lines), total if priced else None],
        ),
        caption(
            f"An estimate, from {cost.source}. It counts whole nodes, even if others share them. "
            "It leaves out existing claims, buckets, network traffic and GKE's cluster fee."
        ),
    )


def _scaling(cost: Cost) -> str | None:
    least, most = cost.least_per_hour, cost.most_per_hour
    if most is None:
        return f"from {money(least)}, with no upper limit, as it autoscales"
    low, high = money(least), money(most)
    return None if low == high else f"{low} to {high} as it autoscales"


def _row(line: CostLine) -> Markup:
    note = widget_advice(line.note or "")
    scale, price, total = line.scale, line.each_per_hour, line.per_hour
    most = "any" if scale.most is None else f"{scale.most:,}"
    bounds = None if scale.least == scale.most else muted(f" ({scale.least:,} to {most})")
    return tag(
        "tr",
        tag("td", line.group),
        tag("td", line.item, tag("div.krn-label", note) if note else None),
        tag("td.krn-number", f"{scale.count:,}", bounds),
        tag("td.krn-number", None if price is None else money(price)),
        tag("td.krn-number", badge("not priced", "warn") if total is None else money(total)),
    )


def price_sentence(before: Cost | None, after: Cost | None) -> str:
    """How an edit changes the price. A cost is None while suspended or deleted."""
    was, now = (cost_phrase(cost) if cost else "nothing" for cost in (before, after))
    if before is None and after is None:
        return "It runs no Pods before or after this, so the price does not change yet."
    if was == now:
        return f"The price stays at {now}."
    if after and (unit := f" an hour at {after.basis} prices") in now:
        was = was.removesuffix(unit)
    step = (after.per_hour if after else 0) - (before.per_hour if before else 0)
    size = f": {money(abs(step))} an hour {'more' if step > 0 else 'less'}"
    return f"The price goes from {was} to {now}{size if before and after and step else ''}."


def pod_sentences(
    restarts: Sequence[str], removals: Sequence[str], *, restarted: bool
) -> list[str]:
    """Which Pods an edit restarts, and which it deletes."""
    lists = (("Restarted" if restarted else "Needs a restart of", restarts), ("Deletes", removals))
    return [f"{verb} {counted(len(pods), 'Pod')}: {some_of(pods)}." for verb, pods in lists if pods]


def some_of(pods: Sequence[str]) -> str:
    """The first few names, and how many more there are."""
    rest = len(pods) - _PODS_NAMED
    return ", ".join(pods[:_PODS_NAMED]) + (f" and {rest:,} more" if rest > 0 else "")


def change_html(
    differences: Sequence[Difference], pods: Sequence[str], warnings: Sequence[str], price: str
) -> Markup:
    """An edit: the fields that differ, its effect on Pods, its warnings and its price."""
    fields = [
        (
            tag("b", difference.field),
            [_diff_line(difference.field, line) for line in difference.lines],
        )
        for difference in differences
    ]
    return tag(
        "div.krn-change",
        tag("div.krn-change-fields.krn-mono", fields, tabindex=0) if fields else None,
        None if fields or pods else caption("No field differs."),
        [tag("div", sentence) for sentence in pods],
        [notice(warning, tone="warn") for warning in warnings],
        tag("div", tag("b", price), data_price=True),
    )


def _diff_line(field: str, line: str) -> Markup:
    """A line as the manifest has it. Ray takes sizes only in bytes, so those get their unit too."""
    size = _SIZE_IN_BYTES.search(f"{field} {line}")
    unit = f"  # {format_bytes(int(size[1]))}" if size else None
    return tag(_DIFF_TAGS.get(line[0], "div"), line, unit)
