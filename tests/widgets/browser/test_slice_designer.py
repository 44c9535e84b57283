"""The slice designer in real JupyterLab, 900 px wide."""

import re

import pytest
from playwright.sync_api import expect

from tests.support.waiting import eventually

pytestmark = pytest.mark.browser

CELLS = [
    "import kuberay_widgets as kw; designer = kw.SliceDesigner(); designer",
    "print(designer.value, designer.slices)",
    "designer.value = 'v5p 16x16x24'",
]


def show_designer(lab):
    lab.page.set_viewport_size({"width": 900, "height": 1300})
    lab.open(CELLS)
    lab.run(0)
    return lab.output(0)


def expect_slice(designer, name):
    expect(designer.locator("[data-slice]")).to_have_attribute("data-slice", name)


def button(designer, name):
    return designer.get_by_role("button", name=name)


def test_design_by_mouse_and_keyboard_in_both_themes(lab):
    page, designer = lab.page, show_designer(lab)
    button(designer, "Grow y").click()
    expect(designer.locator("[data-chip]")).to_have_count(32)
    button(designer, "Shrink y").press("Space")
    expect_slice(designer, "v6e 4x4")
    # JupyterLab takes the arrow keys from a list until it is open.
    designer.get_by_label("Generation").press("Space")
    page.keyboard.press("ArrowUp")
    page.keyboard.press("Enter")
    expect_slice(designer, "v5p 2x2x4")
    button(designer, "Grow x").press("Enter")
    expect_slice(designer, "v5p 4x4x4")

    stage = designer.get_by_role("application")
    expect(stage).to_have_attribute("data-view", "32 20")
    button(designer, "Turn right").click()
    expect(stage).to_have_attribute("data-view", "2 20")
    stage.press("ArrowLeft")
    stage.press("ArrowDown")
    expect(stage).to_have_attribute("data-view", "12 28")
    expect(stage).to_be_focused()

    def painting():
        return designer.locator("canvas").evaluate("canvas => canvas.toDataURL()")

    light = painting()
    lab.screenshot("slice-designer-light", of=designer)
    lab.set_theme("dark")
    eventually(lambda: painting() != light)
    lab.screenshot("slice-designer-dark", of=designer)
    lab.set_theme("light")
    eventually(lambda: painting() == light)

    lab.run(2)
    expect(stage).to_have_attribute("aria-label", re.compile("6,144 chips"))
    expect(button(designer, "Grow z")).to_be_disabled()
    box = stage.bounding_box()
    x, y = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
    page.mouse.move(x, y)
    page.mouse.down()
    page.mouse.move(x + 24, y - 20, steps=4)
    page.mouse.up()
    expect(stage).to_have_attribute("data-view", "0 18")

    # Seen square on, the face at y = 0 is in front, and x = 8 is just right of the middle.
    def named_chip():
        for down in range(4):
            page.mouse.move(x + 5, y + 3 * down)
            if match := re.search(r"Chip \(8, 0, (\d+)\) on host (\d+)", designer.inner_text()):
                return [*map(int, match.groups())]
        return None

    z, host = eventually(named_chip)
    assert host == 4 + 64 * z
    lab.screenshot("slice-designer-hover", of=designer)

    designer.get_by_label("Slices").press("ArrowUp")
    expect(designer.locator("canvas")).to_have_count(2)
    lab.run(1)
    expect(lab.output(1)).to_contain_text("v5p 16x16x24 2")
    assert designer.locator(".krn-card").evaluate("card => card.scrollWidth <= card.clientWidth")
    expect(designer.get_by_role("alert")).to_have_count(0)
    assert lab.console_errors == []
    assert lab.outside_requests == []


def test_it_turns_and_names_chips_on_a_server_without_anywidget(lab_without_anywidget):
    lab = lab_without_anywidget
    designer = show_designer(lab)
    expect(designer.locator("[data-chip]")).to_have_count(16)
    assert lab.console_errors == []
    with lab.page.expect_console_message(lambda message: "anywidget" in message.text):
        lab.run(2)

    def chip(name):
        return designer.locator("title", has_text=f"Chip {name}")

    expect(chip("(15, 9, 3) on host 231")).to_have_count(1)
    for _ in range(2):
        button(designer, "Turn right").click()
    expect(chip("(0, 9, 3) on host 224")).to_have_count(1)
    expect(chip("(15, 9, 3)")).to_have_count(0)
    button(designer, "Shrink z").click()
    expect_slice(designer, "v5p 16x16x20")
    lab.screenshot("slice-designer-svg", of=designer)
    expect(lab.page.locator(".jupyter-widgets-error-widget, .krn-canvas")).to_have_count(0)
    expect(lab.page.get_by_text("javascript error")).to_have_count(0)
    expect(designer.get_by_role("alert")).to_have_count(0)
