"""Objects as an API server holds them. Ages are in seconds before the snapshot."""

from datetime import datetime, timedelta, timezone

import kuberay_nb as kn
from kuberay_nb._core import labels
from kuberay_nb._doctor.snapshot import record

NOW = datetime(2026, 9, 1, 12, tzinfo=timezone.utc)
OLD = 1200
V6E = kn.Slice("v6e", "4x4")
TPU_LABELS = {labels.TPU_ACCELERATOR: V6E.gke_accelerator, labels.TPU_TOPOLOGY: "4x4"}
IMAGE = "rayproject/ray:2.56.0-py311"


def ago(seconds):
    return (NOW - timedelta(seconds=seconds)).strftime("%Y-%m-%dT%H:%M:%SZ")


def snapshot(objects, *, unread=None):
    kinds = ["Pod", "Event", "PersistentVolumeClaim", "CustomResourceDefinition"]
    return [record(time=NOW, collected=kinds, unread=unread or {}), *objects]


def thing(kind, name, *, age=OLD, meta=None, **fields):
    metadata = {"name": name, "uid": f"{kind}-{name}", "creationTimestamp": ago(age)}
    return {"apiVersion": "v1", "kind": kind, "metadata": {**metadata, **(meta or {})}, **fields}


def owned(kind="RayCluster"):
    return {"ownerReferences": [{"kind": kind, "name": "demo", "uid": f"{kind}-demo"}]}


def ray(kind, spec, status, meta=None):
    made = thing(kind, "demo", age=9000, meta={"generation": 1, **(meta or {})})
    return {**made, "apiVersion": "ray.io/v1", "spec": spec, "status": status}


def cluster_spec(**group):
    design = kn.ClusterSpec("demo", image=IMAGE, workers=[kn.WorkerGroup("g", **group)])
    return design.to_manifest()["spec"]


def cluster(*, meta=None, spec=None, status=None, **group):
    status = {"desiredCPU": "1"} if status is None else status
    return ray("RayCluster", {**cluster_spec(**group), **(spec or {})}, status, meta)


def job(**status):
    spec = {"entrypoint": "python a.py", "shutdownAfterJobFinishes": True}
    return ray("RayJob", {**spec, "rayClusterSpec": cluster_spec()}, status)


def service(**status):
    config = "applications: [{name: a, import_path: 'a:app'}]"
    return ray("RayService", {"serveConfigV2": config, "rayClusterConfig": cluster_spec()}, status)


def condition(name, status, **fields):
    return {"type": name, "status": str(status), "lastTransitionTime": ago(OLD), **fields}


def pod(group="g", n=0, *, age=OLD, on="n0", state=None, ready=None, **more):
    """Ready, unless it has a `state`. `more` takes meta, spec, limits and `last`, an ending."""
    is_head, ready = group == "headgroup", state is None if ready is None else ready
    marks = {labels.RAY_CLUSTER: "demo", labels.RAY_GROUP: group, labels.RAY_REPLICA_INDEX: "0"}
    marks[labels.RAY_NODE_TYPE] = "head" if is_head else "worker"
    limits = more.get("limits", {"cpu": "1", "memory": "4Gi"})
    container = {"name": "ray", "image": IMAGE, "resources": {"limits": limits}}
    current = {"name": "ray", "image": IMAGE, "ready": ready}
    current["state"] = state or {"running": {"startedAt": ago(age)}}
    if "last" in more:
        current.update(lastState={"terminated": more["last"]}, restartCount=3)
    return thing(
        "Pod",
        f"demo-head-{n:05}" if is_head else f"demo-{group}-worker-{n:05}",
        age=age,
        meta={"labels": marks, **more.get("meta", {})},
        spec={"containers": [container], "nodeName": on, **more.get("spec", {})},
        status={
            "phase": "Pending" if "waiting" in current["state"] else "Running",
            "conditions": [condition("Ready", ready, lastTransitionTime=ago(age))],
            "containerStatuses": [current],
        },
    )


def pending(said="0/1 nodes are available: 1 Insufficient cpu.", **options):
    made = pod(on=None, **options)
    conditions = [condition("PodScheduled", False, message=said)] if said else []
    return {**made, "status": {"phase": "Pending", "conditions": conditions}}


def host(n, *, make=pod, told=True, **options):
    spec = {"nodeSelector": TPU_LABELS, "subdomain": "demo-headless" if told else None}
    return make(n=n, spec=spec, limits={labels.TPU_RESOURCE: "4"}, **options)


def waiting(reason, message=""):
    return {"waiting": {"reason": reason, "message": message}}


def node(name="n0", *, pool="a", ready=True, marks=None, **spec):
    room = {"cpu": "8", "memory": "32Gi", labels.TPU_RESOURCE: "4"}
    meta = {"labels": {labels.NODE_POOL: pool, **(marks or {})}}
    status = {"allocatable": room, "conditions": [condition("Ready", ready)]}
    return thing("Node", name, meta=meta, spec=spec, status=status)


def event(reason, message="", *, about="Pod/demo-g-worker-00000", age=10):
    kind, name = about.split("/")
    fields = {"reason": reason, "message": message, "involvedObject": {"kind": kind, "name": name}}
    return thing("Event", f"{name}.{reason}", age=age, **fields)


def operator(*args, up=True, image="quay.io/kuberay/operator:v1.7.0", name="kuberay-operator"):
    template = {"spec": {"containers": [{"image": image, "args": list(args)}]}}
    return thing(
        "Deployment",
        name,
        meta={"labels": {"app.kubernetes.io/name": "kuberay"}},
        spec={"replicas": 1, "template": template},
        status={"availableReplicas": int(up)},
    )
