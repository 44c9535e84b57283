"""The dashboard's jobs, against a scripted Ray."""

import re
from unittest.mock import Mock

import pytest

import kuberay_widgets as kw
from kuberay_nb._ray.jobs import GROUP, HOSTS, NOTEBOOK, OWNER
from kuberay_widgets._dashboard.workload import Workload
from tests.api.test_outages import cluster, k8s, server  # noqa: F401
from tests.support.waiting import eventually
from tests.views.states import running
from tests.widgets.looking import field, join_widget_threads, open_tab, shown

# ruff: noqa: F811 - fixtures are imported

MARKER = "planted-4f1c9e27"


def job(name, started):
    return {
        "submission_id": name,
        "status": "RUNNING",
        "entrypoint": f"echo <b> {MARKER}",
        "start_time": started,
        "runtime_env": {"env_vars": {"MY_TOKEN": MARKER}},
    }


@pytest.fixture
def part(server, cluster, unthrottled):
    server.answers["/api/jobs/"] = 200, [job("old", 1000), {"type": "DRIVER", "status": "RUNNING"}]
    server.answers["/api/jobs/old"] = 200, job("old", 1000)
    server.answers["/job-driver-old.log"] = 206, f"step 1 {MARKER}\n".encode()
    part = kw.Dashboard(cluster)
    part._updates.pause()
    yield part
    part.close()


def until_shown(part, words):
    eventually(lambda: part._tick() or words in shown(part), timeout=20)


def test_nothing_is_read_while_it_is_shut(server, part):
    part._tick()
    join_widget_threads()
    assert "data-job=" not in shown(part)
    open_tab(part, "Logs")
    until_shown(part, "step 1 &lt;hidden&gt;")
    assert "echo &lt;b&gt;" in shown(part)
    assert MARKER not in shown(part) + str(field(part, "Job").options)
    open_tab(part, "Overview")
    join_widget_threads()
    server.answers["/api/jobs/"] = 200, [job("new", 2000)]
    part._tick()
    join_widget_threads()
    assert 'data-job="new"' not in shown(part)


def test_stop_asks_first_keeps_to_its_job_and_shows_a_refusal(server, part):
    stops = []
    server.answers["/old/stop"] = lambda: stops.append("old") or (500, b"no agent")
    open_tab(part, "Logs")
    until_shown(part, "step 1")
    field(part, "Stop…").click()
    server.answers["/api/jobs/"] = 200, [job("old", 1000), job("new", 2000)]
    until_shown(part, 'data-job="new"')
    assert not stops
    field(part, "Stop the job").click()
    until_shown(part, "no agent")
    assert stops == ["old"]
    assert "accepted" not in shown(part)


def test_a_job_that_ends_takes_its_question_along_and_leaves_the_count(server, part, cluster):
    def running_ids():
        return [span.id for span in cluster._monitor.state.jobs if not span.ended]

    open_tab(part, "Logs")
    until_shown(part, "step 1")
    assert running_ids() == ["old"]
    field(part, "Stop…").click()
    ended = {**job("old", 1000), "status": "SUCCEEDED", "end_time": 1500}
    server.answers["/api/jobs/"] = 200, [ended, job("new", 2000)]
    until_shown(part, "no longer applies")
    assert "Stop job old?" not in shown(part)
    assert running_ids() == ["new"]


def test_holders_are_named_by_slice_and_a_notebook_is_released_rather_than_stopped(server, part):
    part._board.show(state := running(slices=2, ticks=1))
    held = [pod.name for pod in state.pods if pod.slice == 1]
    on_hosts = {GROUP: "tpu", HOSTS: "4"}
    hold = {**on_hosts, NOTEBOOK: "<i>a.ipynb", OWNER: "ana@bench"}
    server.answers["/api/jobs/"] = (
        200,
        [
            {**job("ended", 500), "metadata": hold, "status": "STOPPED"},
            {**job("queued", 1000), "metadata": on_hosts},
            {**job("hold", 2000), "metadata": hold},
        ],
    )
    log = "".join(f"[slice] Host {host} is Pod {pod}.\n" for host, pod in enumerate(held))
    server.answers["/job-driver-hold.log"] = 206, log.encode()
    server.answers["/job-driver-queued.log"] = 206, b"[slice] Waiting\n"
    open_tab(part, "Logs")
    until_shown(part, "data-holds")
    join_widget_threads()

    holds, waits = re.findall(r"<tr data-job.*?</tr>", shown(part))
    assert re.search("Notebook &lt;i&gt;a.ipynb.*tpu › slice 1.*ana@bench", holds)
    assert re.search("queued.*Waiting.*tpu, 4 hosts", waits)
    assert re.findall(r'data-job="(\w+)"', shown(part)) == ["hold", "queued"]
    assert [value for _, value in field(part, "Job").options] == ["hold", "queued"]
    field(part, "Job").value = "queued"
    assert shown(part).count("</i>Waiting") == 2, "above its log as in the list"
    field(part, "Job").value = "hold"

    stops = []
    server.answers["/hold/stop"] = lambda: stops.append("hold") or (200, {"stopped": True})
    server.answers["/api/jobs/hold"] = 200, {**job("hold", 2000), "metadata": hold}
    field(part, "Release…").click()
    assert "The variables of ana@bench on 4 hosts are lost" in shown(part)
    assert not stops
    field(part, "Release the hosts").click()
    eventually(lambda: stops)


def test_a_job_is_not_said_to_run_while_ray_cannot_be_asked(server, part):
    open_tab(part, "Logs")
    until_shown(part, "step 1")
    server.answers["/api/jobs/"] = 503, b"away"
    until_shown(part, "Unknown")


def test_jobs_are_counted_again_when_a_rayjobs_command_ends(server, cluster):
    adapter = Mock(is_deleted=False, find_cluster=lambda: cluster, obstacles=lambda _cluster: [])
    workload = Workload(adapter)
    for status, end in (("RUNNING", None), ("FAILED", 1500)):
        server.answers["/api/jobs/"] = 200, [job("old", 1000) | {"status": status, "end_time": end}]
        adapter.job_status = status
        workload.refresh()
        assert [span.status for span in cluster._monitor.state.jobs] == [status]
