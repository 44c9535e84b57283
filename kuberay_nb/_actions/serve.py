"""Edit a RayService, and tell when it runs its latest spec."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from kuberay_nb._actions import edit
from kuberay_nb._actions.admitted import EVICTION, config_of, read_admission
from kuberay_nb._actions.edit import Change, design_of
from kuberay_nb._actions.scale import name_surplus
from kuberay_nb._core import labels
from kuberay_nb._core.errors import (
    Error,
    Forbidden,
    InvalidSpec,
    NotFound,
    Unauthorized,
    Unreachable,
)
from kuberay_nb._core.manifest import dig, dig_int, dig_items, dig_mapping, dig_text
from kuberay_nb._core.redaction import Masker
from kuberay_nb._core.wording import counted, duration
from kuberay_nb._kube import paths
from kuberay_nb._kube.client import Client, Object
from kuberay_nb._kube.resource_ref import ResourceRef
from kuberay_nb._ray.serve import serve_config
from kuberay_nb._spec.code_files import groups_in
from kuberay_nb._spec.diff import makes_new_clusters, upgrade_for
from kuberay_nb._spec.layout import groups_of
from kuberay_nb._spec.options.replicas import FIELDS, read_counts
from kuberay_nb._spec.service import ServiceSpec
from kuberay_nb._spec.service_status import (
    Deployment,
    ServiceStatus,
    deployment_summary,
    deployments_of,
    message_of,
    service_status,
    worst_deployment,
)

_COMPARED = ("import_path", "args", "runtime_env", "deployments")
_REASON_CHARACTERS = 3000

_CLUSTER = ("spec", "rayClusterConfig")


@dataclass(frozen=True, kw_only=True)
class ServicePlan(edit.EditPlan):
    """How a `Change` of a RayService is made."""

    spec: ServiceSpec
    configmaps: Sequence[Object]
    """The files that it needs."""
    needs_new_cluster: bool
    counts: Mapping[str, Mapping[str, int]]
    """By group, the arguments of `scale` for the running cluster."""


def plan_edit(ref: ResourceRef, spec: ServiceSpec) -> Change:
    """Plan to make the RayService match `spec`."""
    before = ref.read_for_edit()
    cluster = _newest_cluster(ref, before)
    operator = dig_text(cluster, "metadata", "annotations", labels.KUBERAY_VERSION)
    asked = edit.SpecEdit(ref, spec, before)
    operations, after = asked.patch()
    upgrade = upgrade_for(dig_mapping(before, *_CLUSTER), dig_mapping(after, *_CLUSTER), operator)
    is_new = upgrade == "new cluster" and makes_new_clusters(after["spec"])
    counts = _edited_counts(before, after) if upgrade == "ignored" else {}
    reaches_cluster = is_new or upgrade == "groups added" or counts
    if cluster and upgrade == "groups added":  # KubeRay then copies every count to the cluster
        name_surplus(edit.ClusterEdit(ResourceRef(ref.client, cluster)), config_of(asked.body))
        operations, after = asked.patch()
    evicts = asked.evicts
    # A Kueue that does not manage RayServices manages their clusters.
    if cluster and (counts or upgrade == "groups added"):
        admission = read_admission(ref.client, cluster)
        evicts |= admission is not None and admission.evicts(dig_mapping(after, *_CLUSTER))
    unchanged = edit.with_spec(before, suspend=dig(after, "spec", "suspend"))
    priced = after if reaches_cluster else unchanged
    return Change(
        f"Edit {ref.name}",
        design_of(before),
        design_of(after),
        costs=(edit.running_cost(ref, before), edit.running_cost(ref, priced)),
        warnings=[*consequences(before, after, operator), *[EVICTION] * evicts, *asked.warnings],
        plan=ServicePlan(
            ref.uid,
            operations,
            evicts=evicts,
            based_on=before,
            configmaps=spec._configmaps(),
            on_made=asked.rebase,
            spec=spec._with_manifest(asked.manifest),
            needs_new_cluster=is_new,
            counts=counts,
        ),
    )


def _newest_cluster(ref: ResourceRef, service: Object) -> Object | None:
    status = service_status(service)
    if name := status.pending_cluster or status.active_cluster:
        with contextlib.suppress(NotFound, Forbidden):
            return ref.client.get(paths.ray(ref.namespace, "rayclusters", name))
    return None


def check_service(
    resource: Object, read_serve: Callable[[str], Object | None], *, edited_at: int, rebuilt_at: int
) -> tuple[bool, str]:
    """Whether a RayService runs its latest spec, and a sentence on it. Raises if it failed.

    `edited_at` is the generation of this handle's last edit, and `rebuilt_at` that of its last edit
    that needs a new cluster.
    """
    status, name = service_status(resource), resource["metadata"]["name"]
    observed = dig_int(resource, "status", "observedGeneration", default=0)
    cluster = status.pending_cluster or status.active_cluster
    unseen = False, "Waiting for KubeRay's operator to take up the edit."
    if status.state == "failed" and not worst_deployment(list(status._deployments)):
        # A refusal comes with no generation, so it may be of the spec before the edit.
        if edited_at <= observed:
            raise InvalidSpec(f"{name} cannot start. {status.message} Nothing was deleted.")
        return False, status.message
    if not cluster or status.state in ("suspended", "deleting"):
        return False, status.message
    if observed < rebuilt_at:
        return unseen
    deployments = list(status._deployments)
    try:
        serve = read_serve(cluster)
    except (Unreachable, NotFound) as outage:  # the operator may have just replaced that cluster
        _raise_if_failed(name, status, deployments if observed >= edited_at else [])
        return False, str(outage) if status.state == "running" else status.message
    except (Forbidden, Unauthorized):
        serve = None  # for a user who may not reach Ray, the operator's status must do
    if applications := dig_mapping(serve, "applications"):
        # The operator writes its status only when that differs, so the generation can lag.
        is_seen = observed >= resource["metadata"]["generation"]
        if not (is_seen or _has_config(applications, serve_config(resource))):
            return unseen
        deployments = list(deployments_of(applications, cluster, "", Masker(resource)))
    elif observed < edited_at:
        return unseen
    _raise_if_failed(name, status, deployments)
    obstacle = _obstacle(status, deployments, is_empty=serve is not None and not applications)
    return obstacle is None, obstacle or f"{name} is running."


def _obstacle(
    status: ServiceStatus, deployments: list[Deployment], *, is_empty: bool
) -> str | None:
    if status.state != "running":
        return status.message
    if faulty := worst_deployment(deployments):
        return deployment_summary(faulty)
    return f"Waiting for Ray Serve on {status.active_cluster}." if is_empty else None


def refused_config(client: Client, resource: Object) -> str | None:
    """Why Serve refused the last config, if it did. Only an event says so."""
    metadata = resource["metadata"]
    selector = f"involvedObject.uid={metadata['uid']}"
    try:
        listing = client.get(paths.core(metadata["namespace"], "events"), fieldSelector=selector)
    except Error:
        return None
    events = [e for e in dig_items(listing, "items") if "ServeApplications" in e.get("reason", "")]
    last = max(events, key=_last_seen, default=None)
    if last is None or last.get("type") != "Warning":
        return None
    reason = " ".join((message_of(last, Masker(resource)) or "").split()).rstrip(".")
    return f"Serve did not take the last config that it was sent. {reason}."


def _last_seen(event: Mapping[str, Any]) -> str:
    times = dig(event, "series", "lastObservedTime"), event.get("lastTimestamp")
    return str(next(filter(None, times), event.get("eventTime")))


def _has_config(applications: Mapping[str, Any], config: Object) -> bool:
    """Whether Serve's applications were deployed from this config."""
    wanted = {
        application.get("name", "default"): application
        for application in dig_items(config, "applications")
    }
    return wanted.keys() == applications.keys() and all(
        _compared(application) == _compared(dig_mapping(applications, name, "deployed_app_config"))
        for name, application in wanted.items()
    )


def _compared(application: Mapping[str, Any]) -> list[object]:
    return [application.get("route_prefix", "/"), *(dig(application, k) or None for k in _COMPARED)]


def _raise_if_failed(name: str, status: ServiceStatus, deployments: list[Deployment]) -> None:
    """Raise if an application failed to deploy, after which Serve stops trying."""
    faulty = worst_deployment(deployments)
    if faulty and faulty.status == "DEPLOY_FAILED":
        is_upgrade = status.active_cluster and status.pending_cluster
        serving = f" {status.active_cluster} still takes the requests." if is_upgrade else ""
        raise Error(
            f"The application {faulty.application!r} of {name} failed to deploy.{serving} Nothing "
            "was deleted: apply a fixed spec, or delete "
            f"it.\n{(faulty.message or '')[-_REASON_CHARACTERS:]}"
        )


def consequences(before: Object, after: Object, operator: str | None = None) -> Iterator[str]:
    """Warnings of what that version of KubeRay, and Serve, will do with the edit."""
    old, new = dig_mapping(before, *_CLUSTER), dig_mapping(after, *_CLUSTER)
    upgrade = upgrade_for(old, new, operator)
    if dig(after, "spec", "suspend") and not dig(before, "spec", "suspend"):
        yield "Suspending deletes its clusters, and it answers no request until it is resumed."
    elif upgrade == "new cluster" and not makes_new_clusters(after["spec"]):
        yield (
            "Its upgradeStrategy is None, so the edit of its cluster or files does not reach the "
            "running cluster. Delete the service and launch it again for that."
        )
    elif upgrade == "new cluster":
        yield _doubling(before, after)
    elif upgrade == "groups added":
        yield "The new worker groups join the running cluster, and every count is set as written."
    else:
        if counts := _edited_counts(before, after):
            yield (
                f"The running cluster is scaled in place ({', '.join(counts)}). What runs on a "
                "replica that goes is lost."
            )
        if _tolerations(old) != _tolerations(new):
            yield (
                "KubeRay does not pass an edit of tolerations alone to the running cluster. It "
                "takes effect with the next new cluster."
            )
    is_edited = dig(before, "spec", "serveConfigV2") != dig(after, "spec", "serveConfigV2")
    if is_edited and not (upgrade == "new cluster" and makes_new_clusters(after["spec"])):
        yield (
            "Serve updates the applications in place. New code, arguments or resources restart "
            "their replicas, and a lone replica answers nothing meanwhile."
        )


def _edited_counts(before: Object, after: Object) -> dict[str, dict[str, int]]:
    """The counts that differ, by group, between services that have the same groups."""
    groups = (dig_items(each, *_CLUSTER, "workerGroupSpecs") for each in (before, after))
    edited = {}
    for old, new in zip(*groups, strict=True):
        was, now = (dict(zip(FIELDS, read_counts(group), strict=True)) for group in (old, new))
        is_autoscaled = dig(after, *_CLUSTER, "enableInTreeAutoscaling")
        if is_autoscaled and now["min_replicas"] < now["max_replicas"]:
            del now["replicas"]  # only where a new cluster starts
        if given := {name: count for name, count in now.items() if count != was[name]}:
            edited[new["groupName"]] = given
    return edited


def _tolerations(cluster: Mapping[str, Any]) -> list[object]:
    return [dig(group, "template", "spec", "tolerations") for group in groups_in(cluster)]


def _doubling(before: Object, after: Object) -> str:
    delay = dig_int(after, "spec", "rayClusterDeletionDelaySeconds", default=60)
    old, new = (
        sum(g.pods * g.chips_per_host for g in groups_of({"spec": dig(each, *_CLUSTER)}))
        for each in (before, after)
    )
    need = "the nodes of both"
    if old and new:
        both = counted(old + new, "chip")
        need = f"twice the TPUs ({both})" if old == new else f"the TPUs of both ({both})"
    return (
        f"An edit of the cluster or its files builds a second cluster. Until {duration(delay)} "
        f"after the switch you need, and pay for, {need}. If there is no room the new cluster "
        "waits, and the old one goes on serving."
    )
