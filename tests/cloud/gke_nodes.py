"""What GKE does inside a cluster: a pool's machines join as Nodes, and the autoscaler adds them."""

import dataclasses

import kuberay_nb as kn
from kuberay_nb._core import labels
from kuberay_nb._hardware.tpus import MACHINES
from kuberay_nb._kube import paths
from kuberay_nb._profiles.pools import name_nodes
from kuberay_nb._sandbox.nodes import node_manifest
from tests.cloud.google_server import PROJECT


class GkeNodes:
    """Nodes follow from the request that made the pool, never from the plan behind it."""

    def __init__(self, gke, client):
        self._gke, self._client, self._made = gke, client, {}
        kubelet = client.get(paths.NODES)["items"][0]["status"]["daemonEndpoints"]
        self._port = kubelet["kubeletEndpoint"]["Port"]
        gke.on_resize = self._resize

    def autoscale(self, cluster, namespace):
        """One round: a pool at zero grows if a pending Pod selects its nodes."""
        pods = self._client.get(paths.core(namespace, "pods"))["items"]
        pending = [pod["spec"] for pod in pods if not pod["spec"].get("nodeName")]
        wanted = [spec["nodeSelector"].items() for spec in pending if spec.get("nodeSelector")]
        with self._gke.google.lock:
            for pool in self._gke.pools(cluster).values():
                if not pool.get("autoscaling") or self._gke.group_of(pool)["targetSize"]:
                    continue
                node, _ = next(_nodes(pool, 1))
                if count := sum(selector <= node.labels.items() for selector in wanted):
                    most = pool["autoscaling"]["maxNodeCount"]
                    self._gke.resize(pool, most if "placementPolicy" in pool else min(count, most))

    def close(self):
        for name in list(self._made):
            self._resize({"name": name}, 0)

    def _resize(self, pool, count):
        for metadata in self._made.pop(pool["name"], []):
            self._client.delete(f"{paths.NODES}/{metadata['name']}", uid=metadata["uid"])
        for index, (node, shape) in enumerate(_nodes(pool, count) if count else ()):
            stem = self._gke.group_of(pool)["name"].removesuffix("grp")
            named = dataclasses.replace(node, name=f"{stem}{index:04x}")
            manifest = node_manifest(named, shape.capacity, self._port)
            manifest["metadata"]["labels"]["kubernetes.io/hostname"] = named.name
            manifest["spec"]["providerID"] = f"gce://{PROJECT}/{pool['locations'][0]}/{named.name}"
            made = self._client.create(paths.NODES, manifest)
            self._made.setdefault(pool["name"], []).append(made["metadata"])
            # Admission adds a not-ready taint, which GKE's node controller lifts.
            lift = {"op": "add", "path": "/spec/taints", "value": manifest["spec"]["taints"]}
            self._client.patch(f"{paths.NODES}/{named.name}", [lift])


def _nodes(pool, count):
    config = pool["config"]
    entry = {"machine_type": config["machineType"], "nodes": count, "zone": pool["locations"][0]}
    entry["labels"] = dict(config.get("labels", {}))
    if config.get("spot"):
        entry["labels"][labels.SPOT] = "true"
    if machine := MACHINES.get(config["machineType"]):
        one_host = {1: "1x1", 4: "2x2", 8: "2x4"}[machine.chips]
        if machine.generation not in ("v5e", "v6e"):
            one_host = "2x2x1"
        topology = pool.get("placementPolicy", {}).get("tpuTopology", one_host)
        entry["tpu"] = f"{machine.generation} {topology}"
    return name_nodes(kn.Inventory({pool["name"]: entry})._pools)
