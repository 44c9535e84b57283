"""A cluster that we did not design or launch."""

import pytest

import kuberay_widgets as kw
from tests.support.shared import SAMPLES, needs_public_files
from tests.support.waiting import eventually
from tests.widgets.looking import shown

pytestmark = [pytest.mark.slow, pytest.mark.operator]


@needs_public_files
def test_kuberays_multi_host_sample_runs_and_shows(k8s, kubectl):
    name, where = "raycluster-tpu-v6e-multihost", ("-n", k8s.namespace)
    kubectl(*where, "apply", "-f", SAMPLES / "ray-cluster.tpu-v6e-16-multihost.yaml")
    cluster = k8s.cluster(name)
    dashboard = kw.Dashboard(cluster)
    cluster.wait(timeout=300)
    eventually(lambda: cluster.tpu().tensorcore_pct.notna().sum() == 16)

    eventually(lambda: shown(dashboard).count('data-ready="true"') == 5)
    eventually(lambda: shown(dashboard).count('data-busy="false"') == 16)
    dashboard.close()

    pods = cluster.pods()
    assert pods.host.dropna().tolist() == [0, 1, 2, 3]
    listed = kubectl(*where, "get", "rayclusters,pods")
    assert f"raycluster.ray.io/{name}" in listed
    assert listed.count("Running") == 5
    assert "Ray runtime started" in kubectl(*where, "logs", pods.pod[1])
