"""Runs cases on real Ray nodes, started as the sandbox starts them: on loopback, with a token."""

from __future__ import annotations

import asyncio
import contextlib
import json
import secrets
import socket
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import psutil

from benchmarks.spill_calibration.grids import Case
from benchmarks.spill_calibration.meter import Use, disk_use
from kuberay_nb._core.quantities import MIB
from kuberay_nb._sandbox.kubelet.containers import Log
from kuberay_nb._sandbox.kubelet.ray_nodes import running_ray, temporary_links
from kuberay_nb._sandbox.kubelet.ray_settings import PORT_NAMES, RaySettings, StartLine

_SAMPLE_SECONDS = 0.03
_RUN_SECONDS = 600
_EMPTYING_SECONDS = 30


@dataclass(frozen=True)
class Node:
    settings: RaySettings
    environment: dict[str, str]
    spill_folder: Path
    raylet_pid: int

    def use(self) -> Use:
        return disk_use(self.spill_folder, self.raylet_pid)


async def measure(cases: Sequence[Case]) -> AsyncIterator[tuple[Case, Use]]:
    """The fullest node's peak in each case. The cases share one cluster, so one shape.

    It stops early if a run leaves files behind, which would count against the next.
    """
    async with contextlib.AsyncExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="spill-"))).resolve()
        nodes: list[Node] = []
        for index in range(cases[0].nodes):
            head = nodes[0] if nodes else None
            nodes.append(await _start(stack, folder / str(index), cases[0].store_mib, head))
        log = folder / "driver.log"
        driver = await stack.enter_async_context(_driver(nodes[0], log))
        for case in cases:
            peak = await asyncio.wait_for(_run(driver, case, nodes), _RUN_SECONDS)
            if peak is None:
                raise RuntimeError(f"{case} failed:\n{log.read_text()[-4000:]}")
            yield case, peak
            if case == cases[-1] or not await _empties(nodes):
                break


async def _run(driver: asyncio.subprocess.Process, case: Case, nodes: list[Node]) -> Use | None:
    driver.stdin.write(json.dumps(case._asdict()).encode() + b"\n")
    reply = asyncio.ensure_future(driver.stdout.readuntil(b"finished\n"))
    peak = Use(0, 0)
    while not reply.done():
        peak = max(peak, *(node.use() for node in nodes))
        await asyncio.sleep(_SAMPLE_SECONDS)
    return None if reply.exception() else peak


async def _empties(nodes: list[Node]) -> bool:
    """Ray deletes a run's files itself, usually soon after the last reference goes."""
    deadline = time.monotonic() + _EMPTYING_SECONDS
    while any(node.use().total_bytes for node in nodes):
        if time.monotonic() > deadline:
            return False
        await asyncio.sleep(0.2)
    return True


@contextlib.asynccontextmanager
async def _driver(head: Node, log: Path) -> AsyncIterator[asyncio.subprocess.Process]:
    with log.open("w") as errors:
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, Path(__file__).with_name("workloads.py")),
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            stderr=errors,
            env=head.environment,
            cwd=log.parent,
        )
    try:
        yield process
    finally:
        with contextlib.suppress(ProcessLookupError):
            process.kill()
        await process.wait()


async def _start(
    stack: contextlib.AsyncExitStack, folder: Path, store_mib: int, head: Node | None
) -> Node:
    folders = {name: folder / name for name in ("ray", "spill", "home", "tmp", "work")}
    links = stack.enter_context(temporary_links(folders))
    words = [f"--object-store-memory={store_mib * MIB}", "--include-log-monitor=false"]
    if head is None:
        words += ["--head", "--include-dashboard=false"]
    *ports, dead_end = _free_ports(len(PORT_NAMES) + 1)
    named = dict(zip(PORT_NAMES, ports, strict=True))
    gcs_port = head.settings.gcs_port if head else named["port"]
    settings = RaySettings(StartLine(tuple(words)), named, gcs_port, links)
    token = head.environment["RAY_AUTH_TOKEN"] if head else secrets.token_urlsafe(32)
    # Nobody reads Ray's metrics here, and collecting them is most of an idle node's work.
    quiet = {"REPORTER_UPDATE_INTERVAL_MS": "600000", "RAY_metrics_report_interval_ms": "600000"}
    environment = settings.environment(quiet, spare_token=token, dead_end=f"127.0.0.1:{dead_end}")
    log = Log()
    ray = await stack.enter_async_context(running_ray(settings, environment, log, held_file=None))
    if not await ray.until_healthy():
        raise RuntimeError("\n".join(["Ray did not start:", *(line for _, line in log.after(0))]))
    return Node(settings, environment, folder / "spill", _raylet_pid(links))


def _free_ports(count: int) -> list[int]:
    with contextlib.ExitStack() as stack:
        listeners = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [listener.getsockname()[1] for listener in listeners]


def _raylet_pid(links: Path) -> int:
    for child in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.NoSuchProcess):
            if child.name() == "raylet" and str(links) in " ".join(child.cmdline()):
                return child.pid
    raise RuntimeError("Ray started no raylet.")
