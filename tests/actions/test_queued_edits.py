"""Edits of a cluster that real Kueue admitted. Its Pods fit no node, so no Ray starts."""

import json
from pathlib import Path

import pytest
import yaml

import kuberay_nb as kn
import kuberay_widgets as kw
from kuberay_nb._actions.scale import plan_scale
from kuberay_nb._kube import paths
from tests.support.parked import (
    NOWHERE,
    design,
    edit_pod,
    launched,
    make_ready,
    names,
    stored,
    user,
)
from tests.support.waiting import eventually
from tests.widgets.studio_driver import button, enter, press, sees, words

pytestmark = pytest.mark.kueue

API = "/apis/kueue.x-k8s.io/v1beta2"
TOLERATION = {"key": "reserved", "operator": "Exists", "effect": "NoSchedule"}


@pytest.fixture
def spec(k8s):
    """A design for a queue with ample quota, whose flavor has a label and a toleration."""
    name, resources = k8s.namespace, ["cpu", "memory", "google.com/tpu"]
    quotas = [{"name": resource, "nominalQuota": "1Pi"} for resource in resources]
    group = {"coveredResources": resources, "flavors": [{"name": name, "resources": quotas}]}
    for kind, where, fields in (
        ("ResourceFlavor", API, {"nodeLabels": {"flavor": "a"}, "tolerations": [TOLERATION]}),
        ("ClusterQueue", API, {"namespaceSelector": {}, "resourceGroups": [group]}),
        ("LocalQueue", f"{API}/namespaces/{name}", {"clusterQueue": name}),
    ):
        body = {"apiVersion": API[6:], "kind": kind, "metadata": {"name": name}, "spec": fields}
        k8s._client.create(f"{where}/{kind.lower()}s", body)
    return design(scheduler=kn.Scheduler("kueue", queue=name))


def workload(k8s):
    """The uid of the admitted Workload, which Kueue replaces when it evicts for an edit."""
    found = k8s._client.get(paths.namespaced(API, k8s.namespace, "workloads"))["items"]
    return next((w["metadata"]["uid"] for w in found if "admission" in w.get("status", {})), None)


def template(k8s, position):
    return stored(k8s)["spec"]["workerGroupSpecs"][position]["template"]


def test_an_edit_that_evicts_is_refused_unless_it_is_allowed(k8s, spec):
    cluster = launched(k8s, spec)
    # Only of a ready cluster does Kueue wait for KubeRay to stop it, before admitting it again.
    make_ready(k8s, cluster)
    for pod in cluster.pods().pod:
        edit_pod(k8s, pod, "/status/phase", "Running", "status")
    eventually(lambda: stored(k8s).get("status", {}).get("state") == "ready")
    before, admitted, head = stored(k8s), workload(k8s), names(cluster, "headgroup")
    for edit in (
        lambda: cluster.scale("tpu", 3),
        lambda: cluster.scale("tpu", 1),
        lambda: cluster.remove_workers(names(cluster, "cpu")[0]),
        lambda: cluster.apply(spec.replace_group("cpu", env={"A": "1"})),
        lambda: cluster.apply(cluster.diff(spec.replace(workers=spec.workers[:1]))),
    ):
        with pytest.raises(kn.Conflict, match=r"the head too.*allow_eviction=True"):
            edit()
    assert stored(k8s)["metadata"]["generation"] == before["metadata"]["generation"]

    change = cluster.scale("tpu", 1, allow_eviction=True)
    assert (len(change.restarts), len(change.removals)) == (5, 2)
    eventually(lambda: workload(k8s) not in (None, admitted))
    eventually(lambda: len(cluster.pods()) == 5 and names(cluster, "headgroup") != head)


def test_what_kueue_added_survives_the_edits_that_it_ignores(k8s, spec):
    cluster = launched(k8s, spec)
    before, admitted = template(k8s, 1), workload(k8s)
    assert before["spec"]["nodeSelector"] == {**NOWHERE, "flavor": "a"}
    for same in spec, cluster.spec:
        change = cluster.diff(same)
        assert (change.diff, change.restarts, change.warnings) == ("", (), ())

    moved = spec.replace_group("cpu", node_selector={**NOWHERE, "mine": "1", "flavor": "b"})
    assert "flavor of cpu stays a" in " ".join(cluster.apply(moved).warnings)
    assert template(k8s, 1)["spec"]["nodeSelector"] == {**NOWHERE, "mine": "1", "flavor": "a"}
    assert not cluster.apply(spec).restarts
    after = template(k8s, 1)
    del after["metadata"]["annotations"]["kuberay-nb/template-hash"]
    assert after == before

    # Kueue has seen those edits once it has admitted a later cluster.
    later = k8s.launch(spec.replace(name="later"))
    eventually(lambda: len(later.pods()))
    assert (workload(k8s), stored(k8s)["spec"]["suspend"]) == (admitted, False)


def test_an_allowed_eviction_keeps_the_whole_edit(k8s, spec):
    cluster = launched(k8s, spec)
    admitted, mine = workload(k8s), cluster.spec
    selector = {**mine.group("cpu").node_selector, "mine": "1"}
    edited = mine.replace_group("cpu", memory="9Gi", node_selector=selector)
    change = cluster.apply(edited, allow_eviction=True)
    assert change.price_after > 0
    eventually(lambda: workload(k8s) not in (None, admitted))
    eventually(lambda: stored(k8s)["spec"]["suspend"] is False)
    assert template(k8s, 1)["spec"]["nodeSelector"] == {**NOWHERE, "mine": "1", "flavor": "a"}
    assert cluster.spec.group("cpu").memory == "9Gi"
    wanted = spec.replace_group("cpu", memory="9Gi", node_selector={**NOWHERE, "mine": "1"})
    assert cluster.diff(wanted).diff == ""


def test_a_waiting_cluster_is_edited_freely_but_not_by_a_plan_that_admission_outdated(k8s, spec):
    def stop_queue(policy):
        step = {"op": "add", "path": "/spec/stopPolicy", "value": policy}
        k8s._client.patch(f"{API}/clusterqueues/{k8s.namespace}", [step])

    stop_queue("Hold")
    cluster = k8s.launch(spec, check=False)
    assert not cluster.diff(spec)
    made = cluster.apply(spec.replace_group("cpu", replicas=1))
    late = plan_scale(cluster._editor.live(), "tpu", replicas=1)
    for change in (made, late):
        [warning] = change.warnings
        assert "only once Kueue admits it" in warning
        assert change.price_before > change.price_after > 0
    stop_queue("None")
    eventually(lambda: len(cluster.pods()) == 6)
    with pytest.raises(kn.Conflict, match="meanwhile"):
        cluster.apply(late)


def test_who_may_not_read_workloads_is_as_safe(k8s, spec, kubectl, sandbox, tmp_path):
    launched(k8s, spec)
    with user(k8s, kubectl, sandbox, tmp_path, cluster_verbs="get,list,watch,patch") as limited:
        cluster = limited.cluster("demo")
        assert not cluster.diff(spec)
        with pytest.raises(kn.Conflict, match="allow_eviction"):
            cluster.scale("cpu", 1)


def test_the_queues_role_tells_own_selectors_from_kueue_s(k8s, spec, kubectl, sandbox, tmp_path):
    roles = yaml.safe_load_all((Path(__file__).parents[2] / "docs/rbac-optional.yaml").read_text())
    [role] = [role for role in roles if role["metadata"]["name"] == "kuberay-nb-queues"]
    name, account = k8s.namespace, f"--serviceaccount={k8s.namespace}:default"
    kubectl("create", "-f-", input=json.dumps({**role, "metadata": {"name": name}}))
    kubectl("create", "clusterrolebinding", name, f"--clusterrole={name}", account)

    launched(k8s, spec).apply(spec.replace_group("cpu", node_selector={**NOWHERE, "mine": "1"}))
    with user(k8s, kubectl, sandbox, tmp_path, cluster_verbs="get,list,watch,patch") as limited:
        limited.cluster("demo").apply(spec)
    assert template(k8s, 1)["spec"]["nodeSelector"] == {**NOWHERE, "flavor": "a"}


def test_the_cluster_of_a_queued_job_scales_freely(k8s, spec):
    job = k8s.launch(kn.JobSpec("job", "true", cluster=design(), scheduler=spec.scheduler))
    cluster = eventually(lambda: job._cluster_of(job._ref.read()))
    eventually(lambda: len(cluster.pods()) == 7)
    head = names(cluster, "headgroup")
    cluster.scale("tpu", 1)
    eventually(lambda: len(cluster.pods()) == 5)
    assert names(cluster, "headgroup") == head


def test_a_queued_service_takes_new_applications_but_no_new_counts(k8s, spec):
    spec = kn.ServiceSpec("app", "app:app", cluster=design(), scheduler=spec.scheduler)
    service = k8s.launch(spec, check=False)
    admitted = eventually(lambda: workload(k8s))
    eventually(lambda: service.status().state == "starting" and service.status().pending_cluster)
    assert service.diff(spec).diff == ""
    service.apply(spec.replace(route_prefix="/new"), check=False)
    smaller = spec.replace(cluster=design().replace_group("tpu", replicas=1))
    with pytest.raises(kn.Conflict, match="allow_eviction"):
        service.apply(smaller, check=False)
    assert (workload(k8s), service.spec.route_prefix) == (admitted, "/new")
    service.apply(smaller, check=False, allow_eviction=True)
    eventually(lambda: workload(k8s) not in (None, admitted))


def test_slice_annotations_stay_until_kueue_would_refuse_them(k8s, spec):
    asked = {
        "kueue.x-k8s.io/podset-slice-required-topology": "cloud.google.com/gke-nodepool",
        "kueue.x-k8s.io/podset-slice-size": "2",
    }
    manifest = spec.to_manifest()
    manifest["spec"]["workerGroupSpecs"][0]["template"]["metadata"] = {"annotations": asked}
    cluster = k8s.launch(kn.ClusterSpec.from_manifest(manifest), check=False)
    assert "podset-slice" not in cluster.diff(spec).diff
    cluster.scale("tpu", 0)
    eventually(lambda: len(cluster.pods()) == 3)


def test_an_elastic_cluster_scales_freely_but_takes_no_new_group(k8s, spec):
    manifest = spec.to_manifest()
    manifest["metadata"]["annotations"] = {"kueue.x-k8s.io/elastic-job": "true"}
    spec = kn.ClusterSpec.from_manifest(manifest)
    cluster = launched(k8s, spec)
    head = names(cluster, "headgroup")
    assert not cluster.diff(spec)
    cluster.scale("tpu", 1)
    eventually(lambda: len(cluster.pods()) == 5)
    cluster.apply(spec.replace_group("tpu", replicas=3))
    eventually(lambda: len(cluster.pods()) == 9)
    assert names(cluster, "headgroup") == head
    with pytest.raises(kn.Conflict, match="allow_eviction"):
        cluster.apply(spec.replace(workers=[*spec.workers, kn.WorkerGroup("more")]))


def test_the_dashboard_evicts_only_with_a_tick(k8s, spec):
    cluster = launched(k8s, spec)
    chips = "/spec/resourceGroups/0/flavors/0/resources/2/nominalQuota"
    step = {"op": "add", "path": chips, "value": "24"}
    k8s._client.patch(f"{API}/clusterqueues/{k8s.namespace}", [step])
    dashboard = kw.Dashboard(cluster)
    press(dashboard, "Scale…")
    button(dashboard, "Review…")
    for slices in (3, 4):  # of 8 chips each
        enter(dashboard, Replicas=slices)
        press(dashboard, "Review…")
        sees(dashboard, "Kueue evicts it for this edit")
        assert ("would never admit it after this" in words(dashboard)) == (slices == 4)
    enter(dashboard, Replicas=1)
    press(dashboard, "Review…")
    sees(dashboard, "Kueue evicts it for this edit")
    assert button(dashboard, "Apply").disabled
    enter(dashboard, **{"Let Kueue stop the whole cluster": True})
    press(dashboard, "Apply")
    sees(dashboard, "accepted")
    assert cluster.spec.group("tpu").replicas == 1
    dashboard.close()
