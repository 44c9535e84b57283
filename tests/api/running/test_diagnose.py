"""Diagnosing jobs on real Ray. A hang is in `test_stacks.py`, a lost head in `test_faults.py`."""

import re

import pytest

import kuberay_nb as kn
from tests.support.waiting import eventually

pytestmark = pytest.mark.slow

ASKS_TOO_MUCH = """\
import ray
from ray.util.placement_group import placement_group

ray.init()
group = placement_group([{"TPU": 4}] * 3)
ray.get(ray.remote(num_gpus=1)(lambda: 0).remote())
"""


def timeout_of(job):
    with pytest.raises(kn.WaitTimeout) as raised:
        job.wait(timeout=0, quiet=True)
    return str(raised.value)


def test_what_can_never_be_scheduled_is_named_and_is_over_with_its_job(cluster, tmp_path):
    (tmp_path / "ask.py").write_text(ASKS_TOO_MUCH)
    job = cluster.submit("python ask.py", working_dir=tmp_path)
    try:
        eventually(lambda: "no Pod has any GPU" in str(job.diagnose()), timeout=120)
        found = cluster.diagnose()
        assert [finding.code for finding in found[:2]] == ["demand-infeasible"] * 2
        assert "room for only 2 of the 3 bundles" in str(found)
        eventually(lambda: "no Pod has any GPU" in timeout_of(job))
    finally:
        job.stop()
    eventually(lambda: job.status() == "STOPPED")
    found = job.diagnose()
    assert [finding.code for finding in found if not finding.line] == ["job-stopped"]
    # Its log may still say what it was stuck on, if Ray had time to print that.
    assert all(re.search("GPU|TPU|infeasible", f.message) for f in found if f.line), found


@pytest.mark.operator
def test_a_rayjob_that_can_never_be_scheduled_says_so(cluster):
    command = "python -c 'import ray; ray.get(ray.remote(num_gpus=1)(lambda: 0).remote())'"
    with kn.connect(sandbox=True) as k8s:
        job = k8s.launch(kn.JobSpec("greedy", command, cluster=cluster.name))
        try:
            eventually(lambda: "no Pod has any GPU" in str(job.diagnose()), timeout=180)
            assert job.diagnose()[0].code == "demand-infeasible"
            eventually(lambda: "no Pod has any GPU" in timeout_of(job))
        finally:
            job.delete()
    eventually(lambda: "RUNNING" not in set(cluster.submissions()["status"]))


def test_a_failure_leads_with_its_cause(cluster):
    job = cluster.submit("python -c 'import absent_module'")
    with pytest.raises(kn.JobFailed) as raised:
        job.wait(quiet=True)
    cause, fix = str(raised.value).splitlines()[:2]
    assert "absent_module" in cause and fix == f"Fix: {raised.value.findings[0].fix}"
