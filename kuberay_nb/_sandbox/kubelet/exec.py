"""Exec as a container runtime serves it, with version 4 of the websocket protocol.

No message closes the command's input. A client that goes closes it, and the command runs on.
"""

from __future__ import annotations

import asyncio
import contextlib
import json
import socket
from collections.abc import Sequence
from pathlib import Path

from aiohttp import WSMsgType, web

from kuberay_nb._sandbox.api import Object, first_of

_STDIN, _STATUS = b"\x00", b"\x03"


async def serve_exec(
    client: web.WebSocketResponse, guard: Path, command: Sequence[str], wanted: Sequence[bool]
) -> None:
    """Have a Pod's guard run a command. `wanted` says which of its three streams the client has."""
    with contextlib.ExitStack() as stack:

        async def opened(end: socket.socket) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
            reader, writer = await asyncio.open_unix_connection(sock=end)
            stack.callback(writer.close)
            return reader, writer

        ours, theirs = zip(*(socket.socketpair() for _ in wanted), strict=True)
        control = socket.socket(socket.AF_UNIX)
        for end in (*ours, *theirs, control):
            stack.enter_context(end)
        control.connect(str(guard))
        socket.send_fds(control, [b" "], [end.fileno() for end in theirs])
        for end in theirs:
            end.close()
        outcome, asking = await opened(control)
        asking.write(json.dumps(command).encode() + b"\n")
        (_, stdin), (stdout, _), (stderr, _) = [await opened(end) for end in ours]
        if not wanted[0]:
            stdin.close()

        async def to_command() -> None:
            async for message in client:
                is_input = message.type is WSMsgType.BINARY and message.data[:1] == _STDIN
                if is_input and not stdin.is_closing():
                    stdin.write(message.data[1:])
                    with contextlib.suppress(ConnectionError):
                        await stdin.drain()

        async def copy(output: asyncio.StreamReader, channel: int) -> None:
            while data := await output.read(2**15):
                if wanted[channel]:
                    await client.send_bytes(bytes([channel]) + data)

        async def from_command() -> None:
            # An empty frame on the first output says that the streams are up.
            await client.send_bytes(bytes([[*wanted, True].index(True, 1)]))
            await asyncio.gather(copy(stdout, 1), copy(stderr, 2))
            status = _status((await outcome.read()).decode() or "137")
            await client.send_bytes(_STATUS + json.dumps(status).encode())

        await first_of(to_command(), from_command())


def _status(outcome: str) -> Object:
    """The `Status` for an exit code, or for why the command did not start."""
    if outcome == "0":
        return {"metadata": {}, "status": "Success"}
    failure: Object = {"metadata": {}, "status": "Failure"}
    if not outcome.isdecimal():
        message = f"Internal error occurred: error executing command in container: {outcome}"
        return {**failure, "reason": "InternalError", "message": message, "code": 500}
    return {
        **failure,
        "reason": "NonZeroExitCode",
        "message": f"command terminated with non-zero exit code: exit code {outcome}",
        "details": {"causes": [{"reason": "ExitCode", "message": outcome}]},
    }
