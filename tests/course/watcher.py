"""Runs inside a lesson's kernel, and notices what Jupyter would let pass."""

import threading

from IPython import get_ipython

from kuberay_widgets._base import Banner

_problems = []
_verdicts = []


def start():
    threading.excepthook = _note_thread
    get_ipython().display_pub.register_hook(_note_verdict)
    get_ipython().events.register("pre_run_cell", _forget_verdicts)
    _watch_banners()


def expect_verdict(*, solved):
    """About the cell before this one. A surprise is kept for the end, after the clean-up."""
    if not _verdicts:
        _problems.append("A check cell showed no verdict.")
    elif (set(_verdicts) == {"Correct."}) != solved:
        surprise = "A solution does not pass" if solved else "An exercise passes unsolved"
        _problems.append(f"{surprise}: {_verdicts}")


def expect_no_problems():
    assert not _problems, "\n".join(_problems)


def _note_thread(failure):
    if failure.exc_type is not SystemExit:
        _problems.append(f"A background thread raised {failure.exc_value!r}")


def _note_verdict(message):
    text = message["content"].get("data", {}).get("text/plain", "")
    if text.startswith(("Correct.", "Not yet.")):
        _verdicts.append(text)
    return message


def _forget_verdicts(cell):
    if "expect_verdict" not in cell.raw_cell:
        _verdicts.clear()


def _watch_banners():
    report = Banner.report

    def noting(banner, action, error):
        if error is not None:
            _problems.append(f"A widget's banner showed: {error}")
        report(banner, action, error)

    Banner.report = noting
