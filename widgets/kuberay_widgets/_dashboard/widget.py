"""The dashboard: takes states from a cluster, a workload or a recording, and feeds its board."""

from __future__ import annotations

from functools import partial

import ipywidgets

from kuberay_nb import Cluster, InvalidSpec, Job, Recording, Service
from kuberay_nb._api.protocols import ClusterAdapter, RecordingAdapter, StateSource, WorkloadAdapter
from kuberay_nb._core.records import State
from kuberay_nb._views.markup import Content, Markup, join, tag
from kuberay_nb._views.panels import overview
from kuberay_widgets._base import Component, refill
from kuberay_widgets._dashboard.board import Board
from kuberay_widgets._dashboard.updates import LiveUpdates, Poll, ReplayControls
from kuberay_widgets._dashboard.workload import Workload


class Dashboard(Component):
    """A cluster's Pods, TPU use, spilling, jobs and logs, kept current while other cells run.

    It pauses while no browser shows it, resumes when shown again, and stops at `close()`.
    Given a job or a service, it has that one's progress on top, and follows its present cluster.
    Given a recording from `kn.replay`, it has a time slider.

    Example:
        cluster = k8s.launch(spec)
        kw.Dashboard(cluster)
        kw.Dashboard(kn.replay("run.db"))
    """

    def __init__(self, cluster: Cluster | Job | Service | Recording) -> None:
        if not isinstance(cluster, Cluster | Job | Service | Recording | StateSource):
            raise InvalidSpec(
                "Dashboard shows a cluster, a job, a service or a recording, not a "
                f"{type(cluster).__name__}. Give it what k8s.launch(spec), k8s.cluster(name) or "
                "kn.replay(path) returns."
            )
        self._name = ""
        super().__init__("krn-dashboard")
        self._holder = ipywidgets.VBox()
        self._cluster: StateSource | None = None
        self._workload: Workload | None = None
        self._updates: LiveUpdates | ReplayControls
        if isinstance(cluster, Recording):
            recording = RecordingAdapter(cluster)
            self._set_board(recording.state_at(recording.time), moment=recording.time)
            self._updates = ReplayControls(recording, self._board.replay)
        elif isinstance(cluster, Job | Service):
            self._workload = workload = Workload(WorkloadAdapter(cluster))
            poll = Poll(self._in_background, "follow the workload", self._workload_read, least=1)
            self._updates = LiveUpdates(self._tick, partial(poll.run_if_due, workload.refresh))
            self._set_board(workload.without_cluster())
        else:
            self._updates = LiveUpdates(self._tick)
            self._follow(ClusterAdapter(cluster) if isinstance(cluster, Cluster) else cluster)
        self._name = self._board.latest().name
        # A replay's slider comes first, so that nothing that changes in height moves it in a drag.
        self._fill(self._updates, self._banner, self._holder)
        # The browser counts views only once this is a number. Its count can arrive long after the
        # display, behind running cells, so the dashboard starts without waiting for it.
        self._view_count = 0
        self._watch(self, "_view_count", "follow the cluster", self._views_changed)
        if isinstance(self._updates, LiveUpdates):
            self._updates.resume()

    def close(self) -> None:
        """Stop following the cluster, and remove the widget. The cluster keeps running."""
        if self.comm is not None:
            with self._lock:
                self._updates.close()
                super().close()

    def __repr__(self) -> str:
        return f"Dashboard({self._name!r})"

    def _way_back(self) -> Content:
        if (workload := self._workload) or self._cluster:
            kind = workload.adapter.kind.removeprefix("Ray").lower() if workload else "cluster"
            call = tag("code", f"kw.Dashboard(k8s.{kind}({self._name!r}))")
            return f"A {kind} outlives its kernel. Import and connect again, then run ", call, "."
        return super()._way_back()

    def _static(self) -> Markup:
        state = self._cluster.state if self._cluster else self._board.latest()
        if workload := self._workload:
            below = overview(state) if self._cluster else None
            return join(workload.title(state), workload.progress(state), below)
        return overview(state)

    def _set_board(self, state: State, *, moment: float | None = None) -> None:
        self._board = Board(state, self._cluster, self._workload, moment)
        refill(self._holder, [self._board])

    def _follow(self, cluster: StateSource) -> None:
        assert isinstance(self._updates, LiveUpdates)
        self._cluster = cluster
        self._set_board(cluster.state)
        self._updates.follow(partial(cluster.subscribe, self._board.show))

    def _workload_read(self, new_cluster: object) -> None:
        with self._lock:
            if isinstance(new_cluster, Cluster) and self.comm is not None:
                self._follow(ClusterAdapter(new_cluster))

    def _tick(self) -> None:
        self._board.tick()

    def _views_changed(self) -> None:
        if not self._view_count:
            self._updates.pause()
        elif isinstance(self._updates, LiveUpdates):
            self._updates.resume()
