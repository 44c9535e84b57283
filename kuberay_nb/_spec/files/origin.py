"""The file that a spec came from, and what its placeholders were filled with."""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

from kuberay_nb._core.manifest import Tree, dig, dig_text
from kuberay_nb._core.redaction import MASK, masked, masked_text, secrets_in
from kuberay_nb._spec.base import name_of
from kuberay_nb._spec.files.placeholders import marked_texts, names_in, restore, substitute, traced

_USER_IN_URL = re.compile(r"://[^:/@]*:")  # a mask hides it with the password


@dataclass(frozen=True)
class Origin:
    """Where a spec was loaded from, so that `save` finds the same object again."""

    name: str
    namespace: str | None
    values: Mapping[str, str] = field(repr=False)
    """What its placeholders were filled with."""
    real_path: str | None = None
    seen: dict[tuple[str, str], str] = field(default_factory=dict, repr=False, compare=False)
    """Its digest as last loaded or saved, by file and name. Edited copies of the spec share it."""
    templates: tuple[Tree, ...] = field(default=(), repr=False, compare=False)
    """The file's objects with no placeholder filled."""
    is_rendered: bool = False

    @classmethod
    def of(cls, manifest: Tree, values: Mapping[str, str] | None = None) -> Origin:
        return cls(name_of(manifest), dig_text(manifest, "metadata", "namespace"), values or {})

    def lent_to(self, manifest: Tree) -> Origin:
        """Its placeholders, for another object, which no file holds yet."""
        return replace(Origin.of(manifest, self.values), templates=self.templates)

    @property
    def names(self) -> tuple[str, ...]:
        """What a user may call it. The most exact is last."""
        return (self.name, f"{self.namespace}/{self.name}") if self.namespace else (self.name,)

    @cached_property
    def secrets(self) -> dict[str, str]:
        """The placeholders that were filled with a credential, and their values.

        A credential shows by its placeholder's name, its shape, or its place: `PASSWORD: ${PW}`.
        """
        hidden = masked(substitute([*self.templates], self.values))
        hidden_in_place = {
            name
            for path, text in marked_texts([*self.templates])
            if MASK in (shown := str(dig(hidden, *path)))
            for name in names_in(_USER_IN_URL.sub("", text))
            if self.values.get(name, "") not in shown
        }
        return {
            name: text
            for name, text in self.values.items()
            if name in hidden_in_place or any(secrets_in({name: text})) or masked_text(text) != text
        }

    def unfilled(self, manifest: Tree, *, replaced: Tree | None = None) -> Tree:
        """The manifest with each credential as its placeholder. `replaced` is what a file has."""
        if not self.secrets:
            return manifest
        for template in self._secret_templates:
            manifest = restore(template, manifest, self.secrets)
        safe: Tree = traced([replaced, self._secret_templates], manifest, self.secrets)
        return safe

    @cached_property
    def _secret_templates(self) -> list[Tree]:
        """The file's objects with every placeholder filled but those of credentials."""
        plain = {name: text for name, text in self.values.items() if name not in self.secrets}
        return [substitute(template, plain) for template in self.templates]


def digest_of(written: object) -> str:
    return hashlib.sha256(json.dumps(written, sort_keys=True).encode()).hexdigest()
