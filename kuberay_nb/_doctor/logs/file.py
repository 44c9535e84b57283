"""Tell a log from other text, and read its lines as they were saved, a little at a time."""

from __future__ import annotations

import contextlib
import gzip
import io
import json
import re
import zlib
from collections.abc import Iterator
from typing import Any, BinaryIO

from kuberay_nb._core.errors import InvalidSpec
from kuberay_nb._core.wording import uncoloured

SAMPLE_BYTES = 1 << 16
_PART, _OVERLAP = 1 << 16, 1000
_GZIP = b"\x1f\x8b"
_LOG_NAME = re.compile(r"(?i)\.(?:log|out|err|jsonl|ndjson)(?:\.\d+)?(?:\.gz|\.txt)?$")
_MANIFEST_NAME = re.compile(r"(?i)\.(?:ya?ml|json)(?:\.\w+)?$")
# A line of YAML or JSON with a manifest's key. Logs have other kinds, and quote objects mid-line.
_MANIFEST = re.compile(
    r"""[\s-]{0,40}(?:(?=[{\[]).*?[{,]\s?)?["']?"""
    r"""(?:apiVersion["']?\s?:|kind["']?\s?:\s*["']?(?:[A-Z]|ray))"""
)
_MANIFEST_START = re.compile(r'(?:[-\s{\[]|#.*\n)*"?apiVersion"?:')
_RECORD = re.compile(r'\{".{0,4000}?"(?:levelname|textPayload|stream)":')
# A time, a level or Ray's prefix. What names a Go file is a complaint of helm or kubectl.
_STAMP = re.compile(
    r"(?!.*\.go:\d)(?:\[[^]]*\]:? ?){0,3}"
    r"(?:\[?(?:[A-Z]+ ?)?[\d/-]{0,10}[T ]?\d\d:\d\d:\d\d|\[?INFO\b|\((?:raylet|.*\bpid=\d))"
)
_PRINTED = re.compile(
    r"(?i)^(?!error:|\s*[\w-]+: \S+\s*$).*(?<!--)\b(?:step|epoch|iter|iteration|loss)\W{1,3}\d"
    r'|\d%\||^\{.*"(?:level|levelname|textPayload|stream)":|^Job submission server address'
)


class LogFile:
    """A stream that may be a log, of which `start` has been read."""

    def __init__(self, start: bytes, rest: BinaryIO, name: str) -> None:
        self._start, self._rest, self._name = start, rest, name
        self.is_marked = bool(_LOG_NAME.search(name))
        """Whether its name says that it is a log, or one of the lines that were read does."""

    def may_be_log(self) -> bool:
        """False if it is meant as a manifest, by its content or its name."""
        start = self._start
        with contextlib.suppress(zlib.error):
            start = zlib.decompressobj(wbits=31).decompress(start, SAMPLE_BYTES)  # if gzipped
        text = start.decode(_encoding(start), "replace")
        if _LOG_NAME.search(self._name):
            return not _MANIFEST_START.match(text)
        if _MANIFEST_NAME.search(self._name):
            return bool(_RECORD.match(text))
        keyed = filter(_MANIFEST.match, uncoloured(text).splitlines())
        return bool(self._start.strip()) and all(map(_STAMP.match, keyed))

    def lines(self) -> Iterator[tuple[int, str]]:
        """Yield lines, numbered as `grep -n` does. A very long one comes in parts that overlap."""
        try:
            text, number, held = self._text(), 1, ""
            while part := text.readline(_PART):
                if not self.is_marked:
                    line = uncoloured(part)
                    self.is_marked = bool(_STAMP.match(line) or _PRINTED.search(line))
                yield number, held + part
                number, held = (number + 1, "") if part[-1] == "\n" else (number, part[-_OVERLAP:])
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise InvalidSpec(
                f"{self._name} is a damaged gzip file: {error}. Copy it again."
            ) from None

    def _text(self) -> io.TextIOWrapper:
        start, name = self._start, self._name
        rest: Any = self._rest
        if start.startswith(_GZIP):
            rest = gzip.GzipFile(fileobj=io.BufferedReader(_Rejoined(start, rest)))
            start = rest.read(SAMPLE_BYTES)
        encoding = _encoding(start)
        sample = start.decode(encoding, "replace")
        if sample.count("\ufffd") > len(sample) / 5 or start.startswith((b"PK\x03\x04", b"%PDF")):
            raise InvalidSpec(f"{name} is not text. Pass a log as plain text, or gzipped.")
        if not sample.strip():
            raise InvalidSpec(f"{name} is empty. Check that the log was saved.")
        # Progress bars redraw with \r, which ends a line only in a file that has no \n.
        newline = "\n" if "\n" in sample.rstrip() else None
        stream = io.BufferedReader(_Rejoined(start, rest))
        return io.TextIOWrapper(stream, encoding, "replace", newline)


def _encoding(start: bytes) -> str:
    """UTF-8, unless it is wide. A log that was truncated while open starts with zeros."""
    return json.detect_encoding(start) if any(start[:4]) else "utf-8"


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
