"""From "does not fit" to nodes and back, by clicks, with Google's clients on loopback."""

import re

import pytest
from playwright.sync_api import expect

from tests.cloud.conftest import gke, google  # noqa: F401
from tests.cloud.gke_nodes import GkeNodes
from tests.cloud.gke_server import LOCATION
from tests.cloud.google_server import PROJECT
from tests.cloud.tpu_api import TpuApi
from tests.widgets.browser.test_studio import (
    CONNECTED,
    IMPORTS,
    button,
    is_uncovered,
    looker,
    open_narrow,
    type_in,
)

pytestmark = pytest.mark.browser

DESIGN = """kn.ClusterSpec("wide", workers=[
    kn.WorkerGroup("tpu", accelerator=kn.Slice("v6e", "2x4", machine_type="ct6e-standard-4t"))
])"""
# Putting the button back into the page restarts its delay, so that no clock is needed.
TAKES_A_CLICK_AS_IT_OPENS = """button => {
    button.parentNode.append(button);
    const box = button.getBoundingClientRect();
    return document.elementFromPoint(box.x + 9, box.y + 9) === button;
}"""


@pytest.fixture
def nodes(gke, k8s):  # noqa: F811
    gke.add_cluster("ray")
    nodes = GkeNodes(gke, k8s._client)
    yield nodes
    nodes.close()


def test_the_next_click_gets_the_nodes(gke, nodes, k8s, sandbox_home, lab, tmp_path):  # noqa: F811
    tpus = TpuApi(gke.google)
    tpus.add("overnight", "v6e-16", "WAITING_FOR_RESOURCES")
    tpus.add("refused", "v5p-16", "ACTIVE")
    tpus.move("refused", "FAILED", error={"code": 8, "message": "There is no more capacity"})
    cell = IMPORTS + CONNECTED.format(k8s.namespace) + f"kw.Studio(k8s, value={DESIGN})"
    env = gke.google.environment(tmp_path)
    open_narrow(lab, [cell], tmp_path, KUBERAY_NB_HOME=sandbox_home, **env)
    lab.resize()
    lab.run(0)
    studio = lab.output(0).locator(".krn-studio")
    question, verdict = studio.locator("[data-question]"), studio.locator("[data-fits]")
    look, footer = looker(lab, studio, "cloud"), studio.locator(".krn-studio-verdict")

    button(studio, "Connect").click()
    button(studio, "Find GKE clusters").click()
    expect(studio.get_by_label("Context")).to_contain_text(f"ray (GKE, {PROJECT}, {LOCATION})")
    look("finder", button(studio, "Find GKE clusters"))
    button(studio, "Review").click()
    expect(verdict).to_have_attribute("data-fits", "false")
    look("no-nodes")
    button(studio, "Get nodes…").click()
    for label, text in {"Project": PROJECT, "Location": LOCATION, "GKE cluster": "ray"}.items():
        type_in(studio, label, text)
    studio.get_by_label("Scale from zero").uncheck()
    studio.get_by_label("This is the cluster").check()
    look("plan", studio.locator("[data-plan-price]"), button(studio, "Apply…"))
    lab.resize(900)
    look("plan-900", studio.locator("[data-plan-price]"), button(studio, "Apply…"))
    lab.resize()
    studio.get_by_text("As gcloud commands").click()
    expect(studio).to_contain_text("gcloud container node-pools create")
    assert [call for call in gke.google.calls if not call.path.endswith("/-/clusters")] == []

    button(studio, "Apply…").click()
    expect(question).to_contain_text(re.compile(rf"{PROJECT}.*\$\d"))
    assert gke.made == []
    look("question", button(studio, f"Apply in {PROJECT}"))
    button(studio, f"Apply in {PROJECT}").dblclick()
    expect(studio).to_contain_text("Fits. There is room")
    [pool] = gke.made
    look("applied", button(studio, "Back to Review"))
    button(studio, "Show what exists").click()
    expect(studio.locator(f"[data-holding={pool}]")).to_contain_text(re.compile("Running.*2 nodes"))
    expect(footer).to_be_hidden()  # the design's price is not the bill
    assert all(
        map(
            is_uncovered,
            [button(studio, "Tear down…"), *studio.locator("[data-holding]").all()[:2]],
        )
    )
    assert lab.clipped(studio) == []
    button(studio, "Back to the plan").click()

    lab.set_theme("dark")
    button(studio, "Back to Review").click()
    expect(studio.locator("[data-pending]")).to_contain_text("overnight may start billing later")
    button(studio, "Placement").click()
    expect(studio.locator(f"[data-pool={pool}]")).to_be_visible()
    look("pending")
    expect(footer).to_contain_text("Fits")
    button(studio, "Show").click()
    button(studio, "Tear down…").click()
    expect(question).to_contain_text(pool)
    confirm = button(studio, f"Tear down in {PROJECT}")
    assert not confirm.evaluate(TAKES_A_CLICK_AS_IT_OPENS)
    assert is_uncovered(confirm)
    lab.screenshot("cloud-teardown", of=studio)
    confirm.click()
    expect(studio).to_contain_text("Torn down.")
    expect(studio.locator(f"[data-holding={pool}]")).to_have_count(0)
    assert gke.pools("ray") == {}
    button(studio, "Back to the plan").click()
    expect(footer).to_contain_text("Does not fit")
    assert lab.console_errors == []
    assert lab.outside_requests == []
