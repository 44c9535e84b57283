"""Spill set-ups that would not work, or would leave the volume empty."""

from __future__ import annotations

import posixpath
import re
from collections import Counter

from kuberay_nb._core.quantities import format_bytes
from kuberay_nb._doctor.field import Field, Problems, json_mapping, shell_word
from kuberay_nb._doctor.resource import RayGroup, Resource
from kuberay_nb._doctor.rule import group_rule, rule
from kuberay_nb._spec.options.mounts import RAY_GID
from kuberay_nb._spec.options.spill import FIRST_WITH_WORKER_PARAM
from kuberay_nb._spec.spill_volume import (
    RAY_TEMP_DIR,
    SPILL_CONFIG_ENV,
    SPILL_DIRECTORY_ENV,
    SPILL_PARAM,
)

_NEEDED_PARAM = {"filesystem": "directory_path", "smart_open": "uri"}
_DISKS = ("ephemeral", "persistentVolumeClaim")
_SMART_OPEN = re.compile(r'type\\*"\s*:\s*\\*"smart_open')
_PLAIN_PATH = re.compile(r"^['\"]?(/[^'\"$]*)['\"]?$")
_IN_JSON = re.compile(r'directory_path\\*"\s*:\s*\[?\s*\\*"(/[^"\\]*)')


@group_rule(
    "spill-config", "error", 'Write {"type": "filesystem", "params": {"directory_path": "/…"}}.'
)
def spill_config(group: RayGroup) -> Problems:
    """A spill setting is not in the form that Ray expects, or names a bucket."""
    config, system = group.env(SPILL_CONFIG_ENV)["value"], group.params["system-config"]
    if config.text and not config.text.startswith("$") and (fault := _config_fault(config.text)):
        yield config.problem(f"{SPILL_CONFIG_ENV} of {group} {fault}.")
    inner = Field.of(json_mapping(shell_word(system.text)) or {})["object_spilling_config"]
    if inner.entries:
        yield system.problem(
            "object_spilling_config is a mapping, but Ray takes only JSON inside a string.",
            f"Set {SPILL_PARAM} instead, or put that JSON in {SPILL_CONFIG_ENV}.",
        )
    elif inner.text and "$" not in inner.text and (fault := _config_fault(inner.text)):
        yield system.problem(f"object_spilling_config {fault}.")
    for setting in (config, system):
        if _SMART_OPEN.search(setting.text):
            yield setting.warning(
                "Ray never deletes what it spills through smart_open, so the bucket grows with "
                "every job.",
                "Spill to a volume, or give the bucket a rule that deletes old objects.",
            )
    if "://" in (directory := group.params[SPILL_PARAM]).text:
        yield directory.warning(
            f"{SPILL_PARAM} takes a local path, so Ray spills to a folder with this URI's name.",
            "Mount a volume, and name a folder in it.",
        )
    for meant in (SPILL_CONFIG_ENV, SPILL_DIRECTORY_ENV):
        name = group.env(meant.upper())["name"]
        # A command or another variable may hand it on.
        if name and not group.env(meant) and str(group.spec.value).count(name.text) == 1:
            yield name.warning(
                f"Ray does not read {name.text}: the case of its letters matters.",
                f"Write {meant}.",
                set_to=meant,
            )


@group_rule(
    "spill-directory-ignored", "warning", "Mount the volume at /tmp/ray, and set no directory."
)
def spill_directory_ignored(group: RayGroup) -> Problems:
    """A worker sets its own spill directory, which Ray before 2.55 ignores for the head's."""
    setting, own = _own_directory(group)
    used = _directory(group)[1]
    if own and own != used and not _is_in_shm(own):
        yield setting.problem(
            f"Ray {group.resource.ray_version} ignores a worker's own spill directory, so {group} "
            f"spills to the head's path, {used}, and not to {own}.",
            f"Mount the volume at {used}, and remove this setting.",
        )


@group_rule(
    "spill-outside-volume", "warning", "Point the spill directory inside the volume's mount."
)
def spill_outside_volume(group: RayGroup) -> Problems:
    """The spill directory is on the node's boot disk, not on a volume."""
    setting, directory = _directory(group)
    # With no setting it follows temp-dir, which may lead it away from the volume that is for it.
    is_led_away = _PLAIN_PATH.match(directory) and _is_disk(group.volume_at(RAY_TEMP_DIR))
    if not (setting or is_led_away) or _spill_volume(group):
        return
    volumes, mounts = group.volumes, group.mounts.items
    mounts = [mount for mount in mounts if _is_disk(volumes.named(mount["name"].text))]
    is_own = setting and setting.is_inside(group.spec)
    where = setting if is_own else group.mounts
    target = f"{mounts[0]['mountPath'].text.rstrip('/')}/spill" if len(mounts) == 1 else None
    unused = f", while the volume at {mounts[0]['mountPath'].text} stays empty" if mounts else ""
    yield where.problem(
        f"The spill directory of {group}, {directory}, is on no volume, so spilling fills the "
        f"node's disk{unused}.",
        None if mounts else f"Mount a volume at {directory}.",
        edits=[setting.set_to(target)] if target and is_own and setting.key == SPILL_PARAM else [],
    )


@group_rule(
    "spill-in-memory", "error", "Spill to a disk: remove medium: Memory, or use a spill volume."
)
def spill_in_memory(group: RayGroup) -> Problems:
    """Objects spill to RAM that counts against the Pod, which is then OOM-killed."""
    medium, (setting, directory) = _spill_volume(group)["emptyDir", "medium"], _directory(group)
    own_setting, own = _own_directory(group)
    if own and _is_in_shm(own) and not _is_in_shm(directory):
        yield own_setting.warning(
            f"{own} is in RAM, so spilling there would free nothing. Besides, Ray "
            f"{group.resource.ray_version} ignores a worker's own spill directory: {group} spills "
            f"to the head's path, {directory}.",
            f"Remove this setting, and mount a disk at {directory}.",
        )
    if _is_in_shm(directory):
        yield setting.problem(
            f"{directory} is in RAM, so spilling there frees nothing.", "Spill to a disk's mount."
        )
    elif medium.text == "Memory":
        # A /tmp in RAM is common in hardened Pods, and harms only those that do spill.
        is_meant = setting or group.mounts.named(directory, key="mountPath")
        yield medium.problem(
            f"The spill volume of {group} has medium: Memory. That is RAM charged to the "
            "container, so spilling frees nothing and the Pod is OOM-killed.",
            severity=None if is_meant else "warning",
            set_to="",
        )


@group_rule("spill-read-only", "error", "Mount the volume writable.")
def spill_read_only(group: RayGroup) -> Problems:
    """The spill directory cannot be written."""
    volume = _spill_volume(group)
    root = group.container["securityContext", "readOnlyRootFilesystem"]
    gets_ray_logs = group.is_head and group.resource.autoscaled
    if root.is_true and not (volume or gets_ray_logs):
        directory = _directory(group)[1]
        yield root.problem(
            f"Ray cannot write to {directory}, as the file system of {group} is read-only.",
            f"Mount a volume at {directory}.",
        )
    flags = (
        group.mount_of(_directory(group)[1])["readOnly"],
        volume["persistentVolumeClaim", "readOnly"],
        volume["csi", "readOnly"],
    )
    for flag in flags:
        if volume and flag.is_true:
            yield flag.problem(f"The volume that {group} spills to is read-only.", set_to=False)


@group_rule("spill-needs-fsgroup", "warning", f"Set securityContext.fsGroup: {RAY_GID} on the Pod.")
def spill_needs_fsgroup(group: RayGroup) -> Problems:
    """A spill disk has no `fsGroup`, so only root may write to it, and Ray does not run as root."""
    owner = group.pod["securityContext", "fsGroup"]
    user, volume = group.security(group.container, "runAsUser"), _spill_volume(group)
    prepared = any(
        container["volumeMounts"].named(volume["name"].text)
        for container in group.pod["initContainers"].items
    )
    if _is_disk(volume) and not owner and user.integer != 0 and not prepared:
        yield owner.problem(
            f"The spill volume of {group} will belong to root, as the Pod has no fsGroup, so ray "
            "start fails with a permission error unless the image runs as root.",
            set_to=RAY_GID,
        )


@group_rule(
    "spill-evicts", "warning", "Raise the ephemeral-storage limit, or use a disk of its own."
)
def spill_evicts(group: RayGroup) -> Problems:
    """The Pod is evicted at its `ephemeral-storage` limit, before its spill volume is full."""
    size = _spill_volume(group)["emptyDir", "sizeLimit"].quantity
    limits = [c["resources", "limits", "ephemeral-storage"] for c in group.pod["containers"].items]
    allowed = sum(limit.quantity or 0 for limit in limits)
    if size and 0 < allowed < size:
        yield limits[0].problem(
            f"The spill volume of {group} is {format_bytes(int(size))}, but the Pod is evicted "
            f"once it has written {format_bytes(int(allowed))}."
        )


@rule("temp-dir-shared", "warning", "Give each Pod its own volume, or a subPathExpr with its name.")
def temp_dir_shared(resource: Resource) -> Problems:
    """Several Pods keep Ray's sockets and logs in one folder of a shared volume."""
    folder, pods = resource.head.params["temp-dir"].text or RAY_TEMP_DIR, Counter[str]()
    for group in resource.groups_with_pods:
        mount, volume = group.mount_of(folder), group.volume_at(folder)
        source = volume["persistentVolumeClaim", "claimName"] or volume["nfs"]
        if source and not mount["subPathExpr"]:
            place = str([source.value, mount["mountPath"].text, mount["subPath"].text])
            pods[place] += group.most_pods
            if pods[place] > 1:
                yield mount.problem(
                    f"Pods share {folder} through this volume, so they overwrite each other's "
                    "logs, and a driver may pick another Pod's socket and fail to connect."
                )
                return


def _config_fault(text: str) -> str | None:
    config = Field.of(json_mapping(text) or {})
    kind = config["type"].text
    if not kind:
        return "is not JSON with a type"
    if kind not in _NEEDED_PARAM:
        is_other = kind == "ray_storage" or kind.endswith("_fs")  # older Ray's, or its tests'
        return None if is_other else f"has the type {kind!r}, not filesystem or smart_open"
    needed = _NEEDED_PARAM[kind]
    return None if config["params", needed] else f"lacks params.{needed}"


def _own_directory(group: RayGroup) -> tuple[Field, str | None]:
    """The setting that names this group's spill directory, in Ray's order of precedence."""
    for setting, pattern in (
        (group.params[SPILL_PARAM], _PLAIN_PATH),
        (group.params["system-config"], _IN_JSON),
        (group.env(SPILL_DIRECTORY_ENV)["value"], _PLAIN_PATH),
        (group.env(SPILL_CONFIG_ENV)["value"], _IN_JSON),
    ):
        if found := pattern.search(setting.text):
            return setting, posixpath.normpath(found[1])
    return group.params[SPILL_PARAM], None


def _directory(group: RayGroup) -> tuple[Field, str]:
    """Where the group really spills, and the setting that says so (absent for the default)."""
    head = group.resource.head
    ignored = group.resource.ray_is_before(FIRST_WITH_WORKER_PARAM)
    for setting, directory in map(_own_directory, [head] if ignored else [group, head]):
        if directory:
            return setting, directory
    temp = shell_word(group.params["temp-dir"].text or head.params["temp-dir"].text)
    return Field(None, group.params["temp-dir"].path, group.spec.root), temp or RAY_TEMP_DIR


def _spill_volume(group: RayGroup) -> Field:
    return group.volume_at(_directory(group)[1])


def spills_to_a_disk(group: RayGroup) -> bool:
    return _is_disk(_spill_volume(group))


def _is_in_shm(directory: str) -> bool:
    return f"{directory}/".startswith("/dev/shm/")


def _is_disk(volume: Field) -> bool:
    return any(volume[source] for source in _DISKS)
