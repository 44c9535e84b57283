"""Kueue's objects, in few words."""

import kuberay_nb as kn

API = "/apis/kueue.x-k8s.io/v1beta2"
TPU = "google.com/tpu"
SPOT = "cloud.google.com/gke-spot"
POOL = "cloud.google.com/gke-nodepool"
PRIORITY = "kueue.x-k8s.io/priority-class"
_PLURALS = {
    "Topology": "topologies",
    "WorkloadPriorityClass": "workloadpriorityclasses",
}


def kueue_object(kind, name, namespace=None, **fields):
    metadata = {"name": name} | ({"namespace": namespace} if namespace else {})
    return {"apiVersion": API.removeprefix("/apis/"), "kind": kind, "metadata": metadata, **fields}


def collection(kind, namespace=None):
    where = f"/namespaces/{namespace}" if namespace else ""
    return f"{API}{where}/{_PLURALS.get(kind, f'{kind.lower()}s')}"


def create(client, body):
    return client.create(collection(body["kind"], body["metadata"].get("namespace")), body)


def flavor(name, **spec):
    return kueue_object("ResourceFlavor", name, spec=spec)


def resource_group(quotas):
    """From `{flavor: {resource: its nominal quota, or all its fields}}`."""

    def resources(amounts):
        return [
            {"name": name, **(quota if isinstance(quota, dict) else {"nominalQuota": quota})}
            for name, quota in amounts.items()
        ]

    flavors = [{"name": name, "resources": resources(amounts)} for name, amounts in quotas.items()]
    return {"coveredResources": list(next(iter(quotas.values()))), "flavors": flavors}


def cluster_queue(name, *groups, **spec):
    spec = {"namespaceSelector": {}, "resourceGroups": list(map(resource_group, groups)), **spec}
    return kueue_object("ClusterQueue", name, spec=spec)


def local_queue(name, namespace, target=None, **spec):
    return kueue_object(
        "LocalQueue", name, namespace, spec={"clusterQueue": target or name, **spec}
    )


def workload(name, namespace, queue, requests, *, priority=0):
    """A Workload with no job behind it, which takes quota and makes no Pod."""
    container = {"name": "c", "image": "none", "resources": {"requests": requests}}
    pod = {"containers": [container], "tolerations": [{"operator": "Exists"}]}
    pod_set = {"name": "main", "count": 1, "template": {"spec": pod}}
    spec = {"queueName": queue, "priority": priority, "podSets": [pod_set]}
    return kueue_object("Workload", name, namespace, spec=spec)


def queued(name, queue, *workers):
    """A design whose head has one CPU and 4Gi."""
    head, scheduler = kn.Head(cpu=1, memory="4Gi"), kn.Scheduler("kueue", queue=queue)
    return kn.ClusterSpec(name, head=head, workers=workers, scheduler=scheduler)
