"""Faults on the way to a real Ray, and in it."""

import contextlib
import shlex
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

import kuberay_nb as kn
from kuberay_nb._kube.kubeconfig import Kubeconfig
from kuberay_nb._monitor import poller
from kuberay_nb._sandbox import lifecycle
from kuberay_nb._sandbox.home import Home
from tests.monitor.faults.checks import assert_equals_a_fresh_list
from tests.monitor.faults.proxy import HANG, Proxy
from tests.support.waiting import eventually

pytestmark = pytest.mark.slow

SPILL = """
import ray

@ray.remote(num_cpus=0, resources={"TPU": 1})
def spill():
    kept = [ray.put(bytes(30 * 2**20)) for _ in range(5)]

ray.get(spill.remote())
"""


@pytest.fixture
def proxy(sandbox):
    with Proxy(lifecycle.status().server, Home.find().control_plane) as proxy:
        yield proxy


@pytest.fixture
def k8s(cluster, proxy, sandbox, tmp_path, monkeypatch):
    monkeypatch.setattr(poller, "MIN_INTERVAL_SECONDS", 0.2)
    user = Kubeconfig([sandbox]).context(None).user
    with kn.connect(kubeconfig=proxy.write_kubeconfig(tmp_path / "config", user)) as connection:
        yield connection


@pytest.fixture
def proxied(k8s, cluster):
    """The shared cluster, through the proxy."""
    handle = k8s.cluster(cluster.name)
    handle.pods()
    return handle


def readings_after(feed, moment):
    """Waits until every Pod has a reading later than that."""

    def fresh():
        state = feed.state
        recent = {name for name, reading in state.spill.items() if reading.time > moment}
        return state.phase == "ready" and recent == {pod.name for pod in state.pods} and state

    return eventually(fresh, timeout=240)


def raylet_of(pod):
    for process in psutil.Process(lifecycle.status().pid).children(recursive=True):
        with contextlib.suppress(psutil.Error):
            if process.name() == "raylet" and process.environ()["RAY_CLOUD_INSTANCE_ID"] == pod:
                return process
    raise AssertionError(f"{pod} has no raylet")


def test_tunnels_from_several_threads_do_not_disturb_a_watch(proxied, proxy, cluster):
    feed = proxied._monitor
    eventually(lambda: len(proxy.carrying("watch=true")) == 3)

    def ask(_):
        feed.ray.close_idle()
        return feed.ray.json("GET", "/api/version")["ray_version"]

    with ThreadPoolExecutor(8) as pool:
        assert len(set(pool.map(ask, range(24)))) == 1
    assert proxy.count("portforward") > 1
    assert not any("timeoutSeconds=1&" in f"{each.path}&" for each in proxy.requests), "resumed"
    assert proxy.lists("pods") == 1
    assert_equals_a_fresh_list(proxied, cluster._client)


def test_a_cut_tunnel_reopens_and_a_hung_pod_stalls_no_other(proxied, proxy, cluster):
    feed = proxied._monitor
    head, hung, other = feed.state.pods
    feed.ray.json("GET", "/api/version")
    proxy.drop("portforward")
    proxy.rule = lambda request: HANG if f"{hung.name}/portforward" in request.path else None
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(feed.ray.scrape, hung)
        eventually(lambda: proxy.carrying(f"{hung.name}/portforward"))
        assert b"ray_" in feed.ray.scrape(other)
        feed.subscribe(lambda state: None)
        assert head.name in readings_after(feed, time.time()).spill
        assert_equals_a_fresh_list(proxied, cluster._client)
        feed.close()
        assert isinstance(waiting.exception(), kn.Unreachable)


def test_polling_pauses_with_no_view_and_closing_leaves_nothing(k8s, proxy, cluster):
    before = set(threading.enumerate())
    feed = k8s.cluster(cluster.name)._monitor
    feed.current()
    assert not proxy.count("portforward")
    unsubscribe = feed.subscribe(lambda state: None)
    readings_after(feed, 0)
    unsubscribe()

    def is_paused():
        readings = feed.state.spill
        time.sleep(poller.MIN_INTERVAL_SECONDS * 5)
        return feed.state.spill is readings

    eventually(is_paused, timeout=20)
    feed.subscribe(lambda state: None)
    readings_after(feed, time.time())
    assert proxy.carrying("portforward")
    k8s.close()
    eventually(lambda: set(threading.enumerate()) <= before and not proxy.links, timeout=10)


def test_a_restarted_container_gives_one_fresh_row_and_no_negative_rate(proxied, cluster):
    feed = proxied._monitor
    feed.subscribe(lambda state: None)
    cluster.submit(f"python -c {shlex.quote(SPILL)}").wait(quiet=True)

    def spilling_hosts():
        state = readings_after(feed, 0)
        return [pod for pod in state.pods[1:] if state.spill[pod.name].spilled_total_bytes]

    pod = eventually(spilling_hosts)[0]
    old_node = feed.state.spill[pod.name].node_id
    raylet_of(pod.name).kill()
    eventually(lambda: any(p.uid == pod.uid and p.restarts > pod.restarts for p in feed.state.pods))
    eventually(lambda: readings_after(feed, time.time()).spill[pod.name].node_id != old_node)
    state = readings_after(feed, time.time())
    assert not state.spill[pod.name].spilled_total_bytes
    assert list(proxied.spill()["pod"]) == [each.name for each in state.pods]
    assert not proxied.tpu().duplicated(["pod", "chip"]).any()
    rates = [sample.spill_bytes_per_second for sample in state.history[pod.name]]
    assert min(rate for rate in rates if rate is not None) >= 0
    assert_equals_a_fresh_list(proxied, cluster._client)


def test_tunnels_reopen_when_the_head_is_replaced(proxied, proxy, cluster, kubectl):
    feed = proxied._monitor
    feed.subscribe(lambda state: None)
    old = readings_after(feed, 0)
    # A lost node closes nothing. The workers go too, or they would wait a minute for their head.
    proxy.silence("portforward")
    kubectl("delete", "pods", *(pod.name for pod in old.pods), "--grace-period=0", "--force")
    eventually(lambda: not {pod.uid for pod in old.pods} & {pod.uid for pod in feed.state.pods})
    new = readings_after(feed, time.time())
    assert not {r.node_id for r in old.spill.values()} & {r.node_id for r in new.spill.values()}
    assert_equals_a_fresh_list(proxied, cluster._client)
    cluster.wait(quiet=True)
    with kn.connect(sandbox=True) as later:
        assert "head-replaced" in [finding.code for finding in later.cluster("running").diagnose()]
