"""What an open dashboard of 1,001 Pods costs its kernel, beside another checkout's (`--against`).

Both run at once, each in a process of its own, so that they meet the same load. There is no
browser: the bytes are those of the messages that the widgets send to one.
"""

import json
import os
import subprocess
import sys
import time
from pathlib import Path
from unittest import mock

SECONDS = 120
SLACK = 1.1


def measure(bench):
    from benchmarks.dashboard import replayed_ray
    from benchmarks.dashboard.bench import Row

    fleet, here = bench.fleet(1000), Path(__file__).parents[2]
    with replayed_ray.serving(bench, fleet) as url:
        kernels = [
            subprocess.Popen(
                [sys.executable, __file__, fleet.kubeconfig, fleet.namespace, url],
                env={**os.environ, "PYTHONPATH": f"{checkout}{os.pathsep}{checkout}/widgets"},
                stdout=subprocess.PIPE,
            )
            for checkout in filter(None, (here, bench.against))
        ]
        own, *others = (json.loads(kernel.communicate()[0]) for kernel in kernels)
    for name in ("CPU ms", "requests", "kB to the browser"):
        for per in ("second", "round"):
            work = f"A dashboard of {len(fleet.pods):,} Pods: {name} a {per}"
            new = own[name] / own[per]
            if not others:
                yield Row(work, f"{new:.1f}", "none", True)
            for old in (theirs[name] / theirs[per] for theirs in others):
                ratio = f"{new:.1f}, {new / old:.2f}× the other checkout's ({old:.1f})"
                yield Row(work, ratio, f"≤ {SLACK}×", new <= SLACK * old)


def _kernel(kubeconfig, namespace, url):
    import ipywidgets

    import kuberay_nb as kn
    import kuberay_widgets as kw
    from benchmarks.dashboard.fleets import NAME
    from benchmarks.dashboard.replayed_ray import Redirect

    checkout = os.environ["PYTHONPATH"].split(os.pathsep)[0]
    assert kn.__file__.startswith(checkout) and kw.__file__.startswith(checkout)
    with kn.connect(kubeconfig=kubeconfig, namespace=namespace) as k8s:
        cluster = k8s.cluster(NAME)
        ray, dashboard = Redirect(cluster, url), kw.Dashboard(cluster)
        dashboard._view_count = 1
        ray.wait(4)
        sent = []

        def send(widget, message, buffers=None):
            sent.append(len(json.dumps(message)))

        with (
            mock.patch.object(ipywidgets.Widget, "_send", send),
            mock.patch.object(cluster._client, "request", wraps=cluster._client.request) as api,
            mock.patch.object(ray, "_get", wraps=ray._get) as asked,
        ):
            cpu, started, rounds = time.process_time(), time.monotonic(), 0
            while time.monotonic() - started < SECONDS:
                dashboard._updates.resume()  # as a browser's answer does
                ray.wait(1)
                rounds += 1
            costs = {
                "CPU ms": 1e3 * (time.process_time() - cpu),
                "requests": api.call_count + asked.call_count,
                "kB to the browser": sum(sent) / 1e3,
            }
        assert sent and cluster._monitor.state.chips
        print(json.dumps({**costs, "second": time.monotonic() - started, "round": rounds}))
        dashboard.close()


if __name__ == "__main__":
    _kernel(*sys.argv[1:])
