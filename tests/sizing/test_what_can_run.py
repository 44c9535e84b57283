"""Model fit against vLLM's rules and Google's recipes: what it offers runs, and what ran fits."""

import math
from dataclasses import replace

import pytest
from hypothesis import Phase, given
from hypothesis import strategies as st

import kuberay_nb as kn
from benchmarks.speed import runs
from kuberay_nb._core.quantities import GIB
from kuberay_nb._hardware.tpus import MACHINES
from kuberay_nb._sizing.architecture import Architecture, Experts
from kuberay_nb._sizing.fit import choices
from kuberay_nb._sizing.memory import model_run
from kuberay_nb._sizing.models import PRESETS
from tests.support.seeding import seeded
from tests.views.page import having, text


def shape(name, layers, width, heads, kv_heads, mlp_width, vocabulary, experts=None):
    moe = experts and Experts(count=experts[0], active=experts[1], width=mlp_width, layers=layers)
    sizes = {"layers": layers, "width": width, "mlp_width": mlp_width, "vocabulary": vocabulary}
    return Architecture(name=name, heads=heads, kv_heads=kv_heads, experts=moe, **sizes)


PHI_4 = shape("phi-4", 40, 5120, 40, 10, 17920, 100352)
QWEN_7B = shape("Qwen2.5-7B", 28, 3584, 28, 4, 18944, 152064)
QWEN_32B = shape("Qwen2.5-32B", 64, 5120, 40, 8, 27648, 152064)
QWEN_CODER = shape("Qwen3-Coder-480B", 62, 6144, 96, 8, 2560, 151936, (160, 8))
MIXTRAL = shape("Mixtral 8x22B", 56, 6144, 48, 8, 16384, 32768, (8, 2))
SCOUT = shape("Llama 4 Scout", 48, 5120, 40, 8, 8192, 202048, (16, 1))
MAVERICK = replace(SCOUT, experts=Experts(count=128, active=1, width=8192, layers=24))
GEMMA_31B = runs.config(next(row for row in runs.rows() if row["model"] == "gemma4-31b"))


def devices(tpu):
    return tpu.chips * (2 if tpu.generation in ("tpu7x", "v3") else 1)


def vllm_accepts(model, tensor):
    kv_heads = 1 if model.latent else model.kv_heads
    return model.heads % tensor == 0 and (kv_heads % tensor == 0 or tensor % kv_heads == 0)


def offered(fit):
    return [tpu for tpu in (*fit.slices, fit.best_value, fit.fastest) if tpu]


@pytest.mark.parametrize(
    ("model", "length", "broken"),
    [
        (MAVERICK, 4096, ["v5p 2x2x4", "tpu7x 2x2x2"]),
        (PHI_4, 4096, ["v5e 2x2", "v6e 2x2", "v5p 2x2x1", "tpu7x 2x2x1"]),
        (QWEN_7B, 32768, ["v5e 2x4", "tpu7x 2x2x1"]),  # four chips, but eight devices
        (QWEN_32B, 32768, ["v6e 4x4", "v5e 4x8"]),
        (QWEN_CODER, 4096, ["v6e 8x8", "v5e 8x16"]),
        (MIXTRAL, 4096, ["v5e 4x8"]),
        (SCOUT, 4096, ["v5e 4x4"]),
    ],
)
def test_heads_must_divide_among_the_devices(model, length, broken):
    fit = kn.fit_model(model, task="serve", sequence_length=length)
    assert not any(fit.fits(kn.Slice(name)) for name in broken)
    assert all(vllm_accepts(model, devices(tpu)) for tpu in offered(fit))
    assert bool(fit.slices) == (model is not MAVERICK)


def test_a_model_whose_heads_rule_out_large_slices_says_so_and_fits_quantized():
    printed = repr(kn.fit_model(MAVERICK, task="serve"))
    assert "No slice fits. On tpu7x 2x2x1" in printed
    assert "tensor-parallel sizes of 1, 2, 4, 8, 40." in printed
    fit = kn.fit_model(MAVERICK, task="serve", precision="fp8")
    assert fit.best_value == kn.Slice("tpu7x", "2x2x1")
    assert fit.needs(fit.best_value) == ("tensor parallelism over 8 devices",)


@pytest.mark.parametrize(("name", "copies"), [("v6e 4x8", 4), ("v5e 8x8", 8)])
def test_kv_heads_are_copied_to_fill_the_devices(name, copies):
    tpu, fit = kn.Slice(name), kn.fit_model("llama-3-405b", task="serve")
    parts, one_head = fit.hbm_per_chip(tpu), 4096 * 126 * 2 * 128 * 2
    held, rest = divmod(parts["kv_cache"], one_head)
    assert rest == 0 and 0 < held < 32
    assert 0 <= tpu.hbm_bytes_per_chip - sum(parts.values()) < 1.01 * one_head
    projections = 126 * 16384 * 2 * 8 * 128
    assert parts["weights"] == 2 * (fit.parameters + (copies - 1) * projections) / tpu.chips
    assert f"holds {held} of the 32 sequences" in repr(fit)


@pytest.mark.parametrize(("model", "name"), [("llama-3-8b", "v6e-1"), (GEMMA_31B, "v6e-4")])
def test_googles_serving_sizes_fit_by_default(model, name):
    assert kn.Slice(name) in kn.fit_model(model, task="serve").slices


def test_each_kind_of_layer_copies_its_own_kv_heads():
    fit = kn.fit_model(GEMMA_31B, task="serve", batch=1)
    model = fit._workload.model
    local, whole = (
        replace(model, mixed_attention=(kind,)).cache_bytes(4096, 2)
        for kind in sorted(model.attention, key=lambda kind: -kind.kv_heads)  # 16, then 4
    )
    assert fit.hbm_per_chip(kn.Slice("v6e-8"))["kv_cache"] == local / 8 + whole / 4


def test_a_server_needs_room_for_one_whole_sequence():
    fit = kn.fit_model("llama-3-8b", task="serve", batch=1, sequence_length=131072)
    assert fit.hbm_per_chip(kn.Slice("v6e-1"))["kv_cache"] == 16 * GIB
    assert not fit.fits(kn.Slice("v6e-1"))


def test_doubtful_serving_is_said_for_each_slice_and_is_not_the_best_value():
    fit = kn.fit_model("llama-3-70b", task="serve")
    rows = {row.get("data-slice"): text(row) for row in having(fit._repr_html_(), "data-slice")}
    assert "vLLM calls v5p experimental" in rows["v5p 2x2x1"]
    assert "TPU_MULTIHOST_BACKEND=ray" in rows["v5e 4x4"]
    assert "failing or untested" in rows["v5e 4x4"]
    assert "vLLM" not in rows[str(fit.best_value)] + rows[str(fit.fastest)]
    assert "vLLM calls v5p experimental" in repr(fit)


@pytest.mark.parametrize(
    ("model", "batch", "name"),
    [
        ("llama-3-70b", 64, "v6e-32"),
        ("llama-3-70b", 128, "v6e-64"),
        ("llama-3-8b", 24, "v6e-8"),
        ("mistral-7b", 48, "v6e-8"),
    ],
)
def test_googles_training_recipes_fit_by_offloading_as_they_do(model, batch, name):
    fit = kn.fit_model(model, batch=batch, sequence_length=8192)
    needs = " ".join(fit.needs(kn.Slice(name)))
    assert fit.fits(kn.Slice(name))
    assert "chunked logits" in needs and "accumulation" not in needs
    assert "host offloading of activations" in needs or model == "llama-3-8b"


def test_every_published_training_run_fits():
    def fits(run):
        return model_run(run.config, **run.settings).layout(run.tpu, run.slices).fits

    published = runs.training_runs()
    assert len(published) > 90
    assert [run.name for run in published if not fits(run)] == []


def test_a_layer_too_large_to_gather_is_split():
    run = next(run for run in runs.training_runs() if run.name == "maxtext-v6e-900b-4k")
    needs = kn.fit_model(run.config, **run.settings).needs(run.tpu)
    assert needs[0].startswith("tensor parallelism over")


def test_only_what_is_needed_is_asked_for():
    def needs(batch):
        return kn.fit_model("llama-3-8b", batch=batch).needs(kn.Slice("v6e", "4x4"))

    assert needs(16) == ()
    assert needs(96) == ("chunked logits",)
    assert needs(256)[1].startswith("host offloading of activations (")
    assert needs(4096) == ("chunked logits", "gradient accumulation over 32 steps")


def test_offloading_is_limited_by_the_hosts_memory():
    layout = model_run("llama-3-70b", batch=4).layout(kn.Slice("v5p", "2x2x1"))
    assert not layout.fits and layout.needs == ()
    assert "each host would hold" in model_run("40B").layout(kn.Slice("v5p", "2x2x1")).obstacle


def test_the_result_leads_with_the_best_value():
    fit = kn.fit_model("llama-3-8b")
    best, fastest, cheapest = (
        kn.estimate("llama-3-8b", tpu) for tpu in (fit.best_value, fit.fastest, fit.cheapest)
    )
    assert best.price_per_million_tokens < cheapest.price_per_million_tokens
    assert fastest.step_seconds < best.step_seconds < cheapest.step_seconds
    first = repr(fit).splitlines()[2]
    assert first.split()[:2] == str(fit.best_value).split() and "best value" in first
    assert having(fit._repr_html_(), "data-slice")[0].get("data-slice") == str(fit.best_value)


def test_a_name_stays_text():
    assert "<script>" not in kn.fit_model(replace(PHI_4, name="<script>"))._repr_html_()


def test_the_front_is_what_nothing_beats_on_both_counts():
    found = choices(model_run("llama-3-70b", batch=256), kn.Prices())
    points = [
        (one.estimate.step_seconds, one.estimate.price_per_million_tokens or math.inf)
        for one in found
    ]
    front = {point for one, point in zip(found, points, strict=True) if one.on_front}
    assert len(front) > 2 and any(one.slices > 1 for one in found)
    assert front == {
        p for p in points if not any(q != p and q[0] <= p[0] and q[1] <= p[1] for q in points)
    }


def test_what_a_cluster_has_is_added_if_it_runs():
    several, single_hosts = (kn.Slice("v6e", "4x4"), 3), (kn.Slice("v6e", "2x2"), 2)
    found = choices(model_run("llama-3-8b", batch=96), kn.Prices(), [several, single_hosts], [1])
    assert [(one.tpu, one.slices) for one in found if one.slices > 1] == [several]


@seeded(15, phases=[Phase.generate])
@given(
    model=st.sampled_from([*PRESETS.values(), PHI_4, QWEN_7B, QWEN_32B, QWEN_CODER, MIXTRAL]),
    task=st.sampled_from(["serve", "train", "lora"]),
    precision=st.sampled_from(["bf16", "fp32", "fp8"]),
    batch=st.sampled_from([1, 7, 24, 32, 100, 512]),
    length=st.sampled_from([100, 2048, 4000, 8192, 131072]),
    remat=st.booleans(),
)
def test_every_recommendation_can_run(model, task, precision, batch, length, remat):
    options = {"task": task, "precision": precision, "batch": batch, "remat": remat}
    fit = kn.fit_model(model, sequence_length=length, **options)
    found = choices(fit._workload, kn.Prices(), counts=[1, 2])
    assert set(offered(fit)) <= {one.tpu for one in found if one.slices == 1}
    for one in found:
        tpu, mesh = one.tpu, one.estimate.mesh
        parts = {part.key: part.bytes_per_chip for part in one.layout.parts}
        assert sum(parts.values()) <= tpu.hbm_bytes_per_chip
        assert one.layout.host_bytes * tpu.chips_per_host < MACHINES[tpu.machine_type].memory_bytes
        assert math.prod(mesh.values()) == devices(tpu) * one.slices
        tensor, context = mesh.get("tensor", 1), mesh.get("context", 1)
        assert vllm_accepts(model, tensor)
        if task == "serve":
            assert tensor == devices(tpu)
            assert parts["kv_cache"] >= model.cache_bytes(length, 2) / tpu.chips
        else:
            assert length % context == 0
            assert batch % (devices(tpu) * one.slices // tensor // context) == 0
            assert batch % one.layout.accumulation == 0
            assert one.slices == 1 or tpu.hosts > 1


def test_only_the_generations_that_a_region_sells_are_ranked():
    tokyo = kn.Prices(region="asia-northeast1-b")
    fit = kn.fit_model("llama-3-70b", batch=256, prices=tokyo)
    assert {tpu.generation for tpu in (*fit.slices, fit.best_value, fit.fastest)} == {"v6e"}
    present = (kn.Slice("v5p-128"), 1)
    found = choices(fit._workload, tokyo, [present])
    others = [(one.tpu, one.slices, one.caveats) for one in found if one.tpu.generation != "v6e"]
    assert others == [(*present, ())]


def test_where_no_tpu_is_sold_the_others_are_offered_and_say_so():
    fit = kn.fit_model("llama-3-8b", prices=kn.Prices(region="europe-west9"))
    assert f"Google lists no {fit.best_value.generation} in europe-west9." in repr(fit)


def test_an_estimate_names_the_region_whose_price_stands_in():
    assert "v3 is priced as in europe-west4" in repr(kn.estimate("1B", kn.Slice("v3", "4x4")))
