"""The dashboard in real JupyterLab, on hand-built states."""

import re
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.support.waiting import eventually
from tests.views.states import MARKUP, OUTAGE

pytestmark = pytest.mark.browser

ENV = {"PYTHONPATH": Path(__file__).parents[3]}
SETUP = """
import pathlib, time
from dataclasses import replace
import kuberay_nb as kn, kuberay_widgets as kw
from tests.views.states import *
from tests.views.spilling import spilling
cluster = FedCluster(stuck())
cluster.controls = job = OneJob(400)
job.spilling = spilling
def now(*args, **options):
    return working(*args, start=time.time() - 300, **options)
"""
SHOW = "dashboard = kw.Dashboard(cluster); display(dashboard)"
# The real poller, on a head that has spilled 80 MiB of which its metrics know nothing yet.
SCRAPED = r"""
from tests.monitor.scripted import HEAD, scripted
SIZE, script = 80 * 2**20, scripted(pathlib.Path(FOLDER), hosts=0)
ray = script.__enter__()
ray.nodes[HEAD]["raylet"]["storeStats"]["spilledBytesTotal"] = str(SIZE)
def scrape(size):
    live = b'ray_object_store_memory{Location="SPILLED"} %d\n' % size
    total = b'ray_spill_manager_objects_bytes{State="Spilled"} %d\n' % size
    ray.answers["/proxy/metrics"] = 200, live + total
    outcomes = ray.poller._scrapes.outcomes
    while size not in [each.value.spilled_total_bytes for each in outcomes().values()]:
        ray.poll()
    cluster.push(ray.poll())
scrape(0)
"""
TABS = ("Usage", "Spilling", "Charts", "Events", "Jobs", "Logs", "Stacks")
TABS += ("Pod", "Its events", "Its charts", "Log", "Overview")
# The number of the log's line that is at the top of its box.
TOP_LINE = """box => {
  const { left, top } = box.getBoundingClientRect();
  const caret = document.caretRangeFromPoint(left + 20, top + 20);
  return caret.startContainer.data.slice(caret.startOffset).match(/\\d+/)[0];
}"""


def open_tab(dashboard, name):
    dashboard.get_by_role("tab", name=re.compile(rf"^{name}\b")).click()


def open_drawn_tab(dashboard, name, pod):
    """A hidden tab is behind the cluster until the kernel hears that it was opened."""
    open_tab(dashboard, name)
    if name in ("Usage", "Spilling", "Charts"):
        expect(dashboard.get_by_text(pod, exact=True).locator("visible=true").first).to_be_visible()


def test_every_tab_stays_live_and_charts_answer_the_pointer_under_a_busy_cell(lab, tmp_path):
    done = tmp_path / "done"
    busy = (
        "cluster.push(working(ticks=70, start=time.time() - 350))\n"
        f"while not pathlib.Path({str(done)!r}).exists():\n"
        "    time.sleep(0.5); job.lines = 777\n"
        "    cluster.push(replace(cluster.state, time=time.time(), jobs=(*cluster.state.jobs,)))"
    )
    count = "print('subscribers', len(cluster.subscribers))"
    trailing = SCRAPED.replace("FOLDER", repr(str(tmp_path)))
    cells = [SETUP, SHOW, "cluster.push(running(ticks=2))", busy, count, trailing, "scrape(SIZE)"]
    lab.open(cells, env=ENV)
    lab.run(0, 1)
    dashboard = lab.output(1)
    expect(dashboard.locator("[data-status=Pending]")).to_have_count(4)
    expect(dashboard.locator("[data-chip][data-busy=unknown]")).to_have_count(16)

    lab.run(2)
    lab.start(3)
    expect(dashboard.locator("[data-chip][data-busy=true]")).to_have_count(16)
    open_tab(dashboard, "Logs")
    expect(dashboard.get_by_text("step 776 loss")).to_be_visible()
    open_tab(dashboard, "Charts")
    charts = dashboard.locator(".krn-panel-series")
    expect(charts).to_contain_text("200 GiB")
    plot, readout = (
        charts.locator("[data-series=memory_used_bytes]"),
        charts.locator(".krn-readout"),
    )
    box = eventually(plot.bounding_box)

    def point(share):
        lab.page.mouse.move(box["x"] + share * box["width"], box["y"] + 20)

    def times():
        return charts.locator(".krn-x").first.locator("span").all_inner_texts()

    whole = times()
    point(0.25)
    expect(readout).to_contain_text(re.compile(r"\d:\d\d:\d\dhead-x7k2p: 88 GiB"))
    lab.screenshot("charts-readout", of=dashboard)
    lab.page.mouse.down()
    point(0.5)
    lab.page.mouse.up()
    zoomed, drawn = times(), charts.locator(".krn-series").get_attribute("data-end")
    assert not {zoomed[0], zoomed[-1]} & {whole[0], whole[-1]}
    expect(charts.locator(".krn-series")).not_to_have_attribute("data-end", drawn)
    assert times() == zoomed
    assert plot.locator("svg").evaluate("svg => svg.clientWidth") > 3.9 * box["width"]
    lab.screenshot("charts-zoomed", of=dashboard)
    lab.page.mouse.dblclick(box["x"] + 9, box["y"] + 9)
    assert times()[0] == whole[0]
    lanes = charts.get_by_role("img", name="Events and jobs")
    lanes.hover(position={"x": box["width"] * 0.7, "y": 9})
    expect(readout).to_contain_text("running: python train.py")
    done.touch()
    lab.wait(3)
    plot.drag_to(plot, source_position={"x": 20, "y": 20}, target_position={"x": 90, "y": 20})
    expect(charts.locator("[data-zoomed]")).to_have_count(1)
    dashboard.get_by_label("Range").first.select_option("Last hour")
    expect(charts.locator("[data-zoomed]")).to_have_count(0)
    expect(dashboard.get_by_role("alert")).to_have_count(0)

    # While Ray's metrics trail a spill, the volume is unknown. It is not empty.
    row, volume = (
        dashboard.locator("[data-spill-pod=demo-head-aaaaa]"),
        charts.locator("[data-series=volume_used_bytes]"),
    )
    lab.run(5)
    open_tab(dashboard, "Spilling")
    expect(row.locator("[data-spilled-bytes]")).to_have_text("80 MiB")
    open_tab(dashboard, "Charts")
    expect(charts.locator(".krn-legend")).to_contain_text("head-aaaaa")
    assert volume.inner_text() == "no readings"
    lab.run(6)
    expect(volume.locator("path")).to_have_attribute("d", re.compile(r"^M\d+,80\b"))
    open_tab(dashboard, "Spilling")
    expect(row.locator("td").nth(5)).to_contain_text("80 MiB")

    def paused():
        lab.run(4)
        return "subscribers 0" in lab.output(4).inner_text()

    assert not paused()
    lab.clear(1)
    eventually(paused)
    assert lab.console_errors == []
    assert lab.outside_requests == []


def test_it_fits_a_laptop_and_opens_what_is_clicked(lab_without_anywidget, tmp_path):
    lab = lab_without_anywidget
    states = {
        "long": "with_long_names(now())",
        "large": "now(slices=300)",
        "solid": "now('v5p-4x4x4')",
        "pair": "now('v5p-2x2x4', slices=2)",
        "outage": "cut_off(now())",
        "two": "replace(s := now(slices=2), outdated=tuple(pod.name for pod in s.pods[1:5]))",
    }
    pushes = [f"cluster.push({state})  # {name}" for name, state in states.items()]
    replay = f"kw.Dashboard(kn.replay(write_recording(pathlib.Path({str(tmp_path / 'run.db')!r}))))"
    lab.open([SETUP, SHOW, "cluster.push(now())", *pushes, replay], env=ENV)
    lab.resize()
    lab.run(0, 1)
    dashboard = lab.output(1)
    card = dashboard.locator(".krn-dashboard")

    def fits(name, proof):
        expect(card.locator(proof).first).to_be_visible()
        assert lab.out_of_view(card) == []
        lab.screenshot(f"dashboard-{name}")
        assert lab.clipped(card) == []

    fits("stuck", "[data-finding]")
    lab.run(2)
    for proof in ("[data-phase]", "[data-finding=volume-filling]", "[data-chip][data-busy=true]"):
        expect(card.locator(proof).first).to_be_visible()
    expect(card.locator("[data-pod]").last).to_contain_text(re.compile(r"Running.*%.*GiB.*200 GiB"))
    fits("working", "[data-total-spilled-bytes]")
    open_tab(card, "Charts")
    expect(card.locator(".krn-panel-series [data-series=store_used_bytes] path")).to_have_count(5)
    open_tab(card, "Overview")
    expect(lab.page.locator(".jupyter-widgets-error-widget")).to_have_count(0)

    card.locator("[data-host='2'][data-chip='1']").click()
    expect(card.get_by_text("TensorCore use of chip 1")).to_be_visible()
    fits("chip", ".krn-pod .krn-series")
    open_tab(card, "Log")
    expect(card.get_by_role("log")).to_contain_text(MARKUP)
    expect(card.locator("em")).to_have_count(0)
    card.get_by_role("button", name="Next Pod").press("Space")
    expect(card.get_by_role("log")).to_contain_text("Log of demo-tpu-worker-16e3e")
    open_tab(card, "Overview")
    card.locator("[data-pod]").first.click()
    expect(card.get_by_role("log")).to_contain_text("Log of demo-head")
    expect(card.get_by_role("tab", name="Pod: head")).to_be_visible()
    open_tab(card, "Jobs")
    card.locator("[data-job]").click()
    expect(card.get_by_text("step 399 loss")).to_be_visible()
    # The question opens at the top, which is out of view by now.
    stop = card.get_by_role("button", name="Stop…")
    stop.evaluate("button => button.scrollIntoView()")
    expect(card.locator("[data-phase]")).not_to_be_in_viewport()
    stop.click()
    expect(card.locator(".krn-studio-question")).to_be_in_viewport(ratio=0.99)
    card.get_by_role("button", name="Cancel").click()
    open_tab(card, "Stacks")
    expect(card.get_by_text("All 4 hosts are in train.py")).to_be_visible()

    for width, file_browser, theme in (
        (1366, True, "light"),
        (900, False, "dark"),
        (900, True, None),
    ):
        lab.resize(width, file_browser=file_browser)
        if theme:
            lab.set_theme(theme)
        for tab in TABS:
            open_drawn_tab(card, tab, "tpu-worker-16e3e")
            is_cut = lab.out_of_view(card)
            lab.screenshot(f"dashboard-{width}-{theme}-{tab}")
            assert lab.clipped(card) == [], tab
            assert not (is_cut and theme), tab
            if tab == "Jobs":  # no word is broken to make room
                assert card.locator("[data-job] .krn-badge").bounding_box()["height"] < 26

    lab.resize()
    open_tab(card, "Spilling")
    drawer = card.locator(".krn-drawer")
    card.get_by_role("button", name="Who spilled").click()
    expect(drawer.locator("[data-operator=RandomShuffle]")).to_contain_text("60")
    expect(drawer.locator("em")).to_have_count(0)
    card.get_by_role("button", name="Resize from this run").click()
    expect(drawer.locator("[data-store-bytes]")).to_contain_text("130")
    expect(drawer.get_by_label("Data size")).to_have_value("529Gi")
    drawer.evaluate("drawer => drawer.scrollIntoView()")
    expect(card.locator("[data-phase]")).not_to_be_in_viewport()
    drawer.get_by_role("button", name="Use these stores…").click()
    expect(card.get_by_role("alert")).to_be_in_viewport()
    card.get_by_role("button", name="Hide").click()
    open_tab(card, "Overview")

    lab.run("# long")
    expect(card).to_contain_text("llama-3")
    for width in (900, 1366):
        lab.resize(width, file_browser=width > 900)
        for tab in TABS:
            open_drawn_tab(card, tab, "embedding-s…-16e3e")
            lab.screenshot(f"dashboard-long-{width}-{tab}")
            assert lab.clipped(card) == [], tab
            assert width == 900 or lab.out_of_view(card) == [], tab

    lab.run("# large")
    fits("large", "tr[data-slice]")
    card.locator(".krn-panel-pods [data-filter='tpu/3']").click()
    expect(card.get_by_label("Filter")).to_have_value("tpu/3")
    expect(card.locator("[data-pod]")).to_have_count(4)
    card.get_by_role("button", name="Show all").click()
    lab.run("# solid")
    fits("solid", "[data-host='15']")
    lab.run("# pair")
    expect(card.locator("[data-pod]")).to_have_count(9)
    expect(card.locator("[data-chip]")).to_have_count(32)
    fits("pair", "[data-chip]")
    expect(card.locator(".krn-panel-tpu .krn-legend")).to_be_in_viewport(ratio=0.9)
    lab.resize(900, file_browser=False)
    fits("pair-900", "[data-chip]")
    lab.resize()
    lab.set_theme("light")
    lab.run("# outage")
    fits("outage", "[data-outage]")
    assert card.inner_text().count(OUTAGE) == 1
    expect(card.locator(".widget-tab").first).to_have_css("filter", "grayscale(1)")
    expect(card.locator("[data-phase]")).to_contain_text("No contact")
    lab.run("# two")
    expect(card.locator("[data-pod]")).to_have_count(9)
    expect(card.locator("[data-finding]")).to_be_visible()
    fits("two", "[data-outdated]")
    expect(card.get_by_role("alert")).to_have_count(0)
    expect(card.get_by_text("Not live.").first).to_be_hidden()

    lab.clear(1)
    lab.run("kn.replay")
    card = lab.output("kn.replay").locator(".krn-dashboard")
    fits("replay", "[data-pod]")
    card.locator(".slider-container").click()
    expect(card).to_contain_text("Nothing was recorded")


def test_a_log_stays_where_it_is_scrolled_and_a_dead_kernel_shows(lab_without_anywidget):
    lab = lab_without_anywidget
    nested = (
        "import ipywidgets; out = ipywidgets.Output(); display(out)\n"
        "with out: display(kw.SpillPlanner())"
    )
    replaced = "display(kw.SliceDesigner(), display_id=True).update(kw.SpillPlanner())"
    cells = [SETUP + "cluster.push(now())", SHOW, "job.lines += 300", replaced, nested]
    lab.open(cells, env=ENV)
    lab.resize(height=2000)
    lab.run(0, 1, 3, 4)
    card, planner = lab.output(1), lab.output(3)
    expect(lab.output(4).get_by_label("Data size")).to_be_visible()
    lab.clear(4)
    expect(planner.get_by_label("Data size")).to_be_visible()
    expect(planner.get_by_role("button", name="Grow y")).to_have_count(0)
    open_tab(card, "Logs")
    log = card.locator(".krn-log:visible")

    def prints_up_to(line):
        lab.run(2)
        expect(log).to_contain_text(f"step {line} loss")

    expect(log).to_contain_text("step 399 loss")
    prints_up_to(699)
    assert int(log.evaluate(TOP_LINE)) > 680
    log.evaluate("box => box.scrollBy(0, -1500)")
    reading = log.evaluate(TOP_LINE)
    assert int(reading) < 650
    for line in (999, 1299):
        prints_up_to(line)
        assert log.evaluate(TOP_LINE) == reading
    log.evaluate("box => box.scrollTo(0, 0)")
    prints_up_to(1599)
    assert int(log.evaluate(TOP_LINE)) > 1580
    card.get_by_role("textbox", name="Search").fill("STEP 7 ")
    expect(log).to_have_text("step 7 loss")
    expect(log.locator("mark")).to_have_text("step 7")

    def is_dead(widget):
        expect(widget.get_by_text("Not live.")).to_be_visible()
        expect(widget.locator(".krn-live:visible")).to_have_count(0)
        icons = "all => all.filter(e => getComputedStyle(e, '::before').content != 'none').length"
        assert widget.locator(".jupyter-widgets-disconnected").evaluate_all(icons) == 0
        assert (
            float(widget.locator(".krn-card > *").last.evaluate("e => getComputedStyle(e).opacity"))
            < 0.6
        )

    open_tab(card, "Overview")
    lab.command("docmanager:save")
    lab.page.reload()
    expect(card.get_by_text("Kubernetes watch, live")).to_be_visible()
    for end in (lab.restart_kernel, lab.shut_down_kernel):
        if end == lab.shut_down_kernel:
            lab.run(0, 1, 3)
            expect(card.get_by_text("Kubernetes watch, live")).to_be_visible()
        expect(planner.get_by_label("Data size")).to_be_visible()
        expect(lab.page.get_by_text("Not live.").locator("visible=true")).to_have_count(0)
        end()
        is_dead(card)
        is_dead(planner)
        lab.screenshot(f"dashboard-{end.__name__}", of=card)

    # A new kernel takes the toolbar's sign away, as a crash does. The missing beats still tell.
    lab.start_kernel()
    expect(lab.page.locator(".jp-Notebook-ExecutionIndicator")).to_have_attribute(
        "data-status", "idle"
    )
    is_dead(card)

    # Opened again, the page has no widget to show.
    way_back = card.locator(".krn-lost")
    expect(way_back).to_be_hidden()
    lab.command("docmanager:save")
    lab.page.reload()
    expect(way_back).to_be_visible()
    expect(way_back).to_contain_text("kw.Dashboard(k8s.cluster('demo'))")
    expect(planner.locator(".krn-lost").first).to_be_visible()
    expect(lab.page.get_by_text("model not found").locator("visible=true")).to_have_count(0)
    lab.screenshot("dashboard-reloaded")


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
