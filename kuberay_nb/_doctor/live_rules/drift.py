"""Clusters that run, but not as the spec says or JAX needs: Pods, webhook and operator version."""

from __future__ import annotations

from kuberay_nb._core import labels
from kuberay_nb._core.findings import FieldPath
from kuberay_nb._doctor.field import Problems
from kuberay_nb._doctor.resource_snapshot import LivePod, ResourceSnapshot
from kuberay_nb._doctor.rule import rule
from kuberay_nb._spec.images import version_tuple

_FIRST_WITH_SHORT_SERVICE = (1, 4)
_OLD_SERVICE = "-headless-worker-svc"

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


@rule(
    "tpu-webhook-missing",
    "error",
    "Install KubeRay's TPU webhook or GKE's Ray add-on, then recreate the Pods.",
)
def tpu_webhook_missing(live: ResourceSnapshot) -> Problems:
    """The hosts of a slice were not told about each other, so JAX cannot start."""
    for pod, who, _ in live.per_group(_lacks_peers):
        yield pod.spec["containers", 0, "env"].problem(
            f"{who} got no TPU_WORKER_HOSTNAMES or host name: the TPU webhook did not run, so JAX "
            "cannot find the other hosts."
        )
    # A cluster from before the operator's upgrade keeps its old Service.
    made_by = (
        live.head.field["metadata", "annotations", labels.KUBERAY_VERSION].text if live.head else ""
    )
    if (version_tuple(made_by) or (0, 0)) >= _FIRST_WITH_SHORT_SERVICE:
        misled = live.per_group(lambda pod: pod.spec["subdomain"].text.endswith(_OLD_SERVICE))
        for pod, who, _ in misled:
            yield pod.spec["subdomain"].problem(
                f"{who} got TPU_WORKER_HOSTNAMES under a headless Service that KubeRay 1.4 "
                "renamed: the TPU webhook is too old, so JAX cannot find the other hosts.",
                "Upgrade the TPU webhook to 1.2.5 or later, then recreate the Pods.",
            )
    yield from _shared_worker_ids(live)


@rule("slice-split", "error", "Delete the slice's Pods, with the TPU webhook running.")
def slice_split(live: ResourceSnapshot) -> Problems:
    """The Pods of one slice are in different node pools."""
    for (group, index), pods in live.slices.items():
        nodes = (live.snapshot.nodes.get(pod.record.node or "") for pod in pods)
        pools = sorted({node.pool for node in nodes if node and node.pool})
        if len(pools) > 1:
            affinity = pods[0].spec["affinity"]
            yield affinity.problem(
                f"Slice {index} of group {group!r} is split over the node pools "
                f"{', '.join(pools)}. Only one pool's hosts are wired together."
            )


@rule("several-heads", "error", "Delete the extra head Pod.")
def several_heads(live: ResourceSnapshot) -> Problems:
    """A cluster has two head Pods, so the operator stops managing it."""
    heads = [pod for pod in live.pods if pod.record.is_head]
    if len(heads) > 1:
        yield heads[-1].field.problem(
            f"There are {len(heads)} head Pods, so the operator does nothing."
        )


@rule("group-removed", "warning", "Delete those Pods; the operator never will.")
def group_removed(live: ResourceSnapshot) -> Problems:
    """Pods of a group that was removed or renamed keep running, and billing."""
    orphans = live.per_group(lambda pod: pod.record.group and pod.group is None)
    for pod, who, _ in () if live.is_inferred else orphans:
        yield pod.field.problem(f"{who} outlived the group, which the spec no longer has.")


@rule("operator-too-old", "warning", "Upgrade KubeRay's operator, and its CRDs with it.")
def operator_too_old(live: ResourceSnapshot) -> Problems:
    """The operator is too old for a field, or to mark a multi-host cluster as ready."""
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


def _lacks_peers(pod: LivePod) -> bool:
    spec = pod.spec
    variables = (c["env"].named("TPU_WORKER_HOSTNAMES") for c in spec["containers"].items)
    return pod.is_slice_host and not (spec["subdomain"] or any(variables))


def _shared_worker_ids(live: ResourceSnapshot) -> Problems:
    """Find two hosts with one TPU_WORKER_ID and the same peers, which is a slice as JAX sees it."""
    seen: dict[tuple[str, str], LivePod] = {}
    for pod in live.pods:
        env = pod.spec["containers", 0, "env"]
        number, peers = env.named("TPU_WORKER_ID"), env.named("TPU_WORKER_HOSTNAMES")["value"].text
        is_own = pod.group is not None and pod.group.env("TPU_WORKER_ID")
        if is_own or not (pod.record.ready and "," in peers and number["value"].text.isdecimal()):
            continue
        if (twin := seen.setdefault((peers, number["value"].text), pod)) is not pod:
            yield number.problem(
                f"Pods {twin.record.name} and {pod.record.name} of one slice both got "
                f"TPU_WORKER_ID={number['value'].text}, so JAX waits for a host that never comes.",
                "Delete the slice's Pods. The TPU webhook did this before 1.2.1: upgrade it.",
            )
            return
