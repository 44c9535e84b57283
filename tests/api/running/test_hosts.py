"""Cells on a slice of real Ray. tests/ray/test_cells.py has what needs no Ray."""

import contextlib
import subprocess
import sys
from importlib.util import find_spec

import psutil
import pytest

import kuberay_nb as kn
from kuberay_nb._kube.kubeconfig import Kubeconfig
from kuberay_nb._sandbox import lifecycle
from kuberay_nb._sandbox.home import Home
from tests.api.running.conftest import PLANTED
from tests.monitor.faults.proxy import Proxy
from tests.ray.test_cells import SETUP, once_reached
from tests.support.waiting import eventually

pytestmark = pytest.mark.slow

KERNEL = """
import sys, kuberay_nb as kn
kn.connect(sandbox=True).cluster("running").hosts("tpu").run(sys.argv[1])
"""
JAX = """
import jax, numpy as np
jax.distributed.initialize()
add = jax.pmap(lambda x: jax.lax.psum(x, "i"), "i")
ones = np.ones(jax.local_device_count())
float(add(ones)[0])
"""


@pytest.fixture(scope="module")
def held(cluster):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("JPY_SESSION_NAME", "work/train.ipynb")
        with cluster.hosts("tpu") as hosts:
            yield hosts


@pytest.fixture
def hosts(held):
    held.run(SETUP)
    return held


def holding(cluster):
    return cluster.submissions().query("status == 'RUNNING'")


def test_cells_have_the_chips_and_leak_no_token(cluster, hosts, capsys):
    assert hosts.run("print(os.environ['HF_TOKEN']); rank") == [0, 1]
    assert PLANTED not in capsys.readouterr().out
    [job] = holding(cluster)["id"]
    ray = cluster._monitor.ray
    known = ray.request("GET", f"/api/jobs/{job}") + ray.request("GET", f"/api/jobs/{job}/logs")
    assert hosts._hold._token not in known


def test_another_notebook_is_told_who_has_the_slice(cluster, hosts, monkeypatch):
    monkeypatch.setenv("JPY_SESSION_NAME", "work/other.ipynb")
    with pytest.raises(kn.Conflict, match=r"busy.*train\.ipynb"):
        cluster.hosts("tpu").run("1")
    eventually(lambda: len(cluster.submissions().query("status in ['RUNNING', 'PENDING']")) == 1)


def test_a_tunnel_cut_in_mid_cell_loses_nothing(hosts, sandbox, tmp_path, capsys):
    with Proxy(lifecycle.status().server, Home.find().control_plane) as proxy:
        config = proxy.write_kubeconfig(tmp_path / "c", Kubeconfig([sandbox]).context(None).user)

        def cut():
            proxy.drop("portforward")
            (tmp_path / "go").touch()

        with kn.connect(kubeconfig=config) as k8s:
            proxied = k8s.cluster("running").hosts("tpu")[0]
            once_reached(tmp_path / "at", cut, hosts=[0])
            source = f"runs += 1; print(1); reach('{tmp_path}/at'); wait_for('{tmp_path}/go')"
            assert proxied.run(f"{source}; print(2); runs") == [1]
    assert capsys.readouterr().out == "1\n2\n"


def test_a_kernel_killed_in_mid_cell_leaves_its_output_and_variables(hosts, tmp_path, capsys):
    source = f"runs += 1; reach('{tmp_path}/at'); wait_for('{tmp_path}/go'); print('after')"
    with subprocess.Popen([sys.executable, "-c", KERNEL, source]) as kernel:
        try:
            eventually((tmp_path / "at1").exists, timeout=120)
            assert "wait_for" in str(hosts.stacks())
        finally:
            kernel.kill()
    (tmp_path / "go").touch()
    assert hosts.run("runs") == [1, 1]
    assert "after" in capsys.readouterr().out


@pytest.mark.skipif(not find_spec("jax"), reason="needs JAX")
def test_an_error_frees_a_host_that_waits_in_a_collective(hosts):
    assert hosts.run(JAX) == [8, 8]
    with pytest.raises(kn.CellFailed, match=r"(?s)host 1.*ZeroDivision.*host 0"):
        hosts.run("1 / (1 - rank)\nfloat(add(ones)[0])")
    hosts.restart()
    assert hosts.run("'jax' in dir()") == [False, False]


def test_the_head_is_let_go_when_idle_and_the_next_cell_says_so(cluster):
    before = len(holding(cluster))
    with cluster.hosts("head", idle_timeout=1, runtime_env={"env_vars": {"A": "b"}}) as head:
        assert head.run("import os; os.environ['A']") == ["b"]
        eventually(lambda: len(holding(cluster)) == before, timeout=60)
        with pytest.raises(kn.CellFailed, match=r"idle_timeout.*variables are gone"):
            head.run("1")


def kill(pod):
    """End a Pod's Ray processes with no warning, as the loss of its node does."""
    own = []
    for process in psutil.Process(lifecycle.status().pid).children(recursive=True):
        with contextlib.suppress(psutil.Error):
            if process.environ().get("RAY_CLOUD_INSTANCE_ID") == pod:
                own.append(process)
    for process in own:
        with contextlib.suppress(psutil.Error):
            process.kill()


def test_a_host_killed_in_mid_cell_is_named_and_then_the_head(cluster, hosts, tmp_path):
    head, _, victim = (pod.name for pod in cluster._monitor.current().pods)
    before = {pod.uid + str(pod.restarts) for pod in cluster._monitor.current().pods}

    def is_new(pod):
        return pod.ready and pod.uid + str(pod.restarts) not in before

    once_reached(tmp_path / "a", lambda: kill(victim))
    with pytest.raises(kn.CellFailed, match=rf"host 1 \(Pod {victim}\):\nIt was lost"):
        hosts.run(f"reach('{tmp_path}/a'); time.sleep(600)")
    eventually(lambda: any(map(is_new, cluster._monitor.current().pods)), timeout=240)
    cluster.wait(timeout=300)
    hosts.restart()
    hosts.run(SETUP)

    before = {pod.uid + str(pod.restarts) for pod in cluster._monitor.current().pods}
    once_reached(tmp_path / "b", lambda: kill(head))
    try:
        with pytest.raises(kn.CellFailed, match=r"head.*variables are gone"):
            hosts.run(f"reach('{tmp_path}/b'); time.sleep(600)")
    finally:
        cluster.suspend()
        cluster.wait(timeout=300)
        cluster.resume()
        cluster.wait(timeout=300)
