import json

import pytest

from kuberay_nb._core import labels
from kuberay_nb._core.manifest import env_value
from kuberay_nb._sandbox.admission import lend_token, lent_token, mutate_pod
from tests.sandbox.manifests import cluster, dry_run, stored, template, tpu_template, tpu_workers
from tests.sandbox.operator.building import build_pod

MULTISLICE = [{"name": "MEGASCALE_NUM_SLICES", "value": "2"}]


def env(pod, name):
    return env_value(pod["spec"]["containers"][0], name)


def test_the_api_server_gives_a_host_its_identity_and_toleration(kubectl):
    group = tpu_workers(template=tpu_template(env=MULTISLICE))
    pod = build_pod(stored(group), "tpu", replica=1, host=2)
    del pod["metadata"]["namespace"]
    pod = json.loads(dry_run(kubectl, pod))
    assert (pod["spec"]["hostname"], pod["spec"]["subdomain"]) == ("tpu-1-2", "demo-headless")
    assert (env(pod, "TPU_NAME"), env(pod, "TPU_WORKER_ID")) == ("tpu-1", "2")
    assert env(pod, "TPU_WORKER_HOSTNAMES").split(",")[3] == "tpu-1-3.demo-headless"
    assert env(pod, "MEGASCALE_COORDINATOR_ADDRESS") == "tpu-0-0.demo-headless"
    assert labels.WEBHOOK_REPLICA not in pod["metadata"]["labels"]
    assert labels.TPU_RESOURCE in [toleration["key"] for toleration in pod["spec"]["tolerations"]]


def test_a_single_host_gets_no_peers():
    group = tpu_workers(numOfHosts=1, template=tpu_template("2x2"))
    pod = mutate_pod(build_pod(stored(group), "tpu", replica=3))
    assert pod["metadata"]["labels"][labels.WEBHOOK_REPLICA] == "tpu-0"
    assert not env(pod, "TPU_WORKER_HOSTNAMES")
    assert "hostname" not in pod["spec"]


def admit(group, pods):
    """Add a Pod with no index labels, as KubeRay 1.5 makes them, and return its place."""
    pod = build_pod(stored(group), "tpu")
    for label in (labels.RAY_REPLICA_INDEX, labels.RAY_REPLICA_NAME, labels.RAY_HOST_INDEX):
        pod["metadata"]["labels"].pop(label, None)
    pods.append(mutate_pod(pod, pods))
    return f"{env(pods[-1], 'TPU_NAME')}/{env(pods[-1], 'TPU_WORKER_ID')}"


def test_hosts_without_indices_fill_one_slice_after_another_and_then_the_gaps():
    group, pods = tpu_workers(), []
    places = [admit(group, pods) for _ in range(8)]
    assert places == [f"tpu-{replica}/{host}" for replica in range(2) for host in range(4)]
    pods[6]["metadata"]["deletionTimestamp"] = "2026-01-01T00:00:00Z"
    del pods[1]
    assert [admit(group, pods) for _ in range(3)] == ["tpu-0/1", "tpu-1/2", "tpu-2/0"]


def test_a_replaced_single_host_takes_the_name_of_one_that_lives():
    group, pods = tpu_workers(numOfHosts=1, template=tpu_template("2x2")), []
    assert [admit(group, pods) for _ in range(2)] == ["tpu-0/0", "tpu-1/0"]
    del pods[0]
    assert admit(group, pods) == "tpu-1/1"


@pytest.mark.parametrize(
    ("mode", "image", "is_lent"),
    [
        ("disabled", "rayproject/ray:2.61.0", True),
        (None, "rayproject/ray:2.52.0-py311", True),
        (None, "rayproject/ray:2.61.0", False),
        (None, "example.com:2.1/mine:1.0", False),
        ("token", "rayproject/ray:2.52.0", False),
    ],
)
def test_a_token_is_lent_only_where_ray_would_need_none(mode, image, is_lent):
    variables = [{"name": "RAY_AUTH_MODE", "value": mode}] if mode else []
    pod = lend_token({"metadata": {}, **template(image=image, env=variables)}, "lent")
    assert env(pod, "RAY_AUTH_TOKEN") == lent_token(pod) == ("lent" if is_lent else None)
    assert env(pod, "RAY_AUTH_MODE") == ("token" if is_lent else mode)


@pytest.mark.parametrize(
    ("options", "is_lent"), [({}, True), ({"mode": "token", "enableK8sTokenAuth": True}, False)]
)
def test_the_api_server_lends_an_open_cluster_a_token(kubectl, options, is_lent):
    pod = build_pod(stored(authOptions=options))
    del pod["metadata"]["namespace"]
    pod = json.loads(dry_run(kubectl, pod))
    assert env(pod, "RAY_AUTH_MODE") == "token"
    assert bool(env(pod, "RAY_AUTH_TOKEN")) == is_lent


def test_a_long_name_is_cut_as_the_real_webhook_cuts_it():
    pod = mutate_pod(build_pod(stored(tpu_workers(), name="a" * 42), "tpu"))
    assert pod["spec"]["subdomain"] == "a" * 41 + "-headless"


@pytest.mark.parametrize(
    ("group", "words"),
    [
        (tpu_workers(numOfHosts=2), "not equal to specified topology"),
        (tpu_workers(template=tpu_template("")), "Failed to validate RayCluster"),
    ],
)
def test_the_webhook_refuses_a_cluster(kubectl, group, words):
    assert words in dry_run(kubectl, cluster(group))


def test_gke_refuses_part_of_a_host_and_a_missing_selector(kubectl):
    def reply(template):
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "tpu"}, **template}
        return dry_run(kubectl, pod)

    unselective = tpu_template()
    del unselective["spec"]["nodeSelector"][labels.TPU_ACCELERATOR]
    assert "tpu-accelerator-topology-constraints" in reply(unselective)
    assert "tpu-accelerator-topology-constraints" in reply(tpu_template(chips=2))
    assert json.loads(reply(tpu_template()))["kind"] == "Pod"
