"""Which attention each layer of a config has, and its parameters and cache."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace

from kuberay_nb._sizing.architecture import Architecture, Attention
from kuberay_nb._sizing.configs.fields import Fields

_Heads = tuple[int | None, int | None, int | None]
_KINDS = {f"{kind}_attention": kind for kind in ("full", "sliding", "chunked", "linear")}
_KINDS |= dict.fromkeys(("attention", "indexed_attention", "deepseek_sparse_attention"), "full")
_KINDS |= {"minimax_m3_sparse": "full", "hybrid": "full", "hybrid_sliding": "sliding"}
_WINDOW = ("sliding_window", "sliding_window_size")
_COMPRESSED = {"sliding_attention": 0, "compressed_sparse_attention": 4}
_COMPRESSED |= {"heavily_compressed_attention": 128}


def read_attention(fields: Fields, model: Architecture) -> tuple[Attention, ...]:
    """Each kind of attention layer in a config whose other dimensions are in `model`."""
    if fields.number("o_lora_rank"):
        return _compressed(fields, model)
    kinds = _kinds(fields, model.layers)
    own_cache = model.layers - (fields.number("num_kv_shared_layers") or 0)
    counts = Counter(
        (kind, layer >= own_cache, _own_heads(fields, layer)) for layer, kind in enumerate(kinds)
    )
    return tuple(
        _linear(fields, model.width, layers)
        if kind == "linear"
        else _softmax(fields, model, layers, kind, shared, own)
        for (kind, shared, own), layers in counts.items()
    )


def _kinds(fields: Fields, layers: int) -> list[str]:
    """Families say in many ways which layers are full, sliding, chunked or linear."""
    listed = fields.by_layer("layer_types", layers, _KINDS)
    coded = fields.by_layer("hybrid_layer_pattern", layers, {"0": "full", "1": "sliding"})
    linear_period = fields.number("full_attention_interval")
    pattern = fields.get("sliding_window_pattern")
    switch, first = fields.flag("use_sliding_window"), fields.number("max_window_layers") or 0
    window, chunk = fields.number("sliding_window"), fields.number("attention_chunk_size")
    if kinds := listed or coded:
        return kinds
    if delta := fields.part("linear_attn_config"):
        linear = delta.numbers("kda_layers") or fields.refuse("linear_attn_config")
        return ["linear" if layer + 1 in linear else "full" for layer in range(layers)]
    if linear_period:
        kind, period = "linear", linear_period
    elif chunk and fields.family.startswith("llama4"):
        kind, period = "chunked", 4
    elif window and pattern:  # a number, or letters such as LLLG
        letters = isinstance(pattern, str) and pattern.isalpha()
        kind, period = "sliding", len(pattern) if letters else fields.need("sliding_window_pattern")
    elif window and (switch or (switch is None and fields.flag("all_layers_slide"))):
        return ["sliding" if layer >= first else "full" for layer in range(layers)]
    else:
        return ["full"] * layers
    return [kind if (layer + 1) % period else "full" for layer in range(layers)]


def _own_heads(fields: Fields, layer: int) -> _Heads:
    """The heads, KV heads and head size that a config sets for one layer alone."""
    listed = fields.numbers("num_attention_heads_per_layer") or []
    heads = listed[layer] if layer < len(listed) else None
    overrides = fields.part("per_layer_config")
    own = overrides and overrides.part(*(f"{layer:0{digits}}" for digits in (1, 2, 3)))
    if not own:
        return heads, None, None
    heads = own.number("num_attention_heads") or heads
    sizes = heads, own.number("num_key_value_heads"), own.number("head_dim")
    own.refuse_unread()
    return sizes


def _softmax(
    fields: Fields, model: Architecture, layers: int, kind: str, shared: bool, own: _Heads
) -> Attention:
    def size(key: str, usual: int, *global_keys: str) -> int:
        full, sliding = fields.number(*global_keys), fields.number(f"swa_{key}")
        return (sliding if kind == "sliding" else full) or usual

    window = fields.number(*(["attention_chunk_size"] if kind == "chunked" else _WINDOW))
    attention = model.plain_attention(layers, None if kind == "full" else window)
    gated = fields.flag("attn_output_gate", "attention_output_gate", "mla_use_output_gate")
    if fields.family == "laguna":  # a gate for each head is too small to count
        gated = fields.get("gating") not in (None, True, "per-head")
    if model.latent:
        fields.get("qk_head_dim")  # the sum of two that were read
        parameters, outputs = attention.parameters, model.heads * model.latent.value_dim
    else:
        tied = fields.flag("attention_k_eq_v")
        heads = size("num_attention_heads", model.heads)
        few = fields.number("num_global_key_value_heads")
        kv_heads = size("num_key_value_heads", (kind == "full" and tied and few) or model.kv_heads)
        key = size("head_dim", model.head_dim, "global_head_dim")
        heads, kv_heads, key = own[0] or heads, own[1] or kv_heads, own[2] or key
        value = size("v_head_dim", fields.number("v_head_dim") or key)
        projected = 0 if shared else kv_heads * (key if tied and kind == "full" else key + value)
        parameters, outputs = model.width * (heads * (key + value) + projected), heads * value
        cached = 0 if shared else kv_heads * (key + value)
        scores = heads * (key + value)
        attention = replace(attention, kv_heads=kv_heads, score_width=scores, cached=cached)
    indexer, index_keys = _indexer(fields, model)
    return replace(
        attention,
        parameters=parameters + indexer + (model.width * outputs if gated else 0),
        cached=attention.cached + index_keys,
        chunked=kind == "chunked",
    )


def _indexer(fields: Fields, model: Architecture) -> tuple[int, int]:
    """The parameters with which sparse attention picks its keys, and what they cache."""
    if sparse := fields.part("sparse_attention_config"):
        size = sparse.need("sparse_index_dim")
        return model.width * size * (sparse.need("sparse_num_index_heads") + 1), size
    heads, size = fields.number("index_n_heads") or 0, fields.number("index_head_dim") or 0
    queries = fields.number("q_lora_rank") or model.width
    return queries * heads * size + model.width * (size + heads), size


def _linear(fields: Fields, width: int, layers: int) -> Attention:
    """Gated DeltaNet, as in Qwen3.5, or Kimi's variant of it."""
    nested = fields.part("linear_attn_config")
    if fields.number("linear_num_heads") or nested:
        delta, prefix = (nested, "") if nested else (fields, "linear_")
        heads, size = delta.need(f"{prefix}num_heads"), delta.need(f"{prefix}head_dim")
        kernel = delta.need("short_conv_kernel_size", "linear_conv_kernel_dim")
        keys = values = heads * size
        low_rank = size * (width + values)
        gates = low_rank + (width * values if delta.flag("use_full_rank_gate") else low_rank)
        if nested:
            nested.get("kda_layers", "full_attn_layers")
            nested.refuse_unread()
    else:
        if not fields.number("linear_num_value_heads"):
            fields.refuse("layer_types", "has linear attention of a kind that is not understood")
        heads, size = fields.need("linear_num_value_heads"), fields.need("linear_key_head_dim")
        kernel = fields.need("linear_conv_kernel_dim")
        keys = size * fields.need("linear_num_key_heads")
        values = heads * fields.need("linear_value_head_dim")
        gates = width * (values + heads)
    mixed = 2 * keys + values
    return Attention(
        layers=layers,
        parameters=width * (mixed + values + heads) + gates + kernel * mixed,
        kv_heads=keys // size,
        score_width=0,
        cached=0,
        state=size * values + (kernel - 1) * mixed,
    )


def _compressed(fields: Fields, model: Architecture) -> tuple[Attention, ...]:
    """DeepSeek V4's: a window in every layer, and in most a compressed copy of all before it."""
    width, size, queries = model.width, model.head_dim, model.heads * model.head_dim
    rank, out = fields.need("q_lora_rank"), fields.need("o_lora_rank")
    projections = rank * (width + queries) + out * (queries + fields.need("o_groups") * width)
    fields.get("qk_rope_head_dim")  # a part of head_dim
    streams = fields.number("hc_mult") or 0
    local = Attention(
        layers=model.layers,
        parameters=projections + width * (size + 2 * streams**2 * (streams + 2)),
        kv_heads=1,
        score_width=2 * queries,
        cached=size,
        window=fields.need("sliding_window"),
    )
    listed = fields.by_layer("layer_types", model.layers, _COMPRESSED)
    ratios = fields.numbers("compress_ratios") or listed or fields.refuse("compress_ratios")
    indexer, index_keys = _indexer(fields, model)
    return local, *(
        Attention(
            layers=layers,
            parameters=2 * width * size + (ratio == 4) * (2 * width * size + indexer),
            kv_heads=1,
            score_width=2 * queries // ratio,
            cached=(size + (ratio == 4) * index_keys) / ratio,
        )
        for ratio, layers in Counter(filter(None, ratios[: model.layers])).items()
    )
