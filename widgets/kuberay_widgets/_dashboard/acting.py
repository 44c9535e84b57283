"""Planning an operation, asking about it, and making it."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import TypeVar

import ipywidgets

from kuberay_nb import ClusterSpec
from kuberay_nb._api.protocols import Proposal, StateSource
from kuberay_nb._core.wording import counted
from kuberay_nb._sizing.cost import cost_of
from kuberay_nb._views.markup import Content, notice
from kuberay_nb._views.studio import delete_question
from kuberay_nb._views.workloads import accepted_notice, change_question, deleted_notice
from kuberay_widgets._asking import Question
from kuberay_widgets._card import Pane
from kuberay_widgets._dashboard.part import Part, tick
from kuberay_widgets._studio.cloud_views import reminder_notice

Found = TypeVar("Found")

_PLAN, _MAKE = "prepare the operation", "change the cluster"


class Acting(Part):
    """What is confirmed is the very change that was shown, so a later edit is a conflict."""

    def __init__(self, cluster: StateSource) -> None:
        super().__init__()
        self._cluster = cluster
        self._lock, self._turn = threading.RLock(), object()
        self._question, self._outcome = Question(self._button), Pane()
        self.children = (self._question, self._banner, self._outcome)

    @property
    def _where(self) -> tuple[str, str]:
        return self._cluster.state.context, self._cluster.state.namespace

    def clear(self) -> object:
        """Withdraws the question, and any that is still being prepared. Returns the new turn."""
        with self._lock:
            self._turn = object()
            self._question.withdraw()
            self._outcome.show(None)
            for action in (_PLAN, _MAKE):
                self._banner.report(action, None)
            return self._turn

    def propose(
        self,
        plan: Callable[[], Proposal],
        answer: str,
        *,
        asked_by: ipywidgets.Widget,
        look: str = "primary",
        on_made: Callable[[], None] = lambda: None,
    ) -> None:
        def show(change: Proposal) -> None:
            if not change:
                self._outcome.show(notice("That would change nothing.", role="status"))
                return
            optional = change.optional_restarts
            ticks = [tick(f"Restart {counted(optional, 'Pod')} now")] if optional else []

            def make() -> Content:
                change.apply(restart=any(box.value for box in ticks))
                on_made()
                return accepted_notice(change.title)

            self._question.ask(
                change_question(change.title, *self._where, change.figure),
                answer,
                lambda: self._make(f"{change.title}…", make),
                asked_by=asked_by,
                look=look,
                inputs=ticks,
            )

        self._prepare(plan, show)

    def propose_deletion(self, *, asked_by: ipywidgets.Widget) -> None:
        name, controls = self._cluster.state.name, self._cluster.controls

        def delete() -> Content:
            reminder = controls.delete()
            return deleted_notice(name), reminder_notice(reminder)

        def show(spec: ClusterSpec) -> None:
            self._question.ask(
                delete_question(spec, *self._where, cost_of(spec)),
                f"Delete {name}",
                lambda: self._make(f"Deleting {name}…", delete),
                asked_by=asked_by,
                look="danger",
            )

        self._prepare(controls.read_spec, show)

    def _prepare(self, find: Callable[[], Found], show: Callable[[Found], None]) -> None:
        turn = self.clear()

        def work() -> None:
            try:
                found = find()
            finally:
                self._say(turn, None)
            with self._lock:
                if turn is self._turn:
                    show(found)

        self._say(turn, notice("Asking the cluster…", tone="busy", role="status"))
        self._in_background(_PLAN, work)

    def _make(self, progress: str, make: Callable[[], Content]) -> None:
        turn = self._turn

        def work() -> None:
            outcome = None
            try:
                outcome = make()
            finally:
                self._say(turn, outcome)

        self._say(turn, notice(progress, tone="busy", role="status"))
        self._in_background(_MAKE, work)

    def _say(self, turn: object, content: Content) -> None:
        with self._lock:
            if turn is self._turn:
                self._outcome.show(content)
