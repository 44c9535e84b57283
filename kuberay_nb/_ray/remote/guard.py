"""Runs on a host beside a command, and ends all that the command started once stdin closes.

So it also acts when the Ray worker that holds the pipe is killed.
"""

from __future__ import annotations

import contextlib
import os
import signal
import sys
import time
from pathlib import Path

GRACE_SECONDS = 5


def survivors(session: int, mark: bytes) -> list[int]:
    """A process that left the command's session still has the mark in its environment."""
    found = []
    for folder in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            stat = (folder / "stat").read_bytes().rpartition(b")")[2].split()
            is_alive, is_inside = stat[0] != b"Z", int(stat[3]) == session
            if is_alive and (is_inside or mark in (folder / "environ").read_bytes()):
                found.append(int(folder.name))
    return found


def end_all(session: int, mark: bytes) -> None:
    for ending in (signal.SIGTERM, signal.SIGKILL):
        deadline = time.monotonic() + GRACE_SECONDS
        signalled: set[int] = set()
        while time.monotonic() < deadline:
            left = survivors(session, mark)
            if not left:
                return
            # What starts during the grace may be the command saving its work.
            for pid in left if ending == signal.SIGKILL or not signalled else ():
                with contextlib.suppress(OSError):
                    os.kill(pid, ending)
            signalled.update(left)
            time.sleep(0.1)


# Ray kills a worker's own children with it, so a grandchild does the work. Its parent stays to reap
# it, which a Pod's first process would not.
if __name__ == "__main__":
    if os.fork():
        os.write(1, b"\n")
        os.wait()
    else:
        end_all(int(sys.stdin.read() or -1), sys.argv[1].encode())
