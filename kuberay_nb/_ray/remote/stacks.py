"""Putting `watcher.py` into the processes that we start.

It is sent as text and runs on the cluster, so it may use only Python 3.8.
"""

from __future__ import annotations

import contextlib
import os
import zlib
from pathlib import Path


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
