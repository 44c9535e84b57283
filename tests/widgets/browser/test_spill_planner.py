"""The spill planner in real JupyterLab."""

import pytest
from playwright.sync_api import expect

pytestmark = pytest.mark.browser


def test_a_volume_is_planned_by_mouse_and_keyboard(lab):
    lab.page.set_viewport_size({"width": 900, "height": 2000})
    lab.open(
        [
            "import kuberay_nb as kn, kuberay_widgets as kw\n"
            "kw.SpillPlanner('1.5Gi', pattern='hold', pods=4, object_store='100Mi')",
            "planner = kw.SpillPlanner(memory='200Gi', accelerator=kn.GPU('nvidia-l4', 8))\n"
            "planner",
            "print(planner.plan.skew, planner.plan.on_head, planner.value.kind)",
        ]
    )
    lab.run(0, 1)
    small, planner = lab.output(0), lab.output(1)
    chosen = planner.locator("[data-chosen=true]")

    planner.get_by_label("Skew").fill("10")
    planner.get_by_label("Skew").press("Enter")
    expect(planner).to_contain_text("10% of 2 TiB, all on one Pod")
    planner.get_by_label("Storage class").select_option(label="premium-rwo · pd-ssd")
    expect(chosen).to_contain_text("pd-ssd")
    lab.screenshot("spill-planner-light", of=planner)
    lab.screenshot("spill-planner-small", of=small)

    claim = planner.locator("[data-kind=claim]")
    claim.evaluate("card => card.scrollIntoView({block: 'center'})")
    box = claim.bounding_box()
    lab.page.mouse.click(box["x"] + box["width"] / 2, box["y"] + box["height"] - 10)
    expect(planner.get_by_label("Claim", exact=True)).to_be_visible()
    # JupyterLab takes the arrow keys for moving between cells.
    planner.get_by_role("radio", name="existing claim").press("Shift+Tab")
    lab.page.keyboard.press("Space")
    expect(chosen).to_have_attribute("data-kind", "emptyDir")
    expect(planner.get_by_role("radio", name="boot disk")).to_be_focused()

    planner.get_by_label("Pattern").select_option("driver")
    expect(planner).to_contain_text("The head gets this volume")
    assert planner.locator(".krn-card").evaluate("card => card.scrollWidth <= card.clientWidth")
    lab.set_theme("dark")
    lab.screenshot("spill-planner-dark", of=planner)
    lab.run(2)
    expect(lab.output(2)).to_contain_text("0.0 True emptyDir")
    assert lab.console_errors == []
