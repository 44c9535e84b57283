"""RayJobs that the operator hands to a running cluster, with its token."""

import pytest

import kuberay_nb as kn
from tests.support.waiting import eventually

pytestmark = [pytest.mark.slow, pytest.mark.operator]


def test_a_failure_raises_with_its_log_and_deleting_stops_the_command(cluster):
    def launch(name, command):
        manifest = kn.JobSpec(name, command, cluster=cluster.name).to_manifest()
        manifest["spec"]["submissionMode"] = "HTTPMode"
        return k8s.launch(kn.JobSpec.from_manifest(manifest))

    with kn.connect(sandbox=True) as k8s:
        failing = launch("failing", "echo $((6 * 7)) apples; exit 3")
        endless = launch("endless", "echo up $((1 + 1)); sleep 600")
        try:
            with pytest.raises(kn.JobFailed, match=r"(?s)AppFailed.*exit code 3.*42 apples"):
                failing.wait(timeout=120, quiet=True)
            eventually(lambda: "up 2" in endless.logs())
            run = cluster.submission(endless._ref.read()["status"]["jobId"])
        finally:
            failing.delete()
            endless.delete()
        eventually(lambda: run.status() == "STOPPED")
        assert k8s.cluster(cluster.name).pods()["ready"].all()
