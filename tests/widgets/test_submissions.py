"""The dashboard's jobs, against a scripted Ray."""

import pytest

from kuberay_nb._api.protocols import ClusterControls
from kuberay_widgets._dashboard import submissions
from tests.api.test_outages import cluster, k8s, server  # noqa: F401
from tests.support.waiting import eventually
from tests.widgets.looking import field, join_widget_threads, shown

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
    part = submissions.Submissions(ClusterControls(cluster))
    yield part
    part.close()


def until_shown(part, words):
    eventually(lambda: part.tick() or words in shown(part), timeout=20)


def test_nothing_is_read_while_it_is_shut(server, part):
    part.tick()
    join_widget_threads()
    assert "old" not in shown(part)
    field(part, "Show jobs").click()
    until_shown(part, "step 1 &lt;hidden&gt;")
    assert "echo &lt;b&gt;" in shown(part)
    assert MARKER not in shown(part) + str(field(part, "Job").options)
    field(part, "Hide jobs").click()
    join_widget_threads()
    server.answers["/api/jobs/"] = 200, [job("new", 2000)]
    part.tick()
    join_widget_threads()
    assert 'data-job="new"' not in shown(part)


def test_stop_asks_first_keeps_to_its_job_and_shows_a_refusal(server, part):
    stops = []
    server.answers["/old/stop"] = lambda: stops.append("old") or (500, b"no agent")
    field(part, "Show jobs").click()
    until_shown(part, "step 1")
    field(part, "Stop…").click()
    server.answers["/api/jobs/"] = 200, [job("old", 1000), job("new", 2000)]
    until_shown(part, 'data-job="new"')
    assert not stops
    field(part, "Stop the job").click()
    until_shown(part, "no agent")
    assert stops == ["old"]
    assert "was asked to stop" not in shown(part)
