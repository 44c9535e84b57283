"""A config's values, with a record of those that were read, so that the rest can be refused."""

from __future__ import annotations

import functools
import re
from collections.abc import Mapping
from importlib import resources
from typing import Any, NoReturn

import yaml

from kuberay_nb._core.errors import InvalidSpec

_LARGEST_DIMENSION = 10**8


@functools.cache
def families() -> dict[str, Any]:
    """The tables of `families.yaml`."""
    text = (
        resources.files("kuberay_nb._sizing.configs").joinpath("families.yaml").read_text("utf-8")
    )
    tables = dict(yaml.load(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader)))
    tables["language"] |= dict.fromkeys(tables["plain"].split())
    return tables


@functools.cache
def _pattern(table: str) -> re.Pattern[str]:
    return re.compile("|".join(families()[table].split()))


class Fields:
    """One object of a config, over what its `model_type` implies in a table of families."""

    def __init__(
        self, config: Mapping[str, Any], name: str, table: Mapping[str, Any] | None = None
    ) -> None:
        self.name = name
        self.family = str(config.get("model_type") or "").strip().lower()
        self.known = self.family in (table or {})
        self._implied = (table or {}).get(self.family) or {}
        self._given = {str(key): value for key, value in config.items()}
        self._read = {"model_type", *self._implied.get("ignores", ())}

    def get(self, *keys: str) -> Any:
        """The first of these synonyms that has a value."""
        return next((value for _, value in self._found(keys)), None)

    def number(self, *keys: str) -> int | None:
        """The first of these that is there and not 0."""
        return next(filter(None, (self._whole(*found) for found in self._found(keys))), None)

    def need(self, *keys: str) -> int:
        number = self.number(*keys) or next(filter(None, map(self._implied.get, keys)), None)
        if number is None:
            raise InvalidSpec(
                f"{self.name} has no {keys[0]}. Use the config.json that lies beside the "
                "model's weights, or give a parameter count, such as '70B'."
            )
        return number

    def flag(self, *keys: str) -> bool | None:
        for key, value in self._found(keys):
            text = str(value).strip().lower()
            if text not in ("true", "false", "1", "0"):
                raise InvalidSpec(f"In {self.name}, {key} is {text!r:.60}. Write true or false.")
            return text in ("true", "1")
        return None

    def numbers(self, *keys: str) -> list[int] | None:
        for key, value in self._found(keys):
            if not isinstance(value, list | tuple):
                self.refuse(key)
            return [self._whole(key, item) for item in value]
        return None

    def by_layer(self, key: str, layers: int, meanings: Mapping[str, Any]) -> list[Any] | None:
        """What a list says of each layer. Later entries are for multi-token prediction."""
        if not isinstance(listed := self.get(key), list | tuple):
            return None if listed is None else self.refuse(key)
        if len(listed) < layers:
            self.refuse(key, f"lists {len(listed)} of {layers} layers")
        if strange := [item for item in listed[:layers] if str(item) not in meanings]:
            self.refuse(key, f"holds {strange[0]!r:.40}, which is not understood")
        return [meanings[str(item)] for item in listed[:layers]]

    def part(self, *keys: str, table: Mapping[str, Any] | None = None) -> Fields | None:
        for key, value in self._found(keys):
            if not isinstance(value, Mapping):
                self.refuse(key)
            return Fields(value, f"{self.name} ({key})", table) if value else None
        return None

    def refuse(self, key: str, why: str | None = None) -> NoReturn:
        why = why or f"is {self.get(key)!r:.40}, which is not understood"
        raise InvalidSpec(
            f"In {self.name}, {key:.80} {why}, so the parameters cannot be counted within 1%. "
            "Give the model's parameter count instead, such as '70B'."
        )

    def refuse_unread(self) -> None:
        """Refuse a key that nothing read and that may change the count.

        In a family that has been checked, that is a size or list named like a part of a model, or
        a switch for a known addition. In any other, it is nearly anything that is set.
        """
        for key, value in self._given.items():
            if key in self._read or isinstance(value, float) or _pattern("harmless").search(key):
                continue
            matters: object
            if not value:  # only a gate is there unless it is switched off
                matters = value is False and not self.known and re.search("gate|glu", key)
            elif self.known and isinstance(value, bool | str):
                matters = _pattern("additions").search(key)
            elif self.known or isinstance(value, str):
                matters = _pattern("additions").search(key) or _pattern("parts").search(key)
            else:
                matters = True
            if matters:
                self.refuse(key)

    def _found(self, keys: tuple[str, ...]) -> list[tuple[str, Any]]:
        self._read.update(keys)
        values = self._given if any(key in self._given for key in keys) else self._implied
        return [(key, values[key]) for key in keys if values.get(key) is not None]

    def _whole(self, key: str, value: object) -> int:
        match = re.fullmatch(r"(\d{1,9})(\.0+)?", str(value).strip())
        if match is None or int(match[1]) > _LARGEST_DIMENSION or match[2] == ".000":
            raise InvalidSpec(
                f"In {self.name}, {key} is {value!r:.60}. "
                "It must be one whole number, written like 4096."
            )
        return int(match[1])
