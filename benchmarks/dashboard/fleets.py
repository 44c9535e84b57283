"""RayClusters of running TPU Pods on the API server, as the operator and kubelets leave them."""

import contextlib
import json
import secrets
from concurrent.futures import ThreadPoolExecutor

from kubernetes import client as typed
from kubernetes import config

import kuberay_nb as kn
from kuberay_nb._core import labels
from kuberay_nb._kube import paths
from kuberay_nb._sandbox.admission import mutate_pod
from kuberay_nb._sandbox.crds import built_in_crds
from tests.sandbox.operator.building import build_pod
from tests.support.waiting import eventually

NAME = "train"
SELECTOR = f"{labels.RAY_CLUSTER}={NAME}"
_HOSTS = 4
_STARTED = "2026-01-01T00:00:00Z"
_CONDITIONS = "PodReadyToStartContainers Initialized Ready ContainersReady PodScheduled"


def install_crds(client):
    schemas = client.get("/openapi/v3/api/v1")["components"]["schemas"]
    for crd in built_in_crds(schemas):
        client.create("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", crd)

    def served():
        with contextlib.suppress(kn.Error):
            return client.get(paths.RAY_API) and client.get(paths.ray("default", "rayclusters"))

    eventually(served)


class Fleet:
    """A head and about `workers` hosts of v6e 4x4 slices, in a namespace of their own."""

    def __init__(self, client, workers):
        self.client, self.namespace = client, f"pods-{workers}"
        self.kubeconfig = str(client._target.files[0])
        self.path = paths.core(self.namespace, "pods")
        slices = workers // _HOSTS
        resource = self._create_cluster(slices)
        places = [("tpu", *divmod(index, _HOSTS)) for index in range(slices * _HOSTS)]
        with ThreadPoolExecutor(4) as pool:
            self.pods = list(
                pool.map(
                    lambda host: self._create_pod(resource, host[0], *host[1]),
                    enumerate([(labels.HEAD_GROUP, 0, 0), *places]),
                )
            )

    def connect(self):
        return kn.connect(kubeconfig=self.kubeconfig, namespace=self.namespace)

    def typed_api(self):
        api = config.new_client_from_config(self.kubeconfig)
        api.set_default_header("Accept-Encoding", "gzip")
        return typed.CoreV1Api(api)

    def set_ready(self, name, ready):
        self._patch_status(name, {"conditions": [{"type": "Ready", "status": str(ready)}]})

    def _create_cluster(self, slices):
        self.client.create("/api/v1/namespaces", {"metadata": {"name": self.namespace}})
        account = {"metadata": {"name": "default"}}
        self.client.create(paths.core(self.namespace, "serviceaccounts"), account)
        tpu = kn.WorkerGroup(
            "tpu",
            accelerator=kn.Slice("v6e", "4x4"),
            replicas=slices,
            spill=kn.SpillVolume("200Gi"),
        )
        manifest = kn.ClusterSpec(NAME, workers=[tpu]).to_manifest()
        return self.client.create(paths.ray(self.namespace, "rayclusters"), manifest)

    def _create_pod(self, resource, index, group, replica, host):
        pod = mutate_pod(build_pod(resource, group, replica=replica, host=host))
        pod["metadata"]["name"] = f"{pod['metadata']['generateName']}{index:05x}"
        pod["spec"]["nodeName"] = f"gke-tpu-{replica:08x}-{host:04x}"
        pod = self.client.create(self.path, pod)
        name = pod["metadata"]["name"]
        self._patch_status(name, _running(pod["spec"], f"127.1.{index // 250}.{index % 250 + 1}"))
        return name

    def _patch_status(self, name, status):
        self.client.request(
            "PATCH",
            f"{self.path}/{name}/status",
            params={"fieldManager": "kubelet"},
            headers={"Content-Type": "application/strategic-merge-patch+json"},
            body=json.dumps({"status": status}).encode(),
        )


def _running(spec, ip):
    ended = {"exitCode": 0, "reason": "Completed", "startedAt": _STARTED, "finishedAt": _STARTED}
    return {
        "phase": "Running",
        "conditions": [
            {"type": kind, "status": "True", "lastTransitionTime": _STARTED}
            for kind in _CONDITIONS.split()
        ],
        "hostIP": ip,
        "hostIPs": [{"ip": ip}],
        "podIP": ip,
        "podIPs": [{"ip": ip}],
        "startTime": _STARTED,
        "initContainerStatuses": [
            _container(container, {"terminated": ended})
            for container in spec.get("initContainers", [])
        ],
        "containerStatuses": [
            _container(container, {"running": {"startedAt": _STARTED}})
            for container in spec["containers"]
        ],
    }


def _container(container, state):
    return {
        "name": container["name"],
        "image": container["image"],
        "imageID": f"{container['image']}@sha256:{'5e' * 32}",
        "containerID": f"containerd://{secrets.token_hex(32)}",
        "ready": True,
        "started": "running" in state,
        "restartCount": 0,
        "state": state,
    }
