import itertools
import threading
import time
from types import SimpleNamespace

import pytest

import kuberay_nb as kn
from kuberay_nb._core.records import Pod
from kuberay_nb._monitor import poller, scrape_pool
from kuberay_nb._monitor.sources import device_plugin
from kuberay_nb._monitor.sources.interface import Series, TelemetrySource
from kuberay_nb._ray import metrics
from tests.monitor.scripted import HEAD, REFUSED, host, plugin_page, scripted
from tests.support.waiting import eventually

LIVE = b'ray_object_store_memory{Location="SPILLED"} 7\n'
RAY_TPUS = [{"index": chip, "tensorcoreUtilization": 5} for chip in range(4)]


class Steady(TelemetrySource):
    refresh_seconds = 60

    def __init__(self, *, late=0):
        self.late, self.queries = late, []

    def read(self, query):
        self.queries.append(query)
        for pod, chip in itertools.product(query.pods, range(4)):
            yield Series(pod, "tensorcore_pct", [(query.end - self.late, 9)], chip=chip)


def spill_on(cluster, *names):
    for name in names:
        cluster.nodes[name]["raylet"]["storeStats"]["spilledBytesTotal"] = "9"


@pytest.mark.parametrize(("scraped_total", "volume"), [(0, None), (9, 0)])
def test_metrics_that_trail_a_spill_do_not_make_the_volume_empty(cluster, scraped_total, volume):
    spill_on(cluster, HEAD)
    total = b'ray_spill_manager_objects_bytes{State="Spilled"} %d\n' % scraped_total
    cluster.answers["/proxy/metrics"] = 200, LIVE.replace(b"7", b"0") + total
    eventually(lambda: cluster.poll() and cluster.poller._scrapes.outcomes())
    state = cluster.poll()
    assert state.spill[HEAD].volume_used_bytes == volume
    assert state.history[HEAD][-1].volume_used_bytes == volume


def test_the_plugin_and_added_sources_are_left_alone_while_ray_reports(cluster):
    for node in cluster.nodes.values():
        node["tpus"] = RAY_TPUS
    cluster.poller.add_source(source := Steady())
    state = cluster.poll()
    assert [chip.source for chip in state.chips[host(0)]] == ["ray"] * 4
    assert state.sources["tpu"] == state.sources["spill"]
    assert not state.missing
    assert (cluster.times_asked("kube-system"), len(source.queries)) == (0, 1)


def test_the_plugin_serves_the_hosts_that_ray_has_nothing_for(cluster):
    cluster.nodes[host(0)]["tpus"] = RAY_TPUS
    cluster.poller.add_source(source := Steady())
    state = cluster.poll()
    assert [(c.chip, c.tensorcore_pct, c.duty_cycle_pct) for c in state.chips[host(1)]] == [
        (0, 40, 80),
        (1, 41, 81),
        (2, 42, 84),
        (3, 43, 85),
    ]
    assert state.chips[host(1)][0].source == "device plugin"
    assert state.sources["tpu"].name == "Ray's node summary and device plugin"
    assert not state.missing
    cluster.poll()
    assert (cluster.times_asked("2112/proxy"), len(source.queries)) == (1, 1)


def test_the_plugins_pod_is_looked_up_once(tmp_path, monkeypatch):
    monkeypatch.setattr(device_plugin, "_PLUGIN_SECONDS", 0)
    with scripted(tmp_path, hosts=1) as cluster:
        eventually(lambda: cluster.poll() and cluster.times_asked("2112/proxy") >= 3)
        assert cluster.asked.count("/api/v1/namespaces/kube-system/pods") == 1


def test_a_frozen_agents_last_report_is_not_shown_as_current(cluster, monkeypatch):
    for node in cluster.nodes.values():
        node["tpus"] = RAY_TPUS
    cluster.poll()
    monkeypatch.setattr(metrics, "FROZEN_SECONDS", 0)
    cluster.nodes[host(0)]["now"] += 5
    state = cluster.poll()
    assert [state.chips[host(n)][0].source for n in (0, 1)] == ["ray", "device plugin"]


@pytest.mark.parametrize(
    ("part", "answer", "fix"),
    [
        ("kube-system", REFUSED, "list on pods, and get and create on pods/portforward"),
        ("2112", REFUSED, "kn.CloudMonitoring as a source; or, unless this is Autopilot"),
        ("2112", (200, b"go_goroutines 31\n"), "has no readings for Pod"),
        ("2112", (500, b""), "answered 500"),
        ("kube-system", (200, {"items": []}), "runs no TPU device plugin"),
    ],
)
def test_no_tpu_readings_come_with_the_reason_and_the_fix(cluster, part, answer, fix):
    cluster.answers[part] = answer
    state = cluster.poll()
    assert not state.chips and "tpu" not in state.sources
    assert "2 of 2 hosts" in state.missing["tpu"] and fix in state.missing["tpu"]
    asked = cluster.times_asked("kube-system")
    assert cluster.poll().spill and cluster.times_asked("kube-system") == asked


def test_a_node_that_has_just_joined_is_not_complained_of(cluster):
    cluster.answers["kube-system"] = REFUSED
    for node in cluster.nodes.values():
        node["now"] = 3.0
    assert not cluster.poll().missing


def test_an_added_source_serves_without_the_plugin_and_without_the_head(cluster):
    cluster.answers["kube-system"] = REFUSED
    cluster.poller.add_source(Steady(late=120))
    cluster.poll()
    state = cluster.poll()
    assert state.chips[host(1)][3].tensorcore_pct == 9 and not state.missing
    assert state.sources["tpu"].name == "Steady"
    assert state.sources["tpu"].time <= time.time() - 120

    cluster.answers["/proxy/nodes"] = 503, b"away"
    after = cluster.poll()
    assert (set(after.missing), after.chips) == ({"spill"}, state.chips)
    assert after.sources["spill"] == state.sources["spill"]


@pytest.mark.parametrize(
    ("changes", "is_locked"),
    [
        ({}, True),
        ({"ray_version": "2.60.0"}, False),
        ({"auth": None}, False),
        ({"head": kn.Head(env={"RAY_AUTH_SKIP_METRICS": "1"})}, False),
    ],
)
def test_a_prometheus_that_ray_locks_out_is_told_how_to_get_in(
    cluster, monkeypatch, recwarn, changes, is_locked
):
    manifest = kn.ClusterSpec("demo", ray_version="2.61.0").replace(**changes).to_manifest()
    monkeypatch.setattr(cluster.poller._ray, "cluster", SimpleNamespace(resource=manifest))
    monkeypatch.setattr(kn.Prometheus, "read", lambda self, query: [])
    cluster.poller.add_source(kn.Prometheus("http://prometheus.monitoring.svc:9090"))
    assert any("RAY_AUTH_SKIP_METRICS" in str(each.message) for each in recwarn) == is_locked


def test_old_readings_of_an_added_source_are_missing(cluster):
    cluster.answers["kube-system"] = REFUSED
    cluster.poller.add_source(Steady(late=900))
    cluster.poll()
    state = cluster.poll()
    assert not state.chips and "Steady has no recent ones" in state.missing["tpu"]


def test_a_fault_in_an_added_source_is_named_but_not_quoted(cluster):
    cluster.answers["kube-system"] = REFUSED
    cluster.poller.add_source(source := Steady())
    source.read = lambda query: {}["hunter2"]
    cluster.poll()
    reason = cluster.poll().missing["tpu"]
    assert "Reading Steady failed with KeyError" in reason and "hunter2" not in reason


def test_what_is_no_source_or_no_series_is_refused(cluster):
    with pytest.raises(kn.InvalidSpec, match="not str"):
        cluster.poller.add_source("http://localhost:9090")
    with pytest.raises(kn.InvalidSpec, match="Did you mean 'tensorcore_pct'"):
        Series("p", "tensorcore", [])
    with pytest.raises(kn.InvalidSpec, match="Give chip="):
        Series("p", "tensorcore_pct", [])


def test_a_large_cluster_is_scraped_a_few_hosts_at_a_time(tmp_path, monkeypatch):
    monkeypatch.setattr(poller, "_SCRAPE_WAIT_SECONDS", 60)
    monkeypatch.setattr(scrape_pool, "MOST_AT_ONCE", 2)
    with scripted(tmp_path, hosts=3) as cluster:
        state = cluster.poll()
        assert len(state.chips) == 2 and "a few hosts at a time" in state.missing["tpu"]
        state = cluster.poll()
        assert len(state.chips) == 3 and not state.missing


def test_a_hung_scrape_holds_up_neither_the_round_nor_the_other_pods(cluster, monkeypatch):
    monkeypatch.setattr(poller, "_SCRAPE_WAIT_SECONDS", 0.05)
    monkeypatch.setattr("kuberay_nb._ray.client._SCRAPE_SECONDS", 300)
    released = threading.Event()
    spill_on(cluster, host(0), host(1))
    cluster.answers[f"{host(0)}:8080"] = lambda request: released.wait() and (200, LIVE)
    cluster.answers[f"{host(1)}:8080"] = 200, LIVE
    try:
        eventually(lambda: cluster.poll() and cluster.times_asked(f"{host(1)}:8080") >= 3)
        spill = cluster.store.state.spill
        assert [spill[host(n)].spilled_live_bytes for n in (0, 1)] == [None, 7]
        assert spill[host(0)].spilled_total_bytes == 9
        assert cluster.times_asked(f"{host(0)}:8080") == 1
    finally:
        released.set()
    eventually(lambda: cluster.poll().spill[host(0)].spilled_live_bytes == 7)


def test_a_failed_scrape_is_reported(cluster):
    spill_on(cluster, HEAD)
    cluster.answers[":8080"] = 502, b"no exporter"
    assert "missing for 1 of 3 Pods. Ray answered 502" in cluster.poll().missing["spill"]


def test_rest_is_over_twenty_times_the_cpu_of_a_round_and_its_scrapes(cluster, monkeypatch):
    readings = threading.local()

    def thread_time():
        readings.count = getattr(readings, "count", 0) + 1
        return readings.count * 100.0

    monkeypatch.setattr(time, "thread_time", thread_time)
    cluster.poll()  # the round and two reads of the plugin, 100 s each
    assert 300 / cluster.rest < 0.05


def test_a_gauge_of_the_node_counts_only_for_a_pod_with_all_its_chips():
    page = plugin_page("w", namespace="other") + b"".join(
        b'memory_total_node{accelerator_id="7-%d"} 2.03465670656e+11\n' % n for n in range(4)
    )

    def read(chips):
        pod = Pod(name="w", uid="w", group="g", is_head=False, status="", ready=True, chips=chips)
        return device_plugin.chip_readings(page, pod, namespace="ml", time=0)

    assert [(c.hbm_total_bytes, c.tensorcore_pct) for c in read(4)] == [(203465670656, None)] * 4
    assert read(1) == ()
