"""The model fitter in real JupyterLab."""

import json
import re

import pytest
from playwright.sync_api import expect

pytestmark = pytest.mark.browser

GPT_2 = {"model_type": "gpt2", "n_embd": 768, "n_head": 12, "n_layer": 12, "vocab_size": 50257}


def pick_slices(fitter, name):
    """Choose from the list, which needs no anywidget."""
    menu = fitter.get_by_label("Slices", exact=True)
    option = menu.locator("option", has_text=re.compile(rf"^{name}\s·".replace(" ", r"\s")))
    menu.select_option(option.get_attribute("value"))
    expect(fitter.locator("[data-chosen]")).to_have_attribute("data-chosen", name)


def test_a_click_on_the_chart_chooses_the_slice_and_the_count(lab):
    lab.page.set_viewport_size({"width": 1366, "height": 1300})
    first = """import kuberay_nb as kn, kuberay_widgets as kw, types
nodes = {kn.Slice("v6e 8x8"): 2, kn.Slice("v5p 4x4x4"): 1}
k8s = types.SimpleNamespace(slices_with_nodes=lambda: nodes, storage_classes=tuple)
fitter = kw.ModelFitter("mixtral-8x7b", batch=512, tokens="100B", k8s=k8s); fitter"""
    lab.open([first, "fitter.value, fitter.slices"])
    lab.run(0)
    fitter = lab.output(0)
    expect(fitter.locator("[data-pointer]")).to_be_attached()
    expect(fitter.get_by_text("has nodes", exact=True)).to_be_visible()
    lab.screenshot("trade-offs-1366-light", of=fitter)

    box = fitter.locator("[data-choice='2 × v6e 8x8']").bounding_box()
    lab.page.mouse.click(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
    expect(fitter.locator("[data-chosen]")).to_have_attribute("data-chosen", "2 × v6e 8x8")
    expect(fitter.locator(".krn-trade-chart .krn-tip")).to_contain_text("has nodes")
    lab.set_theme("dark")
    lab.screenshot("trade-offs-1366-dark", of=fitter)
    lab.run(1)
    expect(lab.output(1)).to_contain_text("(Slice('v6e', '8x8'), 2)")

    lab.page.set_viewport_size({"width": 900, "height": 1300})
    pick_slices(fitter, "v5p 4x4x4")
    expect(fitter.locator("canvas")).to_be_visible()
    lab.screenshot("trade-offs-900-dark", of=fitter)
    fitter.get_by_role("slider").press("ArrowLeft")
    expect(fitter.get_by_label("Batch", exact=True)).to_have_value("256")
    lab.set_theme("light")
    pick_slices(fitter, "v5p 8x8x16")
    lab.screenshot("trade-offs-900-light", of=fitter)
    assert lab.console_errors == []


def test_from_a_model_to_a_slice_by_mouse_and_keyboard(lab, tmp_path):
    lab.page.set_viewport_size({"width": 900, "height": 1300})
    lab.open(["import kuberay_widgets as kw\nfitter = kw.ModelFitter(); fitter", "fitter.value"])
    lab.run(0)
    fitter = lab.output(0)
    expect(fitter.locator("[data-part=optimizer]")).to_be_visible()
    lab.screenshot("model-fit-light", of=fitter)

    fitter.get_by_label("Task").select_option(label="Serving")
    expect(fitter.locator("[data-part=kv_cache]")).to_be_visible()
    expect(fitter.get_by_label("Optimizer", exact=True)).to_be_hidden()
    pick_slices(fitter, "v6e 2x4")
    expect(fitter.get_by_text("Arithmetic", exact=True)).to_be_hidden()
    fitter.get_by_label("Show the arithmetic").check()
    expect(fitter.get_by_text("Arithmetic", exact=True)).to_be_visible()
    lab.set_theme("dark")
    lab.screenshot("model-fit-dark", of=fitter)

    config = tmp_path / "config.json"
    config.write_text(json.dumps(GPT_2), encoding="utf-16")
    with lab.page.expect_file_chooser() as chooser:
        fitter.get_by_role("button", name="Upload config.json").click()
    chooser.value.set_files(config)
    expect(fitter.locator("[data-parameters]")).to_have_text("124M parameters")

    count = fitter.get_by_label("parameter count")
    count.fill("1,5B")
    count.press("Enter")
    expect(fitter.get_by_role("alert")).to_contain_text("ambiguous")
    count.fill("13B")
    count.press("Enter")
    expect(fitter.get_by_role("alert")).to_have_count(0)
    pick_slices(fitter, "v6e 2x2")
    assert fitter.evaluate("output => output.scrollWidth <= output.clientWidth")

    lab.run(1)
    expect(lab.output(1)).to_contain_text("Slice('v6e', '2x2')")
    assert lab.console_errors == []
