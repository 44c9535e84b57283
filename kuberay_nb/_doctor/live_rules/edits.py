"""Edits of a template, which reach only the Pods that are made after them."""

from __future__ import annotations

import re
from collections.abc import Iterator

from kuberay_nb._doctor.field import Field, Problem
from kuberay_nb._doctor.resource import RayGroup
from kuberay_nb._doctor.resource_snapshot import LivePod, ResourceSnapshot
from kuberay_nb._doctor.rule import rule


@rule("pods-outdated", "warning", "Delete those Pods, or suspend and resume the cluster.")
def pods_outdated(live: ResourceSnapshot) -> Iterator[Problem]:
    """Pods predate an edit of their template. If that keeps them stuck, this is an error."""
    for pod, who, changed in live.per_group(first_difference):
        message = (
            f"{who} did not get an edit of {changed.key} in the template: an edit reaches only "
            "Pods that are made after it."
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


def first_difference(pod: LivePod) -> Field | None:
    """Return the first field that the template states and the Pod does not match."""
    if pod.group is None or pod.group.resource.top["metadata", "generation"].integer == 1:
        return None
    wanted, found = pod.group.container, pod.field["spec", "containers", 0]
    if wanted["image"].text.rpartition("/")[2] != found["image"].text.rpartition("/")[2]:
        return wanted["image"]
    resized = pod.field["metadata", "annotations", "autopilot.gke.io/resource-adjustment"]
    for name, limit in wanted["resources", "limits"].entries.items():
        if not resized and limit.quantity != found["resources", "limits", name].quantity:
            return limit
    for key, value in pod.group.selector.entries.items():
        if value.text != pod.field["spec", "nodeSelector", key].text:
            return value
    for name in ("env", "volumeMounts"):
        if any(not found[name].named(item["name"].text) for item in wanted[name].items):
            return wanted[name]
    tolerations, held = pod.group.pod["tolerations"], pod.field["spec", "tolerations"]
    if any(not held.named(toleration["key"].value, key="key") for toleration in tolerations.items):
        return tolerations
    return _changed_number(pod.group, found)


def _changed_number(group: RayGroup, container: Field) -> Field | None:
    """Return a numeric start parameter that differs. A snapshot hides most other values."""
    line = " ".join(arg.text for arg in container["args"].items)
    if group.command or "ray start" not in line:
        return None
    started = dict(re.findall(r"--([\w-]+)=(\d+)(?!\S)", line))
    for key, param in group.params.entries.items():
        if param.text.isdigit() and started.get(key, param.text) != param.text:
            return param
    return None
