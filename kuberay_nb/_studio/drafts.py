"""Drafts: the Studio's designs, kept on disk without their secrets, to outlive a kernel.

Each Studio writes a file of its own, and only once its design is edited, so none can overwrite
another's. A file is JSON of `_Stored`; one that does not read as that is passed over.
"""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
import json
import os
import secrets
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal

import msgspec

from kuberay_nb._core.errors import Error, InvalidSpec
from kuberay_nb._core.manifest import put
from kuberay_nb._core.redaction import MASK, Masker, masked
from kuberay_nb._sandbox.home import Home
from kuberay_nb._spec.base import name_of
from kuberay_nb._spec.files.documents import parse_documents
from kuberay_nb._spec.files.origin import Origin
from kuberay_nb._spec.files.placeholders import marked_texts, names_in, sparing
from kuberay_nb._spec.files.write import update_file
from kuberay_nb._studio.concerns import concerns_of
from kuberay_nb._studio.design import Design, ModelIntent, SpillIntent
from kuberay_nb._studio.files import DesignFiles, documents_of, spec_from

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
    withheld: list[str]
    upload: str | None = None
    """The text of an upload, which cannot be read again. Empty if its secrets kept it out."""


@dataclass(frozen=True)
class _Shelved:
    documents: list[dict[str, Any]]
    paths: tuple[str, ...]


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
    shelved: list[_Shelved] = field(default_factory=list)
    other_files: list[_StoredFile] = field(default_factory=list)
    """Those that it was opened from or saved to as another kind."""

    @property
    def files(self) -> list[_StoredFile]:
        return [self.file, *self.other_files] if self.file else []

    @property
    def content(self) -> str:
        """Equal for two drafts of one cell's same design, as a restore leaves."""
        return _encoded(replace(self, time=0, is_dismissed=False)).decode()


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
        dismissed = _encoded(replace(self._stored, is_dismissed=True))
        _update(self._path, lambda held: dismissed if _decoded(held) == self._stored else held)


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
        """Write this Studio's draft."""
        stored = _encoded(_stored(design, self._notebook, self._cell))
        try:
            if not self._own.exists():
                self._make_room()
            _update(self._own, lambda _held: stored)
        except (OSError, Error) as error:
            raise Error(
                f"Could not keep a draft, so save the design before the kernel ends. {error}"
            ) from None

    def forget(self) -> None:
        with contextlib.suppress(OSError):
            self._own.unlink()

    def others(self) -> Iterator[Draft]:
        """The earlier drafts, the newest first."""
        newest: dict[str, tuple[Path, _Stored]] = {}
        for path, stored in self._files():
            newest.setdefault(stored.content, (path, stored))
        return _drafts(newest.values())

    def with_intents(self, design: Design) -> Design:
        """An opened design with the models and the data of its newest draft in that file."""
        wanted = design.path, design.kind, design.spec.name
        for _path, stored in self._files(with_own=True):
            if design.path and wanted in ((it.path, it.kind, it.name) for it in stored.files):
                return replace(design, models=stored.models, spills=stored.spills).tidied()
        return design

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
        lines = "\n".join(map(str, paths)).encode()
        _update(self._folder / "profile-files.txt", lambda _held: lines)

    def _make_room(self) -> None:
        """Delete the oldest drafts of each cell, and of all, so that one more is within bounds."""
        counts, kept = Counter({(self._notebook, self._cell): 1}), set()
        for path, stored in self._files():
            cell = stored.notebook, stored.cell
            has_room = counts[cell] < _KEPT_FOR_A_CELL and counts.total() < _KEPT_IN_ALL
            if has_room and stored.content not in kept:
                counts[cell] += 1
                kept.add(stored.content)
            else:
                path.unlink(missing_ok=True)

    def _files(self, *, with_own: bool = False) -> list[tuple[Path, _Stored]]:
        """The drafts that can be read, the newest first."""
        found = []
        for path in self._folder.glob("*.json"):
            with contextlib.suppress(OSError):
                if (with_own or path != self._own) and (stored := _decoded(path.read_bytes())):
                    found.append((path, stored))
        return sorted(found, key=lambda file: -file[1].time)


def _encoded(stored: _Stored) -> bytes:
    return json.dumps(dataclasses.asdict(stored), default=str).encode()


def _decoded(data: bytes) -> _Stored | None:
    try:
        return msgspec.json.decode(data, type=_Stored)
    except Exception:  # a damaged file can be wrong in any way
        return None


def _drafts(files: Iterable[tuple[Path, _Stored]]) -> Iterator[Draft]:
    for path, stored in files:
        try:
            design = _design(stored)
            concerns_of(design)  # this works out each model and plan
        except Exception:  # as in `_decoded`
            continue
        yield Draft(design, stored.notebook, stored.time, path, stored)


def _stored(design: Design, notebook: str, cell: str) -> _Stored:
    kinds = (design, *design.shelved.values())
    whole = [design.files.unfilled(documents_of(it.spec_without_files)) for it in kinds]
    hidden, withheld = design.masked(whole), {*design.files.withheld, *design.files.secrets}
    for path, text in marked_texts(whole):
        # If a mask swallowed the placeholder in `Bearer ${TOKEN}`, Save would write its value.
        if not withheld.isdisjoint(names_in(text)) and text != path[-1]:
            put({"all": hidden}, ("all", *path), sparing(withheld, design.masked, text))
    for document in itertools.chain(*hidden):
        if "binaryData" in document:  # it cannot be searched
            document["binaryData"] = dict.fromkeys(document["binaryData"], MASK)
    files = [_stored_file(design.files, kind, withheld) for kind in design.files.origins]
    return _Stored(
        version=1,
        notebook=notebook,
        cell=cell,
        time=time.time(),
        documents=hidden[0],
        models=dict(design.models),
        spills=dict(design.spills),
        paths=design.paths,
        file=files[0] if files else None,
        other_files=files[1:],
        shelved=[_Shelved(hidden[at], it.paths) for at, it in enumerate(kinds) if at],
    )


def _stored_file(files: DesignFiles, kind: str, withheld: set[str]) -> _StoredFile:
    origin = files.origins[kind]
    upload = None if origin.real_path else files.texts.get(kind)
    return _StoredFile(
        kind=kind,
        name=origin.name,
        namespace=origin.namespace,
        path=origin.real_path,
        is_rendered=origin.is_rendered,
        values={key: text for key, text in origin.values.items() if key not in withheld},
        seen=[(*key, digest) for key, digest in origin.seen.items()],
        withheld=sorted(withheld),
        upload=upload and _masked_upload(upload, kind, origin.name, frozenset(files.credentials)),
    )


@lru_cache(maxsize=8)  # a draft is written at every edit
def _masked_upload(text: str, kind: str, name: str, credentials: frozenset[str]) -> str:
    """The text with its secrets hidden. Empty if Save would not put them all back."""
    with contextlib.suppress(InvalidSpec):
        objects = [it.content for it in parse_documents(text, name="the upload")]
        hidden = Masker(objects, secrets=credentials).mask(text)
        kept = [it.content for it in parse_documents(hidden, name="the upload")]
        others = [it for it in objects if (it.get("kind"), name_of(it)) != (kind, name)]
        is_encoded = any(it.get("kind") == "Secret" or "binaryData" in it for it in others)
        if not is_encoded and masked(kept) == kept and all(it in kept for it in others):
            return hidden
    return ""


def _design(stored: _Stored) -> Design:
    spec, files = spec_from(stored.documents), DesignFiles()
    for file in stored.files:
        seen = {(path, name): digest for path, name, digest in file.seen}
        origin = Origin(file.name, file.namespace, file.values, real_path=file.path, seen=seen)
        files.origins[file.kind] = replace(origin, is_rendered=file.is_rendered)
        files.withheld |= frozenset(file.withheld)
        if file.upload is not None:
            files.texts[file.kind] = file.upload
    if spec._KIND in files.origins:  # so that a cell's edit of it is known as one
        vars(spec)["_origin"] = files.origins[spec._KIND]
    shelved = (Design(spec_from(it.documents), paths=it.paths) for it in stored.shelved)
    return replace(
        Design.of(spec),
        shelved={it.kind: it for it in shelved},
        models=stored.models,
        spills=stored.spills,
        paths=stored.paths,
        files=files,
    )


def _update(path: Path, change: Callable[[bytes], bytes]) -> None:
    for folder in (path.parent.parent, path.parent):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    update_file(path, change, private=True)
