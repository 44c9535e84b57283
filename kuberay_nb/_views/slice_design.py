"""A slice in figures: what it holds, what it costs and where it can run."""

from __future__ import annotations

from kuberay_nb._core.quantities import format_bytes
from kuberay_nb._core.wording import counted
from kuberay_nb._hardware.prices import Prices, money
from kuberay_nb._hardware.slices import Slice
from kuberay_nb._hardware.tpus import GENERATIONS, MACHINES
from kuberay_nb._views.markup import Content, Markup, badge, muted, notice, stat, tag


def slice_facts(tpu: Slice, slices: int, prices: Prices) -> Markup:
    """Totals are for all the slices."""
    family, machine = GENERATIONS[tpu.generation], MACHINES[tpu.machine_type]
    chips, hbm = tpu.chips * slices, tpu.hbm_bytes_per_chip
    stats = tag(
        "div.krn-stats.krn-slice-stats",
        stat("Chips", f"{chips:,}", f"{slices:,} × " * (slices > 1) + tpu.accelerator_type),
        stat(
            "Hosts", f"{tpu.hosts * slices:,}", f"{counted(tpu.chips_per_host, 'chip')}, 1 Pod each"
        ),
        stat("HBM", format_bytes(hbm * chips), f"{format_bytes(hbm)} a chip"),
        stat("Peak bf16", _flops(family.bf16_flops * chips), f"{_flops(family.bf16_flops)} a chip"),
        _price(tpu, slices, prices),
    )
    host = f" · {machine.vcpus} vCPUs and {format_bytes(machine.memory_bytes)} a host"
    details = tag(
        "div.krn-details",
        _detail("Machine type", machine.name, muted(host)),
        _detail("Zones", tag("span.krn-zones", (tag("span", zone) for zone in family.zones))),
        _detail("Price", muted(prices.source)),
    )
    unconfirmed = notice("GKE does not document this shape, though it obeys the rule.", tone="warn")
    return tag("div", None if tpu.confirmed else unconfirmed, stats, details, data_slice=str(tpu))


def nodes_verdict(tpu: Slice, slices: int, available: int) -> Markup:
    """`available` counts the whole slices of this kind that the cluster has nodes for."""
    if available >= slices:
        return badge(f"has nodes for {counted(available, 'slice')} of {tpu}", "good")
    hint = muted(" The rest stay Pending" if available else " Its Pods stay Pending")
    shortfall = (
        badge(f"has nodes for only {available:,} of {slices:,} slices", "warn")
        if available
        else badge(f"has no nodes for {tpu}", "idle")
    )
    return tag("span", shortfall, hint, muted(" until nodes are added."))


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
