"""The Dashboard step: the cluster that was launched or opened."""

from __future__ import annotations

import ipywidgets

from kuberay_nb import Cluster
from kuberay_nb._views.markup import introduction, muted, tag
from kuberay_widgets._base import Pane, refill, row
from kuberay_widgets._dashboard.widget import Dashboard
from kuberay_widgets._studio.parts import SessionView
from kuberay_widgets._studio.session import Session


class DashboardStep(SessionView):
    """Holds a `Dashboard` of the session's cluster."""

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._bar, self._body = ipywidgets.VBox(), ipywidgets.VBox()
        self._cluster: Cluster | None = None
        self.children = (self._bar, self._banner, self._body)
        # Not only while on show: a dashboard must not outlive its connection.
        session.observe(lambda _change: self.draw(), "cluster")

    def draw(self) -> None:
        cluster, k8s = self._session.cluster, self._session.k8s
        if cluster is self._cluster and self._body.children:
            return
        self._cluster = cluster
        if cluster is None or k8s is None:
            empty = "No cluster is open", "Launch one under Review, or open one under Clusters."
            refill(self._bar, [])
            refill(self._body, [Pane(introduction(*empty))])
            return

        call = tag("span.krn-mono", 'studio.cluster.submit("python train.py", working_dir=".")')
        hint = Pane(muted("Run work from a cell: ", call))
        refill(self._bar, [row(hint, style="offer")])
        refill(self._body, [Dashboard(cluster)])
