"""`kuberay-nb demo`, as a user who is bound to the documented Role and to nothing else."""

import json
import re
import signal
from pathlib import Path

import pytest

import kuberay_nb as kn
from kuberay_nb._cli.main import main

DOCS = Path(__file__).parents[2] / "docs"
# The sandbox cannot pull it, so no Ray starts.
STUCK = ("--cpu", "--yes", "--image", "registry.invalid/ray:2.61.0")


@pytest.fixture
def user(kubectl, namespace, tmp_path):
    """A kubeconfig whose context `mine` is that user's."""
    kubectl("apply", "-n", namespace, "-f", DOCS / "rbac.yaml")
    kubectl("create", "serviceaccount", "user", "-n", namespace)
    subject = f"--serviceaccount={namespace}:user"
    kubectl("create", "rolebinding", "user", "-n", namespace, "--role=kuberay-nb", subject)
    token = kubectl("create", "token", "user", "-n", namespace).strip()
    [cluster] = json.loads(kubectl("config", "view", "--flatten", "-ojson"))["clusters"]
    context = {"cluster": cluster["name"], "user": "user", "namespace": namespace}
    config = {
        "clusters": [cluster],
        "users": [{"name": "user", "user": {"token": token}}],
        "contexts": [{"name": "mine", "context": context}],
    }
    (tmp_path / "kubeconfig").write_text(json.dumps(config))
    return tmp_path / "kubeconfig"


@pytest.fixture
def demo(user, tmp_path, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", str(user))
    monkeypatch.chdir(tmp_path)
    return lambda *flags: main(["demo", "--context", "mine", *flags])


@pytest.fixture
def left(kubectl, namespace):
    return lambda: kubectl("get", "rayclusters,pods", "-oname", "-n", namespace).split()


@pytest.mark.slow
def test_the_documented_role_is_enough_for_the_main_job(
    demo, left, user, kubectl_for, namespace, tmp_path, capsys
):
    as_user = kubectl_for(user)
    assert "Forbidden" in as_user("--context=mine", "get", "nodes", check=False)
    report = tmp_path / "new folder" / "report.html"
    assert demo("--tpu", "v5e-2x2", "--yes", "--report", str(report)) == 0
    page, out = report.read_text(), capsys.readouterr().out
    assert page.count('data-busy="true"') == 4
    assert int(re.search(r'data-total-spilled-bytes="(\d+)"', page)[1]) > 2**27
    assert "simulated" in page.lower()
    assert not re.search(r'(src|href)="(?!#|data:)', page)
    assert re.search(rf"Context: +mine\nNamespace: {namespace}\n.*\nPrice: +about \$\d", out)
    assert "not-checked" in out and "right-missing" not in out
    assert re.search(r"The log of \S+ has [1-9]", out)
    assert "Read 384 MiB back" in out
    assert "4 chips were busy (simulated" in out
    assert left() == []


def test_the_optional_roles_apply_and_grant_nothing_until_bound(
    user, kubectl, kubectl_for, namespace
):
    kubectl("apply", "-n", namespace, "-f", DOCS / "rbac-optional.yaml")
    may = ("--context=mine", "auth", "can-i", "patch", "rayclusters.ray.io")
    assert kubectl_for(user)(*may, check=False).startswith("no")
    kubectl("delete", "-n", namespace, "-f", DOCS / "rbac-optional.yaml", "--wait=false")


def test_it_launches_nothing_without_a_yes(demo, left, monkeypatch, capsys):
    assert demo("--cpu") == 2
    assert "Pass --yes" in capsys.readouterr().err
    monkeypatch.setattr("sys.stdin.isatty", lambda: True)
    monkeypatch.setattr("builtins.input", lambda prompt: "")
    assert demo("--cpu") == 1
    out = capsys.readouterr().out
    assert "an hour" in out and out.endswith("Nothing was launched.\n")
    assert left() == []


def test_it_deletes_its_own_cluster_however_it_ends(demo, left, k8s, monkeypatch, capsys):
    other = kn.ClusterSpec("demo", head=kn.Head(node_selector={"no": "where"}))
    k8s.launch(other)
    launch = kn.Connection.launch

    def then(happen):
        def launch_then(self, spec):
            cluster = launch(self, spec)
            happen()
            return cluster

        monkeypatch.setattr(kn.Connection, "launch", launch_then)

    def lose_the_answer():
        raise kn.Unreachable("No answer.")

    assert demo(*STUCK, "--timeout", "0.01") == 2
    then(lambda: signal.raise_signal(signal.SIGTERM))
    assert demo(*STUCK) == 130
    then(lose_the_answer)
    assert demo(*STUCK) == 2
    assert capsys.readouterr().out.count("Deleted demo-") == 3
    assert [name for name in left() if "pod/demo-head" not in name] == ["raycluster.ray.io/demo"]


def test_on_the_sandbox_it_stops_at_a_failed_preflight(left, namespace, tmp_path, capsys):
    flags = ["-n", namespace, "--storage-class", "absent", "--report", str(tmp_path / "r.html")]
    assert main(["demo", *flags]) == 1
    out = capsys.readouterr().out
    assert "v6e-16" in out and "storage-class-missing" in out
    assert left() == []


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--report", "."], "is a folder"),
        (["--context", "mine"], "--cpu, or a slice"),
        (["--context", "", "--cpu"], "is empty"),
        (["--tpu", "big"], "names no slice"),
        (["--timeout", "nan"], "more than 0"),
    ],
)
def test_bad_flags_are_refused_before_it_connects(flags, message, capsys):
    assert main(["demo", *flags]) == 2
    assert message in capsys.readouterr().err
