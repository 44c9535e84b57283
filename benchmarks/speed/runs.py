"""The published runs in runs.csv, each as the call of `kn.estimate` that a user would make.

A row's own mesh and remat policy are never read. Its source is in its last column.
"""

import csv
import re
from dataclasses import dataclass
from pathlib import Path

import kuberay_nb as kn
from kuberay_nb._hardware.tpus import GENERATIONS
from kuberay_nb._sizing.models import find_model

LEFT_OUT = {
    "maxtext-tier-v5p-mixtral-8x7b": "its chip count contradicts its topology",
    "maxtext-tier-v6e-llama3.1-405b": "it gives no batch",
    "torchax-v6e-llama3.1-405b-512": "its step time contradicts its MFU",
    "axlearn-v5e-70b-1024": "its step time contradicts its MFU",
    "recipes-tpu7x-gemma4-2b-64-bf16-8192": "the row has no shape or parameter count to call with",
    "recipes-tpu7x-gemma4-4b-64-bf16-8192": "the row has no shape or parameter count to call with",
}
# For rows that do not say.
LENGTH, TOKENS_PER_CHIP, VOCABULARY = 4096, 16384, 32000

# The first pattern that matches a model's name gives its family. Fuji has Llama's architecture.
_FAMILIES = {
    "llama4": "Llama 4",
    "llama|fuji": "Llama 2 and 3",
    "mixtral": "Mixtral",
    "gpt3": "GPT-3",
    "gpt-oss": "gpt-oss",
    "deepseek": "DeepSeek",
    "gemma": "Gemma 4",
    "palm": "PaLM",
    "maxtext-moe": "MaxText MoE",
    "maxtext": "MaxText dense",
}
_COLUMNS = {
    "layers": "num_hidden_layers",
    "hidden": "hidden_size",
    "heads": "num_attention_heads",
    "kv_heads": "num_key_value_heads",
    "ffn": "intermediate_size",
    "vocab": "vocab_size",
}
_LATENT = {"kv_lora_rank": 512, "qk_nope_head_dim": 128, "qk_rope_head_dim": 64, "v_head_dim": 128}
_GEMMA = {
    "model_type": "gemma4_text",
    "head_dim": 256,
    "global_head_dim": 512,
    "attention_k_eq_v": True,
    "hidden_size_per_layer_input": 0,
    "sliding_window": 1024,
}
_FIVE_TO_ONE = ["sliding_attention"] * 5 + ["full_attention"]
_TOP_TWO = {"model_type": "mixtral", "num_experts_per_tok": 2}
# What each model's config.json says beyond the columns.
_CONFIGS = {
    "mixtral": {**_TOP_TWO, "num_local_experts": 8},
    "maxtext-moe-7": {**_TOP_TWO, "num_local_experts": 16, "head_dim": 256},
    "maxtext-moe-10t": {**_TOP_TWO, "num_local_experts": 64, "head_dim": 256},
    "maxtext-dense": {"head_dim": 256},
    "maxtext": {"head_dim": 256, "hidden_act": "relu", "tie_word_embeddings": True},
    "palm": {"head_dim": 256, "tie_word_embeddings": True},
    "gpt3": {"hidden_act": "gelu", "tie_word_embeddings": True},
    "fuji-7b": {"intermediate_size": 11008},
    "deepseek-v3": {
        **_LATENT,
        "model_type": "deepseek_v3",
        "q_lora_rank": 1536,
        "n_routed_experts": 256,
        "num_experts_per_tok": 8,
        "n_shared_experts": 1,
        "first_k_dense_replace": 3,
        "moe_intermediate_size": 2048,
        "intermediate_size": 18432,
    },
    "deepseek2": {
        **_LATENT,
        "model_type": "deepseek_v2",
        "n_routed_experts": 64,
        "num_experts_per_tok": 6,
        "n_shared_experts": 2,
        "first_k_dense_replace": 1,
        "moe_intermediate_size": 1408,
        "intermediate_size": 10944,
    },
    "llama4-maverick": {
        "model_type": "llama4_text",
        "num_local_experts": 128,
        "num_experts_per_tok": 1,
        "interleave_moe_layer_step": 2,
        "intermediate_size_mlp": 16384,
        "attention_chunk_size": 8192,
    },
    "gpt-oss": {
        "model_type": "gpt_oss",
        "head_dim": 64,
        "num_local_experts": 128,
        "num_experts_per_tok": 4,
        "sliding_window": 128,
        "layer_types": ["sliding_attention", "full_attention"] * 18,
    },
    "gemma4-26b": {
        **_GEMMA,
        "layer_types": _FIVE_TO_ONE * 5,
        "num_global_key_value_heads": 2,
        "enable_moe_block": True,
        "num_experts": 128,
        "top_k_experts": 8,
        "moe_intermediate_size": 704,
        "intermediate_size": 2112,
    },
    "gemma4-31b": {**_GEMMA, "layer_types": _FIVE_TO_ONE * 10, "num_global_key_value_heads": 4},
}


@dataclass(frozen=True)
class Run:
    name: str
    model: str
    family: str
    tpu: kn.Slice
    slices: int
    config: dict | str
    settings: dict
    seconds: float
    flat_seconds: float
    """At 45% of the bf16 peak."""
    assumed: bool
    """Whether its batch or length had to be assumed."""

    def estimate(self):
        return kn.estimate(self.config, self.tpu, slices=self.slices, **self.settings)


def rows():
    with Path(__file__).with_suffix(".csv").open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def training_runs():
    return [_run(row) for row in rows() if row["task"] == "train" and row["id"] not in LEFT_OUT]


def config(row):
    if not row["layers"]:
        return row["parameters"]
    given = {key: int(row[column]) for column, key in _COLUMNS.items() if row[column]}
    rest = next((keys for name, keys in _CONFIGS.items() if row["model"].startswith(name)), {})
    return {"vocab_size": VOCABULARY, **given, **rest}


def _run(row):
    chips, slices, generation = int(row["chips"]), int(row["slices"]), row["generation"]
    cores = chips // slices * GENERATIONS[generation].cores_per_chip
    tpu = kn.Slice(f"{generation}-{row['topology'] or cores}")
    length = int(row["seq_len"] or LENGTH)
    noted = re.search(r"(\d+)k tokens per chip", row["source"])
    per_chip = int(noted[1]) * 1024 if noted else TOKENS_PER_CHIP
    batch = int(row["global_batch_sequences"] or per_chip * chips // length)
    tokens, model = batch * length / chips, find_model(config(row))

    def at(share, attention):
        flops = 6 * model.active_parameters + 3 * attention * model.attention_flops(length)
        return tokens * flops / (share * GENERATIONS[generation].bf16_flops)

    if row["step_seconds"]:
        seconds = float(row["step_seconds"])
    elif row["tokens_per_second_per_chip"]:
        seconds = tokens / float(row["tokens_per_second_per_chip"])
    else:  # these sources count attention's FLOPs without the causal mask, so twice
        seconds = at(float(row["mfu"]), attention=2)
    return Run(
        name=row["id"],
        model=row["model"],
        family=next(name for key, name in _FAMILIES.items() if re.match(key, row["model"])),
        tpu=tpu,
        slices=slices,
        config=config(row),
        settings={
            "batch": batch,
            "sequence_length": length,
            "precision": row["precision"] or "bf16",
        },
        seconds=seconds,
        flat_seconds=at(0.45, attention=1),
        assumed=not (row["seq_len"] and row["global_batch_sequences"]),
    )
