"""Whose things a teardown deletes. The clusters here have no workloads."""

import getpass
import re
import shlex
import socket

import pytest

import kuberay_nb as kn
from kuberay_nb import cloud
from kuberay_nb.cloud._gke import InClusterResources
from kuberay_nb.cloud._new_pools import PoolPlanner
from tests.cloud.gke_plans import WHERE, plan_for, results, tpu_pools, tpus
from tests.cloud.gke_server import ZONE

HEAD = "ray-e2-standard-4-7ed93-1"  # as every release names it

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def empty(monkeypatch):
    monkeypatch.setattr(InClusterResources, "items", lambda *args, **options: [])
    monkeypatch.setattr(InClusterResources, "nodes", lambda self: [])


@pytest.fixture
def log_in(google, tmp_path, monkeypatch):
    from google.oauth2 import credentials

    monkeypatch.setattr(credentials, "_GOOGLE_OAUTH2_TOKEN_ENDPOINT", f"{google.url}/token")

    def log_in(name):
        file = google.user_login(tmp_path, f"{name}@example.com")
        monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", file)

    return log_in


def reasons(outcome):
    return dict(outcome.to_frame()[["name", "reason"]].itertuples(index=False))


def made_with_no_owner(gke, plan):
    """Apply it, and leave only the marks that the first release made."""
    plan.apply(quiet=True)
    gke.clusters["ml"]["resourceLabels"] = {"managed-by": "kuberay-nb"}
    for name, pool in gke.pools("ml").items():
        pool["config"]["resourceLabels"] = {"managed-by": "kuberay-nb", "kuberay-nb-pool": name}
    for policy in gke.policies.values():
        policy["description"] = "managed-by=kuberay-nb"


@pytest.mark.parametrize("order", [1, -1])
def test_what_two_plans_share_goes_with_the_last(gke, order):
    plans = [plan_for(tpus()), plan_for(tpus("v5p", "2x2x2"))]
    for plan in plans:
        plan.apply(quiet=True)
    first, last = plans[::order]
    outcome = first.teardown()
    assert set(gke.pools("ml")) == {"default-pool", HEAD, *tpu_pools(last)}
    assert "cloud.teardown() covers all your plans" in reasons(outcome)[HEAD]
    assert "deleted" not in results(first.teardown()).values()
    last.teardown()
    assert gke.clusters == {}


@pytest.mark.parametrize("force", [False, True])
@pytest.mark.parametrize(
    ("user", "name", "topology"),
    [("ben", "demo", "2x2x2"), ("ana", "other", "2x2x2"), ("ana", "demo", "2x2x4")],
)
def test_a_plan_that_was_never_applied_changes_nothing(gke, log_in, user, name, topology, force):
    log_in("ana")
    plan_for(tpus("tpu7x", "2x2x2")).apply(quiet=True)
    log_in(user)
    gke.google.calls.clear()
    outcome = plan_for(tpus("tpu7x", topology), name=name).teardown(force=force)
    assert {call.method for call in gke.google.calls} == {"GET"}
    assert "used by the plan ana-" in reasons(outcome)[HEAD]


def test_the_same_plan_is_torn_down_from_another_machine(gke, log_in, monkeypatch):
    log_in("ana")
    plan_for(tpus("tpu7x", "2x2x2")).apply(quiet=True)
    monkeypatch.setattr(socket, "gethostname", lambda: "laptop")
    monkeypatch.setattr(getpass, "getuser", lambda: "ana2")
    log_in("ana")
    plan_for(tpus("tpu7x", "2x2x2", env={"EDITED": "1"})).teardown()
    assert gke.clusters == gke.policies == {}


def test_users_of_one_service_account_are_told_apart(gke, monkeypatch):
    monkeypatch.setenv("JUPYTERHUB_USER", "Ana María <b>")
    plan_for(tpus(), name="a-b" * 12).apply(quiet=True)
    monkeypatch.setenv("JUPYTERHUB_USER", "ben")
    assert "deleted" not in results(plan_for(tpus(), name="a-b" * 12).teardown()).values()


def test_a_plan_for_the_existing_cluster_finds_its_pools_again(gke):
    gke.add_cluster("ml")
    plan_for(tpus(), existing=True).apply(quiet=True)
    again = plan_for(tpus(), existing=True)
    assert again.commands == []
    again.teardown()
    assert gke.pools("ml") == {}


def test_a_plan_for_the_existing_cluster_does_not_delete_it(gke):
    plan_for(tpus()).apply(quiet=True)
    plan_for(tpus(), existing=True).teardown()
    assert set(gke.pools("ml")) == {"default-pool"}


def test_pools_that_a_plan_only_counted_on_stay_for_it(gke, log_in):
    gke.add_cluster("ml", resourceLabels={"team": "ml"})
    slices = tpus("tpu7x", "2x2x2", replicas=12)
    log_in("ana")
    plan_for(slices, existing=True).apply(quiet=True)
    made = set(gke.pools("ml"))
    log_in("ben")
    plan_for(slices, existing=True).apply(quiet=True)
    log_in("ana")
    cloud.teardown(**WHERE)
    assert (set(gke.pools("ml")), len(gke.policies)) == (made, 1)
    log_in("ben")
    plan_for(slices, existing=True).teardown()
    assert gke.pools("ml") == gke.policies == {}
    assert gke.clusters["ml"]["resourceLabels"] == {"team": "ml"}


def test_a_maker_that_comes_back_is_a_user_again(gke):
    maker, other = plan_for(tpus()), plan_for(tpus(), name="other")
    for step in (maker.apply, other.apply, maker.teardown, maker.apply, other.teardown):
        step(quiet=True)
    assert set(gke.pools("ml")) == {"default-pool", HEAD, *tpu_pools(maker)}


def test_a_maker_that_makes_a_pool_anew_is_its_user_again(gke):
    gke.add_cluster("ml")
    maker, other = (plan_for(name=name, existing=True) for name in ("demo", "other"))
    for step in (maker.apply, other.apply, maker.teardown):
        step(quiet=True)
    gke._detach(gke.clusters["ml"], gke.pools("ml")[HEAD])  # as in Google's console
    maker.apply(quiet=True)
    other.teardown()
    assert HEAD in gke.pools("ml")


def volume(name, policy):
    csi = {"driver": "pd.csi.storage.gke.io", "volumeHandle": f"projects/p/zones/z/disks/{name}"}
    spec = {"csi": csi, "persistentVolumeReclaimPolicy": policy, "claimRef": {"namespace": "ml"}}
    return {"metadata": {"name": name}, "spec": spec}


@pytest.fixture
def spilled(gke, monkeypatch):
    """What is in a cluster whose RayCluster, with a spill volume, has just been deleted."""
    owners = [{"kind": "Pod", "uid": "worker"}]
    claim = {"name": "spill", "namespace": "ml", "uid": "claim", "ownerReferences": owners}
    held = {
        "persistentvolumeclaims": [{"metadata": claim}],
        "persistentvolumes": [volume("kept", "Retain"), volume("spill", "Delete")],
    }
    plan_for().apply(quiet=True)
    monkeypatch.setattr(
        InClusterResources, "items", lambda self, path: held.get(path.rpartition("/")[2], [])
    )
    return held


def test_a_cluster_stays_until_it_has_deleted_its_spill_disks(gke, spilled):
    with pytest.raises(kn.WaitTimeout, match="to delete the disks spill,"):
        cloud.teardown(**WHERE, timeout=0)
    assert gke.clusters
    assert reasons(cloud.teardown(**WHERE, force=True, dry_run=True))["ml"].endswith("kept, spill.")
    spilled["persistentvolumes"].pop()
    assert reasons(cloud.teardown(**WHERE))["ml"].endswith("go on billing: kept.")
    assert not gke.clusters


def test_the_claim_of_a_pod_that_has_ended_keeps_the_cluster(spilled):
    metadata = {"name": "worker", "namespace": "ml", "uid": "worker"}
    spilled["pods"] = [{"metadata": metadata, "status": {"phase": "Succeeded"}}]
    with pytest.raises(kn.Conflict, match="PersistentVolumeClaim ml/spill"):
        cloud.teardown(**WHERE)


def test_someone_elses_pools_go_only_by_name_or_by_force(gke, log_in):
    log_in("ana")
    plan = plan_for(tpus())
    plan.apply(quiet=True)
    log_in("ben")
    assert set(results(cloud.teardown(**WHERE)).values()) == {"left"}
    assert results(cloud.teardown(**WHERE, pools=[HEAD]))[HEAD] == "deleted"
    cloud.teardown(**WHERE, force=True)
    assert gke.clusters == {}


def test_a_plan_that_is_applied_during_a_teardown_keeps_its_pools(gke, monkeypatch):
    first, second = plan_for(tpus()), plan_for(tpus(), name="other")
    first.apply(quiet=True)
    meanwhile = [second.apply]

    def items(*args, **options):
        while meanwhile:
            meanwhile.pop()(quiet=True)
        return []

    monkeypatch.setattr(InClusterResources, "items", items)
    first.teardown()
    assert set(gke.pools("ml")) == {"default-pool", HEAD, *tpu_pools(second)}
    second.teardown()
    assert gke.clusters == {}


def test_a_label_that_is_set_meanwhile_is_kept(gke, google):
    plan_for(tpus()).apply(quiet=True)
    cluster = gke.clusters["ml"]

    def edited_first(call, **parts):
        cluster["resourceLabels"]["team"], cluster["labelFingerprint"] = "ml", "edited"
        return gke._set_labels(call, **parts)

    path = "/v1/projects/{project}/locations/{location}/clusters/{name}:setResourceLabels"
    google.route("POST", path, edited_first)
    plan_for(tpus(), name="other").apply(quiet=True)
    assert cluster["resourceLabels"]["team"] == "ml"
    assert any("-other-" in key for key in cluster["resourceLabels"])


def test_a_cluster_with_no_room_for_a_label_is_refused_first(gke):
    plan_for(tpus()).apply(quiet=True)
    gke.clusters["ml"]["resourceLabels"].update({f"label-{n}": "" for n in range(62)})
    gke.made.clear()
    with pytest.raises(kn.Conflict, match="64 labels"):
        plan_for(tpus("v5p", "2x2x2")).apply(quiet=True)
    assert gke.made == []


@pytest.mark.parametrize("make", [lambda gke, plan: plan.apply(), made_with_no_owner])
def test_a_users_own_default_pool_keeps_the_cluster(gke, make):
    make(gke, plan_for(tpus()))
    gke._detach(gke.clusters["ml"], gke.pools("ml")["default-pool"])
    gke.add_pool("ml", "default-pool", "n2-highmem-16", nodes=3)
    assert "holds default-pool" in reasons(cloud.teardown(**WHERE, force=True))["ml"]
    assert set(gke.pools("ml")) == {"default-pool"}


@pytest.mark.parametrize("by_gcloud", [False, True])
def test_what_has_no_owner_goes_only_without_a_plan(gke, by_gcloud):
    plan = plan_for(tpus("tpu7x", "2x2x2"))
    made_with_no_owner(gke, plan)
    if by_gcloud:
        del gke.pools("ml")["default-pool"]["config"]["resourceLabels"]["kuberay-nb-pool"]
    assert cloud.pools(**WHERE).ours.all()
    assert set(results(plan.apply()).values()) == {"already there"}
    assert "cloud.teardown()" in reasons(plan.teardown())[HEAD]
    assert set(results(cloud.teardown(**WHERE)).values()) == {"deleted"}
    assert gke.clusters == gke.policies == {}


@pytest.mark.parametrize("make", [lambda gke, plan: plan.apply(), made_with_no_owner])
def test_a_misspelt_cluster_costs_no_policy(gke, make):
    make(gke, plan_for(tpus("tpu7x", "2x2x2")))
    gke.clusters.clear()
    cloud.teardown(**{**WHERE, "gke_cluster": "typo"})
    assert gke.policies
    cloud.teardown(**WHERE, force=True)
    assert not gke.policies


@pytest.mark.parametrize("has_credentials", [False, True])
def test_what_the_gcloud_lines_make_is_the_plans(gke, log_in, monkeypatch, has_credentials):
    if not has_credentials:
        monkeypatch.delenv("GOOGLE_APPLICATION_CREDENTIALS")
    commands = plan_for(tpus("tpu7x", "2x2x2")).commands
    assert gke.google.tokens == {}
    for words in map(shlex.split, commands):
        flags = dict(word[2:].partition("=")[::2] for word in words if word.startswith("--"))
        labels, node_labels = (
            dict(re.findall("([^,=]+)=([^,]+)", flags.get(flag, "")))
            for flag in ("labels", "node-labels")
        )
        if words[2] == "clusters":
            gke.add_cluster("ml", resourceLabels=labels)
            gke.add_pool("ml", "default-pool")["config"]["labels"] = node_labels
        elif words[2] == "node-pools":
            gke.add_pool("ml", words[4])["config"]["resourceLabels"].update(labels)
        else:
            gke.policies[words[5]] = {"name": words[5], "description": flags["description"]}
    if not has_credentials:
        log_in("ana")
    plan_for(tpus("tpu7x", "2x2x2"), name="other").teardown()
    assert (len(gke.pools("ml")), len(gke.policies)) == (3, 1)
    plan_for(tpus("tpu7x", "2x2x2")).teardown()
    assert gke.clusters == gke.policies == {}


@pytest.mark.parametrize("from_zero", [True, False])
def test_a_pool_made_without_the_heads_spare_node_is_the_same_pool(gke, monkeypatch, from_zero):
    workers = [kn.WorkerGroup("w", cpu=1, memory="4Gi", replicas=2)]
    head = kn.Head(spill=kn.SpillVolume("20Gi", storage_class="standard-rwo"))
    spec = kn.ClusterSpec("a", head=head, workers=workers)
    where = {**WHERE, "zone": ZONE, "scale_from_zero": from_zero}
    with monkeypatch.context() as patch:
        patch.setattr(PoolPlanner, "_head_spare", lambda *args: 0)
        earlier = cloud.plan(spec, **where)
    earlier.apply(quiet=True)
    plan = cloud.plan(spec, **where)
    assert plan.steps.max_nodes.sum() == earlier.steps.max_nodes.sum() + 1
    assert set(results(plan.apply(quiet=True)).values()) == {"already there"}
    plan.teardown(quiet=True)
    assert gke.clusters == {}
    plan.apply(quiet=True)
    assert set(results(plan.apply(quiet=True)).values()) == {"already there"}
    alone = cloud.plan(spec.replace(workers=[]), **where)  # which needs no spare
    assert set(results(alone.apply(quiet=True)).values()) == {"already there", "left"}
