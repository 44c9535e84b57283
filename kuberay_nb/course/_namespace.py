"""The sandbox's namespace for drills, and what an administrator or the cloud would do to it."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any

from kuberay_nb._actions.edit import patch_add
from kuberay_nb._api.cluster import Cluster
from kuberay_nb._api.connection import connect
from kuberay_nb._core import labels
from kuberay_nb._core.errors import Conflict, NotFound
from kuberay_nb._core.manifest import dig
from kuberay_nb._kube import paths
from kuberay_nb._kube.client import Object
from kuberay_nb._profiles.inventory import Inventory
from kuberay_nb._profiles.pools import name_nodes
from kuberay_nb._sandbox import lifecycle
from kuberay_nb._sandbox.kubelet.kubelet import SHUTTING_DOWN
from kuberay_nb._sandbox.nodes import node_manifest
from kuberay_nb._sandbox.operator.cluster import KUBERAY_VERSION
from kuberay_nb._spec.cluster import ClusterSpec
from kuberay_nb.course._lessons import wait_until

NAMESPACE, CLUSTER = "kuberay-nb-drills", "practice"

_DRILL_KEY = "kuberay-nb/drill"
_NAMESPACES = "/api/v1/namespaces"
_NAMESPACE_PATH = f"{_NAMESPACES}/{NAMESPACE}"
_QUOTAS = paths.core(NAMESPACE, "resourcequotas")
_DEPLOYMENTS = paths.namespaced("/apis/apps/v1", NAMESPACE, "deployments")
_OPERATOR = "kuberay-operator"


class DrillNamespace:
    """The drills' namespace. It makes its own connection, so it cannot reach a real cluster."""

    def __init__(self) -> None:
        self.k8s = connect(sandbox=True, namespace=NAMESPACE)
        self._client = self.k8s._client

    @property
    def cluster(self) -> Cluster:
        return self.k8s.cluster(CLUSTER)

    @property
    def drill(self) -> str | None:
        """The drill that is set up. An annotation holds it, so it outlives a kernel."""
        if not self._find(paths.ray(NAMESPACE, "rayclusters", CLUSTER)):
            return None
        name: str | None = dig(self._find(_NAMESPACE_PATH), "metadata", "annotations", _DRILL_KEY)
        return name

    def set_drill(self, drill: str) -> None:
        edit = patch_add("/metadata/annotations", {_DRILL_KEY: drill})
        self._client.patch(_NAMESPACE_PATH, [edit])

    def start_afresh(self) -> None:
        """Leave only a new head. An old one remembers its drill, and the doctor would report it."""
        self.remove()
        self._client.create(_NAMESPACES, {"metadata": {"name": NAMESPACE}})
        wait_until(
            lambda: self._find(f"{_NAMESPACE_PATH}/serviceaccounts/default"), "the namespace"
        )
        self.k8s.launch(ClusterSpec(CLUSTER)).wait(quiet=True)

    def remove(self) -> None:
        """Delete the namespace and the drills' Nodes."""
        if namespace := self._find(_NAMESPACE_PATH):
            with contextlib.suppress(NotFound):
                self.cluster.delete()
            with contextlib.suppress(NotFound, Conflict):  # it is going already
                self._client.delete(_NAMESPACE_PATH, uid=namespace["metadata"]["uid"])
        self._client.request("DELETE", paths.NODES, params={"labelSelector": _DRILL_KEY})
        wait_until(lambda: not self._find(_NAMESPACE_PATH), "the namespace to go")

    def add_pools(self, pools: Mapping[str, Mapping[str, Any]]) -> None:
        """Add Nodes for the drill alone, so that other clusters' Nodes come to no harm."""
        existing = self._client.get(paths.NODES, limit="1")["items"][0]
        port = existing["status"]["daemonEndpoints"]["kubeletEndpoint"]["Port"]
        for node, pool in name_nodes(Inventory(pools)._pools):
            manifest = node_manifest(node, pool.capacity, port)
            manifest["metadata"]["labels"] = {**node.labels, _DRILL_KEY: "true"}
            self._client.create(paths.NODES, manifest)
            # Admission has added a not-ready taint, which no controller here would lift.
            self._client.patch(f"{paths.NODES}/{node.name}", [patch_add("/spec", manifest["spec"])])

    def label(self, node: str, label: str) -> None:
        pointer = f"/metadata/labels/{label.replace('/', '~1')}"
        self._client.patch(f"{paths.NODES}/{node}", [patch_add(pointer, "true")])

    def preempt(self, node: str) -> None:
        """Mark a Node as its kubelet and the node controller do when its VM is reclaimed."""
        taint = {"key": "node.kubernetes.io/not-ready", "effect": "NoSchedule"}
        self._client.patch(f"{paths.NODES}/{node}", [patch_add("/spec/taints/-", taint)])
        ready = {"status": "False", "reason": "KubeletNotReady", "message": SHUTTING_DOWN}
        edits = [patch_add(f"/status/conditions/0/{key}", value) for key, value in ready.items()]
        self._client.patch(f"{paths.NODES}/{node}/status", edits)

    def set_quota(self, hard: Mapping[str, str]) -> None:
        self._client.create(_QUOTAS, {"metadata": {"name": "team"}, "spec": {"hard": hard}})
        wait_until(lambda: dig(self._find(f"{_QUOTAS}/team"), "status", "used"), "the quota")

    def run_operator(self, flags: Sequence[str]) -> None:
        """Give this namespace, and no other, an operator of its own with these flags."""
        if (running := lifecycle.status()) and running.kuberay:
            raise Conflict(
                f"This needs the built-in operator, and the sandbox runs {running.controllers}. "
                "Run `kuberay-nb sandbox down` first, which deletes everything in it."
            )
        pod_labels = {labels.APP_NAME: _OPERATOR}
        container = {
            "name": _OPERATOR,
            "image": f"quay.io/kuberay/operator:{KUBERAY_VERSION}",
            "args": [*flags, f"--watch-namespace={NAMESPACE}"],
        }
        template = {"metadata": {"labels": pod_labels}, "spec": {"containers": [container]}}
        spec = {
            "selector": {"matchLabels": pod_labels},
            "strategy": {"type": "Recreate"},
            "template": template,
        }
        path = f"{_DEPLOYMENTS}/{_OPERATOR}"
        if self._find(path):
            self._client.patch(path, [patch_add("/spec", spec)])
        else:
            metadata = {"name": _OPERATOR, "labels": pod_labels}
            self._client.create(_DEPLOYMENTS, {"metadata": metadata, "spec": spec})
        wait_until(
            lambda: dig(self._find(path), "status", "conditions"), "the operator's Deployment"
        )

    def _find(self, path: str) -> Object | None:
        try:
            return self._client.get(path)
        except NotFound:
            return None
