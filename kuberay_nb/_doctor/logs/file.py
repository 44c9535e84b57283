"""Tell a log from a manifest, and read its lines as they were saved, a little at a time."""

from __future__ import annotations

import codecs
import gzip
import io
import re
import zlib
from collections.abc import Iterator
from typing import Any, BinaryIO

from kuberay_nb._core.errors import InvalidSpec

SAMPLE_BYTES = 1 << 16
_PART, _OVERLAP = 1 << 16, 1000
_GZIP = b"\x1f\x8b"
_LOG_NAME = re.compile(r"(?i)\.(?:log|out|err|jsonl|ndjson)(?:\.\d+)?(?:\.gz|\.txt)?$")
_MANIFEST_NAME = re.compile(r"(?i)\.(?:ya?ml|json)(?:\.\w+)?$")
_MANIFEST = re.compile(r"""(?m)(?:^[\s-]{0,40}|[{,]\s?)["']?(?:apiVersion|kind)["']?\s?:""")


def is_log(start: bytes, name: str) -> bool:
    """Whether a file that starts so is a log: by its name, or else by not being a manifest."""
    if _LOG_NAME.search(name):
        return True
    text = start.decode(_encoding(start), "replace")
    if _MANIFEST_NAME.search(name):
        return bool(re.match(r'\{".{0,4000}?"(?:levelname|textPayload|stream)":', text))
    return bool(text.strip()) and not _MANIFEST.search(text)


def numbered_lines(start: bytes, rest: BinaryIO, name: str) -> Iterator[tuple[int, str]]:
    """Yield lines, numbered as `grep -n` does. A very long one comes in parts that overlap."""
    try:
        if start.startswith(_GZIP):
            unpacked: Any = gzip.GzipFile(fileobj=io.BufferedReader(_Rejoined(start, rest)))
            start, rest = unpacked.read(SAMPLE_BYTES), unpacked
        encoding = _encoding(start)
        sample = start.decode(encoding, "replace")
        if sample.count("\ufffd") > len(sample) / 5 or start.startswith((b"PK\x03\x04", b"%PDF")):
            raise InvalidSpec(f"{name} is not text. Pass a log as plain text, or gzipped.")
        if not sample.strip():
            raise InvalidSpec(f"{name} is empty. Check that the log was saved.")
        # Progress bars redraw with \r, which ends a line only in a file that has no \n.
        newline = "\n" if "\n" in sample.rstrip() else None
        stream = io.BufferedReader(_Rejoined(start, rest))
        text = io.TextIOWrapper(stream, encoding, "replace", newline)
        number, held = 1, ""
        while part := text.readline(_PART):
            yield number, held + part
            number, held = (number + 1, "") if part[-1] == "\n" else (number, part[-_OVERLAP:])
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise InvalidSpec(f"{name} is a damaged gzip file: {error}. Copy it again.") from None


def _encoding(start: bytes) -> str:
    """UTF-8, unless it is wide. A log may mix encodings, and only its ASCII is matched."""
    if start.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return "utf-32"
    if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    if wide := re.match(rb"([^\0]\0){4}|(\0[^\0]){4}", start):
        return "utf-16-le" if wide[1] else "utf-16-be"
    return "utf-8-sig"


class _Rejoined(io.RawIOBase):
    """A stream with the start that was read from it put back, since a pipe cannot seek."""

    def __init__(self, start: bytes, rest: BinaryIO) -> None:
        self._start, self._rest = io.BytesIO(start), rest

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._start.read(len(buffer)) or self._rest.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)
