import copy

import pytest

import kuberay_nb as kn
from kuberay_nb import cloud
from kuberay_nb._core.quantities import GIB
from kuberay_nb._hardware.landing import Needs, land
from kuberay_nb._hardware.machines import machine_types
from kuberay_nb._hardware.prices import LIST_PRICES, money
from kuberay_nb._sizing.cost import cost_of, pod_prices
from kuberay_nb._spec.layout import groups_of
from kuberay_nb._views.change import cost_phrase, cost_table
from tests.views.page import having, text

V6E = kn.Slice("v6e", "4x4")
BOOT_DISK = 100 * 0.10 / 730
HEAD = 0.134012 + BOOT_DISK  # an e2-standard-4
H100 = kn.GPU("nvidia-h100-80gb", 1)
FLEX = {"cloud.google.com/gke-flex-start": "true"}
ZONE = "topology.kubernetes.io/zone"


def design(**group):
    return kn.ClusterSpec("demo", workers=[kn.WorkerGroup("work", **group)])


def machines(spec, prices=LIST_PRICES, **where):
    """The line of the worker group's slices or nodes."""
    return next(line for line in cost_of(spec, prices, **where).lines if line.group == "work")


def test_own_prices_replace_list_prices_one_by_one():
    prices = kn.Prices(tpu={"Trillium": 1.89})
    assert prices.slice_per_hour(V6E) == pytest.approx(30.24)
    assert prices.slice_per_hour(kn.Slice("v5p", "2x2x1")) == pytest.approx(16.80)
    assert prices.slice_per_hour(kn.Slice("v3", "2x2")) == pytest.approx(8.80)
    assert prices.source == f"your prices for v6e, otherwise {LIST_PRICES.source}"
    assert LIST_PRICES.slice_per_hour(V6E) == pytest.approx(43.20)


def test_prices_are_immutable_values():
    prices = kn.Prices(tpu={"v6e": 0}, cpu=0.03, spot_discount=0.6, region="us-east5-a")
    assert len({prices, copy.deepcopy(prices), eval(f"kn.{prices!r}")}) == 1
    with pytest.raises(TypeError):
        prices.tpu["v6e"] = 1
    with pytest.raises(AttributeError):
        prices.cpu = 1


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"tpu": {"v9": 1}}, "not a TPU generation"),
        ({"tpu": 1.89}, "dict of prices"),
        ({"tpu": {"v6e": "$1.89"}}, "number of US dollars"),
        ({"cpu": -1}, "number of US dollars"),
        ({"memory": float("nan")}, "number of US dollars"),
        ({"spot_discount": 60}, "fraction below 1"),
        ({"region": "Tokyo"}, "region or zone"),
        ({"provisioning": "cheap"}, "one of on-demand, spot"),
        ({"commitment_years": 2}, "1 or 3"),
    ],
)
def test_wrong_prices_are_refused(keywords, message):
    with pytest.raises(kn.InvalidSpec, match=message):
        kn.Prices(**keywords)


@pytest.mark.parametrize(
    ("disk_type", "gibibytes", "month"),
    [
        ("pd-balanced", 1000, 100),
        ("hyperdisk-balanced", 100, 8 + 600 * 0.005 + 150 * 0.04),
        ("hyperdisk-balanced", 30_000, 2400 + 157_000 * 0.005 + 2260 * 0.04),
    ],
)
def test_a_disk_costs_its_space_and_default_performance(disk_type, gibibytes, month):
    assert LIST_PRICES._disk(disk_type, gibibytes * GIB).per_hour * 730 == pytest.approx(month)


def test_money_never_rounds_a_price_to_nothing():
    amounts = (0, 1e-6, 0.0041, 43.2, 999.999, 25804.8)
    assert [*map(money, amounts)] == ["$0.00", "$0.0001", "$0.0041", "$43.20", "$1,000", "$25,805"]


def test_slices_are_counted_by_replica_and_disks_by_pod():
    cost = cost_of(design(accelerator=V6E, replicas=2, spill=kn.SpillVolume("100Gi")))
    assert [line.scale.count for line in cost.lines] == [1, 1, 2, 8, 8]
    disks = 8 * (17 + 17) / 730
    assert cost.per_hour == pytest.approx(HEAD + 86.40 + disks, abs=1e-4)
    assert cost_phrase(cost) == "about $86.92 an hour at US on-demand prices"
    assert "$86.92" in text(having(cost_table(cost), "data-cost", "total")[0])


def test_too_many_hosts_are_priced_as_the_slices_that_they_take():
    manifest = design(accelerator=kn.Slice("v5e", "2x2")).to_manifest()
    manifest["spec"]["workerGroupSpecs"][0]["numOfHosts"] = 4
    assert machines(kn.ClusterSpec.from_manifest(manifest)).per_hour == pytest.approx(19.2)


@pytest.mark.parametrize(
    ("tpu", "zone", "group", "per_hour"),
    [
        ("v5e 4x4", "europe-west4-b", {}, 24.96),
        ("v5e 4x4", "us-south1-a", {}, 22.656),
        ("v6e 4x4", "asia-northeast1-b", {}, 51.84),
        ("v6e 4x4", "europe-west4-a", {}, 47.52),
        ("v6e 4x4", "us-east5-a", {"node_selector": FLEX}, 21.60),
        ("v6e 4x4", "asia-northeast1-b", {"node_selector": FLEX}, 21.60),
        ("v6e 4x4", "us-east5-a", {"reservation": "ours"}, 30.24),
        ("v3 4x4", "europe-west4-a", {}, 16 * 2.00),
        ("v3 2x2", "europe-west4-a", {}, 4 * 2.20),
    ],
)
def test_a_slice_costs_what_google_lists(tpu, zone, group, per_hour):
    tpu = kn.Slice(*tpu.split())
    free = design(accelerator=tpu, **group)
    selector = {**group.get("node_selector", {}), ZONE: zone}
    pinned = design(accelerator=tpu, **{**group, "node_selector": selector})
    context = f"gke_my-project_{zone}_ray"
    prices = [
        machines(free, zone=zone).per_hour,
        machines(free, kn.Prices(region=zone)).per_hour,
        machines(free, LIST_PRICES._in_context(context)).per_hour,
        machines(pinned, kn.Prices(region="us-west4")).per_hour,
        groups_of(free.to_manifest(), context)[1].price_per_chip_hour * tpu.chips,
    ]
    assert prices == pytest.approx([per_hour] * 5)
    assert f"in {zone[:-2]}" in cost_of(pinned).source


def test_only_a_gke_context_names_a_region():
    assert LIST_PRICES._in_context("prod-east1") == LIST_PRICES
    assert LIST_PRICES.source.endswith("October 2026 in the cheapest US region")


def test_another_region_is_named_only_where_its_price_stands_in():
    assert kn.Prices(region="us-east5")._source_for(V6E).endswith("2026 in us-east5.")
    assert "v6e is priced as in us-" in kn.Prices(region="africa-south1")._source_for(V6E)


def test_a_region_without_a_listed_price_is_a_named_assumption():
    line = machines(design(accelerator=V6E), zone="southamerica-west1-a")
    assert line.per_hour == pytest.approx(43.20)
    assert line.note == "v6e is priced as in us-east5: none is known for southamerica-west1."


def test_own_prices_hold_in_every_region_and_model():
    own = kn.Prices(tpu={"v6e": 2.70}, gpu={"nvidia-l4": 0}, cpu=1, memory=0)
    flex = design(accelerator=V6E, node_selector=FLEX)
    assert machines(flex, own, zone="asia-northeast1-b").per_hour == pytest.approx(43.20)
    l4 = design(accelerator=kn.GPU("nvidia-l4"), cpu=2, memory="8Gi")
    assert machines(l4, own, zone="asia-northeast1-b").per_hour == 4


def test_a_reservation_bills_while_it_is_idle():
    spec = design(accelerator=V6E, reservation="ours", replicas=0, min_replicas=0, max_replicas=2)
    assert cost_of(spec).least_per_hour == pytest.approx(2 * 30.24 + HEAD, abs=1e-4)
    assert "1-year commitment" in machines(spec).note
    assert machines(spec, kn.Prices(commitment_years=3)).each_per_hour == pytest.approx(19.52)


@pytest.mark.parametrize(
    ("group", "zone", "item", "per_hour"),
    [
        ({"replicas": 4, "memory": "200Gi"}, None, "n2-highmem-32", 4 * 2.096224),
        ({"accelerator": H100}, None, "a3-highgpu-8g", 88.49),
        ({"accelerator": H100, "replicas": 8}, None, "a3-highgpu-8g", 88.49),
        ({"accelerator": H100}, "europe-west4-b", "a3-highgpu-8g", 82154 / 730),
        ({"accelerator": H100, "node_selector": FLEX}, "europe-west4-b", "a3-highgpu-1g", 4.79),
        ({"accelerator": kn.GPU("nvidia-b200", 8), "node_selector": FLEX}, None, "a4-", 64.44),
        ({"accelerator": kn.GPU("nvidia-b200", 8), "reservation": "ours"}, None, "a4-", 90.22),
        ({"accelerator": kn.GPU("nvidia-tesla-a100", 16)}, None, "a2-megagpu-16g", 55.7395),
        ({"accelerator": kn.GPU("nvidia-l4", 8)}, None, "g2-standard-96", 8.00333),
    ],
)
def test_pods_cost_the_machines_that_they_need(group, zone, item, per_hour):
    line = machines(design(**group), zone=zone)
    assert item in line.item
    assert line.per_hour == pytest.approx(per_hour, rel=1e-3)


def test_pods_share_the_price_of_their_node():
    assert "fill 1 of the node's 8 GPUs" in machines(design(accelerator=H100)).note
    hourly = pod_prices(design(accelerator=H100, replicas=8))
    assert hourly["work"] == pytest.approx((88.49 + BOOT_DISK) / 8)


def test_a_candidate_is_priced_as_its_nodes_are_bought():
    pools = {
        "tokyo": {"tpu": "v6e 4x4", "zone": "asia-northeast1-b"},
        "h100": {"machine_type": "a3-highgpu-8g", "nodes": 1},
    }
    found = kn.Inventory(pools).candidates(kn.Request(chips=1))
    assert [c.price_per_hour for c in found] == pytest.approx([51.84, 88.49])


def test_only_the_documented_machines_lack_a_price():
    unpriced = {
        (machine.name, way)
        for machine in machine_types()
        for way in machine.sold_as
        if not LIST_PRICES._at(None, way)._machine(machine.name, machine.gpu).per_hour
    }
    assert {name.partition("-")[0] for name, _ in unpriced} == {"a4", "a4x", "h4d"}
    assert [way for name, way in unpriced if name == "a4-highgpu-8g"] == ["spot"]


@pytest.mark.parametrize("zone", ["us-east5-a", "asia-northeast1-b"])
@pytest.mark.parametrize(
    "group",
    [
        {"accelerator": V6E, "replicas": 1, "max_replicas": 3, "node_selector": FLEX},
        {"accelerator": V6E, "reservation": "ours"},
        {"accelerator": V6E, "node_selector": {"cloud.google.com/gke-provisioning": "spot"}},
        {"accelerator": H100, "replicas": 9},
        {"accelerator": kn.GPU("nvidia-tesla-t4"), "mounts": {"/data": kn.Bucket("some-bucket")}},
        {"replicas": 4, "memory": "200Gi"},
    ],
)
def test_a_design_costs_what_the_pools_of_its_plan_cost(group, zone):
    spec, prices = design(**group), kn.Prices(spot_discount=0.6)
    steps = cloud.plan(spec, project="p", gke_cluster="r", zone=zone, prices=prices).steps
    pools = steps[steps.groups.notna()]
    cost = cost_of(spec, prices, zone=zone)
    assert cost.most_per_hour == pytest.approx(pools.price_per_hour.sum())


@pytest.mark.parametrize(
    "group",
    [
        {"accelerator": kn.GPU(None)},
        {"accelerator": kn.GPU("nvidia-b200")},
        {"spill": kn.SpillVolume("1Ti", storage_class="fast")},
    ],
)
def test_what_has_no_price_is_named(group):
    cost = cost_of(design(**group))
    [line] = cost.not_priced
    assert line.per_hour is None
    assert f"not priced: {line.item}" in cost_phrase(cost)
    assert "not priced" in text(cost_table(cost))
    assert "$0.00" not in cost_table(cost)


def test_a_storage_class_is_priced_by_its_type_or_its_own_price():
    spec = design(spill=kn.SpillVolume("730Gi", storage_class="fast"))
    assert cost_of(spec, disk_types={"fast": "pd-ssd"}).lines[-1].per_hour == pytest.approx(0.17)
    assert cost_of(spec, kn.Prices(disk={"fast": 0.5})).lines[-1].per_hour == pytest.approx(0.5)


@pytest.mark.parametrize(
    "spot", [{"spot": True}, {"node_selector": {"cloud.google.com/gke-provisioning": "spot"}}]
)
def test_spot_is_discounted_or_says_that_it_is_not(spot):
    spec = design(accelerator=V6E, **spot)
    assert cost_phrase(cost_of(spec)).endswith("on-demand prices before the Spot discount")
    assert machines(spec).per_hour == pytest.approx(43.20)
    assert machines(spec, kn.Prices(spot_discount=0.6)).per_hour == pytest.approx(17.28)


def test_the_autoscalers_range_is_shown():
    spec = design(accelerator=V6E, replicas=1, min_replicas=0, max_replicas=4)
    assert cost_phrase(cost_of(spec)).endswith("($0.15 to $173.32 as it autoscales)")
    manifest = spec.to_manifest()
    del manifest["spec"]["workerGroupSpecs"][0]["maxReplicas"]
    assert "no upper limit" in cost_phrase(cost_of(kn.ClusterSpec.from_manifest(manifest)))


def test_a_manifest_that_says_nothing_has_an_unknown_cost():
    groups = [{"groupName": "<b>", "replicas": 1}]
    cost = cost_of(kn.ClusterSpec.from_manifest({"spec": {"workerGroupSpecs": groups}}))
    assert cost_phrase(cost).startswith("an unknown amount")
    assert "<b>" in text(cost_table(cost))


def test_a_pod_is_priced_by_its_requests_as_it_is_scheduled():
    bursts = {"resources": {"limits": {"cpu": "60", "memory": "200Gi"}}}
    assert cost_of(design(pod_template={"spec": {"containers": [bursts]}})) == cost_of(design())


def test_an_affinity_for_any_gpu_lands_as_no_selector_does():
    exists = {"key": "cloud.google.com/gke-accelerator", "operator": "Exists"}
    terms = {"nodeSelectorTerms": [{"matchExpressions": [exists]}]}
    affinity = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}}
    spec = design(accelerator=kn.GPU(None), pod_template={"spec": {"affinity": affinity}})
    assert land(Needs.of(spec.workers[0].to_manifest())).machine.gpu.type == "nvidia-l4"


def test_the_type_of_a_clusters_own_storage_class_decides_the_machine():
    group = kn.WorkerGroup("w", spill=kn.SpillVolume("100Gi", storage_class="fast"))
    cost = cost_of(kn.ClusterSpec("a", workers=[group]), disk_types={"fast": "hyperdisk-balanced"})
    assert next(line.item for line in cost.lines if line.group == "w") == "n4-standard-4 node"


def test_a_price_under_a_near_name_is_not_silently_unused():
    assert kn.Prices(disk={"pd_ssd": 1}).disk["pd-ssd"] == 1
    with pytest.raises(kn.InvalidSpec, match="Write 'nvidia-tesla-t4', not 'T4'"):
        kn.Prices(gpu={"T4": 1})
