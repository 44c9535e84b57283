"""Deleting a cluster, after a question that names it."""

from __future__ import annotations

from collections.abc import Callable

import ipywidgets

from kuberay_nb import ClusterSpec, Connection
from kuberay_nb._api.protocols import ConnectionAdapter
from kuberay_nb._views.markup import notice
from kuberay_nb._views.studio import delete_question
from kuberay_nb._views.workloads import deleted_notice
from kuberay_widgets._card import Pane
from kuberay_widgets._studio.cloud_views import reminder_notice
from kuberay_widgets._studio.confirmation import Confirmation
from kuberay_widgets._studio.part import Part
from kuberay_widgets._studio.session import Session


class Deletion(Part):
    """The question is bound to a uid, so a later cluster of the same name is safe from it."""

    def __init__(self, session: Session, on_deleted: Callable[[], None]) -> None:
        super().__init__(session)
        self._on_deleted = on_deleted
        self._confirmation = Confirmation(session, "k8s", "cluster")
        self._outcome = Pane()
        self.children = (self._confirmation, self._progress, self._banner, self._outcome)
        session.observe(lambda _change: self._forget(), ["k8s", "cluster"])

    def ask(self, k8s: Connection, name: str, *, asked_by: ipywidgets.Widget, uid: str) -> None:
        def look() -> None:
            spec = ClusterSpec.from_manifest(ConnectionAdapter(k8s).read_cluster(name, uid))
            cost = self._session.cost(spec)
            with self._session.lock:
                if k8s is self._session.k8s:
                    self._confirmation.ask(
                        delete_question(spec, k8s.context, k8s.namespace, cost),
                        f"Delete {name}",
                        lambda: self._start(k8s, name, uid),
                        asked_by=asked_by,
                        look="danger",
                    )

        self._forget()
        self._confirmation.withdraw()
        self._in_background("delete the cluster", look)

    def _forget(self) -> None:
        self._forgive("delete the cluster")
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
        self._outcome.show(notice(f"Deleting {name}…", tone="busy", role="status"))
        self._in_background("delete the cluster", work)
