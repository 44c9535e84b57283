"""A cluster with TPU hosts behind a scripted API server, for what the sandbox's Ray never does."""

import contextlib
import time
from datetime import datetime, timezone
from urllib.parse import parse_qs, urlsplit

import msgspec

import kuberay_nb as kn
from kuberay_nb._core.wire import WirePod
from kuberay_nb._monitor.poller import Poller
from kuberay_nb._monitor.store import Store
from kuberay_nb._ray.client import RayApi
from tests.support.fake_api import fake_api, status, write_kubeconfig

REFUSED = status(403, "User cannot do it")
HEAD = "demo-head-aaaaa"
SPEC = kn.ClusterSpec("demo", workers=[kn.WorkerGroup("tpu", accelerator=kn.Slice("v5e", "2x2"))])


def host(index):
    return f"demo-tpu-worker-{index:05}"


def plugin_page(pod, *, namespace="ml"):
    """Host series count from 0, and runtime series across the slice, in no order."""
    own = f'container="ray",namespace="{namespace}",pod="{pod}"'
    lines = [f'tensorcore_utilization{{accelerator_id="7-{n}",{own}}} {40 + n}' for n in range(4)]
    lines += [f'duty_cycle{{accelerator_id="7-{n}",{own}}} {70 + n}' for n in (14, 10, 15, 11)]
    return "".join(f"{line}\n" for line in lines).encode()


class Cluster:
    """It refuses port-forwards, so the Pod proxy serves. `answers` go by a part of the path."""

    def __init__(self, hosts):
        self.names = [HEAD, *map(host, range(hosts))]
        self.nodes = {name: _node(name) for name in self.names}
        self.answers = {"portforward": REFUSED}
        self.asked = []

    def poll(self):
        """One round, due or not."""
        for throttle in self.poller._throttles:
            throttle.reset()
        self.rest = self.poller.poll_if_due()
        return self.store.state

    def times_asked(self, part):
        return sum(part in path for path in self.asked)

    def __call__(self, request):
        url = urlsplit(request.path)
        self.asked.append(url.path)
        for part, answer in list(self.answers.items()):
            if part in url.path:
                return answer(request) if callable(answer) else answer
        if url.path.endswith("/proxy/nodes"):
            return 200, {"data": {"summary": list(self.nodes.values())}}
        if url.path.endswith("/kube-system/pods"):
            node = parse_qs(url.query)["fieldSelector"][0].partition(",")[0].partition("=")[2]
            return 200, {"items": [{"metadata": {"name": f"plugin-{node}"}}]}
        if url.path.endswith(":2112/proxy/metrics"):
            return 200, plugin_page(url.path.partition("plugin-node-")[2].partition(":")[0])
        return (404, b"Not Found") if "/proxy/" in url.path else (200, {"items": []})


@contextlib.contextmanager
def scripted(folder, *, hosts=2, age=3600):
    cluster = Cluster(hosts)
    created = datetime.fromtimestamp(time.time() - age, timezone.utc).strftime("%Y-%m-%dT%H:%M:%SZ")
    metadata = {"name": "demo", "namespace": "ml", "uid": "mine", "creationTimestamp": created}
    with fake_api(cluster) as url:
        config = write_kubeconfig(folder / "config", {"server": url}, {})
        with kn.connect(kubeconfig=config) as k8s:
            cluster.store = Store({**SPEC.to_manifest(), "metadata": metadata}, context="test")
            cluster.store.pods.replace([_pod(name) for name in cluster.names])
            cluster.poller = Poller(k8s._client, cluster.store, RayApi(k8s._client, cluster.store))
            yield cluster
            cluster.poller.drain()


def _node(name):
    """Up for an hour, with no TPU readings."""
    raylet = {"nodeId": f"id-{name}", "state": "ALIVE", "instanceId": name, "startTimeMs": "1000"}
    return {"now": 3601.0, "raylet": {**raylet, "storeStats": {"objectStoreBytesAvail": "100"}}}


def _pod(name):
    group, kind, chips = ("headgroup", "head", "0") if name == HEAD else ("tpu", "worker", "4")
    labels = {"ray.io/group": group, "ray.io/node-type": kind}
    container = {"resources": {"limits": {"google.com/tpu": chips}}}
    whole = {
        "metadata": {
            "name": name,
            "uid": name,
            "labels": labels,
            "ownerReferences": [{"uid": "mine"}],
        },
        "spec": {"nodeName": f"node-{name}", "containers": [container]},
        "status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]},
    }
    return msgspec.convert(whole, WirePod)
