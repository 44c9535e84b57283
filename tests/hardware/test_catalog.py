"""The catalog is whole, and designs follow it. Expected values are from Google's documentation."""

import pytest
import yaml

import kuberay_nb as kn
from kuberay_nb._core.quantities import GIB
from kuberay_nb._hardware import catalog
from kuberay_nb._hardware.disks import DISK_TYPES
from kuberay_nb._hardware.landing import FAMILY, Needs, NoMachine, land
from kuberay_nb._hardware.machines import GPUS, machine_named, machine_types
from kuberay_nb._hardware.slices import legal_slices

HYPERDISK = "hyperdisk-balanced"
TYPE = "node.kubernetes.io/instance-type"
FLEX = {"cloud.google.com/gke-flex-start": "true"}
ARM = {"kubernetes.io/arch": "arm64"}
DISK = kn.SpillVolume("500Gi")
B200, H100, L4 = kn.GPU("nvidia-b200", 8), kn.GPU("nvidia-h100-80gb"), kn.GPU("nvidia-l4")


def group(accelerator=None, **options):
    return kn.WorkerGroup("w", accelerator=accelerator, **options)


def found(worker):
    findings = kn.check(kn.ClusterSpec("demo", workers=[worker]))
    return [f"{f.severity} {f.code}" for f in findings if f.severity != "note"]


def landing(worker, **options):
    machine, pods = land(Needs.of(worker.to_manifest()), **options)
    return machine.name, pods


def test_every_table_has_a_source():
    assert [name for name, table in catalog.tables().items() if not table.get("source")] == []


def test_every_generation_has_its_rates():
    assert catalog.table("tpu_rates").keys() == catalog.table("tpu_generations").keys()


def test_every_machine_has_a_boot_disk_a_way_to_buy_it_and_a_limit_for_each_disk():
    for machine in machine_types():
        assert machine.boot_disk_type in machine.disk_types, machine
        assert machine.sold_as, machine
        assert all(machine.write_limit(t) for t in machine.disk_types if t in DISK_TYPES), machine


@pytest.mark.parametrize("name", ["sold_as", "disks_attached", "pd_limits", "hyperdisk_limits"])
def test_every_prefix_names_a_machine(name):
    for prefix in catalog.table(name):
        assert any(f"{m.name}-".startswith(f"{prefix}-") for m in machine_types()), prefix


def test_every_gpu_on_sale_has_a_machine_for_its_default_pod():
    for label in (label for label, row in GPUS.items() if "ended" not in row):
        worker = group(kn.GPU(label), reservation="r", spill=DISK)
        assert land(Needs.of(worker.to_manifest())).machine.gpu.type == label
        assert found(worker) == []


@pytest.mark.parametrize(
    ("worker", "options", "expected"),
    [
        (group(), {"pods": 4}, ("e2-standard-4", 1)),
        (group(), {"zone": "us-central2-b"}, ("n2-standard-4", 1)),
        (group(memory="200Gi"), {}, ("n2-highmem-32", 1)),
        (group(cpu=120, memory="800Gi"), {}, ("n2-highmem-128", 1)),
        (group(spill=kn.SpillVolume("9Gi", storage_class=HYPERDISK)), {}, ("n4-standard-4", 1)),
        (group(node_selector=ARM), {}, ("t2a-standard-4", 1)),
        (group(node_selector=ARM), {"zone": "us-east5-a"}, ("c4a-standard-4", 1)),
        (group(memory="200Gi", node_selector=ARM), {}, ("c4a-highmem-32", 1)),
        (group(H100), {"pods": 20}, ("a3-highgpu-8g", 8)),
        (group(H100), {"pods": 3}, ("a3-highgpu-8g", 3)),
        (group(H100, spot=True), {"pods": 8}, ("a3-highgpu-1g", 1)),
        (group(kn.GPU("nvidia-rtx-pro-6000", 2)), {}, ("g4-standard-96", 1)),
        (group(kn.GPU("nvidia-gb200", 4), reservation="r"), {}, ("a4x-highgpu-4g", 1)),
        (group(kn.Slice("v6e", "4x4")), {"pods": 4}, ("ct6e-standard-4t", 1)),
        (group(kn.Slice("tpu7x", "1x1x1")), {}, ("tpu7x-standard-1t", 1)),
    ],
)
def test_a_group_lands_on_the_smallest_machine_on_sale(worker, options, expected):
    assert landing(worker, **options) == expected


def test_of_the_tpus_only_v6e_and_tpu7x_need_hyperdisk():
    families = {m.family for m in machine_types() if m.chips and m.needs_hyperdisk}
    assert families == {"ct6e", "tpu7x"}


def test_the_largest_n2_has_864_gib():
    assert machine_named("n2-highmem-128").memory_bytes == 864 * GIB
    with pytest.raises(NoMachine, match="n2-highmem-128 has 8"):
        landing(group(cpu=120, memory="900Gi"))


def test_a_group_on_arm_tolerates_its_taint_for_as_long_as_it_is():
    on_arm = group(node_selector={FAMILY: "c4a"})
    assert [toleration["key"] for toleration in on_arm.tolerations] == ["kubernetes.io/arch"]
    assert on_arm.replace(node_selector=None) == group()


def test_one_tpu7x_chip_is_accepted_but_not_offered():
    tpu = kn.Slice("tpu7x", "1x1x1")
    assert (tpu, tpu.confirmed) == (kn.Slice("tpu7x-2"), False)
    assert tpu not in legal_slices("tpu7x")
    assert found(group(tpu)) == ["warning tpu-topology"]


@pytest.mark.parametrize(
    "options",
    [
        {"accelerator": B200, "spot": True},
        {"accelerator": kn.GPU("nvidia-h200-141gb", 8), "spot": True},
        {"accelerator": kn.GPU("nvidia-rtx-pro-6000")},
        {"node_selector": {FAMILY: "n4"}},
        {"node_selector": {FAMILY: "c4"}},
        {"node_selector": {TYPE: "c4-standard-8"}},
        {"pod_template": {"spec": {"nodeSelector": {FAMILY: "n4"}}}},
    ],
)
def test_the_default_volume_attaches_where_only_hyperdisk_does(options):
    at_once = group(spill=DISK, **options)
    assert at_once.spill.storage_class == HYPERDISK
    assert group(spill=DISK).replace(**options).spill == at_once.spill
    assert group(**options).replace(spill=DISK).spill == at_once.spill
    assert found(at_once) == []


def test_the_default_class_follows_the_machine_and_a_chosen_one_stays():
    on_n4 = group(spill=DISK, node_selector={FAMILY: "n4"})
    assert on_n4.replace(node_selector={FAMILY: "e2"}).spill == DISK
    assert group(B200, spill=DISK).replace(accelerator=L4).spill == DISK
    assert on_n4.replace(node_selector={FAMILY: "c3"}, spill=on_n4.spill).spill == on_n4.spill
    own = kn.SpillVolume("500Gi", storage_class="fast")
    assert group(spill=own).replace(accelerator=B200).spill == own


def test_a_stored_design_keeps_its_volume_and_check_finds_it():
    spec = kn.ClusterSpec("demo", workers=[group(B200, spot=True, spill=DISK)])
    stored = spec.to_yaml().replace(f"storageClassName: {HYPERDISK}", "volumeMode: Filesystem")
    worker = kn.ClusterSpec.from_manifest(yaml.safe_load(stored)).workers[0]
    assert worker.spill == worker.replace(replicas=2, node_selector={"a": "b"}).spill == DISK
    assert found(worker) == ["warning disk-not-attachable"]


@pytest.mark.parametrize(
    ("options", "storage_class", "severity"),
    [
        ({"accelerator": B200, "spot": True}, "standard-rwo", "error"),
        ({"accelerator": L4}, HYPERDISK, "error"),
        ({"accelerator": L4}, "standard", "error"),
        ({"accelerator": kn.GPU("nvidia-tesla-t4")}, HYPERDISK, "error"),
        ({"node_selector": {FAMILY: "e2"}}, HYPERDISK, "error"),
        ({"accelerator": kn.Slice("v5p-8")}, "premium-rwo", "error"),
        ({"accelerator": kn.Slice("v5p-8")}, HYPERDISK, "error"),
        ({"accelerator": kn.Slice("v5litepod-8")}, HYPERDISK, "error"),
        ({"accelerator": kn.Slice("v4-8")}, HYPERDISK, "error"),
        ({"accelerator": kn.Slice("v5litepod-8")}, "premium-rwo", "warning"),
        ({"accelerator": kn.Slice("v4-8")}, "premium-rwo", "warning"),
    ],
)
def test_a_disk_that_google_does_not_list_is_found(options, storage_class, severity):
    worker = group(spill=kn.SpillVolume("500Gi", storage_class=storage_class), **options)
    assert found(worker) == [f"{severity} disk-not-attachable"]


@pytest.mark.parametrize(("size", "is_small"), [("1Gi", True), ("3Gi", True), ("4Gi", False)])
def test_a_hyperdisk_has_at_least_4_gib(size, is_small):
    worker = group(kn.Slice("v6e-4"), spill=kn.SpillVolume(size))
    assert ("error disk-too-small" in found(worker)) == is_small


@pytest.mark.parametrize(
    ("worker", "severity"),
    [
        (group(cpu=4, node_selector=FLEX), "error"),
        (group(kn.GPU("nvidia-tesla-p100")), "error"),
        (group(kn.GPU("nvidia-l4", 16)), "error"),
        (group(kn.GPU("nvidia-gb200", 4), spot=True), "error"),
        (group(kn.Slice("v4-8"), node_selector=FLEX), "error"),
        (group(node_selector={TYPE: "e2-standard-3"}), "error"),
        (group(B200), "warning"),
        (group(kn.GPU("nvidia-h200-141gb", 8)), "warning"),
        (group(cpu=8, node_selector={TYPE: "e2-standard-4"}), "warning"),
    ],
)
def test_what_google_does_not_sell_is_found(worker, severity):
    assert found(worker) == [f"{severity} not-sold"]


@pytest.mark.parametrize(
    "worker",
    [
        group(cpu=500, memory="9Ti"),
        group(kn.GPU(None, 16), spill=kn.SpillVolume("90Gi", storage_class="standard")),
        group(kn.GPU(None, 8), node_selector={TYPE: "p5.48xlarge"}, spill=DISK),
        group(node_selector={FAMILY: "m3"}, spill=DISK),
        group(node_selector={FAMILY: "h4d", **FLEX}),
        group(L4, node_selector=FLEX),
        group(kn.GPU(None), node_selector={FAMILY: "n1"}),
        group(B200, node_selector={"cloud.google.com/gke-nodepool": "reserved"}),
        group(B200, node_selector={"cloud.google.com/compute-class": "own"}),
    ],
)
def test_what_may_well_run_is_clean(worker):
    assert found(worker) == []


@pytest.mark.parametrize(
    ("storage_class", "gpu"), [(None, "nvidia-l4"), ("standard", "nvidia-tesla-t4")]
)
def test_any_gpu_is_one_whose_machine_attaches_the_volume(storage_class, gpu):
    spill = kn.SpillVolume("100Gi", storage_class=storage_class)
    group = kn.WorkerGroup("g", accelerator=kn.GPU(None), spill=spill)
    assert land(Needs.of(group.to_manifest())).machine.gpu.type == gpu
