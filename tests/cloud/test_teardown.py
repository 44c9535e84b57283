"""Tearing down, with the sandbox's API server as the inside of the GKE cluster."""

import socket

import pytest

import kuberay_nb as kn
from kuberay_nb import cloud
from kuberay_nb._core.labels import NODE_POOL
from kuberay_nb._kube import client as kube_client
from kuberay_nb._kube import paths
from kuberay_nb._kube.gke_name import GkeName
from kuberay_nb.cloud import _client
from kuberay_nb.cloud._steps import ClusterFeature, SpillClass
from tests.cloud.gke_nodes import GkeNodes
from tests.cloud.gke_plans import WHERE, plan_for, results, tpu_pools, tpus
from tests.cloud.gke_server import LOCATION, STOCKOUT, ZONE
from tests.cloud.google_server import PROJECT, Refusal, denied
from tests.support.waiting import eventually

TARGET = GkeName(PROJECT, LOCATION, "ml")


pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("inside")]


@pytest.fixture
def nodes(gke, k8s):
    joined = GkeNodes(gke, k8s._client)
    yield joined
    joined.close()


def test_all_of_ours_goes_without_a_plan(gke):
    gke.policies.update({name: {"name": name} for name in ("backups", "theirs")})
    plan = plan_for(tpus("tpu7x", "2x2x2"))
    plan.apply(quiet=True)
    foreseen = results(cloud.teardown(**WHERE, dry_run=True))
    assert foreseen == dict.fromkeys([*plan.steps.name, "default-pool"], "would be deleted")
    assert gke.clusters
    assert results(cloud.teardown(**WHERE)) == dict.fromkeys(foreseen, "deleted")
    assert (gke.clusters, gke.groups, set(gke.policies)) == ({}, {}, {"backups", "theirs"})
    assert results(cloud.teardown(**WHERE)) == {"ml": "not there"}


def test_someone_elses_pool_keeps_our_cluster_and_its_policy(gke):
    plan_for(tpus("tpu7x", "2x2x2")).apply(quiet=True)
    (policy,) = gke.policies
    gke.add_pool("ml", "theirs")["placementPolicy"] = {"policyName": policy}
    left = cloud.teardown(**WHERE).to_frame().query("result == 'left'").set_index("name").reason
    assert set(left.index) == {"ml", "default-pool", "theirs", policy}
    assert "holds theirs" in left["ml"]
    assert "ml/theirs" in left[policy]
    assert (set(gke.pools("ml")), set(gke.policies)) == ({"default-pool", "theirs"}, {policy})


def test_a_plan_takes_only_its_own_pools(gke):
    first, second = plan_for(tpus()), plan_for(tpus("v5e", "2x2"))
    first.apply(quiet=True)
    second.apply(quiet=True)
    outcome = results(first.teardown())
    assert outcome[tpu_pools(first)[-1]] == "deleted"
    assert outcome[tpu_pools(second)[-1]] == outcome["ml"] == "left"
    assert tpu_pools(second)[-1] in gke.pools("ml")


def test_a_queued_pool_is_cancelled_by_name(gke):
    plan = plan_for(tpus(), scale_from_zero=False)
    name = tpu_pools(plan)[-1]
    gke.late_failures[name] = STOCKOUT
    with pytest.raises(cloud.StockOut):
        plan.apply(quiet=True)
    gke.occupy("ml", polls=5)
    outcome = results(cloud.teardown(**WHERE, pools=[name, "typo"]))
    assert (outcome[name], outcome["typo"]) == ("deleted", "not there")
    assert name not in gke.pools("ml")


def test_an_interrupted_teardown_is_finished_by_the_next(gke, google):
    plan = plan_for(tpus("tpu7x", "2x2x2"))
    plan.apply(quiet=True)
    google.fail("DELETE", "clusters/ml", Refusal(503, "The service is unavailable."), after=True)
    google.fail("DELETE", "resourcePolicies", denied("compute.resourcePolicies.delete"))
    with pytest.raises(kn.Forbidden):
        plan.teardown()
    assert gke.policies
    plan.teardown()
    assert gke.clusters == gke.policies == {}


def test_pods_that_cannot_be_seen_stop_it_unless_forced(gke):
    plan_for().apply(quiet=True)
    gke.clusters["ml"]["endpoint"] = ""
    with pytest.raises(kn.Conflict, match="cannot be seen"):
        cloud.teardown(**WHERE)
    assert gke.clusters
    cloud.teardown(**WHERE, force=True)
    assert not gke.clusters


def test_a_connection_to_another_cluster_is_refused(gke):
    gke.add_cluster("other")
    refusal = pytest.raises(kn.InvalidSpec, match="is to gke_demo-project_us-east5_other")
    with kn.connect(gke=f"{PROJECT}/{LOCATION}/other") as k8s, refusal:
        cloud.teardown(**WHERE, k8s=k8s)


def test_a_context_that_may_be_another_clusters_cannot_vouch_for_the_pools(gke, k8s):
    plan_for().apply(quiet=True)
    endpoint, gke.clusters["ml"]["endpoint"] = gke.clusters["ml"]["endpoint"], ""
    with pytest.raises(kn.Conflict, match="cannot be seen"):
        cloud.teardown(**WHERE, k8s=k8s)
    gke.clusters["ml"]["endpoint"] = endpoint
    assert results(cloud.teardown(**WHERE, k8s=k8s))["ml"] == "deleted"


def test_only_its_own_machines_show_that_a_context_is_this_clusters(gke, nodes, k8s):
    plan_for(scale_from_zero=False).apply(quiet=True)
    gke.on_resize = lambda pool, count: None
    plan_for(scale_from_zero=False, gke_cluster="twin").apply(quiet=True)
    gke.clusters["ml"]["endpoint"] = gke.clusters["twin"]["endpoint"] = ""
    with pytest.raises(kn.Conflict, match="cannot be seen"):
        cloud.teardown(**{**WHERE, "gke_cluster": "twin"}, k8s=k8s)
    cloud.teardown(**WHERE, k8s=k8s)
    assert set(gke.clusters) == {"twin"}


def test_a_deletion_that_ends_with_not_found_is_not_called_done(gke, monkeypatch):
    plan = plan_for(tpus())
    plan.apply(quiet=True)
    failure = {"error": {"code": 5, "message": "The resource 'subnetworks/ml' was not found."}}
    monkeypatch.setattr(gke, "_detach", lambda cluster, pool: failure)
    with pytest.raises(kn.NotFound, match="may still bill"):
        cloud.teardown(**WHERE, pools=tpu_pools(plan))


def test_a_cluster_of_that_name_in_another_location_is_pointed_out(gke, google):
    gke.add_cluster("ml", location=ZONE)
    google.fail("GET", "clusters/ml", Refusal(404, "Not found."))
    assert f"in {ZONE}, which was not touched" in repr(cloud.teardown(**WHERE))


def test_a_policy_stays_for_an_autopilot_cluster_that_has_no_nodes_now(gke):
    plan_for(tpus("tpu7x", "2x2x2")).apply(quiet=True)
    gke.add_cluster("auto", autopilot={"enabled": True})
    assert "Autopilot cluster auto" in repr(cloud.teardown(**WHERE))
    assert gke.policies


def test_disks_are_spoken_of_while_the_cluster_is_being_upgraded(gke):
    plan_for().apply(quiet=True)
    gke.clusters["ml"].update(status="RECONCILING", endpoint="")
    assert "disks outlive it" in repr(cloud.teardown(**WHERE, force=True, dry_run=True))


def test_a_deletion_that_cannot_be_followed_is_not_called_done(gke, google):
    plan_for().apply(quiet=True)
    google.fail("GET", "operations", Refusal(404, "Not found."))
    with pytest.raises(kn.Unreachable, match="Tear down again"):
        cloud.teardown(**WHERE, force=True)


def test_a_storage_class_stays_while_a_claim_uses_it(gke, k8s):
    gke.add_cluster("ml", addonsConfig={})
    name = k8s.namespace
    steps = [ClusterFeature(target=TARGET, name="ray-operator"), SpillClass(name=name)]
    plan = cloud.Plan(TARGET, steps)
    assert results(plan.apply()) == {"ray-operator": "enabled", name: "created"}
    assert set(results(plan.apply()).values()) == {"already there"}
    size = {"requests": {"storage": "1Gi"}}
    spec = {"storageClassName": name, "accessModes": ["ReadWriteOnce"], "resources": size}
    claims = paths.core(k8s.namespace, "persistentvolumeclaims")
    claim = k8s._client.create(claims, {"metadata": {"name": "kept"}, "spec": spec})
    assert f"PersistentVolumeClaim {name}/kept" in repr(plan.teardown())
    k8s._client.delete(f"{claims}/kept", uid=claim["metadata"]["uid"])
    assert results(plan.teardown()) == {name: "deleted"}

    theirs = cloud.Plan(TARGET, [SpillClass(name="standard-rwo")])
    with pytest.raises(kn.Conflict, match="did not make it"):
        theirs.apply()
    assert results(theirs.teardown()) == {"standard-rwo": "left"}


def pod(**spec):
    return {"containers": [{"name": "main", "image": "busybox"}], **spec}


def template(**spec):
    labels = {"app": "mine"}
    pods = {"metadata": {"labels": labels}, "spec": pod(**spec)}
    return {"selector": {"matchLabels": labels}, "template": pods}


def suspended(spec):
    manifest = spec.to_manifest()
    manifest["spec"]["suspend"] = True
    if manifest["kind"] == "RayJob":
        manifest["spec"]["shutdownAfterJobFinishes"] = True
    return manifest["spec"]


DESIGN = kn.ClusterSpec("mine", workers=[tpus("v5e", "8x8")])
TPU_NODES = {
    "nodeSelector": {"cloud.google.com/gke-tpu-topology": "8x8"},
    "tolerations": [{"operator": "Exists"}],
}
BATCH = {"template": {"spec": pod(restartPolicy="Never", **TPU_NODES)}, "suspend": True}
CLAIM = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}


@pytest.mark.parametrize(
    ("api", "kind", "spec", "needs_tpus"),
    [
        ("/api/v1", "Pod", pod(**TPU_NODES), True),
        ("/api/v1", "Pod", pod(nodeSelector={"team": "other"}), False),
        ("/api/v1", "PersistentVolumeClaim", CLAIM, False),
        ("/apis/apps/v1", "Deployment", {"replicas": 0, **template(**TPU_NODES)}, True),
        ("/apis/apps/v1", "StatefulSet", {"replicas": 0, **template()}, False),
        ("/apis/apps/v1", "DaemonSet", template(**TPU_NODES), False),
        ("/apis/batch/v1", "Job", BATCH, True),
        (
            "/apis/batch/v1",
            "CronJob",
            {"schedule": "@yearly", "jobTemplate": {"spec": BATCH}},
            True,
        ),
        (paths.RAY_API, "RayCluster", suspended(DESIGN), True),
        (paths.RAY_API, "RayJob", suspended(kn.JobSpec("mine", "true", cluster=DESIGN)), True),
    ],
)
def test_any_workload_keeps_its_cluster_and_the_pools_it_needs(
    gke, k8s, api, kind, spec, needs_tpus
):
    plan = plan_for(*DESIGN.workers)
    plan.apply(quiet=True)
    head = {"apiVersion": api.split("/", 2)[2], "kind": kind, "metadata": {"name": "mine"}}
    path = paths.namespaced(api, k8s.namespace, f"{kind.lower()}s")
    k8s._client.create(path, {**head, "spec": spec})
    refusal = f"{kind} {k8s.namespace}/mine"
    for teardown in (plan.teardown, lambda: cloud.teardown(**WHERE)):
        with pytest.raises(kn.Conflict, match=refusal):
            teardown()
    (pool,) = tpu_pools(plan)
    if needs_tpus:
        with pytest.raises(kn.Conflict, match=f"{refusal} on {pool}"):
            cloud.teardown(**WHERE, pools=[pool])
    else:
        cloud.teardown(**WHERE, pools=[pool])
    assert (pool in gke.pools("ml")) == needs_tpus


def test_a_pod_that_is_not_rays_keeps_the_pool_that_it_runs_on(gke, nodes, k8s):
    plan = plan_for(scale_from_zero=False)
    plan.apply(quiet=True)
    pool = plan.steps.name[1]
    (node,) = k8s._client.get(paths.NODES, labelSelector=f"{NODE_POOL}={pool}")["items"]
    body = {"metadata": {"name": "db"}, "spec": pod(nodeName=node["metadata"]["name"])}
    k8s._client.create(paths.core(k8s.namespace, "pods"), body)
    with pytest.raises(kn.Conflict, match=f"Pod {k8s.namespace}/db on {pool}"):
        cloud.teardown(**WHERE, pools=[pool])


def test_an_empty_pool_stays_if_what_waits_for_it_cannot_be_seen(gke):
    plan = plan_for(tpus())
    plan.apply(quiet=True)
    gke.clusters["ml"]["endpoint"] = ""
    with pytest.raises(kn.Conflict, match="cannot be seen"):
        cloud.teardown(**WHERE, pools=tpu_pools(plan))


def test_the_timeout_holds_while_the_api_server_hangs(gke, monkeypatch):
    plan = plan_for(tpus())
    plan.apply(quiet=True)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        gke.clusters["ml"]["endpoint"] = f"127.0.0.1:{silent.getsockname()[1]}"
        monkeypatch.setattr(kube_client, "CONNECT_SECONDS", 3600)
        monkeypatch.setattr(_client, "_GRACE_SECONDS", 0)
        with pytest.raises(kn.WaitTimeout):
            plan.teardown(timeout=1)
    assert gke.clusters


def test_deleting_a_job_names_the_pool_of_its_accelerator(gke, nodes, k8s, capsys):
    gke.add_cluster("ml")
    gke.add_pool("ml", "fixed", "ct6e-standard-1t", nodes=2)
    design = kn.ClusterSpec("demo", workers=[tpus("v6e", "1x1")])
    manifest = kn.JobSpec("demo", "true", cluster=design).to_manifest()
    manifest["spec"].update(suspend=True, shutdownAfterJobFinishes=True)
    k8s._client.create(paths.ray(k8s.namespace, "rayjobs"), manifest)
    calls = len(gke.google.calls)
    k8s.job("demo").delete()
    assert "still bill: fixed (2 nodes, $5.40 an hour on demand)" in capsys.readouterr().err
    assert len(gke.google.calls) == calls


@pytest.mark.slow
def test_from_no_nodes_to_a_running_cluster_and_back(gke, nodes, namespace, kubectl, capsys):
    def held():
        return kubectl("get", "nodes,storageclasses", "-oname")

    gke.add_cluster("ml")
    before = held()
    spec = kn.ClusterSpec("whole", workers=[tpus("v6e", "1x1", object_store="100Mi")])
    with kn.connect(gke=f"{PROJECT}/{LOCATION}/ml", namespace=namespace) as k8s:
        assert not k8s.preflight(spec).fits
        plan = cloud.plan(spec, k8s=k8s, zone=ZONE)
        plan.apply()
        (pool,) = tpu_pools(plan)
        assert pool not in held()  # it scales from zero
        assert not cloud.plan(spec, k8s=k8s, zone=ZONE)._steps

        cluster = k8s.launch(spec)
        eventually(lambda: nodes.autoscale("ml", namespace) or pool in held())
        assert k8s.preflight(spec).fits
        cluster.wait(timeout=300)
        job = cluster.submit("python -c 'import ray; ray.init(); print(ray.cluster_resources())'")
        job.wait()
        assert "'TPU': 1.0" in job.logs()

        with pytest.raises(kn.Conflict, match=f"{namespace}/whole on {pool}"):
            plan.teardown()
        assert cloud.pools(**WHERE).set_index("name").billing[pool] == "now"
        cluster.delete()
        assert f"still bill: {pool} (1 node, $2.70 an hour" in capsys.readouterr().err
        # The plan counts on the sandbox's own pool for the head, which GKE does not know.
        assert results(plan.teardown()) == {pool: "deleted", "cpu": "not there"}
    assert (gke.pools("ml"), gke.groups, gke.policies, held()) == ({}, {}, {}, before)
