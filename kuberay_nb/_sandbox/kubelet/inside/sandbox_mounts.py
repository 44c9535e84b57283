"""Rewrite mount paths in commands and variables, since Pods have no file system of their own."""

from __future__ import annotations

import re
from collections.abc import Mapping


def relocated(text: str, mounts: Mapping[str, str]) -> str:
    """Replace each whole mount path in `text` by the real path that `mounts` gives for it."""
    if not mounts:
        return text
    paths = "|".join(map(re.escape, sorted(mounts, key=len, reverse=True)))
    whole = rf"(?:(?<=file://)|(?<![\w./~-]))(?:{paths})(?![\w.-])"
    return re.sub(whole, lambda match: mounts[match[0]], text)
