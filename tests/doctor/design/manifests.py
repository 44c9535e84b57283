"""Valid manifests, and a short way to break them."""

import copy

from kuberay_nb._core.manifest import put
from kuberay_nb._doctor.resource import CLUSTER_PATHS

IMAGE = "rayproject/ray:2.56.0-py311"
TPU = "google.com/tpu"
ACCELERATOR, TOPOLOGY = (f"cloud.google.com/gke-tpu-{name}" for name in ("accelerator", "topology"))
SERVE = "applications:\n- name: a\n  import_path: app:main\n"


def _group(limits, **pod):
    container = {"name": "ray", "image": IMAGE, "resources": {"limits": limits}}
    return {"rayStartParams": {}, "template": {"spec": {"containers": [container], **pod}}}


def valid(kind="RayCluster"):
    """A head, a CPU group and a v6e 4x4 slice."""
    size, selector = {"cpu": "2", "memory": "8Gi"}, {ACCELERATOR: "tpu-v6e-slice", TOPOLOGY: "4x4"}
    tpu = _group({**size, TPU: "4"}, nodeSelector=selector)
    cluster = {
        "rayVersion": "2.56.0",
        "headGroupSpec": _group({**size}),
        "workerGroupSpecs": [
            {"groupName": "cpu", "replicas": 1, **_group({**size})},
            {"groupName": "tpu", "replicas": 1, "numOfHosts": 4, **tpu},
        ],
    }
    job = {"entrypoint": "python a.py", "shutdownAfterJobFinishes": True, "rayClusterSpec": cluster}
    specs = {
        "RayCluster": cluster,
        "RayJob": job,
        "RayService": {"serveConfigV2": SERVE, "rayClusterConfig": cluster},
    }
    return {"apiVersion": "ray.io/v1", "kind": kind, "metadata": {"name": "a"}, "spec": specs[kind]}


def changed(changes, kind="RayCluster"):
    """Keys are paths such as `workers ray image`, with the short names below. None removes."""
    cluster = CLUSTER_PATHS[kind]
    short = {
        "cluster": cluster,
        "head": (*cluster, "headGroupSpec"),
        "workers": (*cluster, "workerGroupSpecs", 0),
        "slice": (*cluster, "workerGroupSpecs", 1),
        "pod": ("template", "spec"),
        "ray": ("template", "spec", "containers", 0),
        "params": ("rayStartParams",),
        "max": ("resources", "limits"),
    }
    manifest = valid(kind)
    for words, value in changes.items():
        steps = (short.get(w, (int(w) if w.isdigit() else w,)) for w in words.split())
        put(manifest, sum(steps, ()), copy.deepcopy(value))
    return manifest
