"""A job's or a service's progress, above the dashboard of whichever cluster it has now."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

import ipywidgets

from kuberay_nb._actions.workload import Obstacles
from kuberay_nb._core.manifest import dig
from kuberay_nb._doctor.all_rules import RULES
from kuberay_nb._views.findings import findings_list
from kuberay_nb._views.markup import Markup, caption, join
from kuberay_nb._views.panels import MAX_FINDINGS, overview
from kuberay_nb._views.workloads import workload_title
from kuberay_widgets._boxes import refill
from kuberay_widgets._card import Card, Pane
from kuberay_widgets._dashboard.managed_actions import ManagedActions
from kuberay_widgets._dashboard.part import Part, styled

if TYPE_CHECKING:
    from kuberay_nb._api.cluster import Cluster
    from kuberay_nb._api.workload import Workload
    from kuberay_nb._core.findings import Finding
    from kuberay_nb._kube.client import Object

_POLL_SECONDS = 1.0
_SAID_BY_THE_FIGURE = ("job-failed", "serve-unhealthy")


class ManagedView(Part):
    """A cluster that was removed stays on show, for its charts, until another comes."""

    def __init__(self, managed: Workload, dashboard_of: Callable[[Cluster], Card]) -> None:
        self._lock = threading.RLock()
        super().__init__()
        self._managed, self._dashboard_of = managed, dashboard_of
        self._ref, self._obstacles = managed._ref, Obstacles(managed._ref)
        self._cluster: Cluster | None = None
        self._is_deleted, self._due = False, 0.0
        self._top, self._findings, self._note = Pane(), Pane(), Pane()
        self._actions, self._below = ManagedActions(managed), ipywidgets.VBox()
        parts = (self._top, self._banner, self._actions, self._findings, self._note, self._below)
        self.children = parts
        self._top.show(self._summary())

    def close(self) -> None:
        with self._lock:
            super().close()

    def tick(self) -> None:
        if self._is_deleted or time.monotonic() < self._due:
            return
        with self._banner.catching(f"read the {self._ref.kind}"):
            try:
                self._refresh()
            finally:
                self._due = time.monotonic() + _POLL_SECONDS

    def _static(self) -> Markup:
        return join(
            self._summary(), overview(self._cluster._monitor.state) if self._cluster else None
        )

    def _summary(self) -> Markup:
        parent, deleted = self._ref, self._is_deleted
        where = parent.client.context, parent.namespace
        title = workload_title(parent.kind, parent.name, *where, deleted=deleted)
        return join(title, None if deleted else self._managed._figure(parent.latest))

    def _refresh(self) -> None:
        resource = self._ref.find()
        self._is_deleted = resource is None
        self._top.show(self._summary())
        self._actions.refresh(resource)
        if resource is None:
            self._findings.show(None)
            self._note.show(None)
        else:
            self._follow_cluster(resource)
            self._explain(resource)

    def _follow_cluster(self, resource: Object) -> None:
        name, shown = self._managed._cluster_name(resource), self._cluster
        if shown and shown.name == name and shown._monitor.state.phase != "deleted":
            return
        current = self._managed._cluster_named(name)
        with self._lock:
            if current and current is not shown and self.comm is not None:
                self._cluster = current
                refill(self._below, [styled(self._dashboard_of(current), "krn-nested")])
        kept = " Below is the last one, which was removed." if shown else ""
        self._note.show(None if current else caption(f"It has no cluster now.{kept}"))

    def _explain(self, resource: Object) -> None:
        words = ("jobDeploymentStatus", "jobStatus", "serviceStatus")
        progress = [self._cluster, *(dig(resource, "status", word) for word in words)]
        found = self._obstacles.at([*progress, dig(resource, "metadata", "generation")])
        below = self._cluster._monitor.state.findings if self._cluster else ()
        said = {each.code for each in below}
        rest = [each for each in found if each.code not in said and _adds_to_the_figure(each)]
        self._findings.show(findings_list(rest[:MAX_FINDINGS]) if rest else None)


def _adds_to_the_figure(finding: Finding) -> bool:
    """The figure quotes a failure already, so only a fix for this very failure is news."""
    return finding.code not in _SAID_BY_THE_FIGURE or finding.fix != RULES[finding.code].fix
