"""The objects in a YAML or JSON file, each with its lines and its origin for saving."""

from __future__ import annotations

import contextlib
import json
import math
import os
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Any

from kuberay_nb._core.errors import InvalidSpec
from kuberay_nb._core.findings import FieldPath
from kuberay_nb._core.manifest import Tree, dig
from kuberay_nb._spec.files import placeholders, yaml_text
from kuberay_nb._spec.files.parser import MAX_DEPTH, line_problem, parse_yaml
from kuberay_nb._spec.files.text import FilePath, read_text, refuse_oversize, unify_line_ends
from kuberay_nb._spec.files.yaml_text import SourceText, Span

_NOT_SPACE = re.compile(r"\S")


@dataclass(frozen=True, eq=False)
class Root:
    """One whole YAML document or JSON value. JSON's spans are found only when they are needed."""

    value: Any = field(repr=False)
    span: Callable[[], Span]
    source: SourceText


@dataclass(frozen=True, eq=False)
class Document:
    """One object of a file: a whole document, or an item of a List."""

    content: Tree = field(repr=False)
    file: str
    root: Root = field(repr=False)
    path: FieldPath = ()
    """Where it is in its root."""

    @property
    def written(self) -> Any:
        """As the file has it, with no placeholder filled."""
        return dig(self.root.value, *self.path)

    def line_of(self, path: FieldPath = ()) -> int:
        """The line of a field, counted from 1, or of its nearest parent that exists."""
        return self.root.source.line_at(self.root.span().nearest((*self.path, *path)).key_start)


def read_documents(path: FilePath, *, values: Mapping[str, Any] | None = None) -> list[Document]:
    """Every object in a file, with Lists flattened and placeholders filled from `values`."""
    return parse_documents(read_text(path), name=os.fspath(path), values=values)


def parse_documents(
    text: str, *, name: str, values: Mapping[str, Any] | None = None
) -> list[Document]:
    """Like `read_documents`, for text. `name` stands for the file in errors."""
    refuse_oversize(len(text), name=name)
    roots = parse_roots(unify_line_ends(text.lstrip("\ufeff")), name=name)
    if not roots:
        raise InvalidSpec(f"{name} is empty, or holds only comments. Check what wrote it.")
    documents = objects_in(roots)
    if values is None:
        return documents
    filled = placeholders.fill([document.content for document in documents], values, where=name)
    return [replace(old, content=new) for old, new in zip(documents, filled, strict=True)]


def parse_roots(text: str, *, name: str) -> list[Root]:
    """The documents that are not empty. Their offsets are those of `text`."""
    try:
        return _parse(SourceText(yaml_text.unwrap(text), name))
    except InvalidSpec:
        # Only a file that fails as it is has its no-break spaces taken for plain ones.
        if (plain := yaml_text.with_plain_spaces(text)) == text:
            raise
    return _parse(SourceText(yaml_text.unwrap(plain), name))


def objects_in(roots: list[Root]) -> list[Document]:
    """The objects in these documents, with Lists flattened."""
    return [document for root in roots for document in _flatten(root, root.value, (), {})]


def _parse(source: SourceText) -> list[Root]:
    if re.match(r"\s*[\[{]", source.text):
        # YAML reads nearly all JSON too, only slower, and its errors have lines and fields.
        with contextlib.suppress(ValueError, RecursionError):
            return list(_json_roots(source))
    return [
        Root(value, partial(_itself, span), source)
        for value, span in parse_yaml(source)
        if value is not None
    ]


def _itself(span: Span) -> Span:
    return span


def _json_roots(source: SourceText) -> Iterator[Root]:
    decoder = json.JSONDecoder(
        object_pairs_hook=_json_object, parse_float=_json_number, parse_constant=_json_number
    )
    end = 0
    while found := _NOT_SPACE.search(source.text, end):
        value, end = decoder.raw_decode(source.text, found.start())
        if _too_deep(value):
            raise ValueError
        yield Root(value, cache(partial(_json_span, source, found.start(), end)), source)


def _json_object(pairs: list[tuple[str, Any]]) -> Tree:
    if len(result := dict(pairs)) < len(pairs):
        raise ValueError
    return result


def _json_number(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError
    return yaml_text.whole_if_possible(number)


def _too_deep(value: Any) -> bool:
    level = [value] if isinstance(value, dict | list) else []
    for _ in range(MAX_DEPTH):
        level = [
            part
            for parent in level
            for part in (parent.values() if type(parent) is dict else parent)
            if type(part) is dict or type(part) is list
        ]
    return bool(level)


def _json_span(source: SourceText, start: int, end: int) -> Span:
    """Read one JSON value as YAML, with what YAML rejects masked and its offsets unchanged."""
    text = source.text[start:end].replace("\t", " ")
    text = re.sub(r"(?<=\\u)[dD](?=[89a-fA-F])", "4", text)
    text = re.sub("[\x7f-\x9f\u2028\u2029\ud800-\udfff\ufffe\uffff]", "_", text)
    try:
        return parse_yaml(SourceText(" " * start + text, source.name))[0][1]
    except InvalidSpec:
        return Span(start, end, "flow")


def _flatten(root: Root, value: Any, path: FieldPath, implied: Tree) -> Iterator[Document]:
    if isinstance(value, list) and not path:
        for position, item in enumerate(value):
            yield from _flatten(root, item, (position,), {})
        return
    if not isinstance(value, dict):
        start = root.span().nearest(path).start
        problem = line_problem(root.source.line(root.source.line_at(start)))
        problem = problem or "this is not an object. Expected lines such as 'kind: RayCluster'."
        raise root.source.error(start, problem, path)
    kind = value.get("kind")
    if not (isinstance(kind, str) and kind.endswith("List") and "items" in value):
        yield Document(implied | value if implied else value, root.source.name, root, path)
        return
    items, path = value["items"] or [], (*path, "items")
    if not isinstance(items, list):
        start = root.span().nearest(path).key_start
        raise root.source.error(start, "this must be a list. Start each item with '- '.", path)
    # The API server leaves the kind out of the items of a PodList.
    implied = {"apiVersion": value.get("apiVersion"), "kind": kind.removesuffix("List")}
    for position, item in enumerate(items):
        yield from _flatten(root, item, (*path, position), {} if kind == "List" else implied)
