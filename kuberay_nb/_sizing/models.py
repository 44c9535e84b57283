"""A Transformer's dimensions, from a preset, a parameter count or a Hugging Face `config.json`."""

from __future__ import annotations

import dataclasses
import json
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
from kuberay_nb._sizing.architecture import Architecture, Experts, Latent
from kuberay_nb._sizing.configs.reader import read_config
from kuberay_nb._spec.files.text import as_path, read_text

__all__ = ["PRESETS", "Architecture", "Model", "find_model", "format_count", "parse_config"]

_STRING = r'("(?:[^"\\\n]|\\.)*")'

Model = str | float | os.PathLike[str] | Mapping[str, Any]
"""A preset's name, a parameter count, or a `config.json` as a path or as a mapping."""

_FEWEST, _MOST = 10**6, 10**14
_COUNT = re.compile(r"(\d{1,15}(?:\.\d{1,9})?(?:e\+?\d{1,2})?) ?([a-z]*)(?: param(?:eter)?s)?")
_UNITS = {"": 1, "m": 10**6, "b": 10**9, "bn": 10**9, "t": 10**12}
_UNITS |= {"million": 10**6, "billion": 10**9, "trillion": 10**12}


def find_model(model: Model | Architecture) -> Architecture:
    """The architecture for a preset's name, a parameter count, or a config's path, text or dict."""
    if isinstance(model, Architecture):
        return model
    if isinstance(model, Mapping):
        return read_config(model, "The config")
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


def format_count(count: int) -> str:
    """A number of parameters as people say it: `70.6B`, `124M`."""
    rounded = float(f"{count:.3g}")
    for suffix, factor in (("T", 1e12), ("B", 1e9), ("M", 1e6)):
        if rounded >= factor:
            return f"{rounded / factor:g}{suffix}"
    return f"{count:,}"


def parse_config(text: str, name: str) -> Architecture:
    """Read a `config.json`'s text. Comments, trailing commas and text around it are accepted."""

    def no_duplicates(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        entries: dict[str, Any] = {}
        for key, value in pairs:
            if entries.setdefault(key.strip(), value) not in (value,):
                raise InvalidSpec(f"{name} gives {key} twice, with different values. Keep one.")
        return entries

    text = _blank(text, r"(?://|#)[^\n]*|/\*.*?\*/")
    text = _blank(text, r",(?=\s*[}\]])|[\u00a0\u200b\ufeff]")
    if "{" not in text:
        raise InvalidSpec(f"{name} holds no JSON object. Use the model's own config.json.")
    try:
        decoder = json.JSONDecoder(object_pairs_hook=no_duplicates)
        config, end = decoder.raw_decode(text, text.index("{"))
    except json.JSONDecodeError as error:
        raise InvalidSpec(
            f"{name}, line {error.lineno}, column {error.colno}, is not JSON: {error.msg}. "
            "Fix it, or download the model's config.json again."
        ) from None
    except InvalidSpec:
        raise
    except (RecursionError, ValueError):
        raise InvalidSpec(f"{name} is nested too deeply, or has too long a number.") from None
    if more := re.compile(r'"\s*:').search(text, end):
        line = text.count("\n", 0, more.start()) + 1
        raise InvalidSpec(f"{name} has more JSON after its end, on line {line}. Keep one object.")
    return read_config(config, name)


def _blank(text: str, pattern: str) -> str:
    """Spaces in place of what matches outside strings, so that errors name the right place."""
    return re.sub(
        f"{_STRING}|{pattern}", lambda m: m[1] or re.sub(r"[^\n]", " ", m[0]), text, flags=re.S
    )


def _model(name: str, *dimensions: int, **rest: Any) -> Architecture:
    keys = ("layers", "width", "heads", "kv_heads", "mlp_width", "vocabulary")
    rest.update(zip(keys, dimensions, strict=True))
    return Architecture(name=name, **rest)


_GEMMA = _model("gemma-3-27b", 62, 5376, 32, 16, 21504, 262208, tied=True)
_MODELS = (
    _model("llama-3-8b", 32, 4096, 32, 8, 14336, 128256),
    _model("llama-3-70b", 80, 8192, 64, 8, 28672, 128256),
    _model("llama-3-405b", 126, 16384, 128, 8, 53248, 128256),
    dataclasses.replace(
        _GEMMA,
        mixed_attention=(_GEMMA.plain_attention(52, window=1024), _GEMMA.plain_attention(10)),
        notes=("The preset is the language model alone, without the 0.4B of its vision tower.",),
    ),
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


def _preset(typed: str) -> Architecture | None:
    """Find a preset by its name or a hub's, such as `meta-llama/Llama-3.1-70B-Instruct`."""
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
