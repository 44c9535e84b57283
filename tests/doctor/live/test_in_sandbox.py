"""Faults on the real API server and scheduler. No Ray starts here."""

import json
from functools import partial

import pytest

import kuberay_nb as kn
from kuberay_nb._cli.main import main
from kuberay_nb._kube.kubeconfig import Kubeconfig
from tests.support.fake_api import write_kubeconfig
from tests.support.waiting import eventually

MARKER = "planted9marker"


def with_pod(**spec):
    return kn.Head(pod_template={"spec": spec})


FAULTS = {
    "no-matching-node": kn.Head(node_selector={"pool": "absent"}),
    "pod-too-large": kn.Head(cpu=500),
    "taint-not-tolerated": kn.Head(node_selector={"cloud.google.com/gke-nodepool": "v5e-2x2"}),
    "service-account-missing": with_pod(serviceAccountName="absent"),
    "creation-refused": with_pod(priorityClassName="absent"),
    "claim-missing": kn.Head(mounts={"/data": kn.Claim("absent")}),
    "volume-not-ready": with_pod(volumes=[{"name": "a", "configMap": {"name": "absent"}}]),
    "container-not-created": kn.Head(env={"A": kn.Secret("absent", "key")}),
    "image-pull": kn.Head(image="registry.invalid/ray:2.61.0"),
    "oom-killed": kn.Head(memory="500Mi"),
}


def codes(findings):
    return [finding.code for finding in findings]


def stuck(k8s, name="demo"):
    cluster = k8s.launch(kn.ClusterSpec(name, head=FAULTS["pod-too-large"]), check=False)
    eventually(lambda: cluster.pods().message.notna().any())
    return cluster


def test_faults_are_named_live_and_from_a_snapshot_while_the_head_is_down(k8s, tmp_path):
    specs = [kn.ClusterSpec(code, head=head) for code, head in FAULTS.items()]

    def is_named(cluster):
        live, saved = cluster.diagnose(), kn.check(cluster.snapshot(tmp_path / "saved.yaml"))
        assert cluster.name in [finding.code for finding in live if finding.severity == "error"], (
            live
        )
        assert codes(saved) == codes(live)
        return True

    for cluster in [k8s.launch(spec, check=False) for spec in specs]:
        eventually(partial(is_named, cluster), timeout=40)


def test_findings_reach_the_dashboards_state_and_the_waits_error(k8s):
    cluster, states = stuck(k8s), []
    cluster._monitor.subscribe(states.append)
    eventually(lambda: states and "pod-too-large" in codes(states[-1].findings))
    with pytest.raises(kn.WaitTimeout, match="would fit on no node") as raised:
        cluster.wait(timeout=0, quiet=True)
    assert raised.value.findings[0].code == "pod-too-large"


def test_a_user_of_one_namespace_is_told_what_was_not_checked(k8s, kubectl, sandbox, tmp_path):
    stuck(k8s)
    create = partial(kubectl, "-n", k8s.namespace, "create")
    create("role", "reader", "--verb=get,list,watch", "--resource=pods,events,rayclusters.ray.io")
    create("rolebinding", "reader", "--role=reader", f"--serviceaccount={k8s.namespace}:default")
    server, user = Kubeconfig([sandbox]).context(None).cluster, create("token", "default").strip()
    config = write_kubeconfig(tmp_path / "c", server, {"token": user}, namespace=k8s.namespace)
    with kn.connect(kubeconfig=config) as limited:
        found = {finding.code: finding.message for finding in limited.cluster("demo").diagnose()}
    assert "Insufficient cpu" in found["unschedulable"]
    assert "Node (no right)" in found["not-checked"]


def test_the_command(k8s, capsys, tmp_path):
    stuck(k8s)
    doctor, file = ["doctor", "--sandbox", "-n", k8s.namespace], tmp_path / "saved.json"
    assert main([*doctor, "demo", "--save", str(file)]) == 1
    assert "error [pod-too-large]" in capsys.readouterr().out
    assert main(["check", str(file), "--format", "json"]) == 1
    assert json.loads(capsys.readouterr().out)[0]["code"] == "pod-too-large"
    assert main([*doctor, "raycluster/demo", "--ignore", "pod-too-large"]) == 0
    assert main([*doctor, "absent"]) == 2
    assert "There is no" in capsys.readouterr().err


def test_no_planted_value_reaches_a_snapshot_or_a_finding(k8s, kubectl, capsys, tmp_path):
    params = {"redis-password": f"{MARKER}1", "tracing-startup-hook": f"{MARKER}2"}
    head = kn.Head(cpu=500, env={"PLAIN": f"{MARKER}3"}, ray_start_params=params)
    cluster = kn.ClusterSpec("demo", head=head).to_manifest()
    spec = cluster["spec"]
    spec["headGroupSpec"]["template"]["spec"]["containers"][0]["args"] = [f"login -p{MARKER}4"]
    spec["headGroupSpec"]["template"]["metadata"] = {"annotations": {"a": f"{MARKER}5"}}
    job = {"entrypoint": f"python a.py {MARKER}6", "runtimeEnvYAML": f"env_vars: {{A: {MARKER}7}}"}
    serve = f"applications: [{{name: a, import_path: 'a:b', args: {{name: {MARKER}8}}}}]"
    for name, kind, body in [
        ("demo", "RayCluster", spec),
        ("job", "RayJob", {**job, "rayClusterSpec": spec}),
        ("serve", "RayService", {"serveConfigV2": serve, "rayClusterConfig": spec}),
    ]:
        manifest = {**cluster, "kind": kind, "metadata": {"name": name}, "spec": body}
        kubectl("-n", k8s.namespace, "apply", "-f-", input=json.dumps(manifest))
        eventually(lambda: len(k8s.cluster("demo").pods()), timeout=30)
        file = tmp_path / f"{name}.yaml"
        main(["doctor", name, "--sandbox", "-n", k8s.namespace, "--format=json", f"--save={file}"])
        assert f"kind: {kind}" in file.read_text()
        assert MARKER not in file.read_text() + capsys.readouterr().out
