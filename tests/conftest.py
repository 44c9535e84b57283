"""One sandbox for the whole test session, and a fresh namespace for each test that wants one."""

import contextlib
import os
import subprocess
import uuid

import pytest

import kuberay_nb as kn
from kuberay_nb._kube import paths
from kuberay_nb._kube.auth import find_target
from kuberay_nb._kube.client import Client
from kuberay_nb._sandbox import lifecycle, programs
from tests.support.no_metadata import metadata_attempts, no_metadata
from tests.support.shared import CRDS

__all__ = ["metadata_attempts", "no_metadata"]


def pytest_addoption(parser):
    parser.addoption("--kuberay", metavar="VERSION", help="run this KubeRay in the shared sandbox")
    parser.addoption("--kueue", action="store_true", help="run Kueue in the shared sandbox")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """Mark each test's tier, and group the tests that must run in one process."""
    if not config.getoption("kueue"):
        config.hook.pytest_deselected(items=[i for i in items if i.get_closest_marker("kueue")])
        items[:] = [item for item in items if not item.get_closest_marker("kueue")]
    for item in items:
        if "sandbox" in item.fixturenames:
            item.add_marker(pytest.mark.sandbox)
        if item.get_closest_marker("browser"):
            item.add_marker(pytest.mark.slow)
        path = item.path.relative_to(config.rootpath)
        if item.get_closest_marker("slow"):
            group = path.parent  # they may share a Ray cluster or a Jupyter server
        elif item.get_closest_marker("sandbox"):
            group = "sandbox"  # so that the fast tier starts one control plane
        else:
            group = path
        item.add_marker(pytest.mark.xdist_group(str(group)))


@pytest.fixture(scope="session", autouse=True)
def sandbox_home(tmp_path_factory):
    """Keeps every test, and whatever it starts, from the developer's own sandbox and profiles."""
    home = tmp_path_factory.mktemp("home")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("KUBERAY_NB_HOME", str(home))
        patch.setenv("XDG_CONFIG_HOME", str(tmp_path_factory.mktemp("config")))
        patch.setenv("GOGC", "300")  # the API server then takes more memory and less time
        yield home
    lifecycle.down(home=home)


@pytest.fixture(scope="session")
def sandbox(sandbox_home, pytestconfig):
    """The running sandbox's kubeconfig. It has KubeRay's real CRDs when they are at hand."""
    kuberay, kueue = pytestconfig.getoption("kuberay"), pytestconfig.getoption("kueue")
    if kuberay or kueue:
        return lifecycle.up(home=sandbox_home, kuberay=kuberay, kueue=kueue)
    return lifecycle.up(home=sandbox_home, crds=CRDS if CRDS.is_dir() else None)


@pytest.fixture(scope="session")
def kubectl_for(tmp_path_factory):
    """Makes a `kubectl` for any kubeconfig."""
    program = programs.locate().get("kubectl", "kubectl")
    env = {**os.environ, "KUBECACHEDIR": str(tmp_path_factory.mktemp("kubectl"))}

    def bind(kubeconfig):
        def run(*args, input=None, check=True):
            """Returns stdout. On failure it asserts, or with check=False returns stderr too."""
            command = [program, f"--kubeconfig={kubeconfig}", *map(str, args)]
            done = subprocess.run(command, input=input, capture_output=True, text=True, env=env)
            assert not (check and done.returncode), f"kubectl {args}: {done.stderr}"
            return done.stdout + done.stderr if done.returncode else done.stdout

        return run

    return bind


@pytest.fixture(scope="session")
def kubectl(sandbox, kubectl_for):
    return kubectl_for(sandbox)


@pytest.fixture(scope="session")
def admin(sandbox):
    """A client of the sandbox's API server. Unlike kubectl, it starts no process for a call."""
    with contextlib.closing(Client(find_target(kubeconfig=sandbox))) as client:
        yield client


@pytest.fixture
def namespace(admin):
    name = f"test-{uuid.uuid4().hex[:8]}"
    admin.create("/api/v1/namespaces", {"metadata": {"name": name}})
    with contextlib.suppress(kn.Conflict):  # the controller manager makes it too
        admin.create(paths.core(name, "serviceaccounts"), {"metadata": {"name": "default"}})
    yield name
    with contextlib.suppress(kn.NotFound, kn.Conflict):  # the test may have deleted it
        admin.request("DELETE", paths.core(name))
    # Pods go now rather than with the namespace, so that the next test finds the nodes free.
    for plural in ("rayjobs", "rayservices", "rayclusters"):
        admin.request("DELETE", paths.ray(name, plural))
    admin.request("DELETE", paths.core(name, "pods"), params={"gracePeriodSeconds": "0"})


@pytest.fixture
def k8s(namespace):
    with kn.connect(sandbox=True, namespace=namespace) as connection:
        yield connection
