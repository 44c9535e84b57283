"""The kernel's end of the relay: sends a cell, and follows it to its end over any disconnection."""

from __future__ import annotations

import contextlib
import math
import sys
import threading
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from kuberay_nb._core.errors import CellFailed, InvalidSpec, Unreachable
from kuberay_nb._core.magic import cell_name
from kuberay_nb._core.redaction import Masker
from kuberay_nb._core.timing import Deadline
from kuberay_nb._kube.port_forward import Tunnel
from kuberay_nb._ray.hold import Hold
from kuberay_nb._ray.remote import values
from kuberay_nb._ray.remote.wire import FAILURES, PIECE_BYTES, Messages, message
from kuberay_nb._ray.sync import Folder

RECONNECT_SECONDS = 300
# The relay speaks every second while a cell runs.
SILENCE_SECONDS = 15
_TICK_SECONDS = 0.1
_TELL_SECONDS = 0.3
_SEND_SECONDS = 60
# Routers drop an idle connection without a word, and that would cost a silence to notice.
_FRESH_SECONDS = 60
LOST = (
    "It was lost with its variables, as by preemption or lack of memory: diagnose() may say. "
    "restart() starts afresh on all. Until then the others keep theirs, unless JAX had joined them."
)
_EARLIER = "First, an earlier cell whose end no kernel has seen. Interrupt stops it."
_DOWN = "The connection to the hosts is down. Trying again."

Header = dict[str, Any]
_Order = tuple[Header, bytes]  # what the relay passes on to each host


class Output(Protocol):
    """Masks and shows what the hosts of one cell print and display."""

    def text(self, host: int, stream: str, text: str, /) -> None: ...
    def display(self, host: int, shown: dict[str, Any], /) -> None: ...
    def done(self, host: int, /) -> None: ...
    def tick(self) -> None: ...


@dataclass(frozen=True)
class Ending:
    """How a cell ended on one host."""

    outcome: str
    """done, raised, unsent (its value), interrupted, killed (when interrupted), died or lost."""
    detail: str = ""
    version: str = ""
    value: bytes = field(default=b"", repr=False)


@dataclass
class _Cell:
    """One cell, as far as it has been heard."""

    id: str
    hosts: Sequence[int]
    request: bytes = b""
    """Sent until the relay is known to have it. After that the cell is only followed."""
    heard: int = 0
    stop: bool = False
    kill: Sequence[int] = ()
    """The hosts that get no time to stop."""
    endings: dict[int, Ending] = field(default_factory=dict)
    is_earlier: bool = False
    failure: tuple[int, str] | None = None
    tell_at: float = math.inf
    """When to show the first failure, if other hosts still run by then."""


class Cells:
    """Runs cells, one at a time, on the hosts behind a relay, over one kept connection."""

    def __init__(
        self,
        hold: Hold,
        output: Callable[[Sequence[int], Masker], contextlib.AbstractContextManager[Output]],
        *,
        folder: Folder | None = None,
        allow_pickle: bool = False,
    ) -> None:
        self._hold, self._output = hold, output
        self._folder, self.allow_pickle = folder, allow_pickle
        self._lock = threading.Lock()
        self._connection: Tunnel | None = None
        self._last_id, self._last_time = "", 0.0
        self._version = ""
        self._scans: dict[str, dict[str, str]] = {"": {}}
        self._versions: dict[int, str] = {}

    def run(
        self, hosts: Sequence[int], code: str | tuple[Any, ...], *, show: bool
    ) -> tuple[dict[int, Ending], bool]:
        """Run source or a function with its args and kwargs. Also says if it was interrupted."""
        call = b""
        if not isinstance(code, str):
            try:
                call = values.dumps(code, code=True, allow_pickle=self.allow_pickle)
            except values.CannotCross as error:
                raise InvalidSpec(f"{error} Nothing was run.") from None
        source = code if isinstance(code, str) else ""
        fields = {
            "source": source,
            "name": cell_name(source),
            "show": show,
            "allow_pickle": self.allow_pickle,
            "most_bytes": values.MAX_BYTES // len(hosts),
        }
        with self._lock:
            self._scan()
            return self._perform(hosts, "run", lambda: self._with_files(hosts, fields, call))

    def restart(self, hosts: Sequence[int]) -> tuple[dict[int, Ending], bool]:
        """Replace the hosts' processes, stopping any cell that an earlier kernel left running."""
        with self._lock:
            return self._perform(hosts, "restart", lambda: ({}, b""))

    def disconnect(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            connection.close()

    def _scan(self) -> None:
        if self._folder and (scan := self._folder.scan()) != self._scans[self._version]:
            self._scans = {key: self._scans[key] for key in ("", *self._versions.values())}
            self._version = uuid.uuid4().hex
            self._scans[self._version] = scan

    def _with_files(self, hosts: Sequence[int], fields: Header, call: bytes) -> _Order:
        """Add one patch, which brings the files of any of these hosts up to date."""
        bases = list({self._versions.get(host, "") for host in hosts})
        behind = [self._scans[base] for base in bases if base != self._version]
        patch = self._folder.changes(behind) if self._folder and behind else b""
        files = {"version": self._version, "bases": bases, "patch_bytes": len(patch)}
        return {**fields, **files}, patch + call

    def _perform(
        self, hosts: Sequence[int], kind: str, order: Callable[[], _Order]
    ) -> tuple[dict[int, Ending], bool]:
        self._hold.take()
        if time.time() - self._last_time > _FRESH_SECONDS:  # this clock also counts a sleep
            self.disconnect()
        while True:
            cell, (fields, body) = _Cell(uuid.uuid4().hex, hosts), order()
            request = {"cell": fields, "hosts": hosts, "idle_seconds": self._hold.idle_seconds}
            cell.request = message(kind, body, id=cell.id, start=0, stop=False, **request)
            answer = self._follow(cell)
            if answer["kind"] == "lost":
                return {host: Ending("lost", LOST) for host in answer["hosts"]}, False
            if answer["kind"] == "stale":
                self._note_versions(dict(zip(hosts, answer["versions"], strict=True)))
            elif answer["kind"] == "earlier":
                self._catch_up(answer, kill=hosts if kind == "restart" else ())
            else:
                self._note_versions({host: end.version for host, end in cell.endings.items()})
                if len(cell.endings) < len(hosts) and not cell.stop:
                    raise CellFailed("The cell ran, but another kernel has since taken its result.")
                return cell.endings, cell.stop

    def _note_versions(self, versions: dict[int, str]) -> None:
        for host, version in versions.items():
            self._versions[host] = version if version in self._scans else ""

    def _catch_up(self, earlier: Header, *, kill: Sequence[int]) -> None:
        """Show a cell whose end no kernel has seen, as after a restart of the kernel."""
        cell = _Cell(earlier["id"], earlier["hosts"], stop=bool(kill), kill=kill, is_earlier=True)
        if not kill:
            print(_EARLIER, file=sys.stderr, flush=True)
        self._follow(cell)
        if cell.stop and not kill:
            raise KeyboardInterrupt("The earlier cell was stopped, and this one was not run.")

    def _follow(self, cell: _Cell) -> Header:
        """Show a cell's events, and return the message that ends them.

        The first Interrupt stops the cell. The second stops waiting for that.
        """
        with self._output(cell.hosts, self._hold.masker) as output:
            while True:
                try:
                    return self._listen(cell, output)
                except KeyboardInterrupt:
                    self.disconnect()  # it may have come in the middle of a message
                    if cell.stop:
                        raise
                    cell.stop, cell.request = True, b""
                except BaseException:
                    self.disconnect()
                    raise

    def _listen(self, cell: _Cell, output: Output) -> Header:
        for header, body in self._answers(cell):
            if "n" in header:
                _show(cell, header, body, output)
            elif header["kind"] != "beat":
                break
            is_due = time.monotonic() > cell.tell_at and len(cell.endings) < len(cell.hosts)
            if cell.failure and is_due:
                (host, detail), cell.tell_at = cell.failure, math.inf
                output.text(host, "stderr", f"{detail.rstrip()}\nStopping the other hosts.\n")
            output.tick()
        self._last_time = time.time()
        if header["kind"] == "over" and self._connection:
            self._last_id = cell.id
            with contextlib.suppress(OSError):  # the next connection says it again
                self._connection.sendall(message("seen", id=cell.id))
        return header

    def _answers(self, cell: _Cell) -> Iterator[tuple[Header, bytes]]:
        """The relay's messages, with a beat at each tick, connecting as often as it takes."""
        patience, pause = None, 0.0
        while True:
            try:
                for answer in self._ask(cell):
                    if answer:
                        patience, pause = None, 0.0
                    yield answer or ({"kind": "beat"}, b"")
            except (OSError, Unreachable) as error:
                self.disconnect()
                patience = patience or Deadline(RECONNECT_SECONDS)
                if patience.passed:
                    raise Unreachable(
                        f"The hosts have been out of reach for {RECONNECT_SECONDS} s: {error} If "
                        "the cell began, it goes on, and the next one shows its output."
                    ) from None
                if pause == _TICK_SECONDS * 8:
                    print(_DOWN, file=sys.stderr, flush=True)
                time.sleep(pause)
                pause = min(max(pause * 2, _TICK_SECONDS), 3)

    def _ask(self, cell: _Cell) -> Iterator[tuple[Header, bytes] | None]:
        request = cell.request or message(
            "follow", id=cell.id, start=cell.heard, stop=cell.stop, kill=cell.kill
        )
        if not (connection := self._connection):
            connection = self._connection = self._hold.connect()
            request = message("seen", id=self._last_id) + request
        connection.settimeout(_SEND_SECONDS)
        for start in range(0, len(request), PIECE_BYTES):
            connection.sendall(request[start : start + PIECE_BYTES])
        connection.settimeout(_TICK_SECONDS)
        messages, heard_at = Messages(), time.monotonic()
        while True:
            try:
                data = connection.recv(PIECE_BYTES)
            except TimeoutError:
                if time.monotonic() - heard_at > SILENCE_SECONDS:
                    raise
                yield None
                continue
            if not data:
                raise ConnectionResetError("The relay on the head hung up.")
            yield from messages.feed(data)
            heard_at = time.monotonic()


def _show(cell: _Cell, event: Header, body: bytes, output: Output) -> None:
    host = event["host"]
    if event["n"] > cell.heard:
        output.text(host, "stderr", "Some output was dropped: it came faster than it was read.\n")
    if event["kind"] == "text":
        output.text(host, event["stream"], event["text"])
    elif event["kind"] == "display":
        output.display(host, event["shown"])
    else:
        ending = Ending(event["outcome"], event.get("detail", LOST), event["version"], body)
        cell.endings[host] = ending
        output.done(host)
        if cell.is_earlier and ending.outcome != "done":
            output.text(host, "stderr", f"{ending.detail.rstrip()}\n")
        elif ending.outcome in FAILURES and not cell.failure:
            cell.failure, cell.tell_at = (host, ending.detail), time.monotonic() + _TELL_SECONDS
    cell.heard, cell.request = event["n"] + 1, b""
