"""A cloud plan: its steps, their prices, and the same as gcloud lines."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from kuberay_nb._core.wording import counted
from kuberay_nb._hardware.prices import money
from kuberay_nb._views.markup import Content, Markup, caption, join, muted, notice, table, tag

NOTHING_TO_MAKE = "There is nothing to make."
_IDLE_MEANS = "Idle is with no Ray Pods: a Pod that does nothing still keeps its node."
_MOST_ROWS = 24


@dataclass(frozen=True)
class PlanRow:
    """One step of a plan, as a row of `Plan.steps`."""

    kind: str
    name: str
    details: str
    groups: str | None = None
    zone: str | None = None
    provisioning: str | None = None
    min_nodes: int | None = None
    max_nodes: int | None = None
    idle_price_per_hour: float | None = 0.0
    price_per_hour: float | None = 0.0


def price_text(usd: float | None) -> str:
    return "no price" if usd is None else money(usd)


def nodes_text(row: PlanRow) -> str:
    """A step's node count, such as `4` or `0 to 4`."""
    ends = dict.fromkeys(count for count in (row.min_nodes, row.max_nodes) if count is not None)
    return " to ".join(f"{count:,}" for count in ends)


def plan_figure(
    rows: Sequence[PlanRow],
    totals: Sequence[float | None],
    *,
    basis: str,
    notes: Sequence[str],
    commands: Sequence[str],
) -> Markup:
    """A plan's table, notes and commands. `totals` are an hour's price idle and at full size."""
    notices = [notice(note) for note in notes]
    if not rows:
        return join(notice(NOTHING_TO_MAKE, tone="good"), notices)
    total = tag(
        "tr",
        tag("td", tag("b", "In all"), colspan=4),
        (tag("td.krn-number", tag("b", price_text(price))) for price in totals),
    )
    columns = ["To make", "What", "For", ">Nodes", ">Idle / hour", ">Full / hour"]
    hidden = len(rows[_MOST_ROWS:])
    return join(
        table(columns, [*map(_row, rows[:_MOST_ROWS]), total]),
        caption(f"The total has {counted(hidden, 'more step')} too.") if hidden else None,
        caption(_IDLE_MEANS, " ", basis),
        notices,
        tag(
            "details",
            tag("summary", muted("As gcloud commands")),
            tag("div.krn-plan-commands.krn-mono", (tag("div", line) for line in commands)),
        ),
    )


def _row(row: PlanRow) -> Markup:
    where = f"{row.provisioning} in {row.zone}" if row.zone else None
    prices = (row.idle_price_per_hour, row.price_per_hour)
    return tag(
        "tr",
        _cell(tag("span.krn-mono.krn-plan-name", row.name), row.kind),
        _cell(row.details, where),
        tag("td", row.groups),
        tag("td.krn-number", nodes_text(row)),
        (tag("td.krn-number", price_text(price) if row.zone else None) for price in prices),
    )


def _cell(first: Content, second: str | None) -> Markup:
    return tag("td", tag("div", first), tag("div", muted(second)) if second else None)
