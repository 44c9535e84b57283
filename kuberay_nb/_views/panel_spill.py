"""The spill panel: each Pod's object store, spilling and spill volume."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import partial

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
    muted,
    tag,
    unknown,
)
from kuberay_nb._views.panel_table import Columns, readings_table
from kuberay_nb._views.selection import Selection, idle_caption

_SOON_SECONDS = 3600


def spill_panel(state: State, selection: Selection | None = None) -> Markup:
    """Each Pod's or slice's store, totals, rates and volume, with the fullest first."""
    if not state.spill:
        return idle_caption(state) or caption("No readings yet: they start once Ray is running.")
    columns: Columns = {
        "Object store": store_gauge,
        ">Spilled": _spilled,
        ">Restored": partial(_with_rate, "restored_total_bytes", "restore_bytes_per_second"),
        ">Live": partial(total, "spilled_live_bytes"),
        "On disk": disk_gauge,
        ">Full\u00a0in": _until_full,
    }
    body = readings_table(
        "spill",
        state,
        selection or Selection(),
        columns,
        read=state.spill,
        pressure=_pressure,
        missing=reasons.of_spill,
        about="Totals run from Ray’s start, with their rates; live objects are still in "
        f"use. Ray stops spilling at the {float(DISK_THRESHOLD):.0%} mark, except on an emptyDir: "
        "there it spills on until the Pod is evicted.",
        about_slices="A slice shows its sums, and its fullest disk.",
    )
    return tag("div.krn-stale" if "spill" in state.missing else "div", body)


def store_gauge(state: State, pods: Sequence[Pod]) -> Content:
    readings = _readings(state, pods)
    return bytes_gauge(_sum(readings, "store_used_bytes"), _sum(readings, "store_capacity_bytes"))


def total(field: str, state: State, pods: Sequence[Pod]) -> Content:
    """The sum of a field of these Pods' `SpillReading`."""
    size = _sum(_readings(state, pods), field)
    return unknown() if size is None else format_bytes(size)


def disk_gauge(state: State, pods: Sequence[Pod]) -> Content:
    """The spill volume of whichever Pod's is the fullest."""
    fullest = max(pods, key=lambda pod: _pressure(state, pod))
    if (reading := state.spill.get(fullest.name)) is None:
        return unknown()
    if reading.volume_used_is_lower_bound and reading.volume_used_bytes == 0:
        # "At least 0 B" would say nothing.
        return muted("no live objects" if reading.spilled_total_bytes else "nothing spilled")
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


def _sum(records: Iterable[object], field: str) -> int | None:
    known = [value for record in records if (value := getattr(record, field)) is not None]
    return round(sum(known)) if known else None


def _spilled(state: State, pods: Sequence[Pod]) -> Content:
    shown = _with_rate("spilled_total_bytes", "spill_bytes_per_second", state, pods)
    return tag("div", shown, data_spilled_bytes=_sum(_readings(state, pods), "spilled_total_bytes"))


def _with_rate(field: str, rate_field: str, state: State, pods: Sequence[Pod]) -> Content:
    rate = _sum(
        [history[-1] for pod in pods if (history := state.history.get(pod.name))], rate_field
    )
    pace = tag("span.krn-label", f" +{format_bytes(rate)}/s") if rate else None
    return total(field, state, pods), pace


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
