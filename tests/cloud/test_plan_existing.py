"""Plans for a cluster that exists, read through Google's real client."""

import json

import pytest

import kuberay_nb as kn
from kuberay_nb import cloud
from kuberay_nb._core import labels
from kuberay_nb.cloud._steps import NodePool
from tests.cloud.google_server import denied
from tests.cloud.test_plan import WHERE, design, planned, pools

CLUSTER = "/v1/projects/{project}/locations/{location}/clusters/{name}"
RAY = {"addons_config": {"ray_operator_config": {"enabled": True}}}
IDENTITY = {"workload_identity_config": {"workload_pool": "demo-project.svc.id.goog"}}


def serve(google, **fields):
    from google.cloud.container_v1 import Cluster

    body = json.loads(Cluster.to_json(Cluster({"name": "ray", "status": "RUNNING", **fields})))
    google.route("GET", CLUSTER, lambda call, **parts: body)


def bodies(plan):
    return [step.body for step in plan._steps if isinstance(step, NodePool)]


@pytest.mark.parametrize("accelerator", [kn.Slice("v6e", "4x4"), kn.GPU("nvidia-tesla-t4"), None])
def test_pools_that_are_scaled_to_zero_are_left_out(google, accelerator):
    spec = design(accelerator, replicas=2, spot=True)
    serve(google, node_pools=bodies(planned(spec)), **RAY)
    plan = planned(spec, existing=True)
    assert plan.commands == []
    assert kn.preflight(spec, plan.inventory).fits


def test_a_larger_design_adds_only_the_slices_that_are_missing(google):
    serve(google, node_pools=bodies(planned(design(replicas=2))), **RAY)
    larger = design(replicas=3)
    assert list(planned(larger, existing=True)._steps) == pools(planned(larger))[2:]


def test_a_pool_with_workload_identity_is_not_planned_again(google):
    spec = design(node_selector={labels.METADATA_SERVER: "true"})
    serve(google, node_pools=bodies(planned(spec)), **RAY, **IDENTITY)
    assert planned(spec, existing=True).commands == []


def test_a_pool_from_before_workload_identity_serves_no_bucket(google):
    serve(google, node_pools=bodies(planned(design())), **RAY, **IDENTITY)
    (pool,) = pools(planned(design(mounts={"/data": kn.Bucket("some-bucket")}), existing=True))
    assert pool.workload_identity


@pytest.mark.parametrize("zone", ["us-east5-a", "us-east5-b"])
def test_a_pool_of_several_zones_has_its_share_in_each(google, zone):
    gpu = kn.GPU("nvidia-l4")
    spread, head = bodies(planned(design(gpu, replicas=2)))
    serve(google, node_pools=[{**spread, "locations": ["us-east5-a", "us-east5-b"]}, head], **RAY)
    pinned = design(gpu, replicas=3, node_selector={labels.ZONE: zone})
    assert [pool.max_nodes for pool in pools(planned(pinned, existing=True))] == [1]


def test_the_node_for_gkes_own_pods_does_not_pass_for_empty(google):
    cluster, *rest = planned(design())._steps
    serve(google, **cluster.body)
    assert list(planned(design(), existing=True)._steps) == rest


def test_features_are_turned_on_one_at_a_time(google):
    from google.cloud.container_v1 import ClusterUpdate

    serve(google)
    plan = planned(design(mounts={"/data": kn.Bucket("some-bucket")}), existing=True)
    assert [line.split()[-1] for line in plan.commands[:3]] == [
        "--update-addons=RayOperator=ENABLED",
        "--workload-pool=demo-project.svc.id.goog",
        "--update-addons=GcsFuseCsiDriver=ENABLED",
    ]
    assert all(ClusterUpdate(step.body) for step in plan._steps[:3])


def test_autopilot_needs_no_pools_but_tpu7x_needs_its_policy(google):
    from google.cloud.compute_v1 import ResourcePolicy

    serve(google, autopilot={"enabled": True}, **RAY)
    assert planned(design(), existing=True).commands == []
    plan = planned(design(kn.Slice("tpu7x", "2x2x2")), existing=True)
    (policy,) = plan._steps
    assert ResourcePolicy(policy.body).workload_policy.accelerator_topology == "2x2x2"
    assert f"placement-policy-name: {policy.name}" in plan.notes[-1]


def test_without_googles_api_the_nodes_count(google, k8s):
    serve(google)
    google.fail("GET", ".*/clusters/ray", denied("container.clusters.get"))
    spec = design(kn.Slice("v6e", "16x16"))
    (finding,) = [found for found in k8s.preflight(spec).findings if found.code == "does-not-fit"]
    assert "cloud.plan" in finding.fix
    plan = cloud.plan(spec, k8s=k8s, **WHERE)
    assert [step.groups for step in plan._steps] == [("w",)]
    assert "only today's Nodes count" in plan.notes[0]
    assert k8s.preflight(spec, inventory=plan.inventory).fits


@pytest.mark.parametrize("state", ["ERROR", "RUNNING_WITH_ERROR"])
def test_a_pool_that_is_out_of_stock_is_not_passed_over_in_silence(google, state):
    stuck, head = bodies(planned(design()))
    stuck |= {"status": state, "conditions": [{"code": "GCE_STOCKOUT", "message": "No room."}]}
    serve(google, node_pools=[stuck, head], **RAY)
    (note,) = [note for note in planned(design(), existing=True).notes if "No room" in note]
    assert stuck["name"] in note
    assert "start billing by itself" in note


def test_a_pool_of_unknown_size_is_not_planned_again_in_silence(google):
    fixed = bodies(planned(design(), scale_from_zero=False))
    serve(google, node_pools=fixed, **RAY)
    notes = planned(design(), existing=True, scale_from_zero=False).notes
    assert any(fixed[0]["name"] in note and "planned again" in note for note in notes)
