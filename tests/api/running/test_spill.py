"""Who spilled, on real Ray, asked once the job has ended and its files have gone."""

import pytest

from benchmarks.spill_owners import HOLD, NEIGHBOUR, python
from kuberay_nb._core.quantities import MIB
from tests.api.running.conftest import RAY_VERSION
from tests.support.waiting import eventually

pytestmark = [pytest.mark.slow, pytest.mark.skipif(bool(RAY_VERSION), reason="may have no ledger")]


def test_the_bytes_go_to_the_job_that_spilled_and_none_to_its_neighbour(cluster):
    before = cluster.spill().spilled_total_bytes.sum()
    neighbour = cluster.submit(python(NEIGHBOUR))
    try:
        eventually(lambda: "beside 1" in neighbour.logs(), timeout=120)
        run = cluster.submit(python(HOLD.format(epochs=1, blocks=20)))
        run.wait(quiet=True)
    finally:
        neighbour.stop()

    def is_shared_out():
        total = cluster.spill().spilled_total_bytes.sum() - before
        jobs = cluster.spill(by="job").set_index("job").spilled_bytes
        assert jobs[neighbour.id] == 0
        assert total > 100 * MIB and 0.9 * total <= jobs[run.id] <= total, jobs
        return True

    eventually(is_shared_out, timeout=30)
    first = cluster.spill(by="operator").query("job == @run.id").iloc[0]
    assert (first.operator, first.estimated_bytes) == ("make", 0)
    assert first.estimated_lost_seconds > 0
    change = cluster.diff(cluster.resized_spec(run.id))
    assert "object-store-memory" in str(change)
    assert not cluster.diff(cluster.resized_spec(neighbour.id))
