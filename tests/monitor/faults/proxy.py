"""A proxy on loopback, in front of a real API server, that injects faults on cue."""

import asyncio
import base64
import contextlib
import json
import re
import socket
import ssl
import threading
from dataclasses import dataclass
from urllib.parse import urlsplit

from tests.support.fake_api import status, write_kubeconfig

DROP, HANG = object(), object()
_REQUEST = re.compile(rb"(?:GET|POST|PUT|PATCH|DELETE) (\S+) HTTP/1\.1\r\n")
_TOKEN = re.compile(rb"(?i)authorization: Bearer (\S+)")


@dataclass
class Seen:
    path: str
    token: str

    @property
    def is_watch(self):
        return "watch=true" in self.path

    def lists(self, kind):
        return urlsplit(self.path).path.endswith(f"/{kind}") and not self.is_watch


@dataclass(eq=False)
class Link:
    """One client's connection, with its latest request."""

    writer: asyncio.StreamWriter
    request: Seen | None = None
    silent: bool = False


def reply(code, body):
    data = json.dumps(body).encode() + b"\n"
    return b"HTTP/1.1 %d -\r\nRetry-After: 0\r\nContent-Length: %d\r\n\r\n%s" % (
        code,
        len(data),
        data,
    )


def refuse(code):
    return reply(*status(code, "injected"))


class Proxy:
    """`rule(request)` gives None to pass it on, or DROP, HANG or the bytes of a reply.

    It ends TLS with the server's own certificate, from `folder`, so as to read the requests.
    """

    def __init__(self, server, folder):
        self.rule = lambda request: None
        self.requests, self.links = [], set()
        self._port, self._authority = urlsplit(server).port, (folder / "ca.crt").read_bytes()
        self._back = ssl.create_default_context(cadata=self._authority.decode())
        self._front = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        self._front.load_cert_chain(folder / "server.crt", folder / "server.key")
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._started = threading.Event()
        self._thread = threading.Thread(target=lambda: asyncio.run(self._serve()), daemon=True)

    def __enter__(self):
        self._thread.start()
        self._started.wait()
        return self

    def __exit__(self, *error):
        self._loop.call_soon_threadsafe(self._stop.set)
        self._thread.join()

    def write_kubeconfig(self, path, user, *, namespace="default"):
        cluster = {
            "server": f"https://127.0.0.1:{self._listener.getsockname()[1]}",
            "certificate-authority-data": base64.b64encode(self._authority).decode(),
        }
        return write_kubeconfig(path, cluster, user, namespace=namespace)

    def carrying(self, words):
        """The open connections whose latest request has these words in its path."""
        return [link for link in list(self.links) if link.request and words in link.request.path]

    def count(self, words):
        return sum(words in request.path for request in self.requests)

    def lists(self, kind):
        return sum(request.lists(kind) for request in self.requests)

    def drop(self, words=""):
        for link in self.carrying(words):
            link.silent = True
            self._loop.call_soon_threadsafe(link.writer.transport.abort)

    def silence(self, words=""):
        """As a NAT that has forgotten them does: nothing passes, and nothing says so."""
        for link in self.carrying(words):
            link.silent = True

    def heal(self):
        self.rule = lambda request: None

    async def _serve(self):
        self._loop, self._stop = asyncio.get_running_loop(), asyncio.Event()
        server = await asyncio.start_server(self._relay, sock=self._listener, ssl=self._front)
        self._started.set()
        await self._stop.wait()
        server.close()

    async def _relay(self, reader, writer):
        link = Link(writer)
        self.links.add(link)
        with contextlib.suppress(OSError, asyncio.CancelledError), contextlib.ExitStack() as stack:
            stack.callback(self.links.discard, link)
            stack.callback(writer.transport.abort)
            answers, upstream = await asyncio.open_connection(
                "127.0.0.1", self._port, ssl=self._back
            )
            stack.callback(upstream.transport.abort)
            stack.callback(asyncio.create_task(self._copy_back(answers, link)).cancel)
            while data := await reader.read(2**16):
                fault = HANG if link.silent else self._judge(data, link)
                if fault is None:
                    upstream.write(data)
                elif fault is DROP:
                    return
                elif fault is HANG:
                    link.silent = True
                else:
                    writer.write(fault)

    def _judge(self, data, link):
        if not (line := _REQUEST.match(data)):
            return None
        token = _TOKEN.search(data)
        link.request = Seen(line[1].decode(), token[1].decode() if token else "")
        self.requests.append(link.request)
        return self.rule(link.request)

    async def _copy_back(self, answers, link):
        with contextlib.suppress(OSError):
            while data := await answers.read(2**16):
                if not link.silent:
                    link.writer.write(data)
        if not link.silent:
            link.writer.close()
