"""Reads the state of any moment from a recording, as far as it went when it was opened."""

from __future__ import annotations

import contextlib
import shutil
import sqlite3
import tempfile
import threading
import weakref
import zlib
from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, get_args

import msgspec

from kuberay_nb._core.errors import InvalidSpec, NotFound
from kuberay_nb._core.records import Event, Sample, State, Topic
from kuberay_nb._monitor.recording import database, tables
from kuberay_nb._monitor.recording.tables import EMPTY, Table, applied

ENDED = ("deleted", "suspended", "queued")

_EVENTS_IN_VIEW = 2000
_DETAIL = 32
# Samples to a level, over all Pods.
_VIEW_SAMPLES = 1500
_TABLE_SAMPLES = 100_000
_NOT_RECORDED = "Nothing was recorded at this time. Pods and events are from before the gap."


class Reader:
    """Reads one recording. Safe to share between threads."""

    def __init__(self, file: Path) -> None:
        self.file = file
        self._lock = threading.RLock()
        self._open = contextlib.ExitStack()
        weakref.finalize(self, self._open.close)
        self._rounds: dict[tuple[int, int], tables.Round] = {}
        self._last: tuple[int, Mapping[str, Table]] = 0, {}
        if not file.exists():
            raise NotFound(f"There is no file {file}. Make one with cluster.record(path).")
        with self._reading():
            about = self._connect()
            if about is None:
                raise InvalidSpec(
                    f"{file} is not a recording. Make one with cluster.record(path) or "
                    "`kuberay-nb record`."
                )
            times = self._rows("SELECT time FROM ticks ORDER BY time") if about else []
            if not times:
                raise InvalidSpec(f"{file} is empty: nothing has been recorded to it yet.")
            self.times: Sequence[float] = [time for (time,) in times]
            resumed = self._rows("SELECT tick FROM ticks WHERE after_gap AND tick <= ?", len(times))
            self._gap_ends = {tick for (tick,) in resumed}
            self.gaps = [(self.times[t - 2], self.times[t - 1]) for t in sorted(self._gap_ends)]
            self.blank = State(
                name=about["name"], namespace=about["namespace"], context=about["context"], time=0
            )

    def state_at(self, time: float, *, whole: bool = False) -> State:
        """The state at a time. `whole` gives every event and a finer history, more slowly."""
        tick = max(bisect_right(self.times, time), 1)
        with self._reading():
            state = tables.state_of(self._tables(tick), self.blank)
            budget = _TABLE_SAMPLES if whole else _VIEW_SAMPLES
            detail = max(_DETAIL, budget // max(len(state.pods), state.wanted_pods, 8))
            events = self._events(tick, -1 if whole else _EVENTS_IN_VIEW)
            state = replace(state, time=time, events=events, history=self._history(tick, detail))
        if tick + 1 in self._gap_ends and time > self.times[tick - 1]:
            missing = dict.fromkeys(get_args(Topic), _NOT_RECORDED)
            unread = replace(state, spill={}, chips={}, usage={}, sources={})
            return replace(unread, findings=(), missing=missing)
        return state

    def last_run(self, time: float) -> float | None:
        """When the cluster last had readings and had not ended, or failing that had any Pod."""
        end, with_pods = bisect_right(self.times, time), 0
        with self._reading():
            keys = "SELECT tick FROM ticks WHERE is_key AND tick <= ? ORDER BY tick DESC"
            changed = "SELECT tick FROM ticks WHERE tick BETWEEN ? AND ? AND changes NOTNULL"
            # Changes apply only forwards, so the search goes back a key frame at a time.
            for (first,) in self._rows(keys, end):
                with_readings = 0
                for (tick,) in self._rows(f"{changed} ORDER BY tick", first, end):
                    found = self._tables(tick)
                    if (
                        found["cluster"]["phase"][0] not in ENDED
                        and found.get("pods", EMPTY)["key"]
                    ):
                        with_pods = max(with_pods, tick)
                        with_readings = tick if found.get("spill", EMPTY)["key"] else with_readings
                if with_readings:
                    return self.times[with_readings - 1]
                end = first - 1
        return self.times[with_pods - 1] if with_pods else None

    def _tables(self, tick: int) -> Mapping[str, Table]:
        [(first,)] = self._rows(
            "SELECT tick FROM ticks INDEXED BY key_ticks WHERE is_key AND tick <= ? "
            "ORDER BY tick DESC LIMIT 1",
            tick,
        )
        found: dict[str, Table] = {}
        if first <= self._last[0] <= tick:
            first, found = self._last[0] + 1, dict(self._last[1])
        for (blob,) in self._rows(
            "SELECT changes FROM ticks WHERE tick BETWEEN ? AND ? AND changes NOTNULL "
            "ORDER BY tick",
            first,
            tick,
        ):
            for name, change in database.unpacked(blob).items():
                found[name] = applied(found.get(name, EMPTY), change)
        self._last = tick, found
        return found

    def _events(self, tick: int, limit: int) -> tuple[Event, ...]:
        columns = database.EVENT_COLUMNS
        rows = self._rows(
            f"SELECT {', '.join(columns)} FROM events WHERE tick <= ? "
            "ORDER BY tick DESC, rowid DESC LIMIT ?",
            tick,
            limit,
        )
        latest = {row[0]: row for row in reversed(rows)}.values()
        events = (msgspec.convert(dict(zip(columns, row, strict=True)), Event) for row in latest)
        return tuple(sorted(events, key=lambda event: event.time))

    def _history(self, tick: int, detail: int) -> Mapping[str, Sequence[Sample]]:
        last = self._rows(
            "SELECT number FROM samples WHERE level = 0 AND tick <= ? ORDER BY tick DESC LIMIT 1",
            tick,
        )
        places = tables.cover(last[0][0] + 1 if last else 0, detail=detail)
        self._rounds = {place: self._rounds.get(place) or self._round(*place) for place in places}
        return tables.history_of(list(self._rounds.values()))

    def _round(self, level: int, number: int) -> tables.Round:
        query = "SELECT columns FROM samples WHERE level = ? AND number = ?"
        [(blob,)] = self._rows(query, level, number)
        return tables.Round(database.unpacked(blob))

    def _connect(self) -> dict[str, str] | None:
        """Open the file, or a copy if a tick must be rolled back and we may not write."""
        for mode in ("ro", "rw"):
            try:
                return self._use(self.file, mode)
            except sqlite3.OperationalError as error:
                self._open.close()
                if database.is_locked(error) or not Path(f"{self.file}-journal").exists():
                    raise
        copy = Path(self._open.enter_context(tempfile.TemporaryDirectory()), "recording")
        for suffix in ("-journal", ""):
            shutil.copyfile(f"{self.file}{suffix}", f"{copy}{suffix}")
        return self._use(copy, "rw")

    def _use(self, file: Path, mode: str) -> dict[str, str] | None:
        self._db = self._open.enter_context(contextlib.closing(database.connect(file, mode)))
        return database.read_about(self._db, self.file)

    def _rows(self, query: str, *values: object) -> list[Any]:
        try:
            return self._db.execute(query, values).fetchall()
        except sqlite3.OperationalError as error:
            if "readonly" not in str(error):
                raise
        # The recorder was killed in the middle of a tick since the file was opened.
        self._open.close()
        self._connect()
        return self._db.execute(query, values).fetchall()

    @contextlib.contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            with self._lock:
                yield
        except InvalidSpec:
            raise
        except (sqlite3.Error, OSError, zlib.error, ValueError, LookupError, TypeError) as error:
            raise InvalidSpec(
                f"Cannot read the recording {self.file}: {error}. Check that you may read it, and "
                "if it is a copy, that it was copied whole and while nothing recorded to it."
            ) from None
