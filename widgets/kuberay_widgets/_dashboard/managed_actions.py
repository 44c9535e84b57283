"""The buttons of a job or a service."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import TYPE_CHECKING

import ipywidgets

from kuberay_nb._api.job import Job
from kuberay_nb._core.manifest import dig
from kuberay_nb._views.markup import caption, clock, notice
from kuberay_nb._views.panel_pods import log_text
from kuberay_nb._views.workloads import workload_question
from kuberay_widgets._asking import Question
from kuberay_widgets._card import Pane, reveal
from kuberay_widgets._dashboard.logs import TAIL_LINES
from kuberay_widgets._dashboard.part import Part, controls, styled
from kuberay_widgets._studio.cloud_views import reminder_notice

if TYPE_CHECKING:
    from kuberay_nb._api.workload import Workload
    from kuberay_nb._kube.client import Object

_ASK, _ACT, _READ = "ask", "do that", "read the log"


class ManagedActions(Part):
    def __init__(self, managed: Workload) -> None:
        super().__init__()
        self._managed = managed
        self._question, self._outcome, self._log = Question(self._button), Pane(), Pane()
        self._reminder = Pane()
        buttons = [styled(self._asking("Delete", self._delete), "krn-apart")]
        if isinstance(job := managed, Job):
            self._suspend = self._asking("Suspend", job.suspend)
            self._resume = self._asking("Resume", job.resume)
            log = self._button(
                "Read log", _READ, lambda: self._in_background(_READ, lambda: self._read_log(job))
            )
            buttons[:0] = [log, self._suspend, self._resume]
        self._row = styled(controls(*buttons), "krn-operations")
        results = self._outcome, self._reminder, self._log
        self.children = (self._row, self._question, self._banner, *results)
        self.refresh(managed._ref.latest)

    def refresh(self, resource: Object | None) -> None:
        """`resource` is None once it has been deleted."""
        reveal(self._row, resource is not None)
        if resource and isinstance(self._managed, Job):
            may_switch = not self._managed._why_not_switchable(resource)
            is_suspended = bool(dig(resource, "spec", "suspend"))
            reveal(self._suspend, may_switch and not is_suspended)
            reveal(self._resume, may_switch and is_suspended)

    def _asking(self, verb: str, act: Callable[[], None]) -> ipywidgets.Button:
        parent = self._managed._ref

        def work() -> None:
            self._outcome.show(notice(f"{verb} {parent.name}…", tone="busy", role="status"))
            try:
                act()
            finally:
                self._outcome.show(None)

        def ask() -> None:
            where = parent.client.context, parent.namespace
            self._question.ask(
                workload_question(verb, parent.kind, parent.name, *where),
                f"{verb} {parent.name}",
                lambda: self._in_background(_ACT, work),
                asked_by=button,
                look="primary" if verb == "Resume" else "danger",
            )

        button = self._button(f"{verb}…", _ASK, ask)
        return button

    def _delete(self) -> None:
        self._managed._ref.read()  # raises if there is nothing left for us to delete
        reminder = self._managed._billing_reminder()
        self._managed.delete()
        self._reminder.show(reminder_notice(reminder))

    def _read_log(self, job: Job) -> None:
        self._log.show(None)
        text = job.logs(tail=TAIL_LINES)
        when = f"Up to the last {TAIL_LINES} lines, as of {clock(time.time())}. job.logs() has all."
        self._log.show([log_text(text), caption(when)])
