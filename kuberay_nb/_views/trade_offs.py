"""Every slice and slice count that holds a model, as time against cost, and the chosen one."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from kuberay_nb._core.wording import counted, duration
from kuberay_nb._hardware.prices import Prices, money
from kuberay_nb._hardware.slices import Slice
from kuberay_nb._hardware.tpus import GENERATIONS
from kuberay_nb._sizing.fit import Choice, best_value, fastest
from kuberay_nb._sizing.models import format_count
from kuberay_nb._sizing.speed import Estimate
from kuberay_nb._views.markup import Content, Markup, badge, caption, muted, stat, tag
from kuberay_nb._views.slice_layers import MeshOnSlice
from kuberay_nb._views.slices import slices_name

_HOUR, _DAY, _YEAR = 3600, 86400, 365 * 86400
_TIME_TICKS: dict[float, str] = {
    count * seconds: counted(count, unit) if seconds >= _DAY else f"{count} {unit}"
    for unit, seconds, counts in (
        ("s", 1, (1, 3, 10, 30)),
        ("min", 60, (1, 3, 10, 30)),
        ("h", _HOUR, (1, 3, 10)),
        ("day", _DAY, (1, 3, 10, 30, 100)),
        ("year", _YEAR, (1, 3, 10, 30, 100, 300, 1000, 10_000)),
    )
    for count in counts
}
_MOST_TICKS = 6
_BOUNDS = {"compute": "compute", "hbm": "HBM", "ici": "ICI", "dcn": "DCN"}
_PREDICTS = {
    "train": "This predicts a well-tuned run; untuned code is slower.",
    "lora": "This predicts a well-tuned run, from the efficiencies of full training.",
    "serve": "This is a roofline for a well-tuned server. It counts output tokens, not prefill. "
    "Best value and fastest prefer one host of a generation that vLLM recommends.",
}


def choice_name(choice: Choice) -> str:
    return slices_name(choice.tpu, choice.slices)


@dataclass(frozen=True)
class TradeOffs:
    """What `tokens` take on each choice. `with_nodes` counts the slices that the cluster has."""

    choices: Sequence[Choice]
    tokens: int
    with_nodes: Mapping[Slice, int]

    def seconds(self, choice: Choice) -> float:
        return self.tokens / choice.estimate.tokens_per_second

    def dollars(self, choice: Choice) -> float | None:
        price = choice.estimate.price_per_million_tokens
        return price and price * self.tokens / 1e6

    @cached_property
    def labels(self) -> dict[str, str]:
        """A line for each choice by its name: the best trade-offs first, then the cluster's."""
        ranked = sorted(
            self.choices,
            key=lambda c: (not c.on_front, not self._has_nodes(c), self.dollars(c) or math.inf),
        )
        return {choice_name(choice): self._label(choice) for choice in ranked}

    def chart(self, chosen: Choice | None) -> Markup:
        """Both axes are logarithmic. Places are percentages, so text keeps its size."""
        priced = [(c, self.seconds(c), cost) for c in self.choices if (cost := self.dollars(c))]
        if not priced:
            return caption("No slice that fits has a price, so there is no chart.")
        ends = [
            (seconds * by, cost * by)
            for choice, seconds, cost in priced
            if choice is chosen
            for by in _range(choice.estimate)
        ]
        times, costs = zip(*ends, *(point[1:] for point in priced), strict=True)
        x, y = _Scale(times), _Scale(costs, upward=True)
        front = sorted(point[1:] for point in priced if point[0].on_front)

        def line(css: str, start: Sequence[float], end: Sequence[float]) -> Markup:
            return tag(f"line.{css}", x1=x(start[0]), y1=y(start[1]), x2=x(end[0]), y2=y(end[1]))

        # Later points cover earlier ones.
        priced.sort(key=lambda p: (p[0] is chosen, p[0].on_front, self._has_nodes(p[0])))
        plot = tag(
            "svg",
            _grid(x, y),
            (line("krn-front", *pair) for pair in itertools.pairwise(front)),
            line("krn-range", *ends) if ends else None,
            (tag("svg", self._point(c, c is chosen), x=x(t), y=y(usd)) for c, t, usd in priced),
            role="img",
            aria_label=f"Time against cost for {counted(len(priced), 'choice')} of slices",
        )
        return tag(
            "div.krn-trade",
            tag("div.krn-label", f"Cost and time of {format_count(self.tokens)} tokens"),
            tag("div.krn-trade-plot", plot),
            tag("div.krn-legend", self._legend()),
        )

    def figures(self, choice: Choice) -> Markup:
        """The time and cost of a choice, each with its range, and its speed and price."""
        estimate, cost, hourly = choice.estimate, self.dollars(choice), choice.price_per_hour
        tokens, (low, high) = format_count(self.tokens), _range(estimate)

        def ranged(label: str, value: float | None, write: Callable[[float], str]) -> Markup:
            if value is None:
                return stat(label, "–", "not priced")
            return stat(label, write(value), f"{write(value * low)} to {write(value * high)}")

        speed = f"bound by {_BOUNDS[estimate.bound]}"
        chips = counted(choice.tpu.chips * choice.slices, "chip")
        return tag(
            "div.krn-stats.krn-slice-stats",
            ranged(f"Time for {tokens} tokens", self.seconds(choice), duration),
            ranged(f"Cost of {tokens} tokens", cost, money),
            stat(
                "Tokens a second",
                format_count(round(float(f"{estimate.tokens_per_second:.3g}"))),
                speed,
            ),
            stat("Price an hour", "–" if hourly is None else money(hourly), chips),
            data_chosen=choice_name(choice),
        )

    def _has_nodes(self, choice: Choice) -> bool:
        return self.with_nodes.get(choice.tpu, 0) >= choice.slices

    @cached_property
    def _winners(self) -> dict[str, Choice | None]:
        return {"best value": best_value(self.choices), "fastest": fastest(self.choices)}

    def _titles(self, choice: Choice) -> list[str]:
        return [title for title, winner in self._winners.items() if winner is choice]

    def _label(self, choice: Choice) -> str:
        cost = self.dollars(choice)
        marks = self._titles(choice) or ["best trade-off"] * choice.on_front
        marks += ["✓ has nodes"] * self._has_nodes(choice)
        price = "not priced" if cost is None else money(cost)
        return " · ".join([choice_name(choice), duration(self.seconds(choice)), price, *marks])

    def _point(self, choice: Choice, chosen: bool) -> Content:
        name, titles = choice_name(choice), self._titles(choice)
        css = f"circle.krn-dot.krn-{choice.tpu.generation}" + ".krn-several" * (choice.slices > 1)
        dot = tag(
            css + ".krn-best" * (choice.on_front or chosen),
            tag("title", self.labels[name]),
            r=5 if choice.on_front or chosen else 3,
            data_choice=name,
        )
        above_or_below = -13 if titles == ["fastest"] else 23  # away from the line
        return (
            _square(12 if chosen else 8) if self._has_nodes(choice) else None,
            tag("circle.krn-ring", r=9) if chosen else None,
            dot,
            tag("text.krn-winner", " and ".join(titles), y=above_or_below) if titles else None,
        )

    def _legend(self) -> Iterator[Markup]:
        def key(sample: Markup, text: str) -> Markup:
            icon = tag("svg", sample, viewBox="-7 -7 14 14", width=14, height=14, aria_hidden=True)
            return tag("span", icon, text)

        shown = {choice.tpu.generation for choice in self.choices}
        for name in filter(shown.__contains__, GENERATIONS):
            yield key(tag(f"circle.krn-dot.krn-best.krn-{name}", r=4), name)
        if any(choice.slices > 1 for choice in self.choices):
            yield key(tag("circle.krn-dot.krn-best.krn-several", r=4), "several slices")
        yield key(tag("path.krn-front", d="M-7 0h14"), "best trade-offs")
        yield key(tag("path.krn-range", d="M-4 4l8-8"), "range")
        if any(map(self._has_nodes, self.choices)):
            yield key(_square(5), "has nodes")


def prediction_note(task: str, tpu: Slice, prices: Prices) -> Markup:
    checked = None if task == "train" else (badge("not validated", "warn"), " ")
    return caption(checked, f"{_PREDICTS[task]} {prices._source_for(tpu)}")


def mesh_on_slice(estimate: Estimate) -> MeshOnSlice:
    """The innermost groups of the mesh, and the torus's busiest axes."""
    names = [name for name in estimate.mesh if any(name in axis.mesh for axis in estimate.axes)]
    inner = names[-1] if len(names) > 1 else ""
    block = tuple(axis.mesh.get(inner, 1) for axis in estimate.axes) if inner else ()
    return MeshOnSlice(inner, block, _busiest(estimate))


def mesh_table(estimate: Estimate) -> Markup:
    """What lies along each axis of the torus, and for how much of a step its links work."""
    busiest, cells = _busiest(estimate), []
    for index, axis in enumerate(estimate.axes):
        if axis.length == 1:
            continue
        share = f"{axis.busy_seconds / estimate.step_seconds:.0%}"
        if index in busiest:
            share = tag("b.krn-toned.krn-bad", "bottleneck " * (estimate.bound == "ici"), share)
        cells += [
            tag("b", "xyz"[index]),
            muted(f"{'ring' if axis.wraps else 'line'} of {axis.length}"),
            tag("span", tag("span", share, data_axis="xyz"[index]), _product(axis.mesh)),
        ]
    mesh = tag("div.krn-mesh-name", muted("Mesh "), tag("b", _product(estimate.mesh)))
    titles = tag("span.krn-label", "Axis"), tag("span.krn-label", "Links in use")
    return tag("div", mesh, tag("div.krn-mesh", titles, cells) if cells else None)


def _busiest(estimate: Estimate) -> tuple[int, ...]:
    """The axes that tie for busiest. None stands out if all tie and the links hold nothing up."""
    busy = {i: axis.busy_seconds for i, axis in enumerate(estimate.axes) if axis.length > 1}
    most = tuple(i for i in busy if busy[i] > 0.99 * max(busy.values()))
    return most if estimate.bound == "ici" or len(most) < len(busy) else ()


def _product(mesh: Mapping[str, int]) -> str:
    return " × ".join(f"{name} {size:,}" for name, size in mesh.items())


def _range(estimate: Estimate) -> tuple[float, float]:
    step = estimate.step_seconds
    return estimate.low_seconds / step, estimate.high_seconds / step


def _square(reach: int) -> Markup:
    return tag("rect.krn-has-nodes", x=-reach, y=-reach, width=2 * reach, height=2 * reach, rx=2)


class _Scale:
    """Places values along a logarithmic axis, as percentages."""

    def __init__(self, values: Sequence[float], *, upward: bool = False) -> None:
        room = max((max(values) / min(values)) ** 0.09, 1.8 * min(values) / max(values))
        # The lowest point has its label below it.
        self.least = min(values) / room ** (2 if upward else 1)
        self.most, self._upward = max(values) * room, upward

    def __call__(self, value: float) -> str:
        share = math.log(value / self.least) / math.log(self.most / self.least)
        return f"{1 - share if self._upward else share:.2%}"

    def ticks(self, *ladders: Sequence[float]) -> Sequence[float]:
        """The first ladder that has few enough rungs on this axis, or else the last, thinned."""
        inside = [[v for v in ladder if self.least <= v <= self.most] for ladder in ladders]
        thinned = inside[-1][:: len(inside[-1]) // (_MOST_TICKS + 1) + 1]
        return next((rungs for rungs in inside if len(rungs) <= _MOST_TICKS), thinned)


def _grid(x: _Scale, y: _Scale) -> Iterator[Markup]:
    for seconds in x.ticks([*_TIME_TICKS]):
        yield tag("line.krn-grid", x1=x(seconds), x2=x(seconds), y2="100%")
        yield tag("text", _TIME_TICKS[seconds], x=x(seconds), y="100%", dy=15, text_anchor="middle")
    steps = ((1, 1.5, 2, 3, 5, 7), (1, 2, 5), (1, 3), (1,))
    for usd in y.ticks(*([m * 10**power for power in range(-4, 13) for m in s] for s in steps)):
        text = f"${usd / 1e3:g}k" if 1e3 <= usd < 1e6 else f"${format_count(int(usd))}"
        yield tag("line.krn-grid", y1=y(usd), y2=y(usd), x2="100%")
        yield tag(
            "text", f"${usd:g}" if usd < 1e3 else text, x=-6, y=y(usd), dy=4, text_anchor="end"
        )
