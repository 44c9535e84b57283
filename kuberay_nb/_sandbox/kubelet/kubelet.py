"""One stand-in kubelet for all Nodes: a runner for each Pod that is bound to one."""

from __future__ import annotations

import asyncio
import logging

from kuberay_nb._sandbox.api import Object, cancel_all, first_of
from kuberay_nb._sandbox.kubelet.pod import Host, PodRunner

log = logging.getLogger(__name__)

SHUTTING_DOWN = "node is shutting down"
"""The message of a Node's Ready condition once its machine has been told to stop."""


class Kubelet:
    def __init__(self, host: Host, *, port: int) -> None:
        self._host = host
        self._port = port
        self._nodes: dict[str, Object] = {}
        self._runners: dict[str, PodRunner] = {}
        self._waiting: dict[str, Object] = {}  # Pods of Nodes that are not, or not yet, ours
        self._tasks: set[asyncio.Task[None]] = set()

    async def run(self) -> None:
        api = self._host.api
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
        endpoint = node["status"].get("daemonEndpoints", {}).get("kubeletEndpoint", {})
        if deleted or endpoint.get("Port") != self._port:
            self._nodes.pop(name, None)
            return
        self._nodes[name] = node
        if any(
            each.get("message") == SHUTTING_DOWN for each in node["status"].get("conditions", [])
        ):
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
            self._runners[uid] = PodRunner(pod, node, self._host)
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
