"""Ray's summary for 1,000 nodes: decoding it, and what polling it costs the kernel."""

import json
import time

from benchmarks.dashboard import replayed_ray
from benchmarks.dashboard.bench import Row, seconds
from benchmarks.dashboard.fleets import NAME
from kuberay_nb._ray.metrics import decode_summary

WARM_UP_ROUNDS, MEASURED_ROUNDS = 3, 4


def measure(bench):
    fleet = bench.fleet(1000)
    body = replayed_ray.spilling(replayed_ray.replicated(bench.ray.summary, fleet.pods), 0)
    assert len(decode_summary(body)) == len(fleet.pods)
    own, theirs = bench.medians(
        {
            "own": lambda: seconds(decode_summary, body, clock=time.thread_time),
            "theirs": lambda: seconds(json.loads, body, clock=time.thread_time),
        }
    ).values()
    yield Row(
        f"Decoding the summary of {len(fleet.pods):,} nodes, {len(body) / 1e6:.1f} MB",
        f"{own * 1e3:.0f} ms, {theirs / own:.1f}× faster than `json.loads` ({theirs * 1e3:.0f} ms)",
        "≥ 3×",
        theirs >= 3 * own,
    )
    cpu, wall = _polling(bench, fleet)
    yield Row(
        "Polling those nodes",
        f"{cpu / wall:.1%} of a core, a round every {wall / MEASURED_ROUNDS:.1f} s",
        "< 5%",
        cpu < 0.05 * wall,
    )


def _polling(bench, fleet):
    with replayed_ray.serving(bench, fleet) as url, fleet.connect() as k8s:
        cluster = k8s.cluster(NAME)
        ray = replayed_ray.Redirect(cluster, url)
        # A first subscriber also starts one diagnosis, which is not polling.
        cluster._monitor.current()
        cluster._monitor.diagnosis.run_if_due(now=True)
        cluster._monitor.subscribe(lambda state: None)
        ray.wait(WARM_UP_ROUNDS)
        cpu, wall = time.process_time(), time.monotonic()
        ray.wait(MEASURED_ROUNDS)
        cpu, wall = time.process_time() - cpu, time.monotonic() - wall
        history = cluster._monitor.state.history
        assert all(len(history[name]) > MEASURED_ROUNDS for name in fleet.pods)
    return cpu, wall
