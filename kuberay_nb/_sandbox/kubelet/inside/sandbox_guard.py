"""A Pod's first process: `sandbox_guard.py LINKS COMMAND...`.

It runs the command until that exits or standard input closes, as it does when the supervisor
dies in any way. Then it kills whatever the command started and removes the folder LINKS.
"""

from __future__ import annotations

import contextlib
import ctypes
import os
import select
import shutil
import signal
import subprocess
import sys
import time

import psutil

_PR_SET_CHILD_SUBREAPER = 36


def main(links: str, *command: str) -> int:
    if sys.platform == "linux":  # jobs start sessions of their own: adopt them when orphaned
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    try:
        child = subprocess.Popen(command, stdin=subprocess.DEVNULL)
        signal.signal(signal.SIGTERM, lambda *_: os.kill(child.pid, signal.SIGTERM))
        while not select.select([sys.stdin], [], [], 0.2)[0]:
            if (code := _reap().get(child.pid)) is not None:
                return code if code >= 0 else 128 - code
        return 128 + signal.SIGKILL
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        _kill_survivors()
        shutil.rmtree(links, ignore_errors=True)


def _reap() -> dict[int, int]:
    """The exit codes of the children that have ended since the last call, by process id."""
    codes = {}
    with contextlib.suppress(ChildProcessError):
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            codes[ended[0]] = os.waitstatus_to_exitcode(ended[1])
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
