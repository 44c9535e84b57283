"""Simulate GKE's TPU device plugin: the chips of each Pod, their metrics, and the plugin's Pods."""

from __future__ import annotations

import asyncio
import contextlib
import json
import math
import secrets
import socket
import time
import zlib
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

from aiohttp import web

from kuberay_nb._core import labels
from kuberay_nb._core.errors import InvalidSpec
from kuberay_nb._core.manifest import dig, dig_mapping
from kuberay_nb._core.quantities import parse_quantity
from kuberay_nb._hardware.slices import Slice
from kuberay_nb._sandbox.api import AsyncClient, Object, ignoring, keep_up

PORT = 2112

_THROTTLED_PACE = 0.3
_HOST_BLOCKS = {1: (1, 1, 1), 4: (2, 2, 1), 8: (2, 4, 1)}

_NAME, _NAMESPACE = "tpu-device-plugin", "kube-system"
_LABELS = {"k8s-app": _NAME}
_PODS = f"/api/v1/namespaces/{_NAMESPACE}/pods"
_DAEMON_SETS = f"/apis/apps/v1/namespaces/{_NAMESPACE}/daemonsets"
_SPEC = {
    "hostNetwork": True,
    "automountServiceAccountToken": False,
    "tolerations": [{"operator": "Exists"}],
    "containers": [{"name": _NAME, "image": _NAME, "ports": [{"containerPort": PORT}]}],
}


@dataclass(frozen=True)
class Chips:
    """The chips that one container was given."""

    slice: Slice
    count: int
    node: str
    namespace: str
    pod: str
    container: str
    pace: float = 1

    @classmethod
    def allocate(cls, pod: Object, container: Object, node: Object) -> Chips | None:
        """Give a container the chips that it asks for. None if it asks for none."""
        limit = dig(container, "resources", "limits", labels.TPU_RESOURCE, default=0)
        count = int(parse_quantity(limit))
        if not count:
            return None
        node_labels = dig_mapping(node, "metadata", "labels")
        try:
            shape = Slice._from_labels(
                node_labels.get(labels.TPU_ACCELERATOR, ""),
                node_labels.get(labels.TPU_TOPOLOGY, ""),
                chips_per_host=int(node["status"]["capacity"].get(labels.TPU_RESOURCE, 0)),
            )
        except InvalidSpec:  # a Node that someone added, and that is no TPU host of GKE's
            return None
        names = (pod["metadata"]["namespace"], pod["metadata"]["name"], container["name"])
        pace = _THROTTLED_PACE if labels.THROTTLED in node_labels else 1
        return cls(shape, count, node["metadata"]["name"], *names, pace)

    def variables(self) -> dict[str, str]:
        """The environment that the device plugin gives the container."""
        axes = [*map(int, self.slice.topology.split("x")), 1][:3]
        block = _HOST_BLOCKS[self.slice.chips_per_host]
        return {
            "TPU_ACCELERATOR_TYPE": self.slice.accelerator_type,
            "TPU_TOPOLOGY": self.slice.topology,
            "TPU_CHIPS_PER_HOST_BOUNDS": ",".join(map(str, block)),
            "TPU_HOST_BOUNDS": ",".join(str(a // b) for a, b in zip(axes, block, strict=True)),
            "TPU_RUNTIME_METRICS_PORTS": ",".join(str(8431 + n) for n in range(self.count)),
            **({"TPU_WORKER_HOSTNAMES": "localhost"} if self.slice.hosts == 1 else {}),
        }

    def metrics(
        self, held: Collection[int], idle: Collection[int] = (), *, host_index: int, now: float
    ) -> str:
        """Render the plugin's page. Runtime series cover every chip or none, as Ray requires.

        A chip that is held but `idle` does no work, and keeps its memory.
        """
        instance = zlib.crc32(self.node.encode())
        total = self.slice.hbm_bytes_per_chip
        series: dict[str, list[str]] = {}
        for chip in range(self.count):
            is_working = chip in held and chip not in idle
            load = self.pace * _load(now, seed=instance + chip) if is_working else 0.0
            memory = round(total * (0.55 + 0.15 * load)) if chip in held else 0
            readings = [
                ("tensorcore_utilization", chip, 72 * load),
                ("memory_bandwidth_utilization", chip, 48 * load),
            ]
            if held:  # these are numbered across the slice
                number = host_index * self.count + chip
                readings += [
                    ("duty_cycle", number, round(100 * math.sqrt(load))),
                    ("memory_used", number, memory),
                    ("memory_total", number, total),
                ]
            for name, number, value in readings:
                series.setdefault(name, [f"# TYPE {name} gauge"]).append(
                    f'{name}{{accelerator_id="{instance}-{number}",container="{self.container}",'
                    f'make="cloud-tpu",model="{self.slice.gke_accelerator}",'
                    f'namespace="{self.namespace}",pod="{self.pod}",'
                    f'tpu_topology="{self.slice.topology}"}} {round(value, 2)}'
                )
        return "".join(f"{line}\n" for lines in series.values() for line in lines)


def _load(now: float, *, seed: int) -> float:
    """Simulate a load from 0.7 to 1: a slow wave that a slice shares, plus one for each chip."""
    return 0.85 + 0.1 * math.sin(now / 4) + 0.05 * math.sin(now * 0.9 + seed * 2.4)


class TpuDevicePlugin:
    """Serves each Pod's readings under a secret path, as Ray can send no other credential."""

    def __init__(self) -> None:
        self.address = ""
        """Where `application` is served."""
        self.changed = asyncio.Event()
        """Set when `nodes` may have changed."""
        self._pods: dict[str, tuple[Chips, int, Path]] = {}
        self.application = web.Application()
        self.application.router.add_get("/{secret}/metrics", self._metrics)

    @property
    def nodes(self) -> set[str]:
        return {chips.node for chips, _, _ in self._pods.values()}

    async def connect(self, node: str) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        """Connect to one Node's port. Nothing listens, so only a port-forward leads here."""

        async def answer(request: web.BaseRequest) -> web.Response:
            if request.path != "/metrics":
                return web.Response(status=404)
            pods = [pod for pod in self._pods.values() if pod[0].node == node]
            return web.Response(text="".join(_page(*pod) for pod in pods))

        near, far = socket.socketpair()
        server = web.Server(answer, access_log=None)
        await asyncio.get_running_loop().connect_accepted_socket(server, far)
        return await asyncio.open_connection(sock=near)

    @contextlib.contextmanager
    def serving(self, chips: Chips, *, host_index: int, held_file: Path) -> Iterator[str]:
        """Serve a Pod's readings for the length of a block, and yield TPU_DEVICE_PLUGIN_ADDR.

        `held_file` lists the chips that are held, and the idle ones among them.
        """
        secret = secrets.token_urlsafe(24)
        held_file.write_text('{"held": [], "idle": []}')
        self._pods[secret] = (chips, host_index, held_file)
        self.changed.set()
        try:
            yield f"{self.address}/{secret}"
        finally:
            del self._pods[secret]
            self.changed.set()

    async def _metrics(self, request: web.Request) -> web.Response:
        if request.match_info["secret"] not in self._pods:
            raise web.HTTPNotFound
        return web.Response(text=_page(*self._pods[request.match_info["secret"]]))


def _page(chips: Chips, host_index: int, held_file: Path) -> str:
    use = json.loads(held_file.read_text())
    return chips.metrics(use["held"], use["idle"], host_index=host_index, now=time.time())


def is_plugin(pod: Object) -> bool:
    metadata = pod["metadata"]
    is_labelled = _LABELS.items() <= dig_mapping(metadata, "labels").items()
    return bool(is_labelled and metadata["namespace"] == _NAMESPACE)


async def keep_plugin_pods(api: AsyncClient, plugin: TpuDevicePlugin) -> None:
    """Keep a plugin Pod in kube-system on each Node whose chips a Ray holds.

    Clients reach the plugin through it, as on GKE. Idle Nodes get none, so they cost nothing.
    """
    made: set[str] = set()

    async def place_plugin_pods() -> None:
        for node in plugin.nodes - made:
            with ignoring(409):
                await api.create(_PODS, _pod(node, await _daemon_set(api)))
            made.add(node)
        for node in made - plugin.nodes:
            with ignoring(404):
                await api.delete(f"{_PODS}/{_pod_name(node)}", gracePeriodSeconds=0)
            made.remove(node)

    await keep_up(plugin.changed, place_plugin_pods)


async def _daemon_set(api: AsyncClient) -> Object:
    """Create or find the DaemonSet that owns the plugin's Pods. No controller acts on it."""
    template = {"metadata": {"labels": _LABELS}, "spec": _SPEC}
    spec = {"selector": {"matchLabels": _LABELS}, "template": template}
    with ignoring(409):
        await api.create(_DAEMON_SETS, {"metadata": {"name": _NAME}, "spec": spec})
    return await api.get(f"{_DAEMON_SETS}/{_NAME}")


def _pod(node: str, daemon_set: Object) -> Object:
    identity = {"name": _NAME, "uid": daemon_set["metadata"]["uid"]}
    owner = {"apiVersion": "apps/v1", "kind": "DaemonSet", **identity, "controller": True}
    metadata = {"name": _pod_name(node), "labels": _LABELS, "ownerReferences": [owner]}
    return {"metadata": metadata, "spec": {**_SPEC, "nodeName": node}}


def _pod_name(node: str) -> str:
    return f"{_NAME}-{zlib.crc32(node.encode()):08x}"
