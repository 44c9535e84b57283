"""Things that exist outside a spec, and that it names: buckets, claims and secrets."""

from __future__ import annotations

import re
from dataclasses import KW_ONLY, dataclass

from kuberay_nb._core import arguments
from kuberay_nb._core.errors import InvalidSpec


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


@dataclass(frozen=True)
class Secret:
    """One key of a Kubernetes Secret, as an env value. The spec never holds the value itself."""

    name: str
    key: str

    def __post_init__(self) -> None:
        # Neither is echoed, in case someone passed the credential itself.
        try:
            vars(self)["name"] = arguments.object_name(self.name, "Secret")
        except InvalidSpec:
            raise InvalidSpec(
                "Secret takes the name of a Kubernetes Secret (lower-case letters, digits and "
                "hyphens), not its value. Write it like Secret('hf', 'token')."
            ) from None
        vars(self)["key"] = arguments.plain(self.key)
        if not (isinstance(self.key, str) and re.fullmatch(r"[-._a-zA-Z0-9]{1,253}", self.key)):
            raise InvalidSpec(
                "A Secret's key has only letters, digits, '-', '_' and '.'. "
                "Write it like Secret('hf', 'token')."
            )
