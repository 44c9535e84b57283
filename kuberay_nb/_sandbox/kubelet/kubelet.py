"""One stand-in kubelet for all Nodes: a runner for each Pod that is bound to one."""

from __future__ import annotations

import asyncio
import ipaddress
import itertools
import logging
import random
import ssl
from pathlib import Path

from kuberay_nb._core.manifest import dig, dig_items
from kuberay_nb._sandbox.api import AsyncClient, Object, cancel_all, first_of
from kuberay_nb._sandbox.kubelet import streams
from kuberay_nb._sandbox.kubelet.device_plugin import keep_plugin_pods
from kuberay_nb._sandbox.kubelet.pod import KubeletContext, PodRunner
from kuberay_nb._sandbox.kubelet.ray_nodes import RayNodes
from kuberay_nb._sandbox.kubelet.volumes import Attacher, Provisioner
from kuberay_nb._sandbox.network import serving

log = logging.getLogger(__name__)

SHUTTING_DOWN = "node is shutting down"
"""The message of a Node's Ready condition once its machine begins to stop."""


# Ray does not listen on a Pod's address, but a real operator dials it to reach Serve.
_POD_ADDRESSES = ipaddress.ip_network("127.64.0.0/10")


async def serve_nodes(
    api: AsyncClient, rays: RayNodes, *, folder: Path, port: int, tls: ssl.SSLContext
) -> None:
    """Be the kubelet of every Node whose endpoint is `port`. Cancelling ends every Ray."""
    plugin, volumes = rays.plugin, folder / "volumes"
    first = random.randrange(1, _POD_ADDRESSES.num_addresses // 2)  # apart from other sandboxes'
    addresses = (str(_POD_ADDRESSES[n]) for n in itertools.count(first))
    async with serving(plugin.application) as plugin.address:
        context = KubeletContext(api, Attacher(api, volumes), rays, folder / "pods", addresses)
        kubelet = _Kubelet(context, port=port)
        async with serving(streams.application(kubelet.find, plugin), port=port, tls=tls):
            await first_of(
                kubelet.run(), Provisioner(api, volumes).run(), keep_plugin_pods(api, plugin)
            )


class _Kubelet:
    def __init__(self, context: KubeletContext, *, port: int) -> None:
        self._context = context
        self._port = port
        self._nodes: dict[str, Object] = {}
        self._runners: dict[str, PodRunner] = {}
        self._waiting: dict[str, Object] = {}  # Pods of Nodes that are not, or not yet, ours
        self._tasks: set[asyncio.Task[None]] = set()

    async def run(self) -> None:
        api = self._context.api
        try:
            await first_of(
                api.follow("/api/v1/nodes", self._on_node),
                api.follow("/api/v1/pods", self._on_pod, fieldSelector="spec.nodeName!="),
            )
        finally:
            await cancel_all(set(self._tasks))

    def find(self, namespace: str, name: str) -> PodRunner | None:
        for runner in self._runners.values():
            metadata = runner.pod["metadata"]
            if (metadata["namespace"], metadata["name"]) == (namespace, name):
                return runner
        return None

    def _on_node(self, node: Object, deleted: bool) -> None:
        name = node["metadata"]["name"]
        port = dig(node, "status", "daemonEndpoints", "kubeletEndpoint", "Port")
        if deleted or port != self._port:
            self._nodes.pop(name, None)
            return
        self._nodes[name] = node
        conditions = dig_items(node, "status", "conditions")
        if any(condition.get("message") == SHUTTING_DOWN for condition in conditions):
            for runner in self._runners.values():
                if runner.pod["spec"]["nodeName"] == name:
                    runner.node_shutdown.set()
        for pod in [pod for pod in self._waiting.values() if pod["spec"]["nodeName"] == name]:
            self._on_pod(pod, False)

    def _on_pod(self, pod: Object, deleted: bool) -> None:
        uid = pod["metadata"]["uid"]
        self._waiting.pop(uid, None)
        if uid not in self._runners and not deleted:
            node = self._nodes.get(pod["spec"]["nodeName"])
            if node is None:
                self._waiting[uid] = pod
                return
            self._runners[uid] = PodRunner(pod, node, self._context)
            task = asyncio.create_task(self._runners[uid].run(), name=pod["metadata"]["name"])
            self._tasks.add(task)
            task.add_done_callback(self._on_done)
        if uid in self._runners:
            self._runners[uid].update(pod, deleted=deleted)
            if deleted:
                del self._runners[uid]

    def _on_done(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and task.exception():
            log.error("the kubelet lost Pod %s", task.get_name(), exc_info=task.exception())
