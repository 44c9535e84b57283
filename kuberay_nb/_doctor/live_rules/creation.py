"""Pods and other children that the API server would not let the operator create."""

from __future__ import annotations

import re
from collections.abc import Iterator

from kuberay_nb._core.findings import FieldPath
from kuberay_nb._doctor.field import Field, Problem
from kuberay_nb._doctor.resource import RayGroup
from kuberay_nb._doctor.resource_snapshot import ResourceSnapshot
from kuberay_nb._doctor.rule import rule
from kuberay_nb._doctor.snapshot import condition, sentence

QUOTA_REFUSAL = re.compile(r"(exceeded|failed) quota: ([\w.-]+)[,:] (.*)")
ACCOUNT_REFUSAL = re.compile(
    r'service ?account "?([\w./-]+)"? (not found|does not exist)', re.IGNORECASE
)
SUSPECTS = {
    "numOfHosts": r"not equal to specified topology",
    "the webhook's certificate, and that cert-manager runs to issue it": r"calling webhook.*x509",
    "the webhook's Pod, which is down or unreachable": r"failed calling webhook",
    "the Pod's securityContext, or the namespace's Pod Security level": r"violates PodSecurity",
    "the sizes against the namespace's LimitRange": r"(maximum|minimum) \S+ usage per",
    "the TPU selectors and chip count": r"tpu-accelerator-topology-constraints",
    "the Pod against the limits of GKE Autopilot": r"autogke-",
    "priorityClassName": r"no PriorityClass",
}
# Where the words tell the very change. The first that match count.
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
# Within the refused group.
_SUSPECT_FIELDS: dict[str, FieldPath] = {
    "not equal to specified topology": ("numOfHosts",),
    "violates PodSecurity": ("template", "spec", "containers", 0, "securityContext"),
    r"usage per|quota: ": ("template", "spec", "containers", 0, "resources"),
    "tpu-accelerator-topology-constraints|either node selector": (
        "template",
        "spec",
        "nodeSelector",
    ),
    "no PriorityClass": ("template", "spec", "priorityClassName"),
    r"RuntimeClass \S+ not found": ("template", "spec", "runtimeClassName"),
    _POLICY: ("template",),
}
_CONTAINER = re.compile(r'(?:containers? "| for: )([\w-]+)')
_REFUSED = (
    "FailedToCreate",
    "FailedCreate",
    "AutoscalerServiceAccountNotFound",
    "PodReconciliationError",
)
# Races that the next try wins.
_PASSING = re.compile("already exists|the object has been modified")
_CHURN = " A slice that fits only in part is deleted and made again without end."
_STALE_SECONDS = 600


@rule("quota-exceeded", "error", "Ask for less, free what else uses the quota, or have it raised.")
def quota_exceeded(live: ResourceSnapshot) -> Iterator[Problem]:
    """The namespace's ResourceQuota refuses Pods, so they are missing and not Pending."""
    for where, said in _refusals(live):
        if found := QUOTA_REFUSAL.search(said):
            quota = live.snapshot.find("ResourceQuota", found[2], namespace=live.namespace)
            has_slices = any(group.hosts > 1 for group in live.resource.workers)
            churn = _CHURN if has_slices else ""
            yield (quota or _suspect(live, said, where)).problem(
                f"The quota {found[2]} refuses Pods of {live.name}: {found[3]}{churn}",
                "Give every container those requests and limits." if found[1] == "failed" else None,
            )


@rule("service-account-missing", "error", "Create that ServiceAccount, or name another.")
def service_account_missing(live: ResourceSnapshot) -> Iterator[Problem]:
    """A group names a service account that does not exist."""
    for where, said in _refusals(live):
        if ACCOUNT_REFUSAL.search(said):
            named = (group.pod["serviceAccountName"] for group in live.resource.groups)
            field = next((each for each in named if each.text and each.text in said), where)
            yield field.problem(f"No Pod can be made without its service account: {said}")


@rule("creation-refused", "error", "Fix what the message names, and launch it again.")
def creation_refused(live: ResourceSnapshot) -> Iterator[Problem]:
    """Admission or validation refuses a Pod, a Service or a job's cluster."""
    for where, said in _refusals(live):
        if not (QUOTA_REFUSAL.search(said) or ACCOUNT_REFUSAL.search(said)):
            yield _suspect(live, said, where).problem(
                f"The API server refuses what the operator creates: {said}", _fix(said)
            )


def _fix(said: str) -> str | None:
    checks = {words: f"Check {what}." for what, words in SUSPECTS.items()}
    fixes = _FIXES | checks | _POLICY_FIXES
    return next((fix for words, fix in fixes.items() if re.search(words, said)), None)


def _suspect(live: ResourceSnapshot, said: str, where: Field) -> Field:
    """The field to change if the refusal tells it, or else where the refusal shows."""
    if live.resource.kind == "RayJob" and _OF_THE_SUBMITTER.match(said):
        return live.resource.spec["submitterPodTemplate"]
    paths = (path for words, path in _SUSPECT_FIELDS.items() if re.search(words, said))
    path, group = next(paths, None), _refused_group(live, said)
    if path is None or group is None:
        return where
    if "containers" in path and (named := _CONTAINER.search(said)):
        own = group.pod["containers"].named(named[1]) or group.pod["initContainers"].named(named[1])
        if own or named[1] == "autoscaler":
            return (own or live.resource.spec["autoscalerOptions"])[path[-1]]
    return group.spec[path]


def _refused_group(live: ResourceSnapshot, said: str) -> RayGroup | None:
    """By the refused Pod's name, or the only group that the TPU webhook can mean."""
    if named := re.search(r'(?:pods "|Pod/[\w-]+/|<Pod> <)([\w.-]+)', said):
        tail = named[1].removeprefix(live.name)
        for group in live.resource.groups:
            stems = (f"-{group.name}-worker-", f"-worker-{group.name}-")
            if live.is_cluster and tail.startswith("-head" if group.is_head else stems):
                return group
    with_chips = [group for group in live.resource.workers if group.chips]
    return with_chips[0] if "topology" in said and len(with_chips) == 1 else None


def _refusals(live: ResourceSnapshot) -> list[tuple[Field, str]]:
    """The current refusal, if there is one. Events stay for an hour after theirs has ended."""
    if live.is_over or live.is_suspended:
        return []
    child = _unseen_cluster(live)
    copied = child["rayClusterStatus", "conditions"].named("ReplicaFailure", key="type")
    failure = condition(live.top, "ReplicaFailure") or copied
    if failure["status"].text == "True" and "Delete" not in failure["reason"].text:
        said = sentence(failure["message"].text.split("\n", 1)[-1])
        return [] if _PASSING.search(said) else [(failure, said)]
    # KubeRay 1.1 has no conditions.
    if (status := live.top["status"])["state"].text == "failed" and live.lacks_pods:
        said = sentence(status["reason"].text)
        if re.search("is forbidden|is invalid|webhook", said):
            return [(status["reason"], said)]
    events = live.own_events
    if live.resource.kind == "RayJob" and not live.pods:
        events = [*events, *live.events_of("Job", live.name)]
    of_child = live.events_of("RayCluster", child["rayClusterName"].text)
    events = [*of_child[-1:], *events]
    last = next((each for each in reversed(events) if each.reason.startswith(_REFUSED)), None)
    if last is None or _PASSING.search(last.message):
        return []
    # The operator's retries back off to many minutes, so an old refusal may still hold.
    holds = not live.created_something_after(last)
    if live.is_cluster:
        holds = live.lacks_pods and (holds or live.since(last) < _STALE_SECONDS)
    return [(live.resource.spec, last.message)] if holds else []


def _unseen_cluster(live: ResourceSnapshot) -> Field:
    """What a job or a service says of the cluster that it waits for, if the file lacks that."""
    status = live.top["status"]
    waits = status["jobDeploymentStatus"].text == "Initializing"
    side = status if waits else status["pendingServiceStatus"]
    return Field.of({}) if live.snapshot.knows("RayCluster") else side
