import copy

import pytest

import kuberay_nb as kn
from kuberay_nb._core.quantities import GIB
from kuberay_nb._hardware.prices import LIST_PRICES, money
from kuberay_nb._sizing.cost import cost_of
from kuberay_nb._views.change import cost_phrase, cost_table
from tests.views.page import having, text

V6E = kn.Slice("v6e", "4x4")
E2_STANDARD_2 = 0.06701


def design(**group):
    return kn.ClusterSpec("demo", workers=[kn.WorkerGroup("work", **group)])


def test_own_prices_replace_list_prices_one_by_one():
    prices = kn.Prices(tpu={"Trillium": 1.89})
    assert prices.slice_per_hour(V6E) == pytest.approx(30.24)
    assert prices.slice_per_hour(kn.Slice("v5p", "2x2x1")) == pytest.approx(16.80)
    assert prices.slice_per_hour(kn.Slice("v3", "2x2")) == pytest.approx(8.80)
    assert prices.source == f"your prices for v6e, otherwise {LIST_PRICES.source}"
    assert LIST_PRICES.slice_per_hour(V6E) == pytest.approx(43.20)


def test_prices_are_immutable_values():
    prices = kn.Prices(tpu={"v6e": 0}, cpu=0.03, spot_discount=0.6)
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
    assert LIST_PRICES._disk_per_hour(disk_type, gibibytes * GIB) * 730 == pytest.approx(month)


def test_money_never_rounds_a_price_to_nothing():
    amounts = (0, 1e-6, 0.0041, 43.2, 999.999, 25804.8)
    assert [*map(money, amounts)] == ["$0.00", "$0.0001", "$0.0041", "$43.20", "$1,000", "$25,805"]


def test_slices_are_counted_by_replica_and_disks_by_pod():
    cost = cost_of(design(accelerator=V6E, replicas=2, spill=kn.SpillVolume("100Gi")))
    assert [line.scale.count for line in cost.lines] == [1, 2, 8]
    assert cost.per_hour == pytest.approx(E2_STANDARD_2 + 86.40 + 8 * 17 / 730, abs=1e-4)
    assert cost_phrase(cost) == "about $86.65 an hour"
    assert "$86.65" in text(having(cost_table(cost), "data-cost", "total")[0])


def test_too_many_hosts_are_priced_as_the_slices_that_they_take():
    manifest = design(accelerator=kn.Slice("v5e", "2x2")).to_manifest()
    manifest["spec"]["workerGroupSpecs"][0]["numOfHosts"] = 4
    assert cost_of(kn.ClusterSpec.from_manifest(manifest)).lines[1].per_hour == pytest.approx(19.2)


def test_a_pod_that_fills_a_gpu_machine_costs_that_machine():
    spec = design(accelerator=kn.GPU("nvidia-h100-80gb", 8), cpu=208, memory="1872Gi")
    assert cost_of(spec).per_hour == pytest.approx(88.49 + E2_STANDARD_2, abs=0.01)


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


def test_spot_is_discounted_or_says_that_it_is_not():
    spec = design(accelerator=V6E, spot=True)
    assert cost_phrase(cost_of(spec)) == "about $43.27 an hour before the Spot discount"
    assert cost_phrase(cost_of(spec, kn.Prices(spot_discount=0.5))) == "about $21.67 an hour"


def test_the_autoscalers_range_is_shown():
    spec = design(accelerator=V6E, replicas=1, min_replicas=0, max_replicas=4)
    assert cost_phrase(cost_of(spec)) == "about $43.27 an hour ($0.07 to $172.87 as it autoscales)"
    manifest = spec.to_manifest()
    del manifest["spec"]["workerGroupSpecs"][0]["maxReplicas"]
    assert "no upper limit" in cost_phrase(cost_of(kn.ClusterSpec.from_manifest(manifest)))


def test_a_manifest_that_says_nothing_has_an_unknown_cost():
    groups = [{"groupName": "<b>", "replicas": 1}]
    cost = cost_of(kn.ClusterSpec.from_manifest({"spec": {"workerGroupSpecs": groups}}))
    assert cost_phrase(cost).startswith("an unknown amount")
    assert "<b>" in text(cost_table(cost))
