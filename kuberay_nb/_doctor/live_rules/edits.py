"""Edits of a template, which reach only the Pods that are made after them."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

import msgspec

from kuberay_nb._core import labels
from kuberay_nb._doctor.field import Field, Problem
from kuberay_nb._doctor.outdated import missed_edit
from kuberay_nb._doctor.resource_snapshot import LivePod, ResourceSnapshot
from kuberay_nb._doctor.rule import rule


@rule(
    "pods-outdated",
    "warning",
    "Delete those Pods, and KubeRay makes new ones. In Python, "
    "cluster.apply(cluster.spec, restart=True) does that after an edit by apply or scale.",
)
def pods_outdated(live: ResourceSnapshot) -> Iterator[Problem]:
    """Pods predate an edit of their template. If that keeps them stuck, this is an error."""
    for pod, who, changed in live.per_group(_missed_edit):
        what = "the template" if changed.key == "template" else f"{changed.key} in the template"
        message = (
            f"{who} did not get an edit of {what}: an edit reaches only Pods that are made "
            "after it."
        )
        if state := _state_fixed_by(changed, pod):
            message += f" The operator does not replace an older Pod that is {state}."
        yield changed.problem(message, severity="error" if state else None)


def _state_fixed_by(changed: Field, pod: LivePod) -> str | None:
    """The Pod's state, if it is one that this edit could fix."""
    if pod.is_unscheduled:
        is_refused = bool(pod.record.message) and not pod.field["spec", "schedulingGates"]
        places = {"resources", "nodeSelector", "tolerations"}
        return "Pending" if is_refused and places.intersection(changed.path) else None
    if changed.key == "image":
        reasons = (status["state", "waiting", "reason"].text for status in pod.statuses)
        return next((reason for reason in reasons if "Image" in reason), None)
    is_oom = pod.ray_status["lastState", "terminated", "reason"].text == "OOMKilled"
    return "OOMKilled" if is_oom and changed.key == "memory" and not pod.record.ready else None


def _missed_edit(pod: LivePod) -> Field | None:
    """The field that the Pod missed: as noted before a snapshot hid its value, or as seen now."""
    if pod.group is None:
        return None
    with contextlib.suppress(msgspec.DecodeError):
        note = pod.field["metadata", "annotations", labels.MISSED_EDIT].text
        if path := msgspec.json.decode(note, type=tuple[str | int, ...]):
            return pod.group.resource.top[path]
    return missed_edit(pod.group, pod.field)
