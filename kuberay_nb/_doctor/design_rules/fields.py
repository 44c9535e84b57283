"""The manifest against the schema: unknown, misplaced, missing and mistyped fields."""

from __future__ import annotations

import difflib
import json
import shlex
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress

from kuberay_nb._core.errors import InvalidSpec
from kuberay_nb._core.redaction import is_secret_name
from kuberay_nb._core.wording import counted
from kuberay_nb._doctor.field import Field, Problem, Problems
from kuberay_nb._doctor.resource import Resource
from kuberay_nb._doctor.rule import rule
from kuberay_nb._doctor.schema import (
    TYPES,
    right_locations,
    schema_fields,
    similar_field,
    unknown_fields,
)
from kuberay_nb._spec import schema
from kuberay_nb._spec.files.placeholders import placeholders_in
from kuberay_nb._spec.files.yaml_text import dump
from kuberay_nb._spec.runtime_env import yaml_mapping

_API_VERSION = "ray.io/v1"
_ONLY_OF_WORKERS = ("groupName", "replicas", "minReplicas", "maxReplicas", "numOfHosts")
_ONLY_OF_THE_HEAD = ("serviceType", "headService", "enableIngress")
# Free text, where a dollar sign may be meant.
_FREE_TEXT = {"value", "annotations", "serveConfigV2", "runtimeEnvYAML"}


@rule(
    "unfilled-placeholder",
    "error",
    "Write the value. In Python, kn.load(path, values={...}) fills it in.",
)
def unfilled_placeholder(resource: Resource) -> Problems:
    """A `$NAME` or `${NAME}` from a tutorial was never filled in."""
    places: dict[str, list[Field]] = defaultdict(list)
    for path, name in placeholders_in(resource.top.root):
        field = resource.top[tuple(step if type(step) is int else str(step) for step in path)]
        holds_secret = any(map(is_secret_name, (field.key, field.parent["name"].text)))
        if holds_secret and field.text.strip("${}") != name:
            continue  # most likely a password with a dollar sign in it
        places[name].append(field)
    for name, fields in places.items():
        broken = [field for field in fields if _FREE_TEXT.isdisjoint(field.path)]
        others = f" It is in {counted(len(fields) - 1, 'other place')} too." if fields[1:] else ""
        first, fate = (broken or fields)[0], "Kubernetes will not fill it"
        is_pasted = first.key == "runtimeEnvYAML" and resource.pastes_into_bash
        if is_pasted and "printf %s" not in first.text:
            fate = "the submitter's shell will empty it"
        message = f"The placeholder ${name} is not filled in, and {fate}.{others}"
        yield Problem(first, message, covers=tuple(broken)) if broken else first.warning(message)


@rule("api-version", "error", f"Write apiVersion: {_API_VERSION}.")
def api_version(resource: Resource) -> Problems:
    """The `apiVersion` is missing or misspelt. The old `ray.io/v1alpha1` is a warning."""
    version = resource.top["apiVersion"]
    if version.value == _API_VERSION:
        return
    if is_old := version.value == "ray.io/v1alpha1":
        message = (
            "apiVersion ray.io/v1alpha1 is deprecated. KubeRay still serves it, but without newer "
            f"fields such as numOfHosts. kuberay-nb launches it as {_API_VERSION}."
        )
    elif version:
        message = f"apiVersion {version.text!r} is not KubeRay's."
    else:
        message = "There is no apiVersion."
    edits = [version.set_to(_API_VERSION)]
    yield version.problem(message, severity="warning" if is_old else None, edits=edits)


@rule("misspelt-field", "error", "Correct the field's name.")
def misspelt_field(resource: Resource) -> Problems:
    """A field's name is nearly that of a known one."""
    for field, parent in unknown_fields(resource):
        if meant := similar_field(field, parent):
            message = f"There is no field {field.key} here, so it has no effect."
            is_encoded = field.key == "runtimeEnv" and field.text and not yaml_mapping(field.text)
            fix = "Decode its base64, and write that as runtimeEnvYAML." if is_encoded else None
            yield field.misnamed(message, meant.field, fix)


@rule("misplaced-field", "error", "Move the field; its indentation is probably wrong.")
def misplaced_field(resource: Resource) -> Problems:
    """A known field is at the wrong level, where it is dropped or refused."""
    for group in resource.groups:
        other = "a worker group" if group.is_head else "the head"
        for name in _ONLY_OF_WORKERS if group.is_head else _ONLY_OF_THE_HEAD:
            if field := group.spec[name]:
                message = f"Only {other} has {name}, so it has no effect on {group}."
                yield field.problem(message, "Remove it.", set_to=None)
    for field, parent in unknown_fields(resource):
        if locations := right_locations(resource, field, parent):
            # Which of several groups was meant is not ours to guess.
            groups = {home.field.path[: len(resource.cluster.path) + 2] for home in locations}
            is_clear = len(groups) == 1 or "template" not in locations[0].field.path
            home, message = locations[0].field, f"{field.key} does not belong here"
            message += ", so it has no effect."
            if is_clear:
                yield field.misnamed(message, home, f"Move it to {home.dotted}.")
            else:
                yield field.problem(message, f"Move it to {home.dotted}, or to another group.")


@rule("unknown-field", "warning", "Remove it, unless your KubeRay or Kubernetes is newer.")
def unknown_field(resource: Resource) -> Problems:
    """A field is unknown to KubeRay 1.7."""
    for field, parent in unknown_fields(resource):
        if parent.known:
            yield field.problem(f"{field.key} is not a field that KubeRay 1.7 knows here.")


@rule("wrong-type", "error", "Write a value of the type that the field takes.")
def wrong_type(resource: Resource) -> Problems:
    """A value has the wrong type, such as an unquoted number where text is wanted."""
    for place in schema_fields(resource):
        if place.is_mistyped:
            field, (types, wanted) = place.field, TYPES[place.expected.get("type")]
            found = (words for kinds, words in TYPES.values() if type(field.value) in kinds)
            message = f"{_label(field)} must be {wanted}, but it is {next(found, 'empty')}."
            fix, meant = _retyped(field, types) or (f"Write {wanted}.", None)
            yield field.problem(message, fix, edits=[] if meant is None else [field.set_to(meant)])


@rule("invalid-value", "error", "Write one of the values that the field takes.")
def invalid_value(resource: Resource) -> Problems:
    """A value is not one of a field's choices, is out of range, or is no quantity."""
    for place in schema_fields(resource):
        field, expected = place.field, place.expected
        text = field.text
        choices = {choice.lower(): choice for choice in expected.get("enum", ()) if choice}
        if choices and text and text not in choices.values():
            close = difflib.get_close_matches(text.lower(), choices, n=1, cutoff=0.85)
            yield field.problem(
                f"{_label(field)} cannot be {text!r}.",
                f"Write {' or '.join(choices.values())}.",
                edits=[field.set_to(choices[match]) for match in close],
            )
        elif expected is schema.QUANTITY and isinstance(field.value, str):
            if field.quantity is None or text != text.strip():
                yield field.problem(
                    f"{_label(field)} is {text!r}, which is not a Kubernetes quantity.",
                    "Write it like 4, 500m or 16Gi: no space, and no B.",
                )
        elif expected.get("format") == "int32" and (number := field.integer) is not None:
            least = expected.get("minimum", -(2**31))
            if number < least:
                yield field.problem(f"{_label(field)} is too small.", f"Make it {least} or more.")
            elif number >= 2**31:
                yield field.problem(f"{_label(field)} is too large.", f"Keep it below {2**31}.")


@rule("missing-field", "error", "Add the field.")
def missing_field(resource: Resource) -> Problems:
    """A required field is absent."""
    for place in schema_fields(resource):
        required = place.expected.get("required", ())
        for child in map(place.child, required if isinstance(place.field.value, Mapping) else ()):
            if not child.field and "default" not in child.expected:
                yield child.field.problem(
                    f"{child.field.key} is required.", f"Add {child.field.key}."
                )


def _retyped(field: Field, types: tuple[type, ...]) -> tuple[str, object] | None:
    """Return the fix for a mistyped value, and the value that was most likely meant."""
    value = field.value
    if str in types and isinstance(value, bool | int | float):
        return "Put it in quotes.", json.dumps(value)
    if field.path[-2:-1] == ("rayStartParams",) and isinstance(value, dict):
        as_json = json.dumps(value, default=str, skipkeys=True)
        return "Write it as JSON inside literal single quotes.", shlex.quote(as_json)
    if field.key in ("runtimeEnvYAML", "serveConfigV2") and isinstance(value, dict):
        with suppress(InvalidSpec):
            return f"Write {field.key}: |, so that the YAML below it is text.", dump(value)
    if list in types and isinstance(value, dict):
        return "Start the item with '- '.", [value]
    if type(meant := _unquoted(field.text)) in types:
        return "Take the quotes away.", meant
    return None


def _label(field: Field) -> str:
    if isinstance(field.path[-1], int):
        return f"This item of {field.parent.key}"
    owner = field.parent["name"].text
    return f"The value of {owner}" if field.key == "value" and owner else field.key


def _unquoted(text: str) -> bool | int | None:
    if text.isdecimal() and len(text) < 19:
        return int(text)
    return {"true": True, "false": False}.get(text.lower())
