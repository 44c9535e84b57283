"""Each public `timeout=` against a server that hangs, and a job that goes with its head."""

import copy
import json
import threading

import pytest
import urllib3

import kuberay_nb as kn
from kuberay_nb._core import timing
from kuberay_nb._kube import errors
from kuberay_nb._kube.port_forward import Tunnel
from tests.api.test_outages import AWAY, HEAD, SPEC, Server, cluster, k8s  # noqa: F401
from tests.support.fake_api import status
from tests.support.waiting import eventually

# ruff: noqa: F811 - fixtures are imported

TIMEOUT = 0.3
METADATA = {"name": "w", "namespace": "default", "uid": "w"}
SERVICE = kn.ServiceSpec("w", "app:app", cluster=SPEC).to_manifest()
JOB = kn.JobSpec("w", "true", cluster=SPEC).to_manifest()


class Hanging(Server):
    """Also a job, a service and a submission. It never answers a path with `hangs_at` in it."""

    def __init__(self):
        super().__init__()
        self.hangs_at, self.released, self.posted = None, threading.Event(), []
        active = {"activeServiceStatus": {"rayClusterName": "demo"}}
        self.answers |= {
            "/rayjobs/w": (200, {**JOB, "metadata": METADATA}),
            "/rayservices/w": (200, {**SERVICE, "metadata": METADATA, "status": active}),
            "/api/jobs/j": (200, {"status": "RUNNING"}),
        }

    def __call__(self, request):
        if self.hangs_at and self.hangs_at in request.path:
            self.released.wait()
        if request.path.endswith("/api/jobs/") and request.command == "POST":
            self.posted.append(json.loads(request.body).get("submission_id"))
        if self.posted and request.path.endswith(f"/api/jobs/{self.posted[-1]}"):
            return 200, {"status": "PENDING"}
        return super().__call__(request)


@pytest.fixture
def server():
    server = Hanging()
    yield server
    server.released.set()


@pytest.fixture
def hang(server, monkeypatch):
    """Makes the server hang, and returns the seconds given to each later request but a watch's."""
    given, urlopen = [], urllib3.PoolManager.urlopen

    def spy(pools, method, url, **options):
        if "watch" not in threading.current_thread().name:
            given.append(options["timeout"].total or options["timeout"].read_timeout)
        return urlopen(pools, method, url, **options)

    def start(words="/"):
        monkeypatch.setattr(timing, "_LEAST_ROUND_SECONDS", TIMEOUT)
        monkeypatch.setattr(urllib3.PoolManager, "urlopen", spy)
        server.hangs_at = words
        return given

    return start


def assert_in_time(given):
    assert given
    assert max(given) <= TIMEOUT


@pytest.mark.parametrize("words", ["/", "/events"])
@pytest.mark.parametrize("kind", ["cluster", "job", "service"])
def test_a_wait_ends_in_time(k8s, server, hang, kind, words):
    handle = getattr(k8s, kind)("demo" if kind == "cluster" else "w")
    if kind == "cluster":
        server.pods = []
        handle.pods()
    given = hang(words)
    with pytest.raises(kn.WaitTimeout):
        handle.wait(timeout=TIMEOUT, quiet=True)
    assert_in_time(given)


def test_a_wait_outwaits_neither_the_first_lists_nor_another_threads_diagnosis(
    server, cluster, hang
):
    server.pods = []
    hang("/pods")
    with pytest.raises(kn.WaitTimeout, match="did not list"):
        cluster.wait(timeout=TIMEOUT, quiet=True)
    server.released.set()
    cluster.pods()
    with cluster._monitor.diagnosis._lock, pytest.raises(kn.WaitTimeout, match="0 of 1"):
        cluster.wait(timeout=TIMEOUT, quiet=True)


@pytest.mark.parametrize("words", ["/", "/api/jobs/j", "/logs"])
def test_a_submissions_wait_ends_in_time(cluster, hang, words):
    job = cluster.submission("j")
    given = hang(words)
    with pytest.raises(kn.WaitTimeout, match="Job j"):
        job.wait(timeout=TIMEOUT, quiet=True, logs=True)
    assert_in_time(given)


@pytest.mark.parametrize("words", ["/", "/pods", "/portforward", "/proxy/"])
def test_requests_to_a_service_end_in_time(k8s, hang, words):
    service = k8s.service("w")
    given = hang(words)
    with pytest.raises(kn.Unreachable, match="did not answer"):
        service.request(timeout=TIMEOUT)
    if words in ("/", "/pods"):
        with pytest.raises(kn.Unreachable, match="did not answer"):
            service.request_many(timeout=TIMEOUT, quiet=True)
    else:
        assert "did not answer" in service.request_many(timeout=TIMEOUT, quiet=True).error[0]
    assert_in_time(given)


def test_pings_do_not_keep_a_silent_tunnel_waiting():
    class Pinging:
        def gettimeout(self):
            return 0.01

        def recv_data(self, control_frame):
            return 0x9, b""

    tunnel = Tunnel.__new__(Tunnel)
    tunnel._socket, tunnel._pending = Pinging(), b""
    with pytest.raises(TimeoutError):
        tunnel.recv(1)


@pytest.mark.parametrize("answer", [AWAY, (500, b"The agent hung up")])
def test_a_job_whose_answer_is_lost_is_found(server, cluster, answer, monkeypatch):
    monkeypatch.setattr(errors, "_FIND_OUT_SECONDS", 0)
    server.answers["/api/jobs/"] = answer
    assert [cluster.submit("true").id] == server.posted


@pytest.mark.parametrize("fate", ["restarted", "gone", "replaced", "suspended", "deleted"])
def test_a_job_fails_with_its_head(server, cluster, fate):
    job = cluster.submission("j")
    server.answers["/api/jobs/j"] = (404, b"No such job") if fate == "restarted" else AWAY
    if fate == "suspended":
        server.cluster = copy.deepcopy(server.cluster)
        server.cluster["spec"]["suspend"] = True
    elif fate == "deleted":
        server.cluster, server.pods = None, []
    elif fate != "restarted":
        new = {**HEAD, "metadata": {**HEAD["metadata"], "uid": "new"}, "status": {}}
        server.pods = [new] if fate == "replaced" else []
    with pytest.raises(kn.JobFailed, match="Job j was lost") as raised:
        job.wait(timeout=20, quiet=True)
    assert isinstance(raised.value, kn.NotFound)


@pytest.mark.parametrize(("crashed", "error"), [("ray", kn.JobFailed), ("sidecar", kn.WaitTimeout)])
def test_a_job_fails_with_rays_container_but_not_with_a_sidecar(server, cluster, crashed, error):
    job = cluster.submission("j")
    states = {"ray": {"running": {}}, "sidecar": {"running": {}}}
    states[crashed] = {"waiting": {"reason": "CrashLoopBackOff"}}
    statuses = [{"name": name, "state": state} for name, state in states.items()]
    head = {
        **HEAD,
        "spec": {"containers": [{"name": name} for name in states]},
        "status": {"phase": "Running", "containerStatuses": statuses[::-1]},
    }
    server.pods, server.answers["/pods/head"] = [head], (200, head)
    eventually(lambda: not cluster._monitor.current(timeout=5).pods[0].ready)
    with pytest.raises(error):
        job.wait(timeout=0, quiet=True)


def test_a_job_that_succeeded_or_may_outlive_its_head_is_not_called_failed(server, k8s):
    server.cluster["spec"]["gcsFaultToleranceOptions"] = {"redisAddress": "redis"}
    cluster = k8s.cluster("demo")
    server.answers["/api/jobs/done"] = 200, {"status": "SUCCEEDED"}
    done, running = cluster.submission("done"), cluster.submission("j")
    done.wait(quiet=True)
    server.pods = []
    with pytest.raises(kn.WaitTimeout):
        running.wait(timeout=0.5, quiet=True)
    cluster.delete()
    done.wait(quiet=True)


@pytest.mark.parametrize("gone", ["job", "cluster"])
def test_a_rayjob_fails_when_it_or_the_cluster_that_it_borrows_goes(server, k8s, gone):
    spec = {"entrypoint": "true", "clusterSelector": {"ray.io/cluster": "demo"}}
    running = {"jobDeploymentStatus": "Running", "jobStatus": "RUNNING", "rayClusterName": "demo"}
    resource = {**JOB, "metadata": METADATA, "spec": spec, "status": running}
    server.answers["/rayjobs/w"] = 200, resource
    job = k8s.job("w")
    server.answers["/rayjobs/w" if gone == "job" else "/demo"] = status(404, "not found")
    with pytest.raises(kn.JobFailed, match="was deleted"):
        job.wait(timeout=5, quiet=True)
