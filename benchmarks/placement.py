"""Placement on 500 and 5,000 Nodes, against downloading the lists that it reads."""

import statistics
import time
from concurrent.futures import ThreadPoolExecutor

import kuberay_nb as kn
from benchmarks.api_server import api_server
from kuberay_nb._core import labels
from kuberay_nb._doctor.placement.place import place
from kuberay_nb._kube import capacity, paths

SIZES, PODS_PER_NODE, ROUNDS = (500, 5000), 4, 7
TPU = kn.Slice("v6e", "4x4")


def is_tpu(index):
    return index % 20 >= 4


def node(index):
    """Four fifths are hosts of 4-host slices. The rest are CPU nodes, in ten pools."""
    name = f"node-{index}"
    found = {"kubernetes.io/hostname": name, labels.ZONE: "us-east5-a"}
    room, taints = {"cpu": "63770m", "memory": "240Gi", "pods": "110"}, []
    found[labels.NODE_POOL] = f"cpu-{index // 20 % 10}"
    if is_tpu(index):
        found[labels.NODE_POOL] = f"slice-{index // 4}"
        found |= {labels.TPU_ACCELERATOR: TPU.gke_accelerator, labels.TPU_TOPOLOGY: TPU.topology}
        room |= {"cpu": "179480m", "memory": "690Gi", labels.TPU_RESOURCE: "4"}
        taints = [{"key": labels.TPU_RESOURCE, "value": "present", "effect": "NoSchedule"}]
    status = {"capacity": room, "allocatable": room}
    return {
        "metadata": {"name": name, "labels": found},
        "spec": {"taints": taints},
        "status": status,
    }


def pod(index, slot):
    """Small Pods of 150 sizes, and another cluster's slice in every other pool."""
    wants, found = {"cpu": f"{100 + index % 50 * 10}m", "memory": f"{256 * (slot + 1)}Mi"}, {}
    if slot == 0 and is_tpu(index) and index // 4 % 2:
        wants = {"cpu": "160", "memory": "590Gi", labels.TPU_RESOURCE: "4"}
        found = {labels.RAY_CLUSTER: "other", labels.RAY_REPLICA_NAME: f"tpu-{index // 4}"}
    container = {"name": "c", "image": "ray", "resources": {"requests": wants, "limits": wants}}
    spec = {"nodeName": f"node-{index}", "containers": [container]}
    return {"metadata": {"name": f"pod-{index}-{slot}", "labels": found}, "spec": spec}


def add_node(client, index):
    created = client.create(paths.NODES, node(index))
    created["spec"] = node(index)["spec"]  # without the not-ready taint that admission adds
    client._write("PUT", f"{paths.NODES}/node-{index}", created, {})
    for slot in range(PODS_PER_NODE):
        client.create(paths.core("default", "pods"), pod(index, slot), fieldValidation="Ignore")


def design(nodes):
    workers = [
        kn.WorkerGroup("tpu", accelerator=TPU, replicas=nodes // 20),
        kn.WorkerGroup("prep", cpu=8, memory="32Gi", replicas=nodes // 5),
        kn.WorkerGroup("eval", cpu=3, memory="48Gi", replicas=nodes // 10),
    ]
    return kn.ClusterSpec("bench", workers=workers).to_manifest()


def one_round(client, manifest):
    capacity._requests.cache_clear()
    capacity._amounts.cache_clear()
    started = time.perf_counter()
    nodes, pods = client.read(paths.NODES, {}), client.read(paths.ALL_PODS, capacity._LIVE_PODS)
    downloaded = time.perf_counter()
    read = capacity.decode_capacity(nodes, pods)
    decoded = time.perf_counter()
    placement = place(manifest, read, namespace="ml")
    ended = time.perf_counter()
    assert placement.fits is True, placement.reason
    return downloaded - started, decoded - downloaded, ended - decoded, len(nodes) + len(pods)


def main():
    medians = {}
    with api_server() as client:
        for start, size in zip((0, *SIZES), SIZES, strict=False):
            with ThreadPoolExecutor(8) as pool:
                list(pool.map(lambda index: add_node(client, index), range(start, size)))
            rounds = [one_round(client, design(size)) for _ in range(ROUNDS)]
            medians[size] = download, decode, placing, length = [
                statistics.median(column) for column in zip(*rounds, strict=True)
            ]
            print(
                f"{size} Nodes, {size * PODS_PER_NODE} Pods, {length / 1e6:.0f} MB: download "
                f"{download:.2f} s, decode {decode:.3f} s, place {placing:.3f} s; "
                f"place/download {placing / download:.2f}, with decoding "
                f"{(placing + decode) / download:.2f}",
                flush=True,
            )
    small, large = (medians[size] for size in SIZES)
    with_decoding = (large[1] + large[2]) / (small[1] + small[2])
    print(f"Ten times the size: {large[2] / small[2]:.1f}x, with decoding {with_decoding:.1f}x")


if __name__ == "__main__":
    main()
