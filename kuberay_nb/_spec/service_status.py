"""What KubeRay's operator and Ray Serve report of a RayService."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from kuberay_nb._core.manifest import dig, dig_items, dig_mapping, dig_text
from kuberay_nb._core.redaction import masked_text
from kuberay_nb._core.wording import uncoloured

_REFUSALS = ("ValidationFailed", "InitializingTimeout")


@dataclass(frozen=True)
class Deployment:
    """`deployment` is None for an application that has none yet, as when its import fails."""

    cluster: str
    role: str
    application: str
    status: str
    deployment: str | None
    deployment_status: str | None
    message: str | None


@dataclass(frozen=True)
class ServiceStatus:
    """Where a RayService stands.

    `state` is `starting`, `running`, `updating`, `upgrading`, `unhealthy`, `failed`, `suspended`
    or `deleting`, and `message` gives the reason. `active_cluster` takes the requests, and
    `pending_cluster` is being built.
    """

    state: str
    message: str
    active_cluster: str | None
    pending_cluster: str | None
    _deployments: tuple[Deployment, ...] = field(default=(), repr=False)


def service_status(resource: Mapping[str, Any]) -> ServiceStatus:
    names, deployments = {}, list[Deployment]()
    for role in ("active", "pending"):
        side = dig_mapping(resource, "status", f"{role}ServiceStatus")
        names[role] = dig_text(side, "rayClusterName") or None
        deployments += deployments_of(
            dig_mapping(side, "applicationStatuses"), names[role] or "", role
        )
    state, message = _halted(resource) or _progress(resource, deployments, **names)
    return ServiceStatus(state, message, names["active"], names["pending"], tuple(deployments))


def deployments_of(
    applications: Mapping[str, Any], cluster: str, role: str
) -> Iterator[Deployment]:
    """Reads the operator's form and Serve's own."""
    for name, application in sorted(applications.items()):
        status = dig_text(application, "status") or "NOT_STARTED"
        parts = dig(application, "serveDeploymentStatuses") or dig(application, "deployments")
        for part, details in sorted((parts or {None: {}}).items()):
            message = said(details) or (said(application) if status != "RUNNING" else None)
            yield Deployment(cluster, role, name, status, part, details.get("status"), message)


def said(item: object) -> str | None:
    """Serve's `message`, which is often a coloured traceback of the user's code."""
    return masked_text(uncoloured(dig_text(item, "message") or "")).strip() or None


def worst(deployments: list[Deployment]) -> Deployment | None:
    """The one that best explains why not every application runs."""
    return min(
        (each for each in deployments if each.status != "RUNNING"),
        key=lambda each: (
            each.status != "DEPLOY_FAILED",
            each.status != "UNHEALTHY",
            each.deployment_status == "HEALTHY",
        ),
        default=None,
    )


def summary(deployment: Deployment) -> str:
    """A traceback's cause is its last line."""
    reason = (deployment.message or "").rpartition("\n")[2].strip()[-400:]
    return f"The application {deployment.application!r} is {deployment.status}. {reason}".strip()


def _condition(resource: Mapping[str, Any], kind: str) -> Mapping[str, Any]:
    conditions = dig_items(resource, "status", "conditions")
    return next((each for each in conditions if each.get("type") == kind), {})


def _halted(resource: Mapping[str, Any]) -> tuple[str, str] | None:
    if dig(resource, "metadata", "deletionTimestamp"):
        return "deleting", "It is being deleted."
    if (ready := _condition(resource, "Ready")).get("reason") in _REFUSALS:
        return "failed", f"KubeRay gave up ({ready['reason']}). {said(ready) or ''}".strip()
    if dig(resource, "spec", "suspend"):
        return "suspended", "It is suspended, and keeps no cluster."
    return None


def _progress(
    resource: Mapping[str, Any],
    deployments: list[Deployment],
    *,
    active: str | None,
    pending: str | None,
) -> tuple[str, str]:
    trouble = worst(deployments)
    if trouble and trouble.status in ("DEPLOY_FAILED", "UNHEALTHY"):
        state = "failed" if trouble.status == "DEPLOY_FAILED" else "unhealthy"
        serving = f" {active} still takes the requests." if active and pending else ""
        return state, summary(trouble) + serving
    if pending:
        step = summary(trouble) if trouble else f"Waiting for Ray Serve on {pending}."
        return (
            ("upgrading", f"{active} takes the requests. {step}") if active else ("starting", step)
        )
    if not active:
        return "starting", "Waiting for KubeRay's operator to create a cluster."
    if trouble:
        return "updating", summary(trouble)
    # Operators before v1.3 write no conditions.
    ready = _condition(resource, "Ready").get("status")
    if ready == "True" or (not ready and dig(resource, "status", "serviceStatus") == "Running"):
        return "running", "Every application is running."
    return "unhealthy", f"No Pod of {active} is ready to take requests."
