"""The buttons of a job or a service."""

from __future__ import annotations

import time
from collections.abc import Callable

import ipywidgets

from kuberay_nb import Job
from kuberay_nb._api.protocols import WorkloadAdapter
from kuberay_nb._views.markup import caption, clock, notice
from kuberay_nb._views.panel_pods import log_text
from kuberay_nb._views.workloads import workload_question
from kuberay_widgets._asking import Question
from kuberay_widgets._card import Pane, reveal
from kuberay_widgets._dashboard.logs import TAIL_LINES
from kuberay_widgets._dashboard.part import Part, controls, styled
from kuberay_widgets._studio.cloud_views import reminder_notice

_ASK, _ACT, _READ = "ask", "do that", "read the log"


class ManagedActions(Part):
    def __init__(self, managed: WorkloadAdapter) -> None:
        super().__init__()
        self._managed = managed
        self._question, self._outcome, self._log = Question(self._button), Pane(), Pane()
        self._reminder = Pane()
        buttons = [styled(self._asking("Delete", self._delete), "krn-apart")]
        if job := managed.job:
            self._suspend = self._asking("Suspend", job.suspend)
            self._resume = self._asking("Resume", job.resume)
            log = self._button(
                "Read log", _READ, lambda: self._in_background(_READ, lambda: self._read_log(job))
            )
            buttons[:0] = [log, self._suspend, self._resume]
        self._row = styled(controls(*buttons), "krn-operations")
        results = self._outcome, self._reminder, self._log
        self.children = (self._row, self._question, self._banner, *results)
        self.refresh()

    def refresh(self) -> None:
        workload = self._managed
        reveal(self._row, not workload.is_deleted)
        if workload.job and not workload.is_deleted:
            reveal(self._suspend, workload.can_suspend_or_resume and not workload.is_suspended)
            reveal(self._resume, workload.can_suspend_or_resume and workload.is_suspended)

    def _asking(self, verb: str, act: Callable[[], None]) -> ipywidgets.Button:
        workload = self._managed

        def work() -> None:
            self._outcome.show(notice(f"{verb} {workload.name}…", tone="busy", role="status"))
            try:
                act()
            finally:
                self._outcome.show(None)

        def ask() -> None:
            where = workload.context, workload.namespace
            self._question.ask(
                workload_question(verb, workload.kind, workload.name, *where),
                f"{verb} {workload.name}",
                lambda: self._in_background(_ACT, work),
                asked_by=button,
                look="primary" if verb == "Resume" else "danger",
            )

        button = self._button(f"{verb}…", _ASK, ask)
        return button

    def _delete(self) -> None:
        self._reminder.show(reminder_notice(self._managed.delete()))

    def _read_log(self, job: Job) -> None:
        self._log.show(None)
        text = job.logs(tail=TAIL_LINES)
        when = f"Up to the last {TAIL_LINES} lines, as of {clock(time.time())}. job.logs() has all."
        self._log.show([log_text(text), caption(when)])
