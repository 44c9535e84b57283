"""Lays out the dashboard's parts, and decides what is drawn when."""

from __future__ import annotations

import time
from collections.abc import Callable
from functools import partial

import ipywidgets

from kuberay_nb import Cluster, InvalidSpec, Job, Recording, Service
from kuberay_nb._api.protocols import ClusterAdapter, RecordingAdapter, StateSource, WorkloadAdapter
from kuberay_nb._core.records import State
from kuberay_nb._views.markup import Markup
from kuberay_nb._views.panels import PANELS, overview
from kuberay_widgets._card import Card
from kuberay_widgets._dashboard.clicks import Click, ClickRelay
from kuberay_widgets._dashboard.following import Following
from kuberay_widgets._dashboard.inspector import Inspector
from kuberay_widgets._dashboard.managed_view import ManagedView
from kuberay_widgets._dashboard.operations import Operations
from kuberay_widgets._dashboard.panel_view import PanelView
from kuberay_widgets._dashboard.replaying import Replaying
from kuberay_widgets._dashboard.resizing import Resizing
from kuberay_widgets._dashboard.submissions import Submissions
from kuberay_widgets._dashboard.time_series import TimeSeries
from kuberay_widgets._dashboard.toolbar import Toolbar

# Cheap at any size, so drawn as each state arrives. The others follow as they have rested.
_PROMPT = ("header", "pods", "findings")
_FILTERED = ("pods", "tpu", "spill", "series", "events")


class Dashboard(Card):
    """A cluster's Pods, TPU use, spilling and events, kept current while other cells run.

    It pauses while no browser shows it, resumes when shown again, and stops at `close()`.
    Given a job or a service, it has that one's progress on top, and follows its present cluster.
    Given a recording from `kn.replay`, it has a time slider.
    """

    def __init__(self, cluster: Cluster | Job | Service | Recording) -> None:
        if not isinstance(cluster, Cluster | Job | Service | Recording | StateSource):
            raise InvalidSpec(
                "Dashboard shows a cluster, a job, a service or a recording, not a "
                f"{type(cluster).__name__}. Give it what k8s.launch(spec), k8s.cluster(name) or "
                "kn.replay(path) returns."
            )
        self._managed: ManagedView | None = None
        self._driver: Following | Replaying
        if isinstance(cluster, Job | Service):
            self._show_managed(WorkloadAdapter(cluster))
        elif isinstance(cluster, Recording):
            self._show_recording(RecordingAdapter(cluster))
        else:
            self._show_cluster(ClusterAdapter(cluster) if isinstance(cluster, Cluster) else cluster)
        self.add_class("krn-dashboard")
        # The browser counts views only once this is a number. Its count can arrive long after the
        # display, behind running cells, so the dashboard starts without waiting for it.
        self._view_count = 0
        self._watch(self, "_view_count", "follow the cluster", self._views_changed)
        if isinstance(self._driver, Following):
            self._driver.resume()

    def close(self) -> None:
        """Stop following the cluster, and remove the widget. The cluster keeps running."""
        if self.comm is not None:
            self._driver.close()
        super().close()

    def __repr__(self) -> str:
        return f"Dashboard({self._name!r})"

    def _static(self) -> Markup:
        if self._managed:
            return self._managed.static()
        return overview(self._cluster.state if self._cluster else self._state)

    def _show_managed(self, managed: WorkloadAdapter) -> None:
        self._name = managed.name
        super().__init__()
        self._managed = ManagedView(managed, Dashboard)
        self._driver = Following(on_tick=self._managed.tick)
        self._fill(self._driver, self._banner, self._managed)

    def _show_cluster(self, cluster: StateSource) -> None:
        self._cluster: StateSource | None = cluster
        self._replayed_time: float | None = None
        self._state = cluster.state
        self._name = self._state.name
        super().__init__()
        subscribe = partial(cluster.subscribe, self._state_arrived)
        self._driver = Following(subscribe=subscribe, on_tick=self._tick)
        self._lay_out()
        self._draw_all()

    def _show_recording(self, recording: RecordingAdapter) -> None:
        self._cluster, self._replayed_time = None, recording.time
        self._state = recording.state_at(recording.time)
        self._name = self._state.name
        super().__init__()
        self._driver = Replaying(recording, self._moment_chosen)
        self._lay_out()
        self._draw_all()

    def _lay_out(self) -> None:
        def latest() -> State:
            return self._state

        self._series = TimeSeries("series", PANELS["series"], latest)
        self._panels = {
            name: self._series if name == "series" else PanelView(name, panel, latest)
            for name, panel in PANELS.items()
        }
        self._inspector = Inspector(latest, self._cluster)
        self._views = [*self._panels.values(), *self._inspector.views]
        self._toolbar = Toolbar(latest, on_change=self._select, on_inspect=self._inspector.inspect)
        under: dict[str, list[ipywidgets.Widget]] = {
            "header": [self._banner, ClickRelay(self._clicked)],
            "insights": [self._toolbar, self._inspector],
            "spill": [Resizing(latest)],
        }
        self._refreshers: list[Callable[[], None]] = []
        if self._cluster:
            operations = Operations(self._cluster, latest)
            under["header"].append(operations)
            submissions = Submissions(self._cluster.controls)
            under["pods"] = [submissions]
            self._refreshers = [operations.refresh, self._inspector.refresh, submissions.tick]
        # The slider comes first, so that nothing that changes in height moves it during a drag.
        self._fill(
            self._driver,
            *(part for name, v in self._panels.items() for part in (v, *under.get(name, ()))),
        )

    def _views_changed(self) -> None:
        if not self._view_count:
            self._driver.pause()
        elif self.comm is not None:
            if not self._managed:
                self._series.ask_browser()
            if isinstance(self._driver, Following):
                self._driver.resume()

    def _state_arrived(self, state: State) -> None:
        self._state = state
        for name in _PROMPT:
            self._panels[name].update()

    def _tick(self) -> None:
        for view in self._views:
            view.update_if_rested()
        for refresh in self._refreshers:
            refresh()
        self._show_ages()

    def _moment_chosen(self, state: State, moment: float) -> None:
        self._state, self._replayed_time = state, moment
        self._draw_all()

    def _draw_all(self) -> None:
        for view in self._views:
            view.update()
        self._show_ages()

    def _show_ages(self) -> None:
        now = time.time() if self._replayed_time is None else self._replayed_time
        for view in self._panels.values():
            view.show_age(now, live=self._cluster is not None)

    def _select(self) -> None:
        views = [self._panels[name] for name in _FILTERED]
        for view in views:
            view.selection.query, view.selection.page = self._toolbar.filter.value, 0
        views += self._inspector.views
        for view in views:
            view.selection.seconds = self._toolbar.range.value or None
            view.invalidate()
        self._in_background("filter", self._draw_all)

    def _clicked(self, click: Click) -> None:
        if click.pod is not None:
            self._inspector.inspect(click.pod, click.chip)
        elif click.query is not None:
            self._toolbar.filter.value = click.query
