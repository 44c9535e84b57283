"""The files that a design was opened from or saved to."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from kuberay_nb._core.errors import InvalidSpec
from kuberay_nb._core.manifest import Tree
from kuberay_nb._core.redaction import is_secret_name, masked_text
from kuberay_nb._spec.base import Origin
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
    withheld: Mapping[str, str] = field(default_factory=dict)
    """For each value that a draft left out, by its name, the placeholder that it had filled."""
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
            name: text
            for origin in self.origins.values()
            for name, text in origin.values.items()
            if is_secret_name(name, text) or masked_text(text) != text
        }

    @property
    def credentials(self) -> set[str]:
        """The values that are secret wherever they stand, whatever their name is there."""
        return {*self.secrets.values(), *self._filled_in}

    def learn(self, name: str, value: str) -> None:
        """Take note of a value that was left out: it stays hidden, and keeps its placeholder."""
        self._filled_in.add(value)
        if name in self.withheld:
            self.origins = {
                kind: replace(origin, values={**origin.values, self.withheld[name]: value})
                for kind, origin in self.origins.items()
            }

    def save(self, spec: Spec, path: Path, **where: Any) -> None:
        """Write a spec as its own `save` does. A new file starts as a copy of the opened one."""
        now = Origin.of(spec.to_manifest(), self.secrets)
        kind, origin = spec._KIND, self.origins.get(spec._KIND, now)
        if not path.exists() and (start := self._start(kind, path)):
            update_file(path, lambda before: before or start)
            where = {"replace": origin.names[-1]}
        # The opened file may be of another kind, or gone, and credentials must stay out even so.
        unfilled = with_texts(documents_of(spec), self._unfilled)
        spec = spec._with_manifest(spec.to_manifest())
        vars(spec)["_origin"] = replace(origin, templates=(*origin.templates, *unfilled))
        spec.save(path, **where)
        saved = replace(origin, name=now.name, namespace=now.namespace, is_rendered=False)
        self.origins = {**self.origins, kind: replace(saved, real_path=os.path.realpath(path))}
        self.texts.pop(kind, None)

    def _unfilled(self, text: str) -> str:
        for name, secret in self.secrets.items():
            if text == secret or len(secret) >= SHORTEST_TRACED:
                text = text.replace(secret, f"${{{name}}}")
        return text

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
