"""The stacks of jobs on real Ray, and their timeouts."""

from importlib.util import find_spec

import pytest

import kuberay_nb as kn
from tests.api.running.conftest import RAY_VERSION
from tests.support.waiting import eventually

pytestmark = pytest.mark.slow

HANG = """\
import os, time
{start}
def load():
    print("loading")
    while not os.path.exists({go!r}): time.sleep(0.1)
add_up()
if os.environ["TPU_WORKER_ID"] == "1":
    load()
print("adding"); print(add_up())
"""
JAX = """\
import jax, numpy as np; jax.distributed.initialize(); \
psum = jax.pmap(lambda x: jax.lax.psum(x, "i"), axis_name="i"); \
add_up = lambda: np.asarray(psum(np.ones(4)))[0]"""
WITHOUT_JAX = (
    "add_up = iter([lambda: 0, lambda: load() or 8.0]); add_up = lambda f=add_up: next(f)()"
)


def test_a_hung_host_is_found_and_the_job_then_finishes(cluster, tmp_path):
    has_jax = find_spec("jax") and not RAY_VERSION
    program = HANG.format(start=JAX if has_jax else WITHOUT_JAX, go=str(go := tmp_path / "go"))
    (tmp_path / "train.py").write_text(program)
    job = cluster.submit("python train.py", on="tpu", working_dir=tmp_path, timeout="1h")
    try:
        eventually(
            lambda: "loading" in job.logs(host=1) and "adding" in job.logs(host=0), timeout=180
        )
        stacks = job.stacks()
        print(stacks)
        assert "host 1 is in `train.py:5` (load)" in str(stacks)
        assert [host[0].threads[0][0].line for host in stacks.hosts.values()] == [9, 8]
        assert cluster.submissions().id[0] == job.id
        if has_jax:
            (hang,) = eventually(job.diagnose, timeout=90)
            assert hang.code == "job-hung" and "host 1 is waiting at train.py:5" in hang.message
        go.touch()
        job.wait(timeout=120)
    finally:
        job.stop()
    assert job.logs(host=0).endswith("8.0\n")
    with pytest.raises(kn.Conflict, match="is SUCCEEDED, so it has no stacks"):
        job.stacks()


def test_a_job_on_the_head_has_stacks_too(cluster):
    job = cluster.submit("python -uc 'import threading; print(6 * 7); threading.Event().wait()'")
    try:
        eventually(lambda: "42" in job.logs().splitlines())
        assert "`<string>:1` (<module>), inside `wait` of threading.py" in str(job.stacks())
        assert "KUBERAY_NB" not in job.logs()
        known = cluster._monitor.ray.items("/api/jobs/")
        asking = [one for one in known if one["entrypoint"].endswith(" stacks")]
        assert {one["status"] for one in asking} == {"SUCCEEDED"}
        listed = {*cluster.submissions().id, *cluster.spill(by="job").job}
        assert job.id in listed and not listed & {one["submission_id"] for one in asking}
    finally:
        job.stop()


@pytest.mark.parametrize("on", [None, "tpu"])
def test_the_cluster_stops_a_job_at_its_timeout(cluster, on):
    with kn.connect(sandbox=True) as k8s:
        job = cluster.submission(k8s.cluster(cluster.name).submit("sleep 600", on=on, timeout=2).id)
    with pytest.raises(kn.JobFailed, match=r"STOPPED\. Its timeout of 2 s had passed"):
        job.wait(timeout=120)
