"""A RayJob from launch to deletion, on real Ray with token auth."""

import pytest
from playwright.sync_api import expect

from tests.support.waiting import eventually

pytestmark = pytest.mark.browser

LAUNCH = """
import kuberay_nb as kn, kuberay_widgets as kw
k8s = kn.connect(sandbox=True, namespace={namespace!r})
files = {{"main.py": "from lib import sums; print('answer', sums.X)", "lib/sums.py": "X = 6 * 7"}}
spec = kn.JobSpec("train", "python main.py", cluster=kn.ClusterSpec("c"), files=files, deadline=600)
job = k8s.launch(spec)
kw.Dashboard(job)
"""


def test_a_job_runs_its_files_and_its_log_outlives_its_cluster(sandbox_home, k8s, lab):
    cells = [LAUNCH.format(namespace=k8s.namespace), "job.wait()"]
    lab.open(cells, env={"KUBERAY_NB_HOME": sandbox_home})
    lab.resize()
    lab.run(0)
    dashboard = lab.output(0)
    expect(dashboard.locator("[data-job-state=running]")).to_be_visible()
    expect(dashboard.locator("[data-pod][data-ready=true]")).to_have_count(1)
    assert lab.out_of_view(dashboard) == []
    lab.screenshot("rayjob-running", of=dashboard)
    lab.start(1)
    lab.wait(1)
    expect(dashboard.locator("[data-job-state=succeeded]")).to_be_visible()

    eventually(lambda: k8s.clusters().empty)
    assert k8s.job("train").logs(tail=1) == "answer 42\n"
    dashboard.get_by_role("tab", name="Logs").click()
    expect(dashboard.get_by_role("log")).to_contain_text("answer 42")
    expect(dashboard).to_contain_text("It has no cluster now. Below is its last cluster")
    dashboard.get_by_role("button", name="Delete…").click()
    lab.set_theme("dark")
    lab.screenshot("rayjob-done-dark", of=dashboard)
    dashboard.get_by_role("button", name="Delete train").click()
    expect(dashboard.locator("[data-deleted]")).to_be_visible()
    assert k8s.jobs().empty
    assert lab.console_errors == []
