"""Who spilled, and the store to avoid it, in JupyterLab."""

from playwright.sync_api import expect

from tests.widgets.browser.test_widgets import ENV, SETUP, SHOW, pytestmark  # noqa: F401

FEED = "from tests.views.spilling import spilling\ncluster.controls.spilling = spilling\n"


def test_the_drawer_shows_jobs_and_then_stores(lab):
    lab.open([SETUP, SHOW, FEED + "cluster.push(running())"], env=ENV)
    lab.run(0, 1)
    lab.run(2)
    dashboard = lab.output(1)
    drawer = dashboard.locator(".krn-drawer:visible")
    for theme in ("light", "dark"):
        lab.set_theme(theme)
        dashboard.get_by_role("button", name="Who spilled").click()
        expect(drawer.locator("[data-operator=RandomShuffle]")).to_contain_text("60")
        expect(drawer.locator("em")).to_have_count(0)
        lab.screenshot(f"who-spilled-{theme}", of=drawer)
        dashboard.get_by_role("button", name="Resize from this run").click()
        expect(drawer.locator("[data-store-bytes]")).to_contain_text("130")
        lab.screenshot(f"resize-store-{theme}", of=drawer)
