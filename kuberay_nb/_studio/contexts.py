"""The contexts and namespaces that a user can choose from."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from kuberay_nb._api.connection import Connection, connect
from kuberay_nb._core.errors import Forbidden, InvalidSpec, NotFound, Unauthorized
from kuberay_nb._core.manifest import dig
from kuberay_nb._kube.auth import find_target
from kuberay_nb._kube.client import CONNECT_SECONDS
from kuberay_nb._kube.gke_name import GkeName
from kuberay_nb._kube.kubeconfig import Kubeconfig, find_files
from kuberay_nb._sandbox.home import Home


@dataclass(frozen=True)
class ContextChoice:
    """Somewhere to connect. It holds no credential."""

    name: str
    files: tuple[Path, ...]
    """Empty for a Pod's own service account, and for Google's credentials."""
    namespace: str = field(default="default", compare=False)

    @classmethod
    def of(cls, k8s: Connection) -> ContextChoice:
        return cls(k8s.context, k8s._client._target.files, k8s.namespace)

    @classmethod
    def of_gke(cls, name: str) -> ContextChoice:
        return cls(GkeName.parse(name).context, ())

    @property
    def gke(self) -> GkeName | None:
        """The cluster, if it is reached with Google's credentials and not through a kubeconfig."""
        return None if self.files else GkeName.of_context(self.name)

    def connect(self, namespace: str | None, *, before: Connection | None) -> Connection:
        """Open a connection. A GKE cluster is reached at the endpoint that `before` had to it."""
        if self == sandbox_context():
            return connect(sandbox=True, namespace=namespace)
        if self.gke:
            endpoint = (
                before._client._target.endpoint if before and self.of(before) == self else None
            )
            return connect(gke=str(self.gke), endpoint=endpoint, namespace=namespace)
        context = self.name if self.files else None
        return connect(context=context, kubeconfig=self.files, namespace=namespace)


def kubeconfigs(given: Connection | None) -> list[Sequence[Path]]:
    """The lists of files whose contexts are offered: the default, and a given connection's."""
    lists: list[Sequence[Path]] = [find_files(None)]
    return [files for files in (ContextChoice.of(given).files, *lists) if files] if given else lists


def list_contexts(files: Sequence[Path]) -> list[ContextChoice]:
    """The contexts in these files, the current one first. It runs no plugin and makes no call."""
    if not files:
        with contextlib.suppress(NotFound, Unauthorized):
            account = find_target()
            return [ContextChoice(account.context, account.files, account.namespace)]
        return []
    config, choices = Kubeconfig(files), []
    for name in [None, *config.context_names]:
        # One context without a server must not hide the others.
        with contextlib.suppress(NotFound, InvalidSpec):
            context = config.context(name)
            choices.append(ContextChoice(context.name, tuple(files), context.namespace))
    return list(dict.fromkeys(choices))


def sandbox_context() -> ContextChoice:
    """The sandbox, whether or not it runs yet."""
    return ContextChoice("sandbox", (Home.find().kubeconfig,))


def list_namespaces(k8s: Connection) -> list[str] | None:
    """The namespaces that take new objects, or None without the right to list them."""
    try:
        items = k8s._client.get("/api/v1/namespaces", timeout=CONNECT_SECONDS)["items"]
    except Forbidden:
        return None
    active = (
        namespace for namespace in items if dig(namespace, "status", "phase") != "Terminating"
    )
    return sorted(namespace["metadata"]["name"] for namespace in active)
