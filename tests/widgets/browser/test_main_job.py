"""The quickstart, as a newcomer goes through it."""

import re

import nbformat
import pytest
from playwright.sync_api import expect

from kuberay_nb._cli.lab import copy_notebooks
from tests.support.waiting import eventually

pytestmark = pytest.mark.browser


@pytest.mark.timeout(900)  # it starts five Pods of Ray, perhaps beside a lesson
def test_pick_a_slice_launch_and_watch(sandbox, sandbox_home, lab_server, lab):
    copy_notebooks(lab_server.notebooks)
    path = lab_server.notebooks / "01-quickstart.ipynb"
    notebook = nbformat.read(path, as_version=4)
    notebook.cells.append(nbformat.v4.new_code_cell('warm = cluster.hosts("tpu")\nwarm.run("1")'))
    nbformat.write(notebook, path)
    lab.open(path, env={"KUBERAY_NB_HOME": sandbox_home})
    lab.run("import kuberay_nb", "kw.SliceDesigner")
    designer = lab.output("kw.SliceDesigner")
    for name, chips in (("Grow y", 32), ("Shrink y", 16)):
        designer.get_by_role("button", name=name).click()
        expect(designer.locator("[data-chip]")).to_have_count(chips)

    lab.run("kw.SpillPlanner", "kn.ClusterSpec", "k8s.preflight", "kw.Launcher", "kw.Dashboard")
    expect(lab.output("k8s.preflight")).to_contain_text("There is room for all 5 Pods")
    expect(lab.output("kw.Launcher")).to_contain_text("Launched quickstart")
    dashboard = lab.output("kw.Dashboard")
    lab.start("cluster.wait")
    expect(dashboard.locator("[data-pod][data-ready=true]")).to_have_count(5, timeout=300_000)
    lab.wait("cluster.wait")
    expect(dashboard.locator("[data-chip][data-busy=false]")).to_have_count(16)

    def spilled():
        name = "data-total-spilled-bytes"
        return int(dashboard.locator(f"[{name}]").get_attribute(name))

    assert spilled() == 0
    lab.start("cluster.submit")
    expect(dashboard.locator("[data-chip][data-busy=true]")).to_have_count(16)
    eventually(lambda: spilled() > 2**29)
    expect(dashboard).to_contain_text("simulated", ignore_case=True)
    expect(dashboard).to_contain_text("mean of a Pod’s chips (simulated)")
    lab.resize()
    assert lab.out_of_view(dashboard) == []
    lab.screenshot("main-job")
    for tab, proof in (
        ("Logs", ".krn-log"),
        ("Usage", "[data-usage-pod]"),
        ("Events", "[data-event]"),
    ):
        dashboard.get_by_role("tab", name=tab).click()
        expect(dashboard.locator(f"{proof}:visible").first).to_be_visible()
        lab.screenshot(f"main-job-{tab}")
    dashboard.get_by_label("Filter").fill("FailedScheduling")
    waits = dashboard.locator("[data-event=FailedScheduling]:visible")
    expect(waits.first).to_contain_text("resolved")
    expect(waits.locator(".krn-warn")).to_have_count(0)
    dashboard.get_by_role("button", name="Show all").click()
    lab.wait("cluster.submit", timeout=300)

    dashboard.get_by_role("tab", name="Jobs").click()
    lab.run("cluster.hosts")
    holder = dashboard.locator("[data-holds=true]")
    expect(holder).to_contain_text(re.compile(r"Notebook test-\w+\.ipynb.*tpu › slice 0.+@"))
    expect(dashboard.locator("[data-job]")).to_have_count(2)
    lab.screenshot("quickstart-light", of=dashboard)
    lab.set_theme("dark")
    holder.click()
    expect(dashboard.get_by_role("log")).to_contain_text("Host 3 is Pod")
    dashboard.get_by_role("tab", name="Stacks").click()
    expect(dashboard.locator(".krn-stacks")).to_contain_text("host", ignore_case=True)
    lab.screenshot("quickstart-stacks", of=dashboard)
    dashboard.get_by_role("tab", name="Logs").click()
    dashboard.get_by_role("button", name="Release…").click()
    release = dashboard.get_by_role("button", name="Release the hosts")
    expect(release).to_be_visible()
    lab.screenshot("quickstart-dark", of=dashboard)
    release.click()
    expect(holder).to_have_count(0)

    lab.run("spill = ", "# your answer", "course.check")
    expect(lab.output("course.check")).to_contain_text("Not yet")
    lab.run("cluster.delete")
    expect(dashboard.locator("[data-phase]")).to_have_attribute("data-phase", "deleted")
    expect(dashboard).to_contain_text("mean of a Pod’s chips (simulated)")
    expect(dashboard.get_by_role("alert")).to_have_count(0)
    assert lab.console_errors == []
    assert lab.outside_requests == []


def test_a_launch_waits_for_the_click(k8s, sandbox_home, lab):
    lab.open(
        [
            "import kuberay_nb as kn, kuberay_widgets as kw\n"
            f"k8s = kn.connect(sandbox=True, namespace={k8s.namespace!r})\n"
            "kw.Launcher(k8s, kn.ClusterSpec('asked'))"
        ],
        env={"KUBERAY_NB_HOME": sandbox_home},
    )
    lab.run(0)
    launcher = lab.output(0)
    expect(launcher).to_contain_text(k8s.namespace)
    lab.screenshot("launcher-light", of=launcher)
    lab.set_theme("dark")
    lab.screenshot("launcher-dark", of=launcher)
    launcher.get_by_role("button", name="Cancel").click()
    launcher.get_by_role("button", name="Launch…").click()
    launcher.get_by_role("button", name="Launch asked").click()
    expect(launcher).to_contain_text("Launched asked")
    lab.screenshot("launcher-done", of=launcher)
