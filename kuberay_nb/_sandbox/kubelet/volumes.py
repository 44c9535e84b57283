"""Provision, attach and mount a Pod's volumes as folders, failing where GKE would."""

from __future__ import annotations

import asyncio
import base64
import contextlib
import logging
import os
import posixpath
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from kuberay_nb._core import labels
from kuberay_nb._core.manifest import dig, dig_mapping
from kuberay_nb._core.quantities import parse_quantity, to_quantity
from kuberay_nb._hardware.disks import GKE_DISKS
from kuberay_nb._hardware.machines import machine_named
from kuberay_nb._sandbox.api import REQUEST_ERRORS, ApiError, AsyncClient, Object
from kuberay_nb._sandbox.events import CoreEventRecorder
from kuberay_nb._sandbox.home import remove_folder
from kuberay_nb._sandbox.kubelet.containers import Read, contents

log = logging.getLogger(__name__)

_VOLUMES = "/api/v1/persistentvolumes"
_OLD_CLASS = "volume.beta.kubernetes.io/storage-class"
_PROVISIONED_BY = "pv.kubernetes.io/provisioned-by"


class Provisioner:
    """Creates and deletes a PersistentVolume, and its folder, for each claim of a GKE disk."""

    def __init__(self, api: AsyncClient, folder: Path) -> None:
        self._api = api
        self._folder = folder
        self._queue: asyncio.Queue[Object] = asyncio.Queue()

    async def run(self) -> None:
        await asyncio.gather(
            self._api.follow("/api/v1/persistentvolumeclaims", self._on_claim),
            self._api.follow(_VOLUMES, self._on_volume),
            self._work(),
        )

    def _on_claim(self, claim: Object, deleted: bool) -> None:
        # The volume binder writes this once the claim's class, and any first consumer, are known.
        annotations = dig_mapping(claim, "metadata", "annotations")
        is_ours = annotations.get("volume.kubernetes.io/storage-provisioner") == GKE_DISKS
        if is_ours and not deleted and not claim["spec"].get("volumeName"):
            self._queue.put_nowait({**claim, "kind": "PersistentVolumeClaim"})

    def _on_volume(self, volume: Object, deleted: bool) -> None:
        is_ours = dig(volume, "metadata", "annotations", _PROVISIONED_BY) == GKE_DISKS
        is_released = deleted or volume["status"].get("phase") == "Released"
        if is_ours and is_released and volume["spec"]["persistentVolumeReclaimPolicy"] == "Delete":
            self._queue.put_nowait({**volume, "kind": "PersistentVolume"})

    async def _work(self) -> None:
        while True:
            item = await self._queue.get()
            try:
                await (self._remove if item["kind"] == "PersistentVolume" else self._create)(item)
            except (*REQUEST_ERRORS, OSError) as error:
                if not isinstance(error, ApiError) or error.status not in (404, 409):
                    log.warning("%s will be tried again: %s", item["metadata"]["name"], error)
                    asyncio.get_running_loop().call_later(5, self._queue.put_nowait, item)

    async def _create(self, claim: Object) -> None:
        spec, metadata = claim["spec"], claim["metadata"]
        events = CoreEventRecorder(self._api, "PersistentVolumeClaim", claim, component=GKE_DISKS)
        class_name = dig(metadata, "annotations", _OLD_CLASS) or spec["storageClassName"]
        if "ReadWriteMany" in spec["accessModes"] and spec.get("volumeMode") != "Block":
            message = (
                f'failed to provision volume with StorageClass "{class_name}": rpc error: code = '
                "InvalidArgument desc = VolumeCapabilities is invalid: specified multi writer "
                "with mount access type"
            )
            await events.record("ProvisioningFailed", message, warning=True)
            return
        storage_class = await self._api.get(f"/apis/storage.k8s.io/v1/storageclasses/{class_name}")
        disk_type = dig(storage_class, "parameters", "type", default="pd-standard")
        name = f"pvc-{metadata['uid']}"
        (self._folder / name).mkdir(parents=True, exist_ok=True)
        volume = {
            "capacity": {"storage": spec["resources"]["requests"]["storage"]},
            "accessModes": spec["accessModes"],
            "volumeMode": spec.get("volumeMode"),
            "storageClassName": class_name,
            "persistentVolumeReclaimPolicy": storage_class["reclaimPolicy"],
            "claimRef": {
                "apiVersion": "v1",
                "kind": "PersistentVolumeClaim",
                **{key: metadata[key] for key in ("namespace", "name", "uid")},
            },
            "csi": {
                "driver": GKE_DISKS,
                "fsType": "ext4",
                "volumeHandle": str(self._folder / name),
                "volumeAttributes": {"type": disk_type},
            },
        }
        identity = {"name": name, "annotations": {_PROVISIONED_BY: GKE_DISKS}}
        await self._api.create(_VOLUMES, {"metadata": identity, "spec": volume})
        await events.record("ProvisioningSucceeded", f"Successfully provisioned volume {name}")

    async def _remove(self, volume: Object) -> None:
        name = volume["metadata"]["name"]
        await asyncio.to_thread(remove_folder, self._folder / name)
        await self._api.delete(f"{_VOLUMES}/{name}")


class VolumeError(Exception):
    """A volume cannot be attached or mounted. `component` records it as the event `reason`."""

    def __init__(self, message: str, *, attaching: bool = False) -> None:
        super().__init__(message)
        self.reason = "FailedAttachVolume" if attaching else "FailedMount"
        self.component = "attachdetach-controller" if attaching else None


class Attacher:
    """Attaches volumes to Pods. `folder` holds a folder for each PersistentVolume."""

    def __init__(self, api: AsyncClient, folder: Path) -> None:
        self._api = api
        self._folder = folder
        self._users: dict[tuple[str, str], Object] = {}  # Pods, by volume name and Pod uid

    async def attach(
        self, pod: Object, node: Object, own: Path, read: Read
    ) -> dict[str, MountedVolume]:
        """Every volume of the Pod, by name. Those that are no claim are folders in `own`."""
        volumes = {}
        for volume in pod["spec"].get("volumes", []):
            name = volume["name"]
            if "ephemeral" in volume or "persistentVolumeClaim" in volume:
                generated = {"claimName": f"{pod['metadata']['name']}-{name}"}
                claim_name = volume.get("persistentVolumeClaim", generated)["claimName"]
                volumes[name] = await self._attach_claim(claim_name, pod, node, read)
            else:
                volumes[name] = await _local_volume(volume, own / name, read)
            volumes[name].folder.mkdir(parents=True, exist_ok=True)
        return volumes

    def detach(self, pod: Object) -> None:
        uid = pod["metadata"]["uid"]
        self._users = {key: user for key, user in self._users.items() if key[1] != uid}

    async def _attach_claim(
        self, claim_name: str, pod: Object, node: Object, read: Read
    ) -> MountedVolume:
        claim = await read("persistentvolumeclaims", claim_name)
        name = claim and claim["spec"].get("volumeName")
        if not name:
            raise VolumeError(
                "Unable to attach or mount volumes: error processing PVC "
                f"{pod['metadata']['namespace']}/{claim_name}: PVC is not bound"
            )
        spec = (await self._api.get(f"/api/v1/persistentvolumes/{name}"))["spec"]
        is_disk = dig(spec, "csi", "driver") == GKE_DISKS
        if is_disk:
            _require_compatible(name, dig(spec, "csi", "volumeAttributes", "type"), node)
            if not {"ReadWriteMany", "ReadOnlyMany"} & set(spec["accessModes"]):
                self._require_free(name, pod)
            self._users[name, pod["metadata"]["uid"]] = pod
        return MountedVolume(self._folder / name, is_disk=is_disk)

    def _require_free(self, name: str, pod: Object) -> None:
        elsewhere = [
            user["metadata"]["name"]
            for (volume, _), user in self._users.items()
            if volume == name and user["spec"]["nodeName"] != pod["spec"]["nodeName"]
        ]
        if elsewhere:
            raise VolumeError(
                f'Multi-Attach error for volume "{name}" Volume is already used by pod(s) '
                + ", ".join(elsewhere),
                attaching=True,
            )


@dataclass(frozen=True)
class MountedVolume:
    """The folder behind a volume. `has_files` is for a ConfigMap or a Secret."""

    folder: Path
    is_disk: bool = False
    has_files: bool = False


@dataclass(frozen=True)
class Mounts:
    """Maps a Pod's paths to real ones. `root` stands for the container's own file system."""

    pod_spec: Object
    volumes: Mapping[str, MountedVolume]
    root: Path

    def locate(self, container: Object, path: str) -> Path:
        inside = _absolute(path)
        mount = _covering(container, inside)
        if mount is None:
            return self.root / inside.relative_to("/")
        folder: Path = self.volumes[mount["name"]].folder / mount.get("subPath", "")
        return folder / inside.relative_to(_absolute(mount["mountPath"]))

    def own_folders(self, container: Object) -> dict[str, Path]:
        """A container's home, temporary and working folders."""
        folders = {name: self.root / ".sandbox" / name for name in ("home", "tmp", "work")}
        if work := container.get("workingDir"):
            folders["work"] = self.locate(container, work)
        return folders

    def link_files(self, container: Object, links: Path) -> dict[str, str]:
        """Link each ConfigMap or Secret mount into `links`. Returns the links by mount path."""
        linked: dict[str, str] = {}
        for mount in container.get("volumeMounts", []):
            if self.volumes[mount["name"]].has_files:
                path = _absolute(mount["mountPath"])
                link = links / f"files-{len(linked)}" / path.name
                link.parent.mkdir()
                link.symlink_to(self.locate(container, str(path)))
                linked[str(path)] = str(link)
        return linked

    def write_error(self, container: Object, path: str) -> str | None:
        """What Python would raise on making a folder there, as the user of Ray's images."""
        mount = _covering(container, _absolute(path))
        if mount and (mount.get("readOnly") or self.volumes[mount["name"]].has_files):
            return f"OSError: [Errno 30] Read-only file system: {path!r}"
        security = self.pod_spec.get("securityContext", {}) | container.get("securityContext", {})
        setup = str(
            [(c.get("command"), c.get("args")) for c in self.pod_spec.get("initContainers", [])]
        )
        is_opened = "fsGroup" in security or "chown" in setup or "chmod" in setup
        is_roots = mount and self.volumes[mount["name"]].is_disk and not is_opened
        if is_roots and security.get("runAsUser") != 0:
            return f"PermissionError: [Errno 13] Permission denied: {path!r}"
        return None

    def overflow(self) -> str | None:
        """The kubelet's reason to evict this Pod for its local storage, if it has one."""
        scratch = [v for v in self.pod_spec.get("volumes", []) if "emptyDir" in v]
        for volume in scratch:
            name, limit = volume["name"], volume["emptyDir"].get("sizeLimit")
            if limit and 0 < parse_quantity(limit) < _bytes_in(self.volumes[name].folder):
                return f'Usage of EmptyDir volume "{name}" exceeds the limit "{limit}". '
        limits = [
            limit
            for container in self.pod_spec["containers"]
            if (limit := dig(container, "resources", "limits", "ephemeral-storage"))
        ]
        local = [self.volumes[v["name"]].folder for v in scratch if not v["emptyDir"].get("medium")]
        allowed = int(sum(map(parse_quantity, limits)))
        if limits and sum(map(_bytes_in, [self.root, *local])) > allowed:
            total = to_quantity(allowed)
            return (
                f"Pod ephemeral local storage usage exceeds the total limit of containers {total}. "
            )
        return None


def files_of(source: Object, found: Object) -> dict[str, bytes]:
    """A ConfigMap's or Secret's files by path. Raises `KeyError` for a missing key."""
    binary = {key: base64.b64decode(text) for key, text in dig_mapping(found, "binaryData").items()}
    files = contents(found["kind"], found) | binary
    if not source.get("items"):
        return files
    items = [item for item in source["items"] if item["key"] in files or not source.get("optional")]
    return {item["path"]: files[item["key"]] for item in items}


def _absolute(path: str) -> PurePosixPath:
    return PurePosixPath(posixpath.normpath("/" + path.lstrip("/")))


def _covering(container: Object, path: PurePosixPath) -> Object | None:
    mounts: list[Object] = container.get("volumeMounts", [])
    covering = [mount for mount in mounts if path.is_relative_to(_absolute(mount["mountPath"]))]
    return max(covering, key=lambda mount: len(_absolute(mount["mountPath"]).parts), default=None)


def _bytes_in(folder: Path) -> int:
    total = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with contextlib.suppress(FileNotFoundError):
                total += Path(parent, name).lstat().st_size
    return total


def _write_files(folder: Path, source: Object, files: dict[str, bytes]) -> None:
    """Fill a read-only folder. The API server has refused any path that leaves it."""
    usual: int = source.get("defaultMode", 0o644)
    modes: dict[str, int] = {
        item["path"]: item["mode"] for item in source.get("items", []) if "mode" in item
    }
    folder.mkdir(parents=True)
    for path, content in files.items():
        file = folder / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content)
        file.chmod(modes.get(path, usual) & 0o555)
    for directory in [folder, *filter(Path.is_dir, folder.rglob("*"))]:
        directory.chmod(0o555)


def _require_compatible(name: str, disk_type: str | None, node: Object) -> None:
    machine_type = dig(node, "metadata", "labels", labels.MACHINE_TYPE)
    machine = machine_named(str(machine_type))
    if disk_type and machine and not machine.attaches(disk_type):
        raise VolumeError(
            f'AttachVolume.Attach failed for volume "{name}" : rpc error: code = InvalidArgument '
            "desc = Failed to Attach: failed when waiting for zonal op: operation failed "
            f"(UNSUPPORTED_OPERATION): [{disk_type}, {machine_type}] features are not compatible "
            "for creating instance.",
            attaching=True,
        )


async def _local_volume(volume: Object, folder: Path, read: Read) -> MountedVolume:
    key = next((key for key in ("secret", "configMap") if key in volume), None)
    if key is None:
        return MountedVolume(folder)
    source, kind = volume[key], key.lower()
    name = source.get("secretName") or source.get("name", "")
    failure = f'MountVolume.SetUp failed for volume "{volume["name"]}" : {kind}'
    found = await read(f"{kind}s", name)
    if found is None and not source.get("optional"):
        raise VolumeError(f'{failure} "{name}" not found')
    try:
        files = files_of(source, found) if found else {}
    except KeyError as error:
        raise VolumeError(f"{failure} references non-existent key: {error.args[0]}") from None
    if not folder.exists():  # or an earlier attempt has filled it
        _write_files(folder, source, files)
    return MountedVolume(folder, has_files=True)
