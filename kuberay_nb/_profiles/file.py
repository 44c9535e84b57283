"""Read and save the file of profiles and inventories, with each value's line for errors."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from typing import Any, TypeVar

from kuberay_nb._core import arguments
from kuberay_nb._core.errors import Conflict, InvalidSpec
from kuberay_nb._core.findings import FieldPath
from kuberay_nb._core.manifest import Tree, dig, plain_copy, put
from kuberay_nb._core.redaction import masked_text
from kuberay_nb._spec.files import yaml_text
from kuberay_nb._spec.files.documents import Document, objects_in, parse_roots
from kuberay_nb._spec.files.save import Draft, edit_file
from kuberay_nb._spec.files.text import FilePath, read_text
from kuberay_nb._spec.files.yaml_text import field_name

T = TypeVar("T")

_TEXT_MAPPINGS = ("labels", "annotations", "node_selector", "selector", "env")
_TEXT_KEYS = ("value", "folder")

VERSION = 1
PROFILES, INVENTORY = "profiles", "inventory"


class _InvalidEntry(InvalidSpec):
    """An error that names its place already."""


@dataclass(frozen=True)
class Entry:
    """A value in a file of profiles or an inventory. Its errors name the file, line and field."""

    value: Any = field(repr=False)
    path: FieldPath = ()
    document: Document | None = None
    """None for a value that was given in Python."""

    def __bool__(self) -> bool:
        return self.value is not None

    def __getitem__(self, key: str) -> Entry:
        return Entry(self._mapping().get(key), (*self.path, key), self.document)

    def entries(self) -> dict[str, Entry]:
        return {key: self[key] for key in self._mapping()}

    def items(self) -> list[Entry]:
        """A list's items. A single value stands for a list of one."""
        if not isinstance(self.value, list):
            return [self] if self else []
        return [Entry(v, (*self.path, at), self.document) for at, v in enumerate(self.value)]

    def allow(self, keys: Collection[str]) -> None:
        """Raise for any key that is not among these."""
        for key, child in self.entries().items():
            if key not in keys:
                snake = "".join(f"_{c.lower()}" if c.isupper() else c for c in key)
                word = key.lower() if key.isupper() or key.istitle() else snake
                raise child.error(f"there is no such key. {arguments.suggestion(word, keys)}")

    def one_of(self, *keys: str) -> str:
        """The only one of these keys that it has."""
        given = [key for key in keys if key in self._mapping()]
        if len(given) != 1:
            choices = " or ".join(f"'{key}:'" for key in keys)
            raise self.error(f"give {'only ' * bool(given)}one of {choices}.")
        return given[0]

    def read(self, convert: Callable[..., T], *more: Any, **keywords: Any) -> T:
        """`convert(value, ...)`, with this place added to its error."""
        with self.blamed():
            return convert(self.value, *more, **keywords)

    def text(self) -> str:
        """A scalar as it was typed, so that `2.10` and `no` are not `2.1` and `false`."""
        if self.document and not isinstance(self.value, str | dict | list | None):
            root = self.document.root
            span = root.span().nearest((*self.document.path, *self.path))
            typed = root.source.text[span.start : span.end]
            if span.style == "alias":
                anchored = rf"&{re.escape(typed[1:])}\s+([^\s,\]}}]+)"
                typed = [typed, *re.findall(anchored, root.source.text[: span.start])][-1]
            typed = re.sub(r"^&\S+\s+", "", typed)
            if yaml_text.resolve(typed) == self.value:
                return typed
        return self.read(arguments.scalar_text, "This")

    def texts(self) -> dict[str, str]:
        return {key: child.text() for key, child in self.entries().items()}

    def as_typed(self) -> Any:
        """A copy to write elsewhere, in which text that YAML took for a number stays as it was."""
        if isinstance(self.value, list):
            return [item.as_typed() for item in self.items()]
        if isinstance(self.value, dict):
            return {key: child.as_typed() for key, child in self.entries().items()}
        is_text = self.path[-2] in _TEXT_MAPPINGS or self.path[-1] in _TEXT_KEYS
        is_kubernetes = "manifest" in self.path[2:3] or "pod_template" in self.path[3:4]
        return self.text() if self and is_text and not is_kubernetes else self.value

    def count(self) -> int:
        """A count of at least one, which is also the default."""
        with self.blamed():
            return arguments.count(self.unquoted(), "This", least=1) if self else 1

    def flag(self) -> bool:
        with self.blamed():
            return bool(self) and arguments.flag(self.unquoted(), "This")

    def unquoted(self) -> Any:
        """The value, with a quoted number or boolean read as if it had no quotes."""
        return yaml_text.resolve(self.value.strip()) if isinstance(self.value, str) else self.value

    @contextlib.contextmanager
    def blamed(self) -> Iterator[None]:
        """Add this entry's file, line and field to an `InvalidSpec` raised inside the block."""
        try:
            yield
        except _InvalidEntry:
            raise
        except InvalidSpec as error:
            raise self.error(str(error)) from None

    def error(self, problem: str) -> InvalidSpec:
        where = [field_name(self.path)] if self.path else []
        if self.document:
            where[:0] = [self.document.file, f"line {self.document.line_of(self.path)}"]
        return _InvalidEntry(f"{', '.join(where)}: {masked_text(problem)}")

    def _mapping(self) -> dict[str, Any]:
        if self.value is None:
            return {}
        if not isinstance(self.value, dict) or not all(isinstance(k, str) for k in self.value):
            raise self.error("expected indented 'key: value' lines here.")
        return self.value


def read_section(path: FilePath, section: str) -> dict[str, Entry]:
    """The profiles or the pools of a file, by name, from all its documents."""
    named: dict[str, Entry] = {}
    for document in objects_in(parse_roots(read_text(path), name=os.fspath(path))):
        for name, entry in _checked(document)[section].entries().items():
            if name in named:
                raise entry.error("an earlier document of the file has this name too. Keep one.")
            named[name] = entry
    return named


def save_at(path: FilePath, place: FieldPath, value: Any, *, replace: bool) -> None:
    """Put a value at one place of a file, which is made if it is not there."""
    edit_file(
        path,
        lambda draft: _with_value(draft, place, value, replace=replace),
        check=lambda document: _checked(document)[str(place[0])].entries(),
    )


def _with_value(draft: Draft, place: FieldPath, value: Any, *, replace: bool) -> str:
    documents, name = draft.documents, draft.name
    holders = [document for document in documents if dig(document.content, *place) is not None]
    if len(holders) > 1:
        raise InvalidSpec(
            f"Nothing was saved: several documents of {name} have '{place[-1]}:'. Join them, or "
            "choose another path."
        )
    if holders and not replace and dig(holders[0].content, *place) not in (value, {}):
        raise Conflict(
            f"Nothing was saved: {name} has another {'.'.join(map(str, place))} on line "
            f"{holders[0].line_of(place)}. In Python, replace=True takes its place."
        )
    slot = next(iter(holders or documents), None)
    content: Tree = plain_copy(slot.content) if slot else {"version": VERSION}
    put(content, place, value)
    return draft.with_object(slot, content) if slot else draft.with_another(content)


def _checked(document: Document) -> Entry:
    top = Entry(document.content, (), document)
    if top["kind"]:
        raise top["kind"].error(
            "this is a Kubernetes manifest, not a file of profiles or an inventory. Those start "
            f"with 'version: {VERSION}'."
        )
    version = top["version"].unquoted()
    # Before the keys: a later version may have others.
    if type(version) is int and version > VERSION:
        raise top["version"].error(
            f"the file has version {version} of the format, and this kuberay-nb reads version "
            f"{VERSION}. Run `pip install --upgrade kuberay-nb`."
        )
    top.allow(("version", PROFILES, INVENTORY))
    if type(version) is not int or version != VERSION:
        raise top["version"].error(f"the file must state its format. Write 'version: {VERSION}'.")
    return top
