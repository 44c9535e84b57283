"""The TPU device plugin, read directly through the real API server."""

import pytest

import kuberay_nb as kn
from kuberay_nb._ray import metrics
from tests.support.waiting import eventually

pytestmark = pytest.mark.slow


def test_ray_names_its_source_and_its_agents_clock(cluster):
    state = eventually(lambda: (state := cluster._monitor.with_readings()).chips and state)
    assert state.sources["spill"].name == "Ray's node summary"

    def nodes():
        return metrics.read_summary(cluster._monitor.ray)

    # What a frozen agent is told by.
    first = eventually(lambda: nodes()[0].now and nodes()[0])
    assert 0 < first.raylet.start_time_ms / 1000 <= first.now
    eventually(
        lambda: any(n.raylet.node_id == first.raylet.node_id and n.now > first.now for n in nodes())
    )


def test_the_plugin_serves_when_ray_has_no_tpu_readings(cluster, monkeypatch):
    monkeypatch.setattr(metrics, "chip_readings", lambda *args, **options: ())

    def from_the_plugin():
        state = cluster._monitor.with_readings()
        return len(state.chips) == 2 and state.sources["tpu"].name == "device plugin"

    eventually(from_the_plugin, timeout=60)
    chips = cluster.tpu()
    assert list(chips.chip) == [0, 1, 2, 3] * 2
    assert set(chips.source) == {"simulated"} and chips.tensorcore_pct.notna().all()


def test_a_service_is_reached_by_a_port_forward_to_its_pod(cluster, kubectl):
    """The plugin stands in: its 404 shows that the request arrived."""
    selector = "--selector=k8s-app=tpu-device-plugin"
    pod = eventually(lambda: kubectl("get", "pods", "-n", "kube-system", selector, "-o", "name"))
    kubectl(
        "expose",
        pod.split()[0],
        "-n",
        "kube-system",
        "--name=metrics",
        "--port=80",
        "--target-port=2112",
    )
    try:
        with pytest.raises(kn.Unreachable, match="answered 404, and not as Prometheus does"):
            cluster.add_source(kn.Prometheus("http://metrics.kube-system.svc"))
    finally:
        kubectl("delete", "service", "metrics", "-n", "kube-system")
