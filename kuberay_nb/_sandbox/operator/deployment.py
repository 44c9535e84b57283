"""A Deployment of KubeRay's operator: whose resources it serves, and which flags end it."""

from __future__ import annotations

from collections.abc import Collection, Iterable

from kuberay_nb._core.manifest import dig
from kuberay_nb._sandbox.api import Object

_SCHEDULERS = ("", "default", "volcano", "yunikorn", "kai-scheduler", "scheduler-plugins")
_VOLCANO_API = "scheduling.volcano.sh"


def is_operator(container: Object) -> bool:
    return "kuberay/operator" in container["image"]


def start_error(container: Object, api_groups: Collection[str]) -> str | None:
    """What the operator logs before it exits, if these flags make it."""
    flags = _flags(container)
    named = flags.get("batch-scheduler", "")
    has_old_flag = flags.get("enable-batch-scheduler", "false") != "false"
    if named and has_old_flag:
        return "both feature flags enable-batch-scheduler (deprecated) and batch-scheduler are set"
    if named not in _SCHEDULERS:
        return f"scheduler is not supported, name={named}"
    if (has_old_flag or named == "volcano") and _VOLCANO_API not in api_groups:
        return f'no matches for kind "PodGroup" in version "{_VOLCANO_API}/v1beta1"'
    return None


def is_served(namespace: str, deployments: Iterable[Object]) -> bool:
    """Whether an operator is up for a namespace.

    One that no Deployment watches has the sandbox's own operator, which always is.
    """
    own = [deployment for deployment in deployments if _watches(deployment, namespace)]
    return not own or any(dig(deployment, "status", "availableReplicas") for deployment in own)


def _watches(deployment: Object, namespace: str) -> bool:
    container = deployment["spec"]["template"]["spec"]["containers"][0]
    watched = _flags(container).get("watch-namespace")
    return is_operator(container) and (not watched or namespace in watched.split(","))


def _flags(container: Object) -> dict[str, str]:
    """Parse flags written `--flag=value`, as two items, or bare for true."""
    flags, name = {}, ""
    for word in container.get("args", []):
        if word.startswith("-"):
            name, equals, value = word.lstrip("-").partition("=")
            flags[name] = value if equals else "true"
        elif name:
            flags[name] = word
    return flags
