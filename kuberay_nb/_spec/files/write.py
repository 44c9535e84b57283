"""The one way to write a file: lock it, read it, check it, and replace it in one step."""

from __future__ import annotations

import contextlib
import errno
import os
import stat
from collections.abc import Callable, Iterator
from pathlib import Path

from kuberay_nb._core.errors import Conflict, InvalidSpec
from kuberay_nb._spec.files.text import FilePath, as_path, read_bytes

_NO_LOCKS = (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP)


def update_file(path: FilePath, change: Callable[[bytes], bytes], *, private: bool = False) -> None:
    """Replace a file's content with `change(content)`, while other saves of it wait.

    A file that is not there reads as empty. `change` raises to refuse one that is not ours. A link
    stays a link, and the mode and, if allowed, the owner are kept. With `private`, only its owner
    can read a new file.
    """
    file = Path(os.path.realpath(as_path(path)))
    # Fixed names, so that the next save finds what a killed one left.
    lock, draft = (file.parent / f".{file.name[:50]}.kuberay-nb.{end}" for end in ("lock", "tmp"))
    try:
        if as_path(path).exists() and not file.is_file():
            raise InvalidSpec(f"{path} is a folder or a device. Name a file.")
        with _locked(lock):
            draft.unlink(missing_ok=True)
            before = _content(file)
            if (after := change(before)) == before:
                return
            try:
                _write_draft(draft, after, like=file, private=private)
                # Editors and git take no lock.
                if _content(file) != before:
                    raise Conflict(f"Nothing was saved: {path} changed meanwhile. Save again.")
                draft.replace(file)
            finally:
                draft.unlink(missing_ok=True)
    except FileNotFoundError:
        raise InvalidSpec(
            f"Cannot save {path}: its folder does not exist. Make it first."
        ) from None
    except OSError as error:
        raise InvalidSpec(f"Cannot save {path}: {error.strerror}. Nothing was changed.") from None


def refuse_read_only(file: Path) -> None:
    """Raise for a file that is marked read-only, which a rename would replace all the same."""
    if file.exists() and not (os.access(file, os.W_OK) and file.stat().st_mode & 0o222):
        raise InvalidSpec(f"Cannot save {file}: it is read-only. Nothing was changed.")


def _content(file: Path) -> bytes:
    return read_bytes(file) if file.exists() else b""


def _write_draft(draft: Path, data: bytes, *, like: Path, private: bool) -> None:
    refuse_read_only(like)
    old = like.stat() if like.exists() else None
    draft.touch(0o600 if old or private else 0o666, exist_ok=False)
    with draft.open("wb") as stream:
        stream.write(data)
        stream.flush()
        os.fsync(stream.fileno())
    if old:
        # Windows has no owners, and a mounted bucket refuses both calls.
        with contextlib.suppress(OSError, AttributeError):
            os.chown(draft, old.st_uid, old.st_gid)
        with contextlib.suppress(OSError):
            draft.chmod(stat.S_IMODE(old.st_mode))


@contextlib.contextmanager
def _locked(lock: Path) -> Iterator[None]:
    """Hold a lock that ends with its process. Its file is beside the user's, for all to find."""
    try:
        import fcntl
    except ImportError:  # Windows
        from filelock import FileLock

        with FileLock(lock):
            yield
        return
    # Not filelock, which leaves its file behind on other systems.
    while True:
        with os.fdopen(os.open(lock, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666), "rb") as held:
            with contextlib.suppress(OSError):
                os.fchmod(held.fileno(), 0o666)  # a colleague may share the folder
            try:
                fcntl.flock(held, fcntl.LOCK_EX)
            except OSError as error:
                if error.errno not in _NO_LOCKS:
                    raise
            try:
                if not os.path.samestat(os.fstat(held.fileno()), lock.stat()):
                    continue
            except FileNotFoundError:
                continue  # the save before this one has removed it
            try:
                yield
                return
            finally:
                with contextlib.suppress(OSError):
                    lock.unlink()
                    fcntl.flock(held, fcntl.LOCK_UN)  # a forked child may have it open too
