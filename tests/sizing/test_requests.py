import random
from dataclasses import replace
from fractions import Fraction

import pytest

import kuberay_nb as kn
from kuberay_nb._core import labels
from kuberay_nb._core.capacity import CORDON, BoundPod, Capacity
from kuberay_nb._doctor.field import Field
from kuberay_nb._doctor.placement.place import place
from kuberay_nb._doctor.scheduling import Demand
from kuberay_nb._hardware import registry
from kuberay_nb._sizing.candidates import candidates

TEAM_TAINT = {"key": "team", "value": "ml", "effect": "NoSchedule"}
POOLS = {
    "cpu": {"machine_type": "e2-standard-16", "nodes": 2},
    "v5e": {"tpu": "v5e 4x4"},
    "v6e": {"tpu": "v6e 4x4", "slices": 2, "zone": "us-east5-a"},
    "v5p": {"tpu": "v5p 2x2x2"},
    "v3": {"tpu": "v3 4x4"},
    "a100": {"machine_type": "a2-highgpu-8g", "nodes": 2},
    "l4": {"machine_type": "g2-standard-48", "nodes": 4, "taints": [TEAM_TAINT]},
}
INVENTORY = kn.Inventory(POOLS)
WITH_SPOT = kn.Inventory({**POOLS, "cheap": {"tpu": "v6e 4x4", "spot": True}})
V6E = kn.Request(chips=16, require=["v6e"])
PROVISIONING = "cloud.google.com/gke-provisioning"


def reachable(group, nodes):
    demand = Demand(Field.of(group.pod_template)["spec"])
    return [
        node
        for node in nodes
        if not (demand.unmatched_labels(node) or demand.untolerated(node))
        and not demand.shortfalls(node.allocatable)
    ]


def relabelled(nodes, change):
    return tuple(replace(node, labels=change(dict(node.labels))) for node in nodes)


def without_provisioning(nodes):
    return relabelled(nodes, lambda found: {k: v for k, v in found.items() if k != PROVISIONING})


def test_candidates_are_ranked_by_price_with_equal_pools_merged():
    found = INVENTORY.candidates(kn.Request(chips=16, hbm="32Gi"))
    assert [(c.accelerator, c.pools, c.replicas, c.free) for c in found] == [
        (kn.Slice("v3", "4x4"), ("v3",), 1, 1),
        (kn.Slice("v6e", "4x4"), ("v6e", "v6e-2"), 1, 2),
        (kn.GPU("nvidia-tesla-a100", 8), ("a100",), 2, 2),
    ]
    assert found[1].price_per_hour == pytest.approx(16 * 2.70)
    own = INVENTORY.candidates(kn.Request(chips=16, hbm="32Gi"), prices=kn.Prices(tpu={"v3": 9}))
    assert own[-1].pools == ("v3",)


def test_spot_comes_first_and_takes_the_discount():
    assert WITH_SPOT.candidates(V6E)[0].pools == ("cheap",)
    spot = WITH_SPOT.candidates(V6E, prices=kn.Prices(spot_discount=0.5))[0]
    assert spot.price_per_hour == pytest.approx(8 * 2.70)
    assert spot.group("g").spot


def test_no_match_gives_each_pools_reason():
    found = INVENTORY.candidates(kn.Request(chips=32, hbm="24Gi"))
    assert found == []
    for reason in ("cpu: no accelerator", "v5p: slices of 8, not 32", "only 16 of 32 chips"):
        assert reason in found.reason
    assert "v5e: only 16Gi of HBM" in INVENTORY.candidates(kn.Request(hbm="1Ti")).reason
    with pytest.raises(IndexError, match=r"No candidates.*no accelerator"):
        found[0]
    unread = Capacity(unread_nodes="You may not list Nodes.")
    assert "may not list Nodes" in candidates(V6E, unread).reason


def test_a_request_without_chips_takes_no_accelerator_unless_it_names_one():
    (cpu,) = INVENTORY.candidates(kn.Request(cpu=6, memory="8Gi"))
    assert (cpu.accelerator, cpu.pools, cpu.free) == (None, ("cpu",), 4)
    assert "only 15.89 CPUs" in INVENTORY.candidates(kn.Request(cpu=16)).reason
    (l4,) = INVENTORY.candidates(kn.Request(require="nvidia-l4"))
    assert (l4.accelerator, l4.free) == (kn.GPU("nvidia-l4", 1), 16)


def test_gpus_are_spread_evenly_over_the_fewest_pods():
    (l4,) = INVENTORY.candidates(kn.Request(chips=6, require=["nvidia-l4"]))
    assert (l4.replicas, l4.accelerator.count) == (2, 3)
    assert l4.group("g").tolerations == ({**TEAM_TAINT, "operator": "Equal"},)


def test_only_whole_open_slices_are_free():
    nodes = INVENTORY._nodes()
    first = next(node for node in nodes if node.pool == "v6e")

    def free(node=first, **capacity):
        changed = tuple(node if old is first else old for old in nodes)
        return candidates(V6E, Capacity(nodes=changed, **capacity))[0].free

    def tenant(**requests):
        amounts = {name: Fraction(amount) for name, amount in requests.items()}
        return BoundPod(namespace="n", name="p", node=first.name, owner="Pod/p", requests=amounts)

    assert free(pods=(tenant(cpu=1),)) == 2
    assert free(pods=(tenant(cpu=100),)) == 1
    assert free(pods=(tenant(**{labels.TPU_RESOURCE: 4}),)) == 1
    assert free(replace(first, taints=(CORDON, *first.taints))) == 1
    assert free(replace(first, is_down=True)) == 1
    assert free(replace(first, is_planned=False), unread_pods="No right.") is None


def test_the_default_size_is_cut_down_to_the_node():
    (small,) = kn.Inventory({"small": {"cpu": 2, "memory": "4Gi"}}).candidates(kn.Request())
    assert (small.group("g").cpu, small.group("g").memory, small.free) == (1, "2Gi", 1)


def test_forbidding_spot_uses_gkes_label_or_else_the_pool():
    request = V6E.replace(forbid=["spot"])
    nodes = relabelled(
        WITH_SPOT._nodes(),
        lambda found: {**found, PROVISIONING: "spot" if labels.SPOT in found else "standard"},
    )
    (merged,) = candidates(request, Capacity(nodes=nodes))
    assert merged.group("g").node_selector == {PROVISIONING: "standard"}
    pinned = candidates(request, Capacity(nodes=without_provisioning(nodes)))
    assert [c.group("g").node_selector[labels.NODE_POOL] for c in pinned] == ["v6e", "v6e-2"]


def test_pools_that_an_autoscaler_may_add_are_kept_out_too():
    capacity = Capacity(nodes=without_provisioning(INVENTORY._nodes()), autoscaler="an autoscaler")
    assert candidates(V6E, capacity)[0].group("g").node_selector == {}
    group = candidates(V6E.replace(forbid=["spot"]), capacity)[0].group("g")
    assert group.node_selector == {labels.NODE_POOL: "v6e"}


def test_apply_to_moves_a_group_and_keeps_the_rest():
    start = kn.WorkerGroup("g", cpu=4, env={"A": "1"}, node_selector={"disk": "ssd"})
    spot, on_demand, *_ = WITH_SPOT.candidates(V6E)
    moved = on_demand.apply_to(spot.apply_to(start))
    assert (moved.name, moved.cpu, moved.env, moved.spot) == ("g", 4, {"A": "1"}, False)
    assert {node.pool for node in reachable(moved, WITH_SPOT._nodes())} == set(on_demand.pools)
    joined = moved.replace(replicas=2, multislice=True)
    assert on_demand.apply_to(joined) == joined
    (cpu,) = INVENTORY.candidates(kn.Request())
    assert cpu.apply_to(joined).accelerator is None


def test_options_add_to_a_candidates_selectors():
    (l4,) = INVENTORY.candidates(kn.Request(require=["nvidia-l4", "machine-family=g2"]))
    group = l4.group("g", node_selector={"a": "b"}, tolerations=[], replicas=3)
    assert group.node_selector == {**l4.group("g").node_selector, "a": "b"}
    assert (group.replicas, len(group.tolerations)) == (3, 1)
    with pytest.raises(kn.InvalidSpec, match="decides spot"):
        l4.group("g", spot=True)


def random_pool(rng):
    machines = [{"tpu": "v6e 4x4"}, {"tpu": "v5e 2x2", "slices": 2}]
    machines += [{"machine_type": name, "nodes": 2} for name in ("g2-standard-48", "n2-standard-8")]
    return {
        **rng.choice(machines),
        **rng.choice([{}, {}, {"spot": True}, {"reservation": "ours"}]),
        "zone": rng.choice(["us-east5-a", "us-east5-b"]),
        "labels": rng.choice([{}, {"team": "ml"}, {labels.FLEX_START: "true"}]),
        "taints": rng.choice([[], [], [TEAM_TAINT]]),
    }


@pytest.mark.parametrize("seed", range(40))
def test_a_chosen_group_reaches_only_matching_nodes_and_fits_as_often_as_promised(seed):
    rng = random.Random(seed)
    pools = {f"pool{n}": random_pool(rng) for n in range(12)}
    nodes = kn.Inventory(pools)._nodes()
    nodes = without_provisioning(nodes) if seed % 2 else nodes
    words = ["spot", "reserved", "flex-start", "zone=us-east5-a", "team=ml", "machine-family=g2"]
    one, other = rng.sample(words, 2)
    request = kn.Request(chips=rng.choice([None, 4]), require=[one][: seed % 3 // 2], forbid=other)
    found = candidates(request, Capacity(nodes=nodes))
    assert found or found.reason
    (head,) = kn.Inventory(
        {"head": {"cpu": 8, "memory": "32Gi", "taints": [TEAM_TAINT | {"key": "head"}]}}
    )._nodes()
    for candidate in found:
        group = candidate.group("g", replicas=candidate.free)
        reached = reachable(group, nodes)
        assert {node.pool for node in reached} == set(candidate.pools)
        for node in reached:
            has = registry.traits_of(node) | {f"{k}={v}" for k, v in node.labels.items()}
            assert has >= set(request.require)
            assert other not in has
    for candidate in found[:1]:
        apart = kn.Head(
            node_selector={labels.NODE_POOL: "head"},
            tolerations=[{"key": "head", "operator": "Exists"}],
        )
        for extra, fits in ((0, True), (1, False)):
            group = candidate.group("g", replicas=candidate.free + extra)
            manifest = kn.ClusterSpec("d", head=apart, workers=[group]).to_manifest()
            assert place(manifest, Capacity(nodes=(*nodes, head)), namespace="n").fits is fits


@pytest.mark.parametrize(
    ("trait", "hint"),
    [
        ("spto", "Did you mean 'spot'"),
        ("flex_start", "Did you mean 'flex-start'"),
        ("nvidia-l5", "Did you mean 'nvidia-l4'"),
        ("us-east5-a", "Did you mean 'zone=us-east5-a'"),
        ("zones=us-east5-a", "Did you mean 'zone=us-east5-a'"),
        ("gke-nodepool=cpu", f"Did you mean '{labels.NODE_POOL}=cpu'"),
        ("cheap", "Choose from"),
    ],
)
def test_a_misspelt_trait_is_pointed_out(trait, hint):
    with pytest.raises(kn.InvalidSpec, match=hint):
        INVENTORY.candidates(kn.Request(forbid=[trait]))


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"chip": 4}, "Did you mean 'chips'"),
        ({"chips": 0}, "from 1"),
        ({"hbm": 32}, "'32Gi'"),
        ({"cpu": "lots"}, "positive number"),
        ({"require": ["tpu"], "forbid": ["TPU"]}, "both required and forbidden"),
        ({"require": {"zone": "a"}}, "list of traits"),
        ({"forbid": ["not spot"]}, "not a trait"),
        ({"forbid": [None]}, "not a trait"),
    ],
)
def test_a_wrong_request_says_why(keywords, message):
    with pytest.raises(kn.InvalidSpec, match=message):
        kn.Request(**keywords)


def test_a_request_is_a_value():
    request = kn.Request(hbm="32 GiB", cpu="500m", forbid=" Spot ")
    assert {request} == {kn.Request(hbm="32Gi", cpu=0.5, forbid=["spot", "spot"])}
    assert eval(f"kn.{request!r}") == request
    with pytest.raises(AttributeError):
        request.chips = 4


def test_the_sandboxs_slices_are_one_candidate(k8s):
    (found,) = k8s.candidates(kn.Request(chips=16, hbm="32Gi", require=["tpu"], forbid=["spot"]))
    assert (found.accelerator, len(found.pools)) == (kn.Slice("v6e", "4x4"), 2)


@pytest.mark.parametrize("trait", ["zone=us-east5", "zone=US-EAST5-A"])
def test_a_misspelt_zone_does_not_silently_forbid_nothing(trait):
    inventory = kn.Inventory({"a": {"machine_type": "n2d-standard-8", "zone": "us-east5-a"}})
    with pytest.raises(kn.InvalidSpec, match="Did you mean 'zone=us-east5-a'"):
        inventory.candidates(kn.Request(forbid=[trait]))
    assert inventory.candidates(kn.Request(forbid=["zone=us-east5-b", "machine-family=n2"]))
