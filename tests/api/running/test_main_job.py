"""A running cluster with real Ray: readings against the truth."""

import json
import re
from pathlib import Path

import pytest

from kuberay_nb._core.quantities import GIB, MIB
from tests.support.waiting import eventually

# Holds a host's chips and 30 blocks until the test makes a file.
HOLD = """
import os, pathlib, sys, time, ray

@ray.remote(resources={"TPU": 4})
def hold(done):
    blocks = [ray.put(bytes(16 * 2**20)) for _ in range(30)]
    print("holding", len(blocks), "on", os.environ["RAY_CLOUD_INSTANCE_ID"], flush=True)
    while not pathlib.Path(done).exists():
        sum(range(10**6))  # a chip is busy while its process is
        time.sleep(0.02)

ray.get(hold.remote(sys.argv[1]))
"""


@pytest.mark.operator
def test_reported_spill_is_what_ray_wrote_and_held_chips_are_busy(cluster, kubectl, tmp_path):
    eventually(lambda: cluster.tpu().tensorcore_pct.fillna(-1).tolist() == [0] * 8)
    before = cluster.spill().set_index("pod").spilled_total_bytes.fillna(0)
    (tmp_path / "hold.py").write_text(HOLD)
    job = cluster.submit(f"python hold.py {tmp_path / 'done'}", working_dir=tmp_path)
    pod = eventually(lambda: re.search(r"holding 30 on ([\w-]+)", job.logs()))[1]
    claim = json.loads(kubectl("get", "pvc", f"{pod}-ray-logs", "-ojson"))
    volume = json.loads(kubectl("get", "pv", claim["spec"]["volumeName"], "-ojson"))
    folder = Path(volume["spec"]["csi"]["volumeHandle"])

    def worker(frame):
        return frame[frame.pod == pod].iloc[0]

    def reported_is_on_disk():
        on_disk = sum(file.stat().st_size for file in folder.rglob("ray_spilled_objects*/*"))
        row = worker(cluster.spill().fillna({"spilled_total_bytes": 0, "volume_used_bytes": 0}))
        assert on_disk > 350 * MIB
        # A file also holds a short header for each object.
        assert row.spilled_total_bytes - before[pod] == pytest.approx(on_disk, rel=1e-4)
        assert row.volume_used_bytes == pytest.approx(on_disk, rel=1e-4)
        return row.to_dict()

    row = eventually(reported_is_on_disk)
    assert (row["store_capacity_bytes"], row["volume_capacity_bytes"]) == (100 * MIB, 8 * GIB)

    def busy_chips():
        chips = cluster.tpu()
        return chips.pod[chips.duty_cycle_pct.fillna(0) > 0].tolist()

    eventually(lambda: busy_chips() == [pod] * 4)
    assert set(cluster.tpu().source) == {"simulated"}

    (tmp_path / "done").touch()
    job.wait(timeout=120)
    eventually(
        lambda: worker(cluster.spill().fillna({"volume_used_bytes": 1})).volume_used_bytes == 0
    )
    assert worker(cluster.spill()).spilled_total_bytes == row["spilled_total_bytes"]
