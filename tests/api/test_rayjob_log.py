"""A RayJob's log once its cluster has gone, from a scripted submitter."""

import base64

import pytest

import kuberay_nb as kn
from tests.api.test_outages import k8s, server  # noqa: F401
from tests.spec.test_job_status import cli

# ruff: noqa: F811 - fixtures are imported

TOKEN = base64.b64encode(bytes(range(224, 256))).decode()


def failed_job(server, k8s, output):
    design = kn.ClusterSpec("train", head=kn.Head(env={"HF_TOKEN": "planted-in-a-pod"}))
    variables = {"env_vars": {"DB_PASSWORD": "planted-in-a-job"}}
    job = kn.JobSpec("train", "env", cluster=design, runtime_env=variables).to_manifest()
    job["metadata"].update(namespace="default", uid="job")
    job["status"] = {
        "jobDeploymentStatus": "Failed",
        "dashboardURL": "head:8265",
        "jobId": "j",
        "message": "Cannot use planted-in-a-job",
    }
    told = {"RAY_DASHBOARD_ADDRESS": "head:8265", "RAY_JOB_SUBMISSION_ID": "j"}
    container = {"name": "submitter", "env": [{"name": k, "value": v} for k, v in told.items()]}
    server.pods = [{"metadata": {"name": "submitter"}, "spec": {"containers": [container]}}]
    log = cli("Job submission server address: http://head") + output + cli("Job 'j' failed")
    server.answers.update({"/train": (200, job), "/log": (200, log.encode())})
    return k8s.job("train")


def test_rays_token_and_the_secrets_that_it_was_given_are_hidden(server, k8s):
    job = failed_job(server, k8s, f"got {TOKEN} planted-in-a-job planted-in-a-pod\n")
    assert job.logs() == "got <hidden> <hidden> <hidden>\n"
    assert job.status().message == "Cannot use <hidden>."
    with pytest.raises(kn.JobFailed, match=r"(?s)use <hidden>.*got <hidden> <hidden> <hidden>$"):
        job.wait(quiet=True)


def test_a_last_line_with_no_line_break_is_not_joined_to_rays(server, k8s):
    assert failed_job(server, k8s, "one\n100%").logs() == "one\n100%"
