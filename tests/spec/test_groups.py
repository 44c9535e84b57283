import re

import pytest

from kuberay_nb._core.errors import InvalidSpec
from kuberay_nb._core.manifest import CONTAINER, POD, dig, env_value
from kuberay_nb._core.quantities import GIB, parse_quantity
from kuberay_nb._hardware.machines import GPU
from kuberay_nb._hardware.slices import Slice
from kuberay_nb._hardware.tpus import MACHINES, allocatable_cpu, allocatable_memory
from kuberay_nb._spec.groups import Head, WorkerGroup
from kuberay_nb._spec.options.container import Secret
from kuberay_nb._spec.options.mounts import Bucket, Claim
from kuberay_nb._spec.spill_volume import SpillVolume
from tests.hardware.shapes import CONFIRMED, row_id, slice_of

V6E = Slice("v6e", "4x4")


def pod(group):
    return dig(group.to_manifest(), *POD)


def container(group):
    return dig(group.to_manifest(), *CONTAINER)


@pytest.mark.parametrize("row", CONFIRMED, ids=row_id)
def test_a_tpu_group_takes_whole_hosts_and_fits_them(row):
    group = WorkerGroup("tpu", accelerator=slice_of(row), replicas=2)
    assert group.to_manifest()["numOfHosts"] == int(row["hosts"])
    assert group.pods == 2 * int(row["hosts"])
    assert pod(group)["nodeSelector"] == {
        "cloud.google.com/gke-tpu-accelerator": row["gke_accelerator"],
        "cloud.google.com/gke-tpu-topology": row["topology"],
    }
    requests = container(group)["resources"]["requests"]
    assert requests == container(group)["resources"]["limits"]
    assert requests["google.com/tpu"] == row["chips_per_host"]
    machine = MACHINES[row["machine_type"]]
    assert machine.vcpus / 2 < int(requests["cpu"]) < allocatable_cpu(machine.vcpus) - 2
    room = allocatable_memory(machine.memory_bytes)
    assert room / 2 < parse_quantity(requests["memory"]) < room - 4 * GIB


def test_tpu_metrics_are_on():
    ray = container(WorkerGroup("tpu", accelerator=V6E))
    # Kubernetes expands $(NAME) only from earlier entries.
    assert ray["env"][0]["valueFrom"] == {"fieldRef": {"fieldPath": "status.hostIP"}}
    assert env_value(ray, "TPU_DEVICE_PLUGIN_ADDR") == f"$({ray['env'][0]['name']}):2112"
    assert 8431 in [port["containerPort"] for port in ray["ports"]]


def test_the_head_runs_no_tasks_unless_asked():
    params = Head(ray_start_params={"--include_dashboard": True}).to_manifest()["rayStartParams"]
    assert params == {"num-cpus": "0", "include-dashboard": "true"}
    assert Head(run_tasks=True).to_manifest()["rayStartParams"] == {}


@pytest.mark.parametrize(
    ("keyword", "value", "empty"),
    [
        ("accelerator", V6E, None),
        ("accelerator", Slice("v5e", "2x4", machine_type="ct5lp-hightpu-4t"), None),
        ("accelerator", GPU("nvidia-l4", 2), None),
        ("accelerator", GPU(None), None),
        ("replicas", 3, 1),
        ("cpu", 0.5, 2),
        ("memory", "16Gi", "8Gi"),
        ("object_store", "4Gi", None),
        ("image", "example/ray:1", None),
        ("spill", SpillVolume("200Gi", storage_class="fast"), None),
        ("spill", SpillVolume("20Gi", kind="emptyDir"), None),
        ("spill", SpillVolume(claim="scratch"), None),
        ("mounts", {"/a": Bucket("gs://b/x/y", read_only=True), "/b": Claim("c")}, None),
        ("env", {"A": "1", "TOKEN": Secret("hf", "token")}, None),
        ("service_account", "trainer", None),
        ("spot", True, False),
        ("reservation", "mine", None),
        ("reservation", "projects/p/reservations/ours", None),
        ("node_selector", {"example.com/pool": "a"}, None),
        ("tolerations", ({"key": "team", "operator": "Exists"},), None),
        ("labels", {"team": "ml"}, None),
        ("annotations", {"note": "any text"}, None),
        ("ray_start_params", {"num-cpus": "0"}, None),
    ],
)
def test_an_option_reads_back_and_leaves_no_trace_when_undone(keyword, value, empty):
    plain, group = WorkerGroup("g"), WorkerGroup("g", **{keyword: value})
    assert getattr(group, keyword) == value
    assert plain.replace(**{keyword: value}) == group != plain
    assert group.replace(**{keyword: empty}) == plain


@pytest.mark.parametrize("old", [None, V6E, Slice("v5e", "1x1"), GPU("nvidia-l4")])
@pytest.mark.parametrize("new", [None, V6E, Slice("v5p", "2x2x2"), GPU("nvidia-h100-80gb", 8)])
def test_defaults_follow_the_accelerator_and_choices_stay(old, new):
    options = {"spill": SpillVolume("50Gi"), "cpu": 7}
    changed = WorkerGroup("g", accelerator=old, **options).replace(accelerator=new)
    assert changed == WorkerGroup("g", accelerator=new, **options)


@pytest.mark.parametrize(
    ("given", "changes", "expected"),
    [
        ({"replicas": 0}, {}, (0, 0, 0)),
        ({"max_replicas": 4}, {}, (1, 1, 4)),
        ({"min_replicas": 0, "max_replicas": 4}, {}, (0, 0, 4)),
        ({"min_replicas": 2}, {}, (2, 2, 2)),
        ({"replicas": 2, "min_replicas": 0}, {}, (0, 2, 2)),
        ({"replicas": 2}, {"replicas": 5}, (5, 5, 5)),
        ({"max_replicas": 4}, {"replicas": 3}, (1, 3, 4)),
        ({"max_replicas": 4}, {"replicas": 6}, (1, 6, 6)),
        ({"replicas": 3}, {"max_replicas": 2}, (2, 2, 2)),
    ],
)
def test_bounds_never_clamp_replicas(given, changes, expected):
    manifest = WorkerGroup("g", **given).replace(**changes).to_manifest()
    assert (manifest["minReplicas"], manifest["replicas"], manifest["maxReplicas"]) == expected


def test_the_count_of_joined_slices_follows_replicas():
    group = WorkerGroup("tpu", accelerator=V6E, replicas=2, multislice=True)
    assert env_value(container(group), "MEGASCALE_NUM_SLICES") == "2"
    assert env_value(container(group.replace(replicas=3)), "MEGASCALE_NUM_SLICES") == "3"


def test_json_start_params_are_quoted_for_bash():
    for resources in ({"a": 1}, '{"a":1}', "'{\"a\":1}'"):
        group = WorkerGroup("g", ray_start_params={"resources": resources})
        assert group.ray_start_params == {"resources": "'{\"a\":1}'"}


def test_a_bucket_gets_its_sidecar_and_a_claim_one_volume():
    group = WorkerGroup("g", mounts={"/data/": Bucket("b"), "/x": Claim("c"), "/y": Claim("c")})
    assert group.pod_template["metadata"]["annotations"] == {"gke-gcsfuse/volumes": "true"}
    bucket, claim = pod(group)["volumes"]
    assert bucket["csi"]["driver"] == "gcsfuse.csi.storage.gke.io"
    assert claim["persistentVolumeClaim"] == {"claimName": "c"}
    assert list(group.mounts) == ["/data", "/x", "/y"]


def test_a_pod_template_is_merged_last_and_by_name():
    ray = {
        "env": [{"name": "TOKEN", "value": "none"}, {"name": "A", "$patch": "delete"}],
        "resources": {"limits": {"cpu": None, "memory": "9Gi"}},
    }
    template = {"spec": {"containers": [{"name": "log", "image": "shipper"}, ray], "priority": 1}}
    group = WorkerGroup(
        "g", env={"A": 1, "B": True, "TOKEN": Secret("s", "k")}, pod_template=template
    )
    assert [container["name"] for container in pod(group)["containers"]] == ["ray-worker", "log"]
    assert group.env == {"B": "true", "TOKEN": "none"}
    assert container(group)["resources"]["limits"] == {"memory": "9Gi"}
    assert pod(group)["priority"] == 1
    assert "name" not in ray


@pytest.mark.parametrize(
    ("options", "says"),
    [
        ({"replica": 2}, "Did you mean 'replicas'"),
        ({"replicas": "2"}, "whole number"),
        ({"replicas": -1}, "from 0"),
        ({"replicas": 5, "max_replicas": 2}, "replicas <= max_replicas"),
        ({"accelerator": "v6e-16"}, "Slice('v6e-16')"),
        ({"cpu": 0}, "positive"),
        ({"cpu": "4Gi"}, "positive"),
        ({"memory": 16}, "'16Gi'"),
        ({"memory": "512m"}, "512Mi"),
        ({"object_store": "10Mi"}, "75Mi"),
        ({"spill": "200Gi"}, "SpillVolume('200Gi')"),
        ({"mounts": {"data": Bucket("b")}}, "absolute"),
        ({"mounts": {"/tmp/ray": Claim("c")}}, "spill="),
        ({"mounts": {"/data": "gs://b"}}, "Bucket('name')"),
        ({"env": ["A=1"]}, "dict"),
        ({"env": {"A": None}}, "text or a number"),
        ({"labels": {"team": "two words"}}, "not a Kubernetes label"),
        ({"tolerations": [{"keys": "a"}]}, "Did you mean 'key'"),
        ({"spot": "false"}, "True or False"),
        ({"spot": True, "reservation": "r"}, "Choose spot or reservation"),
        ({"spot": True, "accelerator": Slice("v3", "4x4")}, "no Spot"),
        ({"multislice": True, "accelerator": V6E}, "2 or more"),
        ({"multislice": True, "accelerator": Slice("v6e", "2x2"), "replicas": 2}, "several hosts"),
        ({"pod_template": {"nodeSelector": {}}}, "{'spec': {'nodeSelector'"),
        ({"pod_template": {"spec": {"containers": [{"name": "ray"}]}}}, "'ray-worker'"),
    ],
)
def test_a_bad_argument_names_the_fix(options, says):
    with pytest.raises(InvalidSpec, match=re.escape(says)):
        WorkerGroup("g", **options)


def test_a_credential_given_as_a_secret_is_not_echoed():
    with pytest.raises(InvalidSpec) as caught:
        Secret("hf_Marker", "token")
    assert "marker" not in str(caught.value).lower()
