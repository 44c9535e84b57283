"""Calls that may start billing, when the real API server's answer does not arrive."""

import pytest

import kuberay_nb as kn
from kuberay_nb._kube import errors, paths
from tests.support.parked import design, stored


@pytest.fixture
def lose(k8s, monkeypatch):
    """Loses the answer to each write to a path, or with `arrives=False` the request."""
    monkeypatch.setattr(errors, "_FIND_OUT_SECONDS", 0)
    send = k8s._client.request

    def arrange(words, *, arrives=True):
        def request(method, path, **options):
            if method == "GET" or words not in path or "dryRun" in options["params"]:
                return send(method, path, **options)
            if arrives:
                send(method, path, **options)
            raise kn.Unreachable("The connection was cut.")

        monkeypatch.setattr(k8s._client, "request", request)

    return arrange


def test_a_launch_carries_on_or_says_that_it_may_bill(k8s, lose):
    lose("rayclusters", arrives=False)
    with pytest.raises(kn.Unreachable, match=r"demo may have been launched.*bill"):
        k8s.launch(design())
    lose("rayclusters")
    assert k8s.launch(design()).name == "demo"


@pytest.mark.parametrize("lost", ["rayjobs", "configmaps"])
def test_a_job_gets_its_files_whichever_answer_is_lost(k8s, lose, lost):
    lose(lost)
    job = k8s.launch(kn.JobSpec("demo", "python a.py", cluster=design(), files={"a.py": "1"}))
    held = k8s._client.get(paths.core(k8s.namespace, "configmaps"))["items"]
    assert {"a.py": "1"} in [configmap.get("data") for configmap in held]
    assert job.status().state == "starting"


def test_an_edit_carries_on_or_says_that_it_may_have_been_made(k8s, lose):
    cluster = k8s.launch(design())
    lose("rayclusters", arrives=False)
    for edit in lambda: cluster.scale("tpu", 3), cluster.suspend:
        with pytest.raises(kn.Unreachable, match=r"may have been made.*bill"):
            edit()
    lose("rayclusters")
    cluster.scale("tpu", 3)
    cluster.apply(cluster.spec.replace_group("cpu", replicas=1))
    cluster.suspend()
    cluster.resume()
    assert [group.replicas for group in cluster.spec.workers] == [3, 1]
    assert stored(k8s)["spec"]["suspend"] is False
