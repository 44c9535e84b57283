"""What a group takes from its cluster: the image, the service account and the way of auth."""

from __future__ import annotations

from dataclasses import dataclass

from kuberay_nb._core import labels
from kuberay_nb._core.manifest import (
    CONTAINER,
    Tree,
    dig,
    dig_items,
    dig_text,
    drop_items,
    named,
    plain_copy,
    put_item,
    resource_of,
)
from kuberay_nb._spec import images
from kuberay_nb._spec.options import container, placement
from kuberay_nb._spec.options.container import AUTH_MODE_ENV, AUTH_TOKEN_ENV, ENV


@dataclass(frozen=True, kw_only=True)
class Shared:
    """The settings that a cluster's groups have in common. The default is those of no cluster."""

    ray_version: str | None = None
    image: str | None = None
    service_account: str | None = None
    auth_env: tuple[Tree, ...] = ()

    @classmethod
    def of(cls, cluster: Tree) -> Shared:
        """A manifest has no place for these but its groups, so the head speaks for them."""
        head = dig(cluster, "spec", "headGroupSpec")
        auth = [
            e for e in dig_items(head, *ENV) if e.get("name") in (AUTH_MODE_ENV, AUTH_TOKEN_ENV)
        ]
        return cls(
            ray_version=dig_text(cluster, "spec", "rayVersion"),
            image=container.read_image(head),
            service_account=placement.read_service_account(head),
            auth_env=tuple(plain_copy(auth)),
        )


def inherit(group: Tree, before: Shared, after: Shared) -> None:
    """Move a group from one set of shared settings to another. What it set for itself stays."""
    _inherit_image(group, before, after)
    account = placement.read_service_account(group)
    if account == before.service_account != after.service_account:
        placement.write_service_account(group, after.service_account)
    if before.auth_env != after.auth_env:
        drop_items(group, ENV, lambda entry: entry in before.auth_env)
        for entry in after.auth_env:
            if not named(group, *ENV, name=entry["name"]):
                put_item(group, ENV, plain_copy(entry))


def take_image(group: Tree, shared: Shared) -> None:
    if shared.image:
        container.write_image(group, images.with_cuda(shared.image, _has_gpus(group)))


def _inherit_image(group: Tree, before: Shared, after: Shared) -> None:
    image = container.read_image(group)
    old_default = before.image and images.with_cuda(before.image, _has_gpus(group))
    if before.image != after.image and image in (None, before.image, old_default):
        take_image(group, after)
    elif image and before.ray_version != after.ray_version:
        container.write_image(group, images.retagged(image, before.ray_version, after.ray_version))


def _has_gpus(group: Tree) -> bool:
    return bool(resource_of(dig(group, *CONTAINER), labels.GPU_RESOURCE))
