"""Ray's own autoscaler, on one cluster whose two TPU groups start at zero."""

import pytest

import kuberay_nb as kn
from tests.support.waiting import eventually

pytestmark = [pytest.mark.slow, pytest.mark.operator]


@pytest.fixture(scope="module")
def cluster(sandbox):
    def group(name, tpu):
        return kn.WorkerGroup(name, accelerator=tpu, replicas=0, max_replicas=2, idle_timeout=20)

    groups = [group("small", kn.Slice("v5p", "2x2x2")), group("large", kn.Slice("v6e", "8x8"))]
    manifest = kn.ClusterSpec("elastic", workers=groups).to_manifest()
    often = {"name": "AUTOSCALER_UPDATE_INTERVAL_S", "value": "1"}
    manifest["spec"]["autoscalerOptions"].setdefault("env", []).append(often)
    with kn.connect(sandbox=True) as k8s:
        cluster = k8s.launch(kn.ClusterSpec.from_manifest(manifest))
        try:
            cluster.wait(timeout=300)
            yield cluster
        finally:
            cluster.delete()


def slices(cluster):
    groups = cluster._ref.read()["spec"]["workerGroupSpecs"]
    return {group["groupName"]: group["replicas"] for group in groups}


def hosts(cluster, group):
    return list(cluster.pods().group).count(group)


def test_a_slice_comes_for_a_job_and_goes_when_idle(cluster):
    assert slices(cluster) == {"small": 0, "large": 0}
    job = cluster.submit("echo host $TPU_WORKER_ID", on="small")
    seen = []

    def has_ended():
        seen.append(slices(cluster))
        return job.status() not in ("PENDING", "RUNNING")

    eventually(has_ended, timeout=180)
    assert [job.logs(host=host) for host in (0, 1)] == ["host 0\n", "host 1\n"]
    assert {(count["small"], count["large"]) for count in seen} == {(0, 0), (1, 0)}
    eventually(lambda: hosts(cluster, "small") == 0)
    assert slices(cluster) == {"small": 0, "large": 0}


def test_a_group_at_zero_gets_a_slice_of_sixteen_hosts(cluster):
    """The sandbox has no such nodes, so the Pods stay Pending."""
    job = cluster.submit("true", on="large")
    try:
        eventually(lambda: hosts(cluster, "large") == 16)
        assert slices(cluster) == {"small": 0, "large": 1}
    finally:
        job.stop()
