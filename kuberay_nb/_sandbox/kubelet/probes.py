"""Repeat a container's readiness and liveness probes. No probe starts a process."""

from __future__ import annotations

import asyncio
import re
from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass

import aiohttp

from kuberay_nb._core.manifest import dig, dig_items
from kuberay_nb._sandbox.api import Object
from kuberay_nb._sandbox.network import LOOPBACK

_OWN_URL = re.compile(r"http://(?:localhost|127\.0\.0\.1):(\d+)(/[\w./-]*)?")
# Many nodes share a few cores, so an answer may take this many times longer than a probe allows.
_PATIENCE = 10


@dataclass(frozen=True)
class Probe:
    """One probe of a container. `ports` has the real port behind each of the Pod's."""

    spec: Object
    container: Object
    ports: Mapping[int, int]

    @property
    def targets(self) -> list[tuple[int, str | None]]:
        """The ports that must answer, each with its HTTP path if it has one.

        A command is never run: it stands for the Pod's own URLs that it names.
        """
        if action := self.spec.get("httpGet") or self.spec.get("tcpSocket"):
            named = {p.get("name"): p["containerPort"] for p in dig_items(self.container, "ports")}
            path = "/" + action.get("path", "").lstrip("/") if "httpGet" in self.spec else None
            return [(named.get(action["port"], action["port"]), path)]
        command = " ".join(dig(self.spec, "exec", "command", default=[]))
        return [(int(port), path or "/") for port, path in _OWN_URL.findall(command)]

    async def failure(self) -> str | None:
        """Probe once, and say why it failed, if it did."""
        seconds = _PATIENCE * self.spec.get("timeoutSeconds", 1)
        for port, path in self.targets:
            refused = f"dial tcp {LOOPBACK}:{port}: connect: connection refused"
            if port not in self.ports:
                return refused
            try:
                status = await asyncio.wait_for(_status(self.ports[port], path), seconds)
            except asyncio.TimeoutError:
                return "context deadline exceeded"
            except (OSError, aiohttp.ClientError):
                return refused
            if status >= 400:
                return f"HTTP probe failed with statuscode: {status}"
        return None

    async def results(self, *, passing: bool) -> AsyncIterator[tuple[bool, str | None]]:
        """Yield each attempt's failure, after the verdict that the thresholds give so far."""
        against = 0
        while True:
            failure = await self.failure()
            against = against + 1 if bool(failure) == passing else 0
            if against >= self.spec["failureThreshold" if passing else "successThreshold"]:
                passing, against = not passing, 0
            yield passing, failure
            await asyncio.sleep(self.spec["periodSeconds"])


async def _status(port: int, path: str | None) -> int:
    if path is None:
        _, writer = await asyncio.open_connection(LOOPBACK, port)
        writer.close()
        return 200
    url = f"http://{LOOPBACK}:{port}{path}"
    async with aiohttp.request("GET", url, allow_redirects=False) as response:
        return response.status
