"""One screen about one cluster: lays out the header and the tabs, and decides what is drawn when.

The browser switches tabs by itself, also while the kernel is busy or gone. So hidden panels are
kept drawn too, though seldom, and only what costs requests waits for its tab to be opened.
"""

from __future__ import annotations

import time
from collections.abc import Mapping

import ipywidgets

from kuberay_nb._api.protocols import StateSource
from kuberay_nb._core.records import State
from kuberay_nb._views.header import is_stale, outdated_notice, sources_line, title_line
from kuberay_nb._views.panels import PANELS
from kuberay_nb._views.workloads import namesake_caption
from kuberay_widgets._base import Component, Pane, controls, reveal, set_class, styled
from kuberay_widgets._browser import cell_is_running
from kuberay_widgets._dashboard.dialog import READING_SECONDS, Dialog
from kuberay_widgets._dashboard.jobs import Jobs
from kuberay_widgets._dashboard.operations import Operations
from kuberay_widgets._dashboard.panels import PanelView, Pointer, charts_page, tabs
from kuberay_widgets._dashboard.pod import PodPage
from kuberay_widgets._dashboard.spill import SpillDrawer
from kuberay_widgets._dashboard.workload import Workload

# Cheap at any size, so drawn as each state arrives. The others are throttled, except that a small
# cluster's readings change everywhere at once.
_UNTHROTTLED, _SMALL_PODS = ("totals", "pods"), 20
# The seconds between two draws of a hidden panel. While a cell runs, the kernel may not have heard
# that its tab was opened.
_HIDDEN_SECONDS, _MAYBE_HIDDEN_SECONDS = 30, 5
_RANGES = [
    ("Whole run", 0),
    ("Last 10 minutes", 600),
    ("Last hour", 3600),
    ("Last 6 hours", 21600),
    ("Last day", 86400),
]


class Board(Component):
    """`cluster` is None while a workload has none, and in a replay, which has a `moment`."""

    def __init__(
        self,
        state: State,
        cluster: StateSource | None,
        workload: Workload | None,
        moment: float | None,
    ) -> None:
        super().__init__()
        self._state, self._workload, self._moment = state, workload, moment
        self._situation: object = None
        self._changed_at = 0.0
        adapter, latest = workload.adapter if workload else None, self.latest
        self._title, self._progress, self._outdated, self._sources = Pane(), Pane(), Pane(), Pane()
        self._dialog = Dialog(latest, self._banner)
        self._operations = Operations(latest, cluster, adapter, self._dialog)
        self._range = styled(
            ipywidgets.Dropdown(description="Range", options=_RANGES), "krn-time-range"
        )
        self._pod = PodPage(latest, cluster, self._dialog, self._range)
        self._jobs = Jobs(latest, cluster, adapter, self._dialog) if moment is None else None
        self._panels = {name: PanelView(name, panel, latest) for name, panel in PANELS.items()}
        self._panels["totals"].selection.has_logs = self._jobs is not None
        # Each view, and its tab.
        self._views = {view: PANELS[name].tab for name, view in self._panels.items()}
        self._views |= dict.fromkeys(self._pod.views, "Pod")
        self._filter = ipywidgets.Text(description="Filter", placeholder="Filter Pods")
        self._show_all = self._button("Show all", "clear the filter", lambda: self._set_filter(""))
        self._spill = SpillDrawer(latest, cluster)
        self._lay_out()
        self._on_input((self._filter, self._range), "filter", self._select)
        self._watch(self._tabs, "selected_index", "open the tab", self._tab_opened)
        self._draw_all()

    def latest(self) -> State:
        return self._workload.added_to(self._state) if self._workload else self._state

    def show(self, state: State) -> None:
        """Take a running cluster's new state."""
        self._state = state
        for name, view in self._panels.items():
            if self._is_open(view) and (name in _UNTHROTTLED or len(state.pods) <= _SMALL_PODS):
                view.update()
        self._draw_frame()

    def replay(self, state: State, moment: float) -> None:
        self._state, self._moment = state, moment
        self._draw_all()

    def tick(self) -> None:
        """Do what is due. A live dashboard calls this four times a second."""
        rest = _HIDDEN_SECONDS if cell_is_running() is False else _MAYBE_HIDDEN_SECONDS
        for view in self._views:
            view.update_if_due(0 if self._is_open(view) else rest)
        self._draw_frame()
        self._read_for_tab()
        self._expire_messages()

    @property
    def _tab(self) -> str:
        return self._titles[self._tabs.selected_index or 0]

    def _is_open(self, view: PanelView) -> bool:
        return self._views[view] in (None, self._tab)

    def _lay_out(self) -> None:
        pages: dict[str, list[ipywidgets.Widget]] = {}
        for name, panel in PANELS.items():
            pages.setdefault(panel.tab or "", []).append(self._panels[name])
        totals, *findings = pages.pop("")
        pages["Spilling"].append(self._spill)
        pages["Charts"] = charts_page(self._panels["series"], self._range)
        if self._jobs:
            pages.update(self._own(self._jobs).pages.items())
        pages["Pod"] = [self._pod]
        self._titles, self._tabs = list(pages), tabs(pages)
        styled(self._tabs.children[0], "krn-overview")
        reveal(self._show_all, False)
        search = styled(controls(self._show_all, self._filter), "krn-filter")
        self.children = (
            styled(controls(styled(self._title, "krn-grow"), self._operations), "krn-top"),
            styled(self._progress, "krn-workload"),
            *(self._operations.link, self._dialog, self._banner, totals, *findings),
            controls(styled(self._outdated, "krn-grow"), self._operations.restart),
            styled(ipywidgets.VBox([search, self._tabs]), "krn-tabs"),
            self._sources,
            Pointer(self._clicked, self._banner),
        )

    def _draw_all(self) -> None:
        for view in self._views:
            view.update()
        self._draw_frame()

    def _draw_frame(self) -> None:
        """Draw what is around the panels, which is cheap and depends on the time."""
        with self._lock:
            state, workload = self.latest(), self._workload
            now = time.time() if self._moment is None else self._moment
            self._title.show(workload.title(state) if workload else title_line(state))
            is_gone = state.phase == "deleted" and self._moment is None
            note = namesake_caption("RayCluster", state.name) if is_gone else None
            self._progress.show(workload.progress(state) if workload else note)
            self._outdated.show(outdated_notice(state))
            self._sources.show(sources_line(state, now, live=self._moment is None))
            self._operations.refresh()
            self._tabs.set_title(self._titles.index("Pod"), self._pod.title)
            is_cut_off = bool(state.outage)
            set_class(self._tabs, "krn-stale", is_cut_off)
            for name, panel in PANELS.items():
                stale = any(is_stale(state, topic, now) for topic in panel.topics)
                set_class(
                    self._panels[name], "krn-stale", stale or (name == "totals" and is_cut_off)
                )

    def _tab_opened(self) -> None:
        def draw() -> None:
            for view in filter(self._is_open, self._views):
                view.update()

        self._in_background("draw the tab", draw)
        self._read_for_tab()

    def _read_for_tab(self) -> None:
        # In an outage each read would only repeat the header's reason.
        if not self.latest().outage:
            # A log that was read before would look live, if its tab were opened behind a cell.
            if self._tab == "Pod" or (self._pod.was_read and cell_is_running()):
                self._pod.tick()
            if self._jobs:
                self._jobs.tick(self._tab)

    def _expire_messages(self) -> None:
        """An error is about the cluster as it was then. Once read, it goes when that changes."""
        state, now = self.latest(), time.monotonic()
        situation = state.phase, state.outage, state.groups, state.ready_pods, state.outdated
        if situation != self._situation:
            self._situation, self._changed_at = situation, now
        outlived = min(self._changed_at, now - READING_SECONDS)
        self._banner.forget(before=outlived)
        self._dialog.tick()
        self._spill.tick(outlived)

    def _set_filter(self, query: str) -> None:
        self._filter.value = query

    def _select(self) -> None:
        reveal(self._show_all, bool(self._filter.value))
        self._pod.query = self._filter.value
        for name, view in self._panels.items():
            if PANELS[name].tab:
                view.selection.query, view.selection.page = self._filter.value, 0
        for view in self._views:
            view.selection.seconds = self._range.value or None
            view.invalidate()
        self._in_background("filter", self._draw_all)

    def _clicked(self, hit: Mapping[str, str]) -> None:
        if "inspect" in hit:
            self._pod.choose(hit["inspect"], int(hit["chip"]) if "chip" in hit else None)
            self._tabs.selected_index = self._titles.index("Pod")
            self._draw_frame()
        elif "openJob" in hit and self._jobs:
            self._jobs.choose(hit["openJob"])
            self._tabs.selected_index = self._titles.index("Logs")
        elif "filter" in hit:
            self._set_filter(hit["filter"])
