"""Starting and stopping, in homes of their own. Each start costs seconds, so there are few."""

import contextlib
import json
import socket
import ssl
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection, HTTPSConnection

import psutil
import pytest
from kubernetes import client, config

from kuberay_nb._cli.main import main
from kuberay_nb._core.errors import Conflict, Error
from kuberay_nb._sandbox import lifecycle, programs
from kuberay_nb._sandbox.control_plane import IdleTracker
from tests.sandbox.kubelet import pods
from tests.sandbox.manifests import cluster, dry_run, template, workers
from tests.support.waiting import eventually


def command(*words):
    return main(["sandbox", *words])


def family(home):
    supervisor = psutil.Process(lifecycle.status(home=home).pid)
    return [supervisor, *supervisor.children(recursive=True)]


def living(processes):
    alive = []
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                alive.append(process)
    return alive


def listeners(processes):
    found = set()
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            found |= {c.laddr for c in process.net_connections() if c.status == psutil.CONN_LISTEN}
    return found


def start_ray(kubectl, home):
    kubectl("create", "-f-", input=json.dumps(cluster(head={"template": template(selector={})})))
    eventually(lambda: "ready" in kubectl("get", "rayclusters"), timeout=300)
    assert "raylet" in [process.name() for process in living(family(home))]


@pytest.fixture
def home(tmp_path, monkeypatch):
    home = tmp_path / "home"
    monkeypatch.setenv("KUBERAY_NB_HOME", str(home))
    yield home
    lifecycle.down(home=home)


@pytest.fixture(scope="class")
def started(tmp_path_factory):
    """Started by two processes at once, behind a proxy that does not answer."""
    programs.locate()
    home = tmp_path_factory.mktemp("start") / ("my long sandbox, é " * 7).strip()
    script = (
        "import sys; from kuberay_nb._sandbox.lifecycle import up, status;"
        "up(home=sys.argv[1]); print(status(home=sys.argv[1]).pid)"
    )
    with socket.socket() as closed, pytest.MonkeyPatch.context() as patch:
        closed.bind(("127.0.0.1", 0))
        for name in ("http_proxy", "HTTPS_PROXY"):
            patch.setenv(name, f"http://127.0.0.1:{closed.getsockname()[1]}")
        try:
            with ThreadPoolExecutor() as pool:
                starters = [[sys.executable, "-c", script, home]] * 2
                pids = [int(pid) for pid in pool.map(subprocess.check_output, starters)]
            patch.undo()
            yield home, pids
        finally:
            lifecycle.down(home=home)


@pytest.mark.slow
class TestOneHome:
    @pytest.fixture
    def home(self, started):
        return started[0]

    @pytest.fixture
    def own_kubectl(self, home, kubectl_for):
        return kubectl_for(lifecycle.up(home=home))

    def test_two_starters_share_one(self, started):
        assert started[1][0] == started[1][1]

    def test_its_files_are_private(self, home):
        assert [path for path in (home, *home.iterdir()) if path.stat().st_mode & 0o077] == []

    def test_other_crds_are_not_silently_ignored(self, home, tmp_path):
        with pytest.raises(Conflict, match="sandbox down"):
            lifecycle.up(home=home, crds=tmp_path)

    def test_the_built_in_crds_are_strict(self, own_kubectl):
        for manifest, words in [
            (cluster(rayVerson="2"), 'unknown field "spec.rayVerson"'),
            (cluster(workers(numOfHost=4)), "numOfHost"),
            (cluster(workers(template=template(resource={}))), "containers[0].resource"),
            (cluster(workers(template=template(limits={"memory": "2GB"}))), "should match"),
            (cluster(workers(rayStartParams={"num-cpus": 1})), "must be of type string"),
        ]:
            reply = dry_run(own_kubectl, manifest)
            assert words in reply
            assert '"uid"' not in reply
        assert "authOptions" in own_kubectl("get", "--raw", "/openapi/v3/apis/ray.io/v1")

    def test_callers_without_credentials_are_refused(self, home, own_kubectl):
        authority = (home / "control-plane" / "ca.crt").read_text()

        def answer(address):
            client = HTTPSConnection(*address, context=ssl.create_default_context(cadata=authority))
            try:
                client.connect()
            except ssl.SSLError:
                client = HTTPConnection(*address)
            with contextlib.closing(client):
                try:
                    client.request("GET", "/metrics")
                    return str(client.getresponse().status)
                except (ssl.SSLError, ConnectionError):
                    return "wants a certificate"

        # The API server, the device plugin (whose paths are secret), the kubelet and the webhooks.
        answers = sorted(map(answer, listeners(family(home))))
        assert answers == ["401", "404", "wants a certificate", "wants a certificate"]

    def test_with_ray_it_is_on_loopback_and_kill_leaves_nothing(self, home, own_kubectl):
        start_ray(own_kubectl, home)
        processes = family(home)
        assert {address.ip.removeprefix("::ffff:") for address in listeners(processes)} == {
            "127.0.0.1"
        }
        processes[0].kill()
        eventually(lambda: not living(processes))
        assert lifecycle.status(home=home) is None

    def test_the_next_start_works_and_down_leaves_nothing(self, home, own_kubectl):
        start_ray(own_kubectl, home)
        processes = family(home)
        lifecycle.down(home=home)
        assert living(processes) == []
        assert [path.name for path in home.iterdir() if path.suffix != ".lock"] == ["logs"]


@pytest.mark.slow
def test_it_stops_by_itself_when_unused_but_lets_a_job_finish(home, tmp_path, kubectl_for):
    kubeconfig, result = lifecycle.up(idle_seconds=4), tmp_path / "result"
    api = client.CoreV1Api(config.new_client_from_config(str(kubeconfig)))
    # An open watch keeps it up until the job is in, however slowly Ray starts.
    with contextlib.closing(api.list_namespace(watch=True, _preload_content=False)):
        namespace = pods.Namespace(kubectl_for(kubeconfig), kubeconfig, "default")
        namespace.apply(pods.SECRET, pods.ray_pod("head", "--head"))
        namespace.until("head", "1/1")
        namespace.submit(f"sleep 7; touch {result}")
    eventually(lambda: "unused" in (home / "logs" / "supervisor.log").read_text(), timeout=300)
    assert result.exists()
    eventually(lambda: not (home / "kubeconfig").exists())
    assert lifecycle.status() is None


def test_an_open_request_counts_as_use():
    usage = IdleTracker()
    usage.read([b'{"auditID": "a", "stage": "RequestReceived"}', b"noise"])
    assert usage.idle_seconds == 0
    usage.read([b'{"auditID": "a", "stage": "ResponseComplete"}'])
    eventually(lambda: usage.idle_seconds > 0)


@pytest.mark.slow
def test_a_failed_start_says_why(home, tmp_path):
    with pytest.raises(Error, match=r"defines rayclusters\.ray\.io"):
        lifecycle.up(crds=tmp_path)


def test_a_folder_with_someones_files_is_left_alone(home):
    (home / "logs").mkdir(parents=True)
    with pytest.raises(Error, match="already holds logs"):
        lifecycle.up()
    lifecycle.down()
    assert [path.name for path in home.iterdir()] == ["logs"]


def test_an_old_ray_is_named(home, monkeypatch):
    monkeypatch.setattr(lifecycle.metadata, "version", lambda _: "2.9.3")
    with pytest.raises(Error, match=r"needs Ray 2\.61 or later, and this Python has 2\.9\.3"):
        lifecycle.up()


def test_windows_is_told_what_still_works(home, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(Error, match="real cluster work without"):
        patch.setattr(sys, "platform", "win32")
        lifecycle.up()


def test_commands_when_it_is_not_running(home, capsys):
    assert command("kubeconfig") == 1
    assert capsys.readouterr().out == f"{home / 'kubeconfig'}\n"
    assert (command("status"), command("down")) == (1, 0)
    assert not home.exists()


def test_commands_when_it_is_running(sandbox, capsys):
    assert command("kubeconfig") == 0
    assert capsys.readouterr().out == f"{sandbox}\n"
    assert command("up") == 0
    assert "running at https://127.0.0.1:" in capsys.readouterr().out
