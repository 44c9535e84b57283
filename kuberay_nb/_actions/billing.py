"""Which GKE node pools go on billing after a Ray resource is deleted. Asks only Kubernetes."""

from __future__ import annotations

import contextlib
import sys
import threading
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from kuberay_nb._core import labels
from kuberay_nb._core.capacity import Node
from kuberay_nb._core.errors import Error, Forbidden
from kuberay_nb._core.manifest import dig, dig_items
from kuberay_nb._core.wording import counted
from kuberay_nb._hardware.prices import LIST_PRICES, money
from kuberay_nb._hardware.slices import slice_of_node
from kuberay_nb._kube import paths
from kuberay_nb._kube.capacity import decode_nodes
from kuberay_nb._kube.client import Client, Object

_READ_SECONDS = 5
_NAMES_AT_ONCE = 100
_NAMED_POOLS = 8
_ACCELERATORS = (labels.TPU_ACCELERATOR, labels.GPU_ACCELERATOR)
_ADVICE = (
    "A pool with the autoscaler drops idle nodes after about 10 minutes, down to its minimum; any "
    "other bills until it is deleted. See cloud.pools() and cloud.teardown()."
)


def billing_reminder(client: Client, resource: Object) -> str | None:
    """To be read before the delete, while the Pods still name their nodes. Never raises."""
    with contextlib.suppress(Error):
        hosts = _hosts(client, resource)
        try:
            nodes = {node.name: node for node in _nodes(client, resource, hosts)}
        except Forbidden:
            if any(host.startswith("gke-") for host in hosts):
                return f"The node pools that it ran on still bill. {_ADVICE}"
            return None
        return _sentence([node for node in nodes.values() if _is_billed(node)])
    return None


@contextlib.contextmanager
def warn_still_billing(reminder: str | None) -> Iterator[None]:
    """Around a delete: if that succeeds, says what still bills."""
    yield
    # A widget shows it itself, and what its thread prints would land in some other cell.
    if reminder and not threading.current_thread().name.startswith("kuberay-nb: "):
        print(reminder, file=sys.stderr, flush=True)


def _hosts(client: Client, resource: Object) -> list[str]:
    status = resource.get("status") or {}
    sides = (status, status.get("activeServiceStatus"), status.get("pendingServiceStatus"))
    names = [name for side in sides if (name := dig(side, "rayClusterName"))]
    if resource.get("kind", "RayCluster") == "RayCluster" and not names:
        names = [resource["metadata"]["name"]]
    if not names:
        return []
    pods = client.get(
        paths.core(resource["metadata"]["namespace"], "pods"),
        labelSelector=f"{labels.RAY_CLUSTER} in ({','.join(names)})",
        timeout=_READ_SECONDS,
    )
    return sorted({host for pod in pods["items"] if (host := dig(pod, "spec", "nodeName"))})


def _nodes(client: Client, resource: Object, hosts: list[str]) -> Iterator[Node]:
    """Those that it runs on, and those of its accelerators: a finished job has no Pods left."""
    selectors = {
        f"{labels.HOSTNAME} in ({','.join(hosts[start : start + _NAMES_AT_ONCE])})"
        for start in range(0, len(hosts), _NAMES_AT_ONCE)
    }
    for selector in sorted(selectors or set(_accelerator_selectors(resource["spec"]))):
        query = {"labelSelector": selector, "resourceVersion": "0"}
        yield from decode_nodes(client.read(paths.NODES, query, timeout=_READ_SECONDS))


def _accelerator_selectors(spec: Mapping[str, Any]) -> Iterator[str]:
    design = spec.get("rayClusterSpec") or spec.get("rayClusterConfig") or spec
    for group in dig_items(design, "workerGroupSpecs"):
        wanted = dig(group, "template", "spec", "nodeSelector") or {}
        if any(key in wanted for key in _ACCELERATORS):
            yield ",".join(f"{key}={value}" for key, value in wanted.items())


def _is_billed(node: Node) -> bool:
    # Autopilot takes its nodes away by itself.
    return node.in_cloud and labels.NODE_POOL in node.labels and not node.is_autopilot


def _sentence(nodes: list[Node]) -> str | None:
    if not nodes:
        return None
    counts, prices = Counter[str](), dict[str, float]()
    for node in nodes:
        pool, tpu = node.labels[labels.NODE_POOL], slice_of_node(node)
        counts[pool] += 1
        if tpu and (price := LIST_PRICES.slice_per_hour(tpu)):
            prices[pool] = prices.get(pool, 0) + price / tpu.hosts
    dearest = sorted(counts, key=lambda pool: (-prices.get(pool, 0), pool))
    named = [
        f"{pool} ({counted(counts[pool], 'node')}"
        + (f", {money(prices[pool])} an hour on demand)" if pool in prices else ")")
        for pool in dearest[:_NAMED_POOLS]
    ]
    more = f" and {len(dearest) - len(named)} more" if len(dearest) > len(named) else ""
    return f"These node pools still bill: {', '.join(named)}{more}. {_ADVICE}"
