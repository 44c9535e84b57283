"""One sandbox for the whole test session, and a fresh namespace for each test that wants one."""

import os
import subprocess
import uuid

import pytest

import kuberay_nb as kn
from kuberay_nb._sandbox import lifecycle
from tests.support.no_metadata import metadata_attempts, no_metadata
from tests.support.shared import CRDS
from tests.support.waiting import eventually

__all__ = ["metadata_attempts", "no_metadata"]


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    for item in items:
        # A folder's tests stay in one process, since they may share a cluster or a server.
        folder = item.path.parent.relative_to(config.rootpath).as_posix()
        item.add_marker(pytest.mark.xdist_group(folder))
        if "sandbox" in getattr(item, "fixturenames", ()):
            item.add_marker(pytest.mark.sandbox)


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
def sandbox(sandbox_home):
    """The running sandbox's kubeconfig. It has KubeRay's real CRDs when they are at hand."""
    return lifecycle.up(home=sandbox_home, crds=CRDS if CRDS.is_dir() else None)


@pytest.fixture(scope="session")
def kubectl_for(tmp_path_factory):
    """Makes a `kubectl` for any kubeconfig."""
    program = lifecycle.fetch().get("kubectl", "kubectl")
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


@pytest.fixture
def namespace(kubectl):
    name = f"test-{uuid.uuid4().hex[:8]}"
    kubectl("create", "namespace", name)
    eventually(lambda: kubectl("get", "serviceaccount", "default", "-n", name))
    yield name
    # Pods go now rather than with the namespace, so that the next test finds the nodes free.
    kubectl("delete", "namespace", name, "--wait=false", "--ignore-not-found")
    kubectl("delete", "rayjobs,rayservices", "--all", "-n", name, "--wait=false")
    kubectl("delete", "rayclusters,pods", "--all", "-n", name, "--grace-period=0", "--force")


@pytest.fixture
def k8s(namespace):
    with kn.connect(sandbox=True, namespace=namespace) as connection:
        yield connection
