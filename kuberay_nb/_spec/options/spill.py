"""A group's spill volume, and the settings that point Ray at a claim."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping
from pathlib import PurePosixPath
from typing import Any

from kuberay_nb._core.errors import InvalidSpec, shown
from kuberay_nb._core.findings import FieldPath
from kuberay_nb._core.manifest import (
    CONTAINER,
    POD,
    Tree,
    dig,
    dig_items,
    dig_text,
    drop_items,
    named,
    put,
    put_item,
    put_resource,
    resource_of,
)
from kuberay_nb._core.quantities import to_quantity
from kuberay_nb._hardware.landing import Needs, pinned
from kuberay_nb._hardware.tpus import HYPERDISK
from kuberay_nb._spec.images import is_before
from kuberay_nb._spec.options.container import ENV
from kuberay_nb._spec.options.mounts import (
    MOUNTS,
    VOLUMES,
    Claim,
    add_volume,
    read_mounts,
    set_fs_group,
    share_claim,
    unmount,
)
from kuberay_nb._spec.spill_volume import (
    CLAIM_SPILL_DIR,
    RAY_TEMP_DIR,
    SPILL_CONFIG_ENV,
    SPILL_PARAM,
    SpillVolume,
    spill_mount_of,
    spill_volume_of,
)

# The operator gives the autoscaler the head's volume of this name, in place of its own.
_TEMP_VOLUME = "ray-logs"
_CLAIM_VOLUME = "ray-spill"
_DISK_SPEC = ("ephemeral", "volumeClaimTemplate", "spec")
_PARAM = ("rayStartParams", SPILL_PARAM)
FIRST_WITH_PARAM = (2, 45)
FIRST_WITH_WORKER_PARAM = (2, 55)
_CONFIG_ENV = {
    "name": SPILL_CONFIG_ENV,
    "value": json.dumps({"type": "filesystem", "params": {"directory_path": CLAIM_SPILL_DIR}}),
}


def read_spill(group: Tree) -> SpillVolume | None:
    return spill_volume_of(dig(group, *POD), directory=dig_text(group, *_PARAM))


def write_spill(group: Tree, value: object) -> None:
    new = _clean(group, value)
    old = read_spill(group)
    if new == old:
        return
    remove_claim_settings(group)
    mount = _own_mount(group)
    path = dig(mount, "mountPath")
    home = CLAIM_SPILL_DIR if new and new.claim else RAY_TEMP_DIR
    mounted = {source.name for source in read_mounts(group).values() if isinstance(source, Claim)}
    must_move = path != home or any(volume and volume.claim in mounted for volume in (old, new))
    if mount and (new is None or (must_move and path in (RAY_TEMP_DIR, CLAIM_SPILL_DIR))):
        unmount(group, path)
        put(group, _PARAM, None)
        mount = _own_mount(group)
    if new is None:
        put(group, _PARAM, None)
    else:
        if mount is None:
            shared = share_claim(group, Claim(new.claim)) if new.claim else None
            name = shared or add_volume(group, _CLAIM_VOLUME if new.claim else _TEMP_VOLUME, {})
            mount = {"name": name, "mountPath": home}
            put_item(group, MOUNTS, mount, key="mountPath")
            put(group, _PARAM, CLAIM_SPILL_DIR if new.claim else None)
        _write_source(group, mount.get("name"), new)
    _reserve_boot_disk(group, old, new)
    set_fs_group(group)


def default_storage_class(group: Tree) -> str | None:
    """The class for a spill disk: Hyperdisk where the machine needs it, else None (the default)."""
    machine = pinned(Needs.of(group))
    return HYPERDISK if machine and machine.needs_hyperdisk else None


def follow_machine(group: Tree, old_default: str | None) -> None:
    """Give a disk that had the old machine's default class the new machine's."""
    volume = read_spill(group)
    was_default = volume and (volume.kind, volume.storage_class) == ("ephemeral", old_default)
    if volume and was_default and old_default != default_storage_class(group):
        write_spill(group, SpillVolume(volume.size))


def write_claim_settings(head: Tree, workers: list[Tree], ray_version: str | None) -> None:
    """Make each Pod spill to its own volume, given that some of them spill to a claim.

    Before Ray 2.55 every node uses the head's directory, and since then it is their default. In
    both cases the Pods without a claim need something of their own at the same path.
    """
    groups = [head, *workers]
    for group in groups:
        remove_claim_settings(group)
    claimed = [_has_claim(group) for group in groups]
    everywhere = claimed[0] or (any(claimed) and is_before(ray_version, FIRST_WITH_WORKER_PARAM))
    has_param = not is_before(ray_version, FIRST_WITH_PARAM)
    for group, has_claim in zip(groups, claimed, strict=True):
        if everywhere and not has_claim:
            _mount_at_claim_path(group)
        if has_param and (everywhere or has_claim):
            put(group, _PARAM, CLAIM_SPILL_DIR)
    if everywhere and not has_param:
        put_item(head, ENV, dict(_CONFIG_ENV))


def claim_settings(group: Tree) -> list[object]:
    """What `write_claim_settings` has written in a group."""
    mounts = [m for m in dig_items(group, *MOUNTS) if m.get("mountPath") == CLAIM_SPILL_DIR]
    config = [entry for entry in dig_items(group, *ENV) if entry == _CONFIG_ENV]
    return [*mounts, *config, dig(group, *_PARAM)] if mounts else []


def _clean(group: Tree, value: object) -> SpillVolume | None:
    if value is None:
        return None
    if not isinstance(value, SpillVolume):
        raise InvalidSpec(
            f"spill must be a SpillVolume, such as SpillVolume('200Gi') or a plan's .volume, "
            f"not {shown(value)}."
        )
    if value.claim:
        return SpillVolume(claim=value.claim)
    if value.kind == "ephemeral" and value.storage_class is None:
        return SpillVolume(value.size, storage_class=default_storage_class(group))
    return value


def _own_mount(group: Tree) -> Mapping[str, Any] | None:
    """The mount that takes the spill, unless it is one of `mounts=` and holds more than that."""
    directory = dig_text(group, *_PARAM)
    mount = spill_mount_of(dig(group, *POD), directory=directory)
    path = dig(mount, "mountPath")
    if path not in read_mounts(group):
        return mount
    return (
        None if PurePosixPath(path) in PurePosixPath(directory or RAY_TEMP_DIR).parents else mount
    )


def _write_source(group: Tree, name: object, new: SpillVolume) -> None:
    """Change a volume in place, so that fields which we do not model stay."""
    source = {"ephemeral": "ephemeral", "emptyDir": "emptyDir", "claim": "persistentVolumeClaim"}
    volume: Tree = dict(named(group, *VOLUMES, name=name) or {})
    if source[new.kind] not in volume:
        volume = {"name": name}
    fields: dict[FieldPath, object]
    if new.kind == "claim":
        fields = {("persistentVolumeClaim", "claimName"): new.claim}
    elif new.kind == "emptyDir":
        fields = {("emptyDir", "sizeLimit"): new.size, ("emptyDir", "medium"): None}
    else:
        modes = dig(volume, *_DISK_SPEC, "accessModes", default=["ReadWriteOnce"])
        fields = {
            (*_DISK_SPEC, "accessModes"): modes,
            (*_DISK_SPEC, "storageClassName"): new.storage_class,
            (*_DISK_SPEC, "resources", "requests", "storage"): new.size,
        }
    for path, value in fields.items():
        put(volume, path, value)
    put_item(group, VOLUMES, volume)


def _reserve_boot_disk(group: Tree, old: SpillVolume | None, new: SpillVolume | None) -> None:
    """An emptyDir counts as `ephemeral-storage`. What was reserved beyond it stays reserved."""
    before, after = (v.size_bytes or 0 if v and v.kind == "emptyDir" else 0 for v in (old, new))
    if before != after:
        reserved = math.ceil(resource_of(dig(group, *CONTAINER), "ephemeral-storage") or 0)
        total = max(0, reserved - before) + after
        put_resource(group, "ephemeral-storage", to_quantity(total) if total else None)


def _has_claim(group: Tree) -> bool:
    mount = spill_mount_of(dig(group, *POD), directory=CLAIM_SPILL_DIR)
    volume = named(group, *VOLUMES, name=dig(mount, "name"))
    ours = dig(mount, "mountPath") == CLAIM_SPILL_DIR
    return ours and dig(volume, "persistentVolumeClaim") is not None


def _mount_at_claim_path(group: Tree) -> None:
    own = spill_mount_of(dig(group, *POD), directory=dig_text(group, *_PARAM))
    if own:
        mount = {"name": own.get("name"), "mountPath": CLAIM_SPILL_DIR, "subPath": "spill"}
    else:
        name = add_volume(group, _CLAIM_VOLUME, {"emptyDir": {}})
        mount = {"name": name, "mountPath": CLAIM_SPILL_DIR}
    put_item(group, MOUNTS, mount, key="mountPath")


def remove_claim_settings(group: Tree) -> None:
    """Undo what `write_claim_settings` wrote."""
    if dig(group, *_PARAM) == CLAIM_SPILL_DIR:
        put(group, _PARAM, None)
    drop_items(group, ENV, lambda entry: entry == _CONFIG_ENV)
    if not _has_claim(group):
        unmount(group, CLAIM_SPILL_DIR)
