"""Watches of a real API server, through a proxy that injects faults."""

import re
import sys
import threading
import time

import pytest

import kuberay_nb as kn
from kuberay_nb._kube import watch
from kuberay_nb._monitor import monitor
from kuberay_nb._sandbox.credentials import STAND_INS, USER
from tests.monitor.faults.checks import assert_equals_a_fresh_list
from tests.monitor.faults.proxy import DROP, HANG, refuse, reply
from tests.support.fake_api import status
from tests.support.waiting import eventually

pytestmark = pytest.mark.slow

WATCHED = {"cluster", "pods", "events"}


def attach(k8s, proxy):
    cluster = k8s.cluster("demo")
    assert len(cluster.pods()) == 2
    eventually(lambda: len(proxy.carrying("watch=true")) == 3)
    proxy.requests.clear()
    return cluster


def until_down(cluster):
    eventually(lambda: cluster._monitor.state.missing.keys() >= WATCHED)
    return cluster._monitor.state.missing["pods"]


def lists(proxy):
    return [proxy.lists(kind) for kind in ("rayclusters", "pods", "events")]


@pytest.fixture
def short_watches(monkeypatch):
    monkeypatch.setattr(watch, "WATCH_SECONDS", 1)


def test_a_dropped_connection_is_resumed(k8s, proxy, scene):
    cluster = attach(k8s, proxy)
    proxy.drop()
    scene.replace_a_pod()
    assert_equals_a_fresh_list(cluster, scene.client)
    assert lists(proxy) == [0, 0, 0]


@pytest.mark.parametrize(
    ("fault", "words"),
    [(DROP, r"Cannot reach .*: the connection was cut\. Check your VPN"), (refuse(429), "429")],
    ids=["cut", "429"],
)
def test_an_outage_shows_and_what_it_hid_arrives_without_a_list(k8s, proxy, scene, fault, words):
    cluster = attach(k8s, proxy)
    proxy.rule = lambda request: fault
    proxy.drop()
    scene.replace_a_pod()
    eventually(lambda: re.search(words, until_down(cluster)))
    with pytest.raises(kn.Unreachable):
        cluster.pods()
    proxy.heal()
    assert_equals_a_fresh_list(cluster, scene.client)
    assert lists(proxy) == [0, 0, 0]


def test_a_silent_connection_is_noticed(k8s, proxy, scene, short_watches, monkeypatch):
    monkeypatch.setattr(watch, "GRACE_SECONDS", 1)
    cluster = attach(k8s, proxy)
    # Retries meet silence too, so no other reason can replace this one before it is read.
    proxy.rule = lambda request: HANG
    proxy.silence()
    scene.replace_a_pod()
    eventually(lambda: "pods" in cluster._monitor.state.missing)
    reason = cluster._monitor.state.missing["pods"]
    assert re.search(r"(went silent|did not answer in time)\. Check your VPN", reason)
    if "silent" in reason:  # it is dated from when the silence began
        assert cluster._monitor.state.sources["pods"].time < time.time() - 1
    proxy.heal()
    assert_equals_a_fresh_list(cluster, scene.client)
    assert lists(proxy) == [0, 0, 0]


def test_silence_is_an_outage_before_the_pods_watch_is_due(k8s, proxy, scene, monkeypatch):
    monkeypatch.setattr(monitor, "_PULSE_SECONDS", 1)
    monkeypatch.setattr(watch, "GRACE_SECONDS", 1)
    cluster = attach(k8s, proxy)
    proxy.rule = lambda request: HANG
    proxy.silence()
    eventually(lambda: cluster._monitor.state.outage)
    assert "pods" not in cluster._monitor.state.missing
    proxy.heal()
    eventually(lambda: not cluster._monitor.state.outage)


def test_an_expired_version_costs_one_list(k8s, proxy, scene):
    cluster = attach(k8s, proxy)
    gone = reply(200, {"type": "ERROR", "object": status(410, "too old resource version")[1]})
    proxy.rule = lambda sent: gone if "/pods?" in sent.path and not proxy.lists("pods") else None
    proxy.drop()
    scene.replace_a_pod()
    assert_equals_a_fresh_list(cluster, scene.client)
    assert lists(proxy) == [0, 1, 0]


def test_an_api_server_restart_is_outlived(k8s, proxy, scene, server):
    cluster = attach(k8s, proxy)
    proxy.rule = lambda request: DROP
    server.kill()
    until_down(cluster)
    server.start()
    scene.replace_a_pod()
    proxy.heal()
    assert_equals_a_fresh_list(cluster, scene.client)


class TestWithACredentialPlugin:
    @pytest.fixture
    def user(self, server, tmp_path):
        (tmp_path / "token").write_text(server.credentials.tokens[USER])
        code = 'import sys; print(\'{"status": {"token": "%s"}}\' % open(sys.argv[1]).read())'
        return {"exec": {"command": sys.executable, "args": ["-Sc", code, str(tmp_path / "token")]}}

    def test_a_token_that_expires_during_a_watch_leaves_no_gap(
        self, k8s, proxy, scene, server, tmp_path, short_watches, monkeypatch
    ):
        cluster, errors = attach(k8s, proxy), []
        monkeypatch.setattr(cluster._monitor.store.pods, "set_error", errors.append)
        old, new = (server.credentials.tokens[each] for each in (USER, STAND_INS))
        (tmp_path / "token").write_text(new)
        proxy.rule = lambda request: refuse(401) if request.token == old else None
        scene.replace_a_pod()
        eventually(lambda: any(r.token == new and "/pods?" in r.path for r in proxy.requests))
        scene.replace_a_pod()
        assert_equals_a_fresh_list(cluster, scene.client)
        assert (errors, lists(proxy)) == ([], [0, 0, 0])


def test_watches_that_end_on_time_go_on_without_a_list(k8s, proxy, scene, short_watches):
    cluster = attach(k8s, proxy)
    eventually(lambda: proxy.count("/pods?") >= 2)
    scene.replace_a_pod()
    assert_equals_a_fresh_list(cluster, scene.client)
    assert all(request.is_watch for request in proxy.requests)


def test_a_cluster_made_again_during_an_outage_is_not_taken_for_the_old(k8s, proxy, scene):
    old, old_pods = attach(k8s, proxy), set(scene.pods)
    proxy.rule = lambda request: DROP
    proxy.drop()
    scene.delete_cluster()
    scene.make_cluster()
    new_pod = scene.add_pod()
    proxy.heal()
    new = k8s.cluster("demo")
    assert list(new.pods()["pod"]) == [new_pod]
    eventually(lambda: old._monitor.state.phase == "deleted")
    scene.add_pod()
    for cluster in old, new:
        assert_equals_a_fresh_list(cluster, scene.client)
    assert set(old.pods()["pod"]) == old_pods


@pytest.mark.parametrize(
    "fault",
    [None, HANG, refuse(429).replace(b"After: 0", b"After: 5")],
    ids=["watching", "unanswered", "told to wait"],
)
def test_closing_leaves_no_thread_or_socket(k8s, proxy, fault):
    before = set(threading.enumerate())
    cluster = k8s.cluster("demo")
    proxy.rule = lambda request: fault
    cluster._monitor.subscribe(lambda state: None)
    eventually(lambda: proxy.count("/pods?") and proxy.count("/events"))
    started = set(threading.enumerate()) - before
    k8s.close()
    assert started
    # Well short of the time after which the requests would end by themselves.
    eventually(lambda: set(threading.enumerate()) <= before and not proxy.links, timeout=10)
