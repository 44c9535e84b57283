import json

import kuberay_nb as kn
import kuberay_widgets as kw
from tests.support.waiting import eventually
from tests.views.page import having, text
from tests.widgets.looking import fake_nodes, field, live_widgets, send_file, shown

GPT_2 = {"model_type": "gpt2", "n_embd": 768, "n_head": 12, "n_layer": 12, "vocab_size": 50257}


def upload(fitter, name, config):
    send_file(field(fitter, "Upload config.json"), name, json.dumps(config).encode())


def test_value_is_the_cheapest_until_a_choice_which_then_keeps_its_generation():
    fitter = kw.ModelFitter()
    assert fitter.value == kn.Slice("v6e", "4x4")
    field(fitter, "Model").value = "llama-3-8b"
    assert fitter.value == kn.fit_model("llama-3-8b").cheapest
    field(fitter, "Use v5p 2x2x1").click()
    assert fitter.value == kn.Slice("v5p", "2x2x1")
    field(fitter, "Model").value = "llama-3-70b"
    assert fitter.value == kn.Slice("v5p", "2x2x4")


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
    field(fitter, "Or a parameter count, or a path to config.json").value = "400B"
    assert seen == [kn.fit_model("400B").cheapest]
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
    assert fitter.value == kn.fit_model("llama-3-70b", task="serve", precision="int4").cheapest


def test_when_nothing_fits_there_is_no_value_and_no_offer():
    fitter = kw.ModelFitter()
    field(fitter, "Sequence length").value = 10**9
    assert fitter.value is None
    assert not having(shown(fitter), "data-offer")
    assert "does not fit" in shown(fitter)


def test_slices_with_nodes_are_offered_if_they_fit():
    large, small = kn.Slice("v6e", "8x16"), kn.Slice("v6e", "2x2")
    fitter = kw.ModelFitter(k8s=fake_nodes(slices_with_nodes=lambda: {large: 1, small: 1}))
    eventually(lambda: "has nodes" in shown(fitter))
    offers = having(shown(fitter), "data-offer")
    assert [row.get("data-offer") for row in offers if "has nodes" in text(row)] == ["v6e 8x16"]


def test_a_refused_node_list_shows_and_the_rest_works():
    def refuse():
        raise kn.Forbidden("You may not list nodes.")

    fitter = kw.ModelFitter(k8s=fake_nodes(slices_with_nodes=refuse))
    eventually(lambda: "may not list nodes" in shown(fitter))
    assert fitter.value == fitter.fit.cheapest


def test_an_export_shows_the_table_and_the_bar():
    static = kw.ModelFitter()._repr_mimebundle_()["text/html"]
    assert all(piece in static for piece in ("<svg", "v5p 2x2x4", "$67.20", "An estimate"))


def test_closing_frees_every_part():
    before = set(live_widgets())
    fitter = kw.ModelFitter()
    field(fitter, "Sequence length").value = 10**9
    fitter.close()
    assert set(live_widgets()) <= before
