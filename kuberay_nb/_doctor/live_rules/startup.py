"""Containers that cannot be created: their image, their settings or their Pod's network."""

from __future__ import annotations

import re
from collections.abc import Callable

from kuberay_nb._doctor.field import Field, Problems
from kuberay_nb._doctor.resource import container_named
from kuberay_nb._doctor.resource_snapshot import LivePod, ResourceSnapshot
from kuberay_nb._doctor.rule import fix_for, rule
from kuberay_nb._doctor.snapshot import LiveEvent, sentence

_PULL_FIXES = {
    "no space left": "The image does not fit on the node's boot disk: use a larger disk.",
    "no match for platform": "Use an image built for the nodes' architecture.",
    "toomanyrequests|rate limit|QPS": "The registry limits pulls: log in to it, or use a mirror.",
    r"denied|unauthorized|\b40[13]\b|forbidden": (
        "Check the image's name, and let the nodes read its registry or add an imagePullSecret."
    ),
    "not found|manifest unknown": "Correct the image's name or tag: the registry does not have it.",
    "timeout|no such host": "The nodes cannot reach the registry: check its name, NAT and DNS.",
}
_CREATE_FIXES = {
    "runAsNonRoot": "Set securityContext.runAsUser to a number; Ray's images use 1000.",
    "secret|configmap": "Create the Secret, ConfigMap or key that it names.",
}
_GRACE_SECONDS = 120


@rule("invalid-image-name", "error", "Correct the image's name, and launch it again.")
def invalid_image_name(live: ResourceSnapshot) -> Problems:
    """The kubelet cannot parse an image's name."""
    for _, who, status in live.per_group(_waiting_for("InvalidImageName"), cause=_image):
        yield _reason(status).problem(f"{who} cannot pull {_image(status)!r}: the name is invalid.")


@rule("image-pull", "error", "Check the image's name and tag, and that the nodes may pull it.")
def image_pull(live: ResourceSnapshot) -> Problems:
    """An image cannot be pulled."""
    failing = _waiting_for("ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull")
    for pod, who, status in live.per_group(failing, cause=_image):
        # The back-off's own message often leaves the cause out.
        failures = [e.message for e in pod.events if e.message.startswith("Failed to pull")]
        detail = failures[-1] if failures else _message(status)
        message = f"{who} cannot pull the image {_image(status)}. {detail}"
        yield _reason(status).problem(message, fix_for(detail, _PULL_FIXES, re.IGNORECASE))


@rule("container-not-created", "error", "Fix what the message names.")
def container_not_created(live: ResourceSnapshot) -> Problems:
    """A container or its Pod's network cannot be made, often for a missing Secret or ConfigMap."""
    failing = _waiting_for(
        "CreateContainerConfigError", "CreateContainerError", "RunContainerError"
    )
    for _, who, status in live.per_group(failing, cause=_message):
        yield _reason(status).problem(
            f"{who} cannot create the container {status['name'].text}: {_message(status)}",
            fix_for(_message(status), _CREATE_FIXES, re.IGNORECASE),
        )
    for pod, who, event in live.per_group(_setup_failure):
        # A new node's network plugin is often a little late.
        yield pod.status.problem(
            f"{who} cannot be set up on the node ({event.reason}): {event.message}",
            "Have the node's network plugin, free IP addresses and container runtime checked.",
            severity="note" if live.is_young(pod, _GRACE_SECONDS) else None,
        )


def _waiting_for(*reasons: str) -> Callable[[LivePod], Field | None]:
    return lambda pod: next((each for each in pod.statuses if _reason(each).text in reasons), None)


def _setup_failure(pod: LivePod) -> LiveEvent | None:
    event = pod.latest("FailedCreatePodSandBox", "NetworkNotReady")
    return event if event and pod.is_being_set_up else None


def _reason(status: Field) -> Field:
    return status["state", "waiting", "reason"]


def _message(status: Field) -> str:
    return sentence(status["state", "waiting", "message"].text)


def _image(status: Field) -> str:
    container = container_named(status.top["spec"], status["name"].text)
    return status["image"].text or container["image"].text
