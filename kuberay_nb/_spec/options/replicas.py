"""A worker group's replicas, their bounds, and the idle timeout that scales them down."""

from __future__ import annotations

import re
from collections.abc import Mapping

from kuberay_nb._core import arguments
from kuberay_nb._core.errors import InvalidSpec
from kuberay_nb._core.manifest import (
    CONTAINER,
    MAX_REPLICAS,
    Tree,
    dig,
    dig_int,
    dig_items,
    env_value,
    named,
    put,
    put_item,
    replica_bounds,
    wanted_replicas,
)
from kuberay_nb._spec import images
from kuberay_nb._spec.options import autoscaler
from kuberay_nb._spec.options.container import ENV, SLICE_COUNT_ENV

FIELDS = {
    "replicas": "replicas",
    "min_replicas": "minReplicas",
    "max_replicas": "maxReplicas",
}

AUTOSCALING = ("spec", "enableInTreeAutoscaling")

_IDLE_FIELD = "idleTimeoutSeconds"
_AUTOSCALER = ("spec", "autoscalerOptions")
_FIRST_WITH_IDLE_TIMEOUT = (2, 40)


def read_counts(group: Tree) -> tuple[int, int, int]:
    """Replicas, minimum and maximum, with the CRD's defaults."""
    return dig_int(group, "replicas", default=0), *replica_bounds(group)


def slices_in_job(group: Tree) -> int:
    """How many slices a multislice job spans. A group that starts with under two will grow."""
    starting, most = wanted_replicas(group), replica_bounds(group)[1]
    return starting if starting > 1 or most == MAX_REPLICAS else most


def joined_slices(group: object) -> int:
    """How many slices JAX expects to meet; 0 unless the group is a multislice one."""
    if (variable := named(group, *ENV, name=SLICE_COUNT_ENV)) is None:
        return 0
    value = str(variable.get("value"))
    return int(value) if re.fullmatch("[0-9]{1,9}", value) else wanted_replicas(group)


def write_counts(group: Tree, changes: Mapping[str, object]) -> None:
    """Set those that are given. The others move only as far as they must to agree."""
    given = {name: arguments.count(changes[name], name) for name in FIELDS if name in changes}
    if not given:
        return
    old = replicas, least, most = read_counts(group)
    old_slices = slices_in_job(group)
    if "replicas" in given:
        replicas = given["replicas"]
        # A group of fixed size stays one, so that the autoscaler leaves it alone.
        fixed = least == most
        least = given.get("min_replicas", replicas if fixed else min(least, replicas))
        most = given.get("max_replicas", replicas if fixed else max(most, replicas))
    else:
        least = given.get("min_replicas", min(least, given.get("max_replicas", least)))
        most = given.get("max_replicas", max(most, least))
        replicas = min(max(replicas, least), most)
    if not least <= replicas <= most:
        shown = ", ".join(f"{name}={count}" for name, count in given.items())
        raise InvalidSpec(f"{shown} disagree. Keep min_replicas <= replicas <= max_replicas.")
    for (name, field), before, after in zip(
        FIELDS.items(), old, (replicas, least, most), strict=True
    ):
        if after != before or (name in given and field in group):
            put(group, (field,), after)
    if slices_in_job(group) != old_slices and named(group, *ENV, name=SLICE_COUNT_ENV):
        put_item(group, ENV, {"name": SLICE_COUNT_ENV, "value": str(slices_in_job(group))})


def read_idle_timeout(group: Mapping[str, object]) -> int | None:
    seconds = dig_int(group, _IDLE_FIELD, default=-1)
    return seconds if seconds >= 0 else None


def write_idle_timeout(group: Tree, value: object) -> None:
    put(group, (_IDLE_FIELD,), None if value is None else arguments.seconds(value, "idle_timeout"))


def move_minimum(group: Tree, changes: Mapping[str, object], *, had_timeout: bool) -> None:
    """Lower the minimum to 0 when a group gets an idle timeout, and raise it when that goes.

    The autoscaler stops at the minimum; and with no timeout, it goes there after a minute.
    """
    has_timeout = read_idle_timeout(group) is not None
    if has_timeout == had_timeout or "min_replicas" in changes:
        return
    replicas, least, _ = read_counts(group)
    if has_timeout or least == 0:
        write_counts(group, {"min_replicas": 0 if has_timeout else replicas})


def follow_timeouts(cluster: Tree, old: Tree, *, has_range: bool, is_chosen: bool) -> None:
    """Turn autoscaler v2 on or off as groups gain or lose idle timeouts, which only it reads.

    `is_chosen` leaves `autoscaling` as it is.
    """
    now, before = _timeouts(cluster), _timeouts(old)
    if now and (not before or len(now) > len(before) or set(now.values()) - set(before.values())):
        if not is_chosen:
            put(cluster, AUTOSCALING, True)
        # KubeRay refuses the option beside the older way to ask for v2.
        head = dig(cluster, "spec", "headGroupSpec", *CONTAINER)
        if env_value(head, autoscaler.V2_SWITCH) not in ("1", "true"):
            put(cluster, (*_AUTOSCALER, "version"), "v2")
    elif before and not (now or has_range) and dig(cluster, *_AUTOSCALER, "version") == "v2":
        put(cluster, (*_AUTOSCALER, "version"), None)
        if not is_chosen and not autoscaler.has_own_options(cluster):
            put(cluster, AUTOSCALING, None)


def timeout_problems(cluster: Tree) -> list[str]:
    problems, version = [], dig(cluster, "spec", "rayVersion")
    if _timeouts(cluster) and dig(cluster, *AUTOSCALING) is not True:
        problems.append(
            "idle_timeout needs Ray's autoscaler. Leave it out, or turn autoscaling on."
        )
    if _timeouts(cluster) and images.is_before(str(version), _FIRST_WITH_IDLE_TIMEOUT):
        problems.append(f"Ray {version} ignores a group's idle_timeout. Use Ray 2.40 or later.")
    return problems


def _timeouts(cluster: Tree) -> dict[int, int]:
    groups = enumerate(dig_items(cluster, "spec", "workerGroupSpecs"))
    return {at: s for at, group in groups if (s := read_idle_timeout(group)) is not None}
