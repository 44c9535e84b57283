"""The usage panel: each Pod's CPU, memory, TPUs and GPUs against its limits."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from kuberay_nb._core.records import Pod, State, UsageReading
from kuberay_nb._core.wording import counted
from kuberay_nb._views import reasons
from kuberay_nb._views.markup import (
    NEAR_LIMIT,
    Content,
    Markup,
    bytes_gauge,
    caption,
    gauge,
    muted,
    unknown,
)
from kuberay_nb._views.panel_table import Columns, readings_table
from kuberay_nb._views.panel_tpu import chip_use, hbm_gauge, mean_use
from kuberay_nb._views.selection import Selection, idle_caption

# Where Ray's memory monitor starts to kill workers, unless it was told otherwise.
_KILL_SHARE = 0.95
_UNREAD = UsageReading(time=0)


def usage_panel(state: State, selection: Selection | None = None) -> Markup:
    """Each Pod's or slice's use. First come those short of memory, then the idlest TPU hosts."""
    selection = selection or Selection()
    if not (state.usage or state.chips):
        nothing = caption("No readings yet: they start once Ray is running.")
        return (idle_caption(state) or nothing) if selection.is_live else Markup()
    tpus: Columns = {
        ">TensorCore": partial(chip_use, "tensorcore_pct"),
        ">Duty\u00a0cycle": partial(chip_use, "duty_cycle_pct"),
        "HBM": hbm_gauge,
    }
    columns: Columns = {
        "CPUs": cpu_gauge,
        "Memory": memory_gauge,
        **(tpus if any(pod.chips for pod in state.pods) else {}),
        **({"GPU": _gpu, "GPU memory": _gpu_memory} if any(p.gpus for p in state.pods) else {}),
    }
    return readings_table(
        "usage",
        state,
        selection,
        columns,
        read={*state.usage, *state.chips},
        pressure=_pressure,
        missing=reasons.of_usage,
        about="Ray’s container against its limits. Memory includes the object store; by default "
        f"Ray kills workers at the {_KILL_SHARE:.0%} mark.",
        about_slices="A slice shows its highest Pod, the mean of its chips and all its HBM.",
    )


def _pressure(state: State, pod: Pod) -> tuple[float, ...]:
    used = state.usage.get(pod.name, _UNREAD).memory_used_bytes or 0
    share = used / pod.memory_limit_bytes if pod.memory_limit_bytes else 0
    use = (mean_use("tensorcore_pct", state, [pod]) or 0) if pod.chips else 100
    # By steps, so that rows do not trade places with every reading.
    return share >= NEAR_LIMIT * _KILL_SHARE, -(use // 20), share, used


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


def _gpu(state: State, pods: Sequence[Pod]) -> Content:
    pod, reading = _highest(state, pods, "gpu_pct")
    if (use := reading.gpu_pct) is None:
        return unknown() if pod.gpus else None
    return gauge(use / 100, (f"{use:.0f}%", muted(f" on {counted(pod.gpus, 'GPU')}")))


def _gpu_memory(state: State, pods: Sequence[Pod]) -> Content:
    pod, reading = _highest(state, pods, "gpu_memory_used_bytes")
    used, capacity = reading.gpu_memory_used_bytes, reading.gpu_memory_total_bytes
    return bytes_gauge(used, capacity) if pod.gpus else None


def _highest(state: State, pods: Sequence[Pod], field: str) -> tuple[Pod, UsageReading]:
    def height(pair: tuple[Pod, UsageReading]) -> float:
        value: float | None = getattr(pair[1], field)
        return -1 if value is None else value

    return max(((pod, state.usage.get(pod.name, _UNREAD)) for pod in pods), key=height)
