"""A cluster's own keywords: its metadata, Ray's version and the way of auth."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any, Literal

from kuberay_nb._core import arguments
from kuberay_nb._core.errors import InvalidSpec
from kuberay_nb._core.manifest import CONTAINER, Tree, dig, env_value, put, put_entries
from kuberay_nb._spec import images, scheduler
from kuberay_nb._spec.inheritance import Shared
from kuberay_nb._spec.options.container import AUTH_MODE_ENV
from kuberay_nb._spec.options.placement import text_entries

LONGEST_NAME = 53
HEAD = ("spec", "headGroupSpec")
LABELS = ("metadata", "labels")
AUTH_DISABLED = {"name": AUTH_MODE_ENV, "value": "disabled"}


def write_metadata(cluster: Tree, changes: Mapping[str, Any]) -> None:
    old_name = dig(cluster, "metadata", "name")
    if "name" in changes:
        name = arguments.object_name(changes["name"], "name", longest=LONGEST_NAME, dots=False)
        if not name[0].isalpha():
            raise InvalidSpec(f"The name {name!r} must start with a letter, like 'ray-{name}'.")
        put(cluster, ("metadata", "name"), name)
        # The id that a Scheduler wrote follows, or YuniKorn would take two clusters for one gang.
        found = text_entries(cluster, LABELS)
        if scheduler.NAME_LABEL in found and found.get(scheduler.APP_ID_LABEL, "") == old_name:
            put(cluster, (*LABELS, scheduler.APP_ID_LABEL), name)
    if "namespace" in changes:
        namespace = changes["namespace"]
        if namespace is not None:
            namespace = arguments.object_name(namespace, "namespace", longest=63, dots=False)
        put(cluster, ("metadata", "namespace"), namespace)
    if "labels" in changes:
        old, new = text_entries(cluster, LABELS), arguments.labels(changes["labels"], "labels")
        if scheduler.scheduler_in(old) and new.keys().isdisjoint(scheduler.ALL_LABELS):
            old = text_entries(cluster, LABELS, without=scheduler.ALL_LABELS)
        put_entries(cluster, LABELS, old, new)
    if "scheduler" in changes:
        _write_scheduler(cluster, changes["scheduler"])


def _write_scheduler(cluster: Tree, new: object) -> None:
    if not isinstance(new, scheduler.Scheduler | None):
        raise InvalidSpec(
            f"scheduler must be like Scheduler('kueue', queue='team-a'), not {new!r}."
        )
    old = {k: v for k, v in text_entries(cluster, LABELS).items() if k in scheduler.ALL_LABELS}
    wanted = scheduler.labels_for(new, cluster=dig(cluster, "metadata", "name")) if new else {}
    put_entries(cluster, LABELS, old, wanted)


def read_auth(cluster: Tree) -> Literal["token"] | None:
    by_hand = env_value(dig(cluster, *HEAD, *CONTAINER), AUTH_MODE_ENV)
    mode = dig(cluster, "spec", "authOptions", "mode", default=by_hand)
    return "token" if mode == "token" else None


def write_shared(cluster: Tree, changes: Mapping[str, Any]) -> Shared:
    """Write the version and the way of auth, and return what the groups are to share."""
    shared = Shared.of(cluster)
    image, version = shared.image, shared.ray_version
    if "image" in changes and changes["image"] is not None:
        image = arguments.word(changes["image"], "image")
        if image != shared.image and version == images.image_ray_version(shared.image):
            version = images.image_ray_version(image) or version
    if "ray_version" in changes:
        given = changes["ray_version"]
        version = images.clean_version(images.kernel_ray_version() if given is None else given)
    if "image" not in changes:
        image = image and images.retagged(image, shared.ray_version, version)
    elif changes["image"] is None:
        image = images.default_image(version or images.kernel_ray_version())
    account = changes.get("service_account", shared.service_account)
    if "service_account" in changes and account is not None:
        account = arguments.object_name(account, "service account")
    if version != shared.ray_version:
        put(cluster, ("spec", "rayVersion"), version)
    return dataclasses.replace(
        shared,
        ray_version=version,
        image=image,
        service_account=account,
        auth_env=_write_auth(cluster, changes["auth"], shared)
        if "auth" in changes
        else shared.auth_env,
    )


def _write_auth(cluster: Tree, auth: object, shared: Shared) -> tuple[Tree, ...]:
    if auth is None:
        put(cluster, ("spec", "authOptions"), None)
        return (dict(AUTH_DISABLED),)
    if not isinstance(auth, str) or auth != "token":
        # The value is not echoed, in case it is a token.
        raise InvalidSpec("auth must be 'token' or None. KubeRay makes the token itself.")
    if read_auth(cluster) == "token":
        return shared.auth_env
    put(cluster, ("spec", "authOptions", "mode"), "token")
    return ()
