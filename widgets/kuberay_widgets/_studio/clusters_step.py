"""The clusters, jobs and services that exist in the connection's namespace."""

from __future__ import annotations

import itertools
import time
from collections import Counter

import ipywidgets

from kuberay_nb import Connection
from kuberay_nb._api.protocols import ConnectionAdapter
from kuberay_nb._core.wording import counted
from kuberay_nb._monitor.listing import Listed
from kuberay_nb._views.markup import clock, introduction
from kuberay_nb._views.studio import listed_line
from kuberay_widgets._boxes import pane, refill, row
from kuberay_widgets._card import Pane, reveal
from kuberay_widgets._dashboard import Dashboard
from kuberay_widgets._studio.deletion import Deletion
from kuberay_widgets._studio.part import Part
from kuberay_widgets._studio.session import Session

_MOST_ROWS = 50


class ClustersStep(Part):
    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._heading = Pane()
        self._heading.add_class("krn-studio-grow")
        self._refresh = self._button("Refresh", "refresh the list", self.enter)
        self._list = ipywidgets.VBox()
        self._list.add_class("krn-studio-list")
        self._deletion = Deletion(session, on_deleted=self.enter)
        self._requests = itertools.count(1)
        self._latest = 0
        self._listed_for: Connection | None = None
        bar = row(self._heading, self._refresh)
        self._opened = ipywidgets.VBox()
        self.children = (bar, self._banner, self._list, self._deletion, self._opened)

    def enter(self) -> None:
        with self._session.lock:
            k8s, request = self._session.k8s, next(self._requests)
            self._latest = request
            reveal(self._refresh, k8s is not None)
            if k8s is None:
                self._heading.show(introduction("Clusters", "Connect first, to see what runs."))
                return
            if k8s is not self._listed_for:
                self._listed_for = k8s
                self._heading.show(introduction("Clusters", "Listing…"))
                refill(self._list, [])
                refill(self._opened, [])
        self._in_background("list the clusters", lambda: self._fetch(k8s, request))

    def draw(self) -> None:
        if self._session.k8s is not self._listed_for:
            self.enter()

    def _fetch(self, k8s: Connection, request: int) -> None:
        listed, unread = ConnectionAdapter(k8s).list_resources(self._session.prices)
        newest = sorted(listed, key=lambda each: each.created or 0, reverse=True)[:_MOST_ROWS]
        kinds = Counter(each.kind.removeprefix("Ray").lower() for each in listed)
        counts = ", ".join(counted(kinds[kind], kind) for kind in sorted({"cluster", *kinds}))
        found = f"{counts} in {k8s.namespace} at {clock(time.time())}."
        if len(newest) < len(listed):
            found += f" These are the newest {len(newest)}; k8s.clusters() has all."
        if unread:
            found += f" You cannot list {' or '.join(unread)} here."
        with self._session.lock:
            if request == self._latest and self.comm is not None:
                refill(self._list, (self._row(k8s, each) for each in newest))
                self._heading.show(introduction("Clusters", found))

    def _row(self, k8s: Connection, listed: Listed) -> ipywidgets.HBox:
        name = listed.name

        def attach() -> None:
            if listed.kind == "RayCluster":
                self._session.follow(k8s, k8s.cluster(name))
                return
            handle = k8s.job(name) if listed.kind == "RayJob" else k8s.service(name)
            with self._session.lock:
                if k8s is self._listed_for and self.comm is not None:
                    refill(self._opened, [Dashboard(handle)])

        show = self._button(
            "Dashboard", f"open {name}", lambda: self._in_background("open it", attach), "quiet"
        )
        line = pane(listed_line(listed, now=time.time()))
        line.add_class("krn-studio-grow")
        delete: ipywidgets.Button = self._button(
            "Delete…",
            f"delete {name}",
            lambda: self._deletion.ask(k8s, name, asked_by=delete, uid=listed.uid),
            "quiet",
        )
        # A job or service is deleted from its dashboard. The gap keeps the buttons in line.
        delete.layout.visibility = None if listed.kind == "RayCluster" else "hidden"
        return row(line, show, delete, look="item")
