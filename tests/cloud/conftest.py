"""Google's real clients, led to loopback by a key file and gcloud's endpoint variables."""

import pytest

from kuberay_nb.cloud import _client
from kuberay_nb.cloud._gke import InClusterResources
from tests.cloud.front import GkeFront
from tests.cloud.gke_server import GkeServer
from tests.cloud.google_server import GoogleServer


@pytest.fixture
def google(tmp_path, monkeypatch):
    server = GoogleServer()
    for name, value in server.environment(tmp_path).items():
        monkeypatch.setenv(name, value)
    monkeypatch.delenv("GOOGLE_CLOUD_PROJECT", raising=False)
    monkeypatch.setattr(_client, "_FIRST_RETRY_PAUSE", 0)
    monkeypatch.setattr(_client, "_FIRST_POLL_PAUSE", 0)
    monkeypatch.setattr(_client, "_GRACE_SECONDS", 60)
    yield server
    server.close()


@pytest.fixture
def gke(google):
    return GkeServer(google)


@pytest.fixture
def inside(google, gke, sandbox, admin, monkeypatch):
    """Puts the sandbox's API server in each GKE cluster, without what other tests left in it."""

    def left_by_tests(found):
        return found["metadata"].get("namespace") in earlier

    names = {found["metadata"]["name"] for found in admin.get("/api/v1/namespaces")["items"]}
    earlier, read = names - {"kube-system"}, InClusterResources.items
    monkeypatch.setattr(
        InClusterResources,
        "items",
        lambda *args, **options: [x for x in read(*args, **options) if not left_by_tests(x)],
    )
    front = GkeFront(google, sandbox)
    gke.fields = front.fields
    for cluster in gke.clusters.values():
        cluster.update(front.fields)
    yield front
    front.close()
