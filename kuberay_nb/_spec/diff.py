"""What differs between two manifests, and whether KubeRay builds a new cluster for it."""

from __future__ import annotations

import copy
import difflib
import re
from collections.abc import Iterator, Mapping
from typing import Any, Literal, NamedTuple

from kuberay_nb._core.manifest import dig, dig_text
from kuberay_nb._core.quantities import quantity_or_none
from kuberay_nb._core.redaction import masked
from kuberay_nb._spec.files.yaml_text import dump

_HIDDEN_CHANGE = "~ a hidden value changes"

Upgrade = Literal["ignored", "groups added", "new cluster"]

_COUNTS = ("replicas", "minReplicas", "maxReplicas", "scaleStrategy")
_INJECTED = ("tolerations", "schedulingGates")
_LAST_TO_HASH_INJECTED = (1, 5, 1)

# KubeRay and Kueue write a resource back from Go's types, which add or drop these fields when they
# are empty, zero or false. Any other field may mean something by being there, as `emptyDir: {}`.
_TEXT_MAPS = {"labels", "annotations", "nodeSelector", "rayStartParams", "headServiceAnnotations"}
_QUANTITY_MAPS = {"limits", "requests", "overhead"}
_QUANTITIES = {"sizeLimit", "size", "divisor"}
_ZERO_IS_ABSENT = {
    *_TEXT_MAPS,
    *_QUANTITY_MAPS,
    *("metadata", "spec", "status", "loadBalancer", "resources", "scaleStrategy", "divisor"),
    *("value", "key", "operator", "effect", "medium", "subPath", "name", "serviceAccountName"),
    *("readOnly", "hostNetwork", "hostPID", "hostIPC", "stdin", "tty", "suspend"),
    *("initialDelaySeconds", "hostPort", "nodePort", "targetPort", "excludeHeadPodFromServeSvc"),
}


class Difference(NamedTuple):
    field: str
    lines: tuple[str, ...]
    """Each starts with `-`, `+`, `~` or, for context, a space."""


class _Side(NamedTuple):
    """Values are compared as they are, and shown as masked in their whole manifest."""

    value: Any
    shown: Any

    def at(self, step: str | int | None) -> _Side:
        if step is None:
            return _Side(None, None)
        return _Side(dig(self.value, step), dig(self.shown, step))


def differences(before: Mapping[str, Any], after: Mapping[str, Any]) -> tuple[Difference, ...]:
    """Each field that differs between two manifests, with credentials masked."""
    return tuple(_walk("", _Side(before, masked(before)), _Side(after, masked(after))))


def _walk(field: str, old: _Side, new: _Side) -> Iterator[Difference]:
    if old.value == new.value:
        return
    if isinstance(old.value, Mapping) and isinstance(new.value, Mapping):
        for key in {**old.value, **new.value}:
            yield from _walk(f"{field}.{key}" if field else key, old.at(key), new.at(key))
        return
    was, now = positions_by_name(old.value), positions_by_name(new.value)
    if was and now and [n for n in was if n in now] == [n for n in now if n in was]:
        for name in {**was, **now}:
            yield from _walk(f"{field}[{name}]", old.at(was.get(name)), new.at(now.get(name)))
        return
    compared = list(difflib.unified_diff(_lines(old.shown), _lines(new.shown), n=2))[2:]
    lines = [" …" if line.startswith("@@") else line for line in compared[1:]]
    yield Difference(field, tuple(f"{x[0]} {x[1:]}" for x in lines) or (_HIDDEN_CHANGE,))


def respelled(value: Any, like: Any, field: str = "") -> Any:
    """`value`, written as `like` wherever the two mean the same to a controller.

    So `cpu: 1000m` becomes `cpu: "1"`, and `resources: {}` comes or goes.
    """
    if _is_absent(field, value) and _is_absent(field, like):
        return copy.deepcopy(like)
    if field in _TEXT_MAPS:
        return value
    if field in _QUANTITIES:
        amount = quantity_or_none(value)
        return like if amount is not None and amount == quantity_or_none(like) else value
    if isinstance(value, Mapping) and isinstance(like, Mapping):
        fields = {
            key: respelled(
                value.get(key), like.get(key), "size" if field in _QUANTITY_MAPS else key
            )
            for key in {**value, **like}
        }
        return {key: item for key, item in fields.items() if item is not None}
    if isinstance(value, list) and isinstance(like, list):
        names, known = positions_by_name(value), positions_by_name(like)
        places = [known.get(name, len(like)) for name in names] if known else []
        return [
            respelled(item, dig(like, place))
            for item, place in zip(value, places or range(len(value)), strict=True)
        ]
    return value


def _is_absent(field: str, value: object) -> bool:
    if value is None or value == []:
        return True
    if field not in _ZERO_IS_ABSENT:
        return False
    if isinstance(value, Mapping) and field not in _TEXT_MAPS:
        return all(_is_absent(key, item) for key, item in value.items())
    return not value or (field, value) == ("divisor", "0")


def positions_by_name(items: object) -> dict[str, int]:
    """By name, if this is a list whose items all have names of their own."""
    if not isinstance(items, list):
        return {}
    names = [dig_text(item, "groupName") or dig_text(item, "name") for item in items]
    found = {name: position for position, name in enumerate(names) if name}
    return found if len(found) == len(items) else {}


def _lines(value: object) -> list[str]:
    if value is None:
        return []
    if isinstance(value, str):
        return value.splitlines() or ["''"]
    return dump(value).removesuffix("...\n").splitlines()


def compared_part(
    config: Mapping[str, Any], *, groups: int | None = None, operator: str | None = None
) -> dict[str, Any]:
    """What KubeRay hashes of a cluster's spec, with only the first `groups` worker groups.

    `operator` is its version. If that is not known, it is taken to be recent.
    """
    version = tuple(map(int, re.findall(r"\d+", operator or "")[:3]))
    is_old = bool(version) and version <= _LAST_TO_HASH_INJECTED
    part = copy.deepcopy(dict(config))
    part.pop("upgradeStrategy", None)
    workers = part["workerGroupSpecs"] = (part.get("workerGroupSpecs") or [])[:groups]
    for group in [part.get("headGroupSpec") or {}, *workers]:
        for name in _COUNTS:
            group.pop(name, None)
        for name in () if is_old else _INJECTED:
            (dig(group, "template", "spec") or {}).pop(name, None)
    return part


def upgrade_for(
    old: Mapping[str, Any], new: Mapping[str, Any], operator: str | None = None
) -> Upgrade:
    """What that version of KubeRay does when a RayService's cluster config becomes `new`."""
    before = compared_part(old, operator=operator)
    if before == compared_part(new, operator=operator):
        return "ignored"
    first = compared_part(new, groups=len(before["workerGroupSpecs"]), operator=operator)
    return "groups added" if before == first else "new cluster"


def makes_new_clusters(service_spec: Mapping[str, Any]) -> bool:
    """Whether a RayService's upgrade strategy lets KubeRay replace its cluster."""
    return bool(dig(service_spec, "upgradeStrategy", "type") != "None")
