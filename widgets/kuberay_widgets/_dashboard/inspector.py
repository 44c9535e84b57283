"""One Pod or chip in detail: its facts, its history and its log."""

from __future__ import annotations

import time
from collections.abc import Callable

import ipywidgets

from kuberay_nb import Error
from kuberay_nb._api.protocols import StateSource
from kuberay_nb._core.records import State
from kuberay_nb._core.timing import Throttle
from kuberay_nb._views.markup import Markup, caption, clock, join, notice, section
from kuberay_nb._views.panel_pods import log_text, pod_facts, pod_history, pod_named
from kuberay_nb._views.panels import Panel
from kuberay_nb._views.selection import Selection
from kuberay_widgets._base import (
    Component,
    Pane,
    checkbox,
    controls,
    form,
    reveal,
    styled,
    text_input,
)
from kuberay_widgets._dashboard.operations import ChangeDialog
from kuberay_widgets._dashboard.panels import PanelView

_ALL_CHIPS = -1
TAIL_LINES = 200
_FOLLOW_SECONDS = 2.0
_READ_LOG = "ask for the log"


class Inspector(Component):
    """A drawer on one Pod or chip. Its `views` are drawn with the dashboard's other panels."""

    def __init__(self, latest: Callable[[], State], cluster: StateSource | None) -> None:
        super().__init__("krn-inspector")
        self._latest, self._cluster = latest, cluster
        self._pod: str | None = None
        facts = PanelView("Pod", Panel(self._facts, ("pods",)), latest)
        history = PanelView("history", Panel(self._history, ("history", "events")), latest)
        self.views = (facts, history)
        self._chip = ipywidgets.Dropdown(description="Chip", options=[("All", _ALL_CHIPS)])
        self._chips, self._logs = form(self._chip), PodLog(cluster)
        self._chips.layout.width = "110px"
        dismiss = self._button("Close", "close the Pod", self._dismiss)
        self._remove = self._button("Remove…", "remove the worker", self._ask_to_remove)
        self._dialog = ChangeDialog(cluster) if cluster else None
        top = controls(styled(facts, "krn-grow"), self._chips, self._remove, dismiss)
        parts = [top, *filter(None, [self._dialog]), history, self._logs]
        self._drawer = styled(ipywidgets.VBox(parts), "krn-drawer")
        reveal(self._drawer, False)
        self.children = (self._banner, self._drawer)
        self._on_input([self._chip], "open the Pod", self._redraw)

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
            if self._dialog:
                self._dialog.clear()
        self._offer_removal()
        self._redraw()

    def refresh(self) -> None:
        """Follow the Pod's log and status. A live dashboard calls this on each tick."""
        if self._pod is not None:
            self._logs.refresh()
            self._offer_removal()

    def _offer_removal(self) -> None:
        pod = pod_named(self._latest(), self._pod or "")
        reveal(self._remove, bool(self._cluster and pod and not pod.is_head))

    def _ask_to_remove(self) -> None:
        if (cluster := self._cluster) and self._dialog and (pod := self._pod):
            self._dialog.propose(
                lambda: cluster.controls.plan_removal(pod),
                "Remove",
                asked_by=self._remove,
                style="danger",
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


class PodLog(Component):
    """The log of the Pod that is being inspected. `cluster` is None in a replay."""

    def __init__(self, cluster: StateSource | None) -> None:
        super().__init__()
        self._cluster, self._pod = cluster, ""
        self._request: object | None = None
        self._throttle = Throttle(0, least=_FOLLOW_SECONDS)
        self._follow = checkbox("Follow", "krn-tick")
        heading, self._text = Pane(section("Its log")), Pane()
        self.children = (heading, self._banner, self._text)
        if cluster is None:
            self._text.show(caption("A recording holds no logs to browse."))
            return
        self._container = text_input("Container", "Ray’s")
        runs = [("Current", False), ("Before the last restart", True)]
        self._previous = ipywidgets.Dropdown(description="Run", options=runs)
        fields = form(
            self._container,
            self._previous,
            self._follow,
            self._button("Reload", _READ_LOG, self._reload),
        )
        self.children = (heading, fields, self._banner, self._text)
        self._on_input((self._container, self._previous), _READ_LOG, self._reload)

    def show(self, pod: str) -> None:
        self._pod = pod
        self._reload()

    def refresh(self) -> None:
        """If followed, read the tail again. Unlike a stream, that outlasts a restart."""
        if self._follow.value and self._request is None and self._throttle.is_due:
            self._reload(quietly=True)

    def _reload(self, *, quietly: bool = False) -> None:
        if (cluster := self._cluster) is None:
            return
        pod, previous = self._pod, self._previous.value
        container = self._container.value.strip() or None
        with self._lock:
            self._request = request = object()
            if not quietly:
                self._text.show(caption("Reading…"))

        def read() -> None:
            try:
                text = cluster.logs(pod, container=container, previous=previous, tail=TAIL_LINES)
                shown = log_tail(text, "cluster.logs()")
            except Error as error:
                shown = notice(str(error), tone="warn")
            # A slow reply must not land under another Pod's name, and nor must a slow refusal.
            with self._lock:
                if request is self._request:
                    self._text.show(shown)
                    self._request = None
                    self._throttle.record(0)

        self._in_background("read the log", read)


def log_tail(text: str, whole_log_call: str) -> Markup:
    """The end of a log, with when it was read and the call that gives all of it."""
    when = f"Up to the last {TAIL_LINES} lines, as of {clock(time.time())}."
    return join(log_text(text), caption(f"{when} {whole_log_call} has all."))
