import pytest

import kuberay_widgets as kw
from kuberay_nb._core.timing import Throttle
from kuberay_widgets._dashboard import board
from tests.widgets.studio_driver import errors


@pytest.fixture
def unthrottled(monkeypatch):
    """Repeated work is due at every tick."""
    monkeypatch.setattr(Throttle, "is_due", True)
    monkeypatch.setattr(board, "_MAYBE_HIDDEN_SECONDS", 0)


@pytest.fixture
def no_kubeconfig(tmp_path, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "absent"))
    monkeypatch.setenv("KUBERAY_NB_HOME", str(tmp_path / "home"))
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)


@pytest.fixture
def studio():
    studio = kw.Studio()
    yield studio
    assert errors(studio) == []
    studio.close()
