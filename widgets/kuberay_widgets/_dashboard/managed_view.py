"""A job's or a service's progress, above the dashboard of whichever cluster it has now."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable

import ipywidgets

from kuberay_nb import Cluster, Finding
from kuberay_nb._api.protocols import ClusterAdapter, WorkloadAdapter
from kuberay_nb._core.records import State
from kuberay_nb._doctor.all_rules import RULES
from kuberay_nb._views.findings import findings_list
from kuberay_nb._views.markup import Markup, caption, join
from kuberay_nb._views.panels import MAX_FINDINGS, overview
from kuberay_nb._views.workloads import workload_title
from kuberay_widgets._boxes import refill
from kuberay_widgets._card import Card, Pane
from kuberay_widgets._dashboard.managed_actions import ManagedActions
from kuberay_widgets._dashboard.part import Part, styled

_POLL_SECONDS = 1.0
_SAID_BY_THE_FIGURE = ("job-failed", "serve-unhealthy")


class ManagedView(Part):
    """A cluster that was removed stays on show, for its charts, until another comes."""

    def __init__(self, managed: WorkloadAdapter, dashboard_of: Callable[[Cluster], Card]) -> None:
        self._lock = threading.RLock()
        super().__init__()
        self._managed, self._dashboard_of = managed, dashboard_of
        self._cluster: Cluster | None = None
        self._due = 0.0
        self._top, self._findings, self._note = Pane(), Pane(), Pane()
        self._actions, self._below = ManagedActions(managed), ipywidgets.VBox()
        parts = (self._top, self._banner, self._actions, self._findings, self._note, self._below)
        self.children = parts
        self._top.show(self._summary())

    def close(self) -> None:
        with self._lock:
            super().close()

    def tick(self) -> None:
        if self._managed.is_deleted or time.monotonic() < self._due:
            return
        with self._banner.catching(f"read the {self._managed.kind}"):
            try:
                self._refresh()
            finally:
                self._due = time.monotonic() + _POLL_SECONDS

    def static(self) -> Markup:
        state = self._cluster_state()
        return join(self._summary(), overview(state) if state else None)

    def _cluster_state(self) -> State | None:
        return ClusterAdapter(self._cluster).state if self._cluster else None

    def _summary(self) -> Markup:
        workload, deleted = self._managed, self._managed.is_deleted
        where = workload.context, workload.namespace
        title = workload_title(workload.kind, workload.name, *where, deleted=deleted)
        return join(title, None if deleted else workload.figure())

    def _refresh(self) -> None:
        self._managed.refresh()
        self._top.show(self._summary())
        self._actions.refresh()
        if self._managed.is_deleted:
            self._findings.show(None)
            self._note.show(None)
        else:
            self._follow_cluster()
            self._explain()

    def _follow_cluster(self) -> None:
        shown, state = self._cluster, self._cluster_state()
        if state and state.name == self._managed.cluster_name and state.phase != "deleted":
            return
        current = self._managed.find_cluster()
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
            for finding in self._managed.obstacles(self._cluster)
            if finding.code not in shown_below and _adds_to_the_figure(finding)
        ]
        self._findings.show(findings_list(news[:MAX_FINDINGS]) if news else None)


def _adds_to_the_figure(finding: Finding) -> bool:
    """The figure quotes a failure already, so only a fix for this very failure is news."""
    return finding.code not in _SAID_BY_THE_FIGURE or finding.fix != RULES[finding.code].fix
