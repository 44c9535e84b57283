"""The files that a design was opened from or saved to."""

from __future__ import annotations

import contextlib
import os
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from kuberay_nb._core.errors import InvalidSpec
from kuberay_nb._core.manifest import Tree
from kuberay_nb._spec.base import name_of
from kuberay_nb._spec.files.documents import parse_roots
from kuberay_nb._spec.files.origin import Origin
from kuberay_nb._spec.files.placeholders import substitute
from kuberay_nb._spec.files.save import save
from kuberay_nb._spec.files.text import read_text
from kuberay_nb._spec.kinds import Spec, spec_of
from kuberay_nb._spec.workload import WorkloadSpec


@dataclass(eq=False)
class DesignFiles:
    """Where a design is on disk. All its edits share this one object, since Undo cannot unsave."""

    origins: dict[str, Origin] = field(default_factory=dict)
    """By kind. In the file of another kind, the design would be a second object.

    All have the same placeholders and values, those of the opened file.
    """
    texts: dict[str, str] = field(default_factory=dict, repr=False)
    """What was opened and not saved since, by kind. An upload cannot be read again.

    A text is empty if a draft could not keep it.
    """
    withheld: frozenset[str] = frozenset()
    """The placeholders that a draft kept in place of their credentials."""
    _filled_in: set[str] = field(default_factory=set, repr=False)

    @classmethod
    def of(cls, spec: Spec, text: str | None = None) -> DesignFiles:
        if spec._origin is None:
            return cls()
        return cls({spec._KIND: spec._origin}, {spec._KIND: text} if text else {})

    def path(self, kind: str) -> str | None:
        return self.origins[kind].real_path if kind in self.origins else None

    @property
    def secrets(self) -> dict[str, str]:
        """The placeholders that were filled with a credential, and their values."""
        return self._opened.secrets

    @property
    def credentials(self) -> set[str]:
        """The values that are secret wherever they stand, whatever their name is there."""
        return {*self.secrets.values(), *self._filled_in}

    def hide(self, value: str) -> None:
        """Treat a value as a credential from now on."""
        self._filled_in.add(value)

    def fill(self, documents: list[Tree], name: str, value: str) -> list[Tree]:
        """The documents with a withheld placeholder filled. Saves and drafts unfill it again."""
        filled: list[Tree] = substitute(documents, {name: value})
        templates = self.unfilled(documents)
        self.origins = {
            kind: replace(
                it, values={**it.values, name: value}, templates=(*it.templates, *templates)
            )
            for kind, it in self.origins.items()
        }
        return filled

    def unfilled(self, documents: list[Tree]) -> list[Tree]:
        """The documents with each credential that filled a placeholder as that placeholder."""
        return [self._opened.unfilled(document) for document in documents]

    def save(self, spec: Spec, path: Path, **where: Any) -> None:
        """Write a spec as its own `save` does. A new file starts as a copy of the opened one."""
        kind, manifest = spec._KIND, spec.to_manifest()
        name = name_of(manifest)
        named = partial(replace, name=name, namespace=spec.namespace, is_rendered=False)
        # The opened file may be of another kind, and its credentials must stay out even so.
        origin = self.origins.get(kind) or named(self._opened, real_path=None, seen={})
        start = "" if path.exists() else self._start(kind, path)
        save(manifest, path, origin=origin, configmaps=spec._configmaps(), start=start, **where)
        self.origins = {**self.origins, kind: named(origin, real_path=os.path.realpath(path))}
        self.texts.pop(kind, None)

    @property
    def _opened(self) -> Origin:
        return next(iter(self.origins.values()), None) or Origin.of({})

    def _start(self, kind: str, path: Path) -> str:
        """The opened file's text, without what pasting has put around it, which kubectl refuses."""
        with contextlib.suppress(InvalidSpec, ValueError):
            opened = self.path(kind)
            text = self.texts.get(kind) or (read_text(opened) if opened else "")
            if roots := parse_roots(text, name=path.name):
                # The parser sees what it passes over as blanks, the first comments too.
                lines = zip(text.split("\n"), roots[0].source.text.split("\n"), strict=True)
                text = "\n".join(
                    line if line.lstrip().startswith("#") else read for line, read in lines
                )
            if text.lstrip().startswith("{") == (path.suffix.lower() == ".json"):
                return text
        return ""


def documents_of(spec: Spec) -> list[Tree]:
    """A spec's manifest, then its ConfigMaps."""
    return [spec.to_manifest(), *spec._configmaps()]


def spec_from(documents: list[Tree]) -> Spec:
    spec = spec_of(documents[0])
    if isinstance(spec, WorkloadSpec):
        spec._keep_mounted(documents[1:])
    return spec
