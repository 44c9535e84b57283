"""Records of where a Python process is, and of what it did while it was watched."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field


@dataclass(frozen=True, order=True)
class Frame:
    file: str
    line: int
    function: str
    code: str = field(compare=False)
    is_library: bool


@dataclass(frozen=True)
class Process:
    pid: int = field(compare=False)
    command: str = field(compare=False)
    threads: tuple[tuple[Frame, ...], ...]
    """The main thread first, each with its outermost frame first."""
    problem: str = ""


@dataclass(frozen=True, kw_only=True)
class Activity:
    """One host's processes over a few seconds."""

    processes: Sequence[Process]
    has_moved: bool = False
    """Whether the main thread of its first Python process was seen on more than one line."""
    cores: float = 0
    bytes_per_second: float = 0
    """Read and written."""
    is_stopped: bool = False
    """Whether a signal, such as SIGSTOP, holds one of them."""
