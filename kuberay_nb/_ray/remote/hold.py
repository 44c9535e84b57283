"""The Ray job that holds hosts for a notebook: the relay here, and a keeper on each host."""

from __future__ import annotations

import asyncio
import secrets
import signal
from typing import Any

import ray

from kuberay_nb._ray.remote.claim import Holder, host_environment, say, take_hosts
from kuberay_nb._ray.remote.keeper import Keeper
from kuberay_nb._ray.remote.relay import Relay
from kuberay_nb._ray.remote.wire import TOKEN_BYTES, fingerprint

END_SECONDS = 5


class Host(Holder):
    def keep(self, plan: dict[str, Any], address: tuple[str, int], token: bytes, host: int) -> None:
        Keeper(plan, lambda: host_environment(plan)).serve(address, token, host)


async def serve(plan: dict[str, Any], actors: list[Any]) -> None:
    relay, token = Relay(plan, len(actors)), secrets.token_hex(TOKEN_BYTES // 2).encode()
    here = ray.util.get_node_ip_address()
    address = await relay.listen(here, fingerprint(token), relay.serve_keeper)

    async def keep(number: int) -> None:
        try:
            await actors[number].keep.remote(plan, address, token, number)
        except ray.exceptions.RayError as error:
            say(f"Lost host {number}: {error}")
        # A node that vanishes closes no connection, but Ray notices.
        relay.lose(number)

    keeping = [asyncio.ensure_future(keep(number)) for number in range(len(actors))]
    for ending in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(ending, relay.end)
    _, port = await relay.listen("127.0.0.1", plan["fingerprint"], relay.serve_kernel)
    say(f"Cells come by port {port}.")
    if await relay.run():
        say(f"Released: no cell ran for {relay.idle_seconds:g} s, which is the idle_timeout.")
    await asyncio.wait(keeping, timeout=END_SECONDS)


def main(command: str, plan: dict[str, Any]) -> None:
    asyncio.run(serve(plan, [actor for actor, _ in take_hosts(plan, Host)]))
