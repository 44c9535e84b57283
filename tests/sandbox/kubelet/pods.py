"""Bare Pods shaped like KubeRay's, so that these tests need no operator, and ways to reach them."""

import json
import socket
from http.client import HTTPConnection

from kubernetes import client, config
from kubernetes.stream import portforward

from tests.support.waiting import eventually

TOKEN = "a-token-for-tests"
IMAGE = "rayproject/ray:2.61.0-py311"
SECRET = {
    "apiVersion": "v1",
    "kind": "Secret",
    "metadata": {"name": "token"},
    "stringData": {"auth_token": TOKEN},
}
SERVICE = {
    "apiVersion": "v1",
    "kind": "Service",
    "metadata": {"name": "head-svc"},
    "spec": {"clusterIP": "None", "selector": {"name": "head"}},
}
TOKEN_ENV = {
    "name": "RAY_AUTH_TOKEN",
    "valueFrom": {"secretKeyRef": {"name": "token", "key": "auth_token"}},
}


def pod(name, *, container=None, **spec):
    container = {"name": "main", "image": IMAGE, **(container or {})}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "labels": {"name": name}},
        "spec": {"containers": [container], **spec},
    }


def ray_pod(name, flags, *, env=(), container=None, **spec):
    own_name = {"fieldRef": {"fieldPath": "metadata.name"}}
    ray = {
        "command": ["/bin/bash", "-c", "--"],
        "args": [f"ulimit -n 65536; ray start {flags} --block"],
        "env": [TOKEN_ENV, {"name": "RAY_CLOUD_INSTANCE_ID", "valueFrom": own_name}, *env],
    }
    return pod(name, container={**ray, **(container or {})}, **spec)


def worker_pod(name, flags="", **options):
    check = "until ray health-check --address head-svc:6379; do sleep 5; done"
    init = {"name": "wait-gcs-ready", "image": IMAGE, "command": ["bash", "-c", check]}
    return ray_pod(name, f"--address=head-svc:6379 {flags}", initContainers=[init], **options)


def disk(storage_class):
    claim = {
        "accessModes": ["ReadWriteOnce"],
        "storageClassName": storage_class,
        "resources": {"requests": {"storage": "10Gi"}},
    }
    return {"name": "ray-logs", "ephemeral": {"volumeClaimTemplate": {"spec": claim}}}


def on_tpu(accelerator, topology):
    return {
        "cloud.google.com/gke-tpu-accelerator": accelerator,
        "cloud.google.com/gke-tpu-topology": topology,
    }


AT_TMP_RAY = {"volumeMounts": [{"name": "ray-logs", "mountPath": "/tmp/ray"}]}
FOUR_CHIPS = {"resources": {"limits": {"google.com/tpu": "4"}}}


class Namespace:
    def __init__(self, kubectl, kubeconfig, name):
        self.name = name
        self.kubectl = lambda *args, **options: kubectl("-n", name, *args, **options)
        self._kubeconfig = str(kubeconfig)

    def apply(self, *objects):
        listing = {"apiVersion": "v1", "kind": "List", "items": objects}
        self.kubectl("apply", "-f", "-", input=json.dumps(listing))

    def get(self, *what):
        return json.loads(self.kubectl("get", *what, "-o", "json"))

    def until(self, name, *words):
        """Wait until kubectl's line for a Pod has all these words."""

        def shows():
            line = self.kubectl("get", "pod", name, "--no-headers")
            assert set(words) <= set(line.split()), line
            return True

        eventually(shows, timeout=300)

    def event(self, name, reason):
        selector = f"--field-selector=involvedObject.name={name},reason={reason}"
        return eventually(lambda: self.get("events", selector)["items"])[0]["message"]

    def forward(self, name, port):
        api = client.CoreV1Api(config.new_client_from_config(self._kubeconfig))
        connect = api.connect_get_namespaced_pod_portforward
        return portforward(connect, name, self.name, ports=str(port))

    def http(self, path, body=None, *, pod="head", port=8265, token=TOKEN, method=None):
        """The status and text of one request to a Pod's port."""
        connection = HTTPConnection("pod")
        connection.sock = socket.socket(fileno=self.forward(pod, port).socket(port).detach())
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        try:
            connection.request(method or ("POST" if body else "GET"), path, body, headers)
            response = connection.getresponse()
            return response.status, response.read().decode()
        finally:
            connection.close()

    def submit(self, entrypoint, **options):
        status, text = self.http("/api/jobs/", json.dumps({"entrypoint": entrypoint, **options}))
        assert status == 200, text
        return json.loads(text)["submission_id"]

    def job(self, job):
        return json.loads(self.http(f"/api/jobs/{job}")[1])

    def job_log(self, job):
        return json.loads(self.http(f"/api/jobs/{job}/logs")[1])["logs"]

    def finished(self, job):
        eventually(lambda: self.job(job)["status"] in ("SUCCEEDED", "FAILED"), timeout=300)
        return self.job(job)
