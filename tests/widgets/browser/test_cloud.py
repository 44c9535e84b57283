"""From "does not fit" to nodes and back, by clicks, with Google's clients on loopback."""

import re

import pytest
from playwright.sync_api import expect

from tests.cloud.conftest import gke, google  # noqa: F401
from tests.cloud.gke_nodes import GkeNodes
from tests.cloud.gke_server import LOCATION
from tests.cloud.google_server import PROJECT
from tests.cloud.tpu_api import TpuApi
from tests.widgets.browser.test_studio import CONNECTED, IMPORTS, button, open_narrow, type_in

pytestmark = pytest.mark.browser

DESIGN = """kn.ClusterSpec("wide", workers=[
    kn.WorkerGroup("tpu", accelerator=kn.Slice("v6e", "2x4", machine_type="ct6e-standard-4t"))
])"""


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
    lab.run(0)
    studio = lab.output(0).locator(".krn-studio")
    question, verdict = studio.locator("[data-question]"), studio.locator("[data-fits]")

    def look(name):
        assert lab.clipped(studio) == [], name
        lab.screenshot(f"cloud-{name}", of=studio)

    button(studio, "Review").click()
    expect(verdict).to_have_attribute("data-fits", "false")
    look("no-nodes")
    button(studio, "Get nodes…").click()
    for label, text in {"Project": PROJECT, "Location": LOCATION, "GKE cluster": "ray"}.items():
        type_in(studio, label, text)
    studio.get_by_label("Scale from zero").uncheck()
    studio.get_by_label("This is the cluster").check()
    studio.get_by_text("As gcloud commands").click()
    expect(studio).to_contain_text("gcloud container node-pools create")
    assert gke.google.tokens == {}
    look("plan")

    button(studio, "Apply…").click()
    expect(question).to_contain_text(re.compile(rf"{PROJECT}.*\$\d"))
    assert gke.made == []
    look("question")
    button(studio, f"Apply in {PROJECT}").dblclick()
    expect(studio).to_contain_text("Fits. There is room")
    [pool] = gke.made
    expect(studio.locator(f"[data-holding={pool}]")).to_contain_text(re.compile("Running.*2 nodes"))
    look("applied")

    lab.set_theme("dark")
    button(studio, "Back to Review").click()
    expect(studio.locator("[data-pending]")).to_contain_text("overnight may start billing later")
    button(studio, "Placement").click()
    expect(studio.locator(f"[data-pool={pool}]")).to_be_visible()
    look("pending")
    button(studio, "Show").click()
    button(studio, "Tear down…").click()
    expect(question).to_contain_text(pool)
    look("teardown")
    button(studio, f"Tear down in {PROJECT}").click()
    expect(studio).to_contain_text("Torn down.")
    expect(studio.locator(f"[data-holding={pool}]")).to_have_count(0)
    assert gke.pools("ray") == {}
    assert lab.console_errors == []
    assert lab.outside_requests == []
