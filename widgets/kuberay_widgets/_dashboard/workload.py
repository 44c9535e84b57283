"""What a RayJob or a RayService adds to the dashboard of whichever cluster it has now."""

from __future__ import annotations

import time
from contextlib import suppress
from dataclasses import replace

from kuberay_nb import Cluster, Error, Finding
from kuberay_nb._api.protocols import ClusterAdapter, WorkloadAdapter
from kuberay_nb._core.records import Source, State
from kuberay_nb._doctor.all_rules import RULES
from kuberay_nb._views.header import is_stuck, phase_badge
from kuberay_nb._views.markup import Markup, badge, caption, join, tag
from kuberay_nb._views.workloads import namesake_caption, workload_title

_CODES_IN_THE_FIGURE = ("job-failed", "serve-unhealthy", "suspended")


class Workload:
    """Follows a job or a service. A removed cluster stays on show until another comes."""

    def __init__(self, adapter: WorkloadAdapter) -> None:
        self.adapter = adapter
        self._cluster: Cluster | None = None
        self._lacks_cluster = False
        self._job_status: str | None = None
        self._findings: list[Finding] = []
        self._outage: str | None = None
        self._read_at = time.time()

    def without_cluster(self) -> State:
        at = self.adapter
        return State(name=at.name, namespace=at.namespace, context=at.context, time=time.time())

    def refresh(self) -> Cluster | None:
        """Read it again. Returns its cluster, if that is a new one."""
        before = self._cluster
        try:
            if not self.adapter.is_deleted:
                self.adapter.refresh()
            if self.adapter.is_deleted:
                self._findings = []
            else:
                self._find_cluster()
                self._recount_jobs()
                self._findings = [
                    *filter(_adds_to_the_figure, self.adapter.obstacles(self._cluster))
                ]
            self._outage, self._read_at = None, time.time()
        except Error as error:
            self._outage = str(error)
        return None if self._cluster is before else self._cluster

    def added_to(self, state: State) -> State:
        """A state of its cluster, with its own findings, and the outage if it cannot be read."""
        codes = {finding.code for finding in state.findings}
        if news := [finding for finding in self._findings if finding.code not in codes]:
            state = replace(state, findings=(*news, *state.findings))
        if (outage := self._outage) and not state.outage:
            sources = {**state.sources, "cluster": Source(name="Kubernetes", time=self._read_at)}
            state = replace(state, sources=sources, missing={**state.missing, "cluster": outage})
        return state

    def title(self, state: State) -> Markup:
        at = self.adapter
        deleted = tag("span", badge("Deleted", "bad"), data_deleted=True) if at.is_deleted else None
        mark = phase_badge(state) if state.outage or (is_stuck(state) and not deleted) else deleted
        return workload_title(at.kind, at.name, at.context, at.namespace, mark)

    def progress(self, state: State) -> Markup | None:
        if self.adapter.is_deleted:
            return namesake_caption(self.adapter.kind, self.adapter.name)
        if state.outage:
            return None
        notes = (
            None if self.adapter.is_suspended else "It has no cluster now. ",  # the figure says why
            "Below is its last cluster, which was removed." if self._cluster else None,
        )
        note = caption(notes) if self._lacks_cluster and any(notes) else None
        return join(self.adapter.figure(), note)

    def _find_cluster(self) -> None:
        state = ClusterAdapter(self._cluster).state if self._cluster else None
        if state and state.name == self.adapter.cluster_name and state.phase != "deleted":
            return
        current = self.adapter.find_cluster()
        self._cluster, self._lacks_cluster = current or self._cluster, current is None

    def _recount_jobs(self) -> None:
        """Jobs are listed seldom, so their count would contradict a RayJob's own progress."""
        before, self._job_status = self._job_status, self.adapter.job_status
        if self._job_status != before and self._cluster and not self._lacks_cluster:
            with suppress(Error):
                ClusterAdapter(self._cluster).controls.submissions()


def _adds_to_the_figure(finding: Finding) -> bool:
    """Whether a finding says more than the figure, which quotes a failure but has no fix for it."""
    return finding.code not in _CODES_IN_THE_FIGURE or finding.fix != RULES[finding.code].fix
