"""A config as an `Architecture` whose count is within 1%, or a refusal that names the key."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from kuberay_nb._core.errors import InvalidSpec
from kuberay_nb._sizing.architecture import Architecture, Experts, Latent
from kuberay_nb._sizing.configs.attention import read_attention
from kuberay_nb._sizing.configs.fields import Fields, families
from kuberay_nb._sizing.configs.towers import TOWERS, read_tower

_NESTED = ("text_config", "llm_config", "language_config")
_EXPERTS = ("num_local_experts", "num_experts", "n_routed_experts", "moe_num_experts")
_ACTIVE = ("num_experts_per_tok", "num_experts_per_token", "experts_per_token", "top_k_experts")
_ACTIVATION = ("hidden_act", "hidden_activation", "activation_function", "activation")
_DENSE = ("intermediate_size_mlp", "dense_intermediate_size")
_MLP = ("intermediate_size", "n_inner", "ffn_dim", "ffn_hidden_size")
_SHARED_WIDTH: tuple[str, ...]
_SHARED_WIDTH = ("shared_expert_intermediate_size", "shared_intermediate_size", "share_expert_dim")
_SHARED_WIDTH += ("moe_shared_expert_intermediate_size",)
_SPARSE = {"dense": 0, "sparse": 1, "moe": 1, "hash_moe": 1, "0": 0, "1": 1}
_LAST = "moe_layer_end_index"
_JOINS = re.compile("project|vision|image|img|video|audio|merge|scale_factor|sample|select_layer")
_MOST_LAYERS = 10_000
_MOST_DOUBT = 0.008


def read_config(config: Mapping[str, Any], name: str) -> Architecture:
    """Count what Transformers builds from a config, which leaves out multi-token prediction."""
    if "peft_type" in config:
        raise InvalidSpec(f"{name} describes an adapter. Use its base model's config.")
    outer = Fields(config, name, families()["multimodal"])
    if outer.flag("is_encoder_decoder"):
        outer.refuse("is_encoder_decoder", "says that it is not a decoder-only model")
    fields = _language_model(config, outer)
    model = _dimensions(fields)
    attention = read_attention(fields, model)
    towers = {key: read_tower(outer, key, model.width) for key in TOWERS}
    model = replace(
        model,
        mixed_attention=() if attention == model.attention else attention,
        tower_parameters=sum(count for count, _ in towers.values()),
        notes=_notes(fields, outer),
    )
    fields.refuse_unread()
    for part in (outer, fields):
        if part.family in families()["refused"].split():
            part.refuse("model_type", f"is {part.family!r}, whose layers are not understood")
    doubts = {key: doubt for key, (_, doubt) in towers.items()}
    if fields.family and not fields.known and fields.flag("tie_word_embeddings") is None:
        doubts["tie_word_embeddings"] = model.vocabulary * model.width
    if sum(doubts.values()) > _MOST_DOUBT * model.parameters:
        key = max(doubts, key=doubts.__getitem__)
        why = "describes a tower that is not understood" if key in TOWERS else "is missing"
        outer.refuse(key, f"{why} for the model_type {outer.family!r:.40}")
    return model


def _language_model(config: Mapping[str, Any], outer: Fields) -> Fields:
    """The language model's keys, with any outside it, except the towers' and their projectors'."""
    parts = (config[key] for key in _NESTED if isinstance(config.get(key), Mapping))
    nested: Mapping[str, Any] = next(parts, {})
    has_tower = any(config.get(key) for key in TOWERS)
    around = {
        key: value
        for key, value in config.items()
        if key not in (*_NESTED, *TOWERS) and not (has_tower and _JOINS.search(str(key)))
    }
    family = nested.get("model_type") or outer.get("text") or outer.family
    inside = {k: v for k, v in nested.items() if v is not None or k not in around}
    merged = {**around, **inside, "model_type": family}
    tied = outer.flag("tie_word_embeddings")
    if tied or (tied is False and outer.flag("ties_outside")):
        merged["tie_word_embeddings"] = tied
    return Fields(merged, outer.name, families()["language"])


def _dimensions(fields: Fields) -> Architecture:
    width = fields.need("hidden_size", "n_embd", "d_model", "n_embed")
    heads = fields.need("num_attention_heads", "n_head", "n_heads", "num_heads")
    layers = fields.need("num_hidden_layers", "n_layer", "n_layers", "num_layers")
    if layers > _MOST_LAYERS:
        fields.refuse("num_hidden_layers", f"is over {_MOST_LAYERS:,}")
    experts = _experts(fields, layers)
    widths = fields.number(*_DENSE), fields.number(*_MLP), fields.number("expansion_ratio")
    mlp_width = widths[0] or widths[1] or width * (widths[2] or 0)
    if not mlp_width:  # where no layer is dense, any width gives the same count
        mlp_width = experts.width if experts and experts.layers == layers else fields.need(*_MLP)
    mlp_width //= 2 if fields.flag("mlp_width_holds_gate") else 1
    new_falcon = fields.flag("new_decoder_architecture")
    kv_heads = fields.number("num_key_value_heads", "num_kv_heads", "multi_query_group_num")
    head_dim = fields.number("head_dim", "kv_channels") or max(1, width // heads)
    if fields.number("word_embed_proj_dim") not in (None, width):
        fields.refuse("word_embed_proj_dim")
    mpt = fields.family == "mpt" and fields.part("attn_config")
    if mpt and mpt.get("attn_type") not in (None, "multihead_attention"):
        mpt.refuse("attn_type")
    latent = _latent(fields)
    positions = fields.number("n_positions", "max_position_embeddings") or 0
    per_layer = fields.number("hidden_size_per_layer_input") or 0
    doubled = fields.flag("use_double_wide_mlp") and fields.number("num_kv_shared_layers")
    return Architecture(
        name=fields.name,
        layers=layers,
        width=width,
        heads=heads,
        kv_heads=1 if fields.flag("multi_query") and not new_falcon else kv_heads or heads,
        head_dim=fields.need("qk_nope_head_dim") + latent.rope_dim if latent else head_dim,
        mlp_width=mlp_width,
        vocabulary=_vocabulary(fields, per_layer),
        gated=_is_gated(fields),
        tied=bool(fields.flag("tie_word_embeddings")) or _has_no_head(fields),
        learned_positions=positions if fields.flag("learned_positions") else 0,
        experts=experts,
        latent=latent,
        layer_embedding=per_layer,
        other_parameters=3 * width * (layers * per_layer + (doubled or 0) * mlp_width),
    )


def _has_no_head(fields: Fields) -> bool:
    """Whether it is an embedding model or a classifier, which has no matrix for the next token."""
    bare = "" if fields.family == "chatglm" else fields.family.replace("_", "")
    pattern = rf"classification'|rewardmodel'|'{re.escape(bare)}model'"
    return re.search(pattern, str(fields.get("architectures")).lower()) is not None


def _vocabulary(fields: Fields, per_layer: int) -> int:
    vocabulary = fields.need("padded_vocab_size", "vocab_size")
    if fields.number("vocab_size_per_layer_input") != vocabulary and per_layer:
        fields.refuse("vocab_size_per_layer_input", "is not that of the embeddings for each layer")
    return vocabulary


def _is_gated(fields: Fields) -> bool:
    """Whether the MLP has three matrices. Only in an unknown family does the activation tell."""
    stated, activation = fields.flag("gated_mlp"), fields.get(*_ACTIVATION)
    if stated is not None or fields.known or activation is None:
        return stated is not False
    if re.search("silu|swish|glu", str(activation).lower()):
        return True
    if fields.family:
        key = next(filter(fields.get, _ACTIVATION))
        fields.refuse(key, f"does not tell whether the MLP of {fields.family!r:.40} has a gate")
    return False


def _latent(fields: Fields) -> Latent | None:
    if (kv_rank := fields.number("kv_lora_rank")) is None:
        return None
    return Latent(
        query_rank=fields.number("q_lora_rank"),
        kv_rank=kv_rank,
        rope_dim=fields.need("qk_rope_head_dim"),
        value_dim=fields.need("v_head_dim"),
    )


def _experts(fields: Fields, layers: int) -> Experts | None:
    count, active = fields.number(*_EXPERTS), fields.number(*_ACTIVE, "moe_k")
    width = fields.number("moe_intermediate_size", "expert_intermediate_size")
    shared = fields.number("n_shared_experts", "num_shared_experts", "moe_num_shared_experts") or 0
    shared_width = fields.number(*_SHARED_WIDTH)
    sparse, beside_mlp = _sparse_layers(fields, layers), fields.flag("enable_moe_block")
    if count is None and active and fields.get(*_EXPERTS) is None and beside_mlp is None:
        fields.need("num_experts")  # read as dense, it would seem several times smaller
    if count in (None, 1) or not sparse or beside_mlp is False:
        return None
    width = width or fields.need(*_MLP)
    return Experts(
        count=fields.need(*_EXPERTS),
        active=active or fields.need(*_ACTIVE),
        width=width,
        layers=sparse,
        shared_width=fields.need(*_MLP) if beside_mlp else shared_width or shared * width,
        latent_width=fields.number("routed_expert_hidden_size"),
    )


def _sparse_layers(fields: Fields, layers: int) -> int:
    """How many layers have experts."""
    listed = fields.by_layer("mlp_layer_types", layers, _SPARSE)
    first = fields.number("first_k_dense_replace", "num_dense_layers", "moe_layer_start_index") or 0
    step = fields.number("interleave_moe_layer_step", "decoder_sparse_step", "moe_layer_interval")
    dense, chosen = fields.numbers("mlp_only_layers") or [], fields.numbers("moe_layers")
    last = layers if str(fields.get(_LAST)) in ("None", "-1") else fields.need(_LAST)
    every = 1
    if isinstance(fields.get("moe_layer_freq"), list | tuple):
        listed = fields.by_layer("moe_layer_freq", layers, _SPARSE)
    else:
        every = fields.number("moe_layer_freq") or 1
    if listed or chosen:
        return sum(listed) if listed else len(set(chosen or ()) & set(range(layers)))
    return sum(
        first <= layer <= last and layer not in dense and (layer + 1) % (step or 1) == 0
        for layer in range(0, layers, every)
    )


def _notes(fields: Fields, outer: Fields) -> tuple[str, ...]:
    applies = {
        f"The model_type {fields.family!r:.40} has not been checked. It is counted as Llama's "
        "layers with its keys, so compare the count with its card.": (
            fields.family and not fields.known
        ),
        "The config describes the language model, not its vision or audio parts, so any such "
        "parts are left out.": (
            not any(map(outer.get, TOWERS)) and (outer.known or {} in map(outer.get, TOWERS))
        ),
        "The checkpoint is quantized. The estimate uses the precision that you chose.": (
            fields.get("quantization_config")
        ),
        "Sparse attention is counted as if it read every cached key.": (
            fields.get("index_topk", "sparse_attention_config")
        ),
    }
    return tuple(note for note, holds in applies.items() if holds)
