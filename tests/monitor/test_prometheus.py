"""A real Prometheus, which has scraped the last half hour of a made-up run."""

import gzip
import json
import socket
import subprocess
import time
import traceback
from pathlib import Path
from urllib.parse import urlsplit

import pytest
import urllib3

import kuberay_nb as kn
from tests import programs
from tests.monitor.scripted import HEAD, REFUSED, host, scripted
from tests.support.fake_api import fake_api, status
from tests.support.waiting import eventually

AWKWARD = 'a"b\\c} or {\n☃🙂'
EVICTED = "demo-tpu-worker-zzzzz"
# Seconds ago. Nothing was scraped for ten minutes, and Ray restarted 150 s ago.
SCRAPED = [ago for ago in range(1800, 0, -30) if not 600 < ago < 1200]


def made_up_run(now):
    def spilled(ago):
        return 1000 * ((150 if ago <= 150 else 1800) - ago)

    series = [
        ("ray_spill_manager_objects_bytes", 'State="Spilled",', host(0), spilled),
        ("ray_object_store_used_memory", "", host(0), lambda ago: 99 if ago == 300 else 1),
        ("ray_object_store_used_memory", "", EVICTED, lambda ago: 5),
        ("ray_object_store_used_memory", "", "demo-2-head-aaaaa", lambda ago: 5),
    ]
    for chip in range(4):
        for name, value in (
            ("tensorcore_utilization", 10 * chip),
            ("memory_used", 0),
            ("memory_total", 0),
        ):
            series.append((f"ray_tpu_{name}", f'TpuIndex="{chip}",', host(0), lambda _, v=value: v))
    return "".join(
        f'{name}{{{labels}pod="{pod}"}} {value(ago)} {(now - ago) * 1000}\n'
        for ago in SCRAPED
        for name, labels, pod, value in series
    ).encode()


def real_scrape(version, now):
    text = gzip.decompress(
        (Path(__file__).parents[1] / f"ray/scrapes/scrape-{version}.txt.gz").read_bytes()
    )
    lines = [line for line in text.splitlines() if line.startswith(b"ray_")]
    return b"".join(b"%s %d\n" % (line, (now - 100) * 1000) for line in lines)


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    program = programs.require("prometheus")
    folder, now = tmp_path_factory.mktemp("prometheus"), int(time.time())
    pages = {
        "/run": (made_up_run(now), {}),
        "/run-scraped-twice": (made_up_run(now), {}),
        "/new": (real_scrape("2.61.0", now), {"pod": HEAD}),
        "/old": (real_scrape("2.9.3", now), {"pod": host(1)}),
    }
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    with fake_api(lambda request: (200, pages[request.path][0])) as exporter:
        jobs = [
            {
                "job_name": path,
                "metrics_path": path,
                "static_configs": [
                    {
                        "targets": [urlsplit(exporter).netloc],
                        "labels": {"namespace": "ml", "site": AWKWARD, **labels},
                    }
                ],
            }
            for path, (_, labels) in pages.items()
        ]
        config = {"global": {"scrape_interval": "1s"}, "scrape_configs": jobs}
        (folder / "prometheus.yml").write_text(json.dumps(config, ensure_ascii=False), "utf-8")
        flags = [f"--web.listen-address={address}", "--log.level=error"]
        with subprocess.Popen([program, *flags], cwd=folder, env={}) as server:
            try:
                eventually(lambda: targets_up(address) == len(pages), timeout=60)
                yield f"http://{address}"
            finally:
                server.kill()


def targets_up(address):
    try:
        reply = get(f"http://{address}/api/v1/query?query=up==1")
    except urllib3.exceptions.HTTPError:
        return 0
    return len(json.loads(reply.data)["data"]["result"]) if reply.status == 200 else 0


def get(url):
    with urllib3.PoolManager(retries=False) as pool:
        return pool.request("GET", url)


def history(cluster, source):
    cluster.poller.add_source(source)
    return cluster.store.state.history


def test_history_has_rates_peaks_gaps_and_pods_that_left(cluster, url):
    found = history(cluster, kn.Prometheus(url, labels={"site": AWKWARD}))
    assert set(found) == {HEAD, host(0), host(1), EVICTED}
    samples = found[host(0)]
    assert max(each.store_used_bytes for each in samples) == 99
    assert [each.after_gap for each in samples].count(True) == 1
    rates = [each.spill_bytes_per_second for each in samples]
    assert rates.count(None) == 3  # the start, the gap and the restart
    assert all(500 < rate < 2000 for rate in rates if rate is not None)
    last = samples[-1]
    assert (last.chip_tensorcore_pct, last.hbm_used_bytes) == ((0, 10, 20, 30), None)
    assert list(cluster.poll().history[host(0)])[:-1] == list(samples)


def test_real_scrapes_of_new_and_old_ray(cluster, url):
    found = history(cluster, kn.Prometheus(url))
    new, old = found[HEAD][-1], found[host(1)][-1]
    assert (new.spilled_total_bytes, new.restored_total_bytes) == (964_701_604, 293_604_752)
    assert (old.spilled_total_bytes, old.restored_total_bytes) == (796_927_374, None)
    assert (old.volume_used_bytes, old.volume_used_is_lower_bound) == (796_927_374, True)


def test_an_earlier_cluster_of_the_same_name_is_left_out(tmp_path, url):
    before = time.time()
    with scripted(tmp_path, age=500) as cluster:
        assert history(cluster, kn.Prometheus(url))[host(0)][0].time > before - 501


def test_labels_that_match_nothing_are_warned_of(cluster, url):
    with pytest.warns(UserWarning, match=r"no readings of Pods named demo-\* in namespace ml"):
        assert not history(cluster, kn.Prometheus(url, labels={"site": "other"}))


def serve_inside(cluster, url, route):
    cluster.answers[route] = lambda request: (200, get(url + request.path.split("/proxy")[1]).data)
    ports = [{"port": 80, "targetPort": "web"}]
    cluster.answers["/services/prom"] = 200, {"spec": {"ports": ports, "selector": {"a": "b"}}}
    spec = {"containers": [{"ports": [{"name": "web", "containerPort": 9090}]}]}
    pods = [
        {
            "metadata": {"name": name},
            "spec": spec,
            "status": {"conditions": [{"type": "Ready", "status": ready}]},
        }
        for name, ready in (("prom-1", "False"), ("prom-0", "True"))
    ]
    cluster.answers["/watching/pods"] = 200, {"items": pods}


@pytest.mark.parametrize(
    "address",
    ["prom.watching.svc", "prom.watching.svc.cluster.local:80", "prom-0.watching.pod:9090"],
)
def test_one_inside_the_cluster_is_reached_through_the_api_server(cluster, url, address):
    serve_inside(cluster, url, "/watching/pods/prom-0:9090/proxy")
    assert history(cluster, kn.Prometheus(f"http://{address}"))[HEAD]


def test_the_service_proxy_serves_where_pods_are_forbidden(cluster, url):
    serve_inside(cluster, url, "/watching/services/prom:80/proxy")
    cluster.answers["/watching/pods"] = REFUSED
    assert history(cluster, kn.Prometheus("http://prom.watching.svc"))[HEAD]


def test_a_wrong_service_or_port(cluster):
    serve_inside(cluster, "", "unused")
    with pytest.raises(kn.NotFound, match="ports are 80"):
        history(cluster, kn.Prometheus("http://prom.watching.svc:9090"))
    cluster.answers["/services/other"] = status(404, 'services "other" not found')
    with pytest.raises(kn.NotFound, match="Check its name"):
        history(cluster, kn.Prometheus("http://other.watching.svc"))


@pytest.mark.parametrize(
    ("code", "kind"),
    [(401, kn.Unauthorized), (422, kn.Error), (302, kn.Error), (None, kn.Unreachable)],
)
@pytest.mark.parametrize(
    ("login", "token", "header"),
    [("me:hunter%32@", None, "Basic bWU6aHVudGVyMg=="), ("", "hunter2\n", "Bearer hunter2")],
)
def test_credentials_are_sent_and_never_shown(cluster, code, kind, login, token, header):
    sent = []

    def echo(request):
        sent.append(request.headers["Authorization"])
        said = {"status": "error", "error": f"refused {sent[-1]}"}
        return (code, said) if code else (200, sent[-1].encode())

    with fake_api(echo) as url:
        source = kn.Prometheus(url.replace("//", f"//{login}"), token=token)
        with pytest.raises(kind) as caught:
            history(cluster, source)
    assert sent == [header]
    shown = repr(source) + "".join(traceback.format_exception(caught.value))
    assert "hunter" not in shown and "bWU6" not in shown


@pytest.mark.parametrize(
    ("address", "options"),
    [
        ("localhost:9090", {}),
        ("http://me:hunter2/x@localhost", {}),
        ("http://localhost?key=hunter2", {}),
        ("http://localhost", {"pod_label": 'pod"'}),
        ("http://localhost", {"ca_file": "absent.pem"}),
        ("http://prom.watching.svc", {"token": "hunter2"}),
    ],
)
def test_bad_arguments_are_refused_without_being_quoted(address, options):
    with pytest.raises(kn.InvalidSpec) as caught:
        kn.Prometheus(address, **options)
    assert "hunter2" not in str(caught.value)
