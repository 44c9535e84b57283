import threading

import ipywidgets
import pytest

import kuberay_nb as kn
import kuberay_widgets as kw
from kuberay_nb._core.quantities import GIB
from kuberay_nb._core.wording import duration
from kuberay_nb._hardware.disks import StorageClass
from kuberay_nb._hardware.prices import Prices
from kuberay_nb._studio.design import SpillIntent
from kuberay_widgets._spill_planner import GroupPlanner
from tests.support.waiting import eventually
from tests.views.page import having, text
from tests.widgets.looking import field, parts, shown

V6E = kn.Slice("v6e", "4x4")
L4, H100 = kn.GPU("nvidia-l4"), kn.GPU("nvidia-h100-80gb")
BALANCED = StorageClass("standard-rwo", "pd-balanced", is_default=True)


class Classes:
    """A `NodeSource` whose answer a test holds back."""

    slices_with_nodes = dict

    def __init__(self, *classes):
        self.classes, self.may_answer = classes, threading.Event()

    def storage_classes(self):
        self.may_answer.wait()
        return self.classes


def values_of(planner):
    seen = []
    planner.observe(lambda change: seen.append(change["new"]), "value")
    return seen


def choose(planner, kind):
    [radio] = [part for part in parts(planner) if isinstance(part, ipywidgets.RadioButtons)]
    radio.value = kind


def card(planner, kind):
    [element] = having(shown(planner), "data-kind", kind)
    return text(element)


def offered(planner):
    return [name for _, name in field(planner, "Storage class").options]


def test_the_planner_follows_its_inputs():
    planner = kw.SpillPlanner("1Ti", pattern="hold", pods=2, object_store=GIB, skew=0.07)
    seen = values_of(planner)
    field(planner, "Pods").value = 8
    expected = kn.plan_spill("1Ti", pattern="hold", pods=8, object_store="1Gi", skew=0.07)
    assert planner.plan == expected
    assert seen == [expected.volume]


@pytest.mark.parametrize(
    ("name", "bad", "words"),
    [
        ("Data size", "200m", "ambiguous"),
        ("Data size", "<b>", "&lt;b&gt;"),
        ("Pods", 0, "pods"),
        ("Memory per Pod", "60Gi", "must be smaller"),
    ],
)
def test_bad_input_says_why_and_keeps_the_last_good_value(name, bad, words):
    planner = kw.SpillPlanner()
    before, good = (planner.value, planner.plan), field(planner, name).value
    field(planner, name).value = bad
    assert words in shown(planner).split('role="alert"')[1].split("</div>")[0]
    assert (planner.value, planner.plan) == before
    field(planner, name).value = good
    assert 'role="alert"' not in shown(planner)


@pytest.mark.parametrize(
    "arguments", [{"accelerator": "v6e"}, {"memory": "1Gi"}, {"prices": {}}, {"skew": 30}]
)
def test_a_bad_argument_raises(arguments):
    with pytest.raises(kn.InvalidSpec):
        kw.SpillPlanner(**arguments)


def test_each_kind_becomes_the_value():
    planner = kw.SpillPlanner()
    size, seen = planner.value.size, values_of(planner)
    field(planner, "Storage class").value = "premium-rwo"
    choose(planner, "emptyDir")
    choose(planner, "claim")
    field(planner, "Claim").value = " scratch "
    choose(planner, "ephemeral")
    assert seen == [
        kn.SpillVolume(size, storage_class="premium-rwo"),
        kn.SpillVolume(size, kind="emptyDir"),
        kn.SpillVolume(claim="ray-spill"),
        kn.SpillVolume(claim="scratch"),
        kn.SpillVolume(size, storage_class="premium-rwo"),
    ]


def test_the_kinds_are_compared_by_time_and_cost():
    planner = kw.SpillPlanner("4Ti", prices=Prices(disk={"pd-ssd": 0.73}))
    field(planner, "Storage class").value = "premium-rwo"
    # 2 TiB a Pod at the 1,200 MiB/s cap; four disks at a tenth of a cent for a GiB and hour.
    assert "Time to spill29 min" in card(planner, "ephemeral")
    assert f"${4 * planner.value.size_bytes / GIB / 1000:.2f}/h" in card(planner, "ephemeral")
    assert "your prices for pd-ssd" in shown(planner)
    assert "The default is 100 GiB" in card(planner, "emptyDir")
    assert "ReadWriteMany" in card(planner, "claim")
    field(planner, "Data size").value = "400Ti"
    assert "Over 64 TiB" in card(planner, "ephemeral")


@pytest.mark.parametrize(
    ("data", "pods", "gpu", "storage_class", "machine", "minutes"),
    [
        ("2Ti", 4, None, "standard-rwo", "e2-standard-4", 73),
        ("2Ti", 4, None, "premium-rwo", "e2-standard-4", 73),
        ("2Ti", 4, None, "hyperdisk-balanced", "n4-standard-4", 73),
        ("4Ti", 4, L4, "premium-rwo", "g2-standard-4", 146),
        ("8Ti", 8, H100, "premium-rwo", "a3-highgpu-8g for 8 Pods", 233),
    ],
)
def test_the_time_is_that_of_the_vms_limit(data, pods, gpu, storage_class, machine, minutes):
    planner = kw.SpillPlanner(data, pods=pods, object_store="2Gi", accelerator=gpu)
    field(planner, "Storage class").value = storage_class
    assert f"Machine{machine}" in card(planner, "ephemeral")
    assert f"Time to spill{duration(minutes * 60)}" in card(planner, "ephemeral")
    assert ("is no faster" in shown(planner)) == (storage_class != "standard-rwo")


@pytest.mark.parametrize(
    ("accelerator", "classes"),
    [
        (L4, ["standard-rwo", "premium-rwo"]),
        (kn.GPU("nvidia-b200", 8), ["hyperdisk-balanced"]),
        (kn.Slice("v5p-8"), ["standard-rwo"]),
        (kn.Slice("v5litepod-8"), ["standard-rwo"]),
    ],
)
def test_only_classes_that_google_lists_for_the_machine_are_offered(accelerator, classes):
    planner = kw.SpillPlanner(accelerator=accelerator)
    assert offered(planner) == classes
    assert "not known" not in card(planner, "ephemeral")


def test_the_clusters_classes_that_suit_the_machine_are_offered():
    k8s = Classes(BALANCED, StorageClass("fast", "hyperdisk-balanced"), StorageClass("nfs", None))
    planner = kw.SpillPlanner(accelerator=V6E, k8s=k8s)
    assert (offered(planner), planner.value.storage_class) == (["hyperdisk-balanced"], None)
    k8s.may_answer.set()
    eventually(lambda: planner.value.storage_class == "fast")
    assert offered(planner) == ["fast", "nfs"]
    field(planner, "Storage class").value = "nfs"
    assert "Time to spillnot known" in card(planner, "ephemeral")


def test_a_cluster_with_no_class_that_suits_says_so():
    k8s = Classes(BALANCED)
    k8s.may_answer.set()
    planner = kw.SpillPlanner(accelerator=V6E, k8s=k8s)
    eventually(lambda: "no storage class that ct6e-standard-4t can attach" in shown(planner))
    assert offered(planner) == []


def test_classes_that_cannot_be_listed_leave_the_usual_ones():
    class Refusing(Classes):
        def storage_classes(self):
            raise kn.Forbidden("You may not list storageclasses.")

    planner = kw.SpillPlanner(k8s=Refusing())
    eventually(lambda: "You may not list" in shown(planner))
    assert "standard-rwo" in offered(planner)


def test_the_head_gets_the_volume_when_the_driver_holds_the_data():
    planner = kw.SpillPlanner(pattern="hold", pods=4, accelerator=V6E)
    field(planner, "Pattern").value = "driver"
    assert planner.plan.on_head
    assert "The head gets this volume" in shown(planner)
    assert "standard-rwo" in offered(planner)


def test_a_group_is_followed_in_one_step():
    planner = GroupPlanner(SpillIntent(), lambda _refusal: None)
    field(planner, "Storage class").value = "premium-rwo"
    seen = values_of(planner)
    planner.follow(kn.WorkerGroup("w", accelerator=V6E, replicas=4, memory="100Gi"))
    expected = kn.plan_spill("2Ti", pattern="shuffle", pods=16, object_store="30Gi")
    assert (planner.plan, seen) == (expected, [expected.volume])
    assert field(planner, "Pods").disabled
    planner.follow(kn.WorkerGroup("w", replicas=0, object_store="1Gi"))
    assert (planner.plan.pods, planner.value.storage_class) == (1, "premium-rwo")


def test_the_caption_and_the_card_name_one_machine():
    planner = kw.SpillPlanner(memory="1500Gi", accelerator=kn.GPU("nvidia-h100-80gb"))
    assert "a3-highgpu-8g" in card(planner, "ephemeral")
    assert "that a3-highgpu-8g can attach" in shown(planner)


def test_a_volume_shows_in_one_unit():
    planner = kw.SpillPlanner()
    assert shown(planner).count("1.65 TiB") == 3
    assert f"{planner.value.size_bytes // GIB:,} GiB" not in shown(planner)


def test_observers_hear_when_an_equal_volume_moves_to_the_head():
    planner = kw.SpillPlanner()
    choose(planner, "claim")
    seen = values_of(planner)
    field(planner, "Pattern").value = "driver"
    assert seen == [kn.SpillVolume(claim="ray-spill")]


def test_display_carries_a_static_fallback():
    planner = kw.SpillPlanner()
    bundle = planner._repr_mimebundle_()
    assert bundle["text/plain"] == f"SpillPlanner(value={planner.plan.volume!r})"
    assert "Live objects" in bundle["text/html"]
    assert "A new disk (chosen)" in bundle["text/html"]


def test_closing_closes_every_part(monkeypatch):
    made = []
    monkeypatch.setattr(ipywidgets.Widget, "_widget_construction_callback", made.append)
    kw.SpillPlanner().close()
    assert made
    assert [widget for widget in made if widget.comm is not None] == []
