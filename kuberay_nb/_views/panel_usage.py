"""The usage panel: each Pod's CPU, memory and GPU against its limits."""

from __future__ import annotations

from collections.abc import Sequence

from kuberay_nb._core.records import Pod, State, UsageReading
from kuberay_nb._core.wording import counted
from kuberay_nb._views import reasons
from kuberay_nb._views.markup import (
    Content,
    Markup,
    bytes_gauge,
    caption,
    gauge,
    join,
    muted,
    table,
    tag,
    unknown,
)
from kuberay_nb._views.selection import Selection, empty_caption, table_rows

_MAX_ROWS = 6
# Where Ray's memory monitor starts to kill workers, unless it was told otherwise.
_KILL_SHARE = 0.95
_UNREAD = UsageReading(time=0)


def usage_panel(state: State, selection: Selection | None = None) -> Markup:
    """A row for each Pod, or for each slice if there are many, with the fullest first."""
    if not state.usage:
        return Markup()
    selection = selection or Selection()
    rows, by_slice = table_rows(state, selection, _MAX_ROWS, lambda pod: _memory_share(state, pod))
    if not rows:
        return empty_caption("Pods", selection)
    has_gpus = any(pod.gpus for _, pods in rows for pod in pods)
    columns = ["Slice" if by_slice else "Pod", "CPUs", "Memory", *["GPU", "GPU memory"] * has_gpus]
    lacks = dict.fromkeys(reasons.of_usage(state, pod) for _, pods in rows for pod in pods)
    return join(
        table(columns, [_row(state, name, pods, has_gpus) for name, pods in rows]),
        caption(
            "Ray’s container against its limits. Memory includes the object store; by default Ray "
            f"kills workers at the {_KILL_SHARE:.0%} mark.",
            " A slice shows its highest Pod." if by_slice else None,
            " The fullest come first; usage() has all." if selection.pages > 1 else None,
        ),
        [caption("Missing: ", reason) for reason in lacks if reason],
    )


def _memory_share(state: State, pod: Pod) -> tuple[float, int]:
    used = state.usage.get(pod.name, _UNREAD).memory_used_bytes or 0
    return used / pod.memory_limit_bytes if pod.memory_limit_bytes else 0, used


def cpu_gauge(state: State, pods: Sequence[Pod]) -> Content:
    pod, reading = _highest(state, pods, "cpus_used")
    of = muted(f" of {pod.cpu_limit:g}") if pod.cpu_limit else None
    if reading.cpus_used is None:
        return unknown(), of
    text = "≥\u00a0" * reading.cpus_used_is_lower_bound + f"{reading.cpus_used:.2f}"
    return gauge(reading.cpus_used / pod.cpu_limit, (text, of)) if pod.cpu_limit else text


def memory_gauge(state: State, pods: Sequence[Pod]) -> Content:
    pod, reading = _highest(state, pods, "memory_used_bytes")
    return bytes_gauge(reading.memory_used_bytes, pod.memory_limit_bytes, limit=_KILL_SHARE)


def _gpu_gauges(state: State, pods: Sequence[Pod]) -> list[Content]:
    pod, busiest = _highest(state, pods, "gpu_pct")
    if not pod.gpus:
        return [None, None]
    use, fullest = busiest.gpu_pct, _highest(state, pods, "gpu_memory_used_bytes")[1]
    on = muted(f" on {counted(pod.gpus, 'GPU')}")
    return [
        unknown() if use is None else gauge(use / 100, (f"{use:.0f}%", on)),
        bytes_gauge(fullest.gpu_memory_used_bytes, fullest.gpu_memory_total_bytes),
    ]


def _row(state: State, name: Markup, pods: Sequence[Pod], has_gpus: bool) -> Markup:
    cells = [name, cpu_gauge(state, pods), memory_gauge(state, pods)]
    if has_gpus:
        cells += _gpu_gauges(state, pods)
    only = pods[0].name if len(pods) == 1 else None
    return tag("tr", [tag("td.krn-tight", cell) for cell in cells], data_usage_pod=only)


def _highest(state: State, pods: Sequence[Pod], field: str) -> tuple[Pod, UsageReading]:
    def height(pair: tuple[Pod, UsageReading]) -> float:
        value: float | None = getattr(pair[1], field)
        return -1 if value is None else value

    return max(((pod, state.usage.get(pod.name, _UNREAD)) for pod in pods), key=height)
