"""Numbers in sentences, and a program's words made plain."""

from __future__ import annotations

import re

_COLOURS = re.compile(r"\x1b\[[\d;]*m")


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{max(seconds, 1):.0f} s"
    if seconds < 90 * 60:
        return f"{seconds / 60:.0f} min"
    return f"{seconds / 3600:.1f} h" if seconds < 48 * 3600 else f"{seconds / 86400:,.1f} days"


def uncoloured(text: str) -> str:
    return _COLOURS.sub("", text)
