import pytest

from kuberay_nb._monitor import poller
from tests.monitor.scripted import scripted


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    """A head and two TPU hosts. A round waits for its scrapes, however busy the machine."""
    monkeypatch.setattr(poller, "_SCRAPE_WAIT_SECONDS", 60)
    with scripted(tmp_path) as cluster:
        yield cluster
