"""`files=`: a ConfigMap of code, and its mount in every Ray container.

Ray's workers inherit the folder and the variables of `ray start`. So `workingDir` is where a job's
command runs, and `PYTHONPATH` is where tasks and Serve import from, on any version of Ray.
"""

from __future__ import annotations

import base64
import hashlib
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path, PurePath, PurePosixPath
from typing import Any

from kuberay_nb._core import arguments
from kuberay_nb._core.errors import InvalidSpec
from kuberay_nb._core.manifest import (
    CONTAINER,
    Tree,
    dig,
    dig_items,
    dig_text,
    drop_named,
    env_value,
    named,
    plain_copy,
    put,
    put_item,
)
from kuberay_nb._core.quantities import MIB
from kuberay_nb._spec.files.credentials import holds_credentials, report_left_out
from kuberay_nb._spec.options.container import ENV
from kuberay_nb._spec.options.mounts import MOUNTS, VOLUMES

Files = Mapping[str, str | bytes] | Iterable[str | os.PathLike[str]] | str | os.PathLike[str]

_MOUNT_PATH = "/mnt/ray-files"
_VOLUME = "ray-files"

_WORKING_DIR = (*CONTAINER, "workingDir")
_SEARCH_PATH = "PYTHONPATH"
_PLAIN_KEY = re.compile(r"[-.\w]{1,253}", re.ASCII)
_CLUTTER = re.compile(r"__pycache__|\.(git\w*|rayignore|ipynb_checkpoints|venv|\w+_cache|DS_Store)")
_NOT_TEXT = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f]")


def gather(given: object) -> dict[str, bytes]:
    """Contents by path, from a mapping of them or from local files and folders."""
    files: dict[str, bytes] = {}
    size, left_out = 0, list[str]()
    for name, content in _entries(given):
        if content is None:
            left_out.append(name)
            continue
        if (path := _inner_path(name)) in files:
            raise InvalidSpec(f"files has {path!r} twice. Name each in a dict of contents.")
        files[path] = content
        if (size := size + len(content)) > MIB:
            largest = max(files, key=lambda name: len(files[name]))
            raise InvalidSpec(
                f"files is over 1 MiB, the most that a ConfigMap holds; {largest!r} is the largest "
                "so far. Put large files in the image, a bucket, or a zip in runtime_env."
            )
    for path in files:
        if clash := next((p for p in PurePosixPath(path).parents if str(p) in files), None):
            raise InvalidSpec(f"files has {str(clash)!r} as a file and as a folder. Rename one.")
    report_left_out(
        "files= leaves out a folder's credentials, hidden files and linked folders",
        [name for name in left_out if not any(PurePath(f).is_relative_to(name) for f in files)],
        "To send one, list it in files= by its own path.",
    )
    return dict(sorted(files.items()))


def pack(files: Mapping[str, bytes], *, owner: str) -> tuple[Tree, Tree]:
    """The ConfigMap, named by its content, and the volume that lays it out."""
    digest = hashlib.sha256()
    for path, content in files.items():
        digest.update(f"{path}\0{len(content)}\0".encode() + content)
    name = f"{owner}-files-{digest.hexdigest()[:10]}"
    config_map = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}}
    packed: Tree = {**config_map, "immutable": True}
    for path, content in files.items():
        if isinstance(value := _text_if_possible(content), str):
            put(packed, ("data", _key(path)), value)
        else:
            put(packed, ("binaryData", _key(path)), base64.b64encode(content).decode())
    items = [{"key": _key(path), "path": path} for path in files]
    source = {"name": name, "defaultMode": 0o755, "items": items}
    return packed, {"name": _VOLUME, "configMap": source}


def is_packed(config_map_name: str) -> bool:
    """Whether `pack` gave a ConfigMap this name."""
    return bool(re.search(r"-files-[0-9a-f]{10}$", config_map_name))


def unpack(config_map: Tree, volume: Mapping[str, Any]) -> dict[str, str | bytes]:
    """The inverse of `pack`: contents by path."""
    files: dict[str, str | bytes] = {}
    for item in dig_items(volume, "configMap", "items"):
        key, path = str(item.get("key")), str(item.get("path"))
        if (text := dig_text(config_map, "data", key)) is not None:
            files[path] = text
        elif (encoded := dig_text(config_map, "binaryData", key)) is not None:
            with suppress(ValueError):
                files[path] = base64.b64decode(encoded)
    return files


def groups_in(cluster_body: object) -> list[Any]:
    head = dig(cluster_body, "headGroupSpec")
    return [
        *([head] if isinstance(head, dict) else []),
        *dig_items(cluster_body, "workerGroupSpecs"),
    ]


def mounted_config_maps(cluster_body: object) -> set[str]:
    volumes = (volume for group in groups_in(cluster_body) for volume in dig_items(group, *VOLUMES))
    return {name for volume in volumes if (name := dig_text(volume, "configMap", "name"))}


def volume_in(cluster_body: object) -> Mapping[str, Any] | None:
    """The volume that `mount` added, if any."""
    return _volume_of(dig(cluster_body, "headGroupSpec"))


def mount(cluster_body: Tree, volume: Mapping[str, Any]) -> None:
    """Mount the files in every Ray container, as its working folder and on its `PYTHONPATH`."""
    for group in groups_in(cluster_body):
        put_item(group, VOLUMES, plain_copy(volume))
        put_item(group, MOUNTS, {"name": _VOLUME, "mountPath": _MOUNT_PATH, "readOnly": True})
        if not dig(group, *_WORKING_DIR):
            put(group, _WORKING_DIR, _MOUNT_PATH)
        if dig(named(group, *ENV, name=_SEARCH_PATH), "valueFrom"):
            raise InvalidSpec("Files must add to PYTHONPATH. Give that variable as plain text.")
        _write_search_path(group, [_MOUNT_PATH, *_own_search_path(group)])


def unmount(cluster_body: Tree) -> None:
    for group in filter(_volume_of, groups_in(cluster_body)):
        drop_named(group, VOLUMES, _VOLUME)
        drop_named(group, MOUNTS, _VOLUME)
        if dig(group, *_WORKING_DIR) == _MOUNT_PATH:
            put(group, _WORKING_DIR, None)
        if env_value(dig(group, *CONTAINER), _SEARCH_PATH):
            _write_search_path(group, _own_search_path(group))


def _volume_of(group: object) -> Mapping[str, Any] | None:
    volume = named(group, *VOLUMES, name=_VOLUME)
    is_ours = dig(named(group, *MOUNTS, name=_VOLUME), "mountPath") == _MOUNT_PATH
    return volume if is_ours and dig_items(volume, "configMap", "items") else None


def _own_search_path(group: Tree) -> list[str]:
    folders = (env_value(dig(group, *CONTAINER), _SEARCH_PATH) or "").split(":")
    return [folder for folder in folders if folder not in ("", _MOUNT_PATH)]


def _write_search_path(group: Tree, folders: list[str]) -> None:
    if folders:
        put_item(group, ENV, {"name": _SEARCH_PATH, "value": ":".join(folders)})
    else:
        drop_named(group, ENV, _SEARCH_PATH)


def _entries(given: object) -> Iterator[tuple[str, bytes | None]]:
    """Each path with its content, or with None if it is left out."""
    if given is None or isinstance(given, Mapping):
        for name, content in arguments.mapping(given, "files").items():
            yield name, _content(name, content)
        return
    is_several = isinstance(given, Iterable) and not isinstance(given, str | bytes)
    for path in given if is_several else [given]:  # type: ignore[attr-defined]
        yield from _local_files(arguments.text(path, "Each path in files"))


def _content(name: str, content: object) -> bytes:
    if isinstance(content, os.PathLike):
        return _read(Path(content))
    if isinstance(content, bytes | bytearray):
        return bytes(content)
    try:
        return arguments.text(content, f"files[{name!r}]").encode()
    except UnicodeError:
        raise InvalidSpec(f"files[{name!r}] is not valid Unicode. Pass it as bytes.") from None


def _local_files(typed: str) -> Iterator[tuple[str, bytes | None]]:
    """Read a file or folder. One below this folder keeps its path; any other, its last part."""
    if not typed.strip() or "\n" in typed or "\0" in typed:
        raise InvalidSpec("files takes paths, or contents by name: files={'train.py': text}.")
    local = Path(os.path.expanduser(typed))  # noqa: PTH111 (Path's own raises for an unknown user)
    is_below = not local.is_absolute() and ".." not in local.parts
    inner = PurePath(local if is_below else Path(os.path.normpath(local.absolute())).name)
    if not os.path.isdir(local):  # noqa: PTH112 (Path's own raises for too long a name)
        yield inner.as_posix(), _read(local)
        return
    found = False
    for folder, subfolders, names in os.walk(local):
        paths = [Path(folder, n) for n in sorted(subfolders + names) if not _CLUTTER.fullmatch(n)]
        subfolders.clear()
        for path in paths:
            name = (inner / path.relative_to(local)).as_posix()
            if path.name[0] == "." or (path.is_symlink() and path.is_dir()):
                yield name, None
            elif path.is_dir():
                subfolders.append(path.name)
            else:
                content = _read(path)
                is_secret = holds_credentials(path)
                found |= not is_secret
                yield name, None if is_secret else content
    if not found:
        raise InvalidSpec(
            f"The folder {typed!r} in files is empty, but for any hidden files and credentials. "
            "Check its path."
        )


def _read(path: Path) -> bytes:
    try:
        if path.is_file():
            with path.open("rb") as file:
                return file.read(MIB + 1)
    except OSError as error:
        raise InvalidSpec(f"Cannot read {path} for files: {error.strerror}.") from None
    raise InvalidSpec(f"files names {path}, which is not a file. This kernel is in {Path.cwd()}.")


def _inner_path(name: str) -> str:
    path = PurePosixPath(name)
    # Kubernetes keeps names that start with two dots for itself.
    escapes = path.is_absolute() or ".." in path.parts or str(path).startswith("..")
    if escapes or not path.parts or not name.isprintable():
        raise InvalidSpec(f"files cannot hold {name!r}. Use a relative path, like 'pkg/train.py'.")
    return str(path)


def _key(path: str) -> str:
    """A ConfigMap key for a path. A key allows no slash, so the volume's items carry the path."""
    if _PLAIN_KEY.fullmatch(path):
        return path
    readable = re.sub(r"[^-.\w]", "_", path, flags=re.ASCII)[-200:]
    return f"{hashlib.sha256(path.encode()).hexdigest()[:8]}-{readable}"


def _text_if_possible(content: bytes) -> str | bytes:
    try:
        text = content.decode()
    except UnicodeError:
        return content
    return content if _NOT_TEXT.search(text) else text
