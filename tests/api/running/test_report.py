"""The report of a job that nobody watched, on real Ray."""

import re

import pytest

import kuberay_nb as kn
from tests.api.running.conftest import PLANTED
from tests.views.page import having, text

pytestmark = pytest.mark.slow

FAILS = 'echo "last of $TPU_WORKER_ID $HF_TOKEN"; sleep 3; [ $TPU_WORKER_ID = 0 ] || exit 3'


def body(path):
    page = path.read_text()
    assert PLANTED not in page
    return re.search("<body>(.*)</body>", page, re.DOTALL)[1]


def test_a_job_on_a_slice_is_reported_to_another_connection(cluster, tmp_path):
    run = cluster.submit(FAILS, on="tpu")
    with pytest.raises(kn.JobFailed):
        run.wait(timeout=120, quiet=True)
    with kn.connect(sandbox=True) as k8s:
        page = body(k8s.cluster(cluster.name).submission(run.id).report(tmp_path / "run.html"))
    assert text(having(page, "data-part", "log")[0]) == "last of 1 <hidden>"
    seconds = {row.get("data-phase"): row.get("data-seconds") for row in having(page, "data-phase")}
    assert list(seconds) == ["Starting", "Queued", "Running", "of which chips idle", "In all"]
    assert int(seconds["Running"]) >= 2
    assert len(having(page, "data-series", "store_used_bytes")[0].findall(".//path")) == 2
    assert "kuberay-nb readings" not in run.logs(raw=True)
