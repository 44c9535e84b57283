"""Read a manifest through `Field`, which knows its own path and never raises."""

from __future__ import annotations

import json
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

from kuberay_nb._core.findings import Edit, FieldPath, Severity
from kuberay_nb._core.manifest import dig
from kuberay_nb._core.quantities import format_bytes, quantity_or_none
from kuberay_nb._spec.runtime_env import yaml_mapping

_UNCHANGED: Any = object()


@dataclass(eq=False, slots=True)  # not frozen, which is slow to make, and a check makes thousands
class Field:
    """A value and its path in a manifest. It is false if absent, and a wrong type reads so too."""

    value: Any
    path: FieldPath
    root: Mapping[str, Any]

    @classmethod
    def of(cls, resource: Mapping[str, Any]) -> Field:
        return cls(resource, (), resource)

    @classmethod
    def naming(cls, kind: str, name: str) -> Field:
        """An object of which only the name is known, for a finding to point at."""
        return cls.of({"kind": kind, "metadata": {"name": name}})

    def __getitem__(self, steps: str | int | FieldPath) -> Field:
        steps = steps if isinstance(steps, tuple) else (steps,)
        return Field(dig(self.value, *steps), (*self.path, *steps), self.root)

    def __bool__(self) -> bool:
        return self.value is not None

    __iter__ = None  # or Python would loop over `__getitem__` for ever

    @property
    def key(self) -> str:
        return str(self.path[-1])

    @property
    def top(self) -> Field:
        return Field.of(self.root)

    @property
    def parent(self) -> Field:
        return self.top[self.path[:-1]]

    @property
    def text(self) -> str:
        return self.value if isinstance(self.value, str) else ""

    @property
    def integer(self) -> int | None:
        return self.value if type(self.value) is int else None

    @property
    def is_true(self) -> bool:
        return self.value is True

    @property
    def quantity(self) -> Fraction | None:
        return quantity_or_none(self.value)

    @property
    def as_bytes(self) -> str:
        """Its quantity as bytes for reading, to set beside another size."""
        return format_bytes(float(self.quantity or 0))

    @property
    def items(self) -> list[Field]:
        return [self[i] for i in range(len(self.value))] if isinstance(self.value, list) else []

    @property
    def entries(self) -> dict[str, Field]:
        keys = self.value if isinstance(self.value, Mapping) else ()
        return {str(key): Field(self.value[key], (*self.path, str(key)), self.root) for key in keys}

    @property
    def texts(self) -> list[str]:
        return [item.text for item in self.items]

    @property
    def text_entries(self) -> dict[str, str]:
        return {key: entry.text for key, entry in self.entries.items()}

    @property
    def yaml(self) -> Field:
        """The mapping that its text holds, as a manifest of its own; empty if it holds none."""
        return Field.of(yaml_mapping(self.text) or {})

    @property
    def object(self) -> str:
        """`Kind/name` of the object that holds it."""
        return f"{self.top['kind'].text or '?'}/{self.top['metadata', 'name'].text or '?'}"

    @property
    def dotted(self) -> str:
        """The path as a finding shows it, such as `spec.workerGroupSpecs[0].replicas`."""
        steps = [_step(step) for step in self.path]
        # A condition's position means nothing, so it goes by its type.
        if self.path[:2] == ("status", "conditions") and len(steps) > 2:
            steps[2] = f"[{self.top[self.path[:3]]['type'].text or self.path[2]}]"
        return "".join(steps).removeprefix(".")

    def named(self, name: Any, *, key: str = "name") -> Field:
        """Return this list's last item with that name, or an absent field at the list's end."""
        items = self.items
        return next((item for item in reversed(items) if item[key].value == name), self[len(items)])

    def is_inside(self, outer: Field) -> bool:
        return self.path[: len(outer.path)] == outer.path

    def set_to(self, value: Any) -> Edit:
        return Edit(self.path, value)

    def moved_to(self, other: Field) -> list[Edit]:
        """Return the edits that move this value to `other`; none if that holds a value."""
        return [] if other else [other.set_to(self.value), self.set_to(None)]

    def misnamed(self, message: str, meant: Field, fix: str | None = None) -> Problem:
        """The problem of a value that belongs at `meant`, which may be written already."""
        if meant:
            fix = f"{meant.dotted} is set too: merge this into it, or remove this."
        return self.problem(message, fix or f"Write {meant.key}.", edits=self.moved_to(meant))

    def problem(
        self,
        message: str,
        fix: str | None = None,
        *,
        severity: Severity | None = None,
        set_to: Any = _UNCHANGED,
        edits: Sequence[Edit] = (),
    ) -> Problem:
        """A problem here. A repair makes the `edits`, and gives this field the value `set_to`."""
        own = () if set_to is _UNCHANGED else (self.set_to(set_to),)
        return Problem(self, message, fix, severity, (*own, *edits))

    def warning(self, message: str, fix: str | None = None, *, set_to: Any = _UNCHANGED) -> Problem:
        return self.problem(message, fix, severity="warning", set_to=set_to)

    def note(self, message: str, fix: str | None = None) -> Problem:
        return self.problem(message, fix, severity="note")


@dataclass(frozen=True)
class Problem:
    """What a rule yields. `fix` and `severity` override the rule's own."""

    at: Field
    message: str
    fix: str | None = None
    severity: Severity | None = None
    edits: tuple[Edit, ...] = ()
    covers: tuple[Field, ...] = ()
    """Other fields with the same error, which then get no finding of their own."""


Problems = Iterator[Problem]


def shell_word(text: str) -> str | None:
    """Return the one word that bash makes of the text, or None if it makes several or fails."""
    lexer = shlex.shlex(text, posix=True, punctuation_chars=True)
    lexer.whitespace_split, lexer.commenters = True, ""
    try:
        words = list(lexer)
    except ValueError:
        return None
    return "".join(words) if len(words) <= 1 else None


def whole_number(text: str) -> int | None:
    """Parse a flag's value as an integer, as `ray start` does after bash has unquoted it."""
    word = shell_word(text) or ""
    return int(word) if re.fullmatch(r"\+?[0-9](_?[0-9]){0,29}", word) else None


def json_mapping(text: str | None) -> dict[str, Any] | None:
    try:
        value = json.loads(text or "")
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None


def _step(step: str | int) -> str:
    if isinstance(step, int):
        return f"[{step}]"
    return f".{step}" if re.fullmatch(r"[\w-]+", step) else f"[{json.dumps(step)}]"
