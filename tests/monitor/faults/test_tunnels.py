"""Port-forwards that hang. Those that reach a real Ray are in tests/api/running/test_faults.py."""

from concurrent.futures import ThreadPoolExecutor

import pytest

import kuberay_nb as kn
from kuberay_nb._kube import pod_http
from kuberay_nb._kube.pod_http import Address, PodHttp, PodRequest
from tests.monitor.faults.proxy import HANG
from tests.support.waiting import eventually

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("pods", "opened"), [(1, pod_http.MAX_BUSY_PER_PORT), (20, pod_http.MAX_BUSY_TUNNELS)]
)
def test_hung_tunnels_are_capped_and_end_on_closing(k8s, proxy, pods, opened):
    http = PodHttp(k8s._client, k8s.namespace)
    proxy.rule = lambda request: HANG
    addresses = [Address(f"pod-{index % pods}", 8080) for index in range(20)]
    with ThreadPoolExecutor(len(addresses)) as pool:
        sent = [pool.submit(http.send, each, PodRequest("GET", "/")) for each in addresses]
        eventually(lambda: len(proxy.carrying("portforward")) == opened)
        with pytest.raises(kn.Unreachable, match="still waiting"):
            http.send(addresses[0], PodRequest("GET", "/", timeout=0.1))
        http.close()
        assert all(isinstance(each.exception(timeout=5), kn.Unreachable) for each in sent)
    assert proxy.count("portforward") == opened
    eventually(lambda: not proxy.carrying("portforward"), timeout=10)
