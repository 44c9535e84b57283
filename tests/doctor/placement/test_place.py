import json
from dataclasses import replace
from fractions import Fraction

import pytest

import kuberay_nb as kn
from kuberay_nb._core import labels
from kuberay_nb._core.capacity import CORDON, BoundPod, Capacity, Node, PendingPod, Taint
from kuberay_nb._core.quantities import GIB
from kuberay_nb._doctor.field import Field
from kuberay_nb._doctor.placement import packing
from kuberay_nb._doctor.placement.nearest import nearest
from kuberay_nb._doctor.placement.place import place
from kuberay_nb._doctor.scheduling import REQUIRED_AFFINITY
from tests.support.plugin import installed_plugin, plugin_node  # noqa: F401

V6E = kn.Slice("v6e", "4x4")
CHIPS = {labels.TPU_RESOURCE: Fraction(4)}


def pool(name, count, cpus, found=None, taints=(), **room):
    room = {
        "cpu": Fraction(cpus),
        "memory": Fraction(cpus * 4 * GIB),
        "pods": Fraction(110),
        **room,
    }
    found = {labels.NODE_POOL: name, **(found or {})}
    return [
        Node(name=f"{name}-{n}", labels=found, taints=taints, allocatable=room)
        for n in range(count)
    ]


def slice_pool(name, count=4):
    found = {labels.TPU_ACCELERATOR: V6E.gke_accelerator, labels.TPU_TOPOLOGY: "4x4"}
    return pool(
        name, count, 180, found, (Taint(labels.TPU_RESOURCE, "present", "NoSchedule"),), **CHIPS
    )


def tenant(node, requests=CHIPS, owner="RayCluster/other", **more):
    return BoundPod(
        namespace="ml", name=f"on-{node}", node=node, owner=owner, requests=requests, **more
    )


CPU = pool("cpu", 2, 16)
TWO_SLICES = Capacity(nodes=(*CPU, *slice_pool("a"), *slice_pool("b")))


def design(*, cluster=None, **group):
    return kn.ClusterSpec("demo", workers=[kn.WorkerGroup("g", **group)], **(cluster or {}))


def placed(spec, capacity=TWO_SLICES):
    return place(spec.to_manifest(), capacity, namespace="ml")


def reasons(placement):
    return {option.pool: option.reason for option in placement.options if option.group == "g"}


def test_each_slice_gets_a_pool_and_every_other_pool_a_reason():
    placement = placed(design(accelerator=V6E, replicas=2))
    assert placement.fits is True
    assert [(o.pool, o.room, o.pods) for o in placement.options if o.group == "g"][:2] == [
        ("a", 1, 4),
        ("b", 1, 4),
    ]
    assert reasons(placement)["cpu"] == "it has CPU nodes, not v6e 4x4"
    assert sum(sum(groups.values()) for groups in placement.layout.values()) == 9


L4 = {"key": labels.GPU_ACCELERATOR, "operator": "In", "values": ["nvidia-l4"]}
ON_L4 = {"nodeAffinity": {REQUIRED_AFFINITY: {"nodeSelectorTerms": [{"matchExpressions": [L4]}]}}}


@pytest.mark.parametrize(
    ("group", "words"),
    [
        ({"accelerator": kn.Slice("v6e", "8x8")}, "v6e 8x8 nodes here, only CPU and v6e 4x4"),
        ({"accelerator": kn.GPU("nvidia-l4")}, "L4 nodes here, only CPU and v6e 4x4"),
        ({"pod_template": {"spec": {"affinity": ON_L4}}}, "L4 nodes here, only CPU and v6e 4x4"),
        ({"accelerator": V6E, "spot": True}, "Spot v6e 4x4 nodes here, only on-demand"),
    ],
)
def test_missing_hardware_is_named_as_its_user_would(group, words):
    placement = placed(design(**group))
    assert placement.reason == f"There are no {words} nodes. So there is no room for group 'g'."
    assert not any("google.com" in reason for reason in reasons(placement).values())


def test_a_label_is_named_where_the_hardware_is_there():
    placement = placed(design(accelerator=V6E, node_selector={"team": "a"}))
    assert placement.reason.endswith("the pool a: its label team is absent, not a.")


def test_free_hosts_in_two_pools_make_no_slice():
    halves = tuple(tenant(node, in_slice=True) for node in ("a-0", "a-1", "b-0", "b-1"))
    placement = placed(design(accelerator=V6E), replace(TWO_SLICES, pods=halves))
    assert placement.fits is False
    assert reasons(placement)["a"] == "it holds a slice of RayCluster/other in ml"


def test_a_cluster_does_not_compete_with_its_own_pods():
    own = tuple(
        tenant(f"{p}-{n}", owner="RayCluster/demo", in_slice=True) for p in "ab" for n in range(4)
    )
    assert placed(design(accelerator=V6E), replace(TWO_SLICES, pods=own)).fits is True


def test_a_broken_pool_beside_a_whole_one_is_a_gamble_that_a_selector_ends():
    first, *rest = slice_pool("a")
    capacity = Capacity(nodes=(*CPU, replace(first, taints=(CORDON,)), *rest, *slice_pool("b")))
    placement = placed(design(accelerator=V6E), capacity)
    assert placement.fits is None
    assert "only 3 of a slice's 4 hosts are open; on a-0, it is cordoned" in placement.reason
    pinned = nearest(design(accelerator=V6E), capacity, namespace="ml").spec
    assert pinned.group("g").node_selector == {labels.NODE_POOL: "b"}


def test_an_outcome_that_depends_on_the_order_is_not_known():
    capacity = Capacity(nodes=(*pool("large", 1, 16), *pool("small", 1, 4)))
    placement = placed(design(cpu=16), capacity)
    assert placement.fits is None
    assert "order" in placement.reason
    assert placed(design(cpu=14), capacity).fits is True


def test_groups_that_fit_only_apart():
    placement = placed(design(cpu=16, replicas=2))
    assert placement.fits is False
    assert (
        placement.reason
        == "There is room for each of the head and group 'g', but not for them together."
    )


def test_the_autoscalers_sidecar_counts():
    head = {"head": kn.Head(cpu=16)}
    assert placed(design(cluster=head)).fits is True
    assert placed(design(cluster={**head, "autoscaling": True})).fits is False


def test_cpu_pods_that_may_land_on_a_slice_make_it_uncertain():
    anywhere = kn.WorkerGroup("c", cpu=12, replicas=2, tolerations=[{"operator": "Exists"}])
    spec = design(accelerator=V6E)
    assert placed(spec.replace(workers=[*spec.workers, anywhere])).fits is None
    assert placed(spec.replace(workers=[*spec.workers, anywhere.replace(cpu=2)])).fits is True


SPREAD = {"spec": {"topologySpreadConstraints": [{"whenUnsatisfiable": "DoNotSchedule"}]}}
FULL = tuple(tenant(node.name, {"cpu": Fraction(16)}, may_leave=True) for node in CPU)
AVERSE = (tenant("cpu-0", {}, repels=((("team", ("a",)),),)),)


@pytest.mark.parametrize(
    ("group", "capacity", "fits", "words"),
    [
        ({"cpu": 99}, {"autoscaler": "GKE Autopilot"}, None, "Autopilot may add nodes"),
        ({}, {"autoscaler": "GKE Autopilot"}, True, "room for both Pods"),
        ({}, {"nodes": (), "unread_nodes": "May not list Nodes."}, None, "May not list"),
        ({}, {"unread_pods": "May not list Pods."}, None, "May not list"),
        ({"cpu": 99}, {"unread_pods": "May not list Pods."}, False, "no room"),
        ({"pod_template": SPREAD}, {}, None, "topologySpreadConstraints"),
        ({"pod_template": SPREAD, "cpu": 99}, {}, False, "even when empty"),
        ({"pod_template": {"spec": {"priorityClassName": "p"}}, "cpu": 99}, {}, None, "preempt"),
        ({"cluster": {"scheduler": kn.Scheduler("volcano")}}, {}, None, "scheduler volcano"),
        ({}, {"pods": FULL}, None, "may make room"),
        ({"labels": {"team": "a"}}, {"pods": AVERSE}, None, "anti-affinity"),
        ({"labels": {"team": "b"}}, {"pods": AVERSE}, True, "room"),
    ],
)
def test_what_cannot_be_known_is_none_only_where_it_matters(group, capacity, fits, words):
    placement = placed(design(**group), replace(TWO_SLICES, **capacity))
    assert placement.fits is fits
    assert words in placement.reason


@pytest.mark.parametrize(
    ("group", "change"),
    [
        ({"accelerator": V6E, "replicas": 5}, "2 replicas instead of 5"),
        ({"accelerator": kn.Slice("v6e", "8x8")}, "1 × v6e 4x4 instead of 1 × v6e 8x8"),
        ({"accelerator": V6E, "spot": True}, "on demand instead of Spot"),
        ({"cpu": 4, "replicas": 9}, "7 replicas instead of 9"),
        ({"cpu": 64}, "cpu 16 for each Pod"),
        ({"node_selector": {"disk": "ssd"}}, "without the selector disk"),
    ],
)
def test_the_nearest_design_that_fits(group, change):
    alternative = nearest(design(**group), TWO_SLICES, namespace="ml")
    assert alternative.changes == (f"For group 'g': {change}.",)
    assert placed(alternative.spec).fits is True


def test_there_is_no_nearest_for_what_fits_or_never_can():
    assert nearest(design(), TWO_SLICES, namespace="ml") is None
    assert nearest(design(), Capacity(), namespace="ml") is None


def test_a_short_cpu_pool_is_named_and_not_the_taint_of_a_tpu_pool():
    manifest = design(cpu=10, replicas=3).to_manifest()
    assert place(manifest, TWO_SLICES, namespace="ml").reason == (
        "There is room for 2 of the 3 Pods of group 'g'. The pool cpu has no room for more."
    )


def job(spec, **fields):
    manifest = kn.JobSpec("train", "ls", cluster=spec).to_manifest()
    manifest["spec"].update(fields)
    return manifest


@pytest.mark.parametrize("mode", ["K8sJobMode", "SidecarMode"])
def test_a_jobs_submitter_needs_room_too(mode):
    def fits(cpu):
        manifest = job(design(cpu=cpu), submissionMode=mode)
        return place(manifest, Capacity(nodes=tuple(pool("cpu", 1, 16))), namespace="ml").fits

    assert (fits(13.5), fits(14)) == (True, False)


def test_a_job_on_a_running_cluster_needs_room_for_its_submitter():
    full = Capacity(nodes=tuple(CPU), pods=tuple(replace(pod, may_leave=False) for pod in FULL))
    placement = place(job("running"), full, namespace="ml")
    assert placement.fits is False
    assert "no room for the Pod of the submitter" in placement.reason
    own = tuple(replace(pod, owner="Job/train") for pod in full.pods)
    assert place(job("running"), replace(full, pods=own), namespace="ml").fits is True


def test_the_submitter_starts_last_so_it_takes_no_workers_node():
    capacity = Capacity(nodes=(*pool("large", 1, 16), *pool("small", 1, 4)))
    assert place(job(design(cpu=14)), capacity, namespace="ml").fits is True


def waiting_for(pool, **more):
    constraints = {
        "nodeSelector": {labels.NODE_POOL: pool},
        "tolerations": [{"operator": "Exists"}],
    }
    return (PendingPod(tenant("", **more), json.dumps(constraints).encode()),)


def test_a_pending_pod_may_take_one_host_of_the_pool_where_the_slice_starts():
    placement = placed(design(accelerator=V6E), replace(TWO_SLICES, pending=waiting_for("a")))
    assert placement.fits is None
    assert "Pending Pods of RayCluster/other in ml may take it first" in placement.reason


@pytest.mark.parametrize("more", [{"in_slice": True}, {"requests": {"cpu": Fraction(1)}}])
def test_a_pending_pod_that_takes_a_whole_pool_or_no_host_leaves_the_answer(more):
    capacity = replace(TWO_SLICES, pending=waiting_for("a", **more))
    assert placed(design(accelerator=V6E), capacity).fits is True


def test_small_workers_cannot_take_the_node_of_a_head_that_is_made_first():
    capacity = Capacity(nodes=(*pool("head", 1, 2.5), *pool("small", 3, 1.5)))
    spec = design(cpu=1, memory="4Gi", replicas=3)
    assert placed(spec, capacity).fits is True
    # They can while the head waits for its claim.
    late = spec.replace(head=spec.head.replace(spill=kn.SpillVolume("10Gi")))
    assert placed(late, capacity).fits is None


def test_a_million_replicas_need_no_search(monkeypatch):
    monkeypatch.setattr(packing, "_BUDGET", 0)
    for group in ({}, {"accelerator": V6E}):
        placement = placed(design(replicas=1_000_000, **group))
        assert placement.fits is False and "of the 1,000,000" in placement.reason


def test_a_pending_pod_may_request_none_of_a_resource():
    waiting = replace(FULL[0], node="", requests={"cpu": Fraction(0)}, may_leave=False)
    capacity = Capacity(nodes=tuple(CPU), pending=(PendingPod(waiting, b"{}"),))
    assert place(design().to_manifest(), capacity, namespace="ml").fits is True


def test_a_plugins_device_is_named_as_the_plugin_names_it(installed_plugin):  # noqa: F811
    reason = placed(design(accelerator=installed_plugin)).reason
    assert reason.startswith("There are no acme-x1 nodes here, only CPU and v6e 4x4 nodes.")
    placement = placed(design(accelerator=V6E), Capacity(nodes=(*CPU, plugin_node())))
    assert reasons(placement)["npu"] == "it has acme-x1 nodes, not v6e 4x4"


@pytest.mark.parametrize(
    ("pod", "words"),
    [
        ({"runtimeClassName": "gvisor"}, "runtimeClassName"),
        ({"hostNetwork": True}, "host ports"),
        ({"nodeSelector": {labels.COMPUTE_CLASS: "a"}}, "a compute class"),
        ({"volumes": [{"name": f"v{n}", "ephemeral": {}} for n in range(16)]}, "attach 16 disks"),
    ],
)
def test_what_placement_cannot_see_leaves_it_unsure(pod, words):
    placement = placed(design(pod_template={"spec": pod}))
    assert placement.fits is None
    assert words in placement.reason


def test_a_cluster_that_is_only_named_like_a_jobs_keeps_its_room():
    def fits(owner):
        pods = tuple(replace(pod, owner=f"RayCluster/{owner}", may_leave=False) for pod in FULL)
        return place(job(design()), Capacity(nodes=tuple(CPU), pods=pods), namespace="ml").fits

    assert (fits("train-x7k2p"), fits("train-large")) == (True, False)


@pytest.mark.parametrize(
    ("added", "fits"),
    [
        ({}, False),
        ({"tolerations": [{"key": "team", "operator": "Exists"}]}, True),
        ({"tolerations": [{"operator": "Exists"}], "nodeSelector": {"team": "b"}}, False),
    ],
)
def test_what_admission_adds_to_a_pod_decides_its_nodes(added, fits):
    manifest = kn.ClusterSpec("demo").to_manifest()
    pod = {**manifest["spec"]["headGroupSpec"]["template"]["spec"], **added}
    capacity = Capacity(nodes=tuple(pool("cpu", 1, 16, taints=(Taint("team", "", "NoSchedule"),))))
    assert place(manifest, capacity, namespace="ml", admit=lambda _: Field.of(pod)).fits is fits
