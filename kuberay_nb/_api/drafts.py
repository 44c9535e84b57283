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
from collections import Counter
from collections.abc import Iterable, Iterator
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
    masks_in,
    spec_from,
)
from kuberay_nb._core.manifest import dig
from kuberay_nb._core.redaction import MASK
from kuberay_nb._sandbox.home import Home
from kuberay_nb._spec.base import Origin

_KEPT_FOR_A_CELL = 10
_KEPT_IN_ALL = 200
_THIS_KERNEL = secrets.token_hex(4)


@dataclass(frozen=True)
class _StoredFile:
    kind: str
    name: str
    namespace: str | None
    path: str | None
    is_rendered: bool
    values: dict[str, str]
    seen: list[tuple[str, str, str]]
    withheld: dict[str, str]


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
        # Its Studio may be open still, and have written a later design.
        if _read(self._path) == self._stored:
            _write(self._path, replace(self._stored, is_dismissed=True))


class Drafts:
    """The drafts on disk, as seen by the Studio of one `cell` of one `notebook`."""

    def __init__(self, notebook: str, cell: str) -> None:
        self._notebook, self._cell = notebook, cell
        self._folder = Home.find().path / "drafts"
        self.start_another()

    def start_another(self) -> None:
        """Leave this Studio's draft as it is, and keep later designs in a new one."""
        self._own = self._folder / f"{_THIS_KERNEL}-{secrets.token_hex(4)}.json"

    def keep(self, design: Design) -> None:
        """Write this Studio's draft. Raises `OSError`."""
        if not self._own.exists():
            self._make_room()
        _write(self._own, _stored(design, self._notebook, self._cell))

    def forget(self) -> None:
        self._own.unlink(missing_ok=True)

    def others(self) -> Iterator[Draft]:
        """The earlier drafts, the newest first."""
        return _drafts(self._files())

    def offer(self) -> Draft | None:
        """This cell's newest draft, or else this notebook's of an earlier kernel.

        There is none once that one is dismissed.
        """
        is_named = self._notebook.endswith(".ipynb")  # else Jupyter told only its folder
        of_cell, of_notebook = [], []
        for path, stored in self._files():
            is_here = stored.notebook == self._notebook
            # A cell keeps its id when its notebook is renamed.
            was_renamed = bool(self._cell) and not os.path.exists(stored.notebook)  # noqa: PTH110
            if stored.cell == self._cell and (is_here or was_renamed):
                of_cell.append((path, stored))
            elif is_here and is_named and not path.name.startswith(_THIS_KERNEL):
                of_notebook.append((path, stored))
        newest = next(_drafts(of_cell + of_notebook), None)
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

    def _make_room(self) -> None:
        """Delete the oldest drafts of each cell, and of all, so that one more is within bounds."""
        counts = Counter({(self._notebook, self._cell): 1})
        for path, stored in self._files():
            cell = stored.notebook, stored.cell
            if counts[cell] < _KEPT_FOR_A_CELL and counts.total() < _KEPT_IN_ALL:
                counts[cell] += 1
            else:
                path.unlink(missing_ok=True)

    def _files(self) -> list[tuple[Path, _Stored]]:
        """All that can be read but this Studio's own, the newest first."""
        paths: set[Path] = set()
        with contextlib.suppress(OSError):
            paths = set(self._folder.glob("*.json")) - {self._own}
        found = [(path, stored) for path in paths if (stored := _read(path))]
        return sorted(found, key=lambda file: -file[1].time)


def _read(path: Path) -> _Stored | None:
    try:
        return msgspec.json.decode(path.read_bytes(), type=_Stored)
    except Exception:  # a damaged file can be wrong in any way
        return None


def _drafts(files: Iterable[tuple[Path, _Stored]]) -> Iterator[Draft]:
    for path, stored in files:
        try:
            design = _design(stored)
            _ = design.concerns  # this works out each model and plan
        except Exception:  # as in `_read`
            continue
        yield Draft(design, stored.notebook, stored.time, path, stored)


def _stored(design: Design, notebook: str, cell: str) -> _Stored:
    spec = design.spec
    if design.paths and spec._configmaps():
        spec = spec.replace(files=None)  # they are read again from their paths
    whole = documents_of(spec)
    documents = design.masked(whole)
    for document in documents[1:]:
        if "binaryData" in document:  # it cannot be searched
            document["binaryData"] = dict.fromkeys(document["binaryData"], MASK)
    left_out = [(name, str(dig(whole, *path))) for path, name in masks_in(documents)]
    return _Stored(
        version=1,
        notebook=notebook,
        cell=cell,
        time=time.time(),
        documents=documents,
        models=dict(design.models),
        spills=dict(design.spills),
        paths=design.paths,
        file=_stored_file(design.file, left_out) if design.file else None,
    )


def _stored_file(file: OpenedFile, left_out: list[tuple[str, str]]) -> _StoredFile:
    """`left_out` has the name and the text of each value that the draft hides."""
    origin, hidden = file.origin, file.secrets
    withheld = {name: key for name, text in left_out for key in hidden if hidden[key] in text}
    return _StoredFile(
        kind=file.kind,
        name=origin.name,
        namespace=origin.namespace,
        path=origin.real_path,
        is_rendered=origin.is_rendered,
        values={key: text for key, text in origin.values.items() if key not in hidden},
        seen=[(*key, digest) for key, digest in origin.seen.items()],
        withheld={**file.withheld, **withheld},
    )


def _design(stored: _Stored) -> Design:
    opened = None
    if file := stored.file:
        seen = {(path, name): digest for path, name, digest in file.seen}
        origin = Origin(file.name, file.namespace, file.values, real_path=file.path, seen=seen)
        origin = replace(origin, is_rendered=file.is_rendered)
        opened = OpenedFile(file.kind, origin, withheld=file.withheld)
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
