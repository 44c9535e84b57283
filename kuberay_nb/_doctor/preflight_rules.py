"""Rules over a design and the cluster that it is about to be launched on."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from functools import cached_property
from typing import NamedTuple

from kuberay_nb._core.capacity import total
from kuberay_nb._core.findings import FieldPath, Finding
from kuberay_nb._core.manifest import MAX_REPLICAS, pods_per_claim
from kuberay_nb._doctor import admission
from kuberay_nb._doctor.admission import (
    LAUNCH,
    Dependency,
    Right,
    breaches,
    dependencies,
    first_pod,
    rights_needed,
    shown,
    submitter_pod,
    with_defaults,
)
from kuberay_nb._doctor.field import Field, Problem
from kuberay_nb._doctor.live_rules.creation import ACCOUNT_REFUSAL, QUOTA_REFUSAL, SUSPECTS
from kuberay_nb._doctor.resource import RayGroup, Resource
from kuberay_nb._doctor.rule import rule
from kuberay_nb._doctor.scheduling import amounts
from kuberay_nb._doctor.snapshot import name_of
from kuberay_nb._hardware.disks import GKE_DISKS, StorageClass
from kuberay_nb._hardware.slices import Slice
from kuberay_nb._hardware.tpus import HYPERDISK, MACHINES, Machine
from kuberay_nb._spec.options.accelerator import read_accelerator

NO_NAMESPACE = re.compile(r'namespaces "[^"]+" not found|because it is being terminated')

_POD_NAME = re.compile(r'^(pods|Pod) "[^"]*" is (forbidden|invalid): ')
_LIMIT_RANGE = re.compile("usage per|limit to request ratio|less than or equal to")
# The cluster's own doing, so no mistake in the design explains it, and it is one for all groups.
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

_PLAN = "On GKE, cloud.plan(spec, k8s=k8s) gives the node pools to add."


@dataclass(frozen=True)
class DryRun:
    """The object as the API server would store it, or its words of refusal."""

    admitted: Field | None = None
    refusal: str = ""


@dataclass(frozen=True, kw_only=True)
class PreflightInputs:
    """What was read. None, and whatever a mapping lacks, is unknown; `unread` says why."""

    namespace: str = ""
    denied: Collection[Right] = ()
    name_clash: str | None = None
    is_running: bool = False
    """Whether this very design runs already, so that launching it would only attach."""
    held: Sequence[Field] | None = ()
    """The Pods and claims that it has, if it runs."""
    dry_run: DryRun = DryRun()
    pod_dry_runs: Mapping[FieldPath, DryRun] = field(default_factory=dict)
    """By the place of each group, since two may share a name."""
    configmap_dry_runs: Mapping[str, DryRun] = field(default_factory=dict)
    """By the name of each ConfigMap that launching would create."""
    quotas: Sequence[Field] | None = None
    limit_ranges: Sequence[Field] = ()
    storage_classes: Sequence[StorageClass] | None = None
    claims: Mapping[str, Field] = field(default_factory=dict)
    missing: Collection[Dependency] = ()
    unread: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Fit:
    """What placement found, as far as findings tell it."""

    fits: bool | None = True
    reason: str = ""
    unplaced: Collection[str] = ()
    uses_planned: bool = False
    may_grow: bool = False
    nearest: Sequence[str] = ()


@dataclass(frozen=True)
class PreflightContext:
    resource: Resource
    inputs: PreflightInputs
    fit: Fit = Fit()
    design_errors: Sequence[Finding] = ()
    """The errors in the design itself. What follows from them is not reported again."""
    broken_plugins: Sequence[str] = ()

    @cached_property
    def pods(self) -> Mapping[RayGroup, Field]:
        """The spec of a Pod of each group that may have any, with the namespace's defaults."""
        return {group: self._pod(group)["spec"] for group in self.resource.groups_with_pods}

    @property
    def default_class(self) -> str | None:
        classes = self.inputs.storage_classes or ()
        return next((each.name for each in classes if each.is_default), None)

    def has_design_error(self, field: Field) -> bool:
        """Whether the design has an error at this field or inside it."""
        return any(each._path[: len(field.path)] == field.path for each in self.design_errors)

    def _pod(self, group: RayGroup) -> Field:
        admitted = self.inputs.pod_dry_runs.get(group.spec.path, DryRun()).admitted
        return admitted or Field.of(with_defaults(first_pod(group), self.inputs.limit_ranges))


class _Disk(NamedTuple):
    group: RayGroup
    at: Field
    class_name: str | None
    found: StorageClass | None
    machine: Machine | None


@rule("wrong-namespace", "error", "Create that namespace, or connect with another.")
def wrong_namespace(context: PreflightContext) -> Iterator[Problem]:
    """The namespace does not exist, or the manifest names another than the connection's."""
    named, used = context.resource.top["metadata", "namespace"], context.inputs.namespace
    if used and named.text not in ("", used):
        yield named.problem(
            f"The manifest names the namespace {named.text!r}, but this connection uses {used!r}.",
            f"Connect with namespace={named.text!r}, or take the namespace out of the manifest.",
        )
    elif NO_NAMESPACE.search(context.inputs.dry_run.refusal):
        yield named.problem(f"The namespace {used!r} does not exist, or is being deleted.")


@rule("right-missing", "error", "Ask the cluster's administrator for a Role with those rights.")
def right_missing(context: PreflightContext) -> Iterator[Problem]:
    """You may not launch here. A right that only watching or using a cluster takes is a warning."""
    inputs, top = context.inputs, context.resource.top
    lacking = {}
    for purpose, wanted in rights_needed(
        context.resource, has_files=bool(inputs.configmap_dry_runs)
    ).items():
        unmet = [each for each in wanted if all(right in inputs.denied for right in each)]
        if unmet and not (purpose == LAUNCH and inputs.is_running):
            lacking[purpose] = ", ".join(" or ".join(map(str, each)) for each in unmet)
    where = f"In namespace {inputs.namespace!r} you lack the rights to"
    if LAUNCH in lacking:
        yield top.problem(f"{where} {LAUNCH} ({lacking.pop(LAUNCH)}).")
    if lacking:
        listed = "; to ".join(f"{purpose} ({rights})" for purpose, rights in lacking.items())
        yield top.problem(f"{where} {listed}.", severity="warning")


@rule("name-taken", "error", "Delete that cluster, or use another name: spec.replace(name=...).")
def name_taken(context: PreflightContext) -> Iterator[Problem]:
    """A cluster of this name has a different design, or is still being deleted."""
    if clash := context.inputs.name_clash:
        message, _, fix = clash.partition(". ")
        yield context.resource.name.problem(f"{message}.", fix)


@rule("service-account-missing", "error", "Create that ServiceAccount, or name another.")
def service_account_missing(context: PreflightContext) -> Iterator[Problem]:
    """A group names a service account that does not exist."""
    told = set()
    for group in context.pods:
        named = group.pod["serviceAccountName"] or group.pod["serviceAccount"]
        name = named.text or "default"
        is_missing = Dependency("ServiceAccount", name) in context.inputs.missing
        if (is_missing or ACCOUNT_REFUSAL.search(_refusal(context, group))) and name not in told:
            told.add(name)
            yield named.problem(f"There is no ServiceAccount {name!r}, so {group} gets no Pods.")


@rule("creation-refused", "error", "Fix what the message names.")
def creation_refused(context: PreflightContext) -> Iterator[Problem]:
    """In a dry run, validation or admission refuses the resource or a group's Pod."""
    resource, said = context.resource, context.inputs.dry_run.refusal
    is_refused = _is_news(said, has_error=bool(context.design_errors))
    if is_refused and _OLD_CRD.search(said):
        yield resource.cluster["authOptions"].problem(
            "This cluster's KubeRay is too old for token auth: its CRD has no authOptions.",
            "Upgrade KubeRay and its CRDs to v1.5.1 or later, or use spec.replace(auth=None).",
        )
    elif is_refused:
        yield _refused(resource.top, f"this {resource.kind}", said)
    for name, run in context.inputs.configmap_dry_runs.items():
        if _is_news(run.refusal, has_error=context.has_design_error(resource.name)):
            yield _refused(resource.top, f"the ConfigMap {name}", run.refusal)
    by_cause: dict[str, list[RayGroup]] = {}
    for group in context.pods:
        of_pod = _refusal(context, group)
        has_error = any(map(context.has_design_error, (group.spec, resource.name)))
        has_error |= is_refused and not _OLD_CRD.search(said)
        if _is_news(of_pod, has_error=has_error) and not _is_outside_range(context, group):
            policy = _POLICY.search(of_pod)
            by_cause.setdefault(policy[0] if policy else of_pod, []).append(group)
    for groups in by_cause.values():
        whose = " and ".join(map(str, groups))
        yield _refused(groups[0].pod, f"the Pods of {whose}", _refusal(context, groups[0]))


@rule("reference-missing", "error", "Create it in this namespace, or correct its name.")
def reference_missing(context: PreflightContext) -> Iterator[Problem]:
    """A Secret or ConfigMap that Pods need does not exist. One for pulling images is a warning."""
    for reference, name in dependencies(context.resource).items():
        if reference.kind == "RayCluster" and reference in context.inputs.missing:
            yield name.problem(f"There is no RayCluster {reference.name!r} for the job to run on.")
        elif reference.kind in ("Secret", "ConfigMap") and reference in context.inputs.missing:
            pulls = "imagePullSecrets" in name.path
            effect = "a private image cannot be pulled" if pulls else "its Pods cannot start"
            yield name.problem(
                f"There is no {reference.kind} {reference.name!r}, so {effect}.",
                severity="warning" if pulls else None,
            )


@rule("outside-limit-range", "error", "Keep within that bound, or have the LimitRange changed.")
def outside_limit_range(context: PreflightContext) -> Iterator[Problem]:
    """A container, Pod or volume is larger or smaller than the namespace's LimitRange allows."""
    for limit_range in context.inputs.limit_ranges:
        for item in limit_range["spec", "limits"].items:
            broken = defaultdict(list)
            for group, pod in context.pods.items():
                for bound, how in breaches(item, pod):
                    broken[bound.parent.key, bound.key].append(f"in {group}, {how}")
            for (kind, name), hows in broken.items():
                yield item[kind, name].problem(
                    f"The LimitRange {name_of(limit_range)} sets {_BOUNDS[kind]} of "
                    f"{item[kind, name].value} for {name}, but {'; '.join(hows)}."
                )


@rule("quota-exceeded", "error", "Ask for less, free what else uses the quota, or have it raised.")
def quota_exceeded(context: PreflightContext) -> Iterator[Problem]:
    """The design's Pods, volumes and other objects together need more than a quota has left."""
    inputs = context.inputs
    if inputs.held is None:
        return
    found = [problem for quota in inputs.quotas or () for problem in _against(context, quota)]
    yield from found
    # The server's word covers a quota that could not be read, but counts a running design twice.
    told = {name_of(Field.of(each.at.root)) for each in found if each.severity is None}
    runs = (inputs.dry_run, *inputs.configmap_dry_runs.values(), *inputs.pod_dry_runs.values())
    for run in () if inputs.is_running else runs:
        if (said := QUOTA_REFUSAL.search(run.refusal)) and said[2] not in told:
            told.add(said[2])
            yield context.resource.top.problem(
                f"The quota {said[2]} refuses this design: {said[3]}.",
                _STATE_THEM if said[1] == "failed" else None,
            )


@rule("storage-class-missing", "error", "Name a storage class that the cluster has, or add one.")
def storage_class_missing(context: PreflightContext) -> Iterator[Problem]:
    """A volume's storage class does not exist, or it names none and there is no default."""
    by_class: dict[str | None, list[_Disk]] = {}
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
        yield disks[0].at.problem(f"A volume of {whose} {problem}.", _fix(context, disks))


@rule("disk-not-attachable", "error", "Name a storage class whose disks the hosts can attach.")
def disk_not_attachable(context: PreflightContext) -> Iterator[Problem]:
    """A storage class makes a type of disk that the group's TPU hosts cannot attach."""
    for disk in _disks(context):
        if disk.found and disk.machine and not disk.found.suits(disk.machine):
            yield disk.at.problem(
                f"A volume of {disk.group} uses the storage class {disk.class_name!r}, whose "
                f"disks {disk.machine.name} cannot attach.",
                _fix(context, [disk]),
            )


@rule("claim-missing", "error", "Create the claim in this namespace, or correct its name.")
def claim_missing(context: PreflightContext) -> Iterator[Problem]:
    """A group mounts a claim that does not exist."""
    for claim, at in _claims(context):
        if claim in context.inputs.missing:
            yield at.problem(f"There is no claim {claim.name!r}, so its Pods would stay Pending.")


@rule(
    "claim-not-shareable",
    "error",
    "Use a ReadWriteMany claim, or a volume for each Pod: kn.SpillVolume(size).",
)
def claim_not_shareable(context: PreflightContext) -> Iterator[Problem]:
    """Several Pods would mount one ReadWriteOnce claim, which serves a single node."""
    users = pods_per_claim(context.resource.top.root)
    for (_, name), at in _claims(context):
        if (claim := context.inputs.claims.get(name)) and users[name] > 1:
            modes = [mode.text for mode in claim["spec", "accessModes"].items]
            if modes and not any(mode.endswith("Many") for mode in modes):
                yield at.problem(
                    f"The claim {name!r} is {modes[0]}, but {users[name]} Pods would mount it."
                )


@rule("does-not-fit", "error", f"Ask for less, free some nodes, or add a node pool. {_PLAN}")
def does_not_fit(context: PreflightContext) -> Iterator[Problem]:
    """The nodes have no room for the starting replicas."""
    fit, resource = context.fit, context.resource
    unplaced = [group for group in resource.groups if group.name in fit.unplaced]
    unexplained = [group for group in unplaced if not _asks_wrongly(context, group)]
    if fit.fits is False and unexplained:
        changes = " ".join(fit.nearest)
        yield unexplained[0].spec.problem(
            fit.reason,
            f"Use the nearest design that fits, the report's .nearest. {changes} {_PLAN}"
            if changes
            else None,
        )


@rule("fit-unknown", "warning", "After launch, cluster.wait() says what any Pod is waiting for.")
def fit_unknown(context: PreflightContext) -> Iterator[Problem]:
    """Placement cannot tell whether it fits. Where nodes may be added, this is a note."""
    if context.fit.fits is None:
        fit, top = context.fit, context.resource.top
        fix = (
            f"After launch, cluster.wait() says whether nodes come. {_PLAN}"
            if fit.may_grow
            else None
        )
        yield top.problem(fit.reason, fix, severity="note" if fit.may_grow else None)


@rule("planned-nodes", "note", "Make sure that those pools exist, or can scale up, before launch.")
def planned_nodes(context: PreflightContext) -> Iterator[Problem]:
    """Placement counts on nodes that stand only in the inventory."""
    if context.fit.uses_planned and context.fit.fits is not False:
        message = "The placement counts on nodes that stand only in the inventory."
        yield context.resource.top.problem(message)


@rule("plugin-broken", "warning", "Upgrade or uninstall the package that provides it.")
def plugin_broken(context: PreflightContext) -> Iterator[Problem]:
    """An accelerator plugin failed and was skipped, so its devices are unknown."""
    yield from map(context.resource.top.problem, context.broken_plugins)


@rule("not-checked", "note", "For a full answer, run k8s.preflight with the rights to see these.")
def not_checked(context: PreflightContext) -> Iterator[Problem]:
    """Some objects could not be read or tried, so the rules that need them did not run."""
    by_reason: dict[str, list[str]] = {}
    for what, why in sorted(context.inputs.unread.items()):
        by_reason.setdefault(why, []).append(what)
    if by_reason:
        listed = "; ".join(f"{', '.join(whats)} ({why})" for why, whats in by_reason.items())
        yield context.resource.top.problem(f"Not checked: {listed}.")


def _refusal(context: PreflightContext, group: RayGroup) -> str:
    return _POD_NAME.sub("", context.inputs.pod_dry_runs.get(group.spec.path, DryRun()).refusal)


def _is_news(said: str, *, has_error: bool) -> bool:
    if not said or any(
        each.search(said) for each in (NO_NAMESPACE, QUOTA_REFUSAL, ACCOUNT_REFUSAL)
    ):
        return False
    return not has_error or bool(_POLICY.search(said))


def _is_outside_range(context: PreflightContext, group: RayGroup) -> bool:
    items = (item for each in context.inputs.limit_ranges for item in each["spec", "limits"].items)
    is_breached = any(any(breaches(item, context.pods[group])) for item in items)
    return is_breached and bool(_LIMIT_RANGE.search(_refusal(context, group)))


def _refused(where: Field, what: str, said: str) -> Problem:
    suspect = next((fix for fix, pattern in SUSPECTS.items() if re.search(pattern, said)), None)
    return where.problem(
        f"The API server refuses {what}: {said}.", f"Check {suspect}." if suspect else None
    )


def _against(context: PreflightContext, quota: Field) -> Iterator[Problem]:
    hard, name = quota["spec", "hard"], name_of(quota)
    unstated = [
        f"{amount} for container {container!r} of {group}"
        for group, pod in context.pods.items()
        for amount, container in admission.unstated(quota, pod)
    ]
    if unstated:
        message = f"The quota {name} refuses Pods that do not state {', '.join(unstated)}."
        yield hard.problem(message, _STATE_THEM)
    if over := _excess(context, quota, grown=False):
        yield hard.problem(f"The quota {name} has too little left. The design needs {over}.")
    elif over := _excess(context, quota, grown=True):
        yield hard.problem(
            f"The quota {name} lets the cluster start, but not grow to its maxReplicas. "
            f"Then it needs {over}.",
            "Lower maxReplicas, or have the quota raised.",
            severity="warning",
        )


def _excess(context: PreflightContext, quota: Field, *, grown: bool) -> str:
    needed, held = _needed(context, quota, grown=grown), _held(context, quota)
    used, over = amounts(quota["status", "used"]), []
    for name, hard in amounts(quota["spec", "hard"]).items():
        need, own = needed.get(name, Fraction(0)), held.get(name, Fraction(0))
        by_others = max(used.get(name, own), own) - own
        left = hard - min(by_others, hard)
        if need > max(left, own):
            room = f"{shown(name, left)} of {shown(name, hard)} left"
            over.append(f"{shown(name, need)} of {name} ({room})")
    return ", ".join(over)


def _needed(context: PreflightContext, quota: Field, *, grown: bool) -> dict[str, Fraction]:
    is_running = context.inputs.is_running
    parts = [] if is_running else [admission.object_usage(quota, context.resource)]
    if context.resource.has_submitter and not is_running:
        submitter = with_defaults(submitter_pod(context.resource), context.inputs.limit_ranges)
        parts.append(admission.pod_usage(quota, Field.of(submitter)["spec"]))
    for group, pod in context.pods.items():
        grows = grown and group.most_replicas < MAX_REPLICAS
        count = (group.most_replicas if grows else group.replicas) * group.hosts
        claims = admission.claims_usage(quota, pod, default_class=context.default_class)
        each = total([admission.pod_usage(quota, pod), claims])
        parts.append({name: amount * count for name, amount in each.items()})
    return total(parts)


def _held(context: PreflightContext, quota: Field) -> dict[str, Fraction]:
    return total(
        admission.pod_usage(quota, each["spec"])
        if each["kind"].text == "Pod"
        else admission.claim_usage(quota, each["spec"])
        for each in context.inputs.held or ()
    )


def _claims(context: PreflightContext) -> list[tuple[Dependency, Field]]:
    named = dependencies(context.resource).items()
    return [(each, at) for each, at in named if each.kind == "PersistentVolumeClaim"]


def _disks(context: PreflightContext) -> Iterator[_Disk]:
    if context.inputs.storage_classes is None:
        return
    classes = {each.name: each for each in context.inputs.storage_classes}
    for group in context.resource.groups:
        tpu = read_accelerator(group.spec.value)
        machine = MACHINES[tpu.machine_type] if isinstance(tpu, Slice) else None
        for volume in group.pod["volumes"].items:
            at = volume["ephemeral", "volumeClaimTemplate", "spec", "storageClassName"]
            # An empty name asks for a volume that was made by hand.
            if volume["ephemeral"] and at.value != "":
                name = at.text or context.default_class
                yield _Disk(group, at, name, classes.get(name or ""), machine)


def _fix(context: PreflightContext, disks: list[_Disk]) -> str:
    classes = context.inputs.storage_classes or ()
    suitable = [each.name for each in classes if all(each.suits(disk.machine) for disk in disks)]
    ways = [f"Pass storage_class= with one that suits: {', '.join(suitable)}."] if suitable else []
    needs_hyperdisk = any(disk.machine and disk.machine.needs_hyperdisk for disk in disks)
    if needs_hyperdisk and all(each.name != HYPERDISK for each in classes):
        ways.append(f"To add one that suits, apply this:\n\n{_HYPERDISK_CLASS}")
    return " ".join(ways) or "Ask the cluster's administrator for one, or use kind='emptyDir'."


def _asks_wrongly(context: PreflightContext, group: RayGroup) -> bool:
    asks = group.selector, group.container["resources"], group.spec["numOfHosts"]
    return any(map(context.has_design_error, asks))
