"""What must hold after every fault."""

import msgspec

from kuberay_nb._core.wire import WirePod, trim_pod
from kuberay_nb._kube import paths
from tests.support.waiting import eventually


def assert_equals_a_fresh_list(cluster, client):
    """`client` goes straight to the API server."""
    feed = cluster._monitor

    def agrees():
        items = client.get(paths.core(cluster.namespace, "pods"))["items"]
        listed = [
            trim_pod(msgspec.convert(item, WirePod))
            for item in items
            if feed.store.uid
            in [each["uid"] for each in item["metadata"].get("ownerReferences", [])]
        ]
        state = feed.state
        assert not state.missing.keys() & {"cluster", "pods", "events"}, state.missing
        assert sorted(state.pods, key=_uid) == sorted(listed, key=_uid)
        return True

    eventually(agrees, timeout=60)


def _uid(pod):
    return pod.uid
