"""How a dashboard asks before it changes anything, and says how that went."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from typing import TypeVar

import ipywidgets

from kuberay_nb._api.protocols import Proposal
from kuberay_nb._core.records import State
from kuberay_nb._core.wording import counted
from kuberay_nb._views.markup import Content, notice
from kuberay_nb._views.workloads import change_question, fit_notice
from kuberay_widgets._base import Banner, Component, Pane, Question, busy, checkbox, refill

READING_SECONDS = 8.0
"""How long a message stays at least, so that it can be read."""
_EVICT_LABEL = "Let Kueue stop the whole cluster"
_WITHDRAWN = "The question no longer applies, so nothing was done."

T = TypeVar("T")


class Dialog(Component):
    """A form, a question and an outcome. Each new operation takes the last one's away.

    What is confirmed is the very change that was shown, so a later edit is a conflict.
    """

    def __init__(self, latest: Callable[[], State], banner: Banner) -> None:
        super().__init__(banner=banner)
        self._latest, self.banner = latest, banner
        self._token = object()
        self._expires: float | None = None
        self._applies: Callable[[], bool] = lambda: True
        self._form, self._question, self._outcome = (
            ipywidgets.VBox(),
            Question(self._button),
            Pane(),
        )
        self.children = (self._form, self._question, self._outcome)

    def clear(self, *, keep_form: bool = False) -> None:
        """Withdraw the question, any that is still being prepared, and every message."""
        with self._lock:
            self._token = object()
            self._question.withdraw()
            self._say(None)
            self._banner.forget()
            if not keep_form:
                refill(self._form, [])

    def tick(self) -> None:
        with self._lock:
            if self._question.is_open and not self._applies():
                self._question.withdraw()
                self._say(notice(_WITHDRAWN, role="status"), lasts=False)
            if self._expires is not None and time.monotonic() > self._expires:
                self._say(None)

    def prepare(
        self, find: Callable[[], T], show: Callable[[T], None], keep_form: bool = False
    ) -> None:
        """Start an operation that first has to ask the cluster."""
        self.clear(keep_form=keep_form)
        self._run("prepare the operation", "Asking the cluster…", find, show)

    def show_form(self, form: ipywidgets.Widget) -> None:
        refill(self._form, [form])

    def ask(
        self,
        question: Content,
        answer: str,
        make: Callable[[], Content],
        *,
        asked_by: ipywidgets.Widget,
        title: str | None = None,
        style: str = "danger",
        inputs: Sequence[ipywidgets.Widget] = (),
        only_if: ipywidgets.Checkbox | None = None,
        applies: Callable[[], bool] = lambda: True,
    ) -> None:
        """Ask, and then `make` the change.

        The question stays for as long as `asked_by` is offered and it `applies`.
        If `make` returns a notice, that stays. Otherwise it is said to be accepted, for a moment:
        from then on the dashboard itself shows what came of it.
        """

        def made(outcome: Content) -> None:
            refill(self._form, [])
            accepted = notice(f"{title}: accepted.", tone="good", role="status")
            self._say(outcome or accepted, lasts=bool(outcome))

        title = title or answer
        self._applies = lambda: asked_by.layout.display != "none" and applies()
        self._question.ask(
            question,
            answer,
            lambda: self._run("make the change", f"{title}…", make, made),
            asked_by=asked_by,
            style=style,
            inputs=inputs,
            only_if=only_if,
        )

    def propose(
        self,
        plan: Callable[[], Proposal],
        answer: str,
        *,
        asked_by: ipywidgets.Widget,
        style: str = "primary",
        keep_form: bool = False,
        if_same: str = "That would change nothing.",
    ) -> None:
        """Plan an edit of the cluster, and ask with its fit, its difference and its price."""

        def show(change: Proposal) -> None:
            if not change:
                self._say(notice(if_same, role="status"), lasts=False)
                return
            state, optional = self._latest(), change.optional_restarts
            ticks = [checkbox(f"Restart {counted(optional, 'Pod')} now")] if optional else []
            figure = fit_notice(*change.fit) if change.fit else None, change.figure
            is_grave = change.evicts or (change.fit and change.fit.fits is False)
            self.ask(
                change_question(change.title, state.context, state.namespace, figure),
                answer,
                lambda: change.apply(
                    restart=any(box.value for box in ticks), allow_eviction=change.evicts
                ),
                title=change.title,
                asked_by=asked_by,
                style="danger" if is_grave else style,
                inputs=ticks,
                only_if=checkbox(_EVICT_LABEL) if change.evicts else None,
                applies=lambda: self._latest().phase != "deleted",
            )

        self.prepare(plan, show, keep_form)

    def _run(
        self, action: str, progress: str, work: Callable[[], T], show: Callable[[T], None]
    ) -> None:
        """Do slow work in the background, and show its result unless the user has moved on."""
        token = self._token

        def run() -> None:
            try:
                result = work()
            finally:
                with self._lock:
                    if token is self._token:
                        self._say(None)
            with self._lock:
                if token is self._token:
                    show(result)

        self._say(busy(progress))
        self._in_background(action, run)

    def _say(self, content: Content, *, lasts: bool = True) -> None:
        self._expires = None if lasts else time.monotonic() + READING_SECONDS
        self._outcome.show(content)
