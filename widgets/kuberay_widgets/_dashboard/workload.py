"""The dashboard of a RayJob or a RayService: its progress, its buttons and its cluster."""

from __future__ import annotations

from collections.abc import Callable

import ipywidgets

from kuberay_nb import Cluster, Finding, Job
from kuberay_nb._api.protocols import ClusterAdapter, WorkloadAdapter
from kuberay_nb._core.records import State
from kuberay_nb._core.timing import Throttle
from kuberay_nb._doctor.all_rules import RULES
from kuberay_nb._views.findings import findings_list
from kuberay_nb._views.markup import Markup, caption, join
from kuberay_nb._views.panels import MAX_FINDINGS, overview
from kuberay_nb._views.workloads import workload_question, workload_title
from kuberay_widgets._base import (
    Component,
    Pane,
    Question,
    busy,
    controls,
    refill,
    reminder_notice,
    reveal,
    styled,
)
from kuberay_widgets._dashboard.inspector import TAIL_LINES, log_tail

_POLL_SECONDS = 1.0
_CODES_IN_THE_FIGURE = ("job-failed", "serve-unhealthy")
_READ = "read the log"


class WorkloadView(Component):
    """A job's or a service's progress, above the dashboard of whichever cluster it has now.

    A cluster that was removed stays on show, for its charts, until another comes.
    """

    def __init__(
        self, workload: WorkloadAdapter, dashboard_of: Callable[[Cluster], Component]
    ) -> None:
        super().__init__()
        self._workload, self._dashboard_of = workload, dashboard_of
        self._cluster: Cluster | None = None
        self._throttle = Throttle(0, least=_POLL_SECONDS)
        self._top, self._findings, self._note = Pane(), Pane(), Pane()
        self._actions, self._below = _WorkloadButtons(workload), ipywidgets.VBox()
        parts = (self._top, self._banner, self._actions, self._findings, self._note, self._below)
        self.children = parts
        self._top.show(self._summary())

    def close(self) -> None:
        with self._lock:
            super().close()

    def tick(self) -> None:
        if self._throttle.is_due and not self._workload.is_deleted:
            with self._banner.catching(f"read the {self._workload.kind}"), self._throttle.timed():
                self._refresh()

    def static(self) -> Markup:
        state = self._cluster_state()
        return join(self._summary(), overview(state) if state else None)

    def _cluster_state(self) -> State | None:
        return ClusterAdapter(self._cluster).state if self._cluster else None

    def _summary(self) -> Markup:
        workload, deleted = self._workload, self._workload.is_deleted
        where = workload.context, workload.namespace
        title = workload_title(workload.kind, workload.name, *where, deleted=deleted)
        return join(title, None if deleted else workload.figure())

    def _refresh(self) -> None:
        self._workload.refresh()
        self._top.show(self._summary())
        self._actions.refresh()
        if self._workload.is_deleted:
            self._findings.show(None)
            self._note.show(None)
        else:
            self._follow_cluster()
            self._explain()

    def _follow_cluster(self) -> None:
        shown, state = self._cluster, self._cluster_state()
        if state and state.name == self._workload.cluster_name and state.phase != "deleted":
            return
        current = self._workload.find_cluster()
        with self._lock:
            if current and current is not shown and self.comm is not None:
                self._cluster = current
                refill(self._below, [styled(self._dashboard_of(current), "krn-nested")])
        kept = " Below is the last one, which was removed." if shown else ""
        self._note.show(None if current else caption(f"It has no cluster now.{kept}"))

    def _explain(self) -> None:
        state = self._cluster_state()
        shown_below = {finding.code for finding in state.findings} if state else set()
        news = [
            finding
            for finding in self._workload.obstacles(self._cluster)
            if finding.code not in shown_below and _adds_to_the_figure(finding)
        ]
        self._findings.show(findings_list(news[:MAX_FINDINGS]) if news else None)


def _adds_to_the_figure(finding: Finding) -> bool:
    """Whether a finding says more than the figure, which quotes a failure but has no fix for it."""
    return finding.code not in _CODES_IN_THE_FIGURE or finding.fix != RULES[finding.code].fix


class _WorkloadButtons(Component):
    """The buttons of a job or a service."""

    def __init__(self, workload: WorkloadAdapter) -> None:
        super().__init__()
        self._workload = workload
        self._question, self._outcome, self._log = Question(self._button), Pane(), Pane()
        self._reminder = Pane()
        buttons = [styled(self._asking("Delete", self._delete), "krn-apart")]
        if job := workload.job:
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
        workload = self._workload
        reveal(self._row, not workload.is_deleted)
        if workload.job and not workload.is_deleted:
            reveal(self._suspend, workload.can_suspend_or_resume and not workload.is_suspended)
            reveal(self._resume, workload.can_suspend_or_resume and workload.is_suspended)

    def _asking(self, verb: str, act: Callable[[], None]) -> ipywidgets.Button:
        workload = self._workload

        def work() -> None:
            self._outcome.show(busy(f"{verb} {workload.name}…"))
            try:
                act()
            finally:
                self._outcome.show(None)

        def ask() -> None:
            where = workload.context, workload.namespace
            self._question.ask(
                workload_question(verb, workload.kind, workload.name, *where),
                f"{verb} {workload.name}",
                lambda: self._in_background("do that", work),
                asked_by=button,
                style="primary" if verb == "Resume" else "danger",
            )

        button = self._button(f"{verb}…", "ask", ask)
        return button

    def _delete(self) -> None:
        self._reminder.show(reminder_notice(self._workload.delete()))

    def _read_log(self, job: Job) -> None:
        self._log.show(None)
        self._log.show(log_tail(job.logs(tail=TAIL_LINES), "job.logs()"))
