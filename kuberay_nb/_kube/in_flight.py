"""Cancel requests from another thread, so that closing does not wait for a silent server."""

from __future__ import annotations

import contextlib
import socket
import threading
import time
import weakref
from collections.abc import Collection
from typing import Any

_JOIN_SECONDS = 2.0


class InFlight:
    """Tracks the connection that each thread waits on. A connection is anything with a `sock`."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._connections: weakref.WeakKeyDictionary[threading.Thread, Any] = (
            weakref.WeakKeyDictionary()
        )
        self._ended: weakref.WeakSet[threading.Thread] = weakref.WeakSet()
        self._closed = False

    def enter(self, connection: Any) -> None:
        with self._changed:
            if self._is_ended():
                raise ConnectionAbortedError("it is being closed")
            self._connections[threading.current_thread()] = connection

    def leave(self) -> None:
        with self._changed:
            self._connections.pop(threading.current_thread(), None)

    def sleep(self, seconds: float) -> None:
        """Sleep, unless this thread is ended or the client is closed first."""
        with self._changed:
            self._changed.wait_for(self._is_ended, seconds)

    def cut(self, threads: Collection[threading.Thread]) -> None:
        """Fail the requests that these threads are making now."""
        with self._changed:
            for thread in threads:
                _shut_down(self._connections.get(thread))

    def end(self, threads: Collection[threading.Thread]) -> None:
        """Fail these threads' present and later requests, and join them. Signal them first."""
        others = [thread for thread in threads if thread is not threading.current_thread()]
        with self._changed:
            self._ended.update(others)
            self._changed.notify_all()
        deadline = time.monotonic() + _JOIN_SECONDS
        # Again and again, since one that is still connecting has no socket yet.
        while (alive := [thread for thread in others if thread.is_alive()]) and (
            time.monotonic() < deadline
        ):
            self.cut(alive)
            alive[0].join(0.05)

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self.cut(list(self._connections))
            self._changed.notify_all()

    def _is_ended(self) -> bool:
        return self._closed or threading.current_thread() in self._ended


def _shut_down(connection: Any) -> None:
    """Shut a socket down beneath TLS, since `close` would wait for the blocked read."""
    sock = getattr(connection, "sock", None)
    sock = getattr(sock, "socket", sock)  # TLS within a proxy's TLS
    if isinstance(sock, socket.socket):
        with contextlib.suppress(OSError):
            socket.socket.shutdown(sock, socket.SHUT_RDWR)
