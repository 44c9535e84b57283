"""The dashboard in real JupyterLab, on hand-built states."""

import re
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.support.waiting import eventually
from tests.views.states import MARKUP

pytestmark = pytest.mark.browser

ENV = {"PYTHONPATH": Path(__file__).parents[3]}
SETUP = """
import pathlib, time
import kuberay_widgets as kw
from tests.views.states import FedCluster, running, stuck, write_recording
import kuberay_nb as kn
cluster = FedCluster(stuck())
"""
SHOW = "dashboard = kw.Dashboard(cluster); display(dashboard)"


def test_dashboard_upgrades_stays_live_under_a_busy_cell_and_pauses(lab, tmp_path):
    done = tmp_path / "done"
    busy = (
        "cluster.push(running(ticks=70, start=time.time() - 350))\n"
        f"while not pathlib.Path({str(done)!r}).exists(): time.sleep(0.1)"
    )
    count = "print('subscribers', len(cluster.subscribers))"
    lab.open([SETUP, SHOW, "cluster.push(running(ticks=2))", busy, count], env=ENV)
    lab.run(0, 1)
    dashboard = lab.output(1)
    expect(dashboard.locator("[data-status=Pending]")).to_have_count(4)
    expect(dashboard.locator("[data-chip][data-busy=unknown]")).to_have_count(16)

    lab.run(2)
    expect(dashboard.locator(".js-plotly-plot")).to_have_count(1)
    lab.start(3)
    expect(dashboard.locator("[data-chip][data-busy=true]")).to_have_count(16)
    expect(dashboard.locator(".js-plotly-plot")).to_contain_text("200 GiB")
    expect(dashboard.locator(".xtick").first).to_contain_text(re.compile(r"\d\d:\d\d"))
    done.touch()
    lab.wait(3)
    expect(dashboard.get_by_role("alert")).to_have_count(0)
    lab.screenshot("dashboard", of=dashboard)

    def paused():
        lab.run(4)
        return "subscribers 0" in lab.output(4).inner_text()

    assert not paused()
    lab.clear(1)
    eventually(paused)
    assert lab.console_errors == []
    assert lab.outside_requests == []


def test_dashboard_is_whole_on_a_server_without_anywidget(lab_without_anywidget, tmp_path):
    lab = lab_without_anywidget
    path = f"pathlib.Path({str(tmp_path / 'run.db')!r})"
    replay = f"kw.Dashboard(kn.replay(write_recording({path})))"
    large = "cluster.push(running(slices=30, start=time.time() - 300))"
    lab.open([SETUP, SHOW, "cluster.push(running())", large, replay], env=ENV)
    with lab.page.expect_console_message(lambda message: "anywidget" in message.text):
        lab.run(0, 1)
    lab.run(2)
    dashboard = lab.output(1)
    expect(dashboard.locator("[data-chip][data-busy=true]")).to_have_count(16)
    expect(dashboard.locator("[data-series=store_used_bytes] path")).to_have_count(5)
    expect(lab.page.locator(".jupyter-widgets-error-widget, .js-plotly-plot")).to_have_count(0)

    dashboard.locator("[data-host='2'][data-chip='1']").click()
    expect(dashboard).to_contain_text("TensorCore use of chip 1")
    expect(dashboard.get_by_role("log")).to_contain_text(MARKUP)
    expect(dashboard.locator("em")).to_have_count(0)
    lab.screenshot("dashboard-chip", of=dashboard.locator(".krn-inspector"))
    dashboard.get_by_role("button", name="Inspect next Pod").press("Space")
    expect(dashboard.get_by_role("log")).to_contain_text("Log of demo-head")
    dashboard.get_by_role("button", name="Close", exact=True).click()

    lab.run(3)
    expect(dashboard.locator("tr[data-slice]")).to_have_count(8)
    expect(dashboard).to_contain_text("A line for several Pods")
    lab.screenshot("dashboard-large", of=dashboard)
    dashboard.locator("[data-filter='tpu/3']").first.click()
    expect(dashboard.get_by_label("Filter")).to_have_value("tpu/3")
    expect(dashboard.locator("[data-pod]")).to_have_count(4)
    dashboard.get_by_role("button", name="Resize from this run").click()
    expect(dashboard.get_by_label("Data size")).to_be_visible()
    expect(dashboard.get_by_role("alert")).to_have_count(0)
    lab.screenshot("dashboard-resize", of=dashboard.locator(".krn-drawer:visible"))

    lab.clear(1)
    lab.run(4)
    lab.output(4).locator(".slider-container").click()
    expect(lab.output(4)).to_contain_text("Nothing was recorded from")
    lab.set_theme("dark")
    lab.screenshot("dashboard-replay", of=lab.output(4))


def test_dashboard_pauses_when_its_tab_is_closed(lab, tmp_path):
    answered, paused = tmp_path / "answered", tmp_path / "paused"
    hurry = f"""
import threading
from kuberay_widgets import _browser
def report():
    beacons = set()
    while cluster.subscribers:
        beacons.update(dashboard._updates._presence.children)
        if len(beacons) > 2:
            _browser.ANSWER_TIMEOUT = 1
            pathlib.Path({str(answered)!r}).touch()
        time.sleep(0.05)
    pathlib.Path({str(paused)!r}).touch()
_browser.ASK_SECONDS = 0
threading.Thread(target=report, daemon=True).start()
"""
    lab.open([SETUP, SHOW, hurry], env=ENV)
    lab.run(0, 1, 2)
    # A new question is put only once the last has been answered.
    eventually(answered.exists)
    lab.page.close()
    eventually(paused.exists)
