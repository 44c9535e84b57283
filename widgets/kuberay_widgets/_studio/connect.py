"""The Connect step: choosing a context or a GKE cluster, and a namespace."""

from __future__ import annotations

from collections.abc import Callable

import ipywidgets

from kuberay_nb import Connection, Error
from kuberay_nb._core.wording import counted, first_few
from kuberay_nb._studio.contexts import (
    ContextChoice,
    kubeconfigs,
    list_contexts,
    list_namespaces,
    sandbox_context,
)
from kuberay_nb._views.markup import Markup, caption, context_and_namespace, introduction, notice
from kuberay_nb._views.studio import with_buttons
from kuberay_nb.cloud import _credentials
from kuberay_nb.cloud._login import ClusterRow, list_clusters
from kuberay_widgets._base import Pane, form, reveal, styled, text_input
from kuberay_widgets._studio.parts import SessionView
from kuberay_widgets._studio.session import Session


class ConnectStep(SessionView):
    """The choice of a context and a namespace.

    No cluster is contacted, and no credential plugin runs, until the user presses Connect.
    """

    def __init__(self, session: Session) -> None:
        super().__init__(session, "krn-studio-page")
        self._sandbox = sandbox_context()
        self._given = session.k8s
        self._namespaces: dict[ContextChoice, list[str] | None] = {}
        self._contexts: list[ContextChoice] = []
        self._found: dict[ContextChoice, ClusterRow] = {}
        self._finder = _GkeFinder(session, self._offer_found)
        self._context = styled(ipywidgets.Dropdown(description="Context"), "krn-wide")
        self._namespace = text_input("Namespace")
        self._known = ipywidgets.Dropdown(description="Namespace")
        self._status = Pane()
        button = self._button("Connect", "connect", self._connect, "primary")
        inputs = form(self._context, self._namespace, self._known, button)
        about = introduction(
            "Where should it run?",
            "Choose a context from your kubeconfig, a GKE cluster, or the sandbox: free Kubernetes "
            "on this machine, with real Ray and simulated TPUs.",
        )
        outcome = self._progress, self._banner, self._status
        self.children = (Pane(about), inputs, *outcome, self._finder)
        self._on_input([self._context], "choose the context", self._context_chosen)
        self._on_input([self._known], "choose the namespace", self._namespace_chosen)
        self._on_input([self._namespace], "choose the namespace", self.draw)

    def enter(self) -> None:
        k8s = self._session.k8s
        choices = [ContextChoice.of(k8s)] if k8s else []
        for files in kubeconfigs(self._given):
            with self._banner.catching(f"read the kubeconfig {' '.join(map(str, files))}"):
                choices = [*list_contexts(files), *choices]
        self._contexts = choices
        self._offer(ContextChoice.of(k8s) if k8s else None)
        self._context_chosen()
        self._finder.enter()
        if k8s is not None and ContextChoice.of(k8s) not in self._namespaces:
            self._in_background("list the namespaces", lambda: self._list_namespaces(k8s))

    def draw(self) -> None:
        k8s, chosen = self._session.k8s, self._context.value
        typed = self._namespace.value.strip() or (chosen and chosen.namespace)
        names = self._namespaces.get(chosen) or []
        # The list takes the place of typing once it is known, which needs a connection.
        reveal(self._known, typed in names)
        reveal(self._namespace, typed not in names)
        with self._muted():
            if list(self._known.options) != names:
                self._known.options = names
            self._known.value = typed if typed in names else None
        if k8s is None:
            self._status.show(caption("You can design now, and connect when it is time to launch."))
        elif (chosen, typed) == (ContextChoice.of(k8s), k8s.namespace):
            self._status.show(_connected(k8s, names))
        else:
            where = context_and_namespace(k8s.context, k8s.namespace)
            text = "Still connected to ", where, ". Press Connect to move."
            self._status.show(notice(text, tone="warn"))

    def _offer(self, chosen: ContextChoice | None) -> None:
        choices = list(dict.fromkeys([*self._contexts, *self._found, self._sandbox]))
        self._context.options = [(self._label(choice, choices), choice) for choice in choices]
        self._context.value = chosen if chosen in choices else choices[0]

    def _offer_found(self, rows: list[ClusterRow]) -> None:
        """Add GKE clusters to the list, and keep what the user has chosen and typed meanwhile."""
        chosen, typed = self._context.value, self._namespace.value
        self._found = {ContextChoice.of_gke(cluster.gke): cluster for cluster in rows}
        if chosen is not None and chosen.gke and chosen not in self._found:
            self._contexts.append(chosen)
        self._offer(chosen)
        self._namespace.value = typed

    def _label(self, choice: ContextChoice, choices: list[ContextChoice]) -> str:
        if choice == self._sandbox:
            return "The sandbox (local, free)"
        if gke := choice.gke:
            cluster = self._found.get(choice)
            state = f", {cluster.state}" if cluster and cluster.state != "running" else ""
            return f"{gke.name} (GKE, {gke.project}, {gke.location}{state})"
        has_twin = sum(other.name == choice.name for other in choices) > 1
        return f"{choice.name} ({choice.files[0]})" if has_twin and choice.files else choice.name

    def _context_chosen(self) -> None:
        k8s, chosen = self._session.k8s, self._context.value
        if chosen is not None:
            is_current = k8s is not None and chosen == ContextChoice.of(k8s)
            self._namespace.value = k8s.namespace if k8s and is_current else chosen.namespace
            self._namespace.placeholder = chosen.namespace
        self.draw()

    def _namespace_chosen(self) -> None:
        self._namespace.value = self._known.value

    def _connect(self) -> None:
        chosen, namespace = self._context.value, self._namespace.value.strip() or None

        def work() -> None:
            k8s = chosen.connect(namespace, before=self._session.k8s)
            self._session.adopt(k8s)
            self._list_namespaces(k8s)

        is_local = chosen == self._sandbox
        doing = "Starting the sandbox. The first time, it downloads its programs…"
        self._work("connect", doing if is_local else f"Connecting to {chosen.name}…", work)

    def _list_namespaces(self, k8s: Connection) -> None:
        names = list_namespaces(k8s)
        with self._session.lock:
            self._namespaces[ContextChoice.of(k8s)] = names
            self.draw()


def _connected(k8s: Connection, namespaces: list[str]) -> Markup:
    """The notice of a connection. `namespaces` is empty where they could not be listed."""
    text = "Connected to ", context_and_namespace(k8s.context, k8s.namespace)
    if not namespaces or k8s.namespace in namespaces:
        return notice(text, ".", tone="good")
    gap = f", but there is no such namespace. The cluster has {first_few(namespaces)}."
    return notice(text, gap, tone="warn")


class _GkeFinder(SessionView):
    """Lists a project's GKE clusters for `offer`, where Google credentials are likely."""

    def __init__(self, session: Session, offer: Callable[[list[ClusterRow]], None]) -> None:
        super().__init__(session)
        self._offer = offer
        self._has_searched = False
        self._project = text_input("Google Cloud project", "that of your credentials")
        self._result = Pane()
        inputs = form(
            self._project, self._button("Find GKE clusters", "find GKE clusters", self._find)
        )
        self.children = (inputs, self._progress, self._banner, self._result)

    def enter(self) -> None:
        reveal(self, _credentials.credentials_expected())
        if (
            not self._has_searched
            and self._session.k8s is None
            and _credentials.credentials_known()
        ):
            self._find(asked=False)

    def _find(self, *, asked: bool = True) -> None:
        typed, self._has_searched = self._project.value.strip() or None, True

        def work() -> None:
            self._result.show(None)
            try:
                project = _credentials.project_id(typed)
                if typed is None:
                    self._project.placeholder = project
                self._list(project)
            except Error as error:
                if asked:
                    raise
                # No alarm, since the user may have no use for Google Cloud.
                self._result.show(caption(with_buttons(f"No GKE clusters are listed. {error}")))

        self._work("find GKE clusters", "Looking for GKE clusters…", work)

    def _list(self, project: str) -> None:
        rows, gap = list_clusters(project)
        with self._session.lock:
            self._offer(rows)
        found = f"Choose under Context from the {counted(len(rows), 'GKE cluster')} of {project}."
        text = found if rows else f"Project {project} has no GKE cluster yet."
        self._result.show([caption(text), *([notice(gap, tone="warn")] if gap else [])])
