"""Read a text file in its editor's encoding and line ends, and encode it the same way again."""

from __future__ import annotations

import codecs
import contextlib
import math
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import charset_normalizer

from kuberay_nb._core import arguments
from kuberay_nb._core.errors import InvalidSpec
from kuberay_nb._core.quantities import MIB, format_bytes

FilePath = str | os.PathLike[str]

MAX_BYTES = 128 * MIB
LINE_END = re.compile("\r{0,2}\n|\r")

# Left to guess among all that it knows, charset-normalizer takes Windows-1252 for 1250.
_WIDE = ("utf_16", "utf_16_le", "utf_16_be", "utf_32", "utf_32_le", "utf_32_be")
_ENCODINGS = ["utf_8", *_WIDE, "cp1252"]
# Other scripts, and UTF-8 mixed in, show as runs of high bytes. A no-break space may indent.
_NOT_WESTERN = re.compile(rb"[\x80-\x9f\xa1-\xff]{3}|[\xc2\xc3][\x80-\xbf]")
_NOT_TEXT = {
    b"\x1f\x8b": "is compressed with gzip. Unpack it first.",
    b"PK\x03\x04": "is a zip archive or an office document. Save the YAML as plain text.",
    b"{\\rtf": "is rich text (RTF). Save it as plain text.",
    b"%PDF": "is a PDF. Save the YAML as plain text.",
}


def read_text(path: FilePath) -> str:
    """Read a text file, with no byte order mark and with `\\n` for every line end."""
    return decode(read_bytes(path), name=os.fspath(path))


def decode(data: bytes, *, name: str) -> str:
    """Like `read_text`, for bytes. `name` stands for the file in errors."""
    return unify_line_ends(decode_exactly(data, name=name)[0].lstrip("\ufeff"))


def unify_line_ends(text: str) -> str:
    return LINE_END.sub("\n", text) if "\r" in text else text


def as_path(path: FilePath) -> Path:
    """Check that an argument is a file's path, not its contents or a URL, and expand `~`."""
    if not isinstance(path, str | os.PathLike):
        raise InvalidSpec(f"Pass the path of a file, not a {type(path).__name__}.")
    text = os.fspath(path)
    if "\n" in text or "\0" in text or not text:
        raise InvalidSpec("Pass the path of a file, such as 'cluster.yaml', not its contents.")
    if re.match(r"\w{2,}://", text):
        raise InvalidSpec("Pass the path of a file, not a URL. Download the file first.")
    return Path(os.path.expanduser(text))  # noqa: PTH111 (Path's own raises for an unknown user)


def read_bytes(path: FilePath) -> bytes:
    with opened(path) as stream:
        return stream.read(MAX_BYTES + 1)


@contextlib.contextmanager
def opened(path: FilePath) -> Iterator[BinaryIO]:
    """Open a file to read, with a clear error for whatever stops that."""
    file = as_path(path)
    try:
        with file.open("rb") as stream:
            yield stream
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
    matches = charset_normalizer.from_bytes(
        data,
        cp_isolation=_ENCODINGS,
        threshold=math.inf,  # the default suits prose, and refuses some YAML and JSON
        preemptive_behaviour=False,  # a `charset:` inside a manifest is about something else
    )
    # Valid UTF-8 wins however rare its characters, since that is how kubectl reads it.
    texts = (match for match in matches if "\0" not in str(match))
    match = min(texts, key=lambda match: match.encoding != "utf_8", default=None)
    if match is None or not _is_safe_guess(match.encoding, data):
        raise InvalidSpec(f"{name} has an unknown encoding, or is not text. Save it as UTF-8.")
    encoding = match.encoding
    if encoding in ("utf_16", "utf_32"):  # saving must keep the byte order
        encoding += "_le" if data.startswith(codecs.BOM_LE) else "_be"
    return data.decode(encoding), encoding


def _is_safe_guess(encoding: str, data: bytes) -> bool:
    """Almost any bytes decode as Windows-1252 or UTF-16, but to other text than was written."""
    if encoding == "cp1252":
        return not _NOT_WESTERN.search(data)
    return encoding == "utf_8" or b"\0" in data or data.startswith((codecs.BOM_LE, codecs.BOM_BE))


def encode(text: str, encoding: str) -> bytes:
    """Encode text in the file's encoding, or else as UTF-8, so that it reads back the same."""
    with contextlib.suppress(UnicodeError, InvalidSpec):
        data = text.encode(encoding)
        if decode_exactly(data, name="")[0] == text:
            return data
    return text.encode()


def refuse_oversize(size: int, *, name: str) -> None:
    if size > MAX_BYTES:
        raise InvalidSpec(f"{name} is larger than {format_bytes(MAX_BYTES)}, the limit. Split it.")


def _where_to_look(file: Path) -> str:
    try:
        near = [p.name for p in file.parent.iterdir() if p.suffix in (".yaml", ".yml", ".json")]
    except OSError:
        near = []
    hint = arguments.suggestion(file.name, near) if near else ""
    if hint.startswith("Did you mean"):
        return hint
    return "Check the path." if file.is_absolute() else f"The working folder is {Path.cwd()}."
