"""A question that lapses when what it is about changes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from kuberay_nb._views.markup import Content, notice
from kuberay_widgets._asking import Question
from kuberay_widgets._studio.part import Part
from kuberay_widgets._studio.session import Session


class Confirmation(Part):
    """A `Question` that lapses when one of the session's `bound_to` traits changes."""

    def __init__(self, session: Session, *bound_to: str) -> None:
        super().__init__(session)
        self._question = Question(self._button)
        self.children = (self._question, self._banner)
        session.observe(self._lapse, list(bound_to))

    def ask(self, question: Content, answer: str, act: Callable[[], None], **options: Any) -> None:
        self._forgive("confirm")
        self._question.ask(question, answer, act, **options)

    def withdraw(self) -> None:
        self._question.withdraw()

    def _lapse(self, change: dict[str, object]) -> None:
        what = "connection" if change["name"] == "k8s" else change["name"]
        words = f"The {what} changed, so the question was withdrawn and nothing was done."
        why = notice(words, tone="warn", role="status")
        self._question.withdraw(why if self._question.is_open else None)
