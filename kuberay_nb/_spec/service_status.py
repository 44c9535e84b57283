"""What KubeRay's operator and Ray Serve report of a RayService."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from kuberay_nb._core.manifest import condition_of, dig, dig_mapping, dig_text
from kuberay_nb._core.redaction import Masker
from kuberay_nb._spec.scheduler import is_queued

_REFUSALS = ("ValidationFailed", "InitializingTimeout")
_FAULTS = ("DEPLOY_FAILED", "UNHEALTHY")


@dataclass(frozen=True)
class Deployment:
    """A row of `Service.applications`. `deployment` is None if its application has none."""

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

    `state` is `queued`, `starting`, `running`, `updating`, `upgrading`, `unhealthy`, `failed`,
    `suspended` or `deleting`, and `message` gives the reason. `active_cluster` takes the requests,
    and `pending_cluster` is being built.
    """

    state: str
    message: str
    active_cluster: str | None
    pending_cluster: str | None
    _deployments: tuple[Deployment, ...] = field(default=(), repr=False)


def service_status(resource: Mapping[str, Any]) -> ServiceStatus:
    """A RayService's status, from the resource."""
    names, deployments, masker = {}, list[Deployment](), Masker(resource)
    for role in ("active", "pending"):
        side = dig_mapping(resource, "status", f"{role}ServiceStatus")
        names[role] = dig_text(side, "rayClusterName") or None
        deployments += deployments_of(
            dig_mapping(side, "applicationStatuses"), names[role] or "", role, masker
        )
    state, message = _halted(resource) or _progress(resource, deployments, **names)
    return ServiceStatus(state, message, names["active"], names["pending"], tuple(deployments))


def deployments_of(
    applications: Mapping[str, Any], cluster: str, role: str, masker: Masker
) -> Iterator[Deployment]:
    """The deployments of applications, as the operator or Serve itself reports them."""
    for name, application in sorted(applications.items()):
        status = dig_text(application, "status") or "NOT_STARTED"
        parts = dig(application, "serveDeploymentStatuses") or dig(application, "deployments")
        for part, details in sorted((parts or {None: {}}).items()):
            message = message_of(details, masker) or (
                message_of(application, masker) if status != "RUNNING" else None
            )
            yield Deployment(cluster, role, name, status, part, details.get("status"), message)


def message_of(item: object, masker: Masker) -> str | None:
    """An item's `message` without colours or secrets. It is often a traceback."""
    return masker.mask(dig_text(item, "message") or "").strip() or None


def worst_deployment(deployments: list[Deployment]) -> Deployment | None:
    """The deployment that best explains why not every application runs."""
    return min(
        (deployment for deployment in deployments if deployment.status != "RUNNING"),
        key=lambda deployment: (
            deployment.status != "DEPLOY_FAILED",
            deployment.status != "UNHEALTHY",
            deployment.deployment_status == "HEALTHY",
        ),
        default=None,
    )


def deployment_summary(deployment: Deployment) -> str:
    """A sentence on its application, with the last line of its message as the cause."""
    reason = (deployment.message or "").rpartition("\n")[2].strip()[-400:]
    return f"The application {deployment.application!r} is {deployment.status}. {reason}".strip()


def _halted(resource: Mapping[str, Any]) -> tuple[str, str] | None:
    if dig(resource, "metadata", "deletionTimestamp"):
        return "deleting", "It is being deleted."
    if (ready := condition_of(resource, "Ready")).get("reason") in _REFUSALS:
        message = message_of(ready, Masker(resource)) or ""
        return "failed", f"KubeRay gave up ({ready['reason']}). {message}".strip()
    if is_queued(resource):
        return "queued", "It waits for its turn in Kueue's queue."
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
    ready = condition_of(resource, "Ready").get("status")
    unready = f"No Pod of {active} is ready to take requests."
    if active and pending:
        old = worst_deployment([each for each in deployments if each.role == "active"])
        broken = old and old.status in _FAULTS and deployment_summary(old)
        deployments = [each for each in deployments if each.role == "pending"]
        is_doomed = any(each.status == "DEPLOY_FAILED" for each in deployments)
        if (broken or ready == "False") and not is_doomed:
            return "unhealthy", f"{broken or unready} {pending} is being built to replace {active}."
    faulty = worst_deployment(deployments)
    if faulty and faulty.status in _FAULTS:
        state = "failed" if faulty.status == "DEPLOY_FAILED" else "unhealthy"
        serving = (
            f" {active} still takes the requests."
            if active and pending and ready != "False"
            else ""
        )
        return state, deployment_summary(faulty) + serving
    if pending:
        step = deployment_summary(faulty) if faulty else f"Waiting for Ray Serve on {pending}."
        return (
            ("upgrading", f"{active} takes the requests. {step}") if active else ("starting", step)
        )
    if not active:
        return "starting", "Waiting for KubeRay's operator to create a cluster."
    if faulty:
        return "updating", deployment_summary(faulty)
    # Operators before v1.3 write no conditions.
    if ready == "True" or (not ready and dig(resource, "status", "serviceStatus") == "Running"):
        return "running", "Every application is running."
    return "unhealthy", unready
