"""The kubelet's endpoints behind the API server's `log`, `portforward` and `exec`."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Callable, Mapping
from datetime import datetime, timedelta, timezone

from aiohttp import WSMsgType, web

from kuberay_nb._core.timing import parse_time
from kuberay_nb._sandbox.api import first_of
from kuberay_nb._sandbox.kubelet.containers import KubeletContainer, Log
from kuberay_nb._sandbox.kubelet.device_plugin import PORT, TpuDevicePlugin, is_plugin
from kuberay_nb._sandbox.kubelet.exec import serve_exec
from kuberay_nb._sandbox.kubelet.pod import PodRunner
from kuberay_nb._sandbox.network import LOOPBACK

_FindPod = Callable[[str, str], PodRunner | None]
_FIND_POD: web.AppKey[_FindPod] = web.AppKey("find_pod")
_PLUGIN = web.AppKey("plugin", TpuDevicePlugin)
_DATA, _ERROR = b"\x00", b"\x01"

_Connection = tuple[asyncio.StreamReader, asyncio.StreamWriter]


def application(find_pod: _FindPod, plugin: TpuDevicePlugin) -> web.Application:
    """Build the kubelet's HTTP API. `find_pod` takes a namespace and a name."""
    app = web.Application()
    app[_FIND_POD], app[_PLUGIN] = find_pod, plugin
    app.router.add_get("/containerLogs/{namespace}/{pod}/{container}", _logs)
    app.router.add_route("*", "/portForward/{namespace}/{pod}", _port_forward)
    app.router.add_route("*", "/exec/{namespace}/{pod}/{container}", _exec)
    app.router.add_route("*", "/attach/{rest:.*}", _refuse_attach)
    return app


def _runner(request: web.Request) -> PodRunner:
    name = request.match_info["pod"]
    runner = request.app[_FIND_POD](request.match_info["namespace"], name)
    if runner is None:
        raise web.HTTPNotFound(text=f'pod "{name}" does not exist')
    return runner


async def _refuse_attach(request: web.Request) -> web.Response:
    raise web.HTTPBadRequest(text="The sandbox has no containers to attach to.")


async def _exec(request: web.Request) -> web.StreamResponse:
    ray, name = _runner(request).ray, request.match_info["container"]
    socket = web.WebSocketResponse(protocols=["v4.channel.k8s.io"], max_msg_size=0, compress=False)
    if not socket.can_prepare(request).protocol or request.query.get("tty") == "1":
        raise web.HTTPBadRequest(
            text="The sandbox runs commands over a websocket (v4.channel.k8s.io) with no terminal, "
            "and does not speak kubectl's SPDY."
        )
    process = ray.process if ray and ray.container["name"] == name else None
    if not (process and process.exec_socket.exists()):
        raise web.HTTPBadRequest(
            text=f'The sandbox runs commands only beside a running Ray, and "{name}" has none.'
        )
    await socket.prepare(request)
    wanted = [request.query.get(stream) == "1" for stream in ("input", "output", "error")]
    with contextlib.suppress(OSError):
        await serve_exec(socket, process.exec_socket, request.query.getall("command"), wanted)
    await socket.close()
    return socket


def _choose_log(container: KubeletContainer, pod: str, *, previous: bool) -> Log:
    log = container.previous_log if previous else container.log
    if log is not None:
        return log
    where = f'container "{container.name}" in pod "{pod}"'
    if previous:
        raise web.HTTPBadRequest(text=f"previous terminated {where} not found")
    reason = container.state["waiting"]["reason"]
    raise web.HTTPBadRequest(text=f"{where} is waiting to start: {reason}")


def _render(lines: list[tuple[datetime, str]], query: Mapping[str, str]) -> bytes:
    since = datetime.min.replace(tzinfo=timezone.utc)
    if "sinceSeconds" in query:
        since = datetime.now(timezone.utc) - timedelta(seconds=int(query["sinceSeconds"]))
    elif "sinceTime" in query:
        since = parse_time(query["sinceTime"])
    stamp = "%Y-%m-%dT%H:%M:%S.%f000Z " if query.get("timestamps") == "true" else ""
    return "".join(f"{at.strftime(stamp)}{text}\n" for at, text in lines if at >= since).encode()


async def _logs(request: web.Request) -> web.StreamResponse:
    query, name = request.query, request.match_info["container"]
    container = next((c for c in _runner(request).status.containers if c.name == name), None)
    if container is None:
        raise web.HTTPNotFound(text=f'container "{name}" not found')
    log = _choose_log(
        container, request.match_info["pod"], previous=query.get("previous") == "true"
    )
    sent = max(0, log.written - int(query.get("tailLines", log.written)))
    room = int(query.get("limitBytes", 2**62))
    response = web.StreamResponse(headers={"Content-Type": "text/plain"})
    await response.prepare(request)
    with contextlib.suppress(ConnectionError):
        while True:
            is_last = log.closed or query.get("follow") != "true"
            text, sent = _render(log.after(sent), query)[:room], log.written
            room -= len(text)
            await response.write(text)
            if is_last or not room or request.transport is None:
                break
            await asyncio.sleep(0.2)
    return response


async def _port_forward(request: web.Request) -> web.StreamResponse:
    runner = _runner(request)
    socket = web.WebSocketResponse(protocols=["v4.channel.k8s.io"], max_msg_size=0, compress=False)
    ports = request.query.getall("port", [])
    if not socket.can_prepare(request).ok or len(ports) != 1 or not ports[0].isdecimal():
        raise web.HTTPBadRequest(
            text="The sandbox forwards one port at a time over a websocket (v4.channel.k8s.io), "
            "and does not speak kubectl's SPDY."
        )
    port = int(ports[0])
    await socket.prepare(request)
    with contextlib.suppress(ConnectionError):
        for channel in (_DATA, _ERROR):
            await socket.send_bytes(channel + port.to_bytes(2, "little"))
        if connection := await _connect(runner, port, request.app[_PLUGIN]):
            await _relay(socket, *connection)
        else:
            metadata = runner.pod["metadata"]
            message = (
                f"error forwarding port {port} to pod {metadata['name']}, uid {metadata['uid']}: "
                f"failed to connect to localhost:{port} inside namespace: "
                f"dial tcp4 127.0.0.1:{port}: connect: connection refused"
            )
            await socket.send_bytes(_ERROR + message.encode())
    await socket.close()
    return socket


async def _connect(runner: PodRunner, port: int, plugin: TpuDevicePlugin) -> _Connection | None:
    """Connect to a Pod's port. None if nothing listens."""
    if port == PORT and is_plugin(runner.pod):
        return await plugin.connect(runner.pod["spec"]["nodeName"])
    if not (runner.ray and runner.ray.process):
        return None
    real = runner.ray.pod_ports.get(port)
    # All Pods share loopback with the user's own programs, which no port-forward may reach.
    if real or await asyncio.to_thread(runner.ray.process.listens_on, port):
        with contextlib.suppress(OSError):
            return await asyncio.open_connection(LOOPBACK, real or port)
    return None


async def _relay(
    socket: web.WebSocketResponse, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
) -> None:
    """Copy both ways until either side closes."""

    async def to_pod() -> None:
        async for message in socket:
            if message.type is WSMsgType.BINARY and message.data[:1] == _DATA:
                writer.write(message.data[1:])
                await writer.drain()

    async def from_pod() -> None:
        while data := await reader.read(2**16):
            await socket.send_bytes(_DATA + data)

    with contextlib.closing(writer):
        await first_of(to_pod(), from_pod())
