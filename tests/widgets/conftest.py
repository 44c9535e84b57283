import pytest

from kuberay_nb._core.timing import Throttle


@pytest.fixture
def unthrottled(monkeypatch):
    """Repeated work is due at every tick."""
    monkeypatch.setattr(Throttle, "is_due", True)
