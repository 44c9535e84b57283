"""Plans for a new cluster, which need no credentials."""

import json
import shlex
import subprocess
import sys

import pytest

import kuberay_nb as kn
from kuberay_nb import cloud
from kuberay_nb._core import labels
from kuberay_nb.cloud._steps import NodePool

WHERE = {"project": "demo-project", "gke_cluster": "ray", "zone": "us-east5-a"}
V6E = kn.Slice("v6e", "4x4")
FLEX = {labels.FLEX_START: "true"}


def design(accelerator=V6E, **options):
    return kn.ClusterSpec("a", workers=[kn.WorkerGroup("w", accelerator=accelerator, **options)])


def planned(spec, **options):
    return cloud.plan(spec, **{**WHERE, **options})


def pools(plan, group="w"):
    return [step for step in plan._steps if isinstance(step, NodePool) and group in step.groups]


def flags(plan, name):
    (words,) = [words for words in map(shlex.split, plan.commands) if name in words[:6]]
    return set(words)


def test_each_multi_host_slice_up_to_the_maximum_gets_a_pool_that_starts_empty():
    plan = planned(design(replicas=1, min_replicas=0, max_replicas=3))
    assert [(pool.min_nodes, pool.max_nodes) for pool in pools(plan)] == [(0, 4)] * 3
    assert {"--tpu-topology=4x4", "--num-nodes=0", "--max-nodes=4"} <= flags(
        plan, pools(plan)[0].name
    )
    assert pools(plan)[0].disk_type == "hyperdisk-balanced"
    assert plan.idle_price_per_hour == pytest.approx(0.10 + 0.134 + 0.0137, abs=0.001)
    assert plan.price_per_hour == pytest.approx(3 * 16 * 2.70, abs=1)
    assert plan.steps["price_per_hour"].sum() == pytest.approx(plan.price_per_hour)


def test_without_scaling_from_zero_only_the_starting_slices_are_on():
    plan = planned(design(replicas=1, min_replicas=0, max_replicas=2), scale_from_zero=False)
    assert [(pool.min_nodes, pool.autoscales) for pool in pools(plan)] == [(4, False), (0, True)]
    assert plan.idle_price_per_hour > 16 * 2.70


def test_single_host_slices_share_a_pool_with_no_topology():
    plan = planned(design(kn.Slice("v6e", "2x2"), replicas=3))
    (pool,) = pools(plan)
    assert pool.max_nodes == 3
    assert "placement_policy" not in pool.body
    assert not any("topology" in line for line in plan.commands)


def test_multi_host_tpu7x_has_one_workload_policy_in_place_of_a_topology():
    plan = planned(design(kn.Slice("tpu7x", "2x2x2"), replicas=2), zone="us-central1-c")
    assert list(plan.steps["kind"][:3]) == ["GKE cluster", "workload policy", "node pool"]
    assert "--accelerator-topology=2x2x2" in flags(plan, "ray-tpu7x-2x2x2")
    for pool in pools(plan):
        assert pool.body["placement_policy"] == {"policy_name": "ray-tpu7x-2x2x2"}
    assert not any("--tpu-topology" in line for line in plan.commands)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"spot": True}, {"--spot", f"--node-taints={labels.SPOT}=true:NoSchedule"}),
        ({"reservation": "r"}, {"--reservation-affinity=specific", "--reservation=r"}),
        ({"node_selector": FLEX}, {"--flex-start", "--num-nodes=0", "--no-enable-autorepair"}),
        ({"node_selector": {"team": "a"}}, {"--node-labels=team=a"}),
        ({"node_selector": {labels.ZONE: "us-east5-b"}}, {"--node-locations=us-east5-b"}),
    ],
)
def test_a_pool_follows_its_groups_selectors(options, expected):
    plan = planned(design(**options), scale_from_zero=False)
    assert expected <= flags(plan, pools(plan)[0].name)


def test_spill_gets_a_storage_class_or_a_larger_boot_disk():
    own = planned(design(spill=kn.SpillVolume("1Ti")))
    assert json.loads(shlex.split(own.commands[-1])[1])["parameters"] == {
        "type": "hyperdisk-balanced"
    }
    on_boot = planned(design(spill=kn.SpillVolume("1Ti", kind="emptyDir")))
    assert pools(on_boot)[0].disk_gib > 1024 + 100
    assert "storage class" not in set(on_boot.steps["kind"])


def test_buckets_get_the_fuse_add_on_and_workload_identity():
    plan = planned(design(mounts={"/data": kn.Bucket("some-bucket")}))
    assert plan._steps[0].body["addons_config"]["gcs_fuse_csi_driver_config"]["enabled"]
    assert "--workload-pool=demo-project.svc.id.goog" in flags(plan, "ray")
    assert "--workload-metadata=GKE_METADATA" in flags(plan, pools(plan)[0].name)


def test_a_group_may_select_workload_identity_without_mounting_a_bucket():
    plan = planned(design(node_selector={"iam.gke.io/gke-metadata-server-enabled": "true"}))
    assert "--workload-metadata=GKE_METADATA" in flags(plan, pools(plan)[0].name)
    assert "metadata-server" not in " ".join(flags(plan, pools(plan)[0].name))


def test_groups_that_need_the_same_nodes_share_a_pool():
    (pool,) = pools(planned(design(None, replicas=3)))
    assert (pool.machine_type, pool.max_nodes, len(pool.groups)) == ("e2-standard-4", 4, 2)


def test_small_workers_leave_a_node_to_a_head_that_waits_for_its_disk():
    workers = [kn.WorkerGroup("w", cpu=1, memory="4Gi", replicas=2)]
    spec = kn.ClusterSpec("a", head=kn.Head(spill=kn.SpillVolume("20Gi")), workers=workers)
    plan = planned(spec)
    assert [pool.max_nodes for pool in pools(plan, labels.HEAD_GROUP)] == [2]
    assert kn.preflight(spec, plan.inventory).fits


def test_names_repeat_for_the_same_pool_only():
    one, two, spot = (
        [pool.name for pool in pools(planned(design(**options)))]
        for options in ({}, {"replicas": 2}, {"spot": True})
    )
    assert one == two[:1] != spot


def test_jobs_and_services_plan_their_clusters():
    job = kn.JobSpec("j", "python a.py", cluster=design())
    service = kn.ServiceSpec("s", "app:app", cluster=design())
    assert pools(planned(job)) == pools(planned(service)) == pools(planned(design()))
    assert planned(kn.JobSpec("j", "python a.py", cluster="other")).commands == []


def test_a_zone_that_lacks_the_generation_is_named_with_those_that_have_it():
    (note,) = planned(design(), zone="us-west1-c").notes
    assert "us-west1-c is not known to have v6e" in note
    assert "us-east5-b" in note
    assert pools(planned(design(), zone=None, location="us-central1"))[0].zone == "us-central1-b"


def test_a_missing_price_is_not_zero():
    plan = planned(design(kn.GPU("nvidia-b200", 8), spot=True))
    assert plan.price_per_hour is None
    assert "no price" in repr(plan)


@pytest.mark.parametrize(
    ("options", "where", "message"),
    [
        ({}, {"project": None}, "needs project="),
        ({}, {"project": "p; rm -r"}, "project must be"),
        ({}, {"gke_cluster": "--help"}, "gke_cluster must be"),
        ({}, {"location": "us-west1"}, "cannot have nodes in us-east5-a"),
        ({}, {"location": "us-west1", "zone": None}, "No zone of us-west1.*us-east5-a"),
        ({}, {"location": "us-south1-ai1b", "zone": None}, "location='us-south1-b'"),
        ({"cpu": 500}, {}, "500 of cpu"),
        ({"spot": True, "node_selector": FLEX}, {}, "both spot and flex-start"),
        ({"node_selector": {"kubernetes.io/hostname": "n"}}, {}, "would not have the label"),
        ({"replicas": 2, "node_selector": {labels.NODE_POOL: "p"}}, {}, "cannot hold all"),
        ({"node_selector": {labels.NODE_POOL: "default-pool"}}, {}, "keeps for GKE's own"),
        ({"replicas": 10**6}, {}, "at most 15,000 nodes"),
        ({"accelerator": kn.GPU("nvidia-l4", 9)}, {}, "no known machine"),
    ],
)
def test_what_cannot_be_planned_is_refused(options, where, message):
    with pytest.raises(kn.InvalidSpec, match=message):
        planned(design(**options), **where)


def test_hostile_text_in_a_manifest_stays_text():
    manifest = design().to_manifest()
    group = manifest["spec"]["workerGroupSpecs"][0]
    group["groupName"] = "<img src=x> $(id)"
    plan = planned(kn.ClusterSpec.from_manifest(manifest))
    assert "&lt;img src=x&gt;" in plan._repr_html_()
    assert "<img" not in plan._repr_html_()
    assert not any("$(" in line for line in plan.commands)
    group["template"]["spec"]["nodeSelector"]["team"] = "a,b=$(id)"
    with pytest.raises(kn.InvalidSpec):
        planned(kn.ClusterSpec.from_manifest(manifest))


def test_a_plan_loads_none_of_googles_clients():
    # The Kubernetes client imports google.auth by itself, where that is installed.
    code = (
        "import sys, kuberay_nb as kn; from kuberay_nb import cloud;"
        f"cloud.plan(kn.ClusterSpec('a'), **{WHERE})._repr_html_();"
        "print([n for n in sys.modules if n.startswith(('google.cloud.', 'google.api_core'))])"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"


@pytest.mark.parametrize("where", [{"zone": "us-central1-b"}, {"zone": None}])
def test_a_zonal_cluster_keeps_its_first_pool_in_its_own_zone(where):
    plan = planned(design(), location="us-central1-a", **where)
    assert plan._steps[0].body["locations"] == ["us-central1-a"]
    assert "--node-locations=us-central1-a" in flags(plan, "ray")
    assert pools(plan)[0].zone == "us-central1-b"


@pytest.mark.parametrize(
    ("where", "location"),
    [
        ({"zone": "us-south1-ai1b"}, "us-south1-b"),
        ({"zone": None, "location": "us-south1"}, "us-south1"),
    ],
)
def test_only_tpus_go_to_an_ai_zone(where, location):
    plan = planned(design(), **where)
    assert f"--location={location}" in flags(plan, "ray")
    assert list(plan.steps["zone"]) == ["us-south1-b", "us-south1-ai1b", "us-south1-b"]
