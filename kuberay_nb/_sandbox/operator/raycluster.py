"""A RayCluster as the API server returns it, and the names that KubeRay derives from it."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Any

from kuberay_nb._core import labels
from kuberay_nb._sandbox.api import Object

KUBERAY_VERSION = "v1.7.0"
MAX_PREFIX = 50


@dataclass(frozen=True)
class Group:
    """`headGroupSpec`, or one of `workerGroupSpecs`."""

    spec: Object

    @property
    def is_head(self) -> bool:
        return "groupName" not in self.spec

    @property
    def name(self) -> str:
        return str(self.spec.get("groupName", labels.HEAD_GROUP))

    @property
    def node_type(self) -> str:
        return "head" if self.is_head else "worker"

    @property
    def pod_spec(self) -> Object:
        return self.spec["template"].get("spec") or {}

    @property
    def container(self) -> Object:
        """The one that runs Ray."""
        first: Object = self.pod_spec["containers"][0]
        return first

    @property
    def params(self) -> dict[str, str]:
        return self.spec.get("rayStartParams") or {}

    @property
    def hosts(self) -> int:
        return int(self.spec.get("numOfHosts", 1))

    @property
    def wanted_replicas(self) -> int:
        if self.spec.get("suspend"):
            return 0
        clamped = max(
            self.spec["minReplicas"], min(self.spec["replicas"], self.spec["maxReplicas"])
        )
        return int(clamped)


@dataclass(frozen=True)
class RayCluster:
    manifest: Object

    @property
    def name(self) -> str:
        return str(self.manifest["metadata"]["name"])

    @property
    def namespace(self) -> str:
        return str(self.manifest["metadata"]["namespace"])

    @property
    def uid(self) -> str:
        return str(self.manifest["metadata"]["uid"])

    @property
    def spec(self) -> Object:
        return self.manifest.get("spec") or {}

    @property
    def head(self) -> Group:
        return Group(self.spec.get("headGroupSpec", {"template": {}}))

    @property
    def workers(self) -> list[Group]:
        return [Group(spec) for spec in self.spec.get("workerGroupSpecs", [])]

    @property
    def groups(self) -> list[Group]:
        return [self.head, *self.workers]

    @property
    def autoscaled(self) -> bool:
        return bool(self.spec.get("enableInTreeAutoscaling"))

    @property
    def head_service(self) -> str:
        custom = self.head.spec.get("headService", {}).get("metadata", {}).get("name")
        return custom or f"{self.name}-head-svc"

    @property
    def head_host(self) -> str:
        return f"{self.head_service}.{self.namespace}.svc.cluster.local"

    @property
    def gcs_port(self) -> str:
        return self.head.params.get("port", "6379")

    @property
    def reference(self) -> Object:
        return {"apiVersion": "ray.io/v1", "kind": "RayCluster", "name": self.name, "uid": self.uid}

    def option(self, section: str, name: str) -> Any:
        return self.spec.get(section, {}).get(name)

    def ray_is_at_least(self, major: int, minor: int) -> bool:
        """False also when `rayVersion` is missing or unreadable."""
        match = re.match(r"v?(\d+)\.(\d+)", self.spec.get("rayVersion", ""))
        return match is not None and (int(match[1]), int(match[2])) >= (major, minor)

    def identity_labels(self, node_type: str) -> dict[str, str]:
        return {
            labels.RAY_CLUSTER: self.name,
            labels.RAY_NODE_TYPE: node_type,
            "ray.io/identifier": f"{self.name}-{node_type}",
            "app.kubernetes.io/name": "kuberay",
            "app.kubernetes.io/created-by": "kuberay-operator",
        }

    def owned(self, **metadata: Any) -> Object:
        """Metadata for an object that the garbage collector deletes with this cluster."""
        owner = {**self.reference, "controller": True, "blockOwnerDeletion": True}
        return {
            "labels": {labels.RAY_CLUSTER: self.name},
            **metadata,
            "namespace": self.namespace,
            "ownerReferences": [owner],
        }


def shorten(name: str) -> str:
    """KubeRay's way: keep the end, and make it start with a letter."""
    return re.sub("^[^a-zA-Z]", "r", name[-MAX_PREFIX:])
