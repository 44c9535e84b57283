"""A cluster's addresses and size limits, and Shared VPCs."""

import pytest

import kuberay_nb as kn
from kuberay_nb import cloud
from tests.cloud.gke_plans import plan_for, tpu_pools, tpus
from tests.cloud.test_plan import design, flags, planned, pools

SHARED = {
    "network": "projects/host/global/networks/shared",
    "subnetwork": "projects/host/regions/us-east5/subnetworks/ml",
    "pod_range": "ml-pods",
}


def cpus(nodes):
    return kn.WorkerGroup("cpu", cpu=3, replicas=nodes)


@pytest.mark.parametrize(
    "group", [tpus("v5p", "16x16x24"), tpus("v6e", "16x16", replicas=16), cpus(1100)]
)
def test_more_than_1024_nodes_all_get_addresses(gke, group):
    plan_for(group, scale_from_zero=False).apply(quiet=True)
    assert sum(group["targetSize"] for group in gke.groups.values()) > 1024
    assert {pool["status"] for pool in gke.pools("ml").values()} == {"RUNNING"}


def test_a_tpu_node_takes_a_26_and_the_pod_range_grows_only_when_it_must():
    plan = planned(design(kn.Slice("v5p", "16x16x16")))
    assert "--max-pods-per-node=32" in flags(plan, pools(plan)[0].name)
    assert not any("--cluster-ipv4-cidr" in line for line in plan.commands)
    assert "1,026 nodes" in plan.notes[-1]  # the hosts, the head's and GKE's own
    assert "in-use IP addresses" in plan.notes[-1]
    assert "--cluster-ipv4-cidr=/13" in flags(plan_for(cpus(1100)), "ml")


def test_over_1000_nodes_get_a_regional_cluster_with_dataplane_v2():
    plan = planned(design(kn.Slice("v5p", "16x16x16")))
    assert {"--location=us-east5", "--enable-dataplane-v2"} <= flags(plan, "ray")
    assert "location='us-east5'" in plan.notes[0]
    small = flags(planned(design()), "ray")
    assert "--location=us-east5-a" in small
    assert "--enable-dataplane-v2" not in small


@pytest.mark.parametrize(
    ("slices", "where", "message"),
    [
        (1, {"location": "us-east5-a"}, "zonal cluster holds 1,000. .* pass location='us-east5'"),
        (4, {}, "addresses for 4,092. .* pass subnetwork="),
        (5, {"subnetwork": "large"}, "more than 5,000"),
    ],
)
def test_a_cluster_that_google_would_not_let_grow_is_refused(slices, where, message):
    with pytest.raises(kn.InvalidSpec, match=message):
        planned(design(kn.Slice("v5p", "16x16x16"), replicas=slices), **where)


def test_a_cluster_that_was_made_for_less_is_not_given_pools_that_cannot_fill(gke):
    plan_for().apply(quiet=True)
    made, large = list(gke.made), tpus("v5p", "16x16x16")
    for attempt in (plan_for(large).apply, lambda: plan_for(large, existing=True)):
        with pytest.raises(kn.InvalidSpec, match="must be regional, with Dataplane V2"):
            attempt()
    assert gke.made == made


def test_an_existing_pod_range_counts_for_what_is_left_of_it(gke):
    ranges = {"clusterIpv4CidrBlock": "10.8.0.0/21", "defaultPodIpv4RangeUtilization": 0.5}
    gke.add_cluster("ml", ipAllocationPolicy=ranges)
    assert tpu_pools(plan_for(tpus("v6e", "4x8"), existing=True))
    with pytest.raises(kn.InvalidSpec, match=r"take 1,280 Pod addresses.* has 1,024 left"):
        plan_for(tpus("v6e", "8x8"), existing=True)
    ranges["additionalPodRangesConfig"] = {"podRangeNames": ["more"]}
    assert tpu_pools(plan_for(tpus("v6e", "8x8"), existing=True))


def test_pools_keep_the_names_that_the_first_release_gave_them():
    assert pools(planned(design(None)))[0].name == "ray-e2-standard-4-6ce2f-1"
    assert pools(planned(design()))[0].name == "ray-v6e-4x4-4d1c5-1"


def test_a_shared_vpc_is_named_by_its_paths(gke):
    plan = plan_for(**SHARED)
    expected = {f"--network={SHARED['network']}", "--cluster-secondary-range-name=ml-pods"}
    assert expected <= flags(plan, "ml")
    plan.apply(quiet=True)
    assert gke.clusters["ml"]["subnetwork"] == SHARED["subnetwork"]
    assert set(plan.apply(quiet=True).to_frame().result) == {"already there"}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"pod_range": None}, "GKE cannot make a range in the host project"),
        ({"subnetwork": "ml"}, "A Shared VPC takes"),
        ({"subnetwork": "projects/host/regions/us-west1/subnetworks/ml"}, "must be in us-east5"),
        ({"network": None, "subnetwork": None}, "Pass subnetwork="),
        ({"network": "projects/host/networks/shared"}, "network must be"),
    ],
)
def test_half_a_shared_vpc_is_refused(change, message):
    with pytest.raises(kn.InvalidSpec, match=message):
        plan_for(**{**SHARED, **change})


@pytest.mark.parametrize(
    ("message", "advice"),
    [
        (
            "[IP_SPACE_EXHAUSTED]: IP space of 'gke-pods' is exhausted.",
            "additional-pod-ipv4-ranges",
        ),
        (
            "Specified reservation 'r' does not have available resources for the request.",
            "The reservation is full",
        ),
        ("No available resources in specified reservations", "another machine type or zone"),
    ],
)
def test_a_lack_of_addresses_or_of_reserved_machines_has_its_own_advice(gke, message, advice):
    plan = plan_for(tpus(), scale_from_zero=False)
    gke.late_failures[tpu_pools(plan)[0]] = (8, "UNKNOWN", message)
    with pytest.raises(kn.Error, match=advice) as caught:
        plan.apply(quiet=True)
    assert not isinstance(caught.value, cloud.QuotaExceeded | cloud.StockOut)
