"""Keeps a host's warm process: passes its cells and output on, interrupts it and replaces it.

It is a process apart, so that it still acts when a cell hangs or crashes in native code.
"""

from __future__ import annotations

import codecs
import contextlib
import math
import os
import selectors
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from kuberay_nb._ray.remote.processes import ending, start_guarded
from kuberay_nb._ray.remote.wire import PIECE_BYTES, Messages, message

TICK_SECONDS = 0.25
# A main thread that uses less of a core than this is waiting, as in a collective.
COMPUTING = 0.02


class Keeper:
    """Serves the relay until that hangs up. `environment` gives a new process's variables."""

    def __init__(self, plan: dict[str, Any], environment: Callable[[], dict[str, str]]) -> None:
        self.plan, self.environment = plan, environment
        self.is_running = self.has_begun = False
        self.kill_at = math.inf
        self.ticks = self.chances = 0

    def serve(self, address: tuple[str, int], token: bytes, host: int) -> None:
        self.relay = socket.create_connection(address)
        self.relay.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.from_relay = Messages()
        with self.relay, selectors.DefaultSelector() as self.selector:
            self.selector.register(self.relay, selectors.EVENT_READ, self.read_relay)
            self.start()
            try:
                with contextlib.suppress(EOFError, ConnectionError):
                    self.relay.sendall(token + message("join", host=host))
                    while True:
                        self.step()
            finally:
                self.end()

    def step(self) -> None:
        process, ready = self.process, self.selector.select(TICK_SECONDS)
        for key, _ in ready:
            if self.process is process:
                key.data(key.fileobj)
        if time.monotonic() > self.kill_at and not self.spare():
            self.replace("killed", "It did not stop when interrupted, so its process was replaced")
        elif self.process.poll() is not None:
            code = self.process.returncode
            hint = ", as for lack of memory" if code == -signal.SIGKILL else ""
            self.replace("died", f"Its process {ending(code)}{hint}")

    def cpu_ticks(self) -> int:
        """The processor time of the warm process's main thread."""
        with contextlib.suppress(OSError):
            status = Path(f"/proc/{self.process.pid}/task/{self.process.pid}/stat").read_bytes()
            return sum(map(int, status.rpartition(b")")[2].split()[11:13]))
        return 0

    def spare(self) -> bool:
        """Give more time to a process that computes: a compile heeds an interrupt once it ends."""
        seconds, chances = self.plan["stop_seconds"], self.plan["stop_chances"]
        before, self.ticks = self.ticks, self.cpu_ticks()
        if not self.chances or self.ticks - before < COMPUTING * seconds * os.sysconf("SC_CLK_TCK"):
            return False
        if self.chances == chances:
            text = (
                f"It is still computing, and has up to {seconds * chances:g} s more to stop and "
                "keep its variables. To end it now, use Interrupt until you can call restart().\n"
            )
            self.report("text", stream="stderr", text=text)
        self.kill_at, self.chances = time.monotonic() + seconds, self.chances - 1
        return True

    def start(self) -> None:
        env = {**self.environment(), "KUBERAY_NB_WARM": self.plan["warm"]}
        # It stays when the hosts are let go, since cells may have saved their work there.
        work = Path(tempfile.gettempdir(), self.plan["folder"], "work")
        for folder in (work.parent, work):
            folder.mkdir(0o700, exist_ok=True)
        self.warm, theirs = socket.socketpair()
        with theirs:
            command = [sys.executable, "-c", self.plan["unpacker"], str(theirs.fileno())]
            options = {"cwd": work, "stderr": subprocess.PIPE, "pass_fds": [theirs.fileno()]}
            self.process, self.guard = start_guarded(command, env, self.plan["guard"], **options)
        self.from_warm, self.is_used = Messages(), False
        self.selector.register(self.warm, selectors.EVENT_READ, self.read_warm)
        self.pipes = {}
        for name in ("stdout", "stderr"):
            pipe = getattr(self.process, name)
            os.set_blocking(pipe.fileno(), False)
            self.pipes[pipe] = name, codecs.getincrementaldecoder("utf-8")("replace")
            self.selector.register(pipe, selectors.EVENT_READ, self.read_pipe)

    def end(self) -> None:
        self.signal(signal.SIGKILL)
        self.process.wait()
        self.guard.stdin.close()
        self.guard.wait()
        for file in (self.warm, *self.pipes):
            self.ignore(file)
            file.close()
        self.pipes = {}

    def replace(self, outcome: str, why: str) -> None:
        self.flush()
        if outcome == "died" and not (self.is_used or self.is_running):
            raise RuntimeError(f"{why} as it started.")
        self.end()
        self.start()
        detail = f"{why}. Its variables are gone."
        if self.is_running:
            self.report("ended", outcome=outcome, detail=detail, version="")
        else:
            self.report("replaced")
            self.report("text", stream="stderr", text=f"Since the last cell: {detail}\n")

    def signal(self, number: int) -> None:
        with contextlib.suppress(OSError):
            os.killpg(self.process.pid, number)

    def ignore(self, file: Any) -> None:
        with contextlib.suppress(KeyError, ValueError):
            self.selector.unregister(file)

    def report(self, kind: str, body: bytes = b"", **fields: Any) -> None:
        if kind == "ended":
            self.is_running, self.has_begun, self.kill_at = False, False, math.inf
        self.relay.sendall(message(kind, body, **fields))

    def read_relay(self, relay: socket.socket) -> None:
        data = relay.recv(PIECE_BYTES)
        if not data:
            raise EOFError
        for header, body in self.from_relay.feed(data):
            if header["kind"] == "run":
                self.is_running = self.is_used = True
                with contextlib.suppress(ConnectionError):  # its death is reported next
                    self.warm.sendall(message(body=body, **header))
            elif header["kind"] == "restart":
                self.is_running = True
                self.replace("done", "It was restarted")
            elif self.is_running and header["kind"] == "kill":
                self.kill_at = self.chances = 0
            elif self.is_running and header["kind"] == "stop":
                self.kill_at = time.monotonic() + self.plan["stop_seconds"]
                self.ticks, self.chances = self.cpu_ticks(), self.plan["stop_chances"]
                if self.has_begun:
                    self.signal(signal.SIGINT)

    def read_warm(self, warm: socket.socket) -> None:
        try:
            data = warm.recv(PIECE_BYTES)
        except ConnectionError:
            data = b""
        if not data:
            self.ignore(warm)
        for header, body in self.from_warm.feed(data):
            if header["kind"] == "began":
                self.has_begun = True
                if self.kill_at < math.inf:
                    self.signal(signal.SIGINT)
            else:
                self.flush()
                self.report(body=body, **header)

    def flush(self) -> None:
        """Pass on what was printed so far. One read empties a pipe."""
        for pipe in self.pipes:
            self.read_pipe(pipe)

    def read_pipe(self, pipe: Any) -> None:
        name, decoder = self.pipes[pipe]
        with contextlib.suppress(BlockingIOError):
            data = os.read(pipe.fileno(), PIECE_BYTES)
            if data:
                self.report("text", stream=name, text=decoder.decode(data))
            else:
                self.ignore(pipe)
