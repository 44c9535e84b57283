"""Rules over a running cluster's metrics, and the trends behind them. Unread Pods are skipped."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from itertools import takewhile
from statistics import fmean, median

from kuberay_nb._core.quantities import format_bytes
from kuberay_nb._core.records import Pod, Sample, State
from kuberay_nb._core.wording import counted, duration
from kuberay_nb._doctor.field import Field, Problems
from kuberay_nb._doctor.rule import rule
from kuberay_nb._hardware.prices import money
from kuberay_nb._sizing.spill import DISK_THRESHOLD

_BUSY_PCT = 5
_SHORT_SECONDS = 60
_LONG_SECONDS = 300
# Ray refreshes its figures about every 15 seconds, so a shorter window shows no trend.
_LEAST_SECONDS = 30
# Ray's threshold is a share of the filesystem, and ext4 keeps 2 to 3% of a disk for itself.
_FILESYSTEM_SHARE = 0.97

_WARN_SECONDS = 3600
_ALARM_SECONDS = 600
# Compiling a large program keeps chips idle for minutes.
_IDLE_SECONDS = 600
_REREADS = 2
_LAGGING_SHARE = 0.6
_WORKING_PCT = 20
_SPILLING_BYTES_PER_SECOND = 2**20


@rule(
    "volume-filling",
    "warning",
    "Drop references to objects that are done with, or launch with a larger spill volume.",
)
def volume_filling(state: State) -> Problems:
    """A spill volume is full, or will be within an hour at its present pace."""
    filling = []
    for pod in _read_pods(state):
        left = seconds_until_full(state.history[pod.name], pod.volume_capacity_bytes)
        if left is not None and left <= _WARN_SECONDS:
            filling.append((left, pod))
    if filling:
        left, pod = min(filling, key=lambda case: case[0])
        last = state.history[pod.name][-1]
        is_bound = last.volume_used_is_lower_bound
        at_least, within = ("at least ", "within") if is_bound else ("", "in")
        outlook = f"will be full {within} about {duration(left)}" if left else "is full"
        yield Field.naming("Pod", pod.name).problem(
            f"The spill volume of {pod.name} {outlook}: it holds {at_least}"
            f"{format_bytes(last.volume_used_bytes or 0)} of "
            f"{format_bytes(pod.volume_capacity_bytes or 0)}. Ray then fails tasks, or the Pod is "
            f"evicted.{_others(filling)}",
            severity="error" if left <= _ALARM_SECONDS else None,
        )


@rule(
    "spill-thrashing",
    "warning",
    "Give the group a larger object_store, or work on fewer or smaller objects at a time.",
)
def spill_thrashing(state: State) -> Problems:
    """A Pod keeps reading the same spilled objects back from disk."""
    thrashing = []
    for pod in _read_pods(state):
        samples, store = state.history[pod.name], state.spill[pod.name].store_capacity_bytes
        if store and (samples[-1].restored_total_bytes or 0) >= store:
            speed = _per_second(_recent(samples), "restored_total_bytes")
            if speed > 0 and (rereads := _rereads(samples, store)) >= _REREADS:
                thrashing.append((rereads, speed, pod))
    if thrashing:
        rereads, speed, pod = max(thrashing, key=lambda case: case[0])
        yield Field.naming("Pod", pod.name).problem(
            f"{pod.name} has read its spilled objects back {rereads:.1f} times over, and is "
            f"reading {format_bytes(speed)}/s. What it works on does not fit its object store."
            f"{_others(thrashing)}"
        )


@rule(
    "lagging-host",
    "warning",
    "Compare its logs, spilling and input with its peers'. If the work is even, suspect its node.",
)
def lagging_host(state: State) -> Problems:
    """One host uses its chips far less than the others of its slice."""
    lagging = []
    for hosts in _slices(state):
        loads = {pod: _mean_load(state.history[pod.name]) for pod in hosts}
        known = sorted(((x, pod) for pod, x in loads.items() if x is not None), key=lambda x: x[0])
        if len(known) > 1:
            (load, pod), usual = known[0], median(load for load, _ in known[1:])
            # A host that stands still is as likely to be waiting for the others.
            is_steady = all(map(_any_chip_busy, _recent(state.history[pod.name])))
            if is_steady and usual >= _WORKING_PCT and load < usual * _LAGGING_SHARE:
                lagging.append((load, usual, pod))
    if lagging:
        load, usual, pod = min(lagging, key=lambda case: case[0] / case[1])
        yield Field.naming("Pod", pod.name).problem(
            f"Host {pod.host} of slice {pod.slice} in group {pod.group} ({pod.name}, on node "
            f"{pod.node}) is at {load:.0f}% TensorCore use, and its peers at {usual:.0f}%"
            f"{_label([pod])}. A slice moves at the pace of its slowest host.{_others(lagging)}"
        )


@rule(
    "tpu-idle-while-spilling",
    "warning",
    "Prepare the data on a CPU group before taking the slice, stream it, or enlarge object_store.",
)
def tpu_idle_while_spilling(state: State) -> Problems:
    """A slice's chips have been idle for a minute while data moves to or from disk."""
    idle = [hosts for hosts in _slices(state) if _idle(state, hosts) >= _SHORT_SECONDS]
    if idle and (speed := _disk_traffic(state)) >= _SPILLING_BYTES_PER_SECOND:
        pods = [pod for hosts in idle for pod in hosts]
        yield Field.naming("RayCluster", state.name).problem(
            f"{_chips(pods)} idle{_label(pods)} while Ray moves {format_bytes(speed)}/s to and "
            f"from disk, so they may be waiting for data.{_price(state, pods)}"
        )


@rule(
    "chips-idle",
    "note",
    "Scale the group to zero or delete the cluster, if nothing is about to run.",
)
def chips_idle(state: State) -> Problems:
    """None of a slice's chips has worked for ten minutes."""
    idle_times = [(_idle(state, hosts), hosts) for hosts in _slices(state)]
    idle = [(seconds, hosts) for seconds, hosts in idle_times if seconds >= _IDLE_SECONDS]
    if idle and _disk_traffic(state) < _SPILLING_BYTES_PER_SECOND:
        pods = [pod for _, hosts in idle for pod in hosts]
        groups = ", ".join(dict.fromkeys(pod.group for pod in pods))
        yield Field.naming("RayCluster", state.name).problem(
            f"{_chips(pods)} held by {groups}, and idle for at least "
            f"{duration(min(seconds for seconds, _ in idle))}{_label(pods)}.{_price(state, pods)}"
        )


def is_busy(tensorcore_pct: float) -> bool:
    return tensorcore_pct >= _BUSY_PCT


def seconds_until_full(samples: Sequence[Sample], capacity_bytes: int | None) -> float | None:
    """Estimate when Ray stops spilling to a volume. None if it is not growing, or is unknown."""
    used = samples[-1].volume_used_bytes if samples else None
    if used is None or not capacity_bytes:
        return None
    is_bound = samples[-1].volume_used_is_lower_bound
    room = capacity_bytes * (1 if is_bound else _FILESYSTEM_SHARE) * float(DISK_THRESHOLD) - used
    if room <= 0:
        return 0
    if not used:
        return None
    # The step from a lower bound to an exact reading is not growth.
    newest_first = reversed(_recent(samples, _LONG_SECONDS))
    window = [*takewhile(lambda x: x.volume_used_is_lower_bound == is_bound, newest_first)][::-1]
    window = _recent(window, _LONG_SECONDS)
    if _growth(_recent(window, 2 * _SHORT_SECONDS), "volume_used_bytes") <= 0:
        return None
    # Spilling comes in bursts: the short window sees one begin, and the long one outlasts a lull.
    windows = _recent(window), window
    speed = max(_per_second(span, "volume_used_bytes") for span in windows)
    return room / speed if speed > 0 else None


def _recent(samples: Sequence[Sample], seconds: float = _SHORT_SECONDS) -> list[Sample]:
    """Return the last samples with no gap and no restart of Ray; none if too few to judge by."""
    tail: list[Sample] = []
    for sample in reversed(samples):
        if tail and (tail[0].time - tail[-1].time >= seconds or _breaks(sample, tail[-1])):
            break
        tail.append(sample)
    return tail[::-1] if tail and tail[0].time - tail[-1].time >= _LEAST_SECONDS else []


def _growth(window: Sequence[Sample], measure: str) -> int:
    """Return a measure's last reading less its first."""
    if not window:
        return 0
    first, last = getattr(window[0], measure), getattr(window[-1], measure)
    return 0 if first is None or last is None else int(last - first)


def _per_second(window: Sequence[Sample], measure: str) -> float:
    return _growth(window, measure) / (window[-1].time - window[0].time) if window else 0


def _mean_load(samples: Sequence[Sample]) -> float | None:
    """Return the mean TensorCore use over the last minute."""
    loads = [sample.tensorcore_pct for sample in _recent(samples)]
    known = [load for load in loads if load is not None]
    return fmean(known) if known and len(known) == len(loads) else None


def _idle_seconds(samples: Sequence[Sample]) -> float:
    """Return how long every chip of a Pod has been idle."""
    since = None
    for sample in reversed(samples):
        if sample.tensorcore_pct is None or _any_chip_busy(sample):
            break
        since = sample.time
        if sample.after_gap:
            break
    return 0 if since is None else samples[-1].time - since


def _any_chip_busy(sample: Sample) -> bool:
    loads = sample.chip_tensorcore_pct or (sample.tensorcore_pct,)
    return any(load and is_busy(load) for load in loads)


def _breaks(before: Sample, after: Sample) -> bool:
    return after.after_gap or (after.spilled_total_bytes or 0) < (before.spilled_total_bytes or 0)


def _read_pods(state: State) -> list[Pod]:
    return [pod for pod in state.pods if pod.name in state.spill and state.history.get(pod.name)]


def _slices(state: State) -> list[list[Pod]]:
    """List the slices whose hosts all have readings, since an unread host may be the busy one."""
    slices = defaultdict(list)
    for pod in state.pods:
        if pod.chips:
            slices[pod.group, pod.name if pod.slice is None else pod.slice].append(pod)
    return [
        hosts
        for hosts in slices.values()
        if all(pod.name in state.chips and state.history.get(pod.name) for pod in hosts)
    ]


def _idle(state: State, hosts: Sequence[Pod]) -> float:
    # Work that is bound by memory, such as decoding, hardly shows in TensorCore use.
    duties = (chip.duty_cycle_pct or 0 for pod in hosts for chip in state.chips[pod.name])
    if any(map(is_busy, duties)):
        return 0
    return min(_idle_seconds(state.history[pod.name]) for pod in hosts)


def _rereads(samples: Sequence[Sample], store_bytes: int) -> float:
    """Return how many times over a Pod has read back what it spilled."""
    last, window = samples[-1], _recent(samples, _LONG_SECONDS)
    overall = (last.restored_total_bytes or 0) / max(last.spilled_total_bytes or 0, store_bytes)
    held = window[0].volume_used_bytes
    if held is None:
        return overall
    there = held + _growth(window, "spilled_total_bytes")
    return max(overall, _growth(window, "restored_total_bytes") / max(there, store_bytes))


def _disk_traffic(state: State) -> float:
    histories = (state.history[pod.name] for pod in _read_pods(state))
    windows = [_recent(samples) for samples in histories if samples[-1].spilled_total_bytes]
    totals = ("spilled_total_bytes", "restored_total_bytes")
    return sum(_per_second(window, total) for window in windows for total in totals)


def _price(state: State, pods: Sequence[Pod]) -> str:
    rates = {group.name: group.price_per_chip_hour for group in state.groups}
    costs = [rate * pod.chips for pod in pods if (rate := rates.get(pod.group)) is not None]
    if len(costs) < len(pods):
        return " Their price is not known."
    return f" That is {money(sum(costs))} an hour at list price, before any Spot discount."


def _chips(pods: Sequence[Pod]) -> str:
    chips = sum(pod.chips for pod in pods)
    return f"{counted(chips, 'TPU chip')} {'is' if chips == 1 else 'are'}"


def _label(pods: Sequence[Pod]) -> str:
    return " (simulated)" if any(pod.simulated for pod in pods) else ""


def _others(cases: Sequence[object]) -> str:
    others = counted(len(cases) - 1, "other Pod")
    return f" This Pod is the worst, ahead of {others}." if len(cases) > 1 else ""
