"""The TPU panel: TensorCore use drawn on each slice. Also the tables' columns about chips."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean

from kuberay_nb._core.errors import InvalidSpec
from kuberay_nb._core.records import ChipReading, Group, Pod, State
from kuberay_nb._core.wording import counted
from kuberay_nb._doctor.insight_rules import is_busy
from kuberay_nb._hardware.slices import Slice
from kuberay_nb._views.markup import (
    Attribute,
    Content,
    Markup,
    bytes_gauge,
    caption,
    join,
    muted,
    notice,
    simulated_label,
    svg,
    table,
    tag,
    unknown,
)
from kuberay_nb._views.selection import (
    Selection,
    SliceOrGroup,
    empty_caption,
    idle_caption,
    short_name,
    why_no_reading,
)
from kuberay_nb._views.slice_layers import MAX_CHIPS, Square, chip_layers, host_layers

_MAX_PICTURES = 4
_MAX_ROWS = 8
_MAX_PICTURED_HOSTS = 256
_MAX_ABSENT = 1000
_STRIP_HOSTS = 16


@dataclass(frozen=True)
class _HostUse:
    index: int
    pod: Pod | None
    chips: Mapping[int, ChipReading]

    @cached_property
    def tensorcore_pct(self) -> float | None:
        return _mean(chip.tensorcore_pct for chip in self.chips.values())

    @property
    def is_simulated(self) -> bool:
        return any(chip.source == "simulated" for chip in self.chips.values())

    def describe(self, percent: float | None) -> str:
        if percent is None:
            return "TensorCore use not reported" if self.chips else why_no_reading(self.pod)
        return f"TensorCore {percent:.0f}%{' (simulated)' if self.is_simulated else ''}"


def tpu_panel(state: State, selection: Selection | None = None) -> Markup:
    """A picture of each slice, or a table of slices if there are many. Empty without TPUs."""
    selection = selection or Selection()
    groups = [group for group in state.groups if group.chips_per_host]
    matching = {pod.uid for pod in selection.pods(state)}
    slices = [
        (group, index, _hosts_of(state, group, pods))
        for group in groups
        for index, pods in _slices_of(state, group)
        if not selection.terms or any(pod.uid in matching for pod in pods)
    ]
    if not groups or idle_caption(state):
        return Markup()
    if not slices:
        return empty_caption("slices", selection)
    hosts = sum(group.hosts for group, _, _ in slices)
    chips = sum(group.hosts * group.chips_per_host for group, _, _ in slices)
    is_pictured = len(slices) == 1 or (
        len(slices) <= _MAX_PICTURES and hosts <= _MAX_PICTURED_HOSTS
    )
    if is_pictured:
        body = tag("div.krn-slices", (_slice(*placed, chips) for placed in slices))
    else:
        wanted = 0 if selection.terms else sum(group.replicas for group in groups)
        body = _slice_table(slices, max(len(slices), wanted), selection)
    simulated = any(chip.source == "simulated" for host in state.chips.values() for chip in host)
    return join(
        _dimmed_if_stale(state, body),
        _legend(
            by_host=chips > MAX_CHIPS or not is_pictured,
            simulated=simulated,
            has_unread='data-busy="unknown"' in body,
        ),
    )


def mean_use(field: str, state: State, pods: Sequence[Pod]) -> float | None:
    """The mean of a percentage over these Pods' chips."""
    return _mean(getattr(chip, field) for chip in _chips(state, pods))


def chip_use(field: str, state: State, pods: Sequence[Pod]) -> Content:
    """`mean_use` for a table, or nothing for Pods without chips."""
    if (mean := mean_use(field, state, pods)) is None:
        return unknown() if pods[0].chips else None
    return _dimmed_if_stale(state, f"{mean:.0f}%")


def hbm_gauge(state: State, pods: Sequence[Pod]) -> Content:
    hbm = [
        (chip.hbm_used_bytes, chip.hbm_total_bytes)
        for chip in _chips(state, pods)
        if chip.hbm_used_bytes is not None and chip.hbm_total_bytes
    ]
    if not hbm:
        return unknown() if pods[0].chips else None
    return _dimmed_if_stale(state, bytes_gauge(*map(sum, zip(*hbm, strict=True))))


def _chips(state: State, pods: Sequence[Pod]) -> list[ChipReading]:
    return [chip for pod in pods for chip in state.chips.get(pod.name, ())]


def _dimmed_if_stale(state: State, body: Content) -> Content:
    return tag("div.krn-stale", body) if "tpu" in state.missing and state.chips else body


def _slices_of(state: State, group: Group) -> list[tuple[int, list[Pod]]]:
    """Each slice's Pods, with empty slices for the first replicas that have none yet."""
    slices: dict[int, list[Pod]] = {}
    pods = [pod for pod in state.pods if pod.group == group.name]
    for position, pod in enumerate(pods):
        index = position // max(group.hosts, 1) if pod.slice is None else pod.slice
        slices.setdefault(index, []).append(pod)
    wanted = min(group.replicas, len(slices) + _MAX_ABSENT)
    absent = [index for index in range(wanted) if index not in slices]
    slices |= {index: [] for index in absent[: max(wanted - len(slices), 0)]}
    return sorted(slices.items())


def _hosts_of(state: State, group: Group, pods: list[Pod]) -> list[_HostUse]:
    # While a Pod is replaced, two claim one place; the one that is leaving gives way.
    ranked = sorted(pods, key=lambda pod: (pod.status != "Terminating", pod.ready))
    placed = {pod.host: pod for pod in ranked if pod.host is not None}
    unplaced = (pod for pod in pods if pod.host is None)
    hosts = []
    for index in range(group.hosts):
        pod = placed.get(index) or next(unplaced, None)
        readings = state.chips.get(pod.name, ()) if pod else ()
        hosts.append(_HostUse(index, pod, {reading.chip: reading for reading in readings}))
    return hosts


def _mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None


_Placed = tuple[Group, int, list[_HostUse]]


def _slice_table(slices: Sequence[_Placed], count: int, selection: Selection) -> Markup:
    # By steps, so that rows do not trade places with every reading.
    ranked = sorted(slices, key=lambda placed: min(map(_use, placed[2])) // 20)
    rows = (_slice_row(*placed) for placed in selection.cut(ranked, _MAX_ROWS))
    return join(
        table(("Slice", "Least busy hosts"), rows),
        caption(f"{count:,} slices, the least busy first."),
    )


def _slice_row(group: Group, index: int, hosts: list[_HostUse]) -> Markup:
    least = sorted(sorted(hosts, key=_use)[:_STRIP_HOSTS], key=lambda host: host.index)
    squares = (_host_square(Square(1 + 16 * at, 1, 14), host) for at, host in enumerate(least))
    return tag(
        "tr",
        tag("td.krn-tight", SliceOrGroup(group.name, index, []).link),
        tag("td", svg(16 * len(least), 16, f"The least busy hosts of slice {index}", squares)),
        data_group=group.name,
        data_slice=index,
    )


def _use(host: _HostUse) -> float:
    return -1 if host.tensorcore_pct is None else host.tensorcore_pct


def _slice(group: Group, index: int, hosts: list[_HostUse], on_page: int) -> Markup:
    is_alone = on_page == group.hosts * group.chips_per_host
    try:
        tpu = Slice._from_labels(
            group.tpu_accelerator or "",
            group.tpu_topology or "",
            chips_per_host=group.chips_per_host,
        )
        if tpu.hosts != len(hosts):
            raise InvalidSpec(
                f"{tpu} has {counted(tpu.hosts, 'host')}; numOfHosts is {len(hosts)}."
            )
        name, picture = str(tpu), _picture(tpu, hosts, on_page)
    except InvalidSpec as error:
        name, picture = "", notice(f"This slice cannot be drawn. {error}")
    return tag(
        "div",
        caption(tag("b", f"{short_name(group.name)} › slice {index}"), f" {name}" * is_alone),
        picture,
        data_group=group.name,
        data_slice=index,
    )


def _picture(tpu: Slice, hosts: list[_HostUse], on_page: int) -> Markup:
    def chip(square: Square, host_index: int, index: int) -> Content:
        host = hosts[host_index]
        percent = host.chips[index].tensorcore_pct if index in host.chips else None
        number = tag(
            "text.krn-reading.krn-on-blue" if (percent or 0) >= 85 else "text.krn-reading",
            "?" if percent is None else f"{percent:.0f}",
            x=square.x + square.size // 2,
            y=square.y + square.size // 2,
        )
        return tag(
            "g",
            tag("title", f"Host {host.index}, chip {index}: {host.describe(percent)}"),
            square.rect("krn-chip", style=f"--krn-use:{_clamp(percent):.0f}%"),
            number,
            font_size=5 + square.size // 5,
            data_chip=index,
            **_hooks(host, percent),
        )

    if on_page > MAX_CHIPS:
        return host_layers(tpu, lambda square, index: _host_square(square, hosts[index]))
    return chip_layers(tpu, chip, on_page=on_page)


def _host_square(square: Square, host: _HostUse) -> Markup:
    percent = host.tensorcore_pct
    level = square.size * _clamp(percent) / 100
    top = square.y + square.size - level
    return tag(
        "g",
        tag("title", f"Host {host.index}: {host.describe(percent)}"),
        square.rect("krn-chip", style="--krn-use:0%"),
        tag("rect.krn-level", x=square.x, y=top, width=square.size, height=level),
        **_hooks(host, percent),
    )


def _hooks(host: _HostUse, percent: float | None) -> dict[str, Attribute]:
    return {
        "data_host": host.index,
        "data_inspect": host.pod.name if host.pod else None,
        "data_busy": "unknown" if percent is None else is_busy(percent),
    }


def _legend(*, by_host: bool, simulated: bool, has_unread: bool) -> Markup:
    def keys() -> Iterator[Content]:
        if simulated:
            yield simulated_label()
        if by_host:
            yield "One square a host, filled to its mean TensorCore use"
        else:
            yield "TensorCore 0", tag("span.krn-scale"), "100%"
        if has_unread:
            sample = tag("g", Square(1, 1, 12).rect("krn-chip"), data_key="unknown")
            yield tag("svg", sample, width=14, height=14), "no reading"
        yield muted("Hosts’ places are schematic.")

    return tag("div.krn-legend", (tag("span", key) for key in keys()))


def _clamp(percent: float | None) -> float:
    return min(max(percent or 0, 0), 100)
