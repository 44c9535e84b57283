"""The handles when the API server or Ray misbehaves, which only a scripted server does on cue."""

import base64
import copy
import math
import threading
import traceback
from pathlib import Path
from urllib.parse import urlsplit

import pytest

import kuberay_nb as kn
from kuberay_nb._actions import delete
from kuberay_nb._api.protocols import ClusterControls
from kuberay_nb._core.progress import Progress
from kuberay_nb._core.timing import Deadline, time_left
from kuberay_nb._kube import capacity, watch
from kuberay_nb._monitor import monitor, poller, store
from kuberay_nb._ray import metrics
from tests.support.fake_api import fake_api, status, write_kubeconfig
from tests.support.waiting import eventually

SPEC = kn.ClusterSpec("demo")
TOKEN_ENV = {"name": "RAY_AUTH_TOKEN", "valueFrom": {"secretKeyRef": {"name": "s", "key": "k"}}}
HEAD = {
    "metadata": {
        "name": "head",
        "uid": "head",
        "labels": {"ray.io/group": "headgroup", "ray.io/node-type": "head"},
        "ownerReferences": [{"uid": "mine"}],
    },
    "spec": {"containers": [{"env": [TOKEN_ENV]}]},
    "status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]},
}
AWAY, REFUSED = status(503, "restarting"), status(403, "User cannot do it")


class Server:
    """One ready cluster. It refuses watches and port-forwards, so lists and the proxy serve."""

    def __init__(self):
        metadata = {"name": "demo", "namespace": "default", "uid": "mine"}
        self.cluster = {**SPEC.to_manifest(), "metadata": metadata}
        self.pods = [HEAD]
        self.answers = {"portforward": REFUSED}  # by the end of the path

    def __call__(self, request):
        path = urlsplit(request.path).path
        if "watch=true" in request.path:
            return REFUSED
        for end, answer in list(self.answers.items()):
            if path.endswith(end):
                return answer() if callable(answer) else answer
        if request.command == "DELETE":
            self.cluster = None
            return 200, {}
        if "/proxy/" in path:
            return 404, b"Not Found"
        if path.endswith("/demo"):
            return (200, self.cluster) if self.cluster else status(404, "not found")
        lists = {"pods": self.pods, "rayclusters": [self.cluster] if self.cluster else []}
        items = lists.get(path.rpartition("/")[2], [])
        return 200, {"metadata": {"resourceVersion": "1"}, "items": items}


@pytest.fixture
def server():
    return Server()


@pytest.fixture
def k8s(server, tmp_path, monkeypatch):
    monkeypatch.setattr(watch, "_FIRST_BACKOFF_SECONDS", 0.1)
    monkeypatch.setattr(watch, "_LAST_BACKOFF_SECONDS", 0.1)
    monkeypatch.setattr(poller, "MIN_INTERVAL_SECONDS", 0.1)
    with fake_api(server) as url:
        config = write_kubeconfig(tmp_path / "config", {"server": url}, {})
        with kn.connect(kubeconfig=config) as connection:
            yield connection


@pytest.fixture
def cluster(k8s):
    return k8s.cluster("demo")


def fail(*args, **options):
    raise KeyError("surprise")


def test_a_user_who_may_list_but_not_watch_sees_changes(server, cluster):
    cluster.wait(quiet=True)
    server.pods = []
    eventually(lambda: cluster.pods().empty, timeout=20)


def test_a_clusters_wait_follows_its_watch_and_does_not_poll(server, cluster, monkeypatch):
    def start_the_head(self, text):
        server.pods = [HEAD]

    server.pods = []
    monkeypatch.setattr(Progress, "show", start_the_head)
    monkeypatch.setattr(Deadline, "sleep", fail)
    cluster.wait(timeout=20)
    assert cluster.pods().ready.all()


def test_a_wait_does_not_trust_what_it_knew_before_an_outage(server, cluster):
    cluster.wait(quiet=True)
    server.answers["/pods"] = AWAY
    eventually(lambda: "pods" in cluster._monitor.state.missing, timeout=20)
    with pytest.raises(kn.WaitTimeout, match="restarting"):
        cluster.wait(timeout=0, quiet=True)
    del server.answers["/pods"]
    cluster.wait(timeout=20, quiet=True)


@pytest.mark.parametrize(
    ("part", "change"),
    [("spec", {"suspend": True}), ("metadata", {"deletionTimestamp": "2026-01-01T00:00:00Z"})],
)
def test_a_wait_does_not_return_ahead_of_a_change_just_made(server, cluster, part, change):
    cluster.wait(quiet=True)
    changed = copy.deepcopy(server.cluster)
    changed[part].update(change)
    server.answers["/demo"] = 200, changed
    with pytest.raises(kn.WaitTimeout, match="not confirmed"):
        cluster.wait(timeout=0, quiet=True)


@pytest.mark.parametrize(
    ("answer", "error", "words"),
    [
        (None, kn.WaitTimeout, "1 of its Pods"),
        (AWAY, kn.WaitTimeout, "restarting.*not been seen to go"),
        (REFUSED, kn.Forbidden, "was deleted.*wait=False"),
    ],
)
def test_delete_does_not_take_unlisted_pods_for_gone(
    server, cluster, monkeypatch, answer, error, words
):
    def after_the_cluster():
        eventually(lambda: cluster._monitor.state.phase == "deleted", timeout=20)
        return answer or (200, {"metadata": {}, "items": [HEAD]})

    server.answers["/pods"] = after_the_cluster
    monkeypatch.setattr(delete, "_DELETE_SECONDS", 0)
    monkeypatch.setattr(delete, "billing_reminder", lambda ref: None)  # it lists Pods too
    with pytest.raises(error, match=words):
        cluster.delete()


@pytest.mark.parametrize("by_widget", [True, False])
def test_what_still_bills_is_read_once_and_told_to_who_asked(
    server, cluster, monkeypatch, capsys, by_widget
):
    reminders = ["A pool still bills."]
    monkeypatch.setattr(delete, "billing_reminder", lambda ref: reminders.pop())
    server.pods = []
    returned = (ClusterControls(cluster) if by_widget else cluster).delete()
    told = (returned or "", capsys.readouterr().err.strip())
    assert told == (("A pool still bills.", "") if by_widget else ("", "A pool still bills."))


def test_reading_the_capacity_keeps_to_its_callers_deadline(server, k8s, monkeypatch):
    server.pods = []
    allowed, read = [], capacity._read
    monkeypatch.setattr(capacity, "_read", lambda *a: allowed.append(time_left(999)) or read(*a))
    with Deadline(100).enforced():
        capacity.read_capacity(k8s._client, k8s.namespace)
    assert [seconds <= 100 for seconds in allowed] == [True, True]


def test_an_idle_monitor_ends_its_threads_and_starts_afresh(server, cluster, monkeypatch):
    def threads():
        return {each for each in threading.enumerate() if "kuberay-nb" in each.name} - before

    before = set(threading.enumerate())
    monkeypatch.setattr(monitor, "_IDLE_SECONDS", 0.2)
    unsubscribe = cluster._monitor.subscribe(lambda state: None)
    eventually(lambda: cluster._monitor.state.pods, timeout=20)
    assert threads()
    unsubscribe()
    eventually(lambda: not threads(), timeout=20)
    monkeypatch.setattr(monitor, "_IDLE_SECONDS", 60)
    server.pods = []
    assert cluster.pods().empty


def test_a_subscriber_learns_that_the_connection_closed(k8s, cluster):
    states = []
    cluster._monitor.subscribe(states.append)
    cluster.pods()
    k8s.close()
    eventually(lambda: states and "closed" in states[-1].missing.get("pods", ""), timeout=20)
    with pytest.raises(kn.Error, match="closed"):
        cluster.pods()


def test_a_surprise_in_a_watch_is_reported_and_outlived(cluster, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(store, "trim_pod", fail)
        with pytest.raises(kn.Error, match="KeyError"):
            cluster.pods()
    eventually(lambda: cluster._monitor.state.pods, timeout=20)


def test_a_surprise_in_the_poller_is_reported_and_outlived(server, cluster, monkeypatch):
    server.answers["/proxy/nodes"] = 200, {"data": {"summary": []}}
    server.answers["/api/jobs"] = 200, []
    with monkeypatch.context() as patch:
        patch.setattr(metrics, "nodes_by_pod", fail)
        cluster._monitor.subscribe(lambda state: None)
        eventually(
            lambda: "KeyError" in cluster._monitor.state.missing.get("spill", ""), timeout=20
        )
    eventually(lambda: not cluster._monitor.state.missing, timeout=20)


def test_a_surprise_in_the_doctor_does_not_end_a_wait(server, cluster, monkeypatch):
    server.pods = []
    monkeypatch.setattr(monitor, "snapshot_of", fail)
    with pytest.raises(kn.WaitTimeout, match="0 of 1"):
        cluster.wait(timeout=0, quiet=True)


@pytest.mark.parametrize("answer", [(503, b"starting"), (200, b"<html>")])
def test_an_odd_answer_is_not_taken_for_a_ray_without_a_token(server, cluster, answer):
    server.answers["/authentication_mode"] = answer
    with pytest.raises(kn.Unreachable, match="authentication_mode"):
        cluster.submit("true")


def test_a_broken_token_is_not_quoted(server, cluster, tmp_path):
    token = "hunter2\nmore"
    server.answers["/authentication_mode"] = 200, {"authentication_mode": "token"}
    server.answers["/pods/head"] = 200, HEAD
    server.answers["/secrets/s"] = 200, {"data": {"k": base64.b64encode(token.encode()).decode()}}
    with pytest.raises(kn.Unauthorized, match="line break") as rays:
        cluster.submit("true")
    with fake_api(server) as url, pytest.raises(kn.Unauthorized, match="line break") as ours:
        kn.connect(kubeconfig=write_kubeconfig(tmp_path / "c", {"server": url}, {"token": token}))
    for raised in rays, ours:
        assert "hunter2" not in "".join(traceback.format_exception(raised.value))


def test_a_job_fails_as_such_without_its_log_and_goes_with_its_cluster(server, cluster):
    server.answers["/api/jobs/"] = 200, {"submission_id": "j"}
    server.answers["/api/jobs/j"] = 200, {"status": "FAILED", "message": "The node died"}
    job = cluster.submit("true")
    with pytest.raises(kn.JobFailed, match=r"(?s)node died.*cannot be read"):
        job.wait(quiet=True)
    server.pods = []
    cluster.delete()
    with pytest.raises(kn.NotFound, match="was deleted"):
        job.wait(quiet=True)


def test_wrong_arguments_are_named_and_change_nothing(server, cluster):
    for timeout in "10", True, -1, math.nan:
        with pytest.raises(kn.InvalidSpec, match="timeout"):
            cluster.wait(timeout=timeout)
    for key, value in [
        ("excludes", "*.log"),
        ("py_modules", "gs://b/m.zip"),
        ("env_vars", ["A=1"]),
        ("working_dir", 3),
        ("working_dir", ""),
        ("conda", "environment.yml"),
        ("uv", "absent.txt"),
    ]:
        with pytest.raises(kn.InvalidSpec, match=key):
            cluster.submit("true", runtime_env={key: value})
    with pytest.raises(kn.InvalidSpec, match="runtime_env"):
        cluster.submit("true", runtime_env="env.yaml")
    with pytest.raises(kn.InvalidSpec, match="command"):
        cluster.submit(Path("train.py"))
    with pytest.raises(kn.InvalidSpec, match="wait"):
        cluster.delete(wait="no")
    assert server.cluster


def test_what_kubectl_prints_of_a_running_cluster_attaches(server, k8s, cluster):
    server.cluster["metadata"]["annotations"] = {"kuberay-nb/spec-hash": "before-defaults"}
    assert k8s.launch(kn.ClusterSpec.from_manifest(server.cluster)) is cluster
    with pytest.raises(kn.Conflict, match="different design"):
        k8s.launch(SPEC.replace(auth=None))
