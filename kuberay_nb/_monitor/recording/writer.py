"""Appends states to a recording, one transaction to a tick."""

from __future__ import annotations

import contextlib
import sqlite3
from collections.abc import Mapping
from importlib.metadata import version
from itertools import takewhile
from pathlib import Path

import msgspec

from kuberay_nb._core.errors import Conflict, Error
from kuberay_nb._core.records import Event, Sample, State
from kuberay_nb._monitor.history import EARLIER_PODS, peak
from kuberay_nb._monitor.recording import database, tables
from kuberay_nb._monitor.recording.tables import EMPTY, FAN, Table, difference, peaks

HEARTBEAT_SECONDS = 5.0
GAP_SECONDS = 30.0
_READING_SECONDS_PER_POD = 0.06
_LEAST_READING_SECONDS, _MOST_READING_SECONDS = 10.0, 120.0
_SHORT_RUN_SECONDS = 300
# A seek starts at a key frame, and these bound what follows it.
_KEY_FRAMES_WORTH = 8
_TICKS_PER_KEY_FRAME = 2000
_MIN_KEY_BYTES = 4096


def reading_seconds(pods: int, *, age: float) -> float:
    """How often to write readings: less often for a large or long run."""
    least = _LEAST_READING_SECONDS if age > _SHORT_RUN_SECONDS else 0
    return min(max(pods * _READING_SECONDS_PER_POD, least), _MOST_READING_SECONDS)


class Writer:
    """Writes one recording, and locks it until `close`. For one thread at a time."""

    def __init__(self, file: Path, state: State, *, uid: str) -> None:
        self.file = file
        self._open = contextlib.ExitStack()
        self._tables: dict[str, Table] = {}
        self._events: set[Event] = set()
        self._state: State | None = None
        self._readings: State | None = None
        self._started = self._readings_at = self._sampled_since = 0.0
        self._sampled: dict[str, float] = {}
        self._bytes_to_key = self._ticks_to_key = 0
        self._has_failed = False
        try:
            self._lock()
            self._db = db = database.connect(file, "rwc")
            self._open.callback(db.close)
            self._claim(state, uid)
            last = db.execute("SELECT tick, time FROM ticks ORDER BY tick DESC LIMIT 1").fetchone()
            self._tick: int = last[0] if last else 0
            self._time: float = last[1] if last else 0.0
            (self._rounds,) = db.execute("SELECT count(*) FROM samples WHERE level = 0").fetchone()
        except BaseException as error:
            self.close()
            if isinstance(error, sqlite3.Error | OSError):
                raise self._fault(error) from None
            raise

    def close(self) -> None:
        self._open.close()

    def write(self, state: State, now: float, *, last: bool = False) -> Error | None:
        """Add a tick if there is news or one is due.

        After the first tick, a fault that may pass, such as a full disk or a lock, is returned.
        """
        try:
            self._write(state, now, last)
        except sqlite3.IntegrityError:
            raise self._taken() from None
        except (sqlite3.Error, OSError) as error:
            if self._state is None or not isinstance(error, sqlite3.OperationalError):
                raise self._fault(error) from None
            self._has_failed = True
            return self._fault(error)
        return None

    def _write(self, state: State, now: float, last: bool) -> None:
        before = self._state
        resumed = before is None or now - self._time > GAP_SECONDS
        # Ticks stay in order when the clock is set back.
        time = max(now, self._time + 0.001)
        if before is None:
            self._started, self._sampled_since = now, max(self._time, now - GAP_SECONDS)
        interval = reading_seconds(len(state.pods), age=now - self._started)
        readings_due = self._readings is not state and (
            before is None
            or last
            or resumed
            or state.missing != before.missing
            or bool(state.spill) != bool(self._tables["spill"]["key"])
            or abs(now - self._readings_at) >= interval
        )
        new = {
            **self._tables,
            **(tables.object_tables(state) if state is not before else {}),
            **(tables.reading_tables(state) if readings_due else {}),
        }
        changes = _changes(self._tables, new)
        events = [event for event in state.events if event not in self._events]
        samples = self._new_samples(state, resumed) if readings_due else {}
        is_due = resumed or last or self._has_failed or abs(now - self._time) >= HEARTBEAT_SECONDS
        if not (changes or events or samples or is_due):
            return
        is_key = self._bytes_to_key <= 0 or self._ticks_to_key <= 0
        blob = database.packed(_changes({}, new) if is_key else changes)
        tick = self._tick + 1
        with database.transaction(self._db):
            self._db.execute(
                "INSERT INTO ticks (tick, time, after_gap, is_key, changes) VALUES (?, ?, ?, ?, ?)",
                (tick, time, resumed and tick > 1, is_key, blob if is_key or changes else None),
            )
            self._add_events(tick, events)
            if samples:
                self._add_samples(tick, tables.table_of("samples", samples))
        self._tick, self._time, self._state, self._tables = tick, time, state, new
        self._events, self._has_failed = set(state.events), False
        self._rounds += bool(samples)
        if readings_due:
            self._readings = state
            self._sampled = {
                pod: points[-1].time for pod, points in state.history.items() if points
            }
        if samples or "spill" in changes:
            self._readings_at = now
        if is_key:
            self._bytes_to_key = max(len(blob), _MIN_KEY_BYTES) * _KEY_FRAMES_WORTH
            self._ticks_to_key = _TICKS_PER_KEY_FRAME
        else:
            self._bytes_to_key -= len(blob) if changes else 0
            self._ticks_to_key -= 1

    def _new_samples(self, state: State, resumed: bool) -> dict[str, Sample]:
        """For each Pod, the peaks of what was read since its last was written."""
        found = {}
        for pod, history in state.history.items():
            since = self._sampled.get(pod, self._sampled_since)
            new = [*takewhile(lambda point: point.time > since, reversed(history))]  # noqa: B023
            if new and pod != EARLIER_PODS:
                found[pod] = peak(new)
                if self._rounds and (resumed or not self._sampled):
                    found[pod] = msgspec.structs.replace(found[pod], after_gap=True)
        return found

    def _add_events(self, tick: int, events: list[Event]) -> None:
        columns = database.EVENT_COLUMNS
        safe = [msgspec.structs.replace(e, message=tables.masked(e.message)) for e in events]
        self._db.executemany(
            f"INSERT INTO events (tick, {', '.join(columns)}) VALUES (?{', ?' * len(columns)})",
            [(tick, *(getattr(event, name) for name in columns)) for event in safe],
        )

    def _add_samples(self, tick: int, table: Table) -> None:
        level, number = 0, self._rounds
        while True:
            self._db.execute(
                "INSERT INTO samples (level, number, tick, columns) VALUES (?, ?, ?, ?)",
                (level, number, tick, database.packed(table)),
            )
            if (number + 1) % FAN:
                return
            below = self._db.execute(
                "SELECT columns FROM samples WHERE level = ? AND number > ? ORDER BY number",
                (level, number - FAN),
            ).fetchall()
            table = peaks([database.unpacked(blob) for (blob,) in below])
            level, number = level + 1, number // FAN

    def _lock(self) -> None:
        """Take the lock, which is SQLite's on a file of its own and so ends with the process."""
        marker = self.file.with_name(f".{self.file.name}.lock")
        with contextlib.ExitStack() as held:
            lock = held.enter_context(
                contextlib.closing(database.connect(marker, "rwc", timeout=0))
            )
            try:
                lock.execute("PRAGMA journal_mode = OFF")
                lock.execute("BEGIN EXCLUSIVE")
            except sqlite3.Error as error:
                raise self._taken() if database.is_locked(error) else error from None
            self._open.callback(_remove, marker)
            self._open.enter_context(held.pop_all())

    def _claim(self, state: State, uid: str) -> None:
        about = database.read_about(self._db, self.file)
        if about is None:
            raise Conflict(
                f"{self.file} exists and is not a recording, so it was kept. Choose another name."
            )
        if about and about["uid"] != uid:
            earlier = "another cluster named" if about["name"] == state.name else "the cluster"
            raise Conflict(
                f"{self.file} is a recording of {earlier} {about['name']!r} in namespace "
                f"{about['namespace']!r}, so it was kept. Choose another name."
            )
        if not about:
            about = {"uid": uid, "name": state.name, "namespace": state.namespace}
            about |= {"context": state.context, "created_by": f"kuberay-nb {version('kuberay-nb')}"}
            with database.transaction(self._db):
                for statement in database.SCHEMA:
                    self._db.execute(statement)
                self._db.executemany("INSERT INTO about VALUES (?, ?)", about.items())

    def _taken(self) -> Conflict:
        return Conflict(
            f"Another recorder is writing to {self.file}. Stop it, or choose another name."
        )

    def _fault(self, error: BaseException) -> Error:
        if not self.file.parent.is_dir():
            return Error(f"Cannot record to {self.file}: its folder does not exist. Make it first.")
        return Error(
            f"Cannot record to {self.file}: {error}. What it holds is kept. Check that the disk "
            "has room, and that the file and its folder are writable and not locked."
        )


def _changes(old: Mapping[str, Table], new: Mapping[str, Table]) -> dict[str, object]:
    return {
        name: change
        for name, table in new.items()
        if table is not old.get(name) and (change := difference(old.get(name, EMPTY), table))
    }


def _remove(file: Path) -> None:
    with contextlib.suppress(OSError):
        file.unlink()
