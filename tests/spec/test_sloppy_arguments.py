"""Values as they come out of a DataFrame, a division or an enum mean what the plain ones do."""

import enum
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import kuberay_nb as kn
from kuberay_nb._core.manifest import env_value

V6E = kn.Slice("v6e", "4x4")


class Stage(str, enum.Enum):
    DEV = "dev"


def cluster(**options):
    return kn.ClusterSpec("demo", workers=[kn.WorkerGroup("g", **options)])


@pytest.mark.parametrize(
    ("keyword", "sloppy", "plain"),
    [
        ("replicas", 8 / 4, 2),
        ("replicas", np.float64(2), 2),
        ("cpu", 0.1 + 0.2, "300m"),
        ("spot", np.True_, True),
        ("env", {np.str_("A"): np.str_("b")}, {"A": "b"}),
        ("env", {"A": Path("/data"), "B": Stage.DEV}, {"A": "/data", "B": "dev"}),
        ("env", {"A": np.True_, "B": np.float32(0.1)}, {"A": "true", "B": "0.1"}),
        ("env", {"A": kn.Secret("s", np.str_("k"))}, {"A": kn.Secret("s", "k")}),
        ("labels", {"stage": Stage.DEV}, {"stage": "dev"}),
        ("mounts", {Path("/d"): kn.Claim("c", read_only=np.False_)}, {"/d": kn.Claim("c")}),
        ("ray_start_params", {"resources": {"a": np.int64(1)}}, {"resources": {"a": 1}}),
        ("pod_template", {"spec": {"priority": np.int64(3)}}, {"spec": {"priority": 3}}),
        ("accelerator", kn.Slice("v6e", np.array([4, 4])), V6E),
    ],
)
def test_it_writes_the_same_yaml(keyword, sloppy, plain):
    assert cluster(**{keyword: sloppy}).to_yaml() == cluster(**{keyword: plain}).to_yaml()


def test_an_inventory_takes_a_row_of_a_frame():
    row = pd.DataFrame({"cpu": [8], "memory": [2.0**35], "nodes": [2]}).iloc[0]
    assert kn.preflight(cluster(), kn.Inventory({"a": dict(row)})).fits


@pytest.mark.parametrize("value", [pd.NA, float("nan"), np.array([1, 2]), 2.5], ids=repr)
@pytest.mark.parametrize(
    "call",
    [
        lambda value: cluster(replicas=value),
        lambda value: cluster(reservation=value),
        lambda value: kn.ClusterSpec("a", image=value),
        lambda value: kn.ClusterSpec("a", auth=value),
        lambda value: kn.ClusterSpec("a", service_account=value),
        lambda value: cluster().group(value),
        lambda value: cluster().replace_group(value, cpu=1),
        lambda value: kn.check(cluster(), ignore=value),
        lambda value: kn.repair(cluster(), findings=value),
        lambda value: kn.Prices().slice_per_hour(value),
    ],
)
def test_a_value_that_means_nothing_is_refused(call, value):
    with pytest.raises(kn.InvalidSpec):
        call(value)


@pytest.mark.parametrize("value", [pd.NA, float("nan")], ids=repr)
def test_a_missing_value_never_becomes_text(value):
    with pytest.raises(kn.InvalidSpec, match="env"):
        cluster(env={"A": "b"}).replace_group("g", env={"A": value})


def test_none_and_one_stand_for_lists():
    spec = cluster(accelerator=V6E, spill=kn.SpillVolume("9Gi", storage_class="standard"))
    (finding,) = kn.check(spec, ignore=None)
    assert kn.check(kn.repair(spec, findings=finding).spec) == []


def test_sizes_past_what_can_exist_are_named():
    with pytest.raises(kn.InvalidSpec, match="Check its unit"):
        cluster(memory="1e30")
    with pytest.raises(kn.InvalidSpec, match="Check its unit"):
        kn.plan_spill("9Ei", pattern="hold", pods=1, object_store="1Gi")
    plan = kn.plan_spill(2**60 - 1, pattern="shuffle-keep", pods=3, object_store="1Ei", skew=1)
    assert plan.live_bytes_per_pod == 0
    assert "no GKE disk is over 64 TiB" in repr(plan)
    findings = kn.check(cluster(accelerator=V6E, spill=plan.volume))
    assert [finding.code for finding in findings] == ["disk-too-large"]


@pytest.mark.parametrize(
    ("counts", "slices"),
    [({"min_replicas": 0}, "4"), ({"min_replicas": 1}, "4"), ({"replicas": 2}, "2")],
)
def test_a_multislice_group_that_will_grow_counts_its_full_size(counts, slices):
    def count(group):
        return env_value(group.pod_template["spec"]["containers"][0], "MEGASCALE_NUM_SLICES")

    group = kn.WorkerGroup("tpu", accelerator=V6E, multislice=True, max_replicas=4, **counts)
    assert count(group) == slices
    assert count(group.replace(replicas=0, max_replicas=3)) == "3"


@pytest.mark.parametrize("form", ["to_manifest", "to_yaml"])
@pytest.mark.parametrize("keyword", ["name", "accelerator", "cpu", "memory", "spill", "replicas"])
def test_a_manifest_in_the_wrong_place_is_not_echoed(form, keyword):
    manifest = getattr(cluster(env={"TOKEN": "hunter2"}), form)()
    for call in (
        lambda: kn.WorkerGroup(**{"name": "g", keyword: manifest}),
        lambda: kn.ClusterSpec(manifest),
    ):
        with pytest.raises(kn.InvalidSpec) as error:
            call()
        assert "hunter2" not in str(error.value)


@pytest.mark.parametrize(("keyword", "example"), [("tpu", "Slice"), ("gpu", "GPU")])
def test_tpu_and_gpu_point_to_accelerator(keyword, example):
    for make in (
        lambda **guess: kn.WorkerGroup("a", **guess),
        lambda **guess: kn.ClusterSpec("a", **guess),
        kn.WorkerGroup("a").replace,
        kn.Head,
    ):
        with pytest.raises(kn.InvalidSpec, match=f"accelerator=kn.{example}"):
            make(**{keyword: 4})
    with pytest.raises(kn.InvalidSpec, match="chips="):
        kn.Request(**{keyword: 4})
