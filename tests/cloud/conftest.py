"""Google's real clients, led to loopback by a key file and gcloud's endpoint variables."""

import pytest

from kuberay_nb.cloud import _client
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
    yield server
    server.close()


@pytest.fixture
def gke(google):
    return GkeServer(google)
