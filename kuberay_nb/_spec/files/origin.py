"""The file that a spec came from, and what its placeholders were filled with."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field

from kuberay_nb._core.manifest import Tree, dig_text
from kuberay_nb._core.redaction import is_secret_name, masked_text
from kuberay_nb._spec.base import name_of
from kuberay_nb._spec.files.placeholders import substitute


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

    @property
    def names(self) -> tuple[str, ...]:
        """What a user may call it. The most exact is last."""
        return (self.name, f"{self.namespace}/{self.name}") if self.namespace else (self.name,)

    @property
    def secrets(self) -> dict[str, str]:
        """The placeholders that were filled with a credential, and their values."""
        return {
            name: text
            for name, text in self.values.items()
            if is_secret_name(name, text) or masked_text(text) != text
        }

    @property
    def secret_templates(self) -> list[Tree]:
        """The file's objects with every placeholder filled but those."""
        secrets = self.secrets
        plain = {name: text for name, text in self.values.items() if name not in secrets}
        return [substitute(template, plain) for template in self.templates]


def digest_of(written: object) -> str:
    return hashlib.sha256(json.dumps(written, sort_keys=True).encode()).hexdigest()
