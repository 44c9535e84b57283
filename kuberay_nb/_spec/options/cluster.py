"""A cluster's own keywords, and what its groups inherit: image, service account and auth."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from kuberay_nb._core import arguments, labels
from kuberay_nb._core.errors import InvalidSpec
from kuberay_nb._core.manifest import (
    CONTAINER,
    Tree,
    dig,
    dig_items,
    dig_text,
    dig_texts,
    drop_items,
    env_value,
    named,
    plain_copy,
    put,
    put_entries,
    put_item,
)
from kuberay_nb._spec import images, scheduler
from kuberay_nb._spec.options import container, placement
from kuberay_nb._spec.options.container import AUTH_MODE_ENV, AUTH_TOKEN_ENV, ENV

HEAD = ("spec", "headGroupSpec")
LABELS = ("metadata", "labels")
AUTH_DISABLED = {"name": AUTH_MODE_ENV, "value": "disabled"}
FIRST_TO_REQUIRE_AUTH = (2, 61)


@dataclass(frozen=True, kw_only=True)
class Inherited:
    """The settings that a cluster's groups have in common. The default is those of no cluster."""

    ray_version: str | None = None
    image: str | None = None
    service_account: str | None = None
    auth_env: tuple[Tree, ...] = ()

    @classmethod
    def of(cls, cluster: Tree) -> Inherited:
        """Read them from a RayCluster's head, since the manifest has no cluster-wide place."""
        head = dig(cluster, *HEAD)
        auth = [
            e for e in dig_items(head, *ENV) if e.get("name") in (AUTH_MODE_ENV, AUTH_TOKEN_ENV)
        ]
        return cls(
            ray_version=dig_text(cluster, "spec", "rayVersion"),
            image=container.read_image(head),
            service_account=placement.read_service_account(head),
            auth_env=tuple(plain_copy(auth)),
        )


def inherit(group: Tree, before: Inherited, after: Inherited) -> None:
    """Move a group from one cluster's settings to another's. What it set for itself stays."""
    _inherit_image(group, before, after)
    account = placement.read_service_account(group)
    if account == before.service_account != after.service_account:
        placement.write_service_account(group, after.service_account)
    if before.auth_env != after.auth_env:
        drop_items(group, ENV, lambda entry: entry in before.auth_env)
        for entry in after.auth_env:
            if not named(group, *ENV, name=entry["name"]):
                put_item(group, ENV, plain_copy(entry))


def take_image(group: Tree, inherited: Inherited) -> None:
    """Give a group the cluster's image, with CUDA if it has GPUs."""
    if inherited.image:
        container.write_image(
            group,
            images.with_cuda(inherited.image, container.has_resource(group, labels.GPU_RESOURCE)),
        )


def _inherit_image(group: Tree, before: Inherited, after: Inherited) -> None:
    image = container.read_image(group)
    old_default = before.image and images.with_cuda(
        before.image, container.has_resource(group, labels.GPU_RESOURCE)
    )
    if before.image != after.image and image in (None, before.image, old_default):
        take_image(group, after)
    elif image and before.ray_version != after.ray_version:
        container.write_image(group, images.retagged(image, before.ray_version, after.ray_version))


def longest_name(kind: str = "RayCluster", *, is_multi_host: bool = False) -> int:
    """The most characters in a name, to which a job or service adds six for its cluster.

    The TPU webhook cuts `<name>-headless` to 50 characters, and the operator does not.
    """
    return (41 if is_multi_host else 53) - (0 if kind == "RayCluster" else len("-xxxxx"))


def write_metadata(cluster: Tree, changes: Mapping[str, Any]) -> None:
    """Write whichever of `name`, `namespace`, `labels` and `scheduler` are in `changes`."""
    old_name = dig(cluster, "metadata", "name")
    if "name" in changes:
        name = arguments.object_name(changes["name"], "name", longest=longest_name(), dots=False)
        if not name[0].isalpha():
            raise InvalidSpec(f"The name {name!r} must start with a letter, like 'ray-{name}'.")
        put(cluster, ("metadata", "name"), name)
        # The id that a Scheduler wrote follows, or YuniKorn would take two clusters for one gang.
        found = dig_texts(cluster, *LABELS)
        if scheduler.NAME_LABEL in found and found.get(scheduler.APP_ID_LABEL, "") == old_name:
            put(cluster, (*LABELS, scheduler.APP_ID_LABEL), name)
    if "namespace" in changes:
        namespace = changes["namespace"]
        if namespace is not None:
            namespace = arguments.object_name(namespace, "namespace", longest=63, dots=False)
        put(cluster, ("metadata", "namespace"), namespace)
    if "labels" in changes:
        old, new = dig_texts(cluster, *LABELS), arguments.labels(changes["labels"], "labels")
        if scheduler.scheduler_in(old) and new.keys().isdisjoint(scheduler.ALL_LABELS):
            old = dig_texts(cluster, *LABELS, without=scheduler.ALL_LABELS)
        put_entries(cluster, LABELS, old, new)
    if "scheduler" in changes:
        _write_scheduler(cluster, changes["scheduler"])


def _write_scheduler(cluster: Tree, new: object) -> None:
    if not isinstance(new, scheduler.Scheduler | None):
        raise InvalidSpec(
            f"scheduler must be like Scheduler('kueue', queue='team-a'), not {new!r}."
        )
    old = {k: v for k, v in dig_texts(cluster, *LABELS).items() if k in scheduler.ALL_LABELS}
    wanted = scheduler.labels_for(new, cluster=dig(cluster, "metadata", "name")) if new else {}
    put_entries(cluster, LABELS, old, wanted)


def read_auth(cluster: Tree) -> Literal["token"] | None:
    by_hand = env_value(dig(cluster, *HEAD, *CONTAINER), AUTH_MODE_ENV)
    mode = dig(cluster, "spec", "authOptions", "mode", default=by_hand)
    return "token" if mode == "token" else None


def write_inherited(cluster: Tree, changes: Mapping[str, Any]) -> Inherited:
    """Write the Ray version and auth, and return what the groups are to inherit."""
    inherited = Inherited.of(cluster)
    image, version = inherited.image, inherited.ray_version
    if "image" in changes and changes["image"] is not None:
        image = arguments.word(changes["image"], "image")
        if image != inherited.image and version == images.image_ray_version(inherited.image):
            version = images.image_ray_version(image) or version
    if "ray_version" in changes:
        given = changes["ray_version"]
        version = images.clean_version(images.kernel_ray_version() if given is None else given)
    if "image" not in changes:
        image = image and images.retagged(image, inherited.ray_version, version)
    elif changes["image"] is None:
        image = images.default_image(version or images.kernel_ray_version())
    account = changes.get("service_account", inherited.service_account)
    if "service_account" in changes and account is not None:
        account = arguments.object_name(account, "service account")
    if version != inherited.ray_version:
        put(cluster, ("spec", "rayVersion"), version)
    env = (
        _write_auth(cluster, changes["auth"], inherited)
        if "auth" in changes
        else inherited.auth_env
    )
    return Inherited(ray_version=version, image=image, service_account=account, auth_env=env)


def _write_auth(cluster: Tree, auth: object, inherited: Inherited) -> tuple[Tree, ...]:
    if auth is None:
        put(cluster, ("spec", "authOptions"), None)
        return (dict(AUTH_DISABLED),)
    if not isinstance(auth, str) or auth != "token":
        # The value is not echoed, in case it is a token.
        raise InvalidSpec("auth must be 'token' or None. KubeRay makes the token itself.")
    if read_auth(cluster) == "token":
        return inherited.auth_env
    put(cluster, ("spec", "authOptions", "mode"), "token")
    return ()
