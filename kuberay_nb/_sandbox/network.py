"""The sandbox's network: every server is on loopback, where a port stands for a Pod's port."""

from __future__ import annotations

import asyncio
import contextlib
import json
import ssl
from collections.abc import AsyncIterator, Iterator, Mapping
from dataclasses import dataclass, field

import aiohttp
import ephemeral_port_reserve
from aiohttp import web

from kuberay_nb._core.manifest import dig, dig_int, dig_mapping, named
from kuberay_nb._sandbox.api import Object

LOOPBACK = "127.0.0.1"
RAY_PORTS = {"client": 10001, "dashboard": 8265, "gcs-server": 6379, "serve": 8000, "metrics": 8080}
"""Ray's usual ports, by the names that KubeRay knows them by."""

_TIMEOUT = aiohttp.ClientTimeout(total=30)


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


@dataclass(frozen=True)
class DashboardClient:
    """Calls a Ray dashboard's HTTP API."""

    url: str
    token: str = field(repr=False)

    async def call(self, method: str, path: str, body: object = None) -> Object:
        headers = {"X-Ray-Authorization": f"Bearer {self.token}"}
        try:
            async with aiohttp.request(
                method, self.url + path, json=body, headers=headers, timeout=_TIMEOUT
            ) as response:
                text = await response.text()
        except (aiohttp.ClientError, asyncio.TimeoutError) as error:
            raise DashboardError(f"{method} {path}: {error!r}") from error
        if not response.ok:
            raise DashboardError(f"{response.status} {response.reason} {text}", response.status)
        answer: Object = json.loads(text or "{}")
        return answer


class DashboardError(Exception):
    """A call to Ray's dashboard failed. `status` is None when Ray did not answer."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


async def answers(url: str) -> bool:
    """Whether a health check passes."""
    try:
        async with aiohttp.request("GET", url, timeout=aiohttp.ClientTimeout(total=10)) as response:
            return response.ok
    except (aiohttp.ClientError, asyncio.TimeoutError):
        return False


def declared_port(container: Object, name: str) -> int:
    """A container's port of this name, or else Ray's usual one."""
    return dig_int(named(container, "ports", name=name), "containerPort", default=RAY_PORTS[name])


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
