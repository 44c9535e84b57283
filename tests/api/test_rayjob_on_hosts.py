"""A RayJob with `on=`, on real Ray. It needs the slice that the cluster of `running/` holds."""

import pytest

import kuberay_nb as kn
from tests.api.running.conftest import RAY_VERSION
from tests.api.running.test_report import body
from tests.support.waiting import eventually
from tests.views.page import having, text

pytestmark = [pytest.mark.slow, pytest.mark.operator]

WAITS = """\
import os, sys, time
print(os.environ["TPU_WORKER_ID"], os.environ["WHAT"], sys.argv[2])
while not os.path.exists(sys.argv[1]): time.sleep(0.1)
sys.exit(int(os.environ["TPU_WORKER_ID"]) * 3)
"""


def test_a_rayjob_runs_on_every_host_and_its_cluster_goes_when_one_fails(sandbox, tmp_path):
    tpu = kn.WorkerGroup("v5p", accelerator=kn.Slice("v5p", "2x2x2"), object_store="100Mi")
    kn.JobSpec(
        "overnight",
        f'python waits.py {tmp_path}/go "$TPU_WORKER_ID é"',
        cluster=kn.ClusterSpec("overnight", workers=[tpu], ray_version=RAY_VERSION),
        on="tpu",
        files={"waits.py": WAITS},
        runtime_env={"env_vars": {"WHAT": "a b"}},
    ).save(tmp_path / "job.yaml")
    with kn.connect(sandbox=True) as k8s:
        job = k8s.launch(kn.load(tmp_path / "job.yaml"))
        try:
            lines = {f"[host {host}] {host} a b {host} é" for host in (0, 1)}
            eventually(lambda: job.status().state in ("running", "failed"), timeout=240)
            eventually(lambda: lines <= set(job.logs().splitlines()))
            frames = [host[0].threads[0][0] for host in job.stacks().hosts.values()]
            assert [(frame.file, frame.line) for frame in frames] == [("waits.py", 3)] * 2
            name = job.status().cluster
            (tmp_path / "go").touch()
            with pytest.raises(kn.JobFailed, match=r"host 1 \(Pod \S+\) exited with code 3"):
                job.wait(timeout=120, quiet=True)
            eventually(lambda: name not in set(k8s.clusters()["name"]))
            page = body(k8s.job("overnight").report(tmp_path / "report.html"))
            assert text(having(page, "data-part", "log")[0]) == "1 a b 1 é"
            assert len(having(page, "data-series", "store_used_bytes")[0].findall(".//path")) == 3
            assert "kuberay-nb readings" not in job.logs(raw=True)
        finally:
            job.delete()
