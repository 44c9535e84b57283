"""Serves a Pod's pages to this user's browser: Ray's dashboard, with its token, or any other port.

Those pages must not act as the user in Jupyter. They cannot work in a sandboxed origin, which has
no localStorage and gets no cookie through Jupyter's proxy. Another port is not enough, since ports
share cookies. So they run under a host name of their own, and the proxy must be asked for.
"""

from __future__ import annotations

import contextlib
import re
import secrets
import socket
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from http.server import BaseHTTPRequestHandler
from typing import Any
from urllib.parse import unquote

from kuberay_nb._core.errors import Error, Unreachable
from kuberay_nb._core.progress import Progress
from kuberay_nb._core.records import Pod
from kuberay_nb._core.timing import Deadline
from kuberay_nb._kube.pod_http import Address, PodHttp, PodReply, PodRequest
from kuberay_nb._ray import listener
from kuberay_nb._ray.client import RayApi, run_of
from kuberay_nb._ray.inside import pod_now
from kuberay_nb._ray.listener import HOST, Listener

# Nothing else passes: behind Jupyter's proxy, a request carries Jupyter's own credentials.
_REQUEST_HEADERS = (
    *("accept", "content-type", "if-modified-since", "if-none-match"),
    *("x-xsrf-protected", "x-tensorboard-feature-flags"),
)
_JUPYTER_PARAMETERS = ("token", "_xsrf")
_RESPONSE_HEADERS = (
    *("content-type", "content-disposition", "location"),
    *("cache-control", "etag", "last-modified"),
)
_LOOPBACK_NAMES = (HOST, "localhost", "[::1]")
# Workers draw TensorBoard's charts.
_POLICY = "connect-src 'self' blob: data:; form-action 'self'; worker-src 'self' blob:"
_NO_PROXY = (
    "This link does not open through Jupyter's proxy, where the cluster's pages could act as you. "
    "If you trust the cluster's image and users, ask for it with proxy=True."
)
# Profiles and log downloads take a while.
_REPLY_SECONDS = 330
_IDLE_SECONDS, _LISTEN_SECONDS = 60, 30
_LONGEST_POST = 2**24


@dataclass(frozen=True)
class Site:
    """The pages that a link leads to."""

    title: str
    call: str
    """How to ask for a link to them through Jupyter's proxy."""
    locate: Callable[[], tuple[Address, Mapping[str, str]]]
    """Gives where they are now, and the headers to add."""
    has_lost: Callable[[Address], bool]
    takes_posts: bool


def ray_dashboard(ray: RayApi) -> Site:
    """Ray's dashboard. It takes no POST, as Ray itself lets a browser change nothing."""

    def locate() -> tuple[Address, Mapping[str, str]]:
        head = ray.current_head()
        return head.address, head.headers

    title = f"Ray's dashboard for {ray.cluster.state.name}"
    return Site(title, "cluster.ray_dashboard(proxy=True)", locate, ray.has_lost, takes_posts=False)


def forwarded_port(ray: RayApi, pod: Pod, port: int) -> Site:
    """The pages on a host's port. It waits for a web server to answer there."""

    def locate() -> tuple[Address, Mapping[str, str]]:
        now = pod_now(ray.cluster.state, pod)
        return Address(now.name, port, run=run_of(now)), {}

    def has_lost(address: Address) -> bool:
        with contextlib.suppress(Error):
            return locate()[0] != address
        return True

    _until_listening(ray, locate()[0])
    call = f"forward({port}, proxy=True)"
    return Site(f"port {port} of {pod.name}", call, locate, has_lost, takes_posts=True)


def _until_listening(ray: RayApi, address: Address) -> None:
    deadline, progress = Deadline(_LISTEN_SECONDS), Progress(quiet=False)
    with contextlib.closing(PodHttp(ray.client, ray.namespace)) as http:
        while True:
            try:
                with deadline.round():
                    http.send(address, PodRequest("HEAD", "/"))
                return
            except Unreachable as error:
                if deadline.passed:
                    raise Unreachable(f"{error} A web server must be listening there.") from None
            progress.show(f"Waiting for a web server on port {address.port} of {address.pod}")
            deadline.sleep(deadline.tick)


class DashboardRelay:
    """Listens on loopback and forwards to a site, until closed or `has_ended` says so."""

    def __init__(
        self, ray: RayApi, site: Site, has_ended: Callable[[], bool], *, proxy: bool
    ) -> None:
        self.site, self._has_ended = site, has_ended
        self.allows_proxy = proxy
        # Browsers take any such name for loopback, and for a site of its own.
        self.own_name = f"ray-{secrets.token_hex(4)}.localhost"
        # Tunnels of its own, so that a slow page does not hold up readings and jobs.
        self._http = PodHttp(ray.client, ray.namespace)
        self._address: Address | None = None
        self.listener = Listener(ray.client.in_flight, lambda one: _Handler(one, self), self._tick)
        self.listener.start()

    def close(self) -> None:
        self._http.close()
        self.listener.close()

    def fetch(self, request: PodRequest) -> None:
        self._address, headers = self.site.locate()
        self._http.send(self._address, replace(request, headers={**request.headers, **headers}))

    def _tick(self) -> None:
        if self._has_ended():
            self.close()
        elif (address := self._address) and self.site.has_lost(address):
            self._http.abandon(address)


class _Handler(BaseHTTPRequestHandler):
    """One connection."""

    protocol_version = "HTTP/1.1"
    timeout = _IDLE_SECONDS
    _runs_scripts = False

    def __init__(self, connection: socket.socket, relay: DashboardRelay) -> None:
        self._relay = relay
        self._is_this_user = listener.is_this_user(connection)
        no_server: Any = None
        super().__init__(connection, connection.getpeername(), no_server)

    def do_POST(self) -> None:
        length = self.headers.get("Content-Length", "")
        if not self._relay.site.takes_posts:
            self.send_error(501)
        elif not length.isdecimal() or int(length) > _LONGEST_POST:
            self.send_error(413 if length.isdecimal() else 411)
        else:
            self.do_GET(body_bytes=int(length))

    def do_GET(self, body_bytes: int | None = None) -> None:
        host = self.headers.get("Host", "")
        name = re.sub(r":\d+$", "", host)
        self._runs_scripts = self._relay.allows_proxy or name == self._relay.own_name
        self._has_answered = False
        if refusal := self._refusal(name):
            self.close_connection = True
            self._send_text(403, refusal)
            return
        body = None if body_bytes is None else self.rfile.read(body_bytes)
        if not self._runs_scripts and self.headers.get("Sec-Fetch-Dest") == "document":
            own_host = self._relay.own_name + host.removeprefix(name)
            self._send_text(307, "", location=f"http://{own_host}{self.path}")
        else:
            asked = {name: self.headers[name] for name in _REQUEST_HEADERS if name in self.headers}
            path = _without_jupyter_token(self.path)
            request = PodRequest(
                self.command, path, asked, body, _REPLY_SECONDS, receive=self._send
            )
            try:
                self._relay.fetch(request)
            except Error as error:
                if self._has_answered:
                    raise
                self._send_text(503, str(error))

    def send_response(self, code: int, message: str | None = None) -> None:
        """Start any reply. A page could borrow the rights of an error page that had no policy."""
        super().send_response(code, message)
        self.send_header("Content-Security-Policy", _POLICY if self._runs_scripts else "sandbox")
        self.send_header("X-Content-Type-Options", "nosniff")

    def log_message(self, format: str, *args: Any) -> None:
        """It would be printed under whichever cell is running."""

    def _send_text(self, status: int, message: str, **headers: str) -> None:
        headers |= {"content-type": "text/plain; charset=utf-8", "cache-control": "no-store"}
        self._send(PodReply(status, b"", headers), iter([message.encode()]))

    def _send(self, reply: PodReply, pieces: Iterator[bytes]) -> None:
        """Send a reply in chunks, so that one that breaks off does not look whole."""
        # After a 1xx, a browser would take the body for the real reply, headers and all.
        if reply.status < 200:
            raise Error(f"The Pod answered {reply.status}, which this link does not pass on.")
        self._has_answered = True
        self.send_response(reply.status)
        for name in _RESPONSE_HEADERS:
            if name in reply.headers:
                self.send_header(name, " ".join(reply.headers[name].split()))
        try:
            if reply.status in (204, 304):
                self.end_headers()
                return
            self.send_header("Transfer-Encoding", "chunked")
            self.end_headers()
            for piece in filter(None, pieces):
                self.wfile.write(b"%x\r\n%b\r\n" % (len(piece), piece))
            self.wfile.write(b"0\r\n\r\n")
        except Exception as error:
            raise Error(f"The reply broke off: {error}") from None

    def _refusal(self, name: str) -> str | None:
        if not self._is_this_user:
            return "This link opens only for the account that runs the notebook's kernel."
        is_local = name in (*_LOOPBACK_NAMES, self._relay.own_name)
        is_proxied = "X-Forwarded-Context" in self.headers or "/proxy/absolute/" in self.path
        if not self._relay.allows_proxy and (is_proxied or not is_local):
            return _NO_PROXY
        # Jupyter's proxy passes on its own public name. A page that points its name at loopback
        # can send any header that the proxy does, so only the process tells them apart.
        if not is_local and not listener.is_an_ancestor(self.connection):
            return f"Open this link at {HOST}, or through the Jupyter server that runs the kernel."
        is_foreign = self.headers.get("Sec-Fetch-Site") in ("cross-site", "same-site")
        if "Sec-Fetch-Site" not in self.headers and (origin := self.headers.get("Origin")):
            is_foreign = origin.partition("://")[2] != self.headers.get("Host")  # an older browser
        asked = self.command, self.path, self.headers.get("Sec-Fetch-Dest")
        if is_foreign and asked != ("GET", "/", "document"):
            return "Another site may link only to the first page."
        if "Service-Worker" in self.headers:  # browsers always say so
            return "A service worker could answer in this link's place, without its limits."
        if not _is_plain(self.path):
            return "That is not a page of this site."
        return None


def _is_plain(target: str) -> bool:
    """Whether a path is safe to append to Kubernetes' proxy path, which it must not leave."""
    steps = unquote(target.partition("?")[0]).split("/")
    return target.startswith("/") and target.isascii() and ".." not in steps


def _without_jupyter_token(target: str) -> str:
    path, _, query = target.partition("?")
    kept = [pair for pair in query.split("&") if pair.partition("=")[0] not in _JUPYTER_PARAMETERS]
    return f"{path}?{'&'.join(kept)}".removesuffix("?")
