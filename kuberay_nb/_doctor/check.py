"""Running the design rules over one manifest."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

from kuberay_nb._core.errors import InvalidSpec
from kuberay_nb._core.findings import FieldPath, Finding
from kuberay_nb._core.manifest import plain_copy, put
from kuberay_nb._core.redaction import MASK
from kuberay_nb._doctor.design_rules import (
    accelerators,
    applications,
    cluster,
    fields,
    network,
    pods,
    ray_start,
    sizes,
    spilling,
    versions,
    volumes,
    workloads,
)
from kuberay_nb._doctor.resource import Resource
from kuberay_nb._doctor.rule import Rule, rules_in

Subject = TypeVar("Subject")

# What would be refused first comes first: by the API server, the operator, admission, then Ray.
DESIGN_RULES: tuple[Rule[Resource], ...] = rules_in(
    [
        fields,
        cluster,
        workloads,
        pods,
        sizes,
        accelerators,
        volumes,
        ray_start,
        versions,
        network,
        applications,
        spilling,
    ]
)
_MOST_SECOND_LOOKS = 10
_RANK = {"error": 0, "warning": 1, "note": 2}
# True of many working clusters, so seldom what the user came to find out.
_HABITS = ("floating-image-tag", "job-keeps-cluster", "no-memory-limit", "ray-version-field")


def check_manifest(manifest: Mapping[str, Any], *, ignore: Collection[str] = ()) -> list[Finding]:
    resource = Resource(manifest)
    return by_severity(run_rules(DESIGN_RULES, resource, ignore={*ignore, *resource.silenced}))


def run_rules(
    rules: Sequence[Rule[Subject]], subject: Subject, *, ignore: Collection[str]
) -> list[Finding]:
    findings = [each for each in _first_by_field(rules, subject) if each.code not in ignore]
    # Unlike a cluster, a design can be fixed on trial and looked at again.
    return _without_symptoms(findings, subject) if isinstance(subject, Resource) else findings


def apply_fix(manifest: Mapping[str, Any], finding: Finding) -> dict[str, Any]:
    """A copy with all of a finding's edits, or with none if a wrong type is in their way."""
    edited: dict[str, Any] = plain_copy(manifest)
    try:
        for edit in finding._edits:
            put(edited, edit.path, plain_copy(edit.value))
    except InvalidSpec:
        edited = plain_copy(manifest)
    return edited


def by_severity(findings: Iterable[Finding]) -> list[Finding]:
    return sorted(findings, key=lambda each: (_RANK[each.severity], each.code in _HABITS))


def _first_by_field(rules: Sequence[Rule[Subject]], subject: Subject) -> Iterator[Finding]:
    """A field with an error gets no second finding, nor do the fields inside it."""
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
                broken.update((each.object, each.path) for each in (problem.at, *problem.covers))
            yield finding


def _without_symptoms(findings: list[Finding], resource: Resource) -> list[Finding]:
    """A finding that goes away once an earlier error is fixed is only that error's symptom."""
    kept: list[Finding] = []
    rest, looks = by_severity(findings), 0
    while rest:
        kept.append(cause := rest.pop(0))
        if rest and cause.severity == "error" and cause.fixable and looks < _MOST_SECOND_LOOKS:
            looks += 1
            after = _first_by_field(DESIGN_RULES, Resource(apply_fix(resource.top.root, cause)))
            left = {(finding.code, finding.field) for finding in after}
            rest = [finding for finding in rest if (finding.code, finding.field) in left]
    return kept
