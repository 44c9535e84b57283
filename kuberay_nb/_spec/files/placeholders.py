"""The `$NAME` and `${NAME}` that tutorials leave for `envsubst`. `$(NAME)` is Kubernetes' own."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

import yaml

from kuberay_nb._core import arguments
from kuberay_nb._core.errors import InvalidSpec
from kuberay_nb._core.findings import FieldPath
from kuberay_nb._core.manifest import dig, identity
from kuberay_nb._spec.files import yaml_text
from kuberay_nb._spec.files.yaml_text import field_name

# A JobSpec writes its command's `$` as `\x24`, and a backslash as `\x5c`.
_DOLLAR = r"(?<![$\\])\$|(?<!\\x24|\\x5c)\\x24"
_PLACEHOLDER = re.compile(rf"(?:{_DOLLAR})(?:\{{([A-Za-z_]\w*)\}}|([A-Za-z_]\w*))", re.ASCII)
_IN_A_WORD = re.compile(rf"[\w.-]{{0,64}}{_PLACEHOLDER.pattern}[\w.-]{{0,64}}", re.ASCII)
RAYS_OWN = "${RAY_RUNTIME_ENV_CREATE_WORKING_DIR}"
"""Ray fills this one."""
SHORTEST_TRACED = 8
"""A shorter secret may well be part of a name or an image."""
_EMBEDDED_YAML = ("serveConfigV2", "runtimeEnvYAML")
# A shell expands these when the container runs, or a server wrote them.
_NOT_OURS = {"command", "args", "entrypoint", "rayStartParams", "status", "managedFields"}
_SHELL_NAMES = re.compile(r"HOME|HOSTNAME|PWD|USER|(|PYTHON|LD_LIBRARY_)PATH|KUBERAY_GEN_\w+")
_HOLDS_TEXT = {
    *("labels", "annotations", "nodeSelector", "matchLabels", "selector", "rayStartParams", "env"),
    *("data", "stringData", "volumeAttributes", "command", "args", "values", "metadata"),
}
_TEXT_FIELD = re.compile(
    r"name|namespace|value|image|key|path|host|entrypoint|serviceAccount|serveConfigV2"
    r"|.*(Name|Namespace|Path|Version|Id|YAML|_class|_version|_account)"
)


def placeholders_in(manifest: object) -> list[tuple[FieldPath, str]]:
    """The field and name of each placeholder that still needs a value.

    Variables in commands and scripts are left out: they are most likely the shell's.
    """
    return [
        (path, name)
        for path, text in marked_texts(manifest)
        if not _is_script(path, text)
        for name in _names(text.replace(RAYS_OWN, ""))
        if not _SHELL_NAMES.fullmatch(name)
    ]


def names_in(manifest: object) -> list[str]:
    """The name of every placeholder, in commands too."""
    return list(dict.fromkeys(name for _, text in marked_texts(manifest) for name in _names(text)))


def sparing(names: Collection[str], mask: Callable[[str], str], text: str) -> str:
    """Mask a text but for these placeholders. A mask spares only a `${NAME}` that stands alone."""
    spared: dict[str, str] = {}

    def stand_in(match: re.Match[str]) -> str:
        if (match[1] or match[2]) not in names:
            return match[0]
        spared[name := f"_{len(spared)}"] = match[0]
        return f"${{{name}}}"

    return _filled(mask(_IN_A_WORD.sub(stand_in, text)), spared)


def fill(manifest: Any, values: Mapping[str, Any], *, where: str = "The manifest") -> Any:
    """A copy with these names filled, in commands too. A name that it lacks is an error."""
    texts = value_texts(values)
    used = names_in(manifest)
    for name in texts:
        if name not in used and values is not os.environ:
            hint = arguments.suggestion(name.upper(), used) if used else "Leave values= out."
            raise InvalidSpec(f"{where} has no placeholder ${name}. {hint}")
    return substitute(manifest, texts)


def value_texts(values: Mapping[str, Any]) -> dict[str, str]:
    """`values=` as text by name. A name may be given with its `$`."""
    return {
        name.strip("${}"): arguments.scalar_text(
            os.fspath(value) if isinstance(value, os.PathLike) else value, f"values[{name!r}]"
        )
        for name, value in arguments.mapping(values, "values").items()
    }


def substitute(value: Any, texts: Mapping[str, str], path: FieldPath = ()) -> Any:
    """Like `fill`, with no check that each name is used."""
    if isinstance(value, Mapping):
        return {
            _filled(key, texts) if _is_open_key(key) else key: substitute(item, texts, (*path, key))
            for key, item in value.items()
        }
    if isinstance(value, list):
        return [substitute(item, texts, (*path, at)) for at, item in enumerate(value)]
    if not isinstance(value, str) or (text := _filled(value, texts)) == value:
        return value
    if path and path[-1] in _EMBEDDED_YAML:
        _refuse_new_structure(value, texts, path)
    typed = text if _wants_text(path) else yaml_text.resolve(text.strip())
    return typed if isinstance(typed, int | float) and math.isfinite(typed) else text


def restore(template: Any, manifest: Any, texts: Mapping[str, str], path: FieldPath = ()) -> Any:
    """The manifest, with the template's placeholders back where they fill to the same value."""
    if not texts:
        return manifest
    if isinstance(template, dict) and isinstance(manifest, dict):
        keys = {_filled(key, texts) if _is_open_key(key) else key: key for key in template}
        return {
            keys.get(key, key): restore(template.get(keys.get(key)), item, texts, (*path, key))
            for key, item in manifest.items()
        }
    if isinstance(template, list) and isinstance(manifest, list):
        # Items may have moved, so each looks for its own, and else takes the one in its position.
        # A new group may be a copy of any other, whose Pods may have been given a credential.
        own = {identity(substitute(item, texts, (*path, 0))): item for item in template}
        pods = [{"template": pod} for group in template if (pod := dig(group, "template"))]
        items = []
        for at, item in enumerate(manifest):
            name = identity(item)
            models = [own[name]] if name in own else [dig(template, at), *pods]
            tries = (restore(model, item, texts, (*path, at)) for model in models)
            items.append(max(tries, key=lambda result: repr(result).count("$")))
        return items
    is_unchanged = isinstance(template, str) and substitute(template, texts, path) == manifest
    return template if is_unchanged else manifest


def traced(written: object, manifest: Any, secrets: Mapping[str, str]) -> Any:
    """The manifest with each secret as its placeholder, even if it was copied or its text edited.

    A text that `written` has under the same name stays: a password may be a word like `postgres`.
    """
    known: set[tuple[str, str]] = set()

    def note(text: str, name: str) -> str:
        known.add((text, name))
        return text

    with_texts(written, note)
    as_written = {_filled(text, secrets): text for text, _ in sorted(known) if _names(text)}
    held = {(key, name) for text, name in known for key in _names(text)}

    def unfill(text: str, name: str) -> str:
        if (text, name) in known:
            return text
        text = as_written.get(text, text)
        # The longest first, since one may hold another.
        for key, secret in sorted(secrets.items(), key=lambda item: -len(item[1])):
            if text == secret or len(secret) >= SHORTEST_TRACED:
                text = text.replace(secret, f"${{{key}}}")
            elif (key, name) in held:
                text = re.sub(rf"(?<![^\W_]){re.escape(secret)}(?![^\W_])", f"${{{key}}}", text)
        return text

    return with_texts(manifest, unfill)


def with_texts(value: Any, change: Callable[[str, str], str], name: str = "") -> Any:
    """A copy in which each text is `change(text, name)`, by the name of its field or variable."""
    if isinstance(value, dict):
        return {
            key: with_texts(item, change, str(value.get("name", name) if key == "value" else key))
            for key, item in value.items()
        }
    if isinstance(value, list):
        return [with_texts(item, change, name) for item in value]
    return change(value, name) if isinstance(value, str) else value


def marked_texts(value: object, path: FieldPath = ()) -> Iterator[tuple[FieldPath, str]]:
    """The keys and values that may hold a placeholder or a template's mark."""
    if isinstance(value, str):
        if "$" in value or "{" in value or r"\x24" in value:
            yield path, value
    elif isinstance(value, Mapping):
        for key, item in value.items():
            if _is_open_key(key):
                yield (*path, key), key
            yield from marked_texts(item, (*path, key))
    elif isinstance(value, list):
        for position, item in enumerate(value):
            yield from marked_texts(item, (*path, position))


def _names(text: str) -> list[str]:
    return list(dict.fromkeys(match[1] or match[2] for match in _PLACEHOLDER.finditer(text)))


def _filled(text: str, texts: Mapping[str, str]) -> str:
    return _PLACEHOLDER.sub(lambda match: texts.get(match[1] or match[2], match[0]), text)


def _is_open_key(key: object) -> bool:
    """Keys such as `$patch` and `$ref` are not placeholders."""
    return isinstance(key, str) and "$" in key and not re.match(r"\$[a-z]", key)


def _is_script(path: FieldPath, text: str) -> bool:
    field = str(path[-1]) if path else ""
    return (
        not _NOT_OURS.isdisjoint(path)
        or field.endswith(("/last-applied-configuration", ".sh", ".py"))
        or ("\n" in text.strip() and field not in _EMBEDDED_YAML)
    )


def _wants_text(path: FieldPath) -> bool:
    if not path or _TEXT_FIELD.fullmatch(str(path[-1])):
        return True
    return len(path) > 1 and path[-2] in _HOLDS_TEXT


def _refuse_new_structure(text: str, texts: Mapping[str, str], path: FieldPath) -> None:
    """Ray parses these fields as YAML again, where a value must stay one value."""
    harmless = dict.fromkeys(_names(text), "x")
    expected = _shape(_filled(text, harmless))
    for name in harmless:
        if texts.get(name) and _shape(_filled(text, {**harmless, name: texts[name]})) != expected:
            raise InvalidSpec(
                f"The value of ${name} would change the YAML inside {field_name(path[-1:])}. "
                "Leave quotes, line breaks and ': ' out of it, or edit that field by hand."
            )


def _shape(text: str) -> list[type] | None:
    try:
        return [type(event) for event in yaml.parse(text, yaml.BaseLoader)]
    except yaml.YAMLError:
        return None
