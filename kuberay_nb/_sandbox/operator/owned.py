"""Build what a RayCluster owns besides Pods: Services, a Secret and the autoscaler's RBAC."""

from __future__ import annotations

import base64
import secrets
from collections.abc import Iterator

from kuberay_nb._core import labels
from kuberay_nb._core.manifest import dig_mapping
from kuberay_nb._sandbox.api import Object
from kuberay_nb._sandbox.network import RAY_PORTS
from kuberay_nb._sandbox.operator.cluster import RayCluster
from kuberay_nb._sandbox.operator.pods import METRICS_PORT, TOKEN_KEY, token_secret_name

_RBAC = "rbac.authorization.k8s.io"


def build_owned_objects(cluster: RayCluster) -> Iterator[Object]:
    """Build a cluster's RBAC objects, Secret and Services, in the order of creation."""
    if cluster.autoscaled:
        yield from _autoscaler_rbac(cluster)
    if (name := token_secret_name(cluster)) and not cluster.spec["authOptions"].get("secretName"):
        token = {TOKEN_KEY: base64.b64encode(secrets.token_bytes(32)).decode()}
        metadata = cluster.owned(name=name)
        yield {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": token}
    yield head_service(cluster)
    if any(group.hosts > 1 for group in cluster.workers):
        yield _headless_service(cluster)
    if cluster.annotations.get(labels.ENABLE_SERVE_SERVICE) == "true":
        spec = {"selector": {labels.RAY_CLUSTER: cluster.name}, "ports": serve_ports(cluster)}
        own = {
            labels.RAY_ORIGIN_NAME: cluster.name,
            labels.RAY_ORIGIN_KIND: "RayCluster",
            labels.RAY_SERVE: f"{cluster.name}-serve",
        }
        yield _service(cluster.owned(name=f"{cluster.name}-serve-svc", labels=own), spec)


def serve_ports(cluster: RayCluster) -> list[Object]:
    found = [port for port in _ports(cluster) if port["name"].partition("-")[0] == "serve"]
    return [{"name": port["name"], "port": port["port"]} for port in found]


def _ports(cluster: RayCluster) -> list[Object]:
    declared = {
        port.get("name") or f"{port['containerPort']}-port": port["containerPort"]
        for port in cluster.head.container.get("ports", [])
    }
    ports = {"metrics": METRICS_PORT, **(declared or RAY_PORTS)}
    return [{"name": name, "port": ports[name], "appProtocol": "tcp"} for name in sorted(ports)]


def head_service(cluster: RayCluster) -> Object:
    custom = cluster.head.spec.get("headService", {})
    identity = cluster.identity_labels("head")
    overrides = dig_mapping(cluster.head.spec, "template", "metadata", "labels")
    selector = {
        key: value if key.startswith("ray.io/") else overrides.get(key, value)
        for key, value in identity.items()
    }
    spec = {"type": cluster.head.spec.get("serviceType") or "ClusterIP", **custom.get("spec", {})}
    spec.update(selector=selector, ports=[*spec.get("ports", []), *_ports(cluster)])
    if not custom and spec["type"] == "ClusterIP":
        spec.update(clusterIP="None", publishNotReadyAddresses=True)
    metadata = cluster.owned(
        name=cluster.head_service,
        labels={**dig_mapping(custom, "metadata", "labels"), **selector},
        annotations={
            **dig_mapping(custom, "metadata", "annotations"),
            **cluster.spec.get("headServiceAnnotations", {}),
        },
    )
    return _service(metadata, spec)


def _headless_service(cluster: RayCluster) -> Object:
    metadata = cluster.owned(
        name=f"{cluster.name}-headless", labels={"ray.io/headless-worker-svc": cluster.name}
    )
    selector = {labels.RAY_CLUSTER: cluster.name, labels.RAY_NODE_TYPE: "worker"}
    return _service(
        metadata, {"clusterIP": "None", "publishNotReadyAddresses": True, "selector": selector}
    )


def _service(metadata: Object, spec: Object) -> Object:
    return {"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": spec}


def _autoscaler_rbac(cluster: RayCluster) -> Iterator[Object]:
    by_kuberay = {labels.APP_NAME: "kuberay", labels.APP_CREATED_BY: "kuberay-operator"}
    metadata = cluster.owned(name=cluster.name)
    metadata["labels"].update(by_kuberay)
    account = cluster.head.pod_spec.get("serviceAccountName")
    if not account:
        yield {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata}
    rules = [
        {"apiGroups": [""], "resources": ["pods"], "verbs": ["get", "list", "watch", "patch"]},
        {"apiGroups": [""], "resources": ["pods/resize"], "verbs": ["patch"]},
        {
            "apiGroups": ["ray.io"],
            "resources": ["rayclusters"],
            "resourceNames": [cluster.name],
            "verbs": ["get", "patch", "delete"],
        },
    ]
    subject = {"kind": "ServiceAccount", "name": account or cluster.name}
    yield {"apiVersion": f"{_RBAC}/v1", "kind": "Role", "metadata": metadata, "rules": rules}
    yield {
        "apiVersion": f"{_RBAC}/v1",
        "kind": "RoleBinding",
        "metadata": metadata,
        "subjects": [{**subject, "namespace": cluster.namespace}],
        "roleRef": {"apiGroup": _RBAC, "kind": "Role", "name": cluster.name},
    }
