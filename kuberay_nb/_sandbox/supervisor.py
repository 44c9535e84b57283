"""The detached process that runs one sandbox: its control plane, and every stand-in as a task."""

from __future__ import annotations

import argparse
import asyncio
import contextlib
import logging
import os
import signal
from collections.abc import Coroutine
from pathlib import Path
from typing import Any

import aiohttp
import ephemeral_port_reserve
from msgspec.structs import replace

from kuberay_nb._core.errors import Error
from kuberay_nb._profiles.inventory import Inventory
from kuberay_nb._sandbox.admission import register_webhooks, serve_webhooks
from kuberay_nb._sandbox.api import ApiError, AsyncClient
from kuberay_nb._sandbox.control_plane import ControlPlane
from kuberay_nb._sandbox.controllers import Kueue, start_kuberay
from kuberay_nb._sandbox.crds import install_crds, read_crds
from kuberay_nb._sandbox.credentials import STAND_INS, USER, Credentials
from kuberay_nb._sandbox.home import Home, SupervisorRecord
from kuberay_nb._sandbox.kubelet.device_plugin import TpuDevicePlugin
from kuberay_nb._sandbox.kubelet.kubelet import serve_nodes
from kuberay_nb._sandbox.kubelet.ray_nodes import RayNodes
from kuberay_nb._sandbox.network import LOOPBACK, Network
from kuberay_nb._sandbox.nodes import install_nodes, install_storage_classes
from kuberay_nb._sandbox.operator.manager import OperatorManager
from kuberay_nb._sandbox.releases import KUEUE, kuberay_release
from kuberay_nb._sandbox.services import Services

log = logging.getLogger(__name__)

_JOB_POLL_SECONDS = 60


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("home", type=Path)
    parser.add_argument("--crds", type=Path)
    parser.add_argument("--kuberay", type=kuberay_release)
    parser.add_argument("--kueue", action="store_true")
    parser.add_argument("--idle-seconds", type=float, required=True)
    parser.add_argument("--lock-fd", type=int, required=True)
    args = parser.parse_args()
    home = Home(args.home)
    _detach(home)
    os.set_inheritable(args.lock_fd, False)
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(name)s: %(message)s")
    try:
        asyncio.run(_Supervisor(home, args).run())
    except (Error, ApiError, OSError) as error:
        home.failure.write_text(str(error))
        raise
    finally:
        home.clear()


class _Supervisor:
    def __init__(self, home: Home, args: argparse.Namespace) -> None:
        self._home = home
        self._kuberay, self._has_kueue = args.kuberay, args.kueue
        crds = args.kuberay.folder / "crd" / "bases" if args.kuberay else args.crds
        self._crds = read_crds(crds) if crds else None
        self._idle_seconds = args.idle_seconds
        self._credentials = Credentials(home.control_plane)
        # Reserved, or a connection made before its server starts could be given the port.
        api_port, self._kubelet_port, self._webhook_port = (
            ephemeral_port_reserve.reserve(LOOPBACK) for _ in range(3)
        )
        self._plane = ControlPlane(home, self._credentials, port=api_port, lock_fd=args.lock_fd)
        self._record = SupervisorRecord(
            pid=os.getpid(),
            programs_group=self._plane.group,
            crds=str(crds) if crds else None,
            kuberay=args.kuberay.version if args.kuberay else None,
            kueue=KUEUE.version if args.kueue else None,
        )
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
            serving = self._spawn(self._serve(session))
            try:
                while not (stop.is_set() or serving.done()):
                    await asyncio.sleep(0.2)
                    self._check()
            finally:
                await self._shut_down()

    async def _serve(self, session: aiohttp.ClientSession) -> None:
        """Start, and return once there has been no request and no Ray job for the idle time."""
        await self._start(session)
        usage = self._plane.usage
        while usage.idle_seconds <= self._idle_seconds:
            await asyncio.sleep(min(_JOB_POLL_SECONDS, self._idle_seconds / 4))
            if await self._rays.has_jobs():
                usage.touch()
        log.info("stopping: unused for %.0f s", self._idle_seconds)

    async def _start(self, session: aiohttp.ClientSession) -> None:
        api, tls = AsyncClient(session), self._credentials.server_tls()
        self._plane.start_etcd()
        self._plane.start_api_server()
        await _until_served(session, "/readyz")
        self._plane.start_scheduler()
        self._spawn(serve_webhooks(port=self._webhook_port, tls=tls, api=api))
        await register_webhooks(api, port=self._webhook_port, ca_bundle=self._credentials.ca_bundle)
        await install_crds(api, self._crds)
        kueue = Kueue(api, self._home.control_plane / "kueue") if self._has_kueue else None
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
        await _until_served(session, "/api/v1/namespaces/default/serviceaccounts/default")
        server = self._plane.server
        self._credentials.write_kubeconfig(self._home.kubeconfig, server=server, user=USER)
        self._plane.usage.touch()
        self._home.write_record(replace(self._record, server=server))
        log.info("ready at %s", server)

    async def _start_operator(self, api: AsyncClient) -> None:
        if self._kuberay is None:
            self._spawn(OperatorManager(api, self._rays.network).run())
            return
        services = Services(api, self._rays.network, port=ephemeral_port_reserve.reserve(LOOPBACK))
        self._spawn(services.run())
        await start_kuberay(api, self._plane, self._kuberay, proxy=services.proxy)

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
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        self._plane.stop()


async def _until_served(session: aiohttp.ClientSession, path: str) -> None:
    while True:
        with contextlib.suppress(aiohttp.ClientError):
            async with session.get(path) as response:
                if response.ok:
                    return
        await asyncio.sleep(0.1)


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
    main()
