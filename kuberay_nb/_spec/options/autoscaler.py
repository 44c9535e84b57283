"""The env of the autoscaler's container, which takes none from the head's."""

from __future__ import annotations

from typing import Any

from kuberay_nb._core.manifest import (
    CONTAINER,
    Tree,
    add_item,
    dig,
    dig_items,
    dig_mapping,
    drop_items,
    hosts_per_replica,
    plain_copy,
)
from kuberay_nb._spec import images
from kuberay_nb._spec.options.cluster import AUTH_DISABLED, HEAD
from kuberay_nb._spec.options.container import ENV

FIRST_TO_COUNT_SLICES = (2, 51)
_FIRST_TO_WAIT_AN_HOUR = (2, 54)

WHOLE_SLICES = {"name": "AUTOSCALER_MAX_CONCURRENT_LAUNCHES", "value": "1000"}
"""Ray asks for 10 Pods at a time and rounds down to whole slices, so 16 hosts would be none."""
_PATIENCE = {"name": "RAY_AUTOSCALER_RECONCILE_ALLOCATE_STATUS_TIMEOUT_S", "value": "3600"}
"""Older versions give up on a Pod after 5 minutes, in which a new node may not have started."""
TUNING = (WHOLE_SLICES, _PATIENCE)

OPTIONS_ENV = ("autoscalerOptions", "env")
V2_SWITCH = "RAY_enable_autoscaler_v2"
_CONTAINER_OPTIONS = ("image", "imagePullPolicy", "resources", "securityContext")


def write_env(cluster: Tree, old: Tree, *, is_auth_chosen: bool) -> None:
    """Write the variables that the design calls for, if an edit changed which those are.

    A value that the manifest sets for itself stays.
    """
    now, before = _needed(cluster), _needed(old)
    if now != before or is_auth_chosen:
        ours = [AUTH_DISABLED, *now, *before]
        drop_items(cluster, ("spec", *OPTIONS_ENV), ours.__contains__)
        for entry in now:
            add_item(cluster, ("spec", *OPTIONS_ENV), dict(entry))


def container(cluster_body: object) -> Tree:
    """The container that the operator adds to the head, as far as admission looks at it."""
    options = dig_mapping(cluster_body, "autoscalerOptions")
    chosen = {key: plain_copy(options[key]) for key in _CONTAINER_OPTIONS if options.get(key)}
    image = dig(cluster_body, "headGroupSpec", *CONTAINER, "image")
    resources = {side: {"cpu": "500m", "memory": "512Mi"} for side in ("requests", "limits")}
    return {"name": "autoscaler", "image": image, "resources": resources, **chosen}


def has_own_options(cluster: Tree) -> bool:
    """Whether `autoscalerOptions` holds more than `write_env` puts there."""
    options: Any = dig(cluster, "spec", "autoscalerOptions", default={})
    ours = [entry for entry in dig_items(options, "env") if entry in (AUTH_DISABLED, *TUNING)]
    return options not in ({}, {"env": ours})


def _needed(cluster: Tree) -> list[dict[str, str]]:
    if dig(cluster, "spec", "enableInTreeAutoscaling") is not True:
        return []
    groups = dig_items(cluster, "spec", "workerGroupSpecs")
    reasons = [
        (AUTH_DISABLED, AUTH_DISABLED in dig_items(cluster, *HEAD, *ENV)),
        (WHOLE_SLICES, any(hosts_per_replica(group) > 1 for group in groups)),
        (_PATIENCE, images.is_before(dig(cluster, "spec", "rayVersion"), _FIRST_TO_WAIT_AN_HOUR)),
    ]
    return [entry for entry, is_needed in reasons if is_needed]
