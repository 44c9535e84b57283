"""Usage, jobs on the time axis, and the reason for every missing reading."""

import itertools
from dataclasses import replace

import pytest
from msgspec.structs import replace as changed

from kuberay_nb._core.quantities import GIB
from kuberay_nb._core.records import ChipReading, JobSpan, Sample, SpillReading, UsageReading
from kuberay_nb._views import frames
from kuberay_nb._views.chart_plotly import series_plotly
from kuberay_nb._views.chart_svg import series_svg
from kuberay_nb._views.charts import timeline
from kuberay_nb._views.panel_spill import spill_panel
from kuberay_nb._views.panel_usage import usage_panel
from kuberay_nb._views.selection import Selection
from tests.views.page import having, text
from tests.views.states import MARKUP, NOW, running, stuck


def using(state, **special):
    """Each Pod at 1.5 of 4 CPUs and 2 of 8 GiB, but the last, which has `special`."""
    usual = UsageReading(time=NOW, cpus_used=1.5, memory_used_bytes=2 * GIB)
    pods = tuple(changed(pod, cpu_limit=4, memory_limit_bytes=8 * GIB) for pod in state.pods)
    usage = {pod.name: usual for pod in pods} | {pods[-1].name: changed(usual, **special)}
    return replace(state, pods=pods, usage=usage)


def test_a_pod_is_shown_against_its_limits_and_a_dash_has_its_reason():
    page = usage_panel(using(running(), cpus_used=None, missing="Too small."))
    head, *_, last = map(text, having(page, "data-usage-pod"))
    assert "1.50 of 4" in head and "2 of 8 GiB" in head
    assert "– of 4" in last and "Missing: Too small." in text(page)
    assert "GPU" not in text(page) and not usage_panel(stuck())


def test_the_slice_of_the_fullest_pod_comes_first():
    page = usage_panel(using(running(slices=20), memory_used_bytes=int(7.5 * GIB)))
    assert having(page, "data-filter")[0].get("data-filter") == "tpu/19"
    assert text(page).count("nearly full") == 1 and "7.5 of 8 GiB" in text(page)


def test_a_dashboard_with_no_usage_says_why():
    live = Selection(is_live=True)
    assert "No readings yet" in usage_panel(stuck(), live)
    assert "is suspended" in usage_panel(replace(stuck(), phase="suspended", pods=()), live)


def test_gpus_have_columns_only_where_there_are_any():
    state = using(running(), gpu_pct=40, gpu_memory_used_bytes=GIB, gpu_memory_total_bytes=4 * GIB)
    state = replace(state, pods=(*state.pods[:-1], changed(state.pods[-1], gpus=2)))
    last = text(having(usage_panel(state), "data-usage-pod")[-1])
    assert "40% on 2 GPUs" in last and "1 of 4 GiB" in last
    assert frames.usage_frame(state).gpus.tolist() == [0, 0, 0, 0, 2]


def job(name, start, end, status="SUCCEEDED", command="python train.py"):
    times = {"started": NOW + start, "ended": end and NOW + end}
    return JobSpan(id=name, command=command, status=status, **times)


def test_jobs_share_the_time_axis_and_overlap_in_rows():
    jobs = job("a", -50, 75), job("b", 30, 150, "FAILED", MARKUP), job("c", 150, None, "RUNNING")
    state = replace(running(), jobs=(job("long ago", -90, -60), *jobs))
    [lane] = having(series_svg(timeline(state)), "data-series", "jobs")
    assert [(bar.get("x"), bar.get("width"), bar.get("y")) for bar in lane] == [
        ("0.0%", "25.0%", "14"),
        ("10.0%", "40.0%", "28"),
        ("50.0%", "50.0%", "14"),
    ]
    assert f"failed: {MARKUP}" in text(lane)
    [bars] = (trace for trace in series_plotly(state).data if trace.type == "bar")
    assert bars.x == (75_000, 120_000, 150_000) and "<em" not in str(bars)
    assert len(timeline(state, Selection(seconds=60)).bars) == 1


def test_usage_has_charts_only_where_it_was_read():
    state = running()
    history = {"p": (Sample(time=NOW, cpus_used=2.25, memory_used_bytes=GIB),)}
    charts = {chart.measure: chart for chart in timeline(replace(state, history=history)).charts}
    assert charts.keys() - {chart.measure for chart in timeline(state).charts} == {
        "cpus_used",
        "memory_used_bytes",
    }
    assert charts["cpus_used"].label(charts["cpus_used"].top) == "4"


def test_a_volume_that_is_unread_in_mid_shuffle_says_why():
    state = running()
    name = state.pods[1].name
    reading = changed(state.spill[name], spilled_live_bytes=None, volume_used_bytes=None)
    state = replace(state, spill={**state.spill, name: reading})
    assert "lag the first spill" in frames.spill_frame(state).missing[1]
    assert "lag the first spill" in text(spill_panel(state))


@pytest.mark.parametrize(
    ("kind", "fixed", "field", "frame"),
    [
        (SpillReading, {"node_id": "n"}, "spill", frames.spill_frame),
        (ChipReading, {"chip": 0}, "chips", frames.tpu_frame),
        (Sample, {}, "history", frames.history_frame),
    ],
)
def test_a_row_has_a_reason_just_when_it_lacks_a_figure(kind, fixed, field, frame):
    blank = kind(time=NOW, **fixed)
    names = [name for name in kind.__struct_fields__ if getattr(blank, name) is None]
    state = running()
    pod = changed(state.pods[1], chips=1, gpus=1)
    for lacking in [(), *itertools.combinations(names, 1), names]:
        reading = changed(blank, **{name: 1 for name in names if name not in lacking})
        readings = {pod.name: reading if field == "spill" else (reading,)}
        rows = frame(replace(state, pods=(pod,), **{field: readings}))
        assert rows.missing.notna().tolist() == [bool(lacking)], lacking
