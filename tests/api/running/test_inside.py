"""Looking inside a slice's hosts, through the real API server."""

import json
import os
import signal
import threading

import psutil
import pytest
import yaml

import kuberay_nb as kn
from tests.api.running.conftest import PLANTED
from tests.api.test_ray_links import reply_of, visit
from tests.cli import test_demo
from tests.ray.test_inside import has_gone, tree
from tests.support.waiting import eventually

pytestmark = pytest.mark.slow

user = test_demo.user

PRINTER = """
import os, ray

@ray.remote(num_cpus=0, resources={"TPU": 1})
def speak():
    print("first words")
    print("last words", os.environ["HF_TOKEN"], os.environ["JOB_PASSWORD"])

ray.get(speak.remote())
"""
ECHO = """
import http.server, os

class Echo(http.server.SimpleHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response(200)
        self.end_headers()
        self.wfile.write(body + str(self.headers).encode())

server = http.server.HTTPServer(("127.0.0.1", 0), Echo)
print(os.getpid(), server.server_port, flush=True)
server.serve_forever()
"""


@pytest.fixture
def hosts(cluster):
    return cluster.hosts("tpu")


def test_exec_runs_in_each_pod_and_hides_its_secrets(hosts):
    results = hosts.exec("echo $TPU_WORKER_ID $HF_TOKEN $RAY_AUTH_TOKEN; exit $TPU_WORKER_ID")
    assert [(each.returncode, each.stdout) for each in results] == [
        (0, "0 <hidden> <hidden>\n"),
        (1, "1 <hidden> <hidden>\n"),
    ]
    assert hosts[1].exec(["printenv", "HF_TOKEN"], raw=True)[0].stdout == f"{PLANTED}\n"
    with pytest.raises(kn.Error, match=r"Hosts 0-1: .*no-such-program"):
        hosts.exec(["no-such-program"])


def test_a_timeout_and_an_interrupt_end_the_command(hosts, tmp_path):
    with pytest.raises(kn.WaitTimeout, match=r"(?s)Host 1: .*after 3 s.*other 1 host"):
        hosts.exec("sleep $((TPU_WORKER_ID * 600))", timeout=3)

    def interrupt():
        eventually(lambda: len(list(tmp_path.iterdir())) == 2)
        os.kill(os.getpid(), signal.SIGINT)

    # A shell starts a background job, as pytest may be, with this signal ignored.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        threading.Thread(target=interrupt).start()
        with pytest.raises(KeyboardInterrupt):
            hosts.exec(f"touch {tmp_path}/$$; exec sleep 600")
    finally:
        signal.signal(signal.SIGINT, before)
    eventually(lambda: all(has_gone(path.name) for path in tmp_path.iterdir()))


def test_files_go_up_and_come_back_with_each_host_apart(hosts, tmp_path, capsys):
    (data := tmp_path / "data").mkdir()
    (data / "a").write_text("a")
    (data / "weights").write_bytes(os.urandom(2**23))
    (data / ".env").write_text("A=b")
    with pytest.warns(UserWarning, match=r"leaves out credentials: '\.env'"):
        hosts.upload(data, "inside/")
    (data / ".env").unlink()
    assert "2 of 2 hosts done" in capsys.readouterr().err
    hosts.exec("echo $TPU_WORKER_ID > inside/data/a")
    copies = hosts.download("inside/data", tmp_path / "back")
    assert copies == [tmp_path / "back" / f"host-{n}" / "data" for n in (0, 1)]
    assert [tree(copy) for copy in copies] == [{**tree(data), "a": b"%d\n" % n} for n in (0, 1)]
    with pytest.raises(kn.Conflict, match="overwrite=True"):  # refused while it is being sent
        hosts.upload(data, "inside/")
    hosts[1].upload(data, "inside/", overwrite=True)
    assert [each.stdout for each in hosts.exec("cat inside/data/a; rm -r inside")] == ["0\n", "a"]
    with pytest.raises(kn.NotFound, match="no file or folder"):
        hosts.download("inside", tmp_path / "none")
    assert not (tmp_path / "none").exists()


@pytest.fixture(scope="module")
def printed(cluster, tmp_path_factory):
    folder = tmp_path_factory.mktemp("printer")
    (folder / "speak.py").write_text(PRINTER)
    env = {"env_vars": {"JOB_PASSWORD": "only-the-job-has-it"}}
    cluster.submit("python speak.py", working_dir=folder, runtime_env=env).wait(timeout=200)


def test_logs_have_what_workers_printed(hosts, printed):
    log = hosts.logs(tail=1)
    assert "stdout\nlast words <hidden> <hidden>\n" in log
    assert "first words" not in log
    assert f"first words\nlast words {PLANTED}" in hosts.logs(raw=True)


def test_a_port_is_forwarded_with_posts_and_kept_apart(hosts):
    hosts[1].exec(["sh", "-c", 'python -c "$0" > echo.txt &', ECHO])
    pid, port = map(int, eventually(lambda: hosts[1].exec("cat echo.txt")[0].stdout).split())
    try:
        with hosts[1].forward(port) as link:
            assert hosts[1].forward(port) is link
            assert visit(link, "/echo.txt") == (200, f"{pid} {port}\n")
            with reply_of(link) as reply:
                assert reply.getheader("Content-Security-Policy") == "sandbox"
            with reply_of(link, method="POST", body=b"tag=loss", Cookie="jupyter=login") as reply:
                echoed = reply.read().decode()
            assert echoed.startswith("tag=loss")
            assert "jupyter" not in echoed
            assert "Bearer" not in echoed
            for foreign in ({"Origin": "http://a.example"}, {"Sec_Fetch_Site": "same-site"}):
                assert visit(link, method="POST", Sec_Fetch_Dest="document", **foreign)[0] == 403
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("kuberay_nb._ray.dashboard_relay._LISTEN_SECONDS", 0)
            with pytest.raises(kn.Unreachable, match="must be listening"):
                hosts[0].forward(port)
    finally:
        psutil.Process(pid).kill()


@pytest.mark.parametrize(
    "call",
    [
        lambda hosts: hosts.exec(""),
        lambda hosts: hosts.exec(print),
        lambda hosts: hosts.exec("true", timeout="soon"),
        lambda hosts: hosts.upload(__file__, "gs://bucket/x"),
        lambda hosts: hosts.download("x", __file__),
        lambda hosts: hosts.forward(6006),
        lambda hosts: hosts[0].forward(70000),
        lambda hosts: hosts["first"],
    ],
)
def test_bad_arguments_are_refused(hosts, call):
    with pytest.raises(kn.InvalidSpec):
        call(hosts)


class TestWithTheDocumentedRoles:
    @pytest.fixture
    def namespace(self, cluster, kubectl):
        yield cluster.namespace
        mine = ("serviceaccount/user", "rolebinding/user", "rolebinding/exec")
        roles = ("role/kuberay-nb", "role/kuberay-nb-exec")
        kubectl("delete", "-n", cluster.namespace, "--ignore-not-found", *mine, *roles)

    def test_the_missing_right_is_named_and_its_role_grants_it(
        self, cluster, kubectl, namespace, user, printed, tmp_path
    ):
        with kn.connect(context="mine", kubeconfig=user) as k8s:
            hosts = k8s.cluster(cluster.name).hosts("tpu")
            with pytest.raises(kn.Forbidden, match=r"Hosts 0-1: .*pods/exec.*kuberay-nb-exec"):
                hosts.exec("true")
            assert "stdout\nlast words <hidden> <hidden>\n" in hosts.logs(tail=1)  # through Ray
            roles = yaml.safe_load_all((test_demo.DOCS / "rbac-optional.yaml").read_text())
            [role] = [role for role in roles if role["metadata"]["name"] == "kuberay-nb-exec"]
            (tmp_path / "role.json").write_text(json.dumps(role))
            kubectl("apply", "-n", namespace, "-f", tmp_path / "role.json")
            binding = ("exec", "--role=kuberay-nb-exec", f"--serviceaccount={namespace}:user")
            kubectl("create", "rolebinding", "-n", namespace, *binding)
            assert hosts[0].exec("echo in")[0].stdout == "in\n"
