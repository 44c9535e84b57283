"""`Hosts` with the real relay, keepers and warm processes on this machine, and no Ray."""

import asyncio
import contextlib
import multiprocessing
import os
import socket
import tempfile
import time

from kuberay_nb._api.hosts import Hosts
from kuberay_nb._core.records import Pod
from kuberay_nb._core.redaction import Masker
from kuberay_nb._ray.hold import Released, cells_plan
from kuberay_nb._ray.remote.keeper import Keeper
from kuberay_nb._ray.remote.relay import Relay
from kuberay_nb._spec import programs

TOKEN = b"t" * 64
SECRET = "planted-in-a-pod-7c41"
FORK = multiprocessing.get_context("fork")


def relay(plan, count, addresses):
    async def serve():
        relay = Relay(plan, count)
        sides = (relay.serve_keeper, relay.serve_kernel)
        addresses.send([await relay.listen("127.0.0.1", plan["fingerprint"], s) for s in sides])
        await relay.run()

    asyncio.run(serve())


def keeper(plan, address, host):
    env = {**os.environ, "PYTHONUNBUFFERED": "1", "TPU_WORKER_ID": str(host)}
    plan = {**plan, "folder": f"{plan['folder']}/{host}"}
    Keeper(plan, lambda: env).serve(address, TOKEN, host)


class LocalHold:
    """Stands where the Ray job and the port-forward would."""

    excludes = ()
    masker = Masker(secrets=[SECRET])

    def __init__(self, count, folder, idle_seconds=600, **plan):
        self.plan = {**cells_plan(TOKEN, folder), "guard": programs.source("guard"), **plan}
        self.folder, self.idle_seconds = folder, idle_seconds
        self.pods = [
            Pod(name=f"pod-{n}", uid=str(n), group="tpu", is_head=False, status="", ready=True)
            for n in range(count)
        ]
        self.relay, self.keepers, self.connections = None, [], []

    def take(self):
        if self.relay is None:
            ours, theirs = FORK.Pipe()
            self.relay = FORK.Process(target=relay, args=(self.plan, len(self.pods), theirs))
            self.relay.start()
            for_keepers, self.address = ours.recv()
            self.keepers = [
                FORK.Process(target=keeper, args=(self.plan, for_keepers, host))
                for host in range(len(self.pods))
            ]
            for process in self.keepers:
                process.start()

    def connect(self):
        if not self.relay.is_alive():
            self.release()
            raise Released("The hold has ended.")
        connection = socket.create_connection(self.address)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connection.sendall(TOKEN)
        self.connections.append(connection)
        return connection

    def release(self):
        if self.relay:
            self.relay.kill()
            end = time.monotonic() + 10
            for process in (self.relay, *self.keepers):
                process.join(max(end - time.monotonic(), 0))
                process.kill()
        for connection in self.connections:
            connection.close()
        self.relay = None


def attach(hold, working_dir=None, allow_pickle=False):
    """Another kernel's handle on the same hosts."""
    return Hosts(None, hold, working_dir=working_dir, allow_pickle=allow_pickle)


@contextlib.contextmanager
def local_hosts(count, working_dir=None, **plan):
    with (
        tempfile.TemporaryDirectory() as folder,
        attach(LocalHold(count, folder, **plan), working_dir) as hosts,
    ):
        yield hosts
