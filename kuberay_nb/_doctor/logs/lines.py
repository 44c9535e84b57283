"""Take a log's lines apart: who printed each, and what it says without its prefixes."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from kuberay_nb._core.manifest import dig
from kuberay_nb._core.wording import uncoloured

WINDOW, _OVERLAP = 8000, 1000
_TIME = r"(?:\d{4}-\d\d-\d\d[T ])?\d\d:\d\d:[\d.,]+(?:Z|[+-]\d\d:?\d\d)?"
_PREFIX = re.compile(
    r"\[pod/(?P<pod>[^/\s]+)/\S+\] ?"  # kubectl --prefix
    rf"|(?:\[{_TIME}\]|{_TIME})(?: std(?:out|err) [FP])?(?:\s|$)"
    r"|\((?P<process>(?:[^()]|\([^()]{0,80}\)){0,160}?pid=\d+|raylet|autoscaler|gcs_server)"
    r"(?:, ip=(?P<ip>[\w.:-]+))?[^()]{0,80}\) ?"  # Ray, and vLLM within it
    r"|\[(?P<rank>(?:rank|default|host) ?\d+)\]:? ?"  # torch, and submit
    r"|(?P<level>ERROR|WARNING|INFO|CRITICAL) \d\d-\d\d [\d:.]+ \[?[\w./]+:\d+\] ?"  # vLLM
    r"|[EW]\d{4} [\d:.]+ +\d+ \S+\.py:\d+\] ?"  # absl
)
_REPEATED = re.compile(r" ?\[repeated \d+x across cluster\].*")
_TEXT_KEYS = (
    *("message", "msg", "log", "textPayload", "event", "text", "error"),
    *("exc_text", "exc_info", "exception", "stack_trace", "traceback"),
)


class Line(NamedTuple):
    number: int
    text: str
    process: str = ""
    """Empty for the log's own program."""
    host: str = ""
    level: str = ""
    """Known only where a prefix or a JSON record gave it."""


def parsed(numbered: Iterable[tuple[int, str]]) -> Iterator[Line]:
    """Yield the lines that are not blank. A very long one comes in parts that overlap."""
    for number, raw in numbered:
        for start in range(0, max(len(raw) - _OVERLAP, 1), WINDOW * 8):
            text = raw[start : start + WINDOW * 8 + _OVERLAP]
            yield from _unwrapped(Line(number, uncoloured(text) if "\x1b" in text else text))


def _unwrapped(outer: Line, *, is_record: bool = False) -> Iterator[Line]:
    for text in outer.text.lstrip("\ufeff").splitlines():
        number, _, process, host, level = outer
        at = 0
        while prefix := _PREFIX.match(text, at):
            at = prefix.end()
            process = process or prefix["process"] or prefix["rank"] or ""
            host, level = prefix["ip"] or host or prefix["pod"] or "", prefix["level"] or level
        said = (_REPEATED.sub("", text[at:]) if "[repeated " in text else text[at:]).rstrip()
        line = Line(number, said, process, host, level)
        if said.startswith('{"') and not is_record and (inner := _record(line)):
            yield from _unwrapped(inner, is_record=True)
        elif len(said) > WINDOW:
            for start in range(0, len(said) - _OVERLAP, WINDOW - _OVERLAP):
                yield line._replace(text=said[start : start + WINDOW])
        elif said:
            yield line


def _record(line: Line) -> Line | None:
    """What a JSON line of Ray, Docker, Cloud Logging or a logging library says."""
    try:
        record: Any = json.loads(line.text)
    except (ValueError, RecursionError):
        return None

    def texts(*keys: str) -> list[str]:
        found = (dig(record, *within, key) for within in ((), ("jsonPayload",)) for key in keys)
        return [text for text in found if isinstance(text, str)]

    if not (said := texts(*_TEXT_KEYS)):
        return None
    host = dig(record, "resource", "labels", "pod_name") or line.host
    # Not `severity`: Cloud Logging gives INFO to all that went to standard output.
    level = "".join(texts("levelname", "level")[:1]).upper()
    return line._replace(text=uncoloured("\n".join(said)), host=str(host), level=level)
