"""A kernel's whole life, in a process that has not imported Ray: NAMESPACE KUBECONFIG."""

import contextlib
import os
import sys
import threading

import pytest

import kuberay_nb as kn
from tests.support.waiting import eventually


@contextlib.contextmanager
def one_server_dies_at_start():
    """What Ray's client raises when the head's fork for it has crashed."""
    from ray.util.client.worker import Worker

    real = Worker._server_init

    def once(*_args, **_options):
        Worker._server_init = real
        raise ConnectionAbortedError("RuntimeError: Starting Ray client server failed. See …")

    Worker._server_init = once
    yield
    assert Worker._server_init is real


def main(namespace, kubeconfig):
    environment = dict(os.environ)
    with (
        kn.connect(sandbox=True) as k8s,
        kn.connect(sandbox=True, namespace=namespace) as other,
        kn.connect(kubeconfig=kubeconfig) as scripted,
    ):
        first, second = k8s.cluster("running"), other.cluster("second")
        runs = [each.submit("echo hello") for each in (first, second, scripted.cluster("demo"))]

        first.ray()  # the first to import Ray, which sets a variable
        import ray

        @ray.remote(num_cpus=0)
        def describe(data):
            return os.environ.get("GREETING"), ray.get_runtime_context().namespace, data

        with first.ray() as session:
            assert len([node for node in ray.nodes() if node["Alive"]]) == 3
            large = os.urandom(8 * 2**20)
            greeting, _, back = ray.get(describe.remote(large))
            assert (greeting, back == large) == (None, True)
            with pytest.raises(kn.Conflict, match="connected to cluster running"):
                second.ray()
            assert dict(os.environ) == environment
        assert session.closed
        assert not ray.is_initialized()

        with pytest.raises(kn.InvalidSpec, match="runtime_env"):
            second.ray(runtime_env={"env_vars": {"A": 1}})
        with one_server_dies_at_start():
            session = second.ray(runtime_env={"env_vars": {"GREETING": "hello"}}, namespace="mine")
        assert len(ray.nodes()) == 1
        assert ray.get(describe.remote(1)) == ("hello", "mine", 1)

        for run in runs:
            run.wait(quiet=True)
            assert "hello" in run.logs()
        for cluster, run in zip((first, second), runs, strict=False):
            assert cluster.submission(run.id).id == run.id
        with pytest.raises(kn.NotFound):
            second.submission(runs[0].id)

        # As from another notebook, so that only the watch tells this one.
        with kn.connect(sandbox=True, namespace=namespace) as elsewhere:
            elsewhere.cluster("second").delete(wait=False)
        eventually(lambda: session.closed and not ray.is_initialized())
        eventually(lambda: all("listener" not in each.name for each in threading.enumerate()))
    assert dict(os.environ) == environment


if __name__ == "__main__":
    main(*sys.argv[1:])
