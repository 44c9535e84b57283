"""Starting a user's process, with `watcher.py` inside it and `guard.py` beside it."""

from __future__ import annotations

import contextlib
import os
import subprocess
import sys
import uuid
import zlib
from pathlib import Path
from typing import Any


def watched(label: str, watcher: str) -> dict[str, str]:
    """The variables under which a process and its children give their stacks, by `label`.

    There are none where no folder can be written.
    """
    name = f"kuberay-nb-{os.getuid()}-{zlib.crc32(watcher.encode()):x}"
    for parent in (os.environ.get("TMPDIR") or "/tmp", "/dev/shm"):
        folder = Path(parent, name).absolute()
        with contextlib.suppress(OSError):
            folder.mkdir(0o700, exist_ok=True)
            if folder.lstat().st_uid == os.getuid():
                draft = folder / str(os.getpid())
                draft.write_text(watcher, encoding="utf-8")
                draft.replace(folder / "sitecustomize.py")
                path = filter(None, [str(folder), os.environ.get("PYTHONPATH")])
                return {"KUBERAY_NB_STACKS": label, "PYTHONPATH": os.pathsep.join(path)}
    return {}


def start_guarded(command: Any, env: dict[str, str], guard: str, **options: Any) -> tuple[Any, Any]:
    """Start a process and its guard. Closing the guard's stdin ends all that the process started.

    The guard then ends too, and must be waited for. `options` are those of `Popen`.
    """
    mark, pipe = uuid.uuid4().hex, subprocess.PIPE
    argv = [sys.executable, "-I", "-c", guard, mark]
    beside: Any = subprocess.Popen(argv, bufsize=0, stdin=pipe, stdout=pipe, start_new_session=True)
    with beside.stdout:
        beside.stdout.read(1)  # it has forked
    env = {**env, "KUBERAY_NB_RUN": mark}
    process = subprocess.Popen(
        command, env=env, stdin=subprocess.DEVNULL, stdout=pipe, start_new_session=True, **options
    )
    beside.stdin.write(b"%d" % process.pid)
    return process, beside


def ending(code: int) -> str:
    """How a process ended, from its `returncode`."""
    return f"was killed by signal {-code}" if code < 0 else f"exited with code {code}"
