"""Runs on the head, between kernels and keepers, and remembers each host's last cell.

A kernel asks for a cell by its id, and gets its numbered events from a given one on, until `over`.
To ask again is harmless, so a dropped connection loses nothing and runs nothing twice. No other
cell starts on those hosts until some kernel has said that it has `seen` the end.
"""

from __future__ import annotations

import asyncio
import collections
import contextlib
import functools
import hmac
import time
from collections.abc import AsyncIterator
from typing import Any

from kuberay_nb._ray.remote.wire import (
    FAILURES,
    PIECE_BYTES,
    TOKEN_BYTES,
    Messages,
    fingerprint,
    message,
)

BEAT_SECONDS = 1
TOKEN_SECONDS = 30
KEPT_OUTPUT_BYTES = 32 * 2**20
KEPT_BETWEEN_CELLS = 100
EVENT_OVERHEAD_BYTES = 200


class Cell:
    """The events of one cell. Past a limit the oldest output goes, but never how a host ended."""

    def __init__(self, cell_id: str, hosts: list[int]) -> None:
        self.id, self.hosts, self.running = cell_id, hosts, set(hosts)
        self.events: dict[int, bytes] = {}
        self.outputs: collections.deque[int] = collections.deque()
        self.count = self.output_bytes = 0
        self.is_stopping = self.is_delivered = False
        self.changed = asyncio.Event()

    def add(self, host: int, header: dict[str, Any], body: bytes = b"") -> None:
        event = self.events[self.count] = message(body=body, host=host, n=self.count, **header)
        if header["kind"] == "ended":
            self.running.discard(host)
        else:
            self.outputs.append(self.count)
            self.output_bytes += len(event) + EVENT_OVERHEAD_BYTES
            while self.output_bytes > KEPT_OUTPUT_BYTES:
                oldest = self.events.pop(self.outputs.popleft())
                self.output_bytes -= len(oldest) + EVENT_OVERHEAD_BYTES
        self.count += 1
        self.wake()

    def wake(self) -> None:
        self.changed.set()
        self.changed = asyncio.Event()

    async def follow(self, start: int, writer: asyncio.StreamWriter) -> None:
        while True:
            changed, end, is_over = self.changed, self.count, not self.running
            events = [self.events[n] for n in range(start, end) if n in self.events]
            if is_over or not events:
                events.append(message("over" if is_over else "beat"))
            await write(writer, *events)
            if is_over:
                return
            start = end
            await changed.wait()


class Host:
    """What the relay knows of one host."""

    def __init__(self) -> None:
        self.outbox: asyncio.Queue[bytes] = asyncio.Queue()
        self.writer: asyncio.StreamWriter | None = None
        self.cell: Cell | None = None
        self.between_cells: collections.deque[dict[str, Any]] = collections.deque(
            maxlen=KEPT_BETWEEN_CELLS
        )
        self.version = ""
        self.is_lost = False


class Relay:
    """Make it inside the event loop."""

    def __init__(self, plan: dict[str, Any], count: int) -> None:
        self.plan = plan
        self.hosts = [Host() for _ in range(count)]
        self.asked: set[str] = set()
        self.used_at = time.monotonic()
        self.idle_seconds = plan["idle_seconds"]
        self.is_ending = False

    async def listen(self, address: str, token_print: str, serve: Any) -> tuple[str, int]:
        """Let `serve` have the connections to a free port that open with the right token."""
        accept = functools.partial(admit, token_print, serve)
        server = await asyncio.start_server(accept, address, 0, backlog=4096, limit=PIECE_BYTES)
        return address, server.sockets[0].getsockname()[1]

    def end(self) -> None:
        self.is_ending = True

    async def run(self) -> bool:
        """Return False after `end`, or True once no cell has run for `idle_seconds`."""
        while not self.is_ending and time.monotonic() - self.used_at < self.idle_seconds:
            await asyncio.sleep(BEAT_SECONDS)
            for cell in {host.cell for host in self.hosts if host.cell and host.cell.running}:
                self.used_at = time.monotonic()
                cell.wake()
        was_idle, self.is_ending = not self.is_ending, True
        for host in self.hosts:
            host.is_lost = True  # so that none is reported
            if host.writer:
                host.writer.close()
        return was_idle

    async def serve_keeper(self, messages: Any, writer: asyncio.StreamWriter) -> None:
        number = (await messages.__anext__())[0]["host"]
        host = self.hosts[number]
        host.writer = writer

        async def send() -> None:
            with contextlib.suppress(OSError):
                while True:
                    await write(writer, await host.outbox.get())

        sending = asyncio.ensure_future(send())
        try:
            async for header, body in messages:
                self.record(number, header, body)
        finally:
            sending.cancel()
            self.lose(number)

    def record(self, number: int, header: dict[str, Any], body: bytes = b"") -> None:
        host, kind = self.hosts[number], header["kind"]
        if kind == "replaced":
            host.version = ""
        elif host.cell and number in host.cell.running:
            host.cell.add(number, header, body)
        elif kind != "ended":
            host.between_cells.append(header)
        if kind == "ended" and host.cell:
            host.version, self.used_at = header["version"], time.monotonic()
            if header["outcome"] in FAILURES:
                # The others may be about to end by themselves, or may wait for this one for ever.
                loop = asyncio.get_running_loop()
                loop.call_later(self.plan["patience_seconds"], self.stop, host.cell)

    def lose(self, number: int) -> None:
        host = self.hosts[number]
        if not host.is_lost:
            host.is_lost = True
            if host.cell and number in host.cell.running:
                self.record(number, {"kind": "ended", "outcome": "lost", "version": ""})
            if host.writer:
                host.writer.transport.abort()

    def stop(self, cell: Cell) -> None:
        if not cell.is_stopping:
            cell.is_stopping = True
            for number in cell.running:
                self.hosts[number].outbox.put_nowait(message("stop"))

    async def serve_kernel(self, messages: Any, writer: asyncio.StreamWriter) -> None:
        async for request, body in messages:
            if self.is_ending:
                return
            cell_id = request["id"]
            if request["kind"] in ("run", "restart") and cell_id not in self.asked:
                refusal = self.refusal(request)
                if refusal:
                    await write(writer, refusal)
                    continue
                self.begin(request, body)
            # So a cell that was stopped before it came is not run when it does.
            self.asked.add(cell_id)
            cell = next((h.cell for h in self.hosts if h.cell and h.cell.id == cell_id), None)
            if request["kind"] == "seen":
                if cell and not cell.running:
                    cell.is_delivered, cell.events = True, {}
            elif cell is None:
                await write(writer, message("over"))
            else:
                if request["stop"]:
                    self.stop(cell)
                for number in cell.running.intersection(request.get("kill", ())):
                    self.hosts[number].outbox.put_nowait(message("kill"))
                await cell.follow(request["start"], writer)

    def refusal(self, request: dict[str, Any]) -> bytes | None:
        """Why none of the hosts may start this cell, if so."""
        hosts = {number: self.hosts[number] for number in request["hosts"]}
        for host in hosts.values():
            if host.cell and not host.cell.is_delivered:
                return message("earlier", id=host.cell.id, hosts=host.cell.hosts)
        lost = [number for number, host in hosts.items() if host.is_lost]
        if lost:
            return message("lost", hosts=lost)
        bases = request["cell"].get("bases", [""])
        if "" not in bases and any(host.version not in bases for host in hosts.values()):
            return message("stale", versions=[host.version for host in hosts.values()])
        return None

    def begin(self, request: dict[str, Any], body: bytes) -> None:
        cell, self.idle_seconds = Cell(request["id"], request["hosts"]), request["idle_seconds"]
        order = message(request["kind"], body, **request["cell"])
        for number in cell.hosts:
            host = self.hosts[number]
            host.cell = cell
            while host.between_cells:
                cell.add(number, host.between_cells.popleft())
            host.outbox.put_nowait(order)


async def admit(
    token_print: str, serve: Any, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
) -> None:
    # Before Python 3.12, a connection that is cancelled at exit would be logged as an error.
    endings = (OSError, EOFError, StopAsyncIteration, asyncio.TimeoutError, asyncio.CancelledError)
    with contextlib.closing(writer), contextlib.suppress(*endings):
        token = await asyncio.wait_for(reader.readexactly(TOKEN_BYTES), TOKEN_SECONDS)
        if hmac.compare_digest(fingerprint(token), token_print):
            await serve(read(reader), writer)


async def read(reader: asyncio.StreamReader) -> AsyncIterator[tuple[dict[str, Any], bytes]]:
    messages = Messages()
    while not reader.at_eof():
        for one in messages.feed(await reader.read(PIECE_BYTES)):
            yield one


async def write(writer: asyncio.StreamWriter, *parts: bytes) -> None:
    """Small parts go together, and large ones in pieces, so that no host needs its own copy."""
    for part in [b"".join(parts)] if sum(map(len, parts)) < PIECE_BYTES else parts:
        for start in range(0, len(part), PIECE_BYTES):
            writer.write(part[start : start + PIECE_BYTES])
            await writer.drain()
