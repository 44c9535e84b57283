"""Why a Pod lacks a reading, or a figure of one. Each function gives None if it lacks none."""

from __future__ import annotations

from kuberay_nb._core import labels
from kuberay_nb._core.records import ChipReading, Pod, Sample, State, Topic

_NO_STORE = "Ray has not reported this Pod's object store yet."
_NO_LIVE = (
    "Live spilled bytes, and from them the volume's use, come from the Pod's metrics, which are "
    "read a few Pods at a time and lag the first spill by some seconds."
)
_NO_RESTORED = "This Ray does not report restored bytes."
_NOT_IN_USE = "Duty cycle and memory are reported only while a process uses the chip."
_NOT_REPORTED = "Ray has not reported this reading yet."
_NO_USAGE = "CPU, memory and GPU were not recorded."

_OF_SAMPLE = {
    "store_used_bytes": "The object store was not read.",
    "spilled_total_bytes": "Spilled bytes were not read.",
    "restored_total_bytes": "Restored bytes were not read.",
    "spill_bytes_per_second": "A rate needs totals from before.",
    "restore_bytes_per_second": "A rate needs totals from before.",
    "volume_used_bytes": "The Pod's metrics, which give the volume's use, were not read.",
    "cpus_used": "CPU use was not read.",
    "memory_used_bytes": "Memory use was not read.",
}
_OF_TPU_SAMPLE = {
    "tensorcore_pct": "The chips were not read.",
    "hbm_used_bytes": "The chips' memory was not read, or no process used them.",
}
_OF_GPU_SAMPLE = {"gpu_pct": "GPU use was not read."}


def of_spill(state: State, pod: Pod) -> str | None:
    reading = state.spill.get(pod.name)
    if reading is None:
        return _unread(state, pod, "spill")
    if None in (reading.store_used_bytes, reading.store_capacity_bytes):
        return _NO_STORE
    if None in (reading.spilled_total_bytes, reading.spilled_live_bytes, reading.volume_used_bytes):
        return state.missing.get("spill", _NO_LIVE)
    if pod.volume_claim and pod.volume_capacity_bytes is None:
        return f"The size of the claim {pod.volume_claim} is unknown: that needs get on claims."
    return _NO_RESTORED if reading.restored_total_bytes is None else None


def of_usage(state: State, pod: Pod) -> str | None:
    if reading := state.usage.get(pod.name):
        return reading.missing
    return _NO_USAGE if pod.name in state.spill else _unread(state, pod, "spill")


def of_chip(state: State, pod: Pod, reading: ChipReading | None) -> str | None:
    if reading is None:
        return _unread(state, pod, "tpu")
    names = ["tensorcore_pct", "hbm_bandwidth_pct"]
    if is_used := reading.hbm_total_bytes is not None:
        names += ["duty_cycle_pct", "hbm_used_bytes"]
    lacking = ", ".join(name for name in names if getattr(reading, name) is None)
    reasons = [lacking and f"Its source gave no {lacking}.", "" if is_used else _NOT_IN_USE]
    return " ".join(filter(None, reasons)) or None


def of_sample(pod: Pod | None, sample: Sample) -> str | None:
    """`pod` is None for one that has gone."""
    reasons = _OF_SAMPLE
    if sample.chip_tensorcore_pct or (pod and pod.chips):
        reasons = reasons | _OF_TPU_SAMPLE
    if pod and pod.gpus:
        reasons = reasons | _OF_GPU_SAMPLE
    found = [reason for name, reason in reasons.items() if getattr(sample, name) is None]
    return " ".join(dict.fromkeys(found)) or None


def _unread(state: State, pod: Pod, topic: Topic) -> str:
    if not pod.ready:
        return f"The Pod is {pod.status} and not ready."
    if pod.name not in state.spill and "spill" not in state.missing:
        # Other notes, such as how Ray was scaled down, do not explain a missing reading.
        if pod.note and pod.note.startswith(labels.NO_RAY):
            return pod.note
        return "Ray has not reported this Pod yet."
    return state.missing.get(topic, _NOT_REPORTED)
