"""A log that is read again and again: joining its tails, and showing its lines."""

from __future__ import annotations

import re
from collections.abc import Sequence

from kuberay_nb._core.redaction import masked_text
from kuberay_nb._views.markup import Content, Markup, tag

GAP = "⋯ some lines were not read, or the log began again ⋯"
_MOST_CHARACTERS = 1000


def log_lines(text: str, search: str = "") -> list[str]:
    """The lines that hold `search`, in any case, without secrets or terminal codes."""
    return [
        line if len(line) <= _MOST_CHARACTERS else f"{line[:_MOST_CHARACTERS]}…"
        for line in masked_text(text).splitlines()
        if search.lower() in line.lower()
    ]


def continued(known: Sequence[str], tail: Sequence[str]) -> list[str]:
    """The `known` lines, and after them what a later `tail` of the same log adds."""
    settled, tail = list(known[:-1]), list(tail)  # the last line may have been half written
    if not settled or not tail:
        return tail or list(known)
    for shared in range(min(len(settled), len(tail)), 0, -1):
        if settled[-shared] == tail[0] and settled[-shared:] == tail[:shared]:
            return settled + tail[shared:]
    return [*settled, *tail] if tail[0] == known[-1] else [*known, GAP, *tail]


def log_block(lines: Sequence[str], search: str = "") -> Markup:
    """Some lines of a log, with what was searched for marked."""
    text = "\n".join(lines)
    pieces = re.split(f"({re.escape(search)})", text, flags=re.IGNORECASE) if search else [text]
    marked: Content = [tag("mark", piece) if at % 2 else piece for at, piece in enumerate(pieces)]
    return tag("div.krn-mono", marked, role="log", aria_label="Log")
