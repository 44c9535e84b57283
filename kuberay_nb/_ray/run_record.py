"""Read what `remote/recorder.py` kept of a run."""

from __future__ import annotations

import base64
import contextlib
import zlib

import msgspec
from msgspec import Struct

from kuberay_nb._core.records import Sample
from kuberay_nb._kube.logs import READINGS_LINE

_MOST_BYTES = 2**22


class GroupUse(Struct, frozen=True):
    """Seconds, added up over a group's Pods while the job ran."""

    pods: float
    read: float
    """Those in which the Pod's chips had a reading."""
    idle: float
    """Of those, weighed by the share of the Pod's chips that were idle."""


class Spilled(Struct, frozen=True, array_like=True):
    pod: str
    spilled_bytes: int
    restored_bytes: int
    milliseconds: int
    """Spent writing and reading."""
    store_bytes: int | None


class Loss(Struct, frozen=True, array_like=True):
    pod: str
    time: float | None
    reason: str


class RunRecord(Struct, frozen=True, kw_only=True):
    """One recorder's account of a run. Its text is not masked."""

    started: float
    until: float
    """The last reading."""
    began: float | None = None
    """When the command began: after its runtime env was set up, and it had its hosts."""
    seconds: float = 0
    """How much of the time since then was read."""
    is_whole: bool = False
    """Whether the recorder saw the job's shell, or its submitter's, to its end."""
    status: str | None = None
    """Ray's last word on a RayJob's job."""
    silent: float | None = None
    """Since when Ray could not be read, with the last `error`."""
    error: str | None = None
    groups: dict[str, GroupUse] = {}
    spills: list[Spilled] = []
    lost: int = 0
    losses: list[Loss] = []
    """The first few of the `lost`."""
    lines: dict[str, list[Sample]] = {}
    measured: dict[str, tuple[str, float | None]] = {}
    """Each line's group, and the memory of the cgroup that Ray measured there, if it found one."""
    by_group: bool = False
    """Whether `lines` are of groups, since there were too many Pods."""


def last_record(log: str) -> RunRecord | None:
    """The last copy in a log that is neither cut short nor damaged."""
    copies: list[list[str]] = []
    parts: list[str] = []
    for number, count, part in READINGS_LINE.findall(log):
        parts = [part] if number == "1" else [*parts, part]
        if len(parts) == int(number) == int(count):
            copies.append(parts)
    for parts in reversed(copies):
        with contextlib.suppress(ValueError, zlib.error, msgspec.DecodeError):
            packed = zlib.decompressobj()
            text = packed.decompress(base64.b64decode("".join(parts)), _MOST_BYTES)
            if packed.eof:  # so its checksum was right
                return msgspec.json.decode(text, type=RunRecord)
    return None
