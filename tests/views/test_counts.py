"""The dashboard's figures say each thing once, and only what is known."""

import re
from dataclasses import replace

from msgspec.structs import replace as changed

from kuberay_nb._views.header import findings_panel, totals_panel
from kuberay_nb._views.panel_tpu import tpu_panel
from kuberay_nb._views.selection import Selection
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
