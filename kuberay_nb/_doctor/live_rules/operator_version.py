"""What the release of the operator cannot do."""

from __future__ import annotations

from collections.abc import Iterator

from kuberay_nb._core.findings import FieldPath
from kuberay_nb._doctor.field import Problem
from kuberay_nb._doctor.resource_snapshot import ResourceSnapshot
from kuberay_nb._doctor.rule import rule

_CLUSTER_FIELDS: dict[FieldPath, tuple[int, int]] = {
    ("gcsFaultToleranceOptions",): (1, 3),
    ("autoscalerOptions", "version"): (1, 4),
    ("authOptions",): (1, 5),
    ("upgradeStrategy",): (1, 6),
    ("networkPolicy",): (1, 7),
    ("tlsOptions",): (1, 7),
}
_GROUP_FIELDS = {"labels": (1, 5), "resources": (1, 5)}
_MISCOUNTS_HOSTS = (1, 3)


@rule("operator-too-old", "warning", "Upgrade KubeRay's operator, and its CRDs with it.")
def operator_too_old(live: ResourceSnapshot) -> Iterator[Problem]:
    """The operator ignores a newer field, or never calls a multi-host cluster ready."""
    version, resource = live.operator and live.operator.version, live.resource
    if not version or live.is_over:
        return
    slices = [group for group in resource.workers if group.hosts > 1 and group.replicas]
    if slices and version == _MISCOUNTS_HOSTS and not live.is_suspended:
        is_job = resource.kind == "RayJob"
        hosts = slices[0].spec["numOfHosts"]
        yield hosts.problem(
            "KubeRay 1.3 leaves numOfHosts out of the Pods that it expects, so the cluster never "
            f"becomes ready{' and the job stays Initializing' if is_job else ''}.",
            "Upgrade the operator to 1.4 or later.",
            severity="error" if is_job else None,
        )
    used = [(resource.cluster[path], since) for path, since in _CLUSTER_FIELDS.items()]
    used += [(g.spec[key], since) for g in resource.groups for key, since in _GROUP_FIELDS.items()]
    for field, since in used:
        if field.value and version < since:
            yield field.problem(
                f"{field.key} needs KubeRay {since[0]}.{since[1]}. The operator is "
                f"{version[0]}.{version[1]}, and silently ignores it."
            )
