"""The sandbox's network: every server is on loopback, where a port stands for a Pod's port."""

from __future__ import annotations

import contextlib
import ssl
from collections.abc import AsyncIterator, Iterator, Mapping

import ephemeral_port_reserve
from aiohttp import web

from kuberay_nb._core.manifest import dig, dig_mapping
from kuberay_nb._sandbox.api import Object

LOOPBACK = "127.0.0.1"


class Network:
    """Maps the ports of the Pods that run Ray to real ones."""

    def __init__(self) -> None:
        self._listening: dict[str, tuple[Object, Mapping[int, int]]] = {}

    @contextlib.contextmanager
    def listening(self, pod: Object, ports: Mapping[int, int]) -> Iterator[None]:
        """Register a Pod's ports for the length of a block."""
        uid = pod["metadata"]["uid"]
        self._listening[uid] = pod, ports
        try:
            yield
        finally:
            del self._listening[uid]

    def pod_url(self, pod: Object, port: int) -> str | None:
        """The real URL of a Pod's port. None if the Pod runs no Ray, or Ray has no such port."""
        _, ports = self._listening.get(pod["metadata"]["uid"], (pod, {}))
        return f"http://{LOOPBACK}:{ports[port]}" if port in ports else None

    def pod_behind(self, service: Object | None) -> Object | None:
        """Find a Pod that runs Ray and that the Service selects."""
        return next((pod for pod, _ in self._listening.values() if selects(service, pod)), None)


def reserved_port() -> int:
    """A port for a server that starts later, which no connection is given meanwhile."""
    return int(ephemeral_port_reserve.reserve(LOOPBACK))


def selects(service: Object | None, pod: Object) -> bool:
    """Whether a Service's selector matches a Pod of its namespace. An empty one matches none."""
    if dig(service, "metadata", "namespace") != pod["metadata"]["namespace"]:
        return False
    selector = dig_mapping(service, "spec", "selector")
    return bool(selector) and selector.items() <= dig_mapping(pod, "metadata", "labels").items()


@contextlib.asynccontextmanager
async def serving(
    app: web.Application, *, host: str = LOOPBACK, port: int = 0, tls: ssl.SSLContext | None = None
) -> AsyncIterator[str]:
    """Serve an application on loopback for the length of a block. Yields its `host:port`."""
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1)
    await runner.setup()
    try:
        await web.TCPSite(runner, host, port, ssl_context=tls).start()
        yield f"{host}:{runner.addresses[0][1]}"
    finally:
        await runner.cleanup()
