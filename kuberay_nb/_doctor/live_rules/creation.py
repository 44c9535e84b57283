"""Pods and other children that the API server would not let the operator create."""

from __future__ import annotations

import re

from kuberay_nb._core.findings import FieldPath
from kuberay_nb._core.manifest import CONTAINER, POD
from kuberay_nb._doctor.field import Field, Problems
from kuberay_nb._doctor.resource import RayGroup, container_named
from kuberay_nb._doctor.resource_snapshot import ResourceSnapshot
from kuberay_nb._doctor.rule import fix_for, rule
from kuberay_nb._doctor.snapshot import condition, sentence

QUOTA_REFUSAL = re.compile(r"(exceeded|failed) quota: ([\w.-]+)[,:] (.*)")
ACCOUNT_REFUSAL = re.compile(
    r'service ?account "?([\w./-]+)"? (not found|does not exist)', re.IGNORECASE
)
REFUSAL_CHECKS = {
    "not equal to specified topology": "Check numOfHosts.",
    "calling webhook.*x509": "Check the webhook's certificate, and that cert-manager runs to issue "
    "it.",
    "Failed to (mutate Pod|validate RayCluster)": "Check each TPU group's topology selector, chips "
    "and numOfHosts. Only the TPU webhook's log gives its reason.",
    "failed calling webhook": "Check the webhook's Pod, which is down or unreachable.",
    "violates PodSecurity": "Check the Pod's securityContext, or the namespace's Pod Security "
    "level.",
    r"(maximum|minimum) \S+ usage per": "Check the sizes against the namespace's LimitRange.",
    "tpu-accelerator-topology-constraints": "Check the TPU selectors and chip count.",
    "autogke-": "Check the Pod against the limits of GKE Autopilot.",
    "no PriorityClass": "Check priorityClassName.",
}
# Refusals that say exactly what to change. The first that matches counts.
_FIXES = {
    r'PodSecurity.*"autoscaler"': "Set what it names in spec.autoscalerOptions.securityContext, "
    "and on any other container that it lists.",
    r"(^Error creating|new Kubernetes Job).*(PodSecurity|denied (the )?request)": "Set what it "
    "names in submitterPodTemplate: the submitter takes only its image from the head.",
    "GPU-using init containers": "Take the GPUs off your init containers. Before 1.0, KubeRay "
    "gives them to wait-gcs-ready too: upgrade it.",
    "must specify either node selector": "Select the GPU's type with the node selector "
    "cloud.google.com/gke-accelerator.",
    r"permissions not currently held|cannot create resource": "Add those rights to the operator's "
    "role. After an upgrade, apply the new version's RBAC as well as its image.",
}
_POLICY = "gatekeeper|kyverno|ValidatingAdmissionPolicy"
# For when nothing more is known of what the policy wants.
_POLICY_FIXES = {
    rf"({_POLICY}).*[<\"' ]autoscaler[>\"' ]": "The operator adds the container autoscaler: set "
    "what the policy wants in autoscalerOptions, or, if that has no such field, have it exempted.",
    rf"({_POLICY}).*wait-gcs-ready": "The operator adds wait-gcs-ready, with the image and "
    "securityContext of Ray's container: set those there, or have it exempted from the policy.",
    _POLICY: "Make what it names meet that policy, or have the namespace exempted. A Pod gets its "
    "labels from the group's template, not from the resource.",
}
_OF_THE_SUBMITTER = re.compile("Error creating|Failed to create new Kubernetes Job")
# The field of the refused group that each refusal is about.
_REFUSED_FIELDS: dict[str, FieldPath] = {
    "not equal to specified topology": ("numOfHosts",),
    "violates PodSecurity": (*CONTAINER, "securityContext"),
    r"usage per|quota: ": (*CONTAINER, "resources"),
    "tpu-accelerator-topology-constraints|either node selector": (*POD, "nodeSelector"),
    "no PriorityClass": (*POD, "priorityClassName"),
    r"RuntimeClass \S+ not found": (*POD, "runtimeClassName"),
    _POLICY: ("template",),
}
_NAMED_CONTAINER = re.compile(r'(?:containers? "| for: )([\w-]+)')
_REFUSED = (
    "FailedToCreate",
    "FailedCreate",
    "AutoscalerServiceAccountNotFound",
    "PodReconciliationError",
)
# Races that the next try wins.
_TRANSIENT = re.compile("already exists|the object has been modified")
_CHURN = " A slice that fits only in part is deleted and made again without end."
_STALE_SECONDS = 600


@rule("quota-exceeded", "error", "Ask for less, free what else uses the quota, or have it raised.")
def quota_exceeded(live: ResourceSnapshot) -> Problems:
    """The namespace's ResourceQuota refuses Pods, so they are missing and not Pending."""
    for where, refusal in _refusals(live):
        if found := QUOTA_REFUSAL.search(refusal):
            quota = live.find("ResourceQuota", found[2])
            has_slices = any(group.hosts > 1 for group in live.resource.workers)
            churn = _CHURN if has_slices else ""
            yield (quota or _field_to_change(live, refusal, where)).problem(
                f"The quota {found[2]!r} refuses Pods of {live.name}: {found[3]}{churn}",
                "Give every container those requests and limits." if found[1] == "failed" else None,
            )


@rule("service-account-missing", "error", "Create that ServiceAccount, or name another.")
def service_account_missing(live: ResourceSnapshot) -> Problems:
    """A group names a service account that does not exist."""
    for where, refusal in _refusals(live):
        if ACCOUNT_REFUSAL.search(refusal):
            named = (group.pod["serviceAccountName"] for group in live.resource.groups)
            field = next((name for name in named if name.text and name.text in refusal), where)
            yield field.problem(f"No Pod can be made without its service account: {refusal}")


@rule("creation-refused", "error", "Fix what the message names, and launch it again.")
def creation_refused(live: ResourceSnapshot) -> Problems:
    """Admission or validation refuses a Pod, a Service or a job's cluster."""
    for where, refusal in _refusals(live):
        if not (QUOTA_REFUSAL.search(refusal) or ACCOUNT_REFUSAL.search(refusal)):
            yield _field_to_change(live, refusal, where).problem(
                f"The API server refuses what the operator creates: {refusal}",
                fix_for(refusal, _FIXES | REFUSAL_CHECKS | _POLICY_FIXES),
            )


def _field_to_change(live: ResourceSnapshot, refusal: str, where: Field) -> Field:
    """Return the field that a refusal is about, or `where` if it does not say."""
    if live.resource.kind == "RayJob" and _OF_THE_SUBMITTER.match(refusal):
        return live.resource.spec["submitterPodTemplate"]
    paths = (path for words, path in _REFUSED_FIELDS.items() if re.search(words, refusal))
    path, group = next(paths, None), _refused_group(live, refusal)
    if path is None or group is None:
        return where
    if "containers" in path and (named := _NAMED_CONTAINER.search(refusal)):
        own = container_named(group.pod, named[1])
        if own or named[1] == "autoscaler":
            return (own or live.resource.spec["autoscalerOptions"])[path[-1]]
    return group.spec[path]


def _refused_group(live: ResourceSnapshot, refusal: str) -> RayGroup | None:
    """Find the group by the refused Pod's name, or as the only one with TPUs."""
    if named := re.search(r'(?:pods "|Pod/[\w-]+/|<Pod> <)([\w.-]+)', refusal):
        tail = named[1].removeprefix(live.name)
        for group in live.resource.groups:
            stems = (f"-{group.name}-worker-", f"-worker-{group.name}-")
            if live.is_cluster and tail.startswith("-head" if group.is_head else stems):
                return group
    with_chips = [group for group in live.resource.workers if group.chips]
    return with_chips[0] if "topology" in refusal and len(with_chips) == 1 else None


def _refusals(live: ResourceSnapshot) -> list[tuple[Field, str]]:
    """Return the refusal that still holds, if any. Events stay for an hour after theirs ends."""
    if live.is_over or live.is_suspended:
        return []
    child = _unseen_cluster(live)
    copied = child["rayClusterStatus", "conditions"].named("ReplicaFailure", key="type")
    failure = condition(live.top, "ReplicaFailure") or copied
    if failure["status"].text == "True" and "Delete" not in failure["reason"].text:
        refusal = sentence(failure["message"].text.split("\n", 1)[-1])
        return [] if _TRANSIENT.search(refusal) else [(failure, refusal)]
    # KubeRay 1.1 has no conditions.
    if (status := live.status)["state"].text == "failed" and live.lacks_pods:
        refusal = sentence(status["reason"].text)
        if re.search("is forbidden|is invalid|webhook", refusal):
            return [(status["reason"], refusal)]
    events = live.own_events
    if live.resource.kind == "RayJob" and not live.pods:
        events = [*events, *live.events_of("Job", live.name)]
    of_child = live.events_of("RayCluster", child["rayClusterName"].text)
    events = [*of_child[-1:], *events]
    last = next((event for event in reversed(events) if event.reason.startswith(_REFUSED)), None)
    if last is None or _TRANSIENT.search(last.message):
        return []
    # The operator's retries back off to many minutes, so an old refusal may still hold.
    holds = not live.created_something_after(last)
    if live.is_cluster:
        holds = live.lacks_pods and (holds or live.since(last) < _STALE_SECONDS)
    return [(live.resource.spec, last.message)] if holds else []


def _unseen_cluster(live: ResourceSnapshot) -> Field:
    """Return a job's or service's copy of its cluster's status, if the file lacks the cluster."""
    status = live.status
    waits = status["jobDeploymentStatus"].text == "Initializing"
    side = status if waits else status["pendingServiceStatus"]
    return Field.of({}) if live.snapshot.knows("RayCluster") else side
