"""Keep a copy of a collection: list it once, then watch it from that list's resource version."""

from __future__ import annotations

import contextlib
import io
import random
import threading
import time
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Generic, Protocol, TypeVar

import msgspec
import urllib3

from kuberay_nb._core.errors import Error, Unauthorized, Unreachable
from kuberay_nb._kube.client import READ_SECONDS, Client
from kuberay_nb._kube.errors import ApiStatus, Expired, api_error, as_error

T = TypeVar("T")
T_contra = TypeVar("T_contra", contravariant=True)

_ITEMS = b'"items":['
# Only a guess at where an item ends: a cut anywhere else leaves JSON that does not decode.
_BETWEEN_ITEMS = b'},{"metadata":{'

# The server ends each watch after this long, so silence for longer means a dead connection.
WATCH_SECONDS = 45
GRACE_SECONDS = 10
# After a fault, one short watch replays what was missed. Its clean end shows that all is well.
_CATCH_UP_SECONDS = 1
# Waking costs more than decoding, so the changes of a burst are left to gather for this long.
_GATHER_SECONDS = 0.04
_BLOCKED_SECONDS = 0.001
_FIRST_BACKOFF_SECONDS = 0.5
_LIST_CHUNK_BYTES = 2**18
_LAST_BACKOFF_SECONDS = 15.0


class Sink(Protocol[T_contra]):
    """Receives what a `Watch` sees."""

    def replace(self, items: Iterable[T_contra]) -> None:
        """Replace everything. The items are still arriving; if they raise, change nothing."""

    def change(self, item: T_contra, *, deleted: bool) -> None: ...
    def set_error(self, error: Error | None) -> None:
        """Report an error, which stands until the next `replace` or until None is set."""


class Watch:
    """Keeps `sink` equal to a collection. `kind` is a struct with `metadata.resource_version`.

    A watch with fewer `seconds` is renewed more often, and so notices a dead connection sooner.
    """

    def __init__(
        self,
        client: Client,
        path: str,
        params: Mapping[str, str],
        kind: Any,
        sink: Sink[Any],
        *,
        seconds: int = WATCH_SECONDS,
    ) -> None:
        self._client, self._path, self._params, self._sink = client, path, params, sink
        self._kind, self._seconds = kind, min(seconds, WATCH_SECONDS)
        self._changes = msgspec.json.Decoder(_Change[kind])
        self._version: str | None = None
        self._faults = 0  # in a row
        self._reported = False
        self._failed_at: str | None = None
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._run, name="kuberay-nb watch", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        self._stopped.set()
        self._client.in_flight.end([self._thread])

    def _run(self) -> None:
        backoff = _FIRST_BACKOFF_SECONDS
        while not self._stopped.is_set():
            started = time.monotonic()
            if self._version is None:
                self._list()
            ended_well = self._version is not None and self._resume()
            lasted = time.monotonic() - started
            if lasted > (_CATCH_UP_SECONDS / 2 if ended_well else _LAST_BACKOFF_SECONDS):
                backoff = _FIRST_BACKOFF_SECONDS
                if ended_well:
                    continue
            self._stopped.wait(backoff * random.uniform(0.25, 0.5))
            backoff = min(backoff * 2, _LAST_BACKOFF_SECONDS)

    def _list(self) -> None:
        try:
            with self._open(self._params, {"Accept-Encoding": "gzip"}, READ_SECONDS) as response:
                chunks = response.stream(_LIST_CHUNK_BYTES, decode_content=True)
                listing = StreamedList(self._unless_stopped(chunks), self._kind)
                self._sink.replace(listing)
        except msgspec.DecodeError as error:
            self._report(Unreachable(f"The list of {self._path} cannot be read: {error}."))
        except Exception as error:
            self._report(as_error(error, f"Listing {self._path}"))
        else:
            self._version, self._faults, self._reported = listing.version, 0, False

    def _unless_stopped(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        yield from chunks
        if self._stopped.is_set():
            raise Error("The watch was stopped.")  # its sink may be another watch's by now

    def _resume(self) -> bool:
        """Watch once, and return whether it ended cleanly. A lost version causes a new list."""
        try:
            self._follow(_CATCH_UP_SECONDS if self._faults else self._seconds)
        except Expired:
            self._version = None
        except (Unreachable, Unauthorized) as error:
            self._faults += 1
            # If the first reconnect succeeds, nothing is reported.
            if self._faults > 1 or isinstance(error, WentSilent):
                self._report(error)
        except Exception:
            # A change may have been lost. The next list fixes that, or says what is wrong; and a
            # user who may list but not watch is served by repeated lists.
            self._version = None
        else:
            self._faults, self._failed_at = 0, None
            if self._reported:
                self._report(None)
            return True
        return False

    def _report(self, error: Error | None) -> None:
        self._reported = error is not None
        if not self._stopped.is_set():
            self._sink.set_error(error)

    def _follow(self, seconds: int) -> None:
        params = {
            **self._params,
            "watch": "true",
            "allowWatchBookmarks": "true",
            "resourceVersion": self._version or "",
            "timeoutSeconds": str(seconds),
        }
        with self._open(params, {}, seconds + GRACE_SECONDS) as response:
            for line in _lines(response, self._stopped):
                self._apply(line)

    @contextlib.contextmanager
    def _open(
        self, params: Mapping[str, str], headers: Mapping[str, str], timeout: float
    ) -> Iterator[urllib3.HTTPResponse]:
        client = self._client
        whose = f"The connection to the API server of context {client.context!r}"
        try:
            with client.stream(self._path, params, headers=headers, timeout=timeout) as response:
                yield response
        except urllib3.exceptions.TimeoutError:
            client.forget_login()  # with its kept connections, which are likely as dead
            error = WentSilent(f"{whose} went silent. Check your VPN or proxy.")
            error.seconds = timeout
            raise error from None
        except urllib3.exceptions.HTTPError:
            raise Unreachable(f"{whose} keeps being cut. Check your VPN or proxy.") from None

    def _apply(self, line: bytes) -> None:
        try:
            change = self._changes.decode(line)
        except msgspec.ValidationError:
            change = None
        if change is not None and change.type in ("ADDED", "MODIFIED", "DELETED"):
            self._version = change.object.metadata.resource_version
            self._sink.change(change.object, deleted=change.type == "DELETED")
            return
        # Neither an error nor a bookmark, whose required fields are null, is of the watched kind.
        notice = msgspec.json.decode(line, type=_Change[msgspec.Raw])
        if notice.type == "ERROR":
            raise self._failure(bytes(notice.object))
        if notice.type != "BOOKMARK":
            raise Expired("A change cannot be read.")
        self._version = msgspec.json.decode(notice.object, type=_Notice).metadata.resource_version

    def _failure(self, status: bytes) -> Error:
        code = msgspec.json.decode(status, type=ApiStatus).code
        if code != 429:
            if self._failed_at == self._version:
                return Expired("The API server cannot go on from this version.")
            self._failed_at = self._version
        return api_error(code, status, context=self._client.context)


class Version(msgspec.Struct, rename="camel"):
    resource_version: str = ""


class _Body(msgspec.Struct, Generic[T]):
    metadata: Version
    items: list[T]


class StreamedList:
    """Decodes a list's items as its chunks arrive. `version` is set after the last item."""

    def __init__(self, chunks: Iterable[bytes], kind: Any) -> None:
        self._chunks, self._kind = chunks, kind
        self.version: str | None = None

    def __iter__(self) -> Iterator[Any]:
        kind = self._kind
        batches = msgspec.json.Decoder(list[kind])  # type: ignore[valid-type]
        buffer, first = bytearray(), None
        for chunk in self._chunks:
            searched = len(buffer)
            buffer += chunk
            if first is None and (found := buffer.find(_ITEMS)) >= 0:
                first = found + len(_ITEMS)
            if (
                first is not None
                and (cut := buffer.rfind(_BETWEEN_ITEMS, max(first, searched))) >= 0
            ):
                with contextlib.suppress(msgspec.DecodeError):
                    yield from batches.decode(buffer[first - 1 : cut + 1] + b"]")
                    del buffer[first : cut + 2]
        last = msgspec.json.decode(buffer, type=_Body[kind])  # type: ignore[valid-type]
        yield from last.items
        self.version = last.metadata.resource_version


class _Notice(msgspec.Struct):
    metadata: Version = msgspec.field(default_factory=Version)


class _Change(msgspec.Struct, Generic[T]):
    type: str
    object: T


class WentSilent(Unreachable):
    """Nothing arrived for `seconds`."""

    seconds = 0.0


def _lines(response: urllib3.HTTPResponse, stopped: threading.Event) -> Iterator[bytes]:
    """The lines of a watch: the first after a lull at once, and a burst's in batches."""
    rest, asked, in_burst = b"", time.monotonic(), False
    for chunk in response.stream(2**20):
        # Outside a burst, a chunk that came at once was in a buffer, where more may be waiting.
        in_burst = in_burst or time.monotonic() - asked > _BLOCKED_SECONDS
        lines, rest = io.BytesIO(rest + chunk), b""  # which finds their ends faster than `split`
        for line in lines:
            if not line.endswith(b"\n"):
                rest = line
            elif not line.isspace():
                yield line
        if in_burst and not rest and _is_drained(response):
            stopped.wait(_GATHER_SECONDS)
            in_burst = not _is_drained(response)
        asked = time.monotonic()


def _is_drained(response: urllib3.HTTPResponse) -> bool:
    sock = getattr(response.connection, "sock", None)
    return sock is not None and not urllib3.util.wait_for_read(sock, timeout=0)
