"""Convert between a profile's `group` and a `WorkerGroup`."""

from __future__ import annotations

import contextlib
import dataclasses
import re
from collections.abc import Callable, Iterator
from typing import Any

from kuberay_nb._core.errors import InvalidSpec
from kuberay_nb._core.manifest import CONTAINER, Tree, put
from kuberay_nb._core.redaction import masked
from kuberay_nb._hardware.gpus import GPU
from kuberay_nb._hardware.plugins import Device
from kuberay_nb._hardware.slices import Slice
from kuberay_nb._profiles.file import Entry
from kuberay_nb._profiles.inventory import slice_keys
from kuberay_nb._profiles.pools import check_gpu_type, read_slice
from kuberay_nb._spec import images
from kuberay_nb._spec.groups import WorkerGroup
from kuberay_nb._spec.inheritance import Shared, inherit
from kuberay_nb._spec.python_source import group_call, without_claim_settings
from kuberay_nb._spec.references import Bucket, Claim, Secret
from kuberay_nb._spec.spill_volume import SpillVolume

KEYWORDS = tuple(keyword for keyword in WorkerGroup._KEYWORDS if keyword != "name")


def read_keywords(entry: Entry) -> dict[str, Any]:
    entry.allow(KEYWORDS)
    keywords = {
        keyword: _READERS[keyword](child) if keyword in _READERS else child.value
        for keyword, child in entry.entries().items()
        if child
    }
    judged = without_device(keywords)
    if problem := _problem(judged):
        alone = (key for key, value in judged.items() if _problem({key: value}) == problem)
        culprit = next(alone, None)
        raise (entry[culprit] if culprit else entry).error(problem)
    return keywords


def without_device(keywords: dict[str, Any]) -> dict[str, Any]:
    """Where its plugin is missing, a profile fails only once its group is asked for."""
    return {key: value for key, value in keywords.items() if not isinstance(value, Device)}


def _problem(keywords: dict[str, Any]) -> str | None:
    try:
        WorkerGroup("group", **keywords)
    except InvalidSpec as error:
        return str(error)
    return None


def _accelerator(entry: Entry) -> Slice | GPU | Device:
    with entry.blamed():
        if not isinstance(entry.value, dict):
            text = entry.text().strip()
            return GPU(text) if text.lower().startswith("nvidia") else Slice.parse(text)
        entry.allow(("tpu", "machine_type", "gpu", "device", "count", "resource", "selector"))
        kind = entry.one_of("tpu", "gpu", "device")
        if kind == "tpu":
            entry.allow(("tpu", "machine_type"))
            return read_slice(entry)
        name, count = entry[kind].text(), entry["count"].count()
        if kind == "gpu":
            entry.allow(("gpu", "count"))
            check_gpu_type(entry["gpu"], count_key="count")
            return GPU(None if name.lower() == "any" else name, count)
        entry.allow(("device", "count", "resource", "selector"))
        selector = entry["selector"].texts()
        return Device(name, count, resource=entry["resource"].value, selector=selector)


def _spill(entry: Entry) -> SpillVolume:
    if not isinstance(entry.value, dict):
        return entry.read(SpillVolume)
    entry.allow(("size", "kind", "storage_class", "claim"))
    with entry.blamed():
        return SpillVolume(**entry.value)


def _mount(entry: Entry) -> Bucket | Claim:
    with entry.blamed():
        if isinstance(entry.value, str) and entry.value.startswith("gs://"):
            return Bucket(entry.value)
        entry.allow(("bucket", "claim", "folder", "read_only"))
        read_only = entry["read_only"].flag()
        if entry.one_of("bucket", "claim") == "bucket":
            folder = entry["folder"].text() if entry["folder"] else None
            return Bucket(entry["bucket"].text(), folder=folder, read_only=read_only)
        entry.allow(("claim", "read_only"))
        return Claim(entry["claim"].text(), read_only=read_only)


def _variable(entry: Entry) -> str | Secret:
    if not isinstance(entry.value, dict):
        return entry.text()
    entry.allow(("secret", "key"))
    with entry.blamed():
        return Secret(entry["secret"].value, entry["key"].value)


def _each(read: Callable[[Entry], object]) -> Callable[[Entry], object]:
    return lambda entry: {key: read(child) for key, child in entry.entries().items()}


_READERS: dict[str, Callable[[Entry], object]] = {
    "accelerator": _accelerator,
    "spill": _spill,
    "mounts": _each(_mount),
    "env": _each(_variable),
    **dict.fromkeys(("replicas", "min_replicas", "max_replicas", "idle_timeout"), Entry.unquoted),
    **dict.fromkeys(("spot", "multislice"), Entry.flag),
    **dict.fromkeys(("node_selector", "labels", "annotations"), Entry.texts),
}

# No credential, whatever its name: MAX_TOKEN_LENGTH=512, USE_AUTH_TOKEN=true.
_SETTING = re.compile(r"\d{1,5}|true|false", re.IGNORECASE)


def describe_group(group: WorkerGroup) -> Tree:
    """Its keywords where they give an equal group, and else its manifest."""
    group = _without_cluster(group)
    with contextlib.suppress(InvalidSpec):
        if call := group_call(group, Shared()):
            return {"group": _plain(call.keywords)}
    return {"manifest": {k: v for k, v in group.to_manifest().items() if k != "groupName"}}


def secret_fields(manifest: Tree) -> Iterator[str]:
    """The names under which a manifest holds what looks like a credential."""
    return _differing(manifest, masked(manifest), "")


def _differing(value: Any, hidden: Any, name: str) -> Iterator[str]:
    if isinstance(value, dict):
        for key, item in value.items():
            own = value.get("name", name) if key == "value" else key
            yield from _differing(item, hidden[key], str(own))
    elif isinstance(value, list):
        for item, other in zip(value, hidden, strict=True):
            yield from _differing(item, other, name)
    elif value != hidden and not _SETTING.fullmatch(str(value)):
        yield name


def _without_cluster(group: WorkerGroup) -> WorkerGroup:
    """Less what it took from its cluster, so that it takes the same from the next one."""
    manifest, shared = without_claim_settings(group).to_manifest(), group._shared
    inherit(manifest, shared, Shared(ray_version=shared.ray_version, image=shared.image))
    has_gpus = isinstance(group.accelerator, GPU)
    if shared.image and group.image == images.with_cuda(shared.image, has_gpus):
        put(manifest, (*CONTAINER, "image"), None)
    return WorkerGroup._view(manifest, Shared())


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, Slice):
        keys = slice_keys(value)
        return keys if len(keys) > 1 else keys["tpu"]
    if isinstance(value, GPU):
        return {"gpu": value.type or "any", "count": value.count}
    if isinstance(value, Device):
        keys = {"device": value.name, "count": value.count, "resource": value.resource}
        return keys | ({"selector": value.selector} if value.selector else {})
    if isinstance(value, SpillVolume):
        keys = {key: given for key, given in vars(value).items() if given}
        if value.kind != "emptyDir":
            del keys["kind"]
        return value.size if list(keys) == ["size"] else keys
    if isinstance(value, Bucket | Claim | Secret):
        keys = {key: given for key, given in dataclasses.asdict(value).items() if given}
        return {type(value).__name__.lower(): keys.pop("name"), **keys}
    return int(value) if isinstance(value, float) and value.is_integer() else value
