"""Read the TOML files beside this one: Google's machines, accelerators, disks and prices."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

import msgspec


@cache
def tables() -> Mapping[str, Mapping[str, Any]]:
    """Every table, each with its `source`. Do not change them."""
    files = sorted(Path(__file__).parent.glob("*.toml"))
    read = (msgspec.toml.decode(f.read_bytes(), type=dict[str, dict[str, Any]]) for f in files)
    return {name: rows for file in read for name, rows in file.items()}


@cache
def table(name: str) -> Mapping[str, Any]:
    """A table's rows, by key."""
    return {key: row for key, row in tables()[name].items() if key != "source"}


def row_for(name: str, machine_type: str) -> Any:
    """The row whose key is the machine type's longest prefix, or None."""
    rows = table(name)
    while machine_type and machine_type not in rows:
        machine_type = machine_type.rpartition("-")[0]
    return rows.get(machine_type)
