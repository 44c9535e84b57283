"""A Transformer's dimensions, from a preset, a parameter count or a Hugging Face `config.json`."""

from __future__ import annotations

import dataclasses
import json
import numbers
import os
import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction
from types import MappingProxyType
from typing import Any

from kuberay_nb._core import arguments
from kuberay_nb._core.errors import InvalidSpec
from kuberay_nb._spec.files.text import as_path, read_text

_WINDOW_NOTE = "Layers with a sliding window are counted as if they saw the whole sequence."
_USE_A_COUNT = "Give its parameter count instead, such as '70B'."
_LARGEST_DIMENSION = 10**8
_STRING = r'("(?:[^"\\\n]|\\.)*")'
_NESTED = ("text_config", "llm_config", "language_config")
_LAYERS = ("num_hidden_layers", "n_layer", "n_layers", "num_layers")
_EXPERTS = ("num_local_experts", "num_experts", "n_routed_experts", "moe_num_experts")
_ACTIVATION = ("hidden_act", "hidden_activation", "activation_function", "activation")
# Families with an MLP of two matrices, four times as wide as the model unless they say.
_CLASSIC = ("gpt2", "gpt_bigcode", "gpt_neo", "gptj", "codegen", "opt", "bloom", "falcon", "mpt")
_LEARNED_POSITIONS = ("gpt2", "gpt_bigcode", "gpt_neo", "opt")
_TIED = (*_LEARNED_POSITIONS, "bloom", "falcon", "mpt", "cohere", "cohere2", "starcoder2")
# Gemma 3's files leave out whatever equals these.
_GEMMA_3 = {
    "vocab_size": 262208,
    "head_dim": 256,
    "num_attention_heads": 8,
    "num_key_value_heads": 4,
}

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
        return _from_config(model, "The config")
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


@dataclass(frozen=True, kw_only=True)
class Experts:
    """A mixture of experts, which takes the place of the MLP in some layers."""

    count: int
    active: int
    width: int
    layers: int
    shared_width: int = 0


@dataclass(frozen=True, kw_only=True)
class Latent:
    """Multi-head latent attention, which caches one compressed vector for all heads."""

    query_rank: int | None
    kv_rank: int
    rope_dim: int
    value_dim: int


@dataclass(frozen=True, kw_only=True)
class Attention:
    """Layers that attend alike. Every figure is one layer's."""

    layers: int
    parameters: int
    score_width: int
    """Multiplications for one query and one key: heads times the sizes of a key and a value."""
    cached: float
    """Values that a token adds to the KV cache: none if the layer reads another's, or is linear."""
    window: int | None = None
    """How many tokens a sliding window or a chunk holds."""
    chunked: bool = False
    state: int = 0
    """Values that a linear-attention layer keeps for a sequence of any length."""

    def span(self, length: int) -> int:
        """The most tokens that one token sees."""
        return min(length, self.window or length)

    def mean_span(self, length: int) -> float:
        """The tokens that one token sees on average, under a causal mask."""
        span = self.span(length)
        return span / 2 if self.chunked else span - span**2 / (2 * length)


@dataclass(frozen=True, kw_only=True)
class Architecture:
    """A Transformer's dimensions. Norms and biases, about a thousandth of it, are left out."""

    name: str
    layers: int
    width: int
    heads: int
    kv_heads: int
    head_dim: int = 128
    mlp_width: int
    vocabulary: int
    gated: bool = True
    tied: bool = False
    learned_positions: int = 0
    experts: Experts | None = None
    latent: Latent | None = None
    mixed_attention: tuple[Attention, ...] = ()
    """Where the layers are not all the ordinary attention that the fields above describe."""
    tower_parameters: int = 0
    """Vision and audio encoders with their projectors, which text does not pass through."""
    stated_parameters: int | None = None
    """Where only a count was given, and the dimensions are a guess."""
    notes: tuple[str, ...] = ()

    @property
    def parameters(self) -> int:
        if self.stated_parameters:
            return self.stated_parameters
        embeddings = self.vocabulary * (1 if self.tied else 2) + self.learned_positions
        body = self._body_parameters(self.experts.count if self.experts else 0)
        return body + self.width * embeddings + self.tower_parameters

    @property
    def active_parameters(self) -> int:
        """Those that a token of text is multiplied by: its experts and the output head, not the
        embedding, which is looked up. A forward pass takes twice as many FLOPs, plus attention's.
        """
        head = self.vocabulary * self.width
        if self.stated_parameters:
            return max(self.stated_parameters - head, self.stated_parameters // 2)
        return self._body_parameters(self.experts.active if self.experts else 0) + head

    @property
    def expert_parameters(self) -> int:
        """Those of all routed experts, which expert parallelism spreads."""
        moe = self.experts
        return moe.layers * moe.count * moe.width * self.width * self._mlp_matrices if moe else 0

    @property
    def attention(self) -> tuple[Attention, ...]:
        """Each kind of attention layer, with how many there are."""
        return self.mixed_attention or (self.plain_attention(self.layers),)

    def plain_attention(self, layers: int, window: int | None = None) -> Attention:
        """So many layers with this model's heads."""
        value_dim = self.latent.value_dim if self.latent else self.head_dim
        return Attention(
            layers=layers,
            parameters=sum(rows * columns for rows, columns in self._attention_matrices),
            score_width=self.heads * (self.head_dim + value_dim),
            cached=self.cached_per_layer,
            window=window,
        )

    def attention_flops(self, length: int, *, decoding: bool = False) -> float:
        """Forward FLOPs of attention for one token: the mean over a causal sequence of this
        length or, when decoding, those of its last token.
        """
        span = Attention.span if decoding else Attention.mean_span
        return sum(
            kind.layers * (2 * kind.score_width * span(kind, length) + 6 * kind.state)
            for kind in self.attention
        )

    def cache_bytes(self, length: int, value_bytes: float) -> float:
        """One sequence's KV cache, with the state of linear layers, which is kept in fp32."""
        return sum(
            kind.layers * (kind.cached * kind.span(length) * value_bytes + 4 * kind.state)
            for kind in self.attention
        )

    @property
    def layer_parameters(self) -> int:
        """Those of one layer that a token passes through."""
        return sum(rows * columns for rows, columns in self._layer_matrices)

    def adapter_parameters(self, rank: int) -> int:
        """LoRA's, on attention and on an MLP as wide as a token sees."""
        return self.layers * rank * sum(rows + columns for rows, columns in self._layer_matrices)

    @property
    def cached_per_layer(self) -> int:
        """Values that one token adds to one layer's KV cache."""
        if self.latent:
            return self.latent.kv_rank + self.latent.rope_dim
        return 2 * self.kv_heads * self.head_dim

    @property
    def cached_heads(self) -> int:
        """Into how many parts one sequence's cache can be split."""
        return 1 if self.latent else self.kv_heads

    @property
    def activations_per_layer(self) -> int:
        """Values that one token leaves in one layer for the backward pass, with flash attention.

        They are the inputs and outputs of two norms; queries, keys, values and the attention's
        output; and the MLP's inner values.
        """
        attention = 2 * (self.heads + self.kv_heads) * self.head_dim
        return 4 * self.width + attention + self._mlp_matrices * self._active_width

    def _body_parameters(self, experts: int) -> int:
        """Those of the layers, with so many of each layer's experts."""
        mlp_widths, routers = self.layers * self.mlp_width, 0
        if moe := self.experts:
            mlp_widths += moe.layers * (experts * moe.width + moe.shared_width - self.mlp_width)
            routers = moe.layers * moe.count
        attention = sum(kind.layers * kind.parameters for kind in self.attention)
        return attention + self.width * (routers + self._mlp_matrices * mlp_widths)

    @property
    def _mlp_matrices(self) -> int:
        return 3 if self.gated else 2

    @property
    def _active_width(self) -> int:
        moe = self.experts
        return moe.active * moe.width + moe.shared_width if moe else self.mlp_width

    @property
    def _layer_matrices(self) -> list[tuple[int, int]]:
        return self._attention_matrices + [(self.width, self._active_width)] * self._mlp_matrices

    @property
    def _attention_matrices(self) -> list[tuple[int, int]]:
        queries = self.heads * self.head_dim
        if (latent := self.latent) is None:
            return [(self.width, queries), (self.width, self.kv_heads * self.head_dim)] * 2
        rank = latent.query_rank
        return [
            *([(self.width, rank), (rank, queries)] if rank else [(self.width, queries)]),
            (self.width, latent.kv_rank + latent.rope_dim),
            (latent.kv_rank, self.heads * (self.head_dim - latent.rope_dim + latent.value_dim)),
            (self.heads * latent.value_dim, self.width),
        ]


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
    return _from_config(config, name)


def _from_config(config: Mapping[str, Any], name: str) -> Architecture:
    fields = _Fields(config, name)
    fields.refuse_other_kinds()
    family = fields.family
    width = fields.need("hidden_size", "n_embd", "d_model", "n_embed")
    heads = fields.need("num_attention_heads", "n_head", "n_heads", "num_heads")
    layers = fields.need(*_LAYERS)
    mlp_keys = ("intermediate_size_mlp", "intermediate_size", "n_inner", "ffn_dim")
    mlp_width = fields.number(*mlp_keys, "ffn_hidden_size")
    experts = _experts(fields, layers)
    lists_dense = "dense" in str(fields.values.get("mlp_layer_types"))
    if mlp_width is None and experts and experts.layers == layers and not lists_dense:
        mlp_width = experts.width  # no layer is dense, so this cancels out
    elif mlp_width is None:
        mlp_width = 4 * width if family in _CLASSIC else fields.need("intermediate_size")
    one_kv_head = fields.flag("multi_query") and not fields.flag("new_decoder_architecture")
    kv_heads = fields.number("num_key_value_heads", "num_kv_heads", "multi_query_group_num")
    head_dim = fields.number("head_dim", "kv_channels") or max(1, width // heads)
    latent = _latent(fields)
    positions = fields.number("n_positions", "max_position_embeddings") or 0
    tied = fields.flag("tie_word_embeddings")
    return Architecture(
        name=name,
        layers=layers,
        width=width,
        heads=heads,
        kv_heads=1 if one_kv_head else kv_heads or heads,
        head_dim=fields.need("qk_nope_head_dim") + latent.rope_dim if latent else head_dim,
        mlp_width=mlp_width,
        vocabulary=fields.need("vocab_size", "padded_vocab_size"),
        gated=_is_gated(fields),
        tied=family in _TIED or family.startswith("gemma") if tied is None else tied,
        learned_positions=positions if family in _LEARNED_POSITIONS else 0,
        experts=experts,
        latent=latent,
        notes=_notes(fields),
    )


class _Fields:
    """A config's values. A multimodal one keeps its language model in a nested object."""

    def __init__(self, config: Mapping[str, Any], name: str) -> None:
        nested = [config[key] for key in _NESTED if isinstance(config.get(key), Mapping)]
        given = {k: v for part in (config, *nested[:1]) for k, v in part.items() if v is not None}
        self.name = name
        self.family = str(given.get("model_type", "")).strip().lower()
        self.values = {**(_GEMMA_3 if self.family in ("gemma3", "gemma3_text") else {}), **given}

    def number(self, *keys: str) -> int | None:
        """The first of these that is there and not 0."""
        for key in filter(self.values.__contains__, keys):
            match = re.fullmatch(r"(\d{1,9})(\.0+)?", str(self.values[key]).strip())
            if match is None or int(match[1]) > _LARGEST_DIMENSION or match[2] == ".000":
                raise InvalidSpec(
                    f"In {self.name}, {key} is {self.values[key]!r:.60}. "
                    "It must be one whole number, written like 4096."
                )
            if int(match[1]):
                return int(match[1])
        return None

    def need(self, *keys: str) -> int:
        number = self.number(*keys)
        if number is None:
            raise InvalidSpec(
                f"{self.name} has no {keys[0]}. Use the config.json that lies beside the "
                "model's weights, or give a parameter count, such as '70B'."
            )
        return number

    def flag(self, key: str) -> bool | None:
        if key not in self.values:
            return None
        text = str(self.values[key]).strip().lower()
        if text not in ("true", "false", "1", "0"):
            raise InvalidSpec(f"In {self.name}, {key} is {text!r:.60}. Write true or false.")
        return text in ("true", "1")

    def refuse_other_kinds(self) -> None:
        if "peft_type" in self.values:
            raise InvalidSpec(f"{self.name} describes an adapter. Use its base model's config.")
        if self.flag("is_encoder_decoder"):
            raise InvalidSpec(f"{self.name} is not a decoder-only model. {_USE_A_COUNT}")
        if any(re.match("mamba_|ssm_|hybrid_override", str(key)) for key in self.values):
            raise InvalidSpec(f"{self.name} has state-space layers. {_USE_A_COUNT}")
        if self.number("hidden_size_per_layer_input"):  # about half of such a model's weights
            raise InvalidSpec(f"{self.name} has embeddings for each layer. {_USE_A_COUNT}")


def _blank(text: str, pattern: str) -> str:
    """Spaces in place of what matches outside strings, so that errors name the right place."""
    return re.sub(
        f"{_STRING}|{pattern}", lambda m: m[1] or re.sub(r"[^\n]", " ", m[0]), text, flags=re.S
    )


def _is_gated(fields: _Fields) -> bool:
    activation = next((str(fields.values[k]) for k in _ACTIVATION if k in fields.values), None)
    if activation is None or fields.family.startswith(("gemma", "vaultgemma", "bitnet")):
        return fields.family not in _CLASSIC
    return re.search("silu|swish|glu", activation.lower()) is not None


def _latent(fields: _Fields) -> Latent | None:
    if (kv_rank := fields.number("kv_lora_rank")) is None:
        return None
    return Latent(
        query_rank=fields.number("q_lora_rank"),
        kv_rank=kv_rank,
        rope_dim=fields.need("qk_rope_head_dim"),
        value_dim=fields.need("v_head_dim"),
    )


def _experts(fields: _Fields, layers: int) -> Experts | None:
    count = fields.number(*_EXPERTS)
    if count is None:
        # Read as dense, such a model would seem several times smaller than it is.
        unread = [k for k, value in fields.values.items() if "experts" in str(k) and value]
        if unread and not any(key in fields.values for key in _EXPERTS):
            raise InvalidSpec(f"{fields.name} has {unread[0]} but no num_experts. {_USE_A_COUNT}")
        return None
    if count == 1:
        return None
    width = fields.need("moe_intermediate_size", "expert_intermediate_size", "intermediate_size")
    shared = fields.number("n_shared_experts", "num_shared_experts") or 0
    shared += fields.family.startswith("llama4")
    shared_width = fields.number("shared_expert_intermediate_size", "shared_intermediate_size")
    step = fields.number("interleave_moe_layer_step", "decoder_sparse_step") or 1
    dense = fields.number("first_k_dense_replace") or 0
    return Experts(
        count=count,
        active=fields.need("num_experts_per_tok", "experts_per_token", "top_k_experts", "moe_k"),
        width=width,
        layers=max(0, layers - dense) // step,
        shared_width=shared_width or shared * width,
    )


def _notes(fields: _Fields) -> tuple[str, ...]:
    values = fields.values
    windowed = values.get("sliding_window") and fields.flag("use_sliding_window") is not False
    linear = "linear_attention" in str(values.get("layer_types")) or "linear_key_head_dim" in values
    applies = {
        "Only the language model is counted, not its vision or audio parts.": (
            "vision_config" in values or "audio_config" in values
        ),
        "The checkpoint is quantized. The estimate uses the precision that you chose.": (
            "quantization_config" in values
        ),
        _WINDOW_NOTE: windowed or "attention_chunk_size" in values,
        "Linear-attention layers are counted as ordinary ones, so the cache is too large.": linear,
    }
    return tuple(note for note, holds in applies.items() if holds)


def _model(name: str, *dimensions: int, **rest: Any) -> Architecture:
    keys = ("layers", "width", "heads", "kv_heads", "mlp_width", "vocabulary")
    rest.update(zip(keys, dimensions, strict=True))
    return Architecture(name=name, **rest)


_MODELS = (
    _model("llama-3-8b", 32, 4096, 32, 8, 14336, 128256),
    _model("llama-3-70b", 80, 8192, 64, 8, 28672, 128256),
    _model("llama-3-405b", 126, 16384, 128, 8, 53248, 128256),
    _model("gemma-3-27b", 62, 5376, 32, 16, 21504, 262208, tied=True, notes=(_WINDOW_NOTE,)),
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
