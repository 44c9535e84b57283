"""`kn.estimate`: its physics, its mesh, its words and its errors."""

import dataclasses
import math
import random

import pytest

import kuberay_nb as kn
from kuberay_nb._hardware.rates import LINK_SHARE, RATES, wraparound
from kuberay_nb._hardware.slices import legal_slices
from kuberay_nb._hardware.tpus import GENERATIONS
from kuberay_nb._sizing.memory import devices_per_chip
from kuberay_nb._sizing.models import PRESETS
from kuberay_nb._sizing.speed_torus import groups, lay

POD = kn.Slice("v6e", "16x16")


def step(model="llama-3-70b", tpu=POD, **settings):
    return kn.estimate(model, tpu, **{"batch": 512, **settings})


def test_every_generation_has_rates():
    assert set(RATES) == set(GENERATIONS)


@pytest.mark.parametrize(
    ("name", "rings"),
    [
        ("v6e 8x8", (False, False)),
        ("v5e 8x16", (False, True)),
        ("v5p 2x4x4", (False, False, False)),
        ("tpu7x 4x4x8", (True, True, True)),
    ],
)
def test_only_a_pods_axis_or_whole_cubes_wrap(name, rings):
    assert wraparound(kn.Slice(name)) == rings


def test_collectives_follow_the_scaling_book():
    def along_an_axis(tpu, chips):
        (group,) = groups(tpu, lay(tpu, (chips, tpu.chips // chips)), ((0, 1),))
        return group

    line, ring = along_an_axis(kn.Slice("v5e 4x8"), 4), along_an_axis(kn.Slice("v5e 16x16"), 16)
    assert line.gather(2048 * 8192 * 2, 0) == pytest.approx(680e-6, rel=0.01)
    assert ring.gather(90e9, 0) * LINK_SHARE == pytest.approx(15 / 16)
    assert ring.all_to_all(90e9 / 16, 0) * LINK_SHARE == pytest.approx(1 / 4)
    assert ring.gather(0, 1) == pytest.approx(7.5e-6)


def test_speed_and_price_follow_from_the_step():
    e = step(slices=2, prices=kn.Prices(tpu={"v6e": 2}))
    assert e.tokens_per_second == pytest.approx(512 * 4096 / e.step_seconds)
    assert e.price_per_million_tokens == pytest.approx(2 * 512 / 3600 / e.tokens_per_second * 1e6)


def test_a_small_batch_needs_tensor_parallelism_and_costs_more_a_token():
    large, small = step(), step(batch=32)
    assert (large.mesh, large.bound) == ({"fsdp": 256}, "compute")
    assert small.mesh["tensor"] > 1
    assert small.bound == "ici"
    assert small.price_per_million_tokens > 1.5 * large.price_per_million_tokens
    assert "trust this less" in repr(small)


def test_a_link_that_hides_behind_the_chips_work_is_not_the_bound():
    e = step("llama-3-8b", kn.Slice("v6e 8x8"), batch=64)
    assert e.busy_seconds["ici"] > e.busy_seconds["compute"]
    assert e.bound == "compute"


def test_many_slices_with_few_tokens_wait_for_dcn():
    e = step("deepseek-v3", slices=16, batch=1024)
    assert e.mesh["dcn_data"] == 16
    assert e.busy_seconds["dcn"] > 0
    assert step("llama-3-405b", kn.Slice("v6e 4x4"), slices=16, batch=64).bound == "dcn"


def test_experts_are_spread_when_gathering_them_all_would_rule():
    assert step("mixtral-8x7b", batch=256, sequence_length=1024).mesh["expert"] > 1


def test_it_recomputes_only_what_hbm_cannot_keep():
    tpu = kn.Slice("v5p 4x4x4")
    roomy, tight = step("llama-3-8b", tpu, batch=64), step("llama-3-8b", tpu, batch=1024)
    assert roomy.remat == 0 < tight.remat
    assert tight.busy_seconds["compute"] > 16.5 * roomy.busy_seconds["compute"]


@pytest.mark.parametrize(
    ("name", "precision", "helps"),
    [("tpu7x 4x4x4", "fp8", True), ("v6e 8x8", "int8", True), ("v6e 8x8", "fp8", False)],
)
def test_eight_bits_help_only_on_a_chip_that_is_faster_in_them(name, precision, helps):
    narrow, plain = (step(tpu=kn.Slice(name), precision=p) for p in (precision, "bf16"))
    assert (narrow.step_seconds < plain.step_seconds) == helps
    assert ("not known to multiply" in repr(narrow)) != helps


def test_a_sliding_window_saves_time_only_on_longer_sequences():
    full = PRESETS["llama-3-8b"]
    windowed = dataclasses.replace(full, mixed_attention=(full.plain_attention(32, window=4096),))

    def ratio(length):
        first, second = (step(model, sequence_length=length) for model in (windowed, full))
        return first.step_seconds / second.step_seconds

    assert ratio(4096) == pytest.approx(1, abs=0.03)
    assert ratio(131072) < 0.5


def test_any_run_gets_a_finite_time_and_a_mesh_that_covers_the_torus():
    choose = random.Random(0).choice
    for _ in range(300):
        tpu, slices = choose(legal_slices(choose(list(GENERATIONS)))), choose([1, 1, 2, 3])
        model = PRESETS[choose(list(PRESETS))]
        e = kn.estimate(
            model,
            tpu,
            slices=slices,
            task=choose(["train", "train", "lora", "serve"]),
            batch=choose([3, 32, 100, 4096]),
            sequence_length=choose([1, 1000, 8192, 131072]),
        )
        assert 0 < e.low_seconds < e.step_seconds < e.high_seconds < math.inf
        assert e.bound in ("compute", "hbm", "ici", "dcn")
        assert math.prod(e.mesh.values()) == slices * tpu.chips * devices_per_chip(tpu)
        assert tuple(math.prod(axis.mesh.values()) for axis in e.axes) == tpu.shape
        assert (e.bottleneck_axis is None) == (tpu.chips == 1)
        assert not e.fits or model.heads % e.mesh.get("tensor", 1) == 0
        assert "well-tuned" in repr(e)


def test_decoding_reads_the_weights_and_prefill_multiplies():
    e = step(tpu=kn.Slice("v6e 2x4"), task="serve", batch=1)
    assert e.bound == "hbm"
    assert e.busy_seconds["hbm"] == pytest.approx(141e9 / 8 / 1638e9, rel=0.02)
    assert e.prefill_seconds > 2 * 70e9 * 4096 / 8 / 918e12
    assert not e.validated
    assert "Not validated" in repr(e)
    assert "Not validated" in e._repr_html_()


def test_a_run_that_does_not_fit_says_why_first():
    e = step(tpu=kn.Slice("v5e 2x2"))
    assert not e.fits
    assert "cannot run" in repr(e).splitlines()[1]


def test_a_models_name_stays_text_in_html():
    page = step(dataclasses.replace(PRESETS["llama-3-8b"], name="<b>mine"))._repr_html_()
    assert "&lt;b&gt;mine" in page


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"tpu": "v6e-256"}, "not a Slice"),
        ({"slices": 0}, "number of slices"),
        ({"slices": 4, "batch": 2}, "at least 4"),
        ({"batch": 1.5}, "batch"),
        ({"precision": "bf17"}, "bf16"),
        ({"task": "trian"}, "train"),
        ({"prices": 2.7}, "Prices"),
    ],
)
def test_bad_input_is_named(settings, words):
    with pytest.raises(kn.InvalidSpec, match=words):
        step(**settings)


def test_slices_of_one_host_serve_side_by_side_but_cannot_train_together():
    host = kn.Slice("v6e", "2x4")
    training = kn.estimate("llama-3-8b", host, slices=4)
    assert not training.fits
    assert "cannot run. Multislice needs slices of several hosts" in repr(training)
    assert kn.estimate("llama-3-8b", host, slices=4, task="serve").fits


def test_a_server_says_what_queues_and_what_vllm_doubts():
    chip = kn.estimate("llama-3-8b", kn.Slice("v6e", "1x1"), task="serve", batch=512)
    held = round(chip.tokens_per_second * chip.step_seconds)
    assert f"the cache holds {held} sequences; others queue" in repr(chip)
    assert "vLLM" not in repr(chip)
    hosts = kn.estimate("llama-3-8b", kn.Slice("v6e", "4x4"), task="serve")
    assert "several hosts as failing" in repr(hosts)
    assert "queue" not in repr(hosts)
