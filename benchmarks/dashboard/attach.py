"""From nothing to a complete `pods()`, against other ways to get the same Pods."""

import subprocess
import time
from unittest import mock

import kr8s
import psutil

from benchmarks.dashboard.bench import Row, seconds
from benchmarks.dashboard.fleets import NAME, SELECTOR
from kuberay_nb._kube.client import Client
from kuberay_nb._sandbox import programs


def attach_seconds(fleet):
    with fleet.connect() as k8s:
        started = time.perf_counter()
        pods = k8s.cluster(NAME).pods()
        took = time.perf_counter() - started
    assert pods.ready.sum() == len(fleet.pods)
    return took


def measure(bench):
    fleet = bench.fleet(5000)
    count, params, headers = len(fleet.pods), *_own_request(fleet)
    typed = fleet.typed_api()
    other = kr8s.api(kubeconfig=fleet.kubeconfig)
    kubectl = [programs.locate()["kubectl"], f"--kubeconfig={fleet.kubeconfig}"]
    kubectl += [f"--cache-dir={bench.folder / 'kubectl'}", f"--namespace={fleet.namespace}"]

    def download():
        return fleet.client.request("GET", fleet.path, params=params, headers=headers).data

    def with_kubectl():
        table = subprocess.check_output([*kubectl, "get", "pods", "-l", SELECTOR])
        assert table.count(b"\n") == count + 1

    def with_kr8s():
        pods = list(other.get("pods", namespace=fleet.namespace, label_selector=SELECTOR, raw=True))
        assert len(pods) == count
        return pods

    def with_typed():
        pods = typed.list_namespaced_pod(
            fleet.namespace, label_selector=SELECTOR, resource_version=params.get("resourceVersion")
        )
        assert len(pods.items) == count
        return pods

    # Once each, for their imports and discovery caches.
    typed.list_namespaced_pod(fleet.namespace, limit=1)
    list(other.get("pods", fleet.pods[0], namespace=fleet.namespace, raw=True))
    subprocess.check_output([*kubectl, "get", "pods", fleet.pods[0]])
    pod_kb = len(download()) / count / 1000
    took = bench.medians(
        {
            "attach": lambda: attach_seconds(fleet),
            "download": lambda: seconds(download),
            "`kubectl get pods`": lambda: seconds(with_kubectl),
            "kr8s (`raw=True`)": lambda: seconds(with_kr8s),
            "the typed client": lambda: seconds(with_typed),
        }
    )
    server_cpu, own_cpu = _cpu_seconds(fleet)
    own, bare = took.pop("attach"), took.pop("download")
    yield Row(
        f"Attach to {count:,} Pods of {pod_kb:.1f} kB",
        f"{own:.2f} s, {own / bare:.2f}× downloading the list ({bare:.2f} s); "
        f"CPU {server_cpu:.2f} s in the API server, {own_cpu:.2f} s here",
        "≤ 1.3×",
        own <= 1.3 * bare,
    )
    for (name, theirs), factor in zip(took.items(), (3, 3, 5), strict=True):
        measured = f"{theirs / own:.1f}× faster ({theirs:.2f} s)"
        yield Row(f"… against {name}", measured, f"≥ {factor}×", theirs >= factor * own)


def _cpu_seconds(fleet):
    """Where one attach's work is done."""
    (server,) = (child for child in psutil.Process().children() if child.name() == "kube-apiserver")
    theirs, own = sum(server.cpu_times()[:2]), time.process_time()
    attach_seconds(fleet)
    return sum(server.cpu_times()[:2]) - theirs, time.process_time() - own


def _own_request(fleet):
    """The parameters and headers of the product's list, so that the download is the same one."""
    with mock.patch.object(Client, "request", autospec=True, side_effect=Client.request) as spy:
        attach_seconds(fleet)
    sent = next(call.kwargs for call in spy.call_args_list if call.args[2] == fleet.path)
    assert "watch" not in sent["params"]
    return sent["params"], sent["headers"]
