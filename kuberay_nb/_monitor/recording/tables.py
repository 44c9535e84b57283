"""A `State` as the tables of a recording: its changes, and history at several resolutions."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import accumulate, pairwise
from typing import Any, TypeVar, overload

import msgspec

from kuberay_nb._core.findings import Finding
from kuberay_nb._core.records import (
    ChipReading,
    Group,
    JobSpan,
    Pod,
    Sample,
    Source,
    SpillReading,
    State,
    UsageReading,
)
from kuberay_nb._core.redaction import masked_text
from kuberay_nb._monitor.history import highest

Table = Mapping[str, list[Any]]
"""Columns of equal length by name. The column `key` names the rows."""

EMPTY: Table = {"key": []}

Record = TypeVar("Record")

COLUMNS = {
    "cluster": "phase",
    "groups": "name replicas hosts chips_per_host tpu_accelerator tpu_topology price_per_chip_hour",
    "pods": "name uid group is_head status ready restarts created slice host node ip message chips "
    "tpu_accelerator tpu_topology volume_capacity_bytes volume_claim simulated note "
    "cpu_limit memory_limit_bytes gpus privileged",
    "jobs": "id command status started ended",
    "findings": "code severity object field message fix",
    "sources": "name time",
    "spill": "time node_id store_used_bytes store_capacity_bytes spilled_total_bytes "
    "restored_total_bytes spilled_live_bytes volume_used_bytes volume_used_is_lower_bound",
    "chips": "time chip tensorcore_pct duty_cycle_pct hbm_bandwidth_pct hbm_used_bytes "
    "hbm_total_bytes source",
    "usage": "time cpus_used cpus_used_is_lower_bound memory_used_bytes gpu_pct "
    "gpu_memory_used_bytes gpu_memory_total_bytes missing",
    "samples": "time after_gap store_used_bytes spilled_total_bytes restored_total_bytes "
    "spill_bytes_per_second restore_bytes_per_second volume_used_bytes volume_used_is_lower_bound "
    "tensorcore_pct chip_tensorcore_pct hbm_used_bytes simulated cpus_used memory_used_bytes "
    "gpu_pct",
}
_PROSE = {"message", "note", "fix", "command"}

masked = lru_cache(maxsize=4096)(masked_text)

FAN = 8


def _rows_of(table: Table) -> Iterator[dict[str, Any]]:
    """A table's rows without the nulls, so that a record's defaults stand for what a file lacks."""
    for values in zip(*table.values(), strict=True):
        yield {name: value for name, value in zip(table, values, strict=True) if value is not None}


def difference(old: Table, new: Table) -> dict[str, Any]:
    """The change that turns `old` into `new`, for `applied`. Empty if they are the same."""
    keys = new["key"]
    change: dict[str, Any] = {} if keys == old["key"] else {"keys": keys}
    old = _aligned(old, keys)
    columns = {
        name: _column_difference(before, values)
        for name, values in new.items()
        if (before := old.get(name) or [None] * len(keys)) != values
    }
    return {**change, "columns": columns} if columns else change


def applied(old: Table, change: Mapping[str, Any]) -> Table:
    table = _aligned(old, change.get("keys", old["key"]))
    for name, edit in change.get("columns", {}).items():
        column = table[name] = list(table.get(name) or [None] * len(table["key"]))
        rows = accumulate(edit["steps"])
        if "add" in edit:
            for row, amount in zip(rows, edit["add"], strict=True):
                column[row] += amount
        else:
            for row, value in zip(rows, edit["set"], strict=True):
                column[row] = value
    return table


def _aligned(table: Table, keys: list[str]) -> dict[str, list[Any]]:
    if keys == table["key"]:
        return dict(table)
    row_of = {key: row for row, key in enumerate(table["key"])}
    rows = [row_of.get(key) for key in keys]
    moved = {
        name: [None if row is None else column[row] for row in rows]
        for name, column in table.items()
    }
    return {**moved, "key": keys}


def _column_difference(old: list[Any], new: list[Any]) -> dict[str, list[Any]]:
    rows = [row for row, value in enumerate(new) if value != old[row]]
    steps = [row - before for before, row in pairwise([0, *rows])]
    if all(type(old[row]) is type(new[row]) is int for row in rows):
        return {"steps": steps, "add": [new[row] - old[row] for row in rows]}
    return {"steps": steps, "set": [new[row] for row in rows]}


def table_of(name: str, records: Mapping[str, object]) -> Table:
    columns = {
        column: _stored(column, [getattr(record, column) for record in records.values()])
        for column in COLUMNS[name].split()
    }
    return {"key": list(records), **columns}


def object_tables(state: State) -> dict[str, Table]:
    return {
        "cluster": table_of("cluster", {state.name: state}),
        "groups": table_of("groups", _numbered(state.groups)),
        "pods": table_of("pods", {pod.name: pod for pod in state.pods}),
        "outdated": {"key": list(state.outdated)},
        "jobs": table_of("jobs", {f"{job.id}/{job.started}": job for job in state.jobs}),
        "findings": table_of("findings", _numbered(state.findings)),
        "missing": {"key": [*state.missing], "reason": [*map(masked, state.missing.values())]},
    }


def reading_tables(state: State) -> dict[str, Table]:
    chips = {f"{pod}/{chip.chip}": chip for pod, host in state.chips.items() for chip in host}
    sources = {
        str(topic): replace(source, name=masked(source.name))
        for topic, source in state.sources.items()
    }
    return {
        "sources": table_of("sources", sources),
        "spill": table_of("spill", state.spill),
        "chips": table_of("chips", chips),
        "usage": table_of("usage", state.usage),
    }


def state_of(tables: Mapping[str, Table], blank: State) -> State:
    def records(name: str, kind: type[Record]) -> dict[Any, Record]:
        table = tables.get(name, EMPTY)
        known = {
            column: table[column] for column in ("key", *COLUMNS[name].split()) if column in table
        }
        return {row["key"]: msgspec.convert(row, kind) for row in _rows_of(known)}

    def of_pods(name: str, kind: type[Record]) -> dict[str, Record]:
        return {pod: reading for pod, reading in records(name, kind).items() if pod in pods}

    pods = records("pods", Pod)
    chips = defaultdict(list)
    for key, reading in records("chips", ChipReading).items():
        chips[key.rpartition("/")[0]].append(reading)
    return replace(
        blank,
        phase=tables["cluster"]["phase"][0],
        groups=tuple(records("groups", Group).values()),
        pods=tuple(pods.values()),
        outdated=tuple(tables.get("outdated", EMPTY)["key"]),
        findings=tuple(records("findings", Finding).values()),
        missing={row["key"]: row["reason"] for row in _rows_of(tables.get("missing", EMPTY))},
        sources=records("sources", Source),
        jobs=tuple(records("jobs", JobSpan).values()),
        spill=of_pods("spill", SpillReading),
        usage=of_pods("usage", UsageReading),
        chips={pod: tuple(host) for pod, host in chips.items() if pod in pods},
    )


def _numbered(records: Iterable[object]) -> dict[str, object]:
    return {str(number): record for number, record in enumerate(records)}


def _stored(column: str, values: list[Any]) -> list[Any]:
    """A column as it is stored: text masked, and numbers rounded to keep the file small."""
    if column in _PROSE:
        return [value and masked(value) for value in values]
    if column.endswith("_pct"):
        return [_tenths(value) for value in values]
    if column.endswith("_per_second"):
        return [value and float(f"{value:.3g}") for value in values]
    return values


def _tenths(value: Any) -> Any:
    if isinstance(value, tuple | list):
        return [_tenths(part) for part in value]
    return value and round(float(value), 1)


def peaks(tables: Sequence[Table]) -> Table:
    """Tables of samples as one, with a row for each Pod that is in any of them."""
    keys = list(dict.fromkeys(key for table in tables for key in table["key"]))
    merged = {"key": keys}
    for name in COLUMNS["samples"].split():
        found = [
            dict(zip(table["key"], table[name], strict=True)) for table in tables if name in table
        ]
        merged[name] = [highest([by_key.get(key) for by_key in found]) for key in keys]
    return merged


def cover(rounds: int, *, detail: int) -> list[tuple[int, int]]:
    """The level and number of rows that span the first `rounds` once, oldest first.

    Each level gives at least `detail` rows before the next, coarser one takes over.
    """
    rows: list[tuple[int, int]] = []
    level, end = 0, rounds
    while end:
        start = 0 if end <= 2 * detail else (end - detail) // FAN * FAN
        rows[:0] = [(level, number) for number in range(start, end)]
        level, end = level + 1, start // FAN
    return rows


class Round:
    """One row of `samples`."""

    def __init__(self, table: Table) -> None:
        self._columns = list(table.items())
        self.rows: dict[str, int] = {pod: row for row, pod in enumerate(table["key"])}
        self._made: dict[str, Sample] = {}

    def sample(self, pod: str) -> Sample:
        if pod not in self._made:
            row = self.rows[pod]
            fields = {name: cells[row] for name, cells in self._columns if cells[row] is not None}
            self._made[pod] = msgspec.convert(fields, Sample)
        return self._made[pod]


class Samples(Sequence[Sample]):
    """One Pod's, made when asked for: a view reads few of a large cluster's."""

    def __init__(self, pod: str, rounds: Sequence[Round]) -> None:
        self._pod = pod
        self._rounds = [round_ for round_ in rounds if pod in round_.rows]

    def __len__(self) -> int:
        return len(self._rounds)

    def __iter__(self) -> Iterator[Sample]:
        return (round_.sample(self._pod) for round_ in self._rounds)

    @overload
    def __getitem__(self, index: int) -> Sample: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[Sample]: ...
    def __getitem__(self, index: int | slice) -> Sample | Sequence[Sample]:
        if isinstance(index, slice):
            return tuple(round_.sample(self._pod) for round_ in self._rounds[index])
        return self._rounds[index].sample(self._pod)


def history_of(rounds: Sequence[Round]) -> Mapping[str, Sequence[Sample]]:
    pods: dict[str, int] = {}
    for round_ in rounds:
        pods.update(round_.rows)
    return {pod: Samples(pod, rounds) for pod in pods}
