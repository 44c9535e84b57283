"""A snapshot keeps the end of a running job's log, and so can say why the job waits."""

import pytest

import kuberay_nb as kn
from tests.api.test_outages import k8s, server  # noqa: F401

# ruff: noqa: F811 - fixtures are imported

LOG = b"got planted-in-a-job\nError: No available node types can fulfill resource request {}.\n"
ECHO = b"Running entrypoint for job j: python login.py planted-as-an-argument\n"
LINES = b"Running entrypoint for job j: python -c 'a\nb\nplanted'\n"
# Whose end would start inside the password.
LONG = LOG[:21] + b"." * (16_000 - 8 - len(LOG[21:]) - 1) + b"\n" + LOG[21:]


@pytest.mark.parametrize("log", [ECHO + LOG, LINES + LOG, LONG], ids=["command", "lines", "cut"])
@pytest.mark.parametrize("container", ["ray-job-submitter", "my-own"])
def test_a_running_submitters_log_is_kept_and_masked(server, k8s, tmp_path, container, log):
    variables = {"env_vars": {"DB_PASSWORD": "planted-in-a-job"}}
    spec = kn.JobSpec("train", "env", cluster=kn.ClusterSpec("train"), runtime_env=variables)
    job = spec.to_manifest()
    job["metadata"].update(namespace="default", uid="job")
    job["status"] = {"jobDeploymentStatus": "Running", "jobStatus": "RUNNING"}
    metadata = {"name": "train-a", "namespace": "default", "labels": {"job-name": "train"}}
    status = {"containerStatuses": [{"name": container, "state": {"running": {"startedAt": ""}}}]}
    command = "python -c 'a\nb\nplanted'" if log.startswith(LINES) else "env"
    containers = [{"name": container, "args": [f"ray job submit -- {command}"]}]
    server.pods = [{"metadata": metadata, "spec": {"containers": containers}, "status": status}]
    server.answers.update({"/train": (200, job), "/log": (200, log)})
    saved = k8s.job("train").snapshot(tmp_path / "saved.yaml")
    assert "job-stuck" in [f.code for f in kn.check(saved) if f.severity == "error"]
    assert "planted" not in saved.read_text() and "n-a-job" not in saved.read_text()
