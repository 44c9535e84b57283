import copy
import shlex

import pytest

from kuberay_nb._core import labels
from tests.sandbox.manifests import stored, template, tpu_workers
from tests.sandbox.operator.building import build_pod


def ray_of(pod):
    return pod["spec"]["containers"][0]


def flags(pod):
    return shlex.split(ray_of(pod)["args"][0].partition("ray start")[2])


def test_the_heads_start_line_is_kuberays():
    manifest = stored(head={"template": template(limits={"cpu": "1500m", "memory": "2G"})})
    assert ray_of(build_pod(manifest))["args"] == [
        "ulimit -n ${RAY_START_ULIMIT_OPEN_FILES:-65536}; ray start --head  --block "
        " --dashboard-agent-listen-port=52365  --dashboard-host=0.0.0.0  --memory=2000000000 "
        " --metrics-export-port=8080  --num-cpus=2 "
    ]


def test_a_worker_knows_its_place_and_waits_for_the_head():
    manifest = stored(tpu_workers())
    before = copy.deepcopy(manifest)
    pod = build_pod(manifest, "tpu", replica=1, host=3)
    assert manifest == before
    assert pod["metadata"]["generateName"] == "demo-tpu-worker-"
    assert pod["metadata"]["labels"][labels.RAY_REPLICA_INDEX] == "1"
    assert pod["metadata"]["labels"][labels.RAY_HOST_INDEX] == "3"
    assert "--address=demo-head-svc.ml.svc.cluster.local:6379" in flags(pod)
    assert [c["name"] for c in pod["spec"]["initContainers"]] == ["wait-gcs-ready"]


@pytest.mark.parametrize(
    ("typed", "passed"),
    [
        (None, '{"TPU":4}'),
        ("'{\"a\": 1}'", '{"TPU":4,"a":1}'),
        ("'{\"TPU\": 8}'", '{"TPU": 8}'),
        ('"{\\"a\\": 1}"', '{"a": 1}'),
    ],
)
def test_tpus_join_the_users_resources_only_if_kuberay_can_read_them(typed, passed):
    group = tpu_workers(rayStartParams={"resources": typed} if typed else {})
    assert f"--resources={passed}" in flags(build_pod(stored(group), "tpu"))


def test_true_and_false_become_switches():
    params = {"verbose": "true", "no-redirect-output": "false", "include-dashboard": "false"}
    found = flags(build_pod(stored(head={"rayStartParams": params})))
    assert {"--verbose", "--include-dashboard=false"} <= set(found)
    assert not any("redirect" in flag for flag in found)


def test_a_users_command_runs_first_unless_it_starts_ray():
    def args(command):
        return ray_of(build_pod(stored(head={"template": template(args=[command])})))["args"][0]

    assert args("echo hi").startswith("echo hi && ulimit")
    assert args("ray start --head") == "ray start --head"


@pytest.mark.parametrize(
    ("version", "kind"), [("2.53.0", "httpGet"), ("2.9.3", "exec"), ("", "exec")]
)
def test_probes_follow_the_ray_version(version, kind):
    assert kind in ray_of(build_pod(stored(rayVersion=version)))["readinessProbe"]


def test_the_autoscaler_shares_a_volume_named_ray_logs():
    head = template(volumeMounts=[{"name": "ray-logs", "mountPath": "/tmp/ray"}])
    head["spec"]["volumes"] = [{"name": "ray-logs", "emptyDir": {"sizeLimit": "9Gi"}}]
    pod = build_pod(stored(head={"template": head}, enableInTreeAutoscaling=True))
    assert pod["spec"]["volumes"] == [
        {"name": "ray-logs", "emptyDir": {"sizeLimit": "9Gi"}},
        {"name": "shared-mem", "emptyDir": {"medium": "Memory", "sizeLimit": "2Gi"}},
    ]
    assert pod["spec"]["containers"][1]["volumeMounts"] == [ray_of(pod)["volumeMounts"][0]]
    assert "--no-monitor" in flags(pod)
