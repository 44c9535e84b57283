"""The formula against the recorded runs, and the meter that recorded them. Starts no Ray."""

import os
import sys
import tempfile

import pytest

from benchmarks.spill_calibration import results
from benchmarks.spill_calibration.grids import GRIDS, Case
from benchmarks.spill_calibration.meter import Use, disk_use
from kuberay_nb._core.quantities import MIB


@pytest.mark.parametrize("grid", GRIDS)
def test_no_recorded_run_is_under_sized_and_the_median_is_under_twice(grid):
    peaks = results.read(results.RECORDED / f"{grid}.csv")
    assert [*peaks] == GRIDS[grid]
    assert results.meets_target(peaks), results.summary(peaks)


def test_the_manual_gives_todays_figure():
    peaks = results.read(results.RECORDED / "held-out.csv")
    manual = results.RECORDED.parents[1] / "docs" / "benchmarks.md"
    assert results.summary(peaks) in manual.read_text(encoding="utf-8")


def test_a_peak_past_rays_line_is_under_sized_though_it_fits_the_disk():
    case = Case(2, 100, "hold", 1000, 10)
    assert results.under_sized({case: Use(int(0.96 * results.planned_bytes(case)), 0)}) == [case]


@pytest.mark.skipif(sys.platform != "linux", reason="The meter reads /proc.")
def test_the_meter_counts_the_written_part_of_unlinked_files(tmp_path):
    (tmp_path / "ray_spilled_objects_1").mkdir()
    (tmp_path / "ray_spilled_objects_1" / "a-multi-2").write_bytes(os.urandom(2 * MIB))
    with tempfile.TemporaryFile(dir=tmp_path) as fallback:
        fallback.write(os.urandom(MIB))
        fallback.truncate(50 * MIB)
        use = disk_use(tmp_path.resolve(), os.getpid())
    assert use == pytest.approx((3 * MIB, MIB), rel=0.05)
