import json

import pytest

from kuberay_nb._core import labels
from kuberay_nb._core.manifest import env_value
from kuberay_nb._sandbox.admission import mutate_pod
from tests.sandbox.manifests import cluster, dry_run, stored, tpu_template, tpu_workers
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
    assert pod["metadata"]["labels"][labels.WEBHOOK_REPLICA] == "tpu-3"
    assert not env(pod, "TPU_WORKER_HOSTNAMES")
    assert "hostname" not in pod["spec"]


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
