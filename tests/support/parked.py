"""Clusters whose Pods no node takes, so that no Ray starts, and ways to play their kubelet."""

import kuberay_nb as kn
from kuberay_nb._kube import paths
from kuberay_nb._kube.kubeconfig import Kubeconfig
from tests.support.fake_api import write_kubeconfig
from tests.support.waiting import eventually

NOWHERE = {"pool": "absent"}
SECRET = "planted-credential"


def design(**changes):
    """Two slices of two hosts in `tpu`, and two Pods in `cpu`."""
    slices = kn.Slice("v5p", "2x2x2")
    workers = [
        kn.WorkerGroup("tpu", accelerator=slices, replicas=2, node_selector=NOWHERE),
        kn.WorkerGroup("cpu", replicas=2, node_selector=NOWHERE, env={"HF_TOKEN": SECRET}),
    ]
    spec = kn.ClusterSpec("demo", head=kn.Head(node_selector=NOWHERE), workers=workers)
    return spec.replace(**changes)


def launched(k8s, spec=None):
    cluster = k8s.launch(spec or design())
    eventually(lambda: len(cluster.pods()) == 7)
    return cluster


def names(cluster, group):
    pods = cluster.pods()
    return list(pods[pods.group == group].pod)


def stored(k8s):
    return k8s._resource("demo")


def edit_pod(k8s, pod, path, value, *subresource):
    where = paths.core(k8s.namespace, "pods", pod, *subresource)
    k8s._client.patch(where, [{"op": "add", "path": path, "value": value}])


def make_ready(k8s, cluster):
    for pod in cluster.pods().pod:
        ready = [{"type": "Ready", "status": "True"}]
        edit_pod(k8s, pod, "/status/conditions", ready, "status")


def user(k8s, kubectl, sandbox, folder, *, cluster_verbs):
    """A connection that may read Pods and events, and do only this to clusters."""
    namespace = k8s.namespace
    for role, resources, verbs in (
        ("pods", "pods,events", "get,list,watch"),
        ("clusters", "rayclusters", cluster_verbs),
    ):
        create = ("-n", namespace, "create")
        kubectl(*create, "role", role, f"--resource={resources}", f"--verb={verbs}")
        account = f"--serviceaccount={namespace}:default"
        kubectl(*create, "rolebinding", role, f"--role={role}", account)
    token = kubectl("-n", namespace, "create", "token", "default").strip()
    server = Kubeconfig([sandbox]).context(None).cluster
    config = write_kubeconfig(folder / "config", server, {"token": token}, namespace=namespace)
    return kn.connect(kubeconfig=config)
