"""HTTP to a port of a Pod, by whichever route through the API server the user has rights for."""

from __future__ import annotations

import contextlib
import gzip
import http.client
import threading
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace

import urllib3

from kuberay_nb._core.errors import Error, Forbidden, InvalidSpec, Unreachable
from kuberay_nb._core.quantities import format_bytes
from kuberay_nb._core.timing import time_left
from kuberay_nb._kube import paths
from kuberay_nb._kube.client import USER_AGENT, Client
from kuberay_nb._kube.errors import NoTunnel
from kuberay_nb._kube.port_forward import Tunnel

MAX_IDLE_TUNNELS = 16
MAX_BUSY_TUNNELS = 16
# So that a hung Pod cannot take every tunnel.
MAX_BUSY_PER_PORT = 4
_PIECE_BYTES = 2**16
_TUNNEL = "pods/portforward"


@dataclass(frozen=True)
class Address:
    """A port of a Pod."""

    pod: str
    port: int
    service: str | None = None
    """A Service that leads to the same port, for users who may only use the Service proxy."""
    run: str = ""
    """Tells a replaced or restarted Pod from its namesake, whose tunnels may hang."""


@dataclass(frozen=True)
class PodRequest:
    method: str
    path: str
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    body: bytes | None = field(default=None, repr=False)
    timeout: float = 30
    max_bytes: int | None = None
    """A longer reply raises, also if it is only longer once unpacked."""
    receive: Callable[[PodReply, Iterator[bytes]], None] | None = None
    """Takes a reply with no body, then the body as it arrives. It may raise only `Error`."""


@dataclass(frozen=True)
class PodReply:
    status: int
    body: bytes = field(repr=False)
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    """By lower-case name. The body is never compressed, whatever they say."""

    @property
    def content_type(self) -> str:
        return self.headers.get("content-type", "")


class PodHttp:
    """Sends requests to Pods, and keeps a few tunnels open. Safe to share between threads."""

    def __init__(self, client: Client, namespace: str) -> None:
        self._client, self._namespace = client, namespace
        self._lock = threading.Condition()
        self._busy: dict[threading.Thread, Address] = {}
        self._closed = False
        self._idle: list[tuple[Address, Tunnel]] = []
        self._refused: set[str] = set()

    def send(self, address: Address, request: PodRequest) -> PodReply:
        """Send a request by port-forward, Pod proxy or Service proxy, whichever gets through."""
        routes: dict[str, Callable[[], PodReply]] = {
            _TUNNEL: lambda: self._by_tunnel(address, request),
            "pods/proxy": lambda: self._by_proxy("pods", address.pod, address.port, request),
        }
        if service := address.service:
            routes["services/proxy"] = lambda: self._by_proxy(
                "services", service, address.port, request
            )
        # Refused routes go last, not away: the right may have been granted since.
        last = {*self._refused, *([_TUNNEL] if shares_streams(self._client) else [])}
        no_tunnel = None
        for right in sorted(routes, key=last.__contains__):
            try:
                with self._slot(address, request.timeout):
                    reply = routes[right]()
            except Forbidden:
                self._refused.add(right)
            except NoTunnel as error:
                no_tunnel = error
            except (Unreachable, InvalidSpec) as error:
                self._refused.discard(_TUNNEL)
                raise (
                    Unreachable(f"{no_tunnel} By {right}: {error}") if no_tunnel else error
                ) from None
            else:
                if no_tunnel and reply.status < 400:
                    self._refused.add(_TUNNEL)
                return reply
        if no_tunnel:
            raise no_tunnel
        raise Forbidden(
            f"Context {self._client.context!r} may not reach Pod {address.pod}. Ask the cluster's "
            f"administrator for get and create on one of {', '.join(routes)} in namespace "
            f"{self._namespace!r}."
        )

    def close_idle(self) -> None:
        with self._lock:
            idle, self._idle = self._idle, []
        for _, tunnel in idle:
            tunnel.close()

    def abandon(self, address: Address) -> None:
        """Fail the requests to a Pod that has gone, perhaps without closing its connections."""
        with self._lock:
            waiting = [thread for thread, target in self._busy.items() if target == address]
            self._client.in_flight.cut(waiting)
        self._close_idle_to(address)

    def close(self) -> None:
        """Close the tunnels, and fail the requests in flight and all later ones."""
        with self._lock:
            self._closed = True
            self._client.in_flight.cut(self._busy)
            self._lock.notify_all()
        self.close_idle()

    @contextlib.contextmanager
    def _slot(self, address: Address, timeout: float) -> Iterator[None]:
        """Wait until fewer than the maximum of requests are in flight, then count this one."""

        def is_free() -> bool:
            busy = list(self._busy.values())
            return len(busy) < MAX_BUSY_TUNNELS and busy.count(address) < MAX_BUSY_PER_PORT

        with self._lock:
            if not self._lock.wait_for(lambda: self._closed or is_free(), time_left(timeout)):
                raise _no_answer(address, "earlier requests are still waiting")
            if self._closed:
                raise Unreachable(f"The connection to Pod {address.pod} is closed.")
            self._busy[threading.current_thread()] = address
        try:
            yield
        finally:
            self._client.in_flight.leave()
            with self._lock:
                del self._busy[threading.current_thread()]
                self._lock.notify_all()

    def _by_proxy(self, resource: str, name: str, port: int, request: PodRequest) -> PodReply:
        if "authorization" in _lowered(request.headers.items()):
            raise Forbidden("On this route the header would replace the Kubernetes credential.")
        stream = request.max_bytes is not None or request.receive is not None
        response = self._client.request(
            request.method,
            paths.core(self._namespace, resource, f"{name}:{port}", "proxy") + request.path,
            headers={"Accept-Encoding": "gzip", **request.headers},
            body=request.body,
            timeout=request.timeout,
            stream=stream,
            proxied=True,
        )
        reply = PodReply(response.status, b"", _lowered(response.headers.items()))
        # The client has read a refusal already, to see whose it is.
        if not stream or response.status >= 400:
            return _received(request, reply, iter([response.data]))
        try:
            return _received(request, reply, response.stream(decode_content=True))
        except urllib3.exceptions.HTTPError as error:
            raise _no_answer(Address(name, port), error) from None
        finally:
            response.close()
            response.release_conn()

    def _by_tunnel(self, address: Address, request: PodRequest) -> PodReply:
        # A kept tunnel may have died unseen, and only a GET is safe to send twice.
        kept = self._take(address) if request.method == "GET" else None
        try:
            if kept is not None:
                try:
                    return self._exchange(kept, address, request)
                except (OSError, http.client.HTTPException) as error:
                    self._close_idle_to(address)
                    if self._closed or isinstance(error, TimeoutError):
                        raise
            tunnel = Tunnel(
                self._client, self._namespace, address.pod, address.port, timeout=request.timeout
            )
            return self._exchange(tunnel, address, request)
        except (OSError, http.client.HTTPException) as error:
            raise _no_answer(address, error) from None

    def _exchange(self, tunnel: Tunnel, address: Address, request: PodRequest) -> PodReply:
        reusable = False
        try:
            self._client.in_flight.enter(tunnel)
            tunnel.settimeout(time_left(request.timeout))
            # Ray 2.9 answers 500 to a request with no User-Agent.
            headers = {"Accept-Encoding": "gzip", "User-Agent": USER_AGENT, **request.headers}
            connection = _Connection("localhost", address.port)
            connection.sock = tunnel
            connection.request(request.method, request.path, request.body, headers)
            with connection.getresponse() as response:
                reply = PodReply(response.status, b"", _lowered(response.getheaders()))
                reply = _received(request, reply, _pieces(response))
                reusable = not (response.will_close or shares_streams(self._client))
                return reply
        finally:
            if reusable:
                self._keep(address, tunnel)
            else:
                tunnel.close()

    def _take(self, address: Address) -> Tunnel | None:
        with self._lock:
            for index, (kept_for, _) in enumerate(self._idle):
                if kept_for == address:
                    return self._idle.pop(index)[1]
        return None

    def _close_idle_to(self, address: Address) -> None:
        while tunnel := self._take(address):
            tunnel.close()

    def _keep(self, address: Address, tunnel: Tunnel) -> None:
        with self._lock:
            self._idle.append((address, tunnel))
            room = 0 if self._closed else MAX_IDLE_TUNNELS
            surplus = self._idle.pop(0)[1] if len(self._idle) > room else None
        if surplus is not None:
            surplus.close()


def shares_streams(client: Client) -> bool:
    """Whether this is Connect Gateway, which allows a whole project 10 port-forwards and execs."""
    return "connectgateway.googleapis.com/" in client.login()[0].host


def _pieces(response: http.client.HTTPResponse) -> Iterator[bytes]:
    is_packed = response.getheader("Content-Encoding") == "gzip"
    body = gzip.GzipFile(fileobj=response) if is_packed else response
    try:
        while piece := body.read(_PIECE_BYTES):
            yield piece
    except (EOFError, zlib.error) as error:
        raise http.client.HTTPException(f"its gzip is damaged ({error})") from None
    if response.length:
        raise http.client.IncompleteRead(b"", response.length)


def _received(request: PodRequest, reply: PodReply, pieces: Iterator[bytes]) -> PodReply:
    """The reply with its body, unless the request takes that itself."""
    if request.receive:
        request.receive(reply, pieces)
        return reply
    body, most = bytearray(), request.max_bytes
    for piece in pieces:
        body += piece
        if most is not None and len(body) > most:
            raise Error(f"The reply is longer than {format_bytes(most)}, and was not read.")
    return replace(reply, body=bytes(body))


def _lowered(headers: Iterable[tuple[str, str]]) -> dict[str, str]:
    return {name.lower(): value for name, value in headers}


def _no_answer(address: Address, cause: object) -> Unreachable:
    return Unreachable(
        f"Port {address.port} of Pod {address.pod} did not answer: {cause}. "
        "Check that the Pod is ready."
    )


class _Connection(http.client.HTTPConnection):
    def close(self) -> None:
        """Leave the tunnel open, so that a `Connection: close` reply can still be read."""
