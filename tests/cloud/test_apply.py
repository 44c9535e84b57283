"""Applying and listing, through Google's own clients."""

import itertools
import socket

import pandas as pd
import pytest

import kuberay_nb as kn
from kuberay_nb import cloud
from kuberay_nb.cloud import _client
from kuberay_nb.cloud._steps import POLICY_NAME
from kuberay_nb.cloud._teardown import tear_down
from tests.cloud.gke_plans import WHERE, plan_for, results, tpu_pools, tpus
from tests.cloud.gke_server import QUOTA, STOCKOUT
from tests.cloud.google_server import Refusal, denied


def test_an_empty_project_gets_each_thing_once(gke, capsys):
    plan = plan_for(tpus("tpu7x", "2x2x2", replicas=2))
    assert set(results(plan.apply()).values()) == {"created"}
    assert gke.made == list(plan.steps.name)
    assert {pool["status"] for pool in gke.pools("ml").values()} == {"RUNNING"}
    assert "Creating GKE cluster ml" in capsys.readouterr().err
    assert set(results(plan.apply(quiet=True)).values()) == {"already there"}
    assert gke.made == list(plan.steps.name)


def test_the_pools_of_an_earlier_design_are_named(gke):
    first, second = plan_for(tpus("v6e", "4x4")), plan_for(tpus("v6e", "4x8"))
    first.apply(quiet=True)
    left = second.apply(quiet=True).to_frame().query("result == 'left'")
    assert set(left.name) == set(first.steps.name) - set(second.steps.name) != set()


def test_losing_sight_of_a_creation_says_that_it_will_bill(gke, google):
    google.fail("GET", "operations", denied("container.operations.get"))
    with pytest.raises(kn.Forbidden, match="Google carries on, and what it makes will bill"):
        plan_for().apply(quiet=True)
    assert gke.made == ["ml"]


def test_an_apply_cut_off_at_any_call_is_finished_by_the_next(gke, google):
    plan = plan_for(tpus("tpu7x", "2x2x2"))
    for cut in itertools.count():
        for held in (gke.clusters, gke.policies, gke.operations, gke.made):
            held.clear()
        reports = itertools.count()

        def interrupt(text, cut=cut, reports=reports):
            if next(reports) == cut:
                raise KeyboardInterrupt

        try:
            plan._apply(progress=interrupt)
            break
        except KeyboardInterrupt:
            plan.apply(quiet=True)
        assert gke.made == list(plan.steps.name)
        assert {pool["status"] for pool in gke.pools("ml").values()} == {"RUNNING"}
    assert cut > 2 * len(plan.steps)


def test_a_lost_answer_makes_nothing_twice(gke, google):
    plan = plan_for(tpus())
    google.fail("POST", "nodePools", Refusal(503, "The service is unavailable."), after=True)
    google.fail("GET", "operations", Refusal(500, "Internal error."), times=2)
    google.fail("POST", "clusters$", Refusal(429, "Rate limit exceeded."), times=2)
    assert set(results(plan.apply(quiet=True)).values()) == {"created"}
    assert gke.made == list(plan.steps.name)
    assert {pool["status"] for pool in gke.pools("ml").values()} == {"RUNNING"}


@pytest.mark.parametrize("then", [Refusal(500, "Internal error."), Refusal(403, QUOTA[2])])
def test_a_creation_whose_answer_is_lost_is_looked_for(gke, google, then):
    google.fail("POST", "clusters$", Refusal(503, "The service is unavailable."), after=True)
    google.fail("POST", "clusters$", then, times=99)
    assert results(plan_for().apply(quiet=True))["ml"] == "created"


def test_a_creation_that_cannot_be_looked_for_may_bill(gke, google):
    def create_then_fail(call, **parts):
        gke._create_cluster(call, **parts)
        google.fail("GET", "clusters", Refusal(500, "Internal error."), times=99)
        google.fail("POST", "clusters", Refusal(500, "Internal error."), times=99)
        raise Refusal(500, "Internal error.")

    google.route("POST", "/v1/projects/{project}/locations/{location}/clusters", create_then_fail)
    with pytest.raises(kn.Unreachable, match="GKE cluster ml may have been made, and bill"):
        plan_for().apply(quiet=True)


@pytest.mark.parametrize("call", ["apply", "teardown"])
def test_the_timeout_holds_while_google_hangs(google, monkeypatch, call):
    monkeypatch.setattr(_client, "_CALL_SECONDS", 3600)
    monkeypatch.setattr(_client, "_GRACE_SECONDS", 0)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"http://127.0.0.1:{silent.getsockname()[1]}"
        monkeypatch.setenv("CLOUDSDK_API_ENDPOINT_OVERRIDES_CONTAINER", url)
        with pytest.raises(kn.WaitTimeout, match="Out of time"):
            getattr(plan_for(), call)(timeout=0.1, quiet=True)


def test_an_interrupted_apply_says_that_it_may_bill(gke):
    lines = []

    def interrupt(line):
        lines.append(line)
        if gke.made and line.startswith("Creating"):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        plan_for()._apply(progress=interrupt)
    assert "what it makes will bill" in lines[-1]


def test_an_interrupted_teardown_says_that_the_rest_bills(gke):
    plan_for().apply(quiet=True)
    lines = []

    def interrupt(line):
        lines.append(line)
        if line.startswith("Deleting"):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        tear_down(target=plan_for()._target, force=True, progress=interrupt)
    assert "Tear down again for the rest, which still bills" in lines[-1]


def test_another_operation_is_waited_out(gke):
    plan_for().apply(quiet=True)
    gke.occupy("ml", polls=12)
    plan, lines = plan_for(tpus()), []
    plan._apply(progress=lines.append)
    assert any("waiting for another operation" in line for line in lines)
    assert tpu_pools(plan)[-1] in gke.pools("ml")


def test_a_timeout_says_that_google_carries_on(gke):
    gke.polls = float("inf")
    with pytest.raises(kn.WaitTimeout, match=r"Creating GKE cluster ml.*will bill"):
        plan_for().apply(timeout=0, quiet=True)
    assert gke.clusters["ml"]["status"] == "PROVISIONING"


@pytest.mark.parametrize(
    ("failure", "error", "problem"),
    [(QUOTA, cloud.QuotaExceeded, "quota"), (STOCKOUT, cloud.StockOut, "stockout")],
)
def test_a_late_failure_tells_quota_from_stock_out(gke, failure, error, problem):
    plan = plan_for(tpus(), scale_from_zero=False)
    name = tpu_pools(plan)[-1]
    gke.late_failures[name] = failure
    with pytest.raises(error, match="still there: GKE cluster ml") as raised:
        plan.apply(quiet=True)
    assert ("start billing by itself" in str(raised.value)) == (problem == "stockout")
    with pytest.raises(error):  # a failed pool does not pass for a finished one
        plan.apply(quiet=True)
    row = cloud.pools(**WHERE).set_index("name").loc[name]
    assert (row.state, row.problem, row.billing) == ("error", problem, "later")
    assert (row.nodes, row.price_per_hour) == (4, 0)


def test_a_missing_role_is_named(gke, google):
    google.fail("POST", "clusters$", denied("container.clusters.create"))
    with pytest.raises(kn.Forbidden, match=r"roles/container\.clusterAdmin"):
        plan_for().apply(quiet=True)


def test_someone_elses_cluster_is_a_conflict(gke):
    gke.add_cluster("ml")
    with pytest.raises(kn.Conflict, match="did not make it"):
        plan_for(tpus()).apply(quiet=True)
    assert gke.made == []


def test_a_taken_name_is_refused_before_anything_is_made(gke):
    gke.add_cluster("ml", resourceLabels={"managed-by": "kuberay-nb"})
    plan = plan_for(tpus(replicas=2))
    theirs = gke.add_pool("ml", tpu_pools(plan)[-1], "ct6e-standard-4t")
    assert theirs["config"]["resourceLabels"] == {"managed-by": "kuberay-nb"}  # inherited
    with pytest.raises(kn.Conflict, match="did not make it"):
        plan.apply(quiet=True)
    assert gke.made == []


def test_our_own_pool_that_differs_is_a_conflict(gke):
    plan = plan_for(tpus())
    plan.apply(quiet=True)
    gke.pools("ml")[tpu_pools(plan)[-1]]["config"]["spot"] = True
    with pytest.raises(kn.Conflict, match="capacity is spot, not on-demand"):
        plan.apply(quiet=True)


def test_our_own_pool_that_was_resized_is_a_conflict(gke):
    plan = plan_for(tpus())
    plan.apply(quiet=True)
    gke.pools("ml")[tpu_pools(plan)[-1]]["autoscaling"]["maxNodeCount"] = 2
    with pytest.raises(kn.Conflict, match="number of nodes is 0 to 2, not 0 to 4"):
        plan.apply(quiet=True)


def test_pools_are_listed_with_size_age_and_price(gke, google):
    plan = plan_for(tpus(replicas=2))
    plan.apply(quiet=True)
    gke.add_pool("ml", "theirs", "ct5lp-hightpu-4t")
    idle, busy = tpu_pools(plan)
    gke.resize(gke.pools("ml")[busy], 4)
    found = cloud.pools(**WHERE, prices=kn.Prices(tpu={"v6e": 2})).set_index("name")
    assert any(call.query.get("pageToken") for call in google.calls)
    assert list(found.index[~found.ours]) == ["theirs"]
    assert list(found.loc[[idle, busy, "theirs"]].billing) == ["idle", "now", "now"]
    assert list(found.loc[[busy, "theirs"]].tpu) == ["v6e 4x4", "v5e 2x2"]
    assert found.price_per_hour[idle] == 0
    assert found.price_per_hour[busy] == found.full_price_per_hour[idle]
    assert 16 * 2 < found.price_per_hour[busy] < 16 * 2 + 1  # and four boot disks
    assert set(found.created) == {pd.Timestamp("2026-03-01T12:00Z")}
    assert found.age.notna().all()


def test_sizes_that_cannot_be_read_are_missing_and_not_zero(gke, google):
    gke.add_cluster("ml")
    gke.add_pool("ml", "theirs")
    google.fail("GET", "instanceGroupManagers", denied("compute.instanceGroupManagers.list"))
    found = cloud.pools(**WHERE)
    assert found[["nodes", "price_per_hour", "age"]].isna().all(axis=None)
    assert found.billing[0] == "unknown"
    assert "roles/compute.viewer" in found.message[0]


def test_a_wrong_cluster_is_named(gke):
    with pytest.raises(kn.NotFound, match="no GKE cluster ml in us-east5"):
        cloud.pools(**WHERE)
    with pytest.raises(kn.InvalidSpec, match="gke_cluster must be a name"):
        cloud.pools(**{**WHERE, "gke_cluster": "ml/nodePools/x"})


def test_a_pool_that_runs_with_an_error_does_not_pass_for_made(gke):
    plan = plan_for(tpus(), scale_from_zero=False)

    def run_short(pool, nodes):  # and the operation ends well all the same
        if pool["name"] in tpu_pools(plan):
            conditions = [{"code": STOCKOUT[1], "message": STOCKOUT[2]}]
            pool.update(status="RUNNING_WITH_ERROR", conditions=conditions)

    gke.on_resize = run_short
    for _ in range(2):
        with pytest.raises(cloud.StockOut, match="start billing by itself"):
            plan.apply(quiet=True)


def test_someone_elses_policy_serves_if_it_has_the_topology(gke):
    plan = plan_for(tpus("tpu7x", "2x2x2", node_selector={POLICY_NAME: "theirs"}))
    shape = {"type": "HIGH_THROUGHPUT", "acceleratorTopology": "2x2x4"}
    gke.policies["theirs"] = {"name": "theirs", "status": "READY", "workloadPolicy": shape}
    with pytest.raises(kn.Conflict, match="topology is 2x2x4, not 2x2x2"):
        plan.apply(quiet=True)
    shape["acceleratorTopology"] = "2x2x2"
    assert results(plan.apply(quiet=True))["theirs"] == "already there"
    assert results(plan.teardown(force=True, quiet=True))["theirs"] == "left"
