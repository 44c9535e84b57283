"""Which slices `on=` means, as the plan by which `_ray/remote/claim.py` takes them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from kuberay_nb._core import arguments, labels
from kuberay_nb._core.errors import InvalidSpec, shown
from kuberay_nb._core.manifest import dig, replica_bounds
from kuberay_nb._core.records import Group, Pod
from kuberay_nb._core.wording import counted
from kuberay_nb._hardware.slices import Slice
from kuberay_nb._spec.layout import Manifest, group_specs, groups_of
from kuberay_nb._spec.options.accelerator import read_accelerator
from kuberay_nb._spec.options.replicas import joined_slices


def slice_plan(
    cluster: Manifest, all_pods: Sequence[Pod] | None, *, on: object, slice: object
) -> dict[str, Any]:
    """Check `on` and `slice`, and return what the driver needs to find and take the hosts.

    A cluster that is only a design has None for its Pods.
    """
    all_groups = groups_of(cluster)
    groups = {g.name: g for g in all_groups if g.chips_per_host and g.name != labels.HEAD_GROUP}
    group = _group(all_groups, groups, on)
    spec = group_specs(cluster)[group.name]
    pods = [pod for pod in all_pods or () if pod.group == group.name]
    joined = joined_slices(spec)
    number = None if slice in (None, "all") else arguments.count(slice, 'slice, unless "all",')
    count = 1 if number is not None else joined or (max(group.replicas, 1) if slice else 1)
    autoscales = dig(cluster, "spec", "enableInTreeAutoscaling") is True
    most = replica_bounds(spec)[1] if autoscales else group.replicas
    if spec.get("suspend") is True:
        raise InvalidSpec(f"Group {group.name!r} is suspended, so it has no hosts to run on.")
    if most < count:
        fix = "Give it more replicas" if all_pods is None else f"Scale it to {count}"
        raise InvalidSpec(
            f"The job needs {counted(count, 'slice')}, but group {group.name!r} "
            f"{'may have at most' if autoscales else 'has'} {most}. "
            f"{fix} first."
        )
    numbers = {pod.slice for pod in pods if pod.slice is not None}
    if len(numbers) < max(group.replicas, 1):
        numbers.update(range(max(group.replicas, 1)))
    if number is not None and number not in numbers:
        raise InvalidSpec(
            f"Group {group.name!r} has no slice {number}. Choose from "
            f"{', '.join(map(str, sorted(numbers)))}, or leave slice out for the first free one."
        )
    # A slice that the autoscaler adds would not be the one that was asked for by number.
    may_grow = autoscales and (number is None or not group.replicas)
    return {
        "group": group.name,
        "groups": list(groups),
        "hosts": group.hosts,
        "count": count,
        "slice": None if number is None else f"{group.name}-{number}",
        "pods": {
            pod.name: None if pod.slice is None else f"{pod.group}-{pod.slice}" for pod in pods
        },
        "demand": [{"TPU": group.chips_per_host}] * group.hosts * count if may_grow else [],
        "shape": _shape_resource(spec) if len(groups) > 1 else None,
        # One slice of a multislice group would wait for the others for ever.
        "unset": ["MEGASCALE_"] if joined and number is not None else [],
    }


def _group(all_groups: Sequence[Group], tpu_groups: Mapping[str, Group], on: object) -> Group:
    if isinstance(on, str) and on in tpu_groups:
        return tpu_groups[on]
    exists = any(group.name == on for group in all_groups)
    if on == "tpu" and not exists and len(tpu_groups) == 1:
        return next(iter(tpu_groups.values()))
    problem = "has no TPUs" if exists else "does not exist"
    others = arguments.suggestion(on, tpu_groups) if tpu_groups else "No group has TPUs."
    raise InvalidSpec(
        f"The command must run on a TPU group, and group {shown(on)} {problem}. {others} With no "
        "group named, it runs on the head, from where Ray tasks reach any CPU or GPU."
    )


def _shape_resource(spec: Manifest) -> str | None:
    """The resource by which Ray's autoscaler tells this group from those of other shapes."""
    tpu = read_accelerator(dict(spec))
    return f"TPU-{tpu.ray_pod_type}-head" if isinstance(tpu, Slice) else None
