"""The Clusters step, which lists what runs, and the Dashboard step, which shows one of them."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any

import ipywidgets

from kuberay_nb import Cluster, ClusterSpec, Connection, Job
from kuberay_nb._api.protocols import ConnectionAdapter
from kuberay_nb._core.wording import counted
from kuberay_nb._monitor.listing import Listed
from kuberay_nb._views.markup import clock, introduction, muted, tag
from kuberay_nb._views.studio import delete_question, listed_line
from kuberay_nb._views.workloads import deleted_notice
from kuberay_widgets._base import Pane, busy, list_box, refill, reminder_notice, reveal, row
from kuberay_widgets._dashboard.widget import Dashboard
from kuberay_widgets._studio.parts import Confirmation, SessionView
from kuberay_widgets._studio.session import Session

_MOST_ROWS = 50


class DashboardStep(SessionView):
    """Holds a `Dashboard` of what was last launched or opened."""

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._body = ipywidgets.VBox()
        self.children = (self._banner, self._body)
        # Not only while on show: a dashboard must not outlive its connection.
        self._watch(session, "opened", "show the dashboard", self._fill_body)
        self._fill_body()

    def _fill_body(self) -> None:
        if (handle := self._session.opened) is None:
            empty = "Nothing is open", "Launch a design under Review, or open one under Clusters."
            refill(self._body, [Pane(introduction(*empty))])
            return
        call = f"studio.k8s.{'job' if isinstance(handle, Job) else 'service'}({handle.name!r})"
        if isinstance(handle, Cluster):
            call = 'studio.cluster.submit("python train.py", working_dir=".")'
        hint = Pane(tag("div.krn-caption", muted("From a cell: ", tag("span.krn-mono", call))))
        refill(self._body, [Dashboard(handle), hint])


class ClustersStep(SessionView):
    """Lists what runs in the namespace, to open or delete it."""

    def __init__(self, session: Session) -> None:
        super().__init__(session, "krn-studio-page")
        self._heading = Pane()
        self._refresh = self._button("Refresh", "refresh the list", self.enter)
        self._list = list_box()
        self._deletion = _Deletion(session, on_deleted=self.enter)
        self._listed_for: Connection | None = None
        bar = row(self._heading, self._refresh)
        self.children = (bar, self._banner, self._deletion, self._list)

    def enter(self) -> None:
        with self._session.lock:
            k8s, prices = self._session.k8s, self._session.prices
            reveal(self._refresh, k8s is not None)
            if k8s is None:
                self._heading.show(introduction("Clusters", "Connect first, to see what runs."))
                return
            if k8s is not self._listed_for:
                self._listed_for = k8s
                self._heading.show(introduction("Clusters", "Listing…"))
                refill(self._list, [])
            read = partial(ConnectionAdapter(k8s).list_resources, prices)
            self._read_then("list the clusters", None, read, lambda it: self._show(k8s, *it))

    def draw(self) -> None:
        if self._session.k8s is not self._listed_for:
            self.enter()

    def _show(self, k8s: Connection, listed: list[Listed], unlisted: list[str]) -> None:
        newest = sorted(listed, key=lambda item: item.created or 0, reverse=True)[:_MOST_ROWS]
        kinds = Counter(item.kind.removeprefix("Ray").lower() for item in listed)
        counts = ", ".join(counted(kinds[kind], kind) for kind in sorted({"cluster", *kinds}))
        found = f"{counts} in {k8s.namespace} at {clock(time.time())}."
        if len(newest) < len(listed):
            found += f" These are the newest {len(newest)}."
        if unlisted:
            found += f" You cannot list {' or '.join(unlisted)} here."
        refill(self._list, (self._row(k8s, item) for item in newest))
        self._heading.show(introduction("Clusters", found))

    def _row(self, k8s: Connection, listed: Listed) -> ipywidgets.HBox:
        name = listed.name

        def attach() -> None:
            finders: dict[str, Any] = {"RayJob": k8s.job, "RayService": k8s.service}
            self._session.follow(k8s, finders.get(listed.kind, k8s.cluster)(name))

        show = self._button(
            "Dashboard", f"open {name}", lambda: self._in_background("open it", attach), "quiet"
        )
        line = Pane(listed_line(listed, now=time.time()))
        delete: ipywidgets.Button = self._button(
            "Delete…",
            f"delete {name}",
            lambda: self._deletion.ask(k8s, name, asked_by=delete, uid=listed.uid),
            "quiet",
        )
        # A job or service is deleted from its dashboard. The gap keeps the buttons in line.
        delete.layout.visibility = None if listed.kind == "RayCluster" else "hidden"
        return row(line, show, delete, style="item")


class _Deletion(SessionView):
    """Deletes a cluster after a question. It goes by uid, so a later one of that name is safe."""

    def __init__(self, session: Session, on_deleted: Callable[[], None]) -> None:
        super().__init__(session)
        self._on_deleted = on_deleted
        self._confirmation = Confirmation(session, "k8s")
        self._outcome = Pane()
        self.children = (self._confirmation, self._banner, self._outcome)
        session.observe(lambda _change: self._forget(), ["k8s", "opened"])

    def ask(self, k8s: Connection, name: str, *, asked_by: ipywidgets.Widget, uid: str) -> None:
        def read() -> ClusterSpec:
            return ClusterSpec.from_manifest(ConnectionAdapter(k8s).read_cluster(name, uid))

        def show(spec: ClusterSpec) -> None:
            if k8s is self._session.k8s:
                self._confirmation.ask(
                    delete_question(spec, k8s.context, k8s.namespace, self._session.cost(spec)),
                    f"Delete {name}",
                    lambda: self._start(k8s, name, uid),
                    asked_by=asked_by,
                    style="danger",
                )

        self._forget()
        self._confirmation.withdraw()
        self._read_then("delete the cluster", None, read, show)

    def _forget(self) -> None:
        self._banner.report("delete the cluster", None)
        self._outcome.show(None)

    def _start(self, k8s: Connection, name: str, uid: str) -> None:
        def work() -> None:
            try:
                reminder = ConnectionAdapter(k8s).delete_cluster(name, uid)
                self._outcome.show([deleted_notice(name), reminder_notice(reminder)])
            except BaseException:
                self._outcome.show(None)
                raise
            finally:
                self._on_deleted()

        # Not through `_work`, since one cluster's Pods may take minutes while another is deleted.
        self._outcome.show(busy(f"Deleting {name}…"))
        self._in_background("delete the cluster", work)
