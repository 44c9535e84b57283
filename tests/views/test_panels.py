import re
from dataclasses import replace

import pytest
from msgspec.structs import replace as changed

from kuberay_nb._core.findings import Finding
from kuberay_nb._core.quantities import GIB
from kuberay_nb._core.records import ChipReading, Sample, Source, SpillReading, State
from kuberay_nb._doctor.all_rules import RULES
from kuberay_nb._views.chart_plotly import series_plotly
from kuberay_nb._views.chart_svg import series_svg
from kuberay_nb._views.charts import timeline
from kuberay_nb._views.findings import findings_html
from kuberay_nb._views.header import findings_panel, title_line, totals_panel
from kuberay_nb._views.panel_events import events_panel
from kuberay_nb._views.panel_pods import pods_panel
from kuberay_nb._views.panel_spill import spill_panel
from kuberay_nb._views.panel_tpu import tpu_panel
from kuberay_nb._views.panel_usage import usage_panel
from kuberay_nb._views.panels import overview
from kuberay_nb._views.report import report_html
from kuberay_nb._views.selection import Selection
from tests.views.page import having, parse, text
from tests.views.states import (
    MARKUP,
    NO_NODES,
    NOTE,
    NOW,
    OUTAGE,
    cut_off,
    event,
    running,
    stuck,
    with_long_names,
)


def test_pods_show_status_and_say_a_shared_reason_or_note_once():
    panel = pods_panel(stuck())
    assert [row.get("data-status") for row in having(panel, "data-pod")] == [
        "Running",
        *["Pending"] * 4,
    ]
    assert text(panel).count(NO_NODES) == 1
    assert "v6e 4x4 · 0 of 4 ready" in text(panel)
    assert text(pods_panel(running())).count(NOTE) == 1


def test_a_pending_pod_is_spared_the_schedulers_routine_remarks():
    state, remarks = stuck(), " no new claims to deallocate, preemption: 0/15 nodes are available."
    pod = changed(state.pods[1], message=NO_NODES + remarks)
    [row] = having(pods_panel(replace(state, pods=(pod,))), "data-pod")
    assert text(row).endswith(NO_NODES)


def test_a_long_name_keeps_its_end_and_opens_its_pod():
    state = with_long_names(running())
    *_, link = having(spill_panel(state), "data-inspect")
    assert (text(link), link.get("data-inspect")) == ("embedding-s…-16e3e", state.pods[-1].name)


def test_a_long_pod_table_keeps_the_troubled_pod():
    state = running("v6e-16x16")
    crashed = changed(state.pods[-1], status="CrashLoopBackOff", ready=False)
    panel = pods_panel(replace(state, pods=(*state.pods[:-1], crashed)))
    assert len(having(panel, "data-pod")) == 2
    assert len(having(panel, "data-status", "CrashLoopBackOff")) == 1
    assert "63 of 64 ready" in text(panel)


@pytest.mark.parametrize(("pod", "last"), [("gone", "Evicted"), ("demo-head-x7k2p", "Pulled")])
def test_routine_events_hide_a_warning_only_once_its_pod_is_well(pod, last):
    routine = [event("p", "Pulled", f"image {n}", time=NOW + n) for n in range(1, 30)]
    state = replace(running(), events=(event(pod, "Evicted", "full", type="Warning"), *routine))
    reasons = [row.get("data-event") for row in having(events_panel(state), "data-event")]
    assert reasons == [*["Pulled"] * 7, last]


def test_the_same_event_of_several_pods_takes_one_row():
    events = tuple(event(f"p{n}", "FailedScheduling", "no nodes", type="Warning") for n in range(8))
    [row] = having(events_panel(replace(running(), events=events)), "data-event")
    assert "p7 +7" in text(row)


@pytest.mark.parametrize(
    ("reading", "cells"),
    [
        ({}, ["–", "–", "–", "–", "– of 200 GiB"]),
        (
            {
                "spilled_total_bytes": 9 * GIB,
                "spilled_live_bytes": GIB,
                "volume_used_bytes": 3 * GIB,
            },
            ["–", "9 GiB", "–", "1 GiB", "3 of 200 GiB"],
        ),
        (
            {"volume_used_bytes": GIB // 2, "volume_used_is_lower_bound": True},
            ["–", "–", "–", "–", "≥\u00a0512 MiB of 200 GiB"],
        ),
        (
            {"spilled_total_bytes": 0, "volume_used_bytes": 0, "volume_used_is_lower_bound": True},
            ["–", "0 B", "–", "–", "nothing spilled"],
        ),
        (
            {"spilled_total_bytes": 9, "volume_used_bytes": 0, "volume_used_is_lower_bound": True},
            ["–", "9 B", "–", "–", "no live objects"],
        ),
        ({"volume_used_bytes": 180 * GIB}, ["–", "–", "–", "–", "180 of 200 GiB✕nearly full"]),
    ],
)
def test_each_spill_figure_keeps_to_its_own_column(reading, cells):
    state = running()
    pod = state.pods[1].name
    state = replace(state, history={}, spill={pod: SpillReading(time=NOW, node_id="n", **reading)})
    [row] = having(spill_panel(state), "data-spill-pod", pod)
    assert [text(cell) for cell in row][1:-1] == cells


def test_chips_are_busy_idle_or_unknown_with_the_reason():
    state = running()
    readings = tuple(
        ChipReading(time=NOW, chip=chip, tensorcore_pct=percent)
        for chip, percent in enumerate([90, 0, None])
    )
    state = replace(state, chips={state.pods[3].name: readings})
    panel = tpu_panel(state)
    chips = [chip for chip in having(panel, "data-chip") if chip.get("data-host") == "2"]
    assert [chip.get("data-busy") for chip in chips] == ["true", "false", "unknown", "unknown"]
    assert [chip.findtext("text") for chip in chips] == ["90", "0", "?", "?"]
    assert "no reading yet" in text(panel)
    assert "simulated" not in text(panel)
    assert "1 of 16 (14 unread)" in text(totals_panel(state))
    assert "Pod is Pending" in text(tpu_panel(stuck()))


@pytest.mark.parametrize("draw", [totals_panel, tpu_panel, lambda s: series_svg(timeline(s))])
def test_simulated_readings_are_labelled_wherever_they_show(draw):
    assert "simulated" in text(draw(running()))


def test_pods_without_slice_labels_still_fill_the_slice():
    state = running(slices=2)
    state = replace(state, pods=tuple(changed(pod, slice=None, host=None) for pod in state.pods))
    assert len(having(tpu_panel(state), "data-busy", "true")) == 32


@pytest.mark.parametrize(
    "wrong", [{"tpu_accelerator": "tpu-v9"}, {"tpu_topology": None}, {"hosts": 3}]
)
def test_a_slice_that_cannot_be_drawn_still_lists_its_readings(wrong):
    state = running()
    state = replace(state, groups=(state.groups[0], replace(state.groups[1], **wrong)))
    assert "cannot be drawn" in text(tpu_panel(state))
    assert "84 of 128 GiB" in text(usage_panel(state))


def test_a_large_slice_is_drawn_by_host():
    panel = tpu_panel(running("v5p-8x8x8", ticks=10))
    assert (len(having(panel, "data-host")), len(having(panel, "data-chip"))) == (128, 0)


def test_missing_topics_give_their_reason_and_no_zero():
    reasons = {
        topic: f"no {topic} today" for topic in ("cluster", "pods", "events", "spill", "tpu")
    }
    page = text(overview(replace(stuck(), missing=reasons)))
    assert all(page.count(reason) == 1 for reason in reasons.values())
    assert "0 B" not in page


def test_an_outage_is_not_green_and_says_why_once():
    state = cut_off(running())
    assert text(overview(state)).count(OUTAGE) == 1
    assert "krn-good" not in title_line(state)
    assert "No contact" in text(title_line(state))
    assert "current at the time" not in text(overview(state))


def test_one_cause_of_several_missing_topics_is_given_once():
    missing = {"spill": "Ray is down.", "jobs": "Ray is down.", "tpu": "Ray is down. No plugin."}
    page = text(overview(replace(running(), missing=missing)))
    assert (page.count("Ray is down."), page.count("No plugin.")) == (1, 1)


def test_a_suspended_cluster_says_so_and_waits_for_nothing():
    state = replace(stuck(), phase="suspended", pods=(), findings=())
    page = text(overview(state))
    assert "The cluster is suspended, so it has no Pods." in page
    assert not re.search(r"\byet: |no Pod yet|created|did not answer", page)


def test_outdated_pods_are_named_and_not_folded_away():
    state = running(slices=30, ticks=2)
    state = replace(state, outdated=(state.pods[-1].name,))
    [notice] = having(overview(state), "data-outdated")
    assert state.pods[-1].name.removeprefix("demo-") in text(notice)
    assert "Outdated" in text(having(pods_panel(state), "data-pod")[1])


def test_a_warning_whose_cause_is_over_is_no_warning():
    def warnings(state):
        late = event(state.pods[1].name, "FailedScheduling", "unbound claim", type="Warning")
        state = replace(state, events=(late,), history=running().history)
        return events_panel(state).count("krn-warn"), timeline(state).marks[0].is_warning

    assert warnings(running()) == (0, False)
    assert warnings(stuck()) == (1, True)


def test_a_dashboard_shows_the_gravest_finding_and_a_report_all():
    note = replace(
        stuck().findings[0], severity="note", code="suspended", fix=RULES["suspended"].fix
    )
    note = replace(note, field="spec.suspend")
    state, live = replace(running(), findings=(note,)), Selection(is_live=True)
    assert len(having(findings_panel(state, Selection()), "data-finding")) == 3
    [top] = having(findings_panel(state, live), "data-finding")
    assert (top.get("data-finding"), live.pages) == ("volume-filling", 3)
    live.page = 2
    assert "Resume" in findings_panel(state, live)
    assert "spec.suspend" not in findings_panel(state, live)


def test_a_cluster_with_an_error_is_not_said_to_be_starting():
    assert "Not ready" in text(title_line(stuck()))
    assert "Starting" in text(title_line(replace(stuck(), findings=())))


def test_a_state_with_nothing_in_it_draws():
    assert "No Pods." in text(overview(State(name="a", namespace="b", context="c", time=NOW)))


def test_cluster_text_stays_text():
    state = running()
    fields = dict.fromkeys(("name", "status", "node", "message", "note"), MARKUP)
    pod = changed(state.pods[1], ready=False, **fields)
    finding = Finding(
        severity="note", **dict.fromkeys(("code", "object", "field", "message", "fix"), MARKUP)
    )
    state = replace(
        state,
        name=MARKUP,
        context=MARKUP,
        groups=(*state.groups, replace(state.groups[1], name=MARKUP, tpu_topology=MARKUP)),
        pods=(pod,),
        events=(event(MARKUP, MARKUP, MARKUP),),
        sources={"pods": Source(name=MARKUP)},
        history={MARKUP: (Sample(time=NOW, store_used_bytes=1),)},
        missing={"tpu": MARKUP},
        findings=(finding,),
    )
    assert parse(overview(state)).find(".//em") is None
    assert len(having(overview(state), "data-pod")) == 1
    assert MARKUP in text(overview(state))
    for page in (
        report_html(state, title=MARKUP),
        findings_html([finding], ""),
        series_plotly(state).to_dict(),
    ):
        assert "<em" not in str(page)


def test_the_report_is_one_page_that_loads_nothing():
    page = report_html(running(), title="A {run}")
    assert "<title>A {run}</title>" in page
    assert page.count('data-busy="true"') == 16
    assert not re.search(r"<script|<link|src=|href=|url\(|@import|https?:", page)


def test_every_theme_variable_has_a_default():
    assert not re.search(r"var\(--jp-[\w-]+\)", report_html(running(), title=""))


def test_the_spill_table_gives_rates_and_the_time_until_full():
    state = running()
    [head, first, *_] = having(spill_panel(state), "data-spill-pod")
    assert [text(cell) for cell in first][2:4] == ["86 GiB +410 MiB/s", "17.2 GiB +81.9 MiB/s"]
    # 64.5 GiB of the usable 190, growing by 0.3 GiB a second.
    assert (text(first[-1]), text(head[-1])) == ("▲7 min", "–")


def test_at_scale_rows_are_slices_and_the_troubled_one_comes_first():
    state = running(slices=30, ticks=20)
    pod = state.pods[-1]
    state = replace(
        state,
        pods=(*state.pods[:-1], changed(pod, restarts=1)),
        chips={**state.chips, pod.name: (ChipReading(time=NOW, chip=0, tensorcore_pct=0),)},
        spill={**state.spill, pod.name: changed(state.spill[pod.name], volume_used_bytes=99 * GIB)},
    )
    for panel, place in ((pods_panel, 0), (tpu_panel, 0), (usage_panel, 0), (spill_panel, 0)):
        seen, selection = [], Selection(is_live=True)
        while len(seen) < selection.pages:
            selection.page = len(seen)
            rows = having(panel(state, selection), "data-filter")
            seen.append([row.get("data-filter") for row in rows])
        assert len(seen) > 1
        assert seen[0][place] == "tpu/29"
        assert {f"tpu/{n}" for n in range(30)} <= {term for page in seen for term in page}
    assert len(having(tpu_panel(state, Selection("tpu/2")), "data-chip")) == 16


def test_hosts_that_were_never_read_are_not_dimmed_as_stale():
    read = replace(running("v6e-8x8"), missing={"tpu": "Ray is not up."})
    assert "krn-stale" in tpu_panel(read)
    unread = tpu_panel(replace(read, chips={}))
    assert "krn-stale" not in unread


def test_links_are_drawn_under_the_names_of_hosts():
    panel = tpu_panel(running("v6e-8x8"))
    assert panel.rindex("krn-link") < panel.index("krn-host-name")
