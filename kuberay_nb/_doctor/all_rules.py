"""Every rule, in the order in which they run, and how rules relate to each other.

To add a rule, write a function in one of the modules below. Its docstring is the manual's text:

    @rule("several-heads", "error", "Delete the extra head Pod.")
    def several_heads(live: ResourceSnapshot) -> Problems:
        '''A cluster has two head Pods, so the operator stops managing it.'''
        for pod in [pod for pod in live.pods if pod.record.is_head][1:]:
            yield pod.field.problem("This is a second head Pod.")

Widgets show a fix too, less any sentence that starts "In Python,", so name calls only there.
A module's rules run as they are written, so put a cause above its symptoms. List a new module
here. Then add a scenario in tests/doctor, add the code to tests/doctor/rule_order.txt and
tests/public_surface.txt, and run `make docs`.
"""

from __future__ import annotations

from typing import Any

from kuberay_nb._core.records import State
from kuberay_nb._doctor import insight_rules, preflight_rules
from kuberay_nb._doctor.design_rules import (
    accelerators,
    applications,
    cluster,
    disks,
    fields,
    network,
    pods,
    ray_start,
    sizes,
    spilling,
    versions,
    workloads,
)
from kuberay_nb._doctor.live_rules import (
    containers,
    creation,
    drift,
    edits,
    evictions,
    fallback,
    nodes,
    operator,
    queues,
    startup,
    volumes,
    workload_status,
)
from kuberay_nb._doctor.preflight_context import PreflightContext
from kuberay_nb._doctor.ray_rules import demands, hangs, losses
from kuberay_nb._doctor.ray_rules.subject import RaySnapshot
from kuberay_nb._doctor.resource import Resource
from kuberay_nb._doctor.resource_snapshot import ResourceSnapshot
from kuberay_nb._doctor.rule import Rule, rules_in

# A manifest alone, by who would refuse it first: the API server, the operator, admission, Ray.
DESIGN_RULES: tuple[Rule[Resource], ...] = rules_in(
    fields,
    cluster,
    workloads,
    pods,
    sizes,
    accelerators,
    disks,
    ray_start,
    versions,
    network,
    applications,
    spilling,
)
# A manifest and the cluster that it would be launched on, in the order of a launch.
PREFLIGHT_RULES: tuple[Rule[PreflightContext], ...] = rules_in(preflight_rules)
# A snapshot, in the order of a cluster's life, since a fault at one step causes those at the next.
LIVE_RULES: tuple[Rule[ResourceSnapshot], ...] = rules_in(
    operator,
    queues,
    creation,
    evictions,
    edits,
    volumes,
    nodes,
    startup,
    containers,
    drift,
    workload_status,
    fallback,
)
# What Ray itself says. The findings of logs come before those of silence.
RAY_RULES: tuple[Rule[RaySnapshot], ...] = rules_in(losses, demands, hangs)
# The metrics of a running cluster.
INSIGHT_RULES: tuple[Rule[State], ...] = rules_in(insight_rules)

# By code. A preflight rule shares the code of a rule that finds the same fault at another time.
RULES: dict[str, Rule[Any]] = {
    rule.code: rule
    for rules in (DESIGN_RULES, LIVE_RULES, PREFLIGHT_RULES, RAY_RULES, INSIGHT_RULES)
    for rule in rules
}

# These explain why a resource is not ready, even as a warning or a note.
BLOCKING = frozenset(rule.code for rule in rules_in(queues, volumes, nodes, startup))
# These end a wait at once, since waiting cannot fix them.
PERMANENT = frozenset({"operator-rejected", "disk-attach-refused", "invalid-image-name"})
# These are true of many working clusters, so they come last within their severity.
LISTED_LAST = {"floating-image-tag", "job-keeps-cluster", "no-memory-limit", "ray-version-field"}
# These are dropped for a resource that runs, since its API server knows the schema best.
SCHEMA_GUESSES = {"misplaced-field", "misspelt-field", "unknown-field"}
# For a live finding, the design warnings that it names as its possible cause.
LIKELY_CAUSES = {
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
