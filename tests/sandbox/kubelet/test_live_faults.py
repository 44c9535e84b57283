"""Failing Pods, as kubectl shows them."""

from pathlib import Path

import pytest

from tests.sandbox.kubelet import pods
from tests.support.waiting import eventually

pytestmark = pytest.mark.slow


@pytest.fixture
def here(kubectl, sandbox, namespace):
    return pods.Namespace(kubectl, sandbox, namespace)


def test_a_missing_secret_holds_a_pod_until_it_exists_and_deletion_ends_it(here):
    here.apply(pods.pod("plain", container={"env": [pods.TOKEN_ENV]}))
    here.until("plain", "CreateContainerConfigError")
    assert here.event("plain", "Failed") == 'Error: secret "token" not found'
    assert "waiting to start" in here.kubectl("logs", "plain", check=False)
    here.apply(pods.SECRET)
    here.until("plain", "1/1", "Running")
    here.kubectl("delete", "pod", "plain")
    assert here.event("plain", "Killing") == "Stopping container main"


def test_a_bad_image_backs_off(here):
    here.apply(
        pods.pod("tag", container={"image": "rayproject/ray:2.61-typo"}),
        pods.pod("name", container={"image": "Not/A Name"}),
    )
    here.until("tag", "ImagePullBackOff")
    here.until("name", "InvalidImageName")
    assert "not found" in here.event("tag", "Failed")


def test_a_head_short_of_memory_is_killed_and_its_worker_waits(here):
    small = {"resources": {"limits": {"memory": "512Mi"}}}
    head = pods.ray_pod("head", "--head", container=small)
    here.apply(pods.SECRET, pods.SERVICE, head, pods.worker_pod("worker"))
    here.until("head", "CrashLoopBackOff")
    (status,) = here.get("pod", "head")["status"]["containerStatuses"]
    last = status["lastState"]["terminated"]
    assert (last["reason"], last["exitCode"]) == ("OOMKilled", 137)
    assert status["restartCount"] >= 1
    here.until("worker", "Init:0/1")


def test_ray_itself_refuses_bad_flags(here):
    once = {"restartPolicy": "Never"}
    here.apply(
        pods.SECRET,
        pods.ray_pod("option", "--head --no-such-flag=1", **once),
        pods.ray_pod("quotes", '--head --resources={"a":1}', **once),
    )
    for name, words in [("option", "No such option"), ("quotes", "not a valid JSON")]:
        here.until(name, "Error")
        assert words in here.kubectl("logs", name)
        eventually(lambda name=name: here.get("pod", name)["status"]["phase"] == "Failed")


def test_a_disk_without_fs_group_is_not_writable_and_goes_with_its_pod(here):
    head = pods.ray_pod(
        "head", "--head", container=pods.AT_TMP_RAY, volumes=[pods.disk("standard-rwo")]
    )
    here.apply(pods.SECRET, head)
    here.until("head", "CrashLoopBackOff")
    assert "Permission denied: '/tmp/ray'" in here.kubectl("logs", "head", "--previous")
    name = here.get("pvc", "head-ray-logs")["spec"]["volumeName"]
    folder = Path(here.get("pv", name)["spec"]["csi"]["volumeHandle"])
    assert folder.is_dir()
    here.kubectl("delete", "pod", "head")
    eventually(lambda: name not in here.kubectl("get", "pv"))
    assert not folder.exists()


def test_v6e_attaches_only_hyperdisk(here):
    options = {"container": pods.FOUR_CHIPS, "nodeSelector": pods.on_tpu("tpu-v6e-slice", "4x4")}
    here.apply(
        pods.pod("pd", volumes=[pods.disk("standard-rwo")], **options),
        pods.pod("hyper", volumes=[pods.disk("hyperdisk-balanced")], **options),
    )
    assert "[pd-balanced, ct6e-standard-4t]" in here.event("pd", "FailedAttachVolume")
    here.until("pd", "ContainerCreating")
    here.until("hyper", "Running")


def test_a_read_write_once_claim_serves_one_node_at_a_time(here):
    template = pods.disk("standard-rwo")["ephemeral"]["volumeClaimTemplate"]
    claim = {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "one"}}
    options = {
        "container": pods.FOUR_CHIPS,  # a whole node each
        "nodeSelector": pods.on_tpu("tpu-v5-lite-podslice", "2x2"),
        "volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "one"}}],
    }
    here.apply({**claim, **template}, pods.pod("first", **options))
    here.until("first", "Running")
    here.apply(pods.pod("second", **options))
    assert here.event("second", "FailedAttachVolume").endswith("already used by pod(s) first")
    here.kubectl("delete", "pod", "first")
    here.until("second", "Running")


def test_a_claim_may_name_its_class_in_the_old_annotation(here):
    spec = pods.disk("unused")["ephemeral"]["volumeClaimTemplate"]["spec"]
    del spec["storageClassName"]
    notes = {"volume.beta.kubernetes.io/storage-class": "standard-rwo"}
    metadata = {"name": "old", "annotations": notes}
    here.apply(
        {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": metadata, "spec": spec},
        pods.pod("user", volumes=[{"name": "data", "persistentVolumeClaim": {"claimName": "old"}}]),
    )
    here.until("user", "Running")


def test_an_overfull_empty_dir_evicts_its_pod(here):
    tiny = {"name": "ray-logs", "emptyDir": {"sizeLimit": "100"}}  # Ray's first log line fills it
    here.apply(
        pods.SECRET, pods.ray_pod("head", "--head", container=pods.AT_TMP_RAY, volumes=[tiny])
    )
    assert 'volume "ray-logs" exceeds the limit "100"' in here.event("head", "Evicted")
    eventually(lambda: here.get("pod", "head")["status"].get("reason") == "Evicted")
    eventually(lambda: here.get("pod", "head")["status"]["phase"] == "Failed")
