import threading

import ipywidgets
import pytest

import kuberay_nb as kn
import kuberay_widgets as kw
from kuberay_nb._hardware.tpus import GENERATIONS
from tests.support.waiting import eventually
from tests.widgets.looking import fake_nodes, field, shown


def values_of(widget):
    seen = []
    widget.observe(lambda change: seen.append(change["new"]), "value")
    return seen


def marked(designer):
    return [tpu for label, tpu in field(designer, "Shape").options if "has nodes" in label]


def test_picking_a_generation_keeps_the_size_and_changes_the_value_once():
    designer = kw.SliceDesigner()
    assert designer.value == kn.Slice("v6e", "4x4")
    seen = values_of(designer)
    field(designer, "Generation").value = "v5p"
    assert seen == [kn.Slice("v5p", "2x2x4")]
    assert "ct5p-hightpu-4t" in shown(designer)


@pytest.mark.parametrize("generation", GENERATIONS)
def test_every_generation_can_be_picked_and_its_largest_shape(generation):
    designer = kw.SliceDesigner()
    field(designer, "Generation").value = generation
    shape = field(designer, "Shape")
    shape.index = len(shape.options) - 1
    assert (designer.value.generation, designer.value) == (generation, shape.options[-1][1])
    assert field(designer, "Grow y").disabled
    assert 'role="alert"' not in shown(designer)


def test_buttons_say_where_they_lead_and_ignore_late_clicks():
    designer = kw.SliceDesigner("v6e 4x8")
    grow = field(designer, "Grow y")
    assert grow.tooltip == "Grow to 8x16"
    for button in (grow, grow, field(designer, "Grow z")):
        button.click()
    assert designer.value == kn.Slice("v6e", "8x16")
    assert 'role="alert"' not in shown(designer)


def test_both_machine_types_of_2x4_are_listed():
    options = field(kw.SliceDesigner(), "Shape").options
    assert [tpu.hosts for _, tpu in options if tpu.topology == "2x4"] == [1, 2]


@pytest.mark.parametrize(
    "tpu", [kn.Slice("v5e", "2x4", machine_type="ct5lp-hightpu-4t"), kn.Slice("v5p", "4x4x32")]
)
def test_setting_the_value_moves_the_form(tpu):
    designer = kw.SliceDesigner()
    seen = values_of(designer)
    designer.value, designer.slices = tpu, 3
    form = [field(designer, name).value for name in ("Generation", "Shape", "Slices")]
    assert form == [tpu.generation, tpu, 3]
    assert seen == [tpu]


@pytest.mark.parametrize(
    ("name", "bad", "words"),
    [("value", 16, "not a slice"), ("slices", 0, "from 1"), ("slices", 1.5, "whole number")],
)
def test_a_bad_setting_is_refused_and_changes_nothing(name, bad, words):
    designer = kw.SliceDesigner("v5litepod-16", slices=2)
    with pytest.raises(kn.InvalidSpec, match=words):
        setattr(designer, name, bad)
    assert (designer.value, designer.slices) == (kn.Slice("v5e", "4x4"), 2)


@pytest.mark.parametrize("name", ["slices", "k8s", "prices"])
def test_a_bad_argument_is_named(name):
    with pytest.raises(kn.InvalidSpec, match=name):
        kw.SliceDesigner(**{name: "two"})


def test_an_error_in_the_users_observer_shows_in_the_widget():
    designer = kw.SliceDesigner()
    designer.observe(lambda change: 1 / 0, "value")
    field(designer, "Generation").value = "v4"
    assert "ZeroDivisionError" in shown(designer)


@pytest.mark.sandbox
def test_shapes_that_the_cluster_has_nodes_for_are_marked(k8s):
    designer = kw.SliceDesigner(k8s=k8s)
    eventually(lambda: "has nodes for 2 slices of v6e 4x4" in shown(designer))
    assert marked(designer) == [kn.Slice("v6e", "4x4")]
    designer.slices = 3
    assert "only 2 of 3" in shown(designer)
    field(designer, "Grow y").click()
    assert "no nodes for v6e 4x8" in shown(designer)
    field(designer, "✓ v5p 2x2x2").click()
    assert designer.value == kn.Slice("v5p", "2x2x2")


def test_a_slow_refusal_holds_nothing_up_and_shows_its_reason():
    answer = threading.Event()

    def refuse():
        answer.wait()
        raise kn.Forbidden("You may not list <nodes>.")

    k8s = fake_nodes(slices_with_nodes=refuse)
    designer = kw.SliceDesigner(k8s=k8s)
    assert "Looking at its nodes" in shown(designer)
    answer.set()
    eventually(lambda: "You may not list &lt;nodes&gt;." in shown(designer))
    assert "has no nodes" not in shown(designer)

    k8s.slices_with_nodes = lambda: {kn.Slice("v6e", "2x2"): 1}
    field(designer, "Look again").click()
    eventually(lambda: "has no nodes for v6e 4x4" in shown(designer))
    assert marked(designer) == [kn.Slice("v6e", "2x2")]
    assert designer.value == kn.Slice("v6e", "4x4")


def test_an_export_has_the_picture_and_the_figures():
    designer = kw.SliceDesigner("v5p 4x4x4", slices=2)
    bundle = designer._repr_mimebundle_()
    assert bundle["text/plain"] == "SliceDesigner(Slice('v5p', '4x4x4'), slices=2)"
    assert bundle["text/html"].count("a solid of 64 chips") == 2
    assert "ct5p-hightpu-4t" in bundle["text/html"]
    assert bundle["application/vnd.jupyter.widget-view+json"]["model_id"] == designer.model_id


def test_closing_closes_every_part(monkeypatch):
    made = []
    monkeypatch.setattr(ipywidgets.Widget, "_widget_construction_callback", made.append)
    designer = kw.SliceDesigner("v5p 4x4x4")
    designer._picture._view_count = 1
    designer._picture._probe._handle_custom_msg("loaded", [])
    designer.close()
    assert "_SliceCanvas" in [type(widget).__name__ for widget in made]
    assert [widget for widget in made if widget.comm is not None] == []
