"""The device plugin's own Pods in kube-system, by which clients reach its port as on GKE."""

from __future__ import annotations

import asyncio
import contextlib
import json
import logging
import math
import secrets
import socket
import time
import zlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import aiohttp
from aiohttp import web

from kuberay_nb._core import labels
from kuberay_nb._core.errors import InvalidSpec
from kuberay_nb._core.quantities import parse_quantity
from kuberay_nb._hardware.slices import Slice
from kuberay_nb._sandbox.api import Api, ApiError, Object

PORT = 2112
THROTTLED = "kuberay-nb/throttled"
"""A Node with this label has faulty chips, which do a part of their work."""

_THROTTLED_PACE = 0.3
_HOST_BLOCKS = {1: (1, 1, 1), 4: (2, 2, 1), 8: (2, 4, 1)}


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
        limits = container.get("resources", {}).get("limits", {})
        count = int(parse_quantity(limits.get(labels.TPU_RESOURCE, 0)))
        if not count:
            return None
        node_labels = node["metadata"].get("labels", {})
        try:
            shape = Slice._from_labels(
                node_labels.get(labels.TPU_ACCELERATOR, ""),
                node_labels.get(labels.TPU_TOPOLOGY, ""),
                chips_per_host=int(node["status"]["capacity"].get(labels.TPU_RESOURCE, 0)),
            )
        except InvalidSpec:  # a Node that someone added, and that is no TPU host of GKE's
            return None
        names = (pod["metadata"]["namespace"], pod["metadata"]["name"], container["name"])
        pace = _THROTTLED_PACE if THROTTLED in node_labels else 1
        return cls(shape, count, node["metadata"]["name"], *names, pace)

    def variables(self) -> dict[str, str]:
        axes = [*map(int, self.slice.topology.split("x")), 1][:3]
        block = _HOST_BLOCKS[self.slice.chips_per_host]
        return {
            "TPU_ACCELERATOR_TYPE": self.slice.accelerator_type,
            "TPU_TOPOLOGY": self.slice.topology,
            "TPU_CHIPS_PER_HOST_BOUNDS": ",".join(map(str, block)),
            "TPU_HOST_BOUNDS": ",".join(str(a // b) for a, b in zip(axes, block, strict=True)),
            "TPU_RUNTIME_METRICS_PORTS": ",".join(str(8431 + n) for n in range(self.count)),
        }

    def metrics(self, held: Collection[int], *, host_index: int, now: float) -> str:
        """The plugin's page. Runtime series cover every chip or none, as Ray requires."""
        instance = zlib.crc32(self.node.encode())
        total = self.slice.hbm_bytes_per_chip
        series: dict[str, list[str]] = {}
        for chip in range(self.count):
            load = self.pace * _load(now, seed=instance + chip) if chip in held else 0.0
            readings = [
                ("tensorcore_utilization", chip, 72 * load),
                ("memory_bandwidth_utilization", chip, 48 * load),
            ]
            if held:  # these are numbered across the slice
                number = host_index * self.count + chip
                readings += [
                    ("duty_cycle", number, round(100 * math.sqrt(load))),
                    ("memory_used", number, round(total * (0.55 + 0.15 * load)) if load else 0),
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
    """Between 0.7 and 1: a swell that a slice shares, as in training, and each chip's ripple."""
    return 0.85 + 0.1 * math.sin(now / 4) + 0.05 * math.sin(now * 0.9 + seed * 2.4)


class DevicePlugin:
    """Serves each Pod's readings under a secret path, as Ray can send no other credential."""

    def __init__(self) -> None:
        self.address = ""
        self.changed = asyncio.Event()
        """Set when `nodes` may have changed."""
        self._pods: dict[str, tuple[Chips, int, Path]] = {}
        application = web.Application()
        application.router.add_get("/{secret}/metrics", self._metrics)
        self._runner = web.AppRunner(application, access_log=None, shutdown_timeout=0.1)

    @property
    def nodes(self) -> set[str]:
        return {chips.node for chips, _, _ in self._pods.values()}

    async def connect(self, node: str) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        """A connection to one Node's port. Nothing listens, so only a port-forward leads here."""

        async def answer(request: web.BaseRequest) -> web.Response:
            if request.path != "/metrics":
                return web.Response(status=404)
            pods = [each for each in self._pods.values() if each[0].node == node]
            return web.Response(text="".join(_page(*each) for each in pods))

        near, far = socket.socketpair()
        server = web.Server(answer, access_log=None)
        await asyncio.get_running_loop().connect_accepted_socket(server, far)
        return await asyncio.open_connection(sock=near)

    async def start(self) -> None:
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        self.address = f"127.0.0.1:{self._runner.addresses[0][1]}"

    async def stop(self) -> None:
        await self._runner.cleanup()

    @contextmanager
    def serving(self, chips: Chips, *, host_index: int, held_file: Path) -> Iterator[str]:
        """Yields the value for TPU_DEVICE_PLUGIN_ADDR. `held_file` lists the chips in use."""
        secret = secrets.token_urlsafe(24)
        held_file.write_text("[]")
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
    held = json.loads(held_file.read_text())
    return chips.metrics(held, host_index=host_index, now=time.time())


log = logging.getLogger(__name__)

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


def is_plugin(pod: Object) -> bool:
    metadata = pod["metadata"]
    is_labelled = _LABELS.items() <= metadata.get("labels", {}).items()
    return bool(is_labelled and metadata["namespace"] == _NAMESPACE)


async def keep_plugin_pods(api: Api, plugin: DevicePlugin) -> None:
    """One on each Node whose chips a Ray holds, so that a large, empty inventory costs nothing."""
    made: set[str] = set()
    while True:
        await plugin.changed.wait()
        plugin.changed.clear()
        try:
            for node in plugin.nodes - made:
                await _create(api, _PODS, _pod(node, await _daemon_set(api)))
                made.add(node)
            for node in made - plugin.nodes:
                with contextlib.suppress(ApiError):  # someone else deleted it
                    await api.delete(f"{_PODS}/{_pod_name(node)}", gracePeriodSeconds=0)
                made.remove(node)
        except (ApiError, aiohttp.ClientError, asyncio.TimeoutError) as error:
            log.warning("the device plugin's Pods: %s", error)
            plugin.changed.set()
            await asyncio.sleep(2)


async def _daemon_set(api: Api) -> Object:
    """No controller acts on it. Its Pods need an owner to count as a DaemonSet's."""
    template = {"metadata": {"labels": _LABELS}, "spec": _SPEC}
    spec = {"selector": {"matchLabels": _LABELS}, "template": template}
    await _create(api, _DAEMON_SETS, {"metadata": {"name": _NAME}, "spec": spec})
    return await api.get(f"{_DAEMON_SETS}/{_NAME}")


async def _create(api: Api, path: str, manifest: Object) -> None:
    try:
        await api.create(path, manifest)
    except ApiError as error:
        if error.status != 409:
            raise


def _pod(node: str, daemon_set: Object) -> Object:
    owner = {
        "apiVersion": "apps/v1",
        "kind": "DaemonSet",
        "name": _NAME,
        "uid": daemon_set["metadata"]["uid"],
        "controller": True,
    }
    metadata = {"name": _pod_name(node), "labels": _LABELS, "ownerReferences": [owner]}
    return {"metadata": metadata, "spec": {**_SPEC, "nodeName": node}}


def _pod_name(node: str) -> str:
    return f"{_NAME}-{zlib.crc32(node.encode()):08x}"
