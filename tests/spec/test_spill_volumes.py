import json

import pytest

from kuberay_nb._core.manifest import CONTAINER, POD, dig, env_value, pods_per_claim
from kuberay_nb._hardware.slices import Slice
from kuberay_nb._spec.cluster import ClusterSpec
from kuberay_nb._spec.groups import Head, WorkerGroup
from kuberay_nb._spec.options.mounts import Claim
from kuberay_nb._spec.spill_volume import SpillVolume, spill_volume_of

DISK = SpillVolume("200Gi")
BOOT = SpillVolume("20Gi", kind="emptyDir")
CLAIM = SpillVolume(claim="scratch")


def design(version, *, head=None, first=CLAIM):
    workers = [WorkerGroup("a", spill=first), WorkerGroup("b", spill=DISK), WorkerGroup("c")]
    return ClusterSpec(
        "demo", head=Head(spill=head), workers=workers, ray_version=version, auth=None
    )


def directories(spec):
    groups = [group.to_manifest() for group in (spec.head, *spec.workers)]
    return [group["rayStartParams"].get("object-spilling-directory") for group in groups]


def mount_paths(group):
    mounts = dig(group.to_manifest(), *CONTAINER, "volumeMounts", default=[])
    return [mount["mountPath"] for mount in mounts]


@pytest.mark.parametrize(
    ("tpu", "storage_class"),
    [("v6e-16", "hyperdisk-balanced"), ("tpu7x-8", "hyperdisk-balanced"), ("v5e-4", None)],
)
def test_a_disk_suits_its_machine_and_ray_can_write_to_it(tpu, storage_class):
    pod = WorkerGroup("g", accelerator=Slice.parse(tpu), spill=DISK).pod_template["spec"]
    claim = pod["volumes"][0]["ephemeral"]["volumeClaimTemplate"]["spec"]
    assert claim.get("storageClassName") == storage_class
    assert claim["resources"] == {"requests": {"storage": "200Gi"}}
    assert pod["containers"][0]["volumeMounts"] == [{"name": "ray-logs", "mountPath": "/tmp/ray"}]
    assert pod["securityContext"]["fsGroup"] == 100


def test_an_empty_dir_reserves_the_boot_disk():
    pod = WorkerGroup("g", spill=BOOT).pod_template["spec"]
    assert pod["volumes"] == [{"name": "ray-logs", "emptyDir": {"sizeLimit": "20Gi"}}]
    for side in ("requests", "limits"):
        assert pod["containers"][0]["resources"][side]["ephemeral-storage"] == "20Gi"


def test_from_ray_2_55_a_workers_claim_concerns_only_that_worker():
    spec = design("2.55.0")
    assert directories(spec) == [None, "/mnt/ray-spill", None, None]
    assert mount_paths(spec.head) == []


@pytest.mark.parametrize(("version", "head"), [("2.46.0", None), ("2.61.0", CLAIM)])
def test_where_the_heads_directory_rules_every_pod_has_that_path(version, head):
    spec = design(version, head=head)
    assert directories(spec) == ["/mnt/ray-spill"] * 4
    assert all("/mnt/ray-spill" in mount_paths(group) for group in (spec.head, *spec.workers))
    assert [group.spill for group in spec.workers] == [CLAIM, DISK, None]


def test_before_ray_2_45_the_heads_env_names_the_directory():
    spec = design("2.9.3")
    config = env_value(dig(spec.head.to_manifest(), *CONTAINER), "RAY_object_spilling_config")
    assert json.loads(config)["params"] == {"directory_path": "/mnt/ray-spill"}
    assert directories(spec) == [None] * 4
    assert spec.group("a").spill == CLAIM


@pytest.mark.parametrize("version", ["2.9.3", "2.46.0", "2.61.0"])
@pytest.mark.parametrize("old", [None, DISK, BOOT, CLAIM])
@pytest.mark.parametrize("new", [None, DISK, BOOT, CLAIM])
def test_changing_the_volume_equals_designing_with_it(version, old, new):
    assert design(version, first=old).replace_group("a", spill=new) == design(version, first=new)
    assert design("2.46.0", first=new).replace(ray_version=version) == design(version, first=new)


def test_a_group_taken_from_a_cluster_leaves_its_stand_in_behind():
    other = design("2.46.0").group("b")
    assert ClusterSpec("x", workers=[other]) == ClusterSpec(
        "x", workers=[WorkerGroup("b", spill=DISK)]
    )


def test_a_running_pod_names_its_directory_in_its_command():
    pod = dig(WorkerGroup("g", mounts={"/data": Claim("c")}, spill=DISK).to_manifest(), *POD)
    assert spill_volume_of(pod) == DISK
    pod["containers"][0]["args"] = ["ray start --object-spilling-directory=/data/spill  --block"]
    assert spill_volume_of(pod) == SpillVolume(claim="c")
    assert spill_volume_of(pod, directory="/database") is None


def test_pods_are_counted_for_each_claim():
    workers = [
        WorkerGroup("tpu", accelerator=Slice("v6e", "4x4"), max_replicas=2, spill=CLAIM),
        WorkerGroup("cpu", mounts={"/a": Claim("own"), "/b": Claim("own")}),
    ]
    manifest = ClusterSpec("demo", head=Head(spill=CLAIM), workers=workers).to_manifest()
    assert pods_per_claim(manifest) == {"scratch": 9, "own": 1}
