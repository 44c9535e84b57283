"""KubeRay's own operator and Kueue in the shared sandbox, with --kuberay and --kueue."""

import json

import psutil
import pytest

from kuberay_nb._cli.main import main
from kuberay_nb._core.errors import Conflict
from kuberay_nb._sandbox import lifecycle
from tests.sandbox.manifests import cluster
from tests.sandbox.test_lifecycle import listeners
from tests.support.waiting import eventually

ACCOUNTS = {
    "ray-operator": "system:serviceaccount:ray-system:kuberay-operator",
    "kueue": "system:serviceaccount:kueue-system:kueue-controller-manager",
}


@pytest.mark.kueue
@pytest.mark.parametrize("program", ACCOUNTS)
def test_each_runs_on_loopback_under_its_own_roles(program, sandbox, sandbox_home, kubectl_for):
    children = psutil.Process(lifecycle.status().pid).children()
    (process,) = (child for child in children if child.name() == program)
    assert {address.ip for address in listeners([process])} == {"127.0.0.1"}
    kubectl = kubectl_for(sandbox_home / "control-plane" / f"{program}.kubeconfig")
    assert ACCOUNTS[program] in kubectl("auth", "whoami")
    assert kubectl("auth", "can-i", "list", "rayclusters", "-A").strip() == "yes"
    assert "no" in kubectl("auth", "can-i", "delete", "nodes", check=False).split()


@pytest.mark.kueue
def test_kueue_holds_a_cluster_back_and_converts_its_workload(kubectl, namespace):
    manifest = cluster(head={"rayStartParams": {}})
    manifest["metadata"]["labels"] = {"kueue.x-k8s.io/queue-name": "absent"}
    created = kubectl("create", "-n", namespace, "-f-", "-ojson", input=json.dumps(manifest))
    assert json.loads(created)["spec"]["suspend"]
    old = f"/apis/kueue.x-k8s.io/v1beta1/namespaces/{namespace}/workloads"
    (workload,) = eventually(lambda: json.loads(kubectl("get", "--raw", old))["items"])
    assert workload["spec"]["queueName"] == "absent"


@pytest.mark.operator
@pytest.mark.scaling
def test_status_names_the_operator_and_another_is_refused(sandbox, pytestconfig, capsys):
    version = lifecycle.status().kuberay
    assert pytestconfig.getoption("kuberay") in (None, version)
    running = f"KubeRay {version}" if version else "the built-in operator"
    assert main(["sandbox", "status"]) == 0
    assert f"Runs: {running}" in capsys.readouterr().out
    assert lifecycle.up(kuberay=version) == sandbox
    with pytest.raises(Conflict, match=f"already runs with {running} .*not with KubeRay 1.99.0"):
        lifecycle.up(kuberay="1.99.0")
