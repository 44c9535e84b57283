"""Running every rule over a snapshot."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Sequence
from typing import Any

from kuberay_nb._core.findings import Finding
from kuberay_nb._doctor.check import DESIGN_RULES, by_severity, run_rules
from kuberay_nb._doctor.insights import INSIGHT_RULES
from kuberay_nb._doctor.live_rules import (
    containers,
    creation,
    drift,
    edits,
    evictions,
    fallback,
    nodes,
    operator,
    operator_version,
    queues,
    readiness,
    startup,
    volumes,
    workload_status,
)
from kuberay_nb._doctor.preflight_rules import PREFLIGHT_RULES
from kuberay_nb._doctor.resource import CLUSTER_PATHS, Resource
from kuberay_nb._doctor.resource_snapshot import ResourceSnapshot, clusters_from_pods
from kuberay_nb._doctor.rule import Rule, rules_in
from kuberay_nb._doctor.snapshot import Snapshot

# In the order of a cluster's life, since a fault at one step causes those at the next.
LIVE_RULES: tuple[Rule[ResourceSnapshot], ...] = rules_in(
    [
        operator,
        queues,
        creation,
        evictions,
        edits,
        volumes,
        nodes,
        startup,
        containers,
        readiness,
        drift,
        operator_version,
        workload_status,
        fallback,
    ]
)
# Preflight shares a code with another rule where it foresees the same fault.
_ALL: tuple[Rule[Any], ...] = (*DESIGN_RULES, *LIVE_RULES, *PREFLIGHT_RULES, *INSIGHT_RULES)
RULES = {rule.code: rule for rule in _ALL}
# No amount of waiting fixes these.
PERMANENT = frozenset({"operator-rejected", "disk-attach-refused", "invalid-image-name"})
# Reasons to wait, even where they are not errors.
BLOCKING = frozenset(each.code for each in rules_in([queues, volumes, nodes, startup]))
# A server that runs the resource knows its fields better than we do.
_SETTLED_BY_THE_SERVER = {"misplaced-field", "misspelt-field", "unknown-field"}
# A warning about the design, once what it warns of has happened, is the likely cause.
_LIKELY_CAUSES = {
    "head-unreachable": ("no-cluster-dns", "tls-incomplete"),
    "evicted": ("spill-outside-volume", "spill-directory-ignored", "spill-evicts"),
    "oom-killed": ("spill-in-memory", "no-memory-limit"),
    "crash-loop": (
        *("ray-never-starts", "spill-needs-fsgroup", "tls-incomplete"),
        *("undefined-variable", "unknown-start-param"),
    ),
    "job-failed": ("entrypoint-split", "setting-ignored"),
    "serve-unhealthy": (
        *("no-group-has-gpus", "no-pod-is-enough"),
        *("cluster-too-small", "setting-ignored"),
    ),
}
_STEP = {code: step for step, code in enumerate(RULES)}


def diagnose(snapshot: Snapshot, *, ignore: Collection[str] = ()) -> list[Finding]:
    """For every Ray resource in it. One that no server has stored gets the design rules alone."""
    findings: list[Finding] = []
    for top in (each for kind in CLUSTER_PATHS for each in snapshot.of(kind)):
        live = ResourceSnapshot(snapshot, top)
        silenced = {*ignore, *live.resource.silenced}
        if live.owner is None:
            settled = _SETTLED_BY_THE_SERVER if live.uid and snapshot.knows("Pod") else ()
            findings += run_rules(DESIGN_RULES, live.resource, ignore={*silenced, *settled})
        else:
            silenced |= Resource(live.owner.root).silenced
        if live.uid or top["metadata", "creationTimestamp"] or top["status"].entries:
            findings += _live_findings(live, silenced)
    for live in clusters_from_pods(snapshot):
        # A finding must point at something that the file has.
        findings += (f for f in _live_findings(live, ignore) if f._source is not live.top.root)
    # Resources that share an operator would each report its fault.
    unique = {(id(finding._source), finding): finding for finding in findings}
    return by_severity(sorted(unique.values(), key=lambda finding: _STEP[finding.code]))


def _live_findings(live: ResourceSnapshot, silenced: Collection[str]) -> list[Finding]:
    found = list(run_rules(LIVE_RULES, live, ignore=()))
    not_ready = fallback.not_ready.code
    causes = (each for each in found if each.code != not_ready)
    reasons = {*BLOCKING, readiness.init_stuck.code}
    explained = any(each.severity == "error" or each.code in reasons for each in causes)
    dropped = {*silenced, not_ready} if explained else silenced
    kept = [each for each in found if each.code not in dropped]
    if not any(each.code in _LIKELY_CAUSES for each in kept) or live.is_stand_in:
        return kept
    resource = Resource(live.owner.root) if live.owner else live.resource
    warned = run_rules(DESIGN_RULES, resource, ignore=silenced)
    return [_with_likely_cause(each, warned) for each in kept]


def _with_likely_cause(finding: Finding, warned: Sequence[Finding]) -> Finding:
    codes = _LIKELY_CAUSES.get(finding.code, ())
    causes = (each for each in warned if each.code in codes and each.severity == "warning")
    if (cause := next(causes, None)) is None:
        return finding
    message = f"{finding.message} A possible cause is {cause.field}: {cause.message}"
    return dataclasses.replace(finding, message=message, fix=f"{finding.fix} Also: {cause.fix}")
