"""Pods' readings over time, in bounded memory. Each function returns a new history."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import chain, groupby, zip_longest
from typing import Any, overload

from msgspec import Struct, structs

from kuberay_nb._core.records import ChipReading, Sample, SpillReading, UsageReading

# Ray's default. It is assumed only for a first jump, which has no earlier one to be timed from.
REFRESH_SECONDS = 15.0
# Long enough that seeing a jump one poll late hardly matters.
WINDOW_SECONDS = 30.0
_OVERDUE_REFRESHES = 1.5

DENSE_SECONDS = 600
DENSE_STEP_SECONDS = 10
_POINTS_PER_DOUBLING_OF_AGE = 16

MAX_SAMPLES = 280

# Pods that have gone share these points, but for the last few, which explain evictions.
DEPARTED_SAMPLES = 32_768
_UNTHINNED_PODS = 16
MAX_DEPARTED_PODS = 4096
EARLIER_PODS = "(earlier Pods)"
"""Stands for the Pods that left before those: their totals added up, and their peaks."""

# The newest points are kept as they were read, and are thinned a batch at a time.
_RECENT, _BATCH = 60, 40
_MAX_OLDER = MAX_SAMPLES - _RECENT - _BATCH

# Polling slows with the cluster's size, so a gap is judged against the step before it.
_GAP_STEPS, _SHORTEST_GAP_SECONDS, _UNKNOWN_STEP_SECONDS = 3, 15.0, 30.0

_BY_CHIP = (tuple, list)  # in memory, and as a recording has them

History = Mapping[str, Sequence[Sample]]


class Meter(Struct, frozen=True, gc=False):
    """The rate of a total that Ray updates in jumps. It shows each byte once, so rates add up."""

    total: int
    per_second: float | None
    unknown_until: float = 0.0
    usual: float = 0.0
    """The rate for as long as any bytes are `unshown`."""
    unshown: float = 0.0
    jumps: tuple[tuple[float, int], ...] = ()
    """Time and total, over the last window of steady growth."""


def _metered(meter: Meter | None, total: int | None, time: float, step: float) -> Meter | None:
    """The meter after a reading that came `step` seconds after the one before."""
    if total is None:
        return None
    longest = REFRESH_SECONDS * _OVERDUE_REFRESHES
    if meter is None or total < meter.total:
        return Meter(total, None, unknown_until=time + longest if total else time)
    if total == meter.total and (meter.per_second == 0 or time <= meter.unknown_until):
        return meter
    usual, unshown, jumps = meter.usual, meter.unshown + total - meter.total, meter.jumps
    if total > meter.total:
        if not jumps or time - jumps[-1][0] > longest + step:
            usual, jumps = unshown / max(REFRESH_SECONDS, step), ()
        else:
            while len(jumps) > 1 and time - jumps[1][0] >= WINDOW_SECONDS:
                jumps = jumps[1:]
            since, before = jumps[0]
            usual = max((total - before) / (time - since), unshown / (WINDOW_SECONDS + step))
        jumps = (*jumps, (time, total))
    shown = min(usual * step, unshown)
    return Meter(total, shown / step, usual=usual, unshown=unshown - shown, jumps=jumps)


def _downsampled(samples: Sequence[Sample], *, now: float, limit: int) -> tuple[Sample, ...]:
    """Merge older samples into their peaks, down to `limit`. The first stays as it is."""
    density: float = _POINTS_PER_DOUBLING_OF_AGE
    while True:
        groups = groupby(samples[1:], lambda sample: _bucket(sample.time, now, density))  # noqa: B023
        samples = (*samples[:1], *[peak(list(group)) for _, group in groups])
        if len(samples) <= limit:
            return samples
        density *= 0.75


def _bucket(time: float, now: float, density: float) -> tuple[int, float]:
    """Widths double and are aligned, so each bucket later falls wholly into a wider one."""
    age = now - time
    if age <= DENSE_SECONDS:
        return 0, time // DENSE_STEP_SECONDS
    doublings = math.frexp(age / density / DENSE_STEP_SECONDS)[1] - 1
    return doublings, time // math.ldexp(DENSE_STEP_SECONDS, doublings)


def peak(group: Sequence[Sample]) -> Sample:
    """One point for several, with the highest of each value."""
    if len(group) == 1:
        return group[0]
    columns = zip(*map(structs.astuple, group), strict=True)
    fields = dict(zip(Sample.__struct_fields__, map(highest, columns), strict=True))
    fullest = max(group, key=lambda sample: sample.volume_used_bytes or 0)
    fields["volume_used_is_lower_bound"] = fullest.volume_used_is_lower_bound
    return Sample(**fields)


def highest(values: Sequence[Any]) -> Any:
    """The highest of those that are known. Readings by chip are compared chip by chip."""
    top = None
    for value in values:
        if top is None:
            top = value
        elif type(value) in _BY_CHIP:
            return tuple(map(highest, zip_longest(*filter(None, values))))
        elif value is not None and value > top:
            top = value
    return top


class _Pace(Struct, frozen=True, gc=False):
    """What the next point's gap and rates are judged by."""

    step: float = _UNKNOWN_STEP_SECONDS
    node_id: str | None = None
    spilled: Meter | None = None
    restored: Meter | None = None


_AFRESH = _Pace()
_NO_USAGE = UsageReading(time=0)


class _Series(Sequence[Sample]):
    """Immutable, and in two parts so that appending copies only the short one."""

    __slots__ = ("older", "pace", "recent")

    def __init__(self, older: tuple[Sample, ...], recent: tuple[Sample, ...], pace: _Pace) -> None:
        if len(recent) > _RECENT + _BATCH:
            older = _downsampled(older + recent[:-_RECENT], now=recent[-1].time, limit=_MAX_OLDER)
            recent = recent[-_RECENT:]
        self.older, self.recent, self.pace = older, recent, pace

    def __len__(self) -> int:
        return len(self.older) + len(self.recent)

    @overload
    def __getitem__(self, index: int) -> Sample: ...
    @overload
    def __getitem__(self, index: slice) -> tuple[Sample, ...]: ...
    def __getitem__(self, index: int | slice) -> Sample | tuple[Sample, ...]:
        if isinstance(index, slice):
            return (self.older + self.recent)[index]
        older, recent = self.older, self.recent
        if index < 0:
            return recent[index] if -index <= len(recent) else older[index + len(recent)]
        return older[index] if index < len(older) else recent[index - len(older)]

    def __iter__(self) -> Iterator[Sample]:
        return chain(self.older, self.recent)

    def __reversed__(self) -> Iterator[Sample]:
        return chain(reversed(self.recent), reversed(self.older))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and tuple(self) == tuple(other)

    def __repr__(self) -> str:
        return repr(tuple(self))


def with_readings(
    by_pod: History,
    spill: Mapping[str, SpillReading],
    chips: Mapping[str, Sequence[ChipReading]],
    usage: Mapping[str, UsageReading] | None = None,
) -> History:
    """The history after one round of readings. A long pause is marked as a gap."""
    if not spill and not chips:
        return by_pod
    longer, usage = dict(by_pod), usage or {}
    for name in {**spill, **chips}:
        own, host = spill.get(name), chips.get(name, ())
        if own or host:
            longer[name] = extended(by_pod.get(name, ()), own, host, usage.get(name, _NO_USAGE))
    return longer


def extended(
    samples: Sequence[Sample],
    spill: SpillReading | None,
    chips: Sequence[ChipReading] = (),
    usage: UsageReading = _NO_USAGE,
) -> Sequence[Sample]:
    """One Pod's history with one more point, unless that is no later than its last."""
    series = samples if type(samples) is _Series else _Series((), tuple(samples), _AFRESH)
    spill = spill or SpillReading(time=chips[0].time, node_id="")
    time, pace = spill.time, series.pace
    step = time - series.recent[-1].time if series.recent else None
    if step is not None and step <= 0:
        return samples
    after_gap = step is not None and _is_gap(step, pace.step)
    if step is None or after_gap:
        step, pace = _UNKNOWN_STEP_SECONDS, _AFRESH
    elif spill.node_id != pace.node_id:
        pace = _AFRESH
    spilled = _metered(pace.spilled, spill.spilled_total_bytes, time, step)
    restored = _metered(pace.restored, spill.restored_total_bytes, time, step)
    by_chip = _by_chip(chips)
    loads = [load for load in by_chip if load is not None]
    sample = Sample(
        time=time,
        after_gap=after_gap,
        store_used_bytes=spill.store_used_bytes,
        spilled_total_bytes=spill.spilled_total_bytes,
        restored_total_bytes=spill.restored_total_bytes,
        spill_bytes_per_second=spilled.per_second if spilled else None,
        restore_bytes_per_second=restored.per_second if restored else None,
        volume_used_bytes=spill.volume_used_bytes,
        volume_used_is_lower_bound=spill.volume_used_is_lower_bound,
        tensorcore_pct=sum(loads) / len(loads) if loads else None,
        chip_tensorcore_pct=by_chip,
        hbm_used_bytes=highest([chip.hbm_used_bytes for chip in chips]),
        simulated="simulated" in [chip.source for chip in chips],
        cpus_used=usage.cpus_used,
        memory_used_bytes=usage.memory_used_bytes,
        gpu_pct=usage.gpu_pct,
    )
    pace = _Pace(step, spill.node_id, spilled, restored)
    return _Series(series.older, (*series.recent, sample), pace)


def backfilled(by_pod: History, earlier: History) -> History:
    """With those of the `earlier` points in front that are older than what each Pod has."""
    longer = dict(by_pod)
    summed_until = by_pod[EARLIER_PODS][-1].time if EARLIER_PODS in by_pod else -math.inf
    for name, points in earlier.items():
        own = by_pod.get(name, ())
        if not own and points and points[-1].time <= summed_until:
            continue
        front = [point for point in points if not own or point.time < own[0].time]
        if not front:
            continue
        later = list(own)
        step = front[-1].time - front[-2].time if len(front) > 1 else _UNKNOWN_STEP_SECONDS
        if later and _is_gap(later[0].time - front[-1].time, step):
            later[0] = structs.replace(later[0], after_gap=True)
        pace = own.pace if isinstance(own, _Series) else _Pace(step)
        longer[name] = _Series((), (*front, *later), pace)
    return longer


def compacted(by_pod: History, present: Collection[str]) -> History:
    """The history with the Pods that have gone within their bounds, totals and peaks intact."""
    gone = [name for name in by_pod if name not in present and name != EARLIER_PODS]
    if len(gone) * MAX_SAMPLES <= DEPARTED_SAMPLES:
        return by_pod
    gone.sort(key=lambda name: by_pod[name][-1].time)
    shorter = dict(by_pod)
    for name in gone[:-MAX_DEPARTED_PODS]:
        shorter[EARLIER_PODS] = _with_pod(shorter.get(EARLIER_PODS, ()), shorter.pop(name))
    gone = gone[-MAX_DEPARTED_PODS:]
    for name in gone[:-_UNTHINNED_PODS]:
        shorter[name] = _thinned(by_pod[name], DEPARTED_SAMPLES // len(gone))
    return shorter


def _with_pod(earlier: Sequence[Sample], samples: Sequence[Sample]) -> Sequence[Sample]:
    """The history of `EARLIER_PODS` with a point for one more."""
    point = peak(tuple(samples))
    for last in earlier[-1:]:
        totals = {
            name: before + (getattr(point, name) or 0)
            for name in ("spilled_total_bytes", "restored_total_bytes")
            if (before := getattr(last, name)) is not None
        }
        point = structs.replace(point, time=max(point.time, last.time), **totals)
    return _thinned((*earlier, point), MAX_SAMPLES)


def _thinned(samples: Sequence[Sample], limit: int) -> Sequence[Sample]:
    """At most `limit` peaks, over aligned spans so that Pods that ran together share times."""
    if len(samples) <= limit:
        return samples
    width = math.ldexp(1, math.frexp((samples[-1].time - samples[0].time) / (limit - 2))[1])
    groups = groupby(samples[1:], lambda sample: sample.time // width)
    return (samples[0], *[peak(list(group)) for _, group in groups])


def _is_gap(step: float, step_before: float) -> bool:
    return step > _SHORTEST_GAP_SECONDS and step > _GAP_STEPS * step_before


def _by_chip(chips: Sequence[ChipReading]) -> tuple[float | None, ...]:
    loads = {chip.chip: chip.tensorcore_pct for chip in chips}
    return tuple(map(loads.get, range(max(loads) + 1))) if loads else ()
