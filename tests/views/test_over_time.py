from dataclasses import replace

from msgspec.structs import replace as changed

from kuberay_nb._core.quantities import GIB
from kuberay_nb._core.records import Sample
from kuberay_nb._views.chart_plotly import series_plotly
from kuberay_nb._views.chart_svg import series_svg
from kuberay_nb._views.charts import MAX_POINTS, timeline, timeline_of
from kuberay_nb._views.header import totals_panel
from kuberay_nb._views.panel_pods import pod_history
from kuberay_nb._views.selection import Selection
from kuberay_nb._views.spill_design import peak_notice, spill_peak
from tests.views.page import having, text
from tests.views.states import NOW, event, running


def stored(*gibibytes, gap_at=None):
    return tuple(
        Sample(time=NOW + 10 * n, store_used_bytes=size and size * GIB, after_gap=n == gap_at)
        for n, size in enumerate(gibibytes)
    )


def with_history(samples):
    return replace(running(), time=samples[-1].time, history={"p": samples})


def store_path(state):
    [chart] = having(series_svg(timeline(state)), "data-series", "store_used_bytes")
    return chart.find(".//path").get("d")


def store_line(*histories):
    state = with_history(histories[0])
    return timeline_of(state, {"slice": histories}, (), has_tpus=False).charts[0].lines[0].values


def test_a_missing_value_breaks_the_line_in_both_charts():
    state = with_history(stored(1, 1, None, 2, 2))
    assert store_path(state) == "M0,1 100,1h.1M300,2 400,2h.1"
    assert series_plotly(state).data[0].y == (1024, 1024, None, 2048, 2048)


def test_a_small_reading_beside_a_large_one_is_not_drawn_as_zero():
    assert store_path(with_history(stored(80 / 1024, 200))) == "M0,0.0781 400,200h.1"


def test_a_lone_reading_is_drawn_as_a_dot():
    state = with_history(stored(0, 0, None, 2))
    assert store_path(state).endswith("M400,2h.1")
    trace = series_plotly(state).data[0]
    assert "markers" in trace.mode
    assert [size > 0 for size in trace.marker.size] == [False, False, False, True]


def test_no_line_leads_to_a_point_after_a_gap():
    state = with_history(stored(1, 1, 2, 2, 2, gap_at=2))
    assert store_path(state) == "M0,1 100,1h.1M200,2 400,2h.1"
    assert series_plotly(state).data[0].y == (1024, 1024, None, 2048, 2048, 2048)


def test_a_slices_line_is_its_highest_pod_and_breaks_only_where_all_do():
    broken = stored(1, 5, 1, gap_at=2)
    assert store_line(broken, stored(2, 2, 2)) == [2 * GIB, 5 * GIB, 2 * GIB]
    assert store_line(broken, stored(2, 2, 2, gap_at=2)) == [2 * GIB, 5 * GIB, None, 2 * GIB]


def test_a_long_history_is_bounded_and_keeps_its_peak():
    values = store_line(stored(*[1] * 1234, 9, *[1] * 2000))
    assert len(values) <= MAX_POINTS + 1
    assert max(values) == 9 * GIB


def test_events_share_the_time_axis():
    evicted = event("p", "Evicted", "full", type="Warning", time=NOW + 30)
    state = replace(with_history(stored(1, 1, 1, 1, 1)), events=(evicted,))
    [lane] = having(series_svg(timeline(state)), "data-series", "events")
    assert lane.find("text").get("x") == "75.0%"
    assert "Evicted, p: full" in text(lane)
    figure = series_plotly(state)
    assert figure.data[-1].x == (figure.data[0].x[3],)


def test_lines_are_slices_at_scale_and_pods_within_one_slice():
    state = running(slices=3, ticks=30)
    assert timeline(state).names == ["head", *(f"tpu › slice {n}" for n in range(3))]
    pods = [pod.name.removeprefix("demo-") for pod in state.pods[5:9]]
    assert timeline(state, Selection("tpu/1")).names == pods
    assert timeline(state, Selection(seconds=20)).charts[0].lines[0].times[0] == state.time - 20


def test_a_chips_line_is_its_own():
    state = running()
    sample = Sample(time=NOW, tensorcore_pct=50, chip_tensorcore_pct=(100, 0))
    page = pod_history(replace(state, history={"p": (sample,)}), "p", 1, Selection())
    [chart] = having(page, "data-series", "tensorcore_pct")
    assert [path.get("d") for path in chart.iter("path")] == ["M0,50h.1", "M0,0h.1"]


def test_a_peak_is_exact_unless_the_volume_filled_and_outlives_its_pod():
    def peak(gibibytes, spilled=1):
        sample = Sample(time=NOW, volume_used_bytes=gibibytes * GIB, spilled_total_bytes=spilled)
        history = {"demo-tpu-worker-gone": (sample, changed(sample, volume_used_bytes=0))}
        return spill_peak(replace(running(), history=history))

    assert peak(50).group.name == "tpu"
    assert "Measured peak: 50 GiB" in text(peak_notice(peak(50)))
    assert "lower bound: the volume filled" in text(peak_notice(peak(189)))
    assert peak(50, spilled=0) is None


def test_a_line_covers_every_pod_that_it_stands_for():
    quiet = (Sample(time=NOW, spilled_total_bytes=9, store_used_bytes=1, tensorcore_pct=100),)
    odd = (Sample(time=NOW, spilled_total_bytes=0, store_used_bytes=GIB, tensorcore_pct=0),)
    state = replace(running(), history={**{f"w{n}": quiet for n in range(49)}, "odd": odd})
    drawn = timeline(state)
    assert drawn.names == ["Pods that have gone"]
    assert [drawn.charts[at].lines[0].values for at in (0, -1)] == [[GIB], [98]]
    assert timeline(state, Selection("odd")).names == ["odd"]


def test_a_chart_with_any_lower_bound_says_so():
    bound = Sample(time=NOW, volume_used_bytes=GIB, volume_used_is_lower_bound=True)
    drawn = timeline(with_history((bound, Sample(time=NOW + 10))))
    assert drawn.charts[1].title == "Spill volume in use (at least)"


def test_the_header_counts_what_departed_pods_spilled():
    gone = {f"w{n}": (Sample(time=NOW, spilled_total_bytes=GIB),) for n in range(20)}
    assert "20 GiB on Pods that have gone" in text(totals_panel(replace(running(), history=gone)))
