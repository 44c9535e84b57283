"""Each insight fires on the readings that it is for, and not on their near misses."""

from dataclasses import replace

import pytest
from msgspec.structs import replace as changed

import kuberay_nb as kn
from kuberay_nb._core.quantities import GIB, MIB
from kuberay_nb._core.records import ChipReading, Pod, Sample, SpillReading, State
from kuberay_nb._doctor.all_rules import INSIGHT_RULES
from kuberay_nb._doctor.diagnose import insights
from kuberay_nb._doctor.insight_rules import seconds_until_full
from kuberay_nb._spec.layout import groups_of

SPEC = kn.ClusterSpec("demo", workers=[kn.WorkerGroup("tpu", accelerator=kn.Slice("v6e", "4x4"))])


def run(seconds=900, *, duty=None, simulated=False, **measures):
    """A slice of four hosts. Each measure is a value, or a function of the time and the host."""
    measures = {"tensorcore_pct": 80, "spilled_total_bytes": 0, **measures}
    pods, history = [], {}
    for host in range(4):
        where = {"group": "tpu", "slice": 0, "host": host, "node": f"n{host}", "chips": 4}
        status = {"is_head": False, "status": "Running", "ready": True, "simulated": simulated}
        pods.append(
            Pod(name=f"w{host}", uid="", volume_capacity_bytes=100 * GIB, **where, **status)
        )
        history[f"w{host}"] = tuple(
            Sample(time=t, **{k: v(t, host) if callable(v) else v for k, v in measures.items()})
            for t in range(0, seconds + 1, 5)
        )
    spill = SpillReading(time=seconds, node_id="n", store_capacity_bytes=10 * GIB)
    return State(
        name="demo",
        namespace="ml",
        context="c",
        time=seconds,
        groups=groups_of(SPEC.to_manifest()),
        pods=tuple(pods),
        history=history,
        spill=dict.fromkeys(history, spill),
        chips=dict.fromkeys(history, (ChipReading(time=seconds, chip=0, duty_cycle_pct=duty),)),
    )


def rising(mib_per_second, *, until=10**9):
    return lambda time, host: min(time, until) * mib_per_second * MIB


def unread(state, pod):
    return replace(state, chips={name: x for name, x in state.chips.items() if name != pod})


FIRES = {
    "a volume fills": (run(volume_used_bytes=rising(50)), "volume-filling", "full in about 16 min"),
    "a volume is full": (run(volume_used_bytes=96 * GIB), "volume-filling", "w0 is full"),
    "Ray has stopped at 95% of a filesystem that is 98% of its disk": (
        run(volume_used_bytes=int(93.2 * GIB)),
        "volume-filling",
        "w0 is full",
    ),
    "only live objects are counted": (
        run(volume_used_bytes=rising(50), volume_used_is_lower_bound=True),
        "volume-filling",
        "within about 17 min: it holds at least",
    ),
    "the same objects are read again": (
        run(spilled_total_bytes=20 * GIB, restored_total_bytes=rising(100)),
        "spill-thrashing",
        "4.4 times over, and is reading 100 MiB/s",
    ),
    "thrashing begins late in a long run": (
        run(
            spilled_total_bytes=9000 * GIB,
            volume_used_bytes=20 * GIB,
            restored_total_bytes=rising(200),
        ),
        "spill-thrashing",
        "2.9 times over",
    ),
    "one host lags": (
        run(tensorcore_pct=lambda time, host: 30 if host == 2 else 80),
        "lagging-host",
        "Host 2 of slice 0 in group tpu (w2, on node n2) is at 30% TensorCore use, and its peers "
        "at 80%.",
    ),
    "chips wait for a shuffle": (
        run(tensorcore_pct=0, spilled_total_bytes=rising(25)),
        "tpu-idle-while-spilling",
        "16 TPU chips are idle while Ray moves 100 MiB/s",
    ),
    "chips are forgotten": (
        run(tensorcore_pct=0),
        "chips-idle",
        "16 TPU chips are held by tpu, and idle for at least 15 min. That is $43.20 an hour",
    ),
    "simulated chips say so": (run(tensorcore_pct=0, simulated=True), "chips-idle", "(simulated)"),
}
QUIET = {
    "a healthy run": run(),
    "a host that waits while the others work": run(
        tensorcore_pct=lambda time, host: 0 if host == 2 and time > 860 else 80
    ),
    "a volume that fills in a day": run(volume_used_bytes=rising(1)),
    "a volume that stopped growing": run(volume_used_bytes=rising(100, until=700)),
    "too short a stretch for a trend": run(20, volume_used_bytes=rising(1000)),
    "growth across a gap": run(
        volume_used_bytes=lambda time, host: 60 * GIB * (time >= 850),
        after_gap=lambda time, host: time == 850,
    ),
    "an exact reading after a lower bound": run(
        volume_used_bytes=lambda time, host: (60 if time >= 880 else 12) * GIB,
        volume_used_is_lower_bound=lambda time, host: time < 880,
    ),
    "a shuffle that reads each object once": run(
        spilled_total_bytes=rising(100), restored_total_bytes=rising(100)
    ),
    "thrashing that has ended": run(
        spilled_total_bytes=20 * GIB, restored_total_bytes=rising(100, until=700)
    ),
    "totals that started again": run(
        spilled_total_bytes=lambda time, host: 20 * GIB * (time < 890),
        restored_total_bytes=lambda time, host: 90 * GIB * (time < 890),
    ),
    "hosts that differ a little": run(tensorcore_pct=lambda time, host: 60 + 7 * host),
    "a host that dips for a moment": run(
        tensorcore_pct=lambda time, host: 0 if host == 2 and time > 890 else 80
    ),
    "hosts that all do little": run(tensorcore_pct=lambda time, host: 6 + 4 * host),
    "busy chips while data spills": run(spilled_total_bytes=rising(25)),
    "chips idle for a compile": run(tensorcore_pct=lambda time, host: 80 * (time < 600)),
    "chips busy with memory-bound work": run(tensorcore_pct=2, duty=90),
    "one busy chip on an idle host": run(tensorcore_pct=3, chip_tensorcore_pct=(12, 0, 0, 0)),
    "chips with no reading": run(tensorcore_pct=None),
    "an idle slice with an unread host": unread(run(tensorcore_pct=0), "w1"),
    "idleness across a gap": run(tensorcore_pct=0, after_gap=lambda time, host: time == 600),
    "readings that have stopped": replace(
        run(tensorcore_pct=0, volume_used_bytes=96 * GIB), spill={}, chips={}
    ),
}


@pytest.mark.parametrize("case", FIRES)
def test_an_insight_fires(case):
    state, code, words = FIRES[case]
    (finding,) = insights(state)
    assert finding.code == code
    assert words in finding.message


@pytest.mark.parametrize("case", QUIET)
def test_a_near_miss_gives_no_insight(case):
    assert insights(QUIET[case]) == []


def test_every_insight_has_a_case():
    assert {code for _, code, _ in FIRES.values()} == {rule.code for rule in INSIGHT_RULES}


def test_many_pods_give_one_finding_that_names_the_worst():
    (finding,) = insights(run(volume_used_bytes=lambda time, host: time * (50 + 15 * host) * MIB))
    assert (finding.object, finding.severity) == ("Pod/w3", "error")
    assert "3 other Pods" in finding.message


def test_time_until_full_counts_to_the_line_at_which_ray_stops():
    samples = run(100, volume_used_bytes=rising(512)).history["w0"]
    assert seconds_until_full(samples, 100 * GIB) == pytest.approx((95 * 0.97 - 50) / 0.5)
    assert seconds_until_full(samples, None) is None
    assert seconds_until_full([changed(x, volume_used_bytes=None) for x in samples], GIB) is None
