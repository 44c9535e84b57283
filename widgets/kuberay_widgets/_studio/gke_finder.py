"""Finding a project's GKE clusters, for the Connect step."""

from __future__ import annotations

from collections.abc import Callable

from kuberay_nb import Error
from kuberay_nb._core.wording import counted
from kuberay_nb._views.markup import caption, notice
from kuberay_nb.cloud import _credentials
from kuberay_nb.cloud._login import ClusterRow, list_clusters
from kuberay_widgets._card import Pane, form, reveal
from kuberay_widgets._studio.part import Part, text_input
from kuberay_widgets._studio.session import Session


class GkeFinder(Part):
    """On show only where Google credentials are expected. `offer` gets each list of clusters."""

    def __init__(self, session: Session, offer: Callable[[list[ClusterRow]], None]) -> None:
        super().__init__(session)
        self._offer = offer
        self._has_looked = False
        self._project = text_input("Google Cloud project", "that of your credentials")
        self._result = Pane()
        inputs = form(self._project)
        inputs.children += (self._button("Find GKE clusters", "find GKE clusters", self._find),)
        self.children = (inputs, self._progress, self._banner, self._result)

    def enter(self) -> None:
        reveal(self, _credentials.credentials_expected())
        if not self._has_looked and self._session.k8s is None and _credentials.credentials_known():
            self._find(asked=False)

    def _find(self, *, asked: bool = True) -> None:
        typed, self._has_looked = self._project.value.strip() or None, True

        def work() -> None:
            self._result.show(None)
            try:
                self._list(_credentials.project_id(typed))
            except Error as error:
                if asked:
                    raise
                # No alarm, since the user may have no use for Google Cloud.
                self._result.show(caption(f"No GKE clusters are listed. {error}"))

        self._work("find GKE clusters", "Looking for GKE clusters…", work)

    def _list(self, project: str) -> None:
        self._project.placeholder = project
        rows, gap = list_clusters(project)
        with self._session.lock:
            self._offer(rows)
        found = f"Choose under Context from the {counted(len(rows), 'GKE cluster')} of {project}."
        words = found if rows else f"Project {project} has no GKE cluster yet."
        self._result.show([caption(words), *([notice(gap, tone="warn")] if gap else [])])
