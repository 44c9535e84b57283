"""Check a student's answer, and find the recorded incident that ships with the course."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from kuberay_nb._core.redaction import masked_text
from kuberay_nb._views.markup import notice, standalone


def check(condition: object | Callable[[], object], hint: str) -> None:
    """Show "Correct", or "Not yet" and `hint`. It never raises, so Run All reaches the clean-up.

    `condition` may be a function of no arguments. If that raises, as it may on an answer that
    is still blank, the exercise is not yet solved, and the error follows the hint.

    Example:
        course.check(lambda: tpu.hosts == 4, "A v6e host has four chips.")
    """
    from IPython.display import display

    try:
        verdict = _Verdict(bool(condition() if callable(condition) else condition), hint)
    except Exception as error:
        verdict = _Verdict(False, f"{hint} ({type(error).__name__}: {masked_text(str(error))})")
    display(verdict)


def incident() -> Path:
    """Return the path of a short recording in which a job loses its TPU slice.

    It is a real run in the sandbox, so its TPU readings are simulated.

    Example:
        recording = kn.replay(course.incident())
    """
    return Path(__file__).with_name("incident.sqlite")


@dataclass(frozen=True, repr=False)
class _Verdict:
    solved: bool
    advice: str = ""

    def __repr__(self) -> str:
        return "Correct." if self.solved else f"Not yet. {self.advice}"

    def _repr_html_(self) -> str:
        shown = notice(repr(self), tone="good" if self.solved else "warn", role="status")
        return str(standalone(shown))
