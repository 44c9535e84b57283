"""What a design tells Ray's autoscaler, read back by the autoscaler's own code."""

import os
import subprocess
import sys

import pytest

import kuberay_nb as kn

SLICES = kn.WorkerGroup("tpu", accelerator=kn.Slice("v6e", "8x8"), min_replicas=0, max_replicas=2)
CPUS = kn.WorkerGroup("cpu", min_replicas=0, max_replicas=2)
LAUNCHES = "AUTOSCALER_MAX_CONCURRENT_LAUNCHES"
PATIENCE = "RAY_AUTOSCALER_RECONCILE_ALLOCATE_STATUS_TIMEOUT_S"


def design(*workers, ray_version="2.55.0", **keywords):
    return kn.ClusterSpec("demo", workers=workers, ray_version=ray_version, **keywords)


def env(spec):
    entries = spec.to_manifest()["spec"].get("autoscalerOptions", {}).get("env", [])
    return {entry["name"]: entry["value"] for entry in entries}


@pytest.mark.slow
def test_ray_reads_the_variables():
    program = (
        "from ray.autoscaler.v2.instance_manager import config as c;"
        "print(c.AUTOSCALER_MAX_CONCURRENT_LAUNCHES,"
        " c.InstanceReconcileConfig().allocate_status_timeout_s)"
    )
    variables = dict.fromkeys(env(design(SLICES, ray_version="2.52.0")), "77")
    read = subprocess.check_output([sys.executable, "-c", program], env=os.environ | variables)
    assert read.split() == [b"77", b"77"]


def test_it_may_launch_whole_slices_and_waits_for_new_nodes():
    assert env(design(SLICES)) == {LAUNCHES: "1000"}
    assert env(design(CPUS, ray_version="2.53.0")) == {PATIENCE: "3600"}
    assert env(design(CPUS, ray_version="2.54.0")) == {}


def test_the_variables_follow_edits_in_any_order():
    whole = design(SLICES, ray_version="2.52.0", auth=None)
    assert (
        design(CPUS).replace(workers=[SLICES]).replace(auth=None).replace(ray_version="2.52.0")
        == whole
    )
    assert "autoscalerOptions" not in whole.replace(autoscaling=False).to_manifest()["spec"]


def test_a_loaded_design_keeps_its_own_value_or_none():
    manifest = design(SLICES).to_manifest()
    manifest["spec"]["autoscalerOptions"]["env"][0]["value"] = "64"
    assert env(kn.ClusterSpec.from_manifest(manifest).replace(auth="token")) == {LAUNCHES: "64"}
    del manifest["spec"]["autoscalerOptions"]
    saved = kn.ClusterSpec.from_manifest(manifest)
    assert env(saved.replace_group("tpu", max_replicas=3)) == {}
    assert kn.repair(saved).spec == design(SLICES)


def test_a_ray_that_takes_hosts_for_slices_may_not_scale_them():
    with pytest.raises(kn.InvalidSpec, match=r"each host for a slice.*2\.51"):
        design(SLICES, ray_version="2.50.0")
    fixed = SLICES.replace(min_replicas=1, max_replicas=1)
    assert design(fixed, CPUS, ray_version="2.50.0").autoscaling
