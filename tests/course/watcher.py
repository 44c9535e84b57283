"""Runs inside a lesson's kernel, and notices what Jupyter would let pass."""

import inspect
import threading

from IPython import get_ipython

from kuberay_widgets._base import Banner
from tests.course.expectations import EXPECTATIONS, ON_SCREEN
from tests.widgets.looking import parts

_problems = []


def start():
    report = Banner.report

    def note_banner(banner, action, error):
        if error is not None:
            _problems.append(f"A widget's banner showed: {error}")
        report(banner, action, error)

    def note_thread(failure):
        if failure.exc_type is not SystemExit:
            _problems.append(f"A background thread raised {failure.exc_value!r}")

    Banner.report, threading.excepthook = note_banner, note_thread


def after(lesson, cell, shown):
    """Fail unless all is well after a cell, and as its expectation says."""
    assert not _problems, "\n".join(_problems)
    for words in ON_SCREEN.get((lesson, cell), ()):
        states = [part.get_state() for part in parts(get_ipython().displayhook._)]
        assert words in str(states), f"The lesson names {words!r}, which its widget lacks."
    if expectation := EXPECTATIONS.get((lesson, cell)):
        known = {**get_ipython().user_ns, "shown": shown}
        expectation(*(known[name] for name in inspect.signature(expectation).parameters))
