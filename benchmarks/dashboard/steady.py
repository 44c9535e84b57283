"""What an open dashboard asks and sends for each round of polling while no Pod changes."""

import json
from typing import NamedTuple

from benchmarks.dashboard.bench import Row
from benchmarks.dashboard.notebook import open_dashboard

ROUNDS = 3
# Longer numbers and names alone make a page a little larger.
SLACK = 1.1

_COUNT = f"""
import json
from unittest import mock
with (
    mock.patch.object(cluster._client, "request", wraps=cluster._client.request) as kubernetes,
    mock.patch.object(ray, "_get", wraps=ray._get) as asked,
):
    ray.wait({ROUNDS})
calls = [(call.args[1], call.kwargs.get("params") or {{}}) for call in kubernetes.call_args_list]
to_ray = [call.args[0] for call in asked.call_args_list]
print(json.dumps([to_ray, [path for path, params in calls if "watch" not in params]]))
"""


class Traffic(NamedTuple):
    pods: int
    api_calls: int
    """Every request to the API server but a watch's renewal, so any list is among them."""
    requests: float
    bytes: float


def measure(bench):
    few, many = (_traffic(bench, bench.fleet(pods)) for pods in (500, 1000))
    calls = few.api_calls + many.api_calls
    yield Row("Steady state: list calls", f"{calls} in {2 * ROUNDS} ticks", "none", calls == 0)
    work = f"Steady state, {few.pods:,} → {many.pods:,} Pods"
    yield Row(
        f"{work}: requests per tick",
        f"{few.requests:.0f} → {many.requests:.0f}",
        "no growth",
        many.requests <= few.requests * SLACK,
    )
    yield Row(
        f"{work}: bytes to the browser per tick",
        f"{few.bytes / 1e3:.1f} → {many.bytes / 1e3:.1f} kB",
        "no growth",
        many.bytes <= few.bytes * SLACK,
    )


def _traffic(bench, fleet):
    frames = []

    def listen(page):
        page.on("websocket", lambda socket: socket.on("framereceived", lambda f: frames.append(f)))

    with open_dashboard(bench, fleet, cells=["ray.wait(1)", _COUNT], prepare=listen) as lab:
        lab.run(2)
        frames.clear()
        lab.run(3)
        sent = sum(map(len, frames))
        to_ray, to_kubernetes = json.loads(lab.output(3).inner_text())
    # The count may start amid a round's scrapes, so only whole rounds are taken.
    starts = [at for at, path in enumerate(to_ray) if path.startswith("/nodes")]
    requests = (starts[-1] - starts[0]) / (len(starts) - 1) + len(to_kubernetes) / ROUNDS
    return Traffic(len(fleet.pods), len(to_kubernetes), requests, sent / ROUNDS)
