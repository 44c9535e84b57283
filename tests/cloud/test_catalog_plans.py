"""Over the whole catalog: a design that `check` passes gets a plan that Google would take."""

import json
import os
import random
import re

import pytest
from google.cloud import container_v1

import kuberay_nb as kn
from kuberay_nb import cloud
from kuberay_nb._core import labels
from kuberay_nb._hardware.landing import CLASS_TYPES, FAMILY
from kuberay_nb._hardware.machines import CPU_FAMILIES, GPUS, machine_types
from kuberay_nb._hardware.slices import legal_slices
from kuberay_nb._hardware.tpus import GENERATIONS
from kuberay_nb._sizing.cost import cost_of
from kuberay_nb.cloud._steps import NodePool, SpillClass
from tests.cloud import google_sells

EXPLORING = bool(os.environ.get("KUBERAY_NB_EXPLORE"))
HARDWARE = [*GENERATIONS, *GPUS, *CPU_FAMILIES, "any-gpu", "amd64", "arm64"]
WAYS = [
    {},
    {"spot": True},
    {"reservation": "projects/p/reservations/r/reservationBlocks/b"},
    {"node_selector": {labels.FLEX_START: "true"}},
]


def group_on(hardware, way, rng, name):
    options, selector = dict(way), dict(way.get("node_selector", {}))
    if hardware in GENERATIONS:
        most = 256 if EXPLORING else 16
        options["accelerator"] = rng.choice([s for s in legal_slices(hardware) if s.hosts <= most])
    elif hardware in GPUS or hardware == "any-gpu":
        options["accelerator"] = kn.GPU(
            hardware if hardware in GPUS else None, rng.choice([1, 1, 2, 4, 8])
        )
    else:
        # `check` cannot know the machines of a Pod that selects none, so that one is kept small.
        gibibytes = rng.choice([4, 8, 60, 120 if hardware == "arm64" else 200])
        options |= {"cpu": rng.choice([0.5, 2, 7, 30]), "memory": f"{gibibytes}Gi"}
        if hardware not in CPU_FAMILIES:
            selector[labels.ARCH] = hardware
        elif rng.random() < 0.7:
            selector[FAMILY] = hardware
        else:
            sizes = [m for m in machine_types() if m.family == hardware and m.vcpus >= 4]
            selector[labels.MACHINE_TYPE] = rng.choice(sizes).name
            options |= {"cpu": 1, "memory": "2Gi"}
    size = rng.choice(["50Gi", "700Gi"])
    spills = [
        None,
        kn.SpillVolume(size),
        kn.SpillVolume(size),
        kn.SpillVolume(size, kind="emptyDir"),
    ]
    spills.append(kn.SpillVolume(size, storage_class=rng.choice(list(CLASS_TYPES))))
    options |= {
        "node_selector": selector,
        "spill": rng.choice(spills),
        "replicas": rng.randint(1, 5),
    }
    if rng.random() < 0.2:
        options["mounts"] = {"/data": kn.Bucket("some-bucket")}
    return kn.WorkerGroup(name, **options)


def zone_for(hardware, way, rng):
    if generation := GENERATIONS.get(hardware):
        is_flex = "node_selector" in way and generation.flex_start_zones
        return rng.choice(generation.flex_start_zones if is_flex else generation.zones)
    # The list that has no E2 in us-central2-b is old, so a group that insists gets only a note.
    zones = ["us-central1-a", "europe-west4-a", "asia-northeast1-b", "us-central2-b"]
    return rng.choice(zones[:-1] if hardware == "e2" else zones)


def passed_design(rng, *choices):
    """A group for each (hardware, way). None if the spec or `check` objects to it."""
    try:
        groups = [group_on(*choice, rng, f"g{n}") for n, choice in enumerate(choices)]
    except kn.InvalidSpec:
        return None
    spec = kn.ClusterSpec("a", workers=groups)
    return None if {"error", "warning"} & {found.severity for found in kn.check(spec)} else spec


def as_sent(pool):
    return json.loads(container_v1.NodePool.to_json(container_v1.NodePool(pool.body)))


def assert_sound(spec, zone):
    plan = cloud.plan(spec, project="p", gke_cluster="ray", zone=zone)
    placement = kn.preflight(spec, plan.inventory)
    # Where several groups may use the same nodes, the scheduler's order can matter.
    assert placement.fits or (spec.workers[1:] and placement.fits is None), placement.reason
    assert not [finding for finding in placement.findings if finding.severity == "error"]

    cluster, pools = plan._steps[0], [step for step in plan._steps if isinstance(step, NodePool)]
    container_v1.Cluster(cluster.body)
    for pool in (cluster.system_pool, *pools):
        google_sells.check_pool(as_sent(pool))
    for group in spec.workers:
        if group.spill and group.spill.kind == "ephemeral":
            pod = group.to_manifest()["template"]["spec"]
            (claim,) = [
                v["ephemeral"]["volumeClaimTemplate"] for v in pod["volumes"] if "ephemeral" in v
            ]
            disk = CLASS_TYPES[claim["spec"].get("storageClassName")]
            own = [pool for pool in pools if group.name in pool.groups]
            assert all(google_sells.attaches(pool.machine_type, disk) for pool in own), disk
            assert disk != "hyperdisk-balanced" or isinstance(plan._steps[-1], SpillClass)
    return plan


def assert_prices_agree(spec, plan, zone):
    """The design also has spill volumes, and the plan GKE's fee and its first pool."""
    cost = cost_of(spec, zone=zone)
    lines = [line for line in cost.lines if not re.search(r"(?<!boot) disk$", line.item)]
    if plan.price_per_hour is None or any(line.per_hour is None for line in lines):
        names_no_gpu = spec.workers[0].accelerator and cost.not_priced[0].item == "NVIDIA GPU"
        assert cost.not_priced
        assert plan.price_per_hour is None or names_no_gpu
        return
    designed, pools = sum(line.per_hour for line in lines), plan.steps.query("kind == 'node pool'")
    # A CPU pool has one more node where the head could take a worker's place.
    own = pools[pools.groups == "g0"]
    spare = 0 if spec.workers[0].accelerator else (own.price_per_hour / own.max_nodes).sum()
    assert pools.price_per_hour.sum() - designed in (
        pytest.approx(0, abs=1e-9),
        pytest.approx(spare),
    )


@pytest.mark.slow
@pytest.mark.parametrize("hardware", HARDWARE)
def test_a_design_that_check_passes_gets_a_sound_plan_at_its_own_price(hardware):
    rng, passed = random.Random(None if EXPLORING else hardware), 0
    for way in WAYS * (25 if EXPLORING else 1):
        for _ in range(3):  # until a draw passes, since many mixes are not sold
            if spec := passed_design(rng, (hardware, way)):
                zone, passed = zone_for(hardware, way, rng), passed + 1
                try:
                    assert_prices_agree(spec, assert_sound(spec, zone), zone)
                except Exception as error:
                    raise AssertionError(
                        f"{zone}: {spec.workers} {spec.workers[0].node_selector}"
                    ) from error
                break
    assert bool(passed) != ("ended" in GPUS.get(hardware, {}))


def test_groups_on_different_hardware_share_a_plan():
    rng, passed = random.Random(None if EXPLORING else 0), 0
    while passed < (250 if EXPLORING else 10):
        choices = [(rng.choice(HARDWARE), rng.choice(WAYS[:3])) for _ in range(3)]
        if spec := passed_design(rng, *choices):
            assert_sound(spec, "us-central1-a")
            passed += 1
