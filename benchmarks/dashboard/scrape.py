"""Reading one real `/metrics` scrape, against parsing all of it with prometheus_client."""

import time

from prometheus_client.parser import text_string_to_metric_families

from benchmarks.dashboard.bench import Row, seconds
from kuberay_nb._ray.metrics import read_spill_metrics


def measure(bench):
    scrape = bench.ray.scrape
    assert read_spill_metrics(scrape).spilled_total_bytes is not None
    own, theirs = bench.medians(
        {
            "own": lambda: seconds(read_spill_metrics, scrape, clock=time.thread_time),
            "theirs": lambda: seconds(_parse_all, scrape, clock=time.thread_time),
        }
    ).values()
    yield Row(
        f"One `/metrics` scrape of {len(scrape) / 1e3:.0f} kB",
        f"{own * 1e3:.2f} ms, {theirs / own:.0f}× faster than prometheus_client "
        f"({theirs * 1e3:.0f} ms)",
        "≥ 10×",
        theirs >= 10 * own,
    )


def _parse_all(scrape):
    return list(text_string_to_metric_families(scrape.decode()))
