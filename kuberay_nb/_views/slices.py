"""A TPU slice's name, facts, picture and legend."""

from __future__ import annotations

from collections.abc import Iterator

from kuberay_nb._core.quantities import format_bytes
from kuberay_nb._core.wording import counted
from kuberay_nb._hardware.prices import Prices, money
from kuberay_nb._hardware.rates import wraparound
from kuberay_nb._hardware.slices import Slice
from kuberay_nb._hardware.tpus import GENERATIONS, MACHINES
from kuberay_nb._views.markup import Content, Markup, badge, muted, notice, stat, tag
from kuberay_nb._views.slice_layers import (
    HUES,
    NO_MESH,
    MeshOnSlice,
    Square,
    plane,
    tint,
)
from kuberay_nb._views.slice_solid import HEIGHT, View, shows_boards, slice_solid

_MAX_COPIES = 4
_MAX_CHIPS_IN_COPIES = 1024


def slice_facts(tpu: Slice, slices: int, prices: Prices | None) -> Markup:
    """Chips, hosts, HBM, FLOPs and any price for all the slices together, and their zones."""
    family, machine = GENERATIONS[tpu.generation], MACHINES[tpu.machine_type]
    chips, hbm = tpu.chips * slices, tpu.hbm_bytes_per_chip
    stats = tag(
        "div.krn-stats.krn-slice-stats",
        _price(tpu, slices, prices) if prices else None,
        stat("Chips", f"{chips:,}", f"{slices:,} × " * (slices > 1) + tpu.accelerator_type),
        stat(
            "Hosts", f"{tpu.hosts * slices:,}", f"{counted(tpu.chips_per_host, 'chip')}, 1 Pod each"
        ),
        stat("HBM", format_bytes(hbm * chips), f"{format_bytes(hbm)} a chip"),
        stat("Peak bf16", _flops(family.bf16_flops * chips), f"{_flops(family.bf16_flops)} a chip"),
    )
    host = f" · {machine.vcpus} vCPUs and {format_bytes(machine.memory_bytes)} a host"
    details = tag(
        "div.krn-details",
        _detail("Machine type", machine.name, muted(host)),
        _detail("Zones", tag("span.krn-zones", (tag("span", zone) for zone in family.zones))),
        _detail("Price", muted(prices._source_for(tpu))) if prices else None,
    )
    unconfirmed = notice("GKE does not document this shape, though it obeys the rule.", tone="warn")
    return tag("div", None if tpu.confirmed else unconfirmed, stats, details, data_slice=str(tpu))


def nodes_verdict(tpu: Slice, slices: int, available: int) -> Markup:
    """Whether the cluster has the nodes, given how many such slices it has `available`."""
    if available >= slices:
        return badge(f"has nodes for {counted(available, 'slice')} of {tpu}", "good")
    hint = muted(" The rest stay Pending" if available else " Its Pods stay Pending")
    shortfall = (
        badge(f"has nodes for only {available:,} of {slices:,} slices", "warn")
        if available
        else badge(f"has no nodes for {tpu}", "idle")
    )
    return tag("span", shortfall, hint, muted(" until nodes are added."))


def slice_picture(
    tpu: Slice, slices: int, view: View, mesh: MeshOnSlice = NO_MESH, height: int = HEIGHT
) -> Markup:
    """The designer's picture of `slices` slices, flat or solid."""
    picture = slice_solid(tpu, view, mesh, height) if is_solid(tpu) else plane(tpu, mesh)
    copies = (
        tag("div.krn-copy", picture, tag("div.krn-label", name)) for name in copy_names(tpu, slices)
    )
    return tag("div.krn-copies", copies)


def slice_legend(tpu: Slice, slices: int) -> Markup:
    return tag("div.krn-legend.krn-slice-legend", _keys(tpu, slices))


def mesh_legend(tpu: Slice, mesh: MeshOnSlice) -> Markup:
    keys = []
    if mesh.inner:
        tints = (tag("rect", x=7 * i, width=7, height=14, fill=tint(h)) for i, h in enumerate(HUES))
        keys.append(_key(tints, f"{mesh.inner} groups"))
    if mesh.busiest:
        keys.append(_key(tag("path.krn-busy-link", d="M0 7h14"), "busiest links"))
    if any(wraparound(tpu)):
        keys.append(_key(tag("path.krn-wrap", d="M0 7h14"), "wraparound"))
    return tag("div.krn-legend.krn-slice-legend", keys)


def copy_names(tpu: Slice, slices: int) -> list[str]:
    """A caption for each slice that is drawn. A lone slice needs none."""
    drawn = min(slices, _MAX_COPIES, max(2, _MAX_CHIPS_IN_COPIES // tpu.chips))
    names = [f"slice {index}" for index in range(drawn)] if slices > 1 else [""]
    if slices > drawn:
        names[-1] += f", and {slices - drawn:,} more"
    return names


def slices_name(tpu: Slice, slices: int = 1) -> str:
    """Such as `v6e 4x4` or `2 × v6e 16x16`."""
    unusual = "" if tpu == Slice(tpu.generation, tpu.shape) else f" on {tpu.hosts} hosts"
    return f"{slices:,} × " * (slices > 1) + f"{tpu}{unusual}"


def is_solid(tpu: Slice) -> bool:
    """Whether the slice has three axes."""
    return len(tpu.shape) == 3


def _price(tpu: Slice, slices: int, prices: Prices) -> Markup:
    hourly = prices.slice_per_hour(tpu)
    if hourly is None:
        return stat("Price an hour", "–", f"none known for {tpu.generation}")
    return stat("Price an hour", money(hourly * slices), f"{money(hourly / tpu.chips)} a chip")


def _detail(label: str, *content: Content) -> Content:
    return tag("div.krn-label", label), tag("div", content)


def _flops(per_second: float) -> str:
    power, prefix = next(
        ((power, prefix) for power, prefix in ((18, "E"), (15, "P")) if per_second >= 10**power),
        (12, "T"),
    )
    scaled = per_second / 10**power
    digits = f"{scaled:.3g}" if scaled < 100 else f"{scaled:,.0f}"
    return f"{digits} {prefix}FLOP/s"


def _key(sample: Content, text: str) -> Markup:
    return tag("span", tag("svg", sample, width=14, height=14, aria_hidden=True), text)


def _keys(tpu: Slice, slices: int) -> Iterator[Markup]:
    yield _key(Square(1, 1, 12).rect("krn-chip"), "chip")
    if is_solid(tpu) and not shows_boards(tpu):
        yield tag("span", "wide seams part the hosts")
    else:
        yield _key(Square(1, 1, 12).rect("krn-host"), "host")
    if tpu.chips > 1:
        yield _key(tag("path.krn-link", d="M0 7h14"), "link")
    wrapped = ", ".join(name for name, wrap in zip("xyz", wraparound(tpu), strict=False) if wrap)
    if wrapped:
        yield _key(tag("path.krn-wrap", d="M0 7h14"), f"every row wraps around on {wrapped}")
    else:
        yield tag("span", "no wraparound")
    if slices > 1:
        yield tag("span", "slices share only the network")
