"""What either operator does over time, with the real API server and garbage collector."""

import json

import pytest

from kuberay_nb._core import labels
from kuberay_nb._sandbox.api import has_condition
from tests.sandbox.manifests import cluster, template, tpu_workers, workers
from tests.support.waiting import eventually

pytestmark = pytest.mark.operator


class Demo:
    def __init__(self, kubectl, namespace):
        self.kubectl = lambda *args, **options: kubectl("-n", namespace, *args, **options)

    def create(self, manifest):
        self.kubectl("create", "-f-", input=json.dumps(manifest))

    def patch(self, op, path, value=None):
        step = json.dumps([{"op": op, "path": path, "value": value}])
        self.kubectl("patch", "raycluster/demo", "--type=json", "-p", step)

    def get(self, kind, *flags):
        items = json.loads(self.kubectl("get", kind, "-ojson", *flags))["items"]
        return {item["metadata"]["name"]: item for item in items}

    def pods(self, count, *flags):
        def counted():
            pods = self.get("pods", *flags)
            return len(pods) == count and pods

        return eventually(counted)

    def event(self, reason):
        found = eventually(lambda: self.get("events", f"--field-selector=reason={reason}"))
        return next(iter(found.values()))

    @property
    def stored(self):
        return self.get("rayclusters")["demo"]


@pytest.fixture
def demo(kubectl, namespace):
    return Demo(kubectl, namespace)


def test_a_cluster_takes_its_objects_with_it(demo):
    demo.create(cluster(tpu_workers(), authOptions={"mode": "token"}, enableInTreeAutoscaling=True))
    demo.pods(5)
    assert demo.event("CreatedHeadPod")["reportingComponent"] == "raycluster-controller"

    demo.kubectl("delete", "raycluster/demo")
    eventually(lambda: not demo.get("pods,services,secrets,roles,rolebindings"))


def test_losing_one_host_replaces_its_whole_slice(demo):
    demo.create(cluster(tpu_workers(replicas=2)))
    demo.pods(9)
    first, second = (f"-l{labels.RAY_REPLICA_INDEX}={index}" for index in (0, 1))
    kept, lost = demo.get("pods", first), demo.get("pods", second)
    demo.kubectl("delete", "pod", next(iter(lost)))
    eventually(lambda: demo.pods(4, second).keys().isdisjoint(lost))
    assert demo.get("pods", first).keys() == kept.keys()


def test_the_recreate_strategy_applies_a_template_edit(demo):
    demo.create(cluster(upgradeStrategy={"type": "Recreate"}))
    old = demo.pods(1)
    demo.patch("replace", "/spec/headGroupSpec/template", template(image="other"))
    eventually(lambda: demo.pods(1).keys() != old.keys())


def test_a_name_that_no_object_can_have_is_not_found(demo):
    head = template()
    head["spec"]["serviceAccountName"] = "a,b=c/d"
    demo.create(cluster(head={"template": head}, enableInTreeAutoscaling=True))
    assert "a,b=c/d" in demo.event("AutoscalerServiceAccountNotFound")["message"]


def test_a_quota_shows_as_a_replica_failure_until_it_is_lifted(demo):
    demo.kubectl("create", "quota", "small", "--hard=pods=1")
    eventually(lambda: demo.get("quota")["small"]["status"].get("used"))
    demo.create(cluster(workers()))
    assert "exceeded quota" in demo.event("FailedToCreateWorkerPod")["message"]
    eventually(lambda: has_condition(demo.stored, "ReplicaFailure"))
    demo.kubectl("delete", "quota", "small")
    demo.pods(2)
    eventually(lambda: not has_condition(demo.stored, "ReplicaFailure"))


@pytest.mark.parametrize(
    "limits", [{"cpu": "16"}, {"memory": "60Gi"}, {"ephemeral-storage": "50Gi"}]
)
def test_a_pod_cannot_have_what_gke_reserves(demo, limits):
    demo.create(cluster(head={"template": template(limits=limits, selector={})}))
    assert f"2 Insufficient {next(iter(limits))}" in demo.event("FailedScheduling")["message"]
