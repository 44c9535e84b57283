"""Merge a user's or a plugin's Pod template into a group, as `kubectl patch` does."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from typing import Any, cast

from kuberay_nb._core import arguments
from kuberay_nb._core.errors import InvalidSpec
from kuberay_nb._core.findings import FieldPath
from kuberay_nb._core.manifest import (
    CONTAINER,
    POD,
    Tree,
    add_item,
    dig,
    dig_items,
    dig_mapping,
    drop_items,
    named,
    plain_copy,
    put,
)

_MERGE_KEYS = {
    "containers": "name",
    "initContainers": "name",
    "env": "name",
    "volumes": "name",
    "imagePullSecrets": "name",
    "volumeMounts": "mountPath",
    "ports": "containerPort",
}
# Each item of these has one source, so a mixture of two items would be invalid.
_REPLACED_WHOLE = ("env", "volumes")

_CONTAINERS = (*POD, "containers")
_LISTS = (*_MERGE_KEYS, "tolerations")
_MAPPINGS = ("metadata", "spec", "labels", "annotations", "nodeSelector", "resources")


def read_pod_template(group: Tree) -> Tree:
    template: Tree = plain_copy(dig_mapping(group, "template"))
    return template


def merge_pod_template(group: Tree, value: object) -> None:
    """Apply `pod_template=` to a group as a strategic merge patch."""
    patch = plain_copy(arguments.mapping(value, "pod_template"))
    for key in patch:
        if key not in ("metadata", "spec"):
            raise InvalidSpec(
                f"A pod_template holds only 'metadata' and 'spec', not {key!r}. "
                f"Write it like {{'spec': {{{key!r}: ...}}}}."
            )
    ray_name = dig(group, *CONTAINER, "name")
    for container in dig_items(patch, "spec", "containers"):
        name = cast(Tree, container).setdefault("name", ray_name)
        if "image" not in container and not named(group, *POD, "containers", name=name):
            raise InvalidSpec(
                f"The pod_template adds a container {name!r} with no image. Give it one, or, to "
                f"change Ray's own container, name it {ray_name!r} or leave the name out."
            )
    if patch:
        group["template"] = _merge(group.get("template"), patch, "template")


def patch_between(base: Any, wanted: Any, field: str = "") -> Any:
    """A small patch that merges `base` into `wanted`, if one can. Tolerations are only added."""
    if isinstance(base, dict) and isinstance(wanted, dict):
        changed = [key for key in wanted if base.get(key) != wanted[key]]
        removed = dict.fromkeys(key for key in base if key not in wanted)
        return {key: patch_between(base.get(key), wanted[key], key) for key in changed} | removed
    if not (isinstance(base, list) and isinstance(wanted, list)):
        return wanted
    if field == "tolerations":
        return [item for item in wanted if item not in base]
    return _items_between(base, wanted, field) if field in _MERGE_KEYS else wanted


def _items_between(base: list[Any], wanted: list[Any], field: str) -> list[Any]:
    """Items that are out of order are deleted, and added again at the end."""
    key, patch, rest = _MERGE_KEYS[field], [], list(wanted)
    for old in base:
        if not rest or dig(rest[0], key) != old[key]:
            patch.append({key: old[key], "$patch": "delete"})
        elif (new := rest.pop(0)) != old:
            whole = field in _REPLACED_WHOLE
            patch.append(new if whole else {key: old[key], **patch_between(old, new)})
    return patch + rest


def _merge(base: Any, patch: Any, field: str) -> Any:
    if isinstance(patch, dict):
        merged = dict(base) if isinstance(base, dict) else {}
        for key, value in patch.items():
            if value is None:
                merged.pop(key, None)
            else:
                merged[key] = _merge(merged.get(key), value, key)
        return merged
    if not isinstance(patch, list):
        return patch
    items = list(base) if isinstance(base, list) else []
    if field == "tolerations":
        return items + [item for item in patch if item not in items]
    return _merge_items(items, patch, field) if field in _MERGE_KEYS else patch


def _merge_items(items: list[Any], patch: list[Any], field: str) -> list[Any]:
    key = _MERGE_KEYS[field]
    for item in patch:
        if dig(item, key) is None:
            raise InvalidSpec(f"An item of {field!r} in the pod_template has no {key!r}. Add one.")
        keys = [dig(old, key) for old in items]
        at = keys.index(item[key]) if item[key] in keys else len(items)
        base = None if field in _REPLACED_WHOLE else dig(items, at)
        items[at : at + 1] = [] if item.get("$patch") == "delete" else [_merge(base, item, "")]
    return items


def checked(template: object) -> Tree:
    """Validate a plugin's template, and return a plain copy that `add` and `remove` accept."""
    plain = json.loads(json.dumps(plain_copy(template), allow_nan=False))
    if not isinstance(plain, dict) or plain.keys() - {"metadata", "spec"}:
        raise InvalidSpec("a Pod template is a dict that holds only 'metadata' and 'spec'")
    add(bare_group(), plain)
    return plain


def bare_group() -> Tree:
    """A group with only an empty Ray container."""
    return {"template": {"spec": {"containers": [{"name": "ray-worker"}]}}}


def add(group: Tree, template: Tree) -> None:
    """Add a plugin's template to a group. Values that the group has already stay."""
    for path, value, is_item in _leaves(("template",), template):
        if not is_item:
            if dig(group, *path) is None:
                put(group, path, plain_copy(value))
        elif key := _MERGE_KEYS.get(str(path[-1])):
            add_item(group, path, plain_copy(value), key=key)
        elif value not in (items := dig(group, *path, default=[])):
            put(group, path, [*items, plain_copy(value)])


def remove(group: Tree, template: Tree) -> None:
    """Undo `add`. Values that were changed since stay."""
    for path, value, is_item in _leaves(("template",), template):
        if is_item:
            drop_items(group, path, lambda item, added=value: item == added)  # type: ignore[misc]
        elif dig(group, *path) == value:
            put(group, path, None)


def _leaves(path: FieldPath, value: Any) -> Iterator[tuple[FieldPath, Any, bool]]:
    """Each value with its path, and whether it is one item of the list there."""
    field = str(path[-1])
    if field in _LISTS:
        if not isinstance(value, list) or not all(isinstance(item, dict) for item in value):
            raise InvalidSpec(f"{field} must be a list of dicts")
        for item in value:
            if path == _CONTAINERS and "name" not in item:
                yield from _leaves(CONTAINER, item)
            elif field in _MERGE_KEYS and _MERGE_KEYS[field] not in item:
                raise InvalidSpec(f"an item of {field} has no {_MERGE_KEYS[field]}")
            elif field in ("containers", "initContainers") and "image" not in item:
                raise InvalidSpec("a container with a name needs an image; Ray's has no name")
            else:
                yield path, item, True
    elif isinstance(value, Mapping):
        for key, part in value.items():
            yield from _leaves((*path, key), part)
    elif field in _MAPPINGS:
        raise InvalidSpec(f"{field} must be a dict")
    elif value is not None:
        yield path, value, False
