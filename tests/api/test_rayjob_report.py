"""A RayJob's report once its cluster has gone, from a scripted API server."""

import re
from datetime import datetime, timezone

import pytest

import kuberay_nb as kn
from tests.api.test_outages import REFUSED, k8s, server  # noqa: F401
from tests.ray.test_recorder import GIB, launched, node, recorded
from tests.spec.test_job_status import cli
from tests.views.page import having, text

# ruff: noqa: F811 - fixtures are imported

START, HOUR = 1_800_000_000, 3600
SLICE = kn.Slice("v5p", "2x2x2")
DESIGN = kn.ClusterSpec("train", workers=[kn.WorkerGroup("tpu", accelerator=SLICE)])
VERDICT = (
    "[host 0] fine\n[host 1] <b>last</b> planted-in-a-job\n[slice] Failed: host 1 (Pod b) {}.\n"
)


def at(hours):
    return f"{datetime.fromtimestamp(START + hours * HOUR, timezone.utc):%Y-%m-%dT%H:%M:%SZ}"


def night(**facts):
    """Four hours from the third, with the chips idle in the last. Host b spills and is lost."""

    def summary(minute):
        loads = [90 * (minute <= 180)] * 4
        dead = "Unexpected termination: planted-in-a-job" if minute == 239 else None
        b = node("b", loads=loads, spilled=GIB * (minute > 9), dead=dead)
        return [node("train-x-head-1", group="headgroup"), node("a", loads=loads), b]

    return recorded(map(summary, range(240)), start=START + 3 * HOUR, step=60, **facts).text()


@pytest.fixture
def report(server, k8s, tmp_path):
    def write(output="", *, spec=(), answers=(), **status):
        env = {"env_vars": {"DB_PASSWORD": "planted-in-a-job"}}
        job = launched(kn.JobSpec("train", "t planted-in-a-job", cluster=DESIGN, runtime_env=env))
        job["metadata"].update(namespace="default", uid="job", creationTimestamp=at(0))
        job["spec"].update(spec)
        job["status"] = {
            "jobDeploymentStatus": "Failed",
            "jobStatus": "FAILED",
            "reason": "AppFailed",
            "failed": 1,
            "rayClusterName": "train-x",
            "dashboardURL": "head:8265",
            "jobId": "j",
            "startTime": at(2),
            "endTime": at(7),
            "rayJobInfo": {"startTime": at(3)},
            **status,
        }
        told = {"RAY_DASHBOARD_ADDRESS": "head:8265", "RAY_JOB_SUBMISSION_ID": "j"}
        container = {"name": "s", "env": [{"name": k, "value": v} for k, v in told.items()]}
        server.pods = [{"metadata": {"name": "s"}, "spec": {"containers": [container]}}] * bool(
            output
        )
        log = cli("Job submission server address: http://head") + output + cli("Job 'j' failed")
        gone = {"/train-x": (404, b"{}"), "/train": (200, job), "/log": (200, log.encode())}
        server.answers.update({**gone, **dict(answers)})
        page = k8s.job("train").report(tmp_path / "train.html").read_text()
        assert "planted" not in page and "kuberay-nb readings" not in page
        return re.search("<body>(.*)</body>", page, re.DOTALL)[1]

    return write


def phases(page):
    return {
        row.get("data-phase"): [text(c) for c in row][1:4] for row in having(page, "data-phase")
    }


def part(page, name, kind="data-part"):
    [found] = having(page, kind, name)
    return text(found)


def test_the_morning_after(report, k8s):
    output = VERDICT.format("exited with code 3")
    page = report(output[:5] + night() + output[5:])
    assert k8s.job("train").logs() == output.replace("planted-in-a-job", "<hidden>")
    assert part(page, "log") == "<b>last</b> <hidden>"
    assert "Host 1 (Pod b) exited with code 3" in text(page)
    assert having(page, "data-finding")
    assert [row.get("data-lost") for row in having(page, "data-lost")] == ["b"]
    assert having(page, "data-spilled-bytes", GIB)
    assert {"tensorcore_pct", "store_used_bytes"} < {
        chart.get("data-series") for chart in having(page, "data-series")
    }
    rows, hourly = phases(page), 8 * 4.20
    assert rows["Queued"] == ["2.0 h", "29%", "$0.00"]
    for name, hours in (("Starting", 1), ("Running", 4), ("of which chips idle", 1), ("In all", 5)):
        assert float(rows[name][2][1:]) == pytest.approx(hours * hourly, rel=0.04)


def test_a_lost_head_is_named_and_one_that_the_deadline_took_is_not(report):
    def lost(hours):
        silence = {"silent": START + hours * HOUR}
        record = recorded([[node("train-x-head-1")]], start=START + 3 * HOUR)
        record.facts.update(silence, error="ConnectionRefusedError")
        page = report(f"up\n{record.text()}", jobStatus="RUNNING", reason="DeadlineExceeded")
        assert ("Ray then stopped answering" in text(page)) == (hours < 7)
        return [row.get("data-lost") for row in having(page, "data-lost")]

    assert (lost(4), lost(7.001)) == (["train-x-head-1"], [])


def test_a_host_that_ray_had_no_time_to_miss_is_lost_all_the_same(report):
    assert having(report(VERDICT.format("was lost, as by preemption")), "data-lost", "b")


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({}, "when its node is removed"),
        ({"spec": {"submissionMode": "HTTPMode"}}, "only K8sJobMode"),
        ({"spec": {"submitterPodTemplate": None}}, "Nothing recorded it"),
        ({"dashboardURL": "", "jobStatus": "", "rayJobInfo": {}}, "has not been ready"),
        ({"output": "a\n", "answers": {"/log": REFUSED}}, "is not allowed"),
    ],
)
def test_what_is_missing_says_why(report, changes, reason):
    page = report(**changes)
    for name in ("lost", "spill", "readings"):
        assert reason in part(page, name, "data-empty")
    assert "Not read" in part(page, "log", "data-empty")
    assert "of which chips idle" not in phases(page)


def test_without_the_submitter_the_status_still_has_the_last_lines(report):
    message = f"Failed, last available logs (cut):\n{VERDICT.format('exited with code 3')}"
    page = report(message=message, failed=2)
    assert part(page, "log") == "<b>last</b> <hidden>"
    assert phases(page)["Earlier attempts"] == ["2.0 h", "29%", "–"]


@pytest.mark.parametrize(
    ("last_word", "status"),
    [("RUNNING", {"jobDeploymentStatus": "Complete", "jobStatus": "SUCCEEDED"}), ("FAILED", {})],
)
def test_a_head_that_saw_the_job_end_is_not_lost_for_a_slow_last_answer(report, last_word, status):
    record = recorded([[node("train-x-head-1")]], start=START + 3 * HOUR, status=last_word)
    record.fail(START + 7 * HOUR - 8, TimeoutError("no answer"))
    assert not having(report(f"up\n{record.text()}", **status), "data-lost")


def test_stores_that_were_not_read_are_not_said_to_have_spilled_nothing(report):
    host = node("a")
    del host["raylet"]["storeStats"]
    page = report(f"up\n{recorded([[host]] * 2, start=START + 3 * HOUR).text()}")
    assert "no readings of the object stores" in part(page, "spill")


def test_a_running_jobs_head_is_not_lost_for_one_answer_that_failed(report):
    record = recorded([[node("train-x-head-1")]], start=1e9)
    record.fail(record.facts["until"] + 60, TimeoutError("no answer"))
    running = {"jobDeploymentStatus": "Running", "jobStatus": "RUNNING", "endTime": None}
    page = report(f"up\n{record.text()}", **running)
    assert "Ray then stopped answering" in text(page)
    assert not having(page, "data-lost")


@pytest.mark.parametrize(
    ("seen", "is_own"),
    [({}, True), ({"cgroupMem": None}, False), ({"mem": [2**50, 0, 0, GIB]}, False)],
)
def test_a_privileged_pods_whole_node_is_not_charted_as_its_use(report, seen, is_own):
    page = report(f"up\n{recorded([[{**node('a'), **seen}]] * 2, start=START + 3 * HOUR).text()}")
    charted = {chart.get("data-series") for chart in having(page, "data-series")}
    assert "store_used_bytes" in charted
    assert ("memory_used_bytes" in charted, "cpus_used" in charted) == (is_own, is_own)
    assert ("In tpu: Ray measures the Pod" in text(page)) != is_own


@pytest.mark.parametrize("privileged", [False, True])
def test_with_no_memory_limit_only_a_privileged_pod_is_left_out(report, privileged):
    design = DESIGN.to_manifest()["spec"]
    ray = design["workerGroupSpecs"][0]["template"]["spec"]["containers"][0]
    del ray["resources"]["limits"]["memory"]
    ray["securityContext"] = {"privileged": privileged}
    log = f"up\n{recorded([[node('a')]] * 2, start=START + 3 * HOUR).text()}"
    page = report(log, spec={"rayClusterSpec": design})
    assert bool(having(page, "data-series", "memory_used_bytes")) != privileged
