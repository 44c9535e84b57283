"""Who spilled, and whether the suggested object store is enough and not twice too much.

Each workload runs three times on real Ray in the sandbox: on a small store beside a job that does
not spill, on the suggested store, and on half of that.
"""

import argparse
import shlex
import tempfile
import time
from pathlib import Path

import kuberay_nb as kn
from kuberay_nb._core.quantities import MIB
from kuberay_nb._sandbox import lifecycle

NEIGHBOUR = """\
import ray, time
ray.init()
small = ray.remote(num_cpus=0)(lambda: 1)
while True:
    print("beside", ray.get(small.remote()), flush=True)
    time.sleep(0.5)
"""
HOLD = """\
import ray, numpy as np, time
ray.init()
@ray.remote(scheduling_strategy="SPREAD")
def make(): return np.ones(16 << 20, np.uint8)
def main():
    for epoch in range({epochs}):
        blocks = [make.remote() for _ in range({blocks})]
        ray.wait(blocks, num_returns=len(blocks), fetch_local=False)
        time.sleep(2)
        del blocks
main()
"""
SHUFFLE = """\
import ray
ray.init()
ray.data.range_tensor(1600, shape=(8192,), override_num_blocks=8).random_shuffle().materialize()
"""
# The sandbox gives no Pod a store over 512 MiB.
WORKLOADS = {
    "hold": (1, HOLD.format(epochs=1, blocks=12)),
    "shuffle": (1, SHUFFLE),
    "epochs": (2, HOLD.format(epochs=3, blocks=16)),
}
SETTLE_SECONDS = 5  # for Ray's totals


def python(source):
    return f"python -c {shlex.quote(source)}"


def spilled(cluster, source):
    """The job's id, and the bytes that Ray counted for the whole cluster."""
    run = cluster.submit(python(source))
    run.wait(quiet=True)
    time.sleep(SETTLE_SECONDS)
    return run.id, int(cluster.spill().spilled_total_bytes.sum())


def restart(cluster, spec):
    cluster.apply(spec, restart=True)
    cluster.wait(quiet=True)


def measure(cluster, name):
    pods, source = WORKLOADS[name]
    restart(cluster, cluster.spec.replace_group("data", replicas=pods, object_store="100Mi"))
    neighbour = cluster.submit(python(NEIGHBOUR))
    while "beside 1" not in neighbour.logs():
        time.sleep(1)
    job, total = spilled(cluster, source)
    neighbour.stop()
    jobs = cluster.spill(by="job").set_index("job").spilled_bytes
    print(cluster.spill(by="operator").to_string())
    print(f"{name}: {jobs[job] / total:.1%} of {total // MIB} MiB went to the job,", end=" ")
    print(f"and {jobs[neighbour.id]} bytes to its neighbour")
    spec = cluster.resized_spec(job)
    store = int(spec.group("data").to_manifest()["rayStartParams"]["object-store-memory"])
    for size in (store, store // 2):
        restart(cluster, cluster.spec.replace_group("data", object_store=size))
        job, total = spilled(cluster, source)
        own = cluster.spill(by="job").set_index("job").spilled_bytes[job]
        print(f"{name}: a store of {size // MIB} MiB spills {max(total, own) // MIB} MiB")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS))
    names = parser.parse_args().workloads
    with tempfile.TemporaryDirectory() as folder:
        home = Path(folder)
        try:
            with kn.connect(kubeconfig=lifecycle.up(home=home)) as k8s:
                data = kn.WorkerGroup("data", object_store="100Mi", spill=kn.SpillVolume("8Gi"))
                cluster = k8s.launch(kn.ClusterSpec("bench", workers=[data]))
                for name in names:
                    measure(cluster, name)
        finally:
            lifecycle.down(home=home)


if __name__ == "__main__":
    main()
