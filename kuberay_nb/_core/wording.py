"""Format counts and durations for sentences, and tidy what programs print."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Sequence
from itertools import groupby

# Colours and cursor moves, titles and links, and the short escapes of ECMA-48.
_TERMINAL_CODES = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\r\n]*\x07?|[ -/]*[0-~])?")


def counted(number: int, noun: str) -> str:
    """Such as `1 Pod` or `1,200 Pods`."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def listed(names: Iterable[str]) -> str:
    """Such as `a, b and c`."""
    *others, last = names
    return f"{', '.join(others)} and {last}" if others else last


def first_few(names: Sequence[str], most: int = 8) -> str:
    """Such as `a, b and 7 more`."""
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if names[most:] else "")


def hosts_named(hosts: Collection[int]) -> str:
    """Such as `host 2` or `hosts 0-2, 5`."""
    runs = groupby(enumerate(sorted(hosts)), lambda pair: pair[1] - pair[0])
    spans = [[host for _, host in run] for _, run in runs]
    numbers = ", ".join(f"{span[0]}-{span[-1]}" if span[1:] else str(span[0]) for span in spans)
    return f"{'host' if len(hosts) == 1 else 'hosts'} {numbers}"


def duration(seconds: float) -> str:
    """Such as `45 s`, `12 min` or `3.5 h`."""
    if seconds < 90:
        return f"{max(seconds, 1):.0f} s"
    if seconds < 90 * 60:
        return f"{seconds / 60:.0f} min"
    return f"{seconds / 3600:.1f} h" if seconds < 48 * 3600 else f"{seconds / 86400:,.1f} days"


def uncoloured(text: str) -> str:
    return _TERMINAL_CODES.sub("", text)


def last_lines(text: str, count: int | None) -> str:
    """The last `count` lines as `tail` counts them, or all if it is None."""
    if count is None:
        return text
    body = text.removesuffix("\n")
    return "\n".join(body.rsplit("\n", count)[-count:]) + text[len(body) :] if count else ""


def abridged(text: str) -> str:
    """A log's end or a message, short enough for an error: long lines lose their middle."""
    return _without_middle("\n".join(_without_middle(x, 1000) for x in text.split("\n")), 10_000)


def _without_middle(text: str, most: int) -> str:
    if len(text) <= most:
        return text
    return f"{text[: most // 2]} [{len(text) - most:,} characters left out] {text[-most // 2 :]}"
