import pytest

import kuberay_widgets as kw
from tests.support.waiting import eventually
from tests.widgets.looking import shown

pytestmark = pytest.mark.slow


def test_the_dashboard_has_the_service_above_its_cluster(service):
    dashboard = kw.Dashboard(service)
    try:
        eventually(lambda: f"{service.cluster.name}-head" in shown(dashboard))
        eventually(lambda: 'data-service-state="running"' in shown(dashboard))
        assert 'data-application="echo"' in dashboard._repr_mimebundle_()["text/html"]
    finally:
        dashboard.close()
