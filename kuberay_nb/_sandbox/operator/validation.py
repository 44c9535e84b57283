"""What KubeRay refuses to act on, although the API server has accepted it."""

from __future__ import annotations

import re
from collections.abc import Iterator

from kuberay_nb._core.arguments import is_label
from kuberay_nb._sandbox.api import annotations_of, env_value, find_env
from kuberay_nb._sandbox.operator.pods import is_fault_tolerant
from kuberay_nb._sandbox.operator.raycluster import Group, RayCluster

_MAX_NAME = 53
_V2_SWITCH = "RAY_enable_autoscaler_v2"
_RESOURCE_PARAMS = {"num-cpus", "num-gpus", "memory", "resources"}
_OLD_REDIS_SETTINGS = {
    "ray.io/ft-enabled",
    "ray.io/external-storage-namespace",
    "redis-password",
    "REDIS_PASSWORD",
    "RAY_REDIS_ADDRESS",
}
_GATES = {
    "networkPolicy": "RayClusterNetworkPolicy",
    "tlsOptions": "RayClusterMTLS",
    "historyServerOptions": "RayClusterHistoryServer",
}


def first_fault(cluster: RayCluster) -> tuple[str, str] | None:
    """The reason and message of the Warning event, if the cluster is invalid."""
    for part, faults in (("metadata", _name_faults), ("spec", spec_faults)):
        if fault := next(faults(cluster), None):
            where = f"{cluster.namespace}/{cluster.name}"
            message = f"The RayCluster {part} is invalid {where}: {fault}"
            return f"InvalidRayCluster{part.title()}", message
    return None


def _name_faults(cluster: RayCluster) -> Iterator[str]:
    if len(cluster.name) > _MAX_NAME:
        yield f"RayCluster name should be no more than {_MAX_NAME} characters"
    if not re.fullmatch("[a-z]([-a-z0-9]*[a-z0-9])?", cluster.name):
        yield "RayCluster name should be a valid DNS1035 label"


def spec_faults(cluster: RayCluster) -> Iterator[str]:
    for group in cluster.groups:
        yield from _group_faults(group)
    yield from _autoscaler_faults(cluster)
    for group in cluster.workers:
        yield from _worker_faults(cluster, group)
    yield from _fault_tolerance_faults(cluster)
    yield from _auth_faults(cluster)
    for field, gate in _GATES.items():
        if field in cluster.spec:
            yield f"{field} needs the feature gate {gate}"


def _group_faults(group: Group) -> Iterator[str]:
    if not group.pod_spec.get("containers"):
        yield f"{group.node_type}GroupSpec should have at least one container"
    if group.spec.get("resources") and group.params.keys() & _RESOURCE_PARAMS:
        yield f"group {group.name} sets resources both in rayStartParams and in its resources field"
    if "labels" in group.params:
        yield f"group {group.name} sets rayStartParams['labels']; use its labels field"
    for key, value in group.spec.get("labels", {}).items():
        if not is_label(key, value):
            yield f"group {group.name} has the invalid label {key}={value}"


def _worker_faults(cluster: RayCluster, group: Group) -> Iterator[str]:
    who = f"worker group {group.name}"
    least, most = group.spec["minReplicas"], group.spec["maxReplicas"]
    if least < 0 or most < 0:
        yield f"{who} has negative minReplicas or maxReplicas"
    if least > most:
        yield f"{who} has minReplicas {least} greater than maxReplicas {most}"
    if group.spec.get("suspend") and cluster.autoscaled:
        yield f"{who} cannot be suspended with the autoscaler enabled"
    if group.spec.get("idleTimeoutSeconds", 0) < 0:
        yield f"{who} has a negative idleTimeoutSeconds"
    if "idleTimeoutSeconds" in group.spec and not _uses_v2(cluster):
        yield f"{who} sets idleTimeoutSeconds, which needs autoscaler v2"
    if group.spec.get("priority") and not (_uses_v2(cluster) and cluster.ray_is_at_least(2, 56)):
        yield f"{who} sets priority, which needs autoscaler v2 and Ray 2.56.0 or later"


def _switches_v2_on(cluster: RayCluster) -> bool:
    return env_value(cluster.head.container, _V2_SWITCH).lower() in ("1", "true")


def _uses_v2(cluster: RayCluster) -> bool:
    return cluster.option("autoscalerOptions", "version") == "v2" or _switches_v2_on(cluster)


def _autoscaler_faults(cluster: RayCluster) -> Iterator[str]:
    options = cluster.spec.get("autoscalerOptions", {})
    if _switches_v2_on(cluster) and not cluster.autoscaled:
        yield f"{_V2_SWITCH} is set, but enableInTreeAutoscaling is not"
    if options.get("idleTimeoutSeconds", 0) < 0:
        yield "autoscalerOptions.idleTimeoutSeconds is negative"
    if not cluster.autoscaled:
        return
    if "version" in options and find_env(cluster.head.container, _V2_SWITCH):
        yield f"both autoscalerOptions.version and {_V2_SWITCH} are set; use only the first"
    if find_env(options, "KUBERAY_GEN_AUTOSCALER_START_CMD"):
        yield "KUBERAY_GEN_AUTOSCALER_START_CMD is the operator's to set"
    for group in cluster.groups:
        restarts = group.pod_spec.get("restartPolicy", "Never") != "Never"
        if restarts and options.get("version") == "v2":
            yield f"restartPolicy of group {group.name} should be Never or unset with autoscaler v2"


def _fault_tolerance_faults(cluster: RayCluster) -> Iterator[str]:
    head = cluster.head
    used = {*annotations_of(cluster.manifest), *head.params}
    used.update(entry["name"] for entry in head.container.get("env", []))
    if "gcsFaultToleranceOptions" in cluster.spec:
        for setting in sorted(used & _OLD_REDIS_SETTINGS):
            yield f"{setting} cannot be set together with gcsFaultToleranceOptions"
    if "RAY_REDIS_ADDRESS" in used and not is_fault_tolerant(cluster):
        yield "RAY_REDIS_ADDRESS is set, but GCS fault tolerance is off"
    if used & {"redis-username", "REDIS_USERNAME"}:
        yield "the Redis user name belongs in gcsFaultToleranceOptions.redisUsername"
    if cluster.option("gcsFaultToleranceOptions", "backend") == "rocksdb":
        yield "backend rocksdb needs the feature gate GCSFaultToleranceEmbeddedStorage"


def _auth_faults(cluster: RayCluster) -> Iterator[str]:
    options = cluster.spec.get("authOptions", {})
    is_token = options.get("mode") == "token"
    if is_token and not cluster.ray_is_at_least(2, 52):
        yield "authOptions.mode is 'token', which needs rayVersion 2.52.0 or later"
    if options.get("enableK8sTokenAuth") and (
        not is_token or "secretName" in options or not cluster.ray_is_at_least(2, 55)
    ):
        yield "enableK8sTokenAuth needs mode 'token', no secretName, and rayVersion 2.55.0 or later"
