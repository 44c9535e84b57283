"""The files that a design was opened from or saved to."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from kuberay_nb._core.errors import InvalidSpec
from kuberay_nb._core.manifest import Tree
from kuberay_nb._spec.files.origin import Origin
from kuberay_nb._spec.files.placeholders import marked_texts, substitute
from kuberay_nb._spec.files.text import read_text
from kuberay_nb._spec.files.write import update_file
from kuberay_nb._spec.kinds import Spec, spec_of
from kuberay_nb._spec.workload import WorkloadSpec

SHORTEST_TRACED = 8
"""A shorter secret may well be part of a name or an image."""


@dataclass(eq=False)
class DesignFiles:
    """Where a design is on disk. All its edits share this one object, since Undo cannot unsave."""

    origins: dict[str, Origin] = field(default_factory=dict)
    """By kind. In the file of another kind, the design would be a second object."""
    texts: dict[str, str] = field(default_factory=dict, repr=False)
    """What was opened and not saved since, by kind. An upload cannot be read again."""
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
        return {
            name: text for origin in self.origins.values() for name, text in origin.secrets.items()
        }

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
        secrets = self.secrets
        templates = [origin.secret_templates for origin in self.origins.values() if secrets]
        as_written = {substitute(text, secrets): text for _, text in marked_texts(templates)}

        def unfill(text: str) -> str:
            text = as_written.get(text, text)
            for name, secret in secrets.items():  # it may have been copied, or its text edited
                if text == secret or len(secret) >= SHORTEST_TRACED:
                    text = text.replace(secret, f"${{{name}}}")
            return text

        return [with_texts(document, unfill) for document in documents]

    def save(self, spec: Spec, path: Path, **where: Any) -> None:
        """Write a spec as its own `save` does. A new file starts as a copy of the opened one."""
        now = Origin.of(spec.to_manifest(), self.secrets)
        kind, origin = spec._KIND, self.origins.get(spec._KIND, now)
        if not path.exists() and (start := self._start(kind, path)):
            update_file(path, lambda before: before or start)
            where = {"replace": origin.names[-1]}
        # The opened file may be of another kind, or gone, and credentials must stay out even so.
        unfilled = self.unfilled(documents_of(spec))
        spec = spec._with_manifest(spec.to_manifest())
        vars(spec)["_origin"] = replace(origin, templates=(*origin.templates, *unfilled))
        spec.save(path, **where)
        saved = replace(origin, name=now.name, namespace=now.namespace, is_rendered=False)
        self.origins = {**self.origins, kind: replace(saved, real_path=os.path.realpath(path))}
        self.texts.pop(kind, None)

    def _start(self, kind: str, path: Path) -> bytes | None:
        text = self.texts.get(kind)
        if text is None and (opened := self.path(kind)):
            with contextlib.suppress(InvalidSpec):
                text = read_text(opened)
        if text is None or text.lstrip().startswith("{") != (path.suffix.lower() == ".json"):
            return None
        return text.encode()


def documents_of(spec: Spec) -> list[Tree]:
    """A spec's manifest, then its ConfigMaps."""
    return [spec.to_manifest(), *spec._configmaps()]


def spec_from(documents: list[Tree]) -> Spec:
    spec = spec_of(documents[0])
    if isinstance(spec, WorkloadSpec):
        spec._keep_mounted(documents[1:])
    return spec


def with_texts(value: Any, change: Callable[[str], str]) -> Any:
    """A text or manifests, with `change` made to each text."""
    if isinstance(value, dict):
        return {key: with_texts(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [with_texts(item, change) for item in value]
    return change(value) if isinstance(value, str) else value
