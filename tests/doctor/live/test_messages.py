"""Rarer states of a cluster, each with words that one of its findings must have."""

from functools import partial

import pytest

from kuberay_nb._core import labels
from tests.doctor.live import objects as o
from tests.doctor.live.situations import BACKING_OFF, BASE, HEAD, QUEUED, mounting
from tests.doctor.live.test_live_rules import live_findings
from tests.support.plugin import MODEL_LABEL, RESOURCE, installed_plugin  # noqa: F401

slice_node = partial(o.node, marks=o.TPU_LABELS)
UNTOUCHED, JOB = o.cluster(status={}), o.job(jobId="a")
SLICE = o.cluster(accelerator=o.V6E)
THREE_PLACED = [SLICE, HEAD, *(o.host(n, on=f"n{n}") for n in range(3))]
THREE_PLACED += [
    o.host(3, make=o.pending),
    *(slice_node(f"n{n}") for n in range(3)),
]
SHARED = o.thing("PersistentVolumeClaim", "data", spec={"accessModes": ["ReadWriteOnce"]})
UNBOUNDED = mounting(max_replicas=2**31 - 1)
SCALED_DOWN = o.operator(up=False)
SCALED_DOWN["spec"]["replicas"] = 0
CONFIG = o.thing("ConfigMap", "kuberay-operator-config", data={"a": "watchNamespace: 'b' # c"})
ARM = {"key": labels.ARCH, "operator": "In", "values": ["arm64"]}
ON_ARM = {"nodeSelectorTerms": [{"matchExpressions": [ARM]}]}
AFFINITY = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": ON_ARM}}
HELD_POD = o.pod(meta={"deletionTimestamp": o.ago(900), "finalizers": ["a/b"]})


def scaling(*events):
    return [*BASE, o.pending(), *(o.event(reason, said, age=age) for reason, said, age in events)]


def workload(*conditions, spec=None, **status):
    status["conditions"] = [o.condition(name, True) for name in conditions]
    return [QUEUED, o.thing("Workload", "w", meta=o.owned(), spec=spec, status=status)]


CASES = {
    "knows no batch scheduler 'x'": [UNTOUCHED, o.operator("--batch-scheduler=x", up=False)],
    "scaled to zero": [UNTOUCHED, SCALED_DOWN],
    "watches only b,": [UNTOUCHED, o.operator("--config=/a"), CONFIG],
    "a RayJob is not supported": [JOB, o.operator("--batch-scheduler=scheduler-plugins")],
    "rejected it: Bad.": [o.job(reason="ValidationFailed", message="Bad")],
    "The job failed. Bad.": [o.job(jobDeploymentStatus="Failed", message="Bad")],
    "the finalizer a/b is still set": [*BASE, HELD_POD],
    "Only its Workload says why": [QUEUED],
    "has made no Workload": [QUEUED, o.thing("Workload", "other", meta=o.owned("RayJob"))],
    "has deactivated it": workload(spec={"active": False}),
    "waits for the check c": workload("QuotaReserved", admissionChecks=[{"name": "c"}]),
    "has not resumed it": workload("QuotaReserved", "Admitted"),
    "suspend was removed": [
        o.cluster(status={"conditions": [o.condition("RayClusterSuspended", True)]})
    ],
    "It is being tried again": scaling(("FailedScaleUp", "quota", 60), ("TriggeredScaleUp", "", 9)),
    "got no node from a scale-up": scaling(("TriggeredScaleUp", "", 2000)),
    "because of the project's quota": scaling(("NotTriggerScaleUp", "quota exceeded", 9)),
    "Raise the node pool's maximum": [
        *scaling(("NotTriggerScaleUp", "max node group size reached", 9)),
        o.node(),
    ],
    "no node meets the node affinity": [*BASE, o.node(), o.pending(spec={"affinity": AFFINITY})],
    "1 cordoned or unhealthy": [
        *THREE_PLACED,
        slice_node("n3", unschedulable=True),
    ],
    "other Pods hold the rest": [*THREE_PLACED, slice_node("n3")],
    "but any number of Pods mount it": [*UNBOUNDED, SHARED],
    "ended by itself": [*BASE, o.pod(state=BACKING_OFF, last={"exitCode": 0})],
}


@pytest.mark.parametrize("words", CASES)
def test_a_finding_says_so(words):
    found = live_findings(o.snapshot(CASES[words]))
    assert words in " ".join(f"{finding.message} {finding.fix}" for finding in found)


@pytest.mark.usefixtures("installed_plugin")
def test_a_plugins_device_is_named_before_its_label():
    pod = o.pending(spec={"nodeSelector": {MODEL_LABEL: "x1"}}, limits={RESOURCE: "2"})
    (finding,) = live_findings(o.snapshot([*BASE, o.node(marks=o.TPU_LABELS), pod]))
    assert finding.message.startswith("There are no acme-x1 nodes here, only v6e 4x4 nodes.")


def test_a_pod_that_shuns_spot_is_not_told_that_there_is_none():
    pod = o.pending(spec={"nodeSelector": {labels.SPOT: "false"}})
    (finding,) = live_findings(o.snapshot([*BASE, o.node(), pod]))
    assert "no Spot" not in finding.message
    assert f"no suitable node has {labels.SPOT}=false" in finding.message


def test_a_claim_for_one_pod_is_not_shared_even_on_one_node():
    claim = {**SHARED, "spec": {"accessModes": ["ReadWriteOncePod"]}}
    first = live_findings(o.snapshot([*mounting(replicas=2), claim]))[0]
    assert first.severity == "error"
    assert first.message.endswith("is ReadWriteOncePod, but 2 Pods mount it. Only one can start.")


@pytest.mark.parametrize(
    ("age", "pods", "is_blamed"), [(5, [], False), (300, [HEAD], False), (300, [], True)]
)
def test_kueue_is_given_time_to_replace_a_workload_after_an_edit(age, pods, is_blamed):
    deleted = o.event("DeletedWorkload", about="RayCluster/demo", age=age)
    other = o.thing("Workload", "other", meta=o.owned("RayJob"))
    found = live_findings(o.snapshot([QUEUED, other, deleted, *pods]))
    assert any("has made no Workload" in finding.message for finding in found) == is_blamed
