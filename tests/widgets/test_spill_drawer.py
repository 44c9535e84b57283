"""The dashboard asks Ray who spilled on a click, and only then."""

from dataclasses import replace
from unittest.mock import MagicMock, Mock

import pytest

import kuberay_nb as kn
import kuberay_widgets as kw
from kuberay_widgets._dashboard import board
from tests.support.waiting import eventually
from tests.views.spilling import spilling
from tests.views.states import MARKUP, FedCluster, running, working
from tests.widgets.looking import field, open_tab, shown

pytestmark = pytest.mark.usefixtures("unthrottled")


@pytest.fixture
def cluster():
    return FedCluster(running())


@pytest.fixture
def dashboard(cluster):
    dashboard = kw.Dashboard(cluster)
    yield dashboard
    dashboard.close()


def test_who_spilled_is_read_on_a_click(cluster, dashboard):
    cluster.controls.spilling = Mock(return_value=spilling())
    cluster.push(running())
    dashboard._tick()
    assert not cluster.controls.spilling.called
    field(dashboard, "Who spilled").click()
    eventually(lambda: 'data-operator="RandomShuffle"' in shown(dashboard))
    assert "Unattributed" in shown(dashboard)
    assert MARKUP not in shown(dashboard)
    field(dashboard, "Resize from this run").click()
    eventually(lambda: "data-store-bytes" in shown(dashboard))
    assert "data-peak-bytes" in shown(dashboard)
    field(dashboard, "Use these stores…").click()
    eventually(lambda: "allows no plan_stores" in shown(dashboard))


def test_stores_say_that_a_job_still_runs_and_why_they_change_nothing(cluster, dashboard):
    cluster.controls.spilling = spilling
    cluster.controls.plan_stores = lambda _stores: MagicMock(__bool__=lambda _: False)
    cluster.push(working())
    field(dashboard, "Resize from this run").click()
    eventually(lambda: "A job was still running" in shown(dashboard))
    field(dashboard, "Use these stores…").click()
    eventually(lambda: "already asks for stores at least this large" in shown(dashboard))


@pytest.mark.parametrize("label", ["Who spilled", "Resize from this run"])
def test_a_refusal_names_no_call(cluster, dashboard, label):
    cluster.controls.spilling = Mock(side_effect=kn.Error("Ray is down. In Python, wait() waits."))
    field(dashboard, label).click()
    eventually(lambda: "Ray is down." in shown(dashboard))
    assert "In Python" not in shown(dashboard)


def test_a_refusal_is_shown_in_place_of_the_table(dashboard):
    field(dashboard, "Who spilled").click()
    eventually(lambda: "allows no spilling" in shown(dashboard))
    assert "Reading…" not in shown(open_tab(dashboard, "Spilling"))


def test_a_refusal_goes_when_the_cluster_changes(cluster, dashboard, monkeypatch):
    monkeypatch.setattr(board, "READING_SECONDS", 0)
    dashboard._updates.pause()
    dashboard._board.show(replace(running(), phase="suspended"))
    dashboard._tick()
    field(dashboard, "Who spilled").click()
    eventually(lambda: "allows no spilling" in shown(dashboard))
    dashboard._tick()
    assert "allows no spilling" in shown(dashboard)
    dashboard._board.show(running())
    dashboard._tick()
    assert "allows no spilling" not in shown(dashboard)
