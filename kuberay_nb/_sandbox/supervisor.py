"""The detached process that runs one sandbox: its control plane, and every stand-in as a task."""

from __future__ import annotations

import asyncio
import contextlib
import logging
import os
import signal
import sys
from collections.abc import Coroutine
from pathlib import Path
from typing import Any

import aiohttp
import msgspec
from msgspec.structs import replace

from kuberay_nb._core.errors import Error
from kuberay_nb._profiles.inventory import Inventory
from kuberay_nb._sandbox.admission import register_webhooks, serve_webhooks
from kuberay_nb._sandbox.api import ApiError, AsyncClient, cancel_all, until_answered
from kuberay_nb._sandbox.control_plane import ControlPlane
from kuberay_nb._sandbox.controllers import Kueue, start_kuberay
from kuberay_nb._sandbox.crds import install_crds, read_crds
from kuberay_nb._sandbox.credentials import STAND_INS, USER, Credentials
from kuberay_nb._sandbox.home import Home, SupervisorRecord
from kuberay_nb._sandbox.kubelet.device_plugin import TpuDevicePlugin
from kuberay_nb._sandbox.kubelet.kubelet import serve_nodes
from kuberay_nb._sandbox.kubelet.ray_nodes import RayNodes
from kuberay_nb._sandbox.network import Network, reserved_port
from kuberay_nb._sandbox.nodes import install_nodes, install_storage_classes
from kuberay_nb._sandbox.operator.manager import OperatorManager
from kuberay_nb._sandbox.releases import kuberay_release
from kuberay_nb._sandbox.services import Services

log = logging.getLogger(__name__)

_JOB_POLL_SECONDS = 60


def main(folder: str, lock_fd: str, asked: str) -> None:
    """Run in a home. `lock_fd` holds its `alive_lock`, and `asked` is a record as JSON."""
    home = Home(Path(folder))
    _detach(home)
    os.set_inheritable(int(lock_fd), False)
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(name)s: %(message)s")
    record = msgspec.json.decode(asked, type=SupervisorRecord)
    try:
        asyncio.run(_Supervisor(home, record, int(lock_fd)).run())
    except (Error, ApiError, OSError) as error:
        home.failure.write_text(str(error))
        raise
    finally:
        home.clear()


class _Supervisor:
    def __init__(self, home: Home, asked: SupervisorRecord, lock_fd: int) -> None:
        self._home = home
        self._crds = read_crds(Path(asked.crds)) if asked.crds else None
        self._credentials = Credentials(home.control_plane)
        self._kubelet_port, self._webhook_port = reserved_port(), reserved_port()
        self._plane = ControlPlane(home, self._credentials, port=reserved_port(), lock_fd=lock_fd)
        self._record = replace(asked, pid=os.getpid(), programs_group=self._plane.group)
        self._rays = RayNodes(TpuDevicePlugin(), Network())
        self._tasks: list[asyncio.Task[None]] = []

    async def run(self) -> None:
        self._home.write_record(self._record)
        stop = asyncio.Event()
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
        async with aiohttp.ClientSession(
            self._plane.server,
            connector=aiohttp.TCPConnector(ssl=self._credentials.client_tls()),
            headers={"Authorization": f"Bearer {self._credentials.tokens[STAND_INS]}"},
        ) as session:
            serving = self._spawn(self._serve(AsyncClient(session)))
            try:
                while not (stop.is_set() or serving.done()):
                    await asyncio.sleep(0.2)
                    self._check()
            finally:
                await self._shut_down()

    async def _serve(self, api: AsyncClient) -> None:
        """Start, and return once there has been no request and no Ray job for the idle time."""
        await self._start(api)
        usage, limit = self._plane.usage, self._record.idle_seconds
        while usage.idle_seconds <= limit:
            await asyncio.sleep(min(_JOB_POLL_SECONDS, limit / 4))
            if await self._rays.has_jobs():
                usage.touch()
        log.info("stopping: unused for %.0f s", limit)

    async def _start(self, api: AsyncClient) -> None:
        tls = self._credentials.server_tls()
        self._plane.start_etcd()
        self._plane.start_api_server()
        await until_answered(lambda: api.get("/readyz"))
        self._plane.start_scheduler()
        self._spawn(serve_webhooks(port=self._webhook_port, tls=tls, api=api))
        await register_webhooks(api, port=self._webhook_port, ca_bundle=self._credentials.ca_bundle)
        await install_crds(api, self._crds)
        kueue = Kueue(api, self._home.control_plane / "kueue") if self._record.kueue else None
        if kueue:
            await kueue.install_crds()
        # After the CRDs, or the garbage collector would not learn of them for half a minute.
        self._plane.start_controllers()
        await install_storage_classes(api)
        inventory = Inventory.load(self._home.inventory)
        await install_nodes(api, inventory, kubelet_port=self._kubelet_port)
        await self._start_operator(api)
        if kueue:
            await kueue.start(self._plane)
        self._spawn(
            serve_nodes(api, self._rays, folder=self._home.nodes, port=self._kubelet_port, tls=tls)
        )
        await until_answered(lambda: api.get("/api/v1/namespaces/default/serviceaccounts/default"))
        server = self._plane.server
        self._credentials.write_kubeconfig(self._home.kubeconfig, server=server, user=USER)
        self._plane.usage.touch()
        self._home.write_record(replace(self._record, server=server))
        log.info("ready at %s", server)

    async def _start_operator(self, api: AsyncClient) -> None:
        if self._record.kuberay is None:
            self._spawn(OperatorManager(api, self._rays.network).run())
            return
        services = Services(api, self._rays.network, port=reserved_port())
        self._spawn(services.run())
        release = kuberay_release(self._record.kuberay)
        await start_kuberay(api, self._plane, release, proxy=services.proxy)

    def _spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        self._tasks.append(asyncio.create_task(work))
        return self._tasks[-1]

    def _check(self) -> None:
        """Raise if any part has failed: half a sandbox would only mislead."""
        self._plane.check()
        for task in self._tasks:
            if task.done():
                task.result()

    async def _shut_down(self) -> None:
        with contextlib.suppress(OSError):  # the folder may have been deleted
            self._home.write_record(self._record)
        await cancel_all(self._tasks)
        self._plane.stop()


def _detach(home: Home) -> None:
    """Fork and leave the starter, so that a kernel that ends its children spares the sandbox."""
    recorded, done = os.pipe()
    if pid := os.fork():
        home.write_record(SupervisorRecord(pid=pid))
        os._exit(0)
    os.close(done)
    os.read(recorded, 1)
    os.close(recorded)


if __name__ == "__main__":
    main(*sys.argv[1:])
