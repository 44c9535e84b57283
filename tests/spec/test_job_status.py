"""What KubeRay and a submitter report, as a user is told it."""

import pytest

from kuberay_nb._kube.logs import job_output
from kuberay_nb._spec.job_status import job_status
from kuberay_nb._views.workloads import job_panel

QUEUED = {"labels": {"kueue.x-k8s.io/queue-name": "team"}}


def status_of(phase, ray=None, *, metadata=None, suspend=False, **status):
    status = {"jobDeploymentStatus": phase, "jobStatus": ray, **status}
    return job_status({"metadata": metadata or {}, "spec": {"suspend": suspend}, "status": status})


@pytest.mark.parametrize(
    ("status", "state"),
    [
        (job_status({}), "starting"),
        (status_of("Suspended", suspend=True, metadata=QUEUED), "queued"),
        (status_of("Suspended", suspend=True), "suspended"),
        (status_of("Suspended"), "starting"),
        (status_of("Running", "RUNNING", suspend=True), "suspending"),
        (status_of("Running", "SUCCEEDED"), "running"),
        (status_of("Retrying", "FAILED"), "retrying"),
        (status_of("Complete", "SUCCEEDED", suspend=True), "succeeded"),
        (status_of("Complete", "STOPPED"), "stopped"),
        (status_of("Complete", "FAILED"), "failed"),
        (status_of("Failed", "RUNNING", reason="DeadlineExceeded"), "failed"),
        (status_of("ValidationFailed"), "failed"),
    ],
)
def test_only_rays_success_is_a_success(status, state):
    assert status.state == state
    assert f'data-job-state="{state}"' in job_panel(status, retries=1, deadline=60, queue=True)


def test_a_failure_shows_neither_markup_nor_a_credential():
    status = status_of("Failed", message="<b>API_KEY=abc123 bad, last available logs:\nmore")
    panel = job_panel(status, retries=0, deadline=None, queue=False)
    assert status.message == "<b>API_KEY=<hidden> bad."
    assert "&lt;b&gt;API_KEY" in panel


def test_a_failure_does_not_quote_a_secret_of_the_runtime_env():
    spec = {"runtimeEnvYAML": "env_vars: {API_TOKEN: a-private-place}"}
    status = {"jobDeploymentStatus": "Failed", "message": "No a-private-place"}
    assert job_status({"metadata": {}, "spec": spec, "status": status}).message == "No <hidden>."


def cli(text):
    return f"2026-01-01 10:00:00,123\tINFO cli.py:42 -- \x1b[37m{text}\x1b[39m\n"


def test_the_jobs_output_is_cut_out_of_the_submitters_log():
    address = cli("Job submission server address: http://head")
    handed = address + cli("Job 'j' submitted successfully") + address
    ending = cli("Job 'j' failed") + cli("Status message: it said") + "two\n"
    assert job_output(handed + "one\n") == "one\n"
    assert job_output(handed + "one\ntwo\n" + ending) == "one\ntwo\n"
    assert job_output(address + "one\n" + ending) == "one\n"
    note, rest = job_output("two\n" + ending).splitlines()
    assert ("beginning of this log is lost" in note, rest) == (True, "two")
    assert job_output(address + "ConnectionError\n") is None
    assert job_output("bash: syntax error\n") is None
