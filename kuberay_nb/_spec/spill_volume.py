"""`SpillVolume`, and how to find the volume that takes a Pod's spilled objects."""

from __future__ import annotations

import json
import math
import posixpath
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from kuberay_nb._core import arguments
from kuberay_nb._core.errors import InvalidSpec
from kuberay_nb._core.manifest import dig, dig_items, dig_text, env_value, named
from kuberay_nb._core.quantities import Size, parse_size, quantity_or_none, to_quantity

KINDS = {
    "ephemeral": "A new disk for each Pod, deleted with it.",
    "emptyDir": "A folder on the node's boot disk. The Pod is evicted if it outgrows its size.",
    "claim": "A PersistentVolumeClaim that exists already, shared by the group's Pods.",
}

RAY_TEMP_DIR = "/tmp/ray"
CLAIM_SPILL_DIR = "/mnt/ray-spill"
SPILL_PARAM = "object-spilling-directory"
SPILL_CONFIG_ENV = "RAY_object_spilling_config"
SPILL_DIRECTORY_ENV = "RAY_object_spilling_directory"


@dataclass(frozen=True, init=False, repr=False)
class SpillVolume:
    """A disk for spilled objects, such as `SpillVolume("200Gi")`.

    `kind` is `ephemeral` (a new disk of `storage_class` for each Pod; the default), `emptyDir`
    (part of the node's boot disk) or `claim`. `SpillVolume(claim="scratch")` uses an existing
    claim, whose size is its own: a size given with it is not written to the manifest.
    """

    size: str | None
    """A Kubernetes quantity. Only a claim may have none."""
    kind: str
    storage_class: str | None
    claim: str | None

    def __init__(
        self,
        size: Size | None = None,
        *,
        kind: str | None = None,
        storage_class: str | None = None,
        claim: str | None = None,
    ) -> None:
        if kind is None:
            kind = "ephemeral" if claim is None else "claim"
        kind = arguments.choice(kind, KINDS, "kind of spill volume")
        if (kind == "claim") != (claim is not None):
            raise InvalidSpec(
                "A spill volume names a claim only if it is of that kind, and must then. In "
                "Python, kind='claim' and claim='<its name>' go together."
            )
        if size is None and kind != "claim":
            raise InvalidSpec("A spill volume needs a size, such as 200Gi.")
        if storage_class is not None:
            if kind != "ephemeral":
                raise InvalidSpec(
                    f"A spill volume of kind {kind!r} makes no disk, so it has no storage class. "
                    "Leave the class out, or use a new disk. In Python, that is kind='ephemeral'."
                )
            storage_class = arguments.object_name(storage_class, "storage class")
        vars(self).update(
            size=None if size is None else to_quantity(arguments.capacity(size, "volume size")),
            kind=kind,
            storage_class=storage_class,
            claim=None if claim is None else arguments.object_name(claim, "claim"),
        )

    @property
    def size_bytes(self) -> int | None:
        """The size in bytes, or None for a claim that was given no size."""
        return None if self.size is None else parse_size(self.size)

    def __repr__(self) -> str:
        parts = [repr(self.size)] if self.size else []
        if self.kind == "emptyDir":
            parts.append(f"kind={self.kind!r}")
        if self.storage_class:
            parts.append(f"storage_class={self.storage_class!r}")
        if self.claim:
            parts.append(f"claim={self.claim!r}")
        return f"SpillVolume({', '.join(parts)})"


def spill_mount_of(pod_spec: object, *, directory: str | None = None) -> Mapping[str, Any] | None:
    """The Ray container's volume mount that holds its spill directory.

    A running Pod names that directory in its command or env. A template does not, so pass its
    group's start parameter as `directory`.
    """
    container = dig(pod_spec, "containers", 0)
    has_claim_path = any(
        mount.get("mountPath") == CLAIM_SPILL_DIR for mount in dig_items(container, "volumeMounts")
    )
    usual = CLAIM_SPILL_DIR if has_claim_path else RAY_TEMP_DIR
    return mount_holding(container, directory or _spill_directory(container) or usual)


def mount_holding(container: object, path: str) -> Mapping[str, Any] | None:
    """A container's innermost mount around a path. None if the path is in its image."""
    mounts = {
        posixpath.normpath(at): mount
        for mount in dig_items(container, "volumeMounts")
        if (at := dig_text(mount, "mountPath"))
    }
    holding = [at for at in mounts if f"{posixpath.normpath(path)}/".startswith(f"{at}/")]
    return mounts[max(holding, key=len)] if holding else None


def spill_volume_of(pod_spec: object, *, directory: str | None = None) -> SpillVolume | None:
    """The volume that takes a Pod's spill. None unless it is a claim, or a disk with a size."""
    mount = spill_mount_of(pod_spec, directory=directory)
    volume = named(pod_spec, "volumes", name=mount.get("name")) if mount else None
    template = dig(volume, "ephemeral", "volumeClaimTemplate", "spec")
    try:
        if claim := dig_text(volume, "persistentVolumeClaim", "claimName"):
            return SpillVolume(claim=claim)
        if size := quantity_or_none(dig(template, "resources", "requests", "storage")):
            storage_class = dig_text(template, "storageClassName") or None
            return SpillVolume(math.ceil(size), storage_class=storage_class)
        size = quantity_or_none(dig(volume, "emptyDir", "sizeLimit"))
        if size and not dig(volume, "emptyDir", "medium"):
            return SpillVolume(math.ceil(size), kind="emptyDir")
    except InvalidSpec:
        return None
    return None


def _spill_directory(container: object) -> str | None:
    command = " ".join(str(dig(container, part, default="")) for part in ("command", "args"))
    if flag := re.search(rf"--{SPILL_PARAM}[= ][\\'\"]*(/[^\s\\'\";]*)", command):
        return flag[1]
    if directory := env_value(container, SPILL_DIRECTORY_ENV):
        return directory
    try:
        config = json.loads(env_value(container, SPILL_CONFIG_ENV) or "null")
    except (ValueError, RecursionError):
        return None
    path = ("params", "directory_path")
    return dig_text(config, *path) or dig_text(config, *path, 0)
