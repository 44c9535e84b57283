"""Run a real Ray node for each Pod: choose its ports, find its head, and guard its processes."""

from __future__ import annotations

import asyncio
import contextlib
import json
import os
import random
import re
import secrets
import shlex
import shutil
import socket
import sys
import tempfile
from asyncio.subprocess import Process
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import psutil

from kuberay_nb._core import labels
from kuberay_nb._core.manifest import dig
from kuberay_nb._core.quantities import quantity_or_none
from kuberay_nb._ray.listener import tcp_sockets
from kuberay_nb._sandbox.api import Object, first_of
from kuberay_nb._sandbox.kubelet.containers import Crash, Exit, Log, Read
from kuberay_nb._sandbox.kubelet.device_plugin import Chips, TpuDevicePlugin
from kuberay_nb._sandbox.kubelet.ray_settings import (
    INSIDE,
    PORT_NAMES,
    RAY_PYTHON,
    RaySettings,
    StartLine,
    check_memory,
)
from kuberay_nb._sandbox.kubelet.volumes import Mounts
from kuberay_nb._sandbox.network import (
    LOOPBACK,
    DashboardClient,
    DashboardError,
    Network,
    answers,
    declared_port,
    selects,
)

# Long enough for a worker to tell its head that it is leaving.
_GRACE_SECONDS = 5

_KILLED = 137

# Enough for every lesson's cluster and a drill's at once.
_MAX_RAY_PODS = 20
# Below the ports that the system hands out, so none is taken between choosing and binding.
_PORT_RANGE = (20_000, 32_000)

_Annotate = Callable[[str], Awaitable[None]]


@dataclass(eq=False)
class ContainerRun:
    """One run of a container, with all that its programs are started with."""

    pod: Object
    container: Object
    variables: Mapping[str, str]
    mounts: Mounts
    log: Log
    read: Read

    @contextlib.contextmanager
    def linked(self, **folders: Path) -> Iterator[tuple[Path, dict[str, str]]]:
        """Yield a folder of links to its own folders and these, and its mounted files' links."""
        with temporary_links(self.mounts.own_folders(self.container) | folders) as links:
            yield links, self.mounts.link_files(self.container, links)


@dataclass(eq=False)
class RayNode(ContainerRun):
    """One run of a container that starts Ray."""

    line: StartLine
    chips: Chips | None
    is_up: bool = False
    is_leaving: bool = False
    ports: dict[str, int] = field(default_factory=dict)  # empty if it runs no Ray
    pod_ports: dict[int, int] = field(default_factory=dict)
    process: RayProcess | None = None

    @property
    def coordinator(self) -> str:
        """The host that coordinates JAX on this node's slice. Empty if the node has no peers."""
        names = ("MEGASCALE_COORDINATOR_ADDRESS", "TPU_PROCESS_ADDRESSES", "TPU_WORKER_HOSTNAMES")
        hosts = next(filter(None, map(self.variables.get, names)), "")
        return re.split("[,:]", hosts)[0]


class RayNodes:
    """All the Ray nodes of the sandbox."""

    def __init__(self, plugin: TpuDevicePlugin, network: Network) -> None:
        self.plugin, self.network = plugin, network
        self._nodes: set[RayNode] = set()
        self._spare_token = secrets.token_urlsafe(32)
        self._starting = asyncio.Semaphore(max(4, os.cpu_count() or 1))

    async def has_jobs(self) -> bool:
        """Whether any head reports a job that has not ended."""
        heads = [node.process for node in self._nodes if node.line.is_head and node.process]
        return any(await asyncio.gather(*(head.has_jobs() for head in heads)))

    async def until_head(self, address: str, worker: ContainerRun) -> RayNode:
        """Wait for the head that a worker's `service:port` leads to."""
        host, _, port = address.partition(":")
        while True:
            heads = [
                node
                for node in self._nodes
                if node.is_up and node.line.is_head and not node.is_leaving
                if node.pod["metadata"]["namespace"] == worker.pod["metadata"]["namespace"]
                if str(node.line.number("port", 6379)) == port
            ]
            service = await worker.read("services", host.partition(".")[0]) if heads else None
            for head in heads:
                if selects(service, head.pod):
                    return head
            await asyncio.sleep(1 if heads and not service else 0.2)

    async def run(
        self, node: RayNode, annotate: _Annotate, watch: Callable[[], Coroutine[Any, Any, None]]
    ) -> Exit:
        """Run a container's Ray until it exits. Cancelling ends every process of it.

        `watch` runs once Ray is up, and Ray is killed if it returns.
        """
        check_memory(node.line, node.container)
        head = node if node.line.is_head else await self._head_of(node)
        folders = _folders(node, head)
        why_not = self._why_no_ray(node, head)
        self._nodes.add(node)
        try:
            if why_not:
                node.log.write(why_not)
                await annotate(why_not)
                node.is_up = True
                await watch()
                return Exit(_KILLED)
            self._choose_ports(node)
            async with contextlib.AsyncExitStack() as stack:
                async with self._starting:
                    process = await self._start(node, head, folders, stack)
                    await annotate(process.settings.note)
                    node.is_up = await process.until_healthy()
                if node.is_up:
                    await first_of(process.wait(), watch())
                return Exit(process.exit_code)
        finally:
            node.is_up = False
            self._nodes.discard(node)

    async def _head_of(self, worker: RayNode) -> RayNode:
        address = worker.line.value("address")
        if not address:
            raise Crash("`--address` is a required flag unless starting a head node with `--head`.")
        try:
            return await asyncio.wait_for(self.until_head(address, worker), 120)
        except asyncio.TimeoutError:
            raise Crash(f"ConnectionError: Failed to connect to GCS at {address}.") from None

    def _why_no_ray(self, node: RayNode, head: RayNode) -> str | None:
        if head is not node and not head.ports:
            return f"{labels.NO_RAY}, because its head runs none."
        if sum(bool(n.ports) and not n.is_leaving for n in self._nodes) >= _MAX_RAY_PODS:
            return f"{labels.NO_RAY}, because the sandbox runs it in {_MAX_RAY_PODS} Pods at most."
        return None

    def _choose_ports(self, node: RayNode) -> None:
        for name in PORT_NAMES:
            taken = {port for other in self._nodes for port in other.ports.values()}
            while (port := random.randrange(*_PORT_RANGE)) in taken or not _is_free(port):
                pass
            node.ports[name] = port
        for peer in self._nodes - {node}:
            is_near = peer.pod["metadata"]["namespace"] == node.pod["metadata"]["namespace"]
            if is_near and peer.ports and node.coordinator and peer.coordinator == node.coordinator:
                node.ports["jax"] = peer.ports["jax"]

    async def _start(
        self, node: RayNode, head: RayNode, own: dict[str, Path], stack: contextlib.AsyncExitStack
    ) -> RayProcess:
        """Start Ray with its `own` folders. Closing `stack` ends it."""
        links, mounted = stack.enter_context(node.linked(**own))
        serve = declared_port(head.container, "serve")
        settings = RaySettings(node.line, node.ports, head.ports["port"], links, mounted, serve)
        variables = {**(node.chips.variables() if node.chips else {}), **node.variables}
        limits = dig(node.container, "resources", "limits", default={})
        sizes = [float(quantity_or_none(limits.get(name)) or 0) for name in ("cpu", "memory")]
        variables["SANDBOX_LIMITS"] = json.dumps(sizes)
        held_file = None
        is_polled = variables.pop("TPU_DEVICE_PLUGIN_ADDR", None)
        if node.chips:
            variables["SANDBOX_CHIPS"] = str(node.chips.count)
            variables["SANDBOX_COORDINATOR"] = node.coordinator or "localhost"
            held_file = (links / "tmp").readlink() / "held-chips.json"
            worker_id = variables.get("TPU_WORKER_ID", "")
            index = int(worker_id) if worker_id.isdecimal() else 0
            readings = self.plugin.serving(node.chips, host_index=index, held_file=held_file)
            address = stack.enter_context(readings)
            if is_polled:
                variables["TPU_DEVICE_PLUGIN_ADDR"] = address
        environment = settings.environment(
            variables, spare_token=self._spare_token, dead_end=self.plugin.address
        )
        running = running_ray(settings, environment, node.log, held_file=held_file)
        node.process = await stack.enter_async_context(running)
        node.pod_ports = settings.pod_ports
        stack.callback(node.pod_ports.clear)
        stack.enter_context(self.network.listening(node.pod, node.pod_ports))
        return node.process


def _folders(node: RayNode, head: RayNode) -> dict[str, Path]:
    """A node's temporary and spill folders. A worker inherits its head's paths, as in Ray."""
    paths = {"ray": node.line.value("temp-dir") or head.line.value("temp-dir") or "/tmp/ray"}
    spill = node.line.spill_directory(node.variables) or head.line.spill_directory(head.variables)
    if spill:
        paths["spill"] = spill
    for path in paths.values():
        if error := node.mounts.write_error(node.container, path):
            raise Crash(error)
    return {name: node.mounts.locate(node.container, path) for name, path in paths.items()}


def _is_free(port: int) -> bool:
    with socket.socket() as probe:
        try:
            probe.bind((LOOPBACK, port))
        except OSError:
            return False
    return True


class RayProcess:
    """A running `ray start`."""

    def __init__(self, settings: RaySettings, guard: Process, *, token: str) -> None:
        self.settings, self._guard = settings, guard
        self.exec_socket = settings.links / "exec"
        """Where the guard takes commands to run beside Ray."""
        dashboard = f"http://{LOOPBACK}:{settings.ports['dashboard-port']}"
        self._dashboard = DashboardClient(dashboard, token)

    @property
    def exit_code(self) -> int:
        """How Ray ended, or how it will when it is killed."""
        return _KILLED if self._guard.returncode is None else self._guard.returncode

    async def wait(self) -> int:
        return await self._guard.wait()

    async def until_healthy(self) -> bool:
        """Wait until the raylet, and a head's GCS, answer. False if it exits first."""
        line, ports = self.settings.line, self.settings.ports
        probes = [f"{ports['dashboard-agent-listen-port']}/api/local_raylet_healthz"]
        if line.is_head and (line.value("include-dashboard") or "").lower() != "false":
            probes.append(f"{ports['dashboard-port']}/api/gcs_healthz")
        for probe in probes:
            while not await answers(f"http://{LOOPBACK}:{probe}"):
                if self._guard.returncode is not None:
                    return False
                await asyncio.sleep(0.2)
        return True

    def listens_on(self, port: int) -> bool:
        """Whether a process of this Pod listens on a port."""
        try:
            processes = psutil.Process(self._guard.pid).children(recursive=True)
        except psutil.Error:
            return False
        for process in sorted(processes, key=lambda process: -process.pid):  # the newest first
            if any(not tcp.raddr and tcp.laddr[1] == port for tcp in tcp_sockets(process)):
                return True
        return False

    async def has_jobs(self) -> bool:
        try:
            jobs: Any = await self._dashboard.call("GET", "/api/jobs/")
        except DashboardError:
            return False
        return any(job["status"] in ("PENDING", "RUNNING") for job in jobs)

    async def stop_gracefully(self, seconds: float) -> None:
        with contextlib.suppress(ProcessLookupError, asyncio.TimeoutError):
            self._guard.terminate()
            await asyncio.wait_for(self.wait(), min(seconds, _GRACE_SECONDS))


@contextlib.asynccontextmanager
async def running_ray(
    settings: RaySettings, environment: Mapping[str, str], log: Log, *, held_file: Path | None
) -> AsyncIterator[RayProcess]:
    """Run Ray in `settings.links` for the length of a block, then end all its processes."""
    links = settings.links
    launch = {
        "asked": settings.line.words,
        "flags": settings.flags(own_spill_directory=(links / "spill").exists()),
        "raylet_port": settings.ports["node-manager-port"],
        "held_chips": held_file and str(held_file),
    }
    (links / "launch.json").write_text(json.dumps(launch))
    command = [RAY_PYTHON, str(INSIDE / "sandbox_launcher.py"), str(links / "launch.json")]
    async with guarded(command, links, environment, log) as guard:
        yield RayProcess(settings, guard, token=environment["RAY_AUTH_TOKEN"])


@contextlib.asynccontextmanager
async def guarded(
    command: list[str], links: Path, environment: Mapping[str, str], log: Log
) -> AsyncIterator[Process]:
    """Run a command for the length of a block, under a guard that kills all that it starts."""
    guard = await asyncio.create_subprocess_exec(
        *(sys.executable, INSIDE / "sandbox_guard.py", links),
        *command,
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.STDOUT,
        env=environment,
        cwd=links / "work",
        start_new_session=True,
    )
    assert guard.stdin and guard.stdout
    copying = asyncio.create_task(_copy(guard.stdout, log))
    try:
        yield guard
    finally:
        guard.stdin.close()
        await asyncio.wait([copying, asyncio.create_task(guard.wait())], timeout=30)


@contextlib.contextmanager
def temporary_links(targets: Mapping[str, Path]) -> Iterator[Path]:
    """Yield a temporary folder with a link to each target, and the Pods' `python`."""
    # Not the usual temporary folder, whose path may have spaces or be too long for a socket.
    links = Path(tempfile.mkdtemp(prefix="knb-", dir="/tmp"))
    try:
        for name, target in targets.items():
            target.mkdir(parents=True, exist_ok=True)
            (links / name).symlink_to(target)
        # With this file, Ray does not ask a metadata server which cloud it is on.
        (links / "home" / "ray_bootstrap_config.yaml").write_text("{}")
        (links / "bin").mkdir()
        for name in ("python", "python3"):
            program = links / "bin" / name
            program.write_text(f'#!/bin/sh\nexec {shlex.quote(RAY_PYTHON)} "$@"\n')
            program.chmod(0o700)
        yield links
    finally:
        shutil.rmtree(links, ignore_errors=True)


async def _copy(output: asyncio.StreamReader, log: Log) -> None:
    while not output.at_eof():
        with contextlib.suppress(ValueError):  # a line beyond the reader's limit is dropped
            log.write((await output.readline()).decode(errors="replace"))
