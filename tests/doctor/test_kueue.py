"""The forecast of Kueue's admission. A test in actions/preflight holds it to Kueue itself."""

import pytest

import kuberay_nb as kn
from kuberay_nb._actions.preflight import Preflight
from kuberay_nb._core.capacity import Capacity
from kuberay_nb._core.labels import TPU_ACCELERATOR, TPU_TOPOLOGY
from kuberay_nb._doctor.diagnose import check_preflight
from kuberay_nb._doctor.field import Field
from kuberay_nb._doctor.kueue.forecast import forecast
from kuberay_nb._doctor.kueue.pod_sets import SLICE_LEVEL, SLICE_SIZE, pods_counted, with_topology
from kuberay_nb._doctor.kueue.queues import Queues, Workload
from kuberay_nb._doctor.preflight_context import DryRun, PreflightContext, PreflightInputs
from kuberay_nb._doctor.resource import Resource
from kuberay_nb._monitor.queues import list_queues, read_queues
from tests.support import kueue
from tests.support.kueue import POOL, SPOT, TPU, flavor, local_queue, queued

V6E = kn.Slice("v6e", "4x4")
WORKER = kn.WorkerGroup("g", cpu=3, memory="4Gi")
FOUR_CPUS = queued("demo", "team", WORKER)
JOB = kn.JobSpec(
    "j", "true", cluster=FOUR_CPUS.replace(scheduler=None), scheduler=FOUR_CPUS.scheduler
)
LOWER = {"withinClusterQueue": "LowerPriority"}


def queue(cpu, name="team", *, used=0, waiting=0, **spec):
    made = kueue.cluster_queue(name, {"f": {"cpu": cpu, "memory": "1Ti"}}, **spec)
    reserved = [{"name": "f", "resources": [{"name": "cpu", "total": used}]}]
    return made | {"status": {"flavorsReservation": reserved, "pendingWorkloads": waiting}}


def other(name, *, holds=0, priority=0, queue="team", second=0):
    made = kueue.workload(name, "ml", queue, {}, priority=priority)
    made["metadata"] |= {
        "creationTimestamp": f"2026-01-01T00:00:0{second}Z",
        "ownerReferences": [{"kind": "RayJob", "name": name, "uid": name}],
    }
    share = {"flavors": {"cpu": "f"}, "resourceUsage": {"cpu": holds}}
    admission = {"clusterQueue": queue, "podSetAssignments": [share]}
    return made | ({"status": {"admission": admission}} if holds else {})


def seen(*objects, unread=()):
    by_kind = {}
    for each in (*objects, flavor("f"), local_queue("team", "ml")):
        by_kind.setdefault(each["kind"], []).append(Field.of(each))
    workloads = [Workload.of(each) for each in by_kind.pop("Workload", ())]
    hidden = dict.fromkeys(unread, "no right")
    return Queues(namespace="ml", objects=by_kind, workloads=workloads, unread=hidden)


def findings(spec, queues, **inputs):
    resource = Resource(with_topology(spec.to_manifest(), queues) if queues else spec.to_manifest())
    told = queues and forecast(resource, queues)
    context = PreflightContext(resource, PreflightInputs(queues=queues, **inputs), forecast=told)
    return {each.code: each for each in check_preflight(context)}


def test_a_flavor_for_other_hardware_is_named_by_that():
    small = flavor("f", nodeLabels={TPU_TOPOLOGY: "2x2", TPU_ACCELERATOR: V6E.gke_accelerator})
    quota = kueue.cluster_queue("team", {"f": {"cpu": 999, "memory": "9Ti", TPU: 16}})
    spec = queued("demo", "team", kn.WorkerGroup("g", accelerator=V6E))
    queues = seen(quota, small)
    assert "is for v6e 2x2 nodes, not v6e 4x4" in findings(spec, queues)["kueue-admission"].message


@pytest.mark.parametrize(
    ("verdict", "words", "objects"),
    [
        ("now", "flavor f.", [queue(4)]),
        ("later", "needs 4 of cpu in flavor f, which has 3 free", [queue(4, used=1)]),
        ("never", "which allows at most 3", [queue(3)]),
        ("never", "ClusterQueue team does not exist", []),
        ("never", "no quota for memory", [kueue.cluster_queue("team", {"f": {"cpu": 9}})]),
        ("never", "leaves this namespace out", [queue(4, namespaceSelector=None)]),
        ("unknown", "could not be read", [queue(4, namespaceSelector={"matchLabels": {"a": "b"}})]),
        (
            "never",
            "taint",
            [queue(4), flavor("f", nodeTaints=[{"key": "k", "effect": "NoSchedule"}])],
        ),
        ("later", "on hold", [queue(4, stopPolicy="Hold")]),
        ("later", "the check nodes", [queue(4, admissionChecks=["nodes"])]),
        ("now", "flavor f.", [queue(4, waiting=1), other("big")]),
        (
            "later",
            "RayJob/big came first",
            [queue(4, waiting=1, queueingStrategy="StrictFIFO"), other("big")],
        ),
        (
            "now",
            "preempting RayJob/low",
            [queue(4, used=2, preemption=LOWER), other("low", holds=2, priority=-1)],
        ),
        ("later", "has 2 free", [queue(4, used=2, preemption=LOWER), other("peer", holds=2)]),
        ("now", "borrowed", [queue(2, cohortName="c"), queue(2, "next", cohort="c")]),
        (
            "never",
            "at most 3",
            [
                queue({"nominalQuota": 2, "borrowingLimit": 1}, cohortName="c"),
                queue(9, "next", cohortName="c"),
            ],
        ),
        (
            "never",
            "at most 3",
            [
                queue(2, cohortName="c"),
                queue({"nominalQuota": 9, "lendingLimit": 1}, "next", cohortName="c"),
            ],
        ),
    ],
)
def test_the_verdict_comes_with_its_reason(verdict, words, objects):
    found = findings(FOUR_CPUS, seen(*objects, unread=["Namespace"]))["kueue-admission"]
    assert found.severity == {"now": "note", "never": "error"}.get(verdict, "warning")
    assert words in found.message
    assert forecast(Resource(FOUR_CPUS.to_manifest()), seen(*objects)).verdict == verdict


def test_a_submitter_counts_and_the_autoscaler_does_not():
    def verdict(spec):
        return forecast(Resource(spec.to_manifest()), seen(queue(4))).verdict

    assert (verdict(JOB), verdict(FOUR_CPUS.replace(autoscaling=True))) == ("never", "now")


def test_a_group_with_no_replicas_has_no_pods_and_the_head_has_one():
    assert (pods_counted({"groupName": "g", "numOfHosts": 4}), pods_counted({})) == (0, 1)


def test_a_flavor_must_agree_with_the_node_selector():
    spec = queued("demo", "team", WORKER.replace(node_selector={SPOT: "false"}))
    found = findings(spec, seen(queue(4), flavor("f", nodeLabels={SPOT: "true"})))
    assert (
        f"For group 'g', flavor f has {SPOT}=true, not false." in found["kueue-admission"].message
    )


def test_a_queue_named_default_takes_what_names_none():
    plain = Resource(FOUR_CPUS.replace(scheduler=None).to_manifest())
    assert forecast(plain, seen(queue(3))) is None
    assert forecast(plain, seen(queue(3), local_queue("default", "ml", "team"))).verdict == "never"


def test_a_misspelt_queue_gets_a_suggestion():
    assert (
        "Did you mean 'team'?" in findings(queued("d", "taem"), seen())["kueue-admission"].message
    )


def test_a_queue_that_nothing_enforces_is_a_warning():
    passed = DryRun(admitted=Field.of(FOUR_CPUS.to_manifest()))
    assert "start at once" in findings(FOUR_CPUS, None, dry_run=passed)["kueue-admission"].message


def test_the_line_goes_by_priority_and_then_age():
    others = [other("late", second=2), other("early"), other("urgent", second=3, priority=1)]
    queues = seen(*others, other("running", holds=1))
    positions = [queues.standing(name).position for name in ("urgent", "early", "late", "running")]
    assert positions == [1, 2, 3, None]
    partial = seen(*others, unread=["Workload"]).standing("late")
    assert partial.position is None and "3 of 3 in line from this namespace" in partial.place


@pytest.mark.parametrize(
    ("level", "replicas", "is_annotated", "warning"),
    [
        (POOL, 1, True, None),
        (POOL, 2, True, "without knowing their slices"),
        (POOL, 0, False, None),
        ("rack", 1, False, "once that is a level"),
        (None, 1, False, None),
    ],
)
def test_a_slice_asks_for_one_node_pool(level, replicas, is_annotated, warning):
    queues = seen(
        kueue.cluster_queue("team", {"f": {"cpu": 999, "memory": "9Ti", TPU: 32}}),
        flavor("f", topologyName=level and "t"),
        kueue.kueue_object("Topology", "t", spec={"levels": [{"nodeLabel": level}]}),
    )
    spec = queued("demo", "team", kn.WorkerGroup("tpu", accelerator=V6E, replicas=replicas))
    (group,) = Resource(with_topology(spec.to_manifest(), queues)).workers
    annotations = group.spec["template", "metadata", "annotations"]
    asked = annotations[SLICE_LEVEL].value, annotations[SLICE_SIZE].value
    assert asked == ((POOL, "4") if is_annotated else (None, None))
    found = findings(spec, queues).get("kueue-splits-slice")
    assert warning in str(found) if warning else found is None


@pytest.mark.parametrize(("groups", "severities"), [(7, []), (8, ["warning"]), (18, ["error"])])
def test_kueue_limits_the_number_of_groups(groups, severities):
    spec = queued("demo", "team", *(WORKER.replace(name=f"g{n}") for n in range(groups)))
    assert [each.severity for each in kn.check(spec) if each.code == "kueue-refuses"] == severities


class Limited:
    """An API server that lists only these kinds, and only in the namespace."""

    context = "test"

    def __init__(self, **own):
        self.own = own

    def get(self, path):
        if path == "/apis/kueue.x-k8s.io":
            if not self.own:
                raise kn.NotFound(path)
            return {"preferredVersion": {"groupVersion": "kueue.x-k8s.io/v1beta2"}}
        if (items := self.own.get(path.partition("/namespaces/ml/")[2])) is None:
            raise kn.Forbidden(path)
        return {"items": items}


def test_what_may_not_be_read_is_missing_and_not_zero():
    local = local_queue("team", "ml") | {"status": queue(4, used=3, waiting=1)["status"]}
    client = Limited(localqueues=[local], workloads=[other("next")])
    (row,) = list_queues(client, "ml")
    assert (row.quota, row.free, row.used, row.in_line) == (None, None, 3, "RayJob/next")
    assert "ClusterQueues (no right)" in row.missing
    told = forecast(Resource(FOUR_CPUS.to_manifest()), read_queues(client, "ml"))
    assert told.verdict == "unknown" and "ClusterQueue (no right)" in told.reason


def test_listing_queues_names_what_is_absent():
    with pytest.raises(kn.NotFound, match="Kueue is not installed"):
        list_queues(Limited(), "ml")
    with pytest.raises(kn.Forbidden, match="kuberay-nb-queues"):
        list_queues(Limited(workloads=[]), "ml")


def test_the_nearest_design_is_not_one_that_its_queue_would_never_admit():
    spec = queued("demo", "team", kn.WorkerGroup("g", accelerator=V6E))
    pools = {"cpu": {"machine_type": "n2-standard-8"}, "tpu": {"tpu": "v6e 4x8"}}
    capacity = Capacity(nodes=kn.Inventory(pools)._nodes())

    def nearest(chips):
        quota = kueue.cluster_queue("team", {"f": {"cpu": 9999, "memory": "99Ti", TPU: chips}})
        return Preflight(spec, PreflightInputs(queues=seen(quota)), capacity, ()).nearest

    assert nearest(32).workers[0].accelerator.chips == 32
    assert nearest(16) is None


def test_the_nearest_design_asks_for_a_topology_as_its_launch_would():
    spec = queued("demo", "team", kn.WorkerGroup("g", accelerator=V6E))
    no_tpu = {TPU_ACCELERATOR: "none"}
    pools = {"cpu": {"machine_type": "n2-standard-8", "labels": no_tpu}, "tpu": {"tpu": "v6e 4x8"}}
    quota = {"cpu": 9999, "memory": "99Ti", TPU: 32}
    queues = seen(
        kueue.cluster_queue("team", {"plain": {**quota, TPU: 0}, "f": quota}),
        flavor("plain", nodeLabels=no_tpu),
        flavor("f", topologyName="t"),
        kueue.kueue_object("Topology", "t", spec={"levels": [{"nodeLabel": POOL}]}),
    )
    capacity = Capacity(nodes=kn.Inventory(pools)._nodes())
    report = Preflight(spec, PreflightInputs(queues=queues), capacity, ())
    assert report.nearest.workers[0].accelerator.chips == 32, report
