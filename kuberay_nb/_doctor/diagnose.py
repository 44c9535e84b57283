"""Run the rules: on a manifest, in preflight, on a snapshot, or on a cluster's metrics."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from kuberay_nb._core.findings import SEVERITIES, FieldPath, Finding
from kuberay_nb._core.records import State
from kuberay_nb._core.redaction import MASK
from kuberay_nb._doctor.all_rules import (
    BLOCKING,
    DESIGN_RULES,
    INSIGHT_RULES,
    LIKELY_CAUSES,
    LISTED_LAST,
    LIVE_RULES,
    PREFLIGHT_RULES,
    RAY_RULES,
    RULES,
    SCHEMA_GUESSES,
)
from kuberay_nb._doctor.preflight_context import PreflightContext
from kuberay_nb._doctor.ray_rules.subject import RaySnapshot
from kuberay_nb._doctor.repair import apply_fix, followed_through
from kuberay_nb._doctor.resource import CLUSTER_PATHS, Resource
from kuberay_nb._doctor.resource_snapshot import ResourceSnapshot, clusters_from_pods
from kuberay_nb._doctor.rule import Rule, Subject
from kuberay_nb._doctor.snapshot import Snapshot
from kuberay_nb._doctor.tried_fixes import unless_tried

_MOST_TRIAL_FIXES = 10
_RULE_RANK = {code: rank for rank, code in enumerate(RULES)}
_LIVE_CODES = {rule.code for rule in LIVE_RULES}
# After one of these, whatever the job's log says is an echo.
_FATAL = {"node-lost", "memory-kill"}
_CAUSES = {"demand-infeasible", "actor-restarting", "log-error", "log-exception"}
WAITS = {"slice-held", "placement-group-waiting", "resources-held"}
_LOSSES = {"head-replaced", "node-lost"}
_NEED_PODS = {"ray-not-read", *WAITS}
_POD = re.compile(r"\bPod[ /]([a-z0-9]+(?:-+[a-z0-9]+)+)")
_LATE = ("job-hung", "log-stuck", "log-unknown", "job-stopped", "log-slow", "ray-not-read")


def check_manifest(
    manifest: Mapping[str, Any],
    *,
    ignore: Collection[str] = (),
    config_maps: Sequence[Mapping[str, Any]] = (),
) -> list[Finding]:
    """Run the design rules on one manifest, which may mount the `config_maps`.

    A finding is dropped if fixing an earlier error would remove it.
    """
    check = partial(every_finding, config_maps=config_maps)
    found = check(manifest)
    left, kept, trials = [f for f in found if f.code not in ignore], [], 0
    while left:
        kept.append(cause := left.pop(0))
        if left and cause.severity == "error" and cause.fixable and trials < _MOST_TRIAL_FIXES:
            trials += 1
            remaining = {(f.code, f.field) for f in check(apply_fix(manifest, cause))}
            left = [f for f in left if (f.code, f.field) in remaining]
    return [followed_through(manifest, finding, found, check) for finding in kept]


def every_finding(
    manifest: Mapping[str, Any], config_maps: Sequence[Mapping[str, Any]] = ()
) -> list[Finding]:
    """Run the design rules for a repair: symptoms stay, and no fix has been tried."""
    resource = Resource(manifest, config_maps)
    return by_severity(f for f in _run(DESIGN_RULES, resource) if f.code not in resource.silenced)


def check_preflight(
    context: PreflightContext,
    *,
    rules: Sequence[Rule[PreflightContext]] = PREFLIGHT_RULES,
    ignore: Collection[str] = (),
) -> list[Finding]:
    """Run the preflight rules, skipping the fields in which the design has an error already."""
    silenced = {*ignore, *context.resource.silenced}
    broken = {(error.object, error.field) for error in context.design_errors if error.field}
    found = (rule.finding(problem) for rule in rules for problem in rule.find(context))
    return [f for f in found if f.code not in silenced and (f.object, f.field) not in broken]


def merge_findings(
    design: Sequence[Finding], preflight: Sequence[Finding], context: PreflightContext
) -> list[Finding]:
    """Join design and preflight findings, without the design's guesses that preflight answers."""
    answered = set()
    if context.inputs.storage_classes is not None:
        answered.add("disk-not-attachable")
    if any(f.code == "creation-refused" and "unknown field" in f.message for f in preflight):
        answered.add("unknown-field")
    kept = [f for f in design if f.severity == "error" or f.code not in answered]
    return by_severity([*kept, *preflight])


def diagnose(snapshot: Snapshot, *, ignore: Collection[str] = ()) -> list[Finding]:
    """Run the design and live rules on every Ray resource in a snapshot.

    A resource that no API server has stored gets only the design rules.
    """
    findings: list[Finding] = []
    for top in (top for kind in CLUSTER_PATHS for top in snapshot.of(kind)):
        live = ResourceSnapshot(snapshot, top)
        silenced = {*ignore, *live.resource.silenced}
        if live.owner is None:
            guesses = SCHEMA_GUESSES if live.uid and snapshot.knows("Pod") else ()
            findings += _design_findings(live, {*silenced, *guesses})
        else:
            silenced |= Resource(live.owner.root).silenced
        if live.uid or top["metadata", "creationTimestamp"] or top["status"].entries:
            findings += _live_findings(live, silenced)
    for live in clusters_from_pods(snapshot):
        # A finding must point at something that the file has.
        findings += (f for f in _live_findings(live, ignore) if f._source is not live.top.root)
    # Resources that share an operator would each report its fault.
    unique = {(id(finding._source), finding): finding for finding in findings}
    return by_severity(sorted(unique.values(), key=lambda finding: _RULE_RANK[finding.code]))


def ray_findings(ray: RaySnapshot) -> list[Finding]:
    """Run the rules for Ray's own state."""
    return [rule.finding(problem) for rule in RAY_RULES for problem in rule.find(ray)]


def joined(
    of_kubernetes: Sequence[Finding], of_ray: Sequence[Finding], *, is_submission: bool = False
) -> list[Finding]:
    """Put the findings of Kubernetes, Ray and logs in one order, with no echo of a known cause."""
    lost = {f.object for f in of_ray if f.code in _FATAL and f.severity == "error"}
    known = lost | {f.object for f in of_ray if f.code in _CAUSES}
    explained = known | {f.object for f in of_ray if f.code != "job-quiet"}
    waiting = known | {f.object for f in of_ray if f.code in WAITS}
    echoes = {"log-unknown": known, "log-stuck": waiting, "job-quiet": explained}
    echoes |= dict.fromkeys(("log-error", "log-exception"), lost)
    # A job that failed is an error, whichever finding has its cause.
    failed = {f.object for f in of_ray if f.code == "log-unknown" and f.severity == "error"}
    kept = [
        replace(f, severity="error") if f.object in failed and f.code in _CAUSES else f
        for f in of_ray
        if f.object not in echoes.get(f.code, ())
    ]
    if all(f.code != "ray-not-read" for f in of_ray):  # the whole log was read, not just its end
        of_kubernetes = [f for f in of_kubernetes if f.code != "job-stuck"]
    if is_submission:
        needs_pods = any(f.code in _NEED_PODS for f in kept)
        # Other Pods' troubles are other jobs'.
        its_pods = {pod for f in kept if f.code in _LOSSES for pod in _POD.findall(f.message)}
        of_kubernetes = [
            f
            for f in of_kubernetes
            if f.code in _LIVE_CODES
            and (needs_pods or not its_pods.isdisjoint(_POD.findall(f"{f.object} {f.message}")))
        ]
    # `job-failed` quotes the cause that it finds in the log.
    told = {f.fix for f in of_kubernetes if f.code == "job-failed"}
    kept = [f for f in kept if not (f.code.startswith("log-") and f.fix in told)]
    if any(f.severity == "error" or f.code in BLOCKING for f in of_kubernetes):
        kept = [f for f in kept if (f.code, f.severity) != ("ray-not-read", "note")]

    def is_cause(finding: Finding) -> bool:
        is_live = finding.code in _LIVE_CODES
        return finding.code != "job-failed" and (is_live or finding.severity == "error")

    first = [f for f in of_kubernetes if is_cause(f)]
    kept.sort(key=lambda f: _LATE.index(f.code) if f.code in _LATE else -1)
    return by_severity([*first, *kept, *(f for f in of_kubernetes if not is_cause(f))])


def insights(state: State) -> list[Finding]:
    """Run the insight rules on a running cluster's metrics."""
    return by_severity(rule.finding(p) for rule in INSIGHT_RULES for p in rule.find(state))


def by_severity(findings: Iterable[Finding]) -> list[Finding]:
    """Sort errors first, then warnings, then notes, and otherwise keep the order."""
    return sorted(findings, key=lambda f: (SEVERITIES.index(f.severity), f.code in LISTED_LAST))


def _run(rules: Sequence[Rule[Subject]], subject: Subject) -> Iterator[Finding]:
    """Run rules in order. A field with an error gets no second finding, nor do those inside it."""
    broken: set[tuple[str, FieldPath]] = set()
    for rule in rules:
        for problem in rule.find(subject):
            finding, path = rule.finding(problem), problem.at.path
            if problem.at.text == MASK and isinstance(subject, Resource):
                continue  # a snapshot hid the value, so nothing is known of it
            around = ((finding.object, path[:end]) for end in range(1, len(path) + 1))
            if not (problem.covers or broken.isdisjoint(around)):
                continue
            if finding.severity == "error":
                broken.update((field.object, field.path) for field in (problem.at, *problem.covers))
            yield finding


def _design_findings(live: ResourceSnapshot, ignore: Collection[str]) -> list[Finding]:
    """Check the manifest that the user wrote, which for a child cluster is its owner's."""
    manifest = (live.owner or live.top).root
    return check_manifest(manifest, ignore=ignore, config_maps=live.resource.config_maps)


def _live_findings(live: ResourceSnapshot, ignore: Collection[str]) -> list[Finding]:
    """Run the live rules. `not-ready` stays only if no other finding says why."""
    found = list(_run(LIVE_RULES, live))
    others, reasons = (f for f in found if f.code != "not-ready"), {*BLOCKING, "init-stuck"}
    is_explained = any(f.severity == "error" or f.code in reasons for f in others)
    dropped = {*ignore, "not-ready"} if is_explained else ignore
    kept = [unless_tried(f, live.resource) for f in found if f.code not in dropped]
    if live.is_inferred or not any(finding.code in LIKELY_CAUSES for finding in kept):
        return kept
    design = _design_findings(live, ignore)
    return [_with_likely_cause(finding, design) for finding in kept]


def _with_likely_cause(finding: Finding, design: Sequence[Finding]) -> Finding:
    codes = LIKELY_CAUSES.get(finding.code, ())
    cause = next((f for f in design if f.code in codes and f.severity == "warning"), None)
    if cause is None:
        return finding
    message = f"{finding.message} A possible cause is {cause.field}: {cause.message}"
    return replace(finding, message=message, fix=f"{finding.fix} Also: {cause.fix}")
