"""Plans hold only what Google sells, with disks that attach, at Google's prices."""

import dataclasses

import pytest

import kuberay_nb as kn
from kuberay_nb import cloud
from kuberay_nb._core import labels
from kuberay_nb._hardware.landing import FAMILY
from kuberay_nb.cloud._plan import Plan
from tests.cloud.gke_plans import plan_for, tpu_pools, tpus
from tests.cloud.gke_server import QUOTA
from tests.cloud.test_plan import FLEX, V6E, design, flags, planned, pools

B200, H200 = kn.GPU("nvidia-b200", 8), kn.GPU("nvidia-h200-141gb", 8)
HYPERDISK = kn.SpillVolume("500Gi", storage_class="hyperdisk-balanced")
N4 = {FAMILY: "n4"}


@pytest.mark.parametrize(
    ("spec", "zone", "message"),
    [
        (design(None, cpu=4, node_selector=FLEX), "us-east5-a", "not sold as flex-start"),
        (design(H200), "us-east5-a", "a3-ultragpu-8g is not sold as on-demand"),
        (design(B200), "us-east5-a", "a4-highgpu-8g is not sold as on-demand"),
        (design(kn.GPU("nvidia-tesla-p100")), "us-east5-a", "15 September 2026"),
        (design(node_selector=FLEX), "europe-west4-a", "asia-northeast1-b, us-east5-a, us-east5-b"),
        (design(kn.Slice("v5e", "4x4"), node_selector=FLEX), "us-central1-a", "only in us-west4-a"),
        (design(kn.Slice("v4", "2x2x1"), node_selector=FLEX), "us-central2-b", "not sold as flex"),
        (design(kn.GPU("nvidia-l4"), spill=HYPERDISK), "us-east5-a", "cannot attach"),
        (design(kn.GPU("nvidia-tesla-t4"), spill=HYPERDISK), "us-east5-a", "cannot attach"),
        (design(kn.Slice("v5e", "4x4"), spill=HYPERDISK), "us-west4-a", "cannot attach"),
        (
            design(None, spill=HYPERDISK, node_selector={FAMILY: "e2"}),
            "us-east5-a",
            "cannot attach",
        ),
        (design(None, cpu=120, memory="900Gi"), "us-east5-a", "n2-highmem-128 has"),
    ],
)
def test_what_google_does_not_sell_is_refused(spec, zone, message):
    with pytest.raises(kn.InvalidSpec, match=message):
        planned(spec, zone=zone)


@pytest.mark.parametrize(
    "change",
    [
        {"provisioning": "flex-start"},
        {"machine_type": "a4-highgpu-8g", "gpu": B200, "disk_type": "hyperdisk-balanced"},
        {"machine_type": "n1-standard-4", "gpu": kn.GPU("nvidia-tesla-p100")},
        {"machine_type": "n4-standard-4"},
        {"zone": "us-central2-b"},
    ],
)
def test_the_stand_in_for_google_refuses_such_pools_too(gke, change):
    plan = plan_for()
    cluster, pool = plan._steps
    with pytest.raises(kn.InvalidSpec, match="Google refused"):
        Plan(plan._target, [cluster, dataclasses.replace(pool, **change)]).apply(quiet=True)


def test_flex_start_goes_to_the_zone_of_the_region_that_has_it():
    spec = design(kn.Slice("tpu7x", "2x2x1"), node_selector=FLEX)
    assert pools(planned(spec, zone=None, location="us-central1"))[0].zone == "us-central1-c"
    with pytest.raises(kn.InvalidSpec, match="flex-start only in"):
        planned(design(node_selector=FLEX), zone=None, location="us-central1")


@pytest.mark.parametrize(
    "options",
    [
        {"accelerator": B200, "spot": True},
        {"accelerator": H200, "reservation": "r"},
        {"accelerator": None, "node_selector": N4},
        {"accelerator": None, "node_selector": {FAMILY: "c4"}},
    ],
)
def test_the_default_spill_volume_is_hyperdisk_where_nothing_else_attaches(options):
    plan = planned(design(**options, spill=kn.SpillVolume("500Gi")))
    assert plan._steps[-1].body["parameters"] == {"type": "hyperdisk-balanced"}


def test_a_hyperdisk_pod_that_selects_no_machine_is_kept_off_the_e2_nodes():
    plan = planned(design(None, spill=HYPERDISK))
    assert pools(plan)[0].machine_type == "n4-standard-4"
    assert plan._steps[-1].body["parameters"]["use-allowed-disk-topology"] == "true"
    assert plan.notes == []


def test_a_pool_that_cannot_attach_the_volume_is_not_counted_on(gke):
    gke.add_cluster("ml")
    gke.add_pool("ml", "roomy", "e2-standard-32")
    plan = plan_for(kn.WorkerGroup("w", spill=HYPERDISK), existing=True)
    assert pools(plan)[0].machine_type == "n4-standard-4"
    assert "cannot attach its disk" in plan.notes[-1]


def test_the_zone_of_v4_gets_n2_since_it_has_no_e2():
    plan = planned(design(kn.Slice("v4", "2x2x2")), zone="us-central2-b")
    assert "--machine-type=n2-standard-4" in flags(plan, "ray")
    assert not any("e2-" in line for line in plan.commands)


@pytest.mark.parametrize(
    ("selector", "machine"),
    [({labels.ARCH: "arm64"}, "t2a-standard-4"), ({FAMILY: "c4a"}, "c4a-standard-4")],
)
def test_an_arm_group_fits_its_plan(selector, machine):
    spec = design(None, node_selector=selector)
    plan = planned(spec, zone="us-central1-a")
    assert pools(plan)[0].machine_type == machine
    assert kn.preflight(spec, plan.inventory).fits


def test_a_zone_without_t2a_gets_c4a_or_a_note():
    assert pools(planned(design(None, node_selector={labels.ARCH: "arm64"})))[
        0
    ].machine_type.startswith("c4a")
    (note,) = planned(design(None, node_selector={FAMILY: "t2a"})).notes
    assert note == "us-east5-a is not known to have T2A machines."


def test_gb200s_get_a_pool_for_each_rack_and_its_policy():
    plan = planned(design(kn.GPU("nvidia-gb200", 4), reservation="r", replicas=20))
    assert [pool.max_nodes for pool in pools(plan)] == [18, 2]
    assert "--accelerator-topology=1x72" in flags(plan, pools(plan)[0].policy)


@pytest.mark.parametrize(
    "path",
    [
        "r/reservationBlocks/r-block-0001",
        "projects/host/reservations/r/reservationBlocks/r-block-0001/reservationSubBlocks/s-2",
    ],
)
def test_a_reservations_block_is_selected_and_consumed(gke, path):
    group = tpus(reservation=path)
    selector = group.to_manifest()["template"]["spec"]["nodeSelector"]
    assert selector["cloud.google.com/reservation-blocks"] == "r-block-0001"
    assert (group.reservation, group.node_selector) == (path, {})
    assert group.replace(reservation=None) == tpus()
    plan = plan_for(group)
    plan.apply(quiet=True)
    assert gke.pools("ml")[tpu_pools(plan)[0]]["config"]["reservationAffinity"]["values"] == [path]
    assert not plan_for(group, existing=True).commands


@pytest.mark.parametrize(
    ("group", "quota"),
    [
        (tpus(), '16 chips of "tpu_family:CT6E"'),
        (tpus("v5e", "2x4"), '8 chips of "TPU v5 Lite PodSlice chips"'),
        (tpus(node_selector=FLEX), '16 chips of "Preemptible TPU slices v6e"'),
        (kn.WorkerGroup("tpu", accelerator=B200, spot=True), "8 preemptible nvidia-b200 GPUs"),
    ],
)
def test_a_quota_error_names_the_quota_to_ask_for(gke, group, quota):
    plan = plan_for(group)
    gke.late_failures[pools(plan, "tpu")[0].name] = QUOTA
    with pytest.raises(cloud.QuotaExceeded, match=f"In us-east5 this pool takes {quota}"):
        plan.apply(quiet=True)


@pytest.mark.parametrize(
    ("spec", "zone", "idle", "full"),
    [
        (design(kn.Slice("v5e", "4x4")), "europe-west4-b", 0, 24.96),
        (design(V6E), "asia-northeast1-b", 0, 51.84),
        (design(V6E, node_selector=FLEX), "us-east5-a", 0, 21.60),
        (design(V6E, reservation="r"), "us-east5-a", 30.24, 30.24),
        (design(kn.GPU("nvidia-h100-80gb")), "us-central1-a", 0, 88.49),
    ],
)
def test_a_pool_has_the_price_of_its_region_and_way_of_purchase(spec, zone, idle, full):
    free_disks = kn.Prices(disk={"pd-balanced": 0, "hyperdisk-balanced": 0})
    row = planned(spec, zone=zone, prices=free_disks).steps.query("groups == 'w'").iloc[0]
    # Hyperdisk's throughput is still charged, at about a cent an hour.
    assert (row.idle_price_per_hour, row.price_per_hour) == pytest.approx((idle, full), abs=0.08)
