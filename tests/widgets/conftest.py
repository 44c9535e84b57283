import pytest

from kuberay_nb._core.timing import Throttle
from kuberay_widgets._dashboard import board


@pytest.fixture
def unthrottled(monkeypatch):
    """Repeated work is due at every tick."""
    monkeypatch.setattr(Throttle, "is_due", True)
    monkeypatch.setattr(board, "_MAYBE_HIDDEN_SECONDS", 0)
