"""Well-known models, and the other ways in which a user can name one."""

from __future__ import annotations

import dataclasses
import numbers
import os
import re
import unicodedata
from collections.abc import Mapping
from fractions import Fraction
from types import MappingProxyType
from typing import Any

from kuberay_nb._core import arguments
from kuberay_nb._core.errors import InvalidSpec
from kuberay_nb._sizing.models import (
    WINDOW_NOTE,
    Architecture,
    Experts,
    Latent,
    format_count,
    from_config,
    parse_config,
)
from kuberay_nb._spec.files.text import as_path, read_text

Model = str | float | os.PathLike[str] | Mapping[str, Any]
"""A preset's name, a parameter count, or a `config.json` as a path or as a mapping."""

_FEWEST, _MOST = 10**6, 10**14
_COUNT = re.compile(r"(\d{1,15}(?:\.\d{1,9})?(?:e\+?\d{1,2})?) ?([a-z]*)(?: param(?:eter)?s)?")
_UNITS = {"": 1, "m": 10**6, "b": 10**9, "bn": 10**9, "t": 10**12}
_UNITS |= {"million": 10**6, "billion": 10**9, "trillion": 10**12}


def _model(name: str, *dimensions: int, **rest: Any) -> Architecture:
    keys = ("layers", "width", "heads", "kv_heads", "mlp_width", "vocabulary")
    rest.update(zip(keys, dimensions, strict=True))
    return Architecture(name=name, **rest)


_MODELS = (
    _model("llama-3-8b", 32, 4096, 32, 8, 14336, 128256),
    _model("llama-3-70b", 80, 8192, 64, 8, 28672, 128256),
    _model("llama-3-405b", 126, 16384, 128, 8, 53248, 128256),
    _model("gemma-3-27b", 62, 5376, 32, 16, 21504, 262208, tied=True, notes=(WINDOW_NOTE,)),
    _model("mistral-7b", 32, 4096, 32, 8, 14336, 32768),
    _model(
        "mixtral-8x7b",
        *(32, 4096, 32, 8, 14336, 32000),
        experts=Experts(count=8, active=2, width=14336, layers=32),
    ),
    _model("qwen3-8b", 36, 4096, 32, 8, 12288, 151936),
    _model("qwen3-32b", 64, 5120, 64, 8, 25600, 151936),
    _model(
        "qwen3-235b-a22b",
        *(94, 4096, 64, 4, 12288, 151936),
        experts=Experts(count=128, active=8, width=1536, layers=94),
    ),
    _model(
        "deepseek-v3",
        *(61, 7168, 128, 128, 18432, 129280),
        head_dim=192,
        experts=Experts(count=256, active=8, width=2048, layers=58, shared_width=2048),
        latent=Latent(query_rank=1536, kv_rank=512, rope_dim=64, value_dim=128),
    ),
    _model(
        "gpt-3-175b",
        *(96, 12288, 96, 96, 49152, 50257),
        gated=False,
        tied=True,
        learned_positions=2048,
    ),
)
PRESETS: Mapping[str, Architecture] = MappingProxyType({model.name: model for model in _MODELS})


def find_model(model: Model | Architecture) -> Architecture:
    if isinstance(model, Architecture):
        return model
    if isinstance(model, Mapping):
        return from_config(model, "The config")
    if isinstance(model, os.PathLike):
        return _from_file(model)
    if isinstance(model, bool) or not isinstance(model, str | numbers.Real):
        raise InvalidSpec(
            "A model is a preset's name, a parameter count, or a config.json as a path or a "
            f"dict, not a {type(model).__name__}. For a Transformers config, pass its to_dict()."
        )
    text = str(model).strip().strip("\"'")
    if text.startswith("{"):
        return parse_config(text, "The config")
    typed = " ".join(unicodedata.normalize("NFKC", text).lower().split())
    if (count := _count(typed)) is not None:
        return _from_count(count)
    # A folder that is named after a preset may hold another model.
    if text not in PRESETS and os.path.exists(text):  # noqa: PTH110 - Path's own may raise
        return _from_file(text)
    if preset := _preset(typed):
        return preset
    if typed.endswith(".json") or text.startswith(("/", ".", "~")):
        return _from_file(text)
    raise InvalidSpec(
        f"{text!r:.80} is not a preset, a parameter count such as '70B', or the path of a "
        f"config.json. {arguments.suggestion(typed, PRESETS)}"
    )


def _preset(typed: str) -> Architecture | None:
    """Also by a hub's name, such as `meta-llama/Llama-3.1-70B-Instruct`."""
    name = re.sub(r"^[\w-]+/(meta-)?|[-_ ](instruct|it|chat)$", "", typed)
    name = re.sub(r"^llama[-_ ]?3\.[13]", "llama3", name)
    letters = re.sub(r"[-_ ]", "", name)
    return next((m for m in _MODELS if m.name.replace("-", "") == letters), None)


def _count(typed: str) -> int | None:
    if re.fullmatch(r"\d{1,3}([,_ ]\d{3}){2,}", typed):
        typed = re.sub(r"\D", "", typed)
    if re.fullmatch(r"\d+,\d+ ?[a-z]*", typed):
        raise InvalidSpec(
            f"The count {typed!r} is ambiguous: a comma may group thousands or mark decimals. "
            f"Write {typed.replace(',', '')} or {typed.replace(',', '.')}."
        )
    match = _COUNT.fullmatch(typed)
    if match is None or match[2] not in _UNITS:
        return None
    count = round(Fraction(match[1]) * _UNITS[match[2]])
    if not _FEWEST <= count <= _MOST:
        raise InvalidSpec(
            f"A model has from 1M to 100T parameters, not {count:,}. Write it like '70B'."
        )
    return count


def _from_count(count: int) -> Architecture:
    """The smallest model with Llama 3's proportions that has this many parameters."""
    heads = 1
    while (shape := _like_llama(heads, count)).parameters < count:
        heads += 1
    note = (
        "Only a count was given, so the shape is a guess: dense, with Llama 3's proportions. "
        "A model without grouped-query attention has a KV cache several times as large."
    )
    return dataclasses.replace(shape, stated_parameters=count, notes=(note,))


def _like_llama(heads: int, count: int) -> Architecture:
    width, vocabulary = 128 * heads, 128256 if count >= 10**9 else 32768
    dimensions = (round(width / 100), width, heads, min(heads, 8), width * 7 // 2, vocabulary)
    return _model(f"{format_count(count)} model", *dimensions)


def _from_file(given: str | os.PathLike[str]) -> Architecture:
    path = as_path(given)
    if os.path.isdir(path):  # noqa: PTH112 - Path's own raises for a name that is too long
        path /= "config.json"
    return parse_config(read_text(path), str(path))
