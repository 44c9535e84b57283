"""Format counts and durations for sentences, and strip colour codes."""

from __future__ import annotations

import re

_COLOURS = re.compile(r"\x1b\[[\d;]*m")


def counted(number: int, noun: str) -> str:
    """Such as `1 Pod` or `1,200 Pods`."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def duration(seconds: float) -> str:
    """Such as `45 s`, `12 min` or `3.5 h`."""
    if seconds < 90:
        return f"{max(seconds, 1):.0f} s"
    if seconds < 90 * 60:
        return f"{seconds / 60:.0f} min"
    return f"{seconds / 3600:.1f} h" if seconds < 48 * 3600 else f"{seconds / 86400:,.1f} days"


def uncoloured(text: str) -> str:
    return _COLOURS.sub("", text)
