import gzip
from pathlib import Path

import pytest

from kuberay_nb._core.records import SpillReading
from kuberay_nb._ray.metrics import SpillMetrics, read_spill_metrics

STORE_BYTES = 200 * 2**20


def scrape(version):
    file = Path(__file__).parent / "scrapes" / f"scrape-{version}.txt.gz"
    return gzip.decompress(file.read_bytes())


def test_a_real_scrape_of_ray_2_61():
    assert read_spill_metrics(scrape("2.61.0")) == SpillMetrics(
        store_used_bytes=167_774_192,
        store_capacity_bytes=STORE_BYTES,
        spilled_total_bytes=964_701_604,
        restored_total_bytes=293_604_752,
        spilled_live_bytes=964_701_604,
    )


def test_a_real_scrape_of_ray_2_9_whose_restored_bytes_are_a_count():
    assert read_spill_metrics(scrape("2.9.3")) == SpillMetrics(
        store_used_bytes=188_745_957,
        store_capacity_bytes=STORE_BYTES,
        spilled_total_bytes=796_927_374,
        restored_total_bytes=None,
        spilled_live_bytes=796_927_374,
    )


def test_what_is_absent_or_cut_short_is_missing_not_zero():
    series = b'ray_object_store_memory{Location="SPILLED"} '
    for text in (b"", b"<html>", series + b"NaN\n", series + b"\n", series + b"9.6"):
        assert read_spill_metrics(text) == SpillMetrics(None, None, None, None, None)


@pytest.mark.parametrize(("summarised", "total"), [(5, 964_701_604), (10**10, 10**10)])
def test_a_scrape_fills_what_the_summary_lacks_and_the_later_total_counts(summarised, total):
    reading = SpillReading(time=0, node_id="n", store_used_bytes=7, spilled_total_bytes=summarised)
    filled = read_spill_metrics(scrape("2.61.0")).fill(reading)
    assert (filled.store_used_bytes, filled.spilled_live_bytes) == (7, 964_701_604)
    assert filled.spilled_total_bytes == total
