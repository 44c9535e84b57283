"""Check what users pass as arguments, and return it clean. `what` names it in the error."""

from __future__ import annotations

import contextlib
import datetime
import difflib
import enum
import math
import numbers
import os
import re
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any

from kuberay_nb._core.errors import InvalidSpec, shown
from kuberay_nb._core.quantities import MIB, format_bytes, parse_size

_MOST_LISTED = 40
_MAX_INT32 = 2**31 - 1
_MAX_INT64 = 2**63 - 1
DNS_LABEL = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?"
_DURATION = re.compile(r"(?:(\d{1,9})d)?(?:(\d{1,9})h)?(?:(\d{1,9})m(?:in)?)?(?:(\d{1,10})s?)?")
_LABEL_PART = r"[A-Za-z0-9]([-\w.]{0,61}[A-Za-z0-9])?"
_SUBDOMAIN = rf"{DNS_LABEL}(\.{DNS_LABEL})*"


def plain(value: Any) -> Any:
    """Python's own value for a NumPy scalar, an enum's member or a path. Others stay as given."""
    if isinstance(value, enum.Enum):
        return plain(value.value)
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if type(value).__module__ == "numpy" and getattr(value, "shape", None) == ():
        # By its text, or a float32's 0.1 would become 0.10000000149.
        return float(str(value)) if value.dtype.kind == "f" else value.item()
    return value


def suggestion(word: object, known: Iterable[str]) -> str:
    """A sentence that names the nearest known word, or all of them if they are few."""
    choices = list(known)
    if close := difflib.get_close_matches(str(word), choices, n=1):
        return f"Did you mean {close[0]!r}?"
    if len(choices) <= _MOST_LISTED:
        return f"Choose from {', '.join(choices)}."
    nearest = difflib.get_close_matches(str(word), choices, n=5, cutoff=0)
    return f"Of the {len(choices)} known, the nearest are {', '.join(nearest)}."


def choice(value: object, known: Collection[str], what: str) -> str:
    """One of `known`, whatever its case and separators."""
    for candidate in known:
        if _letters(candidate) == _letters(plain(value)):
            return candidate
    raise InvalidSpec(f"The {what} {shown(value)} is not known. {suggestion(value, known)}")


def count(value: object, what: str, *, least: int = 0) -> int:
    """A whole number that fits Kubernetes' counts. Division and DataFrames write 2 as 2.0."""
    value = plain(value)
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise InvalidSpec(f"{what} must be a whole number, such as 2, not {shown(value)}.")
    if not least <= int(value) <= _MAX_INT32:
        raise InvalidSpec(f"{what} must be from {least} to {_MAX_INT32}, not {value}.")
    return int(value)


def seconds(value: object, what: str, *, least: int = 0) -> int:
    """A number of seconds, a timedelta, or text such as "90s", "10m" or "1h30m"."""
    value = plain(value)
    if isinstance(value, datetime.timedelta):
        value = math.ceil(value.total_seconds())
    elif isinstance(value, str):
        parts = _DURATION.fullmatch("".join(value.lower().split()))
        if not (parts and parts[0]):
            raise InvalidSpec(f"{what} must be seconds, or like '10m' or '2h', not {shown(value)}.")
        units = zip(parts.groups("0"), (86400, 3600, 60, 1), strict=True)
        value = sum(int(number) * unit for number, unit in units)
    return count(value, f"{what}, in seconds,", least=least)


def flag(value: object, what: str) -> bool:
    """True or False, and nothing that merely looks like one."""
    value = plain(value)
    if not isinstance(value, bool):
        raise InvalidSpec(f"{what} must be True or False, not {shown(value)}.")
    return value


def capacity(value: Any, what: str, *, least: int = MIB, most: int = _MAX_INT64) -> int:
    """The bytes of a memory or a disk. A tiny one is a forgotten unit."""
    size_bytes = parse_size(value, what=what)
    if size_bytes < least:
        raise InvalidSpec(
            f"The {what} {shown(value)} is only {size_bytes} bytes. Give a larger size with its "
            f"unit, such as '{size_bytes or 16}Gi'."
        )
    if size_bytes > most:
        raise InvalidSpec(
            f"The {what} {shown(value)} is over {format_bytes(most)}. Check its unit."
        )
    return size_bytes


def text(value: object, what: str) -> str:
    """Check that a value is text."""
    if not isinstance(found := plain(value), str):
        raise InvalidSpec(f"{what} must be text, not {type(value).__name__}.")
    return found


def word(value: object, what: str) -> str:
    """Text with no space inside."""
    value = plain(value)
    if not isinstance(value, str) or len(value.split()) != 1:
        raise InvalidSpec(f"The {what} must be text without spaces, not {shown(value)}.")
    return value.strip()


def object_name(value: object, what: str, *, longest: int = 253, dots: bool = True) -> str:
    """The name of a Kubernetes object."""
    value = plain(value)
    name = value.strip() if isinstance(value, str) and "\n" not in value.strip() else ""
    if len(name) > longest:
        raise InvalidSpec(f"The {what} {name!r} has {len(name)} characters. Use at most {longest}.")
    if not re.fullmatch(_SUBDOMAIN if dots else DNS_LABEL, name):
        fixed = re.sub(r"[^a-z0-9]+", "-", name.lower()).strip("-") or "demo"
        raise InvalidSpec(
            f"The {what} {shown(value)} is not a Kubernetes name. Use lower-case letters and "
            f"digits, with hyphens between them, such as {fixed!r}."
        )
    return name


def mapping(value: object, what: str) -> dict[str, Any]:
    """A dict with text keys; None is an empty one. Errors never show it: it may be secret."""
    if value is None:
        return {}
    if isinstance(value, Mapping):
        value = {plain(key): item for key, item in value.items()}
    if not isinstance(value, dict) or not all(isinstance(key, str) and key for key in value):
        raise InvalidSpec(f"{what} must be a dict with text keys, such as {{'name': 'value'}}.")
    return value


def scalar_text(value: object, what: str) -> str:
    """Text, a number or a truth value, as the text that Kubernetes wants."""
    value = plain(value)
    if isinstance(value, float) and math.isnan(value):
        raise InvalidSpec(f"{what} is NaN, a missing value. Give it one, or leave it out.")
    if not isinstance(value, str | numbers.Real):
        raise InvalidSpec(f"{what} must be text or a number, not {type(value).__name__}.")
    return str(value).lower() if isinstance(value, bool) else str(value)


def text_mapping(value: object, what: str) -> dict[str, str]:
    """A dict whose scalar values are turned into text."""
    return {key: scalar_text(v, f"{what}[{key!r}]") for key, v in mapping(value, what).items()}


def is_label(key: str, text: str) -> bool:
    """Whether Kubernetes accepts this label key and value."""
    pattern = rf"({_SUBDOMAIN}/)?{_LABEL_PART}=({_LABEL_PART})?"
    return bool(re.fullmatch(pattern, f"{key}={text}", re.ASCII))


def labels(value: object, what: str) -> dict[str, str]:
    """Kubernetes labels, or a selector of them."""
    texts = text_mapping(value, what)
    for key, text in texts.items():
        if not is_label(key, text):
            raise InvalidSpec(
                f"{what} has {key!r}: {text!r}, which is not a Kubernetes label. On each side use "
                "at most 63 letters and digits, with '-', '_' or '.' between them."
            )
    return texts


def _letters(text: object) -> str:
    return re.sub(r"[-_\s]", "", str(text)).lower()


def local_path(path: str | os.PathLike[str]) -> Path:
    """Expand `~` and check that the system can look the path up. It need not exist."""
    try:
        found = Path(path).expanduser()
        with contextlib.suppress(FileNotFoundError):
            found.stat()
    except (OSError, RuntimeError, ValueError) as error:
        reason = str(getattr(error, "strerror", error)).rstrip(".")
        raise InvalidSpec(f"Cannot use {shown(str(path))}: {reason}. Check the path.") from None
    return found
