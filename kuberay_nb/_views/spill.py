"""Each Pod's object store, spilling and spill volume, and the run's peak."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from kuberay_nb._core.quantities import format_bytes
from kuberay_nb._core.records import Group, Pod, State
from kuberay_nb._core.wording import duration
from kuberay_nb._doctor.insights import seconds_until_full
from kuberay_nb._sizing.spill import DISK_THRESHOLD
from kuberay_nb._views.markup import (
    Content,
    Markup,
    badge,
    caption,
    clock,
    gauge,
    join,
    missing_notice,
    muted,
    notice,
    table,
    tag,
    unknown,
)
from kuberay_nb._views.pods import nothing, short_name, why_no_reading
from kuberay_nb._views.selection import Selection, units

MAX_ROWS = 12
_SOON_SECONDS = 3600
_COLUMNS = ("Object store", ">Spilled", ">Restored", ">Live", "On disk", ">Full\u00a0in")


def spill_panel(state: State, selection: Selection | None = None) -> Markup:
    selection = selection or Selection()
    notice = missing_notice(state, "spill")
    if not state.spill:
        return notice or caption("No readings yet: they start once Ray is running.")
    pods = selection.pods(state)
    slices = units(state, pods)
    by_slice = len(pods) > MAX_ROWS and (len(slices) > 1 or not selection.terms)
    members = [unit.pods for unit in slices] if by_slice else [[pod] for pod in pods]
    order = list(range(len(members)))
    if len(order) > MAX_ROWS:
        order.sort(key=lambda at: max(_pressure(state, pod) for pod in members[at]), reverse=True)
    rows = [
        _row(state, slices[at].link if by_slice else short_name(state, pods[at].name), members[at])
        for at in selection.cut(order, MAX_ROWS)
    ]
    if not rows:
        return join(notice, nothing("Pods", selection))
    columns = ("Slice" if by_slice else "Pod", *_COLUMNS)
    return join(
        notice,
        tag("div.krn-stale" if notice else "div", table(columns, rows)),
        caption(
            "Totals run from Ray’s start, with the rate under them; live objects are still in use. "
            f"Ray stops spilling at the {float(DISK_THRESHOLD):.0%} mark, except on an emptyDir: "
            "there it spills on until the Pod is evicted.",
            " A slice shows its sums, and its fullest disk." if by_slice else None,
            " The fullest come first; spill() has all." if selection.pages > 1 else None,
        ),
    )


def usage(
    used: int | None, capacity: int | None, *, at_least: bool = False, limit: float | None = None
) -> Content:
    """A gauge where both numbers are known, and otherwise whichever of them is."""
    of = muted(f" of {format_bytes(capacity)}") if capacity else None
    if used is None:
        return unknown(), of
    text = ("at least " if at_least else "") + format_bytes(used)
    if not capacity:
        return text
    shared_unit = " " + format_bytes(capacity).split()[-1]
    return gauge(used / capacity, (text.removesuffix(shared_unit), of), limit=limit)


def _pressure(state: State, pod: Pod) -> tuple[float, int]:
    """How full its volume is, and failing that how much it has spilled."""
    reading = state.spill.get(pod.name)
    if reading is None:
        return -1, -1
    used, capacity = reading.volume_used_bytes or 0, pod.volume_capacity_bytes
    return used / capacity if capacity else 0, reading.spilled_total_bytes or 0


def _row(state: State, name: Markup, pods: Sequence[Pod]) -> Markup:
    only = pods[0].name if len(pods) == 1 else None
    read = [pod for pod in pods if pod.name in state.spill]
    if not read:
        reason = tag("td.krn-muted", why_no_reading(pods[0]), colspan=len(_COLUMNS))
        return tag("tr", tag("td.krn-tight", name), reason, data_spill_pod=only)
    readings = [state.spill[pod.name] for pod in read]
    latest = [history[-1] for pod in read if (history := state.history.get(pod.name))]
    fullest = max(read, key=lambda pod: _pressure(state, pod))
    disk = usage(
        state.spill[fullest.name].volume_used_bytes,
        fullest.volume_capacity_bytes,
        at_least=state.spill[fullest.name].volume_used_is_lower_bound,
        limit=float(DISK_THRESHOLD),
    )
    store = usage(_sum(readings, "store_used_bytes"), _sum(readings, "store_capacity_bytes"))
    spilled = _sum(readings, "spilled_total_bytes")
    unread = caption(f"{len(pods) - len(read)} of {len(pods)} unread") if read != pods else None
    return tag(
        "tr",
        tag("td.krn-tight", name, unread),
        tag("td.krn-tight", store),
        _amount(spilled, _sum(latest, "spill_bytes_per_second")),
        _amount(_sum(readings, "restored_total_bytes"), _sum(latest, "restore_bytes_per_second")),
        _amount(_sum(readings, "spilled_live_bytes")),
        tag("td.krn-tight", disk),
        tag("td.krn-number", _until_full(state, read)),
        data_spill_pod=only,
        data_spilled_bytes=spilled,
    )


def _sum(records: Iterable[object], field: str) -> int | None:
    known = [value for record in records if (value := getattr(record, field)) is not None]
    return round(sum(known)) if known else None


def _amount(size: int | None, rate: int | None = None) -> Markup:
    return tag(
        "td.krn-number",
        unknown() if size is None else format_bytes(size),
        None if rate is None else tag("div.krn-label", f"{format_bytes(rate)}/s"),
    )


def _until_full(state: State, pods: Iterable[Pod]) -> Content:
    forecasts = [
        seconds_until_full(state.history[pod.name], pod.volume_capacity_bytes)
        for pod in pods
        if pod.volume_capacity_bytes and state.history.get(pod.name)
    ]
    soonest = min((seconds for seconds in forecasts if seconds is not None), default=None)
    if soonest is None:
        return tag("span.krn-muted", "–", title="Not growing steadily, or its size is unknown")
    text = duration(soonest) if soonest >= 1 else "now"
    return badge(text, "warn") if soonest < _SOON_SECONDS else text


# The last reading before a volume fills falls a little short of Ray's limit.
_FULL = float(DISK_THRESHOLD) - 0.02


@dataclass(frozen=True, kw_only=True)
class Peak:
    pod: str
    time: float
    used_bytes: int
    is_live_objects_only: bool
    filled_volume: bool
    on_head: bool
    group: Group | None
    store_bytes: int | None


def spill_peak(state: State) -> Peak | None:
    """None if no volume was read, or nothing has spilled."""
    used, name, sample = 0, "", None
    for each, history in state.history.items():
        # A disk that took no spill holds only logs.
        if all(point.spilled_total_bytes == 0 for point in reversed(history)):
            continue
        for point in history:
            if (point.volume_used_bytes or 0) > used:
                used, name, sample = point.volume_used_bytes or 0, each, point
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
