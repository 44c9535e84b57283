"""Pods have no file system of their own, so a mount's path is rewritten where it is named."""

from __future__ import annotations

import re
from collections.abc import Mapping


def relocated(text: str, mounts: Mapping[str, str]) -> str:
    """`mounts` gives the real path behind each mount path. Only whole paths are matched."""
    if not mounts:
        return text
    paths = "|".join(map(re.escape, sorted(mounts, key=len, reverse=True)))
    whole = rf"(?:(?<=file://)|(?<![\w./~-]))(?:{paths})(?![\w.-])"
    return re.sub(whole, lambda match: mounts[match[0]], text)
