"""The Studio itself: its steps, and the way between them."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable
from functools import partial
from typing import Any

import ipywidgets
import traitlets

from kuberay_nb import (
    Cluster,
    ClusterSpec,
    Connection,
    Error,
    InvalidSpec,
    Inventory,
    Prices,
    WorkerGroup,
)
from kuberay_nb._api.protocols import ConnectionAdapter
from kuberay_nb._hardware.prices import prices_or_list
from kuberay_nb._profiles.inventory import as_inventory
from kuberay_nb._views.markup import Markup
from kuberay_nb._views.studio import design_overview, running_total, studio_title
from kuberay_widgets._base import Component, Pane, focus, reveal, row, set_class, styled
from kuberay_widgets._studio.cloud import CloudStep
from kuberay_widgets._studio.cloud_resources import CloudWatch
from kuberay_widgets._studio.clusters import ClustersStep
from kuberay_widgets._studio.connect import ConnectStep
from kuberay_widgets._studio.dashboard import DashboardStep
from kuberay_widgets._studio.design import HARDWARE, DesignStep
from kuberay_widgets._studio.files import FilesStep
from kuberay_widgets._studio.parts import SessionView
from kuberay_widgets._studio.review import ReviewStep
from kuberay_widgets._studio.session import Session, as_cluster_spec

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


class Studio(Component):
    """Connect, design, review, launch and watch a cluster, with no YAML to write.

    `value` is the `ClusterSpec`. Observe it, or set it to move the form. Designing needs no
    connection. `prices` replaces the list prices. `inventory` (or its path) adds nodes that the
    cluster does not show, or stands in for a cluster.

    Example:
        studio = kw.Studio(k8s, value=spec)
        studio  # edit the design and launch it; then, in the next cell:
        studio.cluster.submit("python train.py", working_dir=".")
    """

    value: ClusterSpec = traitlets.Any()  # type: ignore[assignment]

    def __init__(
        self,
        k8s: Connection | None = None,
        *,
        value: ClusterSpec | None = None,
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
        spec = _first_design() if value is None else as_cluster_spec(value)
        super().__init__("krn-studio")
        self.value = spec
        self._session = Session(spec, k8s, prices, inventory)
        self._fill(self._banner, _Steps(self._session))
        self._on_input([self], "show the design", self._take_value)
        self._watch(self._session, "spec", "tell an observer of value", self._give_value)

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
    def _check_value(self, proposal: Any) -> ClusterSpec:
        return as_cluster_spec(proposal["value"])

    def _take_value(self) -> None:
        self._session.edit(lambda _spec: self.value)

    def _give_value(self) -> None:
        self.value = self._session.spec

    def _static(self) -> Markup:
        return design_overview(self.value, self._session.cost(self.value))


class _Steps(SessionView):
    """The title, the names of the steps, the step on show and the way on."""

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._steps: dict[str, SessionView] = {}
        self._title, self._total = Pane(), Pane()
        self._tabs = {name: self._tab(name) for name in _STEPS}
        self._undo = self._button("Undo", "undo the last change", session.undo, "quiet")
        self._next = self._button("Next", "go to the next step", self._go_on, "primary")
        self._footer = row(self._total, self._undo, self._next, style="footer")
        self._body = ipywidgets.VBox()
        names = styled(row(*self._tabs.values(), style="tabs"), "krn-studio-steps")
        pending = CloudWatch(session)
        self.children = (self._title, names, self._banner, pending, self._body, self._footer)
        self._watch(session, "spec k8s disk_types", "draw the Studio", self.draw)
        self._watch(session, "step", "draw the Studio", self._moved)
        self._watch(session, "k8s", "read the storage classes", self._list_disks)
        with session.lock, self._banner.catching("draw the Studio"):
            self.enter()
        self._list_disks()

    def enter(self) -> None:
        name = self._session.step
        if name not in self._steps:
            self._steps[name] = self._own(_STEPS[name](self._session))
        for step, tab in self._tabs.items():
            set_class(tab, "krn-studio-current", step == name)
        reveal(self._footer, name in _NEXT)
        self._next.description = f"Next: {_NEXT.get(name, '')}"
        try:
            self._steps[name].enter()
            self.draw()
        finally:
            self._body.children = (self._steps[name],)

    def draw(self) -> None:
        session, k8s = self._session, self._session.k8s
        self._title.show(studio_title((k8s.context, k8s.namespace) if k8s else None))
        self._undo.disabled = not session.can_undo
        self._steps[session.step].draw()
        self._total.show(running_total(session.spec, session.cost(session.spec)))

    def _tab(self, name: str) -> Any:
        styles = ("tab", "numbered") if name in _NUMBERED else ("tab",)
        return self._button(name, f"go to {name}", partial(self._session.go, name), *styles)

    def _list_disks(self) -> None:
        session, k8s = self._session, self._session.k8s

        def work(k8s: Connection) -> None:
            # Without the right to list them, a custom class shows as not priced.
            with contextlib.suppress(Error):
                classes = ConnectionAdapter(k8s).storage_classes()
                types = {c.name: c.disk_type for c in classes if c.disk_type}
                with session.lock:
                    if k8s is session.k8s:
                        session.disk_types = types

        if k8s is not None:
            self._in_background("read the storage classes", partial(work, k8s))

    def _moved(self) -> None:
        self.enter()
        focus(self._tabs[self._session.step])

    def _go_on(self) -> None:
        self._session.go(_NEXT.get(self._session.step, self._session.step))


def _first_design() -> ClusterSpec:
    return ClusterSpec("my-cluster", workers=[WorkerGroup("tpu", accelerator=HARDWARE["TPU"])])
