"""Kubernetes quantities, and sizes as people type them."""

from __future__ import annotations

import math
import re
import unicodedata
from fractions import Fraction

from kuberay_nb._core.errors import InvalidSpec, shown

KIB, MIB, GIB, TIB = 2**10, 2**20, 2**30, 2**40

Size = int | str
"""Bytes, or text such as `200Gi`, `200 GB` or `1.5 TiB`."""

_BINARY: dict[str, int] = {f"{prefix}i": 1024**power for power, prefix in enumerate("KMGTPE", 1)}
_DECIMAL: dict[str, int] = {prefix: 1000**power for power, prefix in enumerate("kMGTPE", 1)}
_FRACTIONS = {"n": Fraction(1, 10**9), "u": Fraction(1, 10**6), "m": Fraction(1, 1000)}
_SUFFIXES: dict[str, int | Fraction] = {"": 1, **_BINARY, **_DECIMAL, **_FRACTIONS}
_TYPED_UNITS = {unit.lower(): factor for unit, factor in {"": 1, **_BINARY, **_DECIMAL}.items()}

_NUMBER = r"(?:\d{1,30}(?:\.\d{0,30})?|\.\d{1,30})"
_QUANTITY = re.compile(rf"([+-]?{_NUMBER})(?:([eE][+-]?\d{{1,2}})|([A-Za-z]{{0,2}}))", re.ASCII)
_TYPED = re.compile(rf"\+?({_NUMBER}(?:[eE]\+?\d{{1,2}})?)\s*([A-Za-z]*)", re.ASCII)


def parse_quantity(value: object) -> Fraction:
    """Read a quantity exactly as the API server does, so `200m` is a fifth."""
    is_scalar = isinstance(value, str | int | float) and not isinstance(value, bool)
    match = _QUANTITY.fullmatch(str(value).strip()) if is_scalar else None
    if match is None or (match[3] or "") not in _SUFFIXES:
        raise InvalidSpec(
            f"{shown(value)} is not a Kubernetes quantity. Write it like 4, 500m or 16Gi."
        )
    return Fraction(match[1] + (match[2] or "")) * _SUFFIXES[match[3] or ""]


def quantity_or_none(value: object) -> Fraction | None:
    """Like `parse_quantity`, for values that may be absent or wrong."""
    try:
        return parse_quantity(value)
    except InvalidSpec:
        return None


def parse_size(value: Size | float, *, what: str = "size") -> int:
    """Read a size as people type it, in bytes. `what` names it in errors."""
    text = unicodedata.normalize("NFKC", str(value)).strip()
    if "," in text and re.fullmatch(r"[\w\s,.+]+", text):
        raise InvalidSpec(
            f"The {what} {shown(value)} is ambiguous: a comma may group thousands or mark "
            f"decimals. Write {text.replace(',', '')} or {text.replace(',', '.')}."
        )
    match = _TYPED.fullmatch(text)
    unit = re.sub(r"(bytes?|b)$", "", match[2].lower()) if match else None
    if match is None or unit not in _TYPED_UNITS:
        raise InvalidSpec(
            f"The {what} {shown(value)} is not a size. Write it like 200Gi or 1.5 TB."
        )
    if match[2] == "m":
        raise InvalidSpec(
            f"The {what} {shown(value)} is ambiguous: to Kubernetes a lower-case m means "
            f"thousandths of a byte. Write {match[1]}Mi or {match[1]}M."
        )
    return math.ceil(Fraction(match[1]) * _TYPED_UNITS[unit])


def to_quantity(size_bytes: int) -> str:
    """The shortest exact Kubernetes quantity for a number of bytes."""
    exact = [
        f"{size_bytes // factor}{suffix}"
        for suffix, factor in [*reversed(_BINARY.items()), *reversed(_DECIMAL.items()), ("", 1)]
        if size_bytes % factor == 0
    ]
    return min(exact, key=len)


def format_bytes(size_bytes: float) -> str:
    """A size for reading, such as `1.5 GiB`."""
    for suffix, factor in reversed(_BINARY.items()):
        if abs(size_bytes) >= factor:
            scaled = size_bytes / factor
            return f"{scaled:.0f} {suffix}B" if abs(scaled) >= 100 else f"{scaled:.3g} {suffix}B"
    return f"{size_bytes:.0f} B"
