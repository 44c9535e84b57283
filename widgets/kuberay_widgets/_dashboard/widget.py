"""The dashboard: lays out the panels and the toolbar, and decides what is drawn when."""

from __future__ import annotations

import time
from collections.abc import Callable
from functools import partial

import ipywidgets

from kuberay_nb import Cluster, InvalidSpec, Job, NotFound, Recording, Service
from kuberay_nb._api.protocols import ClusterAdapter, RecordingAdapter, StateSource, WorkloadAdapter
from kuberay_nb._core.records import State
from kuberay_nb._views.markup import Markup
from kuberay_nb._views.panels import PANELS, overview
from kuberay_nb._views.selection import Selection
from kuberay_widgets._base import Component, form, styled
from kuberay_widgets._dashboard.inspector import Inspector
from kuberay_widgets._dashboard.operations import Operations
from kuberay_widgets._dashboard.panels import Click, ClickRelay, PanelView, TimeSeries
from kuberay_widgets._dashboard.spill import SpillDrawer
from kuberay_widgets._dashboard.submissions import Submissions
from kuberay_widgets._dashboard.updates import LiveUpdates, ReplayControls
from kuberay_widgets._dashboard.workload import WorkloadView

# Cheap at any size, so drawn as each state arrives. The others are throttled.
_UNTHROTTLED = ("header", "pods", "findings")
_FILTERED = ("pods", "usage", "tpu", "spill", "series", "events")
_RANGES = [
    ("Whole run", 0),
    ("Last 10 minutes", 600),
    ("Last hour", 3600),
    ("Last 6 hours", 21600),
    ("Last day", 86400),
]


class Dashboard(Component):
    """A cluster's Pods, TPU use, spilling and events, kept current while other cells run.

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
        self._workload: WorkloadView | None = None
        self._updates: LiveUpdates | ReplayControls
        if isinstance(cluster, Job | Service):
            self._show_workload(WorkloadAdapter(cluster))
        elif isinstance(cluster, Recording):
            self._show_recording(RecordingAdapter(cluster))
        else:
            self._show_cluster(ClusterAdapter(cluster) if isinstance(cluster, Cluster) else cluster)
        self.add_class("krn-dashboard")
        # The browser counts views only once this is a number. Its count can arrive long after the
        # display, behind running cells, so the dashboard starts without waiting for it.
        self._view_count = 0
        self._watch(self, "_view_count", "follow the cluster", self._views_changed)
        if isinstance(self._updates, LiveUpdates):
            self._updates.resume()

    def close(self) -> None:
        """Stop following the cluster, and remove the widget. The cluster keeps running."""
        if self.comm is not None:
            self._updates.close()
        super().close()

    def __repr__(self) -> str:
        return f"Dashboard({self._name!r})"

    def _static(self) -> Markup:
        if self._workload:
            return self._workload.static()
        return overview(self._cluster.state if self._cluster else self._state)

    def _show_workload(self, workload: WorkloadAdapter) -> None:
        self._name = workload.name
        super().__init__()
        self._workload = WorkloadView(workload, Dashboard)
        self._updates = LiveUpdates(on_tick=self._workload.tick)
        self._fill(self._updates, self._banner, self._workload)

    def _show_cluster(self, cluster: StateSource) -> None:
        self._cluster: StateSource | None = cluster
        self._replayed_time: float | None = None
        self._state = cluster.state
        self._name = self._state.name
        super().__init__()
        subscribe = partial(cluster.subscribe, self._state_arrived)
        self._updates = LiveUpdates(subscribe=subscribe, on_tick=self._tick)
        self._lay_out()
        self._draw_all()

    def _show_recording(self, recording: RecordingAdapter) -> None:
        self._cluster, self._replayed_time = None, recording.time
        self._state = recording.state_at(recording.time)
        self._name = self._state.name
        super().__init__()
        self._updates = ReplayControls(recording, self._moment_chosen)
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
        self._toolbar = _Toolbar(latest, on_change=self._select, on_inspect=self._inspector.inspect)
        under: dict[str, list[ipywidgets.Widget]] = {
            "header": [self._banner, ClickRelay(self._clicked)],
            "insights": [self._toolbar, self._inspector],
            "spill": [SpillDrawer(latest, self._cluster)],
        }
        self._refreshers: list[Callable[[], None]] = []
        if self._cluster:
            operations = Operations(self._cluster, latest)
            under["header"].append(operations)
            submissions = Submissions(self._cluster.controls, latest)
            under["pods"] = [submissions]
            self._refreshers = [operations.refresh, self._inspector.refresh, submissions.tick]
        # The slider comes first, so that nothing that changes in height moves it during a drag.
        self._fill(
            self._updates,
            *(part for name, view in self._panels.items() for part in (view, *under.get(name, ()))),
        )

    def _views_changed(self) -> None:
        if not self._view_count:
            self._updates.pause()
        elif self.comm is not None:
            if not self._workload:
                self._series.ask_browser()
            if isinstance(self._updates, LiveUpdates):
                self._updates.resume()

    def _state_arrived(self, state: State) -> None:
        self._state = state
        for name in _UNTHROTTLED:
            self._panels[name].update()

    def _tick(self) -> None:
        for view in self._views:
            view.update_if_due()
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
        views = [view for name, view in self._panels.items() if name in _FILTERED]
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


class _Toolbar(Component):
    """The filter, the charts' range, and the keyboard's way to a Pod."""

    def __init__(
        self,
        latest: Callable[[], State],
        *,
        on_change: Callable[[], None],
        on_inspect: Callable[[str], None],
    ) -> None:
        super().__init__("krn-toolbar")
        self._latest, self._on_inspect = latest, on_inspect
        self._inspected: str | None = None
        self.filter = ipywidgets.Text(
            description="Filter", placeholder="Pod, status, node or group/0"
        )
        self.range = ipywidgets.Dropdown(description="Charts", options=_RANGES)
        fields = form(
            styled(self.filter, "krn-wide"),
            self.range,
            self._button("Show all", "clear the filter", self._clear),
            self._button("Inspect next Pod", "open the Pod", self._inspect_next),
        )
        self.children = (fields, self._banner)
        self._on_input((self.filter, self.range), "filter", on_change)

    def _clear(self) -> None:
        self.filter.value = ""

    def _inspect_next(self) -> None:
        """Step through the Pods that match, and then those that have gone."""
        state, selection = self._latest(), Selection(self.filter.value)
        names = [*(pod.name for pod in selection.pods(state)), *selection.departed(state)]
        if not names:
            raise NotFound("No Pod matches the filter. Change it, or choose Show all.")
        after = names.index(self._inspected) + 1 if self._inspected in names else 0
        self._inspected = names[after % len(names)]
        self._on_inspect(self._inspected)
