"""When the manifest already does what a fix says, say why that is not enough."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import replace

from kuberay_nb._core import labels
from kuberay_nb._core.findings import Finding
from kuberay_nb._core.manifest import dig_mapping
from kuberay_nb._doctor.design_rules.spilling import spills_to_a_disk
from kuberay_nb._doctor.field import Field
from kuberay_nb._doctor.resource import RayGroup, Resource

# The words of a fix; whether a group follows it already; and what to say then.
_TRIED: list[tuple[str, Callable[[RayGroup], object], str]] = [
    (
        "add an imagePullSecret",
        lambda group: group.pod["imagePullSecrets"].items,
        "The Pod has imagePullSecrets: check that they exist in this namespace, have not expired "
        "and are for this registry's host, and check the image's name.",
    ),
    (
        "set securityContext.fsGroup",
        lambda group: group.pod["securityContext", "fsGroup"],
        "The Pod has an fsGroup, which does not reach the image's own folders, hostPath, NFS or "
        "buckets: write elsewhere, or give Ray's user that path in the image or an init container.",
    ),
    (
        "runAsUser to a number",
        lambda group: group.container["securityContext", "runAsUser"].integer,
        "Ray's container has a runAsUser, which the others do not share: set it in the Pod's "
        "securityContext.",
    ),
    (
        "Give every container those requests",
        lambda group: group.container["resources", "limits"].entries,
        "Give those requests and limits to every container that it names. The operator adds "
        "wait-gcs-ready with only CPU and memory; a LimitRange's defaults can give it the rest.",
    ),
    (
        "Give the group a spill volume",
        spills_to_a_disk,
        "The group spills to a disk of its own, so something else filled the node's: move caches "
        "such as HF_HOME to that disk, or request more ephemeral-storage.",
    ),
    (
        "use on-demand nodes and a higher priority",
        lambda group: group.pod["priorityClassName"] and not group.selector[labels.SPOT],
        "Checkpoint often. The Pods have a priority class: see what outranks it, and whether a "
        "toleration lets them onto Spot nodes.",
    ),
]


def unless_tried(finding: Finding, resource: Resource, envs: Sequence[object] = ()) -> Finding:
    """Replace a fix that tells the user to do what they have done, here or in a job's `envs`."""
    if fix := _listed_module(finding, resource, envs):
        return replace(finding, fix=fix)
    name = Field.of(finding._source or {})["metadata", "labels", labels.RAY_GROUP].text
    text = f"{finding.object} {finding.message}"
    groups = [g for g in resource.groups if g.name == name or f"-{g.name}-worker-" in text]
    groups = groups or resource.groups
    for words, is_tried, fix in _TRIED:
        if words in finding.fix and groups and all(map(is_tried, groups)):
            return replace(finding, fix=fix)
    return finding


def _listed_module(finding: Finding, resource: Resource, given: Sequence[object]) -> str | None:
    missing = re.search(r"No module named '(\w+)'", finding.message)
    if not (missing and re.search(r"(?i)\badd\b.*\bpip\b", finding.fix)):
        return None
    envs = [*(env for _, env in resource.runtime_envs), *map(Field.of, map(dig_mapping, given))]
    lists = [env[tool, "packages"] or env[tool] for env in envs for tool in ("pip", "uv")]
    package = re.compile(rf"{missing[1].replace('_', '[-_]')}(?![\w-])", re.IGNORECASE)
    if not any(package.match(line.text) for packages in lists for line in packages.items):
        return None
    return (
        f"A runtime env lists {missing[1]} already, so what imports it runs outside that env: "
        "Ray's own setup, another Python, another application, or a task with a pip list of its "
        f"own. Install {missing[1]} in the image."
    )
