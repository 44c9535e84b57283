"""What real Ray answers for a TPU host that has spilled, taken from a sandbox of its own."""

import json
import shlex
from typing import NamedTuple

import kuberay_nb as kn
from kuberay_nb._ray import metrics
from kuberay_nb._sandbox import lifecycle
from tests.support.waiting import eventually

_SPILL = """
import time, ray
@ray.remote(resources={"TPU": 4})
def spill():
    kept = [ray.put(bytes(20 * 2**20)) for _ in range(10)]
    time.sleep(600)
ray.get(spill.remote())
"""


class Answers(NamedTuple):
    summary: dict
    """With the TPU host alone."""
    scrape: bytes
    jobs: list


def capture(home):
    tpu = kn.WorkerGroup(
        "tpu", accelerator=kn.Slice("v5e", "2x2"), object_store="100Mi", spill=kn.SpillVolume("8Gi")
    )
    try:
        with kn.connect(kubeconfig=lifecycle.up(home=home)) as k8s:
            cluster = k8s.launch(kn.ClusterSpec("real", workers=[tpu]))
            cluster.wait(quiet=True)
            cluster.submit(f"python -c {shlex.quote(_SPILL)}")
            return eventually(lambda: _answers(cluster._monitor))
    finally:
        lifecycle.down(home=home)


def _answers(monitor):
    reply = json.loads(monitor.ray.request("GET", metrics.SUMMARY_PATH))
    reply["data"]["summary"] = hosts = [
        node
        for node in reply["data"]["summary"]
        if node.get("tpus") and node["raylet"].get("storeStats", {}).get("spilledBytesTotal")
    ]
    if not hosts:
        return None
    scrape = monitor.ray.scrape(monitor.state.pods[-1])
    jobs = monitor.ray.items("/api/jobs/")
    return Answers(reply, scrape, jobs) if b'State="Spilled"' in scrape else None
