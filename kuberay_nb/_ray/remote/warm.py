"""The process on a host that runs cells, and keeps their variables from one to the next."""

from __future__ import annotations

import contextlib
import json
import os
import signal
import socket
import sys
import threading
import types
from pathlib import Path
from typing import Any

from kuberay_nb._ray.remote.display import figures, run_cell, shown, traceback_of
from kuberay_nb._ray.remote.sync import Mirror
from kuberay_nb._ray.remote.values import CannotCross, dumps, loads
from kuberay_nb._ray.remote.wire import PIECE_BYTES, Messages, message


class Warm:
    """Runs the cells that come from the keeper, on the main thread."""

    def __init__(self, keeper: socket.socket, folder: str) -> None:
        self.keeper, self.sending = keeper, threading.Lock()
        self.mirror, self.version = Mirror(folder), ""
        # So that this process removes what its predecessor wrote, once the user has deleted that.
        self.written = Path(folder).with_name("written.json")
        with contextlib.suppress(OSError, ValueError):
            self.mirror.written = dict.fromkeys(json.loads(self.written.read_bytes()))
        self.pid = os.getpid()
        self.may_interrupt = self.is_interrupted = False
        module = sys.modules["__main__"] = types.ModuleType("__main__")
        self.namespace = vars(module)
        self.namespace["display"] = self.display
        signal.signal(signal.SIGINT, self.interrupt)

    def serve(self) -> None:
        messages = Messages()
        for data in iter(lambda: self.keeper.recv(PIECE_BYTES), b""):
            for cell, body in messages.feed(data):
                outcome, detail, value = self.attempt(cell, body)
                for stream in (sys.stdout, sys.stderr):
                    with contextlib.suppress(Exception):  # the cell may have closed it
                        stream.flush()
                if os.getpid() != self.pid:
                    return
                self.send("ended", value, outcome=outcome, detail=detail, version=self.version)

    def interrupt(self, *_: object) -> None:
        """Raise in a cell's code, but neither between cells nor inside a message."""
        self.is_interrupted = not self.may_interrupt
        if self.may_interrupt:
            raise KeyboardInterrupt

    def allow_interrupt(self) -> None:
        self.may_interrupt = True
        if self.is_interrupted:
            self.interrupt()

    def send(self, kind: str, body: bytes = b"", **fields: Any) -> None:
        shields = self.may_interrupt and threading.current_thread() is threading.main_thread()
        if shields:
            self.may_interrupt = False
        with self.sending:
            self.keeper.sendall(message(kind, body, **fields))
        if shields:
            self.allow_interrupt()

    def display(self, *values: object) -> None:
        """Show values in the notebook."""
        for value in values:
            self.send("display", shown=shown(value))

    def attempt(self, cell: dict[str, Any], body: bytes) -> tuple[str, str, bytes]:
        """How the cell ended, the words for that, and its value."""
        self.is_interrupted = False
        self.send("began")
        try:
            try:
                self.allow_interrupt()
                return self.run(cell, body)
            finally:
                self.may_interrupt = False
        except BaseException as error:
            if os.getpid() != self.pid:  # a child that the cell forked ends as in a script
                raise
            outcome = "interrupted" if isinstance(error, KeyboardInterrupt) else "raised"
            return outcome, traceback_of(error, skip=2), b""

    def update(self, patch: bytes, version: str) -> list[str]:
        """Bring the files to a version, and return the modules that were reloaded."""
        if not patch or version == self.version:  # it may be for other hosts only
            return self.mirror.apply(None, self.namespace)
        self.version = version
        try:
            return self.mirror.apply(patch, self.namespace)
        except (KeyboardInterrupt, OSError):
            self.version = ""  # perhaps half written, so the next patch must hold everything
            raise
        finally:
            self.written.write_text(json.dumps(list(self.mirror.written)))

    def run(self, cell: dict[str, Any], body: bytes) -> tuple[str, str, bytes]:
        patch, call = body[: cell["patch_bytes"]], body[cell["patch_bytes"] :]
        if not {"", self.version} & set(cell["bases"]):
            return "raised", "Its process was replaced as the cell came. Run it again.", b""
        if reloaded := self.update(patch, cell["version"]):
            print(f"Reloaded {', '.join(reloaded)}")
        if call:
            try:
                function, args, kwargs = loads(
                    call, namespace=self.namespace, allow_pickle=cell["allow_pickle"]
                )
            except CannotCross as error:
                return "raised", str(error), b""
            value = function(*args, **kwargs)
        else:
            value = run_cell(cell["source"], cell["name"], self.namespace)
        if cell["show"] and value is not None:
            self.display(value)
        for figure in figures():
            self.send("display", shown=figure)
        return ("done", "", b"") if cell["show"] else returned(value, cell)


def returned(value: object, cell: dict[str, Any]) -> tuple[str, str, bytes]:
    try:
        data = dumps(value, allow_pickle=cell["allow_pickle"])
    except CannotCross as error:
        return "unsent", str(error), b""
    if len(data) > cell["most_bytes"]:
        detail = (
            f"The value takes {len(data) / 2**20:,.1f} MiB, and this host's share of the limit is "
            f"{cell['most_bytes'] / 2**20:,.1f} MiB. Ask fewer hosts, or use download()."
        )
        return "unsent", detail, b""
    return "done", "", data


def main(descriptor: str, plan: dict[str, Any]) -> None:
    del os.environ["KUBERAY_NB_WARM"], sys.argv[1:]
    os.environ["MPLBACKEND"] = "agg"
    folder = str(Path.cwd())
    sys.path.insert(0, folder)
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(encoding="utf-8", errors="replace")  # type: ignore[union-attr]
    keeper = socket.socket(fileno=int(descriptor))
    keeper.set_inheritable(False)
    Warm(keeper, folder).serve()
