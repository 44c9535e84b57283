"""One head and one TPU worker, in a sandbox of their own, since the last test kills it."""

import io
import json
import shlex
import zipfile
from pathlib import Path

import psutil
import pytest

from kuberay_nb._core import labels
from kuberay_nb._sandbox import lifecycle
from tests.sandbox.kubelet import pods
from tests.support.waiting import eventually

pytestmark = pytest.mark.slow

HOLD_AND_SPILL = """
import os, time, ray

@ray.remote(num_cpus=0, resources={"TPU": 2})
def hold(release):
    kept = [ray.put(bytes(20 * 2**20)) for _ in range(8)]
    while not os.path.exists(release):
        sum(range(10**6))
        time.sleep(0.02)
    time.sleep(600)

ray.get(hold.remote(os.environ["RELEASE"]))
"""


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    folder = tmp_path_factory.mktemp("a home with spaces and a long name " * 2)
    yield folder
    lifecycle.down(home=folder)


@pytest.fixture(scope="module")
def cluster(home, kubectl_for):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("USERS_OWN_VARIABLE", "private")
        kubeconfig = lifecycle.up(home=home)
    cluster = pods.Namespace(kubectl_for(kubeconfig), kubeconfig, "default")
    tpu_env = {"TPU_NAME": "tpu-0", "TPU_WORKER_ID": "0", "TPU_DEVICE_PLUGIN_ADDR": "node:2112"}
    worker = pods.worker_pod(
        "worker",
        """--num-cpus=24 --resources='{"TPU":4}'""",
        env=[{"name": name, "value": value} for name, value in tpu_env.items()],
        container={**pods.AT_TMP_RAY, **pods.FOUR_CHIPS},
        nodeSelector=pods.on_tpu("tpu-v5-lite-podslice", "2x2"),
        volumes=[pods.disk("standard-rwo")],
        securityContext={"fsGroup": 100},
    )
    cluster.apply(pods.SECRET, pods.SERVICE, pods.ray_pod("head", "--head --num-cpus=0"), worker)
    cluster.until("head", "1/1")
    cluster.until("worker", "1/1")
    return cluster


def summary(cluster):
    nodes = json.loads(cluster.http("/nodes?view=summary")[1])["data"]["summary"]
    return {node["raylet"]["instanceId"]: node for node in nodes}


def duty_cycles(cluster):
    return [chip["dutyCycle"] for chip in summary(cluster)["worker"].get("tpus", [])]


def family(home):
    supervisor = psutil.Process(lifecycle.status(home=home).pid)
    return [supervisor, *supervisor.children(recursive=True)]


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_each_pod_is_a_ray_node_and_says_how_it_differs(cluster):
    eventually(lambda: summary(cluster).keys() == {"head", "worker"})
    resources = summary(cluster)["worker"]["raylet"]["resourcesTotal"]
    assert (resources["CPU"], resources["TPU"], resources["TPU-v5litepod-4-head"]) == (1, 4, 1)
    assert cluster.get("pod", "worker")["metadata"]["annotations"].items() >= {
        (labels.NOTE, "Ray is scaled down to at most 1 CPU and a 100 MiB object store."),
        (labels.SIMULATED, "true"),
    }
    assert labels.SIMULATED not in cluster.get("pod", "head")["metadata"]["annotations"]


def test_logs_come_from_ray_and_hold_no_token(cluster):
    eventually(lambda: "Ray runtime started." in cluster.kubectl("logs", "head"))
    assert pods.TOKEN not in cluster.kubectl("logs", "head")
    assert cluster.kubectl("logs", "worker", "-c", "wait-gcs-ready", "--tail=1", "-f") == (
        "GCS is ready.\n"
    )


@pytest.mark.parametrize(
    ("pod", "port", "path"), [("head", 8265, "/api/jobs/"), ("worker", 8080, "/metrics")]
)
def test_ray_wants_its_token(cluster, pod, port, path):
    statuses = [
        cluster.http(path, pod=pod, port=port, token=token)[0]
        for token in (None, "wrong", pods.TOKEN)
    ]
    assert statuses == [401, 403, 200]


def test_a_closed_port_answers_on_the_error_channel(cluster):
    tunnel = cluster.forward("worker", 8265)
    assert "connection refused" in eventually(lambda: tunnel.error(8265))


def test_an_uploaded_folder_runs_on_its_own_node_in_a_clean_environment(cluster):
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as folder:
        folder.writestr(
            "job.py",
            "import os, ray; ray.init(); print('on', ray.get_runtime_context().get_node_id());"
            "print('sees', os.getenv('USERS_OWN_VARIABLE'), os.getenv('TPU_TOPOLOGY'))",
        )
    package = "_ray_pkg_0123456789abcdef.zip"
    assert cluster.http(f"/api/packages/gcs/{package}", archive.getvalue(), method="PUT")[0] == 200
    job = cluster.submit(
        "python job.py", runtime_env={"working_dir": f"gcs://{package}"}, entrypoint_num_cpus=1
    )
    assert cluster.finished(job)["status"] == "SUCCEEDED", cluster.job_log(job)
    assert "sees None 2x2" in cluster.job_log(job)
    assert f"on {summary(cluster)['worker']['raylet']['nodeId']}" in cluster.job_log(job)


def test_a_runtime_env_that_would_download_is_refused(cluster):
    job = cluster.finished(cluster.submit("true", runtime_env={"pip": ["emoji"]}))
    assert job["status"] == "FAILED"
    assert "refuses `pip`" in job["message"]


def test_readings_follow_working_chips_and_spill_lands_in_the_volume(cluster, tmp_path):
    eventually(lambda: duty_cycles(cluster) == [0, 0, 0, 0])
    release = tmp_path / "release"
    job = cluster.submit(
        f"python -c {shlex.quote(HOLD_AND_SPILL)}",
        runtime_env={"env_vars": {"RELEASE": str(release)}},
    )
    eventually(lambda: sorted(map(bool, duty_cycles(cluster))) == [False, False, True, True])
    (volume,) = cluster.get("pv")["items"]
    folder = Path(volume["spec"]["csi"]["volumeHandle"])
    eventually(lambda: list(folder.glob("session_2*/ray_spilled_objects*/*")))
    release.touch()  # it goes to sleep, and keeps its chips
    eventually(lambda: duty_cycles(cluster) == [0, 0, 0, 0])
    cluster.http(f"/api/jobs/{job}/stop", method="POST")


def test_readiness_follows_the_pods_probe_and_liveness_kills(cluster):
    often = {"periodSeconds": 1, "failureThreshold": 1}
    wget = {"exec": {"command": ["bash", "-c", "wget -q -O- http://localhost:8000/"]}}
    readiness = {"readinessProbe": {**wget, **often}}
    liveness = {"livenessProbe": {"tcpSocket": {"port": 9000}, **often}}
    cluster.apply(
        pods.worker_pod("probed", """--resources='{"probed":1}'""", container=readiness),
        pods.worker_pod("dead", container=liveness, restartPolicy="Never"),
    )
    assert cluster.event("probed", "Unhealthy").startswith("Readiness probe failed")
    job = cluster.submit("python -m http.server 8000", entrypoint_resources={"probed": 1})
    cluster.until("probed", "1/1")
    cluster.http(f"/api/jobs/{job}/stop", method="POST")
    cluster.until("probed", "0/1", "Running")
    assert "failed liveness probe" in cluster.event("dead", "Killing")
    cluster.until("dead", "Error")
    cluster.kubectl("delete", "pod", "probed", "dead")


def test_every_listener_is_on_loopback(cluster, home):
    job = cluster.submit("python -u -m http.server 8000")  # asks for every interface
    eventually(lambda: "Serving HTTP" in cluster.job_log(job))
    assert cluster.http("/", port=8000)[0] == 200
    pids = {process.pid for process in family(home)}
    listeners = [
        connection.laddr.ip
        for connection in psutil.net_connections()
        if connection.pid in pids and connection.status == psutil.CONN_LISTEN
    ]
    assert len(listeners) > 15
    assert set(listeners) <= {"127.0.0.1", "::ffff:127.0.0.1", "::1"}


def test_killing_the_supervisor_leaves_no_ray_and_no_links(cluster, home):
    job = cluster.submit("setsid sleep 600 & echo detached $!; sleep 600")
    eventually(lambda: "\ndetached " in cluster.job_log(job))
    nodes = [summary(cluster)[name] for name in ("head", "worker")]
    links = [Path(node["raylet"]["tempDir"]).parent for node in nodes]
    assert all(link.exists() for link in links)
    processes = family(home)
    assert sum(process.name() == "raylet" for process in processes if is_alive(process)) == 2
    processes[0].kill()
    eventually(lambda: not [process for process in processes if is_alive(process)])
    assert not any(link.exists() for link in links)
