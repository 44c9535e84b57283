"""The Pod tab: one Pod's facts, and under them its log, events and charts."""

from __future__ import annotations

from collections.abc import Callable

import ipywidgets

from kuberay_nb import NotFound
from kuberay_nb._api.protocols import StateSource
from kuberay_nb._core.records import State
from kuberay_nb._views.markup import Markup, caption
from kuberay_nb._views.panel_pods import pod_events, pod_facts, pod_history, pod_named
from kuberay_nb._views.panels import Panel
from kuberay_nb._views.selection import Selection, idle_caption
from kuberay_widgets._base import Component, controls, form, reveal, styled, text_input
from kuberay_widgets._dashboard.dialog import Dialog
from kuberay_widgets._dashboard.log import Log, LogView
from kuberay_widgets._dashboard.panels import PanelView, charts_page, tabs

_ALL_CHIPS = -1
_EVENTS, _CHARTS = 1, 2
_OPEN = "open the Pod"


class PodPage(Component):
    """The Pod that was clicked, or else the head. Its `views` are drawn with the other panels."""

    def __init__(
        self,
        latest: Callable[[], State],
        cluster: StateSource | None,
        dialog: Dialog,
        time_range: ipywidgets.Dropdown,
    ) -> None:
        super().__init__("krn-pod", banner=dialog.banner)
        self._latest, self._cluster, self._dialog = latest, cluster, dialog
        self._opened: str | None = None
        self.query, self.was_read = "", False
        self._chip = ipywidgets.Dropdown(description="Chip", options=[("All", _ALL_CHIPS)])
        self.views = facts, events, history = (
            self._view("facts", lambda state, pod, _: pod_facts(state, pod), "phase", "outdated"),
            self._view("events", pod_events, "events"),
            self._view("history", self._history, "history", "events"),
        )
        self._log, self._container = LogView(), text_input("Container", "Container: Ray’s")
        runs = [("This run", False), ("Before its last restart", True)]
        self._previous = ipywidgets.Dropdown(description="Run", options=runs)
        fields = form(self._log.search, self._container, self._previous)
        self._remove = self._button("Remove…", "remove the worker", self._ask_to_remove)
        step = self._button("Next Pod", _OPEN, self._open_next)
        charts = charts_page(history, self._chip, time_range)
        self._tabs = tabs(
            {"Log": [fields, self._log], "Its events": [events], "Its charts": charts}
        )
        self.children = (
            controls(styled(facts, "krn-grow"), self._remove, step),
            styled(ipywidgets.VBox([self._tabs]), "krn-tabs"),
        )
        for hidden in (self._chip, self._remove):
            reveal(hidden, False)
        if cluster is None:
            reveal(fields, False)
            self._log.follow(None, caption("Only a running cluster has logs to browse."))
            self._tabs.selected_index = _CHARTS
        self._on_input([self._chip], _OPEN, history.redraw)
        self._on_input((self._container, self._previous), _OPEN, self.tick)

    @property
    def title(self) -> str:
        """For its tab: which Pod this is, by the end of its name."""
        state = self._latest()
        if (name := self._name(state)) is None:
            return "Pod"
        pod = pod_named(state, name)
        return f"Pod: {'head' if pod and pod.is_head else name.rpartition('-')[2][-8:]}"

    def choose(self, name: str, chip: int | None = None) -> None:
        """Show a Pod: a chip's charts, or the events of a Pod that has no node and so no log."""
        pod, self._opened = pod_named(self._latest(), name), name
        chips = range(pod.chips if pod else 0)
        self._chip.options = [("All", _ALL_CHIPS), *((str(index), index) for index in chips)]
        self._chip.index = chip + 1 if chip is not None and chip in chips else 0
        reveal(self._chip, bool(chips))
        if pod and not pod.node:
            self._tabs.selected_index = _EVENTS
        elif chip is not None:
            self._tabs.selected_index = _CHARTS
        for view in self.views:
            view.selection.page = 0
            view.redraw()
        self.tick()

    def tick(self) -> None:
        """Follow the Pod's log. The dashboard calls this while the tab may be open."""
        if (cluster := self._cluster) is None:
            return
        with self._lock:
            state, self.was_read = self._latest(), True
            name = self._name(state)
            pod = pod_named(state, name or "")
            reveal(self._remove, pod is not None and not pod.is_head)
            container, previous = self._container.value.strip() or None, self._previous.value
            self._log.follow(pod_log(cluster, name, container, previous) if name else None, None)
            self._log.tick()

    def _name(self, state: State) -> str | None:
        return self._opened or next((pod.name for pod in state.pods), None)

    def _view(
        self, name: str, draw: Callable[[State, str, Selection], Markup], *reads: str
    ) -> PanelView:
        def of_pod(state: State, selection: Selection) -> Markup:
            if pod := self._name(state):
                return draw(state, pod, selection)
            return (idle_caption(state) or caption("No Pods.")) if name == "facts" else Markup()

        return PanelView(name, Panel(of_pod, ("pods", *reads)), self._latest)

    def _history(self, state: State, pod: str, selection: Selection) -> Markup:
        chip = self._chip.value
        return pod_history(state, pod, None if chip == _ALL_CHIPS else chip, selection)

    def _open_next(self) -> None:
        """Step through the Pods that match the filter, and then those that have gone."""
        state, selection = self._latest(), Selection(self.query)
        names = [*(pod.name for pod in selection.pods(state)), *selection.departed(state)]
        if not names:
            raise NotFound("No Pod matches the filter. Change it, or choose Show all.")
        name = self._name(state)
        self.choose(names[(names.index(name) + 1) % len(names) if name in names else 0])

    def _ask_to_remove(self) -> None:
        if (cluster := self._cluster) and (pod := self._name(self._latest())):
            self._dialog.propose(
                lambda: cluster.controls.plan_removal(pod),
                "Remove",
                asked_by=self._remove,
                style="danger",
            )


def pod_log(
    cluster: StateSource, pod: str, container: str | None = None, previous: bool = False
) -> Log:
    options = f", container={container!r}" * bool(container) + ", previous=True" * previous
    return Log(
        f"cluster.logs({pod!r}{options})",
        lambda tail: cluster.logs(pod, container=container, previous=previous, tail=tail),
    )
