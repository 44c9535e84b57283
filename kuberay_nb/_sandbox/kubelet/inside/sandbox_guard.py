"""A Pod's first process: `sandbox_guard.py LINKS COMMAND...`.

It runs the command until that exits or standard input closes, as it does when the supervisor
dies in any way. Then it kills whatever the command started and removes the folder LINKS.

It also starts the commands of exec, which so have the Pod's environment and end with it. A client
of the socket LINKS/exec sends three descriptors and a line of JSON, and gets the exit code.
"""

from __future__ import annotations

import contextlib
import ctypes
import json
import os
import select
import shutil
import signal
import socket
import subprocess
import sys
import time

import psutil

_PR_SET_CHILD_SUBREAPER = 36


def main(links: str, *command: str) -> int:
    if sys.platform == "linux":  # jobs start sessions of their own: adopt them when orphaned
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    os.environ["SANDBOX_GUARD_PID"] = str(os.getpid())
    try:
        door = socket.create_server(f"{links}/exec", family=socket.AF_UNIX)
        guests: dict[subprocess.Popen[bytes], socket.socket] = {}
        child = subprocess.Popen(command, stdin=subprocess.DEVNULL)
        signal.signal(signal.SIGTERM, lambda *_: os.kill(child.pid, signal.SIGTERM))
        while sys.stdin not in (ready := select.select([sys.stdin, door], [], [], 0.2)[0]):
            if door in ready:
                guests.update(_start_guest(door.accept()[0]))
            codes = _reap()
            if child.pid in codes:
                return codes[child.pid]
            for guest in [guest for guest in guests if guest.pid in codes]:
                guest.returncode = codes[guest.pid]
                _answer(guests.pop(guest), guest.returncode)
        return 128 + signal.SIGKILL
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        _kill_survivors()
        shutil.rmtree(links, ignore_errors=True)


def _start_guest(client: socket.socket) -> dict[subprocess.Popen[bytes], socket.socket]:
    streams: list[int] = []
    try:
        _, streams, _, _ = socket.recv_fds(client, 1, 3)
        with client.makefile("rb") as lines:
            command = json.loads(lines.readline())
        stdin, stdout, stderr = streams
        guest = subprocess.Popen(command, stdin=stdin, stdout=stdout, stderr=stderr)
    except (OSError, ValueError) as error:
        _answer(client, error)
        return {}
    finally:
        for stream in streams:
            os.close(stream)
    return {guest: client}


def _answer(client: socket.socket, outcome: object) -> None:
    with client, contextlib.suppress(OSError):
        client.sendall(str(outcome).encode())


def _reap() -> dict[int, int]:
    """The exit codes of the children that have ended since the last call, by process id."""
    codes = {}
    with contextlib.suppress(ChildProcessError):
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            code = os.waitstatus_to_exitcode(ended[1])
            codes[ended[0]] = code if code >= 0 else 128 - code
    return codes


def _survivors() -> set[int]:
    found = {child.pid for child in psutil.Process().children(recursive=True)}
    if sys.platform != "linux":  # orphans are not handed to us, but most keep the session
        for pid in psutil.pids():
            with contextlib.suppress(OSError):
                if os.getsid(pid) == os.getpid() != pid:
                    found.add(pid)
    return found


def _kill_survivors() -> None:
    while survivors := _survivors():
        for pid in survivors:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        time.sleep(0.02)
        _reap()


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
