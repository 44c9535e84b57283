"""A port-forward to a Pod, as a socket, with no local listener.

The official client's port-forward patches its shared `ApiClient` while it opens, ignores timeouts
and leaks descriptors, so this speaks the same websocket protocol with the same credentials.
"""

from __future__ import annotations

import io
import selectors
import socket
import ssl
from typing import Any
from urllib.parse import unquote, urlsplit

import websocket

from kuberay_nb._core.errors import Forbidden
from kuberay_nb._core.timing import Deadline, time_left
from kuberay_nb._kube import paths
from kuberay_nb._kube.client import CONNECT_SECONDS, Client
from kuberay_nb._kube.errors import (
    NoTunnel,
    api_error,
    connection_error,
    read_status,
    server_message,
)

_DATA, _ERROR = 0, 1
_FRAME_BYTES = 2**16


class Channels:
    """Kubernetes' websocket for port-forward and exec. A frame's first byte is its channel."""

    def __init__(self, client: Client, path: str, *, what: str, timeout: float) -> None:
        self._socket = _open(client, path, what, min(timeout, CONNECT_SECONDS * 2))

    @property
    def sock(self) -> Any:
        return self._socket.sock

    @property
    def is_buffered(self) -> bool:
        """Whether TLS holds bytes that a selector would not see."""
        return isinstance(self.sock, ssl.SSLSocket) and self.sock.pending() > 0

    def settimeout(self, seconds: float | None) -> None:
        self._socket.settimeout(seconds)

    def sendall(self, data: bytes) -> None:
        try:
            for start in range(0, len(data), _FRAME_BYTES):
                self._socket.send_binary(bytes([_DATA]) + data[start : start + _FRAME_BYTES])
        except websocket.WebSocketException as error:
            raise ConnectionError(str(error)) from None

    def read_frame(self) -> bytes | None:
        """The next frame: empty for a ping, and None at the end."""
        try:
            opcode, frame = self._socket.recv_data(control_frame=True)
        except websocket.WebSocketTimeoutException:
            raise TimeoutError("timed out") from None
        except websocket.WebSocketException:
            return None
        if opcode == websocket.ABNF.OPCODE_CLOSE:
            return None
        is_ping = opcode in (websocket.ABNF.OPCODE_PING, websocket.ABNF.OPCODE_PONG)
        return b"" if is_ping else bytes(frame)

    def close(self) -> None:
        self._socket.shutdown()


class Tunnel(Channels):
    """A port-forward with the socket methods that `http.client` uses. It enters `in_flight`."""

    def __init__(
        self, client: Client, namespace: str, pod: str, port: int, *, timeout: float
    ) -> None:
        path = f"{paths.core(namespace, 'pods', pod, 'portforward')}?ports={port}"
        super().__init__(client, path, what="A port-forward", timeout=timeout)
        self._greeted: set[int] = set()
        self._pending = memoryview(b"")

    def recv(self, size: int) -> bytes:
        if not self._pending:
            self._pending = memoryview(self._next_data())
        data, self._pending = self._pending[:size], self._pending[size:]
        return bytes(data)

    def makefile(self, mode: str) -> io.BufferedReader:
        return io.BufferedReader(_Reader(self), _FRAME_BYTES)

    def relay(self, local: socket.socket) -> None:
        """Copy both ways until one side ends. It uses one thread, as TLS is not safe on two."""
        remote = self.sock
        with selectors.DefaultSelector() as selector:
            selector.register(local, selectors.EVENT_READ)
            selector.register(remote, selectors.EVENT_READ)
            while True:
                is_buffered = self.is_buffered
                ready = [key.fileobj for key, _ in selector.select(0 if is_buffered else None)]
                if local in ready:
                    if not (sent := local.recv(_FRAME_BYTES)):
                        return
                    self.sendall(sent)
                if is_buffered or remote in ready:
                    if (received := self._next_frame()) is None:
                        return
                    local.sendall(received)

    def _next_data(self) -> bytes:
        silence = Deadline(self._socket.gettimeout())  # each ping starts the socket's own anew
        while (data := self._next_frame()) == b"":
            if silence.passed:
                raise TimeoutError("timed out")
        return data or b""

    def _next_frame(self) -> bytes | None:
        """Read one frame, and return the Pod's bytes in it, if any. None at the end."""
        if not (frame := self.read_frame()):
            return frame
        channel, payload = frame[0], frame[1:]
        if channel not in self._greeted:
            # Each channel begins with the port's number.
            self._greeted.add(channel)
            payload = payload[2:]
        if payload and channel == _ERROR:
            raise ConnectionRefusedError(payload.decode(errors="replace"))
        return payload


class _Reader(io.RawIOBase):
    """Reads from a tunnel. Closing it leaves the tunnel open for the next reply."""

    def __init__(self, tunnel: Tunnel) -> None:
        self._tunnel = tunnel

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._tunnel.recv(len(buffer))
        buffer[: len(data)] = data
        return len(data)


def _open(
    client: Client, path: str, what: str, timeout: float, *, renew: bool = True
) -> websocket.WebSocket:
    configuration, authorization = client.login()
    connection = websocket.WebSocket(sslopt=_tls_options(configuration), skip_utf8_validation=True)
    connection.settimeout(time_left(timeout))
    try:
        client.in_flight.enter(connection)
        connection.connect(
            configuration.host.replace("http", "ws", 1) + path,
            header=[f"{name}: {value}" for name, value in authorization],
            subprotocols=["v4.channel.k8s.io"],
            redirect_limit=0,
            **_proxy_options(configuration.proxy),
        )
    except websocket.WebSocketBadStatusException as error:
        if error.status_code == 401 and renew:
            client.forget_login()
            return _open(client, path, what, timeout, renew=False)
        body = error.resp_body if isinstance(error.resp_body, bytes) else b""
        refusal = api_error(error.status_code, body, context=client.context)
        if error.status_code in (401, 403) or (error.status_code == 404 and read_status(body)):
            raise refusal from None
        raise NoTunnel(
            f"{what} was answered with {error.status_code}: "
            f"{server_message(refusal) or 'no reason given'}. Check that the Pod is running, and "
            "that any proxy before the API server passes websockets and has streams to spare."
        ) from None
    except (websocket.WebSocketException, OSError) as error:
        raise connection_error(error, server=configuration.host, context=client.context) from None
    return connection


def _tls_options(configuration: Any) -> dict[str, Any]:
    options = {
        "ca_certs": configuration.ssl_ca_cert,
        "certfile": configuration.cert_file,
        "keyfile": configuration.key_file,
        "server_hostname": configuration.tls_server_name,
    }
    given = {name: value for name, value in options.items() if value}
    if configuration.verify_ssl:
        return given
    return {**given, "cert_reqs": ssl.CERT_NONE, "check_hostname": False}


def _proxy_options(proxy: str | None) -> dict[str, Any]:
    if not proxy:
        # The library consults the environment unless it is given a proxy that it must bypass.
        return {"http_proxy_host": "unused", "http_proxy_port": 1, "http_no_proxy": ["*"]}
    url = urlsplit(proxy)
    if url.scheme == "https":
        # The library would speak to it without TLS, password included.
        raise Forbidden("Port-forward and exec cannot pass an https:// proxy. Use an http:// one.")
    login = (unquote(url.username), unquote(url.password or "")) if url.username else None
    return {
        "proxy_type": url.scheme if url.scheme.startswith("socks") else "http",
        "http_proxy_host": url.hostname,
        "http_proxy_port": url.port or 80,
        "http_proxy_auth": login,
        "http_no_proxy": ["unused"],  # or the library would apply NO_PROXY
    }
