"""A spill plan's picture and arithmetic, the kinds of volume, and a run's measured peak."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from types import MappingProxyType
from typing import NamedTuple

from kuberay_nb._core.quantities import format_bytes
from kuberay_nb._core.records import Group, State
from kuberay_nb._core.wording import counted, duration
from kuberay_nb._hardware.disks import DEFAULT_BOOT_DISK_BYTES, LARGEST_DISK_BYTES, Disk
from kuberay_nb._hardware.prices import money
from kuberay_nb._sizing.spill import (
    BLOCKS_IN_FLIGHT,
    DISK_THRESHOLD,
    LOGS_AND_ENVS_BYTES,
    PATTERNS,
    SpillPlan,
)
from kuberay_nb._views.markup import (
    Content,
    Markup,
    badge,
    caption,
    clock,
    join,
    muted,
    notice,
    stat,
    table,
    tag,
)

_LIMIT = f"{float(DISK_THRESHOLD):.0%}"
_NARROWEST_LABELLED = 0.17
# Drawn to scale, the room for logs would hide everything else on a small volume.
_WIDEST_LOGS = 0.24

KIND_NAMES: Mapping[str, str] = MappingProxyType(
    {"ephemeral": "A new disk", "emptyDir": "The node’s boot disk", "claim": "An existing claim"}
)

# The last reading before a volume fills falls a little short of Ray's limit.
_FULL = float(DISK_THRESHOLD) - 0.02


@dataclass(frozen=True, kw_only=True)
class Peak:
    """The most that any Pod's spill volume held."""

    pod: str
    time: float
    used_bytes: int
    is_live_objects_only: bool
    filled_volume: bool
    on_head: bool
    group: Group | None
    store_bytes: int | None


def spill_design(
    plan: SpillPlan, *, memory_bytes: int | None = None, priced: Disk | None = None
) -> Markup:
    """A plan's totals and cost, a picture of the Pod's memory and volume, and the arithmetic."""
    size = plan.volume.size_bytes or 0
    terms = _terms(plan)
    spare = size - sum(term.size_bytes for term in terms)
    kept_free = _Term(
        "krn-limit", "Kept free", f"Ray stops at {_LIMIT}; rounded up to a GiB", spare
    )
    owner = "the head" if plan.on_head else "each Pod"
    in_all = stat(f"Disk for {counted(plan.pods, 'Pod')}", format_bytes(size * plan.pods))
    return join(
        _advice(plan),
        tag(
            "div.krn-stats",
            stat(f"Volume for {owner}", format_bytes(size), data_volume_bytes=size),
            stat("Of that, for spilling", format_bytes(plan.bytes_per_pod)),
            in_all if plan.pods > 1 else None,
            stat("Added cost", _cost(plan, priced), data_cost=True) if priced else None,
        ),
        tag(
            "div.krn-plan",
            _memory(plan, memory_bytes),
            tag("div.krn-flow", "spills", tag("b", "→"), aria_hidden=True),
            _volume(size, terms),
        ),
        table(("On the volume", "Why", ">Size"), map(_row, [*terms, kept_free])),
    )


def pattern_caption(plan: SpillPlan) -> Markup:
    pattern = PATTERNS[plan.pattern]
    skew = " Rows that share a key end up on one Pod."
    return caption(pattern.summary, skew if pattern.key_copies else None)


def spill_kinds(plan: SpillPlan, *, own: Disk, boot: Disk, chosen: str) -> Markup:
    """A card for each kind of volume, with its speed and cost."""
    total = format_bytes(own.size_bytes * plan.pods)
    cards = {
        "ephemeral": (
            "Made for each Pod, and deleted with it.",
            _facts(plan, own, "Each disk"),
            _too_large(own),
        ),
        "emptyDir": (
            "An emptyDir. A Pod that outgrows it is evicted.",
            _facts(plan, boot, "Boot disk"),
            _too_large(boot) or _needs_larger_boot_disk(boot),
        ),
        "claim": (
            "Storage that you have, such as Filestore.",
            _list(
                ("Space needed", total),
                ("Type", muted("the claim’s")),
                ("Machine", muted("any")),
                ("Writes", muted("not known")),
                ("Time to spill", muted("not known")),
                ("Added cost", "none"),
            ),
            badge("Must be ReadWriteMany", "warn") if plan.pods > 1 else None,
        ),
    }
    return tag(
        "div.krn-kinds",
        (
            tag(
                "div.krn-kind",
                tag("div.krn-kind-name", KIND_NAMES[kind], " (chosen)" if kind == chosen else None),
                tag("div.krn-kind-summary", summary),
                facts,
                warning,
                data_kind=kind,
                data_chosen=kind == chosen,
            )
            for kind, (summary, facts, warning) in cards.items()
        ),
    )


def only_dearer(disk: Disk, usual: Disk) -> Markup | None:
    """A warning if a disk costs more than the default one, and is no faster."""
    if not (disk.bytes_per_second and disk.usd_per_hour and usual.usd_per_hour):
        return None
    is_faster = disk.bytes_per_second > (usual.bytes_per_second or 0)
    if is_faster or disk.usd_per_hour <= usual.usd_per_hour:
        return None
    return notice(
        f"Here {disk.type} costs {disk.usd_per_hour / usual.usd_per_hour - 1:.0%} more than "
        f"{usual.type}, and is no faster. To spill sooner, use more machines or larger ones.",
        tone="warn",
    )


def spill_peak(state: State) -> Peak | None:
    """Find the peak in a state's history. None if no volume was read, or nothing spilled."""
    used, name, sample = 0, "", None
    for pod_name, history in state.history.items():
        # A disk that took no spill holds only logs.
        if all(point.spilled_total_bytes == 0 for point in reversed(history)):
            continue
        for point in history:
            if (point.volume_used_bytes or 0) > used:
                used, name, sample = point.volume_used_bytes or 0, pod_name, point
    if sample is None:
        return None
    # A Pod that has gone is known by its siblings, whose names differ only in their last part.
    stem = name.rpartition("-")[0]
    alike = [pod for pod in state.pods if pod.name == name] or [
        pod for pod in state.pods if pod.name.rpartition("-")[0] == stem
    ]
    pod = alike[0] if alike else None
    reading = state.spill.get(pod.name) if pod else None
    capacity = pod.volume_capacity_bytes if pod else None
    return Peak(
        pod=name,
        time=sample.time,
        used_bytes=used,
        is_live_objects_only=sample.volume_used_is_lower_bound,
        filled_volume=capacity is not None and used >= _FULL * capacity,
        on_head=pod is not None and pod.is_head,
        group=next((group for group in state.groups if pod and group.name == pod.group), None),
        store_bytes=reading.store_capacity_bytes if reading else None,
    )


def peak_notice(peak: Peak) -> Markup:
    doubts = [
        "only the live objects could be counted" if peak.is_live_objects_only else "",
        "the volume filled, so the job may have needed more" if peak.filled_volume else "",
    ]
    doubt = ", and ".join(filter(None, doubts))
    return notice(
        tag("b", f"Measured peak: {'at least ' if doubt else ''}{format_bytes(peak.used_bytes)}"),
        f" on {peak.pod}, at {clock(peak.time, '%b %d %H:%M:%S')}. ",
        f"This is only a lower bound: {doubt}. " if doubt else None,
        f"The plan has {'the head' if peak.on_head else 'every Pod'} hold that, plus margins. ",
        "Set the object store’s size, which was not read. " if peak.store_bytes is None else None,
        "The running cluster is not changed.",
        tone="warn" if doubt else "info",
        data_peak_bytes=peak.used_bytes,
    )


class _Term(NamedTuple):
    css: str
    name: str
    why: str
    size_bytes: int


def _advice(plan: SpillPlan) -> Markup | None:
    if plan.on_head:
        return notice(
            tag("b", "The head gets this volume."),
            " What a driver puts stays on its own Pod.",
            data_on_head=True,
        )
    if plan.pods > 1 and plan.skew_bytes > plan.live_bytes_per_pod:
        return notice(
            "One key takes most of this volume, and more Pods will not shrink it. "
            "Splitting that key would.",
            tone="warn",
        )
    return None


def _terms(plan: SpillPlan) -> list[_Term]:
    pattern, data = PATTERNS[plan.pattern], format_bytes(plan.data_bytes)
    rest = f"{(1 - plan.skew) * 100:g}% of {data}" if plan.skew_bytes else data
    if pattern.copies is None:
        share = f"{BLOCKS_IN_FLIGHT} blocks of {format_bytes(plan.block_bytes)}, at most {data}"
    else:
        share = f"{float(pattern.copies):g} × {rest} ÷ {counted(plan.pods, 'Pod')}"
    key = f"{float(pattern.key_copies):g} × {plan.skew * 100:g}% of {data}, all on one Pod"
    margin = f"{plan.margin_bytes / max(plan.live_bytes_per_pod, 1):.0%} more: "
    is_spread = plan.pods > 1 and pattern.copies
    margin += "Ray spreads objects unevenly" if is_spread else "spill files are deleted late"
    store = "what does not fit in it falls back to disk"
    terms = [
        _Term("krn-spilled", "Live objects", share, plan.live_bytes_per_pod),
        _Term("krn-skew", "Margin", margin, plan.margin_bytes),
        _Term("krn-hot-key", "Commonest key", key, plan.skew_bytes),
        _Term("krn-in-memory", "Object store", store, plan.object_store_bytes),
        _Term("krn-reserve", "Logs, runtime envs", "they share the volume", LOGS_AND_ENVS_BYTES),
    ]
    return [term for term in terms if term.size_bytes]


def _row(term: _Term) -> Markup:
    return tag(
        "tr",
        tag("td.krn-tight", tag(f"span.krn-key.{term.css}"), term.name),
        tag("td.krn-muted", term.why),
        tag("td.krn-number", format_bytes(term.size_bytes)),
    )


def _memory(plan: SpillPlan, memory_bytes: int | None) -> Markup:
    store = plan.object_store_bytes
    # Each part keeps room for its label.
    share = min(max(store / memory_bytes, 0.36), 0.68) if memory_bytes else 0.5
    heap = format_bytes(memory_bytes - store) if memory_bytes else "the rest"
    return _tank(
        "krn-memory",
        _title("Head’s memory" if plan.on_head else "Pod’s memory", memory_bytes),
        _part("krn-heap", 1 - share, "Heap", heap),
        _part("krn-in-memory", share, "Object store", format_bytes(store)),
    )


def _volume(size: int, terms: list[_Term]) -> Markup:
    *spilled, logs = terms
    shares = [term.size_bytes / size for term in spilled]
    logs_share, logs_css = logs.size_bytes / size, logs.css
    if logs_share > _WIDEST_LOGS:
        stretch = 1 + (logs_share - _WIDEST_LOGS) / sum(shares)
        shares = [share * stretch for share in shares]
        logs_share, logs_css = _WIDEST_LOGS, f"{logs.css}.krn-shortened"
    return _tank(
        "krn-volume",
        (_title("Spill volume", size), muted(f"Ray’s {_LIMIT} line")),
        (
            _part(term.css, share, term.name, format_bytes(term.size_bytes))
            for term, share in zip(spilled, shares, strict=True)
        ),
        _part(logs_css, logs_share, "Logs", format_bytes(logs.size_bytes)),
        tag("u.krn-limit", style=f"left:{_LIMIT}"),
    )


def _title(name: str, size_bytes: int | None) -> Markup:
    return tag("span", tag("b", name), " ", muted(format_bytes(size_bytes)) if size_bytes else None)


def _tank(css: str, title: Content, *filling: Content) -> Markup:
    return tag(f"div.{css}", tag("div.krn-tank-label", title), tag("div.krn-tank", filling))


def _part(css: str, share: float, name: str, size: str) -> Markup:
    label = (tag("small", name), size) if share >= _NARROWEST_LABELLED else None
    return tag(f"span.{css}", label, style=f"width:{share:.2%}", title=f"{name}: {size}")


def _facts(plan: SpillPlan, disk: Disk, name: str) -> Markup:
    speed, unknown = disk.bytes_per_second, muted("not known")
    cap = muted(" machine’s limit") if disk.capped_by else None
    sharing = muted(f" for {disk.pods_on_machine} Pods") if disk.pods_on_machine > 1 else None
    spilled = plan.live_bytes_per_pod + plan.skew_bytes
    return _list(
        (name, format_bytes(disk.size_bytes)),
        ("Type", disk.type or unknown),
        ("Machine", (disk.machine, sharing) if disk.machine else unknown),
        ("Writes", (f"{format_bytes(speed)}/s", cap) if speed else unknown),
        ("Time to spill", tag("b", duration(spilled / speed)) if speed else unknown),
        ("Added cost", _cost(plan, disk)),
    )


def _cost(plan: SpillPlan, disk: Disk) -> Content:
    if disk.usd_per_hour is None:
        return muted("no price")
    if disk.usd_per_hour == 0:
        return "none"
    hourly = money(disk.usd_per_hour * plan.pods)
    return tag("b", f"{hourly}/h"), " ", muted("in all")


def _list(*facts: tuple[str, Content]) -> Markup:
    return tag(
        "div.krn-facts", ((tag("div.krn-muted", name), tag("div", value)) for name, value in facts)
    )


def _too_large(disk: Disk) -> Markup | None:
    if disk.type is None or disk.size_bytes <= LARGEST_DISK_BYTES:
        return None
    return badge(f"Over {format_bytes(LARGEST_DISK_BYTES)}: use more Pods", "bad")


def _needs_larger_boot_disk(disk: Disk) -> Markup | None:
    if disk.size_bytes <= DEFAULT_BOOT_DISK_BYTES:
        return None
    return badge(f"The default is {format_bytes(DEFAULT_BOOT_DISK_BYTES)}", "warn")
