"""The Studio itself: a frame of steps above, and of price, verdict and main button below."""

from __future__ import annotations

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import ipywidgets
import traitlets
from IPython.core.getipython import get_ipython

from kuberay_nb import Cluster, ClusterSpec, Connection, InvalidSpec, Inventory, Prices, WorkerGroup
from kuberay_nb._core.manifest import dig_text
from kuberay_nb._hardware.prices import prices_or_list
from kuberay_nb._profiles.inventory import as_inventory
from kuberay_nb._spec.kinds import Spec
from kuberay_nb._studio.design import Design
from kuberay_nb._studio.drafts import Drafts
from kuberay_nb._views.markup import Markup
from kuberay_nb._views.studio import design_overview, running_total, verdict_badges
from kuberay_widgets._base import Component, Pane, focus, reveal, row, set_class, styled
from kuberay_widgets._studio.cloud import CloudStep
from kuberay_widgets._studio.cloud_resources import CloudWatch
from kuberay_widgets._studio.clusters import ClustersStep, DashboardStep
from kuberay_widgets._studio.connect import ConnectStep
from kuberay_widgets._studio.design import DesignStep
from kuberay_widgets._studio.fields import HARDWARE
from kuberay_widgets._studio.files import DraftOffer, FilesStep
from kuberay_widgets._studio.parts import SessionView
from kuberay_widgets._studio.review import ReviewStep, fit_words
from kuberay_widgets._studio.session import Session

_STEPS: dict[str, Callable[[Session], SessionView]] = {
    "Connect": ConnectStep,
    "Design": DesignStep,
    "Review": ReviewStep,
    "Dashboard": DashboardStep,
    "Clusters": ClustersStep,
    "Cloud": CloudStep,
    "Open and save": FilesStep,
}
_NUMBERED = ("Connect", "Design", "Review", "Dashboard")
_NEXT = {"Connect": "Design", "Design": "Review"}
# Elsewhere, Undo would seem to take back a save, a delete or an apply.
_EDITING = ("Design", "Review")


class Studio(Component):
    """Connect, design, review, launch and watch a cluster, job or service, with no YAML to write.

    `value` is the spec. Observe it, or set it to move the form. Each edit is kept in a draft, which
    the next Studio of the notebook offers back. Designing needs no connection. `prices` replaces
    the list prices. `inventory` (or its path) adds nodes that the cluster does not show, or stands
    in for a cluster.

    Example:
        studio = kw.Studio(k8s, value=spec)
        studio  # edit the design and launch it; then, in the next cell:
        studio.cluster.submit("python train.py", working_dir=".")
    """

    value: Spec = traitlets.Any()  # type: ignore[assignment]

    def __init__(
        self,
        k8s: Connection | None = None,
        *,
        value: Spec | None = None,
        prices: Prices | None = None,
        inventory: Inventory | str | os.PathLike[str] | None = None,
    ) -> None:
        if not isinstance(k8s, Connection | None):
            raise InvalidSpec(
                f"Studio takes what kn.connect() returns, not a {type(k8s).__name__}. "
                "To start from a design, write Studio(value=spec)."
            )
        prices = prices_or_list(prices)
        inventory = None if inventory is None else as_inventory(inventory)
        first = Design.of(_first_spec() if value is None else value)
        super().__init__("krn-studio", "krn-studio-app")
        self.value = first.spec
        session = self._session = Session(first, k8s, prices, inventory, _drafts())
        self._watch(session, "design", "keep a draft", session.keep_draft)
        with session.lock:
            self._fill(self._banner, _Frame(session))
        self._on_input([self], "show the design", self._take_value)
        self._watch(session, "design", "tell an observer of value", self._give_value)

    @property
    def k8s(self) -> Connection | None:
        """The connection in use. One that the Studio opened closes when it moves on, or closes."""
        return self._session.k8s

    @property
    def cluster(self) -> Cluster | None:
        """The cluster that was last launched or opened here."""
        return self._session.cluster

    def close(self) -> None:
        """Remove the widget, and close any connection that it opened. Clusters keep running."""
        if self.comm is not None:
            self._session.close()
        super().close()

    def __repr__(self) -> str:
        return f"Studio({self.value.name!r})"

    @traitlets.validate("value")
    def _check_value(self, proposal: Any) -> Spec:
        return Design.of(proposal["value"]).spec

    def _take_value(self) -> None:
        with self._session.lock:
            if self.value is not self._session.design.spec:
                self._session.edit(self._session.design.with_spec(self.value))

    def _give_value(self) -> None:
        self.value = self._session.design.spec

    def _static(self) -> Markup:
        return design_overview(self._session.design.spec, self._session.cost())


class _Frame(SessionView):
    """The names of the steps, the step on show, and a footer that never scrolls away."""

    def __init__(self, session: Session) -> None:
        super().__init__(session, "krn-studio-frame")
        self._steps: dict[str, SessionView] = {}
        self._tabs = {name: self._tab(name) for name in _STEPS}
        self._total, self._verdict, self._news = Pane(), Pane(), Pane()
        self._undo = self._button("Undo", "undo the last change", session.undo, "quiet")
        self._redo = self._button("Redo", "make the change again", session.redo, "quiet")
        self._news_bar = row(self._news, self._redo, style="news")
        self._next = self._own(self._button("Next", "go to the next step", self._go_on, "primary"))
        self._actions, self._body = row(), styled(ipywidgets.VBox(), "krn-studio-body")
        self._footer = row(self._total, self._verdict, self._undo, self._actions, style="footer")
        self.children = (
            styled(row(*self._tabs.values(), style="tabs"), "krn-studio-steps"),
            *(self._banner, DraftOffer(session), CloudWatch(session)),
            *(self._body, self._news_bar, self._footer),
        )
        drawn_from = "design k8s disk_types review refused lists_chosen"
        self._watch(session, drawn_from, "draw the Studio", self.draw)
        self._watch(session, "step", "draw the Studio", self._moved)
        with self._banner.catching("draw the Studio"):
            self.enter()

    def enter(self) -> None:
        name = self._session.step
        if name not in self._steps:
            self._steps[name] = self._own(_STEPS[name](self._session))
        step = self._steps[name]
        for label, tab in self._tabs.items():
            set_class(tab, "krn-studio-current", label == name)
        # A dashboard has its own price, state and height.
        set_class(self, "krn-studio-fixed", name != "Dashboard")
        self._next.description = f"Next: {_NEXT.get(name, '')}"
        try:
            step.enter()
            self.draw()
        finally:
            self._body.children = (step,)
            self._actions.children = (self._next,) if name in _NEXT else tuple(step.actions)

    def draw(self) -> None:
        session, k8s = self._session, self._session.k8s
        # Below what runs, the design's price would read as the bill.
        shows_bill = session.lists_on_show or session.step in ("Dashboard", "Clusters")
        reveal(self._footer, not shows_bill)
        self._undo.disabled = not session.can_undo
        reveal(self._undo, session.step in _EDITING)
        reveal(self._redo, session.can_redo)
        reveal(self._news_bar, session.step in _EDITING and bool(session.news))
        self._news.show(session.news)
        where = (k8s.context, k8s.namespace) if k8s else None
        self._total.show(running_total(session.design.spec, session.cost(), where))
        self._verdict.show(verdict_badges(fit_words(session.review), [*session.concerns]))
        if session.step in self._steps:
            self._steps[session.step].draw()

    def _tab(self, name: str) -> Any:
        styles = ("tab", "numbered") if name in _NUMBERED else ("tab",)
        return self._button(name, f"go to {name}", partial(self._session.go, name), *styles)

    def _moved(self) -> None:
        self.enter()
        focus(self._tabs[self._session.step])

    def _go_on(self) -> None:
        self._session.go(_NEXT.get(self._session.step, self._session.step))


def _first_spec() -> ClusterSpec:
    return ClusterSpec("my-cluster", workers=[WorkerGroup("tpu", accelerator=HARDWARE["TPU"])])


def _drafts() -> Drafts:
    """The drafts of the notebook and the cell that run this, as far as Jupyter tells them."""
    notebook = Path(os.environ.get("JPY_SESSION_NAME", "")).absolute()
    request = getattr(get_ipython(), "parent_header", None)
    return Drafts(str(notebook), dig_text(request, "metadata", "cellId") or "")
