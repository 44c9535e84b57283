"""A RayCluster as KubeRay reads it: its groups, the names derived from it, and its validation."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import Any

from kuberay_nb._core import labels
from kuberay_nb._core.arguments import is_label
from kuberay_nb._core.manifest import CONTAINER, POD, dig, dig_items, dig_mapping, named
from kuberay_nb._sandbox import releases
from kuberay_nb._sandbox.api import Object
from kuberay_nb._spec.images import version_tuple

KUBERAY_VERSION = f"v{releases.KUBERAY_VERSION}"
MAX_PREFIX = 50

_V2_SWITCH = "RAY_enable_autoscaler_v2"
_RESOURCE_PARAMS = {"num-cpus", "num-gpus", "memory", "resources"}
_OLD_REDIS_SETTINGS = {
    labels.FT_ENABLED,
    labels.STORAGE_NAMESPACE,
    "redis-password",
    "REDIS_PASSWORD",
    "RAY_REDIS_ADDRESS",
}
_GATES = {
    "networkPolicy": "RayClusterNetworkPolicy",
    "tlsOptions": "RayClusterMTLS",
    "historyServerOptions": "RayClusterHistoryServer",
}


class GroupSpec:
    """`headGroupSpec`, or one of `workerGroupSpecs`."""

    def __init__(self, spec: Object) -> None:
        self.spec = spec
        self.is_head = "groupName" not in spec
        self.name: str = spec.get("groupName", labels.HEAD_GROUP)
        self.node_type = "head" if self.is_head else "worker"
        self.hosts: int = spec.get("numOfHosts", 1)
        self.params: dict[str, str] = spec.get("rayStartParams") or {}
        self.pod_spec: Object = dig(spec, *POD, default={})
        self.container: Object = dig(spec, *CONTAINER, default={})
        """The one that runs Ray."""

    def env(self, name: str) -> Mapping[str, Any]:
        """The Ray container's first entry for a variable, which is the one that KubeRay reads."""
        return next((var for var in dig_items(self.container, "env") if var["name"] == name), {})


class RayCluster:
    """A RayCluster as the API server returns it, with its defaults filled in."""

    def __init__(self, manifest: Object) -> None:
        metadata = manifest["metadata"]
        self.manifest = manifest
        self.name: str = metadata.get("name", "")
        self.namespace: str = metadata.get("namespace", "")
        self.annotations: Mapping[str, str] = dig_mapping(metadata, "annotations")
        self.origin: str = dig(metadata, "labels", labels.RAY_ORIGIN_KIND) or "RayCluster"
        """The kind of resource that the user created."""
        self.spec: Object = manifest.get("spec") or {}
        self.autoscaled = bool(self.spec.get("enableInTreeAutoscaling"))
        self.head = GroupSpec(self.spec.get("headGroupSpec", {}))
        self.workers = [GroupSpec(spec) for spec in self.spec.get("workerGroupSpecs", [])]
        self.groups = [self.head, *self.workers]
        custom = dig(self.head.spec, "headService", "metadata", "name")
        self.head_service: str = custom or f"{self.name}-head-svc"
        self.head_host = f"{self.head_service}.{self.namespace}.svc.cluster.local"
        self.gcs_port = self.head.params.get("port", "6379")

    @property
    def is_fault_tolerant(self) -> bool:
        by_annotation = self.annotations.get(labels.FT_ENABLED, "").lower() == "true"
        return by_annotation or "gcsFaultToleranceOptions" in self.spec

    @property
    def never_restarts(self) -> bool:
        """Whether Pods must not restart, which autoscaler v2 could not follow before Ray 2.56."""
        is_v2 = dig(self.spec, "autoscalerOptions", "version") == "v2"
        return self.autoscaled and is_v2 and not self.ray_is_at_least(2, 56)

    def ray_is_at_least(self, major: int, minor: int) -> bool:
        """Compare `rayVersion`. False also when it is missing or unreadable."""
        return (version_tuple(self.spec.get("rayVersion")) or ()) >= (major, minor)

    def identity_labels(self, node_type: str) -> dict[str, str]:
        return {
            labels.RAY_CLUSTER: self.name,
            labels.RAY_NODE_TYPE: node_type,
            "ray.io/identifier": f"{self.name}-{node_type}",
            labels.APP_NAME: "kuberay",
            labels.APP_CREATED_BY: "kuberay-operator",
        }

    def owned(self, **metadata: Any) -> Object:
        """Metadata for an object that the garbage collector deletes with this cluster."""
        return {
            "labels": {labels.RAY_CLUSTER: self.name},
            **metadata,
            "namespace": self.namespace,
            "ownerReferences": [owner_reference("RayCluster", self.manifest)],
        }


def owner_reference(kind: str, owner: Object) -> Object:
    """Name a Ray resource as the controller of an object that it owns."""
    identity = {key: owner["metadata"][key] for key in ("name", "uid")}
    flags = {"controller": True, "blockOwnerDeletion": True}
    return {"apiVersion": "ray.io/v1", "kind": kind, **identity, **flags}


def shorten(name: str) -> str:
    """Cut a name as KubeRay does: keep its end, and make it start with a letter."""
    return re.sub("^[^a-zA-Z]", "r", name[-MAX_PREFIX:])


def spec_faults(cluster: RayCluster) -> Iterator[str]:
    """List what KubeRay refuses in a spec, although the API server has accepted it."""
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


def _group_faults(group: GroupSpec) -> Iterator[str]:
    if not group.pod_spec.get("containers"):
        yield f"{group.node_type}GroupSpec should have at least one container"
    if group.spec.get("resources") and group.params.keys() & _RESOURCE_PARAMS:
        yield f"group {group.name} sets resources both in rayStartParams and in its resources field"
    if "labels" in group.params:
        yield f"group {group.name} sets rayStartParams['labels']; use its labels field"
    for key, value in group.spec.get("labels", {}).items():
        if not is_label(key, value):
            yield f"group {group.name} has the invalid label {key}={value}"


def _worker_faults(cluster: RayCluster, group: GroupSpec) -> Iterator[str]:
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
    return cluster.head.env(_V2_SWITCH).get("value", "").lower() in ("1", "true")


def _uses_v2(cluster: RayCluster) -> bool:
    return dig(cluster.spec, "autoscalerOptions", "version") == "v2" or _switches_v2_on(cluster)


def _autoscaler_faults(cluster: RayCluster) -> Iterator[str]:
    options = cluster.spec.get("autoscalerOptions", {})
    if _switches_v2_on(cluster) and not cluster.autoscaled:
        yield f"{_V2_SWITCH} is set, but enableInTreeAutoscaling is not"
    if options.get("idleTimeoutSeconds", 0) < 0:
        yield "autoscalerOptions.idleTimeoutSeconds is negative"
    if not cluster.autoscaled:
        return
    if "version" in options and cluster.head.env(_V2_SWITCH):
        yield f"both autoscalerOptions.version and {_V2_SWITCH} are set; use only the first"
    if named(options, "env", name="KUBERAY_GEN_AUTOSCALER_START_CMD"):
        yield "KUBERAY_GEN_AUTOSCALER_START_CMD is the operator's to set"
    for group in cluster.groups:
        restarts = group.pod_spec.get("restartPolicy", "Never") != "Never"
        if restarts and cluster.never_restarts:
            yield f"restartPolicy of group {group.name} should be Never or unset with autoscaler v2"


def _fault_tolerance_faults(cluster: RayCluster) -> Iterator[str]:
    head = cluster.head
    used = {*cluster.annotations, *head.params}
    used.update(entry["name"] for entry in head.container.get("env", []))
    if "gcsFaultToleranceOptions" in cluster.spec:
        for setting in sorted(used & _OLD_REDIS_SETTINGS):
            yield f"{setting} cannot be set together with gcsFaultToleranceOptions"
        options = cluster.spec["gcsFaultToleranceOptions"]
        if options.get("backend") == "rocksdb":
            yield "backend rocksdb needs the feature gate GCSFaultToleranceEmbeddedStorage"
        if not options.get("redisAddress"):
            yield "gcsFaultToleranceOptions needs a redisAddress"
    if "RAY_REDIS_ADDRESS" in used and not cluster.is_fault_tolerant:
        yield "RAY_REDIS_ADDRESS is set, but GCS fault tolerance is off"
    if used & {"redis-username", "REDIS_USERNAME"}:
        yield "the Redis user name belongs in gcsFaultToleranceOptions.redisUsername"


def _auth_faults(cluster: RayCluster) -> Iterator[str]:
    options = cluster.spec.get("authOptions", {})
    is_token = options.get("mode") == "token"
    if is_token and not cluster.ray_is_at_least(2, 52):
        yield "authOptions.mode is 'token', which needs rayVersion 2.52.0 or later"
    if options.get("enableK8sTokenAuth") and (
        not is_token or "secretName" in options or not cluster.ray_is_at_least(2, 55)
    ):
        yield "enableK8sTokenAuth needs mode 'token', no secretName, and rayVersion 2.55.0 or later"
