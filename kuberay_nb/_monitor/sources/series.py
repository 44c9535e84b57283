"""Turn a source's series into the latest chip readings, or into a cluster's history."""

from __future__ import annotations

import math
import time
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

import msgspec

from kuberay_nb._core.records import ChipReading, Pod, Sample
from kuberay_nb._core.wire import Metadata
from kuberay_nb._kube.client import Client
from kuberay_nb._monitor.sources.interface import POD_MEASURES, Query, Series, TelemetrySource
from kuberay_nb._monitor.store import Store
from kuberay_nb._spec.layout import is_child_name

# Monitoring systems sample about once a minute, however fine a step is asked for.
_SHORTEST_GAP_SECONDS = 150
_GAP_STEPS = 2.5

_Values = Mapping[str, Mapping[int | None, float]]  # by measure, then by chip

_LONGEST_SECONDS = 7 * 24 * 3600
_FINEST_STEP_SECONDS = 5
_MOST_POINTS, _FEWEST_POINTS, _POINTS_IN_ALL = 180, 24, 200_000
_CHIP_HISTORY = ("tensorcore_pct", "hbm_used_bytes")


def by_pod(series: Iterable[Series]) -> dict[str, list[Series]]:
    grouped = defaultdict(list)
    for line in series:
        grouped[line.pod].append(line)
    return dict(grouped)


def latest_chips(series: Iterable[Series], pod: Pod, *, source: str) -> tuple[ChipReading, ...]:
    """A Pod's latest chip readings, less the series that ended well before the others."""
    lasts = [(line, max(points)) for line in series if (points := _finite(line))]
    time = max((point[0] for _, point in lasts), default=0.0)
    values: dict[str, dict[int | None, float]] = defaultdict(dict)
    for line, (at, value) in lasts:
        if line.chip is not None and time - at < _SHORTEST_GAP_SECONDS:
            values[line.measure][line.chip] = value
    on_host = {measure: _on_host(by_chip, pod.chips) for measure, by_chip in values.items()}

    def of(measure: str, chip: int) -> float | None:
        return on_host.get(measure, {}).get(chip)

    return tuple(
        ChipReading(
            time=time,
            chip=chip,
            tensorcore_pct=of("tensorcore_pct", chip),
            duty_cycle_pct=of("duty_cycle_pct", chip),
            hbm_bandwidth_pct=of("hbm_bandwidth_pct", chip),
            hbm_used_bytes=_whole(of("hbm_used_bytes", chip)),
            hbm_total_bytes=_whole(of("hbm_total_bytes", chip)),
            source="simulated" if pod.simulated else source,
        )
        for chip in sorted({chip for by_chip in on_host.values() for chip in by_chip})
    )


def samples(series: Iterable[Series], *, step: float, chips: int, simulated: bool) -> list[Sample]:
    """One Pod's history, oldest first. Points within one step become one, at their peak."""
    times: dict[int, float] = {}
    slots: dict[int, dict[str, dict[int | None, float]]] = defaultdict(lambda: defaultdict(dict))
    for line in series:
        for moment, value in _finite(line):
            slot = int(moment // step)
            times[slot] = max(moment, times.get(slot, moment))
            by_chip = slots[slot][line.measure]
            by_chip[line.chip] = max(value, by_chip.get(line.chip, value))
    history: list[Sample] = []
    for slot in sorted(slots):
        before = history[-1] if history else None
        history.append(_sample(times[slot], slots[slot], before, step, chips, simulated))
    return history


def _sample(
    time: float, values: _Values, before: Sample | None, step: float, chips: int, simulated: bool
) -> Sample:
    def of(measure: str) -> int | None:
        return _whole(values.get(measure, {}).get(None))

    def rate(total: str) -> float | None:
        new, old = of(total), getattr(before, total, None)
        return None if after_gap or new is None or old is None or new < old else (new - old) / since

    since = time - before.time if before else 0.0
    after_gap = since > max(step * _GAP_STEPS, _SHORTEST_GAP_SECONDS)
    loads = _on_host(values.get("tensorcore_pct", {}), chips)
    live = of("spilled_live_bytes")
    return Sample(
        time=time,
        after_gap=after_gap,
        store_used_bytes=of("store_used_bytes"),
        spilled_total_bytes=of("spilled_total_bytes"),
        restored_total_bytes=of("restored_total_bytes"),
        spill_bytes_per_second=rate("spilled_total_bytes"),
        restore_bytes_per_second=rate("restored_total_bytes"),
        volume_used_bytes=live,
        volume_used_is_lower_bound=live is not None,
        tensorcore_pct=sum(loads.values()) / len(loads) if loads else None,
        chip_tensorcore_pct=tuple(map(loads.get, range(chips))) if loads else (),
        hbm_used_bytes=_whole(max(values.get("hbm_used_bytes", {}).values(), default=None)),
        simulated=simulated and bool(loads or values.get("hbm_used_bytes")),
    )


def _on_host(by_chip: Mapping[int | None, float], chips: int) -> dict[int, float]:
    """Runtime series number chips across the slice, so a full set is numbered again in order."""
    numbers = sorted(number for number in by_chip if number is not None)
    if len(numbers) == chips:
        return {chip: by_chip[number] for chip, number in enumerate(numbers)}
    return {number: by_chip[number] for number in numbers if 0 <= number < chips}


def _finite(series: Series) -> list[tuple[float, float]]:
    return [(float(time), float(value)) for time, value in series.points if math.isfinite(value)]


def _whole(value: float | None) -> int | None:
    return None if value is None else int(value)


def history_query(client: Client, store: Store) -> Query:
    """The query for a cluster's history, from its creation so that no namesake is mixed in."""
    pods, end = store.state.pods, time.time()
    created = msgspec.convert(store.resource["metadata"], Metadata).created or 0
    start = min(max(created, end - _LONGEST_SECONDS), end)
    series = len(pods) + sum(pod.chips for pod in pods)
    points = min(max(_POINTS_IN_ALL // max(series, 1), _FEWEST_POINTS), _MOST_POINTS)
    has_chips = any(group.chips_per_host for group in store.state.groups)
    return Query(
        cluster=store.name,
        namespace=store.namespace,
        pods=tuple(pod.name for pod in pods),
        measures=POD_MEASURES + (_CHIP_HISTORY if has_chips else ()),
        start=start,
        end=end,
        step=max(math.ceil((end - start) / points), _FINEST_STEP_SECONDS),
        _client=client,
    )


def read_history(
    source: TelemetrySource, query: Query, store: Store
) -> dict[str, Sequence[Sample]]:
    """Ask a source for the history of the cluster's Pods, past and present."""
    state = store.state
    chips = {pod.name: pod.chips for pod in state.pods}
    most_chips = max((group.chips_per_host for group in state.groups), default=0)
    simulated = any(pod.simulated for pod in state.pods)
    history: dict[str, Sequence[Sample]] = {}
    for name, series in by_pod(source.read(query)).items():
        if name in chips or is_child_name(store.resource, name):
            found = samples(
                series, step=query.step, chips=chips.get(name, most_chips), simulated=simulated
            )
            if kept := [sample for sample in found if query.start <= sample.time <= query.end]:
                history[name] = kept
    return history
