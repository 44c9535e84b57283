"""Counts for whole families. A count given to the last digit is of the model that Transformers
5.27 builds (benchmarks/model_counts.py); a round one is its maker's."""

import csv

import pytest

import kuberay_nb as kn
from kuberay_nb._sizing.configs.fields import families
from kuberay_nb._sizing.models import find_model
from tests.sizing.test_model_configs import LLAMA, config
from tests.support.shared import SHARED

MODELS = SHARED / "models"
needs_configs = pytest.mark.skipif(not MODELS.is_dir(), reason="../shared/models is not there")

QWEN_VL = config("qwen2_5_vl", 36, 2048, 16, 2, 11008, 151936, tie_word_embeddings=True) | {
    "vision_config": {"depth": 32, "hidden_size": 1280, "intermediate_size": 3420, "patch_size": 14}
}
QWEN_3_5 = config("qwen3_5_text", 64, 5120, 24, 4, 17408, 248320, mamba_ssm_dtype="float32") | {
    **{"linear_num_key_heads": 16, "linear_num_value_heads": 48, "linear_conv_kernel_dim": 4},
    **{"linear_key_head_dim": 128, "linear_value_head_dim": 128},
}
GEMMA_E2B = {
    "model_type": "gemma4",
    "text_config": config("gemma4_text", 35, 1536, 8, 1, 6144, 262144, sliding_window=512)
    | {"layer_types": (["sliding_attention"] * 4 + ["full_attention"]) * 7}
    | {"num_kv_shared_layers": 20, "use_double_wide_mlp": True}
    | {"hidden_size_per_layer_input": 256, "vocab_size_per_layer_input": 262144},
    "vision_config": config("gemma4_vision", 16, 768, 12, 12, 3072, None, patch_size=16),
    "audio_config": {"model_type": "gemma4_audio", "hidden_size": 1024, "num_hidden_layers": 12},
}
KIMI_K3 = config("kimi_linear", 93, 7168, 96, 96, 33792, 163840, hidden_act="situ") | {
    **{"num_experts": 896, "num_experts_per_token": 16, "num_shared_experts": 2},
    **{"moe_intermediate_size": 3072, "routed_expert_hidden_size": 3584},
    **{"first_k_dense_replace": 1, "q_lora_rank": 1536, "kv_lora_rank": 512, "v_head_dim": 128},
    **{"qk_nope_head_dim": 128, "qk_rope_head_dim": 64, "mla_use_output_gate": True},
    "linear_attn_config": {"num_heads": 96, "head_dim": 128, "short_conv_kernel_size": 4}
    | {"kda_layers": [n for n in range(1, 93) if n % 4], "use_full_rank_gate": True},
}
NEW = LLAMA | {"model_type": "newcomer", "tie_word_embeddings": False}


@pytest.mark.parametrize(
    ("given", "count"),
    [
        (QWEN_VL, 3_754_622_976),
        (QWEN_3_5, 26.9e9),
        (GEMMA_E2B, 5.1e9),
        (KIMI_K3, 2.78e12),
        (config("qwen", 24, 2048, 16, 16, 11008, 151936), 1.84e9),
        (config("starcoder2", 32, 4608, 36, 4, 18432, 49152), 7.17e9),
        (LLAMA | {"architectures": ["LlamaForSequenceClassification"]}, 7.5e9),
    ],
)
def test_a_family_is_counted_within_one_percent(given, count):
    assert find_model(given).parameters == pytest.approx(count, rel=0.005)


@needs_configs
def test_published_counts_are_met_within_one_percent():
    for row in csv.DictReader((MODELS / "index.csv").read_text().splitlines()):
        model = find_model(MODELS / row["file"])
        count = model.parameters - model.tower_parameters * ("text only" in row["source"])
        assert count == pytest.approx(int(row["published_parameters"]), rel=0.01), row["file"]


def test_kimi_k3_has_its_published_active_parameters():
    assert find_model(KIMI_K3).active_parameters == pytest.approx(104e9, rel=0.01)


def test_linear_layers_keep_a_state_and_no_cache():
    state = 48 * (48 * 128 * 128 + 3 * (2 * 16 + 48) * 128) * 4
    assert find_model(QWEN_3_5).cache_bytes(9216, 1) == 16 * 9216 * 2 * 4 * 256 + state


def test_windows_cache_their_span_and_shared_layers_nothing():
    assert find_model(GEMMA_E2B).cache_bytes(8192, 1) == 12 * 512 * 2 * 256 + 3 * 8192 * 2 * 512


@pytest.mark.parametrize(
    ("keys", "mean_span"),
    [
        ({}, 2048),
        ({"model_type": "mistral", "sliding_window": 1024}, 896),
        ({"model_type": "qwen2", "sliding_window": 1024, "use_sliding_window": False}, 2048),
        ({"model_type": "llama4_text", "attention_chunk_size": 1024}, (3 * 512 + 2048) / 4),
    ],
)
def test_attention_flops_follow_what_each_layer_sees(keys, mean_span):
    model = find_model(LLAMA | keys | {"num_local_experts": 1})
    assert model.attention_flops(4096) == 32 * 4 * 4096 * mean_span


@pytest.mark.parametrize(
    ("given", "key"),
    [
        (LLAMA | {"mamba_d_state": 128}, "mamba_d_state"),
        (LLAMA | {"cross_attention_layers": [3, 8]}, "cross_attention_layers"),
        (LLAMA | {"use_gated_attention": True}, "use_gated_attention"),
        (LLAMA | {"layer_types": ["conv"] * 32}, "layer_types holds 'conv'"),
        (LLAMA | {"per_layer_config": {"03": {"intermediate_size": 8}}}, "intermediate_size"),
        (LLAMA | {"model_type": "jetmoe"}, "model_type"),
        (QWEN_VL | {"model_type": "llama"}, "vision_config"),
        (NEW | {"cycles": 2}, "cycles"),
        (NEW | {"use_glu": False}, "use_glu"),
        (NEW | {"hidden_act": "gelu"}, "hidden_act"),
        (NEW | {"tie_word_embeddings": None}, "tie_word_embeddings"),
    ],
)
def test_what_is_not_understood_is_refused_by_name(given, key):
    with pytest.raises(kn.InvalidSpec, match=f"{key}.*parameter count"):
        find_model(given)


def test_a_new_family_with_plain_keys_is_counted_and_says_so():
    model = find_model(NEW | {"rope_theta": 10000, "eos_token_id": [1, 2], "comment": "mine"})
    assert model.parameters == find_model(LLAMA).parameters
    assert "'newcomer' has not been checked" in model.notes[0]


def test_no_family_is_both_read_and_refused():
    tables = families()
    assert not set(tables["refused"].split()) & {*tables["language"], *tables["multimodal"]}
