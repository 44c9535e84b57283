"""Which Pods the built-in operator removes, and what its status overlooks."""

from kuberay_nb._sandbox.api import has_condition
from kuberay_nb._sandbox.operator.cluster import GroupSpec, RayCluster
from kuberay_nb._sandbox.operator.raycluster import plan_group
from kuberay_nb._sandbox.operator.status import next_status
from tests.sandbox.manifests import stored, tpu_workers, workers
from tests.sandbox.operator.building import build_pod

READY = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
SERVICE = {"metadata": {"name": "demo-head-svc"}, "spec": {"clusterIP": "None", "ports": []}}


def pods_of(group, *replicas):
    pods = []
    for replica in replicas:
        for host in range(group["numOfHosts"]):
            pod = build_pod(stored(group), group["groupName"], replica=replica, host=host)
            pod["metadata"]["name"] = f"{replica}-{host}"
            pods.append({**pod, "status": READY})
    return pods


def plan(group, pods, *, autoscaled=False):
    result = plan_group(GroupSpec(group), pods, autoscaled=autoscaled)
    return [pod["metadata"]["name"] for pod, _ in result.delete], result.create


def test_replicas_are_clamped_and_take_the_lowest_free_index():
    group = workers(replicas=9, maxReplicas=3)
    assert plan(group, pods_of(group, 1)) == ([], [0, 2])


def test_a_failed_host_takes_its_slice_and_no_other():
    group = tpu_workers(replicas=2)
    pods = pods_of(group, 0, 1)
    pods[5]["status"] = {"phase": "Failed"}
    assert plan(group, pods) == (["1-0", "1-1", "1-2", "1-3"], [])


def test_a_named_worker_goes_instead_of_the_first():
    group = workers(replicas=2, scaleStrategy={"workersToDelete": ["1-0"]})
    assert plan(group, pods_of(group, 0, 1, 2)) == (["1-0"], [])


def test_with_the_autoscaler_fewer_replicas_delete_nothing():
    group = workers(replicas=1)
    assert plan(group, pods_of(group, 0, 1)) == (["0-0"], [])
    assert plan(group, pods_of(group, 0, 1), autoscaled=True) == ([], [])


def test_ready_needs_every_pod_and_then_sticks():
    manifest = stored(group := tpu_workers())
    head = {**build_pod(manifest), "status": READY}
    head["metadata"]["name"] = "head"

    def write(pods):
        manifest["status"] = next_status(RayCluster(manifest), pods, SERVICE, None)
        return manifest["status"]

    assert "state" not in write([head])
    assert has_condition(manifest, "RayClusterProvisioned")  # it looks only at the Pods that exist
    status = write([head, *pods_of(group, 0)])
    assert (status["state"], status["readyWorkerReplicas"]) == ("ready", 4)
    assert status["desiredTPU"] == "16"
    assert write([])["state"] == "ready"
    assert not has_condition(manifest, "HeadPodReady")
    assert write([]) is None
