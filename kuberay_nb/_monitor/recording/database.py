"""The SQLite file: its schema, and telling a recording from any other file."""

from __future__ import annotations

import contextlib
import os
import sqlite3
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from kuberay_nb._core.errors import InvalidSpec, shown

FORMAT = 1
APPLICATION_ID = int.from_bytes(b"KRNB", "big")
EVENT_COLUMNS = ("uid", "time", "type", "reason", "kind", "name", "message", "count")

SCHEMA = (
    f"PRAGMA application_id = {APPLICATION_ID}",
    f"PRAGMA user_version = {FORMAT}",
    "CREATE TABLE about (key TEXT PRIMARY KEY, value TEXT NOT NULL)",
    "CREATE TABLE ticks (tick INTEGER PRIMARY KEY, time REAL NOT NULL UNIQUE,"
    " after_gap INTEGER NOT NULL, is_key INTEGER NOT NULL, changes BLOB)",
    "CREATE INDEX key_ticks ON ticks (tick) WHERE is_key",
    "CREATE INDEX gap_ticks ON ticks (tick) WHERE after_gap",
    "CREATE TABLE events (tick INTEGER NOT NULL, uid TEXT NOT NULL, time REAL NOT NULL,"
    " type TEXT, reason TEXT, kind TEXT, name TEXT, message TEXT, count INTEGER)",
    "CREATE INDEX events_by_tick ON events (tick)",
    "CREATE TABLE samples (level INTEGER NOT NULL, number INTEGER NOT NULL,"
    " tick INTEGER NOT NULL, columns BLOB NOT NULL, PRIMARY KEY (level, number))",
    "CREATE INDEX samples_by_tick ON samples (level, tick, number)",
)

_LOCK_SECONDS = 10


def file_path(path: object) -> Path:
    """Check the path of a recording, and return it in full."""
    if not isinstance(path, str | os.PathLike) or not str(path).strip() or "\0" in str(path):
        raise InvalidSpec(f"path must name a file, such as 'run.sqlite', not {shown(path)}.")
    try:
        file = Path(path).expanduser().resolve()
        is_other = file.exists() and not file.is_file()
    except (OSError, RuntimeError) as error:
        raise InvalidSpec(f"Cannot use {path}: {error}. Choose another path.") from None
    if is_other:
        raise InvalidSpec(f"{file} is a folder or a device. Name a file, such as 'run.sqlite'.")
    return file


def connect(file: Path, mode: str, *, timeout: float = _LOCK_SECONDS) -> sqlite3.Connection:
    # A Windows share, file://host/..., is only accepted with an empty authority.
    uri = file.as_uri().removeprefix("file:")
    uri = f"file:{uri}" if uri.startswith("///") else f"file://{uri}"
    return sqlite3.connect(
        f"{uri}?mode={mode}",
        timeout=timeout,
        uri=True,
        isolation_level=None,
        check_same_thread=False,
    )


@contextlib.contextmanager
def transaction(db: sqlite3.Connection) -> Iterator[None]:
    db.execute("BEGIN IMMEDIATE")
    try:
        yield
        db.execute("COMMIT")
    except BaseException:
        with contextlib.suppress(sqlite3.Error):
            db.rollback()
        raise


def is_locked(error: Exception) -> bool:
    return isinstance(error, sqlite3.OperationalError) and "locked" in str(error)


def read_about(db: sqlite3.Connection, file: Path) -> dict[str, str] | None:
    """Which cluster the file is of: empty for an empty file, and None for someone else's."""
    try:
        (application,) = db.execute("PRAGMA application_id").fetchone()
    except sqlite3.DatabaseError as error:
        if "not a database" in str(error):
            return None
        raise
    if application != APPLICATION_ID:
        return None if file.stat().st_size else {}
    (version,) = db.execute("PRAGMA user_version").fetchone()
    if version > FORMAT:
        raise InvalidSpec(
            f"{file} is a recording in format {version}, and this kuberay-nb knows formats up to "
            f"{FORMAT}. Upgrade kuberay-nb to use it."
        )
    return dict(db.execute("SELECT key, value FROM about").fetchall())


def packed(value: object) -> bytes:
    return zlib.compress(msgspec.json.encode(value))


def unpacked(blob: bytes) -> Any:
    return msgspec.json.decode(zlib.decompress(blob))
