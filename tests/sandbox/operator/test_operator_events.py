"""The doctor reads the stand-in's events about deleted Pods as it does KubeRay's."""

import pytest

from kuberay_nb._doctor.diagnose import diagnose
from kuberay_nb._doctor.snapshot import Snapshot
from kuberay_nb._sandbox.operator.cluster import GroupSpec
from kuberay_nb._sandbox.operator.raycluster import deletion_note, plan_group
from tests.doctor.live import objects as o

HEAD = GroupSpec({})
WORKERS = GroupSpec({"groupName": "g", "replicas": 1, "minReplicas": 0, "maxReplicas": 1})
SLICE = GroupSpec({**WORKERS.spec, "numOfHosts": 4})


def notes(group, phase, **ending):
    marks = {"labels": {"ray.io/worker-group-replica-name": "a"}, "namespace": "default"}
    pods = [
        o.pod(group.name, n, meta=marks, spec={"restartPolicy": "Never"})
        for n in range(group.hosts)
    ]
    state = {"terminated": ending} if ending else {}
    pods[-1]["status"] = {"phase": phase, "containerStatuses": [{"name": "ray", "state": state}]}
    return [
        deletion_note(group, *deletion)
        for deletion in plan_group(group, pods, autoscaled=False).delete
    ]


@pytest.mark.parametrize(
    ("group", "phase", "code", "reason", "words"),
    [
        (HEAD, "Failed", 127, "Error", "demo-head-00000 exited with code 127"),
        (WORKERS, "Running", 2, "Error", "worker-00000 exited with code 2"),
        (WORKERS, "Failed", 137, "OOMKilled", "worker-00000 was OOM-killed"),
        (SLICE, "Running", 137, "OOMKilled", "worker-00003 was OOM-killed"),
        (SLICE, "Failed", 2, "Error", "worker-00003 failed"),
    ],
)
def test_the_doctor_finds_a_death_in_its_events(group, phase, code, reason, words):
    events = [
        o.event(f"Deleted{group.node_type.title()}Pod", note, about="RayCluster/demo")
        for note in notes(group, phase, exitCode=code, reason=reason) * 3
    ]
    cluster = o.cluster(accelerator=o.V6E if group is SLICE else None)
    head = [] if group is HEAD else [o.pod("headgroup")]
    found = diagnose(Snapshot(o.snapshot([cluster, *head, *events])))
    assert any(words in finding.message for finding in found)


def test_a_pod_that_never_ran_has_no_ending():
    assert notes(WORKERS, "Failed")[0].endswith(
        "policy: Never; Ray container terminated status: nil"
    )


def test_a_surplus_pod_is_only_named():
    surplus = GroupSpec({**WORKERS.spec, "replicas": 0})
    assert notes(surplus, "Running") == ["Deleted Pod default/demo-g-worker-00000"]
