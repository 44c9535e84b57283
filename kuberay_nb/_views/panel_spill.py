"""The spill panel: each Pod's object store, spilling and spill volume."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from kuberay_nb._core.quantities import format_bytes
from kuberay_nb._core.records import Pod, SpillReading, State
from kuberay_nb._core.wording import duration
from kuberay_nb._doctor.insight_rules import seconds_until_full
from kuberay_nb._sizing.spill import DISK_THRESHOLD
from kuberay_nb._views import reasons
from kuberay_nb._views.markup import (
    Content,
    Markup,
    badge,
    bytes_gauge,
    caption,
    join,
    table,
    tag,
    unknown,
)
from kuberay_nb._views.selection import (
    Selection,
    empty_caption,
    idle_caption,
    table_rows,
    why_no_reading,
)

_LIVE_ROWS, _REPORT_ROWS = 9, 12
_SOON_SECONDS = 3600
_COLUMNS = ("Object store", ">Spilled", ">Restored", ">Live", "On disk", ">Full\u00a0in")


def spill_panel(state: State, selection: Selection | None = None) -> Markup:
    """A row for each Pod, or for each slice if there are many, with the fullest first."""
    selection = selection or Selection()
    if not state.spill:
        return idle_caption(state) or caption("No readings yet: they start once Ray is running.")
    size = _LIVE_ROWS if selection.is_live else _REPORT_ROWS
    rows, by_slice = table_rows(state, selection, size, lambda pod: _pressure(state, pod))
    if not rows:
        return empty_caption("Pods", selection)
    columns = ("Slice" if by_slice else "Pod", *_COLUMNS)
    read = [pod for _, pods in rows for pod in pods if pod.name in state.spill]
    lacks = dict.fromkeys(reasons.of_spill(state, pod) for pod in read)
    return join(
        tag(
            "div.krn-stale" if "spill" in state.missing else "div",
            table(columns, (_row(state, *row) for row in rows)),
        ),
        caption(
            "Totals run from Ray’s start, with the rate under them; live objects are still in use. "
            f"Ray stops spilling at the {float(DISK_THRESHOLD):.0%} mark, except on an emptyDir: "
            "there it spills on until the Pod is evicted.",
            " A slice shows its sums, and its fullest disk." if by_slice else None,
            " The fullest come first; spill() has all." if selection.pages > 1 else None,
        ),
        [caption("Missing: ", why) for why in lacks if why and why != state.missing.get("spill")],
    )


def store_gauge(state: State, pods: Sequence[Pod]) -> Content:
    readings = _readings(state, pods)
    return bytes_gauge(_sum(readings, "store_used_bytes"), _sum(readings, "store_capacity_bytes"))


def spilled_total(state: State, pods: Sequence[Pod]) -> Content:
    total = _sum(_readings(state, pods), "spilled_total_bytes")
    return unknown() if total is None else format_bytes(total)


def disk_gauge(state: State, pods: Sequence[Pod]) -> Content:
    """The spill volume of whichever Pod's is the fullest."""
    fullest = max(pods, key=lambda pod: _pressure(state, pod))
    if (reading := state.spill.get(fullest.name)) is None:
        return unknown()
    return bytes_gauge(
        reading.volume_used_bytes,
        fullest.volume_capacity_bytes,
        at_least=reading.volume_used_is_lower_bound,
        limit=float(DISK_THRESHOLD),
    )


def _readings(state: State, pods: Sequence[Pod]) -> list[SpillReading]:
    return [state.spill[pod.name] for pod in pods if pod.name in state.spill]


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
    readings = _readings(state, read)
    latest = [history[-1] for pod in read if (history := state.history.get(pod.name))]
    spilled = _sum(readings, "spilled_total_bytes")
    unread = caption(f"{len(pods) - len(read)} of {len(pods)} unread") if read != pods else None
    return tag(
        "tr",
        tag("td.krn-tight", name, unread),
        tag("td.krn-tight", store_gauge(state, read)),
        _amount(spilled, _sum(latest, "spill_bytes_per_second")),
        _amount(_sum(readings, "restored_total_bytes"), _sum(latest, "restore_bytes_per_second")),
        _amount(_sum(readings, "spilled_live_bytes")),
        tag("td.krn-tight", disk_gauge(state, read)),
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
