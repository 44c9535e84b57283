"""How the driver finds slices among Ray's nodes, and what it asks the autoscaler for."""

import pytest

from kuberay_nb._ray.remote import claim

PLAIN, SHAPED = {"TPU": 4}, {"TPU": 4, "TPU-v6e-16-head": 1}


def plan(hosts=4, count=1, shape="TPU-v6e-16-head"):
    demand = [PLAIN] * hosts * count
    groups = {"group": "tpu", "groups": ["tpu"], "slice": None}
    return {**groups, "hosts": hosts, "count": count, "shape": shape, "demand": demand}


@pytest.mark.parametrize(
    ("options", "hosts_up", "expected"),
    [
        ({"shape": None}, [], [PLAIN] * 4),
        ({}, [], [SHAPED] * 4),  # with fewer, the autoscaler rounds down to no slice
        ({}, [1], [PLAIN] * 4),
        ({}, [4], [SHAPED] * 4),
        ({"count": 2}, [4], [SHAPED] * 5),  # one fits the first host of the idle slice
    ],
)
def test_the_demand_comes_to_whole_slices(options, hosts_up, expected):
    assert claim.Demand(plan(**options)).bundles(hosts_up) == expected


def test_the_demand_goes_with_the_first_host_that_it_brings(monkeypatch):
    standing = []
    monkeypatch.setattr(claim, "GRACE_SECONDS", -1)
    monkeypatch.setattr(claim, "placement_group", lambda b, strategy: standing.append(b) or b)
    monkeypatch.setattr(claim, "remove_placement_group", standing.remove)
    monkeypatch.setattr(claim, "is_granted", lambda group: False)
    demand, seen = claim.Demand(plan()), []
    for hosts_up in [], [], [1], [1]:
        demand.update(hosts_up)
        seen.append(list(standing))
    assert seen == [[[SHAPED] * 4], [[SHAPED] * 4], [], [[PLAIN] * 4]]


def test_single_hosts_with_one_name_are_slices_of_their_own(monkeypatch):
    resources = {"TPU": 4, "tpu-1": 1}
    nodes = [
        {"NodeID": n, "Alive": True, "NodeManagerAddress": f"10.0.0.{n}", "Resources": resources}
        for n in "12"
    ]
    monkeypatch.setattr(claim.ray, "nodes", lambda: nodes)
    up = claim.Slices(plan(hosts=1)).up()
    assert [[claim.bundle(name, node) for node in hosts] for name, hosts in up.items()] == [
        [{"TPU": 4, "node:10.0.0.1": 0.001}],
        [{"TPU": 4, "node:10.0.0.2": 0.001}],
    ]
