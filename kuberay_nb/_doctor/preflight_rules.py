"""Rules over a design and the cluster that it is about to be launched on."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator
from fractions import Fraction
from typing import NamedTuple

from kuberay_nb._core import labels
from kuberay_nb._core.arguments import suggestion
from kuberay_nb._core.capacity import total
from kuberay_nb._core.manifest import MAX_REPLICAS
from kuberay_nb._core.quantities import GIB, format_bytes
from kuberay_nb._doctor import admission
from kuberay_nb._doctor.admission import LAUNCH, Dependency
from kuberay_nb._doctor.field import Field, Problem, Problems
from kuberay_nb._doctor.kueue import pod_sets
from kuberay_nb._doctor.live_rules.creation import ACCOUNT_REFUSAL, QUOTA_REFUSAL, REFUSAL_CHECKS
from kuberay_nb._doctor.live_rules.volumes import ONE_EACH, exclusive_mode, pod_count
from kuberay_nb._doctor.preflight_context import PreflightContext
from kuberay_nb._doctor.resource import RayGroup, claim_template
from kuberay_nb._doctor.rule import fix_for, rule
from kuberay_nb._doctor.scheduling import amounts, format_amount
from kuberay_nb._doctor.snapshot import name_of
from kuberay_nb._hardware.disks import GKE_DISKS, StorageClass
from kuberay_nb._hardware.landing import Needs, pinned
from kuberay_nb._hardware.machines import MachineType
from kuberay_nb._hardware.tpus import HYPERDISK
from kuberay_nb._spec.scheduler import QUEUE_LABELS

_NO_NAMESPACE = re.compile(r'namespaces "[^"]+" not found|because it is being terminated')

_POD_NAME = re.compile(r'^(pods|Pod) "[^"]*" is (forbidden|invalid): ')
_LIMIT_RANGE = re.compile("usage per|limit to request ratio|less than or equal to")
# Refusals by the cluster's policy: no design error explains them, and all groups share one finding.
_POLICY = re.compile(r'violates PodSecurity "[^"]*"|no PriorityClass.*')
_OLD_CRD = re.compile(r'unknown field "spec(\.\w+)?\.authOptions"')

_BOUNDS = {
    "min": "a minimum",
    "max": "a maximum",
    "default": "a default limit",
    "maxLimitRequestRatio": "a highest ratio of limit to request",
}
_STATE_THEM = "Give every container those requests and limits."

_HYPERDISK_CLASS = f"""\
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: {HYPERDISK}
provisioner: {GKE_DISKS}
volumeBindingMode: WaitForFirstConsumer
parameters:
  type: {HYPERDISK}"""

_PLAN = "In Python, cloud.plan(spec, k8s=k8s) gives the node pools to add on GKE."


class _EphemeralVolume(NamedTuple):
    group: RayGroup
    at: Field
    class_name: str | None
    found: StorageClass | None
    machine: MachineType | None


@rule("wrong-namespace", "error", "Create that namespace, or connect with another.")
def wrong_namespace(context: PreflightContext) -> Problems:
    """The namespace does not exist, or the manifest names another than the connection's."""
    named, used = context.resource.top["metadata", "namespace"], context.inputs.namespace
    if used and named.text not in ("", used):
        yield named.problem(
            f"The manifest names the namespace {named.text!r}, but this connection uses {used!r}.",
            f"Connect to the namespace {named.text!r}, or take the namespace out of the manifest.",
        )
    elif _NO_NAMESPACE.search(context.inputs.dry_run.refusal):
        yield named.problem(f"The namespace {used!r} does not exist, or is being deleted.")


@rule("right-missing", "error", "Ask the cluster's administrator for a Role with those rights.")
def right_missing(context: PreflightContext) -> Problems:
    """You lack a right to launch. Lacking one to watch, use or delete the cluster is a warning."""
    inputs, top = context.inputs, context.resource.top
    lacking = {}
    needed = admission.rights_needed(context.resource, has_files=bool(inputs.configmap_dry_runs))
    for purpose, wanted in needed.items():
        unmet = [choices for choices in wanted if all(right in inputs.denied for right in choices)]
        if unmet and not (purpose == LAUNCH and inputs.is_running):
            lacking[purpose] = ", ".join(" or ".join(map(str, choices)) for choices in unmet)
    where = f"In namespace {inputs.namespace!r} you lack the rights to"
    if LAUNCH in lacking:
        yield top.problem(f"{where} {LAUNCH} ({lacking.pop(LAUNCH)}).")
    if lacking:
        listed = "; to ".join(f"{purpose} ({rights})" for purpose, rights in lacking.items())
        yield top.warning(f"{where} {listed}.")


@rule(
    "name-taken",
    "error",
    "Delete that cluster, or use another name. In Python, that is spec.replace(name=...).",
)
def name_taken(context: PreflightContext) -> Problems:
    """What has this name has a different design, is still being deleted, or is an ended job."""
    if clash := context.inputs.name_clash:
        message, _, fix = clash.partition(". ")
        yield context.resource.name.problem(f"{message}.", fix)


@rule("service-account-missing", "error", "Create that ServiceAccount, or name another.")
def service_account_missing(context: PreflightContext) -> Problems:
    """A group names a service account that does not exist."""
    reported = set()
    for group in context.all_pods:
        named = group.pod["serviceAccountName"] or group.pod["serviceAccount"]
        name = named.text or "default"
        is_missing = Dependency("ServiceAccount", name) in context.inputs.missing
        is_refused = ACCOUNT_REFUSAL.search(_refusal(context, group))
        if (is_missing or is_refused) and name not in reported:
            reported.add(name)
            yield named.problem(f"There is no ServiceAccount {name!r}, so {group} gets no Pods.")


@rule("creation-refused", "error", "Fix what the message names.")
def creation_refused(context: PreflightContext) -> Problems:
    """In a dry run, validation or admission refuses the resource or a group's Pod."""
    resource, refusal = context.resource, context.inputs.dry_run.refusal
    is_refused = _is_unexplained(refusal, has_error=bool(context.design_errors))
    if is_refused and _OLD_CRD.search(refusal):
        yield resource.cluster["authOptions"].problem(
            "This cluster's KubeRay is too old for token auth: its CRD has no authOptions.",
            "Upgrade KubeRay and its CRDs to v1.5.1 or later, or do without token auth. "
            "In Python, that is spec.replace(auth=None).",
        )
    elif is_refused:
        yield _refused(resource.top, f"this {resource.kind}", refusal)
    for name, run in context.inputs.configmap_dry_runs.items():
        if _is_unexplained(run.refusal, has_error=context.has_design_error(resource.name)):
            yield _refused(resource.top, f"the ConfigMap {name}", run.refusal)
    by_cause: dict[str, list[RayGroup]] = {}
    for group in context.pods:
        of_pod = _refusal(context, group)
        has_error = any(map(context.has_design_error, (group.spec, resource.name)))
        has_error |= is_refused and not _OLD_CRD.search(refusal)
        if _is_unexplained(of_pod, has_error=has_error) and not _is_outside_range(context, group):
            policy = _POLICY.search(of_pod)
            by_cause.setdefault(policy[0] if policy else of_pod, []).append(group)
    for groups in by_cause.values():
        whose = " and ".join(map(str, groups))
        yield _refused(groups[0].pod, f"the Pods of {whose}", _refusal(context, groups[0]))
    is_blocked = is_refused or any(_refusal(context, group) for group in context.pods)
    for submitter in () if is_blocked else resource.submitters:
        of_pod = _refusal(context, submitter)
        if _is_unexplained(of_pod, has_error=bool(context.design_errors)):
            yield _refused(submitter.template, "the submitter's Pod", of_pod)


@rule("reference-missing", "error", "Create it in this namespace, or correct its name.")
def reference_missing(context: PreflightContext) -> Problems:
    """A Secret, ConfigMap, key or RayCluster that it names is missing. A pull secret warns."""
    for reference, name in admission.dependencies(context.resource).items():
        if reference.kind == "RayCluster" and reference in context.inputs.missing:
            yield name.problem(f"There is no RayCluster {reference.name!r} for the job to run on.")
        elif reference.kind in ("Secret", "ConfigMap") and reference in context.inputs.missing:
            pulls = "imagePullSecrets" in name.path
            effect = "a private image cannot be pulled" if pulls else "its Pods cannot start"
            yield name.problem(
                f"There is no {reference.kind} {reference.name!r}, so {effect}.",
                severity="warning" if pulls else None,
            )
    named = {(owner, key.text): key for owner, key in admission.keys_needed(context.resource)}
    for (owner, text), key in named.items():
        if (keys := context.inputs.keys.get(owner)) is not None and text not in keys:
            yield key.problem(
                f"The {owner.kind} {owner.name!r} has no key {text!r}, so its Pods cannot start.",
                f"Add that key, or name another. {suggestion(text, keys) if keys else ''}".strip(),
            )


@rule("outside-limit-range", "error", "Keep within that bound, or have the LimitRange changed.")
def outside_limit_range(context: PreflightContext) -> Problems:
    """A container, Pod or volume is larger or smaller than the namespace's LimitRange allows."""
    for item in admission.limit_items(context.inputs.limit_ranges):
        broken = defaultdict(list)
        for group, pod in context.pods.items():
            for bound, how in admission.breaches(item, pod):
                broken[bound.parent.key, bound.key].append(f"in {group}, {how}")
        for (kind, name), hows in broken.items():
            yield item[kind, name].problem(
                f"The LimitRange {name_of(item.top)} sets {_BOUNDS[kind]} of "
                f"{item[kind, name].value} for {name}, but {'; '.join(hows)}."
            )


@rule("small-disk", "warning", "Give it a spill volume, or an ephemeral-storage limit of its own.")
def small_disk(context: PreflightContext) -> Problems:
    """Autopilot or a LimitRange gives Ray so little disk that a pip env gets its Pod evicted."""
    for group, pod in context.pods.items():
        given = pod["containers", 0, "resources", "limits", "ephemeral-storage"].quantity
        if given and given <= GIB and not group.limit("ephemeral-storage"):
            resources = group.container["resources"]
            yield resources.problem(
                f"This cluster limits a Pod of {group} to {format_bytes(int(given))} of disk, and "
                "evicts it once logs, runtime envs and spilled objects take more.",
                "Ask for ephemeral-storage. Autopilot allows most Pods 10Gi. "
                "In Python, that goes in pod_template.",
                edits=[
                    resources[side, "ephemeral-storage"].set_to("10Gi")
                    for side in ("requests", "limits")
                ],
            )


@rule("quota-exceeded", "error", "Ask for less, free what else uses the quota, or have it raised.")
def quota_exceeded(context: PreflightContext) -> Problems:
    """The design's Pods, volumes and other objects together need more than a quota has left."""
    inputs = context.inputs
    if inputs.held is None:
        return
    found = [p for quota in inputs.quotas or () for p in _quota_problems(context, quota)]
    yield from found
    # A dry run's refusal covers a quota that could not be read, but counts a running design twice.
    reported = {name_of(problem.at.top) for problem in found if problem.severity is None}
    runs = (inputs.dry_run, *inputs.configmap_dry_runs.values(), *inputs.pod_dry_runs.values())
    for run in () if inputs.is_running else runs:
        if (match := QUOTA_REFUSAL.search(run.refusal)) and match[2] not in reported:
            reported.add(match[2])
            yield context.resource.top.problem(
                f"The quota {match[2]!r} refuses this design: {match[3]}.",
                _STATE_THEM if match[1] == "failed" else None,
            )


@rule(
    "kueue-admission",
    "error",
    "Ask for less, or for another queue or flavor. In Python, k8s.queues() lists them.",
)
def kueue_admission(context: PreflightContext) -> Problems:
    """Kueue would never admit the design. Later or unknown is a warning, and now a note."""
    label, forecast = context.resource.labels[QUEUE_LABELS["kueue"]], context.forecast
    if forecast is None:
        if label and context.inputs.escapes_kueue and not context.resource.borrowed:
            yield label.warning(
                f"It would start at once, outside the queue {label.text!r}: no Kueue here manages "
                f"this namespace's {context.resource.kind}s.",
                "Have Kueue installed with that integration on, or leave the scheduler out.",
            )
        return
    queue, reason = f"Kueue's queue {forecast.queue!r}", forecast.reason
    if forecast.verdict == "never":
        yield label.problem(f"{queue} would never admit it. {reason}")
    elif forecast.verdict == "now":
        fix = "None needed. Preflight reserves no quota, so others may still get there first."
        yield label.note(f"{queue} would admit it now. {reason}", fix)
    else:
        when = "would admit it later" if forecast.verdict == "later" else "may or may not admit it"
        fix = "It has no Pods while it is queued. In Python, wait() gives its position and why."
        yield label.warning(f"{queue} {when}. {reason}", fix)


@rule("kueue-splits-slice", "error", "Give each slice a worker group of its own.")
def kueue_splits_slice(context: PreflightContext) -> Problems:
    """Kueue chooses the nodes of a multi-host slice, and may take them from several node pools."""
    queues = context.inputs.queues
    for group, has_pools in (
        pod_sets.slices_placed_by_kueue(context.resource, queues) if queues else ()
    ):
        if not pod_sets.levels_asked(group) and group.replicas:
            yield group.spec.warning(
                f"Kueue may spread a slice of {group} over node pools, and it then cannot run.",
                f"Annotate its Pods {pod_sets.REQUIRED_LEVEL}: {labels.NODE_POOL}"
                + ("." if has_pools else ", once that is a level of the flavor's Topology."),
            )
        elif group.replicas > 1:
            yield group.spec["replicas"].problem(
                f"Kueue 0.17 takes whole node pools for {group}, but deals Pods out to them "
                "without knowing their slices, so the slices get mixed and cannot run."
            )


@rule("storage-class-missing", "error", "Name a storage class that the cluster has, or add one.")
def storage_class_missing(context: PreflightContext) -> Problems:
    """A volume's storage class does not exist, or it names none and there is no default."""
    by_class: dict[str | None, list[_EphemeralVolume]] = {}
    for disk in _disks(context):
        if disk.found is None and not context.has_design_error(disk.at):
            by_class.setdefault(disk.class_name, []).append(disk)
    for name, disks in by_class.items():
        whose = " and ".join(dict.fromkeys(str(disk.group) for disk in disks))
        problem = (
            f"uses the storage class {name!r}, which this cluster lacks"
            if name
            else "names no storage class, and the cluster has no default one"
        )
        yield disks[0].at.problem(
            f"A volume of {whose} {problem}.", _storage_class_fix(context, disks)
        )


@rule("disk-not-attachable", "error", "Name a storage class whose disks the hosts can attach.")
def disk_not_attachable(context: PreflightContext) -> Problems:
    """A storage class makes a type of disk that the group's machines cannot attach."""
    for disk in _disks(context):
        if disk.found and disk.machine and not disk.found.suits(disk.machine):
            yield disk.at.problem(
                f"A volume of {disk.group} uses the storage class {disk.class_name!r}, whose "
                f"disks {disk.machine.name} cannot attach.",
                _storage_class_fix(context, [disk]),
            )


@rule("claim-missing", "error", "Create the claim in this namespace, or correct its name.")
def claim_missing(context: PreflightContext) -> Problems:
    """A group mounts a claim that does not exist."""
    for claim, at in _claims(context):
        if claim in context.inputs.missing:
            yield at.problem(f"There is no claim {claim.name!r}, so its Pods would stay Pending.")


@rule("claim-not-shareable", "error", ONE_EACH)
def claim_not_shareable(context: PreflightContext) -> Problems:
    """Several Pods would mount one ReadWriteOnce claim, which serves a single node."""
    users = context.resource.pods_per_claim
    for (_, name), at in _claims(context):
        claim = context.inputs.claims.get(name)
        if claim and (mode := exclusive_mode(claim)) and users[name] > 1:
            pods = pod_count(users[name])
            yield at.problem(f"The claim {name!r} is {mode}, but {pods} would mount it.")


@rule("does-not-fit", "error", f"Ask for less, free some nodes, or add a node pool. {_PLAN}")
def does_not_fit(context: PreflightContext) -> Problems:
    """The nodes have no room for the starting replicas."""
    fit, resource = context.placement, context.resource
    unplaced = [g for g in (*resource.groups, *resource.submitters) if g.name in fit.unplaced]
    unexplained = [group for group in unplaced if not _has_scheduling_error(context, group)]
    if fit.fits is False and unexplained:
        changes = " ".join(context.nearest)
        fix = (
            f"Use the nearest design that fits. {changes} In Python, it is the report's .nearest. "
            f"{_PLAN}"
        )
        yield unexplained[0].spec.problem(fit.reason, fix if changes else None)


@rule(
    "fit-unknown",
    "warning",
    "Launch it, and see whether any Pod waits. In Python, cluster.wait() says what for.",
)
def fit_unknown(context: PreflightContext) -> Problems:
    """Placement cannot tell whether the design fits. Where nodes may be added, this is a note."""
    fit, top = context.placement, context.resource.top
    is_waiting = context.forecast is not None and context.forecast.verdict == "later"
    if fit.fits is None and fit.unplaced and context.may_grow:
        yield top.note(fit.reason, f"Launch it, and see whether nodes come. {_PLAN}")
    elif fit.fits is None and (fit.unplaced or not is_waiting):
        yield top.problem(fit.reason)


@rule("planned-nodes", "note", "Make sure that those pools exist, or can scale up, before launch.")
def planned_nodes(context: PreflightContext) -> Problems:
    """Placement counts on nodes that exist only in the inventory."""
    if context.placement.uses_planned and context.placement.fits is not False:
        message = "The placement counts on nodes that exist only in the inventory."
        yield context.resource.top.problem(message)


@rule("plugin-broken", "warning", "Upgrade or uninstall the package that provides it.")
def plugin_broken(context: PreflightContext) -> Problems:
    """An accelerator plugin failed and was skipped, so its devices are unknown."""
    yield from map(context.resource.top.problem, context.broken_plugins)


@rule(
    "not-checked",
    "note",
    "For a full answer, connect with the rights to see these. In Python, then run k8s.preflight.",
)
def not_checked(context: PreflightContext) -> Problems:
    """Some objects could not be read or tried, so the rules that need them did not run."""
    by_reason: dict[str, list[str]] = {}
    for what, why in sorted(context.inputs.unread.items()):
        by_reason.setdefault(why, []).append(what)
    if by_reason:
        listed = "; ".join(f"{', '.join(whats)} ({why})" for why, whats in by_reason.items())
        yield context.resource.top.problem(f"Not checked: {listed}.")


def _refusal(context: PreflightContext, group: RayGroup) -> str:
    return _POD_NAME.sub("", context.inputs.dry_run_of(group).refusal)


def _is_unexplained(refusal: str, *, has_error: bool) -> bool:
    """Whether there is a refusal that no other rule, and no error in the design, accounts for."""
    of_other_rules = (_NO_NAMESPACE, QUOTA_REFUSAL, ACCOUNT_REFUSAL)
    if not refusal or any(pattern.search(refusal) for pattern in of_other_rules):
        return False
    return not has_error or bool(_POLICY.search(refusal))


def _is_outside_range(context: PreflightContext, group: RayGroup) -> bool:
    items = admission.limit_items(context.inputs.limit_ranges)
    is_breached = any(any(admission.breaches(item, context.pods[group])) for item in items)
    return is_breached and bool(_LIMIT_RANGE.search(_refusal(context, group)))


def _refused(where: Field, what: str, refusal: str) -> Problem:
    fix = fix_for(refusal, REFUSAL_CHECKS)
    return where.problem(f"The API server refuses {what}: {refusal}.", fix)


def _quota_problems(context: PreflightContext, quota: Field) -> Problems:
    hard, name = quota["spec", "hard"], name_of(quota)
    unstated = [
        f"{amount} for container {container!r} of {group}"
        for group, pod in context.all_pods.items()
        for amount, container in admission.unstated(quota, pod)
    ]
    if unstated:
        message = f"The quota {name!r} refuses Pods that do not state {', '.join(unstated)}."
        yield hard.problem(message, _STATE_THEM)
    if over := _excess(context, quota, grown=False):
        yield hard.problem(f"The quota {name!r} has too little left. The design needs {over}.")
    elif over := _excess(context, quota, grown=True):
        yield hard.warning(
            f"The quota {name!r} lets the cluster start, but not grow to its maxReplicas. "
            f"Then it needs {over}.",
            "Lower maxReplicas, or have the quota raised.",
        )


def _excess(context: PreflightContext, quota: Field, *, grown: bool) -> str:
    """Describe what the design needs beyond the quota, at its start or `grown` to maxReplicas."""
    needed, held = _needed(context, quota, grown=grown), _held(context, quota)
    used, over = amounts(quota["status", "used"]), []
    for name, hard in amounts(quota["spec", "hard"]).items():
        need, own = needed.get(name, Fraction(0)), held.get(name, Fraction(0))
        by_others = max(used.get(name, own), own) - own
        left = hard - min(by_others, hard)
        if need > max(left, own):
            room = f"{format_amount(name, left)} of {format_amount(name, hard)} left"
            over.append(f"{format_amount(name, need)} of {name} ({room})")
    return ", ".join(over)


def _needed(context: PreflightContext, quota: Field, *, grown: bool) -> dict[str, Fraction]:
    is_running = context.inputs.is_running
    parts = [] if is_running else [admission.object_usage(quota, context.resource)]
    for group, pod in (context.pods if is_running else context.all_pods).items():
        grows = grown and group.most_replicas < MAX_REPLICAS
        count = group.most_pods if grows else group.pod_count
        claims = filter(None, map(claim_template, pod["volumes"].items))
        usages = (admission.claim_usage(quota, claim, context.default_class) for claim in claims)
        per_pod = total([admission.pod_usage(quota, pod), *usages])
        parts.append({name: amount * count for name, amount in per_pod.items()})
    return total(parts)


def _held(context: PreflightContext, quota: Field) -> dict[str, Fraction]:
    """Count what the design uses of the quota already, if it is running."""
    return total(
        admission.pod_usage(quota, held["spec"])
        if held["kind"].text == "Pod"
        else admission.claim_usage(quota, held["spec"])
        for held in context.inputs.held or ()
    )


def _claims(context: PreflightContext) -> list[tuple[Dependency, Field]]:
    named = admission.dependencies(context.resource).items()
    return [(reference, at) for reference, at in named if reference.kind == "PersistentVolumeClaim"]


def _disks(context: PreflightContext) -> Iterator[_EphemeralVolume]:
    if context.inputs.storage_classes is None:
        return
    classes = {sc.name: sc for sc in context.inputs.storage_classes}
    for group in context.resource.groups:
        machine = pinned(Needs.of(group.spec.value))
        for volume in group.volumes.items:
            at = claim_template(volume)["storageClassName"]
            # An empty name asks for a volume that was made by hand.
            if volume["ephemeral"] and at.value != "":
                name = at.text or context.default_class
                yield _EphemeralVolume(group, at, name, classes.get(name or ""), machine)


def _storage_class_fix(context: PreflightContext, disks: list[_EphemeralVolume]) -> str:
    classes = context.inputs.storage_classes or ()
    suitable = [sc.name for sc in classes if all(sc.suits(disk.machine) for disk in disks)]
    ways = [f"Name a storage class that suits: {', '.join(suitable)}."] if suitable else []
    needs_hyperdisk = any(disk.machine and disk.machine.needs_hyperdisk for disk in disks)
    if needs_hyperdisk and all(sc.name != HYPERDISK for sc in classes):
        ways.append(f"To add one that suits, apply this:\n\n{_HYPERDISK_CLASS}")
    return " ".join(ways) or "Ask the cluster's administrator for one, or use an emptyDir."


def _has_scheduling_error(context: PreflightContext, group: RayGroup) -> bool:
    asks = group.selector, group.container["resources"], group.spec["numOfHosts"]
    return any(map(context.has_design_error, asks))
