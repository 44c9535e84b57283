"""Serves Ray's dashboard to this user's browser, adding the token on the way to the head."""

from __future__ import annotations

import re
import socket
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler
from typing import Any
from urllib.parse import unquote

from kuberay_nb._core.errors import Error
from kuberay_nb._kube.pod_http import Address, PodHttp, PodReply, PodRequest
from kuberay_nb._ray import listener
from kuberay_nb._ray.client import RayApi
from kuberay_nb._ray.listener import HOST, Listener

# Nothing else passes: behind Jupyter's proxy, a request carries Jupyter's own credentials.
_REQUEST_HEADERS = ("accept", "if-modified-since", "if-none-match")
_RESPONSE_HEADERS = (
    *("content-type", "content-disposition", "location"),
    *("cache-control", "etag", "last-modified"),
)
_LOOPBACK_NAMES = (HOST, "localhost", "[::1]")
# Profiles and log downloads take a while.
_REPLY_SECONDS = 330
_IDLE_SECONDS = 60


class DashboardRelay:
    """Listens on loopback and forwards to the head, until closed or `has_ended` says so."""

    def __init__(self, ray: RayApi, has_ended: Callable[[], bool]) -> None:
        self._ray, self._has_ended = ray, has_ended
        # Tunnels of its own, so that a slow page does not hold up readings and jobs.
        self._http = PodHttp(ray.client, ray.namespace)
        self._head: Address | None = None
        self.listener = Listener(ray.client.in_flight, serve=self._serve, tick=self._tick)
        self.listener.start()

    def close(self) -> None:
        self._http.close()
        self.listener.close()

    def _serve(self, connection: socket.socket) -> None:
        _Handler(connection, self._fetch)

    def _fetch(self, path: str, headers: dict[str, str]) -> PodReply:
        try:
            head = self._ray.current_head()
            self._head = head.address
            request = PodRequest("GET", path, {**headers, **head.headers}, timeout=_REPLY_SECONDS)
            return self._http.send(head.address, request)
        except Error as error:
            return _text(503, str(error))

    def _tick(self) -> None:
        if self._has_ended():
            self.close()
        elif (head := self._head) and self._ray.has_lost(head):
            self._http.abandon(head)


class _Handler(BaseHTTPRequestHandler):
    """One connection. It has only GET, as Ray itself lets a browser change nothing."""

    protocol_version = "HTTP/1.1"
    timeout = _IDLE_SECONDS

    def __init__(
        self, connection: socket.socket, fetch: Callable[[str, dict[str, str]], PodReply]
    ) -> None:
        self._fetch = fetch
        self._is_this_user = listener.is_this_user(connection)
        no_server: Any = None
        super().__init__(connection, connection.getpeername(), no_server)

    def do_GET(self) -> None:
        if refusal := self._refusal():
            self.close_connection = True
            reply = _text(403, refusal)
        else:
            asked = {name: self.headers[name] for name in _REQUEST_HEADERS if name in self.headers}
            reply = self._fetch(self.path, asked)
        self.send_response(reply.status)
        for name in _RESPONSE_HEADERS:
            if name in reply.headers:
                self.send_header(name, reply.headers[name])
        self.send_header("X-Content-Type-Options", "nosniff")
        if reply.status not in (204, 304):
            self.send_header("Content-Length", str(len(reply.body)))
        self.end_headers()
        self.wfile.write(reply.body)

    def log_message(self, format: str, *args: Any) -> None:
        """It would be printed under whichever cell is running."""

    def _refusal(self) -> str | None:
        if not self._is_this_user:
            return "This link opens only for the account that runs the notebook's kernel."
        # Jupyter's proxy passes on its own public name. A page that points its name at loopback
        # can send any header that the proxy does, so only the process tells them apart.
        name = re.sub(r":\d+$", "", self.headers.get("Host", ""))
        if name not in _LOOPBACK_NAMES and not listener.is_an_ancestor(self.connection):
            return f"Open this link at {HOST}, or through the Jupyter server that runs the kernel."
        is_foreign = self.headers.get("Sec-Fetch-Site") in ("cross-site", "same-site")
        if is_foreign and (self.path, self.headers.get("Sec-Fetch-Dest")) != ("/", "document"):
            return "Another site may link only to the dashboard's first page."
        if not _is_plain(self.path):
            return "That is not a page of Ray's dashboard."
        return None


def _is_plain(target: str) -> bool:
    """Whether a path is safe to append to Kubernetes' proxy path, which it must not leave."""
    steps = unquote(target.partition("?")[0]).split("/")
    return target.startswith("/") and target.isascii() and ".." not in steps


def _text(status: int, message: str) -> PodReply:
    headers = {"content-type": "text/plain; charset=utf-8", "cache-control": "no-store"}
    return PodReply(status, message.encode(), headers)
