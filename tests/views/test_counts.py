"""The dashboard's figures say each thing once, and only what is known."""

import re
from dataclasses import replace

from msgspec.structs import replace as changed

from kuberay_nb._spec.diff import differences
from kuberay_nb._views.change import change_html
from kuberay_nb._views.header import findings_panel, totals_panel
from kuberay_nb._views.panel_tpu import tpu_panel
from kuberay_nb._views.selection import Selection
from kuberay_nb._views.submissions import jobs_table
from tests.views.page import text
from tests.views.states import NOW, running, stuck, working


def test_jobs_that_cannot_be_listed_are_not_counted_as_none():
    state = working()
    assert re.search(r"Jobs running\s*1", text(totals_panel(state)))
    lost = changed(state.jobs[0], status="UNKNOWN", ended=NOW)
    assert re.search(r"Jobs running\s*–", text(totals_panel(replace(state, jobs=(lost,)))))


def test_outdated_pods_are_left_to_their_own_notice_where_that_has_a_button():
    drift = replace(stuck().findings[0], code="pods-outdated")
    state = replace(stuck(), findings=(drift,), outdated=(stuck().pods[1].name,))
    assert "pods-outdated" in findings_panel(state, Selection())
    assert "pods-outdated" not in findings_panel(state, Selection(is_live=True))


def test_a_deleted_cluster_wants_no_pods():
    assert "of 5" not in text(totals_panel(replace(running(), phase="deleted", pods=(), spill={})))


def test_a_million_replicas_that_have_no_pods_are_counted_but_not_each_drawn():
    head, tpu = (state := running()).groups
    selection = Selection(is_live=True)
    panel = tpu_panel(replace(state, groups=(head, replace(tpu, replicas=10**6))), selection)
    assert "1,000,000 slices" in panel
    assert selection.pages < 200


def test_no_job_is_said_to_run_only_while_ray_answers():
    done = replace(working(), jobs=(changed(working().jobs[0], status="SUCCEEDED", ended=NOW),))
    assert "0 the last succeeded" in text(totals_panel(done))
    for unread in (replace(done, spill={}), replace(done, missing={"jobs": "Ray is busy."})):
        assert re.search(r"Jobs running\s*–", text(totals_panel(unread)))


def test_a_job_that_went_with_the_head_is_named_until_another_starts():
    job = working().jobs[0]
    state = replace(working(), jobs=(changed(job, status="LOST", ended=job.started + 5),))
    assert "0 the last was lost" in text(totals_panel(state))
    assert "outcome: train-1" in text(jobs_table([], state, NOW))
    assert "No job yet" not in text(jobs_table([], state, NOW))
    later = changed(job, id="train-2", started=job.started + 60)
    assert "train-1" not in jobs_table([], replace(state, jobs=(*state.jobs, later)), NOW)


def test_a_log_is_offered_only_where_it_can_be_opened():
    assert "data-open-job" in totals_panel(working(), Selection(has_logs=True))
    assert "open log" not in totals_panel(working(), Selection(is_live=True))


def test_a_total_of_stores_says_when_it_leaves_pods_out():
    state = running()
    assert " Pods " not in text(totals_panel(state)).partition("Object store")[2]
    part = replace(state, spill=dict([*state.spill.items()][:2]))
    assert re.search(r"Object store.* on 2 of 5 Pods\s*Spilled", text(totals_panel(part)))


def test_an_edit_gives_sizes_in_bytes_their_unit():
    before = {"a": {"object-store-memory": str(100 << 20), "port": "16379"}, "b": {}}
    after = {
        "a": {"object-store-memory": str(400 << 20), "port": "16380"},
        "b": {"rayStartParams": {"object-store-memory": str(2 << 30), "port": "16381"}},
        "c": {"args": ["--max-memory 16000", "memory=16000", "--memory 16000", "memory 16000"]},
    }
    shown = change_html(differences(before, after), [], [], "")
    assert re.findall(r"  # ([^<]+)", shown) == ["100 MiB", "400 MiB", "2 GiB"]
