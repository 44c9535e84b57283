"""A closer look at one Pod or chip."""

from __future__ import annotations

from collections.abc import Callable

import ipywidgets

from kuberay_nb._api.protocols import StateSource
from kuberay_nb._core.records import State
from kuberay_nb._views.markup import Markup
from kuberay_nb._views.panel_pods import pod_facts, pod_history, pod_named
from kuberay_nb._views.panels import Panel
from kuberay_nb._views.selection import Selection
from kuberay_widgets._card import form, reveal
from kuberay_widgets._dashboard.acting import Acting
from kuberay_widgets._dashboard.logs import Logs
from kuberay_widgets._dashboard.panel_view import PanelView
from kuberay_widgets._dashboard.part import Part, controls, styled

_ACTION = "open the Pod"
_ALL_CHIPS = -1


class Inspector(Part):
    """Its `views` are drawn with the dashboard's other panels."""

    def __init__(self, latest: Callable[[], State], cluster: StateSource | None) -> None:
        super().__init__()
        self._latest, self._cluster = latest, cluster
        self._pod: str | None = None
        facts = PanelView("Pod", Panel(self._facts, ("pods",)), latest)
        history = PanelView("history", Panel(self._history, ("history", "events")), latest)
        self.views = (facts, history)
        self._chip = ipywidgets.Dropdown(description="Chip", options=[("All", _ALL_CHIPS)])
        self._chips, self._logs = form(self._chip), Logs(cluster)
        self._chips.layout.width = "110px"
        dismiss = self._button("Close", "close the Pod", self._dismiss)
        self._remove = self._button("Remove…", "remove the worker", self._ask_to_remove)
        self._acting = Acting(cluster) if cluster else None
        top = controls(styled(facts, "krn-grow"), self._chips, self._remove, dismiss)
        parts = [top, *filter(None, [self._acting]), history, self._logs]
        self._drawer = styled(ipywidgets.VBox(parts), "krn-drawer")
        reveal(self._drawer, False)
        self.children = (self._banner, self._drawer)
        styled(self, "krn-inspector")
        self._watch(self._chip, "value", _ACTION, self._redraw)

    def inspect(self, name: str, chip: int | None = None) -> None:
        pod = pod_named(self._latest(), name)
        chips = range(pod.chips if pod else 0)
        is_new, self._pod = name != self._pod, name
        self._chip.options = [("All", _ALL_CHIPS), *((str(index), index) for index in chips)]
        self._chip.index = chip + 1 if chip is not None and chip in chips else 0
        reveal(self._chips, bool(chips))
        if is_new:
            self.views[1].selection.page = 0
            self._logs.show(name)
            if self._acting:
                self._acting.clear()
        self._offer_removal()
        self._redraw()

    def refresh(self) -> None:
        """Called on each tick of a live dashboard."""
        if self._pod is not None:
            self._logs.refresh()
            self._offer_removal()

    def _offer_removal(self) -> None:
        pod = pod_named(self._latest(), self._pod or "")
        reveal(self._remove, bool(self._cluster and pod and not pod.is_head))

    def _ask_to_remove(self) -> None:
        if (cluster := self._cluster) and self._acting and (pod := self._pod):
            self._acting.propose(
                lambda: cluster.controls.plan_removal(pod),
                "Remove",
                asked_by=self._remove,
                look="danger",
            )

    def _redraw(self) -> None:
        for view in self.views:
            view.redraw()
        reveal(self._drawer, self._pod is not None)

    def _dismiss(self) -> None:
        self._pod = None
        self._redraw()

    def _facts(self, state: State, _selection: Selection) -> Markup:
        return pod_facts(state, pod) if (pod := self._pod) else Markup()

    def _history(self, state: State, selection: Selection) -> Markup:
        if (pod := self._pod) is None:
            return Markup()
        chip = self._chip.value
        return pod_history(state, pod, None if chip == _ALL_CHIPS else chip, selection)
