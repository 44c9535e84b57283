"""A real etcd and API server of these tests' own, to kill at will. No operator moves the Pods."""

import asyncio
import contextlib
import uuid

import aiohttp
import ephemeral_port_reserve
import pytest

import kuberay_nb as kn
from kuberay_nb._kube import paths, watch
from kuberay_nb._kube.auth import find_target
from kuberay_nb._kube.client import Client
from kuberay_nb._sandbox.api import AsyncClient
from kuberay_nb._sandbox.control_plane import ControlPlane
from kuberay_nb._sandbox.crds import install_crds
from kuberay_nb._sandbox.credentials import USER, Credentials
from kuberay_nb._sandbox.home import Home
from tests.monitor.faults.proxy import Proxy
from tests.support.waiting import eventually


class Server:
    def __init__(self, home, lock):
        self.folder = home.control_plane
        for folder in self.folder, home.logs:
            folder.mkdir()
        self.credentials = Credentials(self.folder)
        port = ephemeral_port_reserve.reserve()
        self.plane = ControlPlane(home, self.credentials, port=port, lock_fd=lock.fileno())
        self.credentials.write_kubeconfig(home.kubeconfig, server=self.plane.server, user=USER)
        self.client = Client(find_target(kubeconfig=home.kubeconfig))

    def start(self):
        def is_ready():
            self.plane.check()
            with contextlib.suppress(kn.Error):
                return self.client.read("/readyz", {})

        self.plane.start_api_server()
        eventually(is_ready)

    def kill(self):
        process = self.plane._running["kube-apiserver"]
        process.kill()
        process.wait()

    async def install_crds(self):
        async with aiohttp.ClientSession(
            self.plane.server,
            connector=aiohttp.TCPConnector(ssl=self.credentials.client_tls()),
            headers={"Authorization": f"Bearer {self.credentials.tokens[USER]}"},
        ) as session:
            await install_crds(AsyncClient(session), None)


class Scene:
    """A namespace with the RayCluster `demo`, changed behind the proxy's back."""

    def __init__(self, client):
        self.client, self.namespace = client, f"test-{uuid.uuid4().hex[:8]}"
        client.create("/api/v1/namespaces", {"metadata": {"name": self.namespace}})
        account = {"metadata": {"name": "default"}}
        client.create(paths.core(self.namespace, "serviceaccounts"), account)
        self.pods = {}

    def make_cluster(self):
        manifest = kn.ClusterSpec("demo").to_manifest()
        made = self.client.create(paths.ray(self.namespace, "rayclusters"), manifest)
        self.uid = made["metadata"]["uid"]

    def delete_cluster(self):
        self.client.delete(paths.ray(self.namespace, "rayclusters", "demo"), uid=self.uid)

    def add_pod(self):
        name = f"demo-w-worker-{uuid.uuid4().hex[:5]}"
        owner = {"apiVersion": "ray.io/v1", "kind": "RayCluster", "name": "demo", "uid": self.uid}
        labels = {"ray.io/cluster": "demo", "ray.io/group": "w"}
        pod = {
            "metadata": {"name": name, "labels": labels, "ownerReferences": [owner]},
            "spec": {"containers": [{"name": "ray", "image": "ray"}]},
        }
        made = self.client.create(paths.core(self.namespace, "pods"), pod)
        self.pods[name] = made["metadata"]["uid"]
        return name

    def replace_a_pod(self):
        name = next(iter(self.pods))
        self.client.delete(paths.core(self.namespace, "pods", name), uid=self.pods.pop(name))
        self.add_pod()


@pytest.fixture(scope="package")
def server(tmp_path_factory):
    home = Home(tmp_path_factory.mktemp("faults"))
    with home.alive_lock.open("w") as lock:
        server = Server(home, lock)
        try:
            server.plane.start_etcd()
            server.start()
            asyncio.run(server.install_crds())
            yield server
        finally:
            server.client.close()
            server.plane.stop()


@pytest.fixture
def scene(server):
    scene = Scene(server.client)
    scene.make_cluster()
    scene.add_pod()
    scene.add_pod()
    return scene


@pytest.fixture
def proxy(server):
    with Proxy(server.plane.server, server.folder) as proxy:
        yield proxy


@pytest.fixture
def user(server):
    return {"token": server.credentials.tokens[USER]}


@pytest.fixture
def k8s(scene, proxy, user, tmp_path, monkeypatch):
    monkeypatch.setattr(watch, "_FIRST_BACKOFF_SECONDS", 0.1)
    monkeypatch.setattr(watch, "_LAST_BACKOFF_SECONDS", 0.4)
    config = proxy.write_kubeconfig(tmp_path / "config", user, namespace=scene.namespace)
    with kn.connect(kubeconfig=config) as connection:
        yield connection
