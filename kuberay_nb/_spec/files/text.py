"""Read a text file in its editor's encoding and line ends, and write it back atomically."""

from __future__ import annotations

import codecs
import contextlib
import os
import re
import secrets
import stat
from pathlib import Path

from kuberay_nb._core import arguments
from kuberay_nb._core.errors import InvalidSpec
from kuberay_nb._core.quantities import MIB, format_bytes

FilePath = str | os.PathLike[str]

MAX_BYTES = 128 * MIB
LINE_END = re.compile("\r{0,2}\n|\r")

# UTF-32's little-endian mark starts with UTF-16's, so it comes first.
_MARKED = ("utf-32-le", "utf-32-be", "utf-8", "utf-16-le", "utf-16-be")
_NOT_TEXT = {
    b"\x1f\x8b": "is compressed with gzip. Unpack it first.",
    b"PK\x03\x04": "is a zip archive or an office document. Save the YAML as plain text.",
    b"{\\rtf": "is rich text (RTF). Save it as plain text.",
    b"%PDF": "is a PDF. Save the YAML as plain text.",
}


def read_text(path: FilePath) -> str:
    """The text, with no byte order mark and with `\\n` for every line end."""
    return decode(read_bytes(path), name=os.fspath(path))


def decode(data: bytes, *, name: str) -> str:
    """Like `read_text`, for bytes. `name` stands for the file in errors."""
    return unify_line_ends(decode_exactly(data, name=name)[0].lstrip("\ufeff"))


def unify_line_ends(text: str) -> str:
    return LINE_END.sub("\n", text) if "\r" in text else text


def as_path(path: FilePath) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise InvalidSpec(f"Pass the path of a file, not a {type(path).__name__}.")
    text = os.fspath(path)
    if "\n" in text or "\0" in text or not text:
        raise InvalidSpec("Pass the path of a file, such as 'cluster.yaml', not its contents.")
    if re.match(r"\w{2,}://", text):
        raise InvalidSpec("Pass the path of a file, not a URL. Download the file first.")
    return Path(os.path.expanduser(text))  # noqa: PTH111 (Path's own raises for an unknown user)


def read_bytes(path: FilePath) -> bytes:
    file = as_path(path)
    try:
        with file.open("rb") as stream:
            return stream.read(MAX_BYTES + 1)
    except FileNotFoundError:
        raise InvalidSpec(f"There is no file {path}. {_where_to_look(file)}") from None
    except OSError as error:
        if os.path.isdir(file):  # noqa: PTH112 (Path's own raises for a name that is too long)
            raise InvalidSpec(f"{path} is a folder. Name a file in it.") from None
        raise InvalidSpec(f"Cannot read {path}: {error.strerror}.") from None


def decode_exactly(data: bytes, *, name: str) -> tuple[str, str]:
    """The text with its mark and line ends, and the encoding that turns it back into `data`."""
    refuse_oversize(len(data), name=name)
    for start, problem in _NOT_TEXT.items():
        if data.startswith(start):
            raise InvalidSpec(f"{name} {problem}")
    declared = _declared_encoding(data)
    try:
        text, encoding = data.decode(declared or "utf-8"), declared or "utf-8"
    except UnicodeDecodeError as error:
        if declared or not _looks_western(data):
            before = data[: error.start].decode(error.encoding, "replace")
            line = unify_line_ends(before).count("\n") + 1
            raise InvalidSpec(
                f"{name}, line {line}: this is not valid {error.encoding.upper()}. The file has "
                "another encoding, mixes two, or is not text. Save it as UTF-8."
            ) from None
        text, encoding = data.decode("cp1252"), "cp1252"
    if "\0" in text:
        raise InvalidSpec(f"{name} holds NUL bytes, so it is not text. Save it as UTF-8.")
    return text, encoding


def refuse_oversize(size: int, *, name: str) -> None:
    if size > MAX_BYTES:
        raise InvalidSpec(f"{name} is larger than {format_bytes(MAX_BYTES)}, the limit. Split it.")


def _declared_encoding(data: bytes) -> str | None:
    """What the byte order mark says, or else the zero bytes of a first ASCII character."""
    for encoding in _MARKED:
        if data.startswith(codecs.encode("\ufeff", encoding)):
            return encoding
    zeros = "".join("x" if byte else "0" for byte in data[:4])
    unmarked = {"x000": "utf-32-le", "000x": "utf-32-be"}
    return unmarked.get(zeros) or {"x0": "utf-16-le", "0x": "utf-16-be"}.get(zeros[:2])


def _looks_western(data: bytes) -> bool:
    """Whether Windows-1252 is a safe guess. Other scripts and UTF-8 have runs of high bytes."""
    runs = rb"[\x80-\x9f\xa1-\xff]{3}|[\xc2\xc3][\x80-\xbf]|[\x81\x8d\x8f\x90\x9d]"
    return re.search(runs, data) is None


def _where_to_look(file: Path) -> str:
    try:
        near = [p.name for p in file.parent.iterdir() if p.suffix in (".yaml", ".yml", ".json")]
    except OSError:
        near = []
    hint = arguments.suggestion(file.name, near) if near else ""
    if hint.startswith("Did you mean"):
        return hint
    return "Check the path." if file.is_absolute() else f"The working folder is {Path.cwd()}."


def write_atomically(path: Path, data: bytes) -> None:
    """A link stays a link, and the file keeps its mode and, where it may, its owner."""
    target = Path(os.path.realpath(path))
    try:
        _replace(target, data)
    except FileNotFoundError:
        raise InvalidSpec(
            f"Cannot save {path}: its folder does not exist. Make it first."
        ) from None
    except OSError as error:
        raise InvalidSpec(f"Cannot save {path}: {error.strerror}. Nothing was changed.") from None


def _replace(target: Path, data: bytes) -> None:
    old = target.stat() if target.exists() else None
    if old and not (os.access(target, os.W_OK) and old.st_mode & 0o222):
        raise PermissionError(None, "it is read-only")
    draft = target.with_name(f".{secrets.token_hex(8)}.tmp")
    draft.touch(0o600 if old else 0o666, exist_ok=False)
    try:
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
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
