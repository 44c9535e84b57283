"""Preflight on the real API server, with its admission and its quota. No Ray starts here."""

import json

import pytest

import kuberay_nb as kn
from kuberay_nb._core.quantities import parse_quantity
from kuberay_nb._doctor.all_rules import PREFLIGHT_RULES
from kuberay_nb._hardware import registry
from kuberay_nb._kube import paths
from kuberay_nb._kube.client import Client
from kuberay_nb._kube.kubeconfig import Kubeconfig
from tests.actions.preflight.cases import (
    CASES,
    DISK,
    V6E,
    design,
    edited,
    limit_range,
    quota,
    sidecar,
)
from tests.support.fake_api import write_kubeconfig
from tests.support.waiting import eventually

# A head that no node takes keeps Ray from starting.
PARKED = kn.Head(cpu=1, memory="4Gi", node_selector={"pool": "absent"})
# The last three fire in tests/doctor/test_kueue.py and test_autopilot_disk.py.
FIRED = {*(case.code for case in CASES), "kueue-admission", "kueue-splits-slice", "small-disk"}


def fires(*codes):
    FIRED.update(codes)
    return lambda test: test


def create(k8s, plural, body):
    client, path = k8s._client, paths.core(k8s.namespace, plural)
    made = client.create(path, body)
    if plural == "resourcequotas":
        own = f"{path}/{body['metadata']['name']}"
        eventually(lambda: client.get(own)["status"].get("used"))
    return made


def found(report):
    return [(each.code, each.severity) for each in report.findings]


def user_with(kubectl, sandbox, namespace, tmp_path, rules):
    rbac = "rbac.authorization.k8s.io"
    head = {"apiVersion": f"{rbac}/v1", "metadata": {"name": "user"}}
    granted = [
        {"apiGroups": ["", "ray.io"], "resources": names.split(), "verbs": verbs.split()}
        for names, verbs in {"rayclusters": "list", **rules}.items()
    ]
    binding = {
        "subjects": [{"kind": "ServiceAccount", "name": "default"}],
        "roleRef": {"apiGroup": rbac, "kind": "Role", "name": "user"},
    }
    items = [{**head, "kind": "Role", "rules": granted}, {**head, "kind": "RoleBinding", **binding}]
    listing = {"apiVersion": "v1", "kind": "List", "items": items}
    kubectl("-n", namespace, "create", "-f-", input=json.dumps(listing))
    user = f"--as=system:serviceaccount:{namespace}:default"
    eventually(lambda: kubectl("-n", namespace, "auth", "can-i", "list", "rayclusters", user))
    token = kubectl("-n", namespace, "create", "token", "default").strip()
    server = Kubeconfig([sandbox]).context(None).cluster
    config = write_kubeconfig(tmp_path / "config", server, {"token": token}, namespace=namespace)
    return kn.connect(kubeconfig=config)


@pytest.fixture(scope="module")
def admin(sandbox):
    with kn.connect(sandbox=True) as connection:
        yield connection._client


@pytest.fixture
def quick(admin):
    """Like `k8s`, without kubectl's start-up time, for tests that make no Pods."""
    made = admin.create("/api/v1/namespaces", {"metadata": {"generateName": "test-"}})["metadata"]
    eventually(lambda: admin.get(paths.core(made["name"], "serviceaccounts"))["items"])
    yield kn.Connection(admin, made["name"])
    admin.delete(paths.core(made["name"]), uid=made["uid"])


@pytest.mark.parametrize("rule", PREFLIGHT_RULES, ids=lambda rule: rule.code)
def test_a_rule_has_a_summary_a_fix_and_a_case(rule):
    assert rule.summary.strip() and rule.fix.strip()
    assert rule.code in FIRED
    assert [each.code for each in PREFLIGHT_RULES].count(rule.code) == 1


@pytest.mark.parametrize("case", CASES, ids=str)
def test_one_cause_gets_one_finding(quick, case):
    for each in case.objects:
        create(quick, *each)
    report = quick.preflight(case.spec)
    main, *others = report.findings
    assert (main.code, main.severity) == (case.code, case.severity)
    assert case.words in str(main)
    assert [each for each in others if each.code not in ("not-checked", "fit-unknown")] == []
    assert report.ok == (case.severity != "error")


def test_a_sound_design_is_clean_and_nothing_is_created_or_kept_of_a_secret(quick, monkeypatch):
    for name in ("hf", "whole"):
        create(quick, "secrets", {"metadata": {"name": name}, "data": {"token": "hunter22"}})
    create(quick, *quota({"pods": "0"}, "jobs", scopes=["Terminating"]))
    vip = {"scopeName": "PriorityClass", "operator": "In", "values": ["vip"]}
    create(quick, *quota({"pods": "0"}, "vip", scopeSelector={"matchExpressions": [vip]}))
    send, seen = Client._send, []

    def watched(self, method, url, *rest):
        response = send(self, method, url, *rest)
        seen.append((method, url, response.status, response.data))
        return response

    monkeypatch.setattr(Client, "_send", watched)
    whole = {"containers": [{"envFrom": [{"secretRef": {"name": "whole"}}]}]}
    env = {"T": kn.Secret("hf", "token")}
    spec = design(accelerator=V6E, replicas=2, spill=DISK, env=env, pod=whole)
    report = quick.preflight(edited(spec, lambda m: m["spec"].update(enableInTreeAutoscaling=True)))
    assert (report.findings, report.ok, report.fits, report.nearest) == ([], True, True, None)
    assert report.placement.groupby("group").pods.sum().to_dict() == {"g": 8, "headgroup": 1}
    writes = [each for each in seen if each[0] != "GET" and "selfsubject" not in each[1]]
    assert [("dryRun=All" in url, status) for _, url, status, _ in writes] == [(True, 201)] * 3
    assert b"TPU_WORKER_HOSTNAMES" in b"".join(data for *_, data in writes)
    assert [status for _, url, status, _ in seen if "/secrets/" in url] == [200, 200]
    assert not any(b"hunter2" in data for _, url, _, data in seen if "/secrets/hf" not in url)
    assert "hunter2" not in repr(vars(report))


def test_a_mistake_in_the_design_is_not_repeated_until_it_is_silenced(quick):
    spec = design(accelerator=V6E)
    spec = edited(spec, lambda m: m["spec"]["workerGroupSpecs"][0].update(numOfHosts=2))
    assert found(quick.preflight(spec)) == [("tpu-host-count", "error")]
    refusal = quick.preflight(spec, ignore=["tpu-host-count"]).findings[0]
    assert refusal.code == "creation-refused"
    assert refusal.message.endswith("not equal to specified topology.")


def test_a_webhook_that_chokes_on_a_mistake_adds_no_finding(quick):
    def forget_topology(manifest):
        pod = manifest["spec"]["workerGroupSpecs"][0]["template"]["spec"]
        del pod["nodeSelector"]["cloud.google.com/gke-tpu-topology"]

    report = quick.preflight(edited(design(accelerator=V6E), forget_topology))
    assert found(report) == [("tpu-selector-missing", "error")]


def test_no_nearest_design_is_offered_that_default_requests_would_spoil(quick):
    spec = design(accelerator=V6E, replicas=3, pod=sidecar())
    assert quick.preflight(spec).nearest.workers[0].replicas == 2
    create(quick, *limit_range(defaultRequest={"cpu": "999"}))
    assert quick.preflight(spec).nearest is None


def test_pod_security_is_one_finding_for_all_groups(quick, kubectl):
    kubectl("label", "namespace", quick.namespace, "pod-security.kubernetes.io/enforce=restricted")
    (refusal,) = eventually(lambda: quick.preflight(design()).findings)
    assert "the Pods of the head and group 'g': violates PodSecurity" in refusal.message
    assert "administrator" not in refusal.message


def test_a_namespace_that_does_not_exist(admin):
    assert found(kn.Connection(admin, "nowhere").preflight(design())) == [
        ("wrong-namespace", "error")
    ]


@fires("name-taken")
def test_the_sums_are_what_the_server_counts_and_a_running_design_counts_once(k8s):
    create(k8s, *limit_range(default={"cpu": "3", "memory": "1Gi"}))
    spec = design(head=PARKED, replicas=2, spill=DISK, pod=sidecar())
    spec = edited(spec, lambda m: m["spec"].update(enableInTreeAutoscaling=True))
    hard = {
        "pods": "3",
        "requests.cpu": "7500m",
        "limits.memory": "12800Mi",
        "requests.storage": "20Gi",
        "standard-rwo.storageclass.storage.k8s.io/persistentvolumeclaims": "2",
        "services": "1",
        "secrets": "1",
        "count/roles.rbac.authorization.k8s.io": "1",
    }
    tight = create(k8s, *quota(dict.fromkeys(hard, "0"), "none"))["metadata"]
    (refusal,) = k8s.preflight(spec, ignore=["does-not-fit"]).findings
    assert all(f" of {name} (" in refusal.message for name in hard)
    k8s._client.delete(paths.core(k8s.namespace, "resourcequotas", "none"), uid=tight["uid"])
    create(k8s, *quota(hard))
    eventually(lambda: k8s.preflight(spec, ignore=["does-not-fit"]).findings == [])

    def is_used_up():
        used = k8s._client.get(paths.core(k8s.namespace, "resourcequotas", "team"))["status"][
            "used"
        ]
        return all(parse_quantity(used[name]) == parse_quantity(hard[name]) for name in hard)

    k8s.launch(spec)
    eventually(is_used_up)
    assert k8s.preflight(spec, ignore=["does-not-fit"]).findings == []
    assert found(k8s.preflight(spec.replace(name="twin"), ignore=["does-not-fit"])) == [
        ("quota-exceeded", "error")
    ]
    clash = k8s.preflight(design()).findings[0]
    assert clash.code == "name-taken" and "different design" in clash.message


@fires("not-checked")
def test_a_user_with_only_namespace_rights_is_told_what_was_not_seen(
    quick, kubectl, sandbox, tmp_path
):
    create(quick, *limit_range(default={"cpu": "2"}))
    create(quick, *quota({"requests.cpu": "5"}))
    rules = {
        "rayclusters": "get list watch create delete",
        "pods events resourcequotas limitranges pods/portforward secrets": "get list watch",
    }
    with user_with(kubectl, sandbox, quick.namespace, tmp_path, rules) as user:
        report = user.preflight(design(spill=DISK))
        too_large = user.preflight(design(replicas=3, pod=sidecar()))
    assert (report.ok, report.fits, len(report.placement)) == (True, None, 0)
    assert found(report) == [("fit-unknown", "warning"), ("not-checked", "note")]
    assert report.findings[1].message == (
        "Not checked: Nodes, Pods of other namespaces, StorageClasses, dry runs of Pods (no right)."
    )
    assert "7 of requests.cpu (5 of 5 left)" in too_large.findings[0].message


@fires("right-missing")
def test_a_user_who_may_not_launch_or_read_quotas(quick, kubectl, sandbox, tmp_path):
    create(quick, *quota({"requests.cpu": "500m"}))
    with user_with(kubectl, sandbox, quick.namespace, tmp_path, {"pods": "create"}) as user:
        launch, full, watch, *_, unseen = user.preflight(design()).findings
    assert (launch.code, launch.severity) == ("right-missing", "error")
    assert "(get rayclusters.ray.io, create rayclusters.ray.io)" in launch.message
    assert full.message.startswith(
        "The quota 'team' refuses this design: requested: requests.cpu=1"
    )
    assert (watch.code, watch.severity) == ("right-missing", "warning")
    assert "list pods" in watch.message
    assert "ResourceQuotas" in unseen.message and "a dry run of the RayCluster" in unseen.message


@fires("planned-nodes")
def test_an_inventory_adds_nodes_and_the_report_says_so(quick):
    spec = design(accelerator=kn.Slice("v6e", "4x8"))
    assert quick.preflight(spec).fits is False
    report = quick.preflight(spec, inventory=kn.Inventory({"later": {"tpu": "v6e 4x8"}}))
    assert (report.fits, found(report)) == (True, [("planned-nodes", "note")])


@fires("plugin-broken")
def test_a_broken_plugin_is_a_warning(quick, monkeypatch):
    monkeypatch.setattr(registry, "broken", lambda: ("The plugin npu cannot be imported.",))
    assert found(quick.preflight(design())) == [("plugin-broken", "warning")]


def test_a_live_pool_under_another_name_in_the_inventory_is_not_counted_twice(quick):
    three = design(accelerator=V6E, replicas=3)
    renamed = kn.Inventory({"train": {"tpu": "v6e 4x4", "slices": 2}})
    report = quick.preflight(three, inventory=renamed)
    assert report.fits is None
    assert "pool train may be the live pool v6e-4x4-a" in report.reason
    assert quick.preflight(design(accelerator=V6E, replicas=2), inventory=renamed).fits is True
    (found,) = quick.candidates(kn.Request(chips=16, require="v6e"), inventory=renamed)
    assert found.free is None
    named = {name: {"tpu": "v6e 4x4"} for name in ("v6e-4x4-a", "v6e-4x4-b", "train")}
    for pools in (named, {"train": {"tpu": "v6e 4x4", "spot": True}}):
        assert quick.preflight(three, inventory=kn.Inventory(pools)).fits is True


def test_a_pending_pod_that_wants_the_same_nodes_makes_the_fit_unknown(quick):
    def wait_in_line(name, pool):
        pod = {
            "containers": [{"name": "c", "image": "i", "resources": {"limits": {"cpu": "9"}}}],
            "nodeSelector": {"cloud.google.com/gke-nodepool": pool},
        }
        create(quick, "pods", {"metadata": {"name": name}, "spec": pod})

    later = kn.Inventory({"later": {"cpu": 12, "memory": "200Gi"}})
    spec = design(cpu=4, node_selector={"cloud.google.com/gke-nodepool": "later"})
    wait_in_line("elsewhere", "absent")
    assert quick.preflight(spec, inventory=later).fits is True
    wait_in_line("ahead", "later")
    report = quick.preflight(spec, inventory=later)
    assert report.fits is None
    assert f"Pending Pods of Pod/ahead in {quick.namespace} may take it first" in report.reason
    assert quick.preflight(spec.replace_group("g", cpu=1), inventory=later).fits is True


def test_a_job_whose_submitter_would_be_refused_is_not_ok(quick):
    job = kn.JobSpec("train", "ls", cluster=design())
    assert quick.preflight(job).ok
    create(quick, *limit_range("Pod", min={"cpu": "1"}))
    (refusal,) = eventually(
        lambda: [f for f in quick.preflight(job).findings if "Pod" in f.message]
    )
    assert (refusal.code, refusal.severity) == ("creation-refused", "error")
    assert "the submitter's Pod: minimum cpu usage per Pod is 1" in refusal.message


def test_a_selector_that_admission_adds_counts(quick):
    path, selector = "/apis/node.k8s.io/v1/runtimeclasses", {"sandboxed": "yes"}
    body = {"metadata": {"generateName": "a-"}, "handler": "a"}
    made = quick._client.create(path, {**body, "scheduling": {"nodeSelector": selector}})[
        "metadata"
    ]
    spec = design(pod_template={"spec": {"runtimeClassName": made["name"]}})
    try:
        report = quick.preflight(spec)
    finally:
        quick._client.delete(f"{path}/{made['name']}", uid=made["uid"])
    assert report.fits is False and "sandboxed is absent" in report.reason
