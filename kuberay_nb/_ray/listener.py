"""A port on loopback that knows who connects to it, and leaves nothing when closed."""

from __future__ import annotations

import contextlib
import os
import socket
import sys
import threading
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import psutil

from kuberay_nb._core.errors import Error
from kuberay_nb._kube.in_flight import InFlight

_ESTABLISHED = "01"
# gRPC and others reach an IPv4 address from an IPv6 socket.
_MAPPED = "::ffff:"

HOST = "127.0.0.1"
_MAX_CONNECTIONS = 64
_TICK_SECONDS = 0.5


class Listener:
    """A port on loopback. `serve` gets each connection, and `tick` runs twice a second."""

    def __init__(
        self, in_flight: InFlight, serve: Callable[[socket.socket], Any], tick: Callable[[], None]
    ) -> None:
        self._in_flight, self._serve, self._tick = in_flight, serve, tick
        self._lock = threading.Lock()
        self._served: dict[threading.Thread, socket.socket] = {}
        self.closed = False
        try:
            self._socket = socket.create_server((HOST, 0))
        except OSError as error:
            raise Error(f"This kernel cannot listen on {HOST}: {error}") from None
        self._socket.settimeout(_TICK_SECONDS)
        self.port: int = self._socket.getsockname()[1]
        self._thread = _thread(self._listen)
        self.start = self._thread.start

    def close(self) -> None:
        self.closed = True
        with self._lock, contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)  # on Linux, it ends the wait for a connection
        if threading.current_thread() is not self._thread:
            self._thread.join()

    def _listen(self) -> None:
        try:
            while not self.closed:
                with contextlib.suppress(OSError):
                    self._admit(self._socket.accept()[0])
                self._tick()
        finally:
            with self._lock:
                self.closed, threads = True, list(self._served)
                self._socket.close()
                for connection in self._served.values():
                    with contextlib.suppress(OSError):
                        connection.shutdown(socket.SHUT_RDWR)
            self._in_flight.end(threads)

    def _admit(self, connection: socket.socket) -> None:
        with self._lock:
            if self.closed or len(self._served) >= _MAX_CONNECTIONS:
                connection.close()
                return
            thread = _thread(lambda: self._run(connection))
            self._served[thread] = connection
            thread.start()

    def _run(self, connection: socket.socket) -> None:
        try:
            # Whoever connected sees a failure as the connection's end.
            with contextlib.suppress(OSError, Error):
                connection.setblocking(True)
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                self._serve(connection)
        finally:
            self._in_flight.leave()
            with self._lock:
                self._served.pop(threading.current_thread()).close()


def is_this_process(connection: socket.socket) -> bool:
    """Whether the connection comes from this process."""
    return _is_held_by([psutil.Process()], connection)


def is_an_ancestor(connection: socket.socket) -> bool:
    """Whether it comes from an ancestor, such as the Jupyter server that started this kernel."""
    return _is_held_by(psutil.Process().parents(), connection)


def is_this_user(connection: socket.socket) -> bool:
    """Whether it comes from this user or from root, as whom WSL forwards a browser."""
    if sys.platform == "linux":
        # A browser hides its descriptors from other processes, but not its sockets' owner.
        return _linux_owner(connection) in (os.geteuid(), 0)
    user = psutil.Process().username()
    own = (
        process for process in psutil.process_iter(["username"]) if process.info["username"] == user
    )
    return _is_held_by(own, connection)


def tcp_sockets(process: psutil.Process) -> list[Any]:
    """A process's TCP sockets, or none if it has gone or hides them."""
    # psutil 6 renamed it.
    listed = getattr(process, "net_connections", None) or process.connections  # type: ignore[attr-defined,unused-ignore]
    try:
        return list(listed("tcp"))
    except psutil.Error:
        return []


def _is_held_by(processes: Iterable[psutil.Process], connection: socket.socket) -> bool:
    ends = connection.getpeername(), connection.getsockname()
    connected = (tcp for process in processes for tcp in tcp_sockets(process) if tcp.raddr)
    return any((_as_ipv4(tcp.laddr), _as_ipv4(tcp.raddr)) == ends for tcp in connected)


def _as_ipv4(address: tuple[str, int]) -> tuple[str, int]:
    return address[0].removeprefix(_MAPPED), address[1]


def _linux_owner(connection: socket.socket) -> int | None:
    ends = connection.getpeername(), connection.getsockname()
    for table, family, prefix in ("tcp", socket.AF_INET, ""), ("tcp6", socket.AF_INET6, _MAPPED):
        wanted = [_as_listed(family, prefix + host, port) for host, port in ends]
        with contextlib.suppress(FileNotFoundError), Path("/proc/net", table).open() as rows:
            for fields in map(str.split, rows):
                # A socket that is closing may be listed as root's, whoever opened it.
                if fields[1:4] == [*wanted, _ESTABLISHED]:
                    return int(fields[7])
    return None


def _as_listed(family: int, host: str, port: int) -> str:
    words = memoryview(socket.inet_pton(family, host)).cast("I")
    return "".join(f"{word:08X}" for word in words) + f":{port:04X}"


def _thread(work: Callable[[], None]) -> threading.Thread:
    return threading.Thread(target=work, name="kuberay-nb listener", daemon=True)
