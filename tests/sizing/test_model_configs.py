import dataclasses
import json

import pytest

import kuberay_nb as kn
from kuberay_nb._sizing.models import PRESETS, find_model, format_count


def config(family, layers, width, heads, kv_heads, mlp_width, vocabulary, **rest):
    return {
        "model_type": family,
        "num_hidden_layers": layers,
        "hidden_size": width,
        "num_attention_heads": heads,
        "num_key_value_heads": kv_heads,
        "intermediate_size": mlp_width,
        "vocab_size": vocabulary,
        **rest,
    }


LLAMA = config("llama", 32, 4096, 32, 8, 14336, 128256, hidden_act="silu")
TEXT = json.dumps(LLAMA, indent=2)
GEMMA_TEXT = config("gemma3_text", 62, 5376, 32, 16, 21504, None, head_dim=128, sliding_window=1024)
CONFIGS = {
    "llama-3-8b": LLAMA,
    "gemma-3-27b": {"model_type": "gemma3", "text_config": GEMMA_TEXT},
    "qwen3-32b": config("qwen3", 64, 5120, 64, 8, 25600, 151936, head_dim=128),
    "mixtral-8x7b": config("mixtral", 32, 4096, 32, 8, 14336, 32000)
    | {"num_local_experts": 8, "num_experts_per_tok": 2},
    "qwen3-235b-a22b": config("qwen3_moe", 94, 4096, 64, 4, 12288, 151936, head_dim=128)
    | {"num_experts": 128, "num_experts_per_tok": 8, "moe_intermediate_size": 1536},
    "deepseek-v3": config("deepseek_v3", 61, 7168, 128, 128, 18432, 129280)
    | {"n_routed_experts": 256, "n_shared_experts": 1, "num_experts_per_tok": 8}
    | {"moe_intermediate_size": 2048, "first_k_dense_replace": 3, "v_head_dim": 128}
    | {"q_lora_rank": 1536, "kv_lora_rank": 512, "qk_nope_head_dim": 128, "qk_rope_head_dim": 64},
    "gpt-3-175b": {"model_type": "gpt2", "n_layer": 96, "n_embd": 12288, "n_head": 96}
    | {"n_inner": None, "n_positions": 2048, "vocab_size": 50257},
}


def dimensions(model):
    return dataclasses.replace(find_model(model), name="", notes=())


def test_presets_have_the_sizes_that_they_are_known_by():
    sizes = [format_count(model.parameters) for model in PRESETS.values()]
    assert " ".join(sizes) == "8.03B 70.6B 406B 27B 7.25B 46.7B 8.19B 32.8B 235B 671B 175B"


@pytest.mark.parametrize("preset", CONFIGS)
def test_a_config_reads_as_its_preset(preset):
    assert dimensions(CONFIGS[preset]) == dimensions(preset)


def test_llama_4_has_a_shared_expert():
    scout = config("llama4_text", 48, 5120, 40, 8, 8192, 202048, intermediate_size_mlp=16384)
    scout |= {"num_local_experts": 16, "num_experts_per_tok": 1}
    model = find_model({"text_config": scout, "vision_config": {}})
    assert format_count(model.parameters) == "108B"
    assert "not its vision" in model.notes[0]


def test_a_model_with_experts_in_every_layer_needs_no_dense_width():
    whole = CONFIGS["qwen3-235b-a22b"]
    bare = find_model(whole | {"intermediate_size": None})
    assert bare.parameters == find_model(whole).parameters
    for some_dense in (CONFIGS["deepseek-v3"], whole | {"mlp_only_layers": [0]}):
        with pytest.raises(kn.InvalidSpec, match="has no intermediate_size"):
            find_model(some_dense | {"intermediate_size": None})


@pytest.mark.parametrize(("family", "activation"), [("vaultgemma", "gelu"), ("bitnet", "relu2")])
def test_a_gate_is_counted_where_the_activation_does_not_show_it(family, activation):
    assert find_model(LLAMA | {"model_type": family, "hidden_act": activation}).gated


def test_tied_embeddings_are_counted_once():
    tied = find_model(LLAMA | {"tie_word_embeddings": True})
    assert find_model(LLAMA).parameters - tied.parameters == 128256 * 4096


@pytest.mark.parametrize(
    "saved",
    [
        TEXT.encode("utf-8-sig"),
        TEXT.replace("\n", "\r\n").encode("utf-16"),
        f"```json\n{TEXT}\n```\nFrom the hub.\x1a".encode(),
        TEXT.replace("4096,", "4096, // width {").replace("\n}", ",\n}").encode(),
        TEXT.replace("4096", '"4096"').replace("14336", "14336.0").encode(),
        TEXT.replace("  ", "\u00a0 ").encode(),
    ],
    ids=["bom", "utf-16", "fenced", "comments", "spelled-numbers", "no-break-spaces"],
)
def test_a_config_reads_as_people_save_it(saved, tmp_path):
    (tmp_path / "config.json").write_bytes(saved)
    assert dimensions(tmp_path) == dimensions(f' "{tmp_path}/config.json" ') == dimensions(LLAMA)


@pytest.mark.parametrize(
    ("saved", "message"),
    [
        ("", "holds no JSON object"),
        (TEXT.replace("4096,", "4096"), "line 5, column 3"),
        (TEXT + TEXT, "more JSON after its end"),
        (TEXT.replace("{", '{"hidden_size": 1,'), "hidden_size twice"),
        (TEXT.replace("4096", "-4096"), "hidden_size is -4096"),
        (TEXT.replace("hidden_size", "size"), "has no hidden_size"),
        (TEXT.replace("{", '{"moe_experts": 8,'), "moe_experts is 8"),
        ('{"peft_type": "LORA"}', "base model"),
        ('{"is_encoder_decoder": true}', "not a decoder-only"),
        (TEXT.replace("{", '{"hidden_size_per_layer_input": 256,'), "embeddings for each layer"),
        pytest.param('{"a":' * 100_000, "nested too deeply", id="deep"),
    ],
)
def test_a_wrong_config_names_its_fault(saved, message, tmp_path):
    (tmp_path / "config.json").write_text(saved)
    with pytest.raises(kn.InvalidSpec, match=rf"config\.json.*{message}"):
        find_model(tmp_path)


@pytest.mark.parametrize(
    "count", ["70B", " 70 b ", "70 billion", "0.07T", "70,000,000,000", "7e10", 70e9, 70 * 10**9]
)
def test_a_count_reads_as_people_type_it(count):
    assert find_model(count).parameters == 70 * 10**9


@pytest.mark.parametrize("name", ["Llama 3 70B", "llama3-70b", "meta-llama/Llama-3.1-70B-Instruct"])
def test_a_preset_reads_as_people_type_it(name):
    assert find_model(name) is PRESETS["llama-3-70b"]


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (70, "like '70B'"),
        ("1,5B", "ambiguous"),
        ("llama-2-70b", "Did you mean 'llama-3-70b'"),
        ("missing/config.json", "There is no file"),
        ("", "not a preset"),
        (None, "not a NoneType"),
    ],
)
def test_what_names_no_model_is_refused(model, message):
    with pytest.raises(kn.InvalidSpec, match=message):
        find_model(model)
