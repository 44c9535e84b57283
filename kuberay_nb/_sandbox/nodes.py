"""The sandbox's Nodes, made from an inventory, and its storage classes, shaped as on GKE."""

from __future__ import annotations

import asyncio
import dataclasses

from kuberay_nb._core.capacity import CORDON, Amounts, Node
from kuberay_nb._hardware.disks import GKE_DISKS
from kuberay_nb._profiles.inventory import Inventory
from kuberay_nb._profiles.pools import exact_quantity, name_nodes
from kuberay_nb._sandbox.api import AsyncClient, Object, timestamp
from kuberay_nb._sandbox.network import LOOPBACK
from kuberay_nb._sandbox.programs import KUBERNETES_VERSION

_ZONE = "us-east5-a"
_AT_ONCE = 32

DEFAULT_INVENTORY = Inventory(
    {
        "cpu": {"machine_type": "n2-standard-16", "nodes": 2, "zone": _ZONE},
        "v4-2x2x1": {"tpu": "v4 2x2x1", "zone": _ZONE},
        "v5e-2x2": {"tpu": "v5e 2x2", "slices": 2, "zone": _ZONE},
        "v5p-2x2x2": {"tpu": "v5p 2x2x2", "zone": _ZONE},
        "v6e-4x4-a": {"tpu": "v6e 4x4", "zone": _ZONE},
        "v6e-4x4-b": {"tpu": "v6e 4x4", "zone": _ZONE},
    }
)

_DEFAULT_CLASS = "standard-rwo"
_DISK_TYPES = {_DEFAULT_CLASS: "pd-balanced", "hyperdisk-balanced": "hyperdisk-balanced"}


async def install_nodes(api: AsyncClient, inventory: Inventory, *, kubelet_port: int) -> None:
    waiting = name_nodes(inventory._pools)

    async def install() -> None:
        for node, pool in waiting:
            manifest = node_manifest(node, pool.capacity, kubelet_port)
            await api.create("/api/v1/nodes", manifest)
            # Admission has added a not-ready taint, which no controller here would lift.
            await api.patch(f"/api/v1/nodes/{node.name}", {"spec": manifest["spec"]})

    await asyncio.gather(*(install() for _ in range(_AT_ONCE)))


async def install_storage_classes(api: AsyncClient) -> None:
    for name, disk_type in _DISK_TYPES.items():
        default = {"storageclass.kubernetes.io/is-default-class": "true"}
        storage_class = {
            "metadata": {"name": name, "annotations": default if name == _DEFAULT_CLASS else {}},
            "provisioner": GKE_DISKS,
            "parameters": {"type": disk_type},
            "volumeBindingMode": "WaitForFirstConsumer",
            "allowVolumeExpansion": True,
        }
        await api.create("/apis/storage.k8s.io/v1/storageclasses", storage_class)


def node_manifest(node: Node, capacity: Amounts, kubelet_port: int) -> Object:
    ready = {
        "type": "Ready",
        "status": "True",
        "reason": "KubeletReady",
        "message": "kubelet is posting ready status",
        "lastHeartbeatTime": timestamp(),
        "lastTransitionTime": timestamp(),
    }
    return {
        "metadata": {"name": node.name, "labels": node.labels},
        "spec": {
            "taints": [dataclasses.asdict(taint) for taint in node.taints],
            "unschedulable": CORDON in node.taints,
        },
        "status": {
            "capacity": _quantities(capacity),
            "allocatable": _quantities(node.allocatable),
            "conditions": [ready],
            "addresses": [{"type": "InternalIP", "address": LOOPBACK}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": kubelet_port}},
            "nodeInfo": {
                "kubeletVersion": f"v{KUBERNETES_VERSION}.0-sandbox",
                "operatingSystem": "linux",
                "architecture": "amd64",
            },
        },
    }


def _quantities(amounts: Amounts) -> dict[str, str]:
    return {resource: exact_quantity(resource, amount) for resource, amount in amounts.items()}
