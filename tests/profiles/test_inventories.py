import random
from collections import Counter
from dataclasses import replace
from fractions import Fraction

import pytest

import kuberay_nb as kn
from kuberay_nb._core import labels
from kuberay_nb._core.capacity import CORDON, Capacity, Node, Taint
from kuberay_nb._core.labels import HOSTNAME
from kuberay_nb._core.quantities import GIB
from kuberay_nb._doctor.placement.place import place
from kuberay_nb._hardware.machines import machine_named


def sizes(nodes):
    return dict(Counter(node.pool for node in nodes))


def as_scheduled(nodes):
    return Counter(
        (
            frozenset(pair for pair in node.labels.items() if pair[0] != HOSTNAME),
            frozenset(node.taints),
            frozenset(pair for pair in node.allocatable.items() if pair[1]),
        )
        for node in nodes
    )


def test_format_1_still_reads(format_1):
    nodes = kn.Inventory.load(format_1)._nodes()
    node = {host.name: host for host in nodes}
    assert len(node) == len(nodes)
    assert all(host.is_planned for host in nodes)
    assert sizes(nodes) == {
        **{"train": 4, "train-2": 4, "half": 2, "small": 2, "cpu": 3},
        **{"l4": 1, "t4": 1, "rack": 1},
    }
    assert node["train-2-0"].labels.items() >= {
        (labels.TPU_ACCELERATOR, "tpu-v6e-slice"),
        (labels.TPU_TOPOLOGY, "4x4"),
        (labels.RESERVATION_NAME, "tpus"),
        (labels.ZONE, "us-east5-b"),
    }
    assert node["train-0"].taints == (Taint("google.com/tpu", "present", "NoSchedule"),)
    assert node["small-0"].labels[labels.SPOT] == "true"
    assert node["cpu-0"].allocatable["cpu"] == Fraction("15.89")
    assert [node[n].allocatable["ephemeral-storage"] // GIB for n in ("cpu-0", "cpu-2")] == [
        324,
        43,
    ]
    assert [node[n].allocatable["nvidia.com/gpu"] for n in ("l4-0", "t4-0")] == [2, 2]
    rack = node["rack-0"]
    assert [rack.allocatable[r] for r in ("cpu", "example.com/fpga", "pods")] == [63.5, 2, 30]
    assert list(map(str, rack.taints)) == ["team=ml:NoSchedule", "lab:NoExecute"]
    assert (rack.labels["firmware"], rack.labels.get("kubernetes.io/arch")) == ("2.10", None)


@pytest.mark.parametrize(
    ("name", "vcpus", "gibibytes"),
    [
        ("e2-highcpu-8", 8, 8),
        ("n1-highmem-8", 8, 52),
        ("c3-standard-22-lssd", 22, 88),
        ("n2-custom-6-16384", 6, 16),
        ("a3-highgpu-8g", 208, 1872),
    ],
)
def test_a_machine_s_size_follows_from_its_name(name, vcpus, gibibytes):
    machine = machine_named(name)
    assert (machine.vcpus, machine.memory_bytes) == (vcpus, gibibytes * GIB)


@pytest.mark.parametrize(
    ("pool", "words"),
    [
        (None, "a pool needs"),
        ({"machine_type": "n2-standrd-8"}, "machine_type: the size of"),
        ({"machine_type": "ct6e-standard-4t"}, "needs its slice"),
        ({"machine_type": "g2-standard-4", "gpus_per_node": 2}, "comes with 1 nvidia-l4"),
        ({"tpu": "v6e 3x3"}, "tpu: v6e has no 3x3"),
        ({"tpu": "v6e 4x4", "nodes": 8}, "write 'slices:'"),
        ({"tpu": "v6e 4x4", "slices": 0}, "the most that the pool can have"),
        ({"tpu": "v6e 4x4", "slices": 10**9}, "at most 100,000 nodes"),
        ({"tpu": "v6e 4x4", "spot": True, "reservation": "r"}, "cannot use a reservation"),
        ({"cpu": 4, "memory": 16}, "only 16 bytes"),
        ({"cpu": 4, "memory": "16Gi", "taints": ["a=b"]}, "key=value:NoSchedule"),
        ({"cpu": 4, "memory": "16Gi", "labels": {"team": None}}, "has no value"),
    ],
)
def test_a_pool_that_cannot_be_says_why(pool, words):
    with pytest.raises(kn.InvalidSpec, match=rf"^inventory\.p\b.*{words}"):
        kn.Inventory({"p": pool})


def test_beside_live_nodes_it_adds_only_what_they_lack(format_1):
    inventory = kn.Inventory.load(format_1)
    node = {host.name: replace(host, is_planned=False) for host in inventory._nodes()}
    live = (*(node[f"train-{n}"] for n in range(4)), replace(node["cpu-2"], name="cpu-0"))
    joined = inventory._beside(Capacity(nodes=live, unread_pods="No right."))
    assert as_scheduled(joined.nodes) == as_scheduled(node.values())
    assert len({host.name for host in joined.nodes}) == len(node)
    assert tuple(host for host in joined.nodes if not host.is_planned) == live
    assert joined.unread_pods == "No right."


def worn(nodes, rng):
    """As a real cluster has them: some gone, cordoned, relabelled or a little smaller."""
    for node in nodes:
        smaller = {**node.allocatable, "memory": node.allocatable["memory"] - 4096}
        changes = [
            {"taints": (CORDON, *node.taints)},
            {"taints": ()},
            {"labels": {**node.labels, "disk": "010"}},
            {"labels": {k: v for k, v in node.labels.items() if rng.random() < 0.7}},
            {"allocatable": smaller},
            {"allocatable": {**node.allocatable, labels.TPU_RESOURCE: 0, "hugepages-2Mi": 0}},
            *[{}] * 20,
        ]
        if rng.random() < 0.95:
            yield replace(node, is_planned=False, **rng.choice(changes))


@pytest.mark.parametrize("seed", range(12))
def test_an_export_loads_as_the_same_nodes_and_places_alike(seed, format_1):
    live = Capacity(nodes=tuple(worn(kn.Inventory.load(format_1)._nodes(), random.Random(seed))))
    kn.Inventory._of(live).save(format_1, replace=True)
    copy = kn.Inventory.load(format_1)
    assert as_scheduled(copy._nodes()) == as_scheduled(live.nodes)
    assert copy._beside(live) == live
    for group in [
        kn.WorkerGroup("w", accelerator=kn.Slice("v6e", "4x4"), replicas=2),
        kn.WorkerGroup("w", cpu=12, replicas=3),
        kn.WorkerGroup("w", node_selector={"disk": "010"}),
    ]:
        manifest = kn.ClusterSpec("demo", workers=[group]).to_manifest()
        answers = {
            place(manifest, capacity, namespace="default").fits
            for capacity in (live, Capacity(nodes=copy._nodes()))
        }
        assert len(answers) == 1


def test_an_export_leaves_out_the_labels_of_single_hosts():
    room = {"cpu": Fraction(4), "memory": Fraction(8 * GIB)}
    nodes = tuple(
        Node(name=f"n{n}", labels={"host-id": f"h{n}", "rack": "a"}, taints=(), allocatable=room)
        for n in range(20)
    )
    text = kn.Inventory._of(Capacity(nodes=nodes)).to_yaml()
    assert ("nodes: 20" in text, "rack: a" in text, "host-id" in text) == (True, True, False)


def test_nodes_that_cannot_be_read_are_not_an_empty_export():
    with pytest.raises(kn.Forbidden, match="You may not list Nodes"):
        kn.Inventory._of(Capacity(unread_nodes="You may not list Nodes."))
