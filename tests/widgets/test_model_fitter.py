import json

import pytest

import kuberay_nb as kn
import kuberay_widgets as kw
from tests.support.waiting import eventually
from tests.views.page import having, text
from tests.widgets.looking import fake_nodes, field, live_widgets, send_file, shown

GPT_2 = {"model_type": "gpt2", "n_embd": 768, "n_head": 12, "n_layer": 12, "vocab_size": 50257}


def upload(fitter, name, config):
    send_file(field(fitter, "Upload config.json"), name, json.dumps(config).encode())


def choose(fitter, name):
    field(fitter, "Slices").value = name


def points(fitter):
    """Each point's place on the chart by its name, in percent from the left and the top."""
    return {
        dot.get("data-choice"): (float(holder.get("x")[:-1]), float(holder.get("y")[:-1]))
        for holder in having(shown(fitter), "x")
        for dot in holder.findall("circle[@data-choice]")
    }


def test_value_is_the_best_value_until_a_choice_which_then_keeps_its_generation():
    fitter = kw.ModelFitter("llama-3-8b")
    assert (fitter.value, fitter.slices) == (kn.fit_model("llama-3-8b").best_value, 1)
    choose(fitter, "v5p 2x2x1")
    assert fitter.value == kn.Slice("v5p", "2x2x1")
    field(fitter, "Model").value = "llama-3-405b"
    assert fitter.value.generation == "v5p"
    assert fitter.fit.fits(fitter.value)


def test_an_observer_sees_the_slice_and_its_count_together():
    fitter, seen = kw.ModelFitter("llama-3-8b", batch=64), set()
    fitter.observe(lambda _: seen.add((fitter.value, fitter.slices)), ["value", "slices"])
    choose(fitter, "2 × v5p 2x2x2")
    assert seen == {(kn.Slice("v5p", "2x2x2"), 2)}


def test_slower_points_lie_to_the_right_and_dearer_ones_higher():
    fitter = kw.ModelFitter("llama-3-8b", batch=64)
    places = points(fitter)
    assert set(places) == {name for _, name in field(fitter, "Slices").options}
    assert all(0 < at < 100 for place in places.values() for at in place)
    estimates = {
        name: kn.estimate("llama-3-8b", kn.Slice(name), batch=64)
        for name in ("v6e 4x4", "v6e 8x8", "v5p 2x2x2", "v5e 16x16")
    }
    by_time = sorted(estimates, key=lambda name: estimates[name].step_seconds)
    by_cost = sorted(estimates, key=lambda name: estimates[name].price_per_million_tokens)
    assert sorted(estimates, key=lambda name: places[name][0]) == by_time
    assert sorted(estimates, key=lambda name: -places[name][1]) == by_cost


def test_tokens_give_days_and_dollars_with_their_ranges():
    fitter = kw.ModelFitter("llama-3-8b", batch=64, tokens=1e9)
    choose(fitter, "v6e 4x4")
    field(fitter, "Tokens in all").value = "1.5T"
    e = kn.estimate("llama-3-8b", fitter.value, batch=64)
    steps = 1.5e12 / (64 * 4096)
    low, days, high = (steps * s / 86400 for s in (e.low_seconds, e.step_seconds, e.high_seconds))
    assert f"{low:,.1f} days to {high:,.1f} days" in shown(fitter)
    assert f"<b>{days:,.1f} days</b>" in shown(fitter)
    assert f"<b>${e.price_per_million_tokens * 1.5e6:,.0f}</b>" in shown(fitter)
    assert "well-tuned" in shown(fitter)
    assert "not validated" not in shown(fitter)
    field(fitter, "Task").value = "serve"
    assert "not validated" in shown(fitter)


@pytest.mark.parametrize("tokens", ["1,5T", "", "lots", -1, True, float("nan"), 12, "1e99"])
def test_a_wrong_count_of_tokens_is_refused(tokens):
    with pytest.raises(kn.InvalidSpec, match="count of tokens"):
        kw.ModelFitter(tokens=tokens)


def test_the_slider_and_the_batch_follow_each_other():
    fitter = kw.ModelFitter("llama-3-8b")
    slider, batch = field(fitter, "Halve or double the batch"), field(fitter, "Batch")
    before = points(fitter)
    slider.value += 1
    assert batch.value == 64
    assert points(fitter) != before
    batch.value = 250
    assert (slider.value, batch.value) == (8, 250)


def test_slices_with_no_price_are_listed_but_not_plotted():
    fitter = kw.ModelFitter("llama-3-8b", prices=kn.Prices(provisioning="flex-start"))
    choose(fitter, "v4 2x2x4")
    assert "v4 2x2x4" not in points(fitter)
    assert "not priced" in shown(fitter)


def test_the_bar_is_to_scale_and_each_part_is_named():
    fitter = kw.ModelFitter()
    parts = fitter.fit.hbm_per_chip(fitter.value)
    drawn = {g.get("data-part"): g for g in having(shown(fitter), "data-part")}
    assert [*drawn] == [*parts]
    for key, group in drawn.items():
        share = parts[key] / fitter.value.hbm_bytes_per_chip
        assert abs(float(group.find("rect").get("width")) / 758 - share) < 0.001
    assert "Weights" in drawn["weights"].find("text").text


def test_a_typed_count_changes_the_value_once():
    fitter, seen = kw.ModelFitter(), []
    fitter.observe(lambda change: seen.append(change.new), "value")
    field(fitter, "Or a parameter count or config.json").value = "400B"
    assert seen == [kn.fit_model("400B").best_value]
    assert field(fitter, "Model").value == "400B model"


def test_an_upload_replaces_one_of_the_same_name_and_its_name_stays_text():
    fitter = kw.ModelFitter()
    upload(fitter, "<i>.json", GPT_2)
    upload(fitter, "<i>.json", GPT_2 | {"n_layer": 6})
    assert fitter.fit.parameters == kn.fit_model(GPT_2 | {"n_layer": 6}).parameters
    assert "<i>.json" in text(fitter._static())


def test_a_wrong_input_says_why_and_keeps_the_value():
    fitter = kw.ModelFitter()
    before = fitter.value
    field(fitter, "Precision").value = "int4"
    assert "cannot be kept in int4" in shown(fitter)
    assert fitter.value == before
    field(fitter, "Task").value = "serve"
    assert not having(shown(fitter), "role", "alert")
    assert fitter.value == kn.fit_model("llama-3-70b", task="serve", precision="int4").best_value


def test_when_nothing_fits_there_is_no_value_and_no_offer():
    fitter = kw.ModelFitter()
    field(fitter, "Sequence length").value = 10**9
    assert fitter.value is None
    assert not having(shown(fitter), "data-choice")
    assert "does not fit" in shown(fitter)


def test_slices_with_nodes_are_offered_if_they_fit():
    large, small = kn.Slice("v6e", "8x16"), kn.Slice("v6e", "2x2")
    fitter = kw.ModelFitter(k8s=fake_nodes(slices_with_nodes=lambda: {large: 1, small: 1}))
    eventually(lambda: "has nodes" in shown(fitter))
    dots = having(shown(fitter), "data-choice")
    assert [dot.get("data-choice") for dot in dots if "has nodes" in text(dot)] == ["v6e 8x16"]


def test_a_refused_node_list_shows_and_the_rest_works():
    def refuse():
        raise kn.Forbidden("You may not list nodes.")

    fitter = kw.ModelFitter(k8s=fake_nodes(slices_with_nodes=refuse))
    eventually(lambda: "may not list nodes" in shown(fitter))
    assert fitter.value == fitter.fit.best_value


def test_an_export_shows_the_chart_the_mesh_and_the_bar():
    fitter = kw.ModelFitter()
    static = fitter._repr_mimebundle_()["text/html"]
    pieces = ("data-choice", "data-axis", "data-part", f'data-chosen="{fitter.value}"')
    assert all(piece in static for piece in pieces)


def test_closing_frees_every_part():
    before = set(live_widgets())
    fitter = kw.ModelFitter()
    field(fitter, "Sequence length").value = 10**9
    fitter.close()
    assert set(live_widgets()) <= before


def test_several_slices_are_the_value_only_once_they_are_chosen():
    fitter = kw.ModelFitter("30T", batch=4096)
    assert (fitter.value, fitter.slices) == (None, 1)
    assert "several together do" in shown(fitter)
    assert "8 × tpu7x 8x8x8" in points(fitter)
    choose(fitter, "8 × tpu7x 8x8x8")
    assert (fitter.value, fitter.slices) == (kn.Slice("tpu7x", "8x8x8"), 8)
    field(fitter, "Model").value = "llama-3-8b"
    field(fitter, "Batch").value = 8
    assert fitter.slices == 1


@pytest.mark.parametrize(("tokens", "typed"), [(100e9, "100B"), (1_234_567_890, "1,234,567,890")])
def test_a_number_of_tokens_shows_as_one_would_type_it(tokens, typed):
    fitter = kw.ModelFitter(tokens=tokens)
    assert field(fitter, "Tokens in all").value == typed
    fitter.close()
