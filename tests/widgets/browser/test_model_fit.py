"""The model fitter in real JupyterLab, 900 px wide."""

import json

import pytest
from playwright.sync_api import expect

pytestmark = pytest.mark.browser

GPT_2 = {"model_type": "gpt2", "n_embd": 768, "n_head": 12, "n_layer": 12, "vocab_size": 50257}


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
    fitter.get_by_role("button", name="Use v6e 2x4").press("Enter")
    expect(fitter.get_by_role("button", name="✓ v6e 2x4")).to_be_focused()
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
    expect(fitter.get_by_role("button", name="✓ v6e 2x2")).to_be_visible()
    assert fitter.evaluate("output => output.scrollWidth <= output.clientWidth")

    lab.run(1)
    expect(lab.output(1)).to_contain_text("Slice('v6e', '2x2')")
    assert lab.console_errors == []
