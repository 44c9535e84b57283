"""Buckets and claims, and their mounts in the Ray container."""

from __future__ import annotations

import itertools
import posixpath
import re
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any, cast

from kuberay_nb._core import arguments
from kuberay_nb._core.errors import InvalidSpec
from kuberay_nb._core.manifest import (
    CONTAINER,
    POD,
    Tree,
    dig,
    dig_items,
    dig_text,
    drop_named,
    named,
    put,
    put_item,
)
from kuberay_nb._spec.options.placement import ANNOTATIONS, FUSE_ANNOTATION
from kuberay_nb._spec.spill_volume import CLAIM_SPILL_DIR, RAY_TEMP_DIR

MOUNTS = (*CONTAINER, "volumeMounts")
VOLUMES = (*POD, "volumes")

FUSE_DRIVER = "gcsfuse.csi.storage.gke.io"
_SPILL_PATHS = (RAY_TEMP_DIR, CLAIM_SPILL_DIR)
# Ray's images run as this user and group, and a new disk or a FUSE mount belongs to root.
_RAY_UID, RAY_GID = 1000, 100
_OWNERSHIP = {"fsGroup": RAY_GID, "fsGroupChangePolicy": "OnRootMismatch"}


@dataclass(frozen=True)
class Bucket:
    """A Cloud Storage bucket to mount: `Bucket("b")`, or one folder, `Bucket("gs://b/data")`.

    The cluster needs GKE's Cloud Storage FUSE driver, and the Pods' service account needs access.
    """

    name: str
    _: KW_ONLY
    folder: str | None = None
    read_only: bool = False

    def __post_init__(self) -> None:
        name, _, folder = arguments.word(self.name, "bucket").removeprefix("gs://").partition("/")
        if not re.fullmatch(r"[a-z0-9]([-_.a-z0-9]{0,220}[a-z0-9])?", name):
            raise InvalidSpec(
                f"{self.name!r} is not a Cloud Storage bucket. Write it like my-bucket or "
                "gs://my-bucket/folder."
            )
        parts = [folder, "" if self.folder is None else arguments.word(self.folder, "folder")]
        folder = "/".join(step for part in parts for step in part.split("/") if step)
        if "," in folder:
            raise InvalidSpec(
                f"The folder {folder!r} has a comma, which would end the mount option. "
                "Mount the folder above it."
            )
        read_only = arguments.flag(self.read_only, "read_only")
        vars(self).update(name=name, folder=folder or None, read_only=read_only)


@dataclass(frozen=True)
class Claim:
    """An existing PersistentVolumeClaim to mount. Several Pods cannot share a ReadWriteOnce one."""

    name: str
    _: KW_ONLY
    read_only: bool = False

    def __post_init__(self) -> None:
        vars(self)["read_only"] = arguments.flag(self.read_only, "read_only")
        vars(self)["name"] = arguments.object_name(self.name, "claim")


def read_mounts(group: Tree) -> dict[str, Bucket | Claim]:
    mounts = {}
    for mount in dig_items(group, *MOUNTS):
        path = dig_text(mount, "mountPath")
        source = _source(mount, named(group, *VOLUMES, name=mount.get("name")))
        if path and source and path not in _SPILL_PATHS:
            mounts[path] = source
    return mounts


def write_mounts(group: Tree, value: object) -> None:
    old, new = read_mounts(group), {}
    for path, source in arguments.mapping(value, "mounts").items():
        if not isinstance(source, Bucket | Claim):
            raise InvalidSpec(
                f"mounts[{path!r}] must be a Bucket('name') or a Claim('name'), not {source!r}."
            )
        new[path if path in old else _clean_path(path)] = source
    if new == old:
        return
    for path in old:
        if old[path] != new.get(path):
            unmount(group, path)
    for path, source in new.items():
        if source != old.get(path):
            _mount(group, path, source)
    fuse = any(dig(v, "csi", "driver") == FUSE_DRIVER for v in dig_items(group, *VOLUMES))
    put(group, (*ANNOTATIONS, FUSE_ANNOTATION), "true" if fuse else None)
    set_fs_group(group)


def unmount(group: Tree, path: str) -> None:
    """Remove a mount from the Ray container, and its volume if nothing else mounts that."""
    names = [
        mount.get("name") for mount in dig_items(group, *MOUNTS) if mount.get("mountPath") == path
    ]
    drop_named(group, MOUNTS, path, key="mountPath")
    for name in names:
        if not any(named(container, "volumeMounts", name=name) for container in _containers(group)):
            drop_named(group, VOLUMES, name)


def add_volume(group: Tree, stem: str, source: Tree) -> str:
    """Add a volume under a name that is free, and return the name."""
    names = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
    name = next(name for name in names if not named(group, *VOLUMES, name=name))
    put_item(group, VOLUMES, {"name": name, **source})
    return name


def share_claim(group: Tree, claim: Claim) -> str | None:
    """The volume that has this claim already, made writable if need be.

    Two volumes for one claim can leave a Pod stuck while mounting, so its mounts share one.
    """
    for volume in dig_items(group, *VOLUMES):
        source, name = dig(volume, "persistentVolumeClaim"), dig_text(volume, "name")
        if dig(source, "claimName") != claim.name:
            continue
        if not claim.read_only and source.pop("readOnly", False):
            for container in _containers(group):
                for mount in dig_items(container, "volumeMounts"):
                    if mount.get("name") == name:
                        cast(Tree, mount)["readOnly"] = True
        return name
    return None


def set_fs_group(group: Tree) -> None:
    """Let Ray's user write to the Pod's disks, for as long as it has any."""
    path = (*POD, "securityContext")
    writable = any(
        "ephemeral" in volume
        or (
            "persistentVolumeClaim" in volume
            and not dig(volume, "persistentVolumeClaim", "readOnly")
        )
        for volume in dig_items(group, *VOLUMES)
    )
    ours = all(dig(group, *path, field) == value for field, value in _OWNERSHIP.items())
    if (writable and dig(group, *path, "fsGroup") is None) or (ours and not writable):
        for field, value in _OWNERSHIP.items():
            put(group, (*path, field), value if writable else None)


def _containers(group: Tree) -> list[Mapping[str, Any]]:
    return dig_items(group, *POD, "containers") + dig_items(group, *POD, "initContainers")


def _clean_path(path: str) -> str:
    clean = posixpath.normpath(path.strip())
    if not clean.startswith("/") or not clean.strip("/") or ":" in clean:
        raise InvalidSpec(f"Cannot mount at {path!r}. Give an absolute folder, such as '/data'.")
    if clean in _SPILL_PATHS:
        raise InvalidSpec(
            f"{clean} is kept for spilling. Give it a spill volume, or mount at another path. In "
            "Python, that is spill=."
        )
    return clean


def _mount(group: Tree, path: str, source: Bucket | Claim) -> None:
    read_only = {"readOnly": True} if source.read_only else {}
    if isinstance(source, Claim):
        volume: Tree = {"persistentVolumeClaim": {"claimName": source.name, **read_only}}
    else:
        options = f"implicit-dirs,uid={_RAY_UID},gid={RAY_GID}"
        if source.folder:
            options += f",only-dir={source.folder}"
        attributes = {"bucketName": source.name, "mountOptions": options}
        volume = {"csi": {"driver": FUSE_DRIVER, **read_only, "volumeAttributes": attributes}}
    unmount(group, path)
    twins = (
        v["name"] for v in dig_items(group, *VOLUMES) if v == {"name": dig(v, "name"), **volume}
    )
    twin = share_claim(group, source) if isinstance(source, Claim) else next(twins, None)
    stem = re.sub(r"[^a-z0-9]+", "-", f"mount-{path.lower()}")[:56].strip("-")
    name = twin or add_volume(group, stem, volume)
    put_item(group, MOUNTS, {"name": name, "mountPath": path, **read_only}, key="mountPath")


def _source(mount: Mapping[str, Any], volume: object) -> Bucket | Claim | None:
    claim, csi = dig(volume, "persistentVolumeClaim"), dig(volume, "csi")
    read_only = any(dig(part, "readOnly") is True for part in (mount, claim, csi))
    try:
        if dig(csi, "driver") != FUSE_DRIVER:
            return Claim(dig(claim, "claimName"), read_only=read_only)
        options = dig_text(csi, "volumeAttributes", "mountOptions") or ""
        folder = re.search(r"(?:^|,)only-dir[=:]([^,]+)", options)
        name = dig(csi, "volumeAttributes", "bucketName")
        return Bucket(name, folder=folder[1] if folder else None, read_only=read_only)
    except InvalidSpec:
        return None
