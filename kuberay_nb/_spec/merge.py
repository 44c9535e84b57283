"""Merge a spec's edits with those that others have made since it was read."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from kuberay_nb._core.errors import Conflict
from kuberay_nb._core.manifest import Tree, dig, dig_items, plain_copy
from kuberay_nb._spec import code_files
from kuberay_nb._spec.diff import positions_by_name, respelled
from kuberay_nb._spec.files.yaml_text import dump
from kuberay_nb._spec.runtime_env import yaml_mapping


def merge(base: Tree, mine: Tree, theirs: Tree) -> Tree:
    """`theirs`, with the edits that lead from `base` to `mine`. Raises where the two collide."""
    base = respelled(plain_copy(base), theirs)
    mine = respelled(respelled(plain_copy(mine), theirs), base)
    _follow_autoscaler(base, mine, theirs)
    collisions: list[str] = []
    merged: Tree = plain_copy(_merged("", base, mine, theirs, collisions))
    if collisions:
        raise Conflict(
            f"Nothing was changed, as your edit collides with one made since this spec was read: "
            f"{', '.join(collisions)}. Read the spec again, and repeat your edit on that."
        )
    # A group that one side added must get the files that the other changed.
    cluster = dig(merged, "spec", "rayClusterConfig")
    if merged not in (mine, theirs) and (volume := code_files.volume_in(cluster)):
        code_files.mount(cluster, volume)
    return merged


def _follow_autoscaler(base: Tree, mine: Tree, theirs: Tree) -> None:
    """Move the base's counts, and those that `mine` left alone, to where the autoscaler has."""
    if not dig(theirs, "spec", "enableInTreeAutoscaling"):
        return
    was, wanted, now = (
        {str(group.get("groupName")): group for group in _groups(side)}
        for side in (base, mine, theirs)
    )
    for name in was.keys() & now.keys():
        count = now[name].get("replicas")
        if name in wanted and wanted[name].get("replicas") == was[name].get("replicas"):
            wanted[name]["replicas"] = count
        was[name]["replicas"] = count


def _groups(manifest: Tree) -> list[Any]:
    return dig_items(manifest, "spec", "workerGroupSpecs")


def _merged(field: str, base: Any, mine: Any, theirs: Any, collisions: list[str]) -> Any:
    """The merge of one field. None stands for absent."""
    if mine in (base, theirs):
        return theirs
    if theirs == base:
        return mine
    sides = base, mine, theirs
    if field == "spec.serveConfigV2":
        configs = [yaml_mapping(side) if isinstance(side, str) else None for side in sides]
        if None not in configs:
            return dump(_merged(field, configs[0], configs[1], configs[2], collisions))
    # Two new items of one name are rivals, but two new sets of labels are not.
    is_new_mapping = base is None and not field.endswith("]")
    if all(isinstance(side, Mapping) for side in (sides[1:] if is_new_mapping else sides)):
        return _entries(f"{field}." if field else "", "", base or {}, mine, theirs, collisions)
    was, wanted, now = map(_by_name, sides)
    if was is not None and wanted is not None and now is not None:
        return list(_entries(f"{field}[", "]", was, wanted, now, collisions).values()) or None
    collisions.append(field)
    return theirs


def _entries(
    opening: str, closing: str, base: Tree, mine: Tree, theirs: Tree, collisions: list[str]
) -> Tree:
    kept = [key for key in base if key in mine]
    is_reordered = list(mine)[: len(kept)] != kept
    merged = {
        key: _merged(
            f"{opening}{key}{closing}", base.get(key), mine.get(key), theirs.get(key), collisions
        )
        for key in ({**mine, **theirs} if is_reordered else {**theirs, **mine})
    }
    return {key: value for key, value in merged.items() if value is not None}


def _by_name(items: Any) -> Tree | None:
    """A list's items by name, or None if they have none. An absent list is an empty one."""
    if items in (None, []):
        return {}
    return {name: items[at] for name, at in positions_by_name(items).items()} or None
