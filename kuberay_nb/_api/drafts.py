"""Drafts: the Studio's designs, kept on disk without their secrets, to outlive a kernel.

Each Studio writes a file of its own, and only once its design is edited, so none can overwrite
another's. A file is JSON of `_Stored`; one that does not read as that is passed over.
"""

from __future__ import annotations

import contextlib
import dataclasses
import json
import os
import secrets
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import msgspec

from kuberay_nb._api.design import (
    Design,
    ModelIntent,
    OpenedFile,
    SpillIntent,
    documents_of,
    spec_from,
)
from kuberay_nb._core.redaction import MASK, Masker, is_secret_name, masked, masked_text, secrets_in
from kuberay_nb._sandbox.home import Home
from kuberay_nb._spec.base import Origin

_KEPT_FOR_A_CELL = 10
# A shorter secret may well be part of a name or an image.
_SHORTEST_TRACED = 8


@dataclass(frozen=True)
class _StoredFile:
    kind: str
    name: str
    namespace: str | None
    path: str | None
    is_rendered: bool
    values: dict[str, str]
    seen: list[tuple[str, str, str]]


@dataclass(frozen=True)
class _Stored:
    version: Literal[1]
    notebook: str
    cell: str
    time: float
    documents: list[dict[str, Any]]
    models: dict[str, ModelIntent]
    spills: dict[str, SpillIntent]
    paths: tuple[str, ...]
    file: _StoredFile | None
    is_dismissed: bool = False


@dataclass(frozen=True)
class Draft:
    """A design that an earlier Studio left."""

    design: Design
    notebook: str
    time: float
    _path: Path
    _stored: _Stored

    def dismiss(self) -> None:
        """Stop offering it. It stays in the list of drafts."""
        _write(self._path, replace(self._stored, is_dismissed=True))


class Drafts:
    """The drafts on disk, as seen by the Studio of one `cell` of one `notebook`."""

    def __init__(self, notebook: str, cell: str) -> None:
        self._notebook, self._cell = notebook, cell
        self._folder = Home.find().path / "drafts"
        self._own = self._folder / f"{secrets.token_hex(8)}.json"

    def keep(self, design: Design) -> None:
        """Write this Studio's draft. Raises `OSError`."""
        if not self._own.exists():
            here = [draft for draft in self.others() if self._is_of_this_cell(draft)]
            for draft in here[_KEPT_FOR_A_CELL - 1 :]:
                draft._path.unlink(missing_ok=True)
        _write(self._own, _stored(design, self._notebook, self._cell))

    def forget(self) -> None:
        self._own.unlink(missing_ok=True)

    def others(self) -> list[Draft]:
        """The drafts of other Studios, the newest first."""
        return sorted(self._read(), key=lambda draft: -draft.time)

    def offer(self) -> Draft | None:
        """The newest draft of this cell, or else of this notebook, unless it was dismissed."""
        ours = [draft for draft in self.others() if draft.notebook == self._notebook]
        newest = next(filter(self._is_of_this_cell, ours), ours[0] if ours else None)
        return None if newest is None or newest._stored.is_dismissed else newest

    def profile_files(self) -> list[Path]:
        """The files that profiles were saved to, which `profiles()` may not find by itself."""
        with contextlib.suppress(OSError, ValueError):
            lines = (self._folder / "profile-files.txt").read_text("utf-8").splitlines()
            return [path for path in map(Path, lines) if path.is_file()]
        return []

    def note_profile_file(self, path: Path) -> None:
        paths = dict.fromkeys([path.absolute(), *self.profile_files()])
        _write_text(self._folder / "profile-files.txt", "\n".join(map(str, paths)))

    def _is_of_this_cell(self, draft: Draft) -> bool:
        return (draft.notebook, draft._stored.cell) == (self._notebook, self._cell)

    def _read(self) -> Iterator[Draft]:
        paths: set[Path] = set()
        with contextlib.suppress(OSError):
            paths = set(self._folder.glob("*.json")) - {self._own}
        for path in paths:
            try:
                stored = msgspec.json.decode(path.read_bytes(), type=_Stored)
                design = _design(stored)
                _ = design.concerns  # this works out each model and plan
            except Exception:  # a damaged file can be wrong in any way
                continue
            yield Draft(design, stored.notebook, stored.time, path, stored)


def _stored(design: Design, notebook: str, cell: str) -> _Stored:
    spec, file = design.spec, design.file
    if design.paths and spec._configmaps():
        spec = spec.replace(files=None)  # they are read again from their paths
    documents = documents_of(spec)
    values = dict(file.origin.values) if file else {}
    plain = {
        name: text
        for name, text in values.items()
        if not is_secret_name(name, text) and masked_text(text) == text
    }
    known = [*secrets_in(documents), *(values[name] for name in values.keys() - plain.keys())]
    masker = Masker(secrets=[text for text in known if len(text) >= _SHORTEST_TRACED])
    for document in documents[1:]:
        if "binaryData" in document:  # it cannot be searched
            document["binaryData"] = dict.fromkeys(document["binaryData"], MASK)
    stored_file = None
    if file:
        origin = file.origin
        seen = [(*key, digest) for key, digest in origin.seen.items()]
        stored_file = _StoredFile(
            file.kind,
            origin.name,
            origin.namespace,
            origin.real_path,
            origin.is_rendered,
            plain,
            seen,
        )
    return _Stored(
        version=1,
        notebook=notebook,
        cell=cell,
        time=time.time(),
        documents=_traced(masked(documents), masker),
        models=dict(design.models),
        spills=dict(design.spills),
        paths=design.paths,
        file=stored_file,
    )


def _traced(value: Any, masker: Masker) -> Any:
    """Hide a known secret where it is repeated under an innocent name."""
    if isinstance(value, dict):
        return {key: _traced(item, masker) for key, item in value.items()}
    if isinstance(value, list):
        return [_traced(item, masker) for item in value]
    return hidden if isinstance(value, str) and MASK in (hidden := masker.mask(value)) else value


def _design(stored: _Stored) -> Design:
    opened = None
    if file := stored.file:
        seen = {(path, name): digest for path, name, digest in file.seen}
        origin = Origin(file.name, file.namespace, file.values, real_path=file.path, seen=seen)
        opened = OpenedFile(file.kind, replace(origin, is_rendered=file.is_rendered))
    return replace(
        Design.of(spec_from(stored.documents)),
        models=stored.models,
        spills=stored.spills,
        paths=stored.paths,
        file=opened,
    )


def _write(path: Path, stored: _Stored) -> None:
    _write_text(path, json.dumps(dataclasses.asdict(stored), default=str))


def _write_text(path: Path, text: str) -> None:
    """Replace a file in one step, with one that only its owner can read."""
    for folder in (path.parent.parent, path.parent):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    descriptor, name = tempfile.mkstemp(dir=path.parent, suffix=".tmp")
    try:
        with os.fdopen(descriptor, "w", encoding="utf-8") as stream:
            stream.write(text)
        Path(name).replace(path)
    finally:
        Path(name).unlink(missing_ok=True)
