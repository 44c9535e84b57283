"""The request panel's form. Real requests are in tests/api/serving."""

from types import SimpleNamespace
from unittest.mock import Mock

import pytest

import kuberay_nb as kn
import kuberay_widgets as kw
from kuberay_widgets import _request_panel
from tests.widgets.studio_driver import enter, errors, press, sees, words

TEN = {"Prompts, one a line": "\n".join("abcdefghij")}


@pytest.fixture
def counts(monkeypatch):
    """How many requests each click on Send asked for."""
    asked = []

    def prepare(_service, _calls, *, count, concurrency):
        asked.append(count)
        return SimpleNamespace(count=count, outcomes=[], run=Mock(), stop=Mock())

    monkeypatch.setattr(_request_panel, "prepare_requests", prepare)
    return asked


@pytest.fixture
def panel():
    service = Mock(spec=kn.Service)
    service.name = "images"
    panel = kw.RequestPanel(service)
    yield panel
    panel.close()


def test_every_typed_prompt_is_sent_unless_the_user_asks_for_fewer(panel, counts):
    enter(panel, **TEN)
    press(panel, "Send")
    sees(panel, "Stopped: 0 of 10")
    assert "left out" not in words(panel)
    enter(panel, Requests=8, Path="/other")
    press(panel, "Send")
    sees(panel, "2 prompts left out")
    assert counts == [10, 8]


def test_an_error_goes_when_the_form_is_edited(panel, counts):
    enter(panel, Named="", **TEN)
    press(panel, "Send")
    assert errors(panel)
    enter(panel, Named="prompt")
    assert not errors(panel)
