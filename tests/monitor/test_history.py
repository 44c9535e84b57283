from itertools import pairwise

import pytest

from kuberay_nb._core.records import ChipReading, Sample, SpillReading
from kuberay_nb._monitor import history
from kuberay_nb._monitor.sources import series as assembly
from kuberay_nb._monitor.sources.interface import Series

RATE = 1000


def read(times, samples=(), *, node="n", **values):
    """Each value is a function of the time."""
    for time in times:
        fields = {name: value(time) for name, value in values.items()}
        samples = history.extended(samples, SpillReading(time=time, node_id=node, **fields))
    return samples


def spilling(refresh, start=0, end=10**9):
    """The total as Ray shows it: true only as of its last refresh."""
    return lambda time: RATE * (min(max(time // refresh * refresh, start), end) - start)


def rates(samples):
    return [each.spill_bytes_per_second for each in samples]


@pytest.mark.parametrize(("refresh", "poll"), [(15, 2), (5, 2), (1, 2), (15, 10), (15, 60)])
def test_a_steady_spill_has_a_steady_rate_however_seldom_ray_refreshes(refresh, poll):
    samples = read(range(0, 90 * poll, poll), spilled_total_bytes=spilling(refresh))
    assert rates(samples[25:]) == pytest.approx([RATE] * 65, rel=0.15)


def test_a_burst_after_a_rest_is_not_overstated_and_ends():
    samples = read(range(1, 180, 2), spilled_total_bytes=spilling(15, start=60, end=120))
    assert set(rates(samples[1:37])) == set(rates(samples[75:])) == {0}
    assert max(rates(samples[1:])) == pytest.approx(RATE, rel=0.1)


def test_a_rate_is_unknown_until_ray_has_had_time_to_refresh():
    samples = read(range(0, 30, 2), spilled_total_bytes=lambda _: 5)
    assert rates(samples) == [None] * 12 + [0] * 3


@pytest.mark.parametrize(("node", "total"), [("n", 7), ("restarted", 7), ("restarted", 10**9)])
def test_totals_that_start_again_give_no_rate(node, total):
    before = read(range(0, 60, 2), spilled_total_bytes=spilling(1))
    after = read([60], before, node=node, spilled_total_bytes=lambda _: total)
    assert rates(after[-2:]) == [RATE, None]


def test_a_silence_is_a_gap_with_no_rate_but_slow_polling_is_not():
    samples = read([0, 2, 4, 64, 124, 184], restored_total_bytes=spilling(1))
    assert [each.time for each in samples if each.after_gap] == [64]
    assert [each.restore_bytes_per_second for each in samples[3:]] == [None, RATE, RATE]


def test_chips_are_kept_by_index_even_with_no_word_from_ray():
    chips = [
        ChipReading(time=1, chip=2, tensorcore_pct=30, hbm_used_bytes=9, source="simulated"),
        ChipReading(time=1, chip=0, tensorcore_pct=10, hbm_used_bytes=4),
    ]
    (sample,) = history.with_readings({}, {}, {"w": chips, "silent": ()})["w"]
    assert sample == Sample(
        time=1,
        tensorcore_pct=20,
        chip_tensorcore_pct=(10, None, 30),
        hbm_used_bytes=9,
        simulated=True,
    )


def test_a_reading_that_is_not_newer_adds_nothing():
    assert len(read([5, 5, 4])) == 1


def test_an_earlier_history_stays_as_it_was():
    earlier = read(range(150))
    points = list(earlier)
    read(range(150, 400), earlier)
    assert earlier == points


def test_a_history_reads_like_a_tuple():
    samples = read(range(300))
    points = tuple(samples)
    assert [samples[at] for at in range(-len(points), len(points))] == [*points, *points]
    assert (samples[5:-5], tuple(reversed(samples))) == (points[5:-5], points[::-1])
    for outside in (len(points), -len(points) - 1):
        with pytest.raises(IndexError):
            samples[outside]


def test_a_month_is_bounded_and_keeps_its_span_peaks_gaps_and_last_ten_minutes():
    month = 30 * 86_400
    times = [*range(0, 9000, 600), *range(20_000, month - 1000, 600), *range(month - 900, month, 2)]
    samples = read(times, store_used_bytes=lambda time: int(time == 1200))
    assert len(samples) <= history.MAX_SAMPLES
    assert (samples[0].time, samples[-1].time) == (0, times[-1])
    assert max(each.store_used_bytes for each in samples) == 1
    assert any(each.after_gap for each in samples if 20_000 <= each.time < month / 4)
    assert all(a.time < b.time for a, b in pairwise(samples))
    assert max(b.time - a.time for a, b in pairwise(samples) if a.time > month - 600) <= 10


def test_backfill_that_ends_long_before_the_readings_leaves_a_gap_and_their_rate_goes_on():
    own = read(range(9000, 9040, 2), spilled_total_bytes=spilling(1))
    earlier = [Sample(time=time) for time in range(0, 6000, 5)]
    filled = history.backfilled({"w": own}, {"w": earlier})["w"]
    assert filled[0].time == 0
    assert len(filled) <= history.MAX_SAMPLES
    assert [each.time for each in filled if each.after_gap] == [9000]
    assert rates(read([9040], filled, spilled_total_bytes=spilling(1)))[-1] == RATE


def test_a_sources_simulated_memory_is_labelled_with_no_load_beside_it():
    series = Series("w", "hbm_used_bytes", [(0, 5)], chip=0)
    [sample] = assembly.samples([series], step=5, chips=1, simulated=True)
    assert sample.simulated


@pytest.mark.parametrize(("refresh", "poll"), [(15, 2), (5, 2), (15, 10), (15, 60)])
@pytest.mark.parametrize("seconds", [5, 20, 70])
def test_rates_add_up_to_what_was_spilled(refresh, poll, seconds):
    total = spilling(refresh, start=60, end=60 + seconds)
    samples = read(range(0, 100 * poll, poll), spilled_total_bytes=total)
    assert sum(rates(samples[1:])) * poll == pytest.approx(RATE * seconds)


def test_departed_pods_keep_their_totals_and_peaks_in_bounded_memory(monkeypatch):
    monkeypatch.setattr(history, "MAX_DEPARTED_PODS", 64)
    monkeypatch.setattr(history, "DEPARTED_SAMPLES", 512)
    by_pod, pods = {}, 400
    for number in range(pods):
        by_pod[f"w{number}"] = tuple(
            Sample(
                time=100 * number + n,
                spilled_total_bytes=n,
                volume_used_bytes=(n == 7) * (999 - number),
            )
            for n in range(41)
        )
        by_pod = history.compacted(by_pod, present={f"w{number}"})
    assert len(by_pod) <= 1 + 64 + 1
    assert sum(map(len, by_pod.values())) <= 512 + 17 * 41 + history.MAX_SAMPLES
    assert sum(samples[-1].spilled_total_bytes for samples in by_pod.values()) == 40 * pods
    peaks = {pod: max(each.volume_used_bytes for each in by_pod[pod]) for pod in by_pod}
    assert (peaks[history.EARLIER_PODS], peaks["w350"]) == (999, 649)
    assert (by_pod["w350"][0].time, by_pod["w350"][-1].time) == (35_000, 35_040)
    assert len(by_pod[f"w{pods - 2}"]) == 41
    assert history.backfilled(by_pod, {"w0": [Sample(time=40)]}) == by_pod
