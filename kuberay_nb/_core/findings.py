"""What is wrong, where, and what to change."""

from __future__ import annotations

import dataclasses
from typing import Any, Literal, get_args

Severity = Literal["error", "warning", "note"]
SEVERITIES = get_args(Severity)
"""The worst first."""
FieldPath = tuple[str | int, ...]


@dataclasses.dataclass(frozen=True)
class Edit:
    """Sets one field of a manifest. None removes it."""

    path: FieldPath
    value: Any = dataclasses.field(repr=False)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Finding:
    """One problem with a design or a running cluster.

    `code` is stable across releases. `object` is `Kind/name`, and `field` a path inside it such as
    `spec.workerGroupSpecs[0].numOfHosts` (empty when the finding is about the whole object).
    `file` and `line` are set for what was read from a file. Rendered text has no `line`.
    """

    code: str
    severity: Severity
    object: str
    field: str
    message: str
    fix: str
    file: str | None = None
    line: int | None = None
    _source: Any = dataclasses.field(default=None, repr=False, compare=False)
    _path: FieldPath = dataclasses.field(default=(), repr=False, compare=False)
    _edits: tuple[Edit, ...] = dataclasses.field(default=(), repr=False, compare=False)

    @property
    def fixable(self) -> bool:
        """Whether `repair` can make the change."""
        return bool(self._edits)

    def __str__(self) -> str:
        line = f":{self.line}" if self.line else ""
        place = f"{self.file}{line}: " if self.file else ""
        where = f"{self.object} {self.field}".strip()
        return f"{place}{self.severity} [{self.code}] {where}: {self.message}\n  Fix: {self.fix}"
