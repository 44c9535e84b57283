"""The dashboard asks Ray who spilled on a click, and only then."""

from unittest.mock import Mock

import pytest

import kuberay_widgets as kw
from tests.support.waiting import eventually
from tests.views.spilling import spilling
from tests.views.states import MARKUP, FedCluster, running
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


def test_a_refusal_is_shown_in_place_of_the_table(dashboard):
    field(dashboard, "Who spilled").click()
    eventually(lambda: "allows no spilling" in shown(dashboard))
    assert "Reading…" not in shown(open_tab(dashboard, "Spilling"))
