"""The estimate, against published worked examples. docs/benchmarks.md cites them."""

import math

import pytest

import kuberay_nb as kn
from kuberay_nb._core.quantities import GIB, KIB
from kuberay_nb._hardware.slices import legal_slices
from kuberay_nb._sizing.memory import model_run
from kuberay_nb._sizing.models import PRESETS

ONE_CHIP, V5P_64 = kn.Slice("v6e", "1x1"), kn.Slice("v5p", "4x4x4")
GPT_2_XL = {"model_type": "gpt2", "n_embd": 1600, "n_head": 25, "n_layer": 48, "vocab_size": 50257}
OPT_13B = {
    "model_type": "opt",
    "hidden_size": 5120,
    "num_hidden_layers": 40,
    "num_attention_heads": 40,
    "vocab_size": 50272,
}


def whole(model, **options):
    return kn.fit_model(model, **options).hbm_per_chip(ONE_CHIP)


def state(parts):
    return parts["weights"] + parts["gradients"] + parts["optimizer"]


def test_zero_paper_model_states():
    assert state(whole("1.5B")) == 24e9
    assert state(whole("7.5B")) == 120e9
    assert round(state(kn.fit_model("7.5B").hbm_per_chip(V5P_64)) / 1e9, 1) == 1.9


def test_zero_paper_activations_of_gpt_2():
    def activations(**options):  # on chips that hold the whole batch at once
        fit = kn.fit_model(GPT_2_XL, batch=32, sequence_length=1024, **options)
        return 4 * fit.hbm_per_chip(kn.Slice("v5p", "2x2x1"))["activations"]

    # The paper keeps 12 values for each unit of width, and we keep 16.
    assert activations(remat=False) * 12 / 16 == pytest.approx(60e9, rel=0.01)
    assert activations() == pytest.approx(8e9, rel=0.17)


def test_paged_attention_paper_cache_of_opt_13b():
    assert whole(OPT_13B, task="serve", batch=1, sequence_length=1)["kv_cache"] == 800 * KIB
    request = whole(OPT_13B, task="serve", batch=1, sequence_length=2048)["kv_cache"]
    assert round(request / GIB, 1) == 1.6


def test_scaling_book_training_llama_3_70b():
    options = {"batch": 1000, "sequence_length": 4000}
    parts = whole("llama-3-70b", **options)
    assert kn.fit_model("llama-3-70b").parameters == pytest.approx(70.4e9, rel=0.003)
    assert parts["weights"] == pytest.approx(140e9, rel=0.01)
    # The book keeps no fp32 copy of the weights.
    assert parts["optimizer"] - 2 * parts["weights"] == pytest.approx(560e9, rel=0.01)
    # It keeps three checkpoints for each layer. We keep one, and the layer being recomputed.
    recomputed = whole("llama-3-70b", remat=False, **options)["activations"] / 80
    assert 3 * (parts["activations"] - recomputed) == pytest.approx(15.8e12, rel=0.01)
    # It neither offloads nor accumulates.
    run = model_run("llama-3-70b", **options)
    layouts = map(run.layout, legal_slices("v5p"))
    plain = (one.tpu for one in layouts if one.fits and not one.chunked_logits)
    assert next(plain) == kn.Slice("v5p", "4x4x8")


def test_scaling_book_serving_llama_3_70b():
    options = {"task": "serve", "precision": "int8", "kv_precision": "int8"}
    assert whole("llama-3-70b", batch=1, sequence_length=1, **options)["kv_cache"] == 160 * KIB
    parts = whole("llama-3-70b", batch=240, sequence_length=32768, **options)
    assert parts["kv_cache"] == pytest.approx(1.3e12, rel=0.01)
    assert math.ceil((parts["weights"] + parts["kv_cache"]) / 16e9) == pytest.approx(86, abs=1)


@pytest.mark.parametrize(
    ("precision", "shape"), [("bf16", "4x4"), ("int8", "2x4"), ("int4", "2x2")]
)
def test_scaling_book_smallest_v5e_slices(precision, shape):
    options = {"precision": precision, "kv_precision": precision, "sequence_length": 8192}
    assert (
        kn.Slice("v5e", shape)
        in kn.fit_model("llama-3-70b", task="serve", batch=1, **options).slices
    )


@pytest.mark.parametrize("task", ["train", "lora", "serve"])
@pytest.mark.parametrize("preset", PRESETS)
def test_each_slice_fits_and_no_smaller_one_does(preset, task):
    fit = kn.fit_model(preset, task=task)
    for tpu in fit.slices:
        assert sum(fit.hbm_per_chip(tpu).values()) <= tpu.hbm_bytes_per_chip
        assert not any(fit.fits(s) for s in legal_slices(tpu.generation) if s.chips < tpu.chips)
    prices = [kn.Prices().slice_per_hour(tpu) or math.inf for tpu in fit.slices]
    assert prices and prices == sorted(prices)


def test_own_prices_change_the_cheapest():
    assert kn.fit_model("llama-3-70b").cheapest.generation != "v5p"
    cheap = kn.Prices(tpu={"v5p": 0.5})
    assert kn.fit_model("llama-3-70b", prices=cheap).cheapest == kn.Slice("v5p", "2x2x4")


def test_lora_trains_only_adapters():
    parts = whole("llama-3-8b", task="lora", precision="int4")
    adapters = 32 * 16 * (2 * (4096 + 4096) + 2 * (4096 + 1024) + 3 * (4096 + 14336))
    assert (parts["gradients"], parts["optimizer"]) == (2 * adapters, 12 * adapters)
    assert parts["weights"] == whole("llama-3-8b")["weights"] / 4


def test_one_sequences_cache_is_not_split_beyond_its_heads():
    fit = kn.fit_model("llama-3-70b", task="serve", batch=1)
    assert fit.hbm_per_chip(V5P_64)["kv_cache"] == fit.hbm_per_chip(ONE_CHIP)["kv_cache"] / 8


def test_when_nothing_fits():
    fit = kn.fit_model("50T")
    assert (fit.cheapest, fit.slices) == (None, ())
    assert "No slice fits" in repr(fit)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"precision": "int4"}, "Use bf16, or LoRA"),
        ({"task": "serv"}, "Did you mean 'serve'"),
        ({"batch": 0}, "The batch must be"),
        ({"sequence_length": "4k"}, "whole number"),
        ({"remat": "no"}, "True or False"),
        ({"prices": {"v6e": 1}}, "must be a Prices"),
    ],
)
def test_wrong_options_are_refused(options, message):
    with pytest.raises(kn.InvalidSpec, match=message):
        kn.fit_model("7B", **options)
