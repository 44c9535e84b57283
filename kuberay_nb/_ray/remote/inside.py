"""Runs in a Pod by Kubernetes' exec, with or without Ray: a command, a copy, or the workers' logs.

A request and its reply are lines of JSON. A copy is a line for each folder and file, with a file's
bytes after it, and then a last line. The kernel calls `send` and `receive` for its own end.
"""

from __future__ import annotations

import contextlib
import filecmp
import json
import os
import re
import selectors
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

KEPT_BYTES = 2**22
_LOG_FILES = 20
SILENCE_SECONDS = 120
_PIECE_BYTES = 2**18
_LONGEST_ENTRY = 2**16
_BEAT_SECONDS, _GRACE_SECONDS = 5, 2
_CUT = "[What came earlier is left out.]\n"
_MARK = re.compile(r"^:(job_id|task_name|actor_name|task_attempt_\w+):(.*)\n", re.MULTILINE)


class Refused(Exception):
    """A request that cannot be met. Its arguments are the name of an error, and a message."""


def write_line(stream: Any, message: object) -> None:
    stream.write(json.dumps(message).encode() + b"\n")


def read_line(stream: Any, most: int = _LONGEST_ENTRY) -> dict[str, Any]:
    """Read the next message, and raise it if it is a refusal."""
    try:
        message = dict(json.loads(stream.readline(most)))
    except (ValueError, TypeError):
        raise Refused("Unreachable", "The answer broke off. Try again.") from None
    if "refused" in message:
        raise Refused(str(message["refused"]), str(message.get("why")))
    return message


def listing(source: Path) -> tuple[list[tuple[str, int | None]], list[str]]:
    """What a copy holds, by relative path and size (None for a folder), and what it leaves out.

    A link to a file counts as that file. Other links, sockets and devices are left out.
    """
    if source.is_file():
        return [("", source.stat().st_size)], []
    if not source.is_dir():
        raise Refused("NotFound", f"There is no file or folder {source.absolute()}.")
    entries: list[tuple[str, int | None]] = [("", None)]
    left_out = []
    for folder, size in entries:  # it grows as folders are found
        for path in sorted((source / folder).iterdir()) if size is None else ():
            name = path.relative_to(source).as_posix()
            if path.is_file():
                entries.append((name, path.stat().st_size))
            elif path.is_dir() and not path.is_symlink():
                entries.append((name, None))
            else:
                left_out.append(name)
    return entries, left_out


def send(source: Path, entries: list[tuple[str, int | None]], stream: Any) -> None:
    """Write a copy. A file that grows meanwhile goes as long as it was when it was opened."""
    for name, listed in entries:
        if listed is None:
            write_line(stream, {"path": name})
            continue
        with (source / name).open("rb") as file:
            status = os.fstat(file.fileno())
            write_line(stream, {"path": name, "size": status.st_size, "mode": status.st_mode})
            if not _copy(file, stream, status.st_size):
                raise Refused("Conflict", f"{source / name} shrank while it was copied. Try again.")
    write_line(stream, {"end": True})


def receive(stream: Any, target: str, name: str, *, overwrite: bool) -> Path:
    """Read a copy of something called `name`, and return where it went.

    Files are moved into place only once all have come. The sender is not trusted: it can make
    only files and folders, and only under the target.
    """
    entry = read_line(stream)
    named = root = Path(os.path.realpath(os.path.expanduser(target)))  # noqa: PTH111
    is_folder = target.rpartition("/")[2] in ("", ".", "..", "~")
    if is_folder or ("size" in entry and named.is_dir()):
        root = named / name
    # On the target's own volume, where a move is atomic.
    nearest = next(path for path in (named, *named.parents) if path.is_dir())
    staging = Path(tempfile.mkdtemp(prefix=".kuberay-nb-", dir=nearest))
    try:
        folders: dict[Path, None] = {}
        files: dict[Path, Path] = {}
        while "end" not in entry:
            path = _place(root, entry, folders)
            if "size" in entry:
                files[path] = staged = staging / str(len(files))
                _stage(stream, entry, staged)
                may_replace = overwrite or path == named
                if path.exists() and not (may_replace or filecmp.cmp(path, staged, shallow=False)):
                    raise Refused(
                        "Conflict",
                        f"{path} exists and differs, so nothing was copied. Pass overwrite=True "
                        "to replace such files, or choose another target.",
                    )
            else:
                folders[path] = None
            entry = read_line(stream)
        for folder in (root.parent, *folders):
            folder.mkdir(parents=True, exist_ok=True)
        for path, staged in files.items():
            staged.replace(path)
    finally:
        shutil.rmtree(staging, ignore_errors=True)
    return root


def _place(root: Path, entry: dict[str, Any], folders: dict[Path, None]) -> Path:
    """Where an entry goes: the root, or directly inside a folder that came before it."""
    name, size = entry.get("path"), entry.get("size", 0)
    is_sound = isinstance(name, str) and "\0" not in name and isinstance(size, int) and size >= 0
    path = root / str(name)
    if not is_sound or path.name == ".." or (path != root and path.parent not in folders):
        raise Refused("Error", f"The copy names {name!r}, which is not a path inside its target.")
    kind, is_alike = ("file", path.is_file()) if "size" in entry else ("folder", path.is_dir())
    if path.is_symlink() or (path.exists() and not is_alike):
        raise Refused(
            "Conflict",
            f"{path} is in the way: it is not a plain {kind}, so nothing was copied. Move it, or "
            "choose another target.",
        )
    return path


def _stage(stream: Any, entry: dict[str, Any], staged: Path) -> None:
    mode = entry.get("mode")
    # Never more open than the original, nor than the umask allows.
    allowed = (mode & 0o777 if isinstance(mode, int) else 0) | 0o600
    with open(staged, "xb", opener=lambda path, flags: os.open(path, flags, allowed)) as file:
        if not _copy(stream, file, entry["size"]):
            raise Refused("Unreachable", "The copy broke off, and nothing was changed. Try again.")


def _copy(source: Any, target: Any, size: int) -> bool:
    while size:
        piece = source.read(min(size, _PIECE_BYTES))
        if not piece:
            return False
        target.write(piece)
        size -= len(piece)
    return True


def _run(command: str | list[str], timeout: float | None) -> dict[str, Any]:
    """Run a command until it ends, its time is up, or the kernel says anything or goes."""
    if isinstance(command, str):
        command = [shutil.which("bash") or "sh", "-c", command]
    pipe, nothing = subprocess.PIPE, subprocess.DEVNULL
    child = subprocess.Popen(
        command, stdin=nothing, stdout=pipe, stderr=pipe, start_new_session=True
    )
    listening, was_ended = _in_background(lambda: sys.stdin.buffer.read(1)), False
    end = time.monotonic() + (float("inf") if timeout is None else timeout)
    outputs: dict[Any, bytearray] = {child.stdout: bytearray(), child.stderr: bytearray()}
    with selectors.DefaultSelector() as selector:
        for stream, kept in outputs.items():
            selector.register(stream, selectors.EVENT_READ, kept)
        while child.poll() is None:
            if not listening.is_alive() or time.monotonic() > end:
                was_ended = True
                _end(child)
            _collect(selector, 0.02)
        _collect(selector, 0)  # its last words
        _collect(selector, 0)  # and their end
        # What it left in the background would die of its next print, with nobody reading.
        for key in selector.get_map().values():
            subprocess.Popen(
                ["cat"], stdin=key.fd, stdout=nothing, stderr=nothing, start_new_session=True
            )
    texts = [_last_text(kept) for kept in outputs.values()]
    return {"code": child.returncode, "was_ended": was_ended, "texts": texts}


def _collect(selector: selectors.BaseSelector, seconds: float) -> None:
    for key, _ in selector.select(seconds):
        piece = os.read(key.fd, KEPT_BYTES // 4)  # all that a pipe can hold
        key.data.extend(piece)
        del key.data[: -KEPT_BYTES - 1]
        if not piece:
            selector.unregister(key.fd)


def _end(child: subprocess.Popen[bytes]) -> None:
    for number in (signal.SIGTERM, signal.SIGKILL):
        with contextlib.suppress(OSError, subprocess.TimeoutExpired):
            os.killpg(child.pid, number)
            child.wait(_GRACE_SECONDS)


def _last_text(data: bytes | bytearray) -> str:
    """Decode, and cut only between lines, since half a credential would not be recognized."""
    if len(data) <= KEPT_BYTES:
        return data.decode(errors="replace")
    return _CUT + data.partition(b"\n")[2].decode(errors="replace")


def _logs(temp_dir: str | None, lines: int | None) -> dict[str, Any]:
    """The ends of the workers' files that were written last, oldest first."""
    usual = [f"{os.environ[name]}/ray" for name in ("RAY_TMPDIR", "TMPDIR") if name in os.environ]
    folders = [Path(top, "session_latest/logs") for top in (temp_dir, *usual, "/tmp/ray") if top]
    folder = next(filter(Path.is_dir, folders), None)
    if folder is None:
        raise Refused("NotFound", f"Ray has not made {folders[0]}. Read the Pod's log instead.")
    paths = [*folder.glob("worker-*.out"), *folder.glob("worker-*.err")]
    paths.sort(key=lambda path: path.stat().st_mtime, reverse=True)
    return worker_logs(((path.name, _end_of(path)) for path in paths), lines)


def _end_of(path: Path) -> bytes:
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - KEPT_BYTES - 1))
        return file.read(KEPT_BYTES + 1)


def worker_logs(files: Iterable[tuple[str, bytes]], lines: int | None) -> dict[str, Any]:
    """Of files by name, newest first, title the first few that hold more than Ray's own marks."""
    found: list[dict[str, str]] = []
    for name, data in files:
        text = _last_text(data[-KEPT_BYTES - 1 :])
        marks = dict(_MARK.findall(text))
        text = _MARK.sub("", text)
        if not text.strip():
            continue
        if len(found) == _LOG_FILES:
            return {"files": found, "has_more": True}
        if lines is not None:
            text = "\n".join(text.split("\n")[-lines - 1 :])
        work = marks.get("actor_name") or marks.get("task_name") or "worker"
        pid, _, stream = name.rpartition("-")[2].partition(".")
        found.insert(0, {"title": f"{work}, pid {pid}, std{stream}", "text": text})
    return {"files": found, "has_more": False}


class _Impatient:
    """Standard input and output, which give up on a kernel that has gone without a word."""

    def __getattr__(self, name: str) -> Any:
        def call(argument: object) -> object:
            signal.alarm(SILENCE_SECONDS)
            try:
                stream = sys.stdout if name == "write" else sys.stdin
                return getattr(stream.buffer, name)(argument)
            finally:
                signal.alarm(0)

        return call


def _download(source: str) -> dict[str, Any]:
    path, stream = Path(source).expanduser(), _Impatient()
    entries, left_out = listing(path)
    total = sum(size or 0 for _, size in entries)
    write_line(stream, {"bytes": total, "left_out": left_out})
    try:
        send(path, entries, stream)
    except (Refused, OSError) as error:
        # In the middle of a file, a reply would be taken for its bytes.
        sys.exit(str(error.args[-1] if isinstance(error, Refused) else error))
    return {}


def _upload(target: str, name: str, overwrite: bool) -> dict[str, Any]:
    return {"path": str(receive(_Impatient(), target, name, overwrite=overwrite))}


def _beats() -> None:
    """Show the kernel, and any proxy on the way, that a silent request is alive."""
    with contextlib.suppress(OSError):
        while os.write(2, b"\0"):
            time.sleep(_BEAT_SECONDS)


def _in_background(work: Callable[[], object]) -> threading.Thread:
    thread = threading.Thread(target=work, daemon=True)
    thread.start()
    return thread


def main() -> None:
    signal.signal(signal.SIGALRM, lambda *_: sys.exit("The kernel fell silent."))
    _in_background(_beats)
    request = json.loads(sys.stdin.buffer.readline())
    verbs: dict[str, Any] = {"run": _run, "logs": _logs, "upload": _upload, "download": _download}
    verb, folder = request.pop("verb"), request.pop("folder", None)
    if folder:
        with contextlib.suppress(OSError):  # a full disk is a reason to look inside
            work = Path(tempfile.gettempdir(), folder, "work")
            work.parent.mkdir(0o700, exist_ok=True)
            work.mkdir(exist_ok=True)
            os.chdir(work)
    try:
        reply = verbs[verb](**request)
        if verb in ("run", "logs"):
            reply["environment"] = dict(os.environ)  # so that the kernel can hide its secrets
    except Refused as refusal:
        reply = {"refused": refusal.args[0], "why": refusal.args[1]}
    except OSError as error:
        reply = {"refused": "Error", "why": f"{error}."}
    write_line(sys.stdout.buffer, reply)
    sys.stdout.flush()
    # Leaving while the kernel still writes would reset the connection, and lose the reply.
    while verb == "upload" and "refused" in reply and _Impatient().read1(_PIECE_BYTES):
        pass
    os._exit(0)  # a thread may hold standard input's lock


if __name__ == "__main__":
    main()
