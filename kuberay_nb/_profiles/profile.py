"""Profiles: named worker groups and requests, and their form in a file."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, Protocol

from kuberay_nb._core import arguments
from kuberay_nb._core.capacity import Capacity
from kuberay_nb._core.errors import InvalidSpec, NotFound
from kuberay_nb._core.manifest import CONTAINER, Tree, dig, plain_copy, put
from kuberay_nb._core.redaction import masked
from kuberay_nb._hardware.machines import GPU
from kuberay_nb._hardware.plugins import Device
from kuberay_nb._hardware.slices import Slice
from kuberay_nb._profiles.file import PROFILES, VERSION, Entry, read_section, save_at
from kuberay_nb._profiles.inventory import Inventory, as_inventory, slice_keys
from kuberay_nb._profiles.pools import check_gpu_type, read_slice
from kuberay_nb._sizing.candidates import candidates
from kuberay_nb._sizing.request import REQUEST_KEYWORDS, Request
from kuberay_nb._spec import images
from kuberay_nb._spec.files import yaml_text
from kuberay_nb._spec.files.text import FilePath, as_path
from kuberay_nb._spec.groups import LONGEST_GROUP_NAME, WorkerGroup
from kuberay_nb._spec.options.cluster import Inherited, inherit
from kuberay_nb._spec.options.container import Secret
from kuberay_nb._spec.options.mounts import Bucket, Claim
from kuberay_nb._spec.python_source import group_call, without_claim_settings
from kuberay_nb._spec.spill_volume import SpillVolume

_KINDS = ("group", "request", "manifest")

_PROJECT_FILES = ("kuberay-nb.yaml", "kuberay-nb.yml")
_BUILT_IN = Path(__file__).with_name("built_in.yaml")

_GROUP_KEYWORDS = tuple(keyword for keyword in WorkerGroup._KEYWORDS if keyword != "name")

# No credential, whatever its name: MAX_TOKEN_LENGTH=512, USE_AUTH_TOKEN=true.
_SETTING = re.compile(r"\d{1,5}|true|false", re.IGNORECASE)


def profiles(*, path: FilePath | None = None) -> Mapping[str, Profile]:
    """The profiles by name: the project's, then your config folder's, then the built-in ones.

    Of two with one name, the nearer wins. `path` reads that file and no other.

    Example:
        group = kn.profiles(path="kuberay-nb.yaml")["train"].group()
    """
    if path is not None:
        return _read_profiles(path)
    found, problems = _Profiles(), []
    for file in (*_project_files(), *_config_files(), _BUILT_IN):
        try:
            found |= {name: it for name, it in _read_profiles(file).items() if name not in found}
        except InvalidSpec as error:
            problems.append(str(error))
    if problems:
        # Skipping the file would hand out a farther profile under the name of one of its own.
        raise InvalidSpec("\n".join(problems))
    return found


def _config_files() -> list[Path]:
    """The YAML files in the user's config folder."""
    home = os.environ.get("XDG_CONFIG_HOME") or "~/.config"
    folder = Path(home, "kuberay-nb").expanduser()
    found = [*folder.glob("*.yaml"), *folder.glob("*.yml")]
    # Editors and archives leave hidden twins, such as `.#team.yaml` and `._team.yaml`.
    return sorted(file for file in found if not file.name.startswith("."))


def _project_files() -> list[Path]:
    """The `kuberay-nb.yaml` files from here up to the repository's root, nearest first.

    Outside a repository, a parent folder may be anyone's, so it is not read.
    """
    here = Path.cwd()
    upward = [here, *here.parents]
    root = next((at for at, folder in enumerate(upward) if os.path.lexists(folder / ".git")), 0)
    files = (folder / name for folder in upward[: root + 1] for name in _PROJECT_FILES)
    return [file for file in files if os.path.lexists(file)]


class _Connection(Protocol):
    def _capacity(self) -> Capacity: ...


class Profile:
    """A `WorkerGroup` or a `Request` under a name, to save and share. `profiles()` finds them.

    It leaves out what the group took from its cluster: the image, service account and token.

    Example:
        group = kn.WorkerGroup("train", accelerator=kn.Slice("v6e-16"))
        kn.Profile("train", group, description="One v6e slice").save()
    """

    def __init__(self, name: str, design: WorkerGroup | Request, *, description: str = "") -> None:
        if not isinstance(description, str):
            raise InvalidSpec(f"description must be text, not {type(description).__name__}.")
        if isinstance(design, WorkerGroup):
            body = _describe_group(design)
        elif isinstance(design, Request):
            given = {key: value for key in REQUEST_KEYWORDS if (value := getattr(design, key))}
            body = {"request": plain_copy(given)}
        else:
            raise InvalidSpec(
                f"A profile holds a WorkerGroup or a Request, not {type(design).__name__}."
            )
        name = _checked_name(name)
        self._read(name, Entry({"description": description, **body}, (PROFILES, name)), "unsaved")

    @property
    def name(self) -> str:
        """Its key in the file, and the default name of its group."""
        return self._name

    @property
    def description(self) -> str:
        """What it is for. May be empty."""
        return self._description

    @property
    def source(self) -> str:
        """The path of the file that it was read from, or `built in`, or `unsaved`."""
        return self._source

    @property
    def request(self) -> Request | None:
        """None if it holds a group."""
        return self._request

    def group(
        self,
        name: str | None = None,
        *,
        k8s: _Connection | None = None,
        inventory: Inventory | FilePath | None = None,
    ) -> WorkerGroup:
        """Its worker group, named after the profile by default.

        A request gives its first candidate among the nodes of the connection `k8s` and the
        inventory, so it needs at least one of them.
        """
        name = self._name if name is None else name
        if self._request is not None:
            return self._first_candidate(self._request, name, k8s, inventory)
        if "manifest" in self._body:
            manifest = {"groupName": self._name, **plain_copy(self._body["manifest"])}
            return WorkerGroup._view(manifest, Inherited()).replace(name=name)
        return WorkerGroup(name, **self._keywords)

    def save(self, path: FilePath | None = None, *, replace: bool = False) -> Path:
        """Add it to a file, by default the project's `kuberay-nb.yaml`, and return the file's path.

        If the file has another profile of this name, raises `Conflict` unless `replace`.
        """
        nearest = next(iter(_project_files()), Path.cwd() / _PROJECT_FILES[0])
        file = nearest if path is None else as_path(path)
        entry = self._shareable()
        save_at(file, (PROFILES, self._name), entry, replace=arguments.flag(replace, "replace"))
        return file

    def to_yaml(self) -> str:
        """The text of a file that holds only this profile."""
        return yaml_text.dump({"version": VERSION, PROFILES: {self._name: self._shareable()}})

    def __repr__(self) -> str:
        about = f": {self._description}" if self._description else ""
        return f"<Profile {self._name} ({self._source}){about}>"

    def _read(self, name: str, entry: Entry, source: str) -> None:
        entry.allow(("description", *_KINDS))
        kind = entry.one_of(*_KINDS)
        self._name, self._source = name, source
        self._description = entry["description"].text().strip() if entry["description"] else ""
        self._body: Tree = {kind: entry[kind].as_typed() or {}}
        self._request = _read_request(entry[kind]) if kind == "request" else None
        self._keywords = _read_keywords(entry[kind]) if kind == "group" else {}
        if kind == "manifest":
            entry[kind].entries()
            self._body[kind] = {k: v for k, v in self._body[kind].items() if k != "groupName"}
            if not isinstance(dig(self._body[kind], *CONTAINER), dict):
                raise entry[kind].error("give one item of workerGroupSpecs, with its 'template:'.")

    def _shareable(self) -> Tree:
        described = {"description": self._description} if self._description else {}
        contents = self._body
        if "group" in contents:
            # In the file's own words, a Secret's name would pass for its value.
            contents = WorkerGroup("group", **_without_device(self._keywords)).to_manifest()
        contents = contents | described
        if names := dict.fromkeys(_secret_fields(contents, masked(contents))):
            raise InvalidSpec(
                f"Profiles are for sharing, and in {self._name!r} the value of "
                f"{', '.join(names)} looks like a credential. Put it in a Kubernetes Secret, and "
                "use that as the variable's value. In Python, that is kn.Secret('name', 'key')."
            )
        return described | self._body

    def _first_candidate(
        self,
        request: Request,
        name: str,
        k8s: _Connection | None,
        inventory: Inventory | FilePath | None,
    ) -> WorkerGroup:
        if k8s is None and inventory is None:
            raise InvalidSpec(
                f"The profile {self._name!r} is a request, so it needs nodes to choose from. "
                "In Python, pass k8s= or inventory=."
            )
        if k8s is not None and not hasattr(k8s, "_capacity"):
            raise InvalidSpec(f"k8s must come from kn.connect(), not be a {type(k8s).__name__}.")
        capacity = Capacity() if k8s is None else k8s._capacity()
        if inventory is not None:
            capacity = as_inventory(inventory)._beside(capacity)
        found = candidates(request, capacity)
        if not found:
            raise NotFound(
                f"No hardware meets the profile {self._name!r}, a {request!r}. {found.reason}"
            )
        return next(iter(found)).group(name)


def _checked_name(name: object) -> str:
    return arguments.object_name(name, "profile name", longest=LONGEST_GROUP_NAME, dots=False)


def _read_request(entry: Entry) -> Request:
    entry.allow(REQUEST_KEYWORDS)
    keywords: dict[str, Any] = {}
    for key, child in entry.entries().items():
        keywords[key] = child.unquoted() if key == "chips" else child.value
        with child.blamed():
            Request(**keywords)
    return Request(**keywords)


def _read_profiles(path: FilePath) -> _Profiles:
    found = _Profiles()
    for name, entry in read_section(path, PROFILES).items():
        profile = Profile.__new__(Profile)
        with entry.blamed():
            source = "built in" if path is _BUILT_IN else os.fspath(path)
            profile._read(_checked_name(name), entry, source)
        found[profile.name] = profile
    return found


class _UnknownProfile(NotFound, KeyError):
    """A KeyError too, as any mapping raises."""

    __str__ = Exception.__str__


class _Profiles(dict[str, Profile]):
    def __missing__(self, name: str) -> Profile:
        hint = arguments.suggestion(name, self) if self else "The file has none."
        raise _UnknownProfile(f"There is no profile {name!r}. {hint}")

    def __repr__(self) -> str:
        return "\n".join(map(repr, self.values())) or "No profiles."


def _read_keywords(entry: Entry) -> dict[str, Any]:
    entry.allow(_GROUP_KEYWORDS)
    keywords = {
        keyword: _READERS[keyword](child) if keyword in _READERS else child.value
        for keyword, child in entry.entries().items()
        if child
    }
    checkable = _without_device(keywords)
    if problem := _problem(checkable):
        alone = (key for key, value in checkable.items() if _problem({key: value}) == problem)
        culprit = next(alone, None)
        raise (entry[culprit] if culprit else entry).error(problem)
    return keywords


def _without_device(keywords: dict[str, Any]) -> dict[str, Any]:
    """Drop a plugin's device, so that a missing plugin fails only when the group is built."""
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


def _for_values(read: Callable[[Entry], object]) -> Callable[[Entry], object]:
    return lambda entry: {key: read(child) for key, child in entry.entries().items()}


_READERS: dict[str, Callable[[Entry], object]] = {
    "accelerator": _accelerator,
    "spill": _spill,
    "mounts": _for_values(_mount),
    "env": _for_values(_variable),
    **dict.fromkeys(("replicas", "min_replicas", "max_replicas", "idle_timeout"), Entry.unquoted),
    **dict.fromkeys(("spot", "multislice"), Entry.flag),
    **dict.fromkeys(("node_selector", "labels", "annotations"), Entry.texts),
}


def _describe_group(group: WorkerGroup) -> Tree:
    """A group as a file holds it: keywords if they give an equal group, else its manifest."""
    group = _without_cluster(group)
    with contextlib.suppress(InvalidSpec):
        if call := group_call(group, Inherited()):
            return {"group": _plain(call.keywords)}
    return {"manifest": {k: v for k, v in group.to_manifest().items() if k != "groupName"}}


def _secret_fields(value: Any, hidden: Any, name: str = "") -> Iterator[str]:
    """The names under which a manifest differs from its masked copy."""
    if isinstance(value, dict):
        for key, item in value.items():
            own = value.get("name", name) if key == "value" else key
            yield from _secret_fields(item, hidden[key], str(own))
    elif isinstance(value, list):
        for item, other in zip(value, hidden, strict=True):
            yield from _secret_fields(item, other, name)
    elif value != hidden and not _SETTING.fullmatch(str(value)):
        yield name


def _without_cluster(group: WorkerGroup) -> WorkerGroup:
    """A copy of a group without what it inherited, so that it inherits from its next cluster."""
    manifest, shared = without_claim_settings(group).to_manifest(), group._inherited
    inherit(manifest, shared, Inherited(ray_version=shared.ray_version, image=shared.image))
    has_gpus = isinstance(group.accelerator, GPU)
    if shared.image and group.image == images.with_cuda(shared.image, has_gpus):
        put(manifest, (*CONTAINER, "image"), None)
    return WorkerGroup._view(manifest, Inherited())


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
