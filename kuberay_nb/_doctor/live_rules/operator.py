"""An operator that is misconfigured, down or refusing the resource, and stuck deletions."""

from __future__ import annotations

import re
from collections.abc import Sequence

from kuberay_nb._core.findings import Severity
from kuberay_nb._doctor.field import Field, Problem, Problems
from kuberay_nb._doctor.operator import Operator, operator_pods
from kuberay_nb._doctor.resource import Resource
from kuberay_nb._doctor.resource_snapshot import ResourceSnapshot, describe
from kuberay_nb._doctor.rule import rule
from kuberay_nb._doctor.snapshot import condition, latest, name_of, namespace_of, sentence
from kuberay_nb._spec.scheduler import (
    GANG_LABEL,
    NAME_LABEL,
    OF_THE_OPERATOR,
    POD_GROUP_APIS,
    QUEUE_LABELS,
)

_SINCE = {"yunikorn": (1, 2), "scheduler-plugins": (1, 4), "kai-scheduler": (1, 5)}
_FIRST_TO_IGNORE_THE_LABEL, _FIRST_WITH_JOB_GANGS = (1, 2), (1, 5)
_NO_CRD = re.compile("no matches for kind .{0,2}PodGroup|podGroup CRD is required")
_NO_RIGHT = re.compile(r"podgroups\S* .{0,80}forbidden")

_GRACE_SECONDS = 60
_KUEUE_REASONS = ("CreatedWorkload", "Suspended", "Started", "Stopped")
_CLUSTER_WIDE_KINDS = ("CustomResourceDefinition", "Deployment", "Node")
_OWN_MANAGER = ("", "ray.io/kuberay-operator")

# The operator gives Redis' clean-up five minutes.
_RESOURCE_SECONDS, _POD_SECONDS = 360, 120
_REDIS_FINALIZER = "ray.io/gcs-ft-redis-cleanup-finalizer"
_REDIS_FIX = (
    "See why its redis-cleanup Job cannot start or reach Redis. Removing the finalizer ends the "
    "wait, and leaves the cluster's keys in Redis."
)


@rule("operator-scheduler-flags", "error", "Run the operator with one --batch-scheduler=NAME.")
def operator_scheduler_flags(live: ResourceSnapshot) -> Problems:
    """The operator has the deprecated scheduler flag, both flags, or an unknown scheduler."""
    if (operator := live.operator) is None:
        return
    named, old = operator.setting("batch-scheduler"), operator.uses_old_scheduler_flag
    since = _SINCE.get(named or "", (0, 0))
    is_known = named in (*OF_THE_OPERATOR, "default") and not operator.is_before(since)
    if named and old:
        yield operator.args.problem(
            "The operator has both --enable-batch-scheduler and --batch-scheduler, so it exits.",
            "Remove --enable-batch-scheduler (Helm: batchScheduler.enabled).",
        )
    elif named and not (operator.is_available or is_known):
        yield operator.args.problem(
            f"This operator knows no batch scheduler {named!r}, so it exits."
        )
    elif old and not operator.is_before(_FIRST_TO_IGNORE_THE_LABEL):
        yield operator.args.warning(
            "--enable-batch-scheduler is deprecated, and hands every cluster to Volcano.",
            "Use --batch-scheduler=volcano (Helm: batchScheduler.name).",
        )


@rule("podgroup-crd-missing", "error", "Install that scheduler, or take its flag off the operator.")
def podgroup_crd_missing(live: ResourceSnapshot) -> Problems:
    """The operator's scheduler needs the PodGroup CRD, which is not installed."""
    operator, kind = live.operator, "CustomResourceDefinition"
    if operator is None or (api := POD_GROUP_APIS.get(operator.scheduler or "")) is None:
        return
    absent = live.snapshot.knows(kind) and not live.snapshot.find(kind, f"podgroups.{api}")
    if not (absent or _NO_CRD.search(operator.log)):
        return
    cause, fix = f"The operator uses {operator.scheduler}", None
    if operator.uses_old_scheduler_flag:
        cause = "The deprecated --enable-batch-scheduler always means Volcano"
        fix = "Install Volcano, or remove the flag. For another scheduler, use --batch-scheduler."
    if operator.scheduler == "volcano":
        effect = "the operator crashes"
    elif live.resource.labels[GANG_LABEL]:
        effect = "no gang can be made"
    else:
        return
    yield operator.args.problem(
        f"{cause}, but the PodGroup CRD of {api} is not installed, so {effect}.", fix
    )


@rule(
    "podgroup-rights-missing",
    "error",
    "Grant the operator's service account all verbs on podgroups.",
)
def podgroup_rights_missing(live: ResourceSnapshot) -> Problems:
    """The operator may not manage the PodGroups that its scheduler needs."""
    operator = live.operator
    if operator is None or (api := POD_GROUP_APIS.get(operator.scheduler or "")) is None:
        return
    roles = _roles_of(operator)
    granted = {
        verb
        for role in roles
        for grant in role["rules"].items
        if {api, "*"} & {*grant["apiGroups"].texts}
        if {"podgroups", "*"} & {*grant["resources"].texts}
        for verb in grant["verbs"].texts
    }
    lacking = [] if "*" in granted else sorted({"create", "get", "list", "watch"} - granted)
    # Pods that exist show that the rights come from a role that is not in the snapshot.
    if roles and lacking and not live.pods:
        where, verbs = roles[0]["rules"], ", ".join(lacking)
    elif _NO_RIGHT.search(operator.log):
        where, verbs = operator.args, "use"
    else:
        return
    yield where.problem(
        f"The operator's RBAC rights do not let it {verbs} the PodGroups of {api}, so it creates "
        "no Pods. The v1.2.2 chart grants them only with batchScheduler.enabled."
    )


@rule(
    "scheduler-disagrees",
    "warning",
    "Ask for the operator's scheduler, or change the operator's flag.",
)
def scheduler_disagrees(live: ResourceSnapshot) -> Problems:
    """The resource's labels ask for another scheduler than the one that the operator uses."""
    operator, found = live.operator, live.resource.labels
    if operator is None or operator.is_before(_FIRST_TO_IGNORE_THE_LABEL):
        return
    asked = {found[NAME_LABEL].text: found[NAME_LABEL]}
    for name, label in QUEUE_LABELS.items():
        asked.setdefault(name if found[label] else "", found[label])
    for name in OF_THE_OPERATOR:
        if name in asked and name != operator.scheduler:
            yield asked[name].problem(
                f"The label {asked[name].key} asks for {name}, but the operator uses "
                f"{operator.scheduler or 'the default scheduler'} and silently ignores it."
            )


@rule("gang-unsupported", "error", "Use a RayCluster, a newer operator, or another scheduler.")
def gang_unsupported(live: ResourceSnapshot) -> Problems:
    """This operator and scheduler cannot gang-schedule this kind of resource."""
    operator, spec = live.operator, live.resource.spec
    if operator is None or not operator.scheduler or live.resource.kind != "RayJob":
        return
    mode = spec["submissionMode"]
    if operator.is_before(_FIRST_WITH_JOB_GANGS):
        yield spec.warning(
            "Before KubeRay 1.5 a RayJob is not gang-scheduled as a whole: only its cluster is, "
            "without the submitter."
        )
    elif operator.scheduler == "scheduler-plugins":
        yield spec.problem(
            "With scheduler-plugins, a RayJob is not supported and stays Initializing."
        )
    elif operator.scheduler == "volcano" and spec["clusterSelector"].entries:
        yield spec["clusterSelector"].problem(
            "Volcano cannot gang-schedule a RayJob on an existing cluster."
        )
    elif (
        operator.scheduler == "kai-scheduler"
        and mode.text in ("", "K8sJobMode")
        and not operator.is_before((1, 6))
    ):
        fix = "Set submissionMode to HTTPMode or SidecarMode."
        yield mode.problem("KAI cannot gang-schedule a RayJob in K8sJobMode.", fix)


@rule("operator-watches-elsewhere", "error", "Add the namespace to the operator's watchNamespace.")
def operator_watches_elsewhere(live: ResourceSnapshot) -> Problems:
    """No operator watches the resource's namespace."""
    if live.operators and not (live.operator or live.owner or _was_acted_on(live)):
        operator = live.operators[0]
        watched = ", ".join(operator.namespaces)
        yield operator.args.problem(
            f"The operator watches only {watched}, so it never sees {live.name} in "
            f"{live.namespace}.",
            f"Launch it in {watched}, or add {live.namespace} to the operator's watchNamespace.",
        )


@rule("operator-down", "error", "Have the cluster's administrator bring the operator back.")
def operator_down(live: ResourceSnapshot) -> Problems:
    """The operator has no ready Pod, so nothing is created, replaced or scaled."""
    if pods := _failing_pods(live):
        yield _why_down(live, pods[0], pods)
    operator = live.operator
    if operator is None or operator.is_available or not operator.deployment["status"]:
        return
    replicas = operator.deployment["spec", "replicas"]
    if replicas.integer == 0:
        yield replicas.problem(
            "KubeRay's operator is scaled to zero replicas, so it creates and replaces no Pods.",
            "Scale it up again.",
        )
    else:
        yield _why_down(live, operator.deployment, operator.pods)


@rule("operator-rejected", "error", "Fix what the message names, and launch it again.")
def operator_rejected(live: ResourceSnapshot) -> Problems:
    """The operator rejected the resource as invalid, and does nothing with it."""
    kind, status = live.resource.kind, live.status
    event = latest(live.own_events, f"Invalid{kind}Spec", f"Invalid{kind}Metadata")
    ready = condition(live.top, "Ready")
    # An event stays after the spec is fixed. A current status or later work shows that it was.
    seen = status["observedGeneration"].integer
    is_current = seen is not None and seen == live.top["metadata", "generation"].integer
    fixed = is_current or (event and live.created_something_after(event))
    if failed := next((f for f in (status, ready) if f["reason"].text == "ValidationFailed"), None):
        yield failed.problem(f"The operator rejected it: {sentence(failed['message'].text)}")
    elif event and not fixed and "spec warning" not in event.message:
        yield live.resource.spec.problem(f"The operator rejected it: {event.message}")


@rule("operator-silent", "error", "Check that KubeRay's operator runs, and watches this namespace.")
def operator_silent(live: ResourceSnapshot) -> Problems:
    """Nothing has acted on the resource: no status, no event and no Pod."""
    explained = live.operators and not (live.operator and live.operator.is_available)
    if _was_acted_on(live) or explained or _failing_pods(live) or _managed_elsewhere(live.resource):
        return
    snapshot, is_old = live.snapshot, live.age > _GRACE_SECONDS
    if not is_old and snapshot.has_clock:
        return
    # Where nothing happens there are no events, so a file cannot show how long that has lasted.
    is_full_dump = not snapshot.has_record and any(map(snapshot.knows, _CLUSTER_WIDE_KINDS))
    severity: Severity | None = "warning" if is_old else "note"
    if snapshot.knows("Event") or live.operator or is_full_dump:
        severity = None
    when = f"After {live.age / 60:.0f} min" if is_old else "So far"
    who = "is up, so see its log" if live.operator else "is not visible from here"
    yield live.status.problem(
        f"{when} no operator has acted on {live.name}: it has no status, event or Pod. The "
        f"operator {who}. It also ignores an invalid spec, whose one event expires after an hour.",
        severity=severity,
    )


@rule("managed-elsewhere", "note", "Look for its Pods in the cluster that MultiKueue chose.")
def managed_elsewhere(live: ResourceSnapshot) -> Problems:
    """`managedBy` tells this cluster's operator to leave the resource alone."""
    if _managed_elsewhere(live.resource):
        manager = live.resource.spec["managedBy"]
        yield manager.problem(f"It is managed by {manager.text}, so no Pods are made here.")


@rule("deletion-stuck", "error", "Fix what the finalizer waits for or, as a last step, remove it.")
def deletion_stuck(live: ResourceSnapshot) -> Problems:
    """A finalizer or a lost node keeps a resource or a Pod Terminating."""
    finalizers = live.top["metadata", "finalizers"]
    if _is_overdue(live, live.top, _RESOURCE_SECONDS) and (holders := ", ".join(finalizers.texts)):
        event = latest(live.own_events, "FailedToCreateRedisCleanupJob")
        message = f"It was deleted, but is held by the finalizer {holders}."
        yield finalizers.problem(
            f"{message} {event.message}" if event else message,
            _REDIS_FIX if _REDIS_FINALIZER in holders else None,
        )
    if stuck := [pod for pod in live.all_pods if _is_overdue(live, pod.field, _POD_SECONDS)]:
        pod = stuck[0]
        start = f"{describe(stuck)} cannot finish Terminating, and the operator replaces none"
        finalizers = pod.field["metadata", "finalizers"]
        if holders := ", ".join(finalizers.texts):
            yield finalizers.problem(f"{start}: the finalizer {holders} is still set.")
        else:
            yield pod.field["metadata", "deletionTimestamp"].problem(
                f"{start}: the node {pod.record.node} has not confirmed it, and may be down.",
                f"If the node is gone: kubectl delete pod -n {live.namespace} {pod.record.name} "
                "--force",
            )


def _roles_of(operator: Operator) -> list[Field]:
    """Find the operator's roles by its account's bindings, or else by the Helm chart's name."""
    snapshot = operator.snapshot
    if any("Role" in kind for kind in snapshot.unread):
        return []
    bound = {
        binding["roleRef", "name"].text
        for binding in (*snapshot.of("ClusterRoleBinding"), *snapshot.of("RoleBinding"))
        if binding["subjects"].named(operator.account)
    } or {name_of(operator.deployment)}
    roles = (*snapshot.of("ClusterRole"), *snapshot.of("Role"))
    return [role for role in roles if name_of(role) in bound]


def _failing_pods(live: ResourceSnapshot) -> list[Field]:
    """List failing operator Pods, for a file with no Deployment and a resource left untouched."""
    if live.operators or _was_acted_on(live) or _managed_elsewhere(live.resource):
        return []
    pods = operator_pods(live.snapshot)
    if any(condition(pod, "Ready")["status"].text == "True" for pod in pods):
        return []
    return [pod for pod in pods if set(_reasons([pod])) - {"ContainerCreating", "PodInitializing"}]


def _why_down(live: ResourceSnapshot, operator: Field, pods: Sequence[Field]) -> Problem:
    reasons = _reasons(pods)
    state = ", ".join(reasons) or "none has started"
    kind = "deploy/" if operator["kind"].text == "Deployment" else ""
    fix = f"See why: kubectl logs -n {namespace_of(operator)} {kind}{name_of(operator)} --previous"
    if missing := _missing_crds(live):
        state += f"; the CRD {missing[0]}, which it needs to start, is not installed"
        fix = "Install all of KubeRay's CRDs; Helm does not add them on an upgrade."
    return operator["status"].problem(
        f"KubeRay's operator has no ready Pod ({state}), so it creates and replaces no Pods.",
        "Raise the operator's memory limit." if "OOMKilled" in reasons else fix,
    )


def _reasons(pods: Sequence[Field]) -> list[str]:
    statuses = [status for pod in pods for status in pod["status", "containerStatuses"].items]
    reasons = [status["state", "waiting", "reason"].text for status in statuses]
    reasons += [status["lastState", "terminated", "reason"].text for status in statuses]
    return list(filter(None, dict.fromkeys(reasons)))


def _missing_crds(live: ResourceSnapshot) -> list[str]:
    """List KubeRay's CRDs that are absent. Only a file from kubectl would have them all."""
    names = {name_of(crd) for crd in live.snapshot.of("CustomResourceDefinition")}
    if live.snapshot.has_record or "rayclusters.ray.io" not in names:
        return []
    return sorted({"rayjobs.ray.io", "rayservices.ray.io"} - names)


def _was_acted_on(live: ResourceSnapshot) -> bool:
    by_operator = (event for event in live.own_events if event.reason not in _KUEUE_REASONS)
    return bool(live.status.entries or any(by_operator) or live.pods)


def _managed_elsewhere(resource: Resource) -> bool:
    return resource.spec["managedBy"].text not in _OWN_MANAGER


def _is_overdue(live: ResourceSnapshot, resource: Field, grace_seconds: float) -> bool:
    return live.snapshot.age(resource["metadata", "deletionTimestamp"]) > grace_seconds
